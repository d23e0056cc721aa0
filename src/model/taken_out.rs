//! A node that `take-out` has removed, and what is kept to bring it back.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::bmc::BmcAddress;
use super::hardware::RootHints;
use super::names::{NodeName, RunId};
use super::network::Uplink;
use super::objects::{Host, Machine, Node, Role};
use super::storage::Multipath;
use super::target::Target;
use super::time::Time;

/// The cluster's record of one such node.
#[derive(Clone, Debug, PartialEq)]
pub struct TakenOut {
    pub record: Target,
    pub name: NodeName,
    pub run: RunId,
    pub since: Time,
    /// The error says why the record cannot be read.
    pub former: Result<Former, String>,
}

/// The node's objects, as they were just before they were deleted.
#[derive(Clone, Debug, PartialEq)]
pub struct Former {
    pub role: Role,
    pub addresses: Vec<IpAddr>,
    pub node: Option<Node>,
    pub host: Option<Host>,
    pub machine: Option<Machine>,
    pub kept: Kept,
}

/// What planning found out about the node, and its objects do not say.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Kept {
    pub bmc: Option<BmcAddress>,
    pub bmc_insecure: bool,
    /// The disk that it was seen to run from.
    pub root: Option<RootHints>,
    pub uplink: Option<Uplink>,
    pub topology_keys: Vec<String>,
    /// The CSI drivers that the node ran. `None` if it had no CSINode.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drivers: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Multipath::is_empty")]
    pub multipath: Multipath,
}

/// How a plan refers to the record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutSince {
    pub record: Target,
    pub since: Time,
}

impl TakenOut {
    pub fn role(&self) -> Option<Role> {
        self.former.as_ref().ok().map(|former| former.role)
    }

    pub fn reference(&self) -> OutSince {
        OutSince {
            record: self.record.clone(),
            since: self.since,
        }
    }
}
