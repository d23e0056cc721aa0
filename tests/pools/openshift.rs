//! Adding and removing workers through the Machine API.

use serde_json::{Value, json};

use super::{WORKER, await_ready, name, nodes, workload};
use crate::support::{Lab, MACHINE_API, eventually};

const MACHINES: &str = "machines.machine.openshift.io";

const AWS_SET: &str = "apiVersion: machine.openshift.io/v1beta1
kind: MachineSet
metadata: {name: edge}
spec:
  replicas: 2
  selector: {matchLabels: {pool: edge}}
  template:
    metadata: {labels: {pool: edge}}
    spec:
      providerSpec:
        value:
          kind: AWSMachineProviderConfig
          tags: [{name: k8s.io/cluster-autoscaler/node-template/label/tier, value: edge}]
";

#[test]
fn a_pending_router_becomes_available_once_a_worker_is_added() {
    let lab = Lab::up(&[
        "--workers=1",
        "--scheduler=real",
        "--spares=3",
        "--available=1",
    ]);
    let apart = json!({"labelSelector": {"matchLabels": {"app": "router"}}, "topologyKey": "kubernetes.io/hostname"});
    workload(
        &lab,
        "Deployment",
        "router",
        2,
        json!({
            "nodeSelector": {WORKER: ""},
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
        }),
    );
    await_ready(&lab, "deployment/router", 1);
    eventually("an unschedulable pod", || {
        let stuck = |pod: &Value| pod["status"]["conditions"][0]["reason"] == "Unschedulable";
        lab.list(&["pods"]).iter().any(stuck).then_some(())
    });
    assert!(lab.list(&[MACHINE_API, "machinesets"]).is_empty());

    let (aws, inventory) = (lab.file("aws.yaml", AWS_SET), lab.path("hosts.csv"));
    lab.changes_nothing(
        &["add", "--machineset-file", &aws, "--dry-run"],
        0,
        &["add 2 nodes to edge", "tier=edge"],
    );
    lab.changes_nothing(&["add", "--machineset-file", &inventory], 2, &["hosts.csv"]);
    lab.changes_nothing(&["add", "cu-worker1", "--yes"], 3, &["host-in-use"]);
    lab.changes_nothing(&["add", "--count=2", "--yes"], 3, &["host-missing"]);
    let add = [
        "add",
        "spare-2",
        "--inventory",
        &inventory,
        "--label=node-role.kubernetes.io/infra=",
        "--taint=tier=edge:PreferNoSchedule",
    ];
    lab.changes_nothing(
        &[&add[..], &["--dry-run"]].concat(),
        0,
        &["kind: Secret", "kind: BareMetalHost", "kind: MachineSet"],
    );

    lab.run(&[&add[..], &["--yes"]].concat())
        .says(0, &["Ready: spare-2"]);
    await_ready(&lab, "deployment/router", 2);
    let node = lab.get(&["node/spare-2"]);
    assert_eq!(
        node["metadata"]["labels"]["node-role.kubernetes.io/infra"],
        ""
    );
    assert_eq!(node["spec"]["taints"][0]["key"], "tier");
    assert!(lab.get(&[MACHINE_API, "baremetalhost/spare-3"])["spec"]["consumerRef"].is_null());

    lab.run(&["add", "--yes", "--root-device=/dev/sdb"])
        .says(0, &["Ready: spare-3"]);
    assert_eq!(
        lab.list(&[MACHINE_API, "machinesets"])[0]["spec"]["replicas"],
        2
    );
    lab.assert_tidy();
}

/// Needs a MachineSet of `count` workers, and at least four.
pub fn removal_takes_the_named_workers_and_leaves_their_servers_off(lab: &Lab, count: u8) {
    let set = "machineset/test-cluster-xkmdh-worker-0";
    let machines = lab.list(&[MACHINE_API, MACHINES]);
    let other = name(
        machines
            .iter()
            .find(|m| m["status"]["nodeRef"]["name"] == "cu-worker1")
            .unwrap(),
    );
    let remove = ["remove", "cu-worker4", "cu-worker2", "--yes"];
    let edit = |patch: Value, subresource: &[&str]| {
        lab.patch(
            &[&[MACHINE_API, MACHINES, &other], subresource].concat(),
            &patch,
        )
    };
    let mark = |value: Value| {
        edit(
            json!({"metadata": {"annotations": {"machine.openshift.io/delete-machine": value}}}),
            &[],
        )
    };
    mark(json!("true"));
    lab.changes_nothing(&remove, 3, &["scale-down-ambiguous", "delete mark"]);
    mark(Value::Null);
    // The controller clears the error of any Machine but a failed one.
    let error = |phase: &str, value: Value| {
        edit(
            json!({"status": {"phase": phase, "errorMessage": value}}),
            &["--subresource=status"],
        )
    };
    error("Failed", json!("no power"));
    lab.changes_nothing(&remove, 3, &["scale-down-ambiguous", "no power"]);
    error("Running", Value::Null);

    lab.kubectl(&[
        "annotate",
        MACHINE_API,
        set,
        "metal3.io/autoscale-to-hosts=yes",
    ]);
    lab.fault("kill", "cu-worker2");
    let mut expected = nodes(lab);
    lab.run(&remove).says(0, &["finished with"]);
    for node in &remove[1..3] {
        expected.remove(*node).unwrap();
        assert!(lab.get(&[MACHINE_API, "baremetalhost", node]).is_null());
        assert_eq!(lab.server(node)["power"], "Off");
    }
    assert_eq!(nodes(lab), expected);
    let after = lab.get(&[MACHINE_API, set]);
    assert_eq!(after["spec"]["replicas"], count - 2);
    assert_eq!(
        after["metadata"]["annotations"]["metal3.io/autoscale-to-hosts"],
        "yes"
    );
    lab.assert_tidy();

    // A hook keeps this Machine deleting.
    edit(
        json!({"spec": {"lifecycleHooks": {"preDrain": [{"name": "wait", "owner": "test"}]}}}),
        &[],
    );
    lab.kubectl(&["delete", MACHINE_API, MACHINES, &other, "--wait=false"]);
    lab.changes_nothing(
        &["remove", "cu-worker3", "--yes"],
        3,
        &["scale-down-ambiguous", "is being deleted"],
    );
}
