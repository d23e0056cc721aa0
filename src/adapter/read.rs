//! One read for each fact, shared by the preflight, the engine and `status`.

use futures::future::try_join_all;
use serde_json::Value;

use super::api_error::ApiError;
use super::cluster::{Cluster, fact, viewed};
use super::query::Query;
use crate::model::facts::{Endpoints, Fact};
use crate::model::group::Pool;
use crate::model::names::NodeName;
use crate::model::objects::{
    Autoscaler, Budget, ConfigPool, Csr, EtcdOperator, HealthCheck, Host, Machine, Node, Operator,
    Pod, RemediationLease, Rollout, Secret,
};
use crate::model::storage::{ForcedWipe, LocalVolume};
use crate::model::target::Kind;
use crate::platform::json::Parsed;
use crate::platform::kind::{ETCD_NAMESPACE, HOSTS_NAMESPACE};
use crate::platform::{
    csr, kubernetes, machine_api, machine_set, metal3, openshift, remediation, storage,
};

pub fn pods_on(node: &NodeName) -> Query {
    Query::all(Kind::Pod, "").fields(format!("spec.nodeName={node}"))
}

fn both<T: Clone>(one: Fact<Vec<T>>, other: Fact<Vec<T>>) -> Fact<Vec<T>> {
    match (one.all(), other.all()) {
        (Ok(one), Ok(other)) => Fact::Present([one, other].concat()),
        (Err(unknown), _) | (_, Err(unknown)) => Fact::Unknown(unknown.0),
    }
}

impl Cluster {
    /// A kind that every supported cluster has: if it is not served, the API is in trouble.
    async fn required<T>(&self, query: Query, view: impl Fn(&Value) -> Parsed<T>) -> Fact<Vec<T>> {
        fact(self.read(&query, view).await, false)
    }

    pub async fn optional<T>(
        &self,
        query: Query,
        view: impl Fn(&Value) -> Parsed<T>,
    ) -> Fact<Vec<T>> {
        fact(self.read(&query, view).await, true)
    }

    /// What `view` makes of each object, which may be nothing or several things.
    async fn flattened<I: IntoIterator>(
        &self,
        query: Query,
        view: impl Fn(&Value) -> Parsed<I>,
    ) -> Fact<Vec<I::Item>> {
        let listed = self.if_served(query, view).await;
        fact(listed.map(|all| all.into_iter().flatten().collect()), false)
    }

    /// A list that is empty if the kind is not installed.
    pub(super) async fn if_served<T>(
        &self,
        query: Query,
        view: impl Fn(&Value) -> Parsed<T>,
    ) -> Result<Vec<T>, ApiError> {
        match self.read(&query, view).await {
            Err(ApiError::NotServed(_)) => Ok(Vec::new()),
            Err(ApiError::Forbidden(_)) if !self.serves(query.kind, &query.namespace).await? => {
                Ok(Vec::new())
            }
            listed => listed,
        }
    }

    pub async fn nodes(&self) -> Fact<Vec<Node>> {
        self.required(Query::all(Kind::Node, ""), kubernetes::node)
            .await
    }

    pub async fn hosts(&self, optional: bool) -> Fact<Vec<Host>> {
        fact(
            self.read(
                &Query::all(Kind::BareMetalHost, HOSTS_NAMESPACE),
                metal3::host,
            )
            .await,
            optional,
        )
    }

    pub async fn machines(&self, optional: bool) -> Fact<Vec<Machine>> {
        fact(
            self.read(
                &Query::all(Kind::Machine, HOSTS_NAMESPACE),
                machine_api::machine,
            )
            .await,
            optional,
        )
    }

    pub async fn machine_sets(&self, optional: bool) -> Fact<Vec<Pool>> {
        let sets = Query::all(Kind::MachineSet, HOSTS_NAMESPACE);
        fact(self.read(&sets, machine_set::pool).await, optional)
    }

    pub async fn autoscalers(&self) -> Fact<Vec<Autoscaler>> {
        self.optional(
            Query::all(Kind::MachineAutoscaler, HOSTS_NAMESPACE),
            machine_api::autoscaler,
        )
        .await
    }

    pub async fn health_checks(&self) -> Fact<Vec<HealthCheck>> {
        let (machine, node) = tokio::join!(
            self.optional(
                Query::all(Kind::MachineHealthCheck, HOSTS_NAMESPACE),
                machine_api::machine_health_check
            ),
            self.optional(
                Query::all(Kind::NodeHealthCheck, ""),
                remediation::node_health_check
            ),
        );
        both(machine, node)
    }

    pub async fn secrets(&self, namespace: &str) -> Fact<Vec<Secret>> {
        self.required(Query::all(Kind::Secret, namespace).metadata_only(), |raw| {
            Ok(kubernetes::secret(raw))
        })
        .await
    }

    async fn singleton(&self, kind: Kind) -> Result<Value, ApiError> {
        let found = self.get(kind, "", "cluster").await?;
        found.ok_or_else(|| ApiError::NotFound(format!("{kind} cluster does not exist")))
    }

    pub async fn etcd_operator(&self) -> Fact<EtcdOperator> {
        fact(
            self.singleton(Kind::Etcd)
                .await
                .and_then(|raw| viewed(Kind::Etcd, &raw, openshift::etcd_operator)),
            false,
        )
    }

    pub async fn rollouts(&self) -> Fact<Vec<Rollout>> {
        let kinds = [
            Kind::KubeAPIServer,
            Kind::KubeControllerManager,
            Kind::KubeScheduler,
        ];
        let read = async |kind| viewed(kind, &self.singleton(kind).await?, openshift::rollout);
        fact(try_join_all(kinds.map(read)).await, false)
    }

    pub async fn etcd_pods(&self) -> Fact<Vec<Pod>> {
        self.required(
            Query::all(Kind::Pod, ETCD_NAMESPACE).labels("app=etcd"),
            |raw| Ok(kubernetes::pod(raw)),
        )
        .await
    }

    pub async fn pods(&self, node: &NodeName) -> Fact<Vec<Pod>> {
        self.required(pods_on(node), |raw| Ok(kubernetes::pod(raw)))
            .await
    }

    pub async fn operators(&self) -> Fact<Vec<Operator>> {
        self.required(Query::all(Kind::ClusterOperator, ""), |raw| {
            Ok(openshift::operator(raw))
        })
        .await
    }

    pub async fn budgets(&self) -> Fact<Vec<Budget>> {
        self.required(
            Query::all(Kind::PodDisruptionBudget, ""),
            kubernetes::budget,
        )
        .await
    }

    pub async fn config_pools(&self) -> Fact<Vec<ConfigPool>> {
        self.optional(
            Query::all(Kind::MachineConfigPool, ""),
            openshift::config_pool,
        )
        .await
    }

    pub async fn volumes(&self) -> Fact<Vec<LocalVolume>> {
        let all = self
            .list(
                &Query::all(Kind::PersistentVolume, ""),
                storage::local_volume,
            )
            .await;
        fact(all.map(|all| all.into_iter().flatten().collect()), false)
    }

    pub async fn forced_wipes(&self) -> Fact<Vec<ForcedWipe>> {
        let (lvms, local) = tokio::join!(
            self.flattened(Query::all(Kind::LvmCluster, ""), storage::lvms_wipes),
            self.flattened(
                Query::all(Kind::LocalVolume, ""),
                storage::local_storage_wipes
            ),
        );
        both(lvms, local)
    }

    pub async fn remediation_leases(&self) -> Fact<Vec<RemediationLease>> {
        let query = Query::all(Kind::Lease, remediation::LEASE_NAMESPACE);
        self.flattened(query, |raw| Ok(remediation::lease(raw)))
            .await
    }

    /// One object, of a kind that the cluster need not have.
    pub async fn one<T>(
        &self,
        kind: Kind,
        (namespace, name): (&str, &str),
        view: impl Fn(&Value) -> Parsed<T>,
    ) -> Fact<T> {
        match self.get(kind, namespace, name).await {
            Ok(Some(raw)) => fact(viewed(kind, &raw, view), false),
            Ok(None) | Err(ApiError::NotServed(_)) => Fact::Absent,
            Err(error) => Fact::Unknown(error.to_string()),
        }
    }

    pub async fn etcd_endpoints(&self, revision: u64) -> Fact<Endpoints> {
        let name = format!("etcd-endpoints-{revision}");
        self.one(Kind::ConfigMap, (ETCD_NAMESPACE, &name), |raw| {
            Ok(openshift::endpoints(raw))
        })
        .await
    }

    pub async fn csrs(&self) -> Fact<Vec<Csr>> {
        self.required(Query::all(Kind::CertificateSigningRequest, ""), csr::csr)
            .await
    }

    pub async fn attachments(&self, node: &NodeName) -> Fact<Vec<String>> {
        let all = self
            .list(&Query::all(Kind::VolumeAttachment, ""), |raw| {
                kubernetes::attachment(raw, node)
            })
            .await;
        fact(all.map(|all| all.into_iter().flatten().collect()), false)
    }
}
