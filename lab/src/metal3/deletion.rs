//! What deleting a host does to its server (baremetal-operator, `host_state_machine.go`).

use super::{FINALIZER, credentials, host::Pass, ironic};
use crate::{
    api, delay,
    object::{Object, set_listed},
    power,
};
use anyhow::Result;
use serde_json::{Value, json};

const POWERING_OFF: &str = "powering off before delete";

pub async fn step(pass: &mut Pass) -> Result<()> {
    let (lab, host) = (pass.lab, pass.host.clone());
    // Power-off before deletion came with 4.14.
    let powers_off = lab.since(14) && !host.flag("spec.disablePowerOff");
    let last_stop = if powers_off { POWERING_OFF } else { "deleting" };
    // Without its annotation it is attached again, and then deprovisioned (observed on baremetal-operator).
    let annotation = host.annotation(super::DETACHED);
    let detached = pass.status["operationalStatus"] == "detached" && annotation.is_some();
    let arguments: Value = serde_json::from_str(annotation.unwrap_or_default()).unwrap_or_default();
    match pass.state() {
        state if detached && arguments["deleteAction"] == "delay" && state != "deleting" => {}
        "deleting" => {
            delay::play(lab, "deleting", host.name(), 300).await;
            credentials::release(pass.api, &host).await?;
            let change = |new: &mut Value| {
                set_listed(&mut new["metadata"], "finalizers", json!(FINALIZER), false)
            };
            pass.api.edit(api::HOST, &host, change).await?;
        }
        "deprovisioning" | POWERING_OFF => use_bmc(pass, last_stop).await?,
        "" | "unmanaged" => pass.enter("deleting"),
        // 4.14 and 4.15 power off even a detached host, if it is externally provisioned.
        "externally provisioned" if detached && !lab.since(16) => pass.enter(last_stop),
        _ if detached => pass.enter("deleting"),
        "provisioning" | "provisioned" => pass.enter("deprovisioning"),
        _ => pass.enter(last_stop),
    }
    Ok(())
}

async fn use_bmc(pass: &mut Pass, last_stop: &str) -> Result<()> {
    if pass.backing_off() {
        return Ok(());
    }
    let (lab, host) = (pass.lab, pass.host.clone());
    delay::play(lab, pass.state(), host.name(), 500).await;
    let secret = pass.api.store.get(
        api::SECRET,
        host.namespace(),
        host.text("spec.bmc.credentialsName"),
    );
    let powering_off = pass.state() == POWERING_OFF;
    match ironic::connect(lab, &host, &secret.unwrap_or_default()) {
        Ok(server) if powering_off => {
            power::off(lab, server, "Metal3, as its host was deleted");
            pass.status["poweredOn"] = json!(false);
            pass.enter("deleting");
        }
        Ok(server) => {
            pass.deprovision(server)?;
            pass.enter(last_stop);
        }
        // It gives up after more than three errors, and the server stays as it is.
        Err(_) if pass.status.number("errorCount") > 3 => pass.enter("deleting"),
        Err(why) => pass.fail(
            if powering_off {
                "power management error"
            } else {
                "provisioning error"
            },
            &why,
        ),
    }
    Ok(())
}
