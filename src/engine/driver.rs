//! Runs ticks until the run is over, blocked, out of time or lost to another holder.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::adapter::etcd::EtcdAccess;
use crate::adapter::process::Moment;
use crate::adapter::redfish::Bmc;
use crate::adapter::watch::Waker;
use crate::engine::lease::{Lease, LeaseError};
use crate::engine::observe::{OldServer, observe, poll_interval, watched};
use crate::engine::options::Options;
use crate::engine::perform::{Executor, Fault, credentials_lost};
use crate::engine::tick::{Goal, Move, next};
use crate::model::action::Action;
use crate::model::finding::{Code, Finding};
use crate::model::group::GroupAction;
use crate::model::journal::Journal;
use crate::model::plan::{Fence, Step};
use crate::model::request::Credentials;
use crate::model::situation::Situation;
use crate::model::time::{Time, minutes, span};
use crate::safety::drain::in_grace_period;
use crate::safety::permit::Permit;

/// Older facts permit nothing.
const FACTS_EXPIRE: Duration = Duration::from_secs(20);
/// OAuth tokens fail while the control plane is unsteady, and work again afterwards.
const LOGIN_PATIENCE: Duration = minutes(15);
const REFUSALS_TOLERATED: u32 = 5;
/// What an action gets that begins just before its step's deadline.
const LAST_ACTION: Duration = Duration::from_secs(2);

/// Progress, for whoever shows it.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Started { index: usize, of: usize, step: Step },
    Waiting(String),
    Acting(String),
    Done(String),
}

/// Why a driver stopped short of its goal.
#[derive(Debug)]
pub enum Stop {
    Blocked(Finding),
    Lost(LeaseError),
}

impl From<Finding> for Stop {
    fn from(finding: Finding) -> Self {
        Self::Blocked(finding)
    }
}

pub struct Driver<'a> {
    pub lease: &'a Lease,
    pub options: &'a Options,
    pub report: &'a dyn Fn(Event),
}

/// The last action, so that asking again is paced and its error can be shown meanwhile.
struct Attempt {
    action: Action,
    at: Instant,
    tries: u32,
    error: Option<String>,
}

impl Attempt {
    fn pause_left(&self) -> Duration {
        let pause = match self.error {
            Some(_) => Duration::from_millis(250 << self.tries.min(5)).min(Duration::from_secs(5)),
            None => Duration::from_secs(10),
        };
        pause.saturating_sub(self.at.elapsed())
    }

    fn status(&self) -> String {
        match &self.error {
            Some(error) => format!("cannot yet {}: {error}", self.action),
            None => format!("waiting for this to take effect: {}", self.action),
        }
    }
}

/// The time spent on one step.
struct Clock {
    cursor: usize,
    started: Instant,
    checked: Instant,
    /// Leaves out the time for which the API gave no answer.
    counted: Duration,
    accepted: Instant,
}

impl Clock {
    fn new(cursor: usize) -> Self {
        let now = Instant::now();
        Self {
            cursor,
            started: now,
            checked: now,
            counted: Duration::ZERO,
            accepted: now,
        }
    }

    /// How long the step may still take.
    fn left(&self, step: Step, limit: Option<Duration>) -> Duration {
        match limit {
            Some(limit) => limit.saturating_sub(self.started.elapsed()),
            None => step.deadline().saturating_sub(self.counted),
        }
    }

    /// Notes that the step is still waiting for `why`, and stops it once its time is up. The time
    /// since the last call goes against the step's own deadline only if it `counts`.
    fn check(
        &mut self,
        step: Step,
        why: &str,
        counts: bool,
        refused: bool,
        limit: Option<Duration>,
    ) -> Result<(), Finding> {
        if counts {
            self.counted += self.checked.elapsed();
        }
        self.checked = Instant::now();
        if !refused {
            self.accepted = self.checked;
        }
        let overdue = self.left(step, limit).is_zero();
        if refused && (overdue || self.accepted.elapsed() > LOGIN_PATIENCE) {
            let evidence = format!(
                "The API server has refused the login for {}.",
                span(self.accepted.elapsed())
            );
            let next =
                "Log in again, or use the installer's kubeconfig, and run `replace-node resume`.";
            return Err(Finding::blocker(Code::LoginLost, evidence, next));
        }
        if overdue {
            let evidence = format!(
                "\"{}\" has not finished in {}: {why}",
                step.title(),
                span(self.started.elapsed())
            );
            let next = "Mend that if it is stuck, then run `replace-node resume`; --timeout allows longer.";
            return Err(Finding::blocker(Code::TimedOut, evidence, next));
        }
        Ok(())
    }
}

fn old_server(journal: &Journal, credentials: &Credentials) -> Result<Option<OldServer>, Finding> {
    let Some(Fence::Redfish(server)) = journal.plan.old.as_ref().map(|old| &old.fence) else {
        return Ok(None);
    };
    let lost = || {
        credentials_lost(
            "the old BMC's login",
            "--old-bmc-username and --old-bmc-password-file",
        )
    };
    let login = credentials.old.clone().ok_or_else(lost);
    let bmc = login.and_then(|login| {
        Bmc::new(&server.bmc, login, &server.trust).map_err(|error| error.finding(&server.bmc))
    });
    match bmc {
        Ok(bmc) => Ok(Some(OldServer::new(bmc, (**server).clone()))),
        // By then it is only watched.
        Err(_) if journal.passed(Step::Install) && journal.passed(Step::DeleteOld) => Ok(None),
        Err(finding) => Err(finding),
    }
}

impl Driver<'_> {
    pub(super) fn now(&self) -> Time {
        self.lease.store().0.now()
    }

    /// Drives the run to `goal`, renewing its lease all the while.
    pub(super) async fn drive(&self, goal: Goal) -> Result<(), Stop> {
        tokio::select! {
            result = self.ticks(goal) => result,
            lost = self.lease.keep_alive() => Err(Stop::Lost(lost)),
        }
    }

    async fn ticks(&self, goal: Goal) -> Result<(), Stop> {
        let store = self.lease.store();
        let cluster = &store.0;
        let etcd = EtcdAccess::new(cluster.clone(), self.options.etcd_direct);
        let waker = Waker::new(cluster, watched(&self.lease.stored().await.journal.plan));
        let (mut staged, mut attempt) = (None, None::<Attempt>);
        let mut clock = Clock::new(usize::MAX);
        loop {
            let journal = self.lease.stored().await.journal;
            let step = journal.step();
            if journal.state.over() {
                return Ok(());
            }
            if clock.cursor != journal.cursor {
                clock = Clock::new(journal.cursor);
                if goal == Goal::Finish {
                    (self.report)(Event::Started {
                        index: journal.cursor + 1,
                        of: journal.plan.steps.len(),
                        step,
                    });
                }
            }
            if staged.is_none()
                && let Ok(credentials) = store.credentials(&journal.plan).await
            {
                let server = if goal == Goal::Finish {
                    old_server(&journal, &credentials)?
                } else {
                    None
                };
                staged = Some((credentials, server));
            }
            let old_server = staged.as_ref().and_then(|(_, server)| server.as_ref());
            let (facts, seen) = observe(cluster, &etcd, old_server, &journal, goal).await?;
            let situation = Situation {
                journal: &journal,
                facts: &facts,
            };
            let since_action = attempt.as_ref().map_or(Duration::MAX, |a| a.at.elapsed());
            let mut pause = poll_interval(step, since_action);
            let why = match (facts.nodes.all(), &staged) {
                (Err(unknown), _) => {
                    pause = Duration::from_millis(500);
                    unknown.0
                }
                (Ok(_), None) => "the run's Secret cannot be read".into(),
                (Ok(_), Some((credentials, _))) => match next(situation, goal) {
                    Move::Blocked(finding) => return Err(finding.into()),
                    Move::Done(_) if goal == Goal::Abort => return Ok(()),
                    Move::Wait(why) => why,
                    Move::Act(permit)
                        if let Some(last) = attempt.as_ref().filter(|a| {
                            a.action == *permit.action() && !a.pause_left().is_zero()
                        }) =>
                    {
                        pause = pause.min(last.pause_left());
                        last.status()
                    }
                    chosen => match (
                        self.lease
                            .write(Some(&journal), |j| chosen.record(j, self.now()))
                            .await,
                        chosen,
                    ) {
                        (Err(error), _) if !error.is_transient() => return Err(Stop::Lost(error)),
                        (Err(error), _) => {
                            pause = Duration::from_millis(250);
                            format!("the journal cannot be written: {error}")
                        }
                        (Ok(_), Move::Act(permit))
                            if *permit.action() == Action::Group(GroupAction::WorkThrough) =>
                        {
                            let Some(why) = Box::pin(self.work_through(&journal)).await? else {
                                continue;
                            };
                            if self.lease.stored().await.journal.done != journal.done {
                                clock = Clock::new(journal.cursor);
                            }
                            why
                        }
                        (Ok(renewed), Move::Act(permit)) => {
                            let executor = Executor {
                                cluster,
                                etcd: &etcd,
                                old_server,
                                credentials,
                                options: self.options,
                            };
                            let left = clock.left(step, self.options.timeout);
                            self.act(
                                &executor,
                                &permit,
                                situation,
                                (seen, renewed, left),
                                &mut attempt,
                            )
                            .await?;
                            // A step that acts without end must run out of time too.
                            let why = attempt.as_ref().map(Attempt::status).unwrap_or_default();
                            clock.check(step, &why, true, false, self.options.timeout)?;
                            continue;
                        }
                        (Ok(_), Move::Done(evidence)) => {
                            let message = format!("{}: {evidence}", step.title());
                            (self.report)(Event::Done(evidence));
                            store
                                .announce(
                                    &self.lease.stored().await,
                                    "StepDone",
                                    &message,
                                    false,
                                    self.now(),
                                )
                                .await;
                            continue;
                        }
                        (Ok(_), Move::Record(_) | Move::Wait(_) | Move::Blocked(_)) => continue,
                    },
                },
            };
            let counts = facts.nodes.all().is_ok() && !in_grace_period(situation);
            clock.check(
                step,
                &why,
                counts,
                cluster.login_refused(),
                self.options.timeout,
            )?;
            (self.report)(Event::Waiting(why));
            waker.changed(pause).await;
        }
    }

    /// Stores `edit`, however long the API server takes to come back.
    pub(super) async fn record(&self, edit: impl Fn(&mut Journal)) -> Result<(), Stop> {
        while let Err(error) = self.lease.write(None, &edit).await {
            if !error.is_transient() {
                return Err(Stop::Lost(error));
            }
            (self.report)(Event::Waiting(error.to_string()));
            sleep(Duration::from_millis(500)).await;
        }
        Ok(())
    }

    /// Performs an action whose intent is on record, unless its permit has expired meanwhile.
    async fn act(
        &self,
        executor: &Executor<'_>,
        permit: &Permit,
        situation: Situation<'_>,
        (seen, renewed, left): (Moment, Moment, Duration),
        last: &mut Option<Attempt>,
    ) -> Result<(), Stop> {
        // Nobody takes over within a lease of the renewal, which leaves half of it to act in.
        if seen.age() > FACTS_EXPIRE || renewed.age() > self.lease.duration() / 2 {
            (self.report)(Event::Waiting(
                "the API server is slow; looking again before acting".into(),
            ));
            return Ok(());
        }
        let action = permit.action().clone();
        let tries = last
            .take()
            .filter(|last| last.action == action)
            .map_or(1, |last| last.tries + 1);
        if tries == 1 {
            (self.report)(Event::Acting(action.to_string()));
        }
        // Every action survives being cut off. A hook has a deadline of its own.
        let is_hook = matches!(action, Action::Group(GroupAction::Hook(..)));
        let limit = if is_hook {
            Duration::MAX
        } else {
            left.max(LAST_ACTION)
        };
        let performed = timeout(limit, executor.perform(permit, situation)).await;
        let error = match performed.unwrap_or_else(|_| {
            Err(Fault::Transient(
                "it was cut off at the step's deadline".into(),
            ))
        }) {
            Ok(note) => {
                // What was learned cannot be observed again, so it is worth waiting to store.
                if let Some(note) = note {
                    self.record(|journal| journal.note(note.clone(), self.now()))
                        .await?;
                }
                None
            }
            Err(Fault::Final(finding)) => return Err(finding.into()),
            Err(Fault::Rejected(why)) => {
                let next = "Grant the permission or mend the object, then run `replace-node resume`. If the plan is at fault, correct it with `replace-node resume --amend`.";
                return Err(Finding::blocker(
                    Code::WriteRejected,
                    format!("Could not {action}: {why}"),
                    next,
                )
                .into());
            }
            Err(Fault::Refused(code, why)) if tries >= REFUSALS_TOLERATED => {
                let evidence = format!("Could not {action}, in {tries} tries: {why}");
                return Err(Finding::blocker(
                    code,
                    evidence,
                    "Mend that, then run `replace-node resume`.",
                )
                .into());
            }
            Err(Fault::Refused(_, why) | Fault::Transient(why)) => Some(why),
        };
        *last = Some(Attempt {
            action,
            at: Instant::now(),
            tries,
            error,
        });
        Ok(())
    }
}
