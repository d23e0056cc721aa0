//! What the hub's Ironic does to a server. Its ramdisk is the discovery image, and its deploy step
//! starts the Agent and waits for the installer (`docs/hive-integration/baremetal-agent-controller.md`).

use super::{agent, infra_env};
use crate::{
    delay,
    metal3::{Pass, ironic},
    network::Uplink,
    object::Object,
    power,
    server::{Ramdisk, Server},
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};

/// Begins `deployed_for` and `booted_for` while a host's deploy step waits.
const WAITING: &str = "discovery for ";

pub fn runs_agent(server: &Server) -> bool {
    let ramdisk = &server.state().ramdisk;
    ramdisk
        .as_ref()
        .is_some_and(|own| own.booted_for.starts_with(WAITING))
}

/// Records that the Agent runs, for this host if there is one.
pub fn start_agent(server: &Server, host: Option<&Value>, uplink: Uplink) {
    let booted_for = format!("{WAITING}{}", host.map_or("", Object::uid));
    let mut state = server.state();
    state.deployed_for = host.map(|_| booted_for.clone());
    state.ramdisk = Some(Ramdisk { booted_for, uplink });
}

/// The installer has written the disk, which ends the deploy step.
pub fn finish(server: &Server) {
    if let Some(purpose) = &mut server.state().deployed_for {
        *purpose = purpose.trim_start_matches(WAITING).into();
    }
}

/// Boots the image unless it runs for this host already. Gives its uplink if it can call the hub.
async fn boot(lab: Lab, host: &Value, env: &Value, server: &Server, what: &str) -> Option<Uplink> {
    let running = server.state().ramdisk.clone();
    if let Some(running) = running.filter(|own| own.booted_for.ends_with(host.uid())) {
        return Some(running.uplink);
    }
    power::boot_ramdisk(lab, server, "discovery");
    let uplink = infra_env::uplink(lab, env, server).filter(|_| ironic::can_boot(host, server));
    power::judge_twins(lab, server, None, uplink.as_ref().map(|own| own.ip));
    delay::play(lab, what, host.name(), 1000).await;
    server.state().ramdisk = uplink.clone().map(|uplink| Ramdisk {
        booted_for: host.uid().into(),
        uplink,
    });
    uplink
}

/// Without an image the host waits, with no error.
pub async fn inspect(pass: &mut Pass, server: &Server) {
    let (lab, host) = (pass.lab, pass.host.clone());
    let Some(env) = infra_env::with_image(lab, &host) else {
        return;
    };
    match boot(lab, &host, &env, server, "inspecting").await {
        Some(uplink) => {
            pass.status["hardware"] = ironic::hardware(lab, server, &uplink, false);
            pass.status["poweredOn"] = json!(true);
            pass.enter("preparing");
        }
        None => pass.fail(
            "inspection error",
            "timeout reached while inspecting the node",
        ),
    }
}

/// The host stays `provisioning` for as long as its Agent is not installed.
pub async fn provision(pass: &mut Pass, server: &'static Server) -> Result<()> {
    let (lab, host) = (pass.lab, pass.host.clone());
    let purpose = server.state().deployed_for.clone().unwrap_or_default();
    if purpose == host.uid() {
        pass.record_deployment();
    } else if !purpose.ends_with(host.uid())
        && let Some(env) = infra_env::with_image(lab, &host)
    {
        let Some(uplink) = boot(lab, &host, &env, server, "ramdisk-boot").await else {
            let message = "Image provisioning failed: timeout reached while waiting for callback";
            pass.fail("provisioning error", message);
            return Ok(());
        };
        agent::register(lab, &env, server, uplink.clone()).await?;
        start_agent(server, Some(&host), uplink);
        pass.status["poweredOn"] = json!(true);
    }
    Ok(())
}
