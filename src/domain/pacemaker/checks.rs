//! Whether a node of the pair can be replaced, and Pacemaker could fence its successor.

use secrecy::ExposeSecret;

use super::{guards, parse};
use crate::domain::bmc::sources::Probe;
use crate::domain::objects::ETCD_NAMESPACE;
use crate::domain::survey::assessment::{Assessment, Survey};
use crate::domain::survey::chain::Chain;
use crate::model::{
    Code, Etcd, Fence, Finding, Kind, MemberId, Need, New, NodeName, Old, Power, Version, named,
};

/// `probe` has the BMC's login, unless an amendment leaves that as it was.
pub fn check(out: &mut Assessment, old: &str, new: &New, probe: Option<&Probe>) {
    if !new.bmc.is_redfish() || new.bmc.is_cleartext() {
        let evidence = format!(
            "Pacemaker fences only over Redfish with TLS, and the new server's BMC is {}.",
            new.bmc
        );
        out.block(
            Code::FencingUnfit,
            evidence,
            "Give the BMC's host alone with --bmc-address.",
        );
    }
    let has = |test: &dyn Fn(char) -> bool| {
        let login = probe.and_then(|probe| probe.endpoint.login.as_ref());
        login.is_some_and(|login| {
            login.username.contains(test) || login.password.expose_secret().contains(test)
        })
    };
    if has(&|c| !c.is_alphanumeric() && !"@%+=:,./_-!^".contains(c)) {
        out.add(Finding::new(
            has(&|c| c.is_whitespace() || r#";&|<>()$`\'""#.contains(c)),
            Code::FencingUnfit,
            "The new BMC's login has a space or a shell character, and the etcd operator passes it to a shell unquoted. That can fail its fencing Job.",
            "Give that account a password of letters, digits and `-_.` first.",
        ));
    }
    if new.name.as_str() != old {
        let evidence = format!(
            "The new node is called {}. The etcd operator allows that, but OpenShift's procedure keeps the name and the address.",
            new.name
        );
        out.warn(
            Code::FencingUnfit,
            evidence,
            format!("To keep the name, add --new-name {old}."),
        );
    }
}

const BY_HAND: &str = "Follow OpenShift's \"Replacing control plane nodes in a two-node OpenShift cluster with fencing\", which needs `pcs` on the other node.";

/// Whether the etcd operator would add a node to Pacemaker by itself.
pub fn is_supported(out: &mut Assessment, survey: &Survey) -> Option<()> {
    let (version, facts) = (survey.profile.identity.version, &survey.facts);
    let why = if version < Version(4, 22) {
        format!("OpenShift {version} does not add a new node to Pacemaker by itself")
    } else if !out
        .or_report(facts.etcd_operator.present("the Etcd resource"))?
        .handed_over
    {
        "the etcd operator has not handed etcd over to Pacemaker".into()
    } else if out.or_report(facts.pacemaker.known())?.is_none() {
        "there is no PacemakerCluster to show that a new node has joined".into()
    } else {
        return Some(());
    };
    out.block(
        Code::TopologyUnsupported,
        format!("This is a two-node cluster with fencing, and {why}."),
        BY_HAND,
    );
    None
}

/// The etcd operator needs the fencing Secret of the node that stays.
pub fn check_secrets(out: &mut Assessment, survey: &Survey, name: &NodeName) -> Option<()> {
    let facts = &survey.facts;
    for other in out
        .or_report(facts.nodes.all())?
        .iter()
        .filter(|node| node.role.runs_etcd() && node.name() != *name)
    {
        let secret = parse::secret_name(&other.name());
        // Later releases also find it by the node's MAC or UUID.
        let blocks = survey.profile.identity.version < Version(5, 0);
        if named(out.or_report(facts.etcd_secrets.all())?, &secret).is_none() {
            let evidence = format!(
                "There is no Secret {ETCD_NAMESPACE}/{secret}, so the etcd operator could not set fencing up again."
            );
            out.add(Finding::new(
                blocks,
                Code::FencingUnfit,
                evidence,
                "Create it, with address, username, password and certificateVerification.",
            ));
        }
    }
    Some(())
}

/// The one member that stays, if the node is dead and Pacemaker has put it out.
pub fn survivors(
    out: &mut Assessment,
    chain: &Chain,
    survey: &Survey,
    etcd: &Etcd,
) -> Option<Vec<MemberId>> {
    let (name, facts) = (&chain.name, &survey.facts);
    let mut survivors = Vec::new();
    if chain.alive() {
        out.block(
            Code::TargetHealthy,
            format!("{name} is Ready, and only a dead node of two with fencing can be replaced."),
            "Drain it and shut it down, so that it leaves etcd. Then run this again.",
        );
    } else {
        out.findings.extend(guards::objection(facts, name));
        let unfenced = |why| {
            Finding::blocker(
                Code::VoterUnfenced,
                format!("Pacemaker has not put {name} out of etcd: {why}."),
                "Look at `sudo pcs status` on the other node.",
            )
        };
        survivors.push(
            out.or_report(guards::survivor(etcd, name).map_err(unfenced))?
                .id,
        );
    }
    Some(survivors)
}

/// The run sends no power request, so the old server has to be off already.
pub fn check_old_server(out: &mut Assessment, chain: &Chain, old: &Old, probe: Option<&Probe>) {
    let mut systems = probe
        .into_iter()
        .flat_map(|probe| probe.systems.iter().flatten());
    if let Fence::Bmc(server) = &old.fence
        && !chain.alive()
        && systems.any(|system| system.path == server.system && system.status.power != Power::Off)
    {
        out.add(guards::still_on(&chain.name, &server.bmc.authority()));
    }
}

pub fn needs(new: &New) -> [Need; 2] {
    let secret = parse::secret_name(&new.name);
    [
        Need::new(&["create"], Kind::Secret, ETCD_NAMESPACE),
        Need::new(&["get", "patch"], Kind::Secret, ETCD_NAMESPACE).named(&secret),
    ]
}
