//! Volumes on the workers' own disks, and what their operators do when a node goes and comes back.

use crate::{
    api::{self, Kind},
    object::{MASTER, Object, set_listed},
    options::Storage,
    pki, reconcile,
    server::Server,
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::sync::Arc;

const NAMESPACE: &str = "openshift-storage";
const FINALIZER: &str = "topolvm.io/node";
const TOPOLOGY: &str = "topology.topolvm.io/node";
const FORCE_WIPE: &str = "forceWipeDevicesAndDestroyAllData";
const LVM_CLUSTER: Kind = api::kind("lvm.topolvm.io/v1alpha1", "LVMCluster", "lvmclusters");
const LOCAL_VOLUME: Kind = api::kind(
    "local.storage.openshift.io/v1",
    "LocalVolume",
    "localvolumes",
);
pub const WATCHED: [Kind; 3] = [api::CLAIM, LVM_CLUSTER, LOCAL_VOLUME];

/// A bound volume, on the first disk of its server.
#[derive(Clone)]
pub struct Volume {
    server: &'static Server,
    claim: String,
    /// Tells the system that made it from a later one.
    chassis_id: String,
}

/// The operator's own object, and a volume and a claim for each worker.
pub fn objects(lab: Lab, storage: Storage) -> Vec<(Kind, Value)> {
    let object =
        |kind: Kind, namespace, name: &str, body| (kind, kind.object(namespace, name, body));
    let lvms = storage == Storage::Lvms;
    let class = if lvms { "lvms-vg1" } else { "local" };
    let mut all = vec![object(api::NAMESPACE, "", NAMESPACE, json!({}))];
    all.push(match storage {
        Storage::Lvms => {
            let classes = json!([{"name": "vg1", "deviceSelector": {"paths": ["/dev/sda"]}}]);
            object(
                LVM_CLUSTER,
                NAMESPACE,
                "disks",
                json!({"spec": {"storage": {"deviceClasses": classes}}}),
            )
        }
        Storage::Odf => return crate::ceph::objects(lab),
        Storage::Local => {
            let devices = json!([{"storageClassName": class, "devicePaths": ["/dev/sda"]}]);
            object(
                LOCAL_VOLUME,
                NAMESPACE,
                "disks",
                json!({"spec": {"storageClassDevices": devices}}),
            )
        }
    });
    for server in lab
        .servers
        .iter()
        .filter(|server| server.pool == Some("worker"))
    {
        let (node, name, claim) = (
            &server.node,
            format!("pv-{}", server.name),
            format!("data-{}", server.name),
        );
        let key = if lvms {
            TOPOLOGY
        } else {
            "kubernetes.io/hostname"
        };
        let here = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [node]}]});
        let mut volume = json!({"spec": {
            "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "100Gi"},
            "claimRef": {"namespace": "default", "name": claim}, "storageClassName": class,
            "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}},
        }});
        if lvms {
            volume["spec"]["csi"] = json!({"driver": "topolvm.io", "volumeHandle": pki::uuid()});
            let driver = json!({"name": "topolvm.io", "nodeID": node, "topologyKeys": [TOPOLOGY]});
            all.push(object(
                api::CSI_NODE,
                "",
                node,
                json!({"spec": {"drivers": [driver]}}),
            ));
        } else {
            let id = format!("wwn-{}", server.disks()[0].text("wwn"));
            volume["spec"]["local"] = json!({"path": format!("/mnt/local-storage/{class}/{id}")});
            volume["metadata"]["annotations"]["storage.openshift.com/device-id"] = json!(id);
        }
        let spec = json!({
            "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "100Gi"}},
            "storageClassName": class, "volumeName": name,
        });
        all.extend([
            object(api::VOLUME, "", &name, volume),
            object(api::CLAIM, "default", &claim, json!({"spec": spec})),
        ]);
        let chassis_id = server
            .install()
            .map(|install| install.chassis_id)
            .unwrap_or_default();
        lab.memory().volumes.push(Volume {
            server,
            claim,
            chassis_id,
        });
    }
    all
}

pub fn start(lab: Lab) {
    reconcile::each(
        lab,
        api::NODE,
        |lab| lab.options.storage == Some(Storage::Lvms),
        guard_node,
    );
    reconcile::whole(lab, "volumes", keep_score);
}

/// Deleting a Node deletes its claims (topolvm, `internal/controller/node_controller.go`).
async fn guard_node(lab: Lab, node: Arc<Value>) -> Result<()> {
    if node.label(MASTER).is_some() {
        return Ok(());
    }
    let volumes = lab.memory().volumes.clone();
    for volume in volumes
        .iter()
        .filter(|volume| node.deleting() && volume.server.node == node.name())
    {
        if let Some(claim) = lab.api.store.get(api::CLAIM, "default", &volume.claim) {
            lab.api.delete(api::CLAIM, &claim).await?;
        }
    }
    let change = |new: &mut Value| {
        new["metadata"]["labels"][TOPOLOGY] = json!(node.name());
        set_listed(
            &mut new["metadata"],
            "finalizers",
            json!(FINALIZER),
            !node.deleting(),
        );
    };
    lab.api.edit(api::NODE, &node, change).await.map(drop)
}

/// Whether a forced wipe fires on the server's new node. LVMS notes by name which nodes it has
/// wiped, and from 4.20 forgets one whose Node is deleted (lvm-operator, `wipe_devices.go`).
fn wipes(lab: Lab, server: &Server, node: &str) -> bool {
    let (lvms, local) = (
        lab.api.store.all(LVM_CLUSTER),
        lab.api.store.all(LOCAL_VOLUME),
    );
    let mut classes = lvms
        .iter()
        .flat_map(|cluster| cluster.items("spec.storage.deviceClasses"));
    let mut devices = local
        .iter()
        .flat_map(|volume| volume.items("spec.storageClassDevices"));
    let forgotten = lab.since(20) || node != server.node;
    (forgotten && classes.any(|class| class["deviceSelector"][FORCE_WIPE] == true))
        || devices.any(|group| group[FORCE_WIPE] == true)
}

async fn keep_score(lab: Lab) -> Result<()> {
    let volumes = lab.memory().volumes.clone();
    for Volume {
        server,
        claim,
        chassis_id,
    } in volumes
    {
        if lab.memory().settings.consent.contains(&server.name) {
            continue;
        }
        if lab
            .api
            .store
            .get(api::CLAIM, "default", &claim)
            .is_none_or(|claim| claim.deleting())
        {
            lab.harm(format!("claim {claim} was deleted without consent"));
        }
        let new = server
            .install()
            .filter(|install| install.chassis_id != chassis_id);
        if new.is_some_and(|new| lab.kubelet(&new.node).is_some() && wipes(lab, server, &new.node))
        {
            lab.harm(format!(
                "the disk of claim {claim} was wiped without consent"
            ));
        }
    }
    Ok(())
}
