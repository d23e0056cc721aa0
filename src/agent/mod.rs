//! The NodeReplacement controller. It plans and drives with the same engine and journal as the
//! command line, so each can finish the other's run.

mod check;
mod controller;
mod crd;
mod driven;
mod http;
mod leader;
mod ledger;
mod metrics;
mod planning;
mod reconcile;
mod replica;
mod request;
mod resource;
mod runs;
mod status;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use replica::Agent;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, Notify, watch};
use tokio::task::LocalSet;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::domain::objects::HOSTS_NAMESPACE;
use crate::service::Service;

pub use crd::crds;
pub use replica::Settings;

/// Well inside a pod's grace period.
const SHUTDOWN: Duration = Duration::from_secs(5);

impl Agent {
    async fn work(self: &Rc<Self>) {
        let home = loop {
            match self.cluster().home().await {
                Ok(home) => break home,
                Err(error) => warn!("the cluster cannot be read: {error}"),
            }
            sleep(Duration::from_secs(2)).await;
        };
        // OpenShift's MachineHealthCheck makes its resources beside the Machines, and nowhere else.
        let mut namespaces = BTreeSet::from([self.settings.namespace.as_str()]);
        namespaces.extend((home == HOSTS_NAMESPACE).then_some(home));
        self.metrics.update(|m| m.unlisted = namespaces.len());
        let controllers = join_all(namespaces.into_iter().map(|name| self.control(name)));
        tokio::join!(controllers, self.keep_ledger(home), self.keep_checking());
    }
}

/// Runs until `shutdown`, then frees its runs and the leadership for another replica.
pub async fn run(
    service: Service,
    settings: Settings,
    listener: TcpListener,
    shutdown: impl Future<Output = ()>,
) -> std::io::Result<()> {
    let (version, listen) = (env!("CARGO_PKG_VERSION"), listener.local_addr()?);
    info!(version, node = settings.node.as_str(), %listen, "started");
    let agent = Rc::new(Agent {
        settings,
        service,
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
        info!("stopped");
        ended
    };
    LocalSet::new().run_until(life).await
}
