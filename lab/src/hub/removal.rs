//! The two ways in which a hub's host is deleted (`bmh_agent_controller.go`, `handleBMHFinalizer`).

use super::{
    bmac::{FINALIZER, PAUSED, REMOVE, annotate, strip},
    inventory,
    kinds::AGENT,
};
use crate::{
    delay, machine,
    metal3::DETACHED,
    object::{Object, now, seconds, set_listed},
    world::Lab,
};
use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

const STARTED: &str = "bmac.agent-install.openshift.io/drain-started-at";
const TIMEOUT: &str = "bmac.agent-install.openshift.io/drain-timeout";
const OUTCOME: &str = "bmac.agent-install.openshift.io/drain-status";
const DRAINED: &str = "drain succeeded";
const TIMED_OUT: &str = "drain timed out";

/// Metal3 ignores a paused host, its deletion included, so this takes the pause away. Without the
/// removal annotation the host stays detached, and goes with no call to its BMC.
pub async fn step(lab: Lab, host: &mut Value, agent: Option<&Value>) -> Result<()> {
    let removes = host.annotation(REMOVE).is_some();
    let is_held = host
        .items("metadata.finalizers")
        .contains(&json!(FINALIZER));
    match agent.filter(|_| is_held) {
        None if removes => strip(host, &[DETACHED, PAUSED]),
        None => strip(host, &[PAUSED]),
        Some(agent) if removes => {
            if agent.has("spec.clusterDeploymentName") {
                if !drain(lab, host, inventory::hostname(agent)).await? {
                    return Ok(());
                }
                strip(host, &[DETACHED, PAUSED]);
                host["spec"]["automatedCleaningMode"] = json!("metadata");
                if host.text("status.provisioning.state") != "deleting" {
                    return Ok(());
                }
            }
            lab.hub.delete(AGENT, agent).await?;
        }
        Some(_) => {}
    }
    set_listed(&mut host["metadata"], "finalizers", json!(FINALIZER), false);
    Ok(())
}

/// Says whether the drain is over (`handleDrain`). With no Node, only a timeout ends it.
async fn drain(lab: Lab, host: &mut Value, name: &str) -> Result<bool> {
    if matches!(host.annotation(OUTCOME), Some(DRAINED | TIMED_OUT)) {
        return Ok(true);
    }
    let started = host
        .annotation(STARTED)
        .and_then(|time| time.parse::<Timestamp>().ok());
    let is_late = started
        .zip(host.annotation(TIMEOUT))
        .is_some_and(|(started, limit)| {
            Timestamp::now().as_second() - started.as_second() >= seconds(limit)
        });
    if started.is_none() {
        annotate(host, STARTED, &now());
    }
    let outcome = match lab.node(name) {
        _ if is_late => TIMED_OUT.into(),
        None => format!("failed to drain node: nodes {name:?} not found"),
        Some(node) if machine::drain(lab, &node).await?.is_none() => DRAINED.into(),
        Some(_) => {
            delay::play(lab, "drain-retry", host.name(), 500).await;
            "draining in progress".into()
        }
    };
    annotate(host, OUTCOME, &outcome);
    Ok(outcome == DRAINED || is_late)
}
