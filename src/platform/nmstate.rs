//! nmstate: a NodeNetworkState's running settings, and what a host's network data asks for.

use std::net::IpAddr;

use serde_json::Value;

use super::json::{Raw, ip};
use super::links::{self, BOND_OPTIONS, Layer, Link, bond_option, net};
use crate::model::Uplink;

/// The least that network data has to be.
pub fn lists_interfaces(text: &str) -> bool {
    serde_saphyr::from_str::<Value>(text).is_ok_and(|state| state["interfaces"].is_array())
}

fn texts(list: &[Value]) -> Vec<String> {
    list.iter().map(|item| item.text("").into()).collect()
}

/// Releases of nmstate have had three names for the list.
fn bond_ports(interface: &Value) -> Vec<String> {
    let list = |key| texts(interface.items(&format!("/link-aggregation/{key}")));
    ["port", "ports", "slaves"]
        .into_iter()
        .flat_map(list)
        .collect()
}

fn is_dynamic(family: &Value) -> bool {
    family.flag("/dhcp") || family.flag("/autoconf")
}

fn link(state: &Value, raw: &Value) -> Link {
    let name = raw.text("/name");
    let id = |value: &Value| value.as_u64().and_then(|id| u16::try_from(id).ok());
    let option = |key: &&str| bond_option(key, &raw["link-aggregation"]["options"][key]);
    let layer = match (raw.text("/type"), id(raw.at("/vlan/id"))) {
        ("ethernet", _) => Layer::Ethernet,
        ("bond", _) => Layer::Bond {
            mode: raw.text("/link-aggregation/mode").into(),
            options: BOND_OPTIONS.iter().filter_map(option).collect(),
            ports: bond_ports(raw),
        },
        ("vlan", Some(id)) => Layer::Vlan {
            id,
            base: raw.text("/vlan/base-iface").into(),
        },
        ("ovs-interface", _) => {
            let bridges = state
                .items("/interfaces")
                .iter()
                .map(|i| i.items("/bridge/port"));
            let own = |port: &&Value| port["name"] == name;
            let ports = { bridges }
                .find(|ports| ports.iter().any(|port| own(&port)))
                .unwrap_or_default();
            Layer::Bridge {
                tag: ports
                    .iter()
                    .find(own)
                    .and_then(|port| id(port.at("/vlan/tag")))
                    .filter(|tag| *tag != 0),
                ports: ports.iter().map(|port| port.text("/name").into()).collect(),
            }
        }
        (other, _) => Layer::Other(other.into()),
    };
    let addresses = [&raw["ipv4"], &raw["ipv6"]].into_iter().flat_map(|family| {
        let entries = family.items("/address").iter();
        entries.filter_map(|entry| Some((net(entry, "ip", "prefix-length")?, is_dynamic(family))))
    });
    let default = |route: &&Value| {
        route["next-hop-interface"] == name && route.text("/destination").ends_with("/0")
    };
    let routes = state.items("/routes/running").iter().filter(default);
    Link {
        name: name.into(),
        layer,
        mtu: raw["mtu"].as_u64(),
        addresses: addresses.collect(),
        gateways: routes
            .filter_map(|route| ip(route.text("/next-hop-address")))
            .collect(),
    }
}

/// The uplink in a NodeNetworkState.
pub fn running_uplink(raw: &Value, addresses: &[IpAddr]) -> Result<Uplink, String> {
    let state = raw.at("/status/currentState");
    // A bridge has the name of its own port, and a patch port is no uplink.
    let interfaces = (state.items("/interfaces").iter())
        .filter(|i| i["type"] != "ovs-bridge" && i["patch"].is_null());
    let links: Vec<_> = interfaces.map(|raw| link(state, raw)).collect();
    let mut dns = texts(state.items("/dns-resolver/running/server"));
    // On bare metal a node's own CoreDNS comes first, and a ramdisk has none.
    dns.retain(|server| ip(server).is_none_or(|server| !addresses.contains(&server)));
    Ok(Uplink {
        dns,
        search: texts(state.items("/dns-resolver/running/search")),
        ..links::uplink(&links, addresses)?
    })
}

/// What a host's network data gives its server.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Desired {
    /// Those on the interface with the default route come first.
    pub static_addresses: Vec<IpAddr>,
    /// Some interface uses DHCP, or there is none that has a static address.
    pub dynamic: bool,
    pub has_dns: bool,
    /// The NICs that it picks by kernel name.
    pub nics: Vec<String>,
}

pub fn desired(text: &str) -> Desired {
    let state: Value = serde_saphyr::from_str(text).unwrap_or_default();
    let mut interfaces: Vec<_> = state
        .items("/interfaces")
        .iter()
        .filter(|i| !["absent", "down"].contains(&i.text("/state")))
        .collect();
    let routed = |interface: &Value| {
        (state.items("/routes/config").iter()).any(|route| {
            route["next-hop-interface"] == interface["name"]
                && route.text("/destination").ends_with("/0")
        })
    };
    interfaces.sort_by_key(|interface| !routed(interface));
    let families = || {
        interfaces
            .iter()
            .flat_map(|i| [&i["ipv4"], &i["ipv6"]])
            .filter(|family| family["enabled"] != false)
    };
    let static_addresses: Vec<_> = (families().filter(|family| !is_dynamic(family)))
        .flat_map(|family| family.items("/address"))
        .filter_map(|entry| ip(entry.text("/ip")))
        .collect();
    let is_nic = |i: &Value| i["type"] == "ethernet" && i["identifier"] != "mac-address";
    let mut nics = Vec::new();
    for interface in &interfaces {
        nics.extend(is_nic(interface).then(|| interface.text("/name").to_string()));
        nics.extend(bond_ports(interface));
        nics.extend(interface.some_text("/vlan/base-iface"));
    }
    nics.retain(|name| {
        interfaces
            .iter()
            .all(|i| i["name"] != name.as_str() || is_nic(i))
    });
    nics.sort();
    nics.dedup();
    Desired {
        dynamic: static_addresses.is_empty() || families().any(is_dynamic),
        static_addresses,
        has_dns: !state.items("/dns-resolver/config/server").is_empty(),
        nics,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_node_network_state_gives_the_uplink_beneath_br_ex() {
        let ipv4 = json!({"dhcp": false, "address": [{"ip": "192.0.2.2", "prefix-length": 24}]});
        let raw = json!({"status": {"currentState": {
            "interfaces": [
                {"name": "br-ex", "type": "ovs-bridge", "bridge": {"port": [{"name": "br-ex"}, {"name": "eno1.7"}, {"name": "patch"}]}},
                {"name": "br-ex", "type": "ovs-interface", "ipv4": ipv4},
                {"name": "patch", "type": "ovs-interface", "patch": {"peer": "other"}},
                {"name": "eno1.7", "type": "vlan", "vlan": {"id": 7, "base-iface": "eno1"}},
                {"name": "eno1", "type": "ethernet"},
            ],
            "dns-resolver": {"running": {"server": ["192.0.2.2", "192.0.2.53"]}},
        }}});
        let found = running_uplink(&raw, &[[192, 0, 2, 2].into()]).unwrap();
        assert_eq!(
            found.to_string(),
            "static address 192.0.2.2/24 on VLAN 7 over eno1"
        );
        assert_eq!(
            found.dns,
            ["192.0.2.53"],
            "a ramdisk has no CoreDNS of its own"
        );
    }
}
