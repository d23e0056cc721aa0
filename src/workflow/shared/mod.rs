//! What several workflows check and decide in the same way.

pub mod board;
pub mod ceph;
pub mod chain;
pub mod checks;
pub mod fencing;
pub mod hardware;
pub mod health;
pub mod host_fields;
pub mod hub;
pub mod leftovers;
pub mod links;
pub mod membership;
pub mod metadata;
pub mod naming;
pub mod network;
pub mod old_root;
pub mod order;
pub mod repeat;
pub mod root_disk;
pub mod servers;
pub mod siblings;
pub mod sources;
pub mod stateful;
pub mod storage;
pub mod survey;
pub mod uplink;
mod virtual_machines;
