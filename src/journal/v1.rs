//! Format 1: a journal as it is stored, and a plan as `-o json` prints it. A field may be added
//! with a default; none may be renamed or dropped. `fixtures/stored/v1` pins the parts inside.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{
    BackupRecord, Batch, ClusterIdentity, Done, Entry, EtcdPlan, Evictee, Finding, Group, Holder,
    Hooks, Job, Journal, Kept, Mark, New, NodeName, Old, OpenHold, OwningSet, PeerNetwork, Phase,
    Plan, Role, RunId, State, Step, Time, Uid, Waivers, Work, Workload, sorted,
};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredPlan {
    format_version: u32,
    run: RunId,
    job: Job,
    slot: String,
    cluster: ClusterIdentity,
    role: Role,
    old: Option<Old>,
    new: Option<New>,
    etcd: Option<EtcdPlan>,
    pool: Option<OwningSet>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pacemaker: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<Group>,
    #[serde(skip_serializing_if = "Option::is_none")]
    batch: Option<Batch>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kept: Option<Kept>,
    #[serde(skip_serializing_if = "Option::is_none")]
    onto: Option<NodeName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent: Option<RunId>,
    #[serde(default, skip_serializing_if = "Hooks::is_empty")]
    hooks: Hooks,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    workloads: Vec<Workload>,
    #[serde(default, skip_serializing_if = "Waivers::is_empty")]
    waivers: Waivers,
    unwell_operators: Vec<String>,
    warnings: Vec<Finding>,
    steps: Vec<Step>,
    amendment: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredJournal {
    format_version: u32,
    plan: StoredPlan,
    state: State,
    cursor: usize,
    holder: Option<Holder>,
    epoch: u64,
    beat: u64,
    holds: Vec<OpenHold>,
    committed: bool,
    backup: Option<BackupRecord>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    earlier_backups: Vec<BackupRecord>,
    #[serde(rename = "neighbour")]
    peer_network: Option<PeerNetwork>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    evicting: Vec<Evictee>,
    #[serde(skip_serializing_if = "Option::is_none")]
    decorated: Option<Uid>,
    etcd_stopped: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    done: Vec<String>,
    /// Those that `entries` do not show.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    marks: BTreeSet<Mark>,
    forced_at_revision: Option<u64>,
    settled: Option<Time>,
    finding: Option<Finding>,
    started: Time,
    started_by: String,
    entries: Vec<Entry>,
}

/// Makes one form from the other: the fields that `$from` has as they are, then the rest.
macro_rules! convert {
    (plan $from:ident => $to:ident { $($rest:tt)* }) => {
        convert!($from => $to: run slot cluster role parent hooks workloads waivers
            unwell_operators warnings steps amendment; $($rest)*)
    };
    (journal $from:ident => $to:ident { $($rest:tt)* }) => {
        convert!($from => $to: state cursor holder epoch beat holds committed backup
            earlier_backups peer_network evicting decorated etcd_stopped forced_at_revision
            settled finding started started_by entries; $($rest)*)
    };
    ($from:ident => $to:ident: $($same:ident)*; $($rest:tt)*) => {
        $to { $($same: $from.$same.clone(),)* $($rest)* }
    };
}

impl From<&Plan> for StoredPlan {
    fn from(plan: &Plan) -> Self {
        convert!(plan plan => Self {
            format_version: VERSION,
            job: plan.job(),
            old: plan.old().cloned(),
            new: plan.successor().cloned(),
            etcd: plan.etcd().cloned(),
            pool: plan.set().cloned(),
            pacemaker: plan.is_in_pair(),
            group: plan.group().cloned(),
            batch: plan.batch().cloned(),
            kept: plan.kept().cloned(),
            onto: plan.new_name().filter(|_| plan.successor().is_none()).cloned(),
        })
    }
}

fn plan(stored: StoredPlan) -> Option<Plan> {
    use Job::*;
    let (set, worker) = (stored.pool, !stored.role.runs_etcd());
    let work = match (
        stored.job,
        stored.old,
        stored.new,
        stored.etcd,
        stored.group,
        stored.batch,
    ) {
        (Replace, Some(old), Some(new), Some(etcd), None, None) if stored.pacemaker => {
            Work::ReplaceInPair { old, new, etcd }
        }
        (Replace, Some(old), Some(new), Some(etcd), None, None) => Work::ReplaceMaster {
            old,
            new,
            set,
            etcd,
        },
        (Replace, Some(old), Some(new), None, None, None) if worker => {
            Work::ReplaceWorker { old, new, set }
        }
        (Remove, Some(old), None, None, None, None) if worker => Work::RemoveWorker { old, set },
        (RepairEtcd, Some(old), None, Some(etcd), None, None) => Work::RepairEtcd { old, etcd },
        (RebuildStorage, Some(old), None, None, None, None) => Work::RebuildStorage {
            old,
            onto: stored.onto?,
        },
        (Drain, Some(old), None, None, None, None) => Work::Drain { old },
        (TakeOut, Some(old), None, Some(etcd), None, None) => Work::TakeOutMaster {
            old,
            kept: stored.kept?,
            set,
            etcd,
        },
        (TakeOut, Some(old), None, None, None, None) if worker => Work::TakeOutWorker {
            old,
            kept: stored.kept?,
            set,
        },
        (Maintain, Some(old), None, Some(etcd), None, None) => Work::MaintainMaster { old, etcd },
        (Maintain, Some(old), None, None, None, None) if worker => Work::MaintainWorker { old },
        (Replace, Some(old), None, None, Some(group), None) => Work::ReplaceInPool { old, group },
        (Remove, Some(old), None, None, Some(group), None) => Work::RemoveFromPool { old, group },
        (Add, None, None, None, Some(group), None) => Work::Add { group },
        (job, None, None, None, None, Some(batch)) if job == batch.job() => Work::Batch(batch),
        _ => return None,
    };
    Some(convert!(plan stored => Plan { work }))
}

/// Reads a plan as `-o json` prints it.
pub fn read_plan(raw: &Value) -> Option<Plan> {
    plan(
        StoredPlan::deserialize(raw)
            .ok()
            .filter(|stored| stored.format_version <= VERSION)?,
    )
}
// The sentences below are part of the format. They stay as they are, whatever is shown to people.

fn done_text(done: &Done) -> String {
    match done {
        Done::Hook(phase, node) => {
            format!(
                "call the {} hook for {}",
                phase,
                node.as_deref().unwrap_or("the run")
            )
        }
        Done::Node(node) => node.to_string(),
        Done::Made(node) => format!("made {node}"),
        Done::Maintenance => "maintenance done".into(),
        Done::Linked(volume) => format!("linked {volume}"),
        Done::DiskGone(volume) => format!("gone {volume}"),
        Done::CephHealthy(time) => format!("healthy {time}"),
    }
}

fn done(text: &str) -> Done {
    match text.splitn(6, ' ').collect::<Vec<_>>()[..] {
        ["call", "the", phase, "hook", "for", node] => Done::Hook(
            if phase == "before" {
                Phase::Before
            } else {
                Phase::After
            },
            (node != "the run").then(|| node.into()),
        ),
        ["maintenance", "done"] => Done::Maintenance,
        ["linked", volume] => Done::Linked(volume.into()),
        ["gone", volume] => Done::DiskGone(volume.into()),
        ["healthy", time] => Done::CephHealthy(Time::parse(time).unwrap_or_default()),
        ["made", node] => Done::Made(NodeName::trusted(node)),
        _ => Done::Node(NodeName::trusted(text)),
    }
}

fn marks_shown(entries: &[Entry]) -> BTreeSet<Mark> {
    let endings = [
        (" to go first", Mark::Delete),
        (" to be remediated", Mark::Remediate),
        (" from being chosen again", Mark::Quarantine),
    ];
    let shown = |(ending, mark)| {
        entries
            .iter()
            .any(|entry| entry.text.ends_with::<&str>(ending))
            .then_some(mark)
    };
    endings.into_iter().filter_map(shown).collect()
}

pub fn write(journal: &Journal) -> String {
    let stored = convert!(journal journal => StoredJournal {
        format_version: VERSION,
        plan: (&journal.plan).into(),
        done: journal.done.iter().map(done_text).collect(),
        marks: &journal.marks - &marks_shown(&journal.entries),
    });
    sorted(stored).to_string()
}

/// Reads a stored journal, and refuses one from a newer release.
pub fn read(json: &str) -> Result<Journal, String> {
    let unreadable = |error| format!("the journal cannot be read: {error}");
    let raw: Value = serde_json::from_str(json).map_err(unreadable)?;
    for (what, part) in [("journal", &raw), ("plan", &raw["plan"])] {
        if let Some(found) = part["formatVersion"]
            .as_u64()
            .filter(|found| *found > VERSION.into())
        {
            return Err(format!(
                "the {what} has format version {found}, and this release knows only {VERSION}; \
                 use a newer replace-node"
            ));
        }
    }
    let stored: StoredJournal = serde_json::from_value(raw).map_err(unreadable)?;
    Ok(convert!(journal stored => Journal {
        plan: plan(stored.plan).ok_or("the plan's parts do not fit its job")?,
        done: stored.done.iter().map(|text| done(text)).collect(),
        marks: &stored.marks | &marks_shown(&stored.entries),
    }))
}
