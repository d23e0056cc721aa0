//! The runs that this replica drives. The journal is their lock, so one goes on even if the
//! replica stops leading.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use serde_json::json;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::driven::{Driven, Halt, SETTLE};
use super::replica::Agent;
use super::resource::Replacement;
use crate::adapter::process;
use crate::journal::{Lease, LeaseError, Stored};
use crate::model::RunId;
use crate::service::{Stop, on_target};

impl Agent {
    pub(super) fn who(&self, resource: &Replacement) -> String {
        let (pod, node) = (process::hostname(), &self.settings.node);
        format!(
            "NodeReplacement {}, approved {}, on {node} ({pod})",
            resource.key(),
            resource.approver()
        )
    }

    /// Whether a run has no holder, or one that has missed a renewal. Taking over polls for a
    /// whole lease, which a live holder should be spared.
    pub(super) fn abandoned(&self, run: &Stored) -> bool {
        let Some(holder) = &run.journal.holder else {
            return true;
        };
        let mut seen = self.seen.borrow_mut();
        let last = seen.get(&run.journal.plan.slot);
        match last.filter(|(version, _)| *version == run.version) {
            Some((_, since)) => since.elapsed() > Duration::from_secs(holder.lease_seconds) / 2,
            None => {
                seen.insert(
                    run.journal.plan.slot.clone(),
                    (run.version.clone(), Instant::now()),
                );
                false
            }
        }
    }

    async fn hold(&self, run: &RunId, driven: &Driven, lease: &Lease) -> Result<(), String> {
        let report = |event| driven.report(run, event);
        let driver = self.service.runner(lease, &report);
        let own = on_target(&lease.stored().await.journal.plan, &self.settings.node).is_some();
        let (why, finding) = tokio::select! {
            result = driven.drive(&driver, own) => match result {
                Ok(()) => return Ok(()),
                Err(Halt::OwnNode) => ("this replica runs on the node".into(), None),
                Err(Halt::Engine(Stop::Lost(error))) => return Err(error.to_string()),
                Err(Halt::Engine(Stop::Blocked(finding))) => {
                    (format!("[{}] {}", finding.code, finding.evidence), Some(finding))
                }
            },
            () = self.stopping() => ("the agent is shutting down".into(), None),
        };
        driver.stop(&why, finding.as_ref()).await;
        Err(why)
    }

    /// Drives `run` in the background, once `lease` has given it to us.
    pub(super) fn start(
        self: &Rc<Self>,
        resource: &Replacement,
        run: RunId,
        lease: impl Future<Output = Result<Lease, LeaseError>> + 'static,
    ) -> Rc<Driven> {
        let driven = Rc::new(Driven {
            resource: resource.meta.uid.clone(),
            doing: RefCell::default(),
            caller: RefCell::default(),
            called: Notify::new(),
        });
        self.runs.borrow_mut().insert(run.clone(), driven.clone());
        let (agent, handle) = (self.clone(), driven.clone());
        tokio::task::spawn_local(async move {
            let lease = tokio::select! {
                lease = lease => lease.map_err(|error| error.to_string()),
                () = agent.stopping() => Err("the agent is shutting down".into()),
            };
            let result = match &lease {
                Ok(lease) => Box::pin(agent.hold(&run, &driven, lease)).await,
                Err(why) => Err(why.clone()),
            };
            match result {
                Ok(()) => match agent
                    .service
                    .prune_backups(agent.settings.keep_backups)
                    .await
                {
                    Ok(folders) if folders.is_empty() => {}
                    Ok(folders) => info!(folders = %json!(folders), "deleted old backups"),
                    Err(error) => warn!("old backups were kept: {error}"),
                },
                Err(why) => {
                    warn!(run = run.as_str(), "stopped driving: {why}");
                    tokio::select! {
                        () = sleep(SETTLE) => {}
                        () = agent.stopping() => {}
                    }
                }
            }
            agent.runs.borrow_mut().remove(&run);
            agent.wake.send_replace(());
        });
        handle
    }
}
