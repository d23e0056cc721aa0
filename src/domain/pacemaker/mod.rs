//! Two nodes with fencing, where Pacemaker owns etcd and the power of the servers.

pub mod checks;
pub mod guards;
pub mod manifest;
pub mod parse;
pub mod steps;
#[cfg(test)]
pub mod tests;
