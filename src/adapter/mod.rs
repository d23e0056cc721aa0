//! The outside world: the cluster, etcd and BMCs.

pub mod access;
pub mod backup;
pub mod cluster;
pub mod etcd;
mod exec;
mod kubeconfig;
pub mod node_report;
pub mod node_shell;
pub mod pools;
pub mod process;
pub mod proxy;
mod query;
pub mod read;
pub mod redfish;
mod routing;
pub mod store;
#[cfg(test)]
mod tests;
pub mod watch;
