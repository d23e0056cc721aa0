//! Where a run is kept, in what form, and who may write it.

pub mod lease;
pub mod store;
#[cfg(test)]
mod tests;
pub mod v1;
