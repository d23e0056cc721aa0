//! Where a run is kept, in what form, and who may write it.

mod lease;
pub mod ledger;
pub mod local;
mod secret;
mod store;
pub mod taken_out;
mod task;
#[cfg(test)]
pub mod tests;
mod upkeep;
pub mod v1;

pub use self::{lease::*, store::*};

pub use ledger::ClaimError;
pub use task::HeldTask;
pub use upkeep::LAST_BACKUP;
