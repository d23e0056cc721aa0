//! Breadth-first search over the world, the journal and the drivers.
//!
//! States are visited by the number of faults that it takes to reach them. One that fewer faults
//! reach has more of them to spend, so the count is no part of a state.

use std::collections::{HashSet, VecDeque};
use std::fmt;

use super::advice::{self, Command};
use super::effects::FOREIGN;
use super::fixture::Fixture;
use super::setup::Setup;
use super::state::{Driver, Stage, State, Window};
use super::tables::{ChoiceId, Map, Tables};
use super::world::Harm;
use super::{faults, verdict};
use crate::engine::Move;
use crate::model::{Action, State as RunState};
use crate::run::Goal;
use crate::service::may_abort;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Swap {
    /// A swap that would fail now will always fail and changes nothing, so it fails at once.
    FailsAtOnce,
    /// A driver that has lost the run may try its swap at any later time.
    FailsLate,
    /// The mutation: every write of the journal goes through.
    Unchecked,
}

#[derive(Clone, Copy)]
struct Label(&'static str, Option<ChoiceId>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cost {
    /// It happens sooner or later.
    Progress,
    /// It may never happen.
    Luck,
    Fault,
}

#[derive(Debug, Default)]
pub struct Report {
    pub states: usize,
    pub successes: usize,
    pub aborts: usize,
    pub stops: usize,
    /// Harm done by an action that a fault overtook.
    pub overtaken: usize,
}

pub struct Violation {
    pub what: String,
    trace: Vec<String>,
}

impl fmt::Debug for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, after:\n  {}", self.what, self.trace.join("\n  "))
    }
}

struct Search {
    tables: Tables,
    swap: Swap,
    states: Vec<State>,
    ids: Map<State, usize>,
    parents: Vec<Option<(usize, Label)>>,
    /// For each state, those that reach it by progress alone.
    sources: Vec<Vec<usize>>,
    ends: Vec<usize>,
    queue: VecDeque<usize>,
    after_fault: Vec<(usize, Label, State)>,
    /// The decisions to stop whose advice has been checked.
    advised: HashSet<ChoiceId>,
    current: usize,
    may_fail: bool,
    report: Report,
}

impl Search {
    fn violation(&self, at: usize, last: Option<Label>, what: impl Into<String>) -> Violation {
        let path = std::iter::successors(self.parents[at], |(parent, _)| self.parents[*parent]);
        let labels = last.into_iter().chain(path.map(|(_, label)| label));
        let describe = |Label(name, choice)| match choice.map(|id: usize| &self.tables.choices[id])
        {
            None => name.to_string(),
            Some(choice) => match &choice.chosen {
                Move::Act(permit) => format!("{name}: {}", permit.action()),
                Move::Done(..) => format!(
                    "{name}: on to {:?}",
                    self.tables.journals[choice.journal].step()
                ),
                other => format!("{name}: {other:?}"),
            },
        };
        let mut trace: Vec<_> = labels.map(describe).collect();
        trace.reverse();
        Violation {
            what: what.into(),
            trace,
        }
    }

    fn harm(&self, label: Label, harm: Harm) -> Violation {
        self.violation(self.current, Some(label), harm)
    }

    fn visit(&mut self, parent: Option<(usize, Label)>, state: State) -> usize {
        *self.ids.entry(state).or_insert_with(|| {
            self.queue.push_back(self.states.len());
            self.states.push(state);
            self.parents.push(parent);
            self.sources.push(Vec::new());
            self.states.len() - 1
        })
    }

    fn edge(&mut self, cost: Cost, label: Label, to: State) {
        if cost != Cost::Fault {
            let id = self.visit(Some((self.current, label)), to);
            if cost == Cost::Progress {
                self.sources[id].push(self.current);
            }
        } else if self.may_fail {
            self.after_fault.push((self.current, label, to));
        }
    }

    /// Goes on from a decision. To resume a blocked run is to decide again, so it keeps its driver.
    fn decided(
        &mut self,
        state: State,
        who: usize,
        (cost, name): (Cost, &'static str),
        choice: ChoiceId,
    ) -> Result<(), Violation> {
        let (label, world) = (Label(name, Some(choice)), *self.tables.world(state.world));
        let outdated = state.drivers[who].is_some_and(|driver| driver.outdated);
        let setup = self.tables.scene.setup;
        let explained = match &self.tables.choices[choice].chosen {
            // Only the holder's verdict counts.
            Move::Blocked(_) | Move::Wait(_) if outdated => false,
            // That mutation has to show harm; a needless stop would be too easy.
            Move::Blocked(_) if self.swap == Swap::Unchecked => true,
            Move::Blocked(finding) if !verdict::explains_block(&world, setup, finding.code) => {
                return Err(self.harm(label, "the run is blocked, and no fault explains it"));
            }
            Move::Blocked(finding) => {
                if self.advised.insert(choice) {
                    let journal = &self.tables.journals[self.tables.choices[choice].journal];
                    advice::check(journal, Some(finding)).map_err(|harm| self.harm(label, harm))?;
                }
                true
            }
            Move::Wait(_) => verdict::explains_wait(&world),
            chosen => {
                let journal = &self.tables.journals[self.tables.choices[choice].journal];
                let may_commit = journal
                    .finished
                    .iter()
                    .copied()
                    .chain(journal.ready())
                    .any(|step| step.declared().irreversible);
                if journal.committed && !may_commit {
                    return Err(self.harm(
                        label,
                        "the run is committed before any step that its plan calls irreversible",
                    ));
                }
                let backup = matches!(chosen, Move::Act(permit) if matches!(permit.action(), Action::Backup(_)));
                self.edge(
                    cost,
                    label,
                    state.with(who, Stage::Storing(choice, Window::Open)),
                );
                backup && world.trouble.backup_disk_full
            }
        };
        if explained && cost == Cost::Progress && self.tables.turns(state.world).is_empty() {
            self.report.stops += 1;
            self.ends.push(self.current);
        }
        Ok(())
    }

    fn observe(&mut self, state: State, who: usize, driver: Driver) -> Result<(), Violation> {
        let choice = self
            .tables
            .decide(state.world, driver.journal, driver.goal());
        self.decided(state, who, (Cost::Progress, "decide"), choice)?;
        if self.may_fail {
            for (name, choice) in self
                .tables
                .misread(state.world, driver.journal, driver.goal())
                .iter()
            {
                self.decided(state, who, (Cost::Fault, name), *choice)?;
            }
        }
        Ok(())
    }

    fn store(
        &mut self,
        mut state: State,
        who: usize,
        driver: Driver,
        (choice, window): (ChoiceId, Window),
    ) -> Result<(), Violation> {
        let (label, again) = (
            Label("store", Some(choice)),
            state.with(who, Stage::Observing),
        );
        let (world, setup) = (*self.tables.world(state.world), self.tables.scene.setup);
        if !world.quorum(setup) {
            self.edge(
                Cost::Progress,
                Label("the journal cannot be written", None),
                again,
            );
            return Ok(());
        }
        if driver.outdated && self.swap != Swap::Unchecked {
            state.drivers[who] = None;
            self.edge(
                Cost::Progress,
                Label("the swap fails, and that driver stops", None),
                state,
            );
            return Ok(());
        }
        let mut journal = self.tables.choices[choice].journal;
        let mut stage = Stage::Observing;
        match self.tables.choices[choice].chosen {
            Move::Act(_) | Move::Delegate => stage = Stage::Acting(choice, window),
            Move::Done(..) if driver.aborting => {
                let committed = self.tables.journals[driver.journal].committed;
                let left = if committed {
                    RunState::Suspended
                } else {
                    RunState::Aborted
                };
                journal = self.tables.hand_over(driver.journal, left);
            }
            _ => {}
        }
        let mut stored = state.stored(who, journal).with(who, Stage::Observing);
        let written = &self.tables.journals[journal];
        // With no Machine to ask, the etcd operator adds an old server that has come back just now.
        let is_overtaken =
            window == Window::Overtaken && setup.no_metal3 && world.etcd.rejoined.is_some();
        if written.state.over() && !is_overtaken {
            verdict::closed(written, &world, setup).map_err(|harm| self.harm(label, harm))?;
        }
        if written.state != RunState::Running {
            stored.drivers[who] = None;
        }
        self.edge(Cost::Progress, label, stored.with(who, stage));
        self.edge(
            Cost::Fault,
            Label("FAULT: the write is lost", Some(choice)),
            again,
        );
        self.edge(
            Cost::Fault,
            Label("FAULT: stored, but the reply is lost", Some(choice)),
            stored,
        );
        Ok(())
    }

    fn act(
        &mut self,
        state: State,
        who: usize,
        (choice, window): (ChoiceId, Window),
    ) -> Result<(), Violation> {
        let (label, again) = (
            Label("perform", Some(choice)),
            state.with(who, Stage::Observing),
        );
        if window == Window::Expired {
            self.edge(Cost::Progress, Label("the permit has expired", None), again);
            return Ok(());
        }
        self.edge(
            Cost::Fault,
            Label("FAULT: the request is lost", Some(choice)),
            again,
        );
        match self.tables.perform(state.world, choice) {
            Ok((world, note)) => {
                let done = State { world, ..again };
                let stage =
                    note.map_or(Stage::Observing, |note| Stage::Storing(note, Window::Open));
                self.edge(Cost::Progress, label, done.with(who, stage));
                self.edge(
                    Cost::Fault,
                    Label("FAULT: performed, but the reply is lost", Some(choice)),
                    done,
                );
            }
            // A UID precondition holds at the moment of the write, so nothing excuses that one.
            Err(harm) if window == Window::Overtaken && harm != FOREIGN => {
                self.report.overtaken += 1;
                self.ends.push(self.current);
            }
            Err(harm) => return Err(self.harm(label, harm)),
        }
        Ok(())
    }

    /// A new process takes the run, a whole lease after the last write of the one before.
    fn take_over(
        &mut self,
        state: State,
        (cost, name): (Cost, &'static str),
        aborting: bool,
        survives: bool,
    ) {
        let journal = self.tables.hand_over(state.journal, RunState::Running);
        let [latest, earlier] = state.windows(Window::Expired).drivers;
        let other = latest
            .filter(|_| survives && self.swap != Swap::FailsAtOnce)
            .or(earlier);
        let drivers = [Some(Driver::new(journal, aborting)), other];
        self.edge(
            cost,
            Label(name, None),
            State { drivers, ..state }.stored(0, journal),
        );
    }

    fn expand(&mut self) -> Result<(), Violation> {
        let state = self.states[self.current];
        let run = self.tables.journals[state.journal].state;
        if run.over() {
            let aborted = run == RunState::Aborted;
            self.report.aborts += usize::from(aborted);
            self.report.successes += usize::from(!aborted);
            self.ends.push(self.current);
            if state.drivers == [None, None] {
                return Ok(());
            }
        }
        for (who, driver) in state.drivers.into_iter().enumerate() {
            let Some(driver) = driver else { continue };
            match driver.stage {
                Stage::Observing => self.observe(state, who, driver)?,
                Stage::Storing(choice, window) => {
                    self.store(state, who, driver, (choice, window))?
                }
                Stage::Acting(choice, window) => self.act(state, who, (choice, window))?,
            }
        }
        for (name, to) in self.tables.turns(state.world).iter() {
            let world = to.map_err(|harm| self.harm(Label(name, None), harm))?;
            self.edge(Cost::Progress, Label(name, None), State { world, ..state });
        }
        if let Some(repaired) = faults::repair(self.tables.world(state.world)) {
            let world = self.tables.world_id(repaired);
            self.edge(
                Cost::Luck,
                Label("the second master or rack comes back", None),
                State { world, ..state },
            );
        }
        // Only the command that `status` prints leads on from here.
        if matches!(run, RunState::Suspended | RunState::Maintenance) {
            let printed = advice::check(&self.tables.journals[state.journal], None);
            match printed.map_err(|harm| self.harm(Label("status", None), harm))? {
                Command::Resume => self.take_over(state, (Cost::Progress, "resume"), false, false),
                Command::Done => {
                    self.take_over(state, (Cost::Progress, "maintain --done"), false, false)
                }
                _ => {}
            }
        }
        if !self.may_fail || run.over() {
            return Ok(());
        }
        for (name, to) in self.tables.faults(state.world).iter() {
            let world = to.map_err(|harm| self.harm(Label(name, None), harm))?;
            self.edge(
                Cost::Fault,
                Label(name, None),
                State {
                    world,
                    ..state.windows(Window::Overtaken)
                },
            );
        }
        self.take_over(
            state,
            (
                Cost::Fault,
                "FAULT: the driver crashes, and another resumes",
            ),
            false,
            false,
        );
        self.take_over(
            state,
            (
                Cost::Fault,
                "FAULT: the driver stalls, and another takes over",
            ),
            false,
            true,
        );
        if may_abort(&self.tables.journals[state.journal], false).is_ok() {
            self.take_over(
                state,
                (
                    Cost::Fault,
                    "FAULT: the driver is stopped, and another aborts",
                ),
                true,
                false,
            );
        }
        Ok(())
    }

    /// Every state must have a way to an end that needs neither luck nor a fault.
    fn all_can_end(&mut self) -> Result<(), Violation> {
        let mut can_end = vec![false; self.states.len()];
        let mut reached = self.ends.clone();
        while let Some(id) = reached.pop() {
            if !std::mem::replace(&mut can_end[id], true) {
                reached.extend(&self.sources[id]);
            }
        }
        let Some(first) = can_end.iter().position(|can| !can) else {
            return Ok(());
        };
        // Follow it to where it comes to rest, which says more than where it went astray.
        let mut at = first;
        while let Some(later) =
            (at + 1..self.states.len()).find(|id| self.sources[*id].contains(&at))
        {
            at = later;
        }
        let state = self.states[at];
        let choice = self.tables.decide(state.world, state.journal, Goal::Finish);
        Err(self.violation(
            at,
            Some(Label("for ever", Some(choice))),
            "the run can never end, and no fault explains it",
        ))
    }
}

/// Explores every path from `setup` that has at most `faults` faults.
pub fn explore(setup: Setup, faults: usize, swap: Swap) -> Result<Report, Violation> {
    let mut search = Search {
        tables: Tables::new(Fixture::new(setup).start()),
        swap,
        states: Vec::new(),
        ids: Map::default(),
        parents: Vec::new(),
        sources: Vec::new(),
        ends: Vec::new(),
        queue: VecDeque::new(),
        after_fault: Vec::new(),
        advised: HashSet::new(),
        current: 0,
        may_fail: true,
        report: Report::default(),
    };
    search.visit(
        None,
        State {
            world: 0,
            journal: 0,
            drivers: [Some(Driver::new(0, false)), None],
        },
    );
    for left in (0..=faults).rev() {
        search.may_fail = left > 0;
        for (parent, label, state) in std::mem::take(&mut search.after_fault) {
            search.visit(Some((parent, label)), state);
        }
        while let Some(id) = search.queue.pop_front() {
            search.current = id;
            search.expand()?;
        }
        search.all_can_end()?;
    }
    Ok(Report {
        states: search.states.len(),
        ..search.report
    })
}
