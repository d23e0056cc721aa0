//! A copy of the cluster's objects, kept current by watches.

use crate::{
    api::{Api, Kind, POD},
    object::Object,
};
use anyhow::{Result, ensure};
use serde_json::Value;
use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};
use tokio::sync::watch;

/// Objects with this label only add bulk: no played controller sees them.
pub const SCENERY: &str = "lab.example.test/scenery";

type Objects = BTreeMap<(String, String), Arc<Value>>;

/// A pod that has begun to terminate, or is gone.
pub struct Departure {
    /// As it was just before.
    pub pod: Arc<Value>,
    pub gone: bool,
    /// The pods of its namespace at that moment.
    pub neighbours: Vec<Arc<Value>>,
}

#[derive(Default)]
pub struct Store {
    kinds: Mutex<HashMap<Kind, Objects>>,
    departures: Mutex<Vec<Departure>>,
    changed: watch::Sender<()>,
}

fn key(object: &Value) -> (String, String) {
    (object.namespace().into(), object.name().into())
}

fn version(object: &Value) -> u64 {
    object
        .text("metadata.resourceVersion")
        .parse()
        .unwrap_or_default()
}

/// Without `managedFields`, a write leaves them to the server.
fn trimmed(kind: Kind, mut object: Value) -> Arc<Value> {
    crate::object::unset(&mut object["metadata"], "managedFields");
    object["apiVersion"] = kind.api_version.into();
    object["kind"] = kind.name.into();
    Arc::new(object)
}

impl Store {
    fn kinds(&self) -> MutexGuard<'_, HashMap<Kind, Objects>> {
        self.kinds.lock().expect("no panic holds the store")
    }

    pub fn departures(&self) -> MutexGuard<'_, Vec<Departure>> {
        self.departures.lock().expect("no panic holds the store")
    }

    pub fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<Arc<Value>> {
        self.kinds()
            .get(&kind)?
            .get(&(namespace.into(), name.into()))
            .cloned()
    }

    pub fn all(&self, kind: Kind) -> Vec<Arc<Value>> {
        let kinds = self.kinds();
        kinds
            .get(&kind)
            .into_iter()
            .flat_map(|objects| objects.values().cloned())
            .collect()
    }

    pub fn synced(&self, kind: Kind) -> bool {
        self.kinds().contains_key(&kind)
    }

    /// Wakes the controllers.
    pub fn wake(&self) {
        self.changed.send_replace(());
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Takes in the reply to a write, so that the writer does not act on the older copy again.
    pub fn refresh(&self, kind: Kind, object: &Value) {
        if let Some(held) = self
            .kinds()
            .get_mut(&kind)
            .and_then(|all| all.get_mut(&key(object)))
            && version(held) < version(object)
        {
            *held = trimmed(kind, object.clone());
        }
    }

    fn record(&self, kind: Kind, deleted: bool, object: Value) {
        let mut kinds = self.kinds();
        let objects = kinds.entry(kind).or_default();
        let key = key(&object);
        if kind == POD
            && let Some(held) = objects.get(&key)
            && (deleted || (object.deleting() && !held.deleting()))
        {
            let neighbours = objects.values().filter(|pod| pod.namespace() == key.0);
            self.departures().push(Departure {
                pod: held.clone(),
                gone: deleted,
                neighbours: neighbours.cloned().collect(),
            });
        }
        if deleted {
            objects.remove(&key);
        } else if objects
            .get(&key)
            .is_none_or(|held| version(held) <= version(&object))
        {
            objects.insert(key, trimmed(kind, object));
        }
        self.wake();
    }
}

/// Mirrors one kind for ever, listing again whenever the watch breaks.
pub async fn mirror(api: &Api, kind: Kind, namespace: &str) {
    loop {
        if let Err(error) = list_and_watch(api, kind, namespace).await {
            eprintln!("watch {}: {error:#}", kind.plural);
        }
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
}

async fn list_and_watch(api: &Api, kind: Kind, namespace: &str) -> Result<()> {
    let path = format!("{}?labelSelector=!{SCENERY}", kind.path(namespace));
    let list = api.get(&path).await?;
    let objects = list
        .items("items")
        .iter()
        .map(|o| (key(o), trimmed(kind, o.clone())));
    api.store.kinds().insert(kind, objects.collect());
    api.store.wake();

    let path = format!("{path}&watch=true&resourceVersion={}", version(&list));
    let request = api
        .request(reqwest::Method::GET, &path)
        .timeout(Duration::from_secs(600));
    let mut response = request.send().await?.error_for_status()?;
    let mut buffer = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        buffer.extend_from_slice(&chunk);
        let mut events = serde_json::Deserializer::from_slice(&buffer).into_iter::<Value>();
        while let Some(Ok(mut event)) = events.next() {
            ensure!(event["type"] != "ERROR", "{}", event.text("object.message"));
            api.store
                .record(kind, event["type"] == "DELETED", event["object"].take());
        }
        let used = events.byte_offset();
        buffer.drain(..used);
    }
    Ok(())
}
