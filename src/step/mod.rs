//! Decides the current step again from the journal and the facts. Pure.
//!
//! Each step is a ladder: it returns at the first rung that does not hold yet. So it can be
//! entered at any point, by any process, whatever became of the last action.

mod abort;
mod batch;
mod concern;
mod csrs;
mod declared;
mod drain;
mod etcd;
mod fence;
mod finish;
mod group;
mod holds;
mod keep;
mod maintain;
mod pair;
mod prepare;
mod provision;
pub mod recovery;
mod storage;
mod taken_out;
mod teardown;

pub use concern::Concern;
pub use declared::{Goal, reads, waits_on_server};
pub use keep::has_gone;
pub use prepare::helper_pod;

use crate::model::{Decision, Pending, Situation, Step};

pub fn decide(s: Situation, goal: Goal) -> Decision {
    if goal == Goal::Abort {
        return abort::decide(s);
    }
    match current_step(s) {
        Err(Pending::Act(action)) if prepare::needs_new_backup(s, &action) => {
            prepare::take_backup(s)
        }
        decision => decision,
    }
}

fn current_step(s: Situation) -> Decision {
    fence::watch(s)?;
    let step = s.journal.step();
    let closing = |last| step == last || s.journal.passed(last);
    if ![Step::Finish, Step::Release, Step::Restore]
        .into_iter()
        .any(closing)
    {
        keep::holds_in_force(s)?;
    }
    (step.declared().decide)(s)
}
