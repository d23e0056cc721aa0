//! One replica, and its settings.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Mutex, Notify, watch};
use tokio::time::Instant;

use super::driven::Driven;
use super::metrics::Metrics;
use crate::adapter::Cluster;
use crate::model::{NodeName, RunId, Uid};
use crate::service::{Policy, Service};

pub struct Settings {
    pub namespace: String,
    /// The node that this replica runs on.
    pub node: NodeName,
    pub policy: Policy,

    pub backup_claim: Option<String>,
    pub keep_backups: usize,
    pub check_interval: Option<Duration>,
    /// The flags that chose the cluster, for the periodic `check`.
    pub cluster_args: Vec<(&'static str, String)>,
}

/// One replica. Nothing in it has to outlive the process.
pub struct Agent {
    pub settings: Settings,
    pub service: Service,
    pub metrics: Metrics,
    pub runs: RefCell<HashMap<RunId, Rc<Driven>>>,
    /// For each slot, its journal's version and when that was first seen.
    pub seen: RefCell<HashMap<String, (String, Instant)>>,
    pub planned: RefCell<HashMap<Uid, Planned>>,
    pub planning: Mutex<()>,
    /// Has every resource looked at again.
    pub wake: watch::Sender<()>,
    pub resign: Notify,
    pub stop: watch::Sender<bool>,
}

impl Agent {
    pub fn cluster(&self) -> &Cluster {
        &self.service.cluster
    }

    pub fn leading(&self) -> bool {
        self.metrics.update(|m| m.leading)
    }

    pub async fn stopping(&self) {
        let _ = self.stop.subscribe().wait_for(|stop| *stop).await;
    }
}

/// Keeps our own status writes from setting off another planning, and so another BMC login.
pub struct Planned {
    pub generation: i64,
    pub annotations: BTreeMap<String, String>,
    pub until: Instant,
}
