//! What `status` and `check` mean to a monitoring system: problems with codes, and metrics.

use std::collections::BTreeMap;

use super::check::{CheckReport, Verdict};
use super::exposition::Page;
use super::spare::SpareRow;
use super::status::StatusReport;
use crate::model::{Code, Finding, State, Time};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, strum::IntoStaticStr,
)]
#[strum(serialize_all = "lowercase")]
pub enum Level {
    /// Someone has to act now
    Unhealthy,
    /// That, or any warning
    Warning,
}

/// How many problems there are of each level and code.
#[derive(Default)]
pub struct Problems(BTreeMap<(Level, Code), usize>);

impl Problems {
    fn add(&mut self, is_unhealthy: bool, code: Code) {
        *self
            .0
            .entry((
                if is_unhealthy {
                    Level::Unhealthy
                } else {
                    Level::Warning
                },
                code,
            ))
            .or_default() += 1;
    }

    pub fn without(mut self, ignored: &[Code]) -> Self {
        self.0.retain(|(_, code), _| !ignored.contains(code));
        self
    }

    /// The codes of those that are as bad as `level`, or worse.
    pub fn reaching(&self, level: Level) -> Vec<Code> {
        self.0
            .keys()
            .filter(|(own, _)| *own <= level)
            .map(|(_, code)| *code)
            .collect()
    }

    pub fn write(&self, page: &mut Page, (healthy, each): (&'static str, &'static str)) {
        page.gauge(
            healthy,
            "Whether no problem has the level unhealthy.",
            u8::from(self.reaching(Level::Unhealthy).is_empty()),
        );
        page.family(
            each,
            "gauge",
            "The problems that are not ignored, by level and code.",
        );
        for ((level, code), count) in &self.0 {
            page.sample(
                each,
                &[("level", level.into()), ("code", code.as_str())],
                count,
            );
        }
    }
}

impl StatusReport<'_> {
    pub fn problems(&self) -> Problems {
        let mut all = Problems::default();
        let in_maintenance = |name: &str| {
            self.runs
                .iter()
                .any(|run| run.overview.outcome == State::Maintenance && run.overview.node == name)
        };
        for node in self.nodes.iter().filter(|node| !node.ready) {
            match in_maintenance(node.name) {
                true => all.add(false, Code::NodeInMaintenance),
                false => all.add(true, Code::NodeNotReady),
            }
        }
        let down = self.members.iter().filter(|member| !member.healthy);
        for _ in down.filter(|member| {
            !member
                .name
                .as_ref()
                .is_some_and(|name| in_maintenance(name.as_str()))
        }) {
            all.add(true, Code::MemberUnhealthy);
        }
        for _ in self
            .runs
            .iter()
            .filter(|run| !run.driven && run.overview.outcome != State::Maintenance)
        {
            all.add(true, Code::RunStopped);
        }
        self.findings
            .iter()
            .for_each(|finding| all.add(finding.blocks(), finding.code));
        self.left_to_do
            .iter()
            .for_each(|_| all.add(false, Code::LeftToDo));
        all
    }

    /// What could not be read is left out, and never shown as zero.
    pub fn write(&self, page: &mut Page) {
        page.gauge(
            "status_timestamp_seconds",
            "When the cluster was read.",
            self.time.0,
        );
        page.family("status_node_ready", "gauge", "Whether each Node is Ready.");
        for node in &self.nodes {
            page.sample(
                "status_node_ready",
                &[("node", node.name), ("role", node.role.as_str())],
                u8::from(node.ready),
            );
        }
        if !self.members.is_empty() {
            let voters = self
                .members
                .iter()
                .filter(|member| member.healthy && !member.learner);
            page.gauge(
                "status_etcd_members",
                "The members that etcd lists.",
                self.members.len(),
            );
            page.gauge(
                "status_etcd_healthy_voters",
                "The voting members that are healthy.",
                voters.count(),
            );
        }
        page.family(
            "status_run_open",
            "gauge",
            "Each open run, with its state and its step.",
        );
        for own in self.runs.iter().map(|run| &run.overview) {
            page.sample(
                "status_run_open",
                &[
                    ("run", own.run.as_str()),
                    ("node", &own.node),
                    ("state", own.outcome.as_str()),
                    ("step", own.step),
                ],
                1,
            );
        }
    }
}

impl CheckReport {
    /// It is unhealthy if a node could not be replaced, or a recovery that was asked about would fail.
    pub fn problems(&self) -> Problems {
        let mut all = Problems::default();
        for finding in self.nodes.iter().flat_map(|node| &node.findings) {
            all.add(finding.blocks(), finding.code);
        }
        for finding in self.recovery.iter().flat_map(|recovery| &recovery.findings) {
            all.add(true, finding.code);
        }
        let stops_all = |finding: &Finding| finding.code == Code::WebhookDown;
        self.findings
            .iter()
            .for_each(|finding| all.add(stops_all(finding), finding.code));
        all
    }
}

/// The little that metrics need of a `check`.
pub struct Checked {
    at: Time,
    /// Each node that could not be replaced, with the code of its first blocker.
    pub failing: Vec<(String, &'static str)>,
    spares: Vec<SpareRow>,
}

impl Checked {
    pub fn new(at: Time, nodes: &[Verdict], spares: Vec<SpareRow>) -> Self {
        let failing = nodes.iter().filter(|node| !node.replaceable).map(|node| {
            let blocker = node.findings.iter().find(|finding| finding.blocks());
            (
                node.name.to_string(),
                blocker.map_or("", |finding| finding.code.as_str()),
            )
        });
        Self {
            at,
            failing: failing.collect(),
            spares,
        }
    }

    pub fn write(&self, page: &mut Page) {
        page.gauge(
            "check_timestamp_seconds",
            "When every node was last checked.",
            self.at.0,
        );
        page.gauge(
            "check_failing_nodes",
            "Nodes that could not be replaced then.",
            self.failing.len(),
        );
        page.family(
            "check_failed",
            "gauge",
            "Each such node, with its first blocker.",
        );
        for (node, code) in &self.failing {
            page.sample("check_failed", &[("node", node), ("code", code)], 1);
        }
        spares(page, &self.spares);
    }
}

fn spares(page: &mut Page, all: &[SpareRow]) {
    page.gauge(
        "spares",
        "Spares that were usable at the last check.",
        all.iter().filter(|spare| spare.healthy).count(),
    );
    let mut each = |name, help, value: fn(&SpareRow) -> Option<i64>| {
        page.family(name, "gauge", help);
        for (spare, value) in all.iter().filter_map(|spare| Some((spare, value(spare)?))) {
            page.sample(name, &[("host", spare.name.as_str())], value);
        }
    };
    each(
        "spare_healthy",
        "Whether each spare was usable then.",
        |spare| Some(spare.healthy.into()),
    );
    each(
        "spare_warm",
        "Whether each spare was running then.",
        |spare| Some(spare.warm.into()),
    );
    each(
        "spare_proof_timestamp_seconds",
        "When each spare was last inspected.",
        |spare| Some(spare.last_proof?.0),
    );
}
