//! Working through a pool, with hooks.

use std::fs;

use serde_json::{Value, json};

use super::openshift::removal_takes_the_named_workers_and_leaves_their_servers_off;
use super::{IMAGE, WORKER, await_ready, is_ready, name, nodes, program, workload};
use crate::support::{Lab, MACHINE_API, eventually, is_sweep};

const HELD: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

/// Logs each call, and fails for a node that has a file `fail-NODE`.
fn hook(lab: &Lab) -> String {
    let script = format!(
        "#!/bin/sh\n[ -e \"{}$REPLACE_NODE_NODE\" ] && exit 7\n\
         echo $REPLACE_NODE_HOOK $REPLACE_NODE_SCOPE $REPLACE_NODE_NODE >>{}\n",
        lab.path("fail-"),
        lab.path("hooks.log")
    );
    program(lab, "a hook; true", &script)
}

fn oldest_first(lab: &Lab, selector: &str) -> Vec<String> {
    let mut nodes = lab.list(&["nodes", "--selector", selector]);
    nodes.sort_by_key(|node| {
        (
            node["metadata"]["creationTimestamp"].to_string(),
            name(node),
        )
    });
    nodes.iter().map(name).collect()
}

fn workers_are_recycled_within_their_budget_across_a_kill(lab: &Lab, count: u8) {
    lab.control(&["set", "pace", "0.5"]);
    workload(
        lab,
        "Deployment",
        "web",
        count,
        json!({"nodeSelector": {WORKER: ""}}),
    );
    lab.kubectl(&[
        "create",
        "pdb",
        "web",
        "--selector=app=web",
        &format!("--min-available={}", count - 1),
    ]);
    await_ready(lab, "deployment/web", count);
    let metadata = json!({"name": "workers", "namespace": "openshift-machine-api"});
    let limits = json!({"minReplicas": 2, "maxReplicas": 20, "scaleTargetRef": {
        "apiVersion": "machine.openshift.io/v1beta1", "kind": "MachineSet", "name": "test-cluster-xkmdh-worker-0",
    }});
    lab.apply(&json!({"apiVersion": "autoscaling.openshift.io/v1beta1", "kind": "MachineAutoscaler", "metadata": metadata, "spec": limits}));
    let autoscaler = || lab.get(&[MACHINE_API, "machineautoscaler/workers"])["spec"].clone();
    let order = oldest_first(lab, WORKER);
    let (before, hook) = (nodes(lab), hook(lab));

    let common = [
        "--yes",
        "--lease-duration=6s",
        "--before-hook",
        &hook,
        "--after-hook",
        &hook,
    ];
    let recycle = [&["recycle", "--selector", WORKER, "--dhcp"], &common[..]].concat();
    let mut first = lab.spawn(&recycle);
    first.wait_for(&format!("(2 of {count}) {}: Create and inspect", order[1]));
    drop(first);
    assert_eq!(autoscaler()["minReplicas"], autoscaler()["maxReplicas"]);
    // The node is half done, so its batch's pin has to outlast an abort.
    lab.run(&["abort", "--yes", "--lease-duration=6s"])
        .says(0, &[]);
    assert_eq!(autoscaler()["minReplicas"], autoscaler()["maxReplicas"]);
    let mut second = lab.spawn(&[&["resume"], &common[..]].concat());
    for turn in 3..=count {
        second.wait_for(&format!("({turn} of {count})"));
    }
    second.wait().says(0, &["finished with"]);

    for node in lab.list(&["nodes"]) {
        let recycled = node["metadata"]["uid"] != before[&name(&node)];
        assert_eq!(recycled, name(&node).contains("worker"), "{node}");
        assert!(
            is_ready(&node) && node["spec"]["unschedulable"].is_null(),
            "{node}"
        );
        assert!(node["metadata"]["annotations"][HELD].is_null(), "{node}");
    }
    assert_eq!(nodes(lab).len(), before.len());
    let each = order
        .iter()
        .map(|node| format!("before node {node}\nafter node {node}\n"));
    assert_eq!(
        lab.read("hooks.log"),
        format!("before run\n{}after run\n", each.collect::<String>())
    );
    assert_eq!(
        lab.get(&["deployment/web"])["status"]["readyReplicas"],
        count
    );
    assert_eq!(autoscaler(), limits);
    lab.assert_tidy();
    lab.changes_nothing(&recycle, 0, &["Nothing is left to recycle"]);
}

#[test]
fn many_workers_are_recycled_and_two_are_then_removed() {
    let count = if is_sweep() { 12 } else { 4 };
    let lab = &Lab::up(&["--scenario=ipi", &format!("--workers={count}")]);
    scenario!(workers_are_recycled_within_their_budget_across_a_kill(
        lab, count
    ));
    lab.control(&["set", "pace", "1"]);
    let users = ["pdb/web", "deployment/web"];
    lab.kubectl(&[&["delete", "--cascade=foreground"], &users[..]].concat());
    lab.kubectl(&["delete", MACHINE_API, "machineautoscaler/workers"]);
    scenario!(removal_takes_the_named_workers_and_leaves_their_servers_off(lab, count));
}

#[test]
fn many_workers_of_one_set_are_recycled_at_once_across_a_kill() {
    let lab = &Lab::up(&["--scenario=ipi", "--workers=4", "--available=1"]);
    workload(
        lab,
        "Deployment",
        "web",
        2,
        json!({"nodeSelector": {WORKER: ""}}),
    );
    lab.kubectl(&[
        "create",
        "pdb",
        "web",
        "--selector=app=web",
        "--min-available=1",
    ]);
    await_ready(lab, "deployment/web", 2);
    let (before, order) = (nodes(lab), oldest_first(lab, WORKER));
    let free = || lab.get(&[MACHINE_API, "baremetalhost/spare-2"])["spec"].clone();
    let unused = free();
    lab.control(&["set", "pace", "3"]);

    let recycle = [
        "recycle",
        "--selector",
        WORKER,
        "--dhcp",
        "--max-unavailable=3",
        "--yes",
        "--lease-duration=6s",
    ];
    let mut first = lab.spawn(&recycle);
    for (index, node) in order[..3].iter().enumerate() {
        first.wait_for(&format!("({} of 4) {node}: Create and inspect", index + 1));
    }
    assert!(!first.progress().contains("(4 of 4)"));
    drop(first);
    lab.control(&["set", "pace", "0.5"]);
    lab.run(&["resume", "--yes", "--lease-duration=6s"])
        .says(0, &["finished with"]);

    for (name, uid) in nodes(lab).iter().filter(|(name, _)| order.contains(name)) {
        assert_ne!(*uid, before[name]);
        assert_eq!(lab.server(name)["node"], *name);
    }
    assert_eq!((nodes(lab).len(), free()), (7, unused));
    assert_eq!(
        lab.list(&[MACHINE_API, "machines.machine.openshift.io"])
            .len(),
        7
    );
    assert!(
        !lab.writes()
            .iter()
            .any(|write| write.contains("/machinesets/"))
    );
    lab.assert_tidy();
}

fn evictions(lab: &Lab, pod: &str) -> usize {
    let path = format!("/pods/{pod}/eviction");
    lab.writes()
        .iter()
        .filter(|write| write.contains(&path))
        .count()
}

#[test]
fn a_node_group_that_no_controller_manages_is_drained_and_stops_at_a_failure() {
    let lab = Lab::up(&["--scenario=capi", "--workers=4"]);
    // With these gone, nothing says what made the nodes, as on EKS.
    lab.patch(
        &["--namespace=clusters", "cluster/test-cluster"],
        &json!({"spec": {"paused": true}}),
    );
    lab.kubectl(&[
        "annotate",
        "nodes",
        "--all",
        "cluster.x-k8s.io/cluster-name-",
    ]);
    let old = ["cu-worker1", "cu-worker2", "cu-worker3"];
    lab.kubectl(&[&["label", "nodes"], &old[..], &["group=old", "apps=yes"]].concat());
    let order = oldest_first(&lab, "group=old");
    let (last, failing) = (&order[2], format!("fail-{}", order[2]));
    workload(
        &lab,
        "StatefulSet",
        "db",
        3,
        json!({"nodeSelector": {"apps": "yes"}}),
    );
    await_ready(&lab, "statefulset/db", 3);
    lab.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "spent"},
        "spec": {"nodeName": last, "restartPolicy": "Never", "containers": [{"name": "job", "image": IMAGE}]}}));
    eventually("the pod to run", || {
        (lab.get(&["pod/spent"])["status"]["phase"] == "Running").then_some(())
    });
    let hook = hook(&lab);
    let drain = [
        "recycle",
        "--selector=group=old",
        "--drain-only",
        "--yes",
        "--before-hook",
        &hook,
    ];
    lab.changes_nothing(&drain, 3, &["drain-blocked", "default/spent", "--force"]);
    lab.patch(
        &["pod/spent", "--subresource=status"],
        &json!({"status": {"phase": "Failed"}}),
    );
    lab.changes_nothing(
        &["recycle", "--selector=group=old", "--yes"],
        3,
        &["not an OpenShift cluster"],
    );
    lab.changes_nothing(
        &["recycle", "--selector=group=(", "--drain-only"],
        2,
        &["--selector"],
    );
    lab.changes_nothing(
        &[
            "recycle",
            "--selector=kubernetes.io/os",
            "--drain-only",
            "--yes",
        ],
        3,
        &["control-plane node"],
    );
    let node = |name: &str| lab.get(&["node", name]);

    // The evicted pods have nowhere to go yet, so it must not move on.
    let mut running = lab.spawn(&drain);
    running.wait_for("waiting for pods to be Ready: default/db");
    running.signal("TERM");
    running
        .wait()
        .says(1, &["resume recycle --yes --before-hook '"]);
    assert!(
        old.iter()
            .all(|name| node(name)["spec"]["unschedulable"] == true)
    );
    assert_eq!(node(last)["metadata"]["annotations"][HELD], "true");
    assert!(lab.get(&["pod/spent"]).is_object());

    lab.kubectl(&["label", "node/cu-worker4", "apps=yes"]);
    lab.file(&failing, "");
    lab.run(&drain).says(
        1,
        &[
            "hook-failed",
            &format!("At {last}"),
            &format!("finished with {}, {}.", order[0], order[1]),
        ],
    );
    assert!(lab.get(&["pod/spent"]).is_object());
    lab.run(&["abort", "--yes"]).says(0, &["release hold"]);
    assert!(node(last)["metadata"]["annotations"][HELD].is_null());
    lab.assert_tidy();

    fs::remove_file(lab.path(&failing)).unwrap();
    lab.run(&[&drain[..], &["--max-unavailable=3"]].concat())
        .says(0, &["finished with"]);
    let pods = lab.list(&["pods"]);
    assert_eq!(
        pods.iter().map(name).collect::<Vec<_>>(),
        ["db-0", "db-1", "db-2"]
    );
    for pod in &pods {
        assert_eq!(pod["spec"]["nodeName"], "cu-worker4");
        assert_eq!(evictions(&lab, &name(pod)), 1, "its successor has its name");
    }
    assert_eq!(node("cu-worker4")["spec"]["unschedulable"], Value::Null);
    lab.assert_tidy();
}
