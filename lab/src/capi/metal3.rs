//! Metal3Machines (cluster-api-provider-metal3, `baremetal/metal3machine_manager.go`).

use super::{
    CLUSTER_LABEL, DEPLOYMENT_LABEL, cluster_paused, is_v1beta1, kinds, machine::bootstrap_secret,
    paused,
};
use crate::{
    api,
    machine::{HOST_ANNOTATION, addresses},
    object::{Object, selects, unset},
    pki,
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::sync::Arc;

const FINALIZER: &str = "metal3machine.infrastructure.cluster.x-k8s.io";
const PAUSED: &str = "baremetalhost.metal3.io/paused";
const UNSELECTABLE: [&str; 3] = [
    PAUSED,
    "capi.metal3.io/unhealthy",
    "capm3.metal3.io/unhealthy",
];

const NODE_REUSE: &str = "infrastructure.cluster.x-k8s.io/node-reuse";

/// The value of the node-reuse label for this machine's pool.
fn pool_label(machine: &Value) -> String {
    match machine.label(DEPLOYMENT_LABEL) {
        Some(deployment) => format!("md-{deployment}"),
        None => format!(
            "cp-{}",
            machine
                .label("cluster.x-k8s.io/control-plane-name")
                .unwrap_or_default()
        ),
    }
}
fn consumes(machine: &Value, host: &Value) -> bool {
    let consumer = host.at("spec.consumerRef");
    consumer["name"] == machine.name()
        && consumer["namespace"] == machine.namespace()
        && consumer["kind"] == machine["kind"]
}

/// Writes onto a host what makes it install for this machine.
pub fn claim(machine: &Value, user_data: &str, host: &mut Value) {
    host["metadata"]["labels"][CLUSTER_LABEL] = json!(machine.label(CLUSTER_LABEL));
    unset(&mut host["metadata"]["labels"], NODE_REUSE);
    let spec = &mut host["spec"];
    spec["consumerRef"] = json!({
        "apiVersion": machine["apiVersion"], "kind": machine["kind"],
        "name": machine.name(), "namespace": machine.namespace(),
    });
    spec["online"] = json!(true);
    spec["image"] =
        json!({"url": machine.at("spec.image.url"), "checksum": machine.at("spec.image.checksum")});
    spec["userData"] = json!({"name": user_data, "namespace": machine.namespace()});
    if machine.has("spec.automatedCleaningMode") {
        spec["automatedCleaningMode"] = machine.at("spec.automatedCleaningMode").clone();
    }
}

pub async fn reconcile(lab: Lab, machine: Arc<Value>) -> Result<()> {
    let kind = kinds(lab).infrastructure;
    let named = machine
        .annotation(HOST_ANNOTATION)
        .and_then(|key| key.split_once('/'));
    let host =
        named.and_then(|(namespace, name)| lab.management().store.get(api::HOST, namespace, name));
    if let Some(host) = &host
        && pass_on_pause(lab, &machine, host).await?
    {
        return Ok(());
    }
    if paused(lab, &machine) {
        return Ok(());
    }
    if machine.deleting() {
        if let Some(host) = host.filter(|host| consumes(&machine, host)) {
            return release(lab, &machine, &host).await;
        }
        return lab
            .management()
            .finalize(kind, &machine, FINALIZER, false)
            .await
            .map(drop);
    }
    if lab
        .management()
        .finalize(kind, &machine, FINALIZER, true)
        .await?
    {
        return Ok(());
    }
    let Some(host) = host else {
        if named.is_none()
            && let Some(secret) = bootstrap_secret(lab, &machine)
            && let Some(host) = choose(lab, &machine)
        {
            lab.management()
                .edit(api::HOST, &host, |new| claim(&machine, secret.name(), new))
                .await?;
            let key = json!(format!("{}/{}", host.namespace(), host.name()));
            lab.management()
                .edit(kind, &machine, |new| {
                    new["metadata"]["annotations"][HOST_ANNOTATION] = key
                })
                .await?;
        }
        return Ok(());
    };

    // `Update` does this whenever the host changes, so `online: false` does not last.
    let switch_on = |new: &mut Value| new["spec"]["online"] = json!(true);
    lab.management().edit(api::HOST, &host, switch_on).await?;

    let mut nodes = lab.api.store.all(api::NODE).into_iter();
    let node = nodes.find(|node| node.label("metal3.io/uuid") == Some(host.uid()));
    let Some(node) = node.filter(|_| host.text("status.provisioning.state") == "provisioned")
    else {
        return Ok(());
    };
    let id = json!(format!(
        "metal3://{}/{}/{}",
        host.namespace(),
        host.name(),
        machine.name()
    ));
    lab.api
        .edit(api::NODE, &node, |new| {
            new["spec"]["providerID"] = id.clone()
        })
        .await?;
    let machine = lab
        .management()
        .edit(kind, &machine, |new| new["spec"]["providerID"] = id)
        .await?;
    // Unlike OpenShift's provider, this one leaves out a NIC with no address.
    let all = addresses(&host);
    let known = all
        .as_array()
        .into_iter()
        .flatten()
        .filter(|entry| entry["address"] != "");
    let mut status = json!({"addresses": known.collect::<Vec<_>>()});
    if is_v1beta1(lab) {
        status["ready"] = json!(true);
    } else {
        status["initialization"] = json!({"provisioned": true});
    }
    lab.management()
        .set_status(kind, &machine, status)
        .await
        .map(drop)
}

/// `SetPauseAnnotation`: the hosts of a paused Cluster are paused. Says whether that took a write.
async fn pass_on_pause(lab: Lab, machine: &Value, host: &Value) -> Result<bool> {
    const OWN: &str = "metal3.io/capm3";
    let change = |new: &mut Value| match (cluster_paused(lab, machine), host.annotation(PAUSED)) {
        (true, None) => new["metadata"]["annotations"][PAUSED] = json!(OWN),
        (false, Some(OWN)) => unset(&mut new["metadata"]["annotations"], PAUSED),
        _ => {}
    };
    Ok(lab.management().edit(api::HOST, host, change).await? != *host)
}

/// `chooseHost`: the one that names this machine, or one that is kept for its pool, or else a
/// random free one. From 1.14, played as `v1beta2`, a `consumerRef` does not protect a kept host.
fn choose(lab: Lab, machine: &Value) -> Option<Arc<Value>> {
    let mut hosts = lab.management().store.all(api::HOST);
    if let Some(reserved) = hosts.iter().find(|host| consumes(machine, host)) {
        return Some(reserved.clone());
    }
    hosts.retain(|host| {
        host.namespace() == machine.namespace()
            && host
                .label(NODE_REUSE)
                .is_none_or(|pool| pool == pool_label(machine))
            && (!host.has("spec.consumerRef")
                || (host.label(NODE_REUSE).is_some() && !is_v1beta1(lab)))
            && !host.deleting()
            && host.text("status.errorMessage").is_empty()
            && host.text("status.provisioning.state") == "available"
            && UNSELECTABLE
                .iter()
                .all(|key| host.annotation(key).is_none())
            && selects(machine.at("spec.hostSelector"), host)
    });
    if let Some(kept) = hosts.iter().find(|host| host.label(NODE_REUSE).is_some()) {
        return Some(kept.clone());
    }
    (!hosts.is_empty()).then(|| hosts.swap_remove(pki::random(hosts.len())))
}

/// `Delete`: the host is let go only once it has been deprovisioned.
async fn release(lab: Lab, machine: &Value, host: &Value) -> Result<()> {
    let source = machine
        .annotation("cluster.x-k8s.io/cloned-from-name")
        .unwrap_or_default();
    let template = lab
        .management()
        .store
        .get(kinds(lab).template, machine.namespace(), source);
    let reuses = template.is_some_and(|template| template.flag("spec.nodeReuse"));
    let deployed = [
        "image",
        "customDeploy",
        "userData",
        "metaData",
        "networkData",
    ];
    let idle = matches!(
        host.text("status.provisioning.state"),
        "" | "registering" | "inspecting" | "available" | "unmanaged"
    );
    let change = |new: &mut Value| {
        if deployed.iter().any(|field| host["spec"].has(field)) {
            deployed
                .iter()
                .for_each(|field| unset(&mut new["spec"], field));
            new["spec"]["online"] = json!(host.flag("spec.disablePowerOff"));
        } else if idle {
            unset(&mut new["spec"], "consumerRef");
            unset(&mut new["metadata"]["labels"], CLUSTER_LABEL);
            if reuses {
                new["metadata"]["labels"][NODE_REUSE] = json!(pool_label(machine));
            }
            if reuses && !is_v1beta1(lab) {
                new["spec"]["consumerRef"] = json!({"apiVersion": kinds(lab).cluster.api_version, "kind": "Cluster", "name": machine.label(CLUSTER_LABEL), "namespace": machine.namespace()});
            }
        }
    };
    lab.management()
        .edit(api::HOST, host, change)
        .await
        .map(drop)
}
