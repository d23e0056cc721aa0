//! One run that this replica drives, and calling it off.

use std::cell::RefCell;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::sleep;
use tracing::info;

use super::resource::Replacement;
use crate::model::{RunId, Uid};
use crate::service::{Event, Runner, Stop, calls_off};

/// For a write that was on its way when the run was called off, and between tries that fail.
pub const SETTLE: Duration = Duration::from_secs(2);

pub enum Halt {
    Engine(Stop),
    OwnNode,
}

pub struct Driven {
    pub resource: Uid,
    pub doing: RefCell<Option<String>>,
    /// The resource as it stood when it called the run off.
    pub caller: RefCell<Option<Replacement>>,
    pub called: Notify,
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

    pub fn report(&self, run: &RunId, event: Event) {
        let (kind, text) = match event {
            Event::Started {
                index, of, step, ..
            } => ("step", format!("[{index}/{of}] {}", step.title())),
            Event::Waiting(why) => ("waiting", why),
            Event::Acting(action) => ("acting", action),
            Event::Done(evidence) => ("done", evidence),
        };
        if self.doing.replace(Some(text.clone())).as_ref() != Some(&text) {
            info!(run = run.as_str(), event = kind, "{text}");
        }
    }

    /// `own` says that the run is for this replica's node, so that it may only be aborted.
    pub async fn drive(&self, runner: &Runner<'_>, own: bool) -> Result<(), Halt> {
        if !own {
            tokio::select! {
                biased;
                () = self.called.notified() => {}
                result = runner.finish() => return result.map_err(Halt::Engine),
            }
        }
        sleep(SETTLE).await;
        // The renewal settles whether the last intent was stored.
        runner.driver.record(|_| {}).await.map_err(Halt::Engine)?;
        let journal = runner.driver.lease.stored().await.journal;
        let withdrawal = (self.caller.borrow().as_ref()).and_then(Replacement::withdrawn_by);
        match (calls_off(withdrawal, &journal), own) {
            (true, _) => runner.abort(false).await.map_err(Halt::Engine),
            (false, false) => runner.finish().await.map_err(Halt::Engine),
            (false, true) => Err(Halt::OwnNode),
        }
    }
}
