//! The Local Storage Operator with a LocalVolumeSet (local-storage-operator, `diskmaker/controllers/lvset`).

use super::state::*;
use crate::{api, object::*, server::Server, world::Lab};
use anyhow::Result;
use serde_json::{Value, json};
use std::{fs, os::unix::fs::symlink};

const FINALIZER: &str = "storage.openshift.com/lso-symlink-deleter";
pub fn link(server: &Server) -> Result<()> {
    fs::create_dir_all(server.root.join(format!("mnt/local-storage/{CLASS}")))?;
    Ok(symlink(
        server.root.join("dev/disk/by-id").join(device_id(server)),
        server.root.join(&link_path(server)[1..]),
    )?)
}

pub fn volume(server: &Server, hostname: &str) -> Value {
    let here =
        json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [hostname]}]});
    let body = json!({
        "metadata": {
            "labels": {HOSTNAME: hostname},
            "annotations": {"storage.openshift.com/device-id": device_id(server)},
            "finalizers": [FINALIZER],
        },
        "spec": {
            "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1788Gi"}, "volumeMode": "Block", "storageClassName": CLASS,
            "local": {"path": link_path(server)}, "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}},
        },
    });
    api::VOLUME.object(
        "",
        &format!("local-pv-{hostname}-{}", &device_id(server)[18..]),
        body,
    )
}

/// Makes a link and a volume for a blank disk. One with a signature is skipped, link and all.
pub async fn offer(lab: Lab) -> Result<()> {
    let sets = lab.api.store.all(VOLUME_SET);
    let selected = |node: &Value| {
        sets.iter().any(|set| {
            set.items("spec.nodeSelector.nodeSelectorTerms")
                .iter()
                .any(|term| selects(term, node))
        })
    };
    for node in lab
        .api
        .store
        .all(api::NODE)
        .iter()
        .filter(|node| selected(node))
    {
        let Some(server) = lab
            .kubelet(node.name())
            .filter(|server| !lab.memory().ceph.signed.contains(&server.name))
        else {
            continue;
        };
        let volume = volume(server, node.name());
        if lab.api.store.get(api::VOLUME, "", volume.name()).is_none() {
            let _ = link(server);
            lab.api.create(api::VOLUME, &volume).await?;
        }
    }
    Ok(())
}

/// A released volume is erased by its own node's diskmaker, which alone lifts its finalizer.
pub async fn erase(lab: Lab) -> Result<()> {
    for volume in lab.api.store.all(api::VOLUME) {
        let here = |server: &&Server| volume.text("spec.local.path") == link_path(server);
        if let Some(server) = lab
            .kubelet(volume.label(HOSTNAME).unwrap_or_default())
            .filter(here)
            && volume.text("status.phase") == "Released"
            && server.root.join(&link_path(server)[1..]).is_symlink()
        {
            lab.api
                .finalize(api::VOLUME, &volume, FINALIZER, false)
                .await?;
            lab.api.delete(api::VOLUME, &volume).await?;
            lab.memory().ceph.signed.remove(&server.name);
        }
    }
    Ok(())
}
