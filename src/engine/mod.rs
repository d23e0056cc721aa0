//! The journalled engine: observe, decide, record the intent, act. Resuming is the same loop.

pub mod batch;
mod driver;
mod ending;
pub mod intake;
mod lease;
mod node_survey;
mod observe;
mod perform;
mod perform_group;
pub mod permissions;
pub mod site;
mod tick;

pub use driver::{Driver, Event, Options, Stop};
pub use lease::{Lease, LeaseError};
#[cfg(test)]
pub use {
    observe::{Wanted, needs_server},
    tick::{Goal, Move, next},
};
