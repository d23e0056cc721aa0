//! Control planes other than three dedicated masters: those that work and those that are refused.

use serde_json::json;

use crate::interruptions::of_two_runs_started_together_exactly_one_acts;
use crate::planned::override_writes;
use crate::support::Lab;
use crate::workers::{await_healthy, deploy, pods_on};

fn set_topology(lab: &Lab, topology: &str) {
    let patch = json!({"status": {"controlPlaneTopology": topology}});
    lab.patch(
        &["infrastructure", "cluster", "--subresource=status"],
        &patch,
    );
}

#[test]
fn one_of_two_runs_replaces_a_compact_master_with_its_workloads_and_worker_role() {
    let lab = Lab::up(&["--compact"]);
    deploy(&lab, "web", &["cu-master2"], 2, 2);
    let (before, pods) = (lab.before("cu-master2"), pods_on(&lab, "cu-master2"));
    lab.fault("freeze", "cu-master2");

    scenario!(of_two_runs_started_together_exactly_one_acts(&lab));
    lab.assert_master_replaced(&before, "cu-master2");
    let node = lab.get(&["node", "cu-master2"]);
    assert_eq!(
        node["metadata"]["labels"]["node-role.kubernetes.io/worker"],
        ""
    );
    await_healthy(&lab, "web", 2);
    assert!(
        pods_on(&lab, "cu-master2")
            .iter()
            .all(|pod| !pods.contains(pod))
    );
}

#[test]
fn four_masters_need_no_override_and_other_topologies_are_refused() {
    let lab = Lab::up(&["--masters=4", "--workers=0"]);
    let before = lab.before("cu-master4");
    lab.fault("kill", "cu-master4");
    let command = ["cu-master4", "--yes"];
    for (topology, advice) in [
        ("SingleReplica", "single-node"),
        ("DualReplica", "has not handed etcd over to Pacemaker"),
        ("External", "management cluster"),
    ] {
        set_topology(&lab, topology);
        lab.changes_nothing(&command, 3, &["[topology-unsupported]", advice]);
    }
    set_topology(&lab, "HighlyAvailable");

    let labels = json!({
        "machine.openshift.io/cluster-api-cluster": "test-cluster-xkmdh",
        "machine.openshift.io/cluster-api-machine-role": "master",
        "machine.openshift.io/cluster-api-machine-type": "master",
    });
    lab.apply(&json!({
        "apiVersion": "machine.openshift.io/v1", "kind": "ControlPlaneMachineSet",
        "metadata": {"name": "cluster", "namespace": "openshift-machine-api"},
        "spec": {"replicas": 3, "selector": {"matchLabels": labels}, "template": {
            "machineType": "machines_v1beta1_machine_openshift_io",
            "machines_v1beta1_machine_openshift_io": {"metadata": {"labels": labels}, "spec": {}},
        }},
    }));
    lab.changes_nothing(
        &command,
        3,
        &["[topology-unsupported]", "ControlPlaneMachineSet"],
    );
    lab.kubectl(&[
        "delete",
        "controlplanemachinesets",
        "--all",
        "--all-namespaces",
    ]);

    lab.run(&command).says(0, &[]);
    lab.assert_master_replaced(&before, "cu-master4");
    assert_eq!(override_writes(&lab), 0);

    // Two of four are no majority, and the API goes with them.
    lab.fault("kill", "cu-master1");
    lab.fault("kill", "cu-master2");
    let calls = lab.power_calls();
    let ran = lab.run(&["cu-master1", "--yes"]);
    assert_ne!(ran.code, 0);
    ran.says(ran.code, &["replace-node recover"]);
    assert_eq!(lab.power_calls(), calls);
}

#[test]
fn one_of_five_masters_is_reinstalled_alive_with_no_override() {
    let lab = Lab::up(&["--masters=5", "--workers=0", "--scenario=ipi"]);
    let before = lab.before("cu-master5");
    lab.run(&["cu-master5", "--yes"]).says(0, &[]);
    lab.assert_master_replaced(&before, "cu-master5");
    assert_eq!(override_writes(&lab), 0);
}
