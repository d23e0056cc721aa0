//! The cluster as its installer left it.

mod agents;
pub mod boot_images;
mod capi;
mod cluster;
pub mod crds;
pub mod files;
pub mod hosted;
mod hosts;
pub mod hub;
mod kubeadm;
mod nodes;
pub mod replay;
pub mod roles;

use crate::{
    api::{Api, Kind},
    disks::ROOT_DISK,
    filesystem, network,
    object::Object,
    openshift::rollout::{self, OPERANDS},
    power,
    reconcile::pause,
    server::Server,
    storage,
    world::{Lab, MACHINE_API},
};
use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use serde_json::Value;

/// Installs and boots every server but the spares.
pub fn install_servers(lab: Lab) -> Result<()> {
    let masters = lab.founders();
    lab.memory().certified.insert(
        rollout::ETCD.first_revision,
        masters
            .map(|server| {
                (
                    server.node.clone(),
                    crate::network::installed(server).ip.to_string(),
                )
            })
            .collect(),
    );
    for (server, pool) in lab
        .servers
        .iter()
        .filter_map(|server| Some((server, server.pool?)))
    {
        server.state().default_name = server.node.clone();
        // Metal3 could not have named such a node, so the site's DNS does.
        if !lab.since(12) || lab.options.domain.is_some() {
            lab.memory().pointers.insert(server.ip, server.node.clone());
        }
        power::install(
            lab,
            server,
            ROOT_DISK,
            pool,
            Some(network::installed(server)),
        )?;
        if !lab.is_openshift() && pool == "master" && lab.options.has_stacked_etcd() {
            filesystem::install_kubeadm_etcd(server)?;
        }
        for operand in OPERANDS
            .iter()
            .filter(|operand| lab.is_openshift() && operand.runs_on(pool))
        {
            for revision in operand.first_revision - 2..=operand.first_revision {
                filesystem::install_revision(lab, server, operand.name, revision)?;
            }
        }
        let hosts = [server.node.clone(), server.ip.to_string()];
        let serving = lab.ca.issue(
            &format!("system:node:{}", server.node),
            Some("system:nodes"),
            &hosts,
        )?;
        if let Some(install) = &mut server.state().install {
            (install.has_client_cert, install.serving) = (true, Some(serving));
        }
        power::on(lab, server);
    }
    Ok(())
}

pub async fn objects(lab: Lab) -> Result<()> {
    if !lab.is_openshift() {
        return capi::seed(lab).await;
    }
    match lab.options.is_hosted() {
        true => hosted::guest(lab).await?,
        false => standalone(lab).await?,
    }
    let stored = lab
        .options
        .storage
        .iter()
        .flat_map(|kind| storage::objects(lab, *kind));
    for (kind, object) in stored.chain(
        crate::kubevirt::objects()
            .into_iter()
            .filter(|_| lab.options.vms),
    ) {
        if kind == crate::api::NODE {
            patiently(|| lab.api.merge(kind, &object, "kubectl-label", &object)).await?;
            continue;
        }
        put(lab, kind, object.namespace(), object.name(), object.clone()).await?;
    }
    match &lab.options.replay {
        Some(dir) => replay::load(lab, dir).await.context("--replay"),
        None => Ok(()),
    }
}

async fn standalone(lab: Lab) -> Result<()> {
    cluster::namespaces(lab).await?;
    let set = nodes::machine_set(lab).await?;
    let installed = lab.servers.iter().filter(|server| server.pool.is_some());
    let nodes = stream::iter(installed)
        .map(Ok)
        .try_for_each_concurrent(12, |server| nodes::seed(lab, server, set.as_ref()));
    let free = try_join_all(available(lab).map(|server| hosts::free(lab, MACHINE_API, server)));
    tokio::try_join!(nodes, free, cluster::seed(lab)).map(drop)
}

/// The spares that `--available` registers.
fn available(lab: Lab) -> impl Iterator<Item = &'static Server> {
    lab.servers.iter().rev().take(lab.options.available.into())
}

/// Repeats a call that a busy or starting API server has failed.
async fn patiently<T, F: Future<Output = Result<T>>>(call: impl Fn() -> F) -> Result<T> {
    for _ in 0..100 {
        match call().await {
            Err(error)
                if ![400, 403, 422]
                    .iter()
                    .any(|&code| crate::api::refused(&error, code)) =>
            {
                pause(150).await
            }
            outcome => return outcome,
        }
    }
    call().await
}

/// Of what is seeded, a separate management cluster has every namespace but `kube-system`.
fn home(lab: Lab, namespace: &str) -> &'static Api {
    match namespace {
        "" | "kube-system" => &lab.api,
        _ => lab.metal3(),
    }
}

/// Applies an object, which unlike a create can be repeated.
async fn put(lab: Lab, kind: Kind, namespace: &str, name: &str, body: Value) -> Result<Value> {
    let object = kind.object(namespace, name, body);
    patiently(|| home(lab, namespace).apply(kind, &object))
        .await
        .with_context(|| format!("{} {name}", kind.name))
}

async fn put_status(lab: Lab, kind: Kind, object: &Value, status: Value) -> Result<Value> {
    let api = home(lab, object.namespace());
    let write = || async {
        let current = api.get(&kind.path_of(object)).await?;
        api.set_status(kind, &current, status.clone()).await
    };
    patiently(write)
        .await
        .with_context(|| format!("the status of {}", kind.path_of(object)))
}
