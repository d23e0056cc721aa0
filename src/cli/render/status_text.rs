//! How the cluster stands, as a person reads it. What needs action comes last, and so stays on screen.

use std::io::IsTerminal;
use std::time::Duration;

use super::follow_up_text::left_to_do;
use super::journal_text::{self, Commands};
use super::task_text;
use super::ui::{self, table, wrap};
use crate::model::{NodeName, Role, span};
use crate::service::{Gap, MemberRow, NodeRow, Open, StatusReport};

/// Each node that is down, unless an operation is working on it.
pub fn down_nodes(report: &StatusReport) -> String {
    const MOST: usize = 5;
    let is_in_hand = |row: &NodeRow| {
        report.runs.iter().any(|run| match run.open {
            Open::Run(journal) => journal.plan.names().contains(&row.name),
            Open::Task(task) => task.recovery.is_some(),
        })
    };
    let down = Vec::from_iter(
        report
            .nodes
            .iter()
            .filter(|row| !row.ready && !is_in_hand(row)),
    );
    let line = |row: &&NodeRow| {
        wrap(
            "",
            &format!(
                "{} is down: it has not been Ready for {}.",
                row.name,
                span(report.time.since(row.since))
            ),
        )
    };
    let next = down.first().map(|row| {
        wrap(
            "  next: ",
            &format!(
                "To read the plan for its replacement, run `replace-node {} --dry-run`.",
                row.name
            ),
        )
    });
    let more = (down.len() > MOST).then(|| format!("{} more nodes are down.\n", down.len() - MOST));
    down.iter()
        .take(1)
        .map(line)
        .chain(next)
        .chain(down.iter().take(MOST).skip(1).map(line))
        .chain(more)
        .collect()
}

/// `flags` lead a command to this cluster.
pub fn text(report: &StatusReport, flags: &str) -> String {
    let node = |row: &NodeRow| {
        let ready = if row.ready { "Ready" } else { "NotReady" };
        let cordoned = if row.cordoned { ",cordoned" } else { "" };
        let state = row.host_state.clone().unwrap_or("-".into());
        let host = match row.host.filter(|host| *host != row.name) {
            Some(name) => format!("{name}: {state}"),
            None => state,
        };
        [
            row.name.into(),
            format!("{ready}{cordoned}"),
            host,
            row.machine.unwrap_or("-").into(),
        ]
    };
    let member = |row: &MemberRow| {
        let role = if row.learner {
            "learner"
        } else if row.leader {
            "leader"
        } else {
            "voter"
        };
        let name = row.name.as_ref().map_or("(unstarted)", NodeName::as_str);
        [
            row.id.to_string(),
            name.into(),
            role.into(),
            row.trouble.clone().unwrap_or("healthy".into()),
        ]
    };
    let mut nodes = table(
        ["NODE", "STATUS", "HOST", "MACHINE"],
        report.nodes.iter().map(node),
    );
    let is_too_wide =
        |width| std::io::stdout().is_terminal() && nodes.lines().any(|line| line.len() > width);
    if ui::width().is_some_and(is_too_wide) {
        nodes = table(
            ["NODE", "STATUS", "HOST"],
            report
                .nodes
                .iter()
                .map(node)
                .map(|[name, status, host, _]| [name, status, host]),
        );
    }
    let mut sections = vec![
        format!(
            "Cluster {}, {}\n",
            report.cluster.name,
            report.cluster.version.titled()
        ),
        nodes,
    ];
    if !report.members.is_empty() {
        sections.push(table(
            ["ETCD MEMBER", "NODE", "ROLE", "HEALTH"],
            report.members.iter().map(member),
        ));
    }
    sections.extend(
        report
            .etcd_not_checked
            .map(|why| wrap("", &format!("This cluster's etcd is not checked: {why}."))),
    );
    if !report.other_hosts.is_empty() {
        let hosts = report.other_hosts.iter();
        let rows = hosts.map(|row| [row.name.into(), row.state.clone()]);
        sections.push(table(["HOST WITH NO NODE", "STATE"], rows));
    }
    if !report.taken_out.is_empty() {
        let row = |gap: &Gap| {
            let age = span(Duration::from_secs(gap.age_seconds));
            [
                gap.name.to_string(),
                gap.role.map_or("-", Role::as_str).into(),
                gap.since.to_string(),
                age,
            ]
        };
        sections.push(table(
            ["TAKEN OUT", "ROLE", "SINCE", "AGE"],
            report.taken_out.iter().map(row),
        ));
    }
    sections.extend([left_to_do(report.left_to_do), down_nodes(report)]);
    for run in &report.runs {
        sections.push(match run.open {
            Open::Run(journal) => journal_text::open(
                (run, report.time),
                journal,
                &Commands::new(&journal.plan, flags),
            ),
            Open::Task(task) => task_text::open(task, flags),
        });
    }
    sections.push(ui::findings(&report.findings));
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}
