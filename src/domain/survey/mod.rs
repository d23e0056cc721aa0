//! What a plan is made from, and how Nodes, Machines, hosts and etcd members belong together.

pub mod assessment;
pub mod chain;
pub mod consent;
pub mod gitops;
pub mod members;
pub mod references;
pub mod siblings;
#[cfg(test)]
pub mod tests;
