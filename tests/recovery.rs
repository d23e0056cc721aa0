//! Runs that stop for a person: aborts, amendments, and jobs that someone began by hand.

use serde_json::{Value, json};

use crate::support::{Lab, MACHINE_API, OVERRIDE, Tap, eventually};

pub const PAUSED: &str = "cluster.x-k8s.io/paused";

pub fn add_health_check(lab: &Lab) {
    lab.apply(&json!({
        "apiVersion": "machine.openshift.io/v1beta1",
        "kind": "MachineHealthCheck",
        "metadata": {"name": "masters", "namespace": "openshift-machine-api"},
        "spec": {
            "selector": {"matchLabels": {"machine.openshift.io/cluster-api-machine-role": "master"}},
            "unhealthyConditions": [{"type": "Ready", "status": "Unknown", "timeout": "1h"}],
        },
    }));
}

pub fn paused(lab: &Lab) -> bool {
    !lab.get(&[MACHINE_API, "machinehealthcheck", "masters"])["metadata"]["annotations"][PAUSED]
        .is_null()
}

fn overridden(lab: &Lab) -> bool {
    lab.get(&["etcd", "cluster"])["spec"]["unsupportedConfigOverrides"][OVERRIDE] == true
}

#[test]
fn a_run_stops_for_what_only_a_person_knows_and_is_amended() {
    let lab = Lab::up(&["--network", "static", "--workers", "0"]);
    add_health_check(&lab);
    let before = lab.before("cu-master2");
    lab.fault("kill", "cu-master2");
    let inventory = lab.path("hosts.csv");
    let command = [
        "cu-master2",
        "--yes",
        "--with",
        "spare-1",
        "--inventory",
        &inventory,
        "--root-device",
        "/dev/sdz",
    ];

    // The old host has no network Secret, and its neighbours have static addresses.
    lab.changes_nothing(
        &[&command[..], &["--dry-run"]].concat(),
        0,
        &["[network-derived]", "static address"],
    );

    let address = lab.server("spare-1")["ip"].clone();
    let interface = json!({"name": "eno1", "type": "ethernet", "state": "up", "ipv4": {"enabled": true, "address": [{"ip": address, "prefix-length": 24}]}});
    let nmstate = lab.file(
        "nmstate.yaml",
        &json!({"interfaces": [interface], "routes": lab.default_route("eno1")}).to_string(),
    );
    lab.control(&["set", "kubelet-hostname", "spare-1", "spare-1.example.test"]);
    let stopped = lab.run(&[&command[..], &["--network-data", &nmstate]].concat());
    let root = lab.server("spare-1")["disks"][1]["serialNumber"].take();
    stopped.says(
        1,
        &["[root-disk-unfit]", root.as_str().unwrap(), "Still active"],
    );
    assert_eq!(lab.server("spare-1")["installedDisk"], Value::Null);
    assert!(paused(&lab) && !overridden(&lab));
    lab.changes_nothing(
        &["status"],
        0,
        &["is stopped", "hold: MachineHealthCheck masters paused"],
    );
    lab.changes_nothing(&["check", "cu-master1"], 3, &["[hold-left-behind]"]);

    let login = |server| {
        [
            lab.inventory(server, "bmc_address"),
            lab.inventory(server, "bmc_username"),
            lab.file(server, &lab.inventory(server, "bmc_password")),
        ]
    };
    let [address, user, password] = login("cu-master3");
    let wrong = [
        "resume",
        "--yes",
        "--amend",
        "--bmc-insecure",
        "--bmc-address",
        &address,
        "--bmc-username",
        &user,
        "--bmc-password-file",
        &password,
    ];
    lab.changes_nothing(&wrong, 3, &["belongs to cu-master3"]);

    // Another NIC means another host, since a boot MAC cannot be changed.
    let host = |lab: &Lab| lab.get(&[MACHINE_API, "baremetalhost", "spare-1"]);
    let first_host = host(&lab)["metadata"]["uid"].clone();
    let other_nic = lab.server("spare-1")["macs"][1]
        .as_str()
        .unwrap()
        .to_string();
    let mut run = lab.spawn(&["resume", "--yes", "--amend", "--boot-mac", &other_nic]);
    run.wait_for("create the new BareMetalHost");
    eventually("the second host", || {
        (host(&lab)["spec"]["bootMACAddress"] == other_nic.as_str()).then_some(())
    });
    run.signal("INT");
    run.wait().says(1, &[]);
    assert_ne!(host(&lab)["metadata"]["uid"], first_host);
    assert!(paused(&lab));

    let boot_nic = lab.inventory("spare-1", "boot_mac");
    let stopped = lab.run(&[
        "resume",
        "--yes",
        "--amend",
        "--root-device",
        "/dev/sdb",
        "--boot-mac",
        &boot_nic,
    ]);
    stopped.says(
        1,
        &[
            "[csr-name-mismatch]",
            "spare-1.example.test",
            "should be spare-1",
            "reverse DNS",
        ],
    );
    let pending = |csr: &Value| csr["status"]["conditions"].is_null();
    assert!(lab.list(&["csr"]).iter().any(pending));

    // Too late to undo: the holds go, and the run stays open.
    lab.run(&["abort", "--yes"])
        .shows(0, &["suspended", "replace-node resume"]);
    assert!(!paused(&lab));
    lab.changes_nothing(
        &["resume", "--yes", "--amend", "--root-device", "/dev/sda"],
        3,
        &["[amend-refused]"],
    );

    lab.run(&[
        "resume",
        "--yes",
        "--amend",
        "--new-name",
        "spare-1.example.test",
    ])
    .says(0, &[]);
    let members = lab.members();
    assert!(members.len() == 3 && members.iter().all(|member| member["ID"] != before.member));
    assert!(
        members
            .iter()
            .any(|member| member["name"] == "spare-1.example.test")
    );
    assert!(!paused(&lab) && !overridden(&lab));
    lab.assert_tidy();
}

#[test]
fn a_target_that_recovers_is_left_alone_and_a_manual_attempt_is_finished() {
    let lab = Lab::up(&["--workers", "0"]);
    add_health_check(&lab);
    let before = lab.before("cu-master2");
    lab.fault("kill", "cu-master2");

    // It comes back while the run is pausing the health check, just before the fence.
    let mut tap = Tap::attach(&lab);
    let mut run = lab.spawn(&[
        "cu-master2",
        "--yes",
        "--kubeconfig",
        &lab.path("tap.kubeconfig"),
    ]);
    loop {
        assert!(!run.ended());
        match tap.next() {
            Some(write) if write.after() && write.path.ends_with("/masters") => break,
            Some(_) => tap.answer("go"),
            None => {}
        }
    }
    lab.fault("revive", "cu-master2");
    tap.answer("go");
    drop(tap);
    run.wait()
        .says(1, &["[target-recovered]", "replace-node abort"]);
    assert!(paused(&lab));
    assert!(
        lab.run(&["abort", "--yes"])
            .stdout
            .contains("Nothing has been destroyed")
    );
    assert!(!paused(&lab));
    assert_eq!(
        (lab.power_calls().len(), lab.before("cu-master2").uids),
        (0, before.uids.clone())
    );
    lab.assert_tidy();

    // By hand: the override set, the Node deleted, the Machine stuck under etcd's hook.
    lab.fault("kill", "cu-master2");
    lab.patch(
        &["etcd", "cluster"],
        &json!({"spec": {"unsupportedConfigOverrides": {OVERRIDE: true}}}),
    );
    lab.kubectl(&["delete", "node", "cu-master2"]);
    eventually("the Machine's deletion", || {
        lab.try_kubectl(&[
            "delete",
            MACHINE_API,
            "machine",
            "test-cluster-xkmdh-master-1",
            "--wait=false",
        ])
    });
    // Without the Node, nothing shows which disk /dev/sdb is, so the root disk is named.
    // The deletions start a rollout, and a run is refused while one of the two voters restarts.
    let mut run = eventually("a cluster steady enough to plan on", || {
        let mut run = lab.spawn(&[
            "cu-master2",
            "--root-device=serial=S6KL012D1",
            "--yes",
            "--kubeconfig",
            &lab.path("tap.kubeconfig"),
        ]);
        let begun = eventually("a verdict", || {
            let (ended, begun) = (run.ended(), run.progress().contains("[ 1/"));
            (ended || begun).then_some(begun)
        });
        if begun {
            return Some(run);
        }
        run.wait().says(3, &[]);
        None
    });
    run.wait_for("Install the new node");
    lab.control(&["set", "degraded", "network", "on"]);

    // It gets ten minutes, by the API server's clock.
    run.wait_for("waiting for operators to recover: network");
    lab.control(&["set", "clock-ahead", "610s"]);
    // etcd is whole, but that is no clean success.
    let ran = run.wait();
    ran.says(1, &["[manual-attempt]", "its Node is gone"]);
    assert!(
        ran.stdout.contains("[operator-degraded]")
            && ran.stdout.contains("clusteroperator network"),
        "{}",
        ran.stdout
    );
    lab.take_restarts_under_an_earlier_override();
    lab.assert_master_replaced(&before, "cu-master2");
}
