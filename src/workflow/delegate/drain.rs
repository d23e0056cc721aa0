//! Who drains a node of a pool, and what could hold that up.

use super::fencing::has_server_to_fence;
use crate::domain::node::preflight;
use crate::domain::pod::eviction;
use crate::domain::pool::cluster_api::{DRAIN_LABEL, NO_DRAIN};
use crate::domain::survey::assessment::Assessment;
use crate::model::{Code, Job, Machine, Object, Pod, Scope, Unknown, all_of};
use crate::workflow::Inputs;

/// Whether the drain is left to Cluster API, since it has rules for it that ours would break.
fn leaves_drain(
    out: &mut Assessment,
    (inputs, scope): (&Inputs, &Scope),
    machine: Option<&Machine>,
    pods: &[Pod],
) -> bool {
    let Scope::ClusterApi { .. } = scope else {
        return false;
    };
    let labelled = pods
        .iter()
        .find(|pod| pod.meta.labels.contains_key(DRAIN_LABEL));
    let evidence = match (labelled, inputs.survey.drain_rules.all()) {
        (Some(pod), _) => format!("{} has the label {DRAIN_LABEL}.", pod.target()),
        (None, Ok([])) => return false,
        (None, Ok(rules)) => format!("There are MachineDrainRules: {}.", all_of(rules)),
        (None, Err(Unknown(why))) => {
            format!("Whether there are MachineDrainRules is not known: {why}.")
        }
    };
    let leaves = machine.is_some_and(|machine| machine.meta.annotation(NO_DRAIN).is_none());
    let next = match leaves {
        true => {
            "Cluster API drains the node, once its Machine is deleted. That cannot be undone, and the Machine's drain timeout applies."
        }
        false => {
            "Cluster API does not drain this node, so every pod is evicted at once, as `kubectl drain` would do it."
        }
    };
    out.warn(Code::DrainRules, evidence, next);
    leaves
}

/// Whether the run itself evicts the node's pods.
pub fn drains(out: &mut Assessment, inputs: &Inputs, job: Job, scope: &Scope) -> Option<bool> {
    let (chain, facts) = (inputs.chain, &inputs.survey.facts);
    let options = &inputs.request.drain;
    // Where nothing deletes the node afterwards, its pods have to go even if it is down.
    let evicts = chain.alive() || job == Job::Drain;
    // The pods of a fenced node are deleted, so no budget counts.
    if chain.node.is_none() || (!evicts && has_server_to_fence(chain, scope)) {
        return Some(false);
    }
    let pods = out.or_report(inputs.node.pods.all())?;
    let is_skipped = |pod: &Pod| {
        pod.meta
            .labels
            .get(DRAIN_LABEL)
            .is_some_and(|how| how == "skip")
    };
    if !evicts || chain.role.runs_etcd() {
        // The pool's controller drains it, even if it is dead, and asks for no consent.
        let mut evicted = eviction::remaining(pods, options, facts.now);
        evicted.retain(|pod| !is_skipped(pod));
        out.findings.extend(eviction::exhausted_budgets(
            &evicted,
            facts.budgets.all().unwrap_or_default(),
        ));
        return Some(false);
    }
    let drains = !leaves_drain(out, (inputs, scope), chain.machine, pods);
    let evicted = Vec::from_iter(
        pods.iter()
            .filter(|pod| drains || !is_skipped(pod))
            .cloned(),
    );
    preflight::drainable(out, &evicted, facts, options);
    out.findings.extend(eviction::platform_losses(pods));
    Some(drains)
}
