//! Finds a node's uplink among all its interfaces. They are read from the kernel, with `ip`, so
//! it does not matter whether keyfiles, kernel arguments or a custom bridge set them up.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use itertools::Itertools;
use serde_json::Value;

use crate::domain::objects::{Raw, ip};
use crate::model::{Address, Bond, Mac, Port, Route, Uplink, Vlan, is_link_local};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Layer {
    #[default]
    Ethernet,
    Bond {
        mode: String,
        options: BTreeMap<String, Value>,
        ports: Vec<String>,
    },
    Vlan {
        id: u16,
        base: String,
    },
    /// An Open vSwitch bridge's own port, such as `br-ex`.
    Bridge(Bridge),
    Other(String),
}

/// What lies beneath a port of Open vSwitch, on its own bridge or on one that is patched to it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bridge {
    pub interfaces: Vec<String>,
    pub tag: Option<u16>,
    /// Set if those interfaces are bonded.
    pub bond: Option<OvsBond>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OvsBond {
    pub mode: String,
    pub lacp: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Link {
    pub name: String,
    pub layer: Layer,
    pub mtu: Option<u64>,
    /// Each with whether it is dynamic.
    pub addresses: Vec<(IpNet, bool)>,
    /// The next hops of its default routes.
    pub gateways: Vec<IpAddr>,
    pub routes: Vec<Route>,
    pub mac: Option<Mac>,
}

/// The bond options that the switch has to agree with, or that decide which port is used.
pub const BOND_OPTIONS: [&str; 14] = [
    "miimon",
    "updelay",
    "downdelay",
    "lacp_rate",
    "xmit_hash_policy",
    "primary",
    "arp_interval",
    "arp_ip_target",
    "arp_validate",
    "min_links",
    "ad_select",
    "fail_over_mac",
    "primary_reselect",
    "balance-slb",
];

/// An address with its prefix length, from two fields of `entry`.
pub fn net(entry: &Value, address: &str, length: &str) -> Option<IpNet> {
    IpNet::new(
        ip(entry[address].as_str()?)?,
        u8::try_from(entry[length].as_u64()?).ok()?,
    )
    .ok()
}

/// Leaves out what is at the kernel's default, which not every mode accepts.
pub fn bond_option(key: &str, value: &Value) -> Option<(String, Value)> {
    let value = match value {
        Value::Array(items) => items.iter().map(|item| item.text("")).join(",").into(),
        other => other.clone(),
    };
    let default = value.is_null()
        || value == 0
        || value == false
        || ["", "slow", "layer2", "stable", "none", "always"]
            .iter()
            .any(|text| value == *text);
    (!default).then(|| (key.into(), value))
}

/// From `ip -json -details address show` and `ip -json route show`. What is beneath a bridge is
/// left empty: only Open vSwitch knows it.
pub fn from_ip(interfaces: &[Value], routes: &[Value]) -> Vec<Link> {
    let link = |raw: &Value| {
        let (name, data) = (raw.text("/ifname"), raw.at("/linkinfo/info_data"));
        let option = |key: &&str| bond_option(key, &data[key.replace("lacp_rate", "ad_lacp_rate")]);
        let layer = match raw.text("/linkinfo/info_kind") {
            "" if raw["link_type"] == "ether" => Layer::Ethernet,
            "" => Layer::Other(raw.text("/link_type").into()),
            "bond" => Layer::Bond {
                mode: data.text("/mode").into(),
                options: BOND_OPTIONS.iter().filter_map(option).collect(),
                ports: (interfaces.iter().filter(|port| port["master"] == name))
                    .map(|port| port.text("/ifname").into())
                    .collect(),
            },
            "vlan" => match data["id"].as_u64().and_then(|id| id.try_into().ok()) {
                Some(id) if data["protocol"] != "802.1ad" => Layer::Vlan {
                    id,
                    base: raw.text("/link").into(),
                },
                _ => Layer::Other("802.1ad VLAN".into()),
            },
            "openvswitch" => Layer::Bridge(Bridge::default()),
            other => Layer::Other(other.into()),
        };
        let address =
            |entry: &Value| Some((net(entry, "local", "prefixlen")?, entry.flag("/dynamic")));
        // NetworkManager marks a profile's routes as static. OVN and DHCP make theirs again.
        let is_static = |route: &&Value| route["dev"] == name && route["protocol"] == "static";
        let route = |route: &Value| {
            let to = route.text("/dst");
            Some(Route {
                to: to.parse().ok().or(ip(to).map(IpNet::from))?,
                via: ip(route.text("/gateway")),
            })
        };
        let hops = routes
            .iter()
            .filter(|route| route["dst"] == "default")
            .flat_map(|route| std::iter::once(route).chain(route.items("/nexthops")));
        Link {
            name: name.into(),
            layer,
            mtu: raw["mtu"].as_u64(),
            mac: raw.text("/address").parse().ok(),
            routes: routes.iter().filter(is_static).filter_map(route).collect(),
            addresses: raw.items("/addr_info").iter().filter_map(address).collect(),
            gateways: hops
                .filter(|hop| hop["dev"] == name)
                .filter_map(|hop| ip(hop.text("/gateway")))
                .collect(),
        }
    };
    interfaces.iter().map(link).collect()
}

/// The interface that has the node's first address.
pub fn holder(links: &[Link], addresses: &[IpAddr]) -> Result<usize, String> {
    let first = addresses.first().ok_or("its Node has no InternalIP")?;
    let holds = |link: &Link| link.addresses.iter().any(|(net, _)| net.addr() == *first);
    links
        .iter()
        .position(holds)
        .ok_or_else(|| format!("no interface has its address {first}"))
}

/// Those of a bridge's interfaces that may lead out of the server. A patch port is no interface of
/// the kernel, and an internal port leads only to the node itself.
pub fn beneath<'a>(links: &'a [Link], interfaces: &[String]) -> Vec<&'a Link> {
    let found = interfaces
        .iter()
        .filter_map(|name| links.iter().find(|link| link.name == *name));
    found
        .filter(|link| !matches!(link.layer, Layer::Bridge(_)))
        .collect()
}

/// Without LACP, the switch treats the ports of an Open vSwitch bond as separate ports.
fn linux_bond(ovs: &OvsBond) -> Bond {
    Bond {
        name: "bond0".into(),
        mode: if ovs.lacp { "802.3ad" } else { "active-backup" }.into(),
        options: [("miimon".into(), 100.into())].into(),
        ovs_mode: Some(ovs.mode.clone()),
        ..Bond::default()
    }
}

/// The path beneath `addresses`, which are the Node's. Virtual and secondary addresses are left out.
pub fn uplink(links: &[Link], addresses: &[IpAddr]) -> Result<Uplink, String> {
    let find = |name: &str| links.iter().find(|link| link.name == name);
    let mut link = &links[holder(links, addresses)?];
    let own = |wanted: &IpAddr| {
        let found = link.addresses.iter().find(|(net, _)| net.addr() == *wanted);
        let (net, dynamic) =
            *found.ok_or_else(|| format!("its address {wanted} is not on {}", link.name))?;
        let gateway = link
            .gateways
            .iter()
            .find(|hop| hop.is_ipv4() == wanted.is_ipv4())
            .copied();
        Ok(Address {
            net,
            dynamic,
            gateway,
        })
    };
    let mut uplink = Uplink {
        addresses: addresses.iter().map(own).collect::<Result<_, String>>()?,
        ..Uplink::default()
    };
    // OVN's own routes lead to its masquerade addresses, which are on another subnet.
    let is_own = |route: &&Route| match route.via {
        Some(IpAddr::V6(via)) if via.is_unicast_link_local() => uplink.has_family(via.into()),
        Some(via) => uplink.addresses.iter().any(|own| own.net.contains(&via)),
        None => uplink.has_family(route.to.addr()) && !is_link_local(route.to.addr()),
    };
    uplink.routes = link.routes.iter().filter(is_own).cloned().collect();
    let mtu = |link: &Link| link.mtu.filter(|mtu| *mtu != 1500);
    let mut nics = Vec::new();
    if let Layer::Bridge(Bridge {
        interfaces,
        tag,
        bond,
    }) = &link.layer
    {
        let beneath = beneath(links, interfaces);
        uplink.vlan = tag.map(|id| Vlan {
            name: format!("vlan{id}"),
            id,
            mtu: mtu(link),
        });
        match (&beneath[..], bond) {
            ([only], _) => link = only,
            ([first, ..], Some(bond)) => {
                uplink.bond = Some(Bond {
                    mtu: mtu(first),
                    mac: link.mac,
                    ..linux_bond(bond)
                });
                nics = beneath;
            }
            _ => {
                return Err(format!(
                    "bridge {} has {} uplinks that are not one Open vSwitch bond",
                    link.name,
                    beneath.len()
                ));
            }
        }
    }
    if let (Layer::Vlan { id, base }, None) = (&link.layer, &uplink.vlan) {
        uplink.vlan = Some(Vlan {
            name: link.name.clone(),
            id: *id,
            mtu: mtu(link),
        });
        link = find(base).ok_or_else(|| format!("VLAN {} has no base interface", link.name))?;
    }

    if let Layer::Bond {
        mode,
        options,
        ports,
    } = &link.layer
    {
        uplink.bond = Some(Bond {
            name: link.name.clone(),
            mode: mode.clone(),
            options: options.clone(),
            mtu: mtu(link),
            mac: link.mac,
            ovs_mode: None,
        });
        nics = ports.iter().filter_map(|port| find(port)).collect();
    } else if nics.is_empty() {
        nics.push(link);
    }
    if nics.is_empty() {
        return Err(format!("bond {} has no port", link.name));
    }
    for nic in nics {
        if nic.layer != Layer::Ethernet {
            return Err(format!(
                "its address is on {}, which is no NIC, bond or VLAN of the usual kind",
                nic.name
            ));
        }
        uplink.ports.push(Port {
            name: nic.name.clone(),
            by_mac: None,
            mtu: mtu(nic),
        });
    }
    // A VLAN with no MTU of its own takes that of the interface beneath it.
    let beneath = uplink
        .bond
        .as_ref()
        .map_or(uplink.ports.first().and_then(|port| port.mtu), |bond| {
            bond.mtu
        });
    if let Some(vlan) = &mut uplink.vlan {
        vlan.mtu = vlan.mtu.or(beneath.map(|_| 1500));
    }
    Ok(uplink)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A custom bridge that tags a bond's traffic, beside a storage VLAN and a virtual address.
    fn bridged() -> Vec<Link> {
        let address = |ip: &str, length: u8| json!({"local": ip, "prefixlen": length});
        let kind = |kind: &str, data: Value| json!({"info_kind": kind, "info_data": data});
        let interfaces = [
            json!({"ifname": "eno1", "link_type": "ether", "mtu": 9000, "master": "bond0"}),
            json!({"ifname": "eno2", "link_type": "ether", "mtu": 9000, "master": "bond0"}),
            json!({"ifname": "bond0", "mtu": 9000, "linkinfo": kind("bond", json!({"mode": "802.3ad", "ad_lacp_rate": "fast", "updelay": 0}))}),
            json!({"ifname": "bond0.200", "link": "bond0", "linkinfo": kind("vlan", json!({"id": 200})), "addr_info": [address("198.51.100.2", 24)]}),
            json!({"ifname": "br-ex", "mtu": 1500, "linkinfo": kind("openvswitch", Value::Null), "addr_info": [address("192.0.2.100", 32), address("192.0.2.2", 24)]}),
        ];
        let mut links = from_ip(
            &interfaces,
            &[json!({"dst": "default", "gateway": "192.0.2.1", "dev": "br-ex"})],
        );
        links[4].layer = Layer::Bridge(Bridge {
            interfaces: vec!["bond0".into(), "patch-br-int".into()],
            tag: Some(100),
            bond: None,
        });
        links
    }

    #[test]
    fn only_the_path_to_the_nodes_address_is_taken() {
        let found = uplink(&bridged(), &[[192, 0, 2, 2].into()]).unwrap();
        assert_eq!(
            found.to_string(),
            "static address 192.0.2.2/24 on VLAN 100 over bond0 (eno1, eno2)"
        );
        assert_eq!(found.addresses[0].gateway, Some([192, 0, 2, 1].into()));
        let bond = found.bond.unwrap();
        assert_eq!(
            (json!(bond.options), bond.mtu),
            (json!({"lacp_rate": "fast"}), Some(9000))
        );
    }

    #[test]
    fn a_path_that_cannot_be_followed_is_an_error() {
        let mut links = bridged();
        links[2].layer = Layer::Other("team".into());
        assert!(
            uplink(&links, &[[192, 0, 2, 2].into()])
                .unwrap_err()
                .contains("is on bond0")
        );
    }
}
