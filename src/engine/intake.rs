//! Gathers what a plan is made from: the cluster, the Secrets that are needed, and the BMCs.
//! Nothing here writes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::{OptionFuture, join_all};
use secrecy::ExposeSecret;
use tokio::time::{Instant, sleep};

use crate::adapter::cluster::Cluster;
use crate::adapter::etcd::EtcdAccess;
use crate::adapter::process;
use crate::adapter::query::Query;
use crate::adapter::redfish::Bmc;
use crate::adapter::store::{Store, StoreError};
use crate::engine::node_survey::Reports;
use crate::engine::permissions;
use crate::model::facts::{Fact, Facts, Unknown};
use crate::model::finding::{Code, Finding};
use crate::model::journal::Journal;
use crate::model::names::{NodeName, nearest};
use crate::model::objects::{Host, Node, Role, Secret};
use crate::model::request::{Credentials, Job, Request};
use crate::model::rights::Need;
use crate::model::system::System;
use crate::model::target::Kind;
use crate::platform::json::Raw;
use crate::platform::kind::{ETCD_NAMESPACE, HOSTS_NAMESPACE, resource};
use crate::platform::kubernetes;
use crate::platform::openshift::{self, Profile, UserData};
use crate::workflow::amend::{self, Amendment};
use crate::workflow::chain::{self, Chain};
use crate::workflow::repair;
use crate::workflow::replace::Inputs;
use crate::workflow::sources::{self, Endpoint, HostSecrets, Probe};
use crate::workflow::survey::{Assessment, Survey};

/// A request that names something which does not exist.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadRequest(pub String);

pub fn unknown_node(name: &NodeName, nodes: &[Node]) -> BadRequest {
    let known = nearest(
        name.as_str(),
        nodes.iter().map(|node| node.meta.name.as_str()),
    );
    BadRequest(format!(
        "there is no node {name}; the nearest names are {}",
        known.join(", ")
    ))
}

pub struct Intake {
    cluster: Cluster,
    etcd: EtcdAccess,
    /// A BMC is asked once: it is slow, and a second wrong login counts towards a lock-out.
    probes: RefCell<Vec<Probe>>,
    reports: Reports,
}

fn same_endpoint(a: &Endpoint, b: &Endpoint) -> bool {
    let logins = match (&a.login, &b.login) {
        (Some(a), Some(b)) => {
            a.username == b.username && a.password.expose_secret() == b.password.expose_secret()
        }
        (a, b) => a.is_none() && b.is_none(),
    };
    a.address.endpoint() == b.address.endpoint() && a.trust == b.trust && logins
}

async fn ask(endpoint: &Endpoint) -> Result<Vec<System>, Finding> {
    let address = &endpoint.address;
    let Some(login) = endpoint.login.clone() else {
        return Err(Finding::blocker(
            Code::BmcLoginMissing,
            format!("No login is known for the BMC at {}", address.authority()),
            "Give --bmc-username with --bmc-password-file or BMC_PASSWORD; for an old server that is not reinstalled, their --old- forms",
        ));
    };
    let systems = async { Bmc::new(address, login, &endpoint.trust)?.discover().await };
    systems.await.map_err(|error| error.finding(address))
}

impl Intake {
    pub fn new(cluster: &Cluster, etcd_direct: bool) -> Self {
        let etcd = EtcdAccess::new(cluster.clone(), etcd_direct);
        Self {
            cluster: cluster.clone(),
            etcd,
            probes: RefCell::default(),
            reports: Reports::default(),
        }
    }

    pub fn etcd(&self) -> &EtcdAccess {
        &self.etcd
    }

    /// The Nodes, their hosts and Machines, and etcd.
    pub async fn outline(&self) -> Facts {
        let cluster = &self.cluster;
        let members = async {
            let nodes = cluster.nodes().await;
            let etcd = match nodes.all() {
                Ok(nodes) => self.etcd.observe(nodes).await,
                Err(unknown) => Fact::Unknown(unknown.0),
            };
            (nodes, etcd)
        };
        let ((nodes, etcd), hosts, machines, etcd_operator, etcd_pods, health_checks) = tokio::join!(
            members,
            cluster.hosts(true),
            cluster.machines(true),
            cluster.etcd_operator(),
            cluster.etcd_pods(),
            cluster.health_checks()
        );
        Facts {
            now: cluster.now(),
            nodes,
            etcd,
            hosts,
            machines,
            etcd_operator,
            etcd_pods,
            health_checks,
            ..Facts::default()
        }
    }

    /// The Secrets beside the hosts, and what those that boot a node say.
    pub(super) async fn user_data(
        &self,
    ) -> (
        Fact<Vec<Secret>>,
        BTreeMap<String, Result<UserData, String>>,
    ) {
        let cluster = &self.cluster;
        let secrets = cluster.secrets(HOSTS_NAMESPACE).await;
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

    async fn survey_once(
        &self,
        profile: &Profile,
        node: Option<&NodeName>,
    ) -> Result<Survey, StoreError> {
        let cluster = &self.cluster;
        let name = |raw: &serde_json::Value| Ok(raw.text("/metadata/name").to_string());
        let schemas = join_all([Kind::BareMetalHost, Kind::Machine].map(async |kind| {
            cluster
                .get(
                    Kind::CustomResourceDefinition,
                    "",
                    &resource(kind).crd_name(),
                )
                .await
        }));
        let store = Store(cluster.clone());
        let (
            mut facts,
            (host_secrets, user_data),
            schemas,
            sets,
            forced_wipes,
            runs,
            user,
            pods,
            more,
        ) = tokio::join!(
            self.outline(),
            self.user_data(),
            schemas,
            cluster.optional(
                Query::all(Kind::ControlPlaneMachineSet, HOSTS_NAMESPACE),
                name
            ),
            cluster.forced_wipes(),
            store.open_runs(),
            cluster.user(),
            OptionFuture::from(node.map(|node| cluster.pods(node))),
            async {
                tokio::join!(
                    cluster.machine_sets(true),
                    cluster.autoscalers(),
                    cluster.secrets(ETCD_NAMESPACE),
                    cluster.rollouts(),
                    cluster.operators(),
                    cluster.config_pools(),
                    cluster.volumes(),
                    cluster.budgets(),
                    cluster.remediation_leases(),
                )
            },
        );
        (
            facts.machine_sets,
            facts.autoscalers,
            facts.etcd_secrets,
            facts.rollouts,
            facts.operators,
            facts.config_pools,
            facts.volumes,
            facts.budgets,
            facts.remediation_leases,
        ) = more;
        (facts.host_secrets, facts.pods) = (host_secrets, pods.unwrap_or_default());
        let runs = runs?;
        Ok(Survey {
            profile: profile.clone(),
            facts,
            user,
            token: process::token(),
            user_data,
            schemas: schemas.into_iter().flatten().flatten().collect(),
            control_plane_machine_sets: sets,
            forced_wipes,
            open_runs: runs.runs.into_iter().map(|stored| stored.journal).collect(),
            damaged: runs.damaged,
        })
    }

    /// Reads the cluster, with the pods of `node`. For 40 s after a master freezes a third of
    /// all calls hang, so a survey with such gaps is made again.
    pub async fn survey(
        &self,
        profile: &Profile,
        node: Option<&NodeName>,
    ) -> Result<Survey, StoreError> {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let before = self.cluster.unanswered_calls();
            let survey = self.survey_once(profile, node).await;
            if self.cluster.unanswered_calls() == before || Instant::now() > deadline {
                return survey;
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    pub(super) async fn probe(&self, endpoint: Option<Endpoint>) -> Option<Probe> {
        let endpoint = endpoint?;
        let reusable = |known: &&Probe| {
            let same_path = known.endpoint.address.system_path() == endpoint.address.system_path();
            let refused = known
                .systems
                .as_ref()
                .is_err_and(|f| f.code == Code::BmcLoginRefused);
            same_endpoint(&known.endpoint, &endpoint) && (same_path || refused)
        };
        let known = self
            .probes
            .borrow()
            .iter()
            .find(reusable)
            .map(|known| known.systems.clone());
        let systems = match known {
            Some(systems) => systems,
            None => ask(&endpoint).await,
        };
        let probe = Probe { endpoint, systems };
        self.probes.borrow_mut().push(probe.clone());
        Some(probe)
    }

    async fn probe_both(
        &self,
        (old, new): (Option<Endpoint>, Option<Endpoint>),
    ) -> (Option<Probe>, Option<Probe>) {
        if old
            .as_ref()
            .zip(new.as_ref())
            .is_some_and(|(old, new)| same_endpoint(old, new))
        {
            return (self.probe(old).await, self.probe(new).await);
        }
        tokio::join!(self.probe(old), self.probe(new))
    }

    async fn secrets_of(&self, host: Option<&Host>) -> Result<HostSecrets, Finding> {
        let read = async |name: fn(&Host) -> &Option<String>| match host
            .and_then(|host| name(host).as_ref())
        {
            Some(name) => self.cluster.get(Kind::Secret, HOSTS_NAMESPACE, name).await,
            None => Ok(None),
        };
        let read = tokio::try_join!(
            read(|host| &host.bmc_secret),
            read(|host| &host.network_secret),
            read(|host| &host.meta_data_secret)
        );
        let (login, network, meta_data) = read.map_err(|error| Unknown(error.to_string()))?;
        Ok(HostSecrets {
            login: login.and_then(|raw| kubernetes::secret_login(&raw, "")),
            network: network.and_then(|raw| kubernetes::secret_text(&raw, "nmstate")),
            // Metal3 takes either key.
            meta_data: meta_data.and_then(|raw| {
                ["metaData", "value"]
                    .iter()
                    .find_map(|key| kubernetes::secret_text(&raw, key))
            }),
        })
    }

    async fn take_out(
        &self,
        job: Job,
        request: &Request,
        chain: &Chain<'_>,
        survey: &Survey,
    ) -> Result<Assessment, BadRequest> {
        let named = sources::replacement(request, chain, &survey.facts).map_err(BadRequest)?;
        let (old_secrets, spare_secrets) =
            match tokio::try_join!(self.secrets_of(chain.host), self.secrets_of(named.spare)) {
                Ok(secrets) => secrets,
                Err(finding) => return Ok(Assessment::refusal(finding)),
            };
        let endpoints = sources::endpoints(request, chain, named, (&old_secrets, &spare_secrets));
        let (cluster, facts) = (&self.cluster, &survey.facts);
        let node = async {
            match job {
                Job::Remove => Reports::pods_only(cluster, chain, facts).await,
                _ => {
                    let addresses = sources::static_addresses(request, chain, named, &old_secrets);
                    self.reports.survey(cluster, chain, facts, addresses).await
                }
            }
        };
        let ((old, new), node) = tokio::join!(self.probe_both(endpoints), node);
        let (old_bmc, new_bmc) = (old.as_ref(), new.as_ref());
        let inputs = Inputs {
            request,
            survey,
            chain,
            named,
            node: &node,
            old_secrets: &old_secrets,
            spare_secrets: &spare_secrets,
            old_bmc,
            new_bmc,
        };
        Ok(if job == Job::Remove {
            inputs.assess_removal()
        } else {
            inputs.assess()
        })
    }

    /// Plans `job`, leaving out the review of permissions.
    pub async fn assess(
        &self,
        job: Job,
        request: &Request,
        survey: &Survey,
    ) -> Result<Assessment, BadRequest> {
        let mut chain = match chain::resolve(&request.node, &survey.facts) {
            Ok(chain) => chain,
            Err(finding) => return Ok(Assessment::refusal(finding)),
        };
        if !chain.is_known() {
            // A manual attempt may have deleted every trace of a master, leaving only a gap.
            let nodes = survey.facts.nodes.all().unwrap_or_default();
            let gap = nodes.iter().filter(|node| node.role.runs_etcd()).count() == 2;
            let described = sources::names_replacement(request)
                || sources::row(request, request.node.as_str()).is_some();
            if !(gap && described && job == Job::Replace) {
                return Err(unknown_node(&request.node, nodes));
            }
            chain.role = Role::Master;
        }
        match job {
            Job::RepairEtcd => Ok(repair::assess(&chain, survey)),
            _ => self.take_out(job, request, &chain, survey).await,
        }
    }

    /// What `job` on `node` needs, with the `planned` needs of its plan.
    pub fn needs(job: Job, node: &NodeName, survey: &Survey, planned: &[Need]) -> Vec<Need> {
        let role = chain::resolve(node, &survey.facts).map_or(Role::Master, |chain| chain.role);
        [
            &permissions::needs(job, role, survey.profile.identity.version),
            planned,
        ]
        .concat()
    }

    pub async fn amend(
        &self,
        request: &Request,
        journal: &Journal,
        staged: &Credentials,
        survey: &Survey,
    ) -> Assessment {
        let spare = amend::spare(request, &survey.facts);
        let spare_secrets = match self.secrets_of(spare).await {
            Ok(secrets) => secrets,
            Err(finding) => return Assessment::refusal(finding),
        };
        let (old, new) = amend::endpoints(request, &journal.plan, staged);
        let new = spare
            .and_then(|spare| sources::of_host(request, spare, &spare_secrets))
            .or(new);
        let (old, new) = self.probe_both((old, new)).await;
        Amendment {
            request,
            journal,
            survey,
            staged,
            spare_secrets: &spare_secrets,
            old_bmc: old.as_ref(),
            new_bmc: new.as_ref(),
        }
        .assess()
    }
}
