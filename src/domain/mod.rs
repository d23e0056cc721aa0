//! One folder for each subject. All of it is pure. A subject imports only those that come before it
//! in docs/architecture.md.

pub mod bmc;
pub mod ceph;
pub mod disk;
pub mod drain;
pub mod etcd;
pub mod fence;
pub mod hold;
pub mod host;
pub mod hub;
pub mod iso;
pub mod ledger;
pub mod machine;
pub mod network;
pub mod node;
pub mod objects;
pub mod pacemaker;
pub mod pod;
pub mod pool;
pub mod recovery;
pub mod storage;
pub mod survey;
