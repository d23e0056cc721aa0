//! When each step of a run began and ended, by its journal's entries.

use super::entry::EntryKind;
use super::journal::Journal;
use super::step::Step;
use super::time::Time;

impl Journal {
    pub fn ended(&self, step: Step) -> Option<Time> {
        let mut done = self
            .entries
            .iter()
            .filter(|entry| entry.kind == EntryKind::Done);
        done.rfind(|entry| entry.step == step).map(|entry| entry.at)
    }

    /// A step begins when the last of its prerequisites ends.
    pub fn began(&self, step: Step) -> Time {
        let planned = self
            .plan
            .steps
            .planned()
            .iter()
            .filter(|own| own.step == step);
        let ends = planned
            .flat_map(|own| &own.after)
            .filter_map(|earlier| self.ended(*earlier));
        ends.max().unwrap_or(self.started)
    }

    /// Each finished step, with its beginning and its end.
    pub fn spans(&self) -> impl Iterator<Item = (Step, Time, Time)> {
        self.plan
            .steps
            .iter()
            .filter_map(|step| Some((step, self.began(step), self.ended(step)?)))
    }

    /// When the present holder began the current step. Each holder gives it a whole deadline.
    pub fn step_resumed(&self) -> Time {
        let last_change = self
            .entries
            .iter()
            .rfind(|entry| entry.kind == EntryKind::Run);
        self.began(self.step())
            .max(last_change.map_or(self.started, |entry| entry.at))
    }
}
