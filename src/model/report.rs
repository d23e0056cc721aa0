//! What a running node says about itself, when it is asked through its machine-config-daemon pod.

use super::hardware::Disk;
use super::names::NodeName;
use super::network::Uplink;
use super::storage::Multipath;

/// A whole disk, as Linux sees it now.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BlockDevice {
    pub disk: Disk,
    /// The running system is on it.
    pub root: bool,
    /// It has a file system labelled `boot`, as every RHCOS installation does.
    pub bootable: bool,
    /// The first signature on it, such as `ceph_bluestore`.
    pub content: Option<String>,
    pub is_partitioned: bool,
    pub multipath: bool,
    /// The name of its multipath map, such as `mpatha`.
    pub map: Option<String>,
    pub iscsi: bool,
}

/// Each part fails by itself, with the reason.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeReport {
    pub node: NodeName,
    pub uplink: Result<Uplink, String>,
    /// The host name in its DHCP lease.
    pub lease_name: Result<Option<String>, String>,
    pub devices: Result<Vec<BlockDevice>, String>,
    /// The files in `/etc/nmstate/openshift`, which set up a custom `br-ex`.
    pub bridge_files: Vec<String>,
}

impl NodeReport {
    pub fn unreadable(node: NodeName, why: &str) -> Self {
        Self {
            node,
            uplink: Err(why.into()),
            lease_name: Err(why.into()),
            devices: Err(why.into()),
            bridge_files: Vec::new(),
        }
    }

    pub fn multipath(&self) -> Multipath {
        let mapped =
            |device: &BlockDevice| Some((device.map.clone()?, device.disk.full_wwn()?.into()));
        self.devices.iter().flatten().filter_map(mapped).collect()
    }

    /// The disk that the node runs from. The paths of a multipath disk count as one.
    pub fn root(&self) -> Option<&BlockDevice> {
        let mut roots = self.devices.iter().flatten().filter(|device| device.root);
        let first = roots.next()?;
        roots
            .all(|other| other.disk.is_same(&first.disk))
            .then_some(first)
    }
}
