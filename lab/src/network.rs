//! Host networking: what a server's nmstate comes to on the lab's switches, and what the network
//! then calls the server.

use crate::{object::Object, options::Network, server::Server, world::Lab};
use serde_json::{Value, json};
use std::net::{Ipv4Addr, Ipv6Addr};

pub const NICS: [&str; 2] = ["eno1", "eno2"];
const VLAN: u64 = 100;

/// The path from a server's address down to its NICs.
#[derive(Clone)]
pub struct Uplink {
    pub ports: Vec<&'static str>,
    pub bond: Option<String>,
    pub vlan: Option<(String, u64)>,
    pub ip: Ipv4Addr,
    /// It is reported, but nothing listens on it.
    pub ipv6: Option<Ipv6Addr>,
    pub dynamic: bool,
    pub has_dns: bool,
}

impl Uplink {
    /// The interface beneath the VLAN, or else the one that has the address.
    pub fn base(&self) -> &str {
        self.bond.as_deref().unwrap_or(self.ports[0])
    }

    pub fn top(&self) -> &str {
        self.vlan.as_ref().map_or(self.base(), |(name, _)| name)
    }

    /// A bond and a VLAN take the MAC of the first NIC beneath them.
    pub fn mac<'a>(&self, server: &'a Server) -> &'a str {
        &server.board().macs[usize::from(self.ports[0] != NICS[0])]
    }

    pub fn addresses(&self) -> Vec<String> {
        let second = self.ipv6.map(|ip| ip.to_string());
        std::iter::once(self.ip.to_string()).chain(second).collect()
    }
}

fn layers(network: Network) -> (bool, bool) {
    (
        matches!(network, Network::Bond | Network::BondVlan),
        matches!(network, Network::Vlan | Network::BondVlan),
    )
}

/// How the installer set a server up.
pub fn installed(server: &Server) -> Uplink {
    let (bonded, tagged) = layers(server.networks[0]);
    let mut uplink = Uplink {
        ports: NICS[..1 + usize::from(bonded)].to_vec(),
        bond: bonded.then(|| "bond0".into()),
        vlan: None,
        ip: server.ip,
        ipv6: None,
        dynamic: server.networks[0] == Network::Dhcp,
        has_dns: true,
    };
    uplink.vlan = tagged.then(|| (format!("{}.{VLAN}", uplink.base()), VLAN));
    uplink
}

/// The nmstate for [`installed`].
pub fn nmstate(lab: Lab, server: &Server) -> String {
    let (uplink, gateway) = (installed(server), lab.ip);
    let (mut top, mut interfaces) = (uplink.top(), Vec::new());
    if let Some(bond) = &uplink.bond {
        interfaces.push(format!(
            "{bond}\n  type: bond\n  link-aggregation:\n    mode: 802.3ad\n    port: [eno1, eno2]"
        ));
    }
    if let Some((name, id)) = &uplink.vlan {
        interfaces.push(format!(
            "{name}\n  type: vlan\n  vlan:\n    base-iface: {}\n    id: {id}",
            uplink.base()
        ));
    }
    if server.networks[0] == Network::StaticMac {
        top = "uplink";
        let mac = server.board().macs[0].to_uppercase();
        interfaces.push(format!(
            "{top}\n  type: ethernet\n  identifier: mac-address\n  mac-address: \"{mac}\""
        ));
    } else if interfaces.is_empty() {
        interfaces.push(format!("{top}\n  type: ethernet"));
    }
    let interfaces: String = interfaces
        .iter()
        .map(|link| format!("- name: {link}\n  state: up\n"))
        .collect();
    format!(
        "dns-resolver:\n  config:\n    server: [{gateway}]\n\
         routes:\n  config:\n  - destination: 0.0.0.0/0\n    next-hop-address: {gateway}\n    next-hop-interface: {top}\n\
         interfaces:\n{interfaces}  ipv4:\n    enabled: true\n    dhcp: false\n    address:\n    - ip: {}\n      prefix-length: 24\n",
        server.ip
    )
}

fn interface<'a>(state: &'a Value, name: &str) -> &'a Value {
    let mut interfaces = state.items("interfaces").iter();
    interfaces
        .find(|interface| interface["name"] == name)
        .unwrap_or(&Value::Null)
}

/// With `identifier: mac-address` the name is only a label (nmstate, `InterfaceIdentifier`).
fn nic(server: &Server, state: &Value, name: &str) -> Option<&'static str> {
    let interface = interface(state, name);
    let index = match interface.text("identifier") {
        "mac-address" => server
            .board()
            .macs
            .iter()
            .position(|own| own.eq_ignore_ascii_case(interface.text("mac-address"))),
        _ => NICS.iter().position(|own| *own == name),
    };
    Some(NICS[index?])
}

/// The uplink with `top` on top, if that has an address and the switch agrees with it.
fn follow(lab: Lab, server: &Server, state: &Value, top: &Value) -> Option<Uplink> {
    let vlan =
        (top["type"] == "vlan").then(|| (top.text("name").to_owned(), top.number("vlan.id")));
    let name = top.text(if vlan.is_some() {
        "vlan.base-iface"
    } else {
        "name"
    });
    let base = interface(state, name);
    // Older nmstate gives such a VLAN a parent that is no device (nmstate, `nm/settings/vlan.rs`).
    if vlan.is_some() && base["identifier"] == "mac-address" && !lab.since(22) {
        return None;
    }
    let bond = (base["type"] == "bond").then(|| name.to_owned());
    let ports: Vec<_> = match bond {
        Some(_) => (base.items("link-aggregation.port").iter())
            .filter_map(|port| nic(server, state, port.as_str()?))
            .collect(),
        None => nic(server, state, name).into_iter().collect(),
    };
    let fixed = top.at("ipv4.address")[0]
        .text("ip")
        .parse::<Ipv4Addr>()
        .ok();
    let agrees = |network: &Network| {
        let (bonded, tagged) = layers(*network);
        bonded == (base.text("link-aggregation.mode") == "802.3ad")
            && vlan.as_ref().map(|(_, id)| *id) == tagged.then_some(VLAN)
            && (fixed.is_some() || (*network == Network::Dhcp && top.flag("ipv4.dhcp")))
    };
    let ip = fixed.unwrap_or(server.ip);
    let on_subnet = ip.octets()[..3] == lab.ip.octets()[..3] && ip != lab.ip;
    let ipv6 = top.at("ipv6.address")[0].text("ip").parse().ok();
    // OVN builds its bridge on the interface that has the default route, and fails without one.
    let is_default = |route: &Value| {
        route["destination"] == "0.0.0.0/0"
            && route["next-hop-interface"] == top["name"]
            && route.text("next-hop-address").parse() == Ok(lab.ip)
    };
    let routed = fixed.is_none() || state.items("routes.config").iter().any(is_default);
    (server.networks.iter().any(agrees) && on_subnet && routed && !ports.is_empty()).then(|| {
        Uplink {
            ports,
            bond,
            vlan,
            ip,
            ipv6: ipv6.filter(|_| top.flag("ipv6.enabled")),
            dynamic: fixed.is_none(),
            has_dns: fixed.is_none() || !state.items("dns-resolver.config.server").is_empty(),
        }
    })
}

/// What a server ends up with, given its nmstate; None if it is off the network.
pub fn bring_up(lab: Lab, server: &Server, nmstate: &str) -> Option<Uplink> {
    // As `nmstatectl gc` does in the image-customization-controller, which then builds no image.
    if !nmstate.is_empty() {
        ::nmstate::NetworkState::new_from_yaml(nmstate)
            .and_then(|state| state.gen_conf())
            .ok()?;
    }
    let state: Value = serde_saphyr::from_str(nmstate).unwrap_or_default();
    activate(lab, server, &state)
}

/// The same, for a state that NetworkManager has been given already.
pub fn activate(lab: Lab, server: &Server, state: &Value) -> Option<Uplink> {
    let mut interfaces = state.items("interfaces").iter();
    // NetworkManager tries DHCP on a NIC that has no profile.
    let unconfigured = json!({"name": NICS[0], "ipv4": {"dhcp": true}});
    let configured = |i: &Value| nic(server, state, i.text("name")) == Some(NICS[0]);
    let fallback = (!interfaces.clone().any(configured)).then_some(&unconfigured);
    interfaces
        .by_ref()
        .chain(fallback)
        .find_map(|top| follow(lab, server, state, top))
}

/// The name from DHCP, else from reverse DNS. From 4.12 a server with neither takes its host's
/// (image-customization-controller, `IPA_DEFAULT_HOSTNAME`).
pub fn hostname(lab: Lab, server: &Server, uplink: Option<&Uplink>) -> String {
    let pointer = uplink
        .filter(|uplink| uplink.has_dns)
        .and_then(|uplink| lab.memory().pointers.get(&uplink.ip).cloned());
    let state = server.state();
    let leased = state
        .dhcp_name
        .clone()
        .filter(|_| uplink.is_some_and(|uplink| uplink.dynamic));
    let default = if lab.since(12) {
        &state.default_name
    } else {
        "localhost.localdomain"
    };
    leased.or(pointer).unwrap_or(default.into())
}

/// `status.hardware.nics`. Inspection puts the addresses on the NIC, and lists one with two
/// twice; the installer also lists the bond and the VLAN.
pub fn nics(server: &Server, uplink: &Uplink, by_installer: bool) -> Vec<Value> {
    let mut links: Vec<_> = NICS
        .into_iter()
        .zip(server.board().macs.iter().map(String::as_str))
        .collect();
    let holder = if by_installer {
        uplink.top()
    } else {
        uplink.ports[0]
    };
    let upper = uplink
        .bond
        .iter()
        .chain(uplink.vlan.iter().map(|(name, _)| name));
    links.extend(
        upper
            .filter(|_| by_installer)
            .map(|name| (name.as_str(), uplink.mac(server))),
    );
    let entries = |(name, mac): (&str, &str)| {
        let nic = json!({"name": name, "mac": mac, "speedGbps": 25, "model": "0x8086 0x159b"});
        let with = |ip| {
            let mut nic = nic.clone();
            (nic["ip"], nic["pxe"]) = (json!(ip), json!(!by_installer));
            nic
        };
        if name == holder {
            uplink.addresses().into_iter().map(with).collect()
        } else {
            vec![nic]
        }
    };
    links.into_iter().flat_map(entries).collect()
}
