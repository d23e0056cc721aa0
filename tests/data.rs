//! Volumes on a node's own disks. The lab judges by what is on them.

use serde_json::json;

use crate::agent::site::{OWN, install, shipped};
use crate::support::{Lab, eventually};

#[test]
fn a_folder_on_the_root_disk_is_erased_or_abandoned_only_with_consent() {
    let lab = Lab::up(&["--workers=2", "--spares=0", "--storage=host-path"]);
    let refusal = ["[data-loss]", "--accept-data-loss=default/data-cu-worker1"];
    lab.changes_nothing(&["cu-worker1", "--yes"], 3, &refusal);
    lab.changes_nothing(
        &["cu-worker1", "--yes", "--accept-data-loss=default/other"],
        3,
        &refusal,
    );
    lab.changes_nothing(
        &[
            "recycle",
            "--selector=node-role.kubernetes.io/worker",
            "--yes",
        ],
        3,
        &["default/data-cu-worker1", "default/data-cu-worker2"],
    );

    // The lab is not told of the consent, and so shows what the flag stands between.
    lab.kubectl(&["annotate", "node/cu-worker1", "example.test/owner=team: db"]);
    let plan = lab.path("plan.json");
    lab.run(&[
        "--accept-data-loss",
        "cu-worker1",
        "--dry-run",
        "--save-plan",
        &plan,
    ])
    .says(0, &[]);
    lab.run(&["apply", &plan, "--yes"]).says(0, &[]);
    assert!(
        lab.take_harm(1)
            .contains("the last copy of claim data-cu-worker1, on /dev/sdb")
    );
    assert_eq!(
        lab.get(&["node/cu-worker1"])["metadata"]["annotations"]["example.test/owner"],
        "team: db"
    );

    lab.run(&["take-out", "cu-worker2", "--yes", "--accept-data-loss"])
        .says(0, &[]);
    let forget = [
        "take-out",
        "cu-worker2",
        "--forget",
        "--yes",
        "--accept-data-loss",
    ];
    lab.changes_nothing(&forget[..4], 3, &["[data-loss]", "default/data-cu-worker2"]);
    lab.changes_nothing(
        &[&forget[..], &["--dry-run"]].concat(),
        0,
        &["will be deleted"],
    );
    lab.run(&forget).says(0, &[]);
}

#[test]
fn a_longhorn_replica_is_overwritten_only_if_another_is_healthy() {
    let lab = install(&["--workers=2", "--spares=0", "--storage=longhorn"]);
    let as_agent = [
        "check",
        "cu-worker1",
        "--kubeconfig",
        &lab.path("agent.kubeconfig"),
    ];
    lab.changes_nothing(
        &as_agent,
        3,
        &["[data-loss]", "--accept-data-loss=default/data-cu-worker1"],
    );

    lab.fault("kill", "cu-worker2");
    lab.run(&["cu-worker2", "--yes"])
        .shows(0, &["is rebuilt", "pv-cu-worker2-r-cu-worker1"]);
    assert_eq!(lab.server("cu-worker2")["data"], json!({}));
    lab.changes_nothing(
        &["cu-worker1", "--yes"],
        3,
        &["default/data-cu-worker1,default/data-cu-worker2"],
    );

    lab.kubectl(&["delete", "--wait=false", "-k", &shipped("")]);
    for kept in ["pvc/replace-node-backups", "namespace/replace-node"] {
        assert!(
            lab.get(&[OWN, kept])["metadata"]["deletionTimestamp"].is_null(),
            "{kept}"
        );
    }
}

#[test]
fn a_spare_does_not_leave_another_drivers_data_behind() {
    let lab = Lab::up(&["--workers=1", "--available=1", "--storage=openebs"]);
    lab.fault("kill", "cu-worker1");
    lab.changes_nothing(
        &["cu-worker1", "--with=spare-2", "--yes"],
        3,
        &["[data-loss]", "local.csi.openebs.io"],
    );
}

#[test]
fn a_disk_that_is_offered_again_under_another_name_stops_the_run() {
    let lab = Lab::up(&["--workers=1", "--spares=0", "--storage=old-local"]);
    lab.fault("kill", "cu-worker1");
    let mut run = lab.spawn(&["cu-worker1", "--yes"]);
    // The operator wins the race while the run is stopped.
    run.wait_for("] Approve");
    run.signal("STOP");
    let second = eventually("a second volume", || {
        lab.try_kubectl(&[
            "get",
            "pv/local-pv-cu-worker1",
            "-o=jsonpath={.spec.local.path}",
        ])
    });
    run.signal("CONT");
    run.wait().shows(
        1,
        &[
            "A LocalVolume made pv-cu-worker1",
            "[storage-unfit]",
            "a second link",
        ],
    );

    lab.kubectl(&["delete", "--wait=false", "pv/local-pv-cu-worker1"]);
    std::fs::remove_file(
        lab.server("cu-worker1")["root"]
            .as_str()
            .unwrap()
            .to_owned()
            + &second,
    )
    .unwrap();
    lab.run(&["resume", "--yes"])
        .says(0, &["1 of 1 volumes have their disks again"]);
}
