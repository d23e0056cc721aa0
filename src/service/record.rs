//! A run as `-o json` shows it.

use serde::Serialize;

use crate::journal::v1::StoredPlan;
use crate::model::{
    BackupRecord, Entry, Finding, Job, Journal, OpenHold, RunId, State, Step, Time,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview<'a> {
    pub run: &'a RunId,
    pub job: Job,
    pub node: &'a str,
    pub outcome: State,
    pub step: Step,
    pub started: Time,
    pub started_by: &'a str,
    pub ended: Option<Time>,
    pub holder: Option<&'a str>,
    pub holds: Vec<&'a OpenHold>,
    pub finding: &'a Option<Finding>,
}

impl<'a> Overview<'a> {
    pub fn of(journal: &'a Journal) -> Self {
        let over = journal.state.over();
        Self {
            run: &journal.plan.run,
            job: journal.plan.job(),
            node: journal.plan.subject(),
            outcome: journal.state,
            step: journal.step(),
            started: journal.started,
            started_by: &journal.started_by,
            ended: over.then(|| journal.last_entry()),
            holder: journal
                .holder
                .as_ref()
                .filter(|_| !over)
                .map(|holder| holder.who.as_str()),
            holds: journal.holds.iter().collect(),
            finding: &journal.finding,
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
}

impl<'a> Record<'a> {
    pub fn of(journal: &'a Journal) -> Self {
        Self {
            overview: Overview::of(journal),
            backup: &journal.backup,
            earlier_backups: &journal.earlier_backups,
            plan: (&journal.plan).into(),
            entries: &journal.entries,
        }
    }
}
