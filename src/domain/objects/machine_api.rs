//! OpenShift's Machine API, and the controllers that act on Machines.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::json::{Parsed, Raw};
use super::kind::{HOSTS_NAMESPACE, MACHINE_GROUP, resource};
use super::metal3;
use crate::model::{
    Autoscaler, HealthCheck, HostName, Kind, Labels, Machine, MachineName, Meta, New, NodeName,
    RUN_ANNOTATION, Role, RunId,
};

pub const PAUSED: &str = "cluster.x-k8s.io/paused";
/// The second is the only one that 4.10 and 4.11 know.
pub const DELETE_MARKS: [&str; 2] = [
    "machine.openshift.io/delete-machine",
    "machine.openshift.io/cluster-api-delete-machine",
];
/// Prefixes of the Node labels and taints that machine controllers own.
pub const CONTROLLER_DOMAINS: [&str; 4] = [
    MACHINE_GROUP,
    "cluster.x-k8s.io",
    "metal3.io",
    "eks.amazonaws.com",
];

const ROLE: &str = "machine.openshift.io/cluster-api-machine-role";
pub const SCALERS: [&str; 3] = [
    "metal3.io/autoscale-to-hosts",
    "machine.openshift.io/cluster-api-autoscaler-node-group-min-size",
    "machine.openshift.io/cluster-api-autoscaler-node-group-max-size",
];

/// Whether a MachineAutoscaler writes this annotation, and would put it back.
pub fn autoscaler_owns(annotation: &str) -> bool {
    SCALERS[1..].contains(&annotation)
}

fn name_in(reference: &str) -> &str {
    reference.rsplit('/').next().unwrap_or(reference)
}

/// The Machine that a Node's annotation names.
pub fn machine_of(node: &Meta) -> Option<MachineName> {
    name_in(node.annotation("machine.openshift.io/machine")?)
        .parse()
        .ok()
}

pub fn machine(raw: &Value) -> Parsed<Machine> {
    let meta = raw.meta();
    let hooks = ["preDrain", "preTerminate"].iter().flat_map(|phase| {
        let hooks = raw.items(&format!("/spec/lifecycleHooks/{phase}")).iter();
        hooks.map(|hook| hook.text("/name").to_string())
    });
    let annotated = meta.annotation(metal3::HOST_ANNOTATION);
    Ok(Machine {
        role: match meta.labels.get(ROLE).map(String::as_str) {
            Some("master") => Role::Master,
            Some("arbiter") => Role::Arbiter,
            _ => Role::Worker,
        },
        phase: raw.text("/status/phase").into(),
        node: raw.some_text("/status/nodeRef/name").map(NodeName::trusted),
        host: metal3::host_in_provider_id(raw.text("/spec/providerID"))
            .or_else(|| name_in(annotated?).parse().ok()),
        addresses: raw.internal_addresses(),
        hooks: hooks.collect(),
        error: raw
            .some_text("/status/errorMessage")
            .or(raw.some_text("/status/errorReason")),
        marked: DELETE_MARKS
            .iter()
            .any(|key| meta.annotation(key).is_some_and(|v| !v.is_empty())),
        node_labels: raw.typed("/spec/metadata/labels")?,
        node_annotations: raw.typed("/spec/metadata/annotations")?,
        taints: raw.typed("/spec/taints")?,
        meta,
        ..Machine::default()
    })
}

pub fn autoscaler(raw: &Value) -> Parsed<Autoscaler> {
    Ok(Autoscaler {
        meta: raw.meta(),
        set: raw.text("/spec/scaleTargetRef/name").into(),
        min: raw.typed("/spec/minReplicas")?,
        max: raw.typed("/spec/maxReplicas")?,
    })
}

pub fn machine_health_check(raw: &Value) -> Parsed<HealthCheck> {
    let meta = raw.meta();
    let paused_by = Vec::from_iter(meta.annotation(PAUSED).map(String::from));
    Ok(HealthCheck::new(
        meta.target(Kind::MachineHealthCheck),
        raw.typed("/spec/selector")?,
        paused_by,
    ))
}

/// A host's `consumerRef` for the Machine of this name, which need not exist yet.
pub fn consumer_ref(machine: &str) -> Value {
    json!({
        "apiVersion": resource(Kind::Machine).api_version(),
        "kind": "Machine",
        "name": machine,
        "namespace": HOSTS_NAMESPACE,
    })
}

/// The labels of a new Machine: its predecessor's, with the three that are required.
pub fn machine_labels(old: Option<&Machine>, cluster: &str, role: Role) -> Labels {
    let mut labels = old.map(|old| old.meta.labels.clone()).unwrap_or_default();
    labels.insert(
        format!("{MACHINE_GROUP}/cluster-api-cluster"),
        cluster.into(),
    );
    labels.insert(
        format!("{MACHINE_GROUP}/cluster-api-machine-type"),
        role.as_str().into(),
    );
    labels
        .entry(ROLE.into())
        .or_insert_with(|| role.as_str().into());
    labels
}

pub fn provider_spec(user_data: &str, host_selector: Value) -> Value {
    json!({"value": {
        "apiVersion": "baremetal.cluster.k8s.io/v1alpha1",
        "kind": "BareMetalMachineProviderSpec",
        "customDeploy": {"method": "install_coreos"},
        "hostSelector": host_selector,
        "image": {"checksum": "", "url": ""},
        "userData": {"name": user_data},
    }})
}

/// A Machine pinned to the new host. Its providerSpec is built again, since an old one may
/// name an image that is gone, and an Assisted Installer's was never used to install anything.
pub fn machine_manifest(
    name: &MachineName,
    new: &New,
    labels: &Labels,
    node_annotations: &BTreeMap<String, String>,
    run: &RunId,
) -> Value {
    let mut manifest = json!({
        "apiVersion": resource(Kind::Machine).api_version(),
        "kind": "Machine",
        "metadata": {
            "name": name,
            "namespace": HOSTS_NAMESPACE,
            "labels": labels,
            "annotations": {RUN_ANNOTATION: run},
        },
        "spec": {
            "metadata": {},
            // If the host vanished, the annotation would be ignored and another host installed
            // at random. The selector leaves no other to choose.
            "providerSpec": provider_spec(&new.user_data, json!({"matchLabels": {RUN_ANNOTATION: run}})),
        },
    });
    let (node_labels, taints) = new.machine_decoration();
    if !node_labels.is_empty() {
        manifest["spec"]["metadata"]["labels"] = json!(node_labels);
    }
    if !node_annotations.is_empty() {
        manifest["spec"]["metadata"]["annotations"] = json!(node_annotations);
    }
    if !taints.is_empty() {
        manifest["spec"]["taints"] = json!(taints);
    }
    pin(&mut manifest, &new.host);
    manifest
}

/// Ties a Machine's manifest to its host.
pub fn pin(manifest: &mut Value, host: &HostName) {
    manifest["metadata"]["annotations"][metal3::HOST_ANNOTATION] =
        format!("{HOSTS_NAMESPACE}/{host}").into();
}
