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
    /// A DHCP reservation is for this MAC, which may be that of any port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mac: Option<Mac>,
    /// Set if the node has this bond in Open vSwitch, to its mode there. Metal3's ramdisk does not run
    /// Open vSwitch, so `mode` is that of a Linux bond which needs the same switch settings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ovs_mode: Option<String>,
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

/// A static route on the uplink, other than a default route.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub to: IpNet,
    pub via: Option<IpAddr>,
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
    /// `dns` is set in the node's profile, and is not what DHCP offers.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub own_dns: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<Route>,
}

pub fn is_link_local(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    }
}

impl Address {
    /// Whether `ip` is on its subnet. DHCPv6 gives a /128, on a subnet that is a /64.
    pub fn is_near(&self, ip: IpAddr) -> bool {
        let subnet = IpNet::new(self.net.addr(), 64)
            .ok()
            .filter(|_| self.dynamic && self.net.prefix_len() == 128);
        subnet.unwrap_or(self.net).contains(&ip)
    }
}

impl Uplink {
    /// For a node whose Open vSwitch bond is in a MachineConfig's file. That makes the bond again,
    /// and would leave a Linux bond with the address and no port.
    pub fn leave_bond_to_open_vswitch(&mut self) {
        if self
            .bond
            .take_if(|bond| bond.ovs_mode.is_some() && bond.mode != "802.3ad")
            .is_some()
        {
            self.ports.truncate(1);
        }
    }

    pub fn is_dynamic(&self) -> bool {
        self.addresses.iter().all(|address| address.dynamic)
    }

    /// Whether a server with no network data would come up in the same way.
    pub fn is_plain_dhcp(&self) -> bool {
        let layered = self.bond.is_some() || self.vlan.is_some();
        let has_mtu = self.ports.iter().any(|port| port.mtu.is_some());
        !(layered || has_mtu || self.needs_dns()) && self.routes.is_empty()
    }

    /// Whether its name servers have to be written down.
    pub fn needs_dns(&self) -> bool {
        self.own_dns || !self.is_dynamic()
    }

    pub fn has_family(&self, ip: IpAddr) -> bool {
        self.addresses
            .iter()
            .any(|own| own.net.addr().is_ipv4() == ip.is_ipv4())
    }

    /// The name servers that nmstate accepts: those of a family that the uplink has, one family
    /// after the other. A link-local one, such as `fe80::1%br-ex`, is left out.
    pub fn name_servers(&self) -> Vec<IpAddr> {
        let parsed = self.dns.iter().filter_map(|text| text.parse().ok());
        let mut servers = parsed
            .filter(|ip| self.has_family(*ip) && !is_link_local(*ip))
            .unique()
            .collect_vec();
        let first = servers.first().map(IpAddr::is_ipv4);
        servers.sort_by_key(|ip| Some(ip.is_ipv4()) != first);
        servers
    }

    /// What a server with these settings would lack to reach the cluster.
    pub fn shortfall(&self) -> Option<String> {
        let unrouted = |own: &Address| !own.dynamic && own.gateway.is_none();
        if !self.addresses.is_empty() && self.addresses.iter().all(unrouted) {
            return Some(format!("{} has no default route", self.top()));
        }
        (self.needs_dns() && !self.dns.is_empty() && self.name_servers().is_empty()).then(|| {
            format!(
                "none of the name servers ({}) can be reached from {}",
                self.dns.join(", "),
                self.top()
            )
        })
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
            Some(bond) => write!(f, "{} ({})", bond.name, ports.join(", "))?,
            None => f.write_str(self.base())?,
        }
        if let Some(Bond {
            mode,
            ovs_mode: Some(ovs),
            ..
        }) = &self.bond
        {
            write!(
                f,
                ", as a Linux {mode} bond in place of Open vSwitch's {ovs}"
            )?;
        }
        if self.is_dynamic()
            && let Some(mtu) = self.ports.first().and_then(|port| port.mtu)
        {
            write!(f, ", with MTU {mtu}")?;
        }
        if self.own_dns {
            write!(f, ", with its own name servers")?;
        }
        match self.routes.iter().map(|route| route.to).join(", ") {
            routes if routes.is_empty() => Ok(()),
            routes => write!(f, ", with routes to {routes}"),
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
