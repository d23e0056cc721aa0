//! Volumes that live on one node, and the settings that would erase them.

use super::ceph::CephPlan;
use super::data::Holding;
use super::hardware::{Disk, RootHints};
use super::labels::{Labels, Selector};
use super::names::{NodeName, Uid};
use super::target::{Kind, Target};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub const LONGHORN_DRIVER: &str = "driver.longhorn.io";
pub const BY_ID: &str = "/dev/disk/by-id";
/// The folder of the Local Storage Operator's links.
pub const LINKS: &str = "/mnt/local-storage/";
/// On a host: its node's [`Multipath`], as JSON.
pub const MULTIPATH_ANNOTATION: &str = "replace-node.dev/multipath";

/// The WWN behind each multipath name of a node, such as `mpatha`.
pub type Multipath = BTreeMap<String, String>;

/// Where a volume keeps its data.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Backing {
    /// A `local` volume: a disk or a folder of one node.
    #[default]
    Local,
    /// A folder of whichever node its pod runs on.
    HostPath,
    /// LVMS deletes its claim along with the Node.
    Lvms,
    /// With the name that Longhorn knows it by.
    Longhorn(String),
    /// In a pool of the Ceph cluster of that namespace.
    Ceph { namespace: String, pool: String },
    /// A CSI driver that keeps data on the nodes' own disks, in places that we cannot read.
    NodeDriver(String),
    /// A CSI driver that is not known to keep its data off the nodes.
    UnknownDriver(String),
    /// An NFS export. Its server may be a node.
    Nfs(String),
}

/// A PersistentVolume whose data may be on a node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LocalVolume {
    pub name: String,
    pub claim: Option<String>,
    /// Its claim has been deleted, and its data is to be erased.
    pub is_given_up: bool,
    /// The values that its node affinity asks for, under any key.
    pub nodes: Vec<String>,
    /// The terms of its node affinity. With none, it can be used on any node.
    pub affinity: Vec<Selector>,
    pub class: String,
    pub backing: Backing,
    /// Its disk's name under `/dev/disk/by-id`, which holds the serial number or the WWN.
    pub device_id: Option<String>,
    pub uid: Uid,
    /// Of a `local` or `hostPath` volume.
    pub path: Option<String>,
    /// A LocalVolume made it. Unlike a LocalVolumeSet, that takes a disk which has data.
    pub by_local_volume: bool,
}

impl LocalVolume {
    /// Whether its node affinity has the node's name, under any key.
    pub fn names(&self, node: &NodeName, labels: &Labels) -> bool {
        let hostname = labels.get("kubernetes.io/hostname");
        (self.nodes.iter()).any(|own| own == node.as_str() || Some(own) == hostname)
    }

    /// Whether its node affinity picks the node, by name or by another label.
    pub fn is_on(&self, node: &NodeName, labels: &Labels) -> bool {
        self.names(node, labels)
            || self
                .affinity
                .iter()
                .any(|term| *term != Selector::default() && term.matches(labels))
    }

    /// Whether its CSI driver decides where its data is.
    pub fn driver(&self) -> Option<&str> {
        match &self.backing {
            Backing::Longhorn(_) => Some(LONGHORN_DRIVER),
            Backing::NodeDriver(name) | Backing::UnknownDriver(name) => Some(name),
            Backing::Local
            | Backing::HostPath
            | Backing::Lvms
            | Backing::Ceph { .. }
            | Backing::Nfs(_) => None,
        }
    }

    /// Its disk's name under `/dev/disk/by-id`, if that name is the same after a reinstall. A name
    /// such as `dm-name-mpatha` is given out anew, so its WWN is looked up in `multipath`.
    pub fn steady_id(&self, multipath: &Multipath) -> Option<String> {
        let id = (self.device_id.as_deref())
            .filter(|id| !id.is_empty() && !id.contains('/') && !id.starts_with('.'))?;
        match id.strip_prefix("dm-name-") {
            Some(map) => Some(format!(
                "dm-uuid-mpath-3{}",
                multipath.get(map)?.strip_prefix("0x")?
            )),
            None => Some(id.into()),
        }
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
            .is_some_and(|path| path.starts_with(LINKS) && !path.contains("/.."))
    }

    /// `None` unless its path leads, or can be made to lead, to the same disk after a reinstall.
    pub fn link(&self, multipath: &Multipath) -> Option<VolumeLink> {
        let device_id = self.steady_id(multipath)?;
        let is_direct = self.path == Some(format!("{BY_ID}/{device_id}"));
        (self.is_linked() || is_direct).then_some(())?;
        Some(VolumeLink {
            volume: self.name.clone(),
            path: self.path.clone()?,
            claimed: self.claim.is_some(),
            device_id,
        })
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeStorage {
    /// The old node's hostname label.
    pub hostname: String,
    pub ceph: Option<CephPlan>,
    /// The links that go with the root disk, and lead to volumes on other disks.
    pub links: Vec<VolumeLink>,
    pub has_virtual_machines: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub data: Vec<Holding>,
    /// The WWN behind each of its multipath names.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub multipath: BTreeMap<String, String>,
    /// The CSI drivers that may keep data on the node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub drivers: Vec<String>,
}

impl NodeStorage {
    /// Whether the run has nothing to do or to check for it.
    pub fn is_empty(&self) -> bool {
        self.ceph.is_none()
            && self.links.is_empty()
            && !self.has_virtual_machines
            && self.data.is_empty()
            && self.drivers.is_empty()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VolumeLink {
    pub volume: String,
    pub path: String,
    /// Its disk's name under `/dev/disk/by-id`.
    pub device_id: String,
    pub claimed: bool,
}

/// How a volume's path leads to its disk.
pub enum Linked {
    Once,
    /// With the other link.
    Twice(String),
    DiskGone,
}
