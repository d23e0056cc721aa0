//! What kind of cluster this is, and so which way a job is planned on it.

use futures::future::OptionFuture;
use futures::{StreamExt, stream};

use crate::adapter::api_error::ApiError;
use crate::adapter::cluster::Cluster;
use crate::adapter::store::{Store, StoreError};
use crate::adapter::{access, process};
use crate::engine::intake::{BadRequest, Intake, unknown_node};
use crate::engine::permissions;
use crate::model::facts::Fact;
use crate::model::finding::Finding;
use crate::model::group::Scope;
use crate::model::names::NodeName;
use crate::model::objects::named;
use crate::model::plan::ClusterIdentity;
use crate::model::request::{Job, Request};
use crate::model::rights::Need;
use crate::model::target::Kind;
use crate::platform::cluster_api;
use crate::platform::json::Raw;
use crate::platform::openshift::{self, Profile};
use crate::workflow::add::{Addition, Growth};
use crate::workflow::delegate::Delegation;
use crate::workflow::sources;
use crate::workflow::survey::{Assessment, Survey};

pub struct Site {
    pub intake: Intake,
    pub profile: Profile,
    pub scope: Scope,
    cluster: Cluster,
}

/// The profile of an OpenShift cluster, or `None` for any other.
pub async fn openshift_profile(cluster: &Cluster) -> Result<Option<Profile>, ApiError> {
    let optional = async |kind, name| {
        let mut tries = 0;
        loop {
            tries += 1;
            match cluster.get(kind, "", name).await {
                // Just after a master freezes, a third of all calls hang.
                Err(ApiError::Unavailable(_)) if tries < 3 => {}
                Err(ApiError::NotServed(_)) => return Ok(None),
                Err(ApiError::Forbidden(_)) if !cluster.serves(kind, "").await? => return Ok(None),
                read => return read,
            }
        }
    };
    let (version, infrastructure, provisioning) = tokio::join!(
        optional(Kind::ClusterVersion, "version"),
        optional(Kind::Infrastructure, "cluster"),
        optional(Kind::Provisioning, "provisioning-configuration"),
    );
    let (Some(version), Some(infrastructure)) = (version?, infrastructure?) else {
        return Ok(None);
    };
    cluster.note_openshift();
    let profile = openshift::profile(&version, &infrastructure, provisioning?.as_ref());
    let unknown = |why| ApiError::Rejected(format!("the cluster's version is unknown: {why}"));
    profile.map(Some).map_err(unknown)
}

impl Site {
    pub async fn find(cluster: &Cluster, etcd_direct: bool) -> Result<Self, ApiError> {
        let (profile, scope) = match openshift_profile(cluster).await? {
            Some(profile) if ["None", "External"].contains(&profile.platform.as_str()) => {
                (profile, Scope::Unmanaged)
            }
            Some(profile) => (profile, Scope::MachineApi),
            None => {
                let (nodes, version) = tokio::join!(cluster.nodes(), cluster.raw("/version"));
                let nodes = nodes
                    .all()
                    .map_err(|unknown| ApiError::Unavailable(unknown.0))?;
                let scope = cluster_api::scope(nodes).unwrap_or(Scope::Unmanaged);
                let name = match &scope {
                    Scope::ClusterApi { cluster, .. } => cluster.clone(),
                    Scope::Unmanaged | Scope::MachineApi => "cluster".into(),
                };
                let version = version?
                    .text("/gitVersion")
                    .trim_start_matches('v')
                    .parse()
                    .map_err(ApiError::Rejected)?;
                let identity = ClusterIdentity {
                    id: cluster.server().into(),
                    name,
                    version,
                };
                (
                    Profile {
                        identity,
                        platform: String::new(),
                        topology: String::new(),
                        upgrading: false,
                        provisioning_network: None,
                    },
                    scope,
                )
            }
        };
        Ok(Self {
            intake: Intake::new(cluster, etcd_direct),
            profile,
            scope,
            cluster: cluster.clone(),
        })
    }

    /// Without OpenShift or Cluster API, a node can only be drained.
    pub fn serves(&self, job: Job) -> bool {
        self.profile.identity.version.is_openshift()
            || job == Job::Drain
            || (self.scope != Scope::Unmanaged && job != Job::RepairEtcd)
    }

    /// Whether we fence and install by ourselves, as opposed to steering a pool's controller.
    fn hands_on(&self, job: Job) -> bool {
        let metal = ["BareMetal", "None", "External"].contains(&self.profile.platform.as_str());
        match job {
            // A hosted cluster's Machines are elsewhere, which that way of planning explains.
            Job::Replace | Job::Remove => metal || self.profile.topology == "External",
            Job::RepairEtcd => true,
            Job::Add | Job::Recycle | Job::Drain => false,
        }
    }

    pub async fn survey(&self, job: Job, node: Option<&NodeName>) -> Result<Survey, StoreError> {
        if self.hands_on(job) {
            return self.intake.survey(&self.profile, node).await;
        }
        let (cluster, store) = (&self.cluster, Store(self.cluster.clone()));
        let user_data =
            OptionFuture::from((self.scope == Scope::MachineApi).then(|| self.intake.user_data()));
        let pods = OptionFuture::from(node.map(|node| cluster.pods(node)));
        let (mut facts, runs, user, user_data, pods, budgets, volumes) = tokio::join!(
            cluster.estate(&self.scope),
            store.open_runs(),
            cluster.user(),
            user_data,
            pods,
            OptionFuture::from((job != Job::Add).then(|| cluster.budgets())),
            OptionFuture::from(
                matches!(job, Job::Replace | Job::Remove).then(|| cluster.volumes())
            ),
        );
        (facts.pods, facts.budgets) = (pods.unwrap_or_default(), budgets.unwrap_or_default());
        facts.volumes = volumes.unwrap_or_default();
        let runs = runs?;
        Ok(Survey {
            profile: self.profile.clone(),
            facts,
            user,
            token: process::token(),
            user_data: user_data
                .map(|(_, user_data)| user_data)
                .unwrap_or_default(),
            schemas: Vec::new(),
            control_plane_machine_sets: Fact::default(),
            forced_wipes: Fact::default(),
            open_runs: runs.runs.into_iter().map(|stored| stored.journal).collect(),
            damaged: runs.damaged,
        })
    }

    /// Plans a job on one node.
    pub async fn assess(
        &self,
        job: Job,
        request: &Request,
        survey: &Survey,
    ) -> Result<Assessment, BadRequest> {
        if self.hands_on(job) {
            return self.intake.assess(job, request, survey).await;
        }
        let nodes = match survey.facts.nodes.all() {
            Ok(nodes) => nodes,
            Err(unknown) => return Ok(Assessment::refusal(unknown.into())),
        };
        let node = named(nodes, request.node.as_str())
            .ok_or_else(|| unknown_node(&request.node, nodes))?;
        Ok(Delegation {
            job,
            request,
            survey,
            scope: &self.scope,
            node,
        }
        .assess())
    }

    pub async fn assess_addition(
        &self,
        addition: &Addition,
        request: &Request,
        survey: &Survey,
    ) -> Assessment {
        let probe = async |row| {
            Some((
                row,
                self.intake
                    .probe(Some(sources::of_row(request, row)))
                    .await?,
            ))
        };
        let probed: Vec<_> = stream::iter(addition.rows(request, survey))
            .map(probe)
            .buffered(32)
            .collect()
            .await;
        let probed: Vec<_> = probed.into_iter().flatten().collect();
        Growth {
            addition,
            request,
            survey,
            scope: &self.scope,
            probed: &probed,
        }
        .assess()
    }

    /// The permissions that `job` lacks in this cluster, if any. `planned` are its plan's own needs.
    pub async fn missing_permissions(
        &self,
        job: Job,
        node: &NodeName,
        survey: &Survey,
        planned: &[Need],
    ) -> Option<Finding> {
        let needs = match self.hands_on(job) {
            true => Intake::needs(job, node, survey, planned),
            false => [
                &permissions::pool_needs(job, self.cluster.home().await.ok()?),
                planned,
            ]
            .concat(),
        };
        access::check(&self.cluster, &needs).await
    }
}
