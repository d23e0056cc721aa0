//! Where a run is kept, in what form, and who may write it.

mod lease;
mod store;
#[cfg(test)]
pub mod tests;
pub mod v1;

pub use self::{lease::*, store::*};
