//! A host's network data: whether nmstate accepts it, and what it gives the server.

use std::net::IpAddr;

use ipnet::IpNet;
use nmstate::{Interface, NetworkState};
use serde_json::{Value, json};

use super::links::net;
use super::nmstate::{bond_ports, is_dynamic, texts};
use crate::domain::objects::{Raw, ip};

/// The most that a Secret holds.
const MAX_BYTES: usize = 1 << 20;

/// Why network data cannot be used.
#[derive(Debug, PartialEq)]
pub struct Rejection {
    /// Counted from 1.
    pub line: Option<usize>,
    pub why: String,
}

impl From<&str> for Rejection {
    fn from(why: &str) -> Self {
        Self {
            line: None,
            why: why.into(),
        }
    }
}

/// Whether it may hold a password or a key, as for 802.1X or MACsec.
pub fn holds_keys(text: &str) -> bool {
    let lower = text.to_lowercase();
    ["password", "psk", "cak"]
        .iter()
        .any(|key| lower.contains(key))
}

/// Does what `nmstatectl gc` does when Metal3 builds the server's boot image.
pub fn check(text: &str) -> Result<(), Rejection> {
    if text.len() > MAX_BYTES {
        return Err("it is over the limit of 1 MiB".into());
    }
    let lines = || text.lines().zip(1..);
    if let Some((_, line)) = lines().find(|(line, _)| {
        line.split(" #")
            .next()
            .is_some_and(|used| !used.starts_with('#') && used.contains('\u{fffd}'))
    }) {
        return Err(Rejection {
            line: Some(line),
            why: "a character is not UTF-8; save the file as UTF-8".into(),
        });
    }
    // The library would quote it, and a file that is given by mistake may hold a password.
    if serde_saphyr::from_str::<Value>(text).is_ok_and(|document| !document.is_object()) {
        return Err("it has no list of interfaces".into());
    }
    let generated = NetworkState::new_from_yaml(text).and_then(|state| {
        state.gen_conf()?;
        Ok(state)
    });
    let error = match generated {
        Ok(state) if state.interfaces.is_empty() => {
            return Err("it has no list of interfaces".into());
        }
        Ok(_) => return Ok(()),
        Err(error) => error,
    };
    // The library gives the line of the whole list, and quotes the word that it rejects.
    let message = error.msg().trim_start_matches("Invalid YAML string: ");
    let word = message
        .split(['`', '"'])
        .nth(1)
        .filter(|word| !word.is_empty());
    let line = word
        .and_then(|word| lines().find(|(line, _)| line.contains(word)))
        .map(|(_, line)| line);
    // Its messages quote values.
    let why = if holds_keys(text) {
        "nmstate rejects it; the reason is not shown, since it may quote a password; `nmstatectl gc` prints it".into()
    } else {
        let reason = message.split(" at line ").next().filter(|_| line.is_some());
        format!(
            "nmstate rejects it: {}",
            reason.unwrap_or(message).trim_end_matches('.')
        )
    };
    Err(Rejection { line, why })
}

/// An interface that gets an address.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Path {
    /// The NIC or bond beneath it.
    pub base: String,
    pub vlan: Option<u16>,
    pub bonded: bool,
    pub lacp: bool,
    /// The NIC is chosen by its MAC.
    pub by_mac: bool,
    pub nets: Vec<IpNet>,
    pub dynamic: bool,
    pub dhcp4: bool,
    /// It is a bridge, or of another kind whose lower layers are not followed.
    pub opaque: bool,
}

/// What a host's network data gives its server.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Desired {
    /// Those with a default route come first.
    pub paths: Vec<Path>,
    /// Those on the interface with the default route come first.
    pub static_addresses: Vec<IpAddr>,
    /// Some interface uses DHCP, or there is none that has a static address.
    pub dynamic: bool,
    /// The next hops of its default routes.
    pub gateways: Vec<IpAddr>,
    pub dns: Vec<IpAddr>,
    /// The NICs that it picks by kernel name.
    pub nics: Vec<String>,
}

fn path(top: &Value, interfaces: &[&Value]) -> Option<Path> {
    let families = || {
        [&top["ipv4"], &top["ipv6"]]
            .into_iter()
            .filter(|family| family["enabled"] != false)
    };
    let fixed = families()
        .filter(|family| !is_dynamic(family))
        .flat_map(|family| family.items("/address"));
    let name = top
        .some_text("/vlan/base-iface")
        .unwrap_or(top.text("/name").into());
    let base = interfaces
        .iter()
        .copied()
        .find(|i| i["name"] == name.as_str())
        .unwrap_or(&Value::Null);
    let mode = base.at("/link-aggregation/mode");
    let path = Path {
        vlan: top
            .at("/vlan/id")
            .as_u64()
            .or(top.text("/vlan/id").parse().ok())
            .and_then(|id| id.try_into().ok()),
        bonded: base["type"] == "bond",
        lacp: mode == "802.3ad" || mode == "4" || mode == 4,
        by_mac: base["identifier"] == "mac-address",
        nets: fixed
            .filter_map(|entry| net(entry, "ip", "prefix-length"))
            .collect(),
        dynamic: families().any(is_dynamic),
        dhcp4: top["ipv4"]["enabled"] != false && is_dynamic(&top["ipv4"]),
        opaque: !["", "ethernet", "bond"].contains(&base.text("/type")),
        base: name,
    };
    (path.dynamic || !path.nets.is_empty()).then_some(path)
}

/// The network data as `nmstatectl gc` understands it. It takes a number or a truth value as text
/// too, and an interface whose type is missing or unknown as an Ethernet NIC.
pub fn parsed(text: &str) -> Option<Value> {
    let mut state = NetworkState::new_from_yaml(text).ok()?;
    for interface in state.interfaces.iter_mut() {
        if let Interface::Unknown(unknown) = interface {
            let mut nic = json!(unknown);
            nic["type"] = "ethernet".into();
            *interface = serde_json::from_value(nic).ok()?;
        }
    }
    Some(json!(state))
}

pub fn desired(text: &str) -> Desired {
    let state = parsed(text).unwrap_or_default();
    let mut interfaces: Vec<_> = state
        .items("/interfaces")
        .iter()
        .filter(|i| !["absent", "down"].contains(&i.text("/state")))
        .collect();
    let defaults = || {
        state.items("/routes/config").iter().filter(|route| {
            route.text("/destination").ends_with("/0") && route["state"] != "absent"
        })
    };
    interfaces.sort_by_key(|i| !defaults().any(|route| route["next-hop-interface"] == i["name"]));
    let paths = Vec::from_iter(interfaces.iter().filter_map(|top| path(top, &interfaces)));
    let static_addresses =
        Vec::from_iter(paths.iter().flat_map(|path| &path.nets).map(IpNet::addr));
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
        dynamic: static_addresses.is_empty() || paths.iter().any(|path| path.dynamic),
        static_addresses,
        gateways: defaults()
            .filter_map(|route| ip(route.text("/next-hop-address")))
            .collect(),
        dns: texts(state.items("/dns-resolver/config/server"))
            .iter()
            .filter_map(|server| ip(server))
            .collect(),
        paths,
        nics,
    }
}

impl Desired {
    /// Whether the server would reach nothing beyond its own subnets.
    pub fn is_unrouted(&self) -> bool {
        // IPv6 from a router advertisement gives no route to IPv4 on the same interface.
        let is_half_static =
            |path: &Path| path.dynamic && path.nets.iter().any(|net| net.addr().is_ipv4());
        let lacks_ipv4 =
            self.paths.iter().any(is_half_static) && !self.paths.iter().any(|path| path.dhcp4);
        self.gateways.is_empty() && (!self.dynamic || lacks_ipv4)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NIC: &str = "interfaces:\n- name: eno1\n  type: ethernet\n";

    #[test]
    fn a_misspelt_key_is_rejected_at_its_line() {
        let Rejection { line, why } = check(&format!(
            "{NIC}  ipv4:\n    enabled: true\n    adress: []\n"
        ))
        .unwrap_err();
        assert_eq!(line, Some(6));
        assert!(why.contains("unknown field `adress`"), "{why}");
    }

    #[test]
    fn an_interface_of_no_known_type_is_a_nic() {
        let text = format!("{NIC}  ipv4: {{enabled: true, dhcp: 'true'}}\n");
        for line in ["", "  type:\n", "  type: ETHERNET\n", "  type: ethernet.\n"] {
            let typed = text.replace("  type: ethernet\n", line);
            assert_eq!(check(&typed), Ok(()), "{line}");
            assert_eq!(desired(&typed).nics, ["eno1"], "{line}");
            assert_eq!(parsed(&typed), parsed(&text), "{line}");
        }
    }

    #[test]
    fn a_file_that_is_no_nmstate_is_not_quoted() {
        assert_eq!(
            check("Dummy-S3cret").unwrap_err().why,
            "it has no list of interfaces"
        );
    }

    #[test]
    fn dynamic_ipv6_is_no_route_for_a_static_ipv4_address() {
        let text = format!(
            "{NIC}  ipv4: {{enabled: true, address: [{{ip: 192.0.2.2, prefix-length: 24}}]}}\n  ipv6: {{enabled: true, dhcp: true, autoconf: true}}"
        );
        assert!(desired(&text).is_unrouted());
    }

    #[test]
    fn what_parses_may_still_give_no_keyfile() {
        let text = format!("{NIC}dns-resolver:\n  config:\n    server: [ns.example.test]\n");
        assert!(check(&text).unwrap_err().why.contains("ns.example.test"));
        assert_eq!(check(NIC), Ok(()));
        assert!(check("routes: {}").is_err());
    }

    #[test]
    fn a_rejection_quotes_no_password() {
        let text = format!("{NIC}  802.1x: {{identity: a, password: [made-up]}}\n  mtu: made-up\n");
        assert!(!check(&text).unwrap_err().why.contains("made-up"));
    }
}
