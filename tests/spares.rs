//! Spares, and another server that is inspected before the old node is deleted.

use serde_json::{Value, json};

use crate::support::{Lab, MACHINE_API, OVERRIDE, eventually};

fn host(lab: &Lab, name: &str) -> Value {
    lab.get(&[MACHINE_API, "baremetalhost", name])
}

fn boots(lab: &Lab, name: &str) -> usize {
    let is_boot = |line: &&str| {
        ["inspecting", "ramdisk-boot"]
            .iter()
            .any(|what| line.starts_with(&format!("{what} {name} ")))
    };
    lab.read("delays.log").lines().filter(is_boot).count()
}

fn listed(lab: &Lab) -> Vec<Value> {
    lab.run(&["spare", "list", "-o", "json"]).json()["spares"]
        .as_array()
        .unwrap()
        .clone()
}

fn spares_are_proved_and_reserved(lab: &Lab) {
    let inventory = lab.path("hosts.csv");
    let add = |more: &[&'static str]| [&["spare", "add", "--inventory", &inventory], more].concat();
    lab.changes_nothing(
        &["cu-worker1", "--any-spare", "--yes"],
        3,
        &["[spare-missing]"],
    );
    lab.changes_nothing(
        &add(&["spare-9", "--yes"]),
        2,
        &["neither a host nor a row"],
    );
    lab.changes_nothing(&add(&["cu-worker1", "--yes"]), 3, &["[name-taken]"]);
    lab.changes_nothing(&add(&["spare-1", "--dry-run"]), 0, &["replace-node-spare"]);
    lab.changes_nothing(&add(&["spare-1"]), 3, &["no terminal"]);

    lab.run(&add(&["spare-1", "spare-3", "--yes"]))
        .shows(0, &["spare-1 is a spare"]);
    lab.run(&add(&["spare-2", "--cold", "--yes"])).shows(0, &[]);
    assert_eq!(
        [
            &lab.server("spare-1")["inRamdisk"],
            &lab.server("spare-2")["power"]
        ],
        [&json!(true), &json!("Off")]
    );
    let uid = host(lab, "spare-1")["metadata"]["uid"].clone();
    lab.run(&add(&["spare-1", "--yes"])).shows(0, &[]);
    assert_eq!(
        (
            boots(lab, "spare-1"),
            &host(lab, "spare-1")["metadata"]["uid"]
        ),
        (2, &uid)
    );
    lab.changes_nothing(&["add", "--yes"], 3, &["[host-missing]"]);
}

fn a_spare_is_compared_with_each_node(lab: &Lab) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    lab.apply(&json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "performanceprofiles.performance.openshift.io"},
        "spec": {"group": "performance.openshift.io", "scope": "Cluster", "names": {"kind": "PerformanceProfile", "plural": "performanceprofiles"},
            "versions": [{"name": "v2", "served": true, "storage": true, "schema": schema}]},
    }));
    let profile = json!({
        "apiVersion": "performance.openshift.io/v2", "kind": "PerformanceProfile", "metadata": {"name": "ran"},
        "spec": {"cpu": {"reserved": "0-3", "isolated": "4-63"}, "nodeSelector": {"kubernetes.io/hostname": "cu-worker1"}},
    });
    let file = lab.file("profile.json", &profile.to_string());
    eventually("the profile", || lab.try_kubectl(&["apply", "-f", &file]));

    let spares = listed(lab);
    let fits = |index: usize| {
        spares[index]["canReplace"]
            .as_array()
            .unwrap()
            .contains(&json!("cu-worker1"))
    };
    assert_eq!([fits(0), fits(1), fits(2)], [true, true, false]);
    assert_eq!([&spares[0]["warm"], &spares[1]["warm"]], [true, false]);
    assert!(
        spares
            .iter()
            .all(|own| own["healthy"] == true && own["lastProof"].is_string()),
        "{spares:?}"
    );
    lab.changes_nothing(
        &["cu-worker1", "--with=spare-3", "--dry-run"],
        3,
        &[
            "[hardware-unfit]",
            "64 CPUs for PerformanceProfile ran",
            "CPUs: 16, was 64",
        ],
    );

    // The best spare cannot be reached, so the next one is chosen.
    lab.fault("bmc-down", "spare-1");
    lab.run(&["check", "cu-worker1"])
        .shows(0, &["[spare-unfit]", "UNFIT"]);
    lab.changes_nothing(
        &["cu-worker1", "--any-spare", "--dry-run"],
        0,
        &["spare-2 (available; it is booted"],
    );
    lab.fault("bmc-up", "spare-1");
}

fn an_abort_gives_a_cold_spare_back(lab: &Lab) {
    lab.control(&["set", "pace", "5"]);
    let mut run = lab.spawn(&["cu-worker1", "--with=spare-2", "--yes"]);
    run.wait_for("is inspecting");
    run.signal("TERM");
    run.wait().says(1, &[]);
    lab.control(&["set", "pace", "1"]);
    lab.run(&["abort", "--yes"]).says(0, &[]);
    assert_eq!(
        lab.get(&["node", "cu-worker1"])["spec"]["unschedulable"],
        Value::Null
    );
    assert_eq!(
        host(lab, "spare-2")["spec"]["consumerRef"]["name"],
        "replace-node-spare"
    );
    eventually("the spare to be off", || {
        (lab.server("spare-2")["power"] == "Off").then_some(())
    });
}

fn a_warm_spare_is_installed_without_another_boot(lab: &Lab) {
    lab.fault("kill", "cu-master2");
    let (before, booted) = (lab.before("cu-master2"), boots(lab, "spare-1"));
    lab.run(&["cu-master2", "--any-spare", "--yes"])
        .says(0, &["spare-1 (available, and running)"]);
    lab.assert_master_replaced(&before, "spare-1");
    lab.assert_no_outage();
    assert_eq!(boots(lab, "spare-1"), booted);
}

fn a_lost_ramdisk_costs_only_time(lab: &Lab) {
    let selector = "--selector=baremetal.openshift.io/cluster-baremetal-operator=metal3-state";
    lab.kubectl(&["delete", MACHINE_API, "pods", selector]);
    lab.fault("kill", "cu-worker2");
    lab.run(&["cu-worker2", "--with=spare-3", "--yes"])
        .says(0, &["CPUs: 16, was 64"]);
    assert!(lab.read("delays.log").contains("ramdisk-boot spare-3"));
}

fn a_spare_is_freed_or_deleted(lab: &Lab) {
    lab.changes_nothing(
        &["spare", "remove", "spare-1", "--yes"],
        3,
        &["[spare-missing]"],
    );
    lab.run(&["spare", "remove", "spare-2", "--yes"])
        .shows(0, &[]);
    assert_eq!(
        (
            &host(lab, "spare-2")["spec"]["consumerRef"],
            listed(lab).len()
        ),
        (&Value::Null, 0)
    );
    lab.run(&["spare", "add", "spare-2", "--yes"]).shows(0, &[]);
    lab.run(&["spare", "remove", "spare-2", "--delete", "--yes"])
        .shows(0, &[]);
    assert_eq!(host(lab, "spare-2"), Value::Null);
}

#[test]
fn spares_are_made_ready_compared_used_and_freed() {
    let lab = &Lab::up(&["--scenario=ipi", "--spares=3", "--quirk=spare-3=small"]);
    scenario!(spares_are_proved_and_reserved(lab));
    scenario!(a_spare_is_compared_with_each_node(lab));
    scenario!(an_abort_gives_a_cold_spare_back(lab));
    scenario!(a_warm_spare_is_installed_without_another_boot(lab));
    scenario!(a_lost_ramdisk_costs_only_time(lab));
    scenario!(a_spare_is_freed_or_deleted(lab));
}

/// Runs a replacement whose server fails, and asserts that the old node is untouched.
fn stops_untouched(lab: &Lab, flags: &[&str], code: &str) {
    lab.fault("kill", "cu-master2");
    let (before, inventory) = (lab.before("cu-master2"), lab.path("hosts.csv"));
    let command = [
        &[
            "cu-master2",
            "--with=spare-1",
            "--inventory",
            &inventory,
            "--yes",
        ],
        flags,
    ]
    .concat();
    lab.run(&command).says(1, &[code, "its pods are deleted"]);
    let after = lab.before("cu-master2");
    assert_eq!((after.uids, after.member), (before.uids, before.member));
}

fn abort_undoes_it(lab: &Lab, flags: &[&str], code: &str) {
    stops_untouched(lab, flags, code);
    lab.run(&["abort", "--yes"]).says(0, &[]);
    lab.assert_tidy();
    assert_eq!(
        lab.list(&[MACHINE_API, "secrets"])
            .iter()
            .filter(|own| own["metadata"]["name"].to_string().contains("spare-1"))
            .count(),
        0
    );
    assert_eq!(
        (host(lab, "spare-1"), &lab.server("spare-1")["power"]),
        (Value::Null, &json!("Off"))
    );
    // Metal3 has the old host again, and powers it on.
    lab.kubectl(&[
        "wait",
        "node/cu-master2",
        "--for=condition=Ready",
        "--timeout=120s",
    ]);
    eventually("the taints to go", || {
        (!lab.get(&["node", "cu-master2"])["spec"]
            .to_string()
            .contains("NoExecute"))
        .then_some(())
    });
}

fn a_corrected_mac_finishes_the_run(lab: &Lab) {
    stops_untouched(
        lab,
        &["--boot-mac=52:54:00:ff:ff:01", "--trust-boot-mac"],
        "[inspection-failed]",
    );
    let (before, mac) = (
        lab.before("cu-master2"),
        lab.server("spare-1")["macs"][0].clone(),
    );
    lab.run(&[
        "resume",
        "--amend",
        "--boot-mac",
        mac.as_str().unwrap(),
        "--yes",
    ])
    .says(0, &[]);
    lab.assert_master_replaced(&before, "spare-1");
    lab.assert_no_outage();
}

#[test]
fn a_spare_that_fails_leaves_the_old_node_untouched() {
    let lab = &Lab::up(&["--compact"]);
    let vlan = json!({"interfaces": [{
        "name": "vlan9", "type": "vlan", "state": "up", "vlan": {"base-iface": "eno1", "id": 9}, "ipv4": {"enabled": true, "dhcp": true},
    }, {"name": "eno1", "type": "ethernet", "state": "up", "ipv4": {"enabled": false}}]});
    let vlan = lab.file("vlan.yaml", &vlan.to_string());
    scenario!(abort_undoes_it(
        lab,
        &["--network-data", &vlan],
        "[inspection-failed]"
    ));
    scenario!(abort_undoes_it(
        lab,
        &["--root-device=/dev/sdz", "--trust-root-device"],
        "[root-disk-unfit]"
    ));
    scenario!(a_corrected_mac_finishes_the_run(lab));
}

fn a_spare_takes_the_old_name_and_address_after_the_fence(lab: &Lab) {
    lab.fault("kill", "cu-worker1");
    let old = lab.server("cu-worker1")["ip"].clone();
    let command = ["cu-worker1", "--with=spare-2", "--keep-name", "--yes"];
    lab.run(&["spare", "add", "spare-2", "--yes"]).shows(0, &[]);
    lab.changes_nothing(&command, 3, &["[hostname-mismatch]", "after its host"]);
    lab.control(&["set", "ptr", "cu-worker1", "cu-worker1"]);
    lab.run(&command).says(0, &["once the old server is off"]);
    assert_eq!(
        [&lab.server("spare-2")["node"], &lab.server("spare-2")["ip"]],
        [&json!("cu-worker1"), &old]
    );
}

fn a_stalled_rollout_takes_the_override_and_the_installation_goes_on(lab: &Lab) {
    lab.fault("kill", "cu-master2");
    let etcd = ["etcd", "cluster"];
    let latest = || lab.get(&etcd)["status"]["latestAvailableRevision"].clone();
    let settled = latest();
    lab.patch(&etcd, &json!({"spec": {"forceRedeploymentReason": "earlier", "unsupportedConfigOverrides": {OVERRIDE: true}}}));
    eventually("a revision", || (latest() != settled).then_some(()));
    lab.patch(
        &etcd,
        &json!({"spec": {"unsupportedConfigOverrides": null}}),
    );
    // Each restart on two voters now makes further revisions.
    lab.control(&["set", "member-list", "off"]);
    let before = lab.before("cu-master2");
    lab.run(&["cu-master2", "--yes"]).says(
        0,
        &[
            "[etcd-outage]",
            "is waiting for cu-master2",
            "quorum guard overridden",
        ],
    );
    lab.assert_master_replaced(&before, "cu-master2");
    assert!(lab.read("delays.log").contains("outage "));
}

#[test]
fn an_old_name_is_kept_and_a_stalled_rollout_is_announced() {
    let lab = &Lab::up(&["--scenario=ipi", "--network=static", "--available=1"]);
    scenario!(a_spare_takes_the_old_name_and_address_after_the_fence(lab));
    scenario!(a_stalled_rollout_takes_the_override_and_the_installation_goes_on(lab));
}
