//! The path from a node's address down to its NICs. Secondary networks are no part of it.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::hardware::Mac;

/// An interface as inspection, or the installer, recorded it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Nic {
    pub name: String,
    pub mac: Option<Mac>,
    pub address: Option<IpAddr>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Port {
    pub name: String,
    /// Set if the NIC is chosen by this MAC, which makes its name only a label.
    pub by_mac: Option<Mac>,
    pub mtu: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bond {
    pub name: String,
    pub mode: String,
    pub options: BTreeMap<String, Value>,
    pub mtu: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Vlan {
    pub name: String,
    pub id: u16,
    pub mtu: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Address {
    pub net: IpNet,
    /// It comes from DHCP or a router advertisement.
    pub dynamic: bool,
    pub gateway: Option<IpAddr>,
}

/// One NIC or a bond of several, perhaps under a VLAN, with the node's addresses on top.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Uplink {
    pub ports: Vec<Port>,
    pub bond: Option<Bond>,
    pub vlan: Option<Vlan>,
    pub addresses: Vec<Address>,
    pub dns: Vec<String>,
    pub search: Vec<String>,
}

impl Uplink {
    pub fn is_dynamic(&self) -> bool {
        self.addresses.iter().all(|address| address.dynamic)
    }

    /// Whether a server with no network data would come up in the same way.
    pub fn is_plain_dhcp(&self) -> bool {
        self.is_dynamic() && self.bond.is_none() && self.vlan.is_none()
    }

    /// The interface beneath the VLAN, or else the one that has the addresses.
    pub fn base(&self) -> &str {
        let port = self.ports.first().map(|port| &port.name);
        let bond = self.bond.as_ref().map(|bond| &bond.name);
        bond.or(port).map_or("", String::as_str)
    }

    /// The interface that has the addresses.
    pub fn top(&self) -> &str {
        self.vlan.as_ref().map_or(self.base(), |vlan| &vlan.name)
    }
}

impl fmt::Display for Uplink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = |address: &Address| match address.dynamic {
            true => "DHCP".into(),
            false => format!("static address {}", address.net),
        };
        let mut addresses = self.addresses.iter().map(address).dedup();
        write!(f, "{} on ", addresses.join(" and "))?;
        if let Some(vlan) = &self.vlan {
            write!(f, "VLAN {} over ", vlan.id)?;
        }
        let mut ports = self.ports.iter().map(|port| &port.name);
        match &self.bond {
            Some(bond) => write!(f, "{} ({})", bond.name, ports.join(", ")),
            None => f.write_str(self.base()),
        }
    }
}

/// What OVN has noted on a Node about its uplink. It outlives the server.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gateway {
    pub mac: Option<Mac>,
    pub addresses: Vec<IpNet>,
    pub next_hops: Vec<IpAddr>,
}

/// What the old Node and host said of the network, for the audit record: both are deleted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NetworkRecord {
    pub annotations: BTreeMap<String, String>,
    pub nics: Vec<Nic>,
    /// The uplink as the node or its NodeNetworkState showed it.
    pub nmstate: Option<Value>,
}
