//! KubeadmControlPlane (cluster-api, `controlplane/kubeadm/`: `remediation.go` and `scale.go`).

use super::{
    CLUSTER_LABEL, CONTROL_PLANE_LABEL, DELETE_MARK, children,
    deletion::{PRE_TERMINATE, awaits_termination, hooks},
    is_false, is_v1beta1, kinds, machine, mark, paused, pool_status, up_to_date_field,
};
use crate::{
    api, etcd,
    object::{Object, unset},
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::sync::Arc;

const HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup";

/// The conditions that it keeps on the Machine of a Node (`workload_cluster_conditions.go`).
pub fn health(lab: Lab, node: &str) -> Vec<(&'static str, bool)> {
    let ready = lab.node(node).is_some_and(|node| node.is("Ready"));
    let pods = [
        "APIServerPodHealthy",
        "ControllerManagerPodHealthy",
        "SchedulerPodHealthy",
    ];
    let mut all = pods.map(|kind| (kind, ready)).to_vec();
    if lab.options.has_stacked_etcd() {
        let pod = lab
            .api
            .store
            .get(api::POD, lab.etcd_namespace(), &format!("etcd-{node}"));
        let serves = |member: &etcd::Member| member.name == node && member.healthy(lab);
        all.push((
            "EtcdPodHealthy",
            ready && pod.is_some_and(|pod| pod.is("Ready")),
        ));
        all.push(("EtcdMemberHealthy", etcd::voters(lab).iter().any(serves)));
    }
    all
}

fn is_healthy(lab: Lab, machine: &Value) -> bool {
    let conditions = health(lab, machine.text("status.nodeRef.name"));
    conditions
        .iter()
        .all(|(kind, holds)| *holds && machine.is(kind))
}

/// `targetEtcdClusterHealthy`: without this member a majority serves, and none is a learner.
fn survives_without(lab: Lab, name: &str) -> bool {
    let mut left = etcd::members(lab);
    left.retain(|member| member.name != name);
    let healthy = left.iter().filter(|member| member.healthy(lab)).count();
    !lab.options.has_stacked_etcd()
        || (healthy > left.len() / 2 && left.iter().all(|member| !member.learner))
}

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
    if lab.options.has_stacked_etcd() {
        let reason = if healthy { "Healthy" } else { "NotHealthy" };
        mark(lab, &mut status, "EtcdClusterHealthy", healthy, reason, "");
    }
    mark(lab, &mut status, "Available", true, "Available", "");
    lab.management()
        .set_status(kinds.control_plane, &plane, status)
        .await?;

    remove_strays(lab, &machines).await?;
    clean_up(lab, &machines).await?;
    let wanted = plane.number("spec.replicas") as usize;
    let condemned = machines
        .iter()
        .find(|machine| !machine.deleting() && is_false(machine, "OwnerRemediated"));
    // A remediation ends with the making of the successor, before another can start.
    if let Some(machine) = condemned.filter(|_| machines.len() >= wanted) {
        return remediate(lab, &machines, machine).await;
    }
    let first_to_go = |machine: &&Arc<Value>| {
        (
            machine.annotation(DELETE_MARK).is_some(),
            machine.age("metadata.creationTimestamp"),
        )
    };
    let surplus = machines
        .iter()
        .max_by_key(first_to_go)
        .filter(|_| machines.len() > wanted);
    // `preflightChecks`, which leave out the Machine that is to go.
    let steady = machines.iter().all(|machine| {
        !machine.deleting()
            && (is_healthy(lab, machine) || [condemned, surplus].contains(&Some(machine)))
    });
    if machines.len() == wanted || !steady {
        return Ok(());
    }
    let listed = lab
        .management()
        .list(kinds.machine, plane.namespace())
        .await?;
    let listed: Vec<_> = listed
        .iter()
        .filter(|machine| machine.controlled_by(&plane))
        .collect();
    if listed.len() != machines.len() || listed.iter().any(|machine| machine.deleting()) {
        return Ok(());
    }
    match surplus {
        Some(machine) => lab.management().delete(kinds.machine, machine).await,
        None => machine::create(lab, &plane, &template(&plane)).await,
    }
}

/// `reconcileEtcdMembers`: a member with no Machine goes, unless a Machine still awaits its Node.
async fn remove_strays(lab: Lab, machines: &[Arc<Value>]) -> Result<()> {
    let nodes = Vec::from_iter(machines.iter().map(|own| own.text("status.nodeRef.name")));
    let stray = etcd::voters(lab)
        .into_iter()
        .find(|member| !member.name.is_empty() && !nodes.contains(&member.name.as_str()));
    if let Some(stray) = stray.filter(|_| !nodes.is_empty() && !nodes.contains(&""))
        && survives_without(lab, &stray.name)
    {
        etcd::retire(lab, &stray.name).await?;
    }
    Ok(())
}

/// `reconcilePreTerminateHook`: one Machine at a time and after every other hook, however it was
/// deleted. 1.8, played as `v1beta1`, does not ask what will be left.
async fn clean_up(lab: Lab, machines: &[Arc<Value>]) -> Result<()> {
    let leaving = || machines.iter().filter(|machine| machine.deleting());
    let Some(machine) = leaving().min_by_key(|own| own.text("metadata.deletionTimestamp")) else {
        return Ok(());
    };
    let node = machine.text("status.nodeRef.name");
    let serves = |other: &Arc<Value>| other.uid() != machine.uid() && is_healthy(lab, other);
    let is_safe = machines.iter().any(serves) && (node.is_empty() || survives_without(lab, node));
    let is_last = machines.len() == 1;
    let due = leaving().all(|own| own.annotation(HOOK).is_some())
        && awaits_termination(machine)
        && hooks(machine, PRE_TERMINATE) == 1
        && (is_v1beta1(lab) || is_last || is_safe);
    if due && (is_last || node.is_empty() || etcd::retire(lab, node).await?) {
        let lift = |new: &mut Value| unset(&mut new["metadata"]["annotations"], HOOK);
        lab.management()
            .edit(kinds(lab).machine, machine, lift)
            .await?;
    }
    Ok(())
}

/// Deletes the Machine, or says in its `OwnerRemediated` condition why not.
async fn remediate(lab: Lab, machines: &[Arc<Value>], machine: &Value) -> Result<()> {
    let kind = kinds(lab).machine;
    let mut others = machines.iter().filter(|other| other.uid() != machine.uid());
    let (reason, message) = if machines.len() <= 1 {
        ("CannotBeRemediated", "it is the only replica")
    } else if others.any(|other| other.deleting() || !other.has("status.nodeRef")) {
        (
            "RemediationDeferred",
            "waiting for another control plane Machine to be provisioned or deleted",
        )
    } else if !survives_without(lab, machine.text("status.nodeRef.name")) {
        (
            "CannotBeRemediated",
            "remediating this Machine could result in etcd quorum loss",
        )
    } else {
        lab.management().delete(kind, machine).await?;
        return Ok(());
    };
    let reason = if is_v1beta1(lab) {
        "WaitingForRemediation"
    } else {
        reason
    };
    let mut status = machine["status"].clone();
    mark(lab, &mut status, "OwnerRemediated", false, reason, message);
    lab.management()
        .set_status(kind, machine, status)
        .await
        .map(drop)
}
