//! Plans that wait for approval: the same cluster gives the same plan and the same digest, and a
//! policy says which may start with none. Nothing here writes to the cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::context::Service;
use super::plan::Purpose;
use crate::adapter::Cluster;
use crate::adapter::backup::sha256;
use crate::domain::objects::Raw;
use crate::domain::survey::assessment::{Assessment, Survey};
use crate::engine::Surveyor;
use crate::journal::stored_plan::StoredPlan;
use crate::model::{
    Code, Finding, Job, Journal, Kind, Meta, NodeName, Plan, Request, Role, Time, Uid, Unknown,
    minutes, named, pinned, sorted,
};
use crate::workflow::approved::{PASSING, approved_part};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Policy {
    /// Every plan needs approval
    #[default]
    Never,
    /// Reinstall a worker that is not Ready
    DeadWorkers,
    /// Reinstall any node that is not Ready
    DeadNodes,
}

/// When a run last ended on each node.
#[derive(Default)]
pub struct LastRuns(BTreeMap<String, Time>);

impl LastRuns {
    pub fn note(&mut self, finished: &Journal) {
        let ended = finished.last_entry();
        for name in finished.plan.names() {
            let last = self.0.entry(name.into()).or_insert(ended);
            *last = ended.max(*last);
        }
    }
}

impl Policy {
    /// Only a plain reinstall qualifies: the author has chosen nothing but the node, no data is
    /// known to be lost, and no run has ended on that node for a day.
    pub fn allows(self, plain: bool, plan: &Plan, past: &LastRuns, now: Time) -> bool {
        let in_scope = match self {
            Self::Never => false,
            Self::DeadWorkers => plan.role == Role::Worker,
            Self::DeadNodes => true,
        };

        let dead = (plan.old()).is_some_and(|old| old.node.is_some() && old.drain.is_none());
        let recent = |ended: &Time| now.since(*ended) < minutes(24 * 60);
        in_scope
            && dead
            && plain
            && plan.warnings.iter().all(|w| PASSING.contains(&w.code))
            && !past.0.get(plan.subject()).is_some_and(recent)
    }
}

pub struct Proposal {
    pub assessment: Assessment,
    /// `None` if the plan is blocked, so that there is nothing to approve.
    pub digest: Option<String>,
}

impl Proposal {
    /// How long until it is planned again.
    pub fn shelf_life(&self) -> Duration {
        let mut findings = self.assessment.findings.iter();
        match self.digest {
            // BMCs lock an account after a few wrong logins.
            _ if findings.any(|f| f.code == Code::BmcLoginRefused) => minutes(60),
            Some(_) => minutes(5),
            None => minutes(1),
        }
    }
}

impl From<Finding> for Proposal {
    fn from(finding: Finding) -> Self {
        Self {
            assessment: Assessment::refusal(finding),
            digest: None,
        }
    }
}

/// `premises` are what the approval rests on besides the plan.
pub fn digest(resource: &Uid, plan: &Plan, premises: &Value) -> String {
    let covered = sorted((resource, StoredPlan::from(&approved_part(plan)), premises)).to_string();
    sha256(covered.as_bytes()).chars().take(24).collect()
}

/// Which version of its Secret the nmstate came from. A hash of the text would let a key in it
/// be guessed.
async fn network_version(
    cluster: &Cluster,
    given: &Value,
    plan: &Plan,
    survey: &Survey,
) -> Result<String, Finding> {
    let version = |secret: &Value| secret.text("/metadata/resourceVersion").to_string();
    let old = plan.old().and_then(|old| old.host.as_ref());
    let host = pinned(survey.facts.hosts.all()?, old);
    match host.and_then(|host| Some((&host.meta.namespace, host.network_secret.as_ref()?))) {
        Some((namespace, name)) if given.is_null() => {
            let carried = cluster.get(Kind::Secret, namespace, name).await;
            Ok(version(
                &carried
                    .map_err(|error| Unknown(error.to_string()))?
                    .unwrap_or_default(),
            ))
        }
        _ => Ok(version(given)),
    }
}

/// The resource that asks for a plan, and the process that would carry it out.
pub struct Asker<'a> {
    pub resource: &'a Meta,
    /// Stands in for a plan's random token.
    pub token: String,
    pub user: String,
    /// The Secret that the request's nmstate came from, or null.
    pub network_secret: &'a Value,
    pub runs_on: &'a NodeName,
    /// The claim behind the backup folder, as NAMESPACE/NAME.
    pub backup_claim: Option<String>,
}

/// A process never fences the node that it runs on.
pub fn on_target(plan: &Plan, runs_on: &NodeName) -> Option<Finding> {
    plan.names().contains(&runs_on.as_str()).then(|| {
        Finding::blocker(
            Code::AgentOnTarget,
            format!("The leading replica runs on {runs_on}, which it will not fence."),
            "It hands over once it has no other run. Make sure that a replica runs on another node.",
        )
    })
}

const BACKUP_ADVICE: &str = "Give the agent a writable volume that is on no node's own disk.";

fn backup_on_node(asker: &Asker, plan: &Plan, survey: &Survey) -> Option<Finding> {
    let unfit = |node: &String| node == plan.subject() || node == asker.runs_on.as_str();
    let claim = asker.backup_claim.as_ref().filter(|_| plan.backs_up())?;
    let mut volumes = survey.facts.volumes.all().ok()?.iter();
    let volume = volumes.find(|v| v.claim.as_ref() == Some(claim) && v.nodes.iter().any(unfit))?;
    let evidence = format!(
        "The backup could not be kept: volume {} is a disk of {}.",
        volume.name,
        volume.nodes.join(", ")
    );
    Some(Finding::blocker(
        Code::BackupImpossible,
        evidence,
        BACKUP_ADVICE,
    ))
}

impl Service {
    pub async fn propose(&self, request: &Request, asker: Asker<'_>) -> Result<Proposal, Finding> {
        let node = &request.node;
        let unsupported = || {
            Finding::blocker(
                Code::TopologyUnsupported,
                "The agent works only on OpenShift on bare metal, and on Cluster API.",
                "Use the command line.",
            )
        };
        let is_served = |own: &Surveyor| own.hands_on(Job::Replace) || own.is_on_cluster_api();
        let mut planning = match self
            .planning(Job::Replace, Some(node), Purpose::default())
            .await
        {
            Ok(planning) if is_served(&planning.planner.surveyor) => planning,
            Ok(_) => return Err(unsupported()),
            Err(failure) => {
                return Err(match Surveyor::find(&self.cluster, false).await {
                    Ok(found) if !is_served(&found) => unsupported(),
                    Ok(_) | Err(_) => Unknown(failure.message).into(),
                });
            }
        };
        let survey = &mut planning.survey;
        (survey.token, survey.user, survey.asked) = (
            asker.token.clone(),
            asker.user.clone(),
            asker.resource.created,
        );
        planning.backup_advice = BACKUP_ADVICE;
        let mut assessment = planning.assess(request).await.map_err(|bad| {
            let evidence = format!("The request cannot be met: {bad}.");
            Finding::blocker(
                Code::RequestInvalid,
                evidence,
                "Create another NodeReplacement.",
            )
        })?;
        let (mut digested, survey) = (None, &planning.survey);
        if let Some(plan) = &assessment.plan {
            let refusals = planning.refusals(node, &assessment.needs).await;
            assessment.findings.extend(refusals);
            assessment
                .findings
                .extend(backup_on_node(&asker, plan, survey));
            let network =
                network_version(&self.cluster, asker.network_secret, plan, survey).await?;
            // An approval given during one outage must not come alive in the node's next one.
            let since = named(survey.facts.nodes.all()?, node.as_str()).map(|node| node.since);
            digested = (!assessment.blocked())
                .then(|| digest(&asker.resource.uid, plan, &json!([network, since])));
        }
        Ok(Proposal {
            assessment,
            digest: digested,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model_check::fixture::{Fixture, holder};
    use crate::model_check::setup::Setup;

    #[test]
    fn a_policy_waits_a_day_after_the_newest_run_on_that_node_alone() {
        const HOUR: i64 = 3600;
        let [master, worker] =
            [Setup::DEAD_MASTER, Setup::SET_WORKER].map(|s| Fixture::new(s).plan());
        let allows = |runs: &[(&Plan, i64)]| {
            let mut past = LastRuns::default();
            for (plan, hours_ago) in runs {
                past.note(&Journal::open(
                    (*plan).clone(),
                    holder(),
                    Time(-hours_ago * HOUR),
                ));
            }
            Policy::DeadNodes.allows(true, &master, &past, Time(0))
        };
        assert!(allows(&[(&master, 25), (&worker, 1)]));
        assert!(!allows(&[(&master, 23), (&master, 25)]));
        assert!(!allows(&[(&master, 25), (&master, 23)]));
    }
}
