//! Who the masters are, and which BMC is whose, with no API to ask.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::model::{
    BackupOrigin, Fence, Finding, Host, Login, Master, MasterReport, NodeName, ProvedServer,
    Request, Sighting, SystemUuid,
};
use crate::safety::identity::{Identity, prove};
use crate::workflow::shared::sources::{self, Endpoint, HostSecrets, Probe};
use crate::workflow::shared::{chain, servers};

/// What a member's own data says. It is empty if none answers.
#[derive(Default)]
pub struct Stored {
    pub cluster: Option<BackupOrigin>,
    pub hosts: Vec<Host>,
    pub uuids: BTreeMap<NodeName, SystemUuid>,
    pub logins: BTreeMap<NodeName, Login>,
}

/// Every master that any of those `reached` lists, each with the destination that reached it. The
/// others are dialled by name or by address, as those were, since known_hosts may have only one.
pub fn roll_call(given: &[String], reached: &[(&String, MasterReport)]) -> Vec<Master> {
    let by_name = reached
        .iter()
        .all(|(destination, _)| destination.parse::<IpAddr>().is_err());
    let mut all = BTreeMap::<IpAddr, Master>::new();
    for listed in reached.iter().flat_map(|(_, report)| &report.masters) {
        all.entry(listed.address).or_insert(listed.clone()).voter |= listed.voter;
    }
    for master in all.values_mut() {
        let worked = reached
            .iter()
            .find(|(_, report)| report.addresses.contains(&master.address));
        let known = worked
            .map(|(destination, _)| *destination)
            .or(given.iter().find(|name| master.is_called(name)));
        master.destination = match known {
            Some(destination) => destination.clone(),
            None if by_name => master.name.to_string(),
            None => master.address.to_string(),
        };
    }
    all.into_values().collect()
}

/// From the inventory, or else from the master's host.
pub fn endpoint(request: &Request, stored: &Stored, master: &Master) -> Option<Endpoint> {
    let login = stored.logins.get(&master.name).cloned();
    match request
        .inventory
        .iter()
        .find(|row| master.is_called(row.name.as_str()))
    {
        Some(row) => Some(sources::of_row(request, row)),
        None => sources::of_host(
            request,
            master.host(&stored.hosts)?,
            &HostSecrets {
                login,
                ..HostSecrets::default()
            },
        ),
    }
}

fn identity(request: &Request, stored: &Stored, seen: &Sighting) -> Identity {
    let mut own = chain::identity(None, seen.master.host(&stored.hosts));
    own.uuid = seen
        .report()
        .and_then(|report| report.uuid)
        .or(stored.uuids.get(seen.name()).copied());
    // The last thing that ties a server to its name.
    if own == Identity::default() {
        let rows = request
            .inventory
            .iter()
            .filter(|row| seen.master.is_called(row.name.as_str()));
        own.macs.extend(rows.filter_map(|row| row.boot_mac));
    }
    own
}

pub fn prove_server(
    request: &Request,
    stored: &Stored,
    (seen, all): (&Sighting, &[Sighting]),
    probe: &Probe,
) -> Result<Option<ProvedServer>, Finding> {
    let systems = probe.systems.as_ref().map_err(Clone::clone)?;
    let own_host = seen.master.host(&stored.hosts);
    let masters = all
        .iter()
        .map(|other| (other.name().to_string(), identity(request, stored, other)));
    let hosts = stored
        .hosts
        .iter()
        .filter(|host| Some(*host) != own_host)
        .map(|host| (host.meta.name.clone(), chain::identity(None, Some(host))));
    let others: Vec<_> = masters.chain(hosts).collect();
    let (system, proof) = prove(
        seen.name().as_str(),
        &identity(request, stored, seen),
        &others,
        &probe.endpoint.address,
        systems,
    )?;
    Ok(match servers::proved(probe, system, proof) {
        Fence::Bmc(server) => Some(*server),
        Fence::Attested { .. } | Fence::StopEtcd | Fence::Delegated => None,
    })
}
