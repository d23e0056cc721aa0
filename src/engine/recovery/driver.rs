//! Observe, decide, record the intent, act, until the recovery ends or needs an ordinary run.

use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::time::{sleep, timeout};

use super::keeper::Keeper;
use super::observe::Observer;
use crate::adapter::Cluster;
use crate::adapter::process::{self, Moment};
use crate::domain::objects::patch;
use crate::domain::recovery::guards::{RecoveryPermit, Scene, is_unprotected};
use crate::domain::recovery::on_master;
use crate::domain::recovery::steps::{keep_off, next};
use crate::engine::pace::{Attempt, Clock, SLOW, is_fresh};

use crate::engine::{Event, Options, Reader};
use crate::model::{
    Code, Ending, Fact, Finding, Job, Milestone, NodeName, RESUME, Recovery, RecoveryAction,
    RecoveryFacts, RecoveryStep, RunId, Sighting, Turn, all_of,
};

const POLL: Duration = Duration::from_secs(1);
/// How long a process that is stopping tries to tell the cluster so.
const LAST_WRITE: Duration = Duration::from_secs(5);
const API_START: Duration = Duration::from_secs(300);

/// Why the driver has returned.
pub enum Pause {
    Delegate(Job, NodeName),
    Resume(RunId),
    Ended,
}

pub struct RecoveryDriver {
    pub run: Recovery,
    pub keeper: Rc<Keeper>,
    observer: Observer,
    /// Whether the API answered at the last look.
    has_api: bool,
    /// Whether this process knows that no other has taken the run further since the API servers started.
    is_current: bool,
    timeout: Option<Duration>,
    step: Option<(RecoveryStep, Clock)>,
    attempt: Option<Attempt<RecoveryAction>>,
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
        Milestone::Replaced { master } => {
            format!("{master} has a new Node or a new member, and needs nothing more")
        }
        Milestone::Revived { .. } => "quorum is back".into(),
        Milestone::Rewritten(done) if done.kept + done.deleted > 0 => {
            format!(
                "Metal3 is held; {} of today's objects are kept, and {} of the backup's are deleted",
                done.kept, done.deleted
            )
        }
        Milestone::Rewritten(_) => "Metal3 is held".into(),
        Milestone::Adopted { run, node } => format!("run {run} on {node} is taken over"),
        Milestone::Closed { run } => format!("run {run} is closed"),
        Milestone::QuorumBack
        | Milestone::ApiStopped
        | Milestone::Captured
        | Milestone::ApiStarted
        | Milestone::Encrypted
        | Milestone::KubeletRestarted { .. }
        | Milestone::KubeletReset { .. }
        | Milestone::NetworkReset { .. }
        | Milestone::NetworkRestarted
        | Milestone::TookOver
        | Milestone::Forced { .. }
        | Milestone::Left { .. }
        | Milestone::Started { .. }
        | Milestone::Uploaded
        | Milestone::Rebuilding { .. }
        | Milestone::Redeploying { .. } => return None,
    })
}

impl RecoveryDriver {
    pub fn new(run: Recovery, keeper: Keeper, cluster: &Cluster, options: &Options) -> Self {
        let observer = Observer::new(
            Reader::new(cluster, options.etcd_direct, None),
            &run.plan,
            &keeper.logins(),
        );
        Self {
            run,
            keeper: keeper.into(),
            observer,
            has_api: false,
            is_current: false,
            timeout: options.timeout,
            step: None,
            attempt: None,
        }
    }

    /// Stores the journal on this machine, with one more entry if there is a text.
    pub fn record(&mut self, text: Option<String>) -> Result<(), Finding> {
        if let Some(text) = text {
            self.run.remark(
                process::now(),
                self.step.as_ref().map(|(step, _)| *step),
                text,
            );
        }
        self.keeper.save(&self.run)
    }

    /// Stores the journal in the ledger, if the API answers. Gives the reason if the run has to look again.
    async fn share(&mut self) -> Result<Option<String>, Finding> {
        if !self.has_api {
            return Ok(None);
        }
        match self.keeper.share(&self.run).await {
            Ok(None) => {
                self.is_current = true;
                Ok(None)
            }
            Ok(Some(further)) => {
                self.run = further.with_request_of(&self.run);
                self.record(None)
                    .map(|()| Some("another machine has taken the recovery further".into()))
            }
            Err(fault) => fault
                .tolerated("write the ledger", false)
                .map(|why| Some(format!("the ledger cannot be written: {why}"))),
        }
    }

    fn reach(&mut self, milestone: Milestone, report: &dyn Fn(Event)) -> Result<(), Finding> {
        let text = words(&milestone);
        text.iter()
            .for_each(|text| report(Event::Acting(text.clone())));
        self.run.reach(process::now(), milestone);
        self.record(text)
    }

    /// Gives the reason if the action has to be tried again.
    async fn act(
        &mut self,
        permit: &RecoveryPermit,
        facts: &RecoveryFacts,
        looked: Moment,
        report: &dyn Fn(Event),
    ) -> Result<Option<String>, Finding> {
        if !is_fresh(looked) {
            return Ok(Some(SLOW.into()));
        }
        let action = permit.action();
        if let RecoveryAction::Take(hold) = action
            && self.run.holds.iter().all(|own| own.target != hold.target)
        {
            self.run.holds.push(hold.clone());
        }
        self.record(Some(permit.entry()))?;
        // Nothing may hold up the power-off of a fenced server, and a restore stops the API itself.
        let needs_ledger = !matches!(action, RecoveryAction::PowerOff(_))
            && (self.run.uses_api() || !self.run.has_stopped_an_api());
        if needs_ledger && let Some(why) = self.share().await? {
            return Ok(Some(why));
        }
        if !is_fresh(looked) {
            return Ok(Some(SLOW.into()));
        }
        report(Event::Acting(action.to_string()));
        self.is_current |= matches!(action, RecoveryAction::StartApi(_));
        let (folder, s) = (
            self.keeper.folder_of(&self.run.plan.run)?,
            Scene {
                run: &self.run,
                facts,
            },
        );
        let performed = self
            .observer
            .perform(permit, s, &folder, self.keeper.lease())
            .await;
        let fault = match performed {
            Ok(Some(milestone)) => self.reach(milestone, report).map(|()| None)?,
            Ok(None) => {
                self.run
                    .holds
                    .retain(|hold| *action != RecoveryAction::Release(hold.clone()));
                self.record(None)?;
                // Its effect takes a moment to show.
                sleep(POLL / 4).await;
                None
            }
            Err(fault) => Some(fault),
        };
        let attempt = Attempt::after(self.attempt.as_ref(), action.clone(), fault)?;
        let attempt = self.attempt.insert(attempt);
        Ok(attempt.error.is_some().then(|| attempt.status()))
    }

    fn begin_step(&mut self, step: RecoveryStep) {
        let booting = self
            .run
            .plan
            .request
            .boot_seconds
            .filter(|_| step == RecoveryStep::Revive);
        let (title, deadline) = step.declared();
        let deadline = deadline + Duration::from_secs(booting.unwrap_or_default());
        self.step = Some((step, Clock::new(title, deadline, self.timeout)));
    }

    /// A recovery expects the API to be away, so all of its time counts.
    fn check_deadline(&mut self, doing: &str) -> Result<(), Finding> {
        self.step
            .as_mut()
            .map_or(Ok(()), |(_, clock)| clock.check(doing, true, false))
    }

    pub async fn advance(
        &mut self,
        report: &dyn Fn(Event),
        begin: &dyn Fn(RecoveryStep),
    ) -> Result<Pause, Finding> {
        // An ordinary run has had deadlines of its own.
        self.step.iter_mut().for_each(|(_, clock)| clock.restart());
        let mut shared = None;
        while self.run.ending.is_none() {
            let looked = Moment::now();
            let facts = self.observer.observe(&self.run).await;
            self.has_api =
                matches!(&facts.api, Fact::Present(name) if *name == self.run.plan.cluster.name);
            // Another machine may have finished the recovery, and then the fenced servers are new masters.
            if self.is_current || !self.run.uses_api() {
                for permit in keep_off(Scene {
                    run: &self.run,
                    facts: &facts,
                }) {
                    self.act(&permit, &facts, looked, report).await?;
                }
            }
            // The runs that it needs, and other commands, go by the ledger's copy.
            if self.has_api
                && (self.run.uses_api() || self.run.serving().is_some())
                && shared != Some(self.run.milestones.len())
            {
                if let Some(why) = self.share().await? {
                    self.pause(why, report).await?;
                    continue;
                }
                shared = Some(self.run.milestones.len());
            }
            let (mut step, turn) = next(Scene {
                run: &self.run,
                facts: &facts,
            });
            // Every later step waits on an earlier one while the API is away.
            if let (true, Turn::Wait(_), Some((current, _))) =
                (self.run.uses_api(), &turn, &self.step)
            {
                step = step.max(*current);
            }
            if self
                .step
                .as_ref()
                .is_none_or(|(current, _)| *current != step)
            {
                self.begin_step(step);
                begin(step);
            }
            let waiting = match turn {
                Turn::Wait(why) => Some(why),
                Turn::Blocked(finding) => return Err(finding),
                Turn::Delegate(job, name) => return Ok(Pause::Delegate(job, name)),
                Turn::Resume(run) => return Ok(Pause::Resume(run)),
                Turn::Act(permit)
                    if let Some(last) = self
                        .attempt
                        .as_ref()
                        .filter(|last| last.holds_back(permit.action())) =>
                {
                    Some(last.status())
                }
                Turn::Act(permit) => {
                    self.check_deadline(&permit.action().to_string())?;
                    self.act(&permit, &facts, looked, report).await?
                }
                Turn::Record(milestone) => self.reach(milestone, report).map(|()| None)?,
                Turn::End(ending) => {
                    self.run.ending = Some(ending);
                    self.record(None).map(|()| None)?
                }
            };
            if let Some(why) = waiting {
                self.pause(why, report).await?;
            }
        }
        Ok(Pause::Ended)
    }

    async fn pause(&mut self, why: String, report: &dyn Fn(Event)) -> Result<(), Finding> {
        self.check_deadline(&why)?;
        report(Event::Waiting(why));
        sleep(POLL).await;
        Ok(())
    }

    /// Records why the run stops short, and frees it for whoever comes next.
    pub async fn stop(&mut self, why: String, finding: Option<Finding>) {
        self.run.finding = finding;
        let _ = self.record(Some(why));
        if self.has_api {
            let _ = timeout(LAST_WRITE, self.keeper.leave(&self.run)).await;
        }
    }

    /// Starts the API servers that the run has stopped, unless Metal3 would then act with no hold.
    /// Says whether the API will answer.
    async fn restart_api(&mut self) -> bool {
        let facts = self.observer.with_no_api(&self.run.plan, &[]).await;
        let stays_stopped = is_unprotected(Scene {
            run: &self.run,
            facts: &facts,
        });
        let start = async |name: &NodeName| match stays_stopped {
            true => self
                .observer
                .access(name)?
                .as_root("remove the journal", &on_master::remove_journal())
                .await
                .and(Err(String::new())),
            false => self.observer.start_api(&self.run, name).await,
        };
        let reached = facts.masters.iter().filter(|seen| seen.report().is_some());
        let failed =
            join_all(reached.map(async |seen| start(seen.name()).await.err().map(|_| seen.name())))
                .await;
        let names = all_of(failed.into_iter().flatten());
        if !names.is_empty() {
            let evidence = format!(
                "The API server on {names} stays stopped. Once it runs, Metal3 acts on the hosts in the new etcd data."
            );
            let next = format!(
                "Run `replace-node restore`, which starts it safely. To start it by hand, move {} to /etc/kubernetes/manifests there.",
                on_master::API_SET_ASIDE
            );
            self.run.reach(
                process::now(),
                Milestone::Left {
                    finding: Finding::warning(Code::HoldLeftBehind, evidence, next),
                },
            );
        }
        !stays_stopped && facts.masters.iter().any(Sighting::is_serving)
    }

    /// Ends the run where it stands. A hold that cannot be released stays in the record.
    pub async fn abandon(&mut self) -> Result<(), Finding> {
        if !self.run.uses_api() && self.run.has_stopped_an_api() && self.restart_api().await {
            // Its entry in the ledger has to be ended too, or a later `resume` would carry it out.
            let started = Instant::now();
            while self.observer.api(LAST_WRITE).await.known().is_err() {
                if started.elapsed() > API_START {
                    return Err(Finding::blocker(
                        Code::TimedOut,
                        "The API servers have been started, but the API does not answer yet, so the run is still open.",
                        "Run `replace-node recover --abandon` again.",
                    ));
                }
                sleep(POLL).await;
            }
        }
        self.has_api = matches!(self.observer.api(LAST_WRITE).await, Fact::Present(name) if name == self.run.plan.cluster.name);
        self.share().await?;
        for hold in self.run.holds.clone() {
            let release = |raw: &_| patch::release(&hold, raw, &self.run.plan.run);
            if self.has_api && self.observer.edit(&hold.target, release).await.is_ok() {
                self.run.holds.retain(|own| *own != hold);
            }
        }
        self.run.ending.get_or_insert(Ending::Abandoned);
        self.record(None)
    }

    /// Files a recovery that has ended. If the ledger's entry stays, so does the local journal.
    pub async fn close(&self) -> Result<(), Finding> {
        let is_in_ledger = self.run.uses_api()
            && !self.run.bars_everything()
            && self.run.ending != Some(Ending::Abandoned);
        if self.has_api || is_in_ledger {
            let mut tries = 0;
            while let Err(fault) = self.keeper.leave(&self.run).await {
                tries += 1;
                let why = fault.tolerated("save the record", false)?;
                if tries == 30 {
                    let evidence =
                        format!("The recovery is over, but its record could not be saved: {why}.");
                    return Err(Finding::blocker(
                        Code::TimedOut,
                        evidence,
                        advice!["Run ", RESUME, "."],
                    ));
                }
                sleep(POLL).await;
            }
        }
        self.keeper.close(&self.run.plan.run)
    }
}
