//! The journalled engine: observe, decide, record the intent, act. Resuming is the same loop.

pub mod batch;
mod clock;
mod driver;
mod ending;
mod hook;
mod node_survey;
mod observe;
mod old_server;
mod options;
mod perform;
pub mod permissions;
pub mod planner;
mod probes;
pub mod reader;
pub mod surveyor;
mod tick;

pub use driver::{Driver, Event, Stop};

pub use options::Options;
#[cfg(test)]
pub use tick::{Move, next};
