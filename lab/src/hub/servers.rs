//! The hub's real programs: etcd, kube-apiserver and the garbage collector.

use crate::{
    control_plane::{self, Site},
    etcd,
    knob::Switch,
    process,
    reconcile::{pause, until},
    seed,
    world::Lab,
};
use anyhow::{Context, Result, bail, ensure};
use std::convert::Infallible;
use tokio::process::Child;

/// An etcd of one member, on no server.
fn start_etcd(lab: Lab, site: Site, peer_port: u16) -> Result<Child> {
    let (prefix, socket) = (site.prefix(), site.socket());
    let peer = format!("http://{}:{peer_port}", lab.ip);
    let mut clients =
        format!("--listen-client-urls=unix://{socket} --advertise-client-urls={peer}");
    if site == Site::Cluster && lab.options.external_etcd {
        let url = etcd::external_url(lab);
        etcd::certificate(lab, &lab.ip.to_string())?.save(&lab.dir.join("pki"), "etcd-external")?;
        clients = format!(
            "--listen-client-urls={url},unix://{socket} --advertise-client-urls={url}
             --cert-file=pki/etcd-external.crt --key-file=pki/etcd-external.key
             --client-cert-auth --trusted-ca-file=pki/etcd-ca.crt"
        );
    }
    let flags = format!(
        "--name=only --data-dir=servers/{prefix}etcd --unsafe-no-fsync --logger=zap --log-level=warn
         {clients}
         --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=only={peer}
         --enable-grpc-gateway=false"
    );
    let args: Vec<String> = flags.split_whitespace().map(String::from).collect();
    let log = lab.dir.join(format!("logs/{prefix}etcd.log"));
    process::spawn(&lab.tools.join("etcd"), &args, &log)
}

/// Runs them for as long as the lab has a hub. Returns only if one of them fails.
pub async fn run(lab: Lab) -> Result<Infallible> {
    // A hosted cluster's etcd is on none of its nodes, and nor is an external one.
    let _guest_etcd = (!lab.options.has_stacked_etcd())
        .then(|| start_etcd(lab, Site::Cluster, 2391))
        .transpose()?;
    if !lab.options.has_second_apiserver() {
        return std::future::pending().await;
    }
    let mut etcd = start_etcd(lab, Site::Hub, 2390)?;
    tokio::select! {
        status = etcd.wait() => bail!("the hub's etcd ended: {}", status?),
        outcome = keep_apiserver(lab) => outcome,
    }
}

async fn keep_apiserver(lab: Lab) -> Result<Infallible> {
    seed::crds::install_on_hub(lab)
        .await
        .context("installing the hub's CRDs")?;
    seed::roles::restore(lab, Site::Hub).await?;
    let switched = async |state| {
        while lab.memory().settings.hub != state {
            pause(50).await;
        }
    };
    loop {
        let mut apiserver = control_plane::start_apiserver(lab, Site::Hub)?;
        let serve = async {
            control_plane::await_apiserver(&lab.hub).await;
            let _manager = control_plane::start_hub_manager(lab)?;
            lab.memory().hub.is_up = true;
            switched(Switch::Off).await;
            anyhow::Ok(())
        };
        tokio::select! {
            status = apiserver.wait() => bail!("the hub's kube-apiserver ended: {}", status?),
            outcome = serve => outcome?,
        }
        apiserver.kill().await?;
        lab.memory().hub.is_up = false;
        switched(Switch::On).await;
    }
}

/// `lab set hub`. It returns once the API server has gone, or answers again.
pub async fn switch(lab: Lab, state: Switch) -> Result<()> {
    ensure!(lab.options.has_second_apiserver(), "this lab has no hub");
    lab.memory().settings.hub = state;
    ensure!(
        until(100, || super::is_up(lab) == (state == Switch::On)).await,
        "the hub's API server did not follow"
    );
    Ok(())
}
