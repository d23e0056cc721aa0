//! Reads the facts that the current step needs.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::OptionFuture;

use super::tick::Goal;
use crate::adapter::cluster::{Cluster, Query};
use crate::adapter::etcd::EtcdAccess;
use crate::adapter::pools;
use crate::adapter::process::{Moment, now};
use crate::adapter::read::pods_on;
use crate::adapter::redfish::Bmc;
use crate::model::facts::{Fact, Facts};
use crate::model::journal::Journal;
use crate::model::plan::{self, Plan, Step};
use crate::model::situation::Situation;
use crate::model::target::Kind;
use crate::platform::kind::{ETCD_NAMESPACE, HOSTS_NAMESPACE};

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

/// The facts, and the moment from which their age counts.
pub async fn observe(
    cluster: &Cluster,
    etcd: &EtcdAccess,
    bmc: Option<&Bmc>,
    journal: &Journal,
    goal: Goal,
) -> (Facts, Moment) {
    use Step::*;
    let plan = &journal.plan;
    let workloads = when(
        journal.step() == AwaitWorkloads,
        cluster.workloads(plan.workloads.iter().map(|w| w.target.clone())),
    );
    if let Some(scope) = plan.scope() {
        let moment = Moment::now();
        let pods = OptionFuture::from(plan.old.as_ref().map(|old| cluster.pods(&old.name)));
        let (facts, pods, workloads) = tokio::join!(cluster.estate(scope), pods, workloads);
        return (
            Facts {
                pods: pods.unwrap_or_default(),
                workloads,
                ..facts
            },
            moment,
        );
    }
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
        now: now(),
        nodes,
        hosts,
        machines,
        ..Facts::default()
    };
    if facts.nodes.all().is_err() {
        return (facts, moment);
    }

    let driving = goal == Goal::Finish;
    let needs_server = driving
        && needs_server(Situation {
            journal,
            facts: &facts,
        });
    if let (true, Some(bmc), Some(plan::Fence::Redfish(server))) =
        (needs_server, bmc, plan.old.as_ref().map(|old| &old.fence))
    {
        facts.server = match bmc.status(&server.system).await {
            Ok(status) => Fact::Present(status),
            Err(error) => Fact::Unknown(format!(
                "the old BMC {error}; if the server is off, stop and resume with --assume-off"
            )),
        };
        if moment.age() > Duration::from_secs(2) {
            moment = Moment::now();
            facts.nodes = cluster.nodes().await;
        }
    }

    let at = |steps: &[Step]| driving && steps.contains(&journal.step());
    let (control_plane, pool) = (plan.etcd.is_some(), plan.pool.is_some());
    let old = plan
        .old
        .as_ref()
        .map(|old| old.name.clone())
        .unwrap_or_default();
    let quiet = at(&[Stage, Pause, ApproveCsrs, AwaitWorkloads, AfterHook])
        || (at(&[CreateHost, Install]) && !needs_server);
    let members = async {
        match facts.nodes.all() {
            Ok(nodes) => etcd.observe(nodes).await,
            Err(unknown) => Fact::Unknown(unknown.0),
        }
    };
    let (members, pods, attachments, csrs, operators) = (
        when(control_plane && driving && !quiet, members),
        when(
            at(&[Stage, Drain, Fence, ReleasePods]) || needs_server,
            cluster.pods(&old),
        ),
        when(at(&[ReleasePods]), cluster.attachments(&old)),
        when(at(&[ApproveCsrs]), cluster.csrs()),
        when(at(&[Finish]), cluster.operators()),
    );
    (
        facts.etcd,
        facts.pods,
        facts.attachments,
        facts.csrs,
        facts.operators,
        facts.health_checks,
        facts.machine_sets,
        facts.autoscalers,
        facts.host_secrets,
        facts.etcd_operator,
        facts.etcd_secrets,
        facts.etcd_pods,
        facts.rollouts,
    ) = tokio::join!(
        members,
        pods,
        attachments,
        csrs,
        operators,
        cluster.health_checks(),
        when(pool, cluster.machine_sets(false)),
        when(pool, cluster.autoscalers()),
        when(at(&[CreateHost]), cluster.secrets(HOSTS_NAMESPACE)),
        when(control_plane, cluster.etcd_operator()),
        when(
            control_plane && at(&[Redeploy, DeleteOld]),
            cluster.secrets(ETCD_NAMESPACE)
        ),
        when(
            at(&[Backup, CheckNetwork, StopEtcd, AwaitVoter, Finish]),
            cluster.etcd_pods()
        ),
        when(
            control_plane && at(&[DeleteOld, AwaitVoter, Finish]),
            cluster.rollouts()
        ),
    );
    facts.workloads = workloads.await;
    (facts, moment)
}
