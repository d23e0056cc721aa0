//! A played scheduler: readiness, cordons, selectors, taints and anti-affinity by host.

use crate::{
    api, object,
    object::{Object, entries},
    options::Scheduler,
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::sync::Arc;

pub async fn schedule(lab: Lab) -> Result<()> {
    if lab.options.scheduler == Scheduler::Real && lab.memory().ready {
        return Ok(());
    }
    let mut pods = lab.api.store.all(api::POD);
    for index in 0..pods.len() {
        let pod = pods[index].clone();
        if pod.has("spec.nodeName") || pod.deleting() {
            continue;
        }
        let starting = !lab.memory().ready;
        let load = |node: &Arc<Value>| {
            let preferred =
                starting && node.name().split('.').next() == Some(&lab.options.operators_on);
            (
                !preferred,
                pods.iter()
                    .filter(|other| other.text("spec.nodeName") == node.name())
                    .count(),
            )
        };
        let nodes = lab.api.store.all(api::NODE).into_iter();
        let Some(node) = nodes
            .filter(|node| fits(&pod, node, &pods))
            .min_by_key(load)
        else {
            continue;
        };
        let binding = json!({
            "apiVersion": "v1", "kind": "Binding", "metadata": {"name": pod.name()},
            "target": {"kind": "Node", "name": node.name()},
        });
        lab.api
            .post(&(api::POD.path_of(&pod) + "/binding"), &binding)
            .await?;
        Arc::make_mut(&mut pods[index])["spec"]["nodeName"] = json!(node.name());
    }
    Ok(())
}

fn selects(labels: &Value, object: &Value) -> bool {
    entries(labels).all(|(key, value)| object.label(key) == value.as_str())
}

fn fits(pod: &Value, node: &Value, pods: &[Arc<Value>]) -> bool {
    let tolerated = |taint: &Value| {
        taint["effect"] == "PreferNoSchedule"
            || pod.items("spec.tolerations").iter().any(|toleration| {
                ["key", "effect"]
                    .iter()
                    .all(|field| !toleration.has(field) || toleration[field] == taint[field])
                    && (toleration["operator"] == "Exists" || toleration["value"] == taint["value"])
            })
    };
    let repelled = |term: &Value| {
        let mut neighbours = pods
            .iter()
            .filter(|other| other.text("spec.nodeName") == node.name());
        neighbours.any(|other| {
            other.namespace() == pod.namespace() && object::selects(&term["labelSelector"], other)
        })
    };
    // A DaemonSet names its pod's node in a field term.
    let pins = pod.items("spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms");
    let mut pins = pins.iter().flat_map(|term| term.items("matchFields"));
    // The taints for these two follow a moment later.
    let bears = |key: &str| {
        tolerated(&json!({"key": format!("node.kubernetes.io/{key}"), "effect": "NoSchedule"}))
    };
    (node.is("Ready") || bears("not-ready"))
        && (!node.flag("spec.unschedulable") || bears("unschedulable"))
        && selects(pod.at("spec.nodeSelector"), node)
        && pins.all(|pin| pin.items("values").contains(&json!(node.name())))
        && node.items("spec.taints").iter().all(tolerated)
        && !pod
            .items("spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution")
            .iter()
            .any(repelled)
}
