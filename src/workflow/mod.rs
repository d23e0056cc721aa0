//! From a request and facts to a plan, with every finding at once. Pure.

pub mod add;
pub mod batch;
pub mod by_job;
pub mod delegate;
mod inputs;
pub mod maintain;
pub mod manifests;
pub mod onboard;
pub mod pair;
pub mod rebuild;
pub mod recovery;
pub mod rehearsal;
pub mod remove;
pub mod repair;
pub mod replace;
pub mod rotation;
pub mod shared;
pub mod take_out;

pub use self::{inputs::Inputs, shared::survey::*};
