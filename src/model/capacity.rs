//! What a server has, and what a node needs of it.

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::hardware::BootMode;
use super::labels::Labels;

/// Each part is `None` if nothing has reported it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Capacity {
    /// As Metal3 names it, such as `x86_64`.
    pub architecture: Option<String>,
    /// Logical CPUs.
    pub cpus: Option<u32>,
    pub memory_mib: Option<u64>,
}

/// A physical network port, as inspection saw it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct InspectedPort {
    pub name: String,
    /// The PCI vendor and device IDs, such as `8086` and `159b`.
    pub ids: Option<(String, String)>,
    pub pci_address: Option<String>,
    pub gigabits: Option<u64>,
}

/// The ports that an SR-IOV policy selects. A part that is empty selects any port.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PortSelector {
    pub names: Vec<String>,
    pub vendor: Option<String>,
    pub device: Option<String>,
    pub pci_addresses: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Demand {
    Architecture(String),
    Cpus(u32),
    MemoryMib(u64),
    Port(PortSelector),
}

/// Something without which the node would not work as it did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HardwareNeed {
    /// What needs it, such as `PerformanceProfile ran`.
    pub of: String,
    pub demand: Demand,
}

/// A PerformanceProfile or an SR-IOV policy.
#[derive(Clone, Debug, PartialEq)]
pub struct Tuning {
    /// The labels of the nodes that it applies to.
    pub selector: Labels,
    pub requirements: Vec<HardwareNeed>,
}

/// What is compared between two servers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Equipment {
    #[serde(flatten)]
    pub capacity: Capacity,
    pub nics: Option<String>,
    pub disks: Option<String>,
    pub boot_mode: Option<BootMode>,
    pub firmware: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Display, Serialize, Deserialize)]
#[display("{what}: {new}, was {old}")]
pub struct Difference {
    pub what: String,
    pub old: String,
    pub new: String,
}

/// How another server compares with the old one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Comparison {
    pub old: Equipment,
    /// `None` if the server had not been inspected when the plan was made.
    pub differences: Option<Vec<Difference>>,
    pub requirements: Vec<HardwareNeed>,
}
