//! Volumes that live on one node, and the settings that would erase them.

use super::ceph::VolumeLink;
use super::hardware::{Disk, RootHints};
use super::labels::{Labels, Selector};
use super::names::{NodeName, Uid};
use super::target::{Kind, Target};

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
    pub uid: Uid,
    /// `spec.local.path`.
    pub path: Option<String>,
}

impl LocalVolume {
    pub fn is_on(&self, node: &NodeName, labels: &Labels) -> bool {
        let hostname = labels.get("kubernetes.io/hostname");
        (self.nodes.iter()).any(|own| own == node.as_str() || Some(own) == hostname)
    }

    pub fn target(&self) -> Target {
        Target {
            kind: Kind::PersistentVolume,
            namespace: String::new(),
            name: self.name.clone(),
            uid: self.uid.clone(),
        }
    }

    /// Whether its path is one of the Local Storage Operator's links.
    pub fn is_linked(&self) -> bool {
        self.path
            .as_ref()
            .is_some_and(|path| path.starts_with("/mnt/local-storage/") && !path.contains("/.."))
    }

    /// `None` unless its disk is known by a name that holds after a reboot.
    pub fn link(&self) -> Option<VolumeLink> {
        let device_id = self.device_id.clone().filter(|id| {
            self.is_linked() && !id.is_empty() && !id.contains('/') && !id.starts_with('.')
        })?;
        Some(VolumeLink {
            volume: self.name.clone(),
            path: self.path.clone()?,
            claimed: self.claim.is_some(),
            device_id,
        })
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

/// The serial numbers and WWNs of a root disk, from its hint and from its record.
pub fn root_identifiers<'a>(hint: &'a RootHints, disk: Option<&'a Disk>) -> Vec<&'a str> {
    let recorded = disk
        .into_iter()
        .flat_map(|disk| [disk.serial.as_deref(), disk.full_wwn()]);
    let named = [&hint.serial_number, &hint.wwn, &hint.wwn_with_extension].map(Option::as_deref);
    recorded.chain(named).flatten().collect()
}

/// Whether a name under `/dev/disk/by-id` is that of the disk with this serial number or WWN, or
/// of a partition or namespace on it.
pub fn is_on_disk(device_id: &str, identifier: &str) -> bool {
    let (id, identifier) = (device_id.to_lowercase(), identifier.to_lowercase());
    let disk = id
        .rsplit_once("-part")
        .map_or(id.as_str(), |(disk, _)| disk);
    let drive = disk.rsplit_once('_').map_or(disk, |(drive, _)| drive);
    [disk, drive]
        .iter()
        .any(|name| name.ends_with(identifier.trim_start_matches("0x")))
}
