//! Plans a resource's request so that the same cluster gives the same plan, and digests it.
//! Nothing here writes to the cluster.

use std::path::PathBuf;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest as sha256};
use serde_json::{Value, json};

use crate::adapter::access;
use crate::adapter::api_error::ApiError;
use crate::adapter::backup::check_writable;
use crate::adapter::cluster::Cluster;
use crate::agent::Agent;
use crate::agent::request::{Secrets, invalid, request};
use crate::agent::resource::Replacement;
use crate::engine::intake::Intake;
use crate::model::facts::Unknown;
use crate::model::finding::{Code, Finding};
use crate::model::names::{NodeName, RunId};
use crate::model::objects::{named, pinned};
use crate::model::plan::{Fence, Plan, Step};
use crate::model::request::Job;
use crate::model::target::Kind;
use crate::platform::json::Raw;
use crate::platform::kind::HOSTS_NAMESPACE;
use crate::platform::openshift::{self, Profile};
use crate::platform::remediation::{self, Subject};
use crate::workflow::survey::{Assessment, Survey};

pub struct Proposal {
    pub assessment: Assessment,
    /// `None` if the plan is blocked, so that there is nothing to approve.
    pub digest: Option<String>,
}

impl From<Finding> for Proposal {
    fn from(finding: Finding) -> Self {
        Self {
            assessment: Assessment::refusal(finding),
            digest: None,
        }
    }
}

fn unknown(error: impl ToString) -> Finding {
    Unknown(error.to_string()).into()
}

/// The resource's node. Once found it stays, as a health check's Machine will not.
pub async fn node(cluster: &Cluster, resource: &Replacement) -> Result<NodeName, Finding> {
    let name = match (
        &resource.status.node_name,
        remediation::subject(&resource.meta),
    ) {
        (Some(known), _) => known.clone(),
        _ if !resource.by_health_check() => resource.spec.node_name.clone(),
        (None, Subject::Node(name)) => name.into(),
        (None, Subject::Machine(name)) => {
            let machine = cluster.get(Kind::Machine, HOSTS_NAMESPACE, name).await;
            let node = machine
                .map_err(unknown)?
                .as_ref()
                .and_then(remediation::node_of);
            node.ok_or_else(|| invalid("nodeName", format!("Machine {name} has no node")))?
        }
    };
    name.parse().map_err(|why| invalid("nodeName", why))
}

/// Covers what would be done, and what the approver was warned of. Which operators are unwell,
/// and how an error was worded, change by the minute around a dead node, and are left out.
/// `premises` are what the approval rests on besides the plan.
pub fn digest(resource: &Replacement, plan: &Plan, premises: &Value) -> String {
    let mut plan = plan.clone();
    plan.unwell_operators.clear();
    plan.warnings
        .retain(|w| !matches!(w.code, Code::OperatorUnwell | Code::DrainBlocked));
    // It is only a record, and lists virtual addresses that move.
    plan.old.iter_mut().for_each(|old| old.network = None);
    for warning in &mut plan.warnings {
        warning.next.clear();
        if !matches!(
            warning.code,
            Code::LocalVolumes | Code::OdfOsds | Code::DataLoss
        ) {
            warning.evidence.clear();
        }
    }
    if let Some(Fence::Attested { why, .. }) = plan.old.as_mut().map(|old| &mut old.fence) {
        why.clear();
    }
    let covered = json!([resource.meta.uid, plan, premises]).to_string();
    let hash = sha256(&SHA256, covered.as_bytes());
    (hash
        .as_ref()
        .iter()
        .take(12)
        .map(|byte| format!("{byte:02x}")))
    .collect()
}

async fn profile(cluster: &Cluster) -> Result<Profile, Finding> {
    let read = async |kind, name| match cluster.get(kind, "", name).await {
        Err(ApiError::NotServed(_)) => Ok(None),
        read => read.map_err(unknown),
    };
    let (Some(version), Some(infrastructure), provisioning) = tokio::try_join!(
        read(Kind::ClusterVersion, "version"),
        read(Kind::Infrastructure, "cluster"),
        read(Kind::Provisioning, "provisioning-configuration"),
    )?
    else {
        return Err(Finding::blocker(
            Code::TopologyUnsupported,
            "The agent works only on OpenShift, and this cluster has no ClusterVersion.",
            "Use the command line.",
        ));
    };
    openshift::profile(&version, &infrastructure, provisioning.as_ref()).map_err(unknown)
}

/// The planner stamps its run ID with the time, which its checks need to be the real one.
fn renamed(plan: &Plan, run: &RunId) -> Result<Plan, Finding> {
    let text = json!(plan)
        .to_string()
        .replace(plan.run.as_str(), run.as_str());
    serde_json::from_str(&text).map_err(|error| {
        let evidence = format!("The plan cannot be stored: {error}.");
        Finding::blocker(Code::PlanInvalid, evidence, "Use the command line.")
    })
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
    let old = plan.old.as_ref().and_then(|old| old.host.as_ref());
    let host = pinned(survey.facts.hosts.all()?, old);
    match host.and_then(|host| host.network_secret.as_ref()) {
        Some(name) if given.is_null() => {
            let carried = cluster.get(Kind::Secret, HOSTS_NAMESPACE, name).await;
            Ok(version(&carried.map_err(unknown)?.unwrap_or_default()))
        }
        _ => Ok(version(given)),
    }
}

/// A network volume may hang while a node is dead, and the leases must be renewed meanwhile.
async fn writable(folder: PathBuf) -> Result<(), String> {
    let tried = tokio::task::spawn_blocking(move || check_writable(&folder));
    match tokio::time::timeout(Duration::from_secs(20), tried).await {
        Ok(Ok(result)) => result,
        Ok(Err(_)) | Err(_) => Err("its volume does not answer".into()),
    }
}

impl Agent {
    async fn backup_obstacle(&self, plan: &Plan, survey: &Survey) -> Option<Finding> {
        if !plan.steps.contains(&Step::Backup) {
            return None;
        }
        let settings = &self.settings;
        let claim = (settings.backup_claim.as_ref()).map(|c| format!("{}/{c}", settings.namespace));
        let mut volumes = survey.facts.volumes.all().unwrap_or_default().iter();
        let unfit = |node: &String| node == plan.subject() || node == settings.node.as_str();
        let local =
            volumes.find(|v| claim.is_some() && v.claim == claim && v.nodes.iter().any(unfit));
        let why = match local {
            Some(volume) => format!(
                "volume {} is a disk of {}",
                volume.name,
                volume.nodes.join(", ")
            ),
            None => writable(settings.run.backup_dir.clone()).await.err()?,
        };
        Some(Finding::blocker(
            Code::BackupImpossible,
            format!("The backup could not be kept: {why}."),
            "Give the agent a writable volume that is on no node's own disk.",
        ))
    }

    async fn assess(&self, resource: &Replacement, node: &NodeName) -> Result<Proposal, Finding> {
        let cluster = self.cluster();
        let secrets = Secrets::read(cluster, resource).await?;
        let request = request(&resource.spec, node, &secrets)?;
        let intake = Intake::new(cluster, self.settings.run.etcd_direct);
        let survey = intake.survey(&profile(cluster).await?, Some(node)).await;
        let mut survey = survey.map_err(unknown)?;
        survey.token = resource.token();
        survey.user = format!("NodeReplacement {}", resource.key());
        let assessed = intake.assess(Job::Replace, &request, &survey).await;
        let mut assessment = assessed.map_err(|bad| {
            let evidence = format!("The request cannot be met: {bad}.");
            Finding::blocker(
                Code::RequestInvalid,
                evidence,
                "Create another NodeReplacement.",
            )
        })?;
        let Some(plan) = &assessment.plan else {
            return Ok(Proposal {
                assessment,
                digest: None,
            });
        };
        let plan = renamed(plan, &resource.run_id(node))?;
        let mut needs = Intake::needs(Job::Replace, node, &survey, &assessment.needs);
        needs.retain(|need| need.subresource != "portforward");
        assessment
            .findings
            .extend(access::check(cluster, &needs).await);
        assessment
            .findings
            .extend(self.backup_obstacle(&plan, &survey).await);
        let network = network_version(cluster, &secrets.network, &plan, &survey).await?;
        // An approval given during one outage must not come alive in the node's next one.
        let since = named(survey.facts.nodes.all()?, node.as_str()).map(|node| node.since);
        let premises = json!([network, since]);
        let digest = (!assessment.blocked()).then(|| digest(resource, &plan, &premises));
        assessment.plan = Some(plan);
        Ok(Proposal { assessment, digest })
    }

    pub(super) async fn propose(&self, resource: &Replacement, node: &NodeName) -> Proposal {
        self.assess(resource, node)
            .await
            .unwrap_or_else(Proposal::from)
    }
}
