//! Rook's Deployments and claims: new OSDs, and mon failover (rook, `pkg/operator/ceph/cluster`).

use super::{disks::disk_of, state::*};
use crate::{api, object::*, pki, world::Lab};
use anyhow::Result;
use serde_json::{Value, json};
use std::time::Duration;

/// Ten minutes in a real cluster.
const MON_TIMEOUT: Duration = Duration::from_secs(10);

pub fn deployment(name: &str, labels: Value, hostname: Option<&str>) -> Value {
    let selector = hostname.map_or(
        json!({"node-role.kubernetes.io/worker": ""}),
        |hostname| json!({HOSTNAME: hostname}),
    );
    let spec = json!({"nodeSelector": selector, "containers": [{"name": "ceph", "image": "mirror.example.test/apps/ceph:1"}]});
    let body = json!({
        "metadata": {"labels": labels},
        "spec": {"strategy": {"type": "Recreate"}, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}},
    });
    api::DEPLOYMENT.object(NAMESPACE, name, body)
}

pub fn budget(name: &str, labels: Value, unavailable: u8) -> Value {
    api::BUDGET.object(
        NAMESPACE,
        name,
        json!({"spec": {"maxUnavailable": unavailable, "selector": {"matchLabels": labels}}}),
    )
}

pub fn osd_on(id: u8, disk: Disk, volume: &Value, rack: String) -> Osd {
    let hostname = volume.label(HOSTNAME).unwrap_or_default().into();
    Osd {
        id,
        disk,
        hostname,
        rack,
        claim: format!("ocs-deviceset-{id}-data-{}", pki::hex(5)),
        volume: volume.name().into(),
        up: false,
        is_new: false,
    }
}

/// A purged OSD is replaced on a free volume, and its ID is used again.
fn replace_purged(lab: Lab) {
    let (volumes, ceph) = (lab.api.store.all(api::VOLUME), lab.memory().ceph.clone());
    let Some(id) = (0..wanted_osds(lab)).find(|id| ceph.osds.iter().all(|osd| osd.id != *id))
    else {
        return;
    };
    for volume in volumes.iter().filter(|volume| {
        !volume.has("spec.claimRef") && ceph.osds.iter().all(|osd| osd.volume != volume.name())
    }) {
        let hostname = volume.label(HOSTNAME).unwrap_or_default();
        // Rook skips a disk on which it finds an OSD's label.
        let (Some(disk), Some(node)) = (
            disk_of(lab, volume).filter(|disk| !lab.memory().ceph.labelled.contains(&disk.id())),
            lab.node(hostname)
                .filter(|node| node.label(STORAGE_LABEL).is_some()),
        ) else {
            continue;
        };
        let Some(rack) = node.label(RACK) else {
            return lab.harm(format!(
                "storage node {hostname} has no rack, and would be given the emptiest"
            ));
        };
        let ceph = &mut lab.memory().ceph;
        ceph.osds.push(Osd {
            is_new: true,
            ..osd_on(id, disk, volume, rack.into())
        });
        ceph.sign(disk);
        return;
    }
}

async fn run_osd(lab: Lab, osd: &Osd) -> Result<()> {
    let name = format!("rook-ceph-osd-{}", osd.id);
    if lab
        .api
        .store
        .get(api::DEPLOYMENT, NAMESPACE, &name)
        .is_some()
    {
        return Ok(());
    }
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1"}}, "storageClassName": CLASS, "volumeMode": "Block", "volumeName": osd.volume});
    lab.api
        .create(
            api::CLAIM,
            &api::CLAIM.object(NAMESPACE, &osd.claim, json!({"spec": spec})),
        )
        .await?;
    let volume = lab
        .api
        .get(&format!("{}/{}", api::VOLUME.path(""), osd.volume))
        .await?;
    let bound = lab
        .api
        .edit(api::VOLUME, &volume, |new| {
            new["spec"]["claimRef"] = json!({"namespace": NAMESPACE, "name": osd.claim})
        })
        .await?;
    lab.api
        .set_status(api::VOLUME, &bound, json!({"phase": "Bound"}))
        .await?;
    let labels = json!({
        "app": "rook-ceph-osd", "ceph-osd-id": osd.id.to_string(), "ceph.rook.io/pvc": osd.claim, "portable": "false",
        "topology-location-host": osd.hostname.replace('.', "-"), "topology-location-rack": osd.rack,
    });
    lab.api
        .create(
            api::DEPLOYMENT,
            &deployment(&name, labels, Some(&osd.hostname)),
        )
        .await
}

/// Failover needs a storage node with no mon, and the new mon takes the next letter.
async fn fail_over(lab: Lab) -> Result<()> {
    let (nodes, mons) = (lab.api.store.all(api::NODE), lab.memory().ceph.mons.clone());
    let is_overdue = |mon: &&Mon| {
        mon.down_since
            .is_some_and(|since| since.elapsed() > MON_TIMEOUT || lab.node(&mon.hostname).is_none())
    };
    let is_free = |node: &Value| {
        node.label(STORAGE_LABEL).is_some()
            && node.is("Ready")
            && mons.iter().all(|mon| mon.hostname != node.name())
    };
    let (Some(old), Some(node)) = (
        mons.iter().find(is_overdue),
        nodes.iter().find(|node| is_free(node)),
    ) else {
        return Ok(());
    };
    if let Some(deployment) = lab.api.store.get(
        api::DEPLOYMENT,
        NAMESPACE,
        &format!("rook-ceph-mon-{}", old.name),
    ) {
        lab.api.delete(api::DEPLOYMENT, &deployment).await?;
    }
    let name = char::from(mons.iter().map(|mon| mon.name as u8).max().unwrap_or(b'a') + 1);
    let address = lab
        .running(node.name())
        .and_then(|server| server.state().address());
    let all = &mut lab.memory().ceph.mons;
    all.retain(|mon| mon.name != old.name);
    all.push(Mon {
        name,
        hostname: node.name().into(),
        address,
        down_since: Some(std::time::Instant::now()),
    });
    Ok(())
}

pub async fn reconcile(lab: Lab) -> Result<()> {
    replace_purged(lab);
    fail_over(lab).await?;
    let ceph = lab.memory().ceph.clone();
    for osd in &ceph.osds {
        run_osd(lab, osd).await?;
    }
    for Mon { name, hostname, .. } in &ceph.mons {
        let own = deployment(
            &format!("rook-ceph-mon-{name}"),
            json!({"app": "rook-ceph-mon", "mon": name}),
            Some(hostname),
        );
        if lab
            .api
            .store
            .get(api::DEPLOYMENT, NAMESPACE, own.name())
            .is_none()
        {
            lab.api.create(api::DEPLOYMENT, &own).await?;
        }
    }
    Ok(())
}
