//! One state of the search: a world, the stored journal, and how far each driver is in its tick.

use super::tables::{ChoiceId, JournalId, WorldId};
use crate::run::Goal;

/// What has happened since a driver observed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Window {
    Open,
    /// A fault has struck, which no check before the action could have seen.
    Overtaken,
    /// A lease has passed, so the permit is void.
    Expired,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Stage {
    Observing,
    Storing(ChoiceId, Window),
    Acting(ChoiceId, Window),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Driver {
    /// The journal as this driver last knew it.
    pub journal: JournalId,
    /// Someone else has written it since.
    pub outdated: bool,
    pub aborting: bool,
    pub stage: Stage,
}

impl Driver {
    pub fn new(journal: JournalId, aborting: bool) -> Self {
        Self {
            journal,
            outdated: false,
            aborting,
            stage: Stage::Observing,
        }
    }

    pub fn goal(self) -> Goal {
        if self.aborting {
            Goal::Abort
        } else {
            Goal::Finish
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct State {
    pub world: WorldId,
    pub journal: JournalId,
    /// The latest holder, and the one that it took the run from.
    pub drivers: [Option<Driver>; 2],
}

impl State {
    pub fn with(mut self, who: usize, stage: Stage) -> Self {
        self.drivers[who] = self.drivers[who].map(|driver| Driver { stage, ..driver });
        self
    }

    /// After `who` has written the journal.
    pub fn stored(mut self, who: usize, journal: JournalId) -> Self {
        self.journal = journal;
        for (index, driver) in self.drivers.iter_mut().enumerate() {
            if let Some(driver) = driver {
                driver.outdated = index != who;
                driver.journal = if index == who {
                    journal
                } else {
                    driver.journal
                };
            }
        }
        self
    }

    pub fn windows(mut self, now: Window) -> Self {
        for driver in self.drivers.iter_mut().flatten() {
            if let Stage::Storing(_, window) | Stage::Acting(_, window) = &mut driver.stage
                && *window != Window::Expired
            {
                *window = now;
            }
        }
        self
    }
}
