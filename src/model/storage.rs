//! Volumes that live on one node, and the settings that would erase them.

use super::labels::{Labels, Selector};
use super::names::NodeName;

/// A PersistentVolume that lives on named nodes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LocalVolume {
    pub name: String,
    pub claim: Option<String>,
    pub nodes: Vec<String>,
    pub class: String,
    /// LVMS made it, and deletes its claim along with the Node.
    pub lvms: bool,
    /// Its disk's name under `/dev/disk/by-id`, which holds the serial number or the WWN.
    pub device_id: Option<String>,
}

impl LocalVolume {
    pub fn is_on(&self, node: &NodeName, labels: &Labels) -> bool {
        let hostname = labels.get("kubernetes.io/hostname");
        (self.nodes.iter()).any(|own| own == node.as_str() || Some(own) == hostname)
    }

    pub fn describe(&self) -> String {
        format!(
            "{} ({})",
            self.name,
            self.claim.as_deref().unwrap_or("unclaimed")
        )
    }
}

/// `forceWipeDevicesAndDestroyAllData`, on one group of disks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ForcedWipe {
    /// The kind and name of the object that has it.
    pub owner: String,
    pub lvms: bool,
    pub class: String,
    /// It applies to a node that any of these selects, or to every node if there are none.
    pub nodes: Vec<Selector>,
}

impl ForcedWipe {
    pub fn selects(&self, labels: &Labels) -> bool {
        self.nodes.is_empty() || self.nodes.iter().any(|term| term.matches(labels))
    }
}
