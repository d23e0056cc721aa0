//! A run or a task as `-o json` shows it.

use crate::run::follow_ups::left_by;
use serde::Serialize;

use crate::journal::stored_plan::StoredPlan;
use crate::model::{
    BackupRecord, Claim, Entry, Finding, FollowUp, Journal, OpenHold, Operation, Recovery,
    RecoveryStep, RunId, State, TaskRecord, Terms, Time,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview<'a> {
    pub run: &'a RunId,
    pub job: Operation,
    pub node: String,
    pub outcome: State,
    pub step: &'static str,
    pub started: Time,
    pub started_by: &'a str,
    pub ended: Option<Time>,
    pub holder: Option<&'a str>,
    pub holds: Vec<OpenHold>,
    pub finding: Option<&'a Finding>,
}

impl<'a> Overview<'a> {
    pub fn of(journal: &'a Journal) -> Self {
        let over = journal.state.over();
        Self {
            run: &journal.plan.run,
            job: journal.plan.job().into(),
            node: journal.plan.subject().into(),
            outcome: journal.state,
            step: journal.step().as_str(),
            started: journal.started,
            started_by: &journal.started_by,
            ended: over.then(|| journal.last_entry()),
            holder: journal
                .holder
                .as_ref()
                .filter(|_| !over)
                .map(|holder| holder.who.as_str()),
            holds: journal.holds.clone(),
            finding: journal.finding.as_ref(),
        }
    }

    pub fn of_task(task: &'a TaskRecord) -> Self {
        let recovery = task.recovery.as_deref();
        let holds = recovery.iter().flat_map(|recovery| &recovery.holds);
        Self {
            run: &task.run,
            job: task.task.into(),
            node: task.subject(),
            outcome: task.state,
            step: recovery
                .and_then(Recovery::step)
                .map_or(task.task.as_str(), RecoveryStep::as_str),
            started: task.started,
            started_by: &task.started_by,
            ended: task.ended,
            holder: task.lease.as_ref().map(|lease| lease.holder.who.as_str()),
            holds: holds
                .map(|hold| OpenHold {
                    hold: hold.clone(),
                    since: task.started,
                })
                .collect(),
            finding: recovery.and_then(|recovery| recovery.finding.as_ref()),
        }
    }
}

#[derive(Serialize)]
pub struct Record<'a> {
    #[serde(flatten)]
    overview: Overview<'a>,
    backup: &'a Option<BackupRecord>,
    #[serde(rename = "earlierBackups", skip_serializing_if = "<[_]>::is_empty")]
    earlier_backups: &'a [BackupRecord],
    plan: StoredPlan,
    entries: &'a [Entry],
    #[serde(flatten)]
    terms: &'a Terms,
    #[serde(rename = "leftToDo")]
    left_to_do: Vec<FollowUp>,
    /// Each time at which the number of healthy voters changed, with that number.
    voters: &'a [(Time, usize)],
}

impl<'a> Record<'a> {
    pub fn of(journal: &'a Journal) -> Self {
        Self {
            overview: Overview::of(journal),
            backup: &journal.backup,
            earlier_backups: &journal.earlier_backups,
            plan: (&journal.plan).into(),
            entries: &journal.entries,
            terms: &journal.terms,
            left_to_do: left_by(journal),
            voters: &journal.sightings.voters,
        }
    }
}

#[derive(Serialize)]
struct TaskReport<'a> {
    #[serde(flatten)]
    overview: Overview<'a>,
    claims: &'a [Claim],
    results: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    recovery: Option<&'a Recovery>,
}

/// An operation, open or finished.
pub enum Recorded {
    Run(Box<Journal>),
    Task(Box<TaskRecord>),
}

impl Recorded {
    pub fn overview(&self) -> Overview<'_> {
        match self {
            Self::Run(journal) => Overview::of(journal),
            Self::Task(task) => Overview::of_task(task),
        }
    }
}

impl Serialize for Recorded {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Run(journal) => Record::of(journal).serialize(to),
            Self::Task(task) => TaskReport {
                overview: self.overview(),
                claims: &task.claims,
                results: &task.results,
                recovery: task.recovery.as_deref(),
            }
            .serialize(to),
        }
    }
}
