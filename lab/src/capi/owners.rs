//! The owners above a MachineDeployment, which overwrite its count.

use super::{CLUSTER_LABEL, EKSA_CLUSTER, TOPOLOGY_LABEL, kinds, paused};
use crate::{object::Object, world::Lab};
use anyhow::Result;
use serde_json::{Value, json};
use std::sync::Arc;

/// A count that the owner leaves out is left to others.
async fn scale(lab: Lab, deployment: &Value, count: &Value) -> Result<()> {
    if count.is_null() {
        return Ok(());
    }
    let change = |new: &mut Value| new["spec"]["replicas"] = count.clone();
    lab.management()
        .edit(kinds(lab).deployment, deployment, change)
        .await
        .map(drop)
}

/// cluster-api, `exp/topology/desiredstate/desired_state.go`.
pub async fn topology(lab: Lab, cluster: Arc<Value>) -> Result<()> {
    if cluster.flag("spec.paused") || paused(lab, &cluster) {
        return Ok(());
    }
    for deployment in lab.management().store.all(kinds(lab).deployment) {
        let mut pools = cluster
            .items("spec.topology.workers.machineDeployments")
            .iter();
        // `topology/cluster/reconcile_state.go` leaves it alone while its upgrade is pending.
        if deployment.label(CLUSTER_LABEL) == Some(cluster.name())
            && deployment.at("spec.template.spec.version") == cluster.at("spec.topology.version")
            && let Some(pool) =
                pools.find(|pool| deployment.label(TOPOLOGY_LABEL) == Some(pool.text("name")))
        {
            scale(lab, &deployment, &pool["replicas"]).await?;
        }
    }
    Ok(())
}

/// A direct scale holds until the Cluster's generation changes, and is then undone
/// (eks-anywhere, `controllers/cluster_controller.go`).
pub async fn eks_anywhere(lab: Lab, cluster: Arc<Value>) -> Result<()> {
    let generation = cluster.at("metadata.generation");
    if cluster.annotation("anywhere.eks.amazonaws.com/paused") == Some("true")
        || cluster.at("status.reconciledGeneration") == generation
    {
        return Ok(());
    }
    for group in cluster.items("spec.workerNodeGroupConfigurations") {
        let name = format!("{}-{}", cluster.name(), group.text("name"));
        if !group.has("autoscalingConfiguration")
            && let Some(deployment) =
                lab.management()
                    .store
                    .get(kinds(lab).deployment, "eksa-system", &name)
        {
            scale(lab, &deployment, &group["count"]).await?;
        }
    }
    let status = json!({"observedGeneration": generation, "reconciledGeneration": generation});
    lab.management()
        .set_status(EKSA_CLUSTER, &cluster, status)
        .await
        .map(drop)
}
