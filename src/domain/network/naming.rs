//! Predicts what the new node will call itself. Metal3's ramdisk takes its name from DHCP, else
//! from reverse DNS, else from its BareMetalHost, and the installed system keeps it. The old node
//! is no guide: the Assisted Installer wrote its name to its disk.

use super::network_data::{self, Desired};
use crate::domain::bmc::sources::{HostSecrets, Named, own_row};
use crate::domain::objects::kubernetes::HOSTNAME;
use crate::domain::survey::assessment::{Assessment, NodeSurvey, Question};
use crate::domain::survey::chain::Chain;
use crate::model::{
    Advice, Code, Fact, Finding, Fix, NodeName, Plan, Request, Unknown, Version, Waivers, short,
};
use secrecy::ExposeSecret;
use secrecy::SecretString;
use std::net::IpAddr;

use itertools::Itertools;

/// Before this release, a server that the network does not name stays `localhost`.
const NAMED_BY_HOST: Version = Version(4, 12);

#[derive(Clone, Debug, PartialEq)]
pub enum Naming {
    ByNetwork {
        name: String,
        evidence: String,
    },
    ByHost,
    /// With the reason, if it is one that a person could do something about.
    Unknown(Option<String>),
}

/// The name that DHCP gives the old server, or `None` if it gives none.
fn by_dhcp(chain: &Chain, node: &NodeSurvey) -> Option<Naming> {
    let leases = node.reports.iter().filter(|report| {
        report
            .uplink
            .as_ref()
            .is_ok_and(|uplink| uplink.is_dynamic())
    });
    let Some((other, lease)) =
        { leases }.find_map(|report| Some((&report.node, report.lease_name.as_ref().ok()?)))
    else {
        return Some(Naming::Unknown(Some("no node showed a DHCP lease".into())));
    };
    let lease = lease.as_ref()?;
    let name = match lease.strip_prefix(short(other.as_str())) {
        _ if *other == chain.name => lease.clone(),
        _ if lease == other.as_str() => chain.name.to_string(),
        Some(domain) if domain.is_empty() || domain.starts_with('.') => {
            format!("{}{domain}", short(chain.name.as_str()))
        }
        _ => {
            return Some(Naming::Unknown(Some(format!(
                "DHCP calls {other} {lease}, so it does not give out the nodes' names"
            ))));
        }
    };
    Some(Naming::ByNetwork {
        name,
        evidence: format!("DHCP calls {other} {lease}"),
    })
}

fn by_dns(node: &NodeSurvey, address: Option<&IpAddr>) -> Naming {
    match address.and_then(|address| Some((address, node.reverse_names.get(address)?))) {
        Some((address, Ok(names))) => match &names[..] {
            [] => Naming::ByHost,
            [name] => Naming::ByNetwork {
                name: name.clone(),
                evidence: format!("the PTR record of {address} says so"),
            },
            several => Naming::Unknown(Some(format!(
                "{address} has several PTR records, and the server may take any of them: {}",
                several.join(", ")
            ))),
        },
        Some((_, Err(why))) => Naming::Unknown(Some(why.clone())),
        None => Naming::Unknown(Some(
            "no node could be asked for the reverse DNS of its address".into(),
        )),
    }
}

/// The addresses whose PTR records [`predict`] may need.
pub fn addresses_to_look_up(
    chain: &Chain,
    node: &NodeSurvey,
    mut addresses: Vec<IpAddr>,
) -> Vec<IpAddr> {
    let leased = matches!(by_dhcp(chain, node), Some(Naming::ByNetwork { .. }));
    addresses.extend(
        chain
            .addresses
            .first()
            .filter(|_| !leased || node.report_of(&chain.name).is_none()),
    );
    addresses.into_iter().sorted().dedup().collect()
}

pub fn predict(chain: &Chain, node: &NodeSurvey, network: &Desired, same_server: bool) -> Naming {
    match (network.dynamic, same_server) {
        (false, _) if network.dns.is_empty() => Naming::ByHost,
        (false, _) => by_dns(node, network.static_addresses.first()),
        (true, true) => {
            by_dhcp(chain, node).unwrap_or_else(|| by_dns(node, chain.addresses.first()))
        }
        // Its reservation is known only to the DHCP server, until it is inspected.
        (true, false) => Naming::Unknown(None),
    }
}

pub fn not_localhost(name: &NodeName) -> Option<Finding> {
    NodeName::is_localhost(name.as_str()).then(|| {
        let evidence = format!(
            "{name} is what a server with no name calls itself, and cannot be a node's name."
        );
        Finding::blocker(
            Code::HostnameMismatch,
            evidence,
            naming_advice(name.as_str(), Fix::AddFlag).ended(),
        )
    })
}

pub fn check(
    out: &mut Assessment,
    naming: &Naming,
    wanted: &NodeName,
    version: Version,
    waivers: &Waivers,
) {
    let (actual, evidence) = match naming {
        Naming::ByNetwork { name, .. } if name == wanted.as_str() => return,
        Naming::ByNetwork { name, evidence } => (name.as_str(), evidence.clone()),
        Naming::ByHost if version >= NAMED_BY_HOST => return,
        Naming::ByHost => (
            "localhost",
            format!(
                "neither DHCP nor reverse DNS names it, and OpenShift {version} does not use its host's name"
            ),
        ),
        Naming::Unknown(None) => return,
        Naming::Unknown(Some(why)) => {
            let evidence = format!(
                "Whether the server will call itself {wanted} cannot be told before it is inspected: {why}."
            );
            return out.warn(
                Code::HostnameMismatch,
                evidence,
                "Check its DHCP reservation and the PTR record of its address.",
            );
        }
    };
    let offer = actual
        .parse()
        .ok()
        .filter(|_| !NodeName::is_localhost(actual) && !waivers.trust_name);
    out.questions.extend(offer.map(Question::Rename));
    let evidence = format!("The server would call itself {actual}, not {wanted}: {evidence}.");
    let finding = Finding::blocker(
        Code::HostnameMismatch,
        evidence,
        naming_advice(actual, Fix::AddFlag).ended(),
    );
    out.add(finding.unless_waived(waivers.trust_name, "--trust-name"));
}

/// A MachineConfig sets up a custom `br-ex` from a file that has the node's short name.
pub fn bridge_file(node: &NodeSurvey, old: &NodeName, new: &NodeName) -> Option<Finding> {
    let file = |name: &NodeName| format!("{}.yml", short(name.as_str()));
    let has = |name| {
        node.reports
            .iter()
            .any(|report| report.bridge_files.contains(&file(name)))
    };
    (has(old) && !has(new)).then(|| {
        Finding::blocker(
            Code::NetworkUnfit,
            format!("/etc/nmstate/openshift/{} sets up br-ex for {old}, and there is no such file for {new}.", file(old)),
            format!("Add {} to the MachineConfig that holds those files, or keep the old name with --new-name {old}.", file(new)),
        )
    })
}

/// The names that the old node was selected by, if the new node gets another.
pub fn given_up(plan: &Plan) -> Option<Vec<&str>> {
    let (old, new) = (plan.old()?, plan.successor()?);
    let hostname = old.node_labels.get(HOSTNAME).map(String::as_str);
    (old.name != new.name).then(|| hostname.into_iter().chain([old.name.as_str()]).collect())
}

/// `found` are the objects that select one of the names that are [`given_up`].
pub fn warn_of_selectors(out: &mut Assessment, found: &Fact<Vec<String>>) -> Option<()> {
    let plan = out.plan.as_mut()?;
    let (old, new) = (plan.subject(), plan.new_name()?);
    // A rebuild puts the new name in these itself.
    let is_left = |own: &&String| !(plan.rebuilds_storage() && own.starts_with("LocalVolumeSet "));
    let evidence = match found
        .all()
        .map(|all| Vec::from_iter(all.iter().filter(is_left).cloned()))
    {
        Ok(found) if found.is_empty() => return None,
        Ok(found) => format!(
            "These objects select the node by its name {old}, and will not apply to {new}: {}.",
            found.join(", ")
        ),
        Err(Unknown(why)) => {
            format!("Whether any object selects the node by its name {old} is not known: {why}.")
        }
    };
    let next =
        format!("Put {new} in place of {old} in each, or keep the name with --new-name {old}.");
    let finding = Finding::warning(Code::NameSelected, evidence, next);
    plan.warnings.push(finding.clone());
    out.add(finding);
    Some(())
}

/// What to do about a server that calls itself `actual`. `rename` is the command that accepts that.
pub fn naming_advice(actual: &str, fix: Fix) -> Advice {
    let own = "the server its name in its DHCP reservation or in reverse DNS";
    match actual.to_lowercase().parse::<NodeName>() {
        Ok(name) if !NodeName::is_localhost(name.as_str()) => {
            advice![
                "If that name is right, ",
                fix.giving(format!("--new-name {name}")),
                ". If not, give ",
                own
            ]
        }
        _ => advice!["Give ", own],
    }
}

/// The main address of each set of network settings that the new host might get.
pub fn static_addresses(
    request: &Request,
    chain: &Chain,
    named: Named,
    old: &HostSecrets,
) -> Vec<IpAddr> {
    let rows = || named.row.into_iter().chain(own_row(request, chain));
    let texts = (request.new.network_data.iter().chain(&old.network))
        .chain(rows().flat_map(|row| &row.network_data));
    let first = |text: &SecretString| {
        network_data::desired(text.expose_secret())
            .static_addresses
            .first()
            .copied()
    };
    texts
        .filter_map(first)
        .chain(rows().filter_map(|row| row.network.address))
        .collect()
}
