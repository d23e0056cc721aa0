//! The etcd operator's quorum gate (cluster-etcd-operator, `pkg/operator/ceohelpers/bootstrap.go`).

use super::voters;
use crate::{
    object::{Object, condition},
    timings,
    world::Lab,
};
use serde_json::Value;
use std::time::Instant;

const OVERRIDE: &str =
    "spec.unsupportedConfigOverrides.useUnsupportedUnsafeNonHANonProductionUnstableEtcd";

#[derive(Clone, Copy)]
pub struct Health {
    healthy: usize,
    all: usize,
    seen: Instant,
}

pub fn is_overridden(etcd: &Value) -> bool {
    etcd.flag(OVERRIDE) || etcd.text(OVERRIDE) == "true"
}

/// Whether any node is behind the latest revision.
pub fn is_rolling(etcd: &Value) -> bool {
    let latest = etcd.at("status.latestAvailableRevision");
    let mut entries = etcd.items("status.nodeStatuses").iter();
    entries.any(|entry| entry["currentRevision"] != *latest)
}

/// From 4.16 the operator keeps the members' health for a minute (`pkg/operator/starter.go`).
fn health(lab: Lab) -> Health {
    let (kept, cached) = (
        timings::of(lab, "health-cache", 2000),
        lab.memory().etcd_operator.health,
    );
    if let Some(cached) = cached.filter(|cached| lab.since(16) && cached.seen.elapsed() < kept) {
        return cached;
    }
    let voters = voters(lab);
    let health = Health {
        healthy: voters.iter().filter(|member| member.sound(lab)).count(),
        all: voters.len(),
        seen: Instant::now(),
    };
    lab.memory().etcd_operator.health = Some(health);
    health
}

/// Why the gate is shut, in the operator's words. `None` while it is open.
pub fn refusal(lab: Lab, etcd: &Value) -> Option<String> {
    if is_rolling(etcd) || is_overridden(etcd) {
        return None;
    }
    let Health { healthy, all, .. } = health(lab);
    let (needed, quorum) = (if lab.options.fencing_pair { 2 } else { 3 }, all / 2 + 1);
    if healthy < needed && lab.since(18) {
        return Some(format!(
            "CheckSafeToScaleCluster found {healthy} healthy member(s) out of the {needed} required by the HAScalingStrategy"
        ));
    }
    (healthy <= quorum && !lab.options.fencing_pair).then(|| {
        format!("etcd cluster has quorum of {quorum} and {healthy} healthy members which is not fault tolerant")
    })
}

/// The condition of the controller that the gate stops.
pub fn report(lab: Lab, refusal: Option<&str>) -> Value {
    let (kind, prefix) = match lab.since(18) {
        true => ("RevisionControllerDegraded", ""),
        false => (
            "EtcdEndpointsDegraded",
            "EtcdEndpointsController can't evaluate whether quorum is safe: ",
        ),
    };
    match refusal {
        Some(why) => condition(kind, true, "SyncError", &format!("{prefix}{why}")),
        None => condition(kind, false, "AsExpected", ""),
    }
}
