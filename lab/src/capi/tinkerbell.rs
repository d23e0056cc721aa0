//! TinkerbellMachines and Hardware (cluster-api-provider-tinkerbell, `controller/machine/`).

use super::{HARDWARE, kinds, kubeadm, machine::bootstrap_secret, paused, rufio};
use crate::{
    delay, network,
    object::{Object, selects, set_listed, unset},
    power,
    server::{Power, Server},
    world::Lab,
};
use anyhow::{Context, Result};
use serde_json::{Value, json};
use std::sync::Arc;

const FINALIZER: &str = "tinkerbellmachine.infrastructure.cluster.x-k8s.io";
pub const OWNER: &str = "v1alpha1.tinkerbell.org/ownerName";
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
    let all = lab.management().store.all(HARDWARE);
    let owned = all
        .iter()
        .find(|hardware| hardware.label(OWNER) == Some(machine.name()))
        .cloned();
    if machine.deleting() {
        if let Some(hardware) = owned {
            // Without a BMC it keeps running.
            let record = hardware.text("spec.bmcRef.name");
            if !record.is_empty() && !rufio::power_off(lab, &machine, record).await? {
                return Ok(());
            }
            release(lab, &hardware).await?;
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
        || machine.flag("status.ready")
        || machine.controller().is_none()
    {
        return Ok(());
    }
    let Some(hardware) = owned else {
        if let Some(free) = choose(all, &machine) {
            lab.management()
                .edit(HARDWARE, &free, |new| claim(&machine, new))
                .await?;
        }
        return Ok(());
    };
    let record = |new: &mut Value| {
        new["spec"]["hardwareName"] = json!(hardware.name());
        new["spec"]["providerID"] = json!(provider_id(&hardware));
    };
    let machine = lab.management().edit(kind, &machine, record).await?;
    let server = server_of(lab, &hardware)?;
    let cut_short = Some(format!("{} in vain", machine.uid()));
    if server.state().deployed_for == cut_short {
        return Ok(());
    }
    // The disk is written once, even if recording that has to be tried again.
    if server.state().deployed_for.as_deref() != Some(machine.uid()) {
        let pool = bootstrap_secret(lab, &machine).and_then(|secret| kubeadm::pool(&secret));
        let Some(pool) = pool.filter(|_| !server.state().bmc.down) else {
            return Ok(());
        };
        power::boot_ramdisk(lab, server, "a Tinkerbell workflow");
        delay::play(lab, "provisioning", hardware.name(), 1000).await;
        if server.state().power != Power::On {
            // The workflow never ends, and nothing starts it again.
            server.state().deployed_for = cut_short;
            return Ok(());
        }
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
    let status =
        json!({"ready": true, "addresses": [{"type": "InternalIP", "address": server.ip}]});
    lab.management()
        .set_status(kind, &machine, status)
        .await
        .map(drop)
}

/// Released Hardware can be selected again at once.
async fn release(lab: Lab, hardware: &Value) -> Result<()> {
    let change = |new: &mut Value| {
        unset(&mut new["metadata"]["labels"], OWNER);
        unset(&mut new["metadata"]["labels"], OWNER_NAMESPACE);
        set_listed(&mut new["metadata"], "finalizers", json!(FINALIZER), false);
    };
    lab.management()
        .edit(HARDWARE, hardware, change)
        .await
        .map(drop)
}
