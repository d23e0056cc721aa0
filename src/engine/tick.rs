//! The pure half of a tick: from a journal and facts to at most one move.

use crate::model::{Finding, Journal, Note, Pending, Situation, Time};
use crate::run::permit::{Permit, permit};
use crate::run::{self, Goal};

#[derive(Clone, Debug, PartialEq)]
pub enum Move {
    Wait(String),
    Blocked(Finding),
    /// The current step is done, or the abort is.
    Done(String),
    Record(Note),
    Act(Permit),
}

pub fn next(situation: Situation, goal: Goal) -> Move {
    let mut decision = run::decide(situation, goal);
    loop {
        decision = match decision {
            Ok(evidence) => return Move::Done(evidence),
            Err(Pending::Wait(why)) => return Move::Wait(why),
            Err(Pending::Blocked(finding)) => return Move::Blocked(finding),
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
            Self::Wait(_) | Self::Blocked(_) => {}
            Self::Done(evidence) => journal.advance(evidence.clone(), now),
            Self::Record(note) => journal.note(note.clone(), now),
            Self::Act(permit) => permit.record(journal, now),
        }
    }
}
