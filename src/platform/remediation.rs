//! What a health check writes on the resource that it makes from a remediation template.

use super::json::Raw;
use crate::model::objects::Meta;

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
