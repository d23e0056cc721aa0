//! The MachineDeployment controller (`machinedeployment/`). A rolling update has a surge of one
//! and none unavailable.

use super::{children, is_v1beta1, kinds, mark, paused, pool_status, up_to_date_field};
use crate::{
    machine::generated_name,
    object::{Object, controller_reference, entries, unset},
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::sync::Arc;

const HASH: &str = "machine-template-hash";
const REVISION: &str = "machinedeployment.clusters.x-k8s.io/revision";
pub const NO_CREATE: &str = "cluster.x-k8s.io/disable-machine-create";

pub fn revision(pool: &Value) -> u64 {
    let text = pool.annotation(REVISION).unwrap_or_default();
    text.parse().unwrap_or_default()
}

fn is_on_delete(deployment: &Value) -> bool {
    ["spec.strategy.type", "spec.rollout.strategy.type"]
        .into_iter()
        .any(|path| deployment.text(path) == "OnDelete")
}

/// `reconcileOldMachineSetsOnDelete`: an old set keeps only the Machines that it has, and gives up
/// more if the pool shrinks. 1.8, played as `v1beta1`, does not count one that is being deleted.
fn old_counts(lab: Lab, deployment: &Value, sets: &[Arc<Value>]) -> Vec<u64> {
    let count = |set: &Arc<Value>| {
        let mut machines = children(lab, kinds(lab).machine, set);
        machines.retain(|machine| !(is_v1beta1(lab) && machine.deleting()));
        match is_current(deployment, set) {
            true => set.number("spec.replicas"),
            false => set.number("spec.replicas").min(machines.len() as u64),
        }
    };
    let mut counts = Vec::from_iter(sets.iter().map(count));
    let mut excess = counts
        .iter()
        .sum::<u64>()
        .saturating_sub(deployment.number("spec.replicas"));
    for (count, set) in counts.iter_mut().zip(sets) {
        let cut = if is_current(deployment, set) {
            0
        } else {
            excess.min(*count)
        };
        (*count, excess) = (*count - cut, excess - cut);
    }
    counts
}

pub fn new_set(lab: Lab, deployment: &Value, replicas: u64) -> Value {
    let name = generated_name(deployment.name());
    let hash = json!(name.rsplit('-').next());
    let mut spec = json!({
        "clusterName": deployment.at("spec.clusterName"), "replicas": replicas,
        "selector": deployment.at("spec.selector"), "template": deployment.at("spec.template"),
    });
    spec["selector"]["matchLabels"][HASH] = hash.clone();
    spec["template"]["metadata"]["labels"][HASH] = hash;
    let mut set = json!({
        "metadata": {"labels": spec.at("template.metadata.labels"), "ownerReferences": [controller_reference(deployment)]},
        "spec": spec,
    });
    pass_down(lab, deployment, &mut set);
    kinds(lab).set.object(deployment.namespace(), &name, set)
}

/// What reaches a set in place, with no rollout.
fn pass_down(lab: Lab, deployment: &Value, set: &mut Value) {
    let order = |path| json!(deployment.at(path).as_str().unwrap_or("Random"));
    if is_v1beta1(lab) {
        set["spec"]["deletePolicy"] = order("spec.strategy.rollingUpdate.deletePolicy");
    } else {
        set["spec"]["deletion"]["order"] = order("spec.deletion.order");
    }
    for (key, value) in entries(deployment.at("spec.template.metadata.labels")) {
        set["spec"]["template"]["metadata"]["labels"][key] = value.clone();
    }
}

fn is_current(deployment: &Value, set: &Value) -> bool {
    let spec = |pool: &Value, field| pool.at("spec.template.spec")[field].clone();
    ["version", "infrastructureRef", "bootstrap"]
        .into_iter()
        .all(|field| spec(deployment, field) == spec(set, field))
}

pub async fn reconcile(lab: Lab, deployment: Arc<Value>) -> Result<()> {
    if paused(lab, &deployment) || deployment.deleting() {
        return Ok(());
    }
    let kinds = kinds(lab);
    let mut sets = children(lab, kinds.set, &deployment);
    sets.sort_by_key(|set| set.text("metadata.creationTimestamp").to_owned());
    let current = sets.iter().find(|set| is_current(&deployment, set));
    let rolls = !deployment.flag("spec.paused");
    if current.is_none() && rolls {
        let listed = lab
            .management()
            .list(kinds.set, deployment.namespace())
            .await?;
        if !listed
            .iter()
            .any(|set| set.controlled_by(&deployment) && is_current(&deployment, set))
        {
            lab.management()
                .create(kinds.set, &new_set(lab, &deployment, 0))
                .await?;
        }
        return Ok(());
    }

    let machines_of = |set: &Arc<Value>| children(lab, kinds.machine, set);
    let machines: Vec<_> = sets.iter().flat_map(machines_of).collect();
    let wanted = deployment.number("spec.replicas");
    let asked: u64 = sets.iter().map(|set| set.number("spec.replicas")).sum();
    let serving = |set: &Arc<Value>| {
        let ready = machines_of(set)
            .iter()
            .filter(|machine| machine.is("Ready") && !machine.deleting())
            .count();
        set.number("spec.replicas").min(ready as u64)
    };
    let mut surplus = sets.iter().map(serving).sum::<u64>().saturating_sub(wanted);
    let on_delete = is_on_delete(&deployment);
    let size = |set: &Arc<Value>| {
        set.number("spec.replicas")
            .max(machines_of(set).len() as u64)
    };
    let total: u64 = sets.iter().map(size).sum();
    let rank = |set: &Arc<Value>| revision(set) + u64::from(!is_current(&deployment, set));
    let latest = sets.iter().map(rank).max().unwrap_or_default().max(1);
    for (set, kept) in sets.iter().zip(old_counts(lab, &deployment, &sets)) {
        let own = set.number("spec.replicas");
        let alone = own == asked && (own > 0 || is_current(&deployment, set));
        let replicas = if is_current(&deployment, set) {
            match (alone, rolls) {
                (_, true) if on_delete => wanted.min(own + wanted.saturating_sub(total)),
                (true, _) => wanted,
                (_, true) => {
                    wanted.min(own + (wanted + 1).saturating_sub(asked.max(machines.len() as u64)))
                }
                _ => own,
            }
        } else if rolls && on_delete {
            kept
        } else if rolls {
            // The old set shrinks whichever set holds a marked Machine.
            let cut = surplus.min(own);
            surplus -= cut;
            own - cut
        } else if alone {
            wanted
        } else {
            own
        };
        let change = |new: &mut Value| {
            new["spec"]["replicas"] = json!(replicas);
            pass_down(lab, &deployment, new);
            let (annotations, is_old) = (
                &mut new["metadata"]["annotations"],
                !is_current(&deployment, set),
            );
            if !is_old {
                annotations[REVISION] = json!(latest.to_string());
            }
            if is_v1beta1(lab) && !(is_old && on_delete) {
                unset(annotations, NO_CREATE);
            } else {
                annotations[NO_CREATE] = json!((is_old && on_delete).to_string());
            }
        };
        lab.management().edit(kinds.set, set, change).await?;
    }

    let record = |new: &mut Value| {
        if current.is_some() {
            new["metadata"]["annotations"][REVISION] = json!(latest.to_string());
        }
    };
    let deployment = lab
        .management()
        .edit(kinds.deployment, &deployment, record)
        .await?;
    let mut status = pool_status(&deployment, &machines);
    let (ready, up_to_date) = (
        status.number("readyReplicas"),
        current.map_or(0, |set| machines_of(set).len()),
    );
    status["availableReplicas"] = json!(ready);
    status[up_to_date_field(lab)] = json!(up_to_date);
    status["phase"] = json!(match (ready < wanted, machines.len() as u64 > wanted) {
        (true, _) => "ScalingUp",
        (_, true) => "ScalingDown",
        _ => "Running",
    });
    let available = ready >= wanted;
    mark(
        lab,
        &mut status,
        "Available",
        available,
        if available {
            "Available"
        } else {
            "NotAvailable"
        },
        "",
    );
    if !is_v1beta1(lab) {
        let rolling = up_to_date < machines.len();
        mark(
            lab,
            &mut status,
            "RollingOut",
            rolling,
            if rolling {
                "RollingOut"
            } else {
                "NotRollingOut"
            },
            "",
        );
    }
    lab.management()
        .set_status(kinds.deployment, &deployment, status)
        .await
        .map(drop)
}
