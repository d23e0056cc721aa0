//! Observe, decide, record the intent, act, until the recovery ends or needs an ordinary run.

use std::fs::File;
use std::time::{Duration, Instant};

use super::observe::Observer;
use super::perform::Fault;
use crate::adapter::Cluster;
use crate::adapter::process::{self, Moment};
use crate::engine::{Event, Options, Reader};
use crate::journal::local::LocalStore;
use crate::model::{
    Code, Ending, Finding, Job, Milestone, NodeName, Recovery, RecoveryAction, RecoveryFacts,
    RecoveryStep, Turn, span,
};
use crate::platform::patch;
use crate::safety::recovery::{RecoveryPermit, Scene};
use crate::step::recovery::{keep_off, next};

const POLL: Duration = Duration::from_secs(1);
/// Facts that took longer to gather, as across a laptop's sleep, permit nothing.
const FRESH: Duration = Duration::from_secs(90);

/// Why the driver has returned.
pub enum Pause {
    Delegate(Job, NodeName),
    Ended,
}

pub struct RecoveryDriver {
    pub run: Recovery,
    store: LocalStore,
    observer: Observer,
    timeout: Option<Duration>,
    /// The step in progress, and since when.
    step: Option<(RecoveryStep, Instant)>,
    _lock: File,
}

fn words(milestone: &Milestone) -> Option<String> {
    Some(match milestone {
        Milestone::NotRevived => "no restart has restored quorum".into(),
        Milestone::Saved { master, path } => {
            format!("the data of {master} is in {}", path.display())
        }
        Milestone::Chosen {
            master,
            index: Some(index),
        } => format!("the survivor is {master}, at index {index}"),
        Milestone::Chosen {
            master,
            index: None,
        } => format!("the survivor is {master}"),
        Milestone::Unsaved { master, why } => {
            format!("the data of {master} cannot be saved: {why}")
        }
        Milestone::Serving { revision } => format!("etcd serves again, at revision {revision}"),
        Milestone::TakenOut { master } => format!("{master} is taken out"),
        Milestone::Unknown { master } => {
            format!("the cluster has no Node {master}, so it is not replaced")
        }
        Milestone::Rejoined => "every live master has a healthy voter".into(),
        Milestone::Replaced { master } => format!("{master} is replaced"),
        Milestone::Started { .. }
        | Milestone::Uploaded
        | Milestone::Rebuilding { .. }
        | Milestone::Redeploying { .. } => return None,
    })
}

impl RecoveryDriver {
    pub fn new(
        run: Recovery,
        (store, lock): (LocalStore, File),
        cluster: &Cluster,
        options: &Options,
    ) -> Self {
        let observer = Observer::new(
            Reader::new(cluster, options.etcd_direct),
            &run.plan,
            &store.logins(),
        );
        Self {
            run,
            store,
            observer,
            timeout: options.timeout,
            step: None,
            _lock: lock,
        }
    }

    fn unwritable(&self, error: std::io::Error) -> Finding {
        Finding::blocker(
            Code::BackupFailed,
            format!(
                "{} cannot be written: {error}.",
                self.store.path("json").display()
            ),
            "Put that right on this machine.",
        )
    }

    /// Stores the journal, with one more entry if there is a text.
    pub fn record(&mut self, text: Option<String>) -> Result<(), Finding> {
        if let Some(text) = text {
            self.run
                .remark(process::now(), self.step.map(|(step, _)| step), text);
        }
        self.store
            .write(&self.run)
            .map_err(|error| self.unwritable(error))
    }

    fn reach(&mut self, milestone: Milestone, report: &dyn Fn(Event)) -> Result<(), Finding> {
        let text = words(&milestone);
        text.iter()
            .for_each(|text| report(Event::Acting(text.clone())));
        self.run.milestones.push((process::now(), milestone));
        self.record(text)
    }

    /// Gives the reason if the action has to be tried again.
    async fn act(
        &mut self,
        permit: &RecoveryPermit,
        facts: &RecoveryFacts,
        report: &dyn Fn(Event),
    ) -> Result<Option<String>, Finding> {
        if let RecoveryAction::Take(hold) = permit.action()
            && self.run.holds.iter().all(|own| own.target != hold.target)
        {
            self.run.holds.push(hold.clone());
        }
        self.record(Some(permit.entry()))?;
        report(Event::Acting(permit.action().to_string()));
        let folder = self
            .store
            .folder_of(&self.run.plan.run)
            .map_err(|error| self.unwritable(error))?;
        match self
            .observer
            .perform(
                permit,
                Scene {
                    run: &self.run,
                    facts,
                },
                &folder,
            )
            .await
        {
            Ok(Some(milestone)) => self.reach(milestone, report)?,
            Ok(None) => {
                self.run
                    .holds
                    .retain(|hold| *permit.action() != RecoveryAction::Release(hold.clone()));
                self.record(None)?;
                // Its effect takes a moment to show.
                tokio::time::sleep(POLL / 4).await;
            }
            Err(Fault::Transient(why)) => {
                return Ok(Some(format!("cannot yet {}: {why}", permit.action())));
            }
            Err(Fault::Final(finding)) => return Err(finding),
        }
        Ok(None)
    }

    fn check_deadline(&self, doing: &str) -> Result<(), Finding> {
        let Some((step, since)) = self.step else {
            return Ok(());
        };
        let booting = self
            .run
            .plan
            .request
            .boot_seconds
            .filter(|_| step == RecoveryStep::Revive);
        let limit = self
            .timeout
            .unwrap_or(step.declared().1 + Duration::from_secs(booting.unwrap_or_default()));
        match since.elapsed() > limit {
            true => Err(Finding::blocker(
                Code::TimedOut,
                format!(
                    "\"{}\" has taken more than {}: {doing}",
                    step.declared().0,
                    span(limit)
                ),
                "Look into that.",
            )),
            false => Ok(()),
        }
    }

    pub async fn advance(
        &mut self,
        report: &dyn Fn(Event),
        begin: &dyn Fn(RecoveryStep),
    ) -> Result<Pause, Finding> {
        // An ordinary run has had deadlines of its own.
        self.step = self.step.map(|(step, _)| (step, Instant::now()));
        while self.run.ending.is_none() {
            let looked = Moment::now();
            let facts = self.observer.observe(&self.run).await;
            for permit in keep_off(Scene {
                run: &self.run,
                facts: &facts,
            }) {
                self.act(&permit, &facts, report).await?;
            }
            let (mut step, turn) = next(Scene {
                run: &self.run,
                facts: &facts,
            });
            // Every later step waits on the first rung while the API is away.
            if let (RecoveryStep::Hold, Turn::Wait(_), Some((current, _))) =
                (step, &turn, self.step)
            {
                step = step.max(current);
            }
            if self.step.is_none_or(|(current, _)| current != step) {
                self.step = Some((step, Instant::now()));
                begin(step);
            }
            let waiting = match turn {
                Turn::Wait(why) => Some(why),
                Turn::Blocked(finding) => return Err(finding),
                Turn::Delegate(job, name) => return Ok(Pause::Delegate(job, name)),
                Turn::Act(_) if looked.age() > FRESH => {
                    Some("looking again, since that took long".into())
                }
                Turn::Act(permit) => {
                    self.check_deadline(&permit.action().to_string())?;
                    self.act(&permit, &facts, report).await?
                }
                Turn::Record(milestone) => self.reach(milestone, report).map(|()| None)?,
                Turn::End(ending) => {
                    self.run.ending = Some(ending);
                    self.record(None).map(|()| None)?
                }
            };
            if let Some(why) = waiting {
                self.check_deadline(&why)?;
                report(Event::Waiting(why));
                tokio::time::sleep(POLL).await;
            }
        }
        Ok(Pause::Ended)
    }

    /// Ends the run where it stands. A hold that cannot be released stays in the record.
    pub async fn abandon(&mut self) -> Result<(), Finding> {
        for hold in self.run.holds.clone() {
            if self
                .observer
                .edit(&hold.target, |raw| {
                    patch::release(&hold, raw, &self.run.plan.run)
                })
                .await
                .is_ok()
            {
                self.run.holds.retain(|own| *own != hold);
            }
        }
        self.run.ending.get_or_insert(Ending::Abandoned);
        self.record(None)
    }

    pub fn close(&self) -> Result<(), Finding> {
        self.store
            .close(&self.run.plan.run)
            .map_err(|error| self.unwritable(error))
    }
}
