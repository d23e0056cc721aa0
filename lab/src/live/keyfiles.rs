//! NetworkManager's keyfiles (`nm-settings-keyfile`), put in the terms of nmstate so that the same
//! switches judge both.

use crate::{
    network::{self, NICS, Uplink},
    object::Object,
    server::Server,
    world::Lab,
};
use serde_json::{Value, json};

fn parse(text: &str) -> Value {
    let (mut profile, mut section) = (json!({}), "");
    for line in text.lines().map(str::trim) {
        if let Some(name) = line.strip_prefix('[') {
            section = name.trim_end_matches(']').trim_start_matches("802-3-");
        } else if let Some((key, value)) = line.split_once('=') {
            profile[section][key.trim()] = json!(value.trim());
        }
    }
    profile
}

/// The device that a profile applies to. It has none if its MAC and its name disagree.
fn device<'a>(server: &Server, profile: &'a Value) -> Option<&'a str> {
    let name = profile.at("connection.interface-name").as_str();
    let Some(mac) = profile.at("ethernet.mac-address").as_str() else {
        return name;
    };
    let mut macs = server.board().macs.iter();
    let nic = NICS[macs.position(|own| own.eq_ignore_ascii_case(mac))?];
    name.is_none_or(|name| name == nic).then_some(nic)
}

/// The values of `address0`, `address1` and so on, each split at its commas.
fn numbered<'a>(section: &'a Value, key: &'a str) -> impl Iterator<Item = Vec<&'a str>> {
    (0..32).filter_map(move |n| Some(section[format!("{key}{n}")].as_str()?.split(',').collect()))
}

fn addressing(section: &Value) -> Value {
    let method = section["method"].as_str().unwrap_or("auto");
    let addresses = numbered(section, "address").map(|own| json!({"ip": own[0].split('/').next()}));
    json!({"enabled": method != "disabled", "dhcp": method == "auto", "address": Vec::from_iter(addresses)})
}

fn routes(name: &str, ipv4: &Value) -> Vec<Value> {
    let route = |to: &str, via: Option<&str>| json!({"destination": to, "next-hop-address": via, "next-hop-interface": name});
    let gateways = numbered(ipv4, "address").filter_map(|own| own.get(1).copied());
    let defaults = gateways.chain(ipv4["gateway"].as_str());
    numbered(ipv4, "route")
        .map(|own| route(own[0], own.get(1).copied()))
        .chain(defaults.map(|via| route("0.0.0.0/0", Some(via))))
        .collect()
}

/// What a server ends up with; None if it is off the network.
pub fn bring_up(lab: Lab, server: &Server, keyfiles: &[String]) -> Option<Uplink> {
    let profiles = Vec::from_iter(keyfiles.iter().map(|text| parse(text)));
    let active: Vec<_> = profiles
        .iter()
        .filter(|own| own.text("connection.autoconnect") != "false")
        .filter_map(|own| Some((device(server, own)?, own)))
        .collect();
    // One profile names another by its device or by its UUID.
    let resolve = |reference: &str| {
        let mut all = active.iter();
        let found = all.find(|(_, own)| own.text("connection.uuid") == reference);
        found.map_or(reference, |(name, _)| name).to_owned()
    };
    let controller = |profile: &Value| {
        let connection = &profile["connection"];
        let reference = connection["controller"].as_str();
        reference.or(connection["master"].as_str()).map(resolve)
    };
    let (mut interfaces, mut all_routes, mut servers) = (Vec::new(), Vec::new(), Vec::new());
    for &(name, profile) in &active {
        let mut ports = active.clone();
        ports.retain(|(_, port)| controller(port).as_deref() == Some(name));
        let mut ports = Vec::from_iter(ports.into_iter().map(|(port, _)| port));
        ports.sort_unstable();
        let mut interface = json!({
            "name": name, "type": profile.at("connection.type"),
            "link-aggregation": {"mode": profile.at("bond.mode"), "port": ports},
            "vlan": {"id": profile.text("vlan.id").parse::<u64>().ok(), "base-iface": resolve(profile.text("vlan.parent"))},
        });
        if controller(profile).is_none() {
            for family in ["ipv4", "ipv6"] {
                interface[family] = addressing(&profile[family]);
                servers.extend(profile[family]["dns"].as_str());
            }
            all_routes.extend(routes(name, &profile["ipv4"]));
        }
        interfaces.push(interface);
    }
    let state = json!({"interfaces": interfaces, "routes": {"config": all_routes}, "dns-resolver": {"config": {"server": servers}}});
    network::activate(lab, server, &state)
}
