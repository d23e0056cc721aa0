//! Linking a Machine and its Node (machine-api-operator, `pkg/controller/nodelink`).

use super::NODE_ANNOTATION;
use crate::{
    api,
    object::{Object, entries, set_listed},
    openshift::workloads,
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

/// What the controller keeps in memory, and loses with its pod.
#[derive(Default)]
pub struct Cache {
    pod: String,
    /// By name, so a new Node inherits the old one's entry.
    ready: HashMap<String, bool>,
    /// The UIDs of Machines whose Node it first saw with no change of readiness.
    missed: HashSet<String>,
}

/// It writes `nodeRef` only when a Node's readiness changes (observed on the real controller).
fn notices(lab: Lab, machine: &Value, node: &Value) -> bool {
    let pod = workloads::MACHINE_CONTROLLERS.pod(lab).unwrap_or_default();
    let cache = &mut lab.memory().nodelink;
    if cache.pod != pod.uid() {
        *cache = Cache {
            pod: pod.uid().into(),
            ..Cache::default()
        };
    }
    let changed =
        cache.ready.insert(node.name().into(), node.is("Ready")) != Some(node.is("Ready"));
    // With its addresses known earlier, it would have seen the Node before that was Ready.
    if changed {
        cache.missed.remove(machine.uid());
    } else if node.is("Ready") && !machine.has("status.addresses") {
        cache.missed.insert(machine.uid().into());
    }
    !cache.missed.contains(machine.uid())
}

/// A Node links by provider ID or else by InternalIP, not by name, and Ready or not. A deleted one
/// leaves a stale `nodeRef`.
pub async fn link(lab: Lab, machine: &Value, status: &mut Value) -> Result<()> {
    let shares_ip = |node: &Arc<Value>| {
        let ips = node.addresses("InternalIP");
        status
            .items("addresses")
            .iter()
            .any(|own| own["type"] == "InternalIP" && ips.contains(&own.text("address")))
    };
    let shares_id = |node: &&Arc<Value>| {
        node.has("spec.providerID") && node.at("spec.providerID") == machine.at("spec.providerID")
    };
    let node = match status.text("nodeRef.name") {
        "" => {
            let nodes = lab.api.store.all(api::NODE);
            let by_id = nodes.iter().find(shares_id).cloned();
            by_id.or_else(|| nodes.into_iter().find(shares_ip))
        }
        name => lab
            .node(name)
            .filter(|node| node.uid() == status.text("nodeRef.uid")),
    };
    let Some(node) = node else { return Ok(()) };
    let noticed = notices(lab, machine, &node);
    let key = format!("{}/{}", machine.namespace(), machine.name());
    let plain = machine.items("spec.taints").is_empty()
        && entries(machine.at("spec.metadata")).next().is_none();
    if !plain || node.annotation(NODE_ANNOTATION) != Some(&key) {
        let change = |new: &mut Value| {
            new["metadata"]["annotations"][NODE_ANNOTATION] = json!(key);
            if !new.has("spec.providerID") {
                new["spec"]["providerID"] = machine.at("spec.providerID").clone();
            }
            for field in ["labels", "annotations"] {
                for (key, value) in entries(&machine.at("spec.metadata")[field]) {
                    new["metadata"][field][key] = value.clone();
                }
            }
            for taint in machine.items("spec.taints") {
                let held = node
                    .items("spec.taints")
                    .iter()
                    .any(|t| t["key"] == taint["key"] && t["effect"] == taint["effect"]);
                if !held {
                    set_listed(&mut new["spec"], "taints", taint.clone(), true);
                }
            }
        };
        lab.api.edit(api::NODE, &node, change).await?;
    }
    if noticed {
        status["nodeRef"] = json!({"kind": "Node", "name": node.name(), "uid": node.uid()});
    }
    Ok(())
}
