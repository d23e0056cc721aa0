//! Short lists, and their words.

use std::fmt;

use itertools::Itertools;

/// All of a list, for anything that goes into a finding or a record.
pub fn all_of<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().join(", ")
}
/// The first few of a list, for a line of progress.
pub fn some_of<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 5;
    let mut items = items.into_iter();
    let shown = items.by_ref().take(SHOWN).join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// The items that are marked true.
pub fn wanted<T, const N: usize>(all: [(bool, T); N]) -> Vec<T> {
    let wanted = all.into_iter().filter(|(wanted, _)| *wanted);
    wanted.map(|(_, item)| item).collect()
}
