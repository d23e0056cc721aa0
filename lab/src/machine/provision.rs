//! A Machine's way to Running (cluster-api-provider-baremetal, `actuators/machine/actuator.go`;
//! machine-api-operator, `pkg/controller/machine`).

use super::{FINALIZER, HOST_ANNOTATION, consumes, named_host};
use crate::{
    api,
    knob::Switch,
    machine::nodelink,
    object::{Object, condition, entries, now, selects, set_condition, unset},
    pki,
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::sync::Arc;

const PROVIDER_FIELDS: [&str; 7] = [
    "apiVersion",
    "kind",
    "metadata",
    "image",
    "customDeploy",
    "userData",
    "hostSelector",
];

pub fn provider_id(host: &Value) -> String {
    format!(
        "baremetalhost:///{}/{}/{}",
        host.namespace(),
        host.name(),
        host.uid()
    )
}

pub fn reference(namespace: &str, machine: &str) -> Value {
    json!({"apiVersion": api::MACHINE.api_version, "kind": api::MACHINE.name, "name": machine, "namespace": namespace})
}

/// A Machine's addresses come only from its host's inspection. A NIC with none gives an empty one.
pub fn addresses(host: &Value) -> Value {
    let ips = host
        .items("status.hardware.nics")
        .iter()
        .map(|nic| ("InternalIP", nic.text("ip")));
    let names =
        ["Hostname", "InternalDNS"].map(|kind| (kind, host.text("status.hardware.hostname")));
    let known = ips.chain(names.into_iter().filter(|(_, name)| !name.is_empty()));
    known
        .map(|(kind, address)| json!({"type": kind, "address": address}))
        .collect()
}

pub async fn step(lab: Lab, machine: &Value) -> Result<()> {
    if lab
        .api
        .finalize(api::MACHINE, machine, FINALIZER, true)
        .await?
    {
        return Ok(());
    }
    let mut status = machine["status"].clone();
    let host = named_host(lab, machine);
    if status["phase"] == "Failed" {
        if host.is_none() {
            unset(&mut status, "addresses");
        }
        return record(lab, machine, status).await;
    }
    set_condition(&mut status, super::deletion::drainable(lab, machine));
    set_condition(&mut status, condition("Terminable", true, "", ""));
    // `registering` counts as existing, which dooms a Machine that is pinned too early.
    let exists = |host: &&Arc<Value>| {
        consumes(machine, host)
            && matches!(
                host.text("status.provisioning.state"),
                "provisioned" | "externally provisioned" | "unmanaged" | "registering"
            )
    };
    if let Some(host) = host.as_ref().filter(exists) {
        if !machine.has("status.addresses") && lab.memory().settings.instances == Switch::Off {
            return Ok(());
        }
        if !machine.has("spec.providerID") {
            let change = |new: &mut Value| new["spec"]["providerID"] = json!(provider_id(host));
            return lab.api.edit(api::MACHINE, machine, change).await.map(drop);
        }
        set_condition(&mut status, condition("InstanceExists", true, "", ""));
        unset(&mut status, "errorMessage");
        status["addresses"] = addresses(host);
        nodelink::link(lab, machine, &mut status).await?;
        status["phase"] = json!(if status.has("nodeRef") {
            "Running"
        } else {
            "Provisioned"
        });
    } else if machine.has("spec.providerID") {
        set_condition(
            &mut status,
            condition(
                "InstanceExists",
                false,
                "InstanceMissing",
                "Instance not found on provider",
            ),
        );
        status["phase"] = json!("Failed");
        status["errorMessage"] = json!("can't find created instance");
    } else {
        set_condition(
            &mut status,
            condition(
                "InstanceExists",
                false,
                "InstanceNotCreated",
                "Instance has not been created",
            ),
        );
        status["phase"] = json!("Provisioning");
        // An unknown field stops it with no error (observed on the bare-metal provider).
        let parses = entries(machine.at("spec.providerSpec.value"))
            .all(|(key, _)| PROVIDER_FIELDS.contains(&key.as_str()));
        if parses && machine.text("status.phase") == "Provisioning" {
            let Some(host) = host.or_else(|| choose(lab, machine)) else {
                status["errorReason"] = json!("InsufficientResources");
                status["errorMessage"] = json!("No available BareMetalHost found");
                return record(lab, machine, status).await;
            };
            let machine = claim(lab, machine, &host).await?;
            unset(&mut status, "errorReason");
            unset(&mut status, "errorMessage");
            return record(lab, &machine, status).await;
        }
    }
    record(lab, machine, status).await
}

pub async fn record(lab: Lab, machine: &Value, mut status: Value) -> Result<()> {
    if status != machine["status"] {
        status["lastUpdated"] = json!(now());
        lab.api.set_status(api::MACHINE, machine, status).await?;
    }
    Ok(())
}

/// The host reserved for this Machine, or else a random free one.
fn choose(lab: Lab, machine: &Value) -> Option<Arc<Value>> {
    let mut hosts = lab.api.store.all(api::HOST);
    hosts.retain(|host| host.namespace() == machine.namespace());
    if let Some(reserved) = hosts.iter().find(|host| consumes(machine, host)) {
        return Some(reserved.clone());
    }
    hosts.retain(|host| {
        !host.has("spec.consumerRef")
            && !host.deleting()
            && host.text("status.errorMessage").is_empty()
            && host.text("status.provisioning.state") == "available"
            && selects(machine.at("spec.providerSpec.value.hostSelector"), host)
    });
    let host = (!hosts.is_empty()).then(|| hosts.swap_remove(pki::random(hosts.len())))?;
    let released = lab.memory().released_hosts.contains(host.uid());
    if released && let Some(set) = machine.controller() {
        lab.harm(format!(
            "MachineSet {} reinstalled released host {}",
            set.text("name"),
            host.name()
        ));
    }
    Some(host)
}

/// Takes the host with no check on who holds it.
async fn claim(lab: Lab, machine: &Value, host: &Value) -> Result<Value> {
    let provider = machine.at("spec.providerSpec.value");
    let take = |new: &mut Value| {
        let spec = &mut new["spec"];
        if !consumes(machine, host) {
            spec["consumerRef"] = reference(machine.namespace(), machine.name());
        }
        spec["online"] = json!(true);
        if !provider.text("image.url").is_empty() {
            spec["image"] = json!({"url": provider.text("image.url"), "checksum": provider.text("image.checksum")});
        }
        if !provider.text("customDeploy.method").is_empty() {
            spec["customDeploy"] = provider["customDeploy"].clone();
        }
        if provider.has("userData") {
            spec["userData"] =
                json!({"name": provider.text("userData.name"), "namespace": machine.namespace()});
        }
    };
    lab.api.edit(api::HOST, host, take).await?;
    let key = format!("{}/{}", host.namespace(), host.name());
    lab.api
        .edit(api::MACHINE, machine, |new| {
            new["metadata"]["annotations"][HOST_ANNOTATION] = json!(key)
        })
        .await
}
