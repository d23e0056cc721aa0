//! The MachineSet controller (machine-api-operator, `pkg/controller/machineset`).

use super::generated_name;
use crate::{
    api,
    object::{Object, controller_reference, selects, set_listed},
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::{cmp::Reverse, sync::Arc};

/// A deleting Machine does not count, so its successor is made at once.
fn counts(set: &Value, machine: &Value) -> bool {
    machine.namespace() == set.namespace()
        && !machine.deleting()
        && (machine.controller().is_none() || machine.controlled_by(set))
        && selects(set.at("spec.selector"), machine)
}

pub async fn reconcile(lab: Lab, set: Arc<Value>) -> Result<()> {
    if set.deleting() || !selects(set.at("spec.selector"), set.at("spec.template")) {
        return Ok(());
    }
    let mut machines = lab.api.store.all(api::MACHINE);
    machines.retain(|machine| counts(&set, machine));
    for orphan in machines
        .iter()
        .filter(|machine| machine.controller().is_none())
    {
        let adopt = |new: &mut Value| {
            set_listed(
                &mut new["metadata"],
                "ownerReferences",
                controller_reference(&set),
                true,
            )
        };
        lab.api.edit(api::MACHINE, orphan, adopt).await?;
    }
    let wanted = set.at("spec.replicas").as_u64().unwrap_or(1) as usize;
    if machines.len() != wanted {
        scale(lab, &set, wanted).await?;
    }
    let is_ready = |machine: &&Arc<Value>| {
        lab.node(machine.text("status.nodeRef.name"))
            .is_some_and(|node| node.is("Ready"))
    };
    let ready = machines.iter().filter(is_ready).count();
    let mut status =
        json!({"replicas": machines.len(), "observedGeneration": set.at("metadata.generation")});
    // Zero counts are left out, as the real types do.
    for (field, count) in [
        ("fullyLabeledReplicas", machines.len()),
        ("readyReplicas", ready),
        ("availableReplicas", ready),
    ] {
        if count > 0 {
            status[field] = json!(count);
        }
    }
    lab.api
        .set_status(api::MACHINE_SET, &set, status)
        .await
        .map(drop)
}

async fn scale(lab: Lab, set: &Value, wanted: usize) -> Result<()> {
    let mut machines = lab.api.list(api::MACHINE, set.namespace()).await?;
    machines.retain(|machine| counts(set, machine));
    for _ in machines.len()..wanted {
        let mut body = set.at("spec.template").clone();
        body["metadata"]["ownerReferences"] = json!([controller_reference(set)]);
        let machine = api::MACHINE.object(set.namespace(), &generated_name(set.name()), body);
        lab.api.create(api::MACHINE, &machine).await?;
    }
    machines.sort_by_key(|machine| Reverse(priority(lab, set, machine)));
    let (doomed, kept) = machines.split_at(machines.len().saturating_sub(wanted));
    let marked = |machine: &&Value| MARKS.iter().any(|mark| machine.annotation(mark).is_some());
    for machine in doomed {
        if !marked(&machine)
            && let Some(meant) = kept.iter().find(marked)
        {
            lab.harm(format!(
                "a scale-down took Machine {}, not the marked {}",
                machine.name(),
                meant.name()
            ));
        }
        lab.api.delete(api::MACHINE, machine).await?;
    }
    Ok(())
}

/// The second is known from 4.12.
const MARKS: [&str; 2] = [
    "machine.openshift.io/cluster-api-delete-machine",
    "machine.openshift.io/delete-machine",
];

/// `delete_policy.go`: the highest goes first, and an error ties with a mark.
fn priority(lab: Lab, set: &Value, machine: &Value) -> (u8, i64) {
    let known = &MARKS[..if lab.since(12) { 2 } else { 1 }];
    let marked = known.iter().any(|mark| {
        machine
            .annotation(mark)
            .is_some_and(|value| !value.is_empty())
    });
    if marked || machine.has("status.errorReason") || machine.has("status.errorMessage") {
        return (2, 0);
    }
    let age = machine.age("metadata.creationTimestamp");
    match set.text("spec.deletePolicy") {
        "Oldest" => (0, age),
        "Newest" => (0, -age),
        _ => (u8::from(!machine.has("status.nodeRef")), 0),
    }
}
