//! Finds what kind of cluster this is, and reads what a plan is made from. Nothing here writes.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures::future::{OptionFuture, join_all};
use tokio::time::sleep;

use super::reader::{Focus, OUTLINE, Reader};
use crate::adapter::{ApiError, Cluster, Query, process, retry};
use crate::domain::ceph::lost_osds;
use crate::domain::objects::openshift::{self, Profile, UserData};
use crate::domain::objects::{HOSTS_NAMESPACE, Raw, provisioning, resource};
use crate::domain::storage::guards::has_longhorn;
use crate::domain::survey::assessment::Survey;
use crate::journal::{Store, StoreError};
use crate::model::{ClusterIdentity, Fact, Facts, Job, Kind, NodeName, Read, Reads, Scope, Secret};

pub struct Surveyor {
    pub reader: Reader,
    pub profile: Profile,
    pub scope: Scope,
}

/// The profile of an OpenShift cluster, or `None` for any other.
pub async fn openshift_profile(cluster: &Cluster) -> Result<Option<Profile>, ApiError> {
    let optional = async |kind, name| {
        let get = async || cluster.get(kind, "", name).await;
        match retry(Duration::ZERO, ApiError::is_outage, &drop, get).await {
            Err(ApiError::NotServed(_)) => Ok(None),
            Err(ApiError::Forbidden(_)) if !cluster.serves(kind, "").await? => Ok(None),
            read => read,
        }
    };
    let (version, infrastructure, provisioning) = tokio::join!(
        optional(Kind::ClusterVersion, "version"),
        optional(Kind::Infrastructure, "cluster"),
        optional(Kind::Provisioning, provisioning::NAME),
    );
    let (Some(version), Some(infrastructure)) = (version?, infrastructure?) else {
        return Ok(None);
    };
    if infrastructure.text("/status/controlPlaneTopology") != "External" {
        cluster.note_openshift();
    }
    let profile = openshift::profile(&version, &infrastructure, provisioning?.as_ref());
    let unknown = |why| ApiError::Rejected(format!("the cluster's version is unknown: {why}"));
    profile.map(Some).map_err(unknown)
}

impl Surveyor {
    pub async fn find(cluster: &Cluster, etcd_direct: bool) -> Result<Self, ApiError> {
        let (profile, scope) = match openshift_profile(cluster).await? {
            Some(profile) if ["None", "External"].contains(&profile.platform.as_str()) => {
                (profile, Scope::Unmanaged)
            }
            Some(profile) => (profile, Scope::MachineApi),
            None => {
                let (scope, version) =
                    tokio::try_join!(cluster.plain_scope(), cluster.raw("/version"))?;
                let name = match &scope {
                    Scope::ClusterApi { cluster, .. } => cluster.clone(),
                    Scope::Unmanaged | Scope::MachineApi => "cluster".into(),
                };
                let version = version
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
                        missing_capabilities: Vec::new(),
                    },
                    scope,
                )
            }
        };
        Ok(Self {
            reader: Reader::new(cluster, etcd_direct, Some(&scope)),
            profile,
            scope,
        })
    }

    pub fn is_on_cluster_api(&self) -> bool {
        self.scope.cluster_api_namespace().is_some()
    }

    /// The namespace of the cluster's hosts and their Secrets.
    pub fn hosts_namespace(&self) -> &str {
        self.scope
            .cluster_api_namespace()
            .unwrap_or(HOSTS_NAMESPACE)
    }

    async fn read(&self, wanted: Reads) -> Facts {
        let (mut facts, scope) = (
            Facts::default(),
            Some(&self.scope).filter(|_| self.is_on_cluster_api()),
        );
        self.reader
            .read(
                &mut facts,
                &wanted,
                &Focus {
                    scope,
                    ..Focus::default()
                },
            )
            .await;
        facts
    }

    /// The Nodes, their hosts and Machines, and etcd.
    pub async fn outline(&self) -> Facts {
        self.read(OUTLINE.into()).await
    }

    pub async fn pools_and_nodes(&self) -> Facts {
        self.read([Read::Nodes, Read::Hosts, Read::Machines, Read::Pools].into())
            .await
    }

    /// Without OpenShift or Cluster API, a node can only be drained.
    pub fn serves(&self, job: Job) -> bool {
        self.profile.identity.version.is_openshift()
            || match job {
                Job::Drain => true,
                Job::Replace | Job::Remove | Job::Add | Job::Recycle | Job::Maintain => {
                    self.is_on_cluster_api()
                }
                Job::RebuildStorage | Job::RepairEtcd | Job::TakeOut => false,
            }
    }

    /// Whether we work on the hosts of an OpenShift cluster by ourselves, as opposed to steering a
    /// pool's controller.
    pub fn hands_on(&self, job: Job) -> bool {
        let metal = self.profile.is_on_bare_metal();
        match job {
            // A hosted cluster's Machines are elsewhere, which that way of planning explains.
            Job::Replace | Job::Remove => metal || self.profile.topology == "External",
            Job::RebuildStorage | Job::RepairEtcd | Job::TakeOut | Job::Maintain => {
                !self.is_on_cluster_api()
            }
            Job::Add | Job::Recycle | Job::Drain => false,
        }
    }

    /// The Secrets beside the hosts, and what those that boot a node say.
    async fn user_data(
        &self,
    ) -> (
        Fact<Vec<Secret>>,
        BTreeMap<String, Result<UserData, String>>,
    ) {
        let cluster = &self.reader.cluster;
        let secrets = cluster
            .secrets(Query::all(Kind::Secret, HOSTS_NAMESPACE))
            .await;
        let names = secrets
            .all()
            .unwrap_or_default()
            .iter()
            .map(|s| s.meta.name.clone());
        let user_data = join_all(names.filter(|name| name.contains("user-data")).map(
            async |name| {
                let read = cluster
                    .get(Kind::Secret, HOSTS_NAMESPACE, &name)
                    .await
                    .map_err(|e| e.to_string());
                (
                    name,
                    read.and_then(|raw| openshift::user_data(&raw.unwrap_or_default())),
                )
            },
        ));
        let user_data = user_data.await.into_iter().collect();
        (secrets, user_data)
    }

    async fn survey_once(&self, job: Job, node: Option<&NodeName>) -> Result<Survey, StoreError> {
        use Read::*;
        let (cluster, hands_on) = (&self.reader.cluster, self.hands_on(job));
        let mut wanted = Reads::from([Nodes, Hosts, Machines, Pools, Autoscalers, TakenOut]);
        let mut focus = Focus {
            node: node.cloned().unwrap_or_default(),
            ..Focus::default()
        };
        wanted.extend(node.map(|_| Pods));
        wanted.extend((job != Job::Add).then_some(Budgets));
        wanted.extend(
            [Ceph, VirtualMachines]
                .into_iter()
                .filter(|_| !matches!(job, Job::Add | Job::RepairEtcd)),
        );
        wanted.extend((!matches!(job, Job::Add | Job::Drain)).then_some(Volumes));
        if hands_on {
            wanted.extend(OUTLINE);
            wanted.extend((job == Job::Replace).then_some(Tunings));
            wanted.extend(self.profile.is_pair().then_some(Pacemaker));
            wanted.extend([
                EtcdSecrets,
                Rollouts,
                Operators,
                ConfigPools,
                RemediationLeases,
                Hub,
            ]);
        } else {
            (focus.scope, focus.relied_on) = (Some(&self.scope), [Machines, Pools].into());
            if self.is_on_cluster_api() && matches!(job, Job::Replace | Job::Remove | Job::Maintain)
            {
                wanted.insert(RemediationLeases);
                wanted.extend([Etcd, EtcdPods].into_iter().filter(|_| job != Job::Remove));
            }
        }
        let installing = async {
            let schemas = join_all([Kind::BareMetalHost, Kind::Machine].map(async |kind| {
                cluster
                    .get(
                        Kind::CustomResourceDefinition,
                        "",
                        &resource(kind).crd_name(),
                    )
                    .await
            }));
            let sets = Query::all(Kind::ControlPlaneMachineSet, HOSTS_NAMESPACE);
            tokio::join!(
                schemas,
                cluster.every(sets, true, |raw| Ok(raw.meta().name)),
                cluster.forced_wipes(),
                cluster.name_at_hub()
            )
        };
        let (mut facts, store) = (Facts::default(), Store(cluster.clone()));
        let drain_rules = async {
            match &self.scope {
                Scope::ClusterApi { namespace, .. } if job != Job::Add => {
                    let rules = Query::all(Kind::MachineDrainRule, namespace);
                    cluster.every(rules, true, |raw| Ok(raw.meta().name)).await
                }
                _ => Fact::Absent,
            }
        };
        let ((), runs, user, drain_rules, user_data, installing) = tokio::join!(
            self.reader.read(&mut facts, &wanted, &focus),
            store.operations(),
            cluster.user(),
            drain_rules,
            OptionFuture::from(
                (hands_on || self.scope == Scope::MachineApi).then(|| self.user_data())
            ),
            OptionFuture::from(hands_on.then_some(installing)),
        );
        let (runs, (host_secrets, user_data)) = (runs?, user_data.unwrap_or_default());
        let (schemas, control_plane_machine_sets, forced_wipes, hub) =
            installing.unwrap_or_default();
        if let Fact::Present(hub) = &mut facts.hub {
            cluster.add_repositories(hub).await;
        }
        if has_longhorn(&facts) {
            facts.replicas = cluster.replicas().await;
        }
        let unrebuilt = match lost_osds::may_exist(&facts) {
            true => {
                store
                    .finished_runs(|run| (!lost_osds::osds(&run, &facts).is_empty()).then_some(run))
                    .await?
                    .runs
            }
            false => Vec::new(),
        };
        Ok(Survey {
            unrebuilt,
            profile: self.profile.clone(),
            asked: facts.now,
            facts: Facts {
                host_secrets,
                ..facts
            },
            user,
            token: process::token(),
            user_data,
            schemas: schemas.into_iter().flatten().flatten().collect(),
            control_plane_machine_sets,
            forced_wipes,
            hub,
            drain_rules,
            open: runs,
        })
    }

    /// Reads the cluster, with the pods of `node`. For 40 s after a master freezes a third of
    /// all calls hang, so a survey with such gaps is made again.
    pub async fn survey(&self, job: Job, node: Option<&NodeName>) -> Result<Survey, StoreError> {
        let (cluster, started) = (&self.reader.cluster, Instant::now());
        loop {
            let before = cluster.unanswered_calls();
            let survey = self.survey_once(job, node).await;
            if cluster.unanswered_calls() == before || started.elapsed() > Duration::from_secs(60) {
                return survey;
            }
            sleep(Duration::from_secs(1)).await;
        }
    }
}
