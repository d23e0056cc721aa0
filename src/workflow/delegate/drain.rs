//! Who drains a node of a pool, and what could hold that up.

use super::Delegation;
use crate::domain::node::preflight;
use crate::domain::pod::eviction;
use crate::domain::pool::cluster_api::{DRAIN_LABEL, NO_DRAIN};
use crate::domain::survey::assessment::Assessment;
use crate::model::{Code, Job, Machine, Object, Pod, Scope, Unknown, all_of};

impl Delegation<'_> {
    /// Whether the drain is left to Cluster API, since it has rules for it that ours would break.
    fn leaves_drain(&self, out: &mut Assessment, machine: Option<&Machine>, pods: &[Pod]) -> bool {
        let Scope::ClusterApi { .. } = self.scope else {
            return false;
        };
        let labelled = pods
            .iter()
            .find(|pod| pod.meta.labels.contains_key(DRAIN_LABEL));
        let evidence = match (labelled, self.inputs.survey.drain_rules.all()) {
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
    pub(super) fn drains(&self, out: &mut Assessment, is_control_plane: bool) -> Option<bool> {
        let (chain, facts) = (self.inputs.chain, &self.inputs.survey.facts);
        let options = &self.inputs.request.drain;
        // Where nothing deletes the node afterwards, its pods have to go even if it is down.
        let evicts = chain.alive() || self.job == Job::Drain;
        // The pods of a fenced node are deleted, so no budget counts.
        if chain.node.is_none() || (!evicts && super::has_server_to_fence(chain, self.scope)) {
            return Some(false);
        }
        let pods = out.or_report(self.inputs.node.pods.all())?;
        let is_skipped = |pod: &Pod| {
            pod.meta
                .labels
                .get(DRAIN_LABEL)
                .is_some_and(|how| how == "skip")
        };
        if !evicts || is_control_plane {
            // The pool's controller drains it, even if it is dead, and asks for no consent.
            let mut evicted = eviction::remaining(pods, options, facts.now);
            evicted.retain(|pod| !is_skipped(pod));
            out.findings.extend(eviction::exhausted_budgets(
                &evicted,
                facts.budgets.all().unwrap_or_default(),
            ));
            return Some(false);
        }
        let drains = !self.leaves_drain(out, chain.machine, pods);
        let evicted = Vec::from_iter(
            pods.iter()
                .filter(|pod| drains || !is_skipped(pod))
                .cloned(),
        );
        preflight::drainable(out, &evicted, facts, options);
        out.findings.extend(eviction::platform_losses(pods));
        Some(drains)
    }
}
