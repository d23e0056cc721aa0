//! The journalled engine: observe, decide, record the intent, act. Resuming is the same loop.

pub mod batch;
mod driver;
mod ending;
pub mod intake;
mod lease;
mod node_survey;
mod observe;
mod options;
mod perform;
mod perform_group;
pub mod permissions;
pub mod site;
mod tick;

pub use driver::{Driver, Event, Stop};
pub use lease::{Lease, LeaseError};
pub use options::Options;
#[cfg(test)]
pub use {
    observe::{Wanted, needs_server},
    tick::{Goal, Move, next},
};
