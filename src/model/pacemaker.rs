//! Two nodes with fencing, where Pacemaker runs etcd and controls the servers' power.

use super::names::NodeName;
use super::objects::Meta;
use super::time::{Time, minutes};

/// The status of the PacemakerCluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pacemaker {
    pub updated: Time,
    /// The conditions of a whole cluster that do not hold.
    pub unmet: Vec<String>,
    pub nodes: Vec<PacemakerNode>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PacemakerNode {
    pub name: NodeName,
    pub online: bool,
    /// It was lost, and fencing has not succeeded.
    pub unclean: bool,
    pub can_be_fenced: bool,
}

impl Pacemaker {
    /// It is written each minute, and the etcd operator itself trusts it for five.
    pub fn is_current(&self, now: Time) -> bool {
        now.since(self.updated) <= minutes(5)
    }

    pub fn node(&self, name: &NodeName) -> Option<&PacemakerNode> {
        self.nodes.iter().find(|node| node.name == *name)
    }
}

/// The Secret from which Pacemaker's fence device for a node is made, without its login.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FencingSecret {
    pub meta: Meta,
    pub address: String,
}
