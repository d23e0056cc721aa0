//! A cluster that has lost quorum, or that goes back to a backup.

pub mod encryption;
pub mod guards;
pub mod master_report;
pub mod on_master;
pub mod steps;
pub mod stored;
pub mod survivor;
#[cfg(test)]
pub mod tests;
