//! The played kubelet of each server.

pub mod certificates;
mod endpoint;
mod exec;
pub mod node;
mod pods;
mod port_forward;
mod programs;

use crate::{
    api, delay,
    network::Uplink,
    reconcile::{self, pause},
    server::Server,
    world::Lab,
};
use anyhow::{Context, Result};
use std::net::Ipv4Addr;

const PORT: u16 = 10250;

/// Starts the reporting that all kubelets share.
pub fn start(lab: Lab) {
    reconcile::each(lab, api::NODE, |_| true, node::report);
    reconcile::each(lab, api::POD, |_| true, pods::run);
    reconcile::whole(lab, "kubelet signers", certificates::check_signers);
    tokio::spawn(node::renew_leases(lab));
}

/// A kubelet that starts with no certificate on its disk asks for new ones.
pub fn restart(server: &Server) {
    let has_file = server.root.join(certificates::FILE).exists();
    let state = &mut *server.state();
    state.kubelet_restarted = true;
    if let Some(install) = state.install.as_mut().filter(|_| !has_file) {
        (install.has_client_cert, install.signer, install.serving) = (false, None, None);
        (state.registered, state.kubelet_rejected) = (false, false);
    }
}

/// One kubelet, from boot until its server stops.
pub async fn run(lab: Lab, server: &'static Server, ip: Ipv4Addr) {
    let join = async {
        // The seeded Nodes are registered on their kubelets' behalf.
        if !lab.memory().ready {
            server.state().registered = true;
        } else {
            // A new system pivots to its pool's release, and reboots.
            let is_new = server
                .install()
                .is_some_and(|install| !install.has_client_cert);
            let what = if is_new { "first-boot" } else { "booting" };
            delay::play(lab, what, &server.name, 1000).await;
            restart(server);
        }
        loop {
            if !std::mem::take(&mut server.state().kubelet_restarted) {
                pause(300).await;
            } else if let Err(error) = join(lab, server).await {
                eprintln!("kubelet on {}: {error:#}", server.name);
                server.state().kubelet_restarted = true;
                pause(1000).await;
            }
        }
    };
    tokio::join!(join, endpoint::serve(lab, server, ip));
}

/// Client certificate, Node, serving certificate (kubernetes, `pkg/kubelet/certificate`).
/// A kubelet registers once per start: it does not bring back a Node that is deleted later.
async fn join(lab: Lab, server: &Server) -> Result<()> {
    let install = server.install().context("no operating system")?;
    let change =
        |change: &dyn Fn(&mut crate::server::Install)| server.state().install.as_mut().map(change);
    if !install.has_client_cert {
        certificates::obtain(lab, &install.node, None).await?;
        change(&|install| install.has_client_cert = true);
        std::fs::write(server.root.join(certificates::FILE), "")?;
    }
    lab.api
        .create(api::NODE, &node::object(lab, server, &install, false))
        .await?;
    if !server.state().registered {
        delay::play(lab, "node-network", &server.name, 600).await;
        server.state().registered = true;
        lab.api.store.wake();
    }
    if install.serving.is_none() {
        let pair = certificates::obtain(
            lab,
            &install.node,
            install.uplink.as_ref().map(Uplink::addresses),
        )
        .await?;
        change(&|install| install.serving = Some(pair.clone()));
    }
    Ok(())
}
