//! Reads the facts that the current step needs.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::OptionFuture;

use crate::adapter::cluster::Cluster;
use crate::adapter::etcd::EtcdAccess;
use crate::adapter::pools;
use crate::adapter::process::Moment;
use crate::adapter::query::Query;
use crate::adapter::read::pods_on;
use crate::adapter::redfish::{Bmc, BmcError};
use crate::engine::tick::Goal;
use crate::model::facts::{Fact, Facts};
use crate::model::finding::Finding;
use crate::model::group::Scope;
use crate::model::journal::Journal;
use crate::model::plan::{Plan, ProvedServer, Step};
use crate::model::request::Job;
use crate::model::situation::Situation;
use crate::model::system::{Power, SystemStatus};
use crate::model::target::Kind;
use crate::platform::kind::{ETCD_NAMESPACE, HOSTS_NAMESPACE};
use crate::safety::storage::needs_volumes;

/// What is worth waking up for.
pub fn watched(plan: &Plan) -> Vec<Query> {
    let mut queries = match plan.scope() {
        None => watched_by_hand(plan),
        Some(scope) if plan.batch.is_none() => pools::watched(scope),
        Some(_) => Vec::new(),
    };
    queries.extend(plan.old.iter().map(|old| pods_on(&old.name)));
    let workloads: BTreeSet<_> = plan
        .workloads
        .iter()
        .map(|w| (w.target.kind, &w.target.namespace))
        .collect();
    // Beyond these, polling does.
    queries.extend(
        workloads
            .into_iter()
            .take(16)
            .map(|(kind, namespace)| Query::all(kind, namespace)),
    );
    queries
}

fn watched_by_hand(plan: &Plan) -> Vec<Query> {
    let mut kinds = vec![
        Kind::Node,
        Kind::CertificateSigningRequest,
        Kind::ClusterOperator,
    ];
    if plan.etcd.is_some() {
        kinds.extend([
            Kind::Etcd,
            Kind::KubeAPIServer,
            Kind::KubeControllerManager,
            Kind::KubeScheduler,
        ]);
    }
    let beside_hosts = [Kind::BareMetalHost, Kind::Machine, Kind::Secret];
    (kinds.into_iter().map(|kind| Query::all(kind, "")))
        .chain(beside_hosts.map(|kind| Query::all(kind, HOSTS_NAMESPACE)))
        .collect()
}

/// How long to wait without an event: etcd and BMCs have no watch. They are asked more often just
/// after they were told to act.
pub fn poll_interval(step: Step, since_action: Duration) -> Duration {
    use Step::*;
    Duration::from_millis(match step {
        Fence | MoveLeader | RemoveMember => (since_action / 5).as_millis().clamp(50, 500) as u64,
        Check | ReleasePods | DeleteOld | AwaitVoter | Finish => 2000,
        Stage | Backup | CheckNetwork | Pause | Drain | StopEtcd | Redeploy | CreateHost
        | Install | ApproveCsrs => 5000,
        BeforeHook | AfterHook | HoldScaling | CordonAll | WorkThrough | Retire | Recreate
        | PrepareHosts | Grow | AwaitNodes | AwaitWorkloads | Release => 2000,
    })
}

/// BMCs are slow, so the old one is asked only while something still depends on its answer.
pub fn needs_server(s: Situation) -> bool {
    use Step::*;
    let fenced = s.journal.passed(Fence);
    match s.journal.step() {
        Fence | ReleasePods | RemoveMember => true,
        DeleteOld => !matches!(
            (s.old_host(), s.old_node(), s.old_machine()),
            (Ok(None), Ok(None), Ok(None))
        ),
        CreateHost => fenced && !matches!(s.new_host(), Ok(Some(_))),
        Install => {
            let other_server = s.successor().is_ok_and(|new| !new.same_server);
            fenced && other_server && !matches!(s.new_host(), Ok(Some(host)) if host.deploying)
        }
        Check | Stage | Backup | CheckNetwork | Pause | Drain | MoveLeader | StopEtcd
        | Redeploy | ApproveCsrs | AwaitVoter | Finish => false,
        BeforeHook | AfterHook | HoldScaling | CordonAll | WorkThrough | Retire | Recreate
        | PrepareHosts | Grow | AwaitNodes | AwaitWorkloads | Release => false,
    }
}

async fn when<T>(needed: bool, read: impl Future<Output = Fact<T>>) -> Fact<T> {
    if needed { read.await } else { Fact::default() }
}

/// The old server's BMC, and what it last said while it was only being watched.
pub struct OldServer {
    pub bmc: Bmc,
    pub server: ProvedServer,
    last: RefCell<Option<(Moment, Fact<SystemStatus>)>>,
}

impl OldServer {
    pub fn new(bmc: Bmc, server: ProvedServer) -> Self {
        Self {
            bmc,
            server,
            last: RefCell::default(),
        }
    }

    pub fn refused(&self, error: &BmcError) -> Finding {
        Finding {
            next: "It was not tried again, since that could lock the account. Give the right login with `replace-node resume --amend --old-bmc-username NAME --old-bmc-password-file FILE`.".into(),
            ..error.finding(&self.server.bmc)
        }
    }

    async fn status(&self) -> Result<Fact<SystemStatus>, Finding> {
        match self.bmc.status(&self.server.system).await {
            Ok(status) => Ok(Fact::Present(status)),
            Err(error) if error.is_refusal() => Err(self.refused(&error)),
            Err(error) => Ok(Fact::Unknown(format!(
                "the old BMC {error}; if the server is off, stop and resume with --assume-off"
            ))),
        }
    }

    /// As `status`, but seldom and briefly: nothing waits for the answer, and the server may have
    /// been taken away.
    async fn glance(&self) -> Fact<SystemStatus> {
        let good_for = |fact: &Fact<SystemStatus>| {
            Duration::from_secs(match fact {
                Fact::Present(status) if status.power == Power::On => 0,
                Fact::Present(_) => 5,
                Fact::Absent | Fact::Unknown(_) => 60,
            })
        };
        if let Some((at, fact)) = self.last.borrow().clone()
            && at.age() < good_for(&fact)
        {
            return fact;
        }
        let asked = tokio::time::timeout(Duration::from_secs(8), self.status()).await;
        let fact = asked.ok().and_then(Result::ok).unwrap_or_default();
        self.last.replace(Some((Moment::now(), fact.clone())));
        fact
    }
}

/// For a run that steers a pool's controller, or only drains.
async fn observe_pool(cluster: &Cluster, journal: &Journal, scope: &Scope) -> Facts {
    let old = journal.plan.old.as_ref();
    let (facts, pods, budgets, config_pools) = tokio::join!(
        cluster.estate(scope),
        OptionFuture::from(old.map(|old| cluster.pods(&old.name))),
        when(
            old.is_some_and(|old| old.drain.is_some()),
            cluster.budgets()
        ),
        when(
            journal.step() == Step::AwaitNodes && *scope == Scope::MachineApi,
            cluster.config_pools()
        ),
    );
    Facts {
        pods: pods.unwrap_or_default(),
        budgets,
        config_pools: if *scope == Scope::MachineApi {
            config_pools
        } else {
            Fact::Absent
        },
        ..facts
    }
}

/// What a run that fences and installs by itself reads, beyond the Nodes, hosts and Machines.
/// The model check goes by the same list.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub etcd: bool,
    pub etcd_pods: bool,
    pub pods: bool,
    pub budgets: bool,
    pub attachments: bool,
    pub csrs: bool,
    pub operators: bool,
    pub remediation_leases: bool,
    pub config_pools: bool,
    pub pool: bool,
    pub host_secrets: bool,
    pub etcd_operator: bool,
    pub etcd_endpoints: bool,
    pub etcd_secrets: bool,
    pub rollouts: bool,
}

impl Wanted {
    /// `s` has the Nodes, hosts and Machines, and the old server if it was asked.
    pub fn at(s: Situation, goal: Goal) -> Self {
        use Step::*;
        let (plan, driving) = (s.plan(), goal == Goal::Finish);
        let at = |steps: &[Step]| driving && steps.contains(&s.journal.step());
        let server_on =
            matches!(&s.facts.server, Fact::Present(server) if server.power == Power::On);
        let fencing = driving && (needs_server(s) || (s.old_server_retired() && server_on));
        let live = plan.old.as_ref().is_some_and(|old| old.drain.is_some());
        let (control_plane, stale) = (plan.etcd.is_some(), s.journal.backup_is_stale(s.facts.now));
        let quiet = at(&[Stage, Pause, ApproveCsrs, AwaitWorkloads, AfterHook])
            || (at(&[CreateHost, Install]) && !stale);
        let etcd = control_plane && driving && (fencing || !quiet);
        let pods = at(&[Stage, Drain, Fence, ReleasePods]) || fencing;
        let closing = at(&[AwaitVoter, Finish]);
        Self {
            etcd,
            etcd_pods: closing
                || at(&[Backup, CheckNetwork])
                || (etcd && (live || stale || plan.job == Job::RepairEtcd)),
            pods,
            budgets: pods && live,
            attachments: at(&[ReleasePods]),
            csrs: at(&[ApproveCsrs]),
            operators: at(&[Finish]),
            remediation_leases: at(&[Pause]),
            config_pools: closing,
            pool: plan.pool.is_some(),
            host_secrets: at(&[CreateHost]),
            etcd_operator: control_plane,
            etcd_endpoints: control_plane && closing,
            etcd_secrets: control_plane && at(&[Redeploy, DeleteOld]),
            rollouts: control_plane && (closing || at(&[DeleteOld])),
        }
    }
}

async fn observe_node(
    cluster: &Cluster,
    etcd: &EtcdAccess,
    old_server: Option<&OldServer>,
    journal: &Journal,
    goal: Goal,
) -> Result<(Facts, Moment), Finding> {
    let plan = &journal.plan;
    // A kind that the plan relies on cannot vanish, so "not served" must not read as "gone".
    let no_machines = plan.old.as_ref().is_none_or(|old| old.machine.is_none())
        && plan
            .new
            .as_ref()
            .is_none_or(|new| new.reservation.is_none());
    let mut moment = Moment::now();
    let (nodes, hosts, machines) = tokio::join!(
        cluster.nodes(),
        cluster.hosts(plan.new.is_none() && plan.old.as_ref().is_none_or(|old| old.host.is_none())),
        cluster.machines(no_machines)
    );
    let mut facts = Facts {
        now: cluster.now(),
        nodes,
        hosts,
        machines,
        ..Facts::default()
    };
    if facts.nodes.all().is_err() {
        return Ok((facts, moment));
    }
    if let Some(old_server) = old_server {
        let s = Situation {
            journal,
            facts: &facts,
        };
        if needs_server(s) {
            facts.server = old_server.status().await?;
        } else if s.old_server_retired() {
            facts.server = old_server.glance().await;
        }
        if moment.age() > Duration::from_secs(2) {
            moment = Moment::now();
            facts.nodes = cluster.nodes().await;
        }
    }
    let wanted = Wanted::at(
        Situation {
            journal,
            facts: &facts,
        },
        goal,
    );
    let old = plan
        .old
        .as_ref()
        .map(|old| old.name.clone())
        .unwrap_or_default();
    let members = async {
        match facts.nodes.all() {
            Ok(nodes) => etcd.observe(nodes).await,
            Err(unknown) => Fact::Unknown(unknown.0),
        }
    };
    (
        facts.etcd,
        facts.pods,
        facts.budgets,
        facts.attachments,
        facts.csrs,
        facts.operators,
        facts.health_checks,
        facts.remediation_leases,
        facts.config_pools,
        facts.machine_sets,
        facts.autoscalers,
        facts.host_secrets,
        facts.etcd_operator,
        facts.etcd_secrets,
        facts.etcd_pods,
        facts.rollouts,
    ) = tokio::join!(
        when(wanted.etcd, members),
        when(wanted.pods, cluster.pods(&old)),
        when(wanted.budgets, cluster.budgets()),
        when(wanted.attachments, cluster.attachments(&old)),
        when(wanted.csrs, cluster.csrs()),
        when(wanted.operators, cluster.operators()),
        cluster.health_checks(),
        when(wanted.remediation_leases, cluster.remediation_leases()),
        when(wanted.config_pools, cluster.config_pools()),
        when(wanted.pool, cluster.machine_sets(false)),
        when(wanted.pool, cluster.autoscalers()),
        when(wanted.host_secrets, cluster.secrets(HOSTS_NAMESPACE)),
        when(wanted.etcd_operator, cluster.etcd_operator()),
        when(wanted.etcd_secrets, cluster.secrets(ETCD_NAMESPACE)),
        when(wanted.etcd_pods, cluster.etcd_pods()),
        when(wanted.rollouts, cluster.rollouts()),
    );
    if let Fact::Present(operator) = &facts.etcd_operator {
        facts.etcd_endpoints = when(
            wanted.etcd_endpoints,
            cluster.etcd_endpoints(operator.rollout.latest),
        )
        .await;
    }
    Ok((facts, moment))
}

/// The facts, and the moment from which their age counts. It fails only on a refused BMC login.
pub async fn observe(
    cluster: &Cluster,
    etcd: &EtcdAccess,
    old_server: Option<&OldServer>,
    journal: &Journal,
    goal: Goal,
) -> Result<(Facts, Moment), Finding> {
    let (mut facts, moment) = match journal.plan.scope() {
        Some(scope) => {
            let moment = Moment::now();
            (observe_pool(cluster, journal, scope).await, moment)
        }
        None => observe_node(cluster, etcd, old_server, journal, goal).await?,
    };
    let volumes = goal == Goal::Finish
        && needs_volumes(Situation {
            journal,
            facts: &facts,
        });
    facts.volumes = when(volumes, cluster.volumes()).await;
    let workloads = journal.plan.workloads.iter().map(|w| w.target.clone());
    facts.workloads = when(
        journal.step() == Step::AwaitWorkloads,
        cluster.workloads(workloads),
    )
    .await;
    Ok((facts, moment))
}
