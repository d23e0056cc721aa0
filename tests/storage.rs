//! Nodes that hold Ceph's OSDs and virtual machines.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::agent::site::install;
use crate::support::kills::killed_around_writes;
use crate::support::{Lab, MACHINE_API, eventually};

const STORAGE: &str = "--namespace=openshift-storage";
const CEPH: [&str; 3] = [STORAGE, "cephclusters", "ocs-storagecluster-cephcluster"];

fn claims(lab: &Lab) -> BTreeSet<String> {
    let all = lab.list(&[STORAGE, "pvc"]);
    all.iter()
        .map(|claim| claim["metadata"]["uid"].to_string())
        .collect()
}

fn status(lab: &Lab) -> Value {
    lab.get(&CEPH)["status"]["ceph"].take()
}

fn osd(lab: &Lab, id: u8) -> Value {
    lab.get(&[STORAGE, "deployment", &format!("rook-ceph-osd-{id}")])
}

fn await_osd(lab: &Lab, id: u8, up: bool) {
    eventually("the OSD", || {
        ((osd(lab, id)["status"]["readyReplicas"] == 1) == up).then_some(())
    });
}

fn jobs_made(lab: &Lab) -> usize {
    let writes = lab.writes();
    writes
        .iter()
        .filter(|write| write.starts_with("create") && write.contains("/jobs"))
        .count()
}

fn freeze(lab: &Lab) {
    let before = status(lab);
    lab.control(&["set", "ceph", "frozen"]);
    eventually("an old status", || {
        (status(lab)["lastChecked"].as_str() < before["lastChecked"].as_str()).then_some(())
    });
}

fn the_same_server_keeps_its_osd(lab: &Lab) {
    let (before, old_claims) = (lab.before("cu-master2"), claims(lab));
    lab.fault("kill", "cu-master2");
    await_osd(lab, 1, false);
    let plan = [
        "holds OSD 1 (claim ocs-deviceset-1",
        "mon b. The OSDs keep their data",
    ];
    // The hint is /dev/sdb, and the plan has to settle which disk that is.
    lab.run(&["cu-master2", "--yes"]).says(
        0,
        &[
            &plan[..],
            &[
                "Root disk wwn=0x5002538f00000c01",
                "1 of 1 volumes have their disks again",
                "Ceph has recovered",
            ],
        ]
        .concat(),
    );
    lab.assert_master_replaced(&before, "cu-master2");
    assert_eq!((claims(lab), jobs_made(lab)), (old_claims, 0));
    assert_eq!(status(lab)["health"], "HEALTH_OK");
}

fn a_spare_gets_a_new_osd(lab: &Lab) {
    let (before, old_claims) = (lab.before("cu-master2"), claims(lab));
    let rebuild = [
        "cu-master2",
        "--with=spare-2",
        "--rebuild-storage",
        "--yes",
        "--lease-duration=4s",
    ];
    lab.fault("kill", "cu-master2");
    lab.control(&["set", "osd", "cu-master1", "off"]);
    await_osd(lab, 0, false);
    lab.changes_nothing(&rebuild, 3, &["[ceph-unhealthy]", "OSD 0 in rack0 is down"]);
    lab.control(&["set", "osd", "cu-master1", "on"]);
    await_osd(lab, 0, true);
    eventually("all data to be readable", || {
        status(lab)["details"]["PG_AVAILABILITY"]
            .is_null()
            .then_some(())
    });

    freeze(lab);
    let mut run = lab.spawn(&rebuild);
    run.wait_for("no OSD is purged while this holds: Ceph's health is unknown");
    assert_eq!(jobs_made(lab), 0);
    lab.control(&["set", "ceph", "job-skips"]);
    run.wait()
        .says(1, &["[storage-unfit]", "OSD 1 is still there"]);
    lab.kubectl(&[STORAGE, "delete", "job/ocs-osd-removal-job"]);

    // The new OSD has the old ID, and stays down, so a second job would purge it.
    lab.control(&["set", "ceph"]);
    lab.control(&["set", "osd", "spare-2", "off"]);
    let chances = std::thread::scope(|scope| {
        scope.spawn(|| {
            eventually("the last step", || {
                lab.read("audit.log").contains("purged OSD 1").then_some(())
            });
            lab.control(&["set", "osd", "spare-2", "on"]);
        });
        killed_around_writes(lab, (&["resume"], &["resume"]), |write| {
            write.contains("/jobs") || write.contains("/persistentvolumes")
        })
    });
    for write in [
        "POST /apis/batch/",
        "DELETE /apis/batch/",
        "DELETE /api/v1/persistentvolumes/",
    ] {
        assert_eq!(
            chances
                .iter()
                .filter(|chance| chance.contains(write))
                .count(),
            2,
            "{write} in {chances:#?}"
        );
    }
    lab.assert_master_replaced(&before, "spare-2");
    assert_eq!(
        (
            claims(lab).difference(&old_claims).count(),
            claims(lab).len(),
            jobs_made(lab)
        ),
        (1, 3, 2)
    );
    let labels = &osd(lab, 1)["metadata"]["labels"];
    assert_eq!(
        (
            &labels["topology-location-host"],
            &labels["topology-location-rack"]
        ),
        (&json!("spare-2"), &json!("rack1"))
    );
    let left = lab.kubectl(&[
        STORAGE,
        "get",
        "pv,jobs,localvolumesets,localvolumediscoveries",
        "-o=json",
    ]);
    assert!(
        !left.contains("cu-master2") && !left.contains("removal-job"),
        "{left}"
    );
    assert_eq!(status(lab)["health"], "HEALTH_OK");
}

#[test]
fn a_compact_odf_master_keeps_its_osd_and_on_a_spare_kills_around_writes_purge_only_the_old_one() {
    let lab = Lab::up(&["--compact", "--storage=odf", "--available=1"]);
    lab.run(&["onboard", "cu-master1", "--yes"]).says(0, &[]);
    let hints =
        lab.get(&[MACHINE_API, "baremetalhost", "cu-master1"])["spec"]["rootDeviceHints"].take();
    assert_eq!(hints, json!({"wwn": "0x5002538f00000b01"}));
    scenario!(the_same_server_keeps_its_osd(&lab));
    scenario!(a_spare_gets_a_new_osd(&lab));
}

fn a_live_node_is_refused(lab: &Lab) {
    let agent = lab.path("agent.kubeconfig");
    let holdings = [
        "cu-worker1 holds OSD 0",
        "will migrate: vms/db",
        "will be shut down: vms/scratch",
    ];
    lab.changes_nothing(
        &["check", "cu-worker1", "--kubeconfig", &agent],
        0,
        &holdings,
    );

    let migratable =
        |status| json!({"status": {"conditions": [{"type": "LiveMigratable", "status": status}]}});
    let db = ["--namespace=vms", "virtualmachineinstances/db"];
    lab.patch(&db, &migratable("False"));
    freeze(lab);
    let take = ["cu-worker1", "--yes"];
    lab.changes_nothing(
        &take,
        3,
        &[
            "[ceph-unhealthy]",
            "Rook last checked it 10m",
            "[virtual-machines]",
            "never end: vms/db",
        ],
    );
    lab.patch(&db, &migratable("True"));
    lab.control(&["set", "ceph"]);

    lab.control(&["set", "osd", "cu-worker3", "off"]);
    await_osd(lab, 2, false);
    lab.changes_nothing(&take, 3, &["OSD 2 in rack2 is down"]);
    lab.changes_nothing(
        &["maintain", "cu-worker1", "--yes"],
        3,
        &["[ceph-unhealthy]"],
    );
    // By hand, nothing refuses.
    eventually("Rook's budget", || {
        lab.get(&[STORAGE, "pdb", "rook-ceph-osd-rack-rack1"])["status"]["expectedPods"]
            .as_u64()
            .filter(|pods| *pods == 1)
    });
    lab.kubectl(&[STORAGE, "delete", "pod", "--selector=ceph-osd-id=1"]);
    assert!(
        lab.take_harm(2)
            .contains("OSD 1 was stopped while another failure domain had not recovered")
    );
    lab.control(&["set", "osd", "cu-worker3", "on"]);
    eventually("Ceph to recover", || {
        (lab.run(&["check", "cu-worker1"]).code == 0).then_some(())
    });
}

#[test]
fn storage_nodes_are_recycled_one_at_a_time_and_their_machines_migrate() {
    let lab = install(&["--workers=3", "--storage=odf", "--vms"]);
    scenario!(a_live_node_is_refused(&lab));

    let before = claims(&lab);
    let recycle = [
        "recycle",
        "--selector=node-role.kubernetes.io/worker",
        "--max-unavailable=3",
        "--yes",
    ];
    lab.run(&recycle).says(
        0,
        &[
            "virtual machines are migrating: vms/db",
            "waiting for Ceph to recover",
        ],
    );
    assert_eq!((claims(&lab), jobs_made(&lab)), (before, 0));
    assert_eq!(status(&lab)["health"], "HEALTH_OK");

    let host = || {
        lab.get(&["--namespace=vms", "virtualmachineinstances/db"])["status"]["nodeName"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let maintained = host();
    lab.run(&["maintain", &maintained, "--yes"])
        .says(0, &["one copy fewer"]);
    lab.run(&["maintain", &maintained, "--done", "--yes"])
        .says(0, &["Ceph has recovered"]);

    let dead = host();
    assert_ne!(dead, maintained);
    lab.fault("kill", &dead);
    lab.run(&["take-out", &dead, "--yes"])
        .says(0, &["are freed once the server is off"]);
    eventually("the machine to start elsewhere", || {
        (host() != dead).then_some(())
    });
}

#[test]
fn several_osds_on_a_node_are_drained_and_a_rebuild_can_be_left_for_later() {
    let lab = Lab::up(&["--workers=3", "--available=1", "--storage=odf", "--osds=2"]);
    lab.control(&["set", "ceph", "restored"]);
    lab.patch(&CEPH, &json!({"spec": {"network": {"provider": "host"}}}));
    lab.run(&["maintain", "cu-worker1", "--yes"])
        .says(0, &["OSD 0", "OSD 3"]);
    lab.run(&["maintain", "cu-worker1", "--done", "--yes"])
        .says(0, &["Ceph has recovered"]);

    // Rook's operator has left this node, so Ceph's status stays fresh.
    lab.fault("kill", "cu-worker1");
    let spare = [
        "cu-worker1",
        "--with=spare-2",
        "--yes",
        "--no-rebuild-storage",
    ];
    lab.changes_nothing(&spare[..3], 3, &["[odf-osds]", "--rebuild-storage"]);
    let awaits = |code: &str, stands: bool| {
        eventually(code, || {
            (status(&lab)["details"][code].is_object() == stands).then_some(())
        })
    };
    lab.control(&["set", "flapping", "cu-worker3", "on"]);
    awaits("PG_AVAILABILITY", true);
    assert_eq!(osd(&lab, 2)["status"]["readyReplicas"], 1);
    lab.changes_nothing(&spare, 3, &["[data-loss]", "PG_AVAILABILITY"]);
    lab.control(&["set", "flapping", "cu-worker3", "off"]);
    let copies = |size: u8| {
        lab.patch(
            &[STORAGE, "cephblockpools/ocs-storagecluster-cephblockpool"],
            &json!({"spec": {"replicated": {"size": size}}}),
        )
    };
    copies(1);
    lab.changes_nothing(
        &spare,
        3,
        &["--accept-data-loss=pool:ocs-storagecluster-cephblockpool"],
    );
    copies(3);
    awaits("PG_AVAILABILITY", false);

    let later = "replace-node rebuild-storage spare-2";
    lab.run(&spare).shows(0, &[later]);
    lab.changes_nothing(&["check", "cu-worker2"], 3, &[later]);
    lab.changes_nothing(&["rebuild-storage", "cu-worker2", "--yes"], 3, &[later]);
    lab.run(&["rebuild-storage", "spare-2", "--yes"])
        .says(0, &["Ceph has recovered"]);
    assert_eq!((claims(&lab).len(), jobs_made(&lab)), (6, 1));
}

#[test]
fn a_disk_that_only_wipefs_has_wiped_gets_no_new_osd() {
    let lab = Lab::up(&["--workers=3", "--spares=0", "--storage=odf"]);
    lab.fault("kill", "cu-worker3");
    lab.control(&["set", "hostname", "cu-worker3", "renamed"]);
    lab.control(&["set", "consent", "cu-worker3"]);
    let mut run = lab.spawn(&[
        "cu-worker3",
        "--new-name=renamed",
        "--trust-name",
        "--rebuild-storage",
        "--yes",
    ]);
    run.wait_for("has 0 free local volumes");
    lab.control(&["set", "wipe", "cu-worker3"]);
    run.wait_for("waiting for Rook to make new OSDs");
    assert_eq!(osd(&lab, 2), Value::Null);
    lab.control(&["set", "wipe", "cu-worker3", "--zap"]);
    run.wait().says(0, &["zap-device", "Ceph has recovered"]);
}
