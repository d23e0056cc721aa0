//! The outside world: the cluster, etcd and BMCs.

pub mod redfish;
