//! The node that a plan installs.

use super::capacity::Comparison;
use super::iso::IsoPlan;
use std::collections::BTreeMap;

use derive_more::Display;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::bmc::{BmcAddress, Trust};
use super::hardware::{BootMode, Mac, RootHints};
use super::hub::HubArrival;
use super::labels::{Labels, Taint};
use super::names::{HostName, MachineName, NodeName};
use super::target::Target;

/// The node that comes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct New {
    pub name: NodeName,
    pub host: HostName,
    /// An `available` host that was there before the run.
    pub spare: Option<Target>,
    /// The spare is not running with the network that it will get, so it is booted and inspected again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inspects_again: bool,
    /// `None` for the same server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
    /// `None` if a MachineSet makes the Machine, or the cluster has none.
    pub machine: Option<MachineName>,
    /// The `consumerRef` name that keeps other Machines off the host, if there are any.
    pub reservation: Option<String>,
    pub same_server: bool,
    pub model: String,
    pub bmc: BmcAddress,
    pub trust: Trust,
    pub boot_mac: Mac,
    pub boot_mode: Option<BootMode>,
    pub root: RootHints,
    /// The name that the disk was given by, if `root` has a steadier one in its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root_given: Option<RootHints>,
    pub network: Network,
    /// The network data, if it was made from what nodes show. That holds no key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nmstate: Option<Value>,
    #[serde(default, skip_serializing_if = "HostExtras::is_empty")]
    pub extras: HostExtras,
    pub bmc_secret: String,
    pub network_secret: String,
    pub user_data: String,
    pub host_labels: Labels,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// The part of them that the Machine keeps in force. `None` for all of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_machine: Option<Decoration>,
    /// The annotations that an administrator had put on the old Node.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// Labels that seem to belong to a controller, and so are not carried over.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_labels: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub iso: Option<IsoPlan>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hub: Option<HubArrival>,
    pub host_manifest: Option<Value>,
    pub machine_manifest: Option<Value>,
}

impl New {
    /// Whether the cluster's own Metal3 installs it.
    pub fn is_by_metal3(&self) -> bool {
        self.iso.is_none() && self.hub.is_none()
    }

    /// Whether `root` is the plan's root disk, by the name that it has or was given.
    pub fn has_root(&self, root: &RootHints) -> bool {
        self.root == *root || self.root_given.as_ref() == Some(root)
    }

    pub fn machine_decoration(&self) -> (&Labels, &[Taint]) {
        match &self.on_machine {
            Some(own) => (&own.labels, &own.taints),
            None => (&self.labels, &self.taints),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Decoration {
    pub labels: Labels,
    pub taints: Vec<Taint>,
}

/// Settings of the old host that describe its server, and so pass only to that server's new host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HostExtras {
    pub architecture: Option<String>,
    pub disable_power_off: bool,
    pub meta_data_secret: Option<String>,
}

impl HostExtras {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(tag = "mode", rename_all = "kebab-case")]
pub enum Network {
    /// Only in stored plans: DHCP is used if a neighbour's profiles show that it fits.
    #[display("DHCP, if another node's profiles show that it is enough")]
    Unstated,
    #[display("DHCP")]
    Dhcp,
    /// The spare host has network data of its own.
    #[display("the host's own network data")]
    Kept,
    /// nmstate, staged in the run's Secret.
    #[display("nmstate from {source}")]
    Data { source: String },
}
