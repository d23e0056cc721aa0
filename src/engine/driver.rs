//! Runs ticks until the run is over, blocked, out of time or lost to another holder.

use std::time::Duration;

use derive_more::From;
use tokio::time::{Instant, timeout};

use super::clock::{Attempt, Clock};
use super::fault::Fault;
use super::observe::Observer;
use super::old_server;
use super::options::Options;
use super::perform::Executor;
use super::reader::Reader;
use super::tick::{Move, next};
use crate::adapter::process::Moment;
use crate::adapter::retry;
use crate::domain::pod::eviction::{evictable, in_grace_period};
use crate::journal::{Lease, LeaseError, StoreError};
use crate::model::{Action, Code, Finding, Journal, Recovery, Situation, State, Step, Time};
use crate::run::permit::Permit;
use crate::run::{Goal, waits_on_server};

/// Older facts permit nothing.
pub(super) const FACTS_EXPIRE: Duration = Duration::from_secs(20);

const REFUSALS_TOLERATED: u32 = 5;
/// Each look at a BMC is a login.
const BMC_POLL: Duration = Duration::from_secs(1);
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
#[derive(Debug, From)]
pub enum Stop {
    #[from]
    Blocked(Finding),
    Lost(LeaseError),
}

pub struct Driver<'a> {
    pub lease: &'a Lease,
    pub options: &'a Options,
    pub report: &'a dyn Fn(Event),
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
        let reader = Reader::new(cluster, self.options.etcd_direct);
        let observer = Observer::new(reader, &self.lease.stored().await.journal.plan, goal);
        let (mut staged, mut attempt) = (None, None::<Attempt>);
        let (mut clock, mut was_allowed) = (Clock::new(usize::MAX), Default::default());
        loop {
            let journal = self.lease.stored().await.journal;
            let step = journal.step();
            if journal.state.over() || journal.state == State::Maintenance {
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
                    old_server::of(&journal, &credentials)?
                } else {
                    None
                };
                staged = Some((credentials, server));
            }
            let old_server = staged.as_ref().and_then(|(_, server)| server.as_ref());
            let (facts, seen) = observer.observe(&journal, old_server).await?;
            let situation = Situation::new(&journal, &facts);
            let allowed = evictable(&facts);
            if let Some(last) = &mut attempt {
                last.unblocked |=
                    matches!(last.action, Action::Evict(_)) && !allowed.is_subset(&was_allowed);
            }
            was_allowed = allowed;
            let mut pause = step.declared().poll;
            // etcd is asked more often just after it was told to act.
            if let Some(last) = attempt.as_ref().filter(|_| pause < Duration::from_secs(1)) {
                pause = (last.at.elapsed() / 5).clamp(pause / 10, pause);
            }
            let why = match (facts.nodes.all(), &staged) {
                (Err(unknown), _) => {
                    pause = Duration::from_millis(500);
                    unknown.0
                }
                (Ok(_), None) => "the run's Secret cannot be read".into(),
                (Ok(_), Some((credentials, _))) => match self
                    .unless_barred(next(situation, goal), &journal, goal)
                    .await
                {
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
                        (Ok(_), Move::Act(permit)) if *permit.action() == Action::WorkThrough => {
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
                                etcd: &observer.reader.etcd,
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
            if old_server.is_some() && waits_on_server(situation) {
                pause = pause.max(BMC_POLL);
            }
            observer.wait(&journal, facts, pause).await;
        }
    }

    /// A recovery may have begun while this process waited for the API. It takes its claims over
    /// those of every run, so a run asks before it acts or stops.
    async fn unless_barred(&self, chosen: Move, journal: &Journal, goal: Goal) -> Move {
        if !matches!(chosen, Move::Act(_) | Move::Blocked(_))
            || !journal.plan.cluster.version.is_openshift()
        {
            return chosen;
        }
        let ledger = match self.lease.store().ledger().await {
            Ok(ledger) => ledger,
            Err(StoreError::Unreadable(record)) => return Move::Blocked(record.finding(true)),
            Err(error) => return Move::Wait(format!("the ledger cannot be read: {error}")),
        };
        let bars = |recovery: &Recovery| match goal {
            Goal::Finish => recovery.bars(&journal.plan),
            Goal::Abort => recovery.bars_everything(),
        };
        match ledger.recovery().filter(|(_, recovery)| bars(recovery)) {
            Some((task, _)) => {
                Move::Wait(format!("waiting for run {} ({})", task.run, task.title()))
            }
            None => chosen,
        }
    }

    /// Stores `edit`. Without `--timeout`, it waits however long the API server takes to come back.
    pub async fn record(&self, edit: impl Fn(&mut Journal)) -> Result<(), Stop> {
        let write = async || self.lease.write(None, &edit).await.map(drop);
        let waiting = |why| (self.report)(Event::Waiting(why));
        retry(
            self.options.timeout.unwrap_or(Duration::MAX),
            LeaseError::is_transient,
            &waiting,
            write,
        )
        .await
        .map_err(Stop::Lost)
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
        let is_hook = matches!(action, Action::Hook(..));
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
                let next = "Grant the permission or correct the object, then run `replace-node resume`. If the plan is at fault, correct it with `replace-node resume --amend`.";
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
                    "Fix that, then run `replace-node resume`.",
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
            unblocked: false,
        });
        Ok(())
    }
}
