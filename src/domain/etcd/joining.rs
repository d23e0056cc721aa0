//! Waits until a new member votes, and until the rollouts that follow have ended.

use super::quorum::rolled_out;
use super::{quorum, steps};
use crate::model::{Decision, Node, Pending, Redeploy, Situation, minutes, wait};
use std::time::Duration;

/// How long `--redeploy if-needed` gives the new node's etcd pod to appear.
const ETCD_POD_GRACE: Duration = minutes(10);

pub fn etcd_rolled_out(s: Situation) -> Decision {
    let rollout = &s.etcd_operator()?.rollout;
    if s.journal
        .forced_at_revision
        .is_some_and(|before| rollout.latest <= before)
    {
        return wait("waiting for the etcd operator to make the forced revision");
    }
    rolled_out(rollout, s.facts.nodes.all()?)
}

/// Waits until the control plane has forgotten the old node, and no member is about to restart.
pub fn await_rollout(s: Situation) -> Decision {
    let old = &s.old()?.name;
    // Rollouts know nodes by name, so the old entry has to go before the name is used again.
    let mut rollouts = s.facts.rollouts.all()?.iter();
    if let Some(stale) = rollouts.find(|r| r.nodes.iter().any(|entry| entry.node == *old)) {
        return wait(format!(
            "the {} operator still lists {old}",
            stale.component
        ));
    }
    // After a quorum restore, the rollout stalls until the last dead master is out.
    if s.plan().successor().is_none()
        && let Some(other) = quorum::left_behind(s.facts, old)
    {
        return Ok(format!("the rollout waits for {other} to be taken out"));
    }
    etcd_rolled_out(s)
}

pub fn settled(s: Situation) -> Result<(), Pending> {
    etcd_rolled_out(s)?;
    let etcd = &s.etcd_operator()?.rollout;
    // A promotion starts one more rollout, after a gap in which all looks settled.
    let endpoints = s.facts.etcd_endpoints.known()?;
    let mut voters = s.etcd()?.voters();
    if let Some(member) =
        voters.find(|member| !endpoints.is_some_and(|listed| listed.lists(member)))
    {
        return wait(format!(
            "waiting for an etcd revision that lists member {}",
            member.label()
        ));
    }
    for rollout in s.facts.rollouts.all()?.iter().chain([etcd]) {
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
    if member.is_none() && s.etcd_plan()?.redeploy == Redeploy::IfNeeded {
        let has_pod = s.facts.etcd_pods.all()?.iter().any(|pod| pod.node == name);
        if !has_pod && s.facts.now.since(node.since) > ETCD_POD_GRACE {
            steps::force_redeployment(s)?;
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
