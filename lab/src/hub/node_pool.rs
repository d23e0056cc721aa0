//! The NodePool controller (openshift/hypershift, `hypershift-operator/controllers/nodepool/`:
//! `capi.go` and `agent.go`).

use super::{
    find,
    kinds::{AGENT_TEMPLATE, NODE_POOL},
};
use crate::{
    api,
    capi::{self, CLUSTER_LABEL},
    object::{Object, condition, set_condition},
    world::Lab,
};
use anyhow::Result;
use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Value, json};
use std::sync::Arc;

pub const LABEL: &str = "hypershift.openshift.io/nodePool";

/// Where the pool's Cluster API objects are.
pub fn namespace(pool: &Value) -> String {
    format!("{}-{}", pool.namespace(), pool.text("spec.clusterName"))
}

fn annotations(pool: &Value) -> Value {
    json!({LABEL: format!("{}/{}", pool.namespace(), pool.name())})
}

/// Its name has a hash of its spec, so a new selector replaces every Machine.
pub fn template(pool: &Value) -> Value {
    let mut spec = json!({});
    if pool.has("spec.platform.agent.agentLabelSelector") {
        spec["agentLabelSelector"] = pool.at("spec.platform.agent.agentLabelSelector").clone();
    }
    let hash = digest(&SHA256, spec.to_string().as_bytes());
    let hash = String::from_iter(hash.as_ref()[..4].iter().map(|byte| format!("{byte:02x}")));
    let body = json!({"metadata": {"annotations": annotations(pool)}, "spec": {"template": {"spec": spec}}});
    AGENT_TEMPLATE.object(&namespace(pool), &format!("{}-{hash}", pool.name()), body)
}

pub fn deployment(lab: Lab, pool: &Value) -> Value {
    let (cluster, namespace) = (pool.text("spec.clusterName"), namespace(pool));
    let own = format!("{cluster}-{cluster}-{}", pool.name());
    let labels = json!({CLUSTER_LABEL: cluster, own.as_str(): own});
    let mut machine_labels = labels.clone();
    machine_labels[capi::DEPLOYMENT_LABEL] = json!(pool.name());
    let body = json!({
        "metadata": {"labels": {CLUSTER_LABEL: cluster}, "annotations": annotations(pool)},
        "spec": {
            "clusterName": cluster, "replicas": pool.number("spec.replicas"), "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": machine_labels, "annotations": annotations(pool)},
                "spec": {
                    "clusterName": cluster, "version": lab.options.release(),
                    "bootstrap": {"dataSecretName": format!("user-data-{}", pool.name())},
                    "infrastructureRef": capi::reference(lab, AGENT_TEMPLATE, &namespace, template(pool).name()),
                },
            },
        },
    });
    capi::kinds(lab)
        .deployment
        .object(&namespace, pool.name(), body)
}

/// It overwrites the MachineDeployment's count and template.
pub async fn reconcile(lab: Lab, pool: Arc<Value>) -> Result<()> {
    if pool.text("spec.pausedUntil") == "true" || pool.deleting() {
        return Ok(());
    }
    let (hub, kinds, namespace) = (&lab.hub, capi::kinds(lab), namespace(&pool));
    let (template, wanted) = (template(&pool), deployment(lab, &pool));
    if find(lab, AGENT_TEMPLATE, &namespace, template.name()).is_none() {
        return hub.create(AGENT_TEMPLATE, &template).await;
    }
    let Some(deployment) = find(lab, kinds.deployment, &namespace, pool.name()) else {
        return hub.create(kinds.deployment, &wanted).await;
    };
    let overwrite = |new: &mut Value| {
        new["spec"]["replicas"] = wanted.at("spec.replicas").clone();
        new["spec"]["template"] = wanted.at("spec.template").clone();
    };
    hub.edit(kinds.deployment, &deployment, overwrite).await?;

    for machine in hub.store.all(kinds.machine) {
        let is_own = machine.label(capi::DEPLOYMENT_LABEL) == Some(pool.name());
        let node = lab.node(machine.text("status.nodeRef.name"));
        if let Some(node) = node.filter(|node| is_own && node.label(LABEL).is_none()) {
            let patch = json!({"metadata": {"labels": {LABEL: pool.name()}}});
            lab.api
                .merge(api::NODE, &node, "hosted-cluster-config-operator", &patch)
                .await?;
        }
    }
    let (mut status, ready) = (
        pool["status"].clone(),
        deployment.number("status.availableReplicas"),
    );
    (status["replicas"], status["version"]) = (json!(ready), json!(lab.options.release()));
    let is_whole = ready >= pool.number("spec.replicas");
    let reason = if is_whole {
        "AsExpected"
    } else {
        "WaitingForAvailableMachines"
    };
    for kind in ["Ready", "AllMachinesReady", "AllNodesHealthy"] {
        set_condition(&mut status, condition(kind, is_whole, reason, ""));
    }
    for kind in ["AutorepairEnabled", "UpdatingVersion", "UpdatingConfig"] {
        set_condition(&mut status, condition(kind, false, "AsExpected", ""));
    }
    hub.set_status(NODE_POOL, &pool, status).await.map(drop)
}
