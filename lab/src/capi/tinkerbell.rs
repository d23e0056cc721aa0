//! TinkerbellMachines and Hardware (cluster-api-provider-tinkerbell, `controller/machine/`).

use super::{HARDWARE, kinds, kubeadm, machine::bootstrap_secret, paused};
use crate::{
    delay, network,
    object::{Object, selects, set_listed, unset},
    power,
    server::Server,
    world::Lab,
};
use anyhow::{Context, Result};
use serde_json::{Value, json};
use std::sync::Arc;

const FINALIZER: &str = "tinkerbellmachine.infrastructure.cluster.x-k8s.io";
const OWNER: &str = "v1alpha1.tinkerbell.org/ownerName";
const OWNER_NAMESPACE: &str = "v1alpha1.tinkerbell.org/ownerNamespace";

pub fn provider_id(hardware: &Value) -> String {
    format!("tinkerbell://{}/{}", hardware.namespace(), hardware.name())
}

pub fn claim(machine: &Value, hardware: &mut Value) {
    hardware["metadata"]["labels"][OWNER] = json!(machine.name());
    hardware["metadata"]["labels"][OWNER_NAMESPACE] = json!(machine.namespace());
    set_listed(
        &mut hardware["metadata"],
        "finalizers",
        json!(FINALIZER),
        true,
    );
}

fn server_of(lab: Lab, hardware: &Value) -> Result<&'static Server> {
    let mac = hardware.at("spec.interfaces")[0].text("dhcp.mac");
    let server = lab
        .servers
        .iter()
        .find(|server| server.board().macs[0] == mac);
    server.with_context(|| format!("no server boots from {mac}"))
}

/// `hardwareForMachine`: any required term will do, and the first by name is taken.
fn choose(all: Vec<Arc<Value>>, machine: &Value) -> Option<Arc<Value>> {
    let terms = machine.items("spec.hardwareAffinity.required");
    all.into_iter().find(|hardware| {
        hardware.label(OWNER).is_none()
            && (terms.is_empty()
                || terms
                    .iter()
                    .any(|term| selects(&term["labelSelector"], hardware)))
    })
}

pub async fn reconcile(lab: Lab, machine: Arc<Value>) -> Result<()> {
    let kind = kinds(lab).infrastructure;
    if paused(lab, &machine) {
        return Ok(());
    }
    let all = lab.api.store.all(HARDWARE);
    let owned = all
        .iter()
        .find(|hardware| hardware.label(OWNER) == Some(machine.name()))
        .cloned();
    if machine.deleting() {
        if let Some(hardware) = owned {
            release(lab, &hardware).await?;
        }
        return lab
            .api
            .finalize(kind, &machine, FINALIZER, false)
            .await
            .map(drop);
    }
    if lab.api.finalize(kind, &machine, FINALIZER, true).await? || machine.flag("status.ready") {
        return Ok(());
    }
    let Some(hardware) = owned else {
        if let Some(free) = choose(all, &machine) {
            lab.api
                .edit(HARDWARE, &free, |new| claim(&machine, new))
                .await?;
        }
        return Ok(());
    };
    let server = server_of(lab, &hardware)?;
    // The disk is written once, even if recording that has to be tried again.
    if server.state().deployed_for.as_deref() != Some(machine.uid()) {
        let pool = bootstrap_secret(lab, &machine).and_then(|secret| kubeadm::pool(&secret));
        let Some(pool) = pool.filter(|_| !server.state().bmc.down) else {
            return Ok(());
        };
        power::boot_ramdisk(lab, server, "a Tinkerbell workflow");
        delay::play(lab, "provisioning", hardware.name(), 1000).await;
        server.state().default_name = hardware.name().into();
        power::install(
            lab,
            server,
            hardware.at("spec.disks")[0].text("device"),
            pool,
            Some(network::installed(server)),
        )?;
        server.state().provider_id = Some(provider_id(&hardware));
        server.state().deployed_for = Some(machine.uid().into());
        power::boot(lab, server);
    }
    let record = |new: &mut Value| {
        new["spec"]["hardwareName"] = json!(hardware.name());
        new["spec"]["providerID"] = json!(provider_id(&hardware));
    };
    let machine = lab.api.edit(kind, &machine, record).await?;
    let status =
        json!({"ready": true, "addresses": [{"type": "InternalIP", "address": server.ip}]});
    lab.api.set_status(kind, &machine, status).await.map(drop)
}

/// Released Hardware can be selected again at once. Without a BMC it keeps running.
async fn release(lab: Lab, hardware: &Value) -> Result<()> {
    if hardware.has("spec.bmcRef") {
        let server = server_of(lab, hardware)?;
        delay::play(lab, "power", hardware.name(), 500).await;
        anyhow::ensure!(
            !server.state().bmc.down,
            "the BMC of {} does not answer",
            server.name
        );
        power::off(lab, server, "Tinkerbell");
    }
    let change = |new: &mut Value| {
        unset(&mut new["metadata"]["labels"], OWNER);
        unset(&mut new["metadata"]["labels"], OWNER_NAMESPACE);
        set_listed(&mut new["metadata"], "finalizers", json!(FINALIZER), false);
    };
    lab.api.edit(HARDWARE, hardware, change).await.map(drop)
}
