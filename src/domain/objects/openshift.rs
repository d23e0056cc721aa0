//! OpenShift's own resources: the cluster's identity, its operators and their rollouts.

use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use x509_parser::pem::Pem;

use super::HOSTS_NAMESPACE;
use super::json::{Parsed, Raw, ip};
use crate::model::Version;
use crate::model::{
    BackupOrigin, ClusterIdentity, ConfigPool, Endpoints, EtcdOperator, Gateway, MemberId, Meta,
    NodeName, NodeRevision, Operator, Pod, Rollout, Time,
};

pub const QUORUM_OVERRIDE: &str = "useUnsupportedUnsafeNonHANonProductionUnstableEtcd";

const SETUP_DEGRADED: &str = "TNFJobControllersDegraded";
/// The facts about a cluster that do not change during a run.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub identity: ClusterIdentity,
    pub platform: String,
    pub topology: String,
    pub upgrading: bool,
    /// `None` if Metal3 is not configured; else whether hosts can boot from a network.
    pub provisioning_network: Option<bool>,
    /// Of those that Metal3 needs.
    pub missing_capabilities: Vec<String>,
}

impl Profile {
    /// Whether no cloud provider makes its nodes.
    pub fn is_on_bare_metal(&self) -> bool {
        ["BareMetal", "None", "External"].contains(&self.platform.as_str())
    }

    /// The profile by which hosts are judged. Outside OpenShift, Metal3 is taken to be a recent one.
    pub fn for_hosts(&self) -> Self {
        let mut own = self.clone();
        if !own.identity.version.is_openshift() {
            (own.identity.version, own.provisioning_network) = (Version::NEWEST, Some(true));
        }
        own
    }

    /// Whether the control plane is two nodes with fencing.
    pub fn is_pair(&self) -> bool {
        self.topology == "DualReplica"
    }
}
pub fn profile(
    version: &Value,
    infrastructure: &Value,
    provisioning: Option<&Value>,
) -> Result<Profile, String> {
    let status = infrastructure.at("/status");
    let release = version.text("/status/desired/version").parse()?;
    Ok(Profile {
        identity: ClusterIdentity {
            id: version.text("/spec/clusterID").into(),
            name: status.text("/infrastructureName").into(),
            version: release,
        },
        platform: (status.some_text("/platformStatus/type"))
            .unwrap_or_else(|| status.text("/platform").into()),
        topology: (status.some_text("/controlPlaneTopology"))
            .unwrap_or_else(|| "HighlyAvailable".into()),
        upgrading: version.is("Progressing"),
        missing_capabilities: super::provisioning::missing_capabilities(version, release),
        provisioning_network: provisioning
            .map(|p| p.text("/spec/provisioningNetwork") != "Disabled"),
    })
}

/// `server` stands in if the cluster does not say where its API is.
pub fn backup_origin(version: &Value, infrastructure: &Value, server: &str) -> BackupOrigin {
    BackupOrigin {
        id: version.text("/spec/clusterID").into(),
        name: infrastructure.text("/status/infrastructureName").into(),
        api_url: infrastructure
            .some_text("/status/apiServerURL")
            .unwrap_or(server.into()),
        version: version.text("/status/desired/version").into(),
    }
}
pub fn operator(raw: &Value) -> Operator {
    let (available, degraded) = (raw.is("Available"), raw.is("Degraded"));
    let telling = if available { "Degraded" } else { "Available" };
    let message = raw.condition(telling).text("/message");
    Operator {
        name: raw.text("/metadata/name").into(),
        available,
        degraded,
        progressing: raw.is("Progressing"),
        message: message
            .lines()
            .next()
            .unwrap_or_default()
            .chars()
            .take(200)
            .collect(),
    }
}

pub fn rollout(raw: &Value) -> Parsed<Rollout> {
    let node = |status: &Value| {
        Ok(NodeRevision {
            node: NodeName::trusted(status.text("/nodeName")),
            current: status.typed("/currentRevision")?,
            installing: status.typed::<u64>("/targetRevision")? != 0,
        })
    };
    let unsettled = ["NodeInstallerProgressing", "EtcdMembersDegraded"];
    Ok(Rollout {
        component: raw.text("/kind").into(),
        latest: raw.typed("/status/latestAvailableRevision")?,
        nodes: raw
            .items("/status/nodeStatuses")
            .iter()
            .map(node)
            .collect::<Parsed<_>>()?,
        unsettled: unsettled.into_iter().find(|c| raw.is(c)).map(String::from),
    })
}

/// An `etcd-endpoints` ConfigMap, which maps each voter's ID to its address.
pub fn endpoints(raw: &Value) -> Endpoints {
    let voter = |(key, address): (String, String)| {
        Some((
            u64::from_str_radix(&key, 16).ok().map(MemberId),
            ip(&address)?,
        ))
    };
    Endpoints {
        voters: raw.strings("/data").into_iter().filter_map(voter).collect(),
    }
}

pub fn config_pool(raw: &Value) -> Parsed<ConfigPool> {
    Ok(ConfigPool {
        name: raw.text("/metadata/name").into(),
        selector: raw.typed("/spec/nodeSelector")?,
        paused: raw.flag("/spec/paused"),
        config: raw.text("/spec/configuration/name").into(),
    })
}

/// The annotations in which OVN describes a node's own network.
pub const NETWORK_ANNOTATIONS: [&str; 4] = [
    "k8s.ovn.org/l3-gateway-config",
    "k8s.ovn.org/node-primary-ifaddr",
    "k8s.ovn.org/host-cidrs",
    "k8s.ovn.org/host-addresses",
];

pub fn gateway(node: &Meta) -> Gateway {
    fn parsed<T: FromStr>(list: &[Value]) -> Vec<T> {
        list.iter()
            .filter_map(|item| item.text("").parse().ok())
            .collect()
    }
    let text = node.annotation(NETWORK_ANNOTATIONS[0]).unwrap_or_default();
    let config: Value = serde_json::from_str(text).unwrap_or_default();
    Gateway {
        mac: config.text("/default/mac-address").parse().ok(),
        addresses: parsed(config.items("/default/ip-addresses")),
        next_hops: parsed(config.items("/default/next-hops")),
    }
}

/// The condition's type differs by release, and other errors set it too. So only the message says
/// that the gate is shut (cluster-etcd-operator, `pkg/operator/ceohelpers/bootstrap.go`).
fn gate_shut(raw: &Value) -> Option<Time> {
    let phrases = [
        "not fault tolerant",
        "healthy member(s) out of",
        "nodes are required",
    ];
    let is_sign = |condition: &&Value| {
        condition.text("/type").ends_with("Degraded")
            && condition["status"] == "True"
            && phrases
                .iter()
                .any(|words| condition.text("/message").contains(words))
    };
    let signs = raw.items("/status/conditions").iter().filter(is_sign);
    signs
        .filter_map(|sign| Time::parse(sign.text("/lastTransitionTime")))
        .max()
}

pub fn etcd_operator(raw: &Value) -> Parsed<EtcdOperator> {
    Ok(EtcdOperator {
        meta: raw.meta(),
        rollout: rollout(raw)?,
        quorum_override: raw
            .at("/spec/unsupportedConfigOverrides")
            .get(QUORUM_OVERRIDE)
            .cloned(),
        redeployment_reason: raw.text("/spec/forceRedeploymentReason").into(),
        gate_shut: gate_shut(raw),
        handed_over: raw.is("ExternalEtcdHasCompletedTransition"),
        setup_failure: raw
            .is(SETUP_DEGRADED)
            .then(|| raw.condition(SETUP_DEGRADED))
            .map(|condition| {
                (
                    condition.text("/message").into(),
                    Time::parse(condition.text("/lastTransitionTime")).unwrap_or_default(),
                )
            }),
    })
}

/// The names of the three Secrets that the etcd operator keeps for a node.
pub fn etcd_secret_names(node: &NodeName) -> [String; 3] {
    ["peer", "serving", "serving-metrics"].map(|kind| format!("etcd-{kind}-{node}"))
}

/// Whether a replacement stalls while this pod is stranded on a dead node.
pub fn is_needed_operator(pod: &Pod) -> bool {
    let namespaces = [
        "openshift-machine-api",
        "openshift-etcd-operator",
        "openshift-cluster-machine-approver",
        "openshift-kube-apiserver-operator",
        "openshift-kube-controller-manager-operator",
        "openshift-kube-scheduler-operator",
    ];
    let pinned = pod
        .meta
        .controller()
        .is_some_and(|owner| owner.kind == "DaemonSet");
    namespaces.contains(&pod.meta.namespace.as_str()) && !pinned && !pod.mirror && !pod.finished
}

/// What a user-data Secret would tell a new node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UserData {
    /// The pool whose configuration it fetches.
    pub pool: String,
    /// When the last of the authorities that it trusts expires.
    pub expires: Option<Time>,
}

pub fn user_data(secret: &Value) -> Result<UserData, String> {
    let bytes = secret
        .base64("/data/userData")
        .ok_or("it has no userData key")?;
    let config: Value = serde_json::from_slice(&bytes).map_err(|_| "it is not Ignition JSON")?;
    let source = (config.some_text("/ignition/config/merge/0/source"))
        .ok_or("it is not Ignition 3, or names no machine config server")?;
    let authorities = config.items("/ignition/security/tls/certificateAuthorities");
    let bundles = authorities.iter().filter_map(|authority| {
        STANDARD
            .decode(authority.text("/source").split_once("base64,")?.1)
            .ok()
    });
    let last_expiry = |bundle: Vec<u8>| {
        (Pem::iter_from_buffer(&bundle).map_while(Result::ok))
            .filter_map(|pem| {
                Some(Time(
                    pem.parse_x509().ok()?.validity().not_after.timestamp(),
                ))
            })
            .max()
    };
    Ok(UserData {
        pool: source.rsplit('/').next().unwrap_or_default().into(),
        expires: bundles.filter_map(last_expiry).max(),
    })
}

/// The folder of a static pod's current revision, relative to /etc/kubernetes.
pub fn revision_folder(component: &str, manifest: &str) -> Option<String> {
    let prefix = format!("static-pod-resources/{component}-pod-");
    manifest.match_indices(&prefix).find_map(|(start, _)| {
        let rest = manifest.get(start + prefix.len()..)?;
        let revision: String = rest.chars().take_while(char::is_ascii_digit).collect();
        (!revision.is_empty()).then(|| format!("{prefix}{revision}"))
    })
}

/// Whether it is the etcd pod of a restore or a quorum restore, which has no revision of its own.
pub fn is_restoring(manifest: &str) -> bool {
    ["force-new-cluster", "snapshot restore"]
        .iter()
        .any(|words| manifest.contains(words))
}

/// From the names in `static-pod-resources`, one to a line.
pub fn newest_revision_folder(component: &str, names: &str) -> Option<String> {
    let prefix = format!("{component}-pod-");
    let revisions = names
        .lines()
        .filter_map(|name| name.strip_prefix(&prefix)?.parse::<u64>().ok());
    Some(format!("static-pod-resources/{prefix}{}", revisions.max()?))
}
pub fn is_metal3(pod: &Pod) -> bool {
    pod.meta.namespace == HOSTS_NAMESPACE && pod.meta.name.starts_with("metal3")
}
