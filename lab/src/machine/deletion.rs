//! Deleting a Machine: hooks, drain, the host's release, the Node, the finalizer
//! (machine-api-operator, `pkg/controller/machine/{controller,drain_controller}.go`).

use super::{FINALIZER, consumes, named_host, provision::record};
use crate::{
    api, delay,
    object::{MASTER, Object, condition, now, owner_reference, set_condition, unset},
    pki,
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};

/// The 4.10 controller ignores hooks (observed on the bare-metal provider 4.10).
pub fn drainable(lab: Lab, machine: &Value) -> Value {
    let hooks = machine.items("spec.lifecycleHooks.preDrain");
    if hooks.is_empty() || !lab.since(11) {
        return condition("Drainable", true, "", "");
    }
    let hooks: Vec<_> = hooks
        .iter()
        .map(|hook| {
            format!(
                "{{Name:{} Owner:{}}}",
                hook.text("name"),
                hook.text("owner")
            )
        })
        .collect();
    condition(
        "Drainable",
        false,
        "HookPresent",
        &format!(
            "Drain operation currently blocked by: [{}]",
            hooks.join(" ")
        ),
    )
}

pub async fn step(lab: Lab, machine: &Value) -> Result<()> {
    let mut status = machine["status"].clone();
    let drainable = drainable(lab, machine);
    let hooked = drainable["status"] == "False";
    status["phase"] = json!("Deleting");
    set_condition(&mut status, drainable);
    if named_host(lab, machine).is_none() {
        // This voids the etcd hook, which looks for a member at these addresses.
        unset(&mut status, "addresses");
    }
    if status != machine["status"] {
        return record(lab, machine, status).await;
    }

    let node = lab.node(machine.text("status.nodeRef.name"));
    // The annotation skips the hooks along with the drain.
    if machine
        .annotation("machine.openshift.io/exclude-node-draining")
        .is_none()
        && !machine.is("Drained")
    {
        if hooked {
            return Ok(());
        }
        if let Some(node) = &node
            && let Some(obstacle) = drain(lab, node).await?
        {
            return requeue(lab, machine, &obstacle).await;
        }
        set_condition(
            &mut status,
            condition("Drained", true, "", "Drain finished successfully"),
        );
        return record(lab, machine, status).await;
    }
    if hooked && !machine.is("Drained") && lab.options.has_hub() {
        crate::hub::harm::judge_skipped_hooks(lab, machine);
    }
    let held = lab.since(11) && !machine.items("spec.lifecycleHooks.preTerminate").is_empty();
    if held || !release_host(lab, machine).await? {
        return Ok(());
    }
    // By name, whatever its UID (observed on the bare-metal provider).
    if let Some(node) = node {
        if node.uid() != machine.text("status.nodeRef.uid") {
            lab.harm(format!(
                "new Node {} was deleted through leftover Machine {}",
                node.name(),
                machine.name()
            ));
        }
        lab.api.delete(api::NODE, &node).await?;
    }
    lab.api
        .finalize(api::MACHINE, machine, FINALIZER, false)
        .await
        .map(drop)
}

/// Only an Event tells of a blocked drain.
async fn requeue(lab: Lab, machine: &Value, obstacle: &str) -> Result<()> {
    let mut subject = owner_reference(machine);
    subject["namespace"] = json!(machine.namespace());
    let body = json!({
        "involvedObject": subject, "type": "Normal", "reason": "DrainRequeued", "count": 1,
        "message": format!("Node drain requeued: {obstacle}"), "lastTimestamp": now(),
    });
    let name = format!("{}.{}", machine.name(), pki::hex(12));
    lab.api
        .create(
            api::EVENT,
            &api::EVENT.object(machine.namespace(), &name, body),
        )
        .await?;
    delay::play(lab, "drain-retry", machine.name(), 2000).await;
    Ok(())
}

/// Cordons and evicts. Returns what is still in the way.
pub async fn drain(lab: Lab, node: &Value) -> Result<Option<String>> {
    drain_in_order(lab, node, |_| Some((0, true))).await
}

/// `turn` gives a pod's place in the order and whether it is evicted then, or `None` to skip it.
pub async fn drain_in_order(
    lab: Lab,
    node: &Value,
    turn: impl Fn(&Value) -> Option<(i64, bool)>,
) -> Result<Option<String>> {
    let other_cordoned = lab
        .masters()
        .iter()
        .any(|other| other.name() != node.name() && other.flag("spec.unschedulable"));
    if lab.since(12)
        && node.label(MASTER).is_some()
        && other_cordoned
        && !node.flag("spec.unschedulable")
    {
        return Ok(Some(
            "another control plane node is already cordoned".into(),
        ));
    }
    lab.api
        .edit(api::NODE, node, |new| {
            new["spec"]["unschedulable"] = json!(true)
        })
        .await?;
    let is_due = |pod: &Value| {
        let mut owners = pod.items("metadata.ownerReferences").iter();
        let stays = owners.any(|owner| matches!(owner.text("kind"), "Node" | "DaemonSet"));
        // Pods on an unreachable node are left terminating.
        pod.text("spec.nodeName") == node.name() && !stays && (!pod.deleting() || node.is("Ready"))
    };
    let pods = lab.api.store.all(api::POD).into_iter();
    let due: Vec<_> = pods
        .filter(|pod| is_due(pod))
        .filter_map(|pod| Some((turn(&pod)?, pod)))
        .collect();
    let first = due.iter().map(|((order, _), _)| *order).min();
    let mut obstacle = None;
    for ((_, evicts), pod) in due.iter().filter(|((order, _), _)| Some(*order) == first) {
        if !evicts {
            obstacle = Some(format!("pod {} has not completed", pod.name()));
            continue;
        }
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name()}});
        let outcome = api::tolerate(
            404,
            lab.api
                .post(&(api::POD.path_of(pod) + "/eviction"), &eviction)
                .await,
        );
        obstacle = Some(match outcome {
            Ok(()) => obstacle.unwrap_or_else(|| format!("pod {} is terminating", pod.name())),
            // Cluster API names the budget.
            Err(error) if !lab.is_openshift() && api::refused(&error, 429) => {
                let refusal: api::Refusal = error.downcast()?;
                let (namespace, name) = (pod.namespace(), pod.name());
                format!(
                    "Pod {namespace}/{name}: {} {}",
                    refusal.message, refusal.cause
                )
            }
            Err(error) => format!(
                "error when evicting pods/{:?} -n {:?}: {error}",
                pod.name(),
                pod.namespace()
            ),
        });
    }
    Ok(obstacle)
}

/// Says whether the host is let go (cluster-api-provider-baremetal, `actuators/machine/actuator.go`).
async fn release_host(lab: Lab, machine: &Value) -> Result<bool> {
    let Some(host) = named_host(lab, machine).filter(|host| consumes(machine, host)) else {
        return Ok(true);
    };
    let deployment = ["image", "customDeploy", "userData"];
    // From 4.19 a host with nothing deployed is not asked to power off, yet that is awaited.
    if deployment.iter().any(|field| host["spec"].has(field))
        || (!lab.since(19) && host.flag("spec.online"))
    {
        let clear = |new: &mut Value| {
            deployment
                .iter()
                .for_each(|field| unset(&mut new["spec"], field));
            new["spec"]["online"] = json!(host.flag("spec.disablePowerOff"));
        };
        lab.api.edit(api::HOST, &host, clear).await?;
        return Ok(false);
    }
    let idle = match host.text("status.provisioning.state") {
        "externally provisioned" => !host.flag("status.poweredOn"),
        state => matches!(
            state,
            "" | "registering" | "inspecting" | "available" | "unmanaged"
        ),
    };
    if idle {
        lab.memory().released_hosts.insert(host.uid().into());
        lab.api
            .edit(api::HOST, &host, |new| {
                unset(&mut new["spec"], "consumerRef")
            })
            .await?;
    }
    Ok(idle)
}
