//! The running settings in a NodeNetworkState.

use std::net::IpAddr;

use serde_json::Value;

use super::links::{self, BOND_OPTIONS, Bridge, Layer, Link, OvsBond, bond_option, net};
use crate::domain::objects::{Raw, ip};
use crate::model::{Route, Uplink};

pub(super) fn texts(list: &[Value]) -> Vec<String> {
    list.iter().map(|item| item.text("").into()).collect()
}

/// Releases of nmstate have had three names for the list.
pub(super) fn bond_ports(interface: &Value) -> Vec<String> {
    let list = |key| texts(interface.items(&format!("/link-aggregation/{key}")));
    ["port", "ports", "slaves"]
        .into_iter()
        .flat_map(list)
        .collect()
}

pub(super) fn is_dynamic(family: &Value) -> bool {
    family.flag("/dhcp") || family.flag("/autoconf")
}

/// The ports of the bridge that has the port `name`.
fn ports_beside<'a>(state: &'a Value, name: &str) -> &'a [Value] {
    let mut bridges = state
        .items("/interfaces")
        .iter()
        .map(|i| i.items("/bridge/port"));
    bridges
        .find(|ports| ports.iter().any(|port| port["name"] == name))
        .unwrap_or_default()
}

/// What lies beneath the internal port `name`, on its bridge or on one that is patched to it.
fn bridge(state: &Value, name: &str) -> Bridge {
    let all = || state.items("/interfaces").iter();
    let peer = |port: &Value| {
        all().find_map(|i| {
            i.some_text("/patch/peer")
                .filter(|_| i["name"] == port["name"])
        })
    };
    let is_internal =
        |port: &Value| all().any(|i| i["name"] == port["name"] && i["type"] == "ovs-interface");
    let leads_out = |port: &&Value| !is_internal(port) && !port.text("/name").starts_with("patch");
    let own = ports_beside(state, name);
    // The way out is on this bridge, or behind a patch port. OVN's own patch port leads to br-int.
    let patched = own.iter().filter_map(|port| {
        let peer = peer(port).filter(|_| !port.text("/name").ends_with("-to-br-int"))?;
        Some((ports_beside(state, &peer), peer))
    });
    let mut ways = std::iter::once((own, name.to_string())).chain(patched);
    let (ports, entry) = ways
        .find(|(ports, _)| ports.iter().any(|port| leads_out(&port)))
        .unwrap_or_default();
    let tag = |(ports, name): (&[Value], &str)| {
        let port = ports.iter().find(|port| port["name"] == name)?;
        u16::try_from(port.at("/vlan/tag").as_u64()?)
            .ok()
            .filter(|tag| *tag != 0)
    };
    let mut found = Bridge {
        tag: tag((own, name)).or(tag((ports, &entry))),
        ..Bridge::default()
    };
    let out = Vec::from_iter(ports.iter().filter(leads_out));
    match out[..] {
        [only] if only["link-aggregation"].is_object() => {
            let mode = only
                .some_text("/link-aggregation/mode")
                .unwrap_or("active-backup".into());
            found.bond = Some(OvsBond {
                lacp: ["lacp", "balance-tcp"].contains(&mode.as_str()),
                mode,
            });
            found.interfaces.extend(
                only.items("/link-aggregation/port")
                    .iter()
                    .map(|port| port.text("/name").into()),
            );
        }
        _ => found
            .interfaces
            .extend(out.iter().map(|port| port.text("/name").into())),
    }
    found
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
        ("ovs-interface", _) => Layer::Bridge(bridge(state, name)),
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
    let in_main_table = |route: &&Value| {
        route["next-hop-interface"] == name && route["table-id"].as_u64().is_none_or(|id| id == 254)
    };
    // It also lists the routes that OVN has added. Those with no next hop cannot be told from the node's own.
    let route = |route: &Value| {
        let via = ip(route.text("/next-hop-address")).filter(|via| !via.is_unspecified())?;
        let to = route
            .text("/destination")
            .parse()
            .ok()
            .filter(|_| !default(&route))?;
        Some(Route { to, via: Some(via) })
    };
    Link {
        name: name.into(),
        layer,
        mtu: raw["mtu"].as_u64(),
        mac: raw.text("/mac-address").parse().ok(),
        routes: state
            .items("/routes/config")
            .iter()
            .filter(in_main_table)
            .filter_map(route)
            .collect(),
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
    let uplink = links::uplink(&links, addresses)?;
    Ok(Uplink {
        own_dns: uplink.is_dynamic() && !state.items("/dns-resolver/config/server").is_empty(),
        dns,
        search: texts(state.items("/dns-resolver/running/search")),
        ..uplink
    })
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
