//! MachineHealthChecks, which only mark a Machine for its owner (`machinehealthcheck/`).

use super::{is_false, is_v1beta1, kinds, mark, paused};
use crate::{
    machine::breaks_a_rule,
    object::{Object, seconds, selects, share},
    power,
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::sync::Arc;

pub async fn reconcile(lab: Lab, check: Arc<Value>) -> Result<()> {
    let (is_paused, mut report) = (paused(lab, &check), check["status"].clone());
    if !is_v1beta1(lab) {
        let reason = if is_paused { "Paused" } else { "NotPaused" };
        mark(lab, &mut report, "Paused", is_paused, reason, "");
    }
    let publish = |report| {
        lab.management()
            .set_status(kinds(lab).health_check, &check, report)
    };
    if is_paused {
        return publish(report).await.map(drop);
    }
    let kind = kinds(lab).machine;
    let mut targets = lab.management().store.all(kind);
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
    report["expectedMachines"] = json!(targets.len());
    report["currentHealthy"] = json!(targets.len() - failed);
    let reason = if allowed {
        "RemediationAllowed"
    } else {
        "TooManyUnhealthy"
    };
    mark(lab, &mut report, "RemediationAllowed", allowed, reason, "");
    publish(report).await?;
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
        lab.management().set_status(kind, machine, status).await?;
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
    if breaks_a_rule(
        machine,
        check.items("spec.checks.unhealthyMachineConditions"),
    ) {
        return Some("UnhealthyMachine");
    }
    let Some(name) = machine.at("status.nodeRef.name").as_str() else {
        return is_overdue(check, machine).then_some("NodeStartupTimeout");
    };
    let Some(node) = lab.node(name) else {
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

/// The time for a Node runs from the Machine's making, and again once its server is installed.
fn is_overdue(check: &Value, machine: &Value) -> bool {
    let old = seconds(
        check
            .at("spec.nodeStartupTimeout")
            .as_str()
            .unwrap_or("10m"),
    );
    let limit = check
        .at("spec.checks.nodeStartupTimeoutSeconds")
        .as_i64()
        .unwrap_or(old);
    let mut conditions = machine.items("status.conditions").iter();
    let installed =
        conditions.find(|c| c["type"] == "InfrastructureReady" && c["status"] == "True");
    let age = installed.map_or(machine.age("metadata.creationTimestamp"), |c| {
        c.age("lastTransitionTime")
    });
    limit > 0 && age > limit
}
