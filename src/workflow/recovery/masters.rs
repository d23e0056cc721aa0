//! Who the masters are, and which BMC is whose, with no API to ask.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::today::Today;
use crate::domain::bmc::identity::{Identity, prove};
use crate::domain::bmc::sources::{Endpoint, HostSecrets, LoginSource, Probe};
use crate::domain::bmc::{identity, servers, sources};
use crate::domain::host::registration::next_password_secret;
use crate::model::{
    Code, Fence, Finding, Host, Master, MasterReport, ProvedServer, Request, Sighting,
};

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

/// From the inventory, or else from the master's host, or from the open run on it.
pub fn endpoint(request: &Request, today: &Today, master: &Master) -> Option<Endpoint> {
    let mut rows = request.inventory.iter();
    let of_host = || {
        let host = master.host(&today.hosts)?;
        let login = today.logins.get(host.bmc_secret.as_ref()?).cloned();
        sources::of_host(
            request,
            host,
            &HostSecrets {
                login,
                ..HostSecrets::default()
            },
        )
    };
    let of_run = || {
        let plan = &today.run_on(&master.name)?.plan;
        let server = plan.old_server()?;
        Some(Endpoint {
            address: server.bmc.clone(),
            login: today.run_logins.get(&plan.run).cloned(),
            login_source: LoginSource::Run,
            trust: request.bmc.trust.clone().unwrap_or(server.trust.clone()),
        })
    };
    rows.find(|row| master.is_called(row.name.as_str()))
        .map(|row| sources::of_row(request, row))
        .or_else(of_host)
        .or_else(of_run)
}

/// A rotation that the outage has cut short may have set the new password at the BMC already.
pub fn with_next_password(today: &Today, refused: &Probe) -> Option<Endpoint> {
    refused
        .systems
        .as_ref()
        .err()
        .filter(|finding| finding.code == Code::BmcLoginRefused)?;
    let shares_bmc = |host: &&Host| {
        host.bmc()
            .is_some_and(|own| own.endpoint() == refused.endpoint.address.endpoint())
    };
    let login = today
        .hosts
        .iter()
        .filter(shares_bmc)
        .find_map(|host| today.logins.get(&next_password_secret(&host.meta.name)))?;
    Some(Endpoint {
        login: Some(login.clone()),
        ..refused.endpoint.clone()
    })
}

fn identity(request: &Request, today: &Today, seen: &Sighting) -> Identity {
    let mut own = identity::identity(None, seen.master.host(&today.hosts));
    own.uuid = seen
        .report()
        .and_then(|report| report.uuid)
        .or(today.uuids.get(seen.name()).copied());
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
    today: &Today,
    (seen, all): (&Sighting, &[Sighting]),
    probe: &Probe,
) -> Result<Option<ProvedServer>, Finding> {
    let systems = probe.systems.as_ref().map_err(Clone::clone)?;
    let own_host = seen.master.host(&today.hosts);
    let masters = all
        .iter()
        .map(|other| (other.name().to_string(), identity(request, today, other)));
    let hosts = today
        .hosts
        .iter()
        .filter(|host| Some(*host) != own_host)
        .map(|host| (host.meta.name.clone(), identity::identity(None, Some(host))));
    let others: Vec<_> = masters.chain(hosts).collect();
    let (system, proof) = prove(
        seen.name().as_str(),
        &identity(request, today, seen),
        &others,
        &probe.endpoint.address,
        systems,
    )?;
    Ok(match servers::proved(probe, system, proof) {
        Fence::Bmc(server) => Some(*server),
        Fence::Attested { .. } | Fence::StopEtcd | Fence::Delegated => None,
    })
}
