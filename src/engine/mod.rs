//! The journalled engine: observe, decide, record the intent, act. Resuming is the same loop.

pub mod batch;
mod clock;
mod driver;
mod ending;
mod fault;
mod hook;
mod node_survey;
mod observe;
mod old_server;
mod options;
mod perform;
pub mod permissions;
mod planner;
mod probes;
mod reader;
pub mod recovery;
mod surveyor;
mod tick;

pub use driver::{Driver, Event, Stop};

pub use options::Options;
#[cfg(test)]
pub use tick::{Move, next};

pub use self::{planner::*, reader::*, surveyor::*};
