//! The played Cluster API of a kubeadm cluster.
//! Unless another is named, sources are in kubernetes-sigs/cluster-api, `core/reconcilers/`.

mod control_plane;
mod deletion;
mod deployment;
pub mod harm;
mod health_check;
mod kinds;
pub mod kubeadm;
pub mod machine;
pub mod metal3;
mod owners;
pub mod rufio;
mod set;
pub mod tinkerbell;

pub use control_plane::template as control_plane_template;
pub use deletion::awaits_termination;
pub use deployment::new_set;
pub use kinds::{EKSA_CLUSTER, HARDWARE, is_v1beta1, kinds, reference, served, watched};

use crate::{
    api::{self, Kind},
    object::{Object, condition, set_condition},
    options::Infrastructure,
    reconcile,
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::sync::Arc;

pub const KUBERNETES: &str = "v1.34.1";
pub const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
pub const CONTROL_PLANE_LABEL: &str = "cluster.x-k8s.io/control-plane";
pub const DEPLOYMENT_LABEL: &str = "cluster.x-k8s.io/deployment-name";
pub const TOPOLOGY_LABEL: &str = "topology.cluster.x-k8s.io/deployment-name";
const DELETE_MARK: &str = "cluster.x-k8s.io/delete-machine";

pub fn start(lab: Lab) {
    let kinds = kinds(lab);
    each(lab, kinds.cluster, owners::topology);
    each(lab, EKSA_CLUSTER, owners::eks_anywhere);
    start_workers(lab, is_up);
    each(lab, kinds.health_check, health_check::reconcile);
    each(lab, kinds.control_plane, control_plane::reconcile);
    match lab.options.infrastructure {
        Infrastructure::Metal3 => each(lab, kinds.infrastructure, metal3::reconcile),
        Infrastructure::Tinkerbell => {
            each(lab, kinds.infrastructure, tinkerbell::reconcile);
            each(lab, rufio::JOB, rufio::reconcile);
        }
    }
    let is_stacked = |lab: Lab| lab.options.has_stacked_etcd();
    reconcile::each(lab, api::NODE, is_stacked, kubeadm::join_etcd);
    reconcile::whole(lab, "out-of-service taints", harm::judge_taints);
}

/// Whether the management cluster runs.
pub fn is_up(lab: Lab) -> bool {
    !lab.options.is_managed_apart() || crate::hub::is_up(lab)
}

fn each<F>(lab: Lab, kind: Kind, reconcile: fn(Lab, Arc<Value>) -> F)
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    reconcile::each_on(lab, lab.management(), kind, is_up, reconcile);
}

/// The controllers that a hosted cluster has too.
pub fn start_workers(lab: Lab, active: fn(Lab) -> bool) {
    let (kinds, api) = (kinds(lab), lab.management());
    reconcile::each_on(lab, api, kinds.deployment, active, deployment::reconcile);
    reconcile::each_on(lab, api, kinds.set, active, set::reconcile);
    reconcile::each_on(lab, api, kinds.machine, active, machine::reconcile);
}

/// The first thing that is not yet as in a healthy cluster.
pub fn unsettled(lab: Lab) -> Option<String> {
    let (kinds, store) = (kinds(lab), &lab.management().store);
    let short = [kinds.control_plane, kinds.deployment]
        .into_iter()
        .find(|&kind| {
            store.all(kind).iter().any(|pool| {
                !pool.has("status.observedGeneration")
                    || pool.number("status.readyReplicas") != pool.number("spec.replicas")
            })
        });
    let etcd = lab
        .api
        .store
        .all(api::POD)
        .iter()
        .filter(|pod| pod.is("Ready"))
        .count();
    short.map(|kind| kind.plural.into()).or_else(|| {
        (lab.options.has_stacked_etcd() && etcd < lab.options.voters())
            .then(|| "the etcd pods".into())
    })
}

/// The value of the `type` label, by which Tinkerbell Hardware is selected.
pub fn hardware_type(pool: &str) -> &'static str {
    if pool == "master" { "cp" } else { "worker" }
}

/// `util/annotations`, `IsPaused`.
fn paused(lab: Lab, object: &Value) -> bool {
    object.annotation("cluster.x-k8s.io/paused").is_some() || cluster_paused(lab, object)
}

fn cluster_paused(lab: Lab, object: &Value) -> bool {
    let name = object
        .label(CLUSTER_LABEL)
        .unwrap_or(object.text("spec.clusterName"));
    let cluster = lab
        .management()
        .store
        .get(kinds(lab).cluster, object.namespace(), name);
    cluster.is_some_and(|cluster| cluster.flag("spec.paused"))
}

fn children(lab: Lab, kind: Kind, owner: &Value) -> Vec<Arc<Value>> {
    let mut all = lab.management().store.all(kind);
    all.retain(|child| child.controlled_by(owner));
    all
}

/// Sets a condition. v1beta2 requires a reason and a message, if only an empty one.
fn mark(lab: Lab, status: &mut Value, kind: &str, holds: bool, reason: &str, message: &str) {
    let mut new = condition(kind, holds, reason, message);
    if !is_v1beta1(lab) {
        new["message"] = json!(message);
    }
    set_condition(status, new);
}

fn is_false(object: &Value, kind: &str) -> bool {
    let mut conditions = object.items("status.conditions").iter();
    conditions.any(|c| c["type"] == kind && c["status"] == "False")
}

/// The status of a pool of Machines.
fn pool_status(pool: &Value, machines: &[Arc<Value>]) -> Value {
    let ready = machines
        .iter()
        .filter(|machine| machine.is("Ready"))
        .count();
    let mut status = pool["status"].clone();
    status["observedGeneration"] = pool.at("metadata.generation").clone();
    status["replicas"] = json!(machines.len());
    status["readyReplicas"] = json!(ready);
    status
}

fn up_to_date_field(lab: Lab) -> &'static str {
    if is_v1beta1(lab) {
        "updatedReplicas"
    } else {
        "upToDateReplicas"
    }
}
