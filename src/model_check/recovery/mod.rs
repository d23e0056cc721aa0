//! A cluster that has lost quorum, or that goes back to a backup.

pub mod check;
pub mod world;
