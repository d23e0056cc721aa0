//! What Kubernetes does about silent and deleted nodes, in seconds rather than a minute
//! (kubernetes, `pkg/controller/nodelifecycle` and `pkg/controller/podgc`).

use crate::{
    api, delay, etcd,
    object::{Object, condition, now, set_condition},
    reconcile::until,
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::sync::Arc;

const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
const NOT_READY: &str = "node.kubernetes.io/not-ready";
const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";

fn silent(node: &Value) -> bool {
    node.items("status.conditions")
        .iter()
        .any(|c| c["type"] == "Ready" && c["status"] == "Unknown")
}

pub fn out_of_service(node: &Value) -> bool {
    let mut taints = node.items("spec.taints").iter();
    taints.any(|taint| taint["key"] == "node.kubernetes.io/out-of-service")
}

pub async fn node(lab: Lab, node: Arc<Value>) -> Result<()> {
    if !silent(&node) && lab.kubelet(node.name()).is_none() {
        let grace = lab.memory().settings.node_grace;
        match grace {
            Some(time) => delay::spend(lab, "node-grace", node.name(), time).await,
            None => delay::play(lab, "node-grace", node.name(), 1000).await,
        }
        // The real grace period outlasts an election, in which a write hangs until its deadline.
        until(5, || etcd::has_leader(lab)).await;
        if lab.kubelet(node.name()).is_none() {
            let mut status = node["status"].clone();
            for kind in ["MemoryPressure", "DiskPressure", "PIDPressure", "Ready"] {
                let unknown = json!({
                    "type": kind, "status": "Unknown", "reason": "NodeStatusUnknown",
                    "message": "Kubelet stopped posting node status.",
                });
                set_condition(&mut status, unknown);
            }
            let node = lab.api.set_status(api::NODE, &node, status).await?;
            return taint(lab, &node).await;
        }
    }
    taint(lab, &node).await
}

async fn taint(lab: Lab, node: &Value) -> Result<()> {
    let mut wanted = Vec::new();
    if !node.is("Ready") {
        let key = if silent(node) { UNREACHABLE } else { NOT_READY };
        wanted.extend([(key, "NoSchedule"), (key, "NoExecute")]);
    }
    if node.flag("spec.unschedulable") {
        wanted.push((UNSCHEDULABLE, "NoSchedule"));
    }
    let mut taints = node.items("spec.taints").to_vec();
    taints.retain(|taint| {
        ![UNREACHABLE, NOT_READY, UNSCHEDULABLE].contains(&taint.text("key"))
            || wanted.contains(&(taint.text("key"), taint.text("effect")))
    });
    for (key, effect) in wanted {
        if !taints
            .iter()
            .any(|taint| taint["key"] == key && taint["effect"] == effect)
        {
            taints.push(json!({"key": key, "effect": effect, "timeAdded": now()}));
        }
    }
    if taints != node.items("spec.taints") {
        lab.api
            .edit(api::NODE, node, |new| new["spec"]["taints"] = json!(taints))
            .await?;
    }
    Ok(())
}

pub async fn pod(lab: Lab, pod: Arc<Value>) -> Result<()> {
    let name = pod.text("spec.nodeName");
    match lab.node(name) {
        // OpenShift's procedure for a fencing pair has these deleted by hand.
        None if lab.options.fencing_pair && pod.label("app") == Some("installer") => {}
        None if !name.is_empty() => {
            delay::play(lab, "pod-collection", pod.name(), 1000).await;
            if lab.node(name).is_none() {
                lab.api.delete(api::POD, &pod).await?;
            }
        }
        // `gcTerminating`; the real taint controller has begun the deletion.
        Some(node) if pod.deleting() && !node.is("Ready") && out_of_service(&node) => {
            lab.api.delete(api::POD, &pod).await?;
        }
        // Only the condition changes: the phase and the containers still read as running.
        Some(node) if silent(&node) && pod.is("Ready") && lab.kubelet(name).is_none() => {
            let mut status = pod["status"].clone();
            set_condition(&mut status, condition("Ready", false, "", ""));
            lab.api.set_status(api::POD, &pod, status).await?;
        }
        _ => {}
    }
    Ok(())
}
