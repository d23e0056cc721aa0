//! The Agent provider of Cluster API (openshift/cluster-api-provider-agent, `controllers/`:
//! `agentmachine_controller.go` and `node_provider_id_controller.go`).

use super::{
    CLUSTER, bmac, conditions, find, inventory,
    kinds::{AGENT, AGENT_MACHINE},
};
use crate::{
    api, capi,
    object::{Object, condition, selects, set_condition, unset},
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::sync::Arc;

const FINALIZER: &str = "agentmachine.agent-install.openshift.io/deprovision";
const HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/agentmachine";
const LABEL: &str = "agentMachineRef";
const NAMESPACE: &str = "agentMachineRefNamespace";

pub fn bind(own: &Value, agent: &mut Value) {
    agent["metadata"]["labels"][LABEL] = json!(own.name());
    agent["metadata"]["annotations"][NAMESPACE] = json!(own.namespace());
    agent["spec"]["clusterDeploymentName"] = json!({"name": CLUSTER, "namespace": own.namespace()});
    agent["spec"]["machineConfigPool"] = json!("ignition");
}

fn agent_of(lab: Lab, own: &Value) -> Option<Arc<Value>> {
    let reference = own.at("status.agentRef");
    find(
        lab,
        AGENT,
        reference.text("namespace"),
        reference.text("name"),
    )
}

pub async fn reconcile(lab: Lab, own: Arc<Value>) -> Result<()> {
    let (hub, kind) = (&lab.hub, capi::kinds(lab).machine);
    let owner = own.controller().map_or("", |owner| owner.text("name"));
    let machine = find(lab, kind, own.namespace(), owner).unwrap_or_default();
    let is_hooked = machine.annotation(HOOK).is_some();
    if machine.is_null() || (machine.deleting() && !is_hooked) {
        return hub
            .finalize(AGENT_MACHINE, &own, FINALIZER, false)
            .await
            .map(drop);
    }
    if !is_hooked {
        return hub
            .edit(kind, &machine, |new| bmac::annotate(new, HOOK, ""))
            .await
            .map(drop);
    }
    if own.annotation("cluster.x-k8s.io/paused") == Some("true")
        || (!own.deleting() && hub.finalize(AGENT_MACHINE, &own, FINALIZER, true).await?)
    {
        return Ok(());
    }
    if capi::awaits_termination(&machine) {
        if unbind(lab, &own).await? {
            hub.edit(kind, &machine, |new| bmac::strip(new, &[HOOK]))
                .await?;
        }
        return Ok(());
    }
    // Once it is ready, it never looks at its Agent again.
    if own.flag("status.ready") {
        return name_node(lab, &own).await;
    }
    let agent = match own.has("status.agentRef") {
        true => agent_of(lab, &own),
        false => choose(lab, &own).await?,
    };
    let mut own = (*own).clone();
    if let Some(agent) = &agent {
        let id = json!(format!("agent://{}", agent.name()));
        own = hub
            .edit(AGENT_MACHINE, &own, |new| new["spec"]["providerID"] = id)
            .await?;
    } else if own.has("status.agentRef") {
        return Ok(());
    }
    let status = status(&own, agent.as_deref());
    hub.set_status(AGENT_MACHINE, &own, status).await.map(drop)
}

/// Says whether the Machine may go. It does not wait for the server to stop.
async fn unbind(lab: Lab, own: &Value) -> Result<bool> {
    let Some(agent) = agent_of(lab, own) else {
        return Ok(true);
    };
    let release = |new: &mut Value| {
        unset(&mut new["metadata"]["labels"], LABEL);
        bmac::strip(new, &[NAMESPACE]);
        unset(&mut new["spec"], "clusterDeploymentName");
        unset(&mut new["spec"], "machineConfigPool");
    };
    lab.hub.edit(AGENT, &agent, release).await?;
    let state = agent.text("status.debugInfo.state");
    Ok(state.ends_with("-unbound") || matches!(state, "unbinding-pending-user-action" | "error"))
}

/// The Agent that it has labelled already, or else the first that fits, in order of name.
async fn choose(lab: Lab, own: &Value) -> Result<Option<Arc<Value>>> {
    let agents = lab.hub.store.all(AGENT);
    if let Some(taken) = agents
        .iter()
        .find(|agent| agent.label(LABEL) == Some(own.name()))
    {
        return Ok(Some(taken.clone()));
    }
    let fits = |agent: &&Arc<Value>| {
        agent.label(LABEL).is_none()
            && selects(own.at("spec.agentLabelSelector"), agent)
            && agent.flag("spec.approved")
            && agent.is("Connected")
            && agent.is("Validated")
            && !agent.is("Bound")
    };
    let Some(agent) = agents.iter().find(fits) else {
        return Ok(None);
    };
    let bound = lab.hub.edit(AGENT, agent, |new| bind(own, new)).await?;
    Ok(Some(Arc::new(bound)))
}

fn status(own: &Value, agent: Option<&Value>) -> Value {
    let mut status = own["status"].clone();
    let reason = if agent.is_some() {
        "AgentReserved"
    } else {
        "NoSuitableAgents"
    };
    set_condition(
        &mut status,
        condition("AgentReserved", agent.is_some(), reason, ""),
    );
    let mut is_ready = true;
    for (kind, source) in [
        ("AgentSpecSynced", "SpecSynced"),
        ("AgentValidated", "Validated"),
        ("AgentRequirementsMet", "RequirementsMet"),
        ("Installed", "Installed"),
    ] {
        let (holds, reason) = match agent {
            Some(agent) if agent.is(source) => (true, "AgentConditionTrue"),
            Some(agent) => (false, conditions::reason(agent, source)),
            None => (false, "AgentNotYetFound"),
        };
        set_condition(&mut status, condition(kind, holds, reason, ""));
        is_ready &= holds;
    }
    let reason = if is_ready {
        "InfoReported"
    } else {
        "IssuesReported"
    };
    set_condition(&mut status, condition("Ready", is_ready, reason, ""));
    status["ready"] = json!(is_ready);
    if let Some(agent) = agent {
        let interfaces = agent.items("status.inventory.interfaces").iter();
        let ips = interfaces.flat_map(|own| inventory::addresses(own, "ipV4Addresses"));
        let all = ips
            .map(|ip| ("ExternalIP", ip))
            .chain([("InternalDNS", inventory::hostname(agent))]);
        status["addresses"] = all
            .map(|(kind, address)| json!({"type": kind, "address": address}))
            .collect();
        status["agentRef"] = json!({"name": agent.name(), "namespace": agent.namespace()});
    }
    status
}

/// The Node gets its provider ID only now, by name.
async fn name_node(lab: Lab, own: &Value) -> Result<()> {
    let node = own
        .addresses("InternalDNS")
        .first()
        .and_then(|name| lab.node(name));
    if let Some(node) = node.filter(|node| !node.has("spec.providerID")) {
        let change =
            |new: &mut Value| new["spec"]["providerID"] = own.at("spec.providerID").clone();
        lab.api.edit(api::NODE, &node, change).await?;
    }
    Ok(())
}
