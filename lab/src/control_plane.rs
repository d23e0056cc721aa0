//! The real kube-apiserver, kube-controller-manager and kube-scheduler.

use crate::{
    api::Api,
    etcd::{SOCKET, keys::PREFIX},
    object::encode,
    process,
    reconcile::pause,
    world::{API_PORT, Lab},
};
use anyhow::{Context, Result};
use serde_json::json;
use std::fs;
use std::process::ExitStatus;
use std::sync::OnceLock;
use tokio::process::Child;

/// APIs that neither the product nor a played controller uses, each with the first minor version
/// that can do without it. They take a twentieth of a lab's processor time, most of it at the start.
const UNUSED_APIS: [(&str, u32); 5] = [
    ("autoscaling/v1", 0),
    ("autoscaling/v2", 23),
    ("node.k8s.io/v1", 20),
    ("flowcontrol.apiserver.k8s.io/v1", 32),
    ("resource.k8s.io/v1", 34),
];
/// Whatever needs `resource.k8s.io`.
const UNUSED_FEATURE: (&str, u32) = ("DynamicResourceAllocation", 26);
/// Without it, exec reaches the kubelet as a WebSocket rather than SPDY.
const TRANSLATION: (&str, u32) = ("TranslateStreamCloseWebsocketRequests", 29);

/// Which of the lab's API servers is meant.
#[derive(Clone, Copy, PartialEq)]
pub enum Site {
    Cluster,
    Hub,
}

impl Site {
    /// What the names of its files begin with.
    pub fn prefix(self) -> &'static str {
        if self == Self::Hub { "hub-" } else { "" }
    }

    /// The same, for the files that tests read.
    pub fn public_prefix(self, lab: Lab) -> &'static str {
        if self == Self::Hub && lab.options.is_managed_apart() {
            "management-"
        } else {
            self.prefix()
        }
    }

    pub fn socket(self) -> &'static str {
        if self == Self::Hub {
            "pki/hub-etcd.sock"
        } else {
            SOCKET
        }
    }
}

/// The minor version of the Kubernetes programs.
fn minor(lab: Lab) -> Result<u32> {
    static KNOWN: OnceLock<Option<u32>> = OnceLock::new();
    let ask = || {
        let output = std::process::Command::new(lab.tools.join("kube-apiserver"))
            .arg("--version")
            .output()
            .ok()?;
        String::from_utf8_lossy(&output.stdout)
            .split('.')
            .nth(1)?
            .parse()
            .ok()
    };
    KNOWN
        .get_or_init(ask)
        .context("kube-apiserver does not tell its version")
}

/// A flag's value that turns off those of `names` that this version has. It rejects any other.
fn turned_off(names: &[(&str, u32)], minor: u32) -> String {
    let known = names.iter().filter(|(_, since)| *since <= minor);
    Vec::from_iter(known.map(|(name, _)| format!("{name}=false"))).join(",")
}

fn start(lab: Lab, site: Site, program: &str, flags: &str) -> Result<Child> {
    let args: Vec<String> = flags.split_whitespace().map(String::from).collect();
    process::spawn(
        &lab.tools.join(program),
        &args,
        &lab.dir.join(format!("logs/{}{program}.log", site.prefix())),
    )
}

/// Paths are relative to the lab's folder, in which the daemon works.
pub fn start_apiserver(lab: Lab, site: Site) -> Result<Child> {
    let (own, socket) = (site.prefix(), site.socket());
    let port = if site == Site::Hub {
        crate::hub::PORT
    } else {
        API_PORT
    };
    let write =
        |name, content: String| fs::write(lab.dir.join(format!("pki/{own}{name}")), content);
    let writes = ["create", "update", "patch", "delete", "deletecollection"];
    let audit = json!({
        "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "Metadata", "userGroups": ["system:serviceaccounts"]},
            {"level": "None", "users": ["system:apiserver"]},
            {"level": "None", "namespaces": ["kube-node-lease"]},
            {"level": "None", "resources": [{"group": "authorization.k8s.io"}, {"group": "authentication.k8s.io"}]},
            {"level": "Metadata", "verbs": writes, "resources": [{"group": "", "resources": ["secrets"]}]},
            {"level": "Request", "verbs": writes, "users": ["operator"]},
            {"level": "Metadata", "verbs": writes},
        ],
    });
    // Stands in for OpenShift's rule that privileged pods need a namespace labelled for them.
    let level = if lab.is_openshift() {
        "baseline"
    } else {
        "privileged"
    };
    let minor = minor(lab)?;
    let security = if minor < 25 { "v1beta1" } else { "v1" };
    let admission = json!({
        "apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration",
        "plugins": [{"name": "PodSecurity", "configuration": {
            "apiVersion": format!("pod-security.admission.config.k8s.io/{security}"),
            "kind": "PodSecurityConfiguration", "defaults": {"enforce": level},
        }}],
    });
    write("audit-policy.json", audit.to_string())?;
    write("admission.json", admission.to_string())?;
    let (ip, audited) = (lab.ip, site.public_prefix(lab));
    let (apis, features) = (
        turned_off(&UNUSED_APIS, minor),
        turned_off(&[TRANSLATION, UNUSED_FEATURE], minor),
    );
    write("encryption.json", encryption_config())?;
    let encryption = if lab.options.encrypt && site == Site::Cluster {
        "--encryption-provider-config=pki/encryption.json"
    } else {
        ""
    };
    let flags = format!(
        "{encryption} --bind-address={ip} --advertise-address={ip} --secure-port={port}
         --tls-cert-file=pki/serving.crt --tls-private-key-file=pki/serving.key
         --client-ca-file=pki/ca.crt --token-auth-file=pki/{own}tokens.csv --authorization-mode=RBAC
         --etcd-servers=unix:{socket} --etcd-prefix={PREFIX} --etcd-count-metric-poll-period=0
         --service-account-issuer=https://kubernetes.default.svc
         --service-account-key-file=pki/{own}accounts.crt
         --service-account-signing-key-file=pki/{own}accounts.key
         --service-cluster-ip-range=172.30.0.0/16 --endpoint-reconciler-type=none
         --kubelet-preferred-address-types=InternalIP --kubelet-certificate-authority=pki/ca.crt
         --kubelet-client-certificate=pki/serving.crt --kubelet-client-key=pki/serving.key
         --allow-privileged --disable-admission-plugins=ServiceAccount,RuntimeClass
         --admission-control-config-file=pki/{own}admission.json
         --audit-policy-file=pki/{own}audit-policy.json --audit-log-path={audited}audit.log
         --enable-priority-and-fairness=false --profiling=false --runtime-config={apis}
         --feature-gates={features}"
    );
    start(lab, site, "kube-apiserver", &flags)
}

/// Whether any master runs an API server. Only with `--ssh` can one be stopped.
pub fn has_apiserver(lab: Lab) -> bool {
    !lab.options.ssh
        || lab
            .servers
            .iter()
            .any(|server| server.state().operands.contains(&"kube-apiserver"))
}

/// The lab's one API server stands for those of all masters. Returns if it ends by itself.
pub async fn keep_apiserver(lab: Lab, mut apiserver: Child) -> Result<ExitStatus> {
    let until = async |wanted| {
        while has_apiserver(lab) != wanted {
            pause(50).await;
        }
    };
    loop {
        tokio::select! {
            status = apiserver.wait() => return Ok(status?),
            () = until(false), if lab.options.ssh => apiserver.kill().await?,
        }
        until(true).await;
        apiserver = start_apiserver(lab, Site::Cluster)?;
    }
}

/// With the API server's own format (kubernetes, `apiserver/pkg/apis/apiserver`).
pub fn encryption_config() -> String {
    let keys = json!([{"name": "1", "secret": encode("the lab's key is no secret at al")}]);
    let resources = json!([{"resources": ["configmaps", "secrets"], "providers": [{"aescbc": {"keys": keys}}, {"identity": {}}]}]);
    json!({"kind": "EncryptionConfiguration", "apiVersion": "apiserver.config.k8s.io/v1", "resources": resources}).to_string()
}

pub async fn await_apiserver(api: &Api) {
    while api.get("/readyz").await.is_err() {
        pause(100).await;
    }
}

pub fn start_scheduler(lab: Lab) -> Result<Child> {
    let features = turned_off(&[UNUSED_FEATURE], minor(lab)?);
    let flags = format!(
        "--kubeconfig=pki/controller-manager.kubeconfig --leader-elect=false --secure-port=0
         --feature-gates={features}"
    );
    start(lab, Site::Cluster, "kube-scheduler", &flags)
}

pub fn start_controller_manager(lab: Lab) -> Result<Child> {
    // Every version takes these short names.
    let mut controllers = String::from(
        "garbagecollector,csrsigning,disruption,deployment,replicaset,daemonset,statefulset,namespace,pvc-protection,pv-protection",
    );
    if minor(lab)? >= 29 {
        controllers += ",taint-eviction-controller";
    }
    let flags = format!(
        "--kubeconfig=pki/controller-manager.kubeconfig --controllers={controllers}
         --cluster-signing-cert-file=pki/ca.crt --cluster-signing-key-file=pki/ca.key
         --leader-elect=false --secure-port=0 --kube-api-qps=200 --kube-api-burst=400"
    );
    start(lab, Site::Cluster, "kube-controller-manager", &flags)
}

pub fn start_hub_manager(lab: Lab) -> Result<Child> {
    let flags = "--kubeconfig=pki/hub-controller-manager.kubeconfig --controllers=garbagecollector,namespace
         --leader-elect=false --secure-port=0 --kube-api-qps=200 --kube-api-burst=400";
    start(lab, Site::Hub, "kube-controller-manager", flags)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_gets_only_the_flags_that_it_knows() {
        assert_eq!(turned_off(&[TRANSLATION, UNUSED_FEATURE], 23), "");
        assert!(!turned_off(&UNUSED_APIS, 29).contains("resource.k8s.io"));
        assert!(turned_off(&UNUSED_APIS, 34).ends_with(",resource.k8s.io/v1=false"));
    }
}
