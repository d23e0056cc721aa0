//! Reads the Secrets, nodes and BMCs that a plan needs, and hands them to `workflow`, which decides.
//! Nothing here writes.

use futures::{StreamExt, stream};

use super::iso_survey::IsoSurveys;
use super::node_survey::Reports;
use super::permissions;
use super::probes::BmcProbes;
use super::surveyor::Surveyor;
use crate::adapter::{ApiError, Cluster};
use crate::domain::bmc::sources::{self, HostSecrets, Probe};
use crate::domain::hub::records;
use crate::domain::iso::{self, stored_server};
use crate::domain::network::naming;
use crate::domain::objects::{ETCD_NAMESPACE, HOSTS_NAMESPACE, kubernetes};
use crate::domain::pacemaker;
use crate::domain::storage::{self, stateful};
use crate::domain::survey::assessment::{Assessment, Survey};
use crate::domain::survey::chain::{self, Chain};
use crate::journal::Store;
use crate::model::{
    Credentials, Fact, Finding, Host, HostName, Hub, HubHost, Job, Journal, Kind, Need, NodeName,
    Object, Plan, Request, Role, Server, Unknown, named,
};
use crate::workflow::add::{Addition, Growth};
use crate::workflow::add_from_iso::IsoAddition;
use crate::workflow::one_node::{BadRequest, NodeJob, Route};
use crate::workflow::refence;
use crate::workflow::replace::amend::{self, Amendment};
use crate::workflow::snapshot::{ForPlan, Snapshot, Wanted};
use crate::workflow::spare::Candidate;

pub struct Planner {
    pub surveyor: Surveyor,
    probes: BmcProbes,
    reports: Reports,
    isos: IsoSurveys,
}

impl Planner {
    pub async fn find(cluster: &Cluster, etcd_direct: bool) -> Result<Self, ApiError> {
        Ok(Self {
            surveyor: Surveyor::find(cluster, etcd_direct).await?,
            probes: BmcProbes::default(),
            reports: Reports::default(),
            isos: IsoSurveys::default(),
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
                    .get(Kind::Secret, self.surveyor.hosts_namespace(), name)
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

    async fn fencing_row(&self, node: &NodeName) -> Option<Server> {
        let secret = (ETCD_NAMESPACE, &*pacemaker::parse::secret_name(node));
        let row = self
            .cluster()
            .one(Kind::Secret, secret, |raw| {
                Ok(pacemaker::parse::server(node, raw))
            })
            .await;
        row.known().ok().flatten().cloned().flatten()
    }

    /// The hub gives NICs the names that the network data uses, so the row keeps those.
    async fn hub_row(
        &self,
        found: Result<(&Hub, &HubHost), Finding>,
        chain: &Chain<'_>,
    ) -> Result<Option<Server>, Finding> {
        let (hub, host) = found?;
        // A rotation that was made without the hub has left the newer login in the cluster.
        let has_login = chain
            .host
            .is_some_and(|own| own.bmc().is_some() && own.bmc() == host.host.bmc());
        let login = if has_login {
            None
        } else {
            self.cluster().hub_login(host).await?
        };
        Ok(
            records::row(hub, host, chain.name.as_str(), login).map(|row| Server {
                nic_macs: Default::default(),
                ..row
            }),
        )
    }

    /// For a workflow that powers the node's server off.
    async fn gather_with_bmcs(
        &self,
        own: NodeJob<'_>,
        chain: &Chain<'_>,
    ) -> Result<Snapshot, BadRequest> {
        let (cluster, facts, former) = (self.cluster(), &own.survey.facts, &chain.former());
        let mut snapshot = Snapshot::default();
        if own.needs_fencing_row(chain) {
            snapshot.stored_row = self.fencing_row(&chain.name).await;
        } else if let Some(found) = own.hub_host(chain).transpose() {
            match self.hub_row(found, chain).await {
                Ok(row) => snapshot.stored_row = row,
                Err(finding) => snapshot.unreadable = Some(finding),
            }
        } else if let Some(secret) = own.stored_server(chain) {
            match cluster
                .get(Kind::Secret, HOSTS_NAMESPACE, &secret.meta.name)
                .await
            {
                Ok(raw) => snapshot.stored_row = raw.and_then(|raw| stored_server::row(&raw)),
                Err(error) => snapshot.unreadable = Some(Unknown(error.to_string()).into()),
            }
        }
        let request = &*own.request_with(snapshot.stored_row.as_ref());
        let named = sources::replacement(request, chain, facts).map_err(BadRequest)?;
        match tokio::try_join!(self.old_secrets(chain), self.secrets_of(named.spare)) {
            Ok(secrets) => (snapshot.old_secrets, snapshot.spare_secrets) = secrets,
            Err(finding) => {
                return Ok(Snapshot {
                    unreadable: Some(finding),
                    ..snapshot
                });
            }
        }
        let stored_network = snapshot
            .stored_row
            .as_ref()
            .and_then(|row| row.network_data.clone());
        snapshot.old_secrets.network = snapshot.old_secrets.network.take().or(stored_network);
        let endpoints = sources::endpoints(
            request,
            former,
            named,
            (&snapshot.old_secrets, &snapshot.spare_secrets),
        );
        let node = async {
            if own.job == Job::Maintain {
                return Reports::for_maintenance(cluster, chain, facts).await;
            }
            if own.job == Job::Remove {
                return Reports::pods_only(cluster, chain, facts).await;
            }
            let addresses = naming::static_addresses(request, former, named, &snapshot.old_secrets);
            let asked = &Chain {
                node: chain.node,
                ..former.clone()
            };
            self.reports.survey(cluster, asked, facts, addresses).await
        };
        let ((old, new), node) = tokio::join!(self.probes.both(endpoints), node);
        let widened = async |probe: Option<Probe>| match probe? {
            probe if request.old.new_board => Some(self.probes.with_neighbours(probe).await),
            probe => Some(probe),
        };
        (snapshot.old_bmc, snapshot.new_bmc) = match old {
            Some(_) => (widened(old).await, new),
            None => (None, widened(new).await),
        };
        let architecture = iso::checks::architecture(
            named.row.or(sources::own_row(request, former)),
            former.node,
            facts,
        );
        let bmc = snapshot
            .new_bmc
            .as_ref()
            .map(|probe| &probe.endpoint.address)
            .filter(|_| !request.rehearses_death);
        snapshot.iso = self
            .isos
            .of(cluster, &request.new.iso, &architecture, bmc)
            .await;
        if cluster.spoke().is_some()
            && sources::names_replacement(request)
            && !matches!(&facts.hub, Fact::Present(hub) if hub.hosted.is_some())
        {
            snapshot.hub_hosts = cluster.all_hub_hosts().await;
        }
        if request.rehearses_death && node.report_of(&chain.name).is_some() {
            snapshot.sibling_reports = Some(self.reports.of_siblings(cluster, chain, facts).await);
        }
        Ok(Snapshot { node, ..snapshot })
    }

    /// For a node of a pool.
    async fn gather_in_pool(
        &self,
        own: NodeJob<'_>,
        chain: &Chain<'_>,
        asks_bmc: bool,
    ) -> Snapshot {
        let cluster = self.cluster();
        let mut snapshot = Snapshot::default();
        let bmc = async {
            if !asks_bmc {
                return Ok(());
            }
            match chain.host {
                Some(host) if host.kind() == Kind::Hardware => {
                    let row = cluster.tinkerbell_bmc(host).await;
                    snapshot.stored_row =
                        row.map_err(|error| Unknown(cluster.of_management(error).to_string()))?;
                }
                host => snapshot.old_secrets = self.secrets_of(host).await?,
            }
            let (request, none) = (
                own.request_with(snapshot.stored_row.as_ref()),
                HostSecrets::default(),
            );
            let (old, _) = sources::endpoints(
                &request,
                chain,
                Default::default(),
                (&snapshot.old_secrets, &none),
            );
            snapshot.old_bmc = self.probes.one(old).await;
            Ok(())
        };
        let drivers = async {
            match own.needs_drivers() {
                true => {
                    cluster
                        .one(Kind::CsiNode, ("", chain.name.as_str()), |raw| {
                            Ok(storage::parse::drivers(raw))
                        })
                        .await
                }
                false => Fact::Absent,
            }
        };
        let pods = async {
            match &own.survey.facts.pods {
                Fact::Unknown(_) => cluster.pods(&chain.name).await,
                known => known.clone(),
            }
        };
        let (bmc, drivers, pods) = tokio::join!(bmc, drivers, pods);
        (
            snapshot.unreadable,
            snapshot.node.drivers,
            snapshot.node.pods,
        ) = (bmc.err(), drivers, pods);
        snapshot
    }

    async fn gather(&self, own: NodeJob<'_>) -> Result<Snapshot, BadRequest> {
        match own.route()? {
            Route::Refused(_) | Route::FromSurvey(..) => Ok(Snapshot::default()),
            Route::WithBmcs(chain, _) => self.gather_with_bmcs(own, &chain).await,
            Route::InPool(chain, _) => Ok(self
                .gather_in_pool(own, &chain, own.powers_off_in_pool(&chain))
                .await),
        }
    }

    /// `None` if the plan needs nothing more.
    async fn gather_for(&self, plan: Option<&Plan>, before: Option<&Plan>) -> Option<ForPlan> {
        let Wanted {
            rebuild: namespace,
            names,
        } = Wanted::of(plan?, before);
        let mut read = ForPlan::default();
        if let Some(namespace) = namespace {
            read.rebuild = self.cluster().rebuild(namespace).await;
        }
        if let Some(names) = &names {
            read.selectors = self.cluster().selecting(names).await;
        }
        (namespace.is_some() || names.is_some()).then_some(read)
    }

    /// Plans `job` on one node, leaving out the review of permissions.
    pub async fn assess(
        &self,
        job: Job,
        request: &Request,
        survey: &Survey,
    ) -> Result<Assessment, BadRequest> {
        let delegated_to = (!self.surveyor.hands_on(job)).then_some(&self.surveyor.scope);
        let own = NodeJob {
            job,
            request,
            survey,
            delegated_to,
        };
        if !request.new.any_spare {
            return self.assess_one(own).await;
        }
        let requests = match own.with_each_spare()? {
            Ok(requests) => requests,
            Err(finding) => return Ok(Assessment::refusal(finding)),
        };
        // The best spare may have a BMC that does not answer today.
        let mut best = None;
        for request in &requests {
            let assessment = self.assess_one(NodeJob { request, ..own }).await?;
            if !assessment.blocked() {
                return Ok(assessment);
            }
            best.get_or_insert(assessment);
        }
        Ok(best.unwrap_or_default())
    }

    async fn assess_one(&self, own: NodeJob<'_>) -> Result<Assessment, BadRequest> {
        let snapshot = self.gather(own).await?;
        let first = own.assess(&snapshot)?;
        match self.gather_for(first.plan.as_ref(), None).await {
            Some(for_plan) => own.assess(&Snapshot {
                for_plan,
                ..snapshot
            }),
            None => Ok(first),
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

    pub async fn assess_iso_addition(
        &self,
        row: &Server,
        request: &Request,
        survey: &Survey,
    ) -> Assessment {
        let Some(probe) = self.probes.one(Some(sources::of_row(request, row))).await else {
            return Assessment::default();
        };
        let architecture = iso::checks::architecture(Some(row), None, &survey.facts);
        let found = &self
            .isos
            .of(
                self.cluster(),
                &request.new.iso,
                &architecture,
                Some(&row.bmc),
            )
            .await;
        IsoAddition {
            request,
            survey,
            row,
            probe: &probe,
            found,
        }
        .assess()
    }

    /// Reads the Secrets of a server that is, or is to be, a spare, and asks its BMC.
    pub async fn spare<'a>(
        &self,
        name: &'a HostName,
        request: &'a Request,
        survey: &'a Survey,
    ) -> Result<Candidate<'a>, Finding> {
        let host = named(survey.facts.hosts.all()?, name.as_str());
        let mut own = Candidate {
            name,
            row: sources::row(request, name.as_str()),
            host,
            secrets: self.secrets_of(host).await?,
            probe: None,
        };
        let endpoint = match own.described_by() {
            Some(row) => Some(sources::of_row(request, row)),
            // No login is sent for a host that is in use.
            None => host
                .filter(|host| host.is_spare() || host.claimable())
                .and_then(|host| sources::of_host(request, host, &own.secrets)),
        };
        own.probe = self.probes.one(endpoint).await;
        Ok(own)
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

    /// Proves the old server's BMC again, for an open run on Cluster API.
    pub async fn amend_fence(
        &self,
        request: &Request,
        journal: &Journal,
        staged: &Credentials,
        survey: &Survey,
    ) -> Assessment {
        let request = &refence::request(request, &journal.plan, staged);
        let own = NodeJob {
            job: journal.plan.job(),
            request,
            survey,
            delegated_to: Some(&self.surveyor.scope),
        };
        let chain = match refence::chain(journal, &survey.facts) {
            Ok(chain) => chain,
            Err(finding) => return Assessment::refusal(finding),
        };
        refence::assess(
            own,
            (journal, staged),
            &chain,
            &self
                .gather_in_pool(
                    own,
                    &chain,
                    refence::has_bmc(&journal.plan, &chain, &self.surveyor.scope),
                )
                .await,
        )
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
        let (old_bmc, new_bmc) = self.probes.both((old, new)).await;
        let planned = journal
            .plan
            .iso()
            .and_then(|iso| iso.base.as_ref())
            .filter(|_| !journal.disk_is_written());
        let iso = match journal.plan.successor().zip(planned) {
            Some((new, base)) => {
                // Only an address that is given now has to work now.
                let bmc = request.new.iso.serving.address.map(|_| &new.bmc);
                self.isos
                    .of(self.cluster(), &request.new.iso, &base.architecture, bmc)
                    .await
            }
            None => Default::default(),
        };
        let snapshot = Snapshot {
            iso,
            spare_secrets,
            old_bmc,
            new_bmc,
            ..Snapshot::default()
        };
        let assess = |snapshot: &Snapshot| {
            Amendment {
                request,
                journal,
                survey,
                staged,
                snapshot,
            }
            .assess()
        };
        let first = assess(&snapshot);
        match self
            .gather_for(first.plan.as_ref(), Some(&journal.plan))
            .await
        {
            Some(for_plan) => assess(&Snapshot {
                for_plan,
                ..snapshot
            }),
            None => first,
        }
    }
}
