//! The rules that decide whether an action is safe. Pure.

pub mod ceph;
pub mod claims;
pub mod csr;
pub mod data;
pub mod drain;
pub mod fit;
mod guard;
pub mod host;
pub mod identity;
pub mod offered;
pub mod pair;
mod permit;
pub mod pool;
pub mod quorum;
pub mod recovery;
pub mod remediation;
pub mod storage;
pub mod survivor;

pub use self::{guard::*, permit::*};
