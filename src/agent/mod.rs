//! The NodeReplacement controller. It plans and drives with the same engine and journal as the
//! command line, so each can finish the other's run.

mod check;
mod controller;
mod crd;
mod http;
mod leader;
mod ledger;
mod log;
mod metrics;
mod planning;
mod policy;
mod reconcile;
mod request;
mod resource;
mod retention;
mod runs;
mod status;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, Notify, watch};
use tokio::task::LocalSet;
use tokio::time::{Instant, sleep, timeout};

use crate::adapter::cluster::Cluster;
use crate::adapter::store::Store;
use crate::engine::Options;
use crate::model::names::{NodeName, RunId, Uid};
use crate::model::plan::Plan;
use crate::platform::kind::HOSTS_NAMESPACE;

pub use crd::crds;
pub use policy::Policy;

/// Well inside a pod's grace period.
const SHUTDOWN: Duration = Duration::from_secs(5);

pub struct Settings {
    pub namespace: String,
    /// The node that this replica runs on.
    pub node: NodeName,
    pub policy: Policy,
    /// Of both the leader's Lease and a run's journal.
    pub lease: Duration,
    pub run: Options,
    pub backup_claim: Option<String>,
    pub keep_backups: usize,
    pub check_interval: Option<Duration>,
    /// The flags that chose the cluster, for the periodic `check`.
    pub cluster_args: Vec<(&'static str, String)>,
}

/// One replica. Nothing in it has to outlive the process.
struct Agent {
    settings: Settings,
    store: Store,
    metrics: metrics::Metrics,
    runs: RefCell<HashMap<RunId, Rc<runs::Driven>>>,
    /// For each slot, its journal's version and when that was first seen.
    seen: RefCell<HashMap<String, (String, Instant)>>,
    planned: RefCell<HashMap<Uid, reconcile::Planned>>,
    planning: Mutex<()>,
    /// Has every resource looked at again.
    wake: watch::Sender<()>,
    resign: Notify,
    stop: watch::Sender<bool>,
}

impl Agent {
    fn cluster(&self) -> &Cluster {
        &self.store.0
    }

    fn leading(&self) -> bool {
        self.metrics.update(|m| m.leading)
    }

    fn runs_on(&self, plan: &Plan) -> bool {
        plan.names().contains(&self.settings.node.as_str())
    }

    async fn stopping(&self) {
        let _ = self.stop.subscribe().wait_for(|stop| *stop).await;
    }

    async fn work(self: &Rc<Self>) {
        // A MachineHealthCheck makes its resources beside the Machines, and nowhere else.
        let namespaces = BTreeSet::from([self.settings.namespace.as_str(), HOSTS_NAMESPACE]);
        self.metrics.update(|m| m.unlisted = namespaces.len());
        let controllers = join_all(namespaces.into_iter().map(|name| self.control(name)));
        tokio::join!(controllers, self.keep_ledger(), self.keep_checking());
    }
}

/// Runs until `shutdown`, then frees its runs and the leadership for another replica.
pub async fn run(
    cluster: Cluster,
    settings: Settings,
    listener: TcpListener,
    shutdown: impl Future<Output = ()>,
) -> std::io::Result<()> {
    let fields = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "node": settings.node,
        "listen": listener.local_addr()?.to_string(),
    });
    log::info("started", fields);
    let agent = Rc::new(Agent {
        settings,
        store: Store(cluster),
        metrics: metrics::Metrics::default(),
        runs: RefCell::default(),
        seen: RefCell::default(),
        planned: RefCell::default(),
        planning: Mutex::default(),
        wake: watch::Sender::new(()),
        resign: Notify::new(),
        stop: watch::Sender::new(false),
    });
    let life = async {
        let candidate = agent.clone();
        let election = tokio::task::spawn_local(async move { candidate.elect().await });
        let ended = tokio::select! {
            served = http::serve(listener, agent.metrics.clone()) => served,
            () = Box::pin(agent.work()) => Ok(()),
            () = shutdown => Ok(()),
        };
        agent.stop.send_replace(true);
        let freed = async {
            let _ = election.await;
            while !agent.runs.borrow().is_empty() {
                sleep(Duration::from_millis(20)).await;
            }
        };
        let _ = timeout(SHUTDOWN, freed).await;
        log::info("stopped", json!({}));
        ended
    };
    LocalSet::new().run_until(life).await
}
