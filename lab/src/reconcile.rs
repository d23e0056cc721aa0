//! The loops that drive the played controllers: woken by any change, with a slow resync.

use crate::{
    api::{Api, Kind, refused},
    object::{Object, now},
    world::Lab,
};
use anyhow::Result;
use serde_json::Value;
use std::{collections::HashMap, sync::Arc, time::Duration};
use tokio::{sync::watch, task::JoinHandle, time::timeout};

const RESYNC: Duration = Duration::from_secs(1);

pub async fn pause(milliseconds: u64) {
    tokio::time::sleep(Duration::from_millis(milliseconds)).await;
}

/// Waits until `done` holds, and says whether it did in time.
pub async fn until(seconds: u64, done: impl Fn() -> bool) -> bool {
    let wait = async {
        while !done() {
            pause(50).await;
        }
    };
    timeout(Duration::from_secs(seconds), wait).await.is_ok()
}

async fn next_round(lab: Lab, changes: &mut watch::Receiver<()>) {
    // Changes come in bursts, and a round costs more in a large cluster.
    pause(90 + 2 * u64::from(lab.options.workers)).await;
    let _ = timeout(RESYNC, changes.changed()).await;
}

async fn report(subject: &str, result: Result<()>) {
    if let Err(error) = result {
        if !refused(&error, 409) {
            eprintln!("{} {subject}: {error:#}", now());
        }
        pause(200).await;
    }
}

/// Runs a controller that looks at the cluster as a whole.
pub fn whole<F>(lab: Lab, name: &'static str, reconcile: impl Fn(Lab) -> F + Send + 'static)
where
    F: Future<Output = Result<()>> + Send,
{
    tokio::spawn(async move {
        let mut changes = lab.api.store.changes();
        loop {
            let round = reconcile(lab);
            report(name, round.await).await;
            next_round(lab, &mut changes).await;
        }
    });
}

/// Runs a controller on each object of a kind, concurrently, while `active` holds.
pub fn each<F>(lab: Lab, kind: Kind, active: fn(Lab) -> bool, reconcile: fn(Lab, Arc<Value>) -> F)
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    each_on(lab, &lab.api, kind, active, reconcile);
}

/// The same, for the objects of either API server.
pub fn each_on<F>(
    lab: Lab,
    api: &'static Api,
    kind: Kind,
    active: fn(Lab) -> bool,
    reconcile: fn(Lab, Arc<Value>) -> F,
) where
    F: Future<Output = Result<()>> + Send + 'static,
{
    tokio::spawn(async move {
        let mut changes = api.store.changes();
        let mut running: HashMap<String, JoinHandle<()>> = HashMap::new();
        loop {
            running.retain(|_, task| !task.is_finished());
            if active(lab) {
                for object in api.store.all(kind) {
                    running.entry(object.uid().into()).or_insert_with(|| {
                        let subject = format!("{} {}", kind.name, object.name());
                        tokio::spawn(
                            async move { report(&subject, reconcile(lab, object).await).await },
                        )
                    });
                }
            } else {
                running.values().for_each(JoinHandle::abort);
            }
            next_round(lab, &mut changes).await;
        }
    });
}
