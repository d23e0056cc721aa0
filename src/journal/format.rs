//! A journal as it is stored: format 2. A field may be added with a default; none may be renamed or
//! dropped. `fixtures/stored` pins the parts inside.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::stored_plan::{self, StoredPlan};
use super::v1;
use crate::model::{
    AdvicePart, BackupRecord, Done, Entry, Evictee, Finding, Holder, Journal, Mark, OpenHold,
    PeerNetwork, Sightings, State, Step, Terms, Time, Uid, sorted,
};

const VERSION: u32 = 2;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredJournal {
    format_version: u32,
    plan: StoredPlan,
    state: State,
    finished: BTreeSet<Step>,
    holder: Option<Holder>,
    epoch: u64,
    beat: u64,
    holds: Vec<OpenHold>,
    committed: bool,
    backup: Option<BackupRecord>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    earlier_backups: Vec<BackupRecord>,
    peer_network: Option<PeerNetwork>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    evicting: Vec<Evictee>,
    #[serde(skip_serializing_if = "Option::is_none")]
    decorated: Option<Uid>,
    etcd_stopped: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    done: Vec<Done>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    marks: BTreeSet<Mark>,
    forced_at_revision: Option<u64>,
    settled: Option<Time>,
    finding: Option<Finding>,
    /// The advice of `finding`, with its commands as data.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    advice: Vec<AdvicePart>,
    started: Time,
    started_by: String,
    entries: Vec<Entry>,
    #[serde(default, skip_serializing_if = "Terms::is_empty")]
    terms: Terms,
    #[serde(default, skip_serializing_if = "Sightings::is_empty")]
    sightings: Sightings,
}

macro_rules! journal {
    ($from:ident => $to:ident { $($rest:tt)* }) => {
        convert!($from => $to: state finished holder epoch beat holds committed backup
            earlier_backups peer_network evicting decorated etcd_stopped done marks
            forced_at_revision settled started started_by entries terms sightings; $($rest)*)
    };
}

pub fn write(journal: &Journal) -> String {
    let advice = journal
        .finding
        .iter()
        .flat_map(|finding| finding.next.parts());
    let stored = journal!(journal => StoredJournal {
        format_version: VERSION,
        plan: (&journal.plan).into(),
        finding: journal.finding.clone(),
        advice: advice.cloned().collect(),
    });
    sorted(stored).to_string()
}

/// Reads a journal of any release so far, and refuses one from a newer release.
pub fn read(json: &str) -> Result<Journal, String> {
    let unreadable = |error| format!("the journal cannot be read: {error}");
    let mut raw: Value = serde_json::from_str(json).map_err(unreadable)?;
    for (what, part, known) in [
        ("journal", &raw, VERSION),
        ("plan", &raw["plan"], stored_plan::VERSION),
    ] {
        if let Some(found) = part["formatVersion"]
            .as_u64()
            .filter(|found| *found > known.into())
        {
            return Err(format!(
                "the {what} has format version {found}, and this release knows only up to {known}; \
                 use a newer replace-node"
            ));
        }
    }
    if raw["formatVersion"] == 1 && raw["plan"].is_object() {
        v1::migrate(&mut raw).map_err(unreadable)?;
    }
    let stored: StoredJournal = serde_json::from_value(raw).map_err(unreadable)?;
    Ok(journal!(stored => Journal {
        plan: stored_plan::plan(stored.plan).ok_or("the plan's parts do not fit its job")?,
        finding: stored.finding.map(|finding| Finding { next: stored.advice.into(), ..finding }),
    }))
}
