//! medik8s: NodeHealthChecks, their Leases, and what a health check writes on the resource that
//! it makes from a remediation template.

use serde_json::Value;

use super::json::{Parsed, Raw};
use crate::model::{HealthCheck, Kind, Meta, NodeName, Remediation, RemediationLease, Time};

const NODE_NAME: &str = "remediation.medik8s.io/node-name";
const TIMED_OUT: &str = "remediation.medik8s.io/nhc-timed-out";

pub enum Subject<'a> {
    Node(&'a str),
    Machine(&'a str),
}

/// A MachineHealthCheck names the resource after the Machine, which owns it. A NodeHealthCheck
/// annotates it, or in older releases only names it after the Node.
pub fn subject(meta: &Meta) -> Subject<'_> {
    let by_machine = (meta.owners.iter()).any(|o| o.kind == "Machine" && o.name == meta.name);
    match meta.annotation(NODE_NAME) {
        Some(node) => Subject::Node(node),
        None if by_machine => Subject::Machine(&meta.name),
        None => Subject::Node(&meta.name),
    }
}

pub fn node_of(machine: &serde_json::Value) -> Option<String> {
    machine.some_text("/status/nodeRef/name")
}

/// A NodeHealthCheck has gone on to its next remediator.
pub fn timed_out(meta: &Meta) -> bool {
    meta.annotation(TIMED_OUT).is_some()
}

pub const LEASE_NAMESPACE: &str = "medik8s-leases";

pub fn node_health_check(raw: &Value) -> Parsed<HealthCheck> {
    let of_node = |node: &Value| {
        // One that has timed out has been told to stop.
        let running = node
            .items("/remediations")
            .iter()
            .filter(|entry| entry["timedOut"].is_null());
        running
            .map(|entry| Remediation {
                node: NodeName::trusted(node.text("/name")),
                kind: entry.text("/resource/kind").into(),
                namespace: entry.text("/resource/namespace").into(),
                name: entry.text("/resource/name").into(),
            })
            .collect::<Vec<_>>()
    };
    let target = raw.meta().target(Kind::NodeHealthCheck);
    Ok(HealthCheck {
        remediations: raw
            .items("/status/unhealthyNodes")
            .iter()
            .flat_map(of_node)
            .collect(),
        ..HealthCheck::new(
            target,
            raw.typed("/spec/selector")?,
            raw.typed("/spec/pauseRequests")?,
        )
    })
}

/// `None` for a Lease that is not on a node, or that nobody holds.
pub fn lease(raw: &Value) -> Option<RemediationLease> {
    let (name, spec) = (raw.text("/metadata/name"), raw.at("/spec"));
    let renewed =
        Time::parse(spec.text("/renewTime")).or(Time::parse(spec.text("/acquireTime")))?;
    Some(RemediationLease {
        name: format!("{LEASE_NAMESPACE}/{name}"),
        node: NodeName::trusted(name.strip_prefix("node-")?),
        holder: spec.some_text("/holderIdentity")?,
        expires: Time(renewed.0 + spec["leaseDurationSeconds"].as_i64()?),
    })
}
