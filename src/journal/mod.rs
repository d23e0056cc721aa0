//! Where a run is kept, in what form, and who may write it.

mod lease;
pub mod local;
mod secret;
mod store;
pub mod taken_out;
#[cfg(test)]
pub mod tests;
mod upkeep;
pub mod v1;

pub use self::{lease::*, store::*};

pub use upkeep::LAST_BACKUP;
