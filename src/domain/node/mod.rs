//! A Node's certificates, labels and readiness, and nodes that are away for a time.

pub mod arrival;
pub mod csr;
pub mod csr_rules;
pub mod csrs;
pub mod leftovers;
pub mod maintenance;
pub mod metadata;
pub mod preflight;
pub mod reboot;
pub mod taken_out;
#[cfg(test)]
pub mod tests;
