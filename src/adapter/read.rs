//! Reads of the API whose failure is an unknown fact, and no error.

use futures::future::{join_all, try_join_all};
use serde_json::Value;

use super::api_error::ApiError;
use super::cluster::Cluster;
use super::objects::{fact, viewed};
use super::query::Query;
use crate::domain::etcd;
use crate::domain::host::tuning;
use crate::domain::objects::{
    ETCD_NAMESPACE, HOSTS_NAMESPACE, Parsed, Raw, SYSTEM_NAMESPACE, kubernetes, machine_api,
    metal3, openshift, remediation,
};
use crate::domain::storage::{self, name_selectors};
use crate::model::{
    Backing, Endpoints, EtcdOperator, Fact, ForcedWipe, HealthCheck, Kind, LocalVolume, Node,
    NodeName, Pod, RemediationLease, Replica, RevisionInputs, Rollout, Scope, Secret, Tuning,
};

pub fn pods_on(node: &NodeName) -> Query {
    Query::all(Kind::Pod, "").fields(format!("spec.nodeName={node}"))
}

pub fn etcd_pods(scope: Option<&Scope>) -> Query {
    match scope.and_then(Scope::cluster_api_namespace) {
        Some(_) => {
            Query::all(Kind::Pod, SYSTEM_NAMESPACE).labels("component=etcd,tier=control-plane")
        }
        None => Query::all(Kind::Pod, ETCD_NAMESPACE).labels("app=etcd"),
    }
}

fn both<T: Clone>(one: Fact<Vec<T>>, other: Fact<Vec<T>>) -> Fact<Vec<T>> {
    match (one.all(), other.all()) {
        (Ok(one), Ok(other)) => Fact::Present([one, other].concat()),
        (Err(unknown), _) | (_, Err(unknown)) => Fact::Unknown(unknown.0),
    }
}

impl Cluster {
    /// Every object that `query` selects. Unless the kind is `optional`, that it is not served
    /// means that the API is in trouble.
    pub async fn every<T>(
        &self,
        query: Query,
        optional: bool,
        view: impl Fn(&Value) -> Parsed<T>,
    ) -> Fact<Vec<T>> {
        match self.read(&query, view).await {
            Err(ApiError::NotServed(_)) if optional => Fact::Absent,
            listed => fact(listed),
        }
    }

    /// What `view` makes of each object, which may be nothing or several things.
    async fn flattened<I: IntoIterator>(
        &self,
        query: Query,
        view: impl Fn(&Value) -> Parsed<I>,
    ) -> Fact<Vec<I::Item>> {
        let listed = self.if_served(query, view).await;
        fact(listed.map(|all| all.into_iter().flatten().collect()))
    }

    /// A list that is empty if the kind is not installed.
    pub async fn if_served<T>(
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

    pub(super) async fn whole(&self, query: Query) -> Result<Vec<Value>, ApiError> {
        self.if_served(query, |raw| Ok(raw.clone())).await
    }

    pub async fn nodes(&self) -> Fact<Vec<Node>> {
        self.every(Query::all(Kind::Node, ""), false, kubernetes::node)
            .await
    }

    pub async fn health_checks(&self) -> Fact<Vec<HealthCheck>> {
        let machines = Query::all(Kind::MachineHealthCheck, HOSTS_NAMESPACE);
        let nodes = Query::all(Kind::NodeHealthCheck, "");
        let owned = |raw: &Value, check: Parsed<HealthCheck>| {
            Ok(HealthCheck {
                git_owner: metal3::gitops_owner(&raw.meta()),
                ..check?
            })
        };
        let (machines, nodes) = tokio::join!(
            self.every(machines, true, |raw| owned(
                raw,
                machine_api::machine_health_check(raw)
            )),
            self.every(nodes, true, |raw| owned(
                raw,
                remediation::node_health_check(raw)
            ))
        );
        both(machines, nodes)
    }

    pub async fn secrets(&self, query: Query) -> Fact<Vec<Secret>> {
        self.every(query.metadata_only(), false, |raw| {
            Ok(Secret { meta: raw.meta() })
        })
        .await
    }

    pub async fn singleton(&self, kind: Kind) -> Result<Value, ApiError> {
        let found = self.get(kind, "", "cluster").await?;
        found.ok_or_else(|| ApiError::NotFound(format!("{kind} cluster does not exist")))
    }

    pub async fn etcd_operator(&self) -> Fact<EtcdOperator> {
        fact(
            self.singleton(Kind::Etcd)
                .await
                .and_then(|raw| viewed(Kind::Etcd, &raw, openshift::etcd_operator)),
        )
    }

    pub async fn rollouts(&self) -> Fact<Vec<Rollout>> {
        let kinds = [
            Kind::KubeAPIServer,
            Kind::KubeControllerManager,
            Kind::KubeScheduler,
        ];
        let read = async |kind| viewed(kind, &self.singleton(kind).await?, openshift::rollout);
        fact(try_join_all(kinds.map(read)).await)
    }

    pub async fn pods(&self, node: &NodeName) -> Fact<Vec<Pod>> {
        self.every(pods_on(node), false, |raw| Ok(kubernetes::pod(raw)))
            .await
    }

    pub async fn volumes(&self) -> Fact<Vec<LocalVolume>> {
        let listed = self
            .read(
                &Query::all(Kind::PersistentVolume, ""),
                storage::parse::local_volume,
            )
            .await;
        let mut volumes = fact(listed.map(|all| Vec::from_iter(all.into_iter().flatten())));
        if let Fact::Present(all) = &mut volumes
            && all
                .iter()
                .any(|volume| matches!(volume.backing, Backing::UnknownDriver(_)))
        {
            // If the drivers cannot be read, none counts as declared.
            let declared = self
                .flattened(Query::all(Kind::CsiDriver, ""), |raw| {
                    Ok(storage::parse::declared_network_driver(raw))
                })
                .await;
            let declared = declared.all().unwrap_or_default();
            all.retain(|volume| !matches!(&volume.backing, Backing::UnknownDriver(name) if declared.contains(name)));
        }
        volumes
    }

    pub async fn replicas(&self) -> Fact<Vec<Replica>> {
        self.flattened(Query::all(Kind::LonghornReplica, ""), |raw| {
            Ok([storage::parse::replica(raw)])
        })
        .await
    }

    /// The objects that select a node by one of `names`, each as its kind, namespace and name.
    pub async fn selecting(&self, names: &[&str]) -> Fact<Vec<String>> {
        let read = name_selectors::KINDS.map(|kind| {
            self.flattened(Query::all(kind, ""), move |raw| {
                Ok(name_selectors::by_name(kind, raw, names))
            })
        });
        join_all(read).await.into_iter().fold(Fact::Absent, both)
    }

    pub async fn forced_wipes(&self) -> Fact<Vec<ForcedWipe>> {
        let (lvms, local) = tokio::join!(
            self.flattened(Query::all(Kind::LvmCluster, ""), storage::parse::lvms_wipes),
            self.flattened(
                Query::all(Kind::LocalVolume, ""),
                storage::parse::local_storage_wipes
            ),
        );
        both(lvms, local)
    }

    /// The cluster's name at its hub. A Klusterlet alone may be a cluster that was only imported.
    pub async fn name_at_hub(&self) -> Fact<String> {
        let name = |raw: &Value| Ok(raw.text("/spec/clusterName").to_string());
        let found = async {
            let Some(name) = self
                .if_served(Query::all(Kind::Klusterlet, ""), name)
                .await?
                .pop()
            else {
                return Ok(None);
            };
            let record = self
                .get(
                    Kind::ConfigMap,
                    "openshift-config",
                    "openshift-install-manifests",
                )
                .await?;
            Ok::<_, ApiError>(
                record
                    .filter(|raw| raw.text("/data/invoker") == "assisted-installer-operator")
                    .map(|_| name),
            )
        };
        match found.await {
            Ok(name) => name.map_or(Fact::Absent, Fact::Present),
            Err(error) => Fact::Unknown(error.to_string()),
        }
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
            Ok(Some(raw)) => fact(viewed(kind, &raw, view)),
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

    /// The Secrets hold the members' keys. Only their names leave this function.
    pub async fn revision_inputs(&self, revision: u64) -> Fact<RevisionInputs> {
        let read = async |kind, name: String| {
            let found = match kind {
                // A login may list the Secrets that it deletes, and need not be allowed to get them.
                Kind::Secret => self
                    .whole(Query::all(kind, ETCD_NAMESPACE).fields(format!("metadata.name={name}")))
                    .await?
                    .pop(),
                _ => self.get(kind, ETCD_NAMESPACE, &name).await?,
            };
            Ok::<_, ApiError>(found.unwrap_or_default())
        };
        let input = async |(kind, name): (Kind, &'static str)| {
            let (own, copy) = tokio::try_join!(
                read(kind, name.into()),
                read(kind, format!("{name}-{revision}"))
            )?;
            Ok::<_, ApiError>(etcd::parse::Input { name, own, copy })
        };
        let all = [
            (Kind::ConfigMap, etcd::parse::POD),
            (Kind::ConfigMap, etcd::parse::ENDPOINTS),
            (Kind::Secret, etcd::parse::CERTIFICATES),
        ];
        let signed = Query::all(Kind::Secret, ETCD_NAMESPACE).fields("type=kubernetes.io/tls");
        let both = tokio::try_join!(try_join_all(all.map(input)), self.whole(signed));
        fact(both.map(|(inputs, signed)| etcd::parse::revision_inputs(&inputs, &signed)))
    }

    pub async fn tunings(&self) -> Fact<Vec<Tuning>> {
        let (profiles, policies) = tokio::join!(
            self.if_served(
                Query::all(Kind::PerformanceProfile, ""),
                tuning::performance_profile
            ),
            self.if_served(
                Query::all(Kind::SriovNetworkNodePolicy, ""),
                tuning::sriov_policy
            ),
        );
        both(fact(profiles), fact(policies))
    }

    pub async fn attachments(&self, node: &NodeName) -> Fact<Vec<String>> {
        let all = self
            .list(&Query::all(Kind::VolumeAttachment, ""), |raw| {
                kubernetes::attachment(raw, node)
            })
            .await;
        fact(all.map(|all| all.into_iter().flatten().collect()))
    }
}
