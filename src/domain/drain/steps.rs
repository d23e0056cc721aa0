//! Getting workloads off a live node by eviction.

use crate::domain::hold;
use crate::domain::pod::eviction::{drained, evictee, is_installer, leaving, objections};
use crate::domain::pod::kubevirt::is_hotplug;
use crate::domain::storage::guards::CLAIMS_KEPT;
use crate::domain::storage::guards::STORAGE_SPARES;
use crate::model::{
    Action, Change, Decision, Note, Object, Pending, Pod, Situation, act, some_of, wait,
};

pub fn drain(s: Situation) -> Decision {
    let (Some(node), Some(options)) = (s.old_node()?, &s.old()?.drain) else {
        return Ok(
            "the node is dead or gone, so its pods are deleted once its server is off".into(),
        );
    };
    let pods = leaving(s)?;
    // The API server enforces each budget on an eviction, so a list that cannot be read is no
    // danger.
    let budgets = s.facts.budgets.all().unwrap_or_default();
    if let Some(finding) = objections(&pods, budgets, options).into_iter().next() {
        return Err(finding.into());
    }
    if !node.cordoned {
        STORAGE_SPARES.check(s)?;
        hold::steps::take(node, Change::Cordoned)?;
    }
    // Its pods may still be running, so their budgets still count.
    if !node.ready && !pods.is_empty() && !s.plan().departure().only_drains() {
        return wait(format!(
            "{} was Ready when the plan was made, and is not now; if it has died, stop and run `replace-node resume --node-is-dead`",
            node.meta.name
        ));
    }
    let running = || {
        pods.iter()
            .filter(|pod| !pod.meta.deleting && !is_installer(pod))
    };
    let unlisted: Vec<_> = running()
        .map(|pod| evictee(pod))
        .filter(|pod| !s.journal.evicting.contains(pod))
        .collect();
    if !unlisted.is_empty() {
        return Err(Pending::Record(Note::Evicting(unlisted)));
    }
    // A virtual machine that is migrating refuses every eviction until it has arrived.
    let mut moving = Vec::from_iter(s.facts.virtual_machines.all().unwrap_or_default());
    moving.retain(|machine| machine.leaving && machine.node == node.meta.name);
    let is_moving = |pod: &Pod| {
        !pod.finished
            && pod
                .meta
                .controller()
                .is_some_and(|owner| moving.iter().any(|machine| machine.target.uid == owner.uid))
    };
    // If a hotplug pod were evicted first, the running virtual machine would lose a disk.
    let serves_machine = |pod: &Pod| {
        is_hotplug(pod)
            && pod.meta.owners.iter().any(|owner| {
                pods.iter()
                    .any(|own| own.meta.uid == owner.uid && !own.finished)
            })
    };
    let targets: Vec<_> = running()
        .filter(|pod| !is_moving(pod) && !serves_machine(pod))
        .map(|pod| pod.target())
        .collect();
    if !targets.is_empty() {
        return act(Action::Evict(targets));
    }
    if !moving.is_empty() && !pods.is_empty() {
        let progress = moving.iter().map(|machine| {
            format!(
                "{} {}",
                machine.name(),
                machine
                    .destination
                    .as_ref()
                    .map_or("(queued)".into(), |node| format!("to {node}"))
            )
        });
        return wait(format!(
            "virtual machines are migrating: {}",
            some_of(progress)
        ));
    }
    drained(s, node)
}

pub fn drain_and_keep_claims(s: Situation) -> Decision {
    let evidence = drain(s)?;
    CLAIMS_KEPT.check(s).and(Ok(evidence))
}
