//! What a person should do about a run that nobody is driving.

use crate::model::{ABORT, Advice, Command, FORGET, Finding, Journal, NodeName, RESUME, State};

/// `finding` is why the run has stopped. The advice always has a command for this run.
pub fn next_for(journal: &Journal, finding: Option<&Finding>) -> Advice {
    let resume = advice!["To continue, run ", RESUME, "."];
    let is_own = |command: &Command| !matches!(command, Command::Other(_));
    match finding.map(|finding| finding.next.clone()) {
        _ if journal.state == State::Maintenance => {
            let done = Command::EndMaintenance(NodeName::trusted(journal.plan.subject()));
            advice!["When the work is finished, run ", done, "."]
        }
        Some(next) if !next.commands().any(is_own) => advice![next.ended(), " ", resume],
        Some(next) if journal.abort_closes() => next,
        // A plain abort would only suspend this run, and the advice for that is to resume it.
        Some(next) => next.with_command(&ABORT, &FORGET),
        None if journal.state == State::Suspended => advice![
            "It is too late to undo it. To finish it, run ",
            RESUME,
            ". If you finish by hand instead, end it with ",
            FORGET,
            "."
        ],
        None => resume,
    }
}
