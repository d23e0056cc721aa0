//! Maintenance: shut the server down, leave it to a person, and bring it back as it was.

use super::arrival;
use super::csr_rules::{CLIENT_SIGNER, Expected, SERVING_SIGNER, asked_name};
use crate::domain::bmc::guards::RIGHT_SERVER;
use crate::domain::etcd::quorum;
use crate::domain::fence::guards::FENCED;
use crate::domain::hold::remediators::machine_deleted;
use crate::domain::machine::guards::NO_NAMESAKE;
use crate::domain::{drain, fence, hold};
use crate::model::{
    Action, Change, Code, Command, Csr, Decision, Done, Note, Object, Pending, Power, Situation,
    act, all_of, blocked, minutes, wait,
};

pub fn shut_down(s: Situation) -> Decision {
    if s.old()?.machine.is_some() {
        machine_deleted(&s.old()?.name, s.old_machine()?).map_or(Ok(()), Err)?;
    }
    NO_NAMESAKE.check(s)?;
    RIGHT_SERVER.check(s)?;
    let (live, power) = (
        s.old()?.drain.is_some(),
        s.facts.server.present("the server")?.power,
    );
    if live && power != Power::Off {
        drain::steps::drain(s)?;
    }
    if let Some(node) = s.old_node()? {
        if !node.cordoned {
            hold::steps::take(node, Change::Cordoned)?;
        }
        // An autoscaler removes a Node that stays not Ready.
        if !s.plan().role.runs_etcd() {
            hold::steps::hold_node(node)?;
        }
    }
    fence::steps::managed_host(s)?.map_or(Ok(()), fence::steps::detach)?;
    match power {
        Power::Off => {}
        Power::PoweringOff if live => {
            return wait(
                "the server is shutting down; if it hangs, stop and run `replace-node resume --node-is-dead`",
            );
        }
        Power::On | Power::PoweringOn | Power::PoweringOff | Power::Unknown => {
            return act(Action::ShutDown { forced: !live });
        }
    }
    // The run waits for this, so that a Ready Node later shows that the server has booted again.
    if s.old_node()?.is_some_and(|node| node.ready) {
        return wait("the server is off; waiting for its Node to be not Ready");
    }
    FENCED.check(s)
}

pub fn await_work(s: Situation) -> Decision {
    if s.journal.done.contains(&Done::Maintenance) {
        return Ok("--done was given".into());
    }
    // Someone will open the server because this step says that it is off.
    RIGHT_SERVER.check(s)?;
    match s.facts.server.present("the server")?.power {
        Power::Off => Err(Pending::Record(Note::InMaintenance)),
        power => {
            let name = &s.old()?.name;
            blocked(
                Code::ServerPoweredOn,
                format!(
                    "The server of {name} is no longer off: its power is {power}. Do not open it."
                ),
                advice![
                    "Run ",
                    Command::EndMaintenance(name.clone()),
                    ". If work is left, start the maintenance again after that."
                ],
            )
        }
    }
}

pub fn power_on(s: Situation) -> Decision {
    // After a change of motherboard the BMC cannot be proved. A Ready Node shows that someone has
    // powered the server on.
    if s.old_node()?.is_some_and(|node| node.ready) {
        return Ok("the server is running already".into());
    }
    RIGHT_SERVER.check(s)?;
    match s.facts.server.present("the server")?.power {
        Power::On => Ok("the BMC reports On".into()),
        Power::Off => act(Action::PowerOn),
        power => wait(format!("the server's power is {power}")),
    }
}

/// A kubelet whose certificate has lapsed asks for a new one, and OpenShift does not approve that
/// for a Node that exists.
fn renew_certificates(s: Situation) -> Result<(), Pending> {
    // Most nodes come back with no request, so a list that cannot be read holds nothing up.
    let (expected, csrs) = (Expected::of(s)?, s.facts.csrs.all().unwrap_or_default());
    if let Some(csr) = expected.awaited(csrs) {
        return act(Action::Approve(csr.target()));
    }
    let granted = |signer: &str| {
        let is_own = |csr: &&Csr| {
            asked_name(csr) == Some(expected.name.as_str()) && expected.could_have_made(csr)
        };
        csrs.iter()
            .filter(is_own)
            .filter(|csr| csr.approved && csr.signer == signer)
            .map(|csr| csr.meta.created)
            .max()
    };
    match (granted(CLIENT_SIGNER), granted(SERVING_SIGNER)) {
        (Some(at), None) if s.facts.now.since(at) < minutes(2) => {
            wait("the kubelet has a new client certificate; waiting for its serving request")
        }
        _ => Ok(()),
    }
}

pub fn restore(s: Situation) -> Decision {
    NO_NAMESAKE.check(s)?;
    let old = s.old()?;
    let name = &old.name;
    // Elsewhere the cluster approves renewals by itself, and has no ClusterOperators.
    let is_openshift = s.plan().cluster.version.is_openshift();
    if is_openshift {
        renew_certificates(s)?;
    }
    if !s.old_node()?.is_some_and(|node| node.ready) {
        let pending =
            s.facts.csrs.all().unwrap_or_default().iter().filter(|csr| {
                !csr.approved && !csr.denied && asked_name(csr) == Some(name.as_str())
            });
        let left = pending
            .max_by_key(|csr| csr.meta.created)
            .and_then(|csr| Some((csr, Expected::of(s).ok()?.fits(csr).err()?)));
        let left = left.map(|(csr, why)| format!("; CSR {} is left pending: {why}", csr.meta.name));
        let unknown = s
            .facts
            .csrs
            .all()
            .err()
            .filter(|_| is_openshift)
            .map(|why| format!("; its CSRs cannot be read: {}", why.0));
        return wait(format!(
            "waiting for {name} to be Ready{}",
            left.or(unknown).unwrap_or_default()
        ));
    }
    let (mut evidence, mut is_whole) = (format!("{name} is Ready"), true);
    if s.plan().etcd().is_some() {
        let etcd = s.etcd()?;
        if !etcd
            .members
            .iter()
            .any(|member| member.healthy_voter() && member.is_of(name, &old.addresses))
        {
            return wait(format!("waiting for the member on {name} to be healthy"));
        }
        // Another master may have died meanwhile, and its replacement waits for this run to end.
        let nodes = s.facts.nodes.all()?;
        let down = all_of(
            nodes
                .iter()
                .filter(|node| node.role.runs_etcd() && !node.ready)
                .map(|node| &node.meta.name),
        );
        let summary = quorum::without(etcd, &[]);
        is_whole = down.is_empty() && summary.is_ok();
        evidence += &match summary {
            Ok(summary) => format!("; {summary}"),
            Err(why) => format!("; its member is healthy, but {why}"),
        };
    }
    hold::steps::close(s, |_| true)?;
    if is_whole && is_openshift {
        arrival::operators(s)?;
    }
    Ok(evidence)
}
