//! Which physical server goes and which comes, by what their BMCs said.

use itertools::Itertools;

use super::board;
use super::identity::{Identity, Proof, choose, compare, identity, prove};
use super::sources::{Probe, names_replacement, row};
use crate::domain::hold::paused_hosts::paused;
use crate::domain::objects::openshift::Profile;
use crate::domain::survey::assessment::{Assessment, Question, Side, Survey};
use crate::domain::survey::chain::Chain;
use crate::domain::survey::consent::loss;
use crate::model::{
    BmcAddress, Code, Facts, Fence, Finding, Host, HostState, Login, Power, ProvedServer, Request,
    System, Trust, Version, Waivers,
};

const ASSUME_OFF: &str = " If you have checked that the server is off, add --assume-off.";
pub type Others = [(String, Identity)];

/// The server to install.
pub struct Chosen<'a> {
    pub address: BmcAddress,
    pub trust: Trust,
    /// `None` for a BMC that cannot be asked.
    pub system: Option<&'a System>,
    pub same_server: bool,
}

pub fn model(system: &System) -> String {
    let parts = [&system.vendor, &system.model, &system.status.serial];
    parts.into_iter().flatten().join(" ")
}

/// A server that is on, and that this cluster does not know, may be running for someone else.
pub fn check_off(out: &mut Assessment, chosen: &Chosen, waivers: &Waivers) {
    if !chosen.same_server
        && chosen
            .system
            .is_some_and(|system| system.status.power != Power::Off)
    {
        let evidence = format!(
            "The new server at {} is powered on, and its root disk will be overwritten.",
            chosen.address.authority()
        );
        let name = format!("server:{}", chosen.address.authority());
        out.add(loss(
            Code::ServerPoweredOn,
            vec![name],
            evidence,
            "Make sure that nothing is using it, and power it off.",
            waivers,
        ));
    }
}

pub fn proved(probe: &Probe, system: &System, proof: String) -> Fence {
    Fence::Bmc(Box::new(ProvedServer {
        bmc: probe.endpoint.address.clone(),
        system: system.path.clone(),
        trust: probe.endpoint.trust.clone(),
        model: model(system),
        uuid: system.status.uuid,
        serial: system.status.serial.clone(),
        proof,
    }))
}

/// What the old server is known by. A row's MAC counts only where the cluster has forgotten it.
pub fn own_identity(request: &Request, chain: &Chain) -> Identity {
    let mut own = identity(chain.node, chain.host);
    if own == Identity::default() {
        own.macs
            .extend(row(request, request.node.as_str()).and_then(|row| row.boot_mac));
    }
    own
}

fn owner<'a>(system: &System, others: &'a Others) -> Option<(&'a str, String)> {
    others
        .iter()
        .find_map(|(name, identity)| match compare(identity, system) {
            Proof::Same(evidence) => Some((name.as_str(), evidence)),
            Proof::Different(_) | Proof::Unproven => None,
        })
}

/// Whether `system` is known neither to be another server of the cluster, nor to be none of them.
fn could_be_another(system: &System, others: &Others) -> bool {
    // A GUID need not be the server's UUID, so it does not outweigh a serial number.
    let same_serial =
        |identity: &Identity| identity.serial.is_some() && identity.serial == system.status.serial;
    let differs = |name: &String| {
        let mut known = others
            .iter()
            .filter(|(other, _)| other == name)
            .map(|(_, identity)| identity);
        !known.clone().any(same_serial)
            && known.any(|identity| matches!(compare(identity, system), Proof::Different(_)))
    };
    owner(system, others).is_none() && !others.iter().all(|(name, _)| differs(name))
}
fn question(side: Side, probe: &Probe, finding: &Finding) -> Option<Question> {
    let bmc = probe.endpoint.address.authority();
    match finding.code {
        Code::BmcLoginMissing | Code::BmcLoginRefused => Some(Question::Login(side, bmc)),
        Code::BmcCertificate if probe.endpoint.trust == Trust::Verify => {
            Some(Question::Certificate(finding.evidence.clone()))
        }
        _ => None,
    }
}

pub struct Probes<'a> {
    pub old: Option<&'a Probe>,
    pub new: Option<&'a Probe>,
    /// Whether a person's word can stand in for the BMC. It cannot if the run has to power the server on again.
    pub may_be_attested: bool,
}

/// How the old server will be fenced, and the login for it.
pub fn fence(
    out: &mut Assessment,
    (request, survey): (&Request, &Survey),
    (chain, former): (&Chain, &Chain),
    probes: &Probes,
    others: &Others,
) -> Option<(Fence, Option<Login>)> {
    let (name, own) = (chain.name.as_str(), own_identity(request, former));
    let attempt = |probe: &Probe| {
        let systems = probe.systems.as_ref().map_err(Clone::clone)?;
        let (system, proof) = prove(name, &own, others, &probe.endpoint.address, systems)?;
        Ok::<_, Finding>((proved(probe, system, proof), probe.endpoint.login.clone()))
    };
    let by_old = probes.old.map(attempt);
    let foreign = probes
        .old
        .is_some_and(|probe| leads_elsewhere(probe, others));
    // After a take-out the server may be gone, and its address in use by another.
    let absent = chain.taken_out.filter(|_| chain.node.is_none());
    let failure = match by_old {
        Some(Ok(fence)) => return Some(fence),
        Some(Err(finding)) if foreign && (absent.is_none() || !names_replacement(request)) => return out.or_report(Err(finding)),
        Some(Err(finding)) => finding,
        None => Finding::blocker(
            Code::BmcMissing,
            format!("Neither the cluster nor an inventory says where the BMC of {name} is"),
            match chain.host.filter(|_| chain.alive()) {
                _ if !survey.profile.identity.version.is_openshift() => "Give it with --inventory".into(),
                Some(host) => format!("Record it once with `replace-node onboard {}`", host.meta.name),
                None => "Give it with --inventory or --bmc-address. If another server is to take its place, give it with --old-bmc-address".into(),
            },
        ),
    };
    if let Some(Ok(fence)) = probes.new.map(attempt) {
        return Some(fence);
    }
    let evidence = failure.evidence.trim_end_matches('.');
    let unknown_server = probes
        .old
        .filter(|_| !foreign)
        .filter(|probe| probe.systems.is_ok());
    if let Some(record) = absent
        && unknown_server.is_none_or(|probe| names_replacement(request) && !answers_on(probe))
    {
        out.warn(
            Code::FenceAttested,
            format!("The old server of {name} cannot be checked, and has had no Node since it was taken out: {evidence}."),
            "Do not let it boot its old system again: it would register its Node.",
        );
        return Some((
            Fence::Attested {
                by: format!("run {}", record.run),
                why: evidence.into(),
            },
            None,
        ));
    }
    if !request.old.assume_off
        && survey.profile.identity.version.is_openshift()
        && let Some(probe) = unknown_server
        && let Some(finding) = board::suspected(former, &own, probe, (request, &survey.facts))
    {
        out.questions.push(Question::NewBoard);
        return out.or_report(Err(finding));
    }
    if !request.old.assume_off {
        // A Ready node is not off, and one whose BMC answers On is not either.
        let may_be_off =
            probes.may_be_attested && !chain.alive() && !probes.old.is_some_and(answers_on);
        out.questions.extend(match probes.old {
            None => Some(Question::Address(Side::Old)),
            Some(probe) => question(Side::Old, probe, &failure).or(probes
                .may_be_attested
                .then(|| Question::AssumeOff(format!("{evidence}.")))),
        });
        let advice = if may_be_off { ASSUME_OFF } else { "" };
        out.block(
            failure.code,
            format!("{evidence}."),
            failure.next.clone().ended().and(advice),
        );
        return None;
    }
    attest(out, (name, &survey.user), &failure, probes.old).map(|fence| (fence, None))
}

fn answers_on(probe: &Probe) -> bool {
    let mut systems = probe.systems.iter().flatten();
    systems.any(|system| system.is_manageable() && system.status.power != Power::Off)
}
/// An address that leads to another node is a fault in itself, whatever else would work.
pub fn leads_elsewhere(probe: &Probe, others: &Others) -> bool {
    (probe.systems.iter().flatten()).any(|system| owner(system, others).is_some())
}

/// Takes `user`'s word that the server of node `name` is off, since its BMC has given `failure`.
pub fn attest(
    out: &mut Assessment,
    (name, user): (&str, &str),
    failure: &Finding,
    probe: Option<&Probe>,
) -> Option<Fence> {
    if probe.is_some_and(answers_on) {
        let evidence = format!(
            "--assume-off was given, but the BMC given for {name} says that its server is on."
        );
        out.block(
            Code::ServerPoweredOn,
            evidence,
            "Check which server that is, and power it off. On OpenShift, a server with a new motherboard takes --new-board instead.",
        );
        return None;
    }
    let why = failure.evidence.trim_end_matches('.');
    out.warn(
        Code::FenceAttested,
        format!("{name} is assumed to be off, because of --assume-off. This is recorded: {why}."),
        "If it could still be powered on, disconnect its power first: it would rejoin with stale data.",
    );
    Some(Fence::Attested {
        by: user.into(),
        why: why.into(),
    })
}

/// On 4.14 and 4.15 Metal3 powers off an externally provisioned host as it deletes it, detached
/// or not, through whatever address the host has.
pub fn deletion_hazard(host: Option<&Host>, fence: &Fence, version: Version) -> Option<Finding> {
    let host = host.filter(|host| host.externally_provisioned)?;
    let address = host.bmc()?;
    if !(Version(4, 14)..=Version(4, 15)).contains(&version) {
        return None;
    }
    match fence {
        Fence::Bmc(server) if server.bmc.endpoint() == address.endpoint() => None,
        Fence::Bmc(_) | Fence::Attested { .. } | Fence::StopEtcd | Fence::Delegated => {
            Some(Finding::warning(
                Code::SlowDeletion,
                format!(
                    "OpenShift {version} powers off whatever answers at {} as it deletes the host. If \
                 nothing does, it keeps trying for about 25 minutes.",
                    address.authority()
                ),
                "Make sure that no other server has that address, and allow 30 minutes for the deletion.",
            ))
        }
    }
}

/// Whether a host named by `--with` can be had. If not, the name is the mistake, whatever its
/// BMC would say.
pub fn free(spare: &Host) -> Result<(), Finding> {
    paused(spare).map_or(Ok(()), Err)?;
    let idle = spare.state == HostState::Available && spare.error.is_none() && !spare.meta.deleting;
    if (spare.claimable() || spare.is_spare()) && idle && !spare.detach_asked {
        return Ok(());
    }
    let user = spare
        .consumer
        .as_ref()
        .filter(|_| !spare.is_spare())
        .map(|name| format!(", and belongs to {name}"))
        .unwrap_or_default();
    Err(Finding::blocker(
        Code::HostInUse,
        format!(
            "The replacement is not free to use: {}{user}.",
            spare.condition()
        ),
        "Name a host that is `available`, or an inventory row that has no host yet.",
    ))
}

/// Metal3 does not get `--bmc-ca`, and would fail only once the old host is gone.
pub fn check_authority(out: &mut Assessment, chosen: &Chosen, facts: &Facts) {
    if let Trust::Ca(_) = chosen.trust {
        let hosts = facts.hosts.all().unwrap_or_default().iter();
        let mut managed = hosts
            .filter(|host| host.bmc().is_some_and(|own| own.is_redfish()))
            .peekable();
        out.add(Finding::new(
            managed.peek().is_some() && managed.all(|host| host.bmc_insecure),
            Code::BmcCertificate,
            "Only this tool uses --bmc-ca. Metal3 will verify the BMC with its own authorities.",
            "Use --bmc-insecure. If Metal3 does trust this authority, show it on one host: set its spec.bmc.disableCertificateVerification to false.",
        ));
    }
}

/// Checks that the server behind `probe` may be installed. `is_old` says whether a system is
/// the old node's own.
pub fn replacement<'a>(
    out: &mut Assessment,
    (request, profile): (&Request, &Profile),
    probe: &'a Probe,
    others: &Others,
    is_old: impl Fn(Option<&System>) -> bool,
) -> Option<Chosen<'a>> {
    let (given, trust) = (&probe.endpoint.address, probe.endpoint.trust.clone());
    // Metal3's rules on schemes do not bind an ISO, which has checks of its own.
    let (version, network) = (
        profile.identity.version,
        profile.provisioning_network == Some(true) || request.new.iso.source.is_some(),
    );
    let over_ipmi = given.ipmi().is_some();
    let unidentified = match &probe.systems {
        Ok(systems) => {
            over_ipmi
                && systems
                    .iter()
                    .any(|system| !is_old(Some(system)) && could_be_another(system, others))
        }
        Err(finding) => {
            finding.code == Code::BmcIpmi || (over_ipmi && finding.code == Code::BmcUnreachable)
        }
    };
    let systems = match &probe.systems {
        _ if unidentified && request.bmc.allow_ipmi => {
            let unfit = |why| Finding::blocker(Code::BmcScheme, why, "Use a Redfish address.");
            out.or_report(given.check_for(version, network).map_err(unfit))?;
            out.warn(
                Code::BmcIpmi,
                format!("Nothing proves which server {given} controls, and it will be installed."),
                "Check the address twice.",
            );
            return Some(Chosen {
                address: given.clone(),
                trust,
                system: None,
                same_server: is_old(None),
            });
        }
        Ok(_) if unidentified => {
            let evidence =
                format!("What {given} reports does not prove that it is no other host's server.");
            out.block(
                Code::BmcIpmi,
                evidence,
                "Use a Redfish address. Or check this one twice, and add --allow-ipmi.",
            );
            return None;
        }
        Ok(systems) => systems,
        Err(finding) => {
            let reported = |known: &Finding| known.blocks() && known.code == finding.code;
            // The same BMC may have failed for the fence already.
            if !(is_old(None) && out.findings.iter().any(reported)) {
                out.questions.extend(
                    question(Side::New, probe, finding).or(Some(Question::Address(Side::New))),
                );
                let next = format!(
                    "{}. The server is installed through this BMC; to install another server, name it with --with or --bmc-address.",
                    finding.next
                );
                out.add(Finding {
                    next: next.into(),
                    ..finding.clone()
                });
            }
            return None;
        }
    };
    let own = systems
        .iter()
        .find(|system| system.is_manageable() && is_old(Some(system)));
    let system = out.or_report(own.map_or_else(|| choose(given, systems), Ok))?;
    if own.is_none() {
        if !names_replacement(request) {
            // The fence has said why, unless it was attested.
            if !out.findings.iter().any(Finding::blocks) {
                let evidence = format!(
                    "Nothing proves that the server at {} is the one that {} ran on.",
                    given.authority(),
                    request.node
                );
                out.block(
                    Code::BmcUnproven,
                    evidence,
                    "To install it anyway, name it with --bmc-address.",
                );
            }
            return None;
        }
        if let Some((owner, evidence)) = owner(system, others) {
            let evidence = format!(
                "The BMC at {} belongs to {owner} ({evidence}), which would be wiped.",
                given.authority()
            );
            out.block(
                Code::BmcWrongServer,
                evidence,
                format!(
                    "Correct the address. If {owner} is an available host, use --with {owner}."
                ),
            );
            return None;
        }
    }
    let address = out.or_report(system.address(given, version, network))?;
    if system.read_only {
        out.block(
            Code::BmcReadOnly,
            format!(
                "The account at {} has the role ReadOnly, so it could not boot the server.",
                address.authority()
            ),
            "Use an account with the Operator or Administrator role.",
        );
    }
    Some(Chosen {
        address,
        trust,
        system: Some(system),
        same_server: own.is_some(),
    })
}
