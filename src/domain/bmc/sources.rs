//! Which BMCs to ask, and with which login: flags first, then the inventory, then the cluster.

use secrecy::SecretString;

use crate::domain::survey::chain::Chain;
use crate::model::{
    BmcAddress, Fact, Facts, Finding, Host, HostName, Login, Request, Server, System, Trust, named,
    nearest,
};

/// The Secrets of a host that the cluster already has.
#[derive(Clone, Default)]
pub struct HostSecrets {
    pub login: Option<Login>,
    pub network: Option<SecretString>,
    pub meta_data: Option<SecretString>,
}

/// Where a BMC's login came from.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum LoginSource {
    #[default]
    Given,
    Row(HostName),
    Secret(String),
    Run,
}

impl LoginSource {
    fn of_host(host: &Host) -> Self {
        Self::Secret(host.bmc_secret.clone().unwrap_or_default())
    }

    /// Adds to the finding for a login that a BMC has refused.
    pub fn explain(&self, refusal: Finding) -> Finding {
        let (source, advice) = match self {
            Self::Given => ("the flags, the environment or your answer".into(), ""),
            Self::Row(name) => (
                format!("the inventory's row {name}"),
                " If `rotate-bmc-password` has changed it since, the row is out of date, and the host's Secret is right: leave out --inventory, or empty the row's login.",
            ),
            Self::Secret(name) => (
                format!("Secret {name}"),
                " To store the right one, use `replace-node rotate-bmc-password HOST --secret-only --new-password-file FILE`.",
            ),
            Self::Run => ("the open run's own Secret".into(), ""),
        };
        Finding {
            evidence: format!(
                "{}. The login came from {source}.",
                refusal.evidence.trim_end_matches('.')
            ),
            next: refusal.next.ended().and(advice),
            ..refusal
        }
    }
}

#[derive(Clone)]
pub struct Endpoint {
    pub address: BmcAddress,
    pub login: Option<Login>,
    pub login_source: LoginSource,
    pub trust: Trust,
}

/// A BMC, and what it answered.
#[derive(Clone)]
pub struct Probe {
    pub endpoint: Endpoint,
    pub systems: Result<Vec<System>, Finding>,
}

/// The replacement as it was named: by an existing host, an inventory row, or neither.
#[derive(Clone, Copy, Default)]
pub struct Named<'a> {
    pub spare: Option<&'a Host>,
    pub row: Option<&'a Server>,
}

pub fn row<'a>(request: &'a Request, name: &str) -> Option<&'a Server> {
    request
        .inventory
        .iter()
        .find(|row| row.name.as_str() == name)
}

/// The old node's row, which may have its host's name: a node's is often fully qualified.
pub fn own_row<'a>(request: &'a Request, chain: &Chain) -> Option<&'a Server> {
    row(request, chain.name.as_str()).or_else(|| row(request, &chain.host?.meta.name))
}

/// Whether the request names a server to install, as opposed to leaving it at the old one.
pub fn names_replacement(request: &Request) -> bool {
    request.new.bmc_address.is_some()
        || request.new.any_spare
        || request
            .new
            .with
            .as_ref()
            .is_some_and(|with| with.as_str() != request.node.as_str())
}

/// Looks up `--with`. The error is for bad input.
pub fn replacement<'a>(
    request: &'a Request,
    chain: &Chain,
    facts: &'a Facts,
) -> Result<Named<'a>, String> {
    let Some(with) = request
        .new
        .with
        .as_ref()
        // A NodePool takes an Agent, whose server is not ours to look at.
        .filter(|_| !matches!(&facts.hub, Fact::Present(hub) if hub.hosted.is_some()))
        .filter(|with| with.as_str() != request.node.as_str())
    else {
        return Ok(Named::default());
    };
    let hosts = facts.hosts.all().unwrap_or_default();
    let spare = named(hosts, with.as_str())
        .filter(|h| chain.host.is_none_or(|old| old.meta.uid != h.meta.uid));
    let row = row(request, with.as_str());
    if spare.is_some() || row.is_some() || request.new.bmc_address.is_some() {
        return Ok(Named { spare, row });
    }
    let free = hosts
        .iter()
        .filter(|host| host.claimable() || host.is_spare())
        .map(|host| host.meta.name.as_str());
    let known = nearest(
        with.as_str(),
        free.chain(request.inventory.iter().map(|row| row.name.as_str())),
    );
    Err(match known[..] {
        [] => format!("--with {with} names no available host, and no inventory was given"),
        _ => format!(
            "--with {with} names no available host or inventory row; the nearest are {}",
            known.join(", ")
        ),
    })
}

fn address_of(host: Option<&Host>) -> Option<BmcAddress> {
    host?.bmc()
}

fn trust(request: &Request, row: Option<&Server>, host: Option<&Host>) -> Trust {
    let insecure = row
        .and_then(|row| row.insecure)
        .or(host.map(|host| host.bmc_insecure));
    let otherwise = if insecure == Some(true) {
        Trust::Insecure
    } else {
        Trust::Verify
    };
    request.bmc.trust.clone().unwrap_or(otherwise)
}

/// The BMC of a server that only the inventory knows.
pub fn of_row(request: &Request, row: &Server) -> Endpoint {
    Endpoint {
        address: row.bmc.clone(),
        login: row.login.clone().or(request.bmc.login.clone()),
        login_source: row
            .login
            .as_ref()
            .map_or(LoginSource::Given, |_| LoginSource::Row(row.name.clone())),
        trust: trust(request, Some(row), None),
    }
}

/// The BMC of a host that the cluster has, with its own login.
pub fn of_host(request: &Request, host: &Host, secrets: &HostSecrets) -> Option<Endpoint> {
    Some(Endpoint {
        address: address_of(Some(host))?,
        login: secrets.login.clone(),
        login_source: LoginSource::of_host(host),
        trust: trust(request, None, Some(host)),
    })
}

fn same_bmc(a: &BmcAddress, b: &BmcAddress) -> bool {
    a.endpoint() == b.endpoint()
}

/// The old server's BMC and the replacement's. A stored login, and a stored waiver of the
/// certificate check, only ever go to the address that they were stored with.
pub fn endpoints(
    request: &Request,
    chain: &Chain,
    named: Named,
    (old_secrets, spare_secrets): (&HostSecrets, &HostSecrets),
) -> (Option<Endpoint>, Option<Endpoint>) {
    let old_row = own_row(request, chain);
    let describe = |address: BmcAddress, given: Option<&Login>| {
        let rows = [named.row, old_row].into_iter().flatten();
        let row = { rows }.find(|row| same_bmc(&row.bmc, &address));
        let hosts = [(named.spare, spare_secrets), (chain.host, old_secrets)];
        let host = hosts
            .into_iter()
            .find(|(host, _)| address_of(*host).is_some_and(|own| same_bmc(&own, &address)));
        let (login, login_source) = (given.map(|login| (login, LoginSource::Given)))
            .or(row.and_then(|row| Some((row.login.as_ref()?, LoginSource::Row(row.name.clone())))))
            .or(host.and_then(|(host, secrets)| {
                Some((secrets.login.as_ref()?, LoginSource::of_host(host?)))
            }))
            .or(request
                .bmc
                .login
                .as_ref()
                .map(|login| (login, LoginSource::Given)))
            .unzip();
        Endpoint {
            login: login.cloned(),
            login_source: login_source.unwrap_or_default(),
            trust: trust(request, row, host.and_then(|(host, _)| host)),
            address,
        }
    };
    let kept = chain
        .taken_out
        .and_then(|out| out.former.as_ref().ok()?.kept.bmc.clone());
    let old = (request.old.bmc_address.clone())
        .or(kept)
        .or(address_of(chain.host))
        .or(old_row.map(|row| row.bmc.clone()));
    let new = if names_replacement(request) {
        (address_of(named.spare).or(request.new.bmc_address.clone()))
            .or(named.row.map(|row| row.bmc.clone()))
    } else {
        old.clone()
    };
    let shared = old
        .as_ref()
        .zip(new.as_ref())
        .is_some_and(|(old, new)| same_bmc(old, new));
    let for_both = request.bmc.login.as_ref().or(request.old.login.as_ref());
    let (old_login, new_login) = if shared {
        (for_both, for_both)
    } else {
        (request.old.login.as_ref(), request.bmc.login.as_ref())
    };
    (
        old.map(|address| describe(address, old_login)),
        new.map(|address| describe(address, new_login)),
    )
}

/// Whether the cluster or the inventory has `address` for the node's own BMC.
pub fn is_recorded(request: &Request, chain: &Chain, address: &BmcAddress) -> bool {
    let row = own_row(request, chain).map(|row| row.bmc.clone());
    address_of(chain.host)
        .iter()
        .chain(&row)
        .any(|own| same_bmc(own, address))
}
