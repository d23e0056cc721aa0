//! Runs ticks until the run is over, blocked, out of time or lost to another holder.

use std::collections::BTreeMap;
use std::time::Duration;

use derive_more::From;
use futures::future::OptionFuture;
use tokio::time::timeout;

use super::fault::Fault;
use super::iso_server::IsoServer;
use super::observe::Observer;
use super::old_server;
use super::options::Options;
use super::pace::{Attempt, Clock, SLOW, is_fresh};
use super::perform::Executor;
use super::reader::Reader;
use super::tick::{Move, choose, moves};
use crate::adapter::retry;
use crate::domain::pod::eviction::{evictable, in_grace_period};
use crate::journal::{Lease, LeaseError, StoreError};
use crate::model::Note;
use crate::model::{Action, Finding, Journal, Recovery, Situation, State, Step, Time};
use crate::run::permit::Permit;
use crate::run::{Goal, waits_on_hardware, waits_on_server};

/// Each look at a BMC is a login.
const BMC_POLL: Duration = Duration::from_secs(1);
/// While a server boots, watches do the work. The poll only makes up for a lost event.
const HARDWARE_POLL: Duration = Duration::from_secs(20);
/// What an action gets that begins just before its step's deadline.
const LAST_ACTION: Duration = Duration::from_secs(2);

/// Progress, for whoever shows it.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Started {
        index: usize,
        of: usize,
        step: Step,
        deadline: Duration,
    },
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

/// Why a driver has returned with nothing in its way.
#[derive(PartialEq)]
pub enum Reached {
    Goal,
    /// The nodes of a batch are to get their own runs. After that, it is driven again.
    Nodes,
}

/// A step that is ready.
struct InProgress {
    clock: Clock,
    attempt: Option<Attempt<Action>>,
}

/// What a driver remembers between its ticks. None of it is needed to resume.
#[derive(Default)]
struct Memory {
    steps: BTreeMap<Step, InProgress>,
    /// The step that progress was last reported for.
    shown: Option<Step>,
}

impl Memory {
    /// Starts the clock of each step that has become ready.
    fn follow(&mut self, journal: &Journal, limit: Option<Duration>) {
        self.steps
            .retain(|step, _| journal.ready().any(|ready| ready == *step));
        for step in journal.ready() {
            self.steps.entry(step).or_insert_with(|| InProgress {
                clock: Clock::new(step.title(), step.declared().deadline, limit),
                attempt: None,
            });
        }
    }

    fn attempts(&mut self) -> impl Iterator<Item = &mut Attempt<Action>> {
        self.steps.values_mut().flat_map(|own| &mut own.attempt)
    }

    /// How long to wait for an event before the next tick.
    fn poll(&self) -> Duration {
        let poll = |(step, own): (&Step, &InProgress)| match (step.declared().poll, &own.attempt) {
            // etcd is asked more often just after it was told to act.
            (poll, Some(last)) if poll < Duration::from_secs(1) => {
                (last.at.elapsed() / 5).clamp(poll / 10, poll)
            }
            (poll, _) => poll,
        };
        self.steps.iter().map(poll).min().unwrap_or_default()
    }

    /// Turns an action that was tried a moment ago into a wait, so that other steps get their turn.
    fn paced(&mut self, chosen: Move, pause: &mut Duration) -> Move {
        if let Move::Act(permit) = &chosen
            && let Some(last) = self
                .attempts()
                .find(|last| last.holds_back(permit.action()))
        {
            *pause = last.pause_left().min(*pause);
            return Move::Wait(last.status());
        }
        chosen
    }
}

pub struct Driver<'a> {
    pub lease: &'a Lease,
    pub options: &'a Options,
    pub report: &'a dyn Fn(Event),
}

impl Driver<'_> {
    pub fn now(&self) -> Time {
        self.lease.store().0.now()
    }

    /// Drives the run to `goal`, renewing its lease all the while.
    pub(super) async fn drive(&self, goal: Goal) -> Result<Reached, Stop> {
        tokio::select! {
            result = self.ticks(goal) => result,
            lost = self.lease.keep_alive() => Err(Stop::Lost(lost)),
        }
    }

    fn show(&self, memory: &mut Memory, journal: &Journal, step: Step, goal: Goal) {
        if memory.shown.replace(step) != Some(step) && goal == Goal::Finish {
            let steps = &journal.plan.steps;
            (self.report)(Event::Started {
                index: steps.number(step),
                of: steps.count(),
                step,
                deadline: self.options.timeout.unwrap_or(step.declared().deadline),
            });
        }
    }

    async fn ticks(&self, goal: Goal) -> Result<Reached, Stop> {
        let store = self.lease.store();
        let cluster = &store.0;
        let observer = {
            let plan = self.lease.stored().await.journal.plan;
            Observer::new(
                Reader::new(cluster, self.options.etcd_direct, plan.scope()),
                &plan,
                goal,
            )
        };
        let (mut staged, mut memory, mut was_allowed) =
            (None, Memory::default(), Default::default());
        let mut iso_server = None;
        loop {
            let journal = self.lease.stored().await.journal;
            if journal.state.over() || journal.state == State::Maintenance {
                return Ok(Reached::Goal);
            }
            memory.follow(&journal, self.options.timeout);
            if memory
                .shown
                .is_none_or(|step| !memory.steps.contains_key(&step))
            {
                self.show(&mut memory, &journal, journal.step(), goal);
            }
            if staged.is_none()
                && let Ok(credentials) = store.credentials(&journal.plan).await
            {
                let server = match goal {
                    Goal::Finish => old_server::of(&journal, &credentials)?,
                    Goal::Abort => None,
                };
                iso_server = match IsoServer::of(&journal, &credentials) {
                    // An abort then keeps the hold, as for a BMC that does not answer.
                    Err(_) if goal == Goal::Abort => None,
                    server => server?,
                };
                staged = Some((credentials, server));
            }
            let old_server = staged.as_ref().and_then(|(_, server)| server.as_ref());
            if let Some(server) = iso_server
                .as_ref()
                .filter(|_| !journal.may_have_iso_inserted())
            {
                server.unpublish();
            }
            iso_server.take_if(|_| journal.new_server_is_installed());
            let unserved = match iso_server.as_ref().filter(|_| goal == Goal::Finish) {
                Some(server) => self.serve(server, &journal).await?,
                None => None,
            };
            let (facts, seen) = observer
                .observe(&journal, (old_server, iso_server.as_ref()))
                .await?;
            let situation = Situation::new(&journal, &facts);
            if let Ok(etcd) = situation.etcd() {
                let healthy = etcd
                    .members
                    .iter()
                    .filter(|member| member.healthy_voter())
                    .count();
                self.lease.sightings.lock().count_voters(facts.now, healthy);
            }
            let allowed = evictable(&facts);
            for last in memory.attempts() {
                last.unblocked |=
                    matches!(last.action, Action::Evict(_)) && !allowed.is_subset(&was_allowed);
            }
            was_allowed = allowed;

            let mut pause = memory.poll();
            let chosen = match (facts.nodes.all(), &staged) {
                (Err(unknown), _) => {
                    pause = Duration::from_millis(500);
                    Move::Wait(unknown.0)
                }
                (Ok(_), None) => Move::Wait("the run's Secret cannot be read".into()),
                (Ok(_), Some(_)) if let Some(first) = unserved => first,
                (Ok(_), Some(_)) => {
                    let chosen =
                        choose(moves(situation, goal).map(|own| memory.paced(own, &mut pause)));
                    self.unless_barred(chosen, &journal, goal).await
                }
            };
            let record = |journal: &mut Journal| chosen.record(journal, self.now());
            let why = match &chosen {
                Move::Blocked(finding) => return Err(finding.clone().into()),
                Move::Done(..) if goal == Goal::Abort => return Ok(Reached::Goal),
                Move::Delegate => return Ok(Reached::Nodes),
                Move::Wait(why) => why.clone(),
                Move::Done(..) | Move::Record(_) | Move::Act(_) => {
                    self.lease.sightings.lock().waiting = None;
                    match self.lease.write(Some(&journal), record).await {
                        Err(error) if !error.is_transient() => return Err(Stop::Lost(error)),
                        Err(error) => {
                            pause = Duration::from_millis(250);
                            format!("the journal cannot be written: {error}")
                        }
                        Ok(renewed) => {
                            if let Move::Done(step, evidence) = &chosen {
                                self.show(&mut memory, &journal, *step, goal);
                                self.announce_step(*step, evidence).await;
                            }
                            if let (Move::Act(permit), Some((credentials, _))) = (&chosen, &staged)
                            {
                                self.show(&mut memory, &journal, permit.step(), goal);
                                let executor = Executor {
                                    cluster,
                                    etcd: &observer.reader.etcd,
                                    old_server,
                                    iso_server: iso_server.as_ref(),
                                    credentials,
                                    options: self.options,
                                };
                                // Nobody takes over within a lease of the renewal, which leaves half of it to act in.
                                let is_in_time =
                                    is_fresh(seen) && renewed.age() <= self.lease.duration() / 2;
                                if let Some(own) = memory.steps.get_mut(&permit.step()) {
                                    match is_in_time {
                                        true => self.act(&executor, permit, situation, own).await?,
                                        false => (self.report)(Event::Waiting(SLOW.into())),
                                    }
                                    // A step that acts without end must run out of time too.
                                    let why =
                                        own.attempt.as_ref().map_or(SLOW.into(), Attempt::status);
                                    own.clock.check(&why, true, false)?;
                                }
                            }
                            continue;
                        }
                    }
                }
            };
            let counts = facts.nodes.all().is_ok() && !in_grace_period(situation);
            for own in memory.steps.values_mut() {
                own.clock.check(&why, counts, cluster.login_refused())?;
            }
            self.lease.sightings.lock().wait_for(&why);
            (self.report)(Event::Waiting(why));
            if old_server.is_some() && waits_on_server(situation) {
                pause = pause.max(BMC_POLL);
            }
            if waits_on_hardware(situation)
                && facts.nodes.all().is_ok()
                && memory.attempts().all(|last| last.error.is_none())
            {
                pause = memory
                    .steps
                    .values()
                    .map(|own| own.clock.left())
                    .fold(HARDWARE_POLL, Duration::min);
            }
            tokio::select! {
                () = observer.wait(&journal, facts, pause) => {}
                Some(()) = OptionFuture::from(iso_server.as_ref().map(IsoServer::news)) => {}
            }
        }
    }

    /// The ISO is made before any step, so that a fault in it stops a run that has changed nothing.
    /// Gives the move that has to come first, if there is one.
    async fn serve(&self, server: &IsoServer, journal: &Journal) -> Result<Option<Move>, Finding> {
        Ok(match server.serve(&self.lease.store().0, journal).await {
            Ok(()) => server
                .unrecorded_address(journal)
                .map(|done| Move::Record(Note::Done(done))),
            Err(fault) => Some(Move::Wait(fault.tolerated("make the ISO", false)?)),
        })
    }

    async fn announce_step(&self, step: Step, evidence: &str) {
        (self.report)(Event::Done(evidence.into()));
        let (stored, message) = (
            self.lease.stored().await,
            format!("{}: {evidence}", step.title()),
        );
        self.lease
            .store()
            .announce(&stored, "StepDone", &message, false, self.now())
            .await;
    }

    /// A recovery may have begun while this process waited for the API. It takes its claims over
    /// those of every run, so a run asks before it acts or stops.
    async fn unless_barred(&self, chosen: Move, journal: &Journal, goal: Goal) -> Move {
        if !matches!(chosen, Move::Act(_) | Move::Blocked(_) | Move::Delegate)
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

    /// Performs an action whose intent is on record.
    async fn act(
        &self,
        executor: &Executor<'_>,
        permit: &Permit,
        situation: Situation<'_>,
        own: &mut InProgress,
    ) -> Result<(), Stop> {
        let action = permit.action();
        if own
            .attempt
            .as_ref()
            .is_none_or(|last| last.action != *action)
        {
            (self.report)(Event::Acting(action.to_string()));
        }
        // Every action survives being cut off. A hook has a deadline of its own.
        let limit = match action {
            Action::Hook(..) => Duration::MAX,
            _ => own.clock.left().max(LAST_ACTION),
        };
        let situation = Situation {
            step: permit.step(),
            ..situation
        };
        let fault = match timeout(limit, executor.perform(permit, situation)).await {
            Ok(Ok(None)) => None,
            // What was learned cannot be observed again, so it is worth waiting to store.
            Ok(Ok(Some(note))) => self
                .record(|journal| journal.note(note.clone(), self.now()))
                .await
                .map(|()| None)?,
            Ok(Err(fault)) => Some(fault),
            Err(_) => Some(Fault::Transient(
                "it was cut off at the step's deadline".into(),
            )),
        };
        own.attempt = Some(Attempt::after(own.attempt.as_ref(), action.clone(), fault)?);
        Ok(())
    }
}
