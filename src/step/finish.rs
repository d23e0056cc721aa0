//! The end of a run: the node is Ready, votes, and has left the cluster no worse than it was.

use std::time::Duration;

use super::{etcd, holds, keep, taken_out};
use crate::model::{
    Action, Change, Code, ConfigPool, Decision, Finding, Labels, Node, Note, Object, Pending,
    Redeploy, Situation, act, all_of, includes, minutes, wait,
};
use crate::platform::HOSTS_NAMESPACE;
use crate::safety::pair;
use crate::safety::quorum::{self, rolled_out};

/// How long an operator that is not making progress gets to recover by itself. They report a
/// change only after two minutes, and etcd's after ten.
const OPERATOR_GRACE: Duration = minutes(10);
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

fn settled(s: Situation) -> Result<(), Pending> {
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

/// Puts the plan's labels and taints on the new Node. What others change afterwards stays changed.
pub fn decorate(s: Situation, node: &Node) -> Result<(), Pending> {
    let new = s.successor()?;
    let is_annotated = includes(&node.meta.annotations, &new.annotations);
    if (is_annotated && node.wears(s.labels_due()?.unwrap_or(&Labels::new()), &new.taints))
        || s.journal.decorated.as_ref() == Some(&node.meta.uid)
    {
        return Ok(());
    }
    act(Action::Decorate(node.target()))
}

/// A node boots as a plain worker. A role label then moves it to its own pool, and reboots it.
pub fn configured(s: Situation, node: &Node) -> Result<(), Pending> {
    let pool = ConfigPool::of(s.facts.config_pools.all()?, &node.meta.labels);
    let own = &node.config;
    match pool.filter(|pool| !pool.paused) {
        Some(pool)
            if own.state != "Done" || own.current != pool.config || own.desired != pool.config =>
        {
            wait(format!(
                "waiting for {} to run {} of MachineConfigPool {}; its machine-config daemon says: {}",
                node.meta.name,
                pool.config,
                pool.name,
                format!("{} {}", own.state, own.reason).trim()
            ))
        }
        _ => Ok(()),
    }
}

/// The node that the run leaves behind: Ready, and with the plan's labels and taints.
fn ready_node(s: Situation<'_>) -> Result<&Node, Pending> {
    let node = if s.plan().successor().is_some() {
        s.new_node()?
    } else {
        s.old_node()?
    };
    let Some(node) = node else {
        return wait("the Node does not exist");
    };
    if let Some(new) = s.plan().successor() {
        decorate(s, node)?;
        if let Some(machine) = s
            .new_machine()?
            .filter(|m| m.node.as_ref() != Some(&new.name))
        {
            // nodelink remembers readiness by name, and links only when that changes.
            let repair = if node.ready {
                format!(
                    "; if this lasts, restart nodelink: `oc -n {HOSTS_NAMESPACE} delete pod -l k8s-app=controller`"
                )
            } else {
                String::new()
            };
            return wait(format!(
                "waiting for {} to be linked to the Node{repair}",
                machine.target()
            ));
        }
    }
    if !node.ready {
        return wait(format!("waiting for {} to be Ready", node.meta.name));
    }
    Ok(node)
}

/// Waits until `node` has a member that votes, and every voter is healthy.
fn voting(s: Situation, node: &Node) -> Decision {
    let name = node.name();
    let member = s.new_member(node)?;
    if member.is_none() && s.etcd_plan()?.redeploy == Redeploy::IfNeeded {
        let has_pod = s.facts.etcd_pods.all()?.iter().any(|pod| pod.node == name);
        if !has_pod && s.facts.now.since(node.since) > ETCD_POD_GRACE {
            etcd::force_redeployment(s)?;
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

pub fn await_voter(s: Situation) -> Decision {
    let evidence = voting(s, ready_node(s)?)?;
    settled(s)?;
    Ok(evidence)
}

fn back(s: Situation) -> Decision {
    let node = ready_node(s)?;
    let ready = format!("{} is Ready", node.meta.name);
    match s.plan().etcd() {
        Some(_) => Ok(format!("{ready}; {}", voting(s, node)?)),
        None => Ok(ready),
    }
}

/// Gives operators that were healthy at the start some time, then names any that are not.
pub fn operators(s: Situation) -> Result<(), Pending> {
    let before = &s.plan().unwell_operators;
    let all = s.facts.operators.all()?.iter();
    let worse: Vec<_> = all
        .filter(|o| !o.healthy() && !before.contains(&o.name))
        .collect();
    if worse.is_empty() || s.journal.finding.is_some() {
        return Ok(());
    }
    let Some(settled) = s.journal.settled else {
        return Err(Pending::Record(Note::Settled));
    };
    let grace = if worse.iter().any(|o| o.progressing) {
        minutes(20)
    } else {
        OPERATOR_GRACE
    };
    let names = all_of(worse.iter().map(|operator| &operator.name));
    if s.facts.now.since(settled) < grace {
        return wait(format!("waiting for operators to recover: {names}"));
    }
    let details = all_of(worse.iter().map(|o| format!("{} ({})", o.name, o.message)));
    Err(Pending::Record(Note::Spoiled(Finding::blocker(
        Code::OperatorDegraded,
        format!(
            "The node is back, but operators that were healthy at the start are not: {details}."
        ),
        format!("Look at `oc describe clusteroperator {}`.", worse[0].name),
    ))))
}

pub fn finish(s: Situation) -> Decision {
    let evidence = match back(s) {
        Err(Pending::Wait(why)) => {
            // A member that restarts during a rollout must not bring the override back.
            if s.plan().etcd().is_none() || s.etcd()?.voters().count() < 3 {
                keep::holds_in_force(s)?;
            }
            return wait(why);
        }
        decision => decision?,
    };
    // With two voters, as on the way back from a quorum restore, the revision that lists the new
    // one is made only while the guard is off.
    if s.plan().etcd().is_some()
        && s.etcd()?.members.len() < 3
        && let Err(pending) = settled(s)
    {
        holds::override_quorum_guard(s)?;
        return Err(pending);
    }
    // Health checks stay paused for the second reboot, but etcd gets its guard back at once.
    holds::close(s, |hold| {
        matches!(hold.change, Change::QuorumOverride { .. })
    })?;
    if s.plan().successor().is_some() {
        configured(s, ready_node(s)?)?;
    }
    holds::close(s, |_| true)?;
    if s.plan().etcd().is_some() {
        settled(s)?;
    }
    if s.plan().is_in_pair() {
        pair::is_whole(s)?;
    }
    taken_out::forget(s)?;
    operators(s)?;
    Ok(evidence)
}
