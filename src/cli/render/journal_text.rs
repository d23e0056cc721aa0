//! A run in a few lines: how it stands, and the one thing to do next.

use std::path::Path;

use itertools::Itertools;

use super::ui::{self, row, wrap};

use crate::model::{
    ABORT, About, BackupRecord, Completion, EntryKind, FORGET, Fence, Finding, Job, Journal, Phase,
    Plan, State, Step, Time, all_of, quoted, sentence, span,
};
use crate::service::{Failure, OpenRun, left_by, may_abort, next_for};

/// A folder is of no use to a colleague without its machine.
fn place(backup: &BackupRecord) -> String {
    match backup.folder.starts_with("s3://") {
        true => backup.folder.clone(),
        false => format!("{} on {}", backup.folder, backup.machine),
    }
}

/// What a run that has not finished has done to the cluster so far.
fn standing(journal: &Journal) -> Vec<String> {
    let attested =
        (journal.plan.old()).is_some_and(|old| matches!(old.fence, Fence::Attested { .. }));
    let changes = |step: Step| match step {
        Step::Fence if attested => Some("the old server was stated to be off, and was not checked"),
        Step::Fence if journal.plan.is_in_pair() => None,
        step => step.declared().leaves,
    };
    let mut done: Vec<_> = journal
        .plan
        .steps
        .iter()
        .filter(|step| journal.finished.contains(step))
        .filter_map(changes)
        .map(String::from)
        .collect();
    let items = journal.plan.items().iter().map(|item| &item.name);
    let through = all_of(items.filter(|name| journal.finished_with(name)));
    done.extend((!through.is_empty()).then(|| format!("finished with {through}")));
    let step = journal.step();
    let tried = journal.entries.iter().filter(|e| {
        e.kind == EntryKind::Intent
            && journal.ready().any(|ready| ready == e.step)
            && e.step != Step::WorkThrough
            && e.about != Some(About::Hold)
    });
    let tried = all_of(tried.map(|entry| &entry.text));
    let holds = journal.holds.iter().map(|open| &open.hold).join("; ");
    let in_batch = step == Step::WorkThrough;
    let two_voters = journal
        .plan
        .etcd()
        .is_some_and(|etcd| etcd.survivors.len() == 2)
        && (journal.old_server_is_fenced() || journal.server_is_shut_down())
        && !journal.new_member_has_voted();
    let migrating = journal
        .plan
        .storage()
        .is_some_and(|own| own.has_virtual_machines)
        && !journal.evicting.is_empty()
        && !journal.node_is_drained();
    let lines = [
        Some(if done.is_empty() {
            "Nothing has been destroyed.".into()
        } else {
            format!("So far: {}.", done.join("; "))
        })
        .filter(|_| !done.is_empty() || !(journal.committed || in_batch)),
        (in_batch && !journal.state.over())
            .then(|| "`replace-node runs` shows the run of any node that is under way.".into()),
        (!tried.is_empty()).then(|| format!("Tried in this step: {tried}.")),
        migrating.then(|| "Each virtual machine that was asked to leave still migrates, as soon as a node can take it. `oc get vmim -A` lists the migrations.".into()),
two_voters.then(|| "Until a third member is healthy, etcd cannot lose another.".into()),
        (!holds.is_empty()).then(|| match journal.state.over() {
 true => format!("Still active: {holds}."),
 false => format!("Still active: {holds}. The run undoes that when it ends."),
}),
        journal
            .backup
            .as_ref()
            .map(|backup| format!("The backup is in {}", place(backup))),
    ];
    lines.into_iter().flatten().collect()
}

/// The commands for one run, complete with its node and this cluster, so that they can be pasted.
pub struct Commands(Completion);

impl Commands {
    pub fn new(plan: &Plan, flags: &str) -> Self {
        let flag = |phase: &Phase| {
            Some(format!(
                " --{phase}-hook {}",
                quoted(plan.hooks.program(*phase)?)
            ))
        };
        Self(Completion {
            subject: format!(" {}", plan.subject()),
            cluster: flags.into(),
            hooks: Phase::ALL.iter().filter_map(flag).collect(),
        })
    }

    /// What to do about a run that nobody is driving. Every screen says it in these words.
    pub fn next(&self, journal: &Journal, finding: Option<&Finding>) -> String {
        sentence(&next_for(journal, finding).worded(&self.0))
    }
}

fn position(journal: &Journal) -> String {
    let (step, steps) = (journal.step(), &journal.plan.steps);
    format!(
        "step {} of {}, \"{}\"",
        steps.number(step),
        steps.count(),
        step.title()
    )
}

/// `if_running` stands for the state `running`, which a process that has died leaves behind too.
pub fn headline(journal: &Journal, if_running: &str) -> String {
    let plan = &journal.plan;
    format!(
        "Run {} ({}), started by {}, is {} at {}.",
        plan.run,
        plan.title(),
        journal.started_by,
        if journal.state == State::Running {
            if_running
        } else {
            journal.standing()
        },
        position(journal)
    )
}

/// A run as `status` shows it.
pub fn open((run, now): (&OpenRun, Time), journal: &Journal, commands: &Commands) -> String {
    let overview = &run.overview;
    let mut text = wrap(
        "",
        &headline(journal, if run.driven { "running" } else { "interrupted" }),
    );
    text.extend(
        overview
            .holds
            .iter()
            .map(|open| wrap("  hold: ", &open.hold.to_string())),
    );
    text.extend(
        journal
            .finding
            .iter()
            .map(|finding| wrap("  why: ", &finding.evidence)),
    );
    if let Some(step) = run.progress.as_ref().filter(|_| run.driven) {
        let (whole, own) = (
            span(now.since(journal.started)),
            span(now.since(step.step_started)),
        );
        let limit = span(step.step_deadline.since(step.step_started));
        text += &wrap(
            "  time: ",
            &format!("{whole} in all; {own} in this step, whose usual limit is {limit}"),
        );
        text.extend(step.waiting.map(|why| wrap("  now: ", why)));
    }
    match overview.holder {
        Some(holder) if run.driven => {
            return text
                + &wrap(
                    "  ",
                    &format!(
                        "{holder} is driving it now. Do not resume it. If that process has just died, `status` says so within a minute."
                    ),
                );
        }
        Some(holder) => {
            text += &wrap(
                "  ",
                &format!("{holder} was driving it, and has stopped answering."),
            )
        }
        None => {}
    }
    text + &wrap(
        "  next: ",
        &commands.next(journal, journal.finding.as_ref()),
    )
}

/// What is said of a run that has stopped short, for a `finding` or else on a signal.
pub fn stopped(journal: &Journal, finding: Option<Finding>, commands: &Commands) -> Failure {
    let cause = if finding.is_some() {
        "stopped"
    } else {
        "interrupted"
    };
    let next = commands.next(journal, finding.as_ref());
    let abort = may_abort(journal, false).map_or(FORGET, |()| ABORT);
    let names_abort = next_for(journal, finding.as_ref())
        .commands()
        .any(|own| [ABORT, FORGET].contains(own));
    let give_up = (!names_abort && !journal.committed)
        .then(|| advice!["To give up instead, run ", abort, "."].worded(&commands.0));
    let mut failure = Failure::stopped(format!(
        "{cause} at {}\n{}",
        position(journal),
        standing(journal).join("\n")
    ));
    match finding {
        Some(finding) => failure.findings.push(Finding {
            next: next.into(),
            ..finding
        }),
        None => failure.hints.push(next),
    }
    failure.hints.extend(give_up);
    failure
}

/// The last lines of a run.
pub fn summary(journal: &Journal, saved: Option<&Path>, commands: &Commands) -> String {
    let plan = &journal.plan;
    let took = span(journal.last_entry().since(journal.started));
    let title = plan.title();
    let again = match plan.job() {
        Job::Replace
        | Job::RepairEtcd
        | Job::RebuildStorage
        | Job::Remove
        | Job::TakeOut
        | Job::Maintain
            if plan.batch().is_none() =>
        {
            format!("run `replace-node {title}`")
        }
        _ => "give the same command".into(),
    };
    let mut text = match journal.state {
        State::Succeeded => format!("Done: {title}, in {took}.\n"),
        State::Rebooted => wrap(
            "",
            &format!(
                "Done: {} came back after a reboot, and was not replaced. That took {took}.",
                plan.subject()
            ),
        ),
        State::Degraded => format!("Finished, but not cleanly: {title}, in {took}.\n"),
        State::Maintenance => format!(
            "{} is off. You can work on its server now.\n",
            plan.subject()
        ),
        state => format!("The run on {} is {state}.\n", plan.subject()),
    };
    if matches!(journal.state, State::Succeeded | State::Degraded) {
        let result = journal.entries.iter().rfind(|entry| {
            entry.kind == EntryKind::Done
                && matches!(entry.step, Step::Finish | Step::Release | Step::Restore)
        });
        text.extend(result.map(|entry| row("Result", &entry.text)));
        let storage = journal
            .entries
            .iter()
            .rfind(|entry| entry.kind == EntryKind::Done && entry.step == Step::AwaitStorage);
        text.extend(storage.map(|entry| row("Storage", &entry.text)));
        text.extend(journal.backup.iter().map(|backup| {
            row(
                "Backup",
                if journal.epoch > 1 {
                    place(backup)
                } else {
                    backup.folder.clone()
                },
            )
        }));
        text += &ui::findings(journal.finding.as_slice());
        if plan.kept().is_some() {
            let name = plan.subject();
            text += &row(
                "Next",
                format!(
                    "Keep the server from booting its old system. When it is repaired, run `replace-node {name}`."
                ),
            );
        }
    } else if journal.state != State::Rebooted {
        text.extend(standing(journal).iter().map(|line| wrap("  ", line)));
        let next = match (journal.state, journal.committed) {
            (State::Aborted, false) if journal.is_off_for_work() => {
                format!(
                    "The server stays off, and its host stays detached. To install it again, run `replace-node {}`.",
                    plan.subject()
                )
            }
            (State::Aborted, false) if journal.old_server_is_fenced() => {
                format!("Metal3 powers an attached host on again. To start again, {again}.")
            }
            (State::Aborted, false) => format!("To start again, {again}."),
            (State::Aborted, true) => {
                format!("Undo by hand what is still active. To take over what is left, {again}.")
            }
            _ => commands.next(journal, None),
        };
        text += &wrap("  next: ", &next);
    }
    text + &row(
        "Record",
        saved.map_or(format!("`replace-node audit {}`", plan.run), |path| {
            path.display().to_string()
        }),
    ) + &super::follow_up_text::left_to_do(&left_by(journal))
}
