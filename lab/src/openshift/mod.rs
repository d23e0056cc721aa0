//! The rest of the played cluster: scheduling, node lifecycle, rollouts and operator status.

pub mod images;
mod labellers;
mod lifecycle;
pub mod machine_config;
pub mod operators;
pub mod returning;
pub mod rollout;
mod scheduler;
pub mod workloads;

pub use lifecycle::out_of_service;

use crate::{api, reconcile, world::Lab};

pub fn start(lab: Lab) {
    reconcile::each(lab, api::NODE, |_| true, lifecycle::node);
    reconcile::each(lab, api::POD, |_| true, lifecycle::pod);
    reconcile::whole(lab, "scheduler", scheduler::schedule);
    if !lab.is_openshift() {
        return;
    }
    reconcile::each(lab, api::CLUSTER_OPERATOR, |_| true, operators::report);
    reconcile::each(lab, api::POOL, |_| true, machine_config::count_pool);
    reconcile::each(lab, api::NODE, |_| true, machine_config::change_pool);
    reconcile::each(lab, api::NODE, |_| true, labellers::label);
    reconcile::whole(lab, "returning pods", returning::restore);
    if lab.options.is_hosted() {
        return;
    }
    for operand in &rollout::OPERANDS[1..] {
        reconcile::whole(lab, operand.name, move |lab| rollout::operate(lab, operand));
    }
}
