//! The new host's nmstate: given, built from an inventory's columns, carried over, or made from
//! what the nodes show.

use std::net::IpAddr;

use ipnet::IpNet;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::chain::Chain;
use super::hardware::Described;
use super::survey::{Assessment, NodeSurvey};
use super::uplink::{self, Found};
use crate::manifest::{nmstate, render};
use crate::model::{
    Address, Code, Facts, Finding, Host, Mac, Network, NetworkRecord, Node, Port, Server,
    StaticNetwork, Uplink, Version, Vlan, all_of,
};
use crate::platform::nmstate::{Desired, desired};
use crate::platform::openshift::NETWORK_ANNOTATIONS;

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
        all_of(strangers)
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

/// `nic` is the kernel's name for the boot NIC, if a host has recorded it.
fn build(
    settings: &StaticNetwork,
    address: IpAddr,
    (mac, nic): (Mac, Option<&str>),
    version: Version,
) -> Result<Value, Finding> {
    let prefix = settings
        .netmask
        .as_deref()
        .and_then(|netmask| prefix_length(netmask, address));
    let net = prefix.and_then(|prefix| IpNet::new(address, prefix.try_into().ok()?).ok());
    let net = net.ok_or_else(|| {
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
    let uplink = Uplink {
        ports: vec![Port {
            name: nic.unwrap_or("boot").into(),
            by_mac: nic.is_none().then_some(mac),
            mtu: None,
        }],
        vlan: settings.vlan.map(|id| Vlan {
            name: format!("vlan{id}"),
            id,
            mtu: None,
        }),
        addresses: vec![Address {
            net,
            dynamic: false,
            gateway: settings.gateway,
        }],
        dns: settings.nameservers.clone(),
        ..Uplink::default()
    };
    if nic.is_none() && !uplink::works_by_mac(&uplink, version) {
        let what = if uplink.vlan.is_some() {
            "a VLAN's"
        } else {
            "an"
        };
        return Err(unfit(format!(
            "OpenShift {version} cannot pick {what} interface by its MAC, and the inventory has no interface name."
        )));
    }
    Ok(nmstate::of(&uplink))
}

/// The nmstate that an inventory's row gives, with where it is from.
pub fn of_row(
    row: &Server,
    mac: Mac,
    host: Option<&Host>,
    version: Version,
) -> Result<Option<(&'static str, SecretString)>, Finding> {
    if let Some(given) = &row.network_data {
        return Ok(Some(("the inventory", given.clone())));
    }
    let nic = host.and_then(|host| uplink::nic_named(&host.hardware.nics, mac));
    let built = row
        .network
        .address
        .map(|address| build(&row.network, address, (mac, nic), version));
    Ok(built.transpose()?.map(|nmstate| {
        (
            "the inventory's address columns",
            format!("{nmstate:#}").into(),
        )
    }))
}

/// How the new host gets on the network.
pub struct Settings {
    pub network: Network,
    pub data: Option<SecretString>,
    /// The data, if it was made from what nodes show and so holds no key.
    pub shown: Option<Value>,
}

impl Settings {
    fn without_data(network: Network) -> Self {
        Self {
            network,
            data: None,
            shown: None,
        }
    }

    fn data(source: &str, text: SecretString) -> Self {
        Self {
            network: Network::Data {
                source: source.into(),
            },
            data: Some(text),
            shown: None,
        }
    }

    pub fn desired(&self) -> Desired {
        desired(self.data.as_ref().map_or("", |text| text.expose_secret()))
    }
}

/// The old node, as far as its network goes.
pub struct Predecessor<'a> {
    pub chain: &'a Chain<'a>,
    pub node: &'a NodeSurvey,
    pub facts: &'a Facts,
    /// The content of its host's network Secret.
    pub secret: Option<&'a SecretString>,
    /// Both nodes will be up at once.
    pub stays_up: bool,
}

impl Predecessor<'_> {
    fn keeps_its_address(&self) -> Finding {
        unfit(format!(
            "{} keeps its static address until the new node has joined.",
            self.chain.name
        ))
    }

    fn carried(&self, name: &str, server: &Described, mac: Mac) -> Result<Settings, Finding> {
        let text = self.secret.ok_or_else(|| {
            unfit(format!(
                "The old host's Secret {name} is gone, or has no nmstate key."
            ))
        })?;
        if self.stays_up {
            return Err(self.keeps_its_address());
        }
        let old_mac = self.chain.host.and_then(|host| host.boot_mac);
        let mut own = (server.chosen.system)
            .map(|system| system.macs.clone())
            .unwrap_or_default();
        own.extend(server.host.iter().flat_map(|host| &host.hardware.macs));
        let mapped = match map_macs(text.expose_secret(), old_mac, mac, &own) {
            Err(_) if server.chosen.same_server && old_mac == Some(mac) => text.clone(),
            mapped => mapped?.into(),
        };
        Ok(Settings::data(&format!("Secret {name}"), mapped))
    }

    fn observed(
        &self,
        out: &mut Assessment,
        server: &Described,
        mac: Mac,
    ) -> Result<Settings, Finding> {
        let name = &self.chain.name;
        let Found {
            mut uplink,
            source,
            doubt,
        } = uplink::of_old_node(self.chain, self.node, self.facts)?;
        if let Some(doubt) = doubt {
            let evidence = format!("The network settings of {name} are a guess: {doubt}.");
            out.warn(
                Code::NetworkUnknown,
                evidence,
                "If the plan has them wrong, give its nmstate with --network-data FILE.",
            );
        }
        if uplink.is_plain_dhcp() {
            return Ok(Settings::without_data(Network::Dhcp));
        }
        if self.stays_up && !uplink.is_dynamic() {
            return Err(self.keeps_its_address());
        }
        let next = match self.chain.alive() {
            true => format!("To record them while the node runs: `replace-node onboard {name}`."),
            false => {
                "Check the nmstate in the plan, or give your own with --network-data FILE.".into()
            }
        };
        out.warn(
            Code::NetworkDerived,
            format!(
                "{name} has no network Secret, and needs {uplink}. That is taken from {source}."
            ),
            next,
        );
        if !server.chosen.same_server {
            uplink::move_to(&mut uplink, server, mac);
        }
        let shown = nmstate::of(&uplink);
        let text = render::yaml(std::slice::from_ref(&shown));
        Ok(Settings {
            shown: Some(shown),
            ..Settings::data(&source, text.into())
        })
    }

    /// The old node's settings, for the server to install.
    fn inherited(
        &self,
        out: &mut Assessment,
        server: &Described,
        mac: Mac,
    ) -> Result<Settings, Finding> {
        let settings = match self
            .chain
            .host
            .and_then(|host| host.network_secret.as_ref())
        {
            Some(name) => self.carried(name, server, mac)?,
            None => self.observed(out, server, mac)?,
        };
        let nics = settings.desired().nics;
        let recorded = server
            .host
            .is_some_and(|host| !host.hardware.nics.is_empty());
        if !nics.is_empty() && !recorded && !server.chosen.same_server {
            let evidence = format!(
                "The network settings name {}, and what the new server calls its NICs is not known until it is inspected.",
                all_of(nics)
            );
            // Whoever wrote a Secret may have allowed for other servers; what we derive does not.
            let finding = unfit(evidence);
            let likely = settings.shown.is_none() || uplink::is_same_model(server, self.chain.host);
            out.add(if likely {
                finding.into_warning()
            } else {
                finding
            });
        }
        Ok(settings)
    }

    pub fn choose(
        &self,
        out: &mut Assessment,
        server: &Described,
        mac: Mac,
    ) -> Result<Settings, Finding> {
        let Described {
            request,
            row,
            host,
            chosen,
            version,
        } = *server;
        if request.dhcp {
            return Ok(Settings::without_data(Network::Dhcp));
        }
        if let Some(given) = &request.network_data {
            return Ok(Settings::data("--network-data", given.clone()));
        }
        // What the same server was installed with says more than an inventory's columns can.
        let reinstalled =
            chosen.same_server && host.is_some_and(|host| host.network_secret.is_some());
        if let Some(row) = row.filter(|row| row.network_data.is_some() || !reinstalled)
            && let Some((source, nmstate)) = of_row(row, mac, host, version)?
        {
            return Ok(Settings::data(source, nmstate));
        }
        if !chosen.same_server && host.is_some_and(|spare| spare.network_secret.is_some()) {
            return Ok(Settings::without_data(Network::Kept));
        }
        self.inherited(out, server, mac)
    }
}

/// What would keep a server with this network data from joining. `host` has its recorded NICs,
/// and `inspected` says that it is a spare, which is not inspected again.
pub fn check<'a>(
    out: &mut Assessment,
    desired: &Desired,
    (host, inspected): (Option<&Host>, bool),
    mut others: impl Iterator<Item = &'a Node>,
) {
    let wanted = &desired.static_addresses;
    if let Some(node) = others.find(|node| node.addresses.iter().any(|ip| wanted.contains(ip))) {
        let evidence = format!(
            "The network data has an address that {} is using.",
            node.meta.name
        );
        out.block(
            Code::AddressUnfit,
            evidence,
            "Give other nmstate with --network-data FILE.",
        );
    }
    let Some(host) = host.filter(|host| !host.hardware.nics.is_empty()) else {
        return;
    };
    let has = |name: &&String| host.hardware.nics.iter().any(|nic| nic.name == **name);
    let missing = all_of(desired.nics.iter().filter(|name| !has(name)));
    if !missing.is_empty() {
        let all = all_of(host.hardware.nics.iter().map(|nic| &nic.name));
        let finding = unfit(format!(
            "The network data names {missing}, and host {} has recorded only {all}.",
            host.meta.name
        ));
        // A card may have been added since.
        out.add(if desired.nics.iter().any(|name| has(&name)) {
            finding.into_warning()
        } else {
            finding
        });
    }
    // A Machine finds its Node, and a CSR is approved, by the addresses that inspection saw.
    if inspected
        && !desired.dynamic
        && !wanted.iter().any(|ip| host.hardware.addresses.contains(ip))
    {
        let evidence = format!(
            "Host {} was inspected at {}, and the network data would give it {}.",
            host.meta.name,
            all_of(&host.hardware.addresses),
            all_of(wanted)
        );
        out.block(
            Code::AddressUnfit,
            evidence,
            "Keep its own address with --dhcp, or have it inspected with that network data first.",
        );
    }
}

/// What the Node and the host say of the network, which goes when they do.
pub fn record(chain: &Chain, node: &NodeSurvey) -> NetworkRecord {
    let mut annotations = chain
        .node
        .map(|node| node.meta.annotations.clone())
        .unwrap_or_default();
    annotations.retain(|key, _| NETWORK_ANNOTATIONS.contains(&key.as_str()));
    let own = node
        .report_of(&chain.name)
        .and_then(|own| own.uplink.as_ref().ok());
    NetworkRecord {
        annotations,
        nics: chain
            .host
            .map(|host| host.hardware.nics.clone())
            .unwrap_or_default(),
        nmstate: own
            .or(node.network_state.known().ok().flatten())
            .map(nmstate::of),
    }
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
        let built = build(&settings, address, (mac(1), None), Version::NEWEST).unwrap();
        assert_eq!(built["interfaces"][0]["ipv6"]["enabled"], false);
        assert_eq!(
            built["interfaces"][1]["ipv6"]["address"][0]["ip"],
            "2001:db8::5"
        );
        assert_eq!(built["routes"]["config"][0]["next-hop-interface"], "vlan30");
        assert_eq!(built["routes"]["config"][0]["destination"], "::/0");
    }
}
