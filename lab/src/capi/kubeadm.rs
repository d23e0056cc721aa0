//! What `kubeadm join` does on a server (kubernetes, `cmd/kubeadm/app/cmd/phases/join`).

use crate::{
    api, etcd, filesystem,
    object::Object,
    options::Infrastructure,
    server::{Install, Server},
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::sync::Arc;

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

/// The cloud-init data that joins a server to a pool.
pub fn bootstrap_data(pool: &str) -> String {
    let role = if pool == "master" {
        " --control-plane"
    } else {
        ""
    };
    format!("#cloud-config\nruncmd:\n- kubeadm join{role}\n")
}

/// The pool that a bootstrap Secret joins a server to.
pub fn pool(secret: &Value) -> Option<&'static str> {
    let data = secret.secret("value");
    ["master", "worker"]
        .into_iter()
        .find(|pool| data == bootstrap_data(pool))
}

pub fn node(lab: Lab, server: &Server, install: &Install) -> Value {
    let mut node = json!({
        "metadata": {
            "labels": {
                "beta.kubernetes.io/arch": "amd64", "beta.kubernetes.io/os": "linux",
                "kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux",
                "kubernetes.io/hostname": install.node,
            },
            "annotations": {"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
        },
        "spec": {},
    });
    if install.pool == "master" {
        node["metadata"]["labels"][CONTROL_PLANE] = json!("");
        node["spec"]["taints"] = json!([{"key": CONTROL_PLANE, "effect": "NoSchedule"}]);
    }
    // Each provider's templates pass this to the kubelet.
    let state = server.state();
    match lab.options.infrastructure {
        Infrastructure::Metal3 => {
            node["metadata"]["labels"]["metal3.io/uuid"] = json!(state.deployed_for)
        }
        Infrastructure::Tinkerbell => node["spec"]["providerID"] = json!(state.provider_id),
    }
    api::NODE.object("", &install.node, node)
}

/// Joins etcd once: nothing brings a removed member back.
pub async fn join_etcd(lab: Lab, node: Arc<Value>) -> Result<()> {
    let server = lab.kubelet(node.name());
    let Some(server) = server.filter(|_| node.label(CONTROL_PLANE).is_some()) else {
        return Ok(());
    };
    let has_manifest = filesystem::revision(server, "etcd").is_some();
    match etcd::member_on(lab, server) {
        Some(member) if member.learner && !has_manifest => filesystem::install_kubeadm_etcd(server),
        None if has_manifest => Ok(()),
        _ => etcd::admit(lab, node.addresses("InternalIP").first().unwrap_or(&"")).await,
    }
}
