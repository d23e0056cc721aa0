//! Deleting a Machine: hooks, drain, hooks, infrastructure, Node (`machine/machine_controller.go`).

use super::{
    is_v1beta1, kinds,
    machine::{FINALIZER, infrastructure},
    mark,
};
use crate::{
    api, delay,
    machine::drain_in_order,
    object::{Object, entries, now, seconds, selects},
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};

const PRE_DRAIN: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io";
pub const PRE_TERMINATE: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io";

pub fn hooks(machine: &Value, prefix: &str) -> usize {
    entries(machine.at("metadata.annotations"))
        .filter(|(key, _)| key.starts_with(prefix))
        .count()
}

/// Whether the drain is over and only hooks keep the server running.
pub fn awaits_termination(machine: &Value) -> bool {
    machine.items("status.conditions").iter().any(|c| {
        c["reason"] == "WaitingForPreTerminateHook"
            || (c["type"] == "PreTerminateDeleteHookSucceeded" && c["status"] == "False")
    })
}

pub async fn step(lab: Lab, machine: &Value) -> Result<()> {
    let kinds = kinds(lab);
    let node = lab.node(machine.text("status.nodeRef.name"));
    let mut status = machine["status"].clone();
    status["phase"] = json!("Deleting");
    if hooks(machine, PRE_DRAIN) > 0 {
        let old = ("PreDrainDeleteHookSucceeded", "WaitingExternalHook");
        return wait(lab, machine, status, old, "WaitingForPreDrainHook", "").await;
    }
    if let Some(node) = node.as_ref().filter(|_| may_drain(machine)) {
        if !status.has("deletion.nodeDrainStartTime") {
            status["deletion"]["nodeDrainStartTime"] = json!(now());
        }
        if let Some(obstacle) = drain_in_order(lab, node, |pod| turn(lab, pod)).await? {
            wait(
                lab,
                machine,
                status,
                ("DrainingSucceeded", "Draining"),
                "DrainingNode",
                &obstacle,
            )
            .await?;
            delay::play(lab, "drain-retry", machine.name(), 500).await;
            return Ok(());
        }
        if is_v1beta1(lab) {
            mark(lab, &mut status, "DrainingSucceeded", true, "", "");
        }
    }
    if hooks(machine, PRE_TERMINATE) > 0 {
        let old = ("PreTerminateDeleteHookSucceeded", "WaitingExternalHook");
        return wait(lab, machine, status, old, "WaitingForPreTerminateHook", "").await;
    }
    if let Some(provided) = infrastructure(lab, machine) {
        if !provided.deleting() {
            lab.management()
                .delete(kinds.infrastructure, &provided)
                .await?;
        }
        let old = ("InfrastructureReady", "Deleting");
        return wait(
            lab,
            machine,
            status,
            old,
            "WaitingForInfrastructureDeletion",
            "",
        )
        .await;
    }
    if let Some(node) = node {
        lab.api.delete(api::NODE, &node).await?;
    }
    lab.management()
        .finalize(kinds.machine, machine, FINALIZER, false)
        .await
        .map(drop)
}

/// `machine/drain/filters.go`: the pod's label decides, or else the first rule that selects it.
fn turn(lab: Lab, pod: &Value) -> Option<(i64, bool)> {
    let applies = |rule: &Value| {
        let entries = rule.items("spec.pods");
        entries.is_empty() || entries.iter().any(|entry| selects(&entry["selector"], pod))
    };
    let mut rules = lab
        .management()
        .store
        .all(kinds(lab).drain_rule)
        .into_iter();
    let rule = rules.find(|rule| applies(rule)).unwrap_or_default();
    match pod
        .label("cluster.x-k8s.io/drain")
        .unwrap_or(rule.text("spec.drain.behavior"))
    {
        "skip" | "Skip" => None,
        "wait-completed" | "WaitCompleted" => {
            (!matches!(pod.text("status.phase"), "Succeeded" | "Failed")).then_some((0, false))
        }
        _ => Some((rule.at("spec.drain.order").as_i64().unwrap_or(0), true)),
    }
}
/// `isNodeDrainAllowed`. There is no timeout unless one is set.
fn may_drain(machine: &Value) -> bool {
    const STARTED: &str = "status.deletion.nodeDrainStartTime";
    let limit = machine.at("spec.deletion.nodeDrainTimeoutSeconds").as_i64();
    let limit = limit.unwrap_or(seconds(machine.text("spec.nodeDrainTimeout")));
    let expired = limit > 0 && machine.has(STARTED) && machine.age(STARTED) >= limit;
    !expired
        && machine
            .annotation("machine.cluster.x-k8s.io/exclude-node-draining")
            .is_none()
}

/// Says what is awaited: v1beta1 has a condition for each stage, and v1beta2 a reason.
async fn wait(
    lab: Lab,
    machine: &Value,
    mut status: Value,
    v1beta1: (&str, &str),
    reason: &str,
    message: &str,
) -> Result<()> {
    if is_v1beta1(lab) {
        mark(lab, &mut status, v1beta1.0, false, v1beta1.1, message);
    } else {
        mark(lab, &mut status, "Deleting", true, reason, message);
    }
    mark(lab, &mut status, "Ready", false, "Deleting", "");
    lab.management()
        .set_status(kinds(lab).machine, machine, status)
        .await
        .map(drop)
}
