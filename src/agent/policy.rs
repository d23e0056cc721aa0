//! Which plans may start without a person's approval.

use crate::agent::resource::{Replacement, Spec};
use crate::model::finding::Code;
use crate::model::journal::Journal;
use crate::model::objects::Role;
use crate::model::plan::Plan;
use crate::model::time::{Time, minutes};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Policy {
    /// Every plan needs approval
    #[default]
    Never,
    /// Reinstall a worker that is not Ready
    DeadWorkers,
    /// Reinstall any node that is not Ready
    DeadNodes,
}

impl Policy {
    /// Only a plain reinstall qualifies: the author has chosen nothing but the node, no data is
    /// known to be lost, and no run has ended on that node for a day.
    pub fn allows(self, resource: &Replacement, plan: &Plan, past: &[Journal], now: Time) -> bool {
        let in_scope = match self {
            Self::Never => false,
            Self::DeadWorkers => plan.role == Role::Worker,
            Self::DeadNodes => true,
        };
        let plain = Spec {
            node_name: resource.spec.node_name.clone(),
            ..Spec::default()
        };
        let dead = (plan.old.as_ref()).is_some_and(|old| old.node.is_some() && old.drain.is_none());
        let recent = |run: &Journal| {
            let ended = run.entries.last().map_or(run.started, |entry| entry.at);
            run.plan.names().contains(&plan.subject()) && now.since(ended) < minutes(24 * 60)
        };
        in_scope
            && dead
            && resource.spec == plain
            && plan.warnings.iter().all(|w| w.code == Code::OperatorUnwell)
            && !past.iter().any(recent)
    }
}
