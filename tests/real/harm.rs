//! Each harm twice: the product refuses to do it, and the lab logs it when it is done by hand.

use serde_json::{Value, json};

use crate::support::{Lab, MACHINE_API, Tap, eventually};
use crate::workers::{deploy, pods_on};

#[test]
fn a_claimed_host_is_not_rewritten_and_a_live_nodes_budget_is_not_bypassed() {
    let lab = Lab::up(&["--available=2"]);
    let spare = [MACHINE_API, "baremetalhost", "spare-1"];

    // Someone claims the spare between the plan and the first write.
    let mut tap = Tap::attach(&lab);
    let run = lab.spawn(&[
        "cu-worker1",
        "--yes",
        "--with=spare-1",
        "--kubeconfig",
        &lab.path("tap.kubeconfig"),
    ]);
    eventually("the first write", || tap.next());
    let claim =
        json!({"consumerRef": {"name": "theirs"}, "rootDeviceHints": {"deviceName": "/dev/sdc"}});
    lab.patch(
        &[&spare[..], &["--field-manager=other-team"]].concat(),
        &json!({"spec": claim}),
    );
    tap.answer("go");
    drop(tap);
    run.wait().says(
        1,
        &[
            "[host-in-use]",
            "claimed by theirs",
            "Nothing has been destroyed",
        ],
    );
    assert!(lab.get(&["node", "cu-worker1"])["spec"]["unschedulable"].is_null());

    // The drain is held by a budget, and the node goes silent for a while.
    deploy(&lab, "db", &["cu-worker1"], 1, 1);
    let pods = pods_on(&lab, "cu-worker1");
    let mut run = lab.spawn(&["resume", "--yes", "--amend", "--with=spare-2"]);
    run.wait_for("cannot yet evict");
    lab.fault("kubelet-stop", "cu-worker1");
    run.wait_for("--node-is-dead");
    assert_eq!(
        (pods_on(&lab, "cu-worker1"), lab.power_calls().len()),
        (pods, 0)
    );
    lab.fault("thaw", "cu-worker1");
    lab.kubectl(&["delete", "pdb", "db-budget"]);
    run.wait().says(0, &[]);
    assert_eq!(lab.server("spare-2")["node"], "spare-2");
    assert_eq!(
        lab.get(&spare)["spec"]["rootDeviceHints"],
        claim["rootDeviceHints"]
    );
    assert_eq!(lab.read("harm.log"), "");

    lab.patch(
        &spare,
        &json!({"spec": {"rootDeviceHints": {"deviceName": "/dev/sdb"}}}),
    );
    assert!(
        lab.take_harm(1)
            .contains("rootDeviceHints of host spare-1 was rewritten while theirs had claimed it")
    );

    deploy(&lab, "queue", &["cu-worker2"], 1, 1);
    assert_eq!(
        lab.try_kubectl(&["drain", "cu-worker2", "--ignore-daemonsets", "--timeout=1s"]),
        None
    );
    lab.fault("kubelet-stop", "cu-worker2");
    lab.reset_by_hand("cu-worker2", "ForceOff");
    assert!(lab.take_harm(1).contains("was bypassed"));
}

#[test]
fn claims_are_deleted_and_disks_wiped_only_with_consent() {
    let lab = Lab::up(&["--storage=lvms", "--workers=2"]);
    let volumes = [
        "[data-loss]",
        "pv-cu-worker1 (default/data-cu-worker1)",
        "--accept-data-loss",
    ];
    lab.changes_nothing(&["cu-worker1", "--yes"], 3, &volumes);
    lab.changes_nothing(&["remove", "cu-worker1", "--yes"], 3, &volumes);
    lab.changes_nothing(&["check"], 3, &volumes);

    let class =
        json!({"name": "vg1", "deviceSelector": {"forceWipeDevicesAndDestroyAllData": true}});
    lab.patch(
        &["--namespace=openshift-storage", "lvmcluster", "disks"],
        &json!({"spec": {"storage": {"deviceClasses": [class]}}}),
    );
    lab.changes_nothing(
        &["cu-worker1", "--yes"],
        3,
        &["LVMCluster disks has forceWipeDevicesAndDestroyAllData"],
    );
    lab.control(&["set", "consent", "cu-worker1"]);
    lab.run(&["cu-worker1", "--yes", "--accept-data-loss"])
        .says(0, &["warning [data-loss]"]);
    assert_eq!(lab.get(&["pvc", "data-cu-worker1"]), Value::Null);
    assert_eq!(lab.read("harm.log"), "");

    lab.fault("kill", "cu-worker2");
    lab.kubectl(&["delete", "node", "cu-worker2"]);
    assert!(
        lab.take_harm(1)
            .contains("claim data-cu-worker2 was deleted without consent")
    );
    lab.control(&["install", "cu-worker2", "--pool=worker"]);
    eventually("the new kubelet's request", || {
        let pending = lab
            .list(&["csr"])
            .into_iter()
            .find(|csr| csr["status"]["conditions"].is_null())?;
        lab.try_kubectl(&[
            "certificate",
            "approve",
            pending["metadata"]["name"].as_str()?,
        ])
    });
    assert!(
        lab.take_harm(1)
            .contains("claim data-cu-worker2, on /dev/sda of cu-worker2, was erased by LVMS")
    );
}
