//! Numbers for worlds, journals and moves, so that a state is small and the product is asked
//! each question once.

use std::rc::Rc;

use super::controllers::Turn;
use super::fixture::{Run, holder};
use super::parts::NOW;
use super::scene::Scene;
use super::world::{Harm, World};
use super::{faults, sight};
use crate::engine::{Move, next};
use crate::model::{Done, Facts, Journal, Note, Reads, Situation, State};
use crate::run::Goal;

/// The standard hasher is slow in a debug build.
pub type Map<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;
pub type WorldId = usize;
pub type JournalId = usize;
pub type ChoiceId = usize;
pub type Edges = Rc<[(&'static str, Result<WorldId, Harm>)]>;
type Performed = Result<(WorldId, Option<ChoiceId>), Harm>;
pub type Choices = Rc<[(&'static str, ChoiceId)]>;

/// A move, and the journal that has to be stored for it.
pub struct Choice {
    pub chosen: Move,
    pub journal: JournalId,
}

struct Known {
    world: World,
    facts: Option<Facts>,
    turns: Option<Edges>,
    faults: Option<Edges>,
}

/// Moves that differ only in their words lead to the same states.
fn alike(a: &Move, b: &Move) -> bool {
    match (a, b) {
        (Move::Act(a), Move::Act(b)) => a.action() == b.action(),
        (Move::Done(a, _), Move::Done(b, _)) => a == b,
        _ => a == b,
    }
}

pub struct Tables {
    pub scene: Scene,
    worlds: Vec<Known>,
    world_ids: Map<World, WorldId>,
    pub journals: Vec<Journal>,
    journal_ids: Map<String, JournalId>,
    pub choices: Vec<Choice>,
    choices_of: Vec<Vec<ChoiceId>>,
    decided: Map<(WorldId, JournalId, bool), ChoiceId>,
    misread: Map<(WorldId, JournalId, bool), Choices>,
    performed: Map<(WorldId, ChoiceId), Performed>,
    handed_over: Map<(JournalId, u8), JournalId>,
}

impl Tables {
    /// The run's own world and journal get the number 0.
    pub fn new(run: Run) -> Self {
        let mut tables = Self {
            scene: run.scene,
            worlds: Vec::new(),
            world_ids: Map::default(),
            journals: Vec::new(),
            journal_ids: Map::default(),
            choices: Vec::new(),
            choices_of: Vec::new(),
            decided: Map::default(),
            misread: Map::default(),
            performed: Map::default(),
            handed_over: Map::default(),
        };
        tables.world_id(run.world);
        tables.journal_id(run.journal);
        tables
    }

    pub fn world(&self, id: WorldId) -> &World {
        &self.worlds[id].world
    }

    pub fn world_id(&mut self, world: World) -> WorldId {
        *self.world_ids.entry(world).or_insert_with(|| {
            self.worlds.push(Known {
                world,
                facts: None,
                turns: None,
                faults: None,
            });
            self.worlds.len() - 1
        })
    }

    /// No decision depends on the history or the counters, so they are left out.
    fn journal_id(&mut self, mut journal: Journal) -> JournalId {
        (journal.entries, journal.beat, journal.epoch) = (Vec::new(), 0, 0);
        // The clock stands still, but Rook asks Ceph again sooner or later.
        for done in &mut journal.done {
            if let Done::CephHealthy(time) = done {
                time.0 = NOW.0 - 1;
            }
        }
        *self
            .journal_ids
            .entry(format!("{journal:?}"))
            .or_insert_with(|| {
                self.journals.push(journal);
                self.choices_of.push(Vec::new());
                self.journals.len() - 1
            })
    }

    fn choice_id(&mut self, basis: JournalId, chosen: Move) -> ChoiceId {
        let mut known = self.choices_of[basis].iter();
        if let Some(id) = known.find(|id| alike(&self.choices[**id].chosen, &chosen)) {
            return *id;
        }
        let journal = if matches!(chosen, Move::Wait(_) | Move::Blocked(_)) {
            basis
        } else {
            let mut journal = self.journals[basis].clone();
            chosen.record(&mut journal, NOW);
            self.journal_id(journal)
        };
        self.choices.push(Choice { chosen, journal });
        self.choices_of[basis].push(self.choices.len() - 1);
        self.choices.len() - 1
    }

    fn edges(&mut self, turns: Vec<Turn>) -> Edges {
        turns
            .into_iter()
            .map(|(name, to)| (name, to.map(|world| self.world_id(world))))
            .collect()
    }

    pub fn turns(&mut self, id: WorldId) -> Edges {
        if self.worlds[id].turns.is_none() {
            self.worlds[id].turns = Some(self.edges(self.world(id).turns(self.scene.setup)));
        }
        self.worlds[id].turns.clone().unwrap()
    }

    pub fn faults(&mut self, id: WorldId) -> Edges {
        if self.worlds[id].faults.is_none() {
            self.worlds[id].faults =
                Some(self.edges(faults::strike(self.world(id), self.scene.setup)));
        }
        self.worlds[id].faults.clone().unwrap()
    }

    /// Lends `ask` the facts that the observer would read.
    fn observe<T>(
        &mut self,
        (world, journal, goal): (WorldId, JournalId, Goal),
        ask: impl FnOnce(&dyn Fn(&Facts) -> Move, &mut Facts, &Reads) -> T,
    ) -> T {
        let (known, journal) = (&mut self.worlds[world], &self.journals[journal]);
        let all = known
            .facts
            .get_or_insert_with(|| self.scene.facts(&known.world));
        // The driver decides nothing while the API server is silent.
        let decide = |facts: &Facts| match facts.nodes.all() {
            Ok(_) => next(Situation::new(journal, facts), goal),
            Err(_) => Move::Wait("the API server does not answer".into()),
        };
        sight::show(journal, goal, all, |seen, reads| ask(&decide, seen, reads))
    }

    pub fn decide(&mut self, world: WorldId, journal: JournalId, goal: Goal) -> ChoiceId {
        let key = (world, journal, goal == Goal::Abort);
        if let Some(id) = self.decided.get(&key) {
            return *id;
        }
        let chosen = self.observe((world, journal, goal), |decide, facts, _| decide(facts));
        let id = self.choice_id(journal, chosen);
        self.decided.insert(key, id);
        id
    }

    /// The moves other than waiting that one failed read, or a slow tick, leads to.
    pub fn misread(&mut self, world: WorldId, journal: JournalId, goal: Goal) -> Choices {
        let key = (world, journal, goal == Goal::Abort);
        if let Some(choices) = self.misread.get(&key) {
            return choices.clone();
        }
        let waits = |done: &Done| matches!(done, Done::Waiting(..));
        let is_cached =
            self.world(world).etcd.trusts_old && self.journals[journal].done.iter().any(waits);
        let moves = self.observe((world, journal, goal), |decide, facts, reads| {
            let (mut moves, mut unknown) = (Vec::new(), Facts::default());
            for read in reads {
                facts.swap(*read, &mut unknown);
                moves.push(("FAULT: one fact is Unknown", decide(facts)));
                facts.swap(*read, &mut unknown);
            }
            // The etcd operator's cache does not last that long.
            if !is_cached {
                facts.now.0 += 90;
                moves.push((
                    "FAULT: the controllers have been idle for 90 s",
                    decide(facts),
                ));
            }
            moves
        });
        let plain = self.decide(world, journal, goal);
        let choices: Choices = (moves.into_iter())
            .filter(|(_, chosen)| !matches!(chosen, Move::Wait(_)))
            .map(|(name, chosen)| (name, self.choice_id(journal, chosen)))
            .filter(|(_, id)| *id != plain)
            .collect();
        self.misread.insert(key, choices.clone());
        choices
    }

    /// The world after an action, and the write that stores what the action learned.
    pub fn perform(&mut self, world: WorldId, choice: ChoiceId) -> Performed {
        if let Some(result) = self.performed.get(&(world, choice)) {
            return *result;
        }
        let Choice { chosen, journal } = &self.choices[choice];
        let journal = *journal;
        let result = self.scene.perform(self.world(world), chosen).map(
            |(after, note): (_, Option<Note>)| {
                (
                    self.world_id(after),
                    note.map(|note| self.choice_id(journal, Move::Record(note))),
                )
            },
        );
        self.performed.insert((world, choice), result);
        result
    }

    /// The journal once its holder has let go in `state`, or a new one has taken it (`Running`).
    pub fn hand_over(&mut self, from: JournalId, state: State) -> JournalId {
        if let Some(id) = self.handed_over.get(&(from, state as u8)) {
            return *id;
        }
        let mut journal = self.journals[from].clone();
        if state == State::Running {
            if journal.state == State::Maintenance {
                journal.note(Note::Done(Done::Maintenance), NOW);
            }
            journal.take_over(holder(), NOW);
        } else {
            journal.let_go(state, "asked to", NOW);
        }
        let id = self.journal_id(journal);
        self.handed_over.insert((from, state as u8), id);
        id
    }
}
