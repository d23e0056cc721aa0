//! The host and Machine that the hub makes in the spoke, and their removal.

use super::{harm, inventory, record::Record};
use crate::{
    api::{self, Kind},
    machine::{self, HOST_ANNOTATION, NODE_ANNOTATION},
    object::Object,
    world::{Lab, MACHINE_API},
};
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

const TYPE: &str = "machine.openshift.io/cluster-api-machine-type";

async fn create_or_update(
    lab: Lab,
    kind: Kind,
    name: &str,
    change: impl Fn(&mut Value),
) -> Result<()> {
    if let Some(old) = lab.api.store.get(kind, MACHINE_API, name) {
        return lab.api.edit(kind, &old, change).await.map(drop);
    }
    let mut new = kind.object(MACHINE_API, name, json!({}));
    change(&mut new);
    lab.api.post(&kind.path(MACHINE_API), &new).await.map(drop)
}

/// Each spec replaces that of an object with the same name (`bmh_agent_controller.go`,
/// `reconcileDay2SpokeBMH`).
pub async fn create(lab: Lab, cluster: &str, host: &Value, agent: &Value) -> Result<()> {
    let mut machines = lab.api.store.all(api::MACHINE).into_iter();
    let master = machines.find(|own| own.label(TYPE) == Some("master"));
    let master = master.context("There are no machines with master label")?;
    let image = master.at("spec.providerSpec.value.image");
    ensure!(
        image.is_object(),
        "master machine ProviderSpec missing 'image' field"
    );

    let name = format!("{cluster}-{}", host.name());
    let unmanaged = |new: &mut Value| {
        new["spec"] = host["spec"].clone();
        new["spec"]["bmc"] = json!({"address": "", "credentialsName": ""});
        new["spec"]["consumerRef"] = machine::reference(MACHINE_API, &name);
        new["metadata"]["annotations"]["inspect.metal3.io"] = json!("disabled");
        if new.text("status.hardware.hostname").is_empty() {
            new["metadata"]["annotations"]["inspect.metal3.io/hardwaredetails"] =
                json!(inventory::hardware_details(agent).to_string());
        }
    };
    create_or_update(lab, api::HOST, host.name(), unmanaged).await?;
    let role = agent.text("status.role");
    let pinned = |new: &mut Value| {
        let metadata = &mut new["metadata"];
        metadata["annotations"][HOST_ANNOTATION] = json!(format!("{MACHINE_API}/{}", host.name()));
        for (key, value) in [
            (machine::CLUSTER_LABEL, cluster),
            (machine::ROLE, role),
            (TYPE, role),
        ] {
            metadata["labels"][key] = json!(value);
        }
        new["spec"] = json!({"lifecycleHooks": {}, "metadata": {}, "providerSpec": {"value": {
            "apiVersion": "baremetal.cluster.k8s.io/v1alpha1", "kind": "BareMetalMachineProviderSpec",
            "image": {"checksum": image.text("checksum"), "url": image.text("url")},
        }}});
    };
    create_or_update(lab, api::MACHINE, &name, pinned).await
}

/// It finds everything through the Node of this name (`agent_controller.go`, `removeSpokeResources`).
pub async fn clean_up(lab: Lab, name: &str, record: &Record) -> Result<()> {
    let Some(node) = lab.node(name) else {
        return Ok(());
    };
    harm::judge_cleanup(lab, &node, record);
    let named = |kind, key: Option<&str>| {
        let (namespace, name) = key?.split_once('/')?;
        lab.api.store.get(kind, namespace, name)
    };
    let Some(machine) = named(api::MACHINE, node.annotation(NODE_ANNOTATION)) else {
        return lab.api.delete(api::NODE, &node).await;
    };
    let annotate = async |kind, object: &Value, annotations| {
        let patch = json!({"metadata": {"annotations": annotations}});
        lab.api
            .merge(kind, object, "assisted-service", &patch)
            .await
    };
    let marks = json!({
        "machine.openshift.io/delete-machine": "true", "machine.openshift.io/exclude-node-draining": "true",
    });
    annotate(api::MACHINE, &machine, marks).await?;
    let set = machine.label("machine.openshift.io/cluster-api-machineset");
    let set = set.and_then(|name| lab.api.store.get(api::MACHINE_SET, MACHINE_API, name));
    if let Some(set) = &set {
        let follows = json!({"metal3.io/autoscale-to-hosts": "true"});
        annotate(api::MACHINE_SET, set, follows).await?;
    }
    if let Some(host) = named(api::HOST, machine.annotation(HOST_ANNOTATION)) {
        lab.api.delete(api::HOST, &host).await?;
    }
    // A set that follows its hosts deletes the Machine itself.
    match set {
        Some(_) => Ok(()),
        None => lab.api.delete(api::MACHINE, &machine).await,
    }
}
