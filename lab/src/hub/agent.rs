//! An Agent's life: registration, installation, unbinding and deletion (`agent_controller.go`).

use super::{
    bmac, conditions, csr, discovery, find, harm, infra_env, inventory,
    kinds::{AGENT, DEPLOYMENT},
    record::{self, Phase, Record},
    spoke, validation,
};
use crate::{
    api, delay,
    knob::Switch,
    network::Uplink,
    object::{Object, entries, owner_reference},
    options::Platform,
    power,
    server::Server,
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::sync::Arc;

const FINALIZER: &str = "agent.agent-install.openshift.io/ai-deprovision";
const SKIP_CLEANUP: &str = "agent.agent-install.openshift.io/skip-spoke-cleanup";
const WRITING: &str = "Writing image to disk";

/// A new Agent. It is named after the server's board, so a server always gets the same name
/// (`crd_utils.go`).
pub fn object(env: &Value, server: &Server) -> Value {
    let mut body = json!({
        "metadata": {
            "labels": {infra_env::LABEL: env.name()}, "finalizers": [FINALIZER],
            "ownerReferences": [owner_reference(env)],
        },
        "spec": {"approved": false, "role": ""},
    });
    for (key, value) in entries(env.at("spec.agentLabels")) {
        body["metadata"]["labels"][key] = value.clone();
    }
    if env.has("spec.clusterRef") {
        body["spec"]["clusterDeploymentName"] = env.at("spec.clusterRef").clone();
    }
    AGENT.object(env.namespace(), &server.board().uuid, body)
}

/// A server has booted the discovery image. One whose Agent is still installed is sent away.
pub async fn register(
    lab: Lab,
    env: &Value,
    server: &'static Server,
    uplink: Uplink,
) -> Result<()> {
    let agent = object(env, server);
    let mut fresh = Record::new(lab, server, uplink, env.at("spec.clusterRef").clone());
    let exists = find(lab, AGENT, agent.namespace(), agent.name()).is_some();
    if let Some(mut old) = Record::load(lab, &agent).filter(|_| exists) {
        match old.phase {
            Phase::Installed if old.is_founder => return Ok(()),
            Phase::Failed => return Ok(()),
            Phase::Installing if old.stage == WRITING => old.enter(Phase::Failed, "Failed"),
            Phase::Installing | Phase::Installed | Phase::Stalled => old.phase = Phase::Stalled,
            _ => {
                (fresh.cluster, fresh.leftover) = (old.cluster, old.leftover);
                fresh.system = old.system;
                old = fresh;
            }
        }
        old.save(lab, &agent);
        return Ok(());
    }
    fresh.save(lab, &agent);
    lab.hub.create(AGENT, &agent).await
}

pub async fn reconcile(lab: Lab, agent: Arc<Value>) -> Result<()> {
    if agent.deleting() {
        return delete(lab, &agent).await;
    }
    if lab.hub.finalize(AGENT, &agent, FINALIZER, true).await? {
        return Ok(());
    }
    let Some(mut record) = Record::load(lab, &agent) else {
        return Ok(());
    };
    let before = record.revision;
    let outcome = step(lab, &agent, &mut record).await;
    // A server that has registered meanwhile has a newer record.
    if Record::load(lab, &agent).is_none_or(|own| own.revision != before) {
        return outcome;
    }
    record.save(lab, &agent);
    let status = conditions::status(&agent, &record);
    lab.hub.set_status(AGENT, &agent, status).await?;
    outcome
}

async fn step(lab: Lab, agent: &Value, record: &mut Record) -> Result<()> {
    // An unbound Agent's Node is deleted only now, however long its server took to come back.
    if !record.leftover.is_null() && !matches!(record.phase, Phase::Released | Phase::Reclaiming) {
        if agent.annotation(SKIP_CLEANUP).is_none() {
            spoke::clean_up(lab, record.leftover.text("node_name"), record).await?;
        }
        record.leftover = Value::Null;
    }
    let wanted = agent.at("spec.clusterDeploymentName");
    if record.is_bound() && record.cluster != *wanted {
        unbind(lab, agent, record);
        return Ok(());
    }
    if !record.is_bound() && !wanted.is_null() && record.phase == Phase::Known {
        record.cluster = wanted.clone();
        harm::judge_binding(lab, record.server);
    }
    match record.phase {
        _ if record.is_in_discovery() => {
            validation::refresh(lab, agent, record);
            // `clusterdeployments_controller.go`, `installDay2Hosts`.
            let has_cluster = deployment(lab, agent).is_some_and(|own| own.flag("spec.installed"));
            if record.phase == Phase::Known && record.approved && record.is_bound() && has_cluster {
                record.enter(Phase::Installing, WRITING);
            }
        }
        Phase::Installing if record.stage == WRITING => write(lab, record).await?,
        Phase::Installing | Phase::Stalled => join(lab, agent, record).await?,
        Phase::Reclaiming => reclaim(lab, agent, record).await,
        _ => {}
    }
    Ok(())
}

pub fn deployment(lab: Lab, agent: &Value) -> Option<Arc<Value>> {
    let own = agent.at("spec.clusterDeploymentName");
    find(lab, DEPLOYMENT, own.text("namespace"), own.text("name"))
}

fn host(lab: Lab, agent: &Value) -> Option<Arc<Value>> {
    find(lab, api::HOST, agent.namespace(), agent.label(bmac::HOST)?)
}

async fn write(lab: Lab, record: &mut Record) -> Result<()> {
    let server = record.server;
    delay::play(lab, "provisioning", &record.hostname, 1000).await;
    if !discovery::runs_agent(server) || server.state().installation == Switch::Off {
        record.enter(Phase::Failed, "Failed");
        return Ok(());
    }
    harm::judge_install(lab, server);
    // It formats every disk that can boot (`internal/host/hostcommands/install_cmd.go`).
    server.state().systems.clear();
    let uplink = Some(record.uplink.clone());
    power::install(lab, server, record.disk.text("path"), &record.role, uplink)?;
    {
        let state = &mut *server.state();
        if let (Some(system), None) = (&mut state.install, &state.kubelet_hostname) {
            system.node = record.hostname.clone();
        }
    }
    discovery::finish(server);
    // It adds the kernel arguments for a disk with two paths itself.
    power::first_boot(lab, server, "rd.multipath=default");
    record.system = server.install().map(|system| system.machine_id());
    record.enter(Phase::Installing, "Rebooting");
    Ok(())
}

/// Any Node of the Agent's name counts (`UpdateDay2InstallPogress`).
async fn join(lab: Lab, agent: &Value, record: &mut Record) -> Result<()> {
    let approves = lab.options.platform == Platform::None || host(lab, agent).is_none();
    if approves && lab.memory().settings.approver == Switch::On {
        csr::approve(lab, record).await?;
    }
    let node = lab.node(&record.hostname);
    if let Some(node) = node
        .as_ref()
        .filter(|node| node.is("Ready") && agent.has("spec.nodeLabels"))
    {
        let patch = json!({"metadata": {"labels": agent.at("spec.nodeLabels")}});
        lab.api
            .merge(api::NODE, node, "assisted-service", &patch)
            .await?;
    }
    match node {
        Some(node) if node.is("Ready") && (!approves || csr::has_both(record)) => {
            record.enter(Phase::Installed, "Done")
        }
        Some(_) => record.stage = "Joined",
        None if record.has_lasted(lab, 40) => record.phase = Phase::Stalled,
        None => {}
    }
    Ok(())
}

/// `unbindHost`. Only an Agent with no host is reclaimed through a pod on its node.
fn unbind(lab: Lab, agent: &Value, record: &mut Record) {
    let cluster = std::mem::take(&mut record.cluster);
    record.requests.clear();
    record.leftover = json!({
        "cluster_name": cluster["name"], "cluster_namespace": cluster["namespace"],
        "node_name": inventory::hostname(agent), "message": "Waiting for host to unbind to do spoke cleanup",
    });
    if record.phase == Phase::Installed && host(lab, agent).is_none() {
        record.enter(Phase::Reclaiming, "");
    } else if !record.is_in_discovery() {
        record.enter(Phase::Released, "");
    }
}

/// `agent_reclaimer.go`. The pod runs only on a live node, and the service waits an hour for it.
async fn reclaim(lab: Lab, agent: &Value, record: &mut Record) {
    let server = record.server;
    let runs_pod = lab.node(&record.hostname).is_some() && server.state().kubelet_reports();
    if let Some(env) = infra_env::of(lab, agent).filter(|_| runs_pod) {
        power::boot_ramdisk(lab, server, "reclaiming");
        delay::play(lab, "booting", &server.name, 1000).await;
        if let Some(uplink) = infra_env::uplink(lab, &env, server) {
            discovery::start_agent(server, None, uplink);
            record.enter(Phase::Insufficient, "");
        }
    } else if record.has_lasted(lab, 60) {
        record.enter(Phase::Released, "");
    }
}

/// `handleAgentFinalizer`. An Agent that goes with its InfraEnv leaves the spoke alone.
async fn delete(lab: Lab, agent: &Value) -> Result<()> {
    let is_live = |object: Option<Arc<Value>>| object.is_some_and(|own| !own.deleting());
    if let Some(record) = Record::load(lab, agent) {
        let is_on_spoke = record.stage == "Done"
            || !record.requests.is_empty()
            || host(lab, agent).is_some_and(|host| host.annotation(bmac::SPOKE_CREATED).is_some());
        if is_on_spoke
            && agent.annotation(SKIP_CLEANUP).is_none()
            && is_live(deployment(lab, agent))
            && is_live(infra_env::of(lab, agent))
        {
            spoke::clean_up(lab, inventory::hostname(agent), &record).await?;
        }
    }
    lab.memory().hub.records.remove(&record::key(agent));
    lab.hub.finalize(AGENT, agent, FINALIZER, false).await?;
    Ok(())
}
