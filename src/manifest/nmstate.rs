//! An uplink as nmstate, for a host's network Secret.

use serde_json::{Value, json};

use crate::model::Uplink;

fn interface(name: &str, kind: &str, mtu: Option<u64>) -> Value {
    let off = json!({"enabled": false});
    let mut interface =
        json!({"name": name, "type": kind, "state": "up", "ipv4": off, "ipv6": off});
    if let Some(mtu) = mtu {
        interface["mtu"] = mtu.into();
    }
    interface
}

/// A MAC is written only to choose a NIC. Anywhere else nmstate would clone it.
pub fn of(uplink: &Uplink) -> Value {
    let mut interfaces = Vec::new();
    for port in &uplink.ports {
        let mut nic = interface(&port.name, "ethernet", port.mtu);
        if let Some(mac) = port.by_mac {
            (nic["identifier"], nic["mac-address"]) = (json!("mac-address"), json!(mac));
        }
        interfaces.push(nic);
    }
    if let Some(bond) = &uplink.bond {
        let ports: Vec<_> = uplink.ports.iter().map(|port| &port.name).collect();
        let mut link = interface(&bond.name, "bond", bond.mtu);
        link["link-aggregation"] =
            json!({"mode": bond.mode, "options": bond.options, "port": ports});
        interfaces.push(link);
    }
    if let Some(vlan) = &uplink.vlan {
        let mut link = interface(&vlan.name, "vlan", vlan.mtu);
        link["vlan"] = json!({"base-iface": uplink.base(), "id": vlan.id});
        interfaces.push(link);
    }
    let mut routes = Vec::new();
    for address in &uplink.addresses {
        let (ip, length) = (address.net.addr(), address.net.prefix_len());
        let (family, everywhere) = if ip.is_ipv4() {
            ("ipv4", "0.0.0.0/0")
        } else {
            ("ipv6", "::/0")
        };
        let mut settings = json!({"enabled": true, "dhcp": address.dynamic});
        if ip.is_ipv6() {
            settings["autoconf"] = address.dynamic.into();
        }
        if !address.dynamic {
            settings["address"] = json!([{"ip": ip, "prefix-length": length}]);
            routes.extend(address.gateway.map(|gateway| {
                json!({"destination": everywhere, "next-hop-address": gateway, "next-hop-interface": uplink.top()})
            }));
        }
        if let Some(top) = interfaces.last_mut() {
            top[family] = settings;
        }
    }
    let mut state = json!({"interfaces": interfaces, "routes": {"config": routes}});
    if !uplink.is_dynamic() {
        state["dns-resolver"]["config"]["server"] = json!(uplink.dns);
        if !uplink.search.is_empty() {
            state["dns-resolver"]["config"]["search"] = json!(uplink.search);
        }
    }
    state
}
