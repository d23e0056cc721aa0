//! The Local Storage Operator with a LocalVolume (local-storage-operator, `diskmaker/controllers/lv`).

use super::*;
use std::{fs, os::unix::fs::symlink};

pub const LOCAL_VOLUME: Kind = api::kind(
    "local.storage.openshift.io/v1",
    "LocalVolume",
    "localvolumes",
);
const LINKS: &str = "mnt/local-storage/local";

pub fn objects() -> Vec<(Kind, Value)> {
    let devices = json!([{"storageClassName": "local", "devicePaths": [DATA_DISK]}]);
    vec![object(
        LOCAL_VOLUME,
        NAMESPACE,
        "disks",
        json!({"spec": {"storageClassDevices": devices}}),
    )]
}

fn preferred_id(server: &Server) -> String {
    format!("wwn-{}", server.disks()[0].text("wwn"))
}

/// Links the data disk under `id`, and gives the volume for that link.
fn link(server: &Server, node: &str, id: &str) -> Value {
    let _ = fs::create_dir_all(server.root.join(LINKS));
    let _ = symlink(
        server.root.join("dev/disk/by-id").join(id),
        server.root.join(LINKS).join(id),
    );
    json!({
        "metadata": {"labels": {"storage.openshift.com/owner-kind": "LocalVolume"}, "annotations": {"storage.openshift.com/device-id": id}},
        "spec": {
            "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "100Gi"}, "storageClassName": "local",
            "local": {"path": format!("/{LINKS}/{id}")}, "nodeAffinity": tied_to(HOSTNAME, node),
        },
    })
}

pub fn installed(server: &Server, is_old: bool) -> Value {
    let id = preferred_id(server);
    link(
        server,
        &server.node,
        &if is_old {
            id.replace("wwn-0x", "scsi-3")
        } else {
            id
        },
    )
}

/// A named disk that has no link gets one under today's preferred name, whatever is on it.
pub async fn make_disks(lab: Lab) -> Result<()> {
    let all = lab.api.store.all(LOCAL_VOLUME);
    let Some(devices) = all
        .iter()
        .flat_map(|own| own.items("spec.storageClassDevices"))
        .next()
    else {
        return Ok(());
    };
    for node in lab
        .api
        .store
        .all(api::NODE)
        .iter()
        .filter(|node| node.label("node-role.kubernetes.io/worker").is_some())
    {
        let is_unlinked = |server: &&Server| {
            fs::read_dir(server.root.join(LINKS)).map_or(true, |mut links| links.next().is_none())
        };
        let Some(server) = lab.kubelet(node.name()).filter(is_unlinked) else {
            continue;
        };
        if devices[FORCE_WIPE] == true {
            erase(lab, server, Some(DATA_DISK), "the Local Storage Operator");
        }
        let volume = link(server, node.name(), &preferred_id(server));
        let is_same = |other: &Value| {
            ["spec.local.path", "spec.nodeAffinity"]
                .iter()
                .all(|field| other.at(field) == volume.at(field))
        };
        if !lab
            .api
            .store
            .all(api::VOLUME)
            .iter()
            .any(|other| is_same(other))
        {
            lab.api
                .create(
                    api::VOLUME,
                    &api::VOLUME.object("", &format!("local-pv-{}", node.name()), volume),
                )
                .await?;
        }
    }
    Ok(())
}
