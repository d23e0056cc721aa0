//! Reads facts by name, for a survey and for a tick alike.

use crate::adapter::etcd::EtcdAccess;
use crate::adapter::read::etcd_pods;
use crate::adapter::{Cluster, Query};
use crate::domain::node::csr;
use crate::domain::objects::{
    ETCD_NAMESPACE, HOSTS_NAMESPACE, kubernetes, machine_api, metal3, openshift,
};
use crate::domain::pacemaker;
use crate::domain::pool::machine_set;
use crate::journal::Store;
use crate::model::{Fact, Facts, Kind, NodeName, Read, Reads, Scope, Workload};
use crate::run::Watched;

/// What a pool's API has, and so what is read together where that is not the Machine API.
const POOLED: [Read; 5] = [
    Read::Hosts,
    Read::Machines,
    Read::Pools,
    Read::Autoscalers,
    Read::HealthChecks,
];

pub(super) const OUTLINE: [Read; 8] = [
    Read::TakenOut,
    Read::Nodes,
    Read::Hosts,
    Read::Machines,
    Read::HealthChecks,
    Read::Etcd,
    Read::EtcdOperator,
    Read::EtcdPods,
];

pub struct Reader {
    pub cluster: Cluster,
    pub etcd: EtcdAccess,
}

/// Whose facts are meant.
#[derive(Default)]
pub struct Focus<'a> {
    /// `None` where we fence and install by ourselves.
    pub scope: Option<&'a Scope>,
    pub node: NodeName,
    pub successor: NodeName,
    pub workloads: &'a [Workload],
    pub storage_namespace: &'a str,
    /// The new host's BMC Secret on the hub.
    pub hub_secret: Option<&'a str>,
    /// A kind that a plan relies on cannot vanish, so "not served" must not read as "gone".
    pub relied_on: Reads,
    pub watched: Watched,
}

impl Reader {
    pub fn new(cluster: &Cluster, etcd_direct: bool, scope: Option<&Scope>) -> Self {
        Self {
            cluster: cluster.clone(),
            etcd: EtcdAccess::new(cluster.clone(), etcd_direct, scope),
        }
    }

    /// Reads the `wanted` facts again, and leaves the others. The old server is not among them.
    pub async fn read(&self, facts: &mut Facts, wanted: &Reads, focus: &Focus<'_>) {
        let (cluster, node, only) = (&self.cluster, &focus.node, &focus.watched);
        let optional = |read| !focus.relied_on.contains(&read);
        let mut wanted = wanted.clone();
        let elsewhere = focus.scope.filter(|scope| **scope != Scope::MachineApi);
        let pooled = elsewhere.filter(|_| POOLED.iter().any(|read| wanted.contains(read)));
        if elsewhere.is_some() {
            wanted.retain(|read| !POOLED.contains(read) && *read != Read::ConfigPools);
            facts.config_pools = Fact::Absent;
        }
        if self.etcd.kubeadm().is_some() {
            wanted.retain(|read| !matches!(read, Read::EtcdOperator | Read::Tunings));
            (facts.etcd_operator, facts.tunings) = (Fact::Absent, Fact::Absent);
        }
        macro_rules! fill {
            ($($read:ident $field:ident = $value:expr;)*) => {
                tokio::join!($(async {
                    if wanted.contains(&Read::$read) {
                        facts.$field = $value.await;
                    }
                },)*)
            };
        }
        let members = async {
            let named = Query::all(Kind::Node, "").among(&only.nodes);
            fill!(Nodes nodes = cluster.every(named, false, kubernetes::node););
            match facts.nodes.all() {
                Ok(nodes) => drop(fill!(Etcd etcd = self.etcd.observe(nodes);)),
                Err(unknown) => facts.etcd = Fact::Unknown(unknown.0),
            }
        };
        let operator = async {
            fill!(EtcdOperator etcd_operator = cluster.etcd_operator(););
            if let Fact::Present(operator) = &facts.etcd_operator {
                let latest = operator.rollout.latest;
                fill! {
                    EtcdEndpoints etcd_endpoints = cluster.etcd_endpoints(latest);
                    RevisionInputs revision_inputs = cluster.revision_inputs(latest);
                };
            }
        };
        let (all, beside) = (
            |kind| Query::all(kind, ""),
            |kind| Query::all(kind, HOSTS_NAMESPACE),
        );
        let store = Store(cluster.clone());
        let fencing = pacemaker::parse::secret_name(&focus.successor);
        let rest = async {
            fill! {
                AllNodes all_nodes = cluster.nodes();
                Hosts hosts = cluster.every(beside(Kind::BareMetalHost).among(&only.hosts), optional(Read::Hosts), metal3::host);
                Machines machines = cluster.every(beside(Kind::Machine).among(&only.machines), optional(Read::Machines), machine_api::machine);
                Pools pools = cluster.every(beside(Kind::MachineSet), optional(Read::Pools), machine_set::pool);
                Autoscalers autoscalers = cluster.every(beside(Kind::MachineAutoscaler), true, machine_api::autoscaler);
                HealthChecks health_checks = cluster.health_checks();
                Workloads workloads = cluster.workloads(focus.workloads.iter().map(|w| w.target.clone()));
                RemediationLeases remediation_leases = cluster.remediation_leases();
                ConfigPools config_pools = cluster.every(all(Kind::MachineConfigPool), true, openshift::config_pool);
                Budgets budgets = cluster.every(all(Kind::PodDisruptionBudget), false, kubernetes::budget);
                Tunings tunings = cluster.tunings();
                Volumes volumes = cluster.volumes();
                Replicas replicas = cluster.replicas();
                Ceph ceph = cluster.ceph();
                Rebuild rebuild = cluster.rebuild(focus.storage_namespace);
                VirtualMachines virtual_machines = cluster.virtual_machines();
                HostSecrets host_secrets = cluster.secrets(beside(Kind::Secret).among(&only.host_secrets));
                EtcdSecrets etcd_secrets = cluster.secrets(Query::all(Kind::Secret, ETCD_NAMESPACE));
                EtcdPods etcd_pods = cluster.every(etcd_pods(focus.scope), false, |raw| Ok(kubernetes::pod(raw)));
                Rollouts rollouts = cluster.rollouts();
                Operators operators = cluster.every(all(Kind::ClusterOperator), false, |raw| Ok(openshift::operator(raw)));
                Csrs csrs = cluster.every(all(Kind::CertificateSigningRequest), false, csr::csr);
                Pods pods = cluster.pods(node);
                Attachments attachments = cluster.attachments(node);
                Hub hub = Box::pin(cluster.on_hub(focus.hub_secret));
                AllHubHosts all_hub_hosts = cluster.all_hub_hosts();
                TakenOut taken_out = store.taken_out();
                Pacemaker pacemaker = cluster.one(Kind::PacemakerCluster, ("", "cluster"), |raw| Ok(pacemaker::parse::cluster(raw)));
                Fencing fencing = cluster.one(Kind::Secret, (ETCD_NAMESPACE, &fencing), |raw| Ok(pacemaker::parse::fencing(raw)));
            }
        };
        let pooled = async {
            Some(match pooled? {
                Scope::ClusterApi {
                    namespace,
                    cluster: name,
                } => cluster.cluster_api(namespace, name).await,
                Scope::Unmanaged | Scope::MachineApi => Facts {
                    hosts: Fact::Absent,
                    machines: Fact::Absent,
                    pools: Fact::Absent,
                    autoscalers: Fact::Absent,
                    ..Facts::default()
                },
            })
        };
        if let (Some(mut pooled), ..) = tokio::join!(pooled, members, operator, Box::pin(rest)) {
            POOLED
                .into_iter()
                .for_each(|read| facts.swap(read, &mut pooled));
        }
        facts.now = cluster.now();
    }
}
