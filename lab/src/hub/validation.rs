//! Whether a server in discovery may be installed (`internal/host/validator.go`), with the settings
//! that its Agent asks for.

use super::{
    discovery,
    record::{Phase, Record},
};
use crate::{knob::Switch, object::Object, world::Lab};
use serde_json::Value;

/// An unknown disk makes the service refuse the whole spec, approval included
/// (`agent_controller.go`, `updateIfNeeded`).
fn take_spec(record: &mut Record, spec: &Value) {
    let wanted = match spec.text("installation_disk_path") {
        "" => spec.text("installation_disk_id"),
        path => path,
    };
    let is_wanted = |disk: &&Value| ["id", "byPath", "path"].iter().any(|id| disk[id] == wanted);
    match record.inventory.items("disks").iter().find(is_wanted) {
        Some(disk) => record.disk = disk.clone(),
        None if wanted.is_empty() => {}
        None => {
            record.refusal =
                Some("Requested installation disk is not part of the host's valid disks");
            return;
        }
    }
    (record.refusal, record.approved) = (None, spec.flag("approved"));
    for (own, field) in [
        (&mut record.hostname, "hostname"),
        (&mut record.role, "role"),
    ] {
        if !matches!(spec.text(field), "" | "auto-assign") {
            *own = spec.text(field).into();
        }
    }
}

pub fn refresh(lab: Lab, agent: &Value, record: &mut Record) {
    take_spec(record, &agent["spec"]);
    let name = &record.hostname;
    // An installed Agent that was left behind still has its name.
    let is_taken = lab.memory().hub.records.iter().any(|((_, id), other)| {
        id != agent.name() && other.cluster == record.cluster && other.hostname == *name
    });
    let is_short = record.server.state().validation == Switch::Off;
    let checks = [
        (
            is_short,
            "has-min-memory",
            "The host is not eligible to participate in Openshift Cluster because the minimum required RAM for any role is 8.00 GiB, found only 4.00 GiB".into(),
        ),
        (
            name.starts_with("localhost"),
            "hostname-valid",
            format!("The host name {name} is forbidden"),
        ),
        (
            is_taken && record.is_bound(),
            "hostname-unique",
            format!("Hostname {name} is not unique in cluster"),
        ),
    ];
    let failed = checks.into_iter().filter(|(fails, ..)| *fails);
    record.failures = failed.map(|(_, id, why)| (id, why)).collect();
    record.phase = match discovery::runs_agent(record.server) {
        false => Phase::Disconnected,
        true if record.failures.is_empty() => Phase::Known,
        true => Phase::Insufficient,
    };
}
