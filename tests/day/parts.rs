//! `take-out`, and bringing the node back.

use serde_json::json;

use crate::support::kills::killed_around_some_writes;
use crate::support::{Lab, MACHINE_API, OVERRIDE};

#[test]
fn a_master_is_taken_out_with_its_bmc_down_and_comes_back_on_a_spare() {
    let lab = Lab::up(&["--workers", "1", "--available", "1"]);
    lab.kubectl(&["label", "node/cu-master2", "example.test/team=red"]);
    let before = lab.before("cu-master2");
    lab.fault("kill", "cu-master2");
    lab.changes_nothing(
        &["take-out", "cu-master2", "--forget", "--yes"],
        3,
        &["is not taken out"],
    );
    lab.fault("bmc-down", "cu-master2");

    killed_around_some_writes(
        &lab,
        &["take-out", "cu-master2", "--assume-off"],
        &["resume"],
    );
    assert_eq!(lab.members().len(), 2);
    assert!(lab.get(&["node", "cu-master2"]).is_null());
    assert!(
        lab.get(&[MACHINE_API, "baremetalhost", "cu-master2"])
            .is_null()
    );
    assert!(
        lab.get(&["etcd", "cluster"])["spec"]["unsupportedConfigOverrides"][OVERRIDE].is_null()
    );
    let status = lab.run(&["status", "-o", "json"]).json();
    assert_eq!(status["runs"], json!([]));
    assert_eq!(
        status["findings"].as_array().unwrap().len(),
        1,
        "no hold is left: {status}"
    );
    assert_eq!(
        [
            &status["takenOut"][0]["name"],
            &status["takenOut"][0]["role"]
        ],
        ["cu-master2", "master"]
    );
    lab.changes_nothing(
        &["check", "cu-worker1"],
        0,
        &["[node-taken-out]", "cu-master2 was taken out"],
    );
    lab.changes_nothing(
        &["take-out", "cu-master1", "--yes"],
        3,
        &["[etcd-second-fault]", "Bring it back first"],
    );

    lab.fault("kill", "cu-worker1");
    lab.run(&["cu-worker1", "--yes"]).says(0, &[]);

    // Every command has a home folder of its own, and the old BMC is still down.
    killed_around_some_writes(
        &lab,
        &[
            "cu-master2",
            "--with",
            "spare-2",
            "--root-device",
            "/dev/sdb",
        ],
        &["resume"],
    );
    lab.assert_master_replaced(&before, "spare-2");
    assert_eq!(
        lab.get(&["node", "spare-2"])["metadata"]["labels"]["example.test/team"],
        "red"
    );
}
