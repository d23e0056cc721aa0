//! Whether the network settings that a host has stored are still those of its node.

use super::network_data::{Desired, Path};
use crate::domain::survey::assessment::NodeSurvey;
use crate::domain::survey::chain::Chain;
use crate::model::{Code, Fact, Facts, Finding, Uplink, named};

/// The ways in which a server with this network data could come up. NetworkManager tries DHCP on
/// a NIC that has no profile.
fn paths(stored: &Desired, seen: &Uplink) -> Vec<Path> {
    let unconfigured = seen
        .ports
        .iter()
        .any(|port| !stored.nics.contains(&port.name));
    let is_default = seen.is_plain_dhcp()
        || seen
            .bond
            .as_ref()
            .is_some_and(|bond| bond.ovs_mode.is_some());
    let fallback = Path {
        dynamic: true,
        ..Path::default()
    };
    stored
        .paths
        .iter()
        .cloned()
        .chain((unconfigured && is_default).then_some(fallback))
        .collect()
}

/// Whether both have what every node of a subnet has in common: the VLAN, the gateway and DNS.
fn shares_site(stored: &Desired, path: &Path, seen: &Uplink) -> bool {
    let differs = |own: &[_], theirs: Vec<_>| {
        !own.is_empty() && !theirs.is_empty() && !theirs.iter().any(|ip| own.contains(ip))
    };
    let gateways = seen.addresses.iter().filter_map(|address| address.gateway);
    path.opaque
        || (path.vlan == seen.vlan.as_ref().map(|vlan| vlan.id)
            && (path.nets.is_empty()
                || !(differs(&stored.gateways, gateways.collect())
                    || differs(&stored.dns, seen.name_servers()))))
}

/// Whether a server with the `stored` data would come up as its own node has.
pub fn describes(stored: &Desired, seen: &Uplink) -> bool {
    // A MachineConfig may make a bond in Open vSwitch only after the installation.
    let bond = seen.bond.as_ref().filter(|bond| bond.ovs_mode.is_none());
    let lacp = bond.is_some_and(|bond| bond.mode == "802.3ad");
    let fits = |path: &Path| {
        let addressed = seen.addresses.iter().all(|own| match own.dynamic {
            // A second family on DHCP comes up by itself.
            true => path.dynamic || seen.addresses.first() != Some(own),
            false => path.nets.contains(&own.net),
        });
        let cabled = path.opaque
            || path.by_mac
            || (path.bonded && stored.nics.is_empty())
            || path.base.is_empty()
            || seen
                .ports
                .iter()
                .any(|port| stored.nics.contains(&port.name));
        let switched = path.opaque
            || path.lacp == lacp
            || seen
                .bond
                .as_ref()
                .is_some_and(|bond| bond.ovs_mode.is_some());
        addressed && cabled && switched && shares_site(stored, path, seen)
    };
    paths(stored, seen).iter().any(fits)
}

/// Compares with the node itself if it can say, and otherwise with the nodes of its role and subnet.
pub fn outdated(
    stored: &Desired,
    chain: &Chain,
    node: &NodeSurvey,
    facts: &Facts,
) -> Option<Finding> {
    let name = &chain.name;
    let own = node
        .report_of(name)
        .and_then(|own| own.uplink.as_ref().ok());
    let (witness, seen) = match (own, &node.network_state) {
        (Some(seen), _) | (None, Fact::Present(seen)) => {
            (name, Some(seen).filter(|seen| !describes(stored, seen))?)
        }
        (None, Fact::Absent | Fact::Unknown(_)) => {
            let nodes = facts.nodes.all().ok()?;
            let peers = Vec::from_iter(node.reports.iter().filter_map(|report| {
                let seen = report.uplink.as_ref().ok()?;
                let near = |&ip| seen.addresses.iter().any(|own| own.is_near(ip));
                (named(nodes, report.node.as_str())?.role == chain.role
                    && chain.addresses.iter().any(near))
                .then_some((&report.node, seen))
            }));
            let agrees = |(_, seen): &(_, &Uplink)| {
                // A peer's NICs say nothing of this server's. Settings with no route and no address on
                // the subnet are for other networks, and leave this one to DHCP.
                let is_near = |ip: &_| seen.addresses.iter().any(|own| own.is_near(*ip));
                let is_secondary = stored.gateways.is_empty()
                    && !stored.static_addresses.iter().any(is_near)
                    && stored.paths.iter().all(|path| !path.dynamic);
                let dhcp = is_secondary
                    && seen.vlan.is_none()
                    && (stored.paths.is_empty() || seen.is_dynamic());
                dhcp || stored
                    .paths
                    .iter()
                    .any(|path| shares_site(stored, path, seen))
            };
            *peers.first().filter(|_| !peers.iter().any(agrees))?
        }
    };
    let next = match chain.alive() {
        true => format!("Store them again with `replace-node onboard --refresh {name}`."),
        false => "Give the right nmstate with --network-data FILE.".into(),
    };
    Some(Finding::blocker(
        Code::NetworkOutdated,
        format!(
            "The network settings that are stored for {name} differ from those of {witness}, which has {seen}. The new node might not get on the network."
        ),
        next,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::network::network_data::desired;
    use crate::model::{Address, Port};

    const STATIC: &str = "interfaces: [{name: eno1, type: ethernet, ipv4: {enabled: true, address: [{ip: 192.0.2.2, prefix-length: 24}]}}]";

    fn address(net: &str, dynamic: bool) -> Address {
        Address {
            net: net.parse().unwrap(),
            dynamic,
            gateway: None,
        }
    }

    fn fits(stored: &str, dynamic: bool, change: fn(&mut Uplink)) -> bool {
        let mut seen = Uplink {
            ports: vec![Port {
                name: "eno1".into(),
                ..Port::default()
            }],
            addresses: vec![address("192.0.2.2/24", dynamic)],
            ..Uplink::default()
        };
        change(&mut seen);
        describes(&desired(stored), &seen)
    }

    #[test]
    fn another_card_or_a_second_static_address_outdates_the_settings() {
        assert!(fits(STATIC, false, |_| {}));
        assert!(!fits(STATIC, false, |seen| seen.ports[0].name = "ens2f0".into()));
        assert!(!fits(STATIC, false, |seen| seen
            .addresses
            .push(address("2001:db8::2/64", false))));
    }

    #[test]
    fn a_note_of_dhcp_does_not_cover_what_the_lease_lacks() {
        assert!(fits("", true, |_| {}));
        assert!(!fits("", true, |seen| seen.own_dns = true));
        assert!(!fits("", true, |seen| seen.ports[0].mtu = Some(9000)));
    }
}
