//! Between raw objects and the model: where each kind is served, how it is read, and how it
//! is changed. Pure. No other module names a provider's API group.

pub mod cluster_api;
pub mod csr;
pub mod encryption;
mod json;
mod kind;
pub mod kubernetes;
pub mod kubevirt;
pub mod links;
pub mod lsblk;
pub mod machine_api;
pub mod machine_set;
pub mod master_report;
pub mod metal3;
pub mod network_data;
pub mod network_manager;
pub mod nmstate;
pub mod on_master;
pub mod openshift;
pub mod pacemaker;
pub mod patch;
pub mod provisioning;
pub mod registration;
pub mod remediation;
pub mod resolver;
pub mod rook;
pub mod selecting;
pub mod storage;
pub mod stored;

pub use self::{json::*, kind::*};
