//! The kube-runtime controller for one namespace. It wants futures that are `Send`, and the
//! engine's are not, so it hands each reconciliation to a local task and waits for the answer.

use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use kube::api::{Api, ApiResource, DynamicObject};
use kube::runtime::controller::{self, Action, Controller};
use kube::runtime::watcher;
use tokio::sync::{mpsc, oneshot};
use tracing::warn;

use super::replica::Agent;
use super::resource::FINALIZER;
use crate::adapter::Cluster;
use crate::adapter::watch::dynamic;
use crate::domain::objects::{Raw, resource};
use crate::model::Kind;

const AFTER_ERROR: Duration = Duration::from_secs(10);
/// A run writes its journal several times a second.
const DEBOUNCE: Duration = Duration::from_millis(200);

type Queue = mpsc::UnboundedSender<(String, oneshot::Sender<Action>)>;

/// The API server behind a watch may be on the master that has just died, and never close it.
pub fn watching() -> watcher::Config {
    watcher::Config::default().timeout(60)
}

pub fn api(cluster: &Cluster, kind: Kind, namespace: &str) -> (Api<DynamicObject>, ApiResource) {
    let resource = dynamic(kind, &resource(kind));
    (
        Api::namespaced_with(cluster.client(), namespace, &resource),
        resource,
    )
}

async fn hand_over(object: Arc<DynamicObject>, queue: Arc<Queue>) -> Result<Action, Infallible> {
    let finished = matches!(object.data.text("/status/phase"), "Succeeded" | "Failed");
    let guarded = object
        .metadata
        .finalizers
        .iter()
        .flatten()
        .any(|name| name == FINALIZER);
    if finished && !guarded {
        return Ok(Action::await_change());
    }
    let (reply, answer) = oneshot::channel();
    let _ = queue.send((object.metadata.name.clone().unwrap_or_default(), reply));
    Ok(answer.await.unwrap_or(Action::requeue(AFTER_ERROR)))
}

impl Agent {
    async fn answer(
        self: Rc<Self>,
        namespace: String,
        name: String,
        reply: oneshot::Sender<Action>,
    ) {
        let next = Box::pin(self.reconcile(&namespace, &name)).await;
        let next = next.unwrap_or_else(|trouble| {
            warn!(resource = format!("{namespace}/{name}"), "{trouble}");
            Some(AFTER_ERROR)
        });
        let _ = reply.send(next.map_or(Action::await_change(), Action::requeue));
    }

    pub(super) async fn control(self: &Rc<Self>, namespace: &str) {
        let (api, resource) = api(self.cluster(), Kind::NodeReplacement, namespace);
        let wakes = stream::unfold(self.wake.subscribe(), |mut wake| async move {
            wake.changed().await.ok().map(|()| ((), wake))
        });
        let controller = Controller::new_with(api, watching(), resource)
            .with_config(controller::Config::default().debounce(DEBOUNCE))
            .reconcile_all_on(wakes);
        let store = controller.store();
        self.metrics.update(|m| m.resources.push(store.clone()));
        let listed = async {
            if store.wait_until_ready().await.is_ok() {
                self.metrics
                    .update(|m| m.unlisted = m.unlisted.saturating_sub(1));
            }
        };
        let (queue, mut asked) = mpsc::unbounded_channel();
        let results = controller.run(hand_over, |_, never, _| match *never {}, Arc::new(queue));
        let watch = results.for_each(async |result| {
            if let Err(controller::Error::QueueError(error)) = result {
                watch_failed(&error);
            }
        });
        let serve = async {
            while let Some((name, reply)) = asked.recv().await {
                tokio::task::spawn_local(self.clone().answer(namespace.into(), name, reply));
            }
        };
        tokio::join!(watch, serve, listed);
    }
}

pub(super) fn watch_failed(error: &watcher::Error) {
    use watcher::Error::{InitialListFailed, WatchFailed, WatchStartFailed};
    let why = match error {
        // A credential plugin's failure quotes its output, which may hold a token.
        InitialListFailed(kube::Error::Auth(_))
        | WatchStartFailed(kube::Error::Auth(_))
        | WatchFailed(kube::Error::Auth(_)) => "the credentials cannot be used".into(),
        other => other.to_string(),
    };
    tracing::warn!("a watch will be restarted: {why}");
}
