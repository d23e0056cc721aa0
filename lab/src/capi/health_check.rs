//! MachineHealthChecks, which only mark a Machine for its owner (`machinehealthcheck/`).

use super::{is_false, kinds, mark, paused};
use crate::{
    machine::breaks_a_rule,
    object::{Object, selects, share},
    power,
    world::Lab,
};
use anyhow::Result;
use serde_json::Value;
use std::sync::Arc;

pub async fn reconcile(lab: Lab, check: Arc<Value>) -> Result<()> {
    if paused(lab, &check) {
        return Ok(());
    }
    let kind = kinds(lab).machine;
    let mut targets = lab.api.store.all(kind);
    targets.retain(|machine| {
        machine.namespace() == check.namespace()
            && machine.at("spec.clusterName") == check.at("spec.clusterName")
            && selects(check.at("spec.selector"), machine)
            && machine
                .annotation("cluster.x-k8s.io/skip-remediation")
                .is_none()
            && !paused(lab, machine)
    });
    let failed = targets
        .iter()
        .filter(|machine| fault(lab, &check, machine).is_some())
        .count();
    let limit = match check.at("spec.maxUnhealthy") {
        Value::Null => check.at("spec.remediation.triggerIf.unhealthyLessThanOrEqualTo"),
        limit => limit,
    };
    let allowed = failed <= share(limit, targets.len());
    for machine in targets
        .iter()
        .filter(|machine| !machine.deleting() && machine.has("status"))
    {
        let mut status = machine["status"].clone();
        let fault = fault(lab, &check, machine);
        if fault.is_none() && is_false(machine, "OwnerRemediated") {
            // Another check may have condemned it.
            continue;
        }
        mark(
            lab,
            &mut status,
            "HealthCheckSucceeded",
            fault.is_none(),
            fault.unwrap_or("Succeeded"),
            "",
        );
        let external =
            check.has("spec.remediationTemplate") || check.has("spec.remediation.templateRef");
        if fault.is_some() && allowed && external {
            // Metal3's remediator power-cycles the server, with no drain.
            let first = !is_false(machine, "HealthCheckSucceeded");
            if let Some(server) = lab
                .running(machine.text("status.nodeRef.name"))
                .filter(|_| first)
            {
                power::off(lab, server, "Metal3's remediator");
                power::on(lab, server);
            }
        } else if fault.is_some() && allowed && !is_false(machine, "OwnerRemediated") {
            mark(
                lab,
                &mut status,
                "OwnerRemediated",
                false,
                "WaitingForRemediation",
                "",
            );
        }
        lab.api.set_status(kind, machine, status).await?;
    }
    Ok(())
}

/// `needsRemediation`.
fn fault(lab: Lab, check: &Value, machine: &Value) -> Option<&'static str> {
    if machine
        .annotation("cluster.x-k8s.io/remediate-machine")
        .is_some()
    {
        return Some("HasRemediateAnnotation");
    }
    let Some(node) = lab.node(machine.at("status.nodeRef.name").as_str()?) else {
        return Some("NodeDeleted");
    };
    let rules = [
        "spec.unhealthyConditions",
        "spec.checks.unhealthyNodeConditions",
    ];
    rules
        .iter()
        .any(|path| breaks_a_rule(&node, check.items(path)))
        .then_some("UnhealthyNode")
}
