//! Reads the pools, Machines and hosts of Cluster API, and the workloads of a node.

use futures::future::try_join_all;
use serde_json::Value;

use super::api_error::ApiError;
use super::cluster::{Cluster, is_system};
use super::objects::{fact, viewed};
use super::query::Query;
use crate::domain::objects::{Raw, metal3, remediation};
use crate::domain::pool::cluster_api::{self, of_cluster};
use crate::domain::pool::owners::Owners;
use crate::domain::pool::tinkerbell;
use crate::model::{Fact, Facts, Host, Kind, Pod, Pool, Scope, Server, Target, Unknown, Workload};

/// Nearly every Node has the annotations, so the first page settles it.
const NODES_AT_FIRST: usize = 10;

impl Cluster {
    pub(super) fn has_management(&self) -> bool {
        !std::ptr::eq(self, self.management())
    }

    /// Says where a read of Cluster API's objects has failed, or where else they may be.
    pub fn of_management(&self, error: ApiError) -> ApiError {
        ApiError::Rejected(match error {
            _ if self.has_management() => format!(
                "on the management cluster {}: {error}",
                self.management().server()
            ),
            ApiError::NotServed(_) | ApiError::NotFound(_) | ApiError::Forbidden(_) => {
                format!(
                    "{error}; if another cluster manages this one, give --management-kubeconfig"
                )
            }
            _ => return error,
        })
    }

    /// Where the Machines of a cluster that is not OpenShift are.
    pub async fn plain_scope(&self) -> Result<Scope, ApiError> {
        let nodes = Query::all(Kind::Node, "")
            .metadata_only()
            .in_pages_of(NODES_AT_FIRST);
        let found = self
            .find(&nodes, |raw| cluster_api::scope(&raw.meta()))
            .await?;
        Ok(found.unwrap_or(Scope::Unmanaged))
    }

    pub(super) async fn cluster_api_cluster(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<Value, ApiError> {
        if self.has_management() && is_system(namespace) {
            return Err(ApiError::Rejected(format!(
                "Cluster {name} is in the system namespace {namespace}, which is not supported with --management-kubeconfig"
            )));
        }
        let found = self.get(Kind::CapiCluster, namespace, name).await?;
        found
            .ok_or_else(|| ApiError::NotFound(format!("Cluster {namespace}/{name} does not exist")))
    }

    /// The BMC that Tinkerbell has on record for its Hardware, with the login.
    pub async fn tinkerbell_bmc(&self, hardware: &Host) -> Result<Option<Server>, ApiError> {
        let (namespace, name) = (&hardware.meta.namespace, &hardware.meta.name);
        let raw = self.get(Kind::Hardware, namespace, name).await?;
        let Some(record) = raw.as_ref().and_then(tinkerbell::bmc_name) else {
            return Ok(None);
        };
        let missing = || {
            ApiError::NotFound(format!(
                "Hardware {name} names {} {record}, which does not exist",
                Kind::BmcMachine
            ))
        };
        let record = self
            .get(Kind::BmcMachine, namespace, &record)
            .await?
            .ok_or_else(missing)?;
        let secret = match tinkerbell::login_secret(&record) {
            Some((namespace, name)) => {
                self.management()
                    .get(Kind::Secret, &namespace, &name)
                    .await?
            }
            None => None,
        };
        viewed(Kind::BmcMachine, &record, |raw| {
            tinkerbell::server(hardware.name(), raw, secret.as_ref())
        })
    }

    async fn cluster_api_pools(&self, namespace: &str, name: &str) -> Result<Vec<Pool>, ApiError> {
        let own = |kind| Query::all(kind, namespace).labels(of_cluster(name));
        let (deployments, sets) = (own(Kind::MachineDeployment), own(Kind::CapiMachineSet));
        let (cluster, deployments, sets, control_planes, eks_anywhere, templates) = tokio::try_join!(
            self.cluster_api_cluster(namespace, name),
            self.list(&deployments, Value::clone),
            self.list(&sets, Value::clone),
            self.whole(Query::all(Kind::KubeadmControlPlane, namespace)),
            self.whole(Query::all(Kind::EksaCluster, "")),
            self.whole(Query::all(Kind::Metal3MachineTemplate, namespace)),
        )?;
        let own = cluster.text("/spec/controlPlaneRef/name");
        let control_planes: Vec<_> = control_planes
            .into_iter()
            .filter(|raw| raw.text("/metadata/name") == own)
            .collect();
        let owners = Owners {
            cluster: &cluster,
            deployments: &deployments,
            sets: &sets,
            control_planes: &control_planes,
            eks_anywhere: &eks_anywhere,
            templates: &templates,
        };
        owners.pools().map_err(ApiError::Malformed)
    }

    async fn cluster_api_hosts(&self, namespace: &str) -> Result<Vec<Host>, ApiError> {
        let (hosts, hardware) = tokio::try_join!(
            self.if_served(Query::all(Kind::BareMetalHost, namespace), metal3::host),
            self.if_served(Query::all(Kind::Hardware, namespace), |raw| Ok(
                tinkerbell::hardware(raw)
            )),
        )?;
        Ok([hosts, hardware].concat())
    }

    /// The Machines of one cluster, with their hosts, pools and health checks.
    pub async fn cluster_api(&self, namespace: &str, cluster: &str) -> Facts {
        let mut facts = Facts::default();
        let machines = Query::all(Kind::CapiMachine, namespace).labels(of_cluster(cluster));
        let checks = Query::all(Kind::CapiHealthCheck, namespace);
        let own_check = |raw: &Value| {
            (raw.text("/spec/clusterName") == cluster)
                .then(|| cluster_api::health_check(raw))
                .transpose()
        };
        let (machines, hosts, pools, checks, node_checks) = tokio::join!(
            self.list(&machines, cluster_api::machine),
            self.cluster_api_hosts(namespace),
            self.cluster_api_pools(namespace, cluster),
            self.if_served(checks, own_check),
            self.if_served(
                Query::all(Kind::NodeHealthCheck, ""),
                remediation::node_health_check
            ),
        );
        let placed = |error| self.of_management(error);
        (facts.pools, facts.machines, facts.hosts) = (
            fact(pools.map_err(placed)),
            fact(machines.map_err(placed)),
            fact(hosts.map_err(placed)),
        );
        // In the wrong cluster, "no hosts" would read as "nothing is reserved".
        if let Err(Unknown(why)) = facts.pools.all() {
            (facts.machines, facts.hosts) = (Fact::Unknown(why.clone()), Fact::Unknown(why));
        }
        match (&mut facts.machines, facts.hosts.all()) {
            (Fact::Present(machines), Ok(hosts)) => cluster_api::link_hosts(machines, hosts),
            (machines @ Fact::Present(_), Err(Unknown(why))) => *machines = Fact::Unknown(why),
            (Fact::Absent | Fact::Unknown(_), _) => {}
        }
        facts.health_checks = fact(
            checks
                .map_err(placed)
                .and_then(|checks| Ok(checks.into_iter().flatten().chain(node_checks?).collect())),
        );
        facts.autoscalers = Fact::Absent;
        facts
    }

    /// Those of `targets` that still exist, as they stand.
    pub async fn workloads(&self, targets: impl Iterator<Item = Target>) -> Fact<Vec<Workload>> {
        let read = async |target: Target| {
            let raw = self
                .get(target.kind, &target.namespace, &target.name)
                .await?;
            let workload = |raw: &Value| {
                Ok(Workload {
                    replicas: raw.typed("/spec/replicas")?,
                    ready: raw.typed("/status/readyReplicas")?,
                    target: target.clone(),
                })
            };
            raw.map(|raw| viewed(target.kind, &raw, workload))
                .transpose()
        };
        fact(
            try_join_all(targets.map(read))
                .await
                .map(|all| all.into_iter().flatten().collect()),
        )
    }

    /// The workloads that would have to replace `pods`.
    pub async fn workloads_of(&self, pods: &[Pod]) -> Fact<Vec<Workload>> {
        let mut targets = Vec::new();
        for pod in pods.iter().filter(|pod| !pod.finished) {
            let Some(owner) = pod.meta.controller() else {
                continue;
            };
            let Some(kind) = [Kind::ReplicaSet, Kind::StatefulSet]
                .into_iter()
                .find(|kind| kind.to_string() == owner.kind)
            else {
                continue;
            };
            let target = Target {
                kind,
                namespace: pod.meta.namespace.clone(),
                name: owner.name.clone(),
                uid: owner.uid.clone(),
            };
            if !targets.contains(&target) {
                targets.push(target);
            }
        }
        self.workloads(targets.into_iter()).await
    }
}
