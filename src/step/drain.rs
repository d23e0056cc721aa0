//! Getting workloads off the old node: by eviction while it lives, by force once it is fenced.

use super::{fence, holds};
use crate::model::action::{Action, Change, Decision, act, some_of, wait};
use crate::model::objects::Object;
use crate::model::plan::Job;
use crate::model::situation::Situation;
use crate::platform::kubernetes::OUT_OF_SERVICE;
use crate::safety::drain::{belongs_to_node, drained, objection, remaining};

pub fn drain(s: Situation) -> Decision {
    let node = s
        .old_node()?
        .filter(|node| node.ready || s.plan().job == Job::Drain);
    let (Some(node), Some(options)) = (node, &s.old()?.drain) else {
        return Ok("the node is not Ready, so its pods go once its server is off".into());
    };
    let pods = remaining(s.facts.pods.all()?, options, s.facts.now);
    if let Some(finding) = objection(&pods, options) {
        return Err(finding.into());
    }
    if !node.cordoned {
        holds::take(node, Change::Cordoned)?;
    }
    let running: Vec<_> = pods
        .iter()
        .filter(|pod| !pod.meta.deleting)
        .map(|pod| pod.target())
        .collect();
    if !running.is_empty() {
        return act(Action::Evict(running));
    }
    drained(s, node, options)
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
