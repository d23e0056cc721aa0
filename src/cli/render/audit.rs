//! A run's record, as Markdown for a change ticket.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::plan_text::pool_change;
use super::ui;
use crate::model::{BackupFile, EntryKind, Fence, Journal, RunId, span};
use crate::service::{Overview, Record, left_by};

/// Text from the cluster or a BMC stays text in a table cell.
pub(super) fn cell(text: &str) -> String {
    let escape = |c: char| match c {
        '\n' => " ".into(),
        '|' | '\\' | '<' | '[' | '`' | '*' => format!("\\{c}"),
        c => c.to_string(),
    };
    text.chars().map(escape).collect()
}

/// A record's title, and the table of its facts.
pub(super) fn head<'a>(title: &str, facts: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let row = |(label, value): (_, String)| format!("| {label} | {} |\n", cell(&value));
    let rows: String = facts.into_iter().map(row).collect();
    format!("# {title}\n\n| | |\n|---|---|\n{rows}")
}

pub fn summary(journal: &Journal) -> Vec<(&'static str, String)> {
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
    facts.extend(journal.terms.notes());
    facts.extend(overview.ended.map(|ended| {
        (
            "Ended",
            format!("{ended}, after {}", span(ended.since(journal.started))),
        )
    }));
    facts
}

pub fn details(journal: &Journal) -> Vec<(&'static str, String)> {
    let (plan, mut facts) = (&journal.plan, Vec::new());
    if let Some(old) = plan.old() {
        let objects = [&old.node, &old.host, &old.machine].into_iter().flatten();
        facts.extend(objects.map(|target| ("Old object", format!("{target}, UID {}", target.uid))));
        facts.extend(
            plan.etcd()
                .into_iter()
                .flat_map(|etcd| &etcd.remove)
                .map(|id| {
                    (
                        if plan.departure().comes_back_as_it_was() {
                            "Stopped etcd member"
                        } else {
                            "Old etcd member"
                        },
                        id.to_string(),
                    )
                }),
        );
        facts.push((
            "Fencing",
            match &old.fence {
                Fence::Bmc(server) => format!(
                    "{} at {}, proved by {}",
                    server.model, server.bmc, server.proof
                ),
                Fence::Attested { by, why } => {
                    format!("not checked: {by} stated that the server was off, since {why}")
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
            .map(|open| ("Still active", open.hold.to_string())),
    );
    let findings = plan.warnings.iter().chain(&journal.finding);
    facts.extend(
        findings.map(|finding| ("Finding", format!("{}: {}", finding.code, finding.evidence))),
    );

    facts.extend(
        left_by(journal)
            .into_iter()
            .map(|item| ("Left to do", item.text)),
    );
    facts
}

pub fn markdown(journal: &Journal) -> String {
    let mut text = head(
        &journal.plan.title(),
        [summary(journal), details(journal)].concat(),
    );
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

/// A run's file beside the backups. Its ID comes from the cluster, and so is checked.
pub fn file(folder: &Path, run: &RunId, extension: &str) -> Option<PathBuf> {
    let name: RunId = run.as_str().parse().ok()?;
    Some(folder.join(format!("{name}.{extension}")))
}

/// Writes both forms beside the backups, and gives the Markdown's path. The cluster has the
/// record too, so a failure here loses nothing.
pub fn save(journal: &Journal, folder: &Path) -> Option<PathBuf> {
    let path = |extension| file(folder, &journal.plan.run, extension);
    std::fs::create_dir_all(folder).ok()?;
    std::fs::write(path("json")?, ui::json(&Record::of(journal)).ok()? + "\n").ok()?;
    std::fs::write(path("md")?, ui::printable(&markdown(journal))).ok()?;
    path("md")
}
