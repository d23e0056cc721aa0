//! The new host's nmstate: given, built from an inventory's columns, or carried over.

use std::net::IpAddr;

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::chain::Chain;
use super::hardware::Described;
use crate::model::action::some_of;
use crate::model::finding::{Code, Finding};
use crate::model::hardware::Mac;
use crate::model::plan::Network;
use crate::model::server::{Server, StaticNetwork};
use crate::model::version::Version;

fn unfit(evidence: String) -> Finding {
    let next =
        "Give the new server's nmstate with --network-data FILE, or --dhcp if it needs none.";
    Finding::blocker(Code::NetworkUnfit, evidence, next)
}

/// Puts `new` in place of `old`, and refuses any other MAC that the new server does not have.
fn map_macs(nmstate: &str, old: Option<Mac>, new: Mac, own: &[Mac]) -> Result<String, Finding> {
    let words = nmstate.split(|c: char| !c.is_ascii_hexdigit() && c != ':');
    let macs = words
        .filter(|word| word.len() == 17)
        .filter_map(|word| Some((word, word.parse::<Mac>().ok()?)));
    let (mut mapped, mut strangers) = (nmstate.to_string(), Vec::new());
    for (word, mac) in macs {
        if Some(mac) == old {
            mapped = mapped.replace(word, &new.to_string());
        } else if mac != new && !own.contains(&mac) {
            strangers.push(mac);
        }
    }
    if strangers.is_empty() {
        return Ok(mapped);
    }
    Err(unfit(format!(
        "The old host's network data names {}, and only the boot NIC can be matched to one of the new server's.",
        some_of(strangers)
    )))
}

fn prefix_length(netmask: &str, address: IpAddr) -> Option<u32> {
    let bits = if address.is_ipv4() { 32 } else { 128 };
    let mask = match netmask.parse::<IpAddr>() {
        Ok(IpAddr::V4(mask)) if address.is_ipv4() => u128::from(mask.to_bits()) << 96,
        Ok(IpAddr::V6(mask)) if address.is_ipv6() => mask.to_bits(),
        _ => {
            return netmask
                .trim_start_matches('/')
                .parse()
                .ok()
                .filter(|length| (1..=bits).contains(length));
        }
    };
    Some(mask.leading_ones()).filter(|ones| *ones > 0 && *ones == mask.count_ones())
}

fn build(
    settings: &StaticNetwork,
    address: IpAddr,
    mac: Mac,
    version: Version,
) -> Result<Value, Finding> {
    if version < Version(4, 14) {
        return Err(unfit(format!(
            "OpenShift {version} cannot pick an interface by its MAC, and the inventory has no interface name."
        )));
    }
    let prefix = settings
        .netmask
        .as_deref()
        .and_then(|netmask| prefix_length(netmask, address));
    let prefix = prefix.ok_or_else(|| {
        unfit(format!(
            "The inventory has no usable netmask for {address}."
        ))
    })?;
    if settings
        .gateway
        .is_some_and(|gateway| gateway.is_ipv4() != address.is_ipv4())
    {
        return Err(unfit(format!(
            "The inventory's gateway is of another family than {address}."
        )));
    }
    let off = json!({"enabled": false});
    let mut interfaces = vec![json!({
        "name": "boot", "type": "ethernet", "state": "up",
        "identifier": "mac-address", "mac-address": mac, "ipv4": off, "ipv6": off,
    })];
    interfaces.extend(settings.vlan.map(|id| {
        json!({
            "name": format!("vlan{id}"), "type": "vlan", "state": "up",
            "vlan": {"base-iface": "boot", "id": id}, "ipv4": off, "ipv6": off,
        })
    }));
    let (family, everywhere) = if address.is_ipv4() {
        ("ipv4", "0.0.0.0/0")
    } else {
        ("ipv6", "::/0")
    };
    let last = interfaces.len() - 1;
    interfaces[last][family] = json!({"enabled": true, "dhcp": false, "address": [{"ip": address, "prefix-length": prefix}]});
    let route = |gateway| json!({"destination": everywhere, "next-hop-address": gateway, "next-hop-interface": interfaces[last]["name"]});
    Ok(json!({
        "interfaces": interfaces,
        "routes": {"config": Vec::from_iter(settings.gateway.map(route))},
        "dns-resolver": {"config": {"server": settings.nameservers}},
    }))
}

/// The nmstate that an inventory's row gives, with where it is from.
pub fn of_row(
    row: &Server,
    mac: Mac,
    version: Version,
) -> Result<Option<(&'static str, SecretString)>, Finding> {
    if let Some(given) = &row.network_data {
        return Ok(Some(("the inventory", given.clone())));
    }
    let built = row
        .network
        .address
        .map(|address| build(&row.network, address, mac, version));
    Ok(built.transpose()?.map(|nmstate| {
        (
            "the inventory's address columns",
            format!("{nmstate:#}").into(),
        )
    }))
}

/// How the new host gets on the network, and the nmstate if it needs one. `carried` is the old
/// host's; `beside_old` says that both nodes will be up at once.
pub fn choose(
    server: &Described,
    chain: &Chain,
    carried: Option<&SecretString>,
    (mac, version, beside_old): (Mac, Version, bool),
) -> Result<(Network, Option<SecretString>), Finding> {
    let data = |source: &str, text: SecretString| {
        Ok((
            Network::Data {
                source: source.into(),
            },
            Some(text),
        ))
    };
    let Described {
        request,
        row,
        host,
        chosen,
    } = server;
    if request.dhcp {
        return Ok((Network::Dhcp, None));
    }
    if let Some(given) = &request.network_data {
        return data("--network-data", given.clone());
    }
    let old_secret = chain.host.and_then(|host| host.network_secret.as_ref());
    // What the same server was installed with says more than an inventory's columns can.
    let reinstalled = chosen.same_server && old_secret.is_some();
    if let Some(row) = row.filter(|row| row.network_data.is_some() || !reinstalled)
        && let Some((source, nmstate)) = of_row(row, mac, version)?
    {
        return data(source, nmstate);
    }
    if !chosen.same_server && host.is_some_and(|spare| spare.network_secret.is_some()) {
        return Ok((Network::Kept, None));
    }
    let Some(name) = old_secret else {
        return Ok((Network::Unstated, None));
    };
    let carried = carried.ok_or_else(|| {
        unfit(format!(
            "The old host's Secret {name} is gone, or has no nmstate key."
        ))
    })?;
    if beside_old {
        return Err(unfit(format!(
            "{} keeps its static address until the new node has joined.",
            chain.name
        )));
    }
    let old_mac = chain.host.and_then(|host| host.boot_mac);
    let mut own = chosen
        .system
        .map(|system| system.macs.clone())
        .unwrap_or_default();
    own.extend(host.iter().flat_map(|host| &host.hardware.macs));
    let mapped = match map_macs(carried.expose_secret(), old_mac, mac, &own) {
        Err(_) if chosen.same_server && old_mac == Some(mac) => carried.clone(),
        mapped => mapped?.into(),
    };
    data(&format!("Secret {name}"), mapped)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mac(last: u8) -> Mac {
        format!("00:00:5e:00:53:{last:02x}").parse().unwrap()
    }

    #[test]
    fn the_boot_mac_is_mapped_and_any_other_is_refused() {
        let nmstate = "mac-address: 00:00:5E:00:53:0A\nip: 2001:db8::1:2:3:4\n";
        let mapped = map_macs(nmstate, Some(mac(10)), mac(1), &[]).unwrap();
        assert_eq!(
            mapped,
            "mac-address: 00:00:5e:00:53:01\nip: 2001:db8::1:2:3:4\n"
        );
        let bond = format!("{nmstate}mac-address: \"00:00:5e:00:53:0b\"");
        let refusal = map_macs(&bond, Some(mac(10)), mac(1), &[mac(2)]).unwrap_err();
        assert!(refusal.evidence.contains("00:00:5e:00:53:0b"));
    }

    #[test]
    fn netmasks_must_be_contiguous_and_of_the_right_family() {
        let (v4, v6) = ("192.0.2.5".parse().unwrap(), "2001:db8::5".parse().unwrap());
        assert_eq!(prefix_length("255.255.255.192", v4), Some(26));
        assert_eq!(prefix_length("ffff:ffff:ffff:ffff::", v6), Some(64));
        assert_eq!(prefix_length("/64", v6), Some(64));
        for bad in ["255.0.255.0", "64", "0.0.0.0", "ffff::"] {
            assert_eq!(prefix_length(bad, v4), None, "{bad}");
        }
    }

    #[test]
    fn an_ipv6_address_goes_on_the_vlan_and_not_beneath_it() {
        let address = "2001:db8::5".parse().unwrap();
        let settings = StaticNetwork {
            address: Some(address),
            netmask: Some("64".into()),
            gateway: Some("2001:db8::1".parse().unwrap()),
            nameservers: vec!["2001:db8::53".into()],
            vlan: Some(30),
        };
        let built = build(&settings, address, mac(1), Version::NEWEST).unwrap();
        assert_eq!(built["interfaces"][0]["ipv6"]["enabled"], false);
        assert_eq!(
            built["interfaces"][1]["ipv6"]["address"][0]["ip"],
            "2001:db8::5"
        );
        assert_eq!(built["routes"]["config"][0]["next-hop-interface"], "vlan30");
        assert_eq!(built["routes"]["config"][0]["destination"], "::/0");
    }
}
