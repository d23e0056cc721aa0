//! The MachineSet controller (`machineset/machineset_{controller,deletion_order}.go`).

use super::{
    DELETE_MARK, children, deployment::NO_CREATE, is_false, is_v1beta1, kinds, machine, paused,
    pool_status,
};
use crate::{
    object::{Object, entries},
    world::Lab,
};
use anyhow::Result;
use serde_json::Value;
use std::{cmp::Reverse, sync::Arc};

pub async fn reconcile(lab: Lab, set: Arc<Value>) -> Result<()> {
    if paused(lab, &set) || set.deleting() {
        return Ok(());
    }
    let kinds = kinds(lab);
    let machines = children(lab, kinds.machine, &set);
    for machine in machines.iter().filter(|machine| !machine.deleting()) {
        if is_false(machine, "OwnerRemediated") {
            return lab.management().delete(kinds.machine, machine).await;
        }
        // The template's labels reach existing Machines too.
        let relabel = |new: &mut Value| {
            for (key, value) in entries(set.at("spec.template.metadata.labels")) {
                new["metadata"]["labels"][key] = value.clone();
            }
        };
        lab.management()
            .edit(kinds.machine, machine, relabel)
            .await?;
    }
    // A deleting Machine counts, so it is replaced only once it is gone.
    let wanted = set.number("spec.replicas") as usize;
    let leaving = machines.iter().filter(|machine| machine.deleting()).count();
    if !(wanted..=wanted + leaving).contains(&machines.len()) {
        scale(lab, &set, wanted).await?;
    }
    let mut status = pool_status(&set, &machines);
    status["availableReplicas"] = status["readyReplicas"].clone();
    lab.management()
        .set_status(kinds.set, &set, status)
        .await
        .map(drop)
}

async fn scale(lab: Lab, set: &Value, wanted: usize) -> Result<()> {
    let kind = kinds(lab).machine;
    let mut machines = lab.management().list(kind, set.namespace()).await?;
    machines.retain(|machine| machine.controlled_by(set));
    let creates = set.annotation(NO_CREATE) != Some("true");
    for _ in (machines.len()..wanted).filter(|_| creates && passes_preflight(lab, set)) {
        machine::create(lab, set, set.at("spec.template")).await?;
    }
    // The list is in order of name, which breaks ties.
    machines.sort_by_key(|machine| Reverse(priority(lab, set, machine)));
    let (doomed, kept) = machines.split_at(machines.len().saturating_sub(wanted));
    let marked = |machine: &&Value| machine.annotation(DELETE_MARK).is_some();
    for machine in doomed.iter().filter(|machine| !machine.deleting()) {
        if !marked(&machine)
            && let Some(meant) = kept.iter().find(marked)
        {
            lab.harm(format!(
                "a scale-down took Machine {}, not the marked {}",
                machine.name(),
                meant.name()
            ));
        }
        lab.management().delete(kind, machine).await?;
    }
    Ok(())
}

/// The highest goes first. v1beta1 is played as 1.8, where under Random a mark only ties with
/// ill health.
fn priority(lab: Lab, set: &Value, machine: &Value) -> (u8, i64) {
    let order = set.text(if is_v1beta1(lab) {
        "spec.deletePolicy"
    } else {
        "spec.deletion.order"
    });
    let age = machine.age("metadata.creationTimestamp");
    let seniority = match order {
        "Oldest" => Some(age),
        "Newest" => Some(-age),
        _ => None,
    };
    let unhealthy = !machine.has("status.nodeRef")
        || is_false(machine, "NodeHealthy")
        || is_false(machine, "HealthCheckSucceeded");
    if machine.deleting() {
        (3, 0)
    } else if machine.annotation(DELETE_MARK).is_some() {
        (
            if is_v1beta1(lab) && seniority.is_none() {
                1
            } else {
                2
            },
            0,
        )
    } else if unhealthy {
        (1, 0)
    } else {
        (0, seniority.unwrap_or_default())
    }
}

/// From 1.9, kubeadm may join only with the control plane's minor version (`machineset_preflight.go`).
fn passes_preflight(lab: Lab, set: &Value) -> bool {
    let minor = |version: &str| version.split('.').nth(1).map(String::from);
    let skipped = set
        .annotation("machineset.cluster.x-k8s.io/skip-preflight-checks")
        .is_some();
    let kubeadm =
        set.text("spec.template.spec.bootstrap.configRef.kind") == "KubeadmConfigTemplate";
    let fits = |plane: &Arc<Value>| {
        let upgrading =
            plane.has("status.version") && plane.at("status.version") != plane.at("spec.version");
        !upgrading
            && (!kubeadm
                || minor(plane.text("spec.version"))
                    == minor(set.text("spec.template.spec.version")))
    };
    is_v1beta1(lab)
        || skipped
        || lab
            .management()
            .store
            .all(kinds(lab).control_plane)
            .iter()
            .all(fits)
}
