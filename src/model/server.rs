//! One row of an inventory, whatever the file's format.

use std::collections::BTreeMap;
use std::net::IpAddr;

use secrecy::SecretString;

use super::bmc::{BmcAddress, Login};
use super::hardware::{BootMode, Mac, RootHints};
use super::names::HostName;

#[derive(Clone, Debug)]
pub struct Server {
    pub name: HostName,
    pub bmc: BmcAddress,
    pub login: Option<Login>,
    /// Whether to skip checking the BMC's certificate. `None` when the file does not say.
    pub insecure: Option<bool>,
    pub boot_mac: Option<Mac>,
    /// What the row's format calls the boot MAC, for advice.
    pub boot_mac_key: &'static str,
    pub boot_mode: Option<BootMode>,
    pub root: Option<RootHints>,
    /// nmstate YAML, which may hold 802.1X keys.
    pub network_data: Option<SecretString>,
    pub network: StaticNetwork,
    /// `onboard` has seen that the server needs nothing but DHCP.
    pub is_on_dhcp: bool,
    /// An installer's file says which MAC each NIC name in `network_data` stands for.
    pub nic_macs: BTreeMap<String, Mac>,
    pub architecture: Option<String>,
    /// The keys of the row that would change the node, and that a run does not apply.
    pub left_out: Vec<String>,
    /// Labels of the host, not of its Node.
    pub labels: BTreeMap<String, String>,
    /// The namespace, in formats that have one.
    pub namespace: Option<String>,
    /// Where the row starts.
    pub line: Line,
    /// The same as `FILE:LINE`, for findings.
    pub place: String,
}

/// The address settings of EKS Anywhere's `hardware.csv`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StaticNetwork {
    pub address: Option<IpAddr>,
    pub netmask: Option<String>,
    pub gateway: Option<IpAddr>,
    pub nameservers: Vec<String>,
    pub vlan: Option<u16>,
}

impl StaticNetwork {
    /// Whether the columns leave the server on plain DHCP. A netmask, a gateway or name servers alone
    /// are often filled in for a whole site.
    pub fn is_empty(&self) -> bool {
        self.address.is_none() && self.vlan.is_none()
    }
}

impl Server {
    /// A row that says nothing but where the BMC is.
    pub fn new(name: HostName, bmc: BmcAddress) -> Self {
        Self {
            name,
            bmc,
            login: None,
            insecure: None,
            boot_mac: None,
            boot_mac_key: "boot_mac",
            boot_mode: None,
            root: None,
            network_data: None,
            network: StaticNetwork::default(),
            is_on_dhcp: false,
            nic_macs: BTreeMap::new(),
            architecture: None,
            left_out: Vec::new(),
            place: String::new(),
            labels: BTreeMap::new(),
            namespace: None,
            line: Line::default(),
        }
    }
}

/// A row of an inventory, as far as it says which node it stands for.
#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    pub name: HostName,
    pub address: Option<IpAddr>,
}

/// A line of one of an inventory's files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Line {
    /// Its index among them.
    pub file: usize,
    pub number: usize,
}
