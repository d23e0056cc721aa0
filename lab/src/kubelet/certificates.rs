//! A kubelet's certificate signing requests.

use crate::{
    api,
    object::{Object, decode, encode},
    pki::{self, Pair},
    reconcile::pause,
    server::Server,
    world::Lab,
};
use anyhow::{Result, ensure};
use serde_json::json;

pub const BOOTSTRAPPER: &str =
    "system:serviceaccount:openshift-machine-config-operator:node-bootstrapper";
pub const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
pub const SERVING_SIGNER: &str = "kubernetes.io/kubelet-serving";

pub const FILE: &str = "var/lib/kubelet/pki/kubelet-client-current.pem";

/// Stands for the trust bundles, which are in etcd too.
const SIGNER_PREFIX: &str = "signer.lab.example.test/";

/// Gives the kubelet a certificate from a new signer, as happens every 15 days
/// (cluster-kube-controller-manager-operator, `certrotationcontroller`).
pub async fn renew(lab: Lab, server: &Server) -> Result<()> {
    let signer = format!("{SIGNER_PREFIX}{}", pki::hex(6));
    let operator = lab
        .api
        .store
        .get(api::KUBE_CONTROLLER_MANAGER, "", "cluster")
        .unwrap_or_default();
    lab.api
        .edit(api::KUBE_CONTROLLER_MANAGER, &operator, |new| {
            new["metadata"]["annotations"][&signer] = json!("")
        })
        .await?;
    std::fs::write(server.root.join(FILE), "")?;
    if let Some(install) = &mut server.state().install {
        install.signer = Some(signer);
    }
    Ok(())
}

pub async fn check_signers(lab: Lab) -> Result<()> {
    let operator = lab
        .api
        .store
        .get(api::KUBE_CONTROLLER_MANAGER, "", "cluster")
        .unwrap_or_default();
    for server in &lab.servers {
        let mut state = server.state();
        let signer = state
            .install
            .as_ref()
            .and_then(|install| install.signer.as_ref());
        state.kubelet_rejected = signer.is_some_and(|signer| operator.annotation(signer).is_none());
    }
    Ok(())
}

fn fresh_name() -> String {
    format!("csr-{}", pki::hex(5))
}

/// Sends a client request, or a serving request for some addresses. Returns the private key.
async fn submit(lab: Lab, name: &str, node: &str, serving: Option<Vec<String>>) -> Result<String> {
    let request = lab.api.request(reqwest::Method::POST, &api::CSR.path(""));
    let (signer, usage, hosts, request) = match serving {
        // The API server fills in a service account's groups.
        None => (
            CLIENT_SIGNER,
            "client auth",
            vec![],
            request.header("Impersonate-User", BOOTSTRAPPER),
        ),
        Some(addresses) => {
            let request = request
                .header("Impersonate-User", format!("system:node:{node}"))
                .header("Impersonate-Group", "system:nodes");
            (
                SERVING_SIGNER,
                "server auth",
                [vec![node.into()], addresses].concat(),
                request,
            )
        }
    };
    let mut usages = vec!["digital signature", usage];
    // Kubelets stopped asking for this with elliptic keys in Kubernetes 1.27.
    if !lab.since(14) {
        usages.insert(1, "key encipherment");
    }
    let (pem, key) = pki::node_request(node, &hosts)?;
    let body = json!({
        "metadata": {"generateName": "csr-"},
        "spec": {"request": encode(&pem), "signerName": signer, "usages": usages},
    });
    lab.api
        .send(request.json(&api::CSR.object("", name, body)))
        .await?;
    Ok(key)
}

/// Asks for a certificate and waits until it is issued.
pub async fn obtain(lab: Lab, node: &str, serving: Option<Vec<String>>) -> Result<Pair> {
    let name = fresh_name();
    lab.memory().genuine_requests.insert(name.clone());
    let key = submit(lab, &name, node, serving).await?;
    let mut seen = false;
    loop {
        pause(100).await;
        let Some(request) = lab.api.store.get(api::CSR, "", &name) else {
            ensure!(!seen, "{name} was deleted");
            continue;
        };
        seen = true;
        ensure!(
            !request.is("Denied") && !request.is("Failed"),
            "{name} was not granted"
        );
        if request.has("status.certificate") {
            return Ok(Pair {
                cert: decode(request.text("status.certificate")),
                key,
            });
        }
    }
}

pub async fn submit_foreign(lab: Lab, node: &str) -> Result<()> {
    submit(lab, &fresh_name(), node, None).await.map(drop)
}
