//! MachineHealthChecks (machine-api-operator, `pkg/controller/machinehealthcheck`).

use crate::{
    api,
    object::{Object, condition, seconds, selects, set_condition, share},
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::sync::Arc;

pub async fn reconcile(lab: Lab, check: Arc<Value>) -> Result<()> {
    if check.annotation("cluster.x-k8s.io/paused").is_some() {
        return Ok(());
    }
    let mut targets = lab.api.store.all(api::MACHINE);
    targets.retain(|machine| {
        machine.namespace() == check.namespace() && selects(check.at("spec.selector"), machine)
    });
    let failed: Vec<_> = targets
        .iter()
        .filter(|machine| has_failed(lab, &check, machine))
        .collect();
    let allowed = failed.len() <= share(check.at("spec.maxUnhealthy"), targets.len());
    let mut status = check["status"].clone();
    status["expectedMachines"] = json!(targets.len());
    status["currentHealthy"] = json!(targets.len() - failed.len());
    let reason = if allowed { "" } else { "TooManyUnhealthy" };
    set_condition(
        &mut status,
        condition("RemediationAllowed", allowed, reason, ""),
    );
    lab.api
        .set_status(api::HEALTH_CHECK, &check, status)
        .await?;

    let external = check.has("spec.remediationTemplate")
        || check
            .annotation("machine.openshift.io/remediation-strategy")
            .is_some();
    for machine in failed {
        if allowed && !external && machine.controller().is_some() && !machine.deleting() {
            lab.api.delete(api::MACHINE, machine).await?;
        }
    }
    Ok(())
}

/// `needsRemediation`.
fn has_failed(lab: Lab, check: &Value, machine: &Value) -> bool {
    if machine.text("status.phase") == "Failed" {
        return true;
    }
    if !machine.has("status.nodeRef") {
        let limit = seconds(
            check
                .at("spec.nodeStartupTimeout")
                .as_str()
                .unwrap_or("10m"),
        );
        return limit > 0
            && machine.has("status.lastUpdated")
            && machine.age("status.lastUpdated") > limit;
    }
    lab.node(machine.text("status.nodeRef.name"))
        .is_none_or(|node| breaks_a_rule(&node, check.items("spec.unhealthyConditions")))
}

/// Whether one of the Node's conditions has stood as a rule names it for longer than its timeout.
pub fn breaks_a_rule(node: &Value, rules: &[Value]) -> bool {
    rules.iter().any(|rule| {
        let timeout = rule["timeoutSeconds"]
            .as_i64()
            .unwrap_or(seconds(rule.text("timeout")));
        node.items("status.conditions").iter().any(|held| {
            held["type"] == rule["type"]
                && held["status"] == rule["status"]
                && held.age("lastTransitionTime") > timeout
        })
    })
}
