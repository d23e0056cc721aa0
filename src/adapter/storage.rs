//! Reads Ceph's and KubeVirt's objects. A cluster that has neither costs two requests.

use futures::future::try_join_all;
use serde_json::Value;

use super::api_error::ApiError;
use super::cluster::Cluster;
use super::objects::{fact, viewed};
use super::query::Query;
use crate::domain::ceph::rook;
use crate::domain::objects::Raw;
use crate::domain::pod::kubevirt;
use crate::domain::storage;
use crate::model::{Ceph, Fact, Kind, Rebuild, VirtualMachine};

const POOL_OWNERS: [Kind; 3] = [
    Kind::CephBlockPool,
    Kind::CephFilesystem,
    Kind::CephObjectStore,
];

impl Cluster {
    async fn one_ceph(&self, cluster: &Value) -> Result<Ceph, ApiError> {
        let namespace = cluster.text("/metadata/namespace");
        let all = |kind| Query::all(kind, namespace);
        let (daemons, claims, budgets) = (
            all(Kind::Deployment).labels(rook::DAEMONS),
            all(Kind::PersistentVolumeClaim),
            all(Kind::PodDisruptionBudget),
        );
        let (
            storage_clusters,
            deployments,
            claims,
            budgets,
            mon_endpoints,
            budget_state,
            pool_owners,
        ) = tokio::try_join!(
            self.whole(all(Kind::StorageCluster)),
            self.list(&daemons, Value::clone),
            self.list(&claims, Value::clone),
            self.list(&budgets, Value::clone),
            self.get(Kind::ConfigMap, namespace, rook::MON_ENDPOINTS),
            self.get(Kind::ConfigMap, namespace, rook::BUDGET_STATE),
            try_join_all(POOL_OWNERS.map(|kind| self.whole(all(kind)))),
        )?;
        let placed = rook::portable_volumes(&deployments, &claims)
            .into_iter()
            .map(async |name| {
                let raw = self.get(Kind::PersistentVolume, "", &name).await?;
                Ok::<_, ApiError>(
                    raw.as_ref()
                        .and_then(rook::node_of_volume)
                        .map(|node| (name, node)),
                )
            });
        let objects = rook::Objects {
            pool_owners: pool_owners.concat(),
            volume_nodes: try_join_all(placed).await?.into_iter().flatten().collect(),
            storage_clusters,
            deployments,
            claims,
            budgets,
            mon_endpoints: mon_endpoints.unwrap_or_default(),
            budget_state: budget_state.unwrap_or_default(),
        };
        viewed(Kind::CephCluster, cluster, |cluster| {
            rook::ceph(cluster, &objects)
        })
    }

    pub async fn ceph(&self) -> Fact<Vec<Ceph>> {
        let read = async {
            let clusters = self.whole(Query::all(Kind::CephCluster, "")).await?;
            try_join_all(
                clusters
                    .iter()
                    .filter(|cluster| !rook::is_external(cluster))
                    .map(|cluster| self.one_ceph(cluster)),
            )
            .await
        };
        fact(read.await)
    }

    pub async fn rebuild(&self, namespace: &str) -> Fact<Rebuild> {
        let selectors = [
            Kind::LocalVolumeSet,
            Kind::LocalVolumeDiscovery,
            Kind::LocalVolume,
        ]
        .map(|kind| {
            self.if_served(Query::all(kind, ""), move |raw| {
                Ok(storage::parse::disk_selector(kind, raw))
            })
        });
        let template = async {
            match self
                .get(Kind::Template, namespace, rook::REMOVAL_TEMPLATE)
                .await
            {
                Err(ApiError::NotServed(_)) => Ok(None),
                read => read,
            }
        };
        let read = tokio::try_join!(
            template,
            self.get(Kind::Job, namespace, rook::REMOVAL_JOB),
            try_join_all(selectors)
        );
        fact(read.map(|(template, job, selectors)| Rebuild {
            template: template.as_ref().and_then(rook::removal_template),
            job: job.as_ref().map(rook::job),
            selectors: selectors.concat(),
        }))
    }

    pub async fn virtual_machines(&self) -> Fact<Vec<VirtualMachine>> {
        let read = async {
            let installed = self
                .if_served(Query::all(Kind::KubeVirt, ""), |raw| {
                    Ok(kubevirt::default_strategy(raw))
                })
                .await?;
            let Some(strategy) = installed.first() else {
                return Ok(Vec::new());
            };
            let all = self
                .list(&Query::all(Kind::VirtualMachineInstance, ""), |raw| {
                    kubevirt::virtual_machine(raw, strategy)
                })
                .await?;
            Ok::<_, ApiError>(all.into_iter().flatten().collect())
        };
        fact(read.await)
    }
}
