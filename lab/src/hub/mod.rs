//! The played ACM hub, or management cluster, on a second API server.
//! Unless another is named, sources are in openshift/assisted-service,
//! `internal/controller/controllers/`.

pub mod agent;
pub mod agent_machine;
pub mod argo;
mod bmac;
mod conditions;
mod csr;
pub mod discovery;
pub mod harm;
mod infra_env;
pub mod instance;
mod inventory;
pub mod kinds;
pub mod node_pool;
pub mod record;
mod removal;
pub mod servers;
mod spoke;
pub mod templates;
mod validation;
mod webhook;

use crate::{
    api::{self, Kind},
    capi, metal3,
    object::Object,
    options::Git,
    reconcile::{self, pause, until},
    seed, store,
    world::Lab,
};
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::{collections::HashMap, sync::Arc};

pub const PORT: u16 = 7443;
/// What the hub calls the lab's cluster.
pub const CLUSTER: &str = "test-cluster";

#[derive(Default)]
pub struct State {
    /// Whether its API server answers.
    pub is_up: bool,
    /// The assisted service's database, by an Agent's namespace and name.
    records: HashMap<(String, String), record::Record>,
    argo: argo::State,
}

/// Seeds the hub and starts its controllers. The lab's own cluster is up by now.
pub async fn start(lab: Lab) -> Result<()> {
    ensure!(until(120, || is_up(lab)).await, "its API server is not up");
    for kind in kinds::watched(lab) {
        tokio::spawn(store::mirror(&lab.hub, kind, ""));
    }
    match lab.options.is_hosted() {
        true => seed::hosted::management(lab).await,
        false => seed::hub::objects(lab).await,
    }
    .context("seeding")?;
    // The controllers would take an object that they do not see yet for a deleted one.
    for kind in kinds::watched(lab) {
        let listed = lab.hub.list(kind, "").await?;
        let is_seen = |object: &Value| {
            let seen = find(lab, kind, object.namespace(), object.name());
            seen.is_some_and(|seen| seen["status"] == object["status"])
        };
        until(10, || listed.iter().all(is_seen)).await;
    }
    webhook::start(lab).await?;
    tokio::spawn(follow_spoke(lab));
    each(lab, api::HOST, metal3::reconcile_on_hub);
    each(lab, api::HOST, bmac::reconcile);
    each(lab, kinds::INFRA_ENV, infra_env::reconcile);
    each(lab, kinds::AGENT, agent::reconcile);
    if lab.options.is_hosted() {
        each(lab, kinds::NODE_POOL, node_pool::reconcile);
        each(lab, kinds::AGENT_MACHINE, agent_machine::reconcile);
        capi::start_workers(lab, is_up);
    } else {
        each(lab, kinds::INSTANCE, instance::reconcile);
        each(lab, kinds::APPLICATION, argo::reconcile);
    }
    ensure!(
        until(120, || unsettled(lab).is_none()).await,
        "still waiting for {}",
        unsettled(lab).unwrap_or_default()
    );
    Ok(())
}

pub fn is_up(lab: Lab) -> bool {
    lab.memory().hub.is_up
}

fn each<F>(lab: Lab, kind: Kind, reconcile: fn(Lab, Arc<Value>) -> F)
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    reconcile::each_on(lab, &lab.hub, kind, is_up, reconcile);
}

fn find(lab: Lab, kind: Kind, namespace: &str, name: &str) -> Option<Arc<Value>> {
    lab.hub.store.get(kind, namespace, name)
}

/// The hub's controllers also act on Nodes, CSRs and servers.
pub async fn follow_spoke(lab: Lab) {
    let mut changes = lab.api.store.changes();
    while changes.changed().await.is_ok() {
        lab.hub.store.wake();
        pause(200).await;
    }
}

/// The first thing that is not yet as on a quiet hub.
fn unsettled(lab: Lab) -> Option<&'static str> {
    let all = |kind, holds: &dyn Fn(&Value) -> bool| {
        lab.hub.store.all(kind).iter().all(|object| holds(object))
    };
    let is_quiet = |host: &Value| {
        host.text("status.provisioning.state") != "provisioned"
            || host.annotation(bmac::PAUSED).is_some()
    };
    let is_ready = |agent: &Value| agent.is("RequirementsMet") && agent.label(bmac::HOST).is_some();
    let is_synced = |application: &Value| {
        application.text("status.sync.status") == "Synced" || lab.options.git() == Git::None
    };
    let is_whole = |pool: &Value| pool.at("status.replicas") == pool.at("spec.replicas");
    [
        (all(api::HOST, &is_quiet), "the hosts"),
        (all(kinds::AGENT, &is_ready), "the Agents"),
        (
            all(kinds::INFRA_ENV, &|env| env.is("ImageCreated")),
            "the images",
        ),
        (
            all(kinds::INSTANCE, &|own| own.has("status.observedGeneration")),
            "the ClusterInstance",
        ),
        (all(kinds::APPLICATION, &is_synced), "Argo CD"),
        (all(kinds::NODE_POOL, &is_whole), "the NodePool"),
    ]
    .into_iter()
    .find_map(|(holds, what)| (!holds).then_some(what))
}
