//! Bad input and unsafe clusters: a message with the cause and the fix, and no change.

use serde_json::{Value, json};

use crate::conventions::the_cluster_is_reached_as_kubectl_reaches_it;
use crate::offline;
use crate::support::{Lab, MACHINE_API};

/// A copy of the lab's kubeconfig with one thing changed.
fn kubeconfig_with(lab: &Lab, pointer: &str, value: &str) -> String {
    let mut config: Value =
        serde_json::from_str(&lab.kubectl(&["config", "view", "--raw", "-o", "json"])).unwrap();
    *config.pointer_mut(pointer).unwrap() = value.into();
    lab.file("changed.kubeconfig", &config.to_string())
}

#[test]
fn bad_arguments_are_caught_before_any_cluster_is_needed() {
    let run =
        |args: &[&str]| offline::run(&[&["--kubeconfig", "/nonexistent"], args].concat(), &[]);
    run(&["Not_A_Name"]).says(2, &["lower-case"]);
    run(&["n1", "--boot-mac", "12:34"]).says(2, &["12 hex digits"]);
    run(&["n1", "--timeout", "5"]).says(2, &["90s"]);
    run(&["n1", "--yes"]).says(2, &["kubeconfig", "oc login"]);
    run(&["resume", "--root-device", "/dev/sdb"]).says(2, &["--amend"]);
    let ran = run(&[
        "n1",
        "--bmc-address",
        "redfish://root:hunter2@127.0.0.1/redfish/v1/Systems/1",
    ]);
    ran.says(2, &["--bmc-address"]);
    assert!(!ran.stderr.contains("hunter2"));

    let broken = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&broken, "users: [{user: {token: hunter2}} oops").unwrap();
    let ran = offline::run(
        &["status", "--kubeconfig", broken.path().to_str().unwrap()],
        &[],
    );
    ran.says(2, &["not valid YAML"]);
    assert!(!ran.stderr.contains("hunter2"));
}

fn what_is_unsafe_or_mistaken_is_refused_with_no_write(lab: &Lab) {
    lab.changes_nothing(&["check"], 0, &["cu-master2", "cu-worker1", "yes"]);
    let rotated = lab.file("rotated", "lab-secret-rotated");
    lab.control(&["set", "bmc-password", "cu-worker1", &rotated]);
    lab.changes_nothing(&["check"], 3, &["NO           bmc-login-refused"]);
    let usual = lab.file("usual", &lab.inventory("cu-worker1", "bmc_password"));
    lab.control(&["set", "bmc-password", "cu-worker1", &usual]);
    lab.fault("kubelet-stop", "cu-master2");
    let refused = |more: &[&str], phrases: &[&str]| {
        lab.changes_nothing(&[&["cu-master2", "--yes"], more].concat(), 3, phrases)
    };

    lab.changes_nothing(
        &["cu-mastre2", "--yes"],
        2,
        &["nearest names are cu-master2"],
    );
    lab.changes_nothing(
        &["cu-master2", "--yes", "--with", "nothing"],
        2,
        &["--with nothing"],
    );
    lab.changes_nothing(&["cu-master2"], 3, &["no terminal", "--yes"]);
    lab.changes_nothing(&["resume", "--yes"], 3, &["no run is open"]);
    refused(
        &["--kubeconfig", &lab.path("viewer.kubeconfig")],
        &["[permission-missing]", "delete baremetalhosts"],
    );
    refused(
        &[
            "--kubeconfig",
            &kubeconfig_with(lab, "/users/0/user/token", "expired"),
        ],
        &["expired", "oc login"],
    );
    // The lab owns this address, and the server behind it is off.
    let nowhere = format!(
        "https://{}:6443",
        lab.server("spare-1")["ip"].as_str().unwrap()
    );
    refused(
        &[
            "--kubeconfig",
            &kubeconfig_with(lab, "/clusters/0/cluster/server", &nowhere),
        ],
        &["cannot reach"],
    );
    refused(
        &["--backup-dir", &lab.path("hosts.csv/backups")],
        &["[backup-impossible]"],
    );

    let (other, inventory) = (
        lab.inventory("cu-master3", "bmc_address"),
        lab.path("hosts.csv"),
    );
    for flag in ["--old-bmc-address", "--bmc-address"] {
        let user = lab.inventory("cu-master3", "bmc_username");
        let password = lab.file("password", &lab.inventory("cu-master3", "bmc_password"));
        let login = [
            flag,
            &other,
            "--bmc-insecure",
            "--assume-off",
            &flag.replace("address", "username"),
            &user,
            &flag.replace("address", "password-file"),
            &password,
        ];
        refused(&login, &["[bmc-wrong-server]", "belongs to cu-master3"]);
    }
    refused(
        &["--with", "cu-worker1", "--inventory", &inventory],
        &["[host-in-use]"],
    );

    // The folder becomes a file once the preflight has passed.
    let folder = lab.path("later");
    let hook = crate::pools::program(
        lab,
        "hook",
        &format!("#!/bin/sh\nrm -r {folder}; : >{folder}"),
    );
    let run = [
        "cu-master2",
        "--yes",
        "--backup-dir",
        &folder,
        "--before-hook",
        &hook,
    ];
    lab.run(&run)
        .says(1, &["[backup-failed]", "Nothing has been destroyed"]);
    lab.run(&["abort", "--yes"]).says(0, &[]);
    assert_eq!((lab.members().len(), lab.power_calls().len()), (3, 0));
    // All findings come at once.
    lab.kubectl(&["delete", MACHINE_API, "secret", "master-user-data-managed"]);
    lab.fault("etcd-crash", "cu-master3");
    lab.changes_nothing(
        &["cu-master2", "--yes"],
        3,
        &[
            "[etcd-second-fault]",
            "(cu-master3) is not healthy",
            "[user-data-unfit]",
        ],
    );
    lab.changes_nothing(&["cu-master2", "--dry-run"], 3, &["[etcd-second-fault]"]);
    let checked = lab.changes_nothing(&["check", "cu-master2", "cu-worker1", "-o", "json"], 3, &[]);
    let checked: Value = serde_json::from_str(&checked.stdout).unwrap();
    assert_eq!(
        [
            &checked["nodes"][0]["replaceable"],
            &checked["nodes"][1]["replaceable"]
        ],
        [false, true]
    );
    lab.fault("thaw", "cu-master3");
    // A member that is silent, where etcd itself would accept the removal.
    lab.fault("freeze", "cu-master3");
    lab.changes_nothing(
        &["cu-master2", "--yes"],
        3,
        &["[etcd-second-fault]", "(cu-master3) is not healthy"],
    );
    lab.fault("thaw", "cu-master3");

    let future = json!({"formatVersion": 3, "plan": {}}).to_string();
    lab.apply(&json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "replace-node-control-plane", "namespace": "openshift-machine-api", "labels": {"replace-node.dev/record": "journal"}},
        "data": {"journal.json": future},
    }));
    lab.changes_nothing(
        &["resume", "--yes"],
        3,
        &["format version 3", "newer replace-node"],
    );

    lab.kubectl(&["delete", "crd", "clusterversions.config.openshift.io"]);
    refused(&[], &["not an OpenShift cluster"]);
}

#[test]
fn the_cluster_is_reached_in_every_way_and_what_is_unsafe_is_refused() {
    let lab = &Lab::up(&["--workers", "1"]);
    scenario!(the_cluster_is_reached_as_kubectl_reaches_it(lab));
    scenario!(what_is_unsafe_or_mistaken_is_refused_with_no_write(lab));
}
