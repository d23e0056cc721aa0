//! The Local Storage Operator with a LocalVolumeSet (local-storage-operator, `diskmaker/controllers/lvset`).

use super::state::*;
use crate::{api, object::*, server::Server, world::Lab};
use anyhow::Result;
use serde_json::{Value, json};
use std::{fs, os::unix::fs::symlink};

const FINALIZER: &str = "storage.openshift.com/lso-symlink-deleter";
pub fn link(disk: Disk) -> Result<()> {
    let root = &disk.server.root;
    fs::create_dir_all(root.join(format!("mnt/local-storage/{CLASS}")))?;
    Ok(symlink(
        root.join("dev/disk/by-id").join(disk.id()),
        disk.link(),
    )?)
}

pub fn volume(disk: Disk, hostname: &str) -> Value {
    let here =
        json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [hostname]}]});
    let body = json!({
        "metadata": {
            "labels": {HOSTNAME: hostname},
            "annotations": {"storage.openshift.com/device-id": disk.id()},
            "finalizers": [FINALIZER],
        },
        "spec": {
            "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1788Gi"}, "volumeMode": "Block", "storageClassName": CLASS,
            "local": {"path": disk.link_path()}, "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}},
        },
    });
    api::VOLUME.object(
        "",
        &format!("local-pv-{hostname}-{}", &disk.id()[18..]),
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
        let disks = lab
            .kubelet(node.name())
            .into_iter()
            .flat_map(|server| Disk::all(lab, server));
        for disk in
            Vec::from_iter(disks.filter(|disk| !lab.memory().ceph.signed.contains(&disk.id())))
        {
            let volume = volume(disk, node.name());
            if lab.api.store.get(api::VOLUME, "", volume.name()).is_none() {
                let _ = link(disk);
                lab.api.create(api::VOLUME, &volume).await?;
            }
        }
    }
    Ok(())
}

/// A released volume is erased by its own node's diskmaker, which alone lifts its finalizer.
pub async fn erase(lab: Lab) -> Result<()> {
    for volume in lab.api.store.all(api::VOLUME) {
        if let Some(disk) = disk_of(lab, &volume)
            && volume.text("status.phase") == "Released"
            && disk.link().is_symlink()
        {
            lab.api
                .finalize(api::VOLUME, &volume, FINALIZER, false)
                .await?;
            lab.api.delete(api::VOLUME, &volume).await?;
            wipe(lab, disk, true);
        }
    }
    Ok(())
}

/// The disk of a volume, if its node runs.
pub fn disk_of(lab: Lab, volume: &Value) -> Option<Disk> {
    Disk::all(lab, lab.kubelet(volume.label(HOSTNAME)?)?)
        .find(|disk| volume.text("spec.local.path") == disk.link_path())
}

fn wipe(lab: Lab, disk: Disk, thoroughly: bool) {
    let ceph = &mut lab.memory().ceph;
    ceph.signed.remove(&disk.id());
    if thoroughly {
        ceph.labelled.remove(&disk.id());
    }
}

/// As `wipefs` does, or else `ceph-bluestore-tool zap-device`.
pub fn wipe_all(lab: Lab, server: &'static Server, thoroughly: bool) {
    Disk::all(lab, server).for_each(|disk| wipe(lab, disk, thoroughly));
}
