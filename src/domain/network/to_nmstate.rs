//! An uplink as nmstate, for a host's network Secret.

use std::collections::BTreeMap;
use std::net::IpAddr;

use nmstate::{
    BaseInterface, BondInterface, DnsClientState, DnsState, EthernetInterface, Interface,
    InterfaceIdentifier, InterfaceIpAddr, InterfaceState, NetworkState, RouteEntry, VlanConfig,
    VlanInterface,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::network_data;
use crate::domain::objects::{Raw, render};
use crate::model::{Address, Bond, Mac, Uplink, sorted};

/// The library writes `enabled` only for settings that it has read it from.
fn family<T: DeserializeOwned>(enabled: bool) -> Option<T> {
    serde_json::from_value(json!({"enabled": enabled})).ok()
}

/// Brings an interface up, with no address.
fn set_up(base: &mut BaseInterface, name: &str, mtu: Option<u64>) {
    (base.name, base.state, base.mtu) = (name.into(), InterfaceState::Up, mtu);
    (base.ipv4, base.ipv6) = (family(false), family(false));
}

fn bond(uplink: &Uplink, bond: &Bond) -> Result<BondInterface, String> {
    let mut link = BondInterface::new();
    set_up(&mut link.base, &bond.name, bond.mtu);
    let ports = Vec::from_iter(uplink.ports.iter().map(|port| &port.name));
    let settings = json!({"mode": bond.mode, "options": bond.options, "port": ports});
    link.bond = serde_json::from_value(settings).map_err(|error| error.to_string())?;
    // With `fail_over_mac=active` the bond takes the MAC of whichever port is in use.
    let follows_port = bond
        .options
        .get("fail_over_mac")
        .is_some_and(|how| how == "active");
    let reserved = !follows_port && uplink.addresses.iter().any(|address| address.dynamic);
    link.base.mac_address = bond.mac.filter(|_| reserved).map(|mac| mac.to_string());
    Ok(link)
}

fn add_address(top: &mut BaseInterface, address: &Address, uplink: &Uplink) {
    let (ip, dynamic) = (address.net.addr(), address.dynamic);
    let mut fixed = InterfaceIpAddr::default();
    (fixed.ip, fixed.prefix_length) = (ip, address.net.prefix_len());
    let fixed = (!dynamic).then(|| vec![fixed]);
    // nmstate puts a name server only on an interface that takes none of that family from DHCP.
    let is_named = uplink
        .name_servers()
        .iter()
        .any(|server| server.is_ipv4() == ip.is_ipv4());
    let auto_dns =
        (dynamic && (uplink.own_dns || (uplink.needs_dns() && is_named))).then_some(false);
    if ip.is_ipv4() {
        let own = top.ipv4.insert(family(true).unwrap_or_default());
        (own.dhcp, own.addresses, own.auto_dns) = (Some(dynamic), fixed, auto_dns);
    } else {
        let own = top.ipv6.insert(family(true).unwrap_or_default());
        (own.dhcp, own.addresses, own.auto_dns) = (Some(dynamic), fixed, auto_dns);
        own.autoconf = Some(dynamic);
    }
}

fn routes(uplink: &Uplink) -> Vec<RouteEntry> {
    let entry = |(to, via): (String, Option<IpAddr>)| {
        let mut route = RouteEntry::new();
        (route.destination, route.next_hop_iface) = (Some(to), Some(uplink.top().into()));
        route.next_hop_addr = via.map(|via| via.to_string());
        route
    };
    let gateways = uplink
        .addresses
        .iter()
        .filter(|own| !own.dynamic)
        .filter_map(|own| own.gateway);
    let defaults = gateways.map(|via| {
        (
            if via.is_ipv4() { "0.0.0.0/0" } else { "::/0" }.into(),
            Some(via),
        )
    });
    let others = uplink
        .routes
        .iter()
        .map(|route| (route.to.to_string(), route.via));
    defaults.chain(others).map(entry).collect()
}

/// The error says which setting nmstate does not know.
pub fn of(uplink: &Uplink) -> Result<Value, String> {
    let mut interfaces = Vec::new();
    for port in &uplink.ports {
        let mut nic = EthernetInterface::new();
        set_up(&mut nic.base, &port.name, port.mtu);
        nic.base.identifier = port.by_mac.map(|_| InterfaceIdentifier::MacAddress);
        nic.base.mac_address = port.by_mac.map(|mac| mac.to_string());
        interfaces.push(Interface::Ethernet(Box::new(nic)));
    }
    if let Some(own) = &uplink.bond {
        interfaces.push(Interface::Bond(Box::new(bond(uplink, own)?)));
    }
    if let Some(vlan) = &uplink.vlan {
        let mut link = VlanInterface::new();
        set_up(&mut link.base, &vlan.name, vlan.mtu);
        let settings = link.vlan.insert(VlanConfig::default());
        (settings.base_iface, settings.id) = (Some(uplink.base().into()), vlan.id);
        interfaces.push(Interface::Vlan(Box::new(link)));
    }
    let top = interfaces
        .last_mut()
        .ok_or("it has no NIC")?
        .base_iface_mut();
    for address in &uplink.addresses {
        add_address(top, address, uplink);
    }

    let names = Vec::from_iter(interfaces.iter().map(|own| own.name().to_string()));
    let mut state = NetworkState::new();
    interfaces
        .into_iter()
        .for_each(|interface| state.append_interface_data(interface));
    state.routes.config = Some(routes(uplink));
    if uplink.needs_dns() {
        let client = state
            .dns
            .insert(DnsState::new())
            .config
            .insert(DnsClientState::new());
        client.server = Some(
            uplink
                .name_servers()
                .iter()
                .map(IpAddr::to_string)
                .collect(),
        );
        client.search = Some(uplink.search.clone()).filter(|search| !search.is_empty());
    }
    // The library sorts them by name, and a plan reads better from the NICs upwards.
    let mut state = sorted(state);
    if let Some(all) = state["interfaces"].as_array_mut() {
        all.sort_by_key(|own| names.iter().position(|name| own["name"] == *name));
    }
    Ok(state)
}

pub fn yaml(state: &Value) -> String {
    render::yaml(std::slice::from_ref(state))
}

/// How to find a NIC that network data knows only by a label.
pub enum Finder<'a> {
    KernelName(&'a str),
    Mac(Mac),
}

fn rename(value: &mut Value, nics: &BTreeMap<&str, Finder>, is_name: bool) {
    const NAMING_KEYS: [&str; 8] = [
        "name",
        "port",
        "ports",
        "slaves",
        "primary",
        "base-iface",
        "next-hop-interface",
        "copy-mac-from",
    ];
    match value {
        Value::String(label) if is_name => {
            if let Some(Finder::KernelName(name)) = nics.get(label.as_str()) {
                *label = name.to_string();
            }
        }
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| rename(item, nics, is_name)),
        Value::Object(fields) => {
            for (key, inner) in fields {
                rename(inner, nics, NAMING_KEYS.contains(&key.as_str()));
            }
        }
        _ => {}
    }
}

/// `text`, with each labelled NIC replaced by the real one. `None` if that changes nothing.
pub fn with_nics(text: &str, nics: &BTreeMap<&str, Finder>) -> Option<String> {
    let given = network_data::parsed(text)?;
    let mut state = given.clone();
    let interfaces = state.get_mut("interfaces")?.as_array_mut()?;
    for label in network_data::desired(text).nics {
        let Some(Finder::Mac(mac)) = nics.get(label.as_str()) else {
            continue;
        };
        // A bond's port, or a VLAN's base, need not be listed.
        if interfaces.iter().all(|own| own.text("/name") != label) {
            interfaces.push(json!({"name": label, "type": "ethernet", "state": "up"}));
        }
        let nic = interfaces
            .iter_mut()
            .find(|own| own.text("/name") == label)?;
        (nic["identifier"], nic["mac-address"]) = (json!("mac-address"), json!(mac));
    }
    rename(&mut state, nics, false);
    (state != given).then(|| yaml(&state))
}

#[cfg(test)]
mod tests {
    use ipnet::IpNet;
    use proptest::prelude::*;
    use proptest::{collection, option, sample};

    use super::*;
    use crate::model::{Port, Route, Vlan};

    fn address(
        net: &'static str,
        gateways: [&'static str; 2],
    ) -> impl Strategy<Value = Option<Address>> {
        let own = (any::<bool>(), option::of(sample::select(gateways.to_vec())));
        option::of(own.prop_map(move |(dynamic, gateway)| Address {
            net: net.parse().unwrap(),
            dynamic,
            gateway: gateway.map(|ip| ip.parse().unwrap()),
        }))
    }

    /// The options that the kernel shows for each mode.
    fn bonds() -> impl Strategy<Value = Bond> {
        let settings = vec![
            (
                "802.3ad",
                json!({"miimon": 100, "lacp_rate": "fast", "min_links": 1, "ad_select": "bandwidth", "xmit_hash_policy": "layer3+4"}),
            ),
            (
                "active-backup",
                json!({"miimon": 100, "updelay": 200, "primary": "eno1", "primary_reselect": "failure"}),
            ),
            (
                "active-backup",
                json!({"arp_interval": 1000, "arp_ip_target": "192.0.2.1,192.0.2.53", "arp_validate": "all", "fail_over_mac": "active"}),
            ),
            (
                "balance-xor",
                json!({"xmit_hash_policy": "vlan+srcmac", "balance-slb": true}),
            ),
            ("balance-rr", json!({})),
            ("balance-alb", json!({"miimon": 100})),
        ];
        (sample::select(settings), any::<bool>()).prop_map(|((mode, options), has_mac)| Bond {
            name: "bond0".into(),
            mode: mode.into(),
            options: serde_json::from_value(options).unwrap(),
            mac: has_mac.then(|| "52:54:00:00:53:02".parse().unwrap()),
            ..Bond::default()
        })
    }

    prop_compose! {
        fn uplinks()(
            bond in option::of(bonds()),
            vlan in option::of(1..=4094_u16),
            mtu in option::of(1280..=9216_u64),
            by_mac in any::<bool>(),
            addresses in (address("192.0.2.12/24", ["192.0.2.1", "192.0.2.254"]), address("2001:db8::12/64", ["2001:db8::1", "fe80::1"]))
                .prop_filter("a node has an address", |(v4, v6)| v4.is_some() || v6.is_some()),
            dns in collection::vec(sample::select(vec!["192.0.2.53", "198.51.100.53", "2001:db8::53", "fe80::1%br-ex", "fe80::1"]), 0..5),
            search in collection::vec("[a-z0-9]{1,5}(\\.test)?", 0..3),
            own_dns in any::<bool>(),
            routes in sample::subsequence(vec![("203.0.113.0/24", Some("192.0.2.7")), ("198.51.100.9/32", None), ("2001:db8:1::/48", Some("fe80::2"))], 0..3),
        ) -> Uplink {
            let count = 1 + usize::from(bond.is_some());
            let port = |n| Port {
                name: format!("eno{n}"),
                by_mac: (by_mac && count == 1).then(|| "52:54:00:00:53:01".parse().unwrap()),
                mtu,
            };
            let mut uplink = Uplink {
                ports: (1..=count).map(port).collect(),
                bond: bond.map(|bond| Bond { mtu, ..bond }),
                vlan: vlan.map(|id| Vlan { name: format!("vlan{id}"), id, mtu }),
                addresses: addresses.0.into_iter().chain(addresses.1).collect(),
                dns: dns.into_iter().map(String::from).collect(),
                search,
                ..Uplink::default()
            };
            uplink.own_dns = own_dns && uplink.is_dynamic() && !uplink.name_servers().is_empty();
            for (to, via) in routes {
                let to: IpNet = to.parse().unwrap();
                if uplink.has_family(to.addr()) {
                    uplink.routes.push(Route { to, via: via.map(|ip| ip.parse().unwrap()) });
                }
            }
            uplink
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn nmstate_makes_keyfiles_with_every_setting_of_all_that_we_generate(uplink in uplinks()) {
            let text = yaml(&of(&uplink).unwrap());
            let by_mac = [("eno1", Finder::Mac("52:54:00:00:53:01".parse().unwrap())), ("eno2", Finder::KernelName("ens2f1"))];
            for text in with_nics(&text, &by_mac.into()).iter().chain([&text]) {
                prop_assert_eq!(network_data::check(text), Ok(()), "{}", text);
                let keyfiles = format!("{:?}", NetworkState::new_from_yaml(text).unwrap().gen_conf());
                let fixed = uplink.addresses.iter().filter(|own| !own.dynamic);
                let mut expected = Vec::from_iter(fixed.clone().map(|own| own.net.to_string()));
                expected.extend(fixed.filter_map(|own| own.gateway).map(|ip| ip.to_string()));
                expected.extend(uplink.routes.iter().map(|route| route.to.to_string()));
                expected.extend(uplink.ports[0].mtu.map(|mtu| format!("mtu={mtu}")));
                expected.extend(uplink.name_servers().iter().filter(|_| uplink.needs_dns()).map(IpAddr::to_string));
                for setting in expected {
                    prop_assert!(keyfiles.contains(&setting), "no {} in {}", setting, keyfiles);
                }
            }
        }
    }
}
