//! A Machine's making and its way to Running (`machine/machine_controller_{phases,noderef}.go`).

use super::{
    CLUSTER_LABEL, CONTROL_PLANE_LABEL, control_plane, deletion, deployment::revision, is_v1beta1,
    kinds, kinds::is_provisioned, mark, paused, reference,
};
use crate::{
    api,
    machine::generated_name,
    object::{Object, controller_reference, entries, owner_reference, set_listed},
    world::Lab,
};
use anyhow::{Context, Result};
use serde_json::{Value, json};
use std::sync::Arc;

pub const FINALIZER: &str = "machine.cluster.x-k8s.io";
const OUTDATED: &str = "node.cluster.x-k8s.io/outdated-revision";

/// A new Machine of a MachineSet or control plane.
pub fn build(lab: Lab, owner: &Value, template: &Value) -> Value {
    let (kinds, name) = (kinds(lab), generated_name(owner.name()));
    let mut body = template.clone();
    body["metadata"]["finalizers"] = json!([FINALIZER]);
    body["metadata"]["ownerReferences"] = json!([controller_reference(owner)]);
    if owner["kind"] == kinds.set.name {
        body["metadata"]["labels"]["cluster.x-k8s.io/set-name"] = json!(owner.name());
    }
    body["spec"]["infrastructureRef"] =
        reference(lab, kinds.infrastructure, owner.namespace(), &name);
    kinds.machine.object(owner.namespace(), &name, body)
}

/// The provider's machine, cloned from its template (`controllers/external/util.go`).
pub fn clone_template(lab: Lab, machine: &Value, template: &Value) -> Value {
    let kinds = kinds(lab);
    let body = json!({
        "metadata": {
            "labels": machine.at("metadata.labels"), "ownerReferences": [controller_reference(machine)],
            "annotations": {
                "cluster.x-k8s.io/cloned-from-name": template.name(),
                "cluster.x-k8s.io/cloned-from-groupkind": format!("{}.{}", kinds.template.name, kinds.template.group()),
            },
        },
        "spec": template.at("spec.template.spec"),
    });
    kinds
        .infrastructure
        .object(machine.namespace(), machine.name(), body)
}

pub async fn create(lab: Lab, owner: &Value, template: &Value) -> Result<()> {
    let (kinds, namespace) = (kinds(lab), owner.namespace());
    let name = template.text("spec.infrastructureRef.name");
    let source = lab.management().store.get(kinds.template, namespace, name);
    let source = source.with_context(|| format!("no template is called {name}"))?;
    // The provider's machine comes first, and is the pool's until the Machine takes it.
    let (api, machine) = (lab.management(), build(lab, owner, template));
    let mut provided = clone_template(lab, &machine, &source);
    provided["metadata"]["ownerReferences"] = json!([owner_reference(owner)]);
    let provided = api
        .post(&kinds.infrastructure.path(namespace), &provided)
        .await?;
    let outcome = api.post(&kinds.machine.path(namespace), &machine).await;
    if outcome.is_err() {
        api.delete(kinds.infrastructure, &provided).await?;
    }
    outcome.map(drop)
}

pub fn infrastructure(lab: Lab, machine: &Value) -> Option<Arc<Value>> {
    let name = machine.text("spec.infrastructureRef.name");
    lab.management()
        .store
        .get(kinds(lab).infrastructure, machine.namespace(), name)
}

/// The bootstrap Secret of the Machine that owns a provider's machine.
pub fn bootstrap_secret(lab: Lab, infrastructure: &Value) -> Option<Arc<Value>> {
    let (store, namespace) = (&lab.management().store, infrastructure.namespace());
    let machine = store.get(
        kinds(lab).machine,
        namespace,
        infrastructure.controller()?.text("name"),
    )?;
    store.get(
        api::SECRET,
        namespace,
        machine.text("spec.bootstrap.dataSecretName"),
    )
}

pub async fn reconcile(lab: Lab, machine: Arc<Value>) -> Result<()> {
    if paused(lab, &machine) {
        return Ok(());
    }
    if machine.deleting() {
        return deletion::step(lab, &machine).await;
    }
    let kind = kinds(lab).machine;
    let provided = infrastructure(lab, &machine);
    if let Some(provided) = provided.as_ref().filter(|own| own.controller().is_none()) {
        let take = |new: &mut Value| {
            new["metadata"]["ownerReferences"] = json!([controller_reference(&machine)])
        };
        lab.management()
            .edit(kinds(lab).infrastructure, provided, take)
            .await?;
    }
    let provided = provided.filter(|provided| is_provisioned(provided));
    let mut status = machine["status"].clone();
    if let Some(provided) = &provided {
        let id = provided.at("spec.providerID");
        if machine.at("spec.providerID") != id {
            let change = |new: &mut Value| new["spec"]["providerID"] = id.clone();
            return lab
                .management()
                .edit(kind, &machine, change)
                .await
                .map(drop);
        }
        status["addresses"] = provided.at("status.addresses").clone();
        if is_v1beta1(lab) {
            (status["infrastructureReady"], status["bootstrapReady"]) = (json!(true), json!(true));
        } else {
            status["initialization"] =
                json!({"infrastructureProvisioned": true, "bootstrapDataSecretCreated": true});
        }
    }
    let node = lab.api.store.all(api::NODE).into_iter().find(|node| {
        machine.has("spec.providerID")
            && node.at("spec.providerID") == machine.at("spec.providerID")
    });
    if let Some(node) = &node {
        lab.api
            .edit(api::NODE, node, |new| {
                point_back(&machine, new);
                let taint = json!({"key": OUTDATED, "effect": "PreferNoSchedule"});
                set_listed(
                    &mut new["spec"],
                    "taints",
                    taint,
                    is_outdated(lab, &machine),
                );
            })
            .await?;
        if !status.has("nodeRef") {
            status["nodeRef"] = match is_v1beta1(lab) {
                true => {
                    json!({"apiVersion": "v1", "kind": "Node", "name": node.name(), "uid": node.uid()})
                }
                false => json!({"name": node.name()}),
            };
        }
    }
    status["phase"] = json!(
        match (status.has("nodeRef"), machine.has("spec.providerID")) {
            (true, _) => "Running",
            (_, true) => "Provisioned",
            _ => "Provisioning",
        }
    );
    status["observedGeneration"] = machine.at("metadata.generation").clone();
    let ready = node.is_some_and(|node| node.is("Ready"));
    let mut conditions = vec![
        ("InfrastructureReady", provided.is_some()),
        ("NodeHealthy", ready),
        ("Ready", ready),
    ];
    if !is_v1beta1(lab) {
        conditions.extend([("NodeReady", ready), ("Available", ready)]);
    }
    if machine.label(CONTROL_PLANE_LABEL).is_some() && status.has("nodeRef") {
        let name = status.text("nodeRef.name");
        conditions.extend(control_plane::health(lab, name));
    }
    for (condition, holds) in conditions {
        mark(
            lab,
            &mut status,
            condition,
            holds,
            if holds { "Ready" } else { "NotReady" },
            "",
        );
    }
    lab.management()
        .set_status(kind, &machine, status)
        .await
        .map(drop)
}

/// `shouldNodeHaveOutdatedTaint`.
fn is_outdated(lab: Lab, machine: &Value) -> bool {
    let owner = |kind, child: &Value| {
        let name = child.controller()?.text("name");
        lab.management().store.get(kind, child.namespace(), name)
    };
    owner(kinds(lab).set, machine).is_some_and(|set| {
        owner(kinds(lab).deployment, &set).is_some_and(|top| revision(&set) < revision(&top))
    })
}

/// Annotates the Node, and gives it the few labels that may pass (`util/labels`, `GetManagedLabels`).
fn point_back(machine: &Value, node: &mut Value) {
    let owner = machine.controller().unwrap_or(&Value::Null);
    for (key, value) in [
        ("cluster.x-k8s.io/machine", machine.name()),
        (CLUSTER_LABEL, machine.text("spec.clusterName")),
        ("cluster.x-k8s.io/cluster-namespace", machine.namespace()),
        ("cluster.x-k8s.io/owner-kind", owner.text("kind")),
        ("cluster.x-k8s.io/owner-name", owner.text("name")),
    ] {
        node["metadata"]["annotations"][key] = json!(value);
    }
    for (key, value) in entries(machine.at("metadata.labels")) {
        let domain = key.split('/').next().unwrap_or_default();
        let within = |root: &str| domain == root || domain.ends_with(&format!(".{root}"));
        if domain == "node-role.kubernetes.io"
            || within("node-restriction.kubernetes.io")
            || within("node.cluster.x-k8s.io")
        {
            node["metadata"]["labels"][key] = value.clone();
        }
    }
}
