//! What a person reads of a recovery: what was found, the plan, the result and the record.

use std::time::Duration;

use serde_json::{Value, json};

use super::audit::{cell, head};
use super::ui::{self, table, wrap};
use crate::domain::recovery::on_master::folder;
use crate::model::{Ending, EtcdManifest, Milestone, Reach, Recovery, Sighting, all_of, span};
use crate::service::{Diagnosis, dropped_out, index, revivable};

const HEADER: [&str; 6] = ["MASTER", "ADDRESS", "SSH", "POWER", "ETCD", "INDEX"];

fn row(all: &[Sighting], seen: &Sighting) -> [String; 6] {
    let (ssh, etcd) = match (&seen.reach, seen.member) {
        (Reach::Silent(_), _) => ("silent", "unknown"),
        (Reach::Barred(_), _) => ("alive, no login", "unknown"),
        (_, Some(member)) if member.serving => ("works", "has quorum"),
        (_, Some(member)) if member.learner => ("works", "learner"),
        (_, Some(_)) => ("works", "no quorum"),
        (Reach::Up(report), None) if report.data_bytes.is_none() => ("works", "no data"),
        (Reach::Up(report), None) if report.may_run => ("works", "does not answer"),
        (Reach::Up(report), None) if report.manifest == EtcdManifest::Ordinary => {
            ("works", "crashing")
        }
        (Reach::Up(_), None) => ("works", "stopped"),
    };
    let index = match (index(all, seen), seen.member) {
        (Some(index), Some(_)) => index.to_string(),
        (Some(index), None) => format!("{index} or more"),
        (None, _) if dropped_out(seen).is_some() => "behind".into(),
        (None, _) => "unknown".into(),
    };
    let power = seen
        .power()
        .map_or("unknown".into(), |power| power.to_string());
    [
        seen.name().to_string(),
        seen.master.address.to_string(),
        ssh.into(),
        power,
        etcd.into(),
        index,
    ]
}

/// What was found.
pub fn masters(found: &Diagnosis) -> String {
    let all = &found.facts.masters;
    table(HEADER, all.iter().map(|seen| row(all, seen)))
}

pub fn masters_json(found: &Diagnosis) -> Vec<Value> {
    let all = &found.facts.masters;
    let entry = |seen| {
        let [name, address, ssh, power, etcd, _] = row(all, seen);
        json!({"name": name, "address": address, "ssh": ssh, "power": power, "etcd": etcd, "index": index(all, seen)})
    };
    all.iter().map(entry).collect()
}

pub fn steps(found: &Diagnosis) -> Vec<String> {
    let (plan, all) = (&found.plan, &found.facts.masters);
    let names = |wanted: &dyn Fn(&Sighting) -> bool| {
        all_of(all.iter().filter(|seen| wanted(seen)).map(Sighting::name))
    };
    let on = |names: String, step: &str| (!names.is_empty()).then(|| step.replace("{}", &names));
    let dead = || names(&|seen| seen.report().is_none());
    let boot = span(Duration::from_secs(
        plan.request.boot_seconds.unwrap_or_default(),
    ));
    let first_way = all_of(revivable(plan, all).iter().map(|seen| match seen.report() {
        Some(_) => format!("start etcd on {}", seen.name()),
        None => format!("restart {}", seen.name()),
    }));
    let mut steps = vec![on(
        first_way,
        &format!(
            "Try what loses nothing: {{}}. If quorum is back within {boot}, the run ends there"
        ),
    )];
    if let Some(survivor) = &plan.survivor {
        steps.extend([
            on(
                names(&Sighting::has_data),
                "Save the etcd data of {} on this machine",
            ),
            Some("Stop the API servers".into()),
            on(dead(), "Power off {}"),
        ]);
        let rebuild = match plan.backup {
            Some(_) => format!("Restore the backup on {survivor} (irreversible)"),
            None => format!(
                "Force {survivor}, whose data is newest, into a cluster of one member (irreversible)"
            ),
        };
        let is_given_up = |seen: &Sighting| seen.report().is_none();
        let hold = match plan.known.keeps_servers {
            true => {
                "Put today's hosts, Machines, BMC logins and runs back, and hold Metal3 and the health checks. Then start the API servers"
            }
            false => "Hold Metal3 and the health checks. Then start the API servers",
        };
        steps.extend([
            on(
                names(&|seen| seen.report().is_some() && seen.name() != survivor),
                "Stop etcd on {}",
            ),
            Some(rebuild),
            Some(hold.into()),
            (!plan.has_scripts).then(|| "Restart the masters' kubelets, and OVN-Kubernetes".into()),
            on(
                dead(),
                "Take out {}. Each of these runs shows its own plan (irreversible)",
            ),
            plan.known
                .open_run
                .as_ref()
                .map(|run| format!("Finish or close run {run}")),
            on(
                names(&|seen| is_given_up(seen) && plan.reinstalls(seen.name())),
                "Erase and reinstall {} (irreversible)",
            ),
            (!plan.has_scripts).then(|| {
                "Redeploy the API server, the controller manager and the scheduler".into()
            }),
            Some("Wait until every master votes, and compare their hashes".into()),
        ]);
    }
    steps.into_iter().flatten().collect()
}

fn numbered(steps: &[String]) -> String {
    steps
        .iter()
        .zip(1..)
        .map(|(step, number)| wrap(&format!("  {number:>2}  "), step))
        .collect()
}

pub fn plan(found: &Diagnosis) -> String {
    let (plan, cluster) = (&found.plan, &found.plan.cluster);
    let mut text = format!(
        "Plan: {} {}\n  Cluster   OpenShift {}, {}\n",
        plan.command(),
        cluster.name,
        cluster.version,
        cluster.api_url
    );
    text.extend(
        plan.backup
            .iter()
            .map(|backup| format!("  Backup    {}\n", backup.folder.display())),
    );
    text += &format!("\n{}\n\n", masters(found).trim_end());
    if !found.findings.iter().any(|finding| finding.blocks()) {
        text += &format!("Steps\n{}", numbered(&steps(found)));
    }
    text + &ui::findings(&found.findings)
}

pub fn headline(run: &Recovery) -> String {
    let last = run.entries.iter().rfind(|entry| entry.step.is_some());
    let last = last.map_or(String::new(), |entry| {
        format!(" Its last entry is: {}.", entry.text)
    });
    wrap(
        "",
        &format!(
            "Run {} was started by {}, and is open.{last}",
            run.plan.run, run.started_by
        ),
    )
}

pub fn summary(run: &Recovery) -> String {
    let (plan, line) = (&run.plan, |label: &str, text: &str| {
        wrap(&format!("  {label:<10}"), text)
    });
    let subject = format!("{} {}", plan.command(), plan.cluster.name);
    let mut text = match &run.ending {
        Some(Ending::Revived { down }) => {
            let next = down.iter().map(|name| {
                line(
                    "Down",
                    &format!("{name}; restart it, or replace it with `replace-node {name}`"),
                )
            });
            format!(
                "Done: {subject}.\n{}{}",
                line(
                    "Result",
                    "quorum is back; nothing was forced, and no write is lost"
                ),
                next.collect::<String>()
            )
        }
        Some(Ending::Rebuilt { voters, missing: 0 }) => format!(
            "Done: {subject}.\n{}",
            line(
                "Result",
                &format!("{voters} healthy voters, whose hashes agree")
            )
        ),
        Some(Ending::Rebuilt { voters, missing }) => {
            let advice = format!(
                "the API works, but etcd has only {voters} of its {} voters. The others were not installed again",
                voters + missing
            );
            format!("Not finished: {subject}.\n{}", line("Result", &advice))
        }
        Some(Ending::ByHand { .. }) => {
            format!("Not finished: {subject}. The data is saved, and the silent masters are off.\n")
        }
        None => format!("Open: {subject}.\n"),
        Some(Ending::Abandoned) => format!(
            "Abandoned: {subject}. Servers that it has powered off stay off, and members that it has stopped stay stopped.\n"
        ),
    };
    if let Some(((_, before), after)) = run
        .rebuilding()
        .zip(run.rewritten().map(|own| own.revision).or(run.serving()))
        .filter(|((_, before), after)| after < before)
    {
        text += &line(
            "Warning",
            &format!(
                "etcd's revision has fallen from {before} to {after}, so restart the pods that cache API objects"
            ),
        );
    }
    for (_, milestone) in &run.milestones {
        if let Milestone::Saved { master, path } = milestone {
            text += &line("Saved", &format!("{} ({master})", path.display()));
        } else if let Milestone::Unsaved { master, why } = milestone {
            text += &line("Not saved", &format!("{master}: {why}"));
        }
    }
    if let Some((master, _)) = run.chosen().filter(|_| run.serving().is_some()) {
        text += &line(
            "Old data",
            &format!(
                "{} on {master}; delete it when all is well",
                folder(&plan.run)
            ),
        );
    }
    text.extend(
        run.holds
            .iter()
            .map(|hold| line("Left on", &hold.to_string())),
    );
    text.extend(
        run.left()
            .map(|finding| line("Left", &format!("{} {}", finding.evidence, finding.next))),
    );
    text
}

pub fn facts(run: &Recovery) -> Vec<(&'static str, String)> {
    let (plan, cluster) = (&run.plan, &run.plan.cluster);
    let facts = [
        ("Run", plan.run.to_string()),
        (
            "Cluster",
            format!(
                "{} ({}), OpenShift {}",
                cluster.name, cluster.id, cluster.version
            ),
        ),
        ("Started", format!("{} by {}", run.started, run.started_by)),
        ("Outcome", summary(run)),
    ];

    let backups = plan
        .backup
        .iter()
        .flat_map(|backup| &backup.files)
        .map(|file| {
            (
                "Restored",
                format!("{}, SHA-256 {}", file.name, file.sha256),
            )
        });
    let warnings = plan
        .warnings
        .iter()
        .map(|finding| ("Warning", format!("{}: {}", finding.code, finding.evidence)));
    facts.into_iter().chain(backups).chain(warnings).collect()
}

pub fn markdown(run: &Recovery) -> String {
    let mut text = head(
        &format!("{} {}", run.plan.command(), cell(&run.plan.cluster.name)),
        facts(run),
    );
    text += "\n| Time | Step | Entry |\n|---|---|---|\n";
    text.extend(run.entries.iter().map(|entry| {
        format!(
            "| {} | {} | {} |\n",
            entry.at,
            entry.step.map_or("", |step| step.as_str()),
            cell(&entry.text)
        )
    }));
    text
}
