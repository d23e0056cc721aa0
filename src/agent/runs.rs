//! The runs that this replica drives. The journal is their lock, so one goes on even if the
//! replica stops leading.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use serde_json::json;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::adapter::process;
use crate::adapter::store::Stored;
use crate::agent::resource::Replacement;
use crate::agent::{Agent, log};
use crate::engine::{Driver, Event, Lease, LeaseError, Stop};
use crate::model::journal::Holder;
use crate::model::names::{RunId, Uid};

/// For a write that was on its way when the run was called off, and between tries that fail.
const SETTLE: Duration = Duration::from_secs(2);

enum Halt {
    Engine(Stop),
    OwnNode,
}

pub struct Driven {
    resource: Uid,
    doing: RefCell<Option<String>>,
    /// The resource as it stood when it called the run off.
    caller: RefCell<Option<Replacement>>,
    called: Notify,
}

impl Driven {
    pub fn doing(&self) -> Option<String> {
        self.doing.borrow().clone()
    }

    pub fn serves(&self, resource: &Replacement) -> bool {
        self.resource == resource.meta.uid
    }

    pub fn call_off(&self, resource: &Replacement) {
        self.caller.replace(Some(resource.clone()));
        self.called.notify_one();
    }

    fn report(&self, run: &RunId, event: Event) {
        let (kind, text) = match event {
            Event::Started { index, of, step } => {
                ("step", format!("[{index}/{of}] {}", step.title()))
            }
            Event::Waiting(why) => ("waiting", why),
            Event::Acting(action) => ("acting", action),
            Event::Done(evidence) => ("done", evidence),
        };
        if self.doing.replace(Some(text.clone())).as_ref() != Some(&text) {
            log::info(&text, json!({"run": run, "event": kind}));
        }
    }

    /// `own` says that the run is for this replica's node, so that it may only be aborted.
    async fn drive(&self, driver: &Driver<'_>, own: bool) -> Result<(), Halt> {
        if !own {
            tokio::select! {
                biased;
                () = self.called.notified() => {}
                result = driver.finish() => return result.map_err(Halt::Engine),
            }
        }
        sleep(SETTLE).await;
        // The renewal settles whether the last intent was stored.
        while let Err(error) = driver.lease.write(None, |_| {}).await {
            if !error.is_transient() {
                return Err(Halt::Engine(Stop::Lost(error)));
            }
            sleep(SETTLE).await;
        }
        let journal = driver.lease.stored().await.journal;
        let called_off = (self.caller.borrow().as_ref()).is_some_and(|by| by.calls_off(&journal));
        match (called_off, own) {
            (true, _) => driver.abort(false).await.map_err(Halt::Engine),
            (false, false) => driver.finish().await.map_err(Halt::Engine),
            (false, true) => Err(Halt::OwnNode),
        }
    }
}

impl Agent {
    pub(super) fn holder(&self, resource: &Replacement) -> Holder {
        let (pod, node) = (process::hostname(), &self.settings.node);
        Holder {
            id: process::token() + &process::token(),
            who: format!("NodeReplacement {} on {node} ({pod})", resource.key()),
            lease_seconds: self.settings.lease.as_secs(),
        }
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
        let driver = Driver {
            lease,
            options: &self.settings.run,
            report: &|event| driven.report(run, event),
        };
        let own = self.runs_on(&lease.stored().await.journal.plan);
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
                Ok(()) => agent.prune_backups().await,
                Err(why) => {
                    log::warn(&format!("stopped driving: {why}"), json!({"run": run}));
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
