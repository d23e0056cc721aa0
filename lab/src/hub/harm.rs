//! The harm that a hub can do, other than to data disks.

use super::record::Record;
use crate::{etcd, live, object::Object, server::Server, world::Lab};
use serde_json::Value;

/// Called before the installer overwrites a server's system.
pub fn judge_install(lab: Lab, server: &Server) {
    let Some(system) = server.install() else {
        return;
    };
    for (part, _) in live::remains(lab, server, &system)
        .iter()
        .filter(|own| own.1)
    {
        lab.harm(format!(
            "the hub reinstalled {}, while {} still had its {part}",
            server.name, system.node
        ));
    }
}

pub fn judge_binding(lab: Lab, server: &Server) {
    let is_faulty = server.state().is_faulty;
    if is_faulty && !lab.memory().settings.consent.contains(&server.name) {
        lab.harm(format!(
            "the Agent of faulty server {} was bound again",
            server.name
        ));
    }
}

/// Called before an Agent's cleanup deletes a Node, or its host and Machine.
pub fn judge_cleanup(lab: Lab, node: &Value, record: &Record) {
    if record.system.as_deref() != Some(node.text("status.nodeInfo.machineID")) {
        lab.harm(format!(
            "successor {} was deleted by the cleanup of the old Agent of {}",
            node.name(),
            record.server.name
        ));
    }
}

/// Called as a Machine's deletion goes past its hooks.
pub fn judge_skipped_hooks(lab: Lab, machine: &Value) {
    let node = machine.text("status.nodeRef.name");
    let hooks = machine.items("spec.lifecycleHooks.preDrain");
    if hooks.contains(&etcd::operator::hook())
        && etcd::voters(lab).iter().any(|own| own.name == node)
    {
        lab.harm(format!(
            "the etcd hook of Machine {} was bypassed, while {node} still had its etcd member",
            machine.name()
        ));
    }
}
