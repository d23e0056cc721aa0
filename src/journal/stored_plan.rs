//! A plan as it is stored, and as `-o json` prints it. A field may be added with a default; none may
//! be renamed or dropped. `fixtures/stored` pins the parts inside.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{
    Batch, ClusterIdentity, EtcdPlan, Finding, Group, Hooks, Job, Kept, New, NodeName, Old,
    OwningSet, Plan, PlannedStep, Role, RunId, Step, Steps, Waivers, Work, Workload,
};

pub(super) const VERSION: u32 = 1;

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
    /// A step that is not listed here needs the one before it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    after: BTreeMap<Step, Vec<Step>>,
    amendment: u32,
}

/// Each step with the one that is listed before it.
fn chained(steps: &[Step]) -> impl Iterator<Item = (Step, Vec<Step>)> {
    let before = std::iter::once(None).chain(steps.iter().copied().map(Some));
    steps.iter().copied().zip(before.map(Vec::from_iter))
}

impl From<&Plan> for StoredPlan {
    fn from(plan: &Plan) -> Self {
        let steps = Vec::from_iter(plan.steps.iter());
        let unchained = plan
            .steps
            .planned()
            .iter()
            .zip(chained(&steps))
            .filter(|(own, (_, before))| own.after != *before);
        convert!(plan => Self: run slot cluster role parent hooks workloads waivers unwell_operators warnings amendment;
        after: unchained.map(|(own, _)| (own.step, own.after.clone())).collect(),
        steps,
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
                )
    }
}

pub(super) fn plan(mut stored: StoredPlan) -> Option<Plan> {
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
    let planned = |(step, before)| PlannedStep {
        step,
        after: stored.after.remove(&step).unwrap_or(before),
    };
    let steps = Steps::checked(chained(&stored.steps).map(planned).collect())?;
    Some(
        convert!(stored => Plan: run slot cluster role parent hooks workloads waivers unwell_operators warnings amendment; work, steps),
    )
}

/// Reads a plan as `-o json` prints it.
pub fn read_plan(raw: &Value) -> Option<Plan> {
    plan(
        StoredPlan::deserialize(raw)
            .ok()
            .filter(|stored| stored.format_version <= VERSION)?,
    )
}
