//! Host networking, as NetworkManager profiles on disk and as nmstate for Metal3.

use crate::{object::Object, options::Network, server::Server, world::Lab};
use serde_json::Value;
use std::net::{Ipv4Addr, Ipv6Addr};

/// The names and contents of a server's connection profiles.
pub fn profiles(lab: Lab, ip: Ipv4Addr) -> Vec<(&'static str, String)> {
    let profile = |name: &'static str, kind: &str, rest: &str| {
        (
            name,
            format!("[connection]\nid={name}\ntype={kind}\ninterface-name={name}\n{rest}"),
        )
    };
    let manual = format!(
        "\n[ipv4]\nmethod=manual\naddress1={ip}/24,{}\n\n[ipv6]\nmethod=disabled\n",
        lab.ip
    );
    let port = "master=bond0\nslave-type=bond\n";
    match lab.options.network {
        Network::Dhcp => vec![profile(
            "eno1",
            "ethernet",
            "\n[ipv4]\nmethod=auto\n\n[ipv6]\nmethod=auto\n",
        )],
        Network::Static | Network::StaticMac => vec![profile("eno1", "ethernet", &manual)],
        Network::Bond => vec![
            profile(
                "bond0",
                "bond",
                &format!("\n[bond]\nmode=802.3ad\n{manual}"),
            ),
            profile("eno1", "ethernet", port),
            profile("eno2", "ethernet", port),
        ],
        Network::Vlan => vec![profile(
            "eno1.100",
            "vlan",
            &format!("\n[vlan]\nid=100\nparent=eno1\n{manual}"),
        )],
    }
}

pub fn nmstate(lab: Lab, server: &Server) -> String {
    let (ip, mac) = (server.ip, server.macs[0].to_uppercase());
    let by_mac =
        format!("uplink\n  type: ethernet\n  identifier: mac-address\n  mac-address: \"{mac}\"");
    let link = match lab.options.network {
        Network::Dhcp | Network::Static => "eno1\n  type: ethernet",
        Network::StaticMac => &by_mac,
        Network::Bond => {
            "bond0\n  type: bond\n  link-aggregation:\n    mode: 802.3ad\n    port: [eno1, eno2]"
        }
        Network::Vlan => "eno1.100\n  type: vlan\n  vlan:\n    base-iface: eno1\n    id: 100",
    };
    format!(
        "interfaces:\n- name: {link}\n  state: up\n  ipv4:\n    enabled: true\n    dhcp: false\n    \
         address:\n    - ip: {ip}\n      prefix-length: 24\n"
    )
}

/// Whether the named interface rests on one of the server's NICs, at most `depth` links down.
/// With `identifier: mac-address` the name is only a label (nmstate, `InterfaceIdentifier`).
fn is_cabled(server: &Server, state: &Value, name: &str, depth: u8) -> bool {
    let mut interfaces = state.items("interfaces").iter();
    let interface = interfaces
        .find(|i| i["name"] == name)
        .unwrap_or(&Value::Null);
    let below = |name: &str| depth > 0 && is_cabled(server, state, name, depth - 1);
    match interface.text("type") {
        "vlan" => below(interface.text("vlan.base-iface")),
        "bond" => {
            let ports = interface.items("link-aggregation.port");
            ports.iter().filter_map(Value::as_str).any(below)
        }
        _ if interface["identifier"] == "mac-address" => {
            let mac = interface.text("mac-address");
            server.macs.iter().any(|own| own.eq_ignore_ascii_case(mac))
        }
        _ => matches!(name, "eno1" | "eno2"),
    }
}

/// The address that a server ends up with, given its nmstate; None if it is off the network.
pub fn address(lab: Lab, server: &Server, nmstate: &str) -> Option<Ipv4Addr> {
    let state: Value = serde_saphyr::from_str(nmstate).unwrap_or_default();
    let fits = |interface: &&Value| {
        let switch_agrees = match lab.options.network {
            Network::Dhcp | Network::Static | Network::StaticMac => interface["type"] != "vlan",
            Network::Bond => interface["type"] == "bond",
            Network::Vlan => interface.at("vlan.id") == 100,
        };
        switch_agrees && is_cabled(server, &state, interface.text("name"), 3)
    };
    let mut fixed = state
        .items("interfaces")
        .iter()
        .filter(fits)
        .flat_map(|i| i.items("ipv4.address"));
    match fixed.next() {
        Some(address) => {
            let ip: Ipv4Addr = address.text("ip").parse().ok()?;
            (ip.octets()[..3] == lab.ip.octets()[..3] && ip != lab.ip).then_some(ip)
        }
        None => (lab.options.network == Network::Dhcp).then_some(server.ip),
    }
}

/// The first IPv6 address that the nmstate puts on one of the server's links.
pub fn ipv6(server: &Server, nmstate: &str) -> Option<Ipv6Addr> {
    let state: Value = serde_saphyr::from_str(nmstate).ok()?;
    let interfaces = state.items("interfaces").iter();
    interfaces
        .filter(|i| i.flag("ipv6.enabled") && is_cabled(server, &state, i.text("name"), 3))
        .flat_map(|i| i.items("ipv6.address"))
        .find_map(|address| address.text("ip").parse().ok())
}
