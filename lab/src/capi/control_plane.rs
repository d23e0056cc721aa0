//! KubeadmControlPlane (cluster-api, `controlplane/kubeadm/`: `remediation.go` and `scale.go`).

use super::{
    CLUSTER_LABEL, CONTROL_PLANE_LABEL, DELETE_MARK, children,
    deletion::{PRE_TERMINATE, awaits_termination, hooks},
    is_false, is_v1beta1, kinds, machine, mark, paused, pool_status, up_to_date_field,
};
use crate::{
    etcd,
    object::{Object, unset},
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::sync::Arc;

const HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup";

/// What its Machines are made from.
pub fn template(plane: &Value) -> Value {
    let cluster = plane.label(CLUSTER_LABEL).unwrap_or_default();
    let source = match plane.at("spec.machineTemplate.infrastructureRef") {
        Value::Null => plane.at("spec.machineTemplate.spec.infrastructureRef"),
        source => source,
    };
    json!({
        "metadata": {
            "annotations": {HOOK: ""},
            "labels": {CLUSTER_LABEL: cluster, CONTROL_PLANE_LABEL: "", "cluster.x-k8s.io/control-plane-name": plane.name()},
        },
        "spec": {
            "clusterName": cluster, "version": plane.at("spec.version"), "infrastructureRef": source,
            "bootstrap": {"dataSecretName": format!("{cluster}-master-bootstrap")},
        },
    })
}

pub async fn reconcile(lab: Lab, plane: Arc<Value>) -> Result<()> {
    if paused(lab, &plane) {
        return Ok(());
    }
    let kinds = kinds(lab);
    let machines = children(lab, kinds.machine, &plane);
    let mut status = pool_status(&plane, &machines);
    status[up_to_date_field(lab)] = json!(machines.len());
    status["version"] = plane.at("spec.version").clone();
    if is_v1beta1(lab) {
        (status["initialized"], status["ready"]) = (json!(true), json!(true));
    } else {
        status["initialization"] = json!({"controlPlaneInitialized": true});
        status["availableReplicas"] = status["readyReplicas"].clone();
    }
    let healthy = etcd::voters(lab).iter().all(|member| member.healthy(lab));
    mark(
        lab,
        &mut status,
        "EtcdClusterHealthy",
        healthy,
        if healthy { "Healthy" } else { "NotHealthy" },
        "",
    );
    mark(lab, &mut status, "Available", true, "Available", "");
    lab.api
        .set_status(kinds.control_plane, &plane, status)
        .await?;

    for machine in &machines {
        clean_up(lab, machine).await?;
    }
    let wanted = plane.number("spec.replicas") as usize;
    let condemned = machines
        .iter()
        .find(|machine| !machine.deleting() && is_false(machine, "OwnerRemediated"));
    // A remediation ends with the making of the successor, before another can start.
    if let Some(machine) = condemned.filter(|_| machines.len() >= wanted) {
        return remediate(lab, &machines, machine).await;
    }
    // `preflightChecks`.
    let steady = machines.iter().all(|machine| {
        !machine.deleting()
            && (machine.is("EtcdMemberHealthy") || condemned.is_some_and(|c| c == machine))
    });
    if machines.len() == wanted || !steady {
        return Ok(());
    }
    let listed = lab.api.list(kinds.machine, plane.namespace()).await?;
    let listed: Vec<_> = listed
        .iter()
        .filter(|machine| machine.controlled_by(&plane))
        .collect();
    if listed.len() != machines.len() || listed.iter().any(|machine| machine.deleting()) {
        return Ok(());
    }
    let first_to_go = |machine: &&Arc<Value>| {
        (
            machine.annotation(DELETE_MARK).is_some(),
            machine.age("metadata.creationTimestamp"),
        )
    };
    match machines.iter().max_by_key(first_to_go) {
        Some(machine) if machines.len() > wanted => lab.api.delete(kinds.machine, machine).await,
        _ => machine::create(lab, &plane, &template(&plane)).await,
    }
}

/// `reconcilePreTerminateHook`: it runs after every other hook, however the Machine was deleted.
async fn clean_up(lab: Lab, machine: &Value) -> Result<()> {
    let due = machine.deleting()
        && awaits_termination(machine)
        && machine.annotation(HOOK).is_some()
        && hooks(machine, PRE_TERMINATE) == 1;
    let node = machine.text("status.nodeRef.name");
    if due && (node.is_empty() || etcd::retire(lab, node).await?) {
        let lift = |new: &mut Value| unset(&mut new["metadata"]["annotations"], HOOK);
        lab.api.edit(kinds(lab).machine, machine, lift).await?;
    }
    Ok(())
}

/// Deletes the Machine, or says in its `OwnerRemediated` condition why not.
async fn remediate(lab: Lab, machines: &[Arc<Value>], machine: &Value) -> Result<()> {
    let kind = kinds(lab).machine;
    let mut others = machines.iter().filter(|other| other.uid() != machine.uid());
    let mut left = etcd::voters(lab);
    left.retain(|member| member.name != machine.text("status.nodeRef.name"));
    let healthy = left.iter().filter(|member| member.healthy(lab)).count();
    let (reason, message) = if machines.len() <= 1 {
        ("CannotBeRemediated", "it is the only replica")
    } else if others.any(|other| other.deleting() || !other.has("status.nodeRef")) {
        (
            "RemediationDeferred",
            "waiting for another control plane Machine to be provisioned or deleted",
        )
    } else if healthy <= left.len() / 2 {
        (
            "CannotBeRemediated",
            "remediating this Machine could result in etcd quorum loss",
        )
    } else {
        lab.api.delete(kind, machine).await?;
        return Ok(());
    };
    let reason = if is_v1beta1(lab) {
        "WaitingForRemediation"
    } else {
        reason
    };
    let mut status = machine["status"].clone();
    mark(lab, &mut status, "OwnerRemediated", false, reason, message);
    lab.api.set_status(kind, machine, status).await.map(drop)
}
