//! A new motherboard: the node's own BMC address, with another UUID, serial number and MACs.

use std::collections::{BTreeMap, BTreeSet};

use secrecy::{ExposeSecret, SecretString};

use super::identity::{Identity, Proof, compare, identity};
use super::sources::{self, HostSecrets, Probe};
use crate::domain::survey::assessment::Assessment;
use crate::domain::survey::chain::{self, Chain};
use crate::domain::survey::references::Links;
use crate::model::{Code, Facts, Finding, Host, Mac, New, Node, Request, Server, System};

/// Behind the BMC of an enclosure, another UUID may just be another server.
fn only_system(probe: &Probe) -> Option<&System> {
    let mut systems = probe
        .systems
        .iter()
        .flatten()
        .filter(|system| system.is_manageable());
    systems.next().filter(|_| systems.next().is_none())
}

/// What to say of a BMC that is no other node's, and not this one's as the cluster knows it.
pub fn suspected(
    former: &Chain,
    own: &Identity,
    probe: &Probe,
    (request, facts): (&Request, &Facts),
) -> Option<Finding> {
    let name = &former.name;
    let system =
        only_system(probe).filter(|system| is_tied(former, request, (probe, system), facts))?;
    let (code, difference) = match compare(own, system) {
        Proof::Different(difference) => (Code::BmcWrongServer, difference),
        // The node has booted on the new board, and its host still describes the old one.
        Proof::Unproven if own.uuid.zip(system.status.uuid).is_some() => (
            Code::BmcUnproven,
            "it has the Node's UUID, but not its host's serial number or MACs".into(),
        ),
        Proof::Same(_) | Proof::Unproven => return None,
    };
    Some(Finding::blocker(
        code,
        format!(
            "The server at {} is not the one that the cluster knows as {name}, or it has a new motherboard: {difference}.",
            probe.endpoint.address.authority()
        ),
        "If its motherboard was changed, add --new-board. If not, correct the BMC address.",
    ))
}

/// Every other Node has to be shown to be another server, and no other host may have the address.
fn is_nobody_elses(
    chain: &Chain,
    probe: &Probe,
    system: &System,
    facts: &Facts,
) -> Result<(), Finding> {
    let bmc = probe.endpoint.address.authority();
    let refuse = |code, why: String| {
        Err(Finding::blocker(
            code,
            format!("--new-board was given, but {why}."),
            format!("Check the address with `replace-node discover {bmc}`."),
        ))
    };
    let links = Links::of(facts);
    for node in facts.nodes.all()? {
        let name = node.name();
        if name == chain.name {
            if node.ready && !matches!(compare(&identity(Some(node), None), system), Proof::Same(_))
            {
                return refuse(
                    Code::BmcWrongServer,
                    format!("{name} is Ready, and does not run on the board at {bmc}"),
                );
            }
            continue;
        }
        match compare(
            &identity(Some(node), chain::follow(&name, &links)?.host),
            system,
        ) {
            Proof::Different(_) => {}
            Proof::Same(evidence) => {
                return refuse(
                    Code::BmcWrongServer,
                    format!("the server at {bmc} is {name} ({evidence})"),
                );
            }
            Proof::Unproven => {
                return refuse(
                    Code::BmcUnproven,
                    format!("nothing proves that the server at {bmc} is not {name}"),
                );
            }
        }
    }
    let live = facts
        .hosts
        .all()?
        .iter()
        .filter(|host| chain.host != Some(host));
    let absent = facts
        .taken_out
        .all()?
        .iter()
        .filter(|out| out.name != chain.name);
    for host in live.chain(absent.filter_map(|out| out.former.as_ref().ok()?.host.as_ref())) {
        let address = host.bmc();
        if address.is_some_and(|own| own.endpoint() == probe.endpoint.address.endpoint())
            || matches!(compare(&identity(None, Some(host)), system), Proof::Same(_))
        {
            return refuse(
                Code::BmcWrongServer,
                format!("the server at {bmc} belongs to host {}", host.meta.name),
            );
        }
    }
    Ok(())
}

fn has_known_disk(system: &System, former: &Chain) -> bool {
    let mut known = former.host.iter().flat_map(|host| &host.hardware.disks);
    known.any(|old| system.disks.iter().any(|disk| disk.is_same(old)))
}
/// Whether the inventory is this cluster's: a row has the MAC or the BMC that the host of its name has.
fn is_own_inventory(former: &Chain, request: &Request, facts: &Facts) -> bool {
    let mut hosts = facts
        .hosts
        .all()
        .unwrap_or_default()
        .iter()
        .chain(former.host);
    hosts.any(|host| {
        sources::row(request, &host.meta.name).is_some_and(|row| {
            let is_known = |mac| host.boot_mac == Some(mac) || host.hardware.macs.contains(&mac);
            row.boot_mac.is_some_and(is_known)
                || host.bmc().is_some_and(|own| own.same_system(&row.bmc))
        })
    })
}

/// Whether more than a name ties a server to the node. Another site's inventory may have the same names.
fn is_tied(
    former: &Chain,
    request: &Request,
    (probe, system): (&Probe, &System),
    facts: &Facts,
) -> bool {
    let is_recorded =
        |request: &Request| sources::is_recorded(request, former, &probe.endpoint.address);
    let has_uuid = former.node.and_then(|node| node.uuid).is_some_and(|own| {
        matches!(
            compare(
                &Identity {
                    uuid: Some(own),
                    ..Identity::default()
                },
                system
            ),
            Proof::Same(_)
        )
    });
    has_uuid
        || has_known_disk(system, former)
        || is_recorded(&Request::default())
        || (is_recorded(request) && is_own_inventory(former, request, facts))
}

/// A board that has been accepted as the node's own.
pub struct Board<'a> {
    pub system: &'a System,
    /// Each MAC that went with the old board, and the one in its place.
    macs: BTreeMap<Mac, Mac>,
}

/// A board's ports have their MACs in rising order, so the nth that is gone is the nth that is new.
fn match_macs(old: &[Mac], listed: &[Mac]) -> BTreeMap<Mac, Mac> {
    let [old, listed] = [old, listed].map(|macs| BTreeSet::from_iter(macs.iter().copied()));
    let (gone, new) = (&old - &listed, &listed - &old);
    let alike = gone.len() == new.len();
    gone.into_iter().zip(new).filter(|_| alike).collect()
}

impl<'a> Board<'a> {
    /// `None` if the BMC shows the board that the cluster knows, or cannot be asked.
    pub fn accept(
        (chain, former): (&Chain, &Chain),
        request: &Request,
        probe: &'a Probe,
        facts: &Facts,
    ) -> Result<Option<Self>, Finding> {
        let own = identity(former.node, former.host);
        let Some(system) =
            only_system(probe).filter(|system| !matches!(compare(&own, system), Proof::Same(_)))
        else {
            return Ok(None);
        };
        is_nobody_elses(chain, probe, system, facts)?;
        let address = &probe.endpoint.address;
        if !is_tied(former, request, (probe, system), facts) {
            return Err(Finding::blocker(
                Code::BmcUnproven,
                format!(
                    "--new-board was given, but nothing ties {} to {}: it is not the BMC that its host has, it lists none of its disks, and no inventory that is shown to be this cluster's names it.",
                    address.authority(),
                    chain.name
                ),
                "If it is another server, leave --new-board out. If it is the node's own, give an inventory with this address in the node's row, and with the boot MAC or the BMC of another host of this cluster.",
            ));
        }
        let mut macs = match_macs(
            former.host.map_or(&[], |host| &host.hardware.macs),
            &system.macs,
        );
        let booted = former
            .host
            .and_then(|host| host.boot_mac)
            .filter(|mac| !system.macs.contains(mac));
        if let (Some(old), Some(given), true) = (booted, request.new.boot_mac, macs.is_empty()) {
            macs.insert(old, given);
        }
        Ok(Some(Self { system, macs }))
    }

    /// `None` for a MAC that is gone, and that cannot be matched.
    fn mac(&self, old: Mac) -> Option<Mac> {
        self.macs
            .get(&old)
            .copied()
            .or(self.system.macs.contains(&old).then_some(old))
    }

    pub fn node(&self, old: &Node) -> Node {
        let mut node = old.clone();
        node.uuid = self.system.status.uuid;
        node.gateway.mac = old.gateway.mac.and_then(|mac| self.mac(mac));
        node
    }

    pub fn host(&self, old: &Host) -> Host {
        let mut host = old.clone();
        host.boot_mac = old.boot_mac.and_then(|mac| self.mac(mac));
        host.hardware.serial = self.system.status.serial.clone();
        host.hardware.macs = self.system.macs.clone();
        host.hardware
            .nics
            .iter_mut()
            .for_each(|nic| nic.mac = nic.mac.and_then(|mac| self.mac(mac)));
        host
    }

    fn nmstate(&self, text: &SecretString) -> SecretString {
        let swap = |text: String, (old, new): (&Mac, &Mac)| {
            let (old, new) = (old.to_string(), new.to_string());
            text.replace(&old, &new).replace(&old.to_uppercase(), &new)
        };
        self.macs
            .iter()
            .fold(text.expose_secret().to_string(), swap)
            .into()
    }

    pub fn secrets(&self, old: &HostSecrets) -> HostSecrets {
        HostSecrets {
            network: old.network.as_ref().map(|text| self.nmstate(text)),
            ..old.clone()
        }
    }

    /// The node's row in an inventory may have been written for either board.
    pub fn request(&self, old: &Request, row: Option<&Server>) -> Request {
        let mut request = old.clone();
        for own in request
            .inventory
            .iter_mut()
            .filter(|own| row.is_some_and(|row| row.name == own.name))
        {
            own.boot_mac = own.boot_mac.and_then(|mac| self.mac(mac));
            own.network_data = own.network_data.as_ref().map(|text| self.nmstate(text));
        }
        request
    }

    /// Says what was accepted, and refuses network data that still needs the old board.
    pub fn report(&self, out: &mut Assessment, former: &Chain, new: Option<&New>) {
        let name = &former.name;
        let hardware = former
            .host
            .map(|host| host.hardware.clone())
            .unwrap_or_default();
        let disks = if has_known_disk(self.system, former) {
            "The BMC lists a disk that it had before"
        } else {
            "The BMC lists none of its recorded disks"
        };
        let next = match new.filter(|new| new.same_server) {
            Some(new) => format!(
                "It boots from MAC {}; if that is the wrong port, use --boot-mac. Put that MAC in its DHCP reservation and your inventory, if you have those.",
                new.boot_mac
            ),
            None => "Check that this is the right server: it will be powered off.".into(),
        };
        out.warn(
            Code::NewBoard,
            format!(
                "{name} has a new motherboard, with serial number {}. It is no other node's server. {disks}.", self.system.status.serial.as_deref().unwrap_or("unknown")
            ),
            next,
        );

        let nmstate = out
            .credentials
            .network
            .as_ref()
            .map(|text| text.expose_secret().to_lowercase())
            .unwrap_or_default();
        let is_stale =
            |mac: &&Mac| !self.system.macs.contains(mac) && nmstate.contains(&mac.to_string());
        if let Some(mac) = hardware
            .macs
            .iter()
            .find(is_stale)
            .filter(|_| new.is_some() && !self.system.macs.is_empty())
        {
            out.block(
                Code::NetworkUnfit,
                format!("The network data names MAC {mac}, which the BMC no longer lists."),
                "Give nmstate with the new MACs with --network-data FILE.",
            );
        }
    }
}
