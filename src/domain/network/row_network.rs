//! The network data that a row of an inventory gives: its own nmstate, or its address columns.

use std::net::IpAddr;

use ipnet::IpNet;
use secrecy::{ExposeSecret, SecretString};

use super::to_nmstate::Finder;
use super::{network_data, to_nmstate, uplink};
use crate::model::{
    Address, Code, Finding, Host, Mac, Nic, Port, Server, StaticNetwork, Uplink, Version, Vlan,
    is_link_local,
};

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

/// The columns as an uplink on `port`. The error reads on from the row's name.
fn of_columns(columns: &StaticNetwork, port: Port) -> Result<Uplink, String> {
    let mut uplink = Uplink {
        ports: vec![port],
        vlan: columns.vlan.map(|id| Vlan {
            name: format!("vlan{id}"),
            id,
            mtu: None,
        }),
        dns: columns.nameservers.clone(),
        ..Uplink::default()
    };
    let Some(address) = columns.address else {
        uplink.own_dns = !uplink.dns.is_empty();
        uplink.addresses.push(Address {
            net: IpNet::default(),
            dynamic: true,
            gateway: None,
        });
        return Ok(uplink);
    };
    let prefix = columns
        .netmask
        .as_deref()
        .and_then(|netmask| prefix_length(netmask, address));
    let net = prefix.and_then(|prefix| IpNet::new(address, prefix.try_into().ok()?).ok());
    let net = net.ok_or(format!("has no usable netmask for {address}"))?;
    let gateway = columns
        .gateway
        .ok_or(format!("has the address {address} and no gateway"))?;
    let by_link = address.is_ipv6() && gateway.is_ipv6() && is_link_local(gateway);
    if gateway == address || !(net.contains(&gateway) || by_link) {
        return Err(format!(
            "has the gateway {gateway}, which is not another address on its subnet {}",
            net.trunc()
        ));
    }
    uplink.addresses.push(Address {
        net,
        dynamic: false,
        gateway: Some(gateway),
    });
    Ok(uplink)
}

fn built(
    columns: &StaticNetwork,
    mac: Mac,
    nics: &[Nic],
    version: Version,
) -> Result<String, String> {
    let nic = uplink::nic_named(nics, mac);
    let port = Port {
        name: nic.unwrap_or("boot").into(),
        by_mac: nic.is_none().then_some(mac),
        mtu: None,
    };
    let uplink = of_columns(columns, port)?;
    let usable = uplink.name_servers();
    if !uplink
        .dns
        .iter()
        .all(|text| text.parse().is_ok_and(|ip| usable.contains(&ip)))
    {
        return Err(
            "has a name server that is not an IP address of the same family as its own".into(),
        );
    }
    if nic.is_none() && !uplink::works_by_mac(&uplink, version) {
        let what = if uplink.vlan.is_some() {
            "a VLAN's"
        } else {
            "an"
        };
        return Err(format!(
            "has no interface name, and OpenShift {version} cannot pick {what} interface by its MAC"
        ));
    }
    to_nmstate::of(&uplink).map(|state| to_nmstate::yaml(&state))
}

/// An installer takes the NIC names in its file as labels for MACs. Metal3 takes them as they are.
fn mapped(row: &Server, text: &str, nics: &[Nic], version: Version) -> Option<String> {
    let paths = network_data::desired(text).paths;
    let is_simple = paths.iter().all(|path| path.vlan.is_none() && !path.bonded);
    let by_mac = uplink::picks_by_mac(is_simple, version);
    let finder = |(label, mac): (_, &Mac)| match uplink::nic_named(nics, *mac) {
        Some(name) => Some((String::as_str(label), Finder::KernelName(name))),
        None => by_mac.then_some((label.as_str(), Finder::Mac(*mac))),
    };
    to_nmstate::with_nics(text, &row.nic_macs.iter().filter_map(finder).collect())
}

/// The row's nmstate, with where it is from. `nics` are those that a host has recorded for the
/// server. The error reads on from the row's name.
pub fn checked(
    row: &Server,
    mac: Mac,
    nics: &[Nic],
    version: Version,
) -> Result<Option<(&'static str, SecretString)>, String> {
    let (source, text) = match &row.network_data {
        Some(given) => {
            let given = given.expose_secret();
            (
                "the inventory",
                mapped(row, given, nics, version).unwrap_or(given.into()),
            )
        }
        None if row.network.is_empty() => return Ok(None),
        None => (
            "the inventory's address columns",
            built(&row.network, mac, nics, version)?,
        ),
    };
    network_data::check(&text)
        .map_err(|rejection| format!("has network data that cannot be used: {}", rejection.why))?;
    Ok(Some((source, text.into())))
}

/// As [`checked`], for a plan.
pub fn of_row(
    row: &Server,
    mac: Mac,
    host: Option<&Host>,
    version: Version,
) -> Result<Option<(&'static str, SecretString)>, Finding> {
    let nics = host.map_or(&[][..], |host| &host.hardware.nics);
    checked(row, mac, nics, version).map_err(|why| {
        Finding::blocker(
            Code::NetworkUnfit,
            format!("At {}, the row of {} {why}.", row.place, row.name),
            "Correct the row. Or give the server's nmstate with --network-data FILE, or --dhcp if it needs none.",
        )
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::HostName;

    fn mac(last: u8) -> Mac {
        format!("00:00:5e:00:53:{last:02x}").parse().unwrap()
    }

    fn row(change: impl FnOnce(&mut StaticNetwork)) -> Server {
        let mut row = Server::new(HostName::trusted("w1"), "192.0.2.200".parse().unwrap());
        row.network = StaticNetwork {
            address: Some([192, 0, 2, 5].into()),
            netmask: Some("255.255.255.0".into()),
            gateway: Some([192, 0, 2, 1].into()),
            nameservers: vec!["192.0.2.53".into()],
            vlan: None,
        };
        change(&mut row.network);
        row
    }

    fn state(row: &Server, nics: &[Nic], version: Version) -> Result<Value, String> {
        let (_, text) = checked(row, mac(1), nics, version)?.unwrap();
        Ok(serde_saphyr::from_str(text.expose_secret()).unwrap())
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
        let row = row(|columns| {
            *columns = StaticNetwork {
                address: "2001:db8::5".parse().ok(),
                netmask: Some("64".into()),
                gateway: "fe80::1".parse().ok(),
                nameservers: vec!["2001:db8::53".into()],
                vlan: Some(30),
            }
        });
        let built = state(&row, &[], Version::NEWEST).unwrap();
        assert_eq!(built["interfaces"][0]["ipv6"]["enabled"], false);
        assert_eq!(
            built["interfaces"][1]["ipv6"]["address"][0]["ip"],
            "2001:db8::5"
        );
        assert_eq!(built["routes"]["config"][0]["next-hop-interface"], "vlan30");
        assert_eq!(built["routes"]["config"][0]["destination"], "::/0");
    }

    #[test]
    fn columns_that_would_strand_the_node_are_refused() {
        for (row, words) in [
            (
                row(|own| own.nameservers = vec!["ns.example.test".into()]),
                "name server",
            ),
            (
                row(|own| own.nameservers.push("2001:db8::53".into())),
                "name server",
            ),
            (row(|own| own.gateway = None), "no gateway"),
            (
                row(|own| own.gateway = Some([198, 51, 100, 1].into())),
                "subnet 192.0.2.0/24",
            ),
            (
                row(|own| own.gateway = "2001:db8::1".parse().ok()),
                "subnet 192.0.2.0/24",
            ),
            (row(|own| own.netmask = None), "netmask"),
        ] {
            let why = state(&row, &[], Version::NEWEST).unwrap_err();
            assert!(why.contains(words), "{why}");
        }
    }

    #[test]
    fn a_vlan_with_no_address_uses_dhcp_on_that_vlan() {
        let row = row(|own| {
            *own = StaticNetwork {
                vlan: Some(30),
                ..StaticNetwork::default()
            }
        });
        let top = &state(&row, &[], Version::NEWEST).unwrap()["interfaces"][1];
        assert_eq!(
            (&top["vlan"]["id"], &top["ipv4"]["dhcp"]),
            (&json!(30), &json!(true))
        );
    }

    #[test]
    fn an_installers_nic_names_stand_for_their_macs() {
        let mut row = row(|_| {});
        row.network_data = Some("interfaces: [{name: bond0, type: bond, ipv4: {enabled: true, dhcp: true}, link-aggregation: {mode: active-backup, port: [left, right]}}]".into());
        row.nic_macs = [("left".into(), mac(1)), ("right".into(), mac(2))].into();
        let recorded = [("ens1f0", 1), ("ens1f1", 2)].map(|(name, last)| Nic {
            name: name.into(),
            mac: Some(mac(last)),
            address: None,
        });
        let named = state(&row, &recorded, Version(4, 10)).unwrap();
        assert_eq!(
            named["interfaces"][0]["link-aggregation"]["port"],
            json!(["ens1f0", "ens1f1"])
        );

        let right = &state(&row, &[], Version::NEWEST).unwrap()["interfaces"][2];
        assert_eq!(
            (&right["name"], &right["identifier"], &right["mac-address"]),
            (&json!("right"), &json!("mac-address"), &json!(mac(2)))
        );
        let too_old = state(&row, &[], Version(4, 12)).unwrap();
        assert!(!too_old.to_string().contains("mac-address"));
    }
}
