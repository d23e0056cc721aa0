//! `audit --report`: one page for afterwards, with a timeline of the steps and of etcd's voters.

use std::time::Duration;

use itertools::Itertools;
use maud::{Markup, html};

use super::html::{self, facts};
use super::{audit, recovery_text, task_text};
use crate::model::{Journal, Time, span};
use crate::service::Recorded;

/// In the picture's own units: the steps' titles, then the bars, then the durations.
const LEFT: f64 = 235.0;
const WIDE: f64 = 460.0;
const ROW: usize = 17;
const VOTER: usize = 14;

/// Each period in which the number of healthy voters stayed the same.
fn voter_periods(journal: &Journal, end: Time) -> Vec<(Time, Time, usize)> {
    let changes = journal.sightings.voters.iter().copied().chain([(end, 0)]);
    changes
        .tuple_windows()
        .map(|((from, count), (to, _))| (from, to.max(from), count))
        .collect()
}

fn timeline(journal: &Journal) -> Markup {
    let (start, end) = (journal.started, journal.last_entry());
    let whole = end.since(start).as_secs().max(1);
    let x = |time: Time| {
        (LEFT + WIDE * time.since(start).as_secs().min(whole) as f64 / whole as f64).round()
    };
    let width = |from, to| (x(to) - x(from)).max(2.0);
    let unfinished = journal
        .ready()
        .filter(|step| journal.ended(*step).is_none())
        .map(|step| (step, journal.began(step), end));
    let steps = Vec::from_iter(journal.spans().chain(unfinished));
    let voters = voter_periods(journal, end);
    let most = voters
        .iter()
        .map(|(.., count)| *count)
        .max()
        .unwrap_or(0)
        .min(9);
    let wanted = journal
        .plan
        .etcd()
        .map_or(most, |etcd| etcd.survivors.len() + 1);
    let floor = steps.len() * ROW
        + if voters.is_empty() {
            0
        } else {
            12 + most * VOTER
        };
    let short: Duration = voters
        .iter()
        .filter(|(.., count)| *count < wanted)
        .map(|(from, to, _)| to.since(*from))
        .sum();
    html! {
        svg viewBox={ "0 0 760 " (floor + 20) } role="img" aria-label="The steps and the healthy etcd voters over time" {
            @for time in (0..=4).map(|quarter| Time(start.0.saturating_add_unsigned(whole * quarter / 4))).dedup() {
                line x1=(x(time)) x2=(x(time)) y1="0" y2=(floor + 3) {}
                text x=(x(time)) y=(floor + 15) text-anchor="middle" { (time.format("%H:%M:%S")) }
            }
            @for (index, (step, from, to)) in steps.iter().enumerate() {
                text x="0" y=(index * ROW + 12) { (step.title()) }
                rect .bar .irreversible[step.declared().irreversible] x=(x(*from)) y=(index * ROW + 3) width=(width(*from, *to)) height="11" {}
                text x="760" y=(index * ROW + 12) text-anchor="end" {
                    @if journal.ended(*step).is_some() { (span(to.since(*from))) } @else { "not done" }
                }
            }
            @if !voters.is_empty() {
                text x="0" y=(floor - 3) font-weight="bold" { "Healthy etcd voters" }
                @for count in 1..=most {
                    text x=(LEFT - 6.0) y=(floor - count * VOTER + 8) text-anchor="end" { (count) }
                }
                @for (from, to, count) in &voters {
                    @let height = most.min(*count) * VOTER;
                    rect .bar .fewer[*count < wanted] x=(x(*from)) y=(floor - height) width=(width(*from, *to)) height=(height) {}
                }
            }
        }
        p { small { "A red step is irreversible." } }
        @if !voters.is_empty() {
            p {
                "During this run, etcd had fewer than " (wanted) " healthy voters for " (span(short)) ". "
                small { "The voters are counted only while a process drives the run and etcd answers." }
            }
        }
    }
}

fn log<'a>(entries: impl Iterator<Item = (Time, &'a str, String)>) -> Markup {
    html! {
        h2 { "Log" }
        table .log {
            thead { tr { th { "Time" } th { "Step" } th { "What was done" } } }
            @for (time, step, text) in entries {
                tr { td .short { (time) } td .short { (step) } td { (text) } }
            }
        }
    }
}

pub fn page(recorded: &Recorded) -> String {
    let (title, body) = match recorded {
        Recorded::Run(journal) => (
            journal.plan.title(),
            html! {
                (facts(audit::summary(journal)))
                h2 { "Timeline" }
                (timeline(journal))
                h2 { "Details" }
                (facts(audit::details(journal)))
                (log(journal.entries.iter().map(|entry| (entry.at, entry.step.as_str(), entry.text.clone()))))
            },
        ),
        Recorded::Task(task) => (
            task.title(),
            match task.recovery.as_deref() {
                None => facts(task_text::facts(task)),
                Some(run) => html! {
                    (facts(recovery_text::facts(run)))
                    (log(run.entries.iter().map(|entry| (entry.at, entry.step.map_or("", |step| step.as_str()), entry.text.clone()))))
                },
            },
        ),
    };
    html::page(&format!("Change record: {title}"), &body)
}
