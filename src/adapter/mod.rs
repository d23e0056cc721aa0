//! The outside world: the cluster, etcd and BMCs.

pub mod access;
pub mod api_error;
pub mod backup;
pub mod cluster;
pub mod etcd;
mod exec;
pub mod kubeconfig;
pub mod node_report;
pub mod node_shell;
pub mod pools;
pub mod process;
pub mod proxy;
pub mod query;
pub mod read;
pub mod redfish;
pub mod retry;
#[cfg(test)]
mod tests;
pub mod watch;
