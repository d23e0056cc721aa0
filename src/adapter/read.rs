//! One read for each fact, shared by the preflight, the engine and `status`.

use futures::future::try_join_all;
use serde_json::Value;

use super::cluster::{ApiError, Cluster, Query, fact};
use crate::model::facts::Fact;
use crate::model::names::NodeName;
use crate::model::objects::{
    Autoscaler, Csr, EtcdOperator, HealthCheck, Host, Machine, MachineSet, Node, Operator, Pod,
    Rollout, Secret,
};
use crate::model::target::Kind;
use crate::platform::kind::{ETCD_NAMESPACE, HOSTS_NAMESPACE};
use crate::platform::{csr, kubernetes, machine_api, metal3, openshift};

pub fn pods_on(node: &NodeName) -> Query {
    Query::all(Kind::Pod, "").fields(format!("spec.nodeName={node}"))
}

impl Cluster {
    /// A kind that every supported cluster has: if it is not served, the API is in trouble.
    async fn required<T>(&self, query: Query, view: impl Fn(&Value) -> T) -> Fact<Vec<T>> {
        fact(self.list(&query, view).await, false)
    }

    pub async fn optional<T>(&self, query: Query, view: impl Fn(&Value) -> T) -> Fact<Vec<T>> {
        fact(self.list(&query, view).await, true)
    }

    pub async fn nodes(&self) -> Fact<Vec<Node>> {
        self.required(Query::all(Kind::Node, ""), kubernetes::node)
            .await
    }

    pub async fn hosts(&self, optional: bool) -> Fact<Vec<Host>> {
        fact(
            self.list(
                &Query::all(Kind::BareMetalHost, HOSTS_NAMESPACE),
                metal3::host,
            )
            .await,
            optional,
        )
    }

    pub async fn machines(&self, optional: bool) -> Fact<Vec<Machine>> {
        fact(
            self.list(
                &Query::all(Kind::Machine, HOSTS_NAMESPACE),
                machine_api::machine,
            )
            .await,
            optional,
        )
    }

    pub async fn machine_sets(&self, optional: bool) -> Fact<Vec<MachineSet>> {
        fact(
            self.list(
                &Query::all(Kind::MachineSet, HOSTS_NAMESPACE),
                machine_api::machine_set,
            )
            .await,
            optional,
        )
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
                machine_api::node_health_check
            ),
        );
        match (machine.all(), node.all()) {
            (Ok(machine), Ok(node)) => Fact::Present([machine, node].concat()),
            (Err(unknown), _) | (_, Err(unknown)) => Fact::Unknown(unknown.0),
        }
    }

    pub async fn secrets(&self, namespace: &str) -> Fact<Vec<Secret>> {
        self.required(
            Query::all(Kind::Secret, namespace).metadata_only(),
            kubernetes::secret,
        )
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
                .map(|raw| openshift::etcd_operator(&raw)),
            false,
        )
    }

    pub async fn rollouts(&self) -> Fact<Vec<Rollout>> {
        let kinds = [
            Kind::KubeAPIServer,
            Kind::KubeControllerManager,
            Kind::KubeScheduler,
        ];
        let read = try_join_all(kinds.map(|kind| self.singleton(kind))).await;
        fact(
            read.map(|all| all.iter().map(openshift::rollout).collect()),
            false,
        )
    }

    pub async fn etcd_pods(&self) -> Fact<Vec<Pod>> {
        self.required(
            Query::all(Kind::Pod, ETCD_NAMESPACE).labels("app=etcd"),
            kubernetes::pod,
        )
        .await
    }

    pub async fn pods(&self, node: &NodeName) -> Fact<Vec<Pod>> {
        self.required(pods_on(node), kubernetes::pod).await
    }

    pub async fn operators(&self) -> Fact<Vec<Operator>> {
        self.required(Query::all(Kind::ClusterOperator, ""), openshift::operator)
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
