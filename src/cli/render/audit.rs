//! A run's record: as Markdown for a change ticket, and in a few lines at its end.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::plan_text::{pool_change, row};
use super::ui::{self, wrap};
use crate::model::{
    BackupFile, EntryKind, Fence, Finding, Job, Journal, RunId, State, Step, some_of, span,
};
use crate::service::{Failure, Overview, Record};

/// What a run that has not finished has done to the cluster so far.
fn standing(journal: &Journal) -> Vec<String> {
    let attested =
        (journal.plan.old()).is_some_and(|old| matches!(old.fence, Fence::Attested { .. }));
    let changes = |step: Step| match step {
        Step::Fence if attested => Some("the old server was said to be off"),
        step => step.declared().leaves,
    };
    let mut done: Vec<_> = journal
        .plan
        .steps
        .iter()
        .take(journal.cursor)
        .copied()
        .filter_map(changes)
        .map(String::from)
        .collect();
    let items = journal.plan.items().iter().map(|item| &item.name);
    let through = some_of(items.filter(|name| journal.finished_with(name)));
    done.extend((!through.is_empty()).then(|| format!("finished with {through}")));
    let step = journal.step();
    let tried = journal.entries.iter().filter(|e| {
        e.kind == EntryKind::Intent
            && e.step == step
            && step != Step::WorkThrough
            && !e.text.contains(" hold: ")
    });
    let (tried, holds) = (
        some_of(tried.map(|entry| &entry.text)),
        journal.holds.iter().map(|open| open.hold.to_string()),
    );
    let holds = holds.collect::<Vec<_>>().join("; ");
    let in_batch = step == Step::WorkThrough;
    let two_voters = journal
        .plan
        .etcd()
        .is_some_and(|etcd| etcd.survivors.len() == 2)
        && journal.passed(Step::Fence)
        && !journal.passed(Step::AwaitVoter);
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
        two_voters.then(|| "Until a third member votes, etcd cannot lose another.".into()),
        (!holds.is_empty()).then(|| format!("Open holds: {holds}.")),
        journal
            .backup
            .as_ref()
            .map(|backup| format!("The backup is on {}, in {}", backup.machine, backup.folder)),
    ];
    lines.into_iter().flatten().collect()
}

/// What is said of a run that has stopped short, for a `finding` or else on a signal.
pub fn stopped(
    journal: &Journal,
    finding: Option<Finding>,
    command: impl Fn(&str) -> String,
) -> Failure {
    let cause = if finding.is_some() {
        "stopped"
    } else {
        "interrupted"
    };
    let (steps, title) = (journal.plan.steps.len(), journal.step().title());
    let (at, standing) = (steps.min(journal.cursor + 1), standing(journal).join("\n"));
    Failure::stopped(format!(
        "{cause} at step {at} of {steps}, \"{title}\"\n{standing}"
    ))
    .findings(finding)
    .hint(format!("to continue: {}", command("resume")))
    .hint(format!("to give up: {}", command("abort")))
}
/// The last lines of a run.
pub fn summary(
    journal: &Journal,
    saved: Option<&Path>,
    command: impl Fn(&str) -> String,
) -> String {
    let plan = &journal.plan;
    let took = span(journal.last_entry().since(journal.started));
    let title = plan.title();
    let again = match plan.job() {
        Job::Replace | Job::RepairEtcd | Job::Remove if plan.batch().is_none() => {
            format!("replace-node {title}")
        }
        _ => "the same command".into(),
    };
    let mut text = match journal.state {
        State::Succeeded => format!("Done: {title}, in {took}.\n"),
        State::Degraded => format!("Finished, but not cleanly: {title}, in {took}.\n"),
        state => format!("The run on {} is {}.\n", plan.subject(), state),
    };
    if matches!(journal.state, State::Succeeded | State::Degraded) {
        let result = journal.entries.iter().rfind(|entry| {
            entry.kind == EntryKind::Done && matches!(entry.step, Step::Finish | Step::Release)
        });
        text += &row("Result", result.map_or("", |entry| &entry.text));
        text.extend(
            journal
                .backup
                .iter()
                .map(|backup| row("Backup", &backup.folder)),
        );
        text += &ui::findings(journal.finding.as_slice());
    } else {
        text.extend(standing(journal).iter().map(|line| wrap("  ", line)));
        let next = match (journal.state, journal.committed) {
            (State::Aborted, false) if journal.passed(Step::Fence) => {
                format!("Metal3 powers an attached host on again. To start afresh: {again}")
            }
            (State::Aborted, false) => format!("To start afresh: {again}"),
            (State::Aborted, true) => {
                format!("Release any open hold by hand. To take over what is left: {again}")
            }
            _ => format!(
                "It has gone too far to be undone. To finish: {}. If you finish by hand instead, close it with: {} --forget",
                command("resume"),
                command("abort")
            ),
        };
        text += &wrap("  next: ", &next);
    }
    text + &row(
        "Record",
        saved.map_or(format!("replace-node audit {}", plan.run), |path| {
            path.display().to_string()
        }),
    )
}

/// Text from the cluster or a BMC stays text in a table cell.
fn cell(text: &str) -> String {
    let escape = |c: char| match c {
        '\n' => " ".into(),
        '|' | '\\' | '<' | '[' | '`' | '*' => format!("\\{c}"),
        c => c.to_string(),
    };
    text.chars().map(escape).collect()
}

pub fn markdown(journal: &Journal) -> String {
    let (plan, overview) = (&journal.plan, Overview::of(journal));
    let mut facts = vec![
        ("Run", plan.run.to_string()),
        ("Outcome", journal.state.as_str().into()),
        (
            "Cluster",
            format!(
                "{} ({}), {}",
                plan.cluster.name,
                plan.cluster.id,
                plan.cluster.version.titled()
            ),
        ),
        (
            "Started",
            format!("{} by {}", journal.started, journal.started_by),
        ),
    ];
    facts.extend(overview.ended.map(|ended| {
        (
            "Ended",
            format!("{ended}, after {}", span(ended.since(journal.started))),
        )
    }));
    if let Some(old) = plan.old() {
        let objects = [&old.node, &old.host, &old.machine].into_iter().flatten();
        facts.extend(objects.map(|target| ("Old object", format!("{target}, UID {}", target.uid))));
        facts.extend(
            plan.etcd()
                .into_iter()
                .flat_map(|etcd| &etcd.remove)
                .map(|id| ("Old etcd member", id.to_string())),
        );
        facts.push((
            "Fencing",
            match &old.fence {
                Fence::Redfish(server) => format!(
                    "{} at {}, proved by {}",
                    server.model, server.bmc, server.proof
                ),
                Fence::Attested { by, why } => {
                    format!("attested by {by} with --assume-off, since {why}")
                }
                Fence::StopEtcd => "etcd stopped on the node".into(),
                Fence::Delegated => "none by this run".into(),
            },
        ));
    }
    facts.extend(plan.parent.iter().map(|run| ("Part of", run.to_string())));
    facts.extend(
        plan.group()
            .into_iter()
            .map(|group| ("Pool", pool_change(group))),
    );
    facts.extend(
        plan.hosts()
            .iter()
            .map(|host| ("Host to install", host.name.to_string())),
    );
    facts.extend(
        plan.items()
            .iter()
            .map(|item| ("Node", format!("{}, UID {}", item.name, item.uid))),
    );
    if let Some(new) = plan.successor() {
        facts.push(("New node", format!("{} on host {}", new.name, new.host)));
        facts.push((
            "New server",
            format!(
                "{} at {}, boot MAC {}, root device {}",
                new.model, new.bmc, new.boot_mac, new.root
            ),
        ));
    }
    for backup in journal.earlier_backups.iter().chain(&journal.backup) {
        facts.push((
            "Backup",
            format!(
                "{} on {}, from {}",
                backup.folder, backup.machine, backup.node
            ),
        ));
        let file = |f: &BackupFile| {
            (
                "Backup file",
                format!("{}, {} bytes, SHA-256 {}", f.name, f.bytes, f.sha256),
            )
        };
        facts.extend(backup.files.iter().map(file));
    }
    facts.extend(
        journal
            .holds
            .iter()
            .map(|open| ("Open hold", open.hold.to_string())),
    );
    let findings = plan.warnings.iter().chain(&journal.finding);
    facts.extend(
        findings.map(|finding| ("Finding", format!("{}: {}", finding.code, finding.evidence))),
    );

    let mut text = format!("# {}\n\n| | |\n|---|---|\n", plan.title());
    for (label, value) in facts {
        let _ = writeln!(text, "| {label} | {} |", cell(&value));
    }
    text += "\n## Timeline\n\nAn action is recorded before it is tried.\n\n| Time | Step | What | Evidence |\n|---|---|---|---|\n";
    for entry in &journal.entries {
        let what = if entry.kind == EntryKind::Done {
            format!("done: {}", entry.text)
        } else {
            entry.text.clone()
        };
        let _ = writeln!(
            text,
            "| {} | {} | {} | {} |",
            entry.at,
            entry.step.title(),
            cell(&what),
            cell(&entry.evidence.join("; "))
        );
    }
    text
}

/// Writes both forms beside the backups, and gives the Markdown's path. The cluster has the
/// record too, so a failure here loses nothing.
pub fn save(journal: &Journal, folder: &Path) -> Option<PathBuf> {
    let name: RunId = journal.plan.run.as_str().parse().ok()?;
    let path = |extension| folder.join(format!("{name}.{extension}"));
    std::fs::create_dir_all(folder).ok()?;
    std::fs::write(path("json"), ui::json(&Record::of(journal)).ok()? + "\n").ok()?;
    std::fs::write(path("md"), ui::printable(&markdown(journal))).ok()?;
    Some(path("md"))
}
