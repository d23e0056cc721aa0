//! ODF as it stands once it is installed.

use super::{daemons, disks, state::*};
use crate::{
    api::{self, Kind},
    world::Lab,
};
use serde_json::{Value, json};

const TEMPLATE: Kind = api::kind("template.openshift.io/v1", "Template", "templates");
const DISCOVERY: Kind = api::kind(
    "local.storage.openshift.io/v1alpha1",
    "LocalVolumeDiscovery",
    "localvolumediscoveries",
);

/// On the masters of a compact cluster, and otherwise on the first three workers.
pub fn objects(lab: Lab) -> Vec<(Kind, Value)> {
    let pool = if lab.options.compact {
        "master"
    } else {
        "worker"
    };
    let servers: Vec<_> = lab
        .servers
        .iter()
        .filter(|server| server.pool == Some(pool))
        .take(3)
        .collect();
    let object = |kind: Kind, name: &str, body| (kind, kind.object(NAMESPACE, name, body));
    let names: Vec<_> = servers.iter().map(|server| &server.node).collect();
    let selector = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": names}]}]});
    // ocs-operator, `job_templates.go`.
    let container = json!({"name": "operator", "image": "mirror.example.test/apps/ceph:1", "args": ["ceph", "osd", "remove", "--osd-ids=${FAILED_OSD_IDS}", "--force-osd-removal", "${FORCE_OSD_REMOVAL}"]});
    let job = JOB.object(NAMESPACE, "ocs-osd-removal-job", json!({"spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [container]}}}}));
    let mut all = vec![
        (
            api::NAMESPACE,
            api::NAMESPACE.object("", NAMESPACE, json!({})),
        ),
        object(
            CLUSTER,
            "ocs-storagecluster-cephcluster",
            json!({"spec": {"mon": {"count": 3}, "disruptionManagement": {"managePodBudgets": true}}}),
        ),
        object(
            POOL,
            "ocs-storagecluster-cephblockpool",
            json!({"spec": {"failureDomain": "rack", "replicated": {"size": 3}}}),
        ),
        object(STORAGE_CLUSTER, "ocs-storagecluster", json!({"spec": {}})),
        object(
            VOLUME_SET,
            CLASS,
            json!({"spec": {"storageClassName": CLASS, "nodeSelector": selector}}),
        ),
        object(
            DISCOVERY,
            "auto-discover-devices",
            json!({"spec": {"nodeSelector": selector}}),
        ),
        object(
            TEMPLATE,
            "ocs-osd-removal",
            json!({"objects": [job], "parameters": [{"name": "FAILED_OSD_IDS"}, {"name": "FORCE_OSD_REMOVAL", "value": "false"}]}),
        ),
        (
            api::DEPLOYMENT,
            daemons::deployment(
                "rook-ceph-operator",
                json!({"app": "rook-ceph-operator"}),
                None,
            ),
        ),
        (
            api::BUDGET,
            daemons::budget("rook-ceph-mon-pdb", json!({"app": "rook-ceph-mon"}), 1),
        ),
    ];
    for (id, server) in (0..).zip(servers) {
        let (hostname, rack) = (server.node.clone(), format!("rack{id}"));
        // By another field manager than the one that made the Node.
        let labels = json!({"metadata": {"labels": {STORAGE_LABEL: "", RACK: rack}}});
        all.push((api::NODE, api::NODE.object("", &hostname, labels)));
        for (disk, first) in Disk::all(lab, server).zip([0, 3]) {
            let volume = disks::volume(disk, &hostname);
            let _ = disks::link(disk);
            let ceph = &mut lab.memory().ceph;
            ceph.osds
                .push(daemons::osd_on(first + id, disk, &volume, rack.clone()));
            ceph.sign(disk);
            all.push((api::VOLUME, volume));
        }
        let ceph = &mut lab.memory().ceph;
        ceph.mons.push(Mon {
            name: char::from(b'a' + id),
            hostname,
            address: Some(server.ip),
            down_since: None,
        });
    }
    all
}
