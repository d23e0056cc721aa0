//! What the agent knows of itself and of the runs, in Prometheus' text format.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::ResourceExt;
use kube::api::DynamicObject;
use kube::runtime::reflector::Store;
use parking_lot::Mutex;

use crate::domain::objects::Raw;
use crate::model::{Job, NodeName, OpenHold, Role, RunId, State, Step, Time};
use crate::service::{Checked, Page};

#[derive(Default)]
pub struct Known {
    pub leading: bool,
    /// How many namespaces' resources have yet to be listed.
    pub unlisted: usize,
    pub resources: Vec<Store<DynamicObject>>,
    /// By ConfigMap. `None` until they have been listed.
    pub records: Option<BTreeMap<String, ConfigMapSummary>>,
    pub checked: Option<Checked>,
}

#[derive(Clone, Default)]
pub struct Metrics(Arc<Mutex<Known>>);

impl Metrics {
    pub fn update<T>(&self, change: impl FnOnce(&mut Known) -> T) -> T {
        change(&mut self.0.lock())
    }
}

fn finished_runs(page: &mut Page, filed: &[&Record]) {
    let ends = [State::Succeeded, State::Degraded, State::Aborted];
    let mut outcomes = BTreeMap::from(ends.map(|end| ((Job::Replace.as_str(), end.as_str()), 0)));
    let mut steps = BTreeMap::<_, (u64, u64)>::new();
    for record in filed {
        *outcomes
            .entry((record.job.as_str(), record.state.as_str()))
            .or_default() += 1;
        for (step, seconds) in &record.steps {
            let (sum, count) = steps.entry(step.as_str()).or_default();
            (*sum, *count) = (sum.saturating_add(*seconds), *count + 1);
        }
    }
    page.family(
        "runs_total",
        "counter",
        "Finished runs on record, by outcome.",
    );
    for ((job, outcome), count) in outcomes {
        page.sample(
            "runs_total",
            &[("command", job), ("outcome", outcome)],
            count,
        );
    }
    page.family(
        "step_duration_seconds",
        "summary",
        "Time taken by the steps of finished runs.",
    );
    for (step, (sum, count)) in steps {
        page.sample("step_duration_seconds_sum", &[("step", step)], sum);
        page.sample("step_duration_seconds_count", &[("step", step)], count);
    }
}

fn open_runs(page: &mut Page, open: &[&Record]) {
    const DUE: &str = "run_step_due_timestamp_seconds";
    const HOLD: &str = "hold_taken_timestamp_seconds";
    page.family(
        DUE,
        "gauge",
        "When each open run's current step should be done.",
    );
    for record in open {
        let labels = [
            ("run", record.run.as_str()),
            ("node", &record.node),
            ("state", record.state.as_str()),
            ("step", record.step.as_str()),
        ];
        let due = record
            .step_started
            .0
            .saturating_add_unsigned(record.step.declared().deadline.as_secs());
        page.sample(DUE, &labels, due);
    }
    let holds: usize = open.iter().map(|record| record.holds.len()).sum();
    page.gauge(
        "open_holds",
        "Temporary changes that open runs have in force.",
        holds,
    );
    page.family(HOLD, "gauge", "When each open hold was taken.");
    for record in open {
        for held in &record.holds {
            let labels = [
                ("run", record.run.as_str()),
                ("state", record.state.as_str()),
                ("hold", &held.hold.to_string()),
            ];
            page.sample(HOLD, &labels, held.since.0);
        }
    }
}

fn taken_out<'a>(page: &mut Page, records: impl Iterator<Item = &'a ConfigMapSummary>) {
    const OUT: &str = "taken_out_timestamp_seconds";
    page.family(
        OUT,
        "gauge",
        "When each node that is still to come back was taken out.",
    );
    for record in records {
        if let ConfigMapSummary::TakenOut { node, role, since } = record {
            page.sample(
                OUT,
                &[
                    ("node", node.as_str()),
                    ("role", role.map_or("", Role::as_str)),
                ],
                since.0,
            );
        }
    }
}

impl Known {
    pub fn runs(&self) -> impl Iterator<Item = &Record> {
        self.records
            .iter()
            .flat_map(BTreeMap::values)
            .filter_map(|entry| match entry {
                ConfigMapSummary::Run(record) => Some(record),
                ConfigMapSummary::TakenOut { .. } | ConfigMapSummary::Backup(_) => None,
            })
    }
    pub fn ready(&self) -> bool {
        self.unlisted == 0 && self.records.is_some()
    }

    /// What is not known yet is left out, and never shown as zero.
    pub fn render(&self) -> String {
        let mut page = Page::default();
        page.gauge(
            "leader",
            "Whether this replica leads.",
            u8::from(self.leading),
        );
        page.family(
            "replacement",
            "gauge",
            "Each NodeReplacement, with its phase.",
        );
        for object in self.resources.iter().flat_map(Store::state) {
            let labels = [
                (
                    "resource",
                    &*format!(
                        "{}/{}",
                        object.namespace().unwrap_or_default(),
                        object.name_any()
                    ),
                ),
                ("node", object.data.text("/status/nodeName")),
                ("phase", object.data.text("/status/phase")),
            ];
            page.sample("replacement", &labels, 1);
        }
        if let Some(records) = &self.records {
            let (filed, open): (Vec<_>, Vec<_>) = self.runs().partition(|record| record.filed);
            finished_runs(&mut page, &filed);
            open_runs(&mut page, &open);
            taken_out(&mut page, records.values());
            let backup = |entry: &ConfigMapSummary| match entry {
                ConfigMapSummary::Run(record) => record.backup,
                ConfigMapSummary::Backup(taken) => Some(*taken),
                ConfigMapSummary::TakenOut { .. } => None,
            };
            let name = "last_backup_timestamp_seconds";
            page.family(
                name,
                "gauge",
                "When a run or `replace-node backup` last backed up etcd.",
            );
            if let Some(last) = records.values().filter_map(backup).max() {
                page.sample(name, &[], last.0);
            }
        }
        if let Some(checked) = self.checked.as_ref().filter(|_| self.leading) {
            checked.write(&mut page);
        }
        page.to_string()
    }
}

/// The little that metrics need of one of our ConfigMaps.
pub enum ConfigMapSummary {
    Run(Record),
    TakenOut {
        node: NodeName,
        role: Option<Role>,
        since: Time,
    },
    Backup(Time),
}
pub struct Record {
    pub run: RunId,
    pub job: Job,
    pub node: String,
    pub state: State,
    /// It is in the archive, as opposed to a slot.
    pub filed: bool,
    pub step: Step,
    pub step_started: Time,
    /// The seconds that each finished step took.
    pub steps: Vec<(Step, u64)>,
    pub holds: Vec<OpenHold>,
    pub backup: Option<Time>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_and_a_backup_of_its_own_are_reported() {
        let out = ConfigMapSummary::TakenOut {
            node: NodeName::trusted("m2"),
            role: Some(Role::Master),
            since: Time(7),
        };
        let records = [
            ("out".into(), out),
            ("backup".into(), ConfigMapSummary::Backup(Time(9))),
        ];
        let page = Known {
            records: Some(records.into()),
            ..Known::default()
        }
        .render();
        for sample in [
            r#"taken_out_timestamp_seconds{node="m2",role="master"} 7"#,
            "last_backup_timestamp_seconds 9",
        ] {
            assert!(page.contains(sample), "{page}");
        }
    }
}
