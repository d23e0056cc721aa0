//! Watches that only wake a waiter. What changed is always read afresh, so a lost event costs
//! time and nothing else.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use kube::api::{Api, ApiResource, DynamicObject, WatchParams};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::adapter::api_error::ApiError;
use crate::adapter::cluster::Cluster;
use crate::adapter::query::Query;

/// The watches end when it is dropped.
pub struct Waker {
    changed: Arc<Notify>,
    _watches: JoinSet<()>,
}

async fn watch(cluster: &Cluster, query: &Query, changed: &Notify) -> Result<(), ApiError> {
    let (cluster, served) = cluster.route(query.kind, &query.namespace).await?;
    let resource = ApiResource {
        group: served.group.into(),
        version: served.version.into(),
        api_version: served.api_version(),
        kind: query.kind.to_string(),
        plural: served.plural.into(),
    };
    let api = match query.namespace.as_str() {
        "" => Api::<DynamicObject>::all_with(cluster.client(), &resource),
        namespace => Api::namespaced_with(cluster.client(), namespace, &resource),
    };
    let params = WatchParams::default()
        .labels(&query.labels)
        .fields(&query.fields)
        .disable_bookmarks();
    let mut events = pin!(api.watch_metadata(&params, "0").await?);
    while events.try_next().await?.is_some() {
        changed.notify_one();
    }
    Ok(())
}

impl Waker {
    pub fn new(cluster: &Cluster, queries: Vec<Query>) -> Self {
        let changed = Arc::new(Notify::new());
        let mut watches = JoinSet::new();
        for query in queries {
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

    /// Returns when something has changed since the last call, or after `at_most`.
    pub async fn changed(&self, at_most: Duration) {
        let _ = tokio::time::timeout(at_most, self.changed.notified()).await;
    }
}
