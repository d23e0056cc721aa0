//! Elects the replica that plans, writes status and starts runs. Safety does not rest on this:
//! each run's journal is its own lock.

use std::pin::pin;

use futures::StreamExt;
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

use super::controller::{api, watch_failed, watching};
use super::replica::Agent;
use crate::adapter::{ApiError, process};
use crate::domain::objects::{Raw, resource};
use crate::model::Kind;

const NAME: &str = "replace-node-agent";

/// The Lease as last seen. Only our own clock says how long it has stood still.
struct Seen {
    lease: Value,
    since: Instant,
}

impl Seen {
    fn note(&mut self, lease: Value) {
        const VERSION: &str = "/metadata/resourceVersion";
        if lease.at(VERSION) != self.lease.at(VERSION) {
            (self.lease, self.since) = (lease, Instant::now());
        }
    }

    fn holder(&self) -> &str {
        self.lease.text("/spec/holderIdentity")
    }
}

impl Agent {
    /// Writes `holder` into the Lease, if that is still as it was seen.
    async fn claim(&self, seen: &mut Seen, holder: &str) {
        let (cluster, namespace) = (self.cluster(), &self.settings.namespace);
        let version = seen.lease.at("/metadata/resourceVersion");
        let lease = json!({
            "apiVersion": resource(Kind::Lease).api_version(),
            "kind": "Lease",
            "metadata": {"name": NAME, "namespace": namespace, "resourceVersion": version},
            "spec": {
                "holderIdentity": holder,
                "leaseDurationSeconds": self.service.lease.as_secs(),
                "renewTime": process::now().format("%Y-%m-%dT%H:%M:%S.000000Z"),
            },
        });
        let written = match version {
            Value::Null => cluster.create(Kind::Lease, &lease).await.map(Some),
            _ => cluster.replace(Kind::Lease, &lease).await.map(Some),
        };
        let current = match written {
            Err(ApiError::Conflict(_) | ApiError::NotFound(_)) => {
                cluster.get(Kind::Lease, namespace, NAME).await
            }
            written => written,
        };
        match current {
            Ok(lease) => seen.note(lease.unwrap_or_default()),
            Err(error) => {
                // The leader cannot renew during an outage either, so that time does not count.
                seen.since = Instant::now();
                warn!("the leader's Lease cannot be written: {error}");
            }
        }
    }

    fn lead(&self, leading: bool) {
        let led = (self.metrics).update(|m| std::mem::replace(&mut m.leading, leading));
        if led != leading {
            info!("{}", if leading { "leading" } else { "standing by" });
            self.wake.send_replace(());
        }
    }

    /// Takes part in the election until the agent stops. A follower only watches.
    pub(super) async fn elect(&self) {
        let (node, duration) = (&self.settings.node, self.service.lease);
        let me = format!("{node}_{}_{}", process::hostname(), process::token());
        let (leases, _) = api(self.cluster(), Kind::Lease, &self.settings.namespace);
        let config = watching().fields(&format!("metadata.name={NAME}"));
        let mut changes = pin!(watcher(leases, config).default_backoff().applied_objects());
        let mut resigned = pin!(self.resign.notified());
        let mut seen = Seen {
            lease: Value::Null,
            since: Instant::now(),
        };
        let mut not_before = Instant::now();
        loop {
            let leading = seen.holder() == me && Instant::now() >= not_before;
            self.lead(leading);
            let patience = match seen.holder() {
                _ if leading => duration / 3,
                "" => std::time::Duration::from_secs(1),
                _ => duration,
            };
            tokio::select! {
                Some(change) = changes.next() => match change {
                    // A late echo of our own write would put an older version in place.
                    Ok(lease) if leading && lease.data.text("/spec/holderIdentity") == me => {}
                    Ok(lease) => seen.note(json!(lease)),
                    Err(error) => watch_failed(&error),
                },
                () = sleep_until((seen.since + patience).max(not_before)) => self.claim(&mut seen, &me).await,
                () = &mut resigned => {
                    resigned.set(self.resign.notified());
                    if leading {
                        self.lead(false);
                        self.claim(&mut seen, "").await;
                        not_before = Instant::now() + duration * 2;
                    }
                }
                () = self.stopping() => {
                    self.lead(false);
                    if leading {
                        self.claim(&mut seen, "").await;
                    }
                    return;
                }
            }
        }
    }
}
