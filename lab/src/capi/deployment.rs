//! The MachineDeployment controller (`machinedeployment/`), with a surge of one and none unavailable.

use super::{children, is_v1beta1, kinds, mark, paused, pool_status, up_to_date_field};
use crate::{
    machine::generated_name,
    object::{Object, controller_reference, entries},
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::sync::Arc;

const HASH: &str = "machine-template-hash";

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
    let sets = children(lab, kinds.set, &deployment);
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
    for set in &sets {
        let own = set.number("spec.replicas");
        let alone = own == asked && (own > 0 || is_current(&deployment, set));
        let replicas = if is_current(&deployment, set) {
            match (alone, rolls) {
                (true, _) => wanted,
                (_, true) => {
                    wanted.min(own + (wanted + 1).saturating_sub(asked.max(machines.len() as u64)))
                }
                _ => own,
            }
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
        };
        lab.management().edit(kinds.set, set, change).await?;
    }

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
