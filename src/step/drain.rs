//! Getting workloads off a live node by eviction.

use super::holds;
use crate::model::{Action, Change, Decision, Job, Note, Object, Pending, Situation, act, wait};
use crate::safety::Guard;
use crate::safety::drain::{drained, evictee, is_installer, leaving, objections};

pub fn drain(s: Situation) -> Decision {
    let (Some(node), Some(options)) = (s.old_node()?, &s.old()?.drain) else {
        return Ok(
            "the node is dead or gone, so its pods are deleted once its server is off".into(),
        );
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
    if !node.ready && !pods.is_empty() && s.plan().job() != Job::Drain {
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

pub fn drain_and_keep_claims(s: Situation) -> Decision {
    let evidence = drain(s)?;
    Guard::ClaimsKept.check(s).and(Ok(evidence))
}
