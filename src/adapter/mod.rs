//! The outside world: the cluster, etcd and BMCs.

pub mod access;
pub mod admission;
mod api_error;
pub mod backup;
pub mod bmc;
mod cluster;
pub mod etcd;
pub mod etcd_file;
mod exec;
pub mod hub;
pub mod iso;
pub mod kubeadm;
pub mod kubeconfig;
pub mod log;
pub mod master;
mod master_data;
pub mod node_network;
pub mod node_report;
pub mod node_shell;
mod objects;
pub mod pools;
pub mod process;
pub mod proxy;
mod query;
pub mod read;
mod retry;
pub mod ssh;
mod storage;
pub mod tarball;
#[cfg(test)]
mod tests;
pub mod watch;
pub mod webhook;

pub use self::{api_error::*, cluster::*, objects::*, query::*, retry::*};
