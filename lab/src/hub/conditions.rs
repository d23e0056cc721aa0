//! An Agent's status (`agent_controller.go`, `updateStatus`).

use super::record::{Phase, Record};
use crate::object::{Object, condition, set_condition};
use serde_json::{Value, json};

pub const RELEASED: &str = "UnbindingPendingUserAction";

pub fn status(agent: &Value, record: &Record) -> Value {
    let mut status = json!({
        "conditions": agent.items("status.conditions"), "inventory": record.inventory,
        "role": record.role, "installation_disk_id": record.disk["id"], "progress": {},
        "debugInfo": {"state": record.state()},
        "kind": if record.is_founder || !record.is_bound() { "Host" } else { "AddToExistingClusterHost" },
    });
    if !record.stage.is_empty() {
        status["progress"]["currentStage"] = json!(record.stage);
    }
    if !record.requests.is_empty() {
        status["csrStatus"]["approvedCSRs"] = json!(record.requests);
    }
    if !record.leftover.is_null() {
        status["deprovision_info"] = record.leftover.clone();
    }
    let failure =
        |(id, why): &(&str, String)| json!({"id": id, "status": "failure", "message": why});
    let mut checks = vec![
        json!({"id": "has-inventory", "status": "success", "message": "Valid inventory exists for the host"}),
    ];
    checks.extend(record.failures.iter().map(failure));
    status["validationsInfo"]["hardware"] = json!(checks);
    for own in conditions(agent, record) {
        set_condition(&mut status, own);
    }
    status
}

fn conditions(agent: &Value, record: &Record) -> [Value; 6] {
    let phase = record.phase;
    let synced = match record.refusal {
        None => condition(
            "SpecSynced",
            true,
            "SyncOK",
            "The Spec has been successfully applied",
        ),
        Some(why) => {
            let message = format!("The Spec could not be synced due to an input error: {why}");
            condition("SpecSynced", false, "InputError", &message)
        }
    };
    let connected = match phase {
        Phase::Disconnected => (false, "AgentIsDisconnected"),
        _ => (true, "AgentIsConnected"),
    };
    let validated = match phase {
        Phase::Released => condition("Validated", false, "Unbinding", ""),
        Phase::Insufficient => {
            let reasons = Vec::from_iter(record.failures.iter().map(|(_, why)| why.as_str()));
            let message = format!("The agent's validations are failing: {}", reasons.join(","));
            condition("Validated", false, "ValidationsFailing", &message)
        }
        _ => condition("Validated", true, "ValidationsPassing", ""),
    };
    let ready = match phase {
        Phase::Known if agent.flag("spec.approved") => (true, "AgentIsReady"),
        Phase::Known => (false, "AgentIsNotApproved"),
        Phase::Insufficient | Phase::Disconnected => (false, "AgentNotReady"),
        Phase::Installing | Phase::Stalled => (true, "AgentAlreadyInstalling"),
        Phase::Installed | Phase::Failed => (true, "AgentInstallationStopped"),
        Phase::Released => (false, "Unbinding"),
        Phase::Reclaiming => (false, "UnknownStatus"),
    };
    let installed = match phase {
        Phase::Installed => (true, "InstallationCompleted"),
        Phase::Failed => (false, "InstallationFailed"),
        Phase::Installing | Phase::Stalled => (false, "InstallationInProgress"),
        Phase::Released => (false, "Unbinding"),
        Phase::Reclaiming => (false, "UnknownStatus"),
        _ => (false, "InstallationNotStarted"),
    };
    let bound = match phase {
        Phase::Released => (false, RELEASED),
        _ if record.is_in_discovery() && !record.is_bound() => (false, "Unbound"),
        _ => (true, "Bound"),
    };
    let plain = |kind, (holds, reason)| {
        let mut own = condition(kind, holds, reason, "");
        if reason == "UnknownStatus" {
            own["status"] = json!("Unknown");
        }
        own
    };
    let mut installed = plain("Installed", installed);
    if phase == Phase::Failed {
        installed["message"] =
            json!("The installation has failed: Failed to write the image to disk");
    }
    [
        synced,
        plain("Connected", connected),
        plain("RequirementsMet", ready),
        validated,
        installed,
        plain("Bound", bound),
    ]
}

/// The reason of one of an object's conditions.
pub fn reason<'a>(object: &'a Value, kind: &str) -> &'a str {
    let mut all = object.items("status.conditions").iter();
    all.find(|own| own["type"] == kind)
        .map_or("", |own| own.text("reason"))
}
