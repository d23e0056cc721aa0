//! What a person reads of an operation that is not a run.

use super::audit::{self, head};
use super::recovery_text;
use super::ui::wrap;
use crate::model::{Completion, TaskRecord, some_of};
use crate::service::{Recorded, task_in_progress};

/// A task as `status` shows it. `flags` lead a command to this cluster.
pub fn open(task: &TaskRecord, flags: &str) -> String {
    let finding = task_in_progress(task);
    let mut text = wrap("", &finding.evidence) + &wrap("  claims: ", &some_of(&task.claims));
    if let Some(recovery) = &task.recovery {
        text.extend(
            recovery
                .step()
                .map(|step| wrap("  step: ", step.declared().0)),
        );
        text.extend(
            recovery
                .holds
                .iter()
                .map(|hold| wrap("  hold: ", &hold.to_string())),
        );
        text.extend(
            recovery
                .finding
                .iter()
                .map(|finding| wrap("  why: ", &finding.evidence)),
        );
    }
    let next = match &task.lease {
        Some(lease) => {
            return text + &wrap("  ", &format!("{} is driving it now.", lease.holder.who));
        }
        None => finding.next.worded(&Completion {
            cluster: flags.into(),
            ..Completion::default()
        }),
    };
    text + &wrap("  next: ", &next)
}

pub fn facts(task: &TaskRecord) -> Vec<(&'static str, String)> {
    let mut facts = vec![
        ("Run", task.run.to_string()),
        ("Outcome", task.state.to_string()),
        (
            "Started",
            format!("{} by {}", task.started, task.started_by),
        ),
    ];
    facts.extend(task.ended.map(|ended| ("Ended", ended.to_string())));
    facts.extend(task.claims.iter().map(|claim| ("Claim", claim.to_string())));
    facts.extend(task.results.iter().map(|line| ("Result", line.clone())));
    facts
}

/// The record of any operation, for a change ticket.
pub fn any_markdown(recorded: &Recorded) -> String {
    match recorded {
        Recorded::Run(journal) => audit::markdown(journal),
        Recorded::Task(task) => task.recovery.as_deref().map_or_else(
            || head(&audit::cell(&task.title()), facts(task)),
            recovery_text::markdown,
        ),
    }
}
