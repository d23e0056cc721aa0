//! Decides what a run does next, from its journal and the facts. The tables of steps, actions and
//! guards are here, with the steps that span several subjects. All of it is pure.
//!
//! A step checks its conditions in order, and returns at the first one that does not hold yet. So
//! any process can enter it at any point, whatever became of the last action.

mod abort;
mod batch;
mod estimate;
mod finish;
pub mod follow_ups;
mod guards;
mod holds;
mod next;
pub mod permit;
mod prepare;
mod steps;
#[cfg(test)]
mod tests;
mod watched;

pub use self::estimate::Estimate;
pub use self::holds::has_gone;
pub use self::next::next_for;
pub use self::steps::{Goal, reads, waits_on_hardware, waits_on_server};
pub use self::watched::Watched;
use crate::domain::etcd::backup;
use crate::domain::fence;
use crate::model::{Decision, Pending, Situation};

pub fn decide(s: Situation, goal: Goal) -> Decision {
    if goal == Goal::Abort {
        return abort::decide(s);
    }
    match current_step(s) {
        Err(Pending::Act(action)) if prepare::needs_new_backup(s, &action) => {
            backup::take_backup(s)
        }
        decision => decision,
    }
}

fn current_step(s: Situation) -> Decision {
    fence::steps::watch(s)?;
    if !s.journal.is_releasing_holds() {
        holds::holds_in_force(s)?;
    }
    (s.step.declared().decide)(s)
}
