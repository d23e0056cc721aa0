//! LVMS: what it deletes with a Node, and when it wipes a disk.

use super::*;
use crate::object::{MASTER, set_listed};
use std::sync::Arc;

const FINALIZER: &str = "topolvm.io/node";
pub const TOPOLOGY: &str = "topology.topolvm.io/node";
pub const CLUSTER: Kind = api::kind("lvm.topolvm.io/v1alpha1", "LVMCluster", "lvmclusters");

pub fn objects(lab: Lab) -> Vec<(Kind, Value)> {
    lab.memory().volumes.wiped = workers(lab).map(|server| server.node.clone()).collect();
    let classes = json!([{"name": "vg1", "deviceSelector": {"paths": [DATA_DISK]}}]);
    vec![object(
        CLUSTER,
        NAMESPACE,
        "disks",
        json!({"spec": {"storage": {"deviceClasses": classes}}}),
    )]
}

/// Deleting a Node deletes its claims (topolvm, `internal/controller/node_controller.go`).
pub async fn guard_node(lab: Lab, node: Arc<Value>) -> Result<()> {
    if node.label(MASTER).is_some() {
        return Ok(());
    }
    for server in workers(lab).filter(|server| node.deleting() && server.node == node.name()) {
        if let Some(claim) = lab.api.store.get(api::CLAIM, "default", &claim_of(server)) {
            lab.api.delete(api::CLAIM, &claim).await?;
        }
    }
    // In 4.15 the note is in a status object that goes with the Node. Then it is an annotation,
    // which is removed with the Node from 4.20 (lvm-operator, `node/removal/controller.go`).
    if node.deleting() && (!lab.since(16) || lab.since(20)) {
        lab.memory().volumes.wiped.remove(node.name());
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

/// vg-manager wipes on each node that it has no note of (lvm-operator, `vgmanager/wipe_devices.go`).
pub fn wipe(lab: Lab) {
    let clusters = lab.api.store.all(CLUSTER);
    let mut classes = clusters
        .iter()
        .flat_map(|cluster| cluster.items("spec.storage.deviceClasses"));
    let forced = classes.any(|class| class["deviceSelector"][FORCE_WIPE] == true);
    for node in lab
        .api
        .store
        .all(api::NODE)
        .iter()
        .filter(|node| forced && !node.deleting())
    {
        if let Some(server) = lab.kubelet(node.name())
            && lab.memory().volumes.wiped.insert(node.name().into())
        {
            erase(lab, server, Some(DATA_DISK), "LVMS");
        }
    }
}
