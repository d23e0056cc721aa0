//! A cluster as its hub lists it.

use serde_json::Value;

use crate::domain::objects::Raw;

#[derive(Clone, Debug, PartialEq)]
pub struct Spoke {
    pub name: String,
    pub namespace: String,
    /// What the cluster's own ClusterVersion has to say. Empty if the hub has recorded none.
    pub id: String,
    /// The Secret in `namespace` that holds its kubeconfig.
    pub secret: String,
    /// For a hosted cluster, the namespace of its Agents.
    pub agent_namespace: Option<String>,
}

impl Spoke {
    /// `None` for a cluster that is not installed yet.
    pub fn of_deployment(raw: &Value) -> Option<Self> {
        let (meta, recorded) = (raw.meta(), raw.at("/spec/clusterMetadata"));
        raw.flag("/spec/installed").then(|| Self {
            id: recorded.text("/clusterID").into(),
            secret: recorded
                .some_text("/adminKubeconfigSecretRef/name")
                .unwrap_or(format!("{}-admin-kubeconfig", meta.name)),
            agent_namespace: None,
            name: meta.name,
            namespace: meta.namespace,
        })
    }

    /// `None` on any platform but Agent.
    pub fn of_hosted_cluster(raw: &Value) -> Option<Self> {
        let meta = raw.meta();
        Some(Self {
            agent_namespace: Some(raw.some_text("/spec/platform/agent/agentNamespace")?),
            id: raw.text("/spec/clusterID").into(),
            secret: raw
                .some_text("/status/kubeconfig/name")
                .unwrap_or(format!("{}-admin-kubeconfig", meta.name)),
            name: meta.name,
            namespace: meta.namespace,
        })
    }

    pub fn hosts_namespace(&self) -> &str {
        self.agent_namespace.as_ref().unwrap_or(&self.namespace)
    }

    /// Where a hosted cluster has its Machines, and a ClusterDeployment that only stands for it.
    pub fn control_plane_namespace(&self) -> Option<String> {
        self.agent_namespace
            .as_ref()
            .map(|_| format!("{}-{}", self.namespace, self.name.replace('.', "-")))
    }

    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// Why a cluster with the ID `id` cannot be taken for this one.
    pub fn mismatch(&self, id: &str) -> Option<String> {
        let name = self.full_name();
        match (self.id.as_str(), id) {
            ("", _) => Some(format!(
                "the hub has recorded no cluster ID for {name}, so nothing proves that this is that cluster"
            )),
            (recorded, own) if recorded.eq_ignore_ascii_case(own) => None,
            (recorded, "") => Some(format!(
                "it has no cluster ID, and the hub has recorded {recorded} for {name}"
            )),
            (recorded, own) => Some(format!(
                "its cluster ID is {own}, and the hub has recorded {recorded} for {name}"
            )),
        }
    }
}

/// Each cluster once.
pub fn fleet(deployments: Vec<Spoke>, hosted: Vec<Spoke>) -> Vec<Spoke> {
    let taken = std::collections::HashSet::<_>::from_iter(
        hosted.iter().filter_map(Spoke::control_plane_namespace),
    );
    deployments
        .into_iter()
        .filter(|own| !taken.contains(&own.namespace))
        .chain(hosted)
        .collect()
}
