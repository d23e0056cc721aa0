//! Shows a step only the facts that it declares, as the observer does.

use crate::model::{Facts, Journal, Reads, Situation};
use crate::step::{self, Goal};

pub fn reads(journal: &Journal, goal: Goal, facts: &Facts) -> Reads {
    step::reads(Situation { journal, facts }, goal)
}

/// Moves each of `reads` across. Doing so again moves it back, which saves a copy.
pub fn exchange(reads: &Reads, a: &mut Facts, b: &mut Facts) {
    reads.iter().for_each(|read| a.swap(*read, b));
}
