//! Getting workloads off the old node: by eviction while it lives, by force once it is fenced.

use super::{fence, holds};
use crate::model::action::{Action, Change, Decision, Pending, act, some_of, wait};
use crate::model::journal::Note;
use crate::model::objects::Object;
use crate::model::plan::Job;
use crate::model::situation::Situation;
use crate::platform::kubernetes::OUT_OF_SERVICE;
use crate::safety::drain::{belongs_to_node, drained, evictee, is_installer, leaving, objections};

pub fn drain(s: Situation) -> Decision {
    let (Some(node), Some(options)) = (s.old_node()?, &s.old()?.drain) else {
        return Ok("the node is dead or gone, so its pods go once its server is off".into());
    };
    let pods = leaving(s)?;
    // An eviction is refused by a budget that cannot be read just as well.
    let budgets = s.facts.budgets.all().unwrap_or_default();
    if let Some(finding) = objections(&pods, budgets, options).into_iter().next() {
        return Err(finding.into());
    }
    if !node.cordoned {
        holds::take(node, Change::Cordoned)?;
    }
    // Its pods may still be running, so their budgets still count.
    if !node.ready && !pods.is_empty() && s.plan().job != Job::Drain {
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
    let targets: Vec<_> = running().map(|pod| pod.target()).collect();
    if !targets.is_empty() {
        return act(Action::Evict(targets));
    }
    drained(s, node)
}

/// No budget is asked: these pods stopped running when their server did.
pub fn release_pods(s: Situation) -> Decision {
    let Some(node) = s.old_node()? else {
        return Ok("the Node is gone".into());
    };
    fence::keep_off(s)?;
    if !node.taints.iter().any(|taint| taint.key == OUT_OF_SERVICE) {
        return act(Action::TaintOutOfService(node.target()));
    }
    // A pod that has never run holds nothing, and may be put back as fast as it is deleted.
    let pods = s
        .facts
        .pods
        .all()?
        .iter()
        .filter(|pod| pod.running && !belongs_to_node(pod));
    let targets: Vec<_> = pods
        .filter(|pod| !pod.held_by_finalizer())
        .map(Object::target)
        .collect();
    if !targets.is_empty() {
        return act(Action::ForceDelete(targets));
    }
    match s.facts.attachments.all()? {
        [] => Ok("its pods are deleted and no volume is attached".into()),
        volumes => wait(format!(
            "waiting for volumes to detach: {}",
            some_of(volumes)
        )),
    }
}
