//! `lab install`: what Ironic would do, for a lab whose Metal3 is real and boots nothing.

use crate::{
    api, disks::ROOT_DISK, fault, metal3::ironic, network, object::Object, power, world::Lab,
};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::sync::Arc;

#[derive(clap::Args, Serialize, Deserialize)]
pub struct Order {
    server: String,
    /// Install on the root disk for this pool, whatever the server's host says
    #[arg(long, value_parser = ["master", "worker", "arbiter"])]
    pool: Option<String>,
}

pub fn run(lab: Lab, order: &Order) -> Result<()> {
    let server = fault::find(lab, &order.server)?;
    if let Some(pool) = &order.pool {
        power::boot_ramdisk(lab, server, "`lab install`");
        server.state().default_name = server.node.clone();
        power::install(
            lab,
            server,
            ROOT_DISK,
            pool,
            Some(network::installed(server)),
        )?;
        power::first_boot(lab, server, "");
        return Ok(());
    }
    let is_own = |host: &Arc<Value>| {
        host.text("spec.bmc.address")
            .contains(&format!("//{}:", server.bmc_ip))
            && host.has("spec.userData")
            && !host.deleting()
    };
    let host = lab.api.store.all(api::HOST).into_iter().find(is_own);
    let host = host.with_context(|| {
        format!(
            "no host of {} has user data; name a pool with --pool",
            server.name
        )
    })?;
    power::boot_ramdisk(lab, server, "`lab install`");
    server.state().default_name = host.name().into();
    ironic::deploy(lab, &host, server).map_err(anyhow::Error::msg)
}
