//! The controller that joins a host to its Agent (`bmh_agent_controller.go`), in the flow where
//! Ironic starts the Agent.

use super::{agent, conditions, infra_env, inventory, kinds::AGENT, removal, spoke};
use crate::{
    api,
    metal3::DETACHED,
    object::{Object, encode, entries, now, set_listed, unset},
    options::Platform,
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::sync::Arc;

/// On an Agent, it names the host.
pub const HOST: &str = "agent-install.openshift.io/bmh";
pub const PAUSED: &str = "baremetalhost.metal3.io/paused";
pub const SPOKE_CREATED: &str = "bmac.agent-install.openshift.io/spoke-bmh-machine-created";
pub const FINALIZER: &str = "bmac.agent-install.openshift.io/deprovision";
pub const REMOVE: &str = "bmac.agent-install.openshift.io/remove-agent-and-node-on-delete";
const MANAGE: &str = "bmac.agent-install.openshift.io/allow-provisioned-host-management";
const IGNITION: &str = "bmac.agent-install.openshift.io/ignition-config-overrides";
const STATUS: &str = "baremetalhost.metal3.io/status";
const OWNER: &str = "assisted-service-controller";

/// The newest Agent of the namespace that has the boot MAC.
fn agent_of(lab: Lab, host: &Value) -> Option<Arc<Value>> {
    let agents = lab.hub.store.all(AGENT).into_iter();
    agents
        .filter(|agent| agent.namespace() == host.namespace())
        .filter(|agent| inventory::has_mac(agent, host.text("spec.bootMACAddress")))
        .min_by_key(|agent| agent.age("metadata.creationTimestamp"))
}

pub fn annotate(host: &mut Value, key: &str, value: &str) {
    host["metadata"]["annotations"][key] = json!(value);
}

pub fn strip(host: &mut Value, keys: &[&str]) {
    for key in keys {
        if host.annotation(key).is_some() {
            unset(&mut host["metadata"]["annotations"], key);
        }
    }
}

pub async fn reconcile(lab: Lab, host: Arc<Value>) -> Result<()> {
    let mut new = (*host).clone();
    let outcome = step(lab, &mut new, agent_of(lab, &host).as_deref()).await;
    lab.hub.edit(api::HOST, &host, |own| *own = new).await?;
    outcome
}

async fn step(lab: Lab, host: &mut Value, agent: Option<&Value>) -> Result<()> {
    let is_own = host.label(infra_env::LABEL).is_some();
    if is_own && host.deleting() {
        return removal::step(lab, host, agent).await;
    }
    set_listed(
        &mut host["metadata"],
        "finalizers",
        json!(FINALIZER),
        is_own,
    );
    let is_released =
        agent.is_some_and(|own| conditions::reason(own, "Bound") == conditions::RELEASED);
    if !is_own || (is_released && release(host)) {
        return Ok(());
    }
    detach_and_pause(host);
    if infra_env::of(lab, host).is_none() {
        return Ok(());
    }
    if host.annotation(DETACHED).is_none() && !host.has("spec.customDeploy") {
        if infra_env::with_image(lab, host).is_none() {
            return Ok(());
        }
        host["spec"]["customDeploy"] = json!({"method": "start_assisted_install"});
    }
    let Some(agent) = agent else { return Ok(()) };
    lab.hub
        .edit(AGENT, agent, |new| configure(host, new))
        .await?;
    let Some(cluster) = agent::deployment(lab, agent) else {
        return Ok(());
    };
    if host.annotation(IGNITION).is_none() {
        let source = format!(
            "data:text/plain;charset=utf-8;base64,{}",
            encode(&lab.ca.pair.cert)
        );
        let trust = json!({"ignition": {"version": "3.1.0", "security": {"tls": {"certificateAuthorities": [{"source": source}]}}}});
        annotate(host, IGNITION, &trust.to_string());
    } else if host.annotation(SPOKE_CREATED).is_none()
        && lab.options.platform != Platform::None
        && agent.text("status.debugInfo.state") == "installing-in-progress"
    {
        spoke::create(lab, cluster.name(), host, agent).await?;
        annotate(host, SPOKE_CREATED, &now());
    }
    Ok(())
}

/// Has an unbound Agent's server deprovisioned, and says whether that is still under way. It does
/// not touch `online`, and takes `paused` away only along with `detached` (`reconcileUnboundAgent`).
fn release(host: &mut Value) -> bool {
    if host.annotation(DETACHED).is_some() {
        strip(host, &[DETACHED, PAUSED]);
    }
    strip(host, &[SPOKE_CREATED]);
    let state = host.text("status.provisioning.state").to_owned();
    if state == "provisioned" {
        unset(&mut host["spec"], "customDeploy");
    }
    matches!(state.as_str(), "provisioned" | "deprovisioning")
}

/// `handlePauseAndDetachBMHAnnotations`. It puts both back on a provisioned host that lacks them.
fn detach_and_pause(host: &mut Value) {
    let removes = host.annotation(REMOVE).is_some();
    if host.annotation(MANAGE).is_some() && !removes {
        strip(host, &[DETACHED, PAUSED]);
        return;
    }
    match host.text("status.provisioning.state") {
        "provisioned" => {
            let value = if removes {
                r#"{"deleteAction":"delay"}"#
            } else {
                OWNER
            };
            annotate(host, DETACHED, value);
            if host.text("status.operationalStatus") == "detached" {
                let status = host["status"].to_string();
                annotate(host, STATUS, &status);
                annotate(host, PAUSED, OWNER);
            }
        }
        // A copy of an installed host gets its status back, and so is never installed.
        "" if host.annotation(STATUS).is_some() => strip(host, &[PAUSED]),
        _ => {}
    }
}

/// It approves the Agent, also after someone has withdrawn that (`reconcileAgentSpec`).
fn configure(host: &Value, agent: &mut Value) {
    if host.has("spec.rootDeviceHints") {
        let disk = json!(inventory::disk_by_hints(
            agent,
            host.at("spec.rootDeviceHints")
        ));
        agent["spec"]["installation_disk_id"] = disk;
    }
    agent["spec"]["approved"] = json!(true);
    agent["metadata"]["labels"][HOST] = json!(host.name());
    for (key, value) in entries(host.at("metadata.annotations")) {
        let rest = key.strip_prefix("bmac.agent-install.openshift.io");
        let field = match rest.unwrap_or_default() {
            "/role" => "role",
            "/hostname" => "hostname",
            "/machine-config-pool" => "machineConfigPool",
            "/installer-args" => "installerArgs",
            "/ignition-config-overrides" => "ignitionConfigOverrides",
            other => {
                if let Some(label) = other.strip_prefix(".agent-label.") {
                    agent["metadata"]["labels"][label] = value.clone();
                } else if let Some(label) = other.strip_prefix(".node-label.") {
                    agent["spec"]["nodeLabels"][label] = value.clone();
                }
                continue;
            }
        };
        agent["spec"][field] = value.clone();
    }
}
