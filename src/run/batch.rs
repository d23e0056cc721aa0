//! The steps around a run's real work: hooks, autoscalers, the nodes of a batch, and workloads.

use crate::domain::hold;
use crate::domain::hold::steps::remaining_nodes;
use crate::domain::pool::steps::arrivals;
use crate::model::{
    Action, Change, Decision, Done, EntryKind, Note, Object, Pending, Phase, Situation, act,
    all_of, wait,
};

/// The hook for the whole run is called before each node's before hook, and after each node's after
/// hook.
pub fn hook(s: Situation, phase: Phase) -> Decision {
    let plan = s.plan();
    let nodes: Vec<String> = match (plan.old(), plan.group(), phase) {
        (Some(old), ..) => vec![old.name.to_string()],
        (None, Some(group), Phase::Before) => group
            .hosts
            .iter()
            .map(|host| host.name.to_string())
            .collect(),
        (None, Some(_), Phase::After) => arrivals(s)?
            .iter()
            .filter_map(|(_, node)| Some((*node)?.meta.name.clone()))
            .collect(),
        (None, None, _) => Vec::new(),
    };
    let mut calls: Vec<_> = plan
        .parent
        .is_none()
        .then_some(None)
        .into_iter()
        .chain(nodes.into_iter().map(Some))
        .collect();
    if phase == Phase::After {
        calls.reverse();
    }
    let done = |node: &Option<String>| s.journal.done.contains(&Done::Hook(phase, node.clone()));
    match calls.into_iter().find(|node| !done(node)) {
        Some(node) => act(Action::Hook(phase, node)),
        None => Ok(format!(
            "called {}",
            plan.hooks.program(phase).unwrap_or_default()
        )),
    }
}

/// All nodes are cordoned first, so that no evicted pod lands on a node that is drained later.
pub fn cordon_all(s: Situation) -> Decision {
    let nodes = remaining_nodes(s)?;
    match nodes.iter().find(|node| !node.cordoned) {
        Some(node) => act(Action::Cordon(node.target())),
        None => Ok(format!("{} nodes are cordoned", nodes.len())),
    }
}

pub fn work_through(s: Situation) -> Decision {
    let names = || s.plan().items().iter().map(|item| &item.name);
    if names().all(|name| s.journal.finished_with(name)) {
        return Ok(format!("finished with {}", all_of(names())));
    }
    Err(Pending::Delegate)
}

/// Each workload that had pods on the node has as many Ready as before, or as it now wants.
pub fn await_workloads(s: Situation) -> Decision {
    let now = s.facts.workloads.all()?;
    let short = s.plan().workloads.iter().filter_map(|before| {
        let now = now.iter().find(|now| now.target == before.target)?;
        let (wanted, target) = (before.ready.min(now.replicas), &now.target);
        (now.ready < wanted).then(|| {
            format!(
                "{}/{} ({} of {wanted})",
                target.namespace, target.name, now.ready
            )
        })
    });
    match all_of(short) {
        short if short.is_empty() => Ok(format!("{} workloads are Ready again", now.len())),
        short => wait(format!("waiting for pods to be Ready: {short}")),
    }
}

pub fn release(s: Situation) -> Decision {
    if let Some(pool) = s.plan().set() {
        crate::domain::machine::teardown::all_stay(s, &pool.siblings)?;
        // A removal is meant to leave the pool smaller, so its count is not put back.
        if let Some(open) = s
            .journal
            .holds
            .iter()
            .find(|open| matches!(open.hold.change, Change::ScaledDown { .. }))
        {
            return Err(Pending::Record(Note::HoldClosed(open.hold.clone())));
        }
    }
    hold::steps::adopt_reservations(s)?;
    hold::steps::close(s, |_| true)?;
    let done = s
        .journal
        .entries
        .iter()
        .rfind(|entry| entry.kind == EntryKind::Done);
    Ok(format!(
        "{}; no hold is open",
        done.map_or("", |entry| &entry.text)
    ))
}
