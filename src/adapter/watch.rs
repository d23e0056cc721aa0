//! Watches that only wake a waiter. What changed is always read again, so a lost event costs
//! time and nothing else.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use kube::ResourceExt;
use kube::api::WatchEvent::{Added, Deleted, Modified};
use kube::api::{Api, ApiResource, DynamicObject, WatchParams};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::api_error::ApiError;
use super::cluster::Cluster;
use super::query::Query;
use crate::domain::objects::Resource;
use crate::model::{Kind, Read};

/// A fact, with the namespace and the name of the object that has changed it.
pub type Changes = BTreeSet<(Read, String, String)>;

#[derive(Default)]
struct Changed(Mutex<Changes>, Notify);

/// The watches end when it is dropped.
pub struct Waker {
    changed: Arc<Changed>,
    _watches: JoinSet<()>,
}

async fn watch(
    cluster: &Cluster,
    (read, query): &(Read, Query),
    changed: &Changed,
) -> Result<(), ApiError> {
    let (cluster, served) = cluster.route(query.kind, &query.namespace).await?;
    let resource = dynamic(query.kind, &served);
    let api = match query.namespace.as_str() {
        "" => Api::<DynamicObject>::all_with(cluster.client(), &resource),
        namespace => Api::namespaced_with(cluster.client(), namespace, &resource),
    };
    let params = WatchParams::default()
        .labels(&query.labels)
        .fields(&query.fields)
        .disable_bookmarks();
    let mut events = pin!(api.watch_metadata(&params, "0").await?);
    while let Some(event) = events.try_next().await? {
        let (Added(object) | Modified(object) | Deleted(object)) = event else {
            break;
        };
        let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
        changed.0.lock().insert((*read, namespace, name));
        changed.1.notify_one();
    }
    Ok(())
}

impl Waker {
    pub fn new(cluster: &Cluster, queries: Vec<(Read, Query)>) -> Self {
        let changed = Arc::new(Changed::default());
        let mut watches = JoinSet::new();
        let split =
            |(read, query): (Read, Query)| query.split().into_iter().map(move |part| (read, part));
        for query in queries.into_iter().flat_map(split) {
            let (cluster, changed) = (cluster.clone(), changed.clone());
            watches.spawn(async move {
                loop {
                    // The server ends a watch after 290 s, unless the connection has died silently.
                    let ended = tokio::time::timeout(
                        Duration::from_secs(300),
                        watch(&cluster, &query, &changed),
                    );
                    let pause = match ended.await {
                        Ok(Err(ApiError::NotServed(_) | ApiError::Forbidden(_))) => 60,
                        _ => 1,
                    };
                    tokio::time::sleep(Duration::from_secs(pause)).await;
                }
            });
        }
        Self {
            changed,
            _watches: watches,
        }
    }

    /// What has changed since the last call.
    pub fn take(&self) -> Changes {
        std::mem::take(&mut self.changed.0.lock())
    }

    /// As `take`, after waiting for an event.
    pub async fn next(&self) -> Changes {
        self.changed.1.notified().await;
        self.take()
    }
}

pub fn dynamic(kind: Kind, served: &Resource) -> ApiResource {
    ApiResource {
        group: served.group.into(),
        version: served.version.into(),
        api_version: served.api_version(),
        kind: kind.to_string(),
        plural: served.plural.into(),
    }
}
