//! Waits until a new member votes, and until the rollouts that follow have ended.

use super::quorum::rolled_out;
use super::{gate, quorum, steps};
use crate::domain::hold;

use crate::model::{Decision, Member, Node, Pending, Situation, all_of, minutes, wait};
use std::time::Duration;

/// How long the new node's etcd pod gets to appear by itself.
const ETCD_POD_GRACE: Duration = minutes(10);
/// A replacement makes up to six revisions by itself.
const MOST_REVISIONS: u64 = 8;

/// From 4.21, a long restart on two voters makes the operator rewrite `etcd-endpoints`. That is a
/// new revision, which restarts them again.
fn keeps_rising(s: Situation) -> Option<String> {
    let latest = s.etcd_operator().ok()?.rollout.latest;
    let first = s.journal.forced_at_revision?;
    (latest > first + MOST_REVISIONS).then(|| format!("etcd's revision keeps rising, from {first} to {latest} so far, and each one restarts the members"))
}

fn etcd_rolled_out(s: Situation) -> Decision {
    let rollout = &s.etcd_operator()?.rollout;
    if s.journal
        .forced_at_revision
        .is_some_and(|before| rollout.latest <= before)
    {
        return wait("waiting for the etcd operator to make the forced revision");
    }
    match (rolled_out(rollout, s.facts.nodes.all()?), keeps_rising(s)) {
        (Err(Pending::Wait(why)), Some(rising)) => wait(format!("{why}; {rising}")),
        (decision, _) => decision,
    }
}

/// A name that stays gets its new certificates only once no rollout is running. The operator then
/// copies them into `etcd-all-certs`, which starts one more.
fn certificates_renewed(s: Situation) -> Result<(), Pending> {
    let name = &s.old()?.name;
    let inputs = s.facts.revision_inputs.present("etcd's configuration")?;
    match inputs.up_to_date.contains(name) {
        true => Ok(()),
        false => wait(format!(
            "waiting for the etcd operator to make new certificates for {name}"
        )),
    }
}

/// Waits until the etcd operator has nothing left to make a revision from.
fn no_revision_due(s: Situation) -> Result<(), Pending> {
    if s.plan().departure().is_deleted_by_run() && !gate::name_is_reused(s) {
        gate::old_certificates_gone(s)?;
    } else {
        certificates_renewed(s)?;
    }
    let inputs = s.facts.revision_inputs.present("etcd's configuration")?;
    match inputs.changed[..] {
        [] => Ok(()),
        _ => wait(format!(
            "waiting for an etcd revision with the change to {}",
            all_of(&inputs.changed)
        )),
    }
}

/// Waits until the control plane has forgotten the old node, and no member is about to restart.
pub fn await_rollout(s: Situation) -> Decision {
    let (old, has_successor) = (&s.old()?.name, s.plan().successor().is_some());
    gate::old_entry_gone(s)?;
    // After a quorum restore, the rollout stalls until the last dead master is out.
    if !has_successor && let Some(other) = quorum::left_behind(s.facts, old) {
        return Ok(format!("the rollout waits for {other} to be taken out"));
    }
    // Only a third voter ends that.
    if has_successor && let Some(rising) = keeps_rising(s) {
        return Ok(format!("{rising}; the installation goes on"));
    }
    let evidence = etcd_rolled_out(s)?;
    if !has_successor {
        no_revision_due(s)?;
    }
    Ok(evidence)
}

/// A promotion makes two revisions: one for the endpoints, and then one for the pod.
fn every_voter_listed(s: Situation) -> Result<(), Pending> {
    let endpoints = s.facts.etcd_endpoints.known()?;
    let in_pod = s
        .facts
        .revision_inputs
        .present("etcd's configuration")?
        .pod_endpoints
        .as_ref();
    let is_listed = |member: &&Member| {
        endpoints.is_some_and(|listed| listed.lists(member))
            && in_pod.is_none_or(|listed| member.addresses.iter().any(|own| listed.contains(own)))
    };
    match s.etcd()?.voters().find(|member| !is_listed(member)) {
        Some(member) => wait(format!(
            "waiting for an etcd revision that lists member {}",
            member.label()
        )),
        None => Ok(()),
    }
}

/// Waits until no rollout is running, and none is about to start.
pub fn settled(s: Situation) -> Result<(), Pending> {
    etcd_rolled_out(s)?;
    every_voter_listed(s)?;
    // A spare that joins first does so beside the old node.
    if !s.is_beside_old_objects() || !s.plan().deletes_old_objects() {
        no_revision_due(s)?;
    }
    for rollout in s
        .facts
        .rollouts
        .all()?
        .iter()
        .chain([&s.etcd_operator()?.rollout])
    {
        rolled_out(rollout, s.facts.nodes.all()?)?;
        if let Some(condition) = &rollout.unsettled {
            return wait(format!(
                "the {} operator reports {condition}",
                rollout.component
            ));
        }
    }
    Ok(())
}

/// Waits until `node` has a member that votes, and every voter is healthy.
pub fn voting(s: Situation, node: &Node) -> Decision {
    let name = node.name();
    let member = s.new_member(node)?;
    if member.is_none() {
        let has_pod = s.facts.etcd_pods.all()?.iter().any(|pod| pod.node == name);
        if !has_pod && s.facts.now.since(node.since) > ETCD_POD_GRACE {
            if s.plan().relies_on_gate() && s.etcd()?.voters().count() < 3 {
                hold::steps::take_override(s)?;
            }
            steps::force(s)?;
        }
    }
    match member {
        None => wait(format!(
            "waiting for the etcd operator to add a member for {name}"
        )),
        Some(member) if member.learner => {
            wait(format!("member {} is still a learner", member.label()))
        }
        Some(member) => {
            quorum::without(s.etcd()?, &[]).or_else(|why| {
                wait(format!(
                    "waiting for every etcd member, since each restarts in turn: {why}"
                ))
            })?;
            let voters = s.etcd()?.voters().count();
            Ok(format!(
                "member {} is one of {voters} healthy voters",
                member.id
            ))
        }
    }
}
