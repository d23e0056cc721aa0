//! The pure half of a tick: from a journal and facts to at most one move.

use crate::model::{Finding, Journal, Note, Pending, Situation, Step, Time};
use crate::run::permit::{Permit, permit};
use crate::run::{self, Goal};

#[derive(Clone, Debug, PartialEq)]
pub enum Move {
    Wait(String),
    Blocked(Finding),
    /// The step is done, or the abort is.
    Done(Step, String),
    Record(Note),
    Act(Permit),
    /// Each node of the batch gets a run of its own.
    Delegate,
}

/// What each step that is ready would do. An abort has one move, whatever the steps.
pub fn moves(situation: Situation<'_>, goal: Goal) -> impl Iterator<Item = Move> {
    let count = if goal == Goal::Abort { 1 } else { usize::MAX };
    situation
        .each_ready()
        .take(count)
        .map(move |s| move_of_step(s, goal))
}

/// The first move that gets a step further. A step that is blocked holds back those after it, and
/// stops the run once those before it have finished.
pub fn choose(moves: impl Iterator<Item = Move>) -> Move {
    let mut waits = Vec::new();
    for chosen in moves {
        match chosen {
            Move::Wait(why) if waits.contains(&why) => {}
            Move::Wait(why) => waits.push(why),
            Move::Blocked(_) if !waits.is_empty() => break,
            chosen => return chosen,
        }
    }
    Move::Wait(waits.join("; "))
}

pub fn next(situation: Situation, goal: Goal) -> Move {
    choose(moves(situation, goal))
}

fn move_of_step(situation: Situation, goal: Goal) -> Move {
    let mut decision = run::decide(situation, goal);
    loop {
        decision = match decision {
            Ok(evidence) => return Move::Done(situation.step, evidence),
            Err(Pending::Wait(why)) => return Move::Wait(why),
            Err(Pending::Blocked(finding)) => return Move::Blocked(finding),
            Err(Pending::Delegate) => return Move::Delegate,
            Err(Pending::Record(note)) => return Move::Record(note),
            Err(Pending::Act(action)) => match permit(action, situation) {
                Ok(permit) => return Move::Act(permit),
                // Guards only ever wait or block, so this goes round once.
                Err(refusal) => Err(refusal),
            },
        };
    }
}

impl Move {
    /// What has to be stored before the move may have any effect.
    pub fn record(&self, journal: &mut Journal, now: Time) {
        match self {
            Self::Wait(_) | Self::Blocked(_) | Self::Delegate => {}
            Self::Done(step, evidence) => journal.finish(*step, evidence.clone(), now),
            Self::Record(note) => journal.note(note.clone(), now),
            Self::Act(permit) => permit.record(journal, now),
        }
    }
}
