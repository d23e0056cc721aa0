//! A plan as it is stored, and as `-o json` prints it. A field may be added with a default; none may
//! be renamed or dropped. `fixtures/stored` pins the parts inside.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{
    Batch, Choices, ClusterIdentity, Departure, EtcdPlan, Finding, Group, Hooks, HostedPlan,
    Installer, Job, Kept, Membership, New, NodeName, Old, OwningSet, Plan, PlannedStep, Pooling,
    Role, RunId, Step, Steps, Waivers, Workload,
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
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    external_etcd: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<Group>,
    #[serde(skip_serializing_if = "Option::is_none")]
    batch: Option<Batch>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kept: Option<Kept>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hosted: Option<HostedPlan>,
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
                    external_etcd: *plan.membership() == Membership::External,
                    group: plan.group().cloned(),
                    batch: plan.batch().cloned(),
                    kept: plan.kept().cloned(),
                    hosted: plan.hosted().cloned(),
                    onto: plan.new_name().filter(|_| plan.successor().is_none()).cloned(),
                )
    }
}

pub(super) fn plan(mut stored: StoredPlan) -> Option<Plan> {
    let (set, group) = (stored.pool, stored.group.map(Box::new));
    let departure = match (stored.old, stored.batch, stored.job) {
        (None, None, _) => Departure::Nobody,
        (None, Some(batch), _) => Departure::EachInTurn(batch),
        (Some(old), None, _) if group.is_some() => Departure::ByPool(old),
        (Some(old), None, Job::Replace | Job::Remove) => Departure::Deleted(old),
        (Some(old), None, Job::TakeOut) => Departure::TakenOut(old, stored.kept?.into()),
        (Some(old), None, Job::Maintain) => Departure::ShutDown(old),
        (Some(old), None, Job::RepairEtcd) => Departure::MemberOnly(old),
        (Some(old), None, Job::Drain) => Departure::Drained(old),
        (Some(old), None, Job::RebuildStorage) => Departure::Earlier(old),
        (Some(_), None, Job::Add | Job::Recycle) | (Some(_), Some(_), _) => return None,
    };
    let choices = Choices {
        departure,
        installer: match (stored.new, stored.onto) {
            (Some(new), _) => Installer::of(new, set.as_ref()),
            (None, Some(onto)) => Installer::Earlier(onto),
            (None, None) if let Some(hosted) = stored.hosted => Installer::NodePool(hosted.into()),
            (None, None) if group.is_some() && stored.job != Job::Remove => Installer::Pool,
            (None, None) => Installer::Nobody,
        },
        pooling: group.map_or(set.into(), Pooling::Controller),
        membership: match stored.etcd {
            Some(etcd) if stored.pacemaker => Membership::Pacemaker(etcd),
            Some(etcd) if stored.cluster.version.is_openshift() => Membership::Operator(etcd),
            Some(etcd) => Membership::Kubeadm(etcd),
            None if stored.external_etcd => Membership::External,
            None => Membership::Untouched,
        },
    };
    let work = choices.checked(stored.role).ok()?;
    let planned = |(step, before)| PlannedStep {
        step,
        after: stored.after.remove(&step).unwrap_or(before),
    };
    let steps = Steps::checked(chained(&stored.steps).map(planned).collect())?;
    let plan = convert!(stored => Plan: run slot cluster role parent hooks workloads waivers unwell_operators warnings amendment; work, steps);
    (plan.job() == stored.job).then_some(plan)
}

/// Reads a plan as `-o json` prints it.
pub fn read_plan(raw: &Value) -> Option<Plan> {
    plan(
        StoredPlan::deserialize(raw)
            .ok()
            .filter(|stored| stored.format_version <= VERSION)?,
    )
}
