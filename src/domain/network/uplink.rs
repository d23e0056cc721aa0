//! The uplink of a node that has no network Secret: its own if that can be read, and otherwise
//! a sibling's with the node's address in it.

use ipnet::IpNet;

use crate::domain::bmc::boot::Described;
use crate::domain::survey::assessment::NodeSurvey;
use crate::domain::survey::chain::Chain;
use crate::model::{
    Address, Code, DHCP_ANNOTATION, Fact, Facts, Finding, Host, Mac, Nic, Node, NodeName, Uplink,
    Version, named,
};

/// From this release nmstate picks a NIC by its MAC.
const NIC_BY_MAC: Version = Version(4, 14);
/// Before this one, a VLAN on such a NIC names a parent that does not exist.
const VLAN_ON_NIC_BY_MAC: Version = Version(4, 22);

pub struct Found {
    pub uplink: Uplink,
    pub source: String,
    /// Why it may not be the node's.
    pub doubt: Option<String>,
    /// It was read from the node itself, so its MACs are those of the old server.
    pub is_own: bool,
}

/// Whether the release finds a NIC by its MAC. It `is_simple` if no bond or VLAN is on top of it.
pub fn picks_by_mac(is_simple: bool, version: Version) -> bool {
    version
        >= if is_simple {
            NIC_BY_MAC
        } else {
            VLAN_ON_NIC_BY_MAC
        }
}

/// Whether `uplink` can be written for a NIC that is known only by its MAC.
pub fn works_by_mac(uplink: &Uplink, version: Version) -> bool {
    uplink.bond.is_none() && picks_by_mac(uplink.vlan.is_none(), version)
}

/// The kernel's name for the NIC with this MAC. Bonds and VLANs have their port's MAC too.
pub fn nic_named(nics: &[Nic], mac: Mac) -> Option<&str> {
    let physical = |nic: &&Nic| nic.mac == Some(mac) && is_physical(&nic.name);
    nics.iter().find(physical).map(|nic| nic.name.as_str())
}

fn is_physical(name: &str) -> bool {
    (name.starts_with('e') || name.starts_with('p')) && !name.contains('.')
}

/// The sibling's addresses, with the node's own in their place.
fn readdress(sibling: &Uplink, chain: &Chain) -> Result<Vec<Address>, String> {
    let gateway = chain
        .node
        .map(|node| node.gateway.clone())
        .unwrap_or_default();
    let own = |theirs: &Address| {
        let ip = chain.addresses.iter().find(|ip| theirs.is_near(**ip));
        let ip = *ip.ok_or_else(|| {
            format!(
                "it is on subnet {}, and {} is not",
                theirs.net.trunc(),
                chain.name
            )
        })?;
        let noted = gateway
            .addresses
            .iter()
            .find(|net| net.addr() == ip)
            .copied();
        let next_hop = gateway
            .next_hops
            .iter()
            .find(|hop| hop.is_ipv4() == ip.is_ipv4());
        Ok(Address {
            net: noted
                .or(IpNet::new(ip, theirs.net.prefix_len()).ok())
                .unwrap_or(theirs.net),
            gateway: next_hop.copied().or(theirs.gateway),
            dynamic: theirs.dynamic,
        })
    };
    sibling.addresses.iter().map(own).collect()
}

/// Checks the sibling's NICs against what the node's own host and Node have recorded.
fn recable(uplink: &mut Uplink, chain: &Chain) -> Result<(), String> {
    let nics = chain.host.map_or(&[][..], |host| &host.hardware.nics);
    let addressed = nics
        .iter()
        .find(|nic| nic.address.is_some_and(|ip| chain.addresses.contains(&ip)));
    let noted = chain.node.and_then(|node| node.gateway.mac);
    let own = noted
        .or(addressed.and_then(|nic| nic.mac))
        .and_then(|mac| nic_named(nics, mac));
    // Inspection names the NIC beneath a bond or VLAN; the installer names the bond or VLAN itself.
    if let Some(nic) = addressed
        .filter(|nic| !is_physical(&nic.name) && nic.name != uplink.top() && nic.name != "br-ex")
    {
        return Err(format!(
            "it has its address on {}, and {} had it on {}",
            uplink.top(),
            chain.name,
            nic.name
        ));
    }
    match (own, &mut uplink.ports[..]) {
        (Some(own), [only]) if uplink.bond.is_none() => only.name = own.into(),
        (Some(own), ports) if ports.iter().all(|port| port.name != own) => {
            return Err(format!(
                "its bond has no port {own}, which {} used",
                chain.name
            ));
        }
        _ => {}
    }
    Ok(())
}

fn from_sibling(theirs: &Uplink, sibling: &Node, chain: &Chain) -> Result<Found, String> {
    let (mut uplink, name) = (theirs.clone(), &sibling.meta.name);
    recable(&mut uplink, chain)?;
    let mut doubt = (sibling.role != chain.role).then(|| {
        format!(
            "no other {} is running, and {name} is a {}",
            chain.role, sibling.role
        )
    });
    match readdress(theirs, chain) {
        Ok(addresses) => uplink.addresses = addresses,
        Err(why) if uplink.is_plain_dhcp() => {
            doubt = doubt.or(Some(format!("{name} uses DHCP, but {why}")))
        }
        Err(why) => return Err(why),
    }
    Ok(Found {
        uplink,
        source: format!("{name}, with this node's address"),
        doubt,
        is_own: false,
    })
}

pub fn is_on_dhcp(host: &Host) -> bool {
    host.meta.annotation(DHCP_ANNOTATION).is_some()
}

pub fn of_old_node(chain: &Chain, node: &NodeSurvey, facts: &Facts) -> Result<Found, Finding> {
    let found = |uplink: &Uplink, source: &str| {
        Ok(Found {
            uplink: uplink.clone(),
            source: source.into(),
            doubt: None,
            is_own: true,
        })
    };
    let mut failures = Vec::new();
    let mut failed = |node: &NodeName, why: &str| failures.push(format!("{node}: {why}"));
    match node.report_of(&chain.name).map(|own| &own.uplink) {
        Some(Ok(uplink)) => return found(uplink, "the node itself"),
        Some(Err(why)) => failed(&chain.name, why),
        None => {}
    }
    if let Fact::Present(uplink) = &node.network_state {
        return found(uplink, "its NodeNetworkState");
    }
    if chain.host.is_some_and(is_on_dhcp) {
        return found(&Uplink::default(), "its host");
    }
    let nodes = facts.nodes.all()?;
    // Masters often use DHCP where workers do not, so another role speaks only if it must.
    let alone = !nodes
        .iter()
        .any(|other| other.ready && other.role == chain.role && other.name() != chain.name);
    for report in node
        .reports
        .iter()
        .filter(|report| report.node != chain.name)
    {
        let Some(sibling) =
            named(nodes, report.node.as_str()).filter(|other| alone || other.role == chain.role)
        else {
            continue;
        };
        match (report.uplink.clone()).and_then(|theirs| from_sibling(&theirs, sibling, chain)) {
            Ok(found) => return Ok(found),
            Err(why) => failed(&report.node, &why),
        }
    }
    if failures.is_empty() {
        failures.push("no other node is Ready".into());
    }
    Err(Finding::blocker(
        Code::NetworkUnknown,
        format!(
            "{} has no network Secret, and its settings cannot be taken from a node ({}).",
            chain.name,
            failures.join("; ")
        ),
        "Give its nmstate with --network-data FILE, or --dhcp if it needs none.",
    ))
}

/// Whether NICs have the same names in the server to install as in the old one.
pub fn is_same_model(server: &Described, old: Option<&Host>) -> bool {
    let old = old.and_then(|host| host.hardware.model.as_deref());
    let new = server
        .chosen
        .system
        .and_then(|system| system.model.as_deref());
    old.zip(new)
        .is_some_and(|(old, new)| old.contains(new) || new.contains(old))
}

/// Moves a single NIC's settings to the boot NIC of another server. A bond keeps its ports' names.
pub fn move_to(uplink: &mut Uplink, server: &Described, mac: Mac) {
    let by_mac = works_by_mac(uplink, server.version);
    let known = server
        .host
        .and_then(|host| nic_named(&host.hardware.nics, mac));
    if let ([only], None) = (&mut uplink.ports[..], &uplink.bond) {
        match known {
            Some(name) => only.name = name.into(),
            None if by_mac => (only.name, only.by_mac) = ("boot".into(), Some(mac)),
            None => {}
        }
    }
}
