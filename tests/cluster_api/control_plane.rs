//! A KubeadmControlPlane's nodes, and its etcd.

use std::fs::File;
use std::path::Path;

use serde_json::{Value, json};

use super::{CLUSTERS, MACHINES, PAUSE, Site};
use crate::support::Lab;
use crate::support::kills::killed_around_writes;

const CONTROL_PLANE: &str = "kubeadmcontrolplanes.controlplane.cluster.x-k8s.io";

fn file_in(folder: &Path, start: &str) -> String {
    let mut paths = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let found = paths.find(|path| {
        path.file_name()
            .unwrap()
            .to_str()
            .unwrap()
            .starts_with(start)
    });
    found.unwrap().display().to_string()
}

/// etcd's own tool restores the snapshot, and the archive has the authority that the members trust.
fn assert_restores(lab: &Lab, backups: &str) {
    let folder = Lab::backup_in(backups);
    lab.run(&["backup", "verify", backups])
        .shows(0, &["ok:", "Kubernetes 1."]);
    let into = lab.path("restored");
    let restore = [
        "snapshot",
        "restore",
        &file_in(&folder, "snapshot"),
        "--data-dir",
        &into,
    ];
    let ran = lab.tool("etcdutl").args(restore).output().unwrap();
    assert!(ran.status.success(), "{ran:?}");
    let data = std::fs::read(Path::new(&into).join("member/snap/db")).unwrap();
    let key = b"/minions/cu-master2";
    assert!(data.windows(key.len()).any(|own| own == key));

    let archive = File::open(file_in(&folder, "kubeadm_resources")).unwrap();
    tar::Archive::new(flate2::read::GzDecoder::new(archive))
        .unpack(lab.path("archive"))
        .unwrap();
    assert_eq!(
        lab.read("archive/pki/etcd/ca.crt"),
        lab.read("pki/etcd-ca.crt")
    );
    assert!(
        lab.read("archive/kubeadm-config.yaml")
            .contains("ClusterConfiguration")
    );
}

/// A health check that would delete the Machine of a node which has been down for an hour.
fn add_health_check(site: &Site, version: &str) {
    let condition = |timeout: Value| {
        let key = if timeout.is_string() {
            "timeout"
        } else {
            "timeoutSeconds"
        };
        json!([{"type": "Ready", "status": "Unknown", key: timeout}])
    };
    let mut spec = json!({"clusterName": "test-cluster", "selector": {"matchLabels": {"cluster.x-k8s.io/control-plane": ""}}});
    match version {
        "v1beta1" => spec["unhealthyConditions"] = condition(json!("1h")),
        _ => spec["checks"] = json!({"unhealthyNodeConditions": condition(json!(3600))}),
    }
    site.apply(&json!({
        "apiVersion": format!("cluster.x-k8s.io/{version}"), "kind": "MachineHealthCheck",
        "metadata": {"name": "control-plane", "namespace": "clusters"}, "spec": spec,
    }));
}

fn refusals(site: &Site) {
    let refused = |phrases: &[&str]| site.changes_nothing(&["cu-master2", "--yes"], 3, phrases);
    site.patch("cluster/test-cluster", &json!({"spec": {"paused": true}}));
    refused(&["[pool-busy]", "its Cluster is paused"]);
    site.changes_nothing(&["status"], 0, &["[pool-busy]", "its Cluster is paused"]);
    site.unpause();

    let wrong = site.lab.inventory("cu-master1", "bmc_address");
    let with_wrong_bmc = ["cu-master2", "--yes", "--old-bmc-address", &wrong];
    site.changes_nothing(&with_wrong_bmc, 3, &["[bmc-wrong-server]"]);
    site.changes_nothing(
        &["cu-master1", "--yes"],
        3,
        &["[etcd-second-fault]", "cu-master2"],
    );
    site.changes_nothing(
        &["maintain", "cu-master1", "--yes"],
        3,
        &["[etcd-second-fault]"],
    );
    site.changes_nothing(
        &["take-out", "cu-master2", "--yes"],
        3,
        &["only on OpenShift"],
    );
}

#[test]
fn a_dead_node_is_backed_up_fenced_and_replaced_from_a_separate_management_cluster() {
    let site = Site::up(&[
        "--capi=v1beta2",
        "--management=separate",
        "--workers=1",
        "--available=1",
    ]);
    let lab = &site.lab;
    let (old, member) = (site.uid("cu-master2"), lab.member_id("cu-master2"));
    for (command, code) in [
        (&["status"][..], 1),
        (&["check"], 3),
        (&["backup"], 3),
        (&["cu-master2", "--yes"], 3),
    ] {
        lab.changes_nothing(command, code, &["--management-kubeconfig"]);
    }
    site.changes_nothing(&["status"], 0, &["Kubernetes 1.", "leader", "provisioned"]);
    site.changes_nothing(&["check"], 0, &["cu-master2"]);
    add_health_check(&site, "v1beta2");

    lab.fault("freeze", "cu-master2");
    site.changes_nothing(&["status"], 0, &["cu-master2 is down"]);
    scenario!(refusals(&site));
    let backups = lab.path("backups");
    let ran = site.run(&["cu-master2", "--yes", "--backup-dir", &backups]);
    ran.shows(
        0,
        &[
            "backup verified",
            "reports Off",
            "paused MachineHealthCheck",
            "3 of 3 voters",
        ],
    );
    site.assert_replaced("cu-master2", &old);
    assert_ne!(lab.member_id("cu-master2"), member);
    assert_eq!(lab.members().len(), 3);
    assert!(
        site.get(&[CLUSTERS, "machinehealthcheck/control-plane"])["metadata"]["annotations"][PAUSE]
            .is_null()
    );
    assert_restores(lab, &backups);

    // The first Node says where the Cluster is. Its Secrets would be read from the wrong cluster.
    let place = json!({"cluster.x-k8s.io/cluster-name": "test-cluster", "cluster.x-k8s.io/cluster-namespace": "kube-system"});
    lab.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a-node", "annotations": place}}));
    site.changes_nothing(&["backup"], 3, &["system namespace kube-system"]);
}

#[test]
fn a_dead_node_is_replaced_with_no_health_check_despite_kills_around_writes() {
    let site = Site::up(&["--capi=v1beta1", "--workers=0", "--spares=0"]);
    let lab = &site.lab;
    let (old, backups) = (site.uid("cu-master2"), lab.path("backups"));
    site.run(&["backup", "--backup-dir", &backups])
        .shows(0, &["kubeadm_resources"]);
    assert_restores(lab, &backups);
    site.run(&["backup", "--backup-dir", &backups, "--keep=1"])
        .shows(0, &["Deleted"]);

    lab.fault("freeze", "cu-master2");
    let (command, again) = (
        ["cu-master2", "--backup-dir", &backups],
        ["resume", "--backup-dir", &backups],
    );
    killed_around_writes(lab, (&command, &again), |write| {
        write.contains("machines/") || write.contains("baremetalhosts/")
    });
    site.assert_replaced("cu-master2", &old);
    assert_eq!(lab.members().len(), 3);
    scenario!(before_the_cleanup_hook(&site, &backups));
}

/// A Machine of Cluster API before 1.8.2 has no hook, so only a remediation is safe.
fn before_the_cleanup_hook(site: &Site, backups: &str) {
    let machine = format!(
        "{MACHINES}/{}",
        site.machine_of("cu-master3")["metadata"]["name"]
            .as_str()
            .unwrap()
    );
    let hook = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup";
    site.kubectl(&["annotate", CLUSTERS, &machine, &format!("{hook}-")]);
    site.changes_nothing(
        &["cu-master3", "--yes"],
        3,
        &["[health-check-missing]", "1.8.2"],
    );
    add_health_check(site, "v1beta1");
    site.changes_nothing(
        &["cu-master3", "--dry-run", "--backup-dir", backups],
        0,
        &["Back up etcd"],
    );
    let old = site.uid("cu-master3");
    site.run(&["cu-master3", "--yes", "--backup-dir", backups])
        .shows(0, &["3 of 3 voters"]);
    site.assert_replaced("cu-master3", &old);
}

#[test]
fn an_external_etcd_is_named_and_left_alone() {
    let site = Site::up(&["--external-etcd", "--workers=0", "--spares=0"]);
    site.changes_nothing(&["status"], 0, &["etcd is not checked: it is external"]);
    site.changes_nothing(&["backup"], 3, &["[backup-impossible]", "it is external"]);
    let old = site.uid("cu-master2");
    site.lab.fault("kill", "cu-master2");
    let ran = site.run(&["cu-master2", "--yes"]);
    ran.shows(0, &["it is external", "reports Off"]);
    site.assert_replaced("cu-master2", &old);

    let name = site.get(&[CLUSTERS, CONTROL_PLANE])["items"][0]["metadata"]["name"].clone();
    let control_plane = format!("{CONTROL_PLANE}/{}", name.as_str().unwrap());
    site.kubectl(&["annotate", CLUSTERS, &control_plane, &format!("{PAUSE}=")]);
    site.changes_nothing(
        &["maintain", "cu-master1", "--yes"],
        3,
        &["[pool-busy]", "it is paused"],
    );
}
