//! Has a NodePool replace the Machine of a fenced worker, with an Agent that the plan has chosen.

use super::records::is_on;
use super::steps::{agent_sound, ask, protect, standing};
use crate::domain::objects::kubernetes::OUT_OF_SERVICE;
use crate::domain::{fence, hold};
use crate::model::{
    Action, Agent, Change, Code, Decision, Done, FORGET, Hold, Hosted, HostedMachine, HostedPlan,
    Hub, HubChange, Node, NodePool, Note, Object, Pending, Situation, act, blocked, lacks, named,
    pinned, wait,
};

/// The hub puts a label on an Agent again if its host has this annotation, with the label's key.
const AGENT_LABEL: &str = "bmac.agent-install.openshift.io.agent-label.";

/// The label whose removal keeps the pool from taking `agent`, if there is one.
pub fn steering_label<'a>(
    hub: &Hub,
    pool: &'a NodePool,
    agent: &Agent,
) -> Option<(&'a String, &'a String)> {
    let comes_back = |key: &String| {
        hub.hosts.iter().any(|host| {
            is_on(agent, host)
                && host
                    .meta()
                    .annotation(&format!("{AGENT_LABEL}{key}"))
                    .is_some()
        })
    };
    pool.selector
        .match_labels
        .iter()
        .find(|(key, _)| !comes_back(key))
}

fn parts(s: Situation<'_>) -> Result<(&HostedPlan, &Hosted), Pending> {
    s.plan()
        .hosted()
        .zip(s.hub()?.hosted.as_ref())
        .ok_or_else(|| lacks("hosted"))
}

fn new_machine(s: Situation<'_>) -> Result<Option<&HostedMachine>, Pending> {
    let (plan, now) = parts(s)?;
    let is_new = |own: &&HostedMachine| {
        own.pool == plan.pool.name
            && !own.meta.deleting
            && own.meta.uid != plan.machine.uid
            && !plan.siblings.contains(&own.meta.uid)
    };
    Ok(now
        .machines
        .iter()
        .filter(is_new)
        .min_by_key(|own| (own.agent.is_none(), own.meta.created)))
}

/// The pool takes the first Agent that fits, so every other one loses a label until it has chosen.
fn steer(s: Situation) -> Result<(), Pending> {
    let (hub, (plan, now)) = (s.hub()?, parts(s)?);
    let old_is_leaving =
        pinned(&now.machines, &plan.machine).is_none_or(|machine| machine.meta.deleting);
    if old_is_leaving && new_machine(s)?.is_some_and(|machine| machine.agent.is_some()) {
        let old = &s.hub_plan()?.agents;
        return hold::steps::close(s, |hold| {
            matches!(hold.change, Change::LabelRemoved { .. }) && !old.contains(&hold.target)
        });
    }
    let Some(pool) = pinned(&now.pools, &plan.pool) else {
        return blocked(
            Code::PoolMissing,
            format!("{} is gone, or is not the one in the plan.", plan.pool),
            advice!["Run ", FORGET, "."],
        );
    };
    for agent in hub
        .agents
        .iter()
        .filter(|agent| pool.selector.matches(&agent.meta.labels))
    {
        let may_be_taken =
            agent.cluster.is_none() || s.hub_plan()?.agents.contains(&agent.target());
        let is_chosen = plan
            .spares
            .iter()
            .any(|spare| spare.agent.uid == agent.meta.uid);
        if let Some((key, prior)) =
            steering_label(hub, pool, agent).filter(|_| may_be_taken && !is_chosen)
        {
            hold::steps::take(
                agent,
                Change::LabelRemoved {
                    key: key.clone(),
                    prior: prior.clone(),
                },
            )?;
        }
    }
    Ok(())
}

/// For an abort: whether the pool could take the Agent of `hold`, if that got its label back.
pub fn steers_pool(s: Situation, hold: &Hold) -> Result<bool, Pending> {
    let (plan, now) = parts(s)?;
    let is_leaving =
        pinned(&now.machines, &plan.machine).is_none_or(|machine| machine.meta.deleting);
    Ok(is_leaving
        && (s.hub_plan()?.agents.contains(&hold.target)
            || new_machine(s)?.is_none_or(|machine| machine.agent.is_none())))
}

/// Once its Agent is unbound, the hub would boot the server into discovery, and offer it again.
pub fn keep_off(s: Situation) -> Decision {
    protect(s)?;
    let plan = s.hub_plan()?;
    let Some(own) = pinned(&s.hub()?.hosts, &plan.host) else {
        return Ok("the hub has no host by which it could boot the server".into());
    };
    if !own.host.online && !own.host.cleans_disks {
        return Ok(format!("{} is offline", own.target()));
    }
    fence::steps::keep_off(s)?;
    match plan.route.git() {
        Some(_) => ask(s, HubChange::KeepOff),
        None => act(Action::KeepOff(own.target())),
    }
}

pub fn replace_machine(s: Situation) -> Decision {
    let (plan, now) = parts(s)?;
    keep_off(s)?;
    steer(s)?;
    let machine = pinned(&now.machines, &plan.machine).filter(|machine| !machine.meta.deleting);
    let action = match (s.old_node()?, machine) {
        // As before any Node's deletion, so that Ceph does not blocklist its address for good.
        (Some(node), _) if node.taints.iter().any(|taint| taint.key == OUT_OF_SERVICE) => {
            Action::LiftOutOfService(node.target())
        }
        (_, Some(machine)) => Action::DeleteOnHub(machine.target()),
        (Some(node), None) if node.meta.deleting => {
            return wait(format!("waiting for {} to be deleted", node.target()));
        }
        // With no host, the hub holds the Machine of a dead node for an hour.
        (Some(node), None) => Action::DeleteOld(node.target()),
        (None, None) => return Ok("its Machine and its Node are deleted".into()),
    };
    fence::steps::keep_off(s)?;
    act(action)
}

/// The Node that the pool has made for the run.
fn arrival<'a>(s: Situation<'a>, machine: &HostedMachine) -> Result<Option<&'a Node>, Pending> {
    let nodes = s.facts.all_nodes.all()?;
    Ok(machine
        .node
        .as_ref()
        .and_then(|name| named(nodes, name.as_str())))
}

pub fn await_node(s: Situation) -> Decision {
    let (hub, plan) = (s.hub()?, parts(s)?.0);
    steer(s)?;
    let Some(machine) = new_machine(s)? else {
        return wait(format!("waiting for {} to make a Machine", plan.pool));
    };
    let Some(agent) = machine
        .agent
        .as_ref()
        .and_then(|name| named(&hub.agents, name))
    else {
        return wait(format!("waiting for {} to take an Agent", machine.target()));
    };
    if !plan
        .spares
        .iter()
        .any(|spare| spare.agent.uid == agent.meta.uid)
    {
        let evidence = format!(
            "The pool's new {} has taken {} ({}), which the plan has not chosen.",
            machine.target(),
            agent.target(),
            agent.hostname
        );
        return blocked(
            Code::HostInUse,
            evidence,
            advice![
                "The hub installs it in any case. To keep it, run ",
                FORGET,
                "."
            ],
        );
    }
    agent_sound(agent)?;
    let Some(node) = arrival(s, machine)? else {
        return wait(standing(agent));
    };
    let made = Done::Made(node.name());
    if !s.journal.done.contains(&made) {
        return match node.wears(&plan.labels, &plan.taints) {
            true => Err(Pending::Record(Note::Done(made))),
            false => act(Action::DecorateArrival(node.target())),
        };
    }
    if pinned(&parts(s)?.1.machines, &plan.machine).is_some() && s.hub_plan()?.host.is_some() {
        return wait(format!("waiting for the hub to delete {}", plan.machine));
    }
    // The old Agent keeps both changes, since the hub may unbind it only when its server is repaired.
    let old = &s.hub_plan()?.agents;
    if let Some(open) = s
        .journal
        .holds
        .iter()
        .find(|open| old.contains(&open.hold.target))
        .filter(|_| node.ready)
    {
        return Err(Pending::Record(Note::HoldClosed(open.hold.clone())));
    }
    match node.ready {
        true => Ok(format!(
            "{} is Ready, on {}",
            node.meta.name,
            agent.target()
        )),
        false => wait(format!("waiting for {} to be Ready", node.meta.name)),
    }
}
