//! MachineConfigPools, and the daemon that brings a node to its pool's configuration
//! (machine-config-operator, `pkg/controller/node` and `pkg/daemon`).

use crate::{
    api, delay, machine,
    object::{Object, condition, selects, set_condition},
    openshift::images,
    power,
    reconcile::until,
    store,
    world::Lab,
};
use anyhow::{Context, Result};
use serde_json::{Value, json};
use std::sync::Arc;

pub const NAMESPACE: &str = "openshift-machine-config-operator";
pub const DAEMON: &str = "machine-config-daemon";
const CURRENT: &str = "machineconfiguration.openshift.io/currentConfig";
const DESIRED: &str = "machineconfiguration.openshift.io/desiredConfig";
const STATE: &str = "machineconfiguration.openshift.io/state";
const REASON: &str = "machineconfiguration.openshift.io/reason";

/// The configuration that a node of this pool boots with.
pub fn rendered(lab: Lab, pool: &str) -> String {
    match lab.api.store.get(api::POOL, "", pool) {
        Some(pool) => pool.text("spec.configuration.name").into(),
        None => format!("rendered-{pool}-5f1c0d7be2a94c38"),
    }
}

pub fn daemon_set() -> Value {
    let labels = json!({"k8s-app": DAEMON});
    let has_server =
        json!({"matchExpressions": [{"key": store::SCENERY, "operator": "DoesNotExist"}]});
    let spec = json!({
        "containers": [{
            "name": DAEMON, "image": images::named("machine-config-operator"),
            "securityContext": {"privileged": true},
            "volumeMounts": [{"name": "rootfs", "mountPath": "/rootfs"}],
        }],
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [has_server]}}},
        "hostNetwork": true,
        "priorityClassName": "system-node-critical",
        "tolerations": [{"operator": "Exists"}],
        "volumes": [{"name": "rootfs", "hostPath": {"path": "/"}}],
    });
    let template = json!({"metadata": {"labels": labels}, "spec": spec});
    api::DAEMON_SET.object(
        NAMESPACE,
        DAEMON,
        json!({"spec": {"selector": {"matchLabels": labels}, "template": template}}),
    )
}

/// The master pool comes before a custom one, and that before the worker pool.
fn pool_of(lab: Lab, node: &Value) -> Option<Arc<Value>> {
    let pools = lab.api.store.all(api::POOL).into_iter();
    let selecting = pools.filter(|pool| {
        pool.has("spec.nodeSelector") && selects(pool.at("spec.nodeSelector"), node)
    });
    selecting.min_by_key(|pool| (pool.name() != "master", pool.name() == "worker"))
}

async fn note(lab: Lab, node: &Value, patch: Value) -> Result<()> {
    lab.api.merge(api::NODE, node, DAEMON, &patch).await
}

/// Drains and reboots a node whose labels have moved it to another pool.
pub async fn change_pool(lab: Lab, node: Arc<Value>) -> Result<()> {
    let (Some(pool), Some(server)) = (pool_of(lab, &node), lab.kubelet(node.name())) else {
        return Ok(());
    };
    let moved = node
        .annotation(CURRENT)
        .is_some_and(|own| !own.starts_with(&format!("rendered-{}-", pool.name())));
    let wanted = pool.text("spec.configuration.name");
    match node.annotation(STATE) {
        _ if !moved || pool.flag("spec.paused") || !node.is("Ready") => {}
        Some("Done") => {
            delay::play(lab, "config-notice", node.name(), 2000).await;
            note(
                lab,
                &node,
                json!({"metadata": {"annotations": {DESIRED: wanted, STATE: "Working"}}}),
            )
            .await?;
        }
        Some("Working") if machine::drain(lab, &node).await?.is_none() => {
            power::halt(lab, server);
            delay::play(lab, "config-reboot", node.name(), 1500).await;
            power::boot(lab, server);
            until(30, || lab.kubelet(node.name()).is_some()).await;
            let done = json!({"metadata": {"annotations": {CURRENT: wanted, STATE: "Done"}}, "spec": {"unschedulable": null}});
            note(lab, &node, done).await?;
        }
        _ => {}
    }
    Ok(())
}

/// Leaves a Ready node with a configuration that it never reaches.
pub async fn get_stuck(lab: Lab, name: &str, degraded: bool) -> Result<()> {
    let node = lab
        .node(name)
        .with_context(|| format!("there is no Node {name}"))?;
    let desired = format!("{}-next", node.annotation(CURRENT).unwrap_or_default());
    let (state, reason) = match degraded {
        true => (
            "Degraded",
            format!("failed to drain node: {name} after 1 hour"),
        ),
        false => (
            "Unreconcilable",
            "ignition disks section contains changes: unreconcilable".into(),
        ),
    };
    let annotations = json!({DESIRED: desired, STATE: state, REASON: reason});
    note(
        lab,
        &node,
        json!({"metadata": {"annotations": annotations}, "spec": {"unschedulable": degraded}}),
    )
    .await
}

/// An unready or cordoned node counts as unavailable and leaves its pool Updating.
pub async fn count_pool(lab: Lab, pool: Arc<Value>) -> Result<()> {
    let mut nodes = lab.api.store.all(api::NODE);
    nodes.retain(|node| pool_of(lab, node).is_some_and(|own| own.name() == pool.name()));
    let count = |holds: &dyn Fn(&Value) -> bool| nodes.iter().filter(|node| holds(node)).count();
    let wanted = pool.text("spec.configuration.name");
    let updated = |node: &Value| {
        [CURRENT, DESIRED]
            .iter()
            .all(|key| node.annotation(key) == Some(wanted))
    };
    let ready =
        count(&|node| updated(node) && node.is("Ready") && !node.flag("spec.unschedulable"));
    let degraded =
        count(&|node| matches!(node.annotation(STATE), Some("Degraded" | "Unreconcilable")));
    let mut status = json!({
        "conditions": pool.items("status.conditions"),
        "configuration": {"name": wanted},
        "machineCount": nodes.len(),
        "updatedMachineCount": count(&updated),
        "readyMachineCount": ready,
        "unavailableMachineCount": nodes.len() - ready,
        "degradedMachineCount": degraded,
    });
    let whole = ready == nodes.len();
    for (kind, holds) in [
        ("Updated", whole),
        ("Updating", !whole && !pool.flag("spec.paused")),
        ("Degraded", degraded > 0),
    ] {
        set_condition(&mut status, condition(kind, holds, "", ""));
    }
    lab.api.set_status(api::POOL, &pool, status).await.map(drop)
}
