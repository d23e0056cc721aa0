//! The one door to planning: from a request and a survey to an assessment, reading the Secrets,
//! nodes and BMCs that it takes. Nothing here writes.

use std::borrow::Cow;

use futures::{StreamExt, stream};

use super::node_survey::Reports;
use super::permissions;
use super::probes::BmcProbes;
use super::surveyor::Surveyor;
use crate::adapter::{ApiError, Cluster};
use crate::domain::bmc::sources::{self, HostSecrets, Probe};
use crate::domain::etcd::membership;
use crate::domain::network::naming;
use crate::domain::objects::{ETCD_NAMESPACE, HOSTS_NAMESPACE, kubernetes};
use crate::domain::storage::{self, stateful};
use crate::domain::survey::assessment::{Assessment, NodeSurvey, Survey};
use crate::domain::survey::chain::{self, Chain};
use crate::domain::{ceph, pacemaker};
use crate::journal::Store;
use crate::model::{
    Credentials, Fact, Finding, Host, Job, Journal, Kind, Need, Node, NodeName, Plan, Request,
    Role, Unknown, named, nearest,
};
use crate::workflow::add::{Addition, Growth};
use crate::workflow::by_job::{Draft, Workflow, workflow};
use crate::workflow::delegate::Delegation;
use crate::workflow::replace::amend::{self, Amendment};
use crate::workflow::{Inputs, pair, rehearsal};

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

pub struct Planner {
    pub surveyor: Surveyor,
    probes: BmcProbes,
    reports: Reports,
}

impl Planner {
    pub async fn find(cluster: &Cluster, etcd_direct: bool) -> Result<Self, ApiError> {
        Ok(Self {
            surveyor: Surveyor::find(cluster, etcd_direct).await?,
            probes: BmcProbes::default(),
            reports: Reports::default(),
        })
    }

    fn cluster(&self) -> &Cluster {
        &self.surveyor.reader.cluster
    }

    async fn secrets_of(&self, host: Option<&Host>) -> Result<HostSecrets, Finding> {
        let read = async |name: fn(&Host) -> &Option<String>| match host
            .and_then(|host| name(host).as_ref())
        {
            Some(name) => {
                self.cluster()
                    .get(Kind::Secret, HOSTS_NAMESPACE, name)
                    .await
            }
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

    /// The login, network data and metaData of the node's host, or those that `take-out` has kept.
    async fn old_secrets(&self, chain: &Chain<'_>) -> Result<HostSecrets, Finding> {
        let Some(out) = chain.taken_out else {
            return self.secrets_of(chain.host).await;
        };
        let kept = Store(self.cluster().clone())
            .kept_credentials(&out.record)
            .await;
        let kept = kept.map_err(|error| Unknown(error.to_string()))?;
        Ok(HostSecrets {
            login: kept.old,
            network: kept.network,
            meta_data: kept.meta_data,
        })
    }

    /// A pair's fencing Secret stands for an inventory row, if nothing else says where the BMC is.
    async fn with_fencing_row(&self, request: &Request, chain: &Chain<'_>) -> Request {
        let mut request = request.clone();
        if sources::own_row(&request, chain).is_none()
            && chain.host.is_none_or(|host| host.bmc_address.is_none())
        {
            let secret = (ETCD_NAMESPACE, &*pacemaker::parse::secret_name(&chain.name));
            let row = self
                .cluster()
                .one(Kind::Secret, secret, |raw| {
                    Ok(pacemaker::parse::server(&chain.name, raw))
                })
                .await;
            request
                .inventory
                .extend(row.known().ok().flatten().cloned().flatten());
        }
        request
    }

    /// Plans a workflow that powers the node's server off.
    async fn with_bmcs(
        &self,
        (job, draft): (Job, Draft),
        request: &Request,
        chain: &Chain<'_>,
        survey: &Survey,
    ) -> Result<Assessment, BadRequest> {
        let (cluster, facts, former) = (self.cluster(), &survey.facts, &chain.former());
        let named = sources::replacement(request, chain, facts).map_err(BadRequest)?;
        let (old_secrets, spare_secrets) =
            match tokio::try_join!(self.old_secrets(chain), self.secrets_of(named.spare)) {
                Ok(secrets) => secrets,
                Err(finding) => return Ok(Assessment::refusal(finding)),
            };
        let endpoints = sources::endpoints(request, former, named, (&old_secrets, &spare_secrets));
        let node = async {
            if job == Job::Maintain {
                return Reports::for_maintenance(cluster, chain, facts).await;
            }
            if job == Job::Remove {
                return Reports::pods_only(cluster, chain, facts).await;
            }
            let addresses = naming::static_addresses(request, former, named, &old_secrets);
            let asked = &Chain {
                node: chain.node,
                ..former.clone()
            };
            self.reports.survey(cluster, asked, facts, addresses).await
        };
        let ((old, new), mut node) = tokio::join!(self.probes.both(endpoints), node);
        node.recall(chain);
        let widened = async |probe: Option<Probe>| match probe? {
            probe if request.new_board => Some(self.probes.with_neighbours(probe).await),
            probe => Some(probe),
        };
        let (old, new) = match old {
            Some(_) => (widened(old).await, new),
            None => (None, widened(new).await),
        };
        let inputs = Inputs {
            request,
            survey,
            chain,
            former,
            named,
            node: &node,
            old_secrets: &old_secrets,
            spare_secrets: &spare_secrets,
            old_bmc: old.as_ref(),
            new_bmc: new.as_ref(),
        };
        let planned = |inputs: Inputs| {
            let mut assessment = inputs.assess(draft);
            stateful::complete(&mut assessment, survey);
            assessment
        };
        let mut assessment = planned(inputs);
        if request.rehearses_death && node.report_of(&chain.name).is_some() {
            let reports = self.reports.of_siblings(cluster, chain, facts).await;
            let dead = planned(Inputs {
                node: &NodeSurvey {
                    reports,
                    ..node.clone()
                },
                ..inputs
            });
            rehearsal::add_blockers(&mut assessment, dead, &chain.name);
        }
        Ok(assessment)
    }

    /// Plans `job` on one node, leaving out the review of permissions.
    pub async fn assess(
        &self,
        job: Job,
        request: &Request,
        survey: &Survey,
    ) -> Result<Assessment, BadRequest> {
        let mut assessment = self.assess_node(job, request, survey).await?;
        self.check_rebuild(&mut assessment).await;
        self.check_name(&mut assessment).await;
        Ok(assessment)
    }

    async fn check_name(&self, assessment: &mut Assessment) {
        if let Some(names) = assessment.plan.as_ref().and_then(naming::given_up) {
            let found = self.cluster().selecting(&names).await;
            naming::warn_of_selectors(assessment, &found);
        }
    }

    async fn check_rebuild(&self, assessment: &mut Assessment) {
        let plan = assessment.plan.as_ref();
        if let Some(own) = plan
            .filter(|plan| plan.rebuilds_storage())
            .and_then(Plan::ceph)
        {
            let rebuild = self.cluster().rebuild(&own.namespace).await;
            ceph::checks::check_rebuild(assessment, &rebuild);
        }
    }

    async fn assess_node(
        &self,
        job: Job,
        request: &Request,
        survey: &Survey,
    ) -> Result<Assessment, BadRequest> {
        if !self.surveyor.hands_on(job) {
            let (nodes, scope) = match survey.facts.nodes.all() {
                Ok(nodes) => (nodes, &self.surveyor.scope),
                Err(unknown) => return Ok(Assessment::refusal(unknown.into())),
            };
            let node = named(nodes, request.node.as_str())
                .ok_or_else(|| unknown_node(&request.node, nodes))?;
            let mut survey = Cow::Borrowed(survey);
            if let Fact::Unknown(_) = survey.facts.pods {
                survey.to_mut().facts.pods = self.cluster().pods(&request.node).await;
            }
            let mut assessment = Delegation {
                job,
                request,
                survey: &survey,
                scope,
                node,
            }
            .assess();
            if survey
                .facts
                .volumes
                .all()
                .unwrap_or_default()
                .iter()
                .any(|volume| volume.driver().is_some())
            {
                let drivers = self
                    .cluster()
                    .one(Kind::CsiNode, ("", request.node.as_str()), |raw| {
                        Ok(storage::parse::drivers(raw))
                    })
                    .await;
                assessment.seen.drivers = assessment.keep(drivers.known()).flatten().cloned();
            }
            stateful::complete(&mut assessment, &survey);
            return Ok(assessment);
        }
        let mut chain = match chain::resolve(&request.node, &survey.facts) {
            Ok(chain) => chain,
            Err(finding) => return Ok(Assessment::refusal(finding)),
        };
        let vacancy = membership::vacancy(survey);
        if !chain.is_known() {
            if let Err(unknown) = survey.facts.taken_out.all() {
                return Ok(Assessment::refusal(unknown.into()));
            }
            let described = sources::names_replacement(request)
                || sources::row(request, request.node.as_str()).is_some();
            if !(vacancy.is_some() && described && job == Job::Replace) {
                let nodes = survey.facts.nodes.all().unwrap_or_default();
                return Err(unknown_node(&request.node, nodes));
            }
            chain.role = Role::Master;
        }
        let former = chain.former();
        if chain.role.runs_etcd() && former.node.is_none() && former.machine.is_none() {
            chain.role = vacancy.unwrap_or(chain.role);
        }
        match workflow(job, &chain, survey) {
            Some(Workflow::FromSurvey(assess)) => Ok(assess(&chain, survey)),
            Some(Workflow::WithBmcs(draft)) if pair::applies(&chain, survey) => {
                let request = self.with_fencing_row(request, &chain).await;
                self.with_bmcs((job, draft), &request, &chain, survey).await
            }
            Some(Workflow::WithBmcs(draft)) => {
                self.with_bmcs((job, draft), request, &chain, survey).await
            }
            None => Err(BadRequest(format!("{job} is not planned for one node"))),
        }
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
                self.probes.one(Some(sources::of_row(request, row))).await?,
            ))
        };
        let probed: Vec<_> = stream::iter(addition.rows(request, survey))
            .map(probe)
            .buffered(32)
            .collect()
            .await;
        let probed: Vec<_> = probed.into_iter().flatten().collect();
        let mut assessment = Growth {
            addition,
            request,
            survey,
            scope: &self.surveyor.scope,
            probed: &probed,
        }
        .assess();
        stateful::complete(&mut assessment, survey);
        assessment
    }

    /// What `job` on `node` needs, whatever its plan.
    pub async fn needs(&self, job: Job, node: &NodeName, survey: &Survey) -> Vec<Need> {
        if !self.surveyor.hands_on(job) {
            let home = self.cluster().home().await;
            return home.map_or(Vec::new(), |home| permissions::pool_needs(job, home));
        }
        let role = chain::resolve(node, &survey.facts).map_or(Role::Master, |chain| chain.role);
        permissions::needs(job, role, survey.profile.identity.version)
    }

    pub async fn amend(
        &self,
        request: &Request,
        journal: &Journal,
        staged: &Credentials,
        survey: &Survey,
    ) -> Assessment {
        let request = &amend::with_logins(request, &journal.plan);
        let (spare, row) = (
            amend::spare(request, &survey.facts),
            amend::row(request, &survey.facts),
        );
        let spare_secrets = match self.secrets_of(spare).await {
            Ok(secrets) => secrets,
            Err(finding) => return Assessment::refusal(finding),
        };
        let (old, new) = amend::endpoints(request, &journal.plan, staged);
        let new = spare
            .and_then(|spare| sources::of_host(request, spare, &spare_secrets))
            .or(row.map(|row| sources::of_row(request, row)))
            .or(new);
        let (old, new) = self.probes.both((old, new)).await;
        let mut assessment = Amendment {
            request,
            journal,
            survey,
            staged,
            spare_secrets: &spare_secrets,
            old_bmc: old.as_ref(),
            new_bmc: new.as_ref(),
        }
        .assess();
        ceph::checks::amended(&mut assessment, survey, &journal.plan);
        if assessment
            .plan
            .as_ref()
            .is_some_and(|plan| plan.new_name() != journal.plan.new_name())
        {
            self.check_name(&mut assessment).await;
        }
        if !journal.plan.rebuilds_storage() {
            self.check_rebuild(&mut assessment).await;
        }
        assessment
    }
}
