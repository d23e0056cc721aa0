//! The journalled engine: observe, decide, record the intent, act. Resuming is the same loop.

mod driver;
mod ending;
mod fault;
mod hook;
mod iso_server;
mod iso_survey;
mod node_survey;
mod observe;
mod old_server;
mod options;
mod pace;
mod perform;
pub mod permissions;
mod planner;
mod probes;
mod reader;
pub mod recovery;
mod surveyor;
mod tick;

pub use driver::{Driver, Event, Reached, Stop};
pub use iso_survey::IsoSurveys;
pub use pace::Clock;

pub use options::Options;
#[cfg(test)]
pub use tick::{Move, next};

pub use self::{planner::*, reader::*, surveyor::*};
