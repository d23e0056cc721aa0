//! Cluster API, in both versions, on Metal3 and Tinkerbell, under each kind of owner.

use serde_json::{Value, json};

use super::{is_ready, name, nodes, program};
use crate::support::is_sweep;
use crate::support::{Lab, eventually};

const CLUSTERS: &str = "--namespace=clusters";
const MACHINES: &str = "machines.cluster.x-k8s.io";
const DEPLOYMENT: &str = "machinedeployment/test-cluster-md-0";
const MARK: &str = "cluster.x-k8s.io/delete-machine";
const TEMPLATE: &str = "metal3machinetemplate/test-cluster-worker";

fn machine_of(lab: &Lab, node: &str) -> String {
    let machines = lab.list(&["--all-namespaces", MACHINES]);
    let own = machines
        .iter()
        .find(|m| m["status"]["nodeRef"]["name"] == node);
    format!("{MACHINES}/{}", name(own.unwrap()))
}

fn count(lab: &Lab, namespace: &str) -> Value {
    lab.list(&[namespace, "machinedeployments"])[0]["spec"]["replicas"].clone()
}

fn refusals(lab: &Lab) {
    let refused =
        |phrases: &[&str]| lab.changes_nothing(&["remove", "cu-worker1", "--yes"], 3, phrases);
    let annotate =
        |object: &str, change: &str| lab.kubectl(&["annotate", CLUSTERS, object, change]);
    lab.changes_nothing(
        &["remove", "cu-worker1", "--dry-run"],
        0,
        &[&format!(
            "from {0} to {1}",
            count(lab, CLUSTERS),
            count(lab, CLUSTERS).as_u64().unwrap() - 1
        )],
    );
    lab.changes_nothing(
        &["remove", "cu-worker1", "cu-master1", "--yes"],
        3,
        &["never removed"],
    );
    lab.changes_nothing(&["remove", "cu-wroker1", "--yes"], 2, &["cu-worker1"]);

    let other = machine_of(lab, "cu-worker2");
    annotate(&other, &format!("{MARK}="));
    refused(&["scale-down-ambiguous", "has the delete mark"]);
    annotate(&other, &format!("{MARK}-"));

    lab.fault("kubelet-stop", "cu-worker2");
    refused(&["scale-down-ambiguous"]);
    lab.fault("thaw", "cu-worker2");

    let own = machine_of(lab, "cu-worker1");
    annotate(&own, "cluster.x-k8s.io/paused=");
    refused(&["pool-busy", "neither remediated nor deleted"]);
    annotate(&own, "cluster.x-k8s.io/paused-");

    let pause = |paused| {
        lab.patch(
            &[CLUSTERS, "cluster/test-cluster"],
            &json!({"spec": {"paused": paused}}),
        )
    };
    pause(true);
    refused(&["pool-busy", "paused"]);
    pause(false);
    eventually("the pool to settle", || {
        (lab.run(&["remove", "cu-worker1", "--dry-run"]).code == 0).then_some(())
    });
}

/// Metal3's provider serves v1beta1, and another provider v1beta2, in one API group.
fn beside_a_newer_provider(lab: &Lab) {
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    lab.apply(&json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "awsmachines.infrastructure.cluster.x-k8s.io"},
        "spec": {
            "group": "infrastructure.cluster.x-k8s.io", "scope": "Namespaced",
            "names": {"kind": "AWSMachine", "plural": "awsmachines"},
            "versions": [{"name": "v1beta2", "served": true, "storage": true, "schema": schema}],
        },
    }));
    eventually("the newer version", || {
        lab.try_kubectl(&[
            "get",
            "--raw",
            "/apis/infrastructure.cluster.x-k8s.io/v1beta2",
        ])
    });
    select_hosts(lab, json!({"matchLabels": {"pool": "none"}}));
    lab.changes_nothing(&["cu-worker1", "--yes"], 3, &["hostSelector"]);
    select_hosts(lab, Value::Null);
}

fn select_hosts(lab: &Lab, selector: Value) {
    lab.patch(
        &[CLUSTERS, TEMPLATE],
        &json!({"spec": {"template": {"spec": {"hostSelector": selector}}}}),
    );
}

/// Spare 4 is kept for a pool, as the provider leaves a host from 1.14.
fn kept_for_reuse(lab: &Lab) {
    let keep = |pool: Option<&str>| {
        let consumer = pool.map(|_| json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "name": "test-cluster"}));
        let labels = json!({"infrastructure.cluster.x-k8s.io/node-reuse": pool});
        lab.patch(
            &[CLUSTERS, "baremetalhost/spare-4"],
            &json!({"metadata": {"labels": labels}, "spec": {"consumerRef": consumer}}),
        );
    };
    keep(Some("md-other"));
    lab.changes_nothing(
        &["cu-worker1", "--with=spare-4", "--yes"],
        3,
        &["[host-in-use]", "kept for another pool"],
    );
    keep(Some("md-test-cluster-md-0-x7k2p"));
    lab.changes_nothing(
        &["cu-worker1", "--yes"],
        3,
        &["[host-in-use]", "spare-4 is kept for"],
    );
    lab.changes_nothing(&["add", "--dry-run"], 0, &["spare-4 (available)"]);
    keep(None);
    lab.patch(&[CLUSTERS, TEMPLATE], &json!({"spec": {"nodeReuse": true}}));
}

/// A rule, and then a pod's label, has Cluster API drain the node that is removed.
fn removed_under_drain_rules(lab: &Lab, node: &str) {
    lab.apply(&json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "MachineDrainRule",
        "metadata": {"name": "storage-last", "namespace": "clusters"},
        "spec": {"drain": {"behavior": "Drain", "order": 100}, "pods": [{"selector": {"matchLabels": {"app": "storage"}}}]},
    }));
    let planned = lab.changes_nothing(
        &["remove", node, "--dry-run"],
        0,
        &["[drain-rules]", "storage-last"],
    );
    assert!(!planned.stdout.contains("Drain the node"));
    lab.kubectl(&["delete", CLUSTERS, "machinedrainrule/storage-last"]);
    lab.apply(&json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": "job", "namespace": "default", "labels": {"cluster.x-k8s.io/drain": "wait-completed"}},
        "spec": {"nodeName": node, "containers": [{"name": "job", "image": "mirror.example.test/apps/job:1"}]},
    }));
    let mut run = lab.spawn(&["remove", node, "--yes", "--force"]);
    run.wait_for("pod job has not completed");
    assert!(!lab.read("audit.log").contains("pods/job/eviction"));
    lab.patch(
        &["--namespace=default", "pod/job", "--subresource=status"],
        &json!({"status": {"phase": "Succeeded"}}),
    );
    run.wait().says(0, &[]);
}
/// Another Machine is marked after the plan is made, and the operator gives up, then goes on.
fn rival_in_mid_run(lab: &Lab, node: &str) {
    let (own, other) = (machine_of(lab, node), machine_of(lab, "cu-worker2"));
    let script = format!(
        "#!/bin/sh\n. {}\nexec kubectl annotate {CLUSTERS} {other} {MARK}=\n",
        lab.path("env")
    );
    let hook = program(lab, "mark", &script);
    lab.run(&["remove", node, "--yes", "--before-hook", &hook])
        .says(1, &["scale-down-ambiguous"]);
    let marks = |object: &str| lab.get(&[CLUSTERS, object])["metadata"]["annotations"].to_string();
    assert!(marks(&own).contains(MARK));
    lab.run(&["abort", "--yes"]).says(0, &[]);
    assert!(!marks(&own).contains(MARK) && marks(&other).contains(MARK));
    assert!(!marks(&format!("baremetalhost/{node}")).contains("unhealthy"));
    assert!(lab.get(&["node", node])["spec"]["unschedulable"].is_null());
    lab.kubectl(&["annotate", CLUSTERS, &other, &format!("{MARK}-")]);
}

#[test]
fn many_removals_each_take_the_chosen_machine_under_the_random_policy() {
    let workers = if is_sweep() { 22 } else { 9 };
    let lab = Lab::up(&[
        "--scenario=capi",
        "--capi=v1beta1",
        &format!("--workers={workers}"),
        "--spares=0",
    ]);
    let policy = json!({"spec": {"strategy": {"rollingUpdate": {"deletePolicy": "Random"}}}});
    lab.patch(&[CLUSTERS, DEPLOYMENT], &policy);
    refusals(&lab);
    scenario!(beside_a_newer_provider(&lab));

    // The first turn then resumes that run.
    scenario!(rival_in_mid_run(&lab, "cu-worker1"));

    let mut expected = nodes(&lab);
    for turn in 0..workers - 2 {
        // A stride that follows neither name nor age.
        let node = format!("cu-worker{}", turn * 7 % workers + 1);
        lab.run(&["remove", &node, "--yes"])
            .says(0, &["is deleted"]);
        expected.remove(&node).unwrap();
        assert_eq!(nodes(&lab), expected, "after {node}");
    }
    assert_eq!(count(&lab, CLUSTERS), 2);
    lab.assert_tidy();

    // A rollout wants one more server, and must find none of those that are free.
    lab.patch(
        &[CLUSTERS, DEPLOYMENT],
        &json!({"spec": {"template": {"spec": {"version": "v1.34.9"}}}}),
    );
    eventually("a second MachineSet", || {
        (lab.list(&[CLUSTERS, MACHINES]).len() == 6).then_some(())
    });
    let last = expected.keys().next_back().unwrap();
    lab.changes_nothing(&["remove", last, "--yes"], 3, &["pool-busy", "rollout"]);
    let hosts = lab.list(&[CLUSTERS, "baremetalhosts"]);
    assert_eq!(
        hosts
            .iter()
            .filter(|host| host["spec"]["consumerRef"].is_object())
            .count(),
        5
    );
}

#[test]
fn rows_missing_from_hardware_csv_are_removed_at_the_eks_anywhere_cluster() {
    let lab = Lab::up(&[
        "--scenario=capi",
        "--infrastructure=tinkerbell",
        "--owner=eksa",
        "--available=2",
        "--workers=4",
    ]);
    let (eksa, namespace) = (
        "clusters.anywhere.eks.amazonaws.com/test-cluster",
        "--namespace=eksa-system",
    );
    // This user cannot see Cluster API, as in a workload cluster.
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "workload"},
        "rules": [{"apiGroups": ["", "apps"], "resources": ["*"], "verbs": ["*"]}]});
    lab.apply(&role);
    lab.kubectl(&[
        "create",
        "clusterrolebinding",
        "workload",
        "--clusterrole=workload",
        "--user=workload",
    ]);

    let csv = lab.read("hardware.csv");
    let dropped = ["cu-worker2", "cu-worker4", "cu-master3"];
    let kept: Vec<_> = csv
        .lines()
        .filter(|row| !dropped.iter().any(|node| row.contains(node)))
        .collect();
    let edited = lab.file("edited.csv", &kept.join("\n"));
    let foreign = lab.file("foreign.csv", "hostname,ip_address\nelsewhere,192.0.2.9\n");
    lab.changes_nothing(
        &["remove", "--not-in", &foreign, "--yes"],
        3,
        &["inventory-foreign"],
    );
    lab.changes_nothing(
        &["remove", "--not-in", &edited],
        3,
        &["remove 2 nodes", "cu-worker2", "cu-worker4", "--yes"],
    );
    let remove = ["remove", "--not-in", &edited, "--yes", "--as=workload"];
    lab.changes_nothing(&remove, 3, &["cluster-unreadable"]);

    // A narrower command must not resume a wider run.
    lab.run(&[
        "remove",
        "cu-worker2",
        "cu-worker3",
        "cu-worker4",
        "--yes",
        "--before-hook=/bin/false",
    ])
    .says(1, &["hook-failed"]);
    lab.changes_nothing(
        &["remove", "--not-in", &edited, "--yes"],
        3,
        &["run-in-progress"],
    );
    lab.changes_nothing(&["remove", "cu-worker2", "--yes"], 3, &["run-in-progress"]);
    lab.run(&["abort", "--yes"]).says(0, &[]);

    let mut expected = nodes(&lab);
    let management = lab.path("kubeconfig");
    let remove = [&remove[..], &["--management-kubeconfig", &management]].concat();
    lab.run(&remove).says(0, &["finished with"]);
    expected.retain(|node, _| !dropped[..2].contains(&node.as_str()));
    assert_eq!(nodes(&lab), expected);
    assert_eq!(
        lab.get(&[eksa])["spec"]["workerNodeGroupConfigurations"][0]["count"],
        2
    );
    assert_eq!(count(&lab, namespace), 2);
    lab.changes_nothing(&remove, 0, &["nothing to remove"]);

    lab.changes_nothing(&["add", "--count=3", "--yes"], 3, &["host-missing"]);
    // Tinkerbell takes the first free Hardware by name, which would be cu-worker2.
    lab.run(&["add", "--yes", "--label=node-role.kubernetes.io/infra="])
        .says(0, &["Ready: spare-1"]);
    assert_eq!(
        lab.get(&["node/spare-1"])["metadata"]["labels"]["node-role.kubernetes.io/infra"],
        ""
    );
    assert_eq!(
        lab.get(&[eksa])["spec"]["workerNodeGroupConfigurations"][0]["count"],
        3
    );
    lab.assert_tidy();
}

#[test]
fn workers_and_the_control_plane_are_replaced_under_a_topology() {
    let lab = Lab::up(&[
        "--scenario=capi",
        "--owner=topology",
        "--workers=3",
        "--spares=4",
        "--available=3",
    ]);
    let replace = |old: &str, new: &str, options: &[&str]| {
        let mut before = nodes(&lab);
        lab.run(&[&[old, "--yes"], options].concat()).says(0, &[]);
        let mut after = nodes(&lab);
        assert_ne!(after.remove(new).unwrap(), before.remove(old).unwrap());
        assert_eq!(after, before);
        let node = lab.get(&["node", new]);
        assert!(is_ready(&node), "{node}");
        node
    };
    // A right that only a late step needs.
    let viewer = [
        "remove",
        "cu-worker3",
        "--yes",
        "--kubeconfig",
        &lab.path("viewer.kubeconfig"),
    ];
    lab.changes_nothing(
        &viewer,
        3,
        &[
            "[permission-missing]",
            "patch clusters",
            "patch baremetalhosts",
        ],
    );

    // While the control plane is upgraded, a deleted Machine would not be made again.
    let upgrade = |version: &str| {
        lab.patch(
            &[CLUSTERS, "cluster/test-cluster"],
            &json!({"spec": {"topology": {"version": version}}}),
        )
    };
    upgrade("v1.35.0");
    lab.changes_nothing(
        &["cu-worker1", "--yes"],
        3,
        &["would make no new Machine", "being upgraded"],
    );
    // Nor would a new count reach the pool.
    lab.changes_nothing(
        &["remove", "cu-worker1", "--yes"],
        3,
        &["[pool-busy]", "pending or deferred"],
    );
    upgrade("v1.34.1");
    kept_for_reuse(&lab);
    select_hosts(&lab, json!({"matchLabels": {"pool": "general"}}));
    lab.changes_nothing(&["cu-worker1", "--yes"], 3, &["hostSelector"]);
    lab.kubectl(&[
        "label",
        CLUSTERS,
        "baremetalhost/cu-worker1",
        "pool=general",
    ]);
    lab.kubectl(&["label", "node/cu-worker1", "example.test/rack=7"]);
    assert_eq!(
        replace("cu-worker1", "cu-worker1", &[])["metadata"]["labels"]["example.test/rack"],
        "7"
    );
    lab.changes_nothing(&["cu-worker1", "--yes"], 3, &["just-replaced"]);
    lab.fault("kill", "cu-worker2");
    replace(
        "cu-worker2",
        "spare-3",
        &["--with=spare-3", "--root-device=/dev/sdb"],
    );

    let member = lab.member_id("cu-master2");
    replace("cu-master2", "cu-master2", &[]);
    assert_ne!(lab.member_id("cu-master2"), member);
    assert_eq!(lab.members().len(), 3);

    let replicas = || {
        lab.get(&[CLUSTERS, "cluster/test-cluster"])["spec"]["topology"]["workers"]["machineDeployments"][0]["replicas"].clone()
    };
    scenario!(removed_under_drain_rules(&lab, "cu-worker3"));
    assert_eq!(replicas(), 2);
    lab.run(&[
        "add",
        "spare-1",
        "--inventory",
        &lab.path("hosts.csv"),
        "--yes",
    ])
    .says(0, &["Ready: spare-1"]);
    assert_eq!((replicas(), count(&lab, CLUSTERS)), (json!(3), json!(3)));
    for host in ["spare-1", "spare-3"] {
        assert_eq!(
            lab.get(&[CLUSTERS, "baremetalhost", host])["metadata"]["labels"]["pool"],
            "general"
        );
    }
    for spare in ["spare-2", "spare-4"] {
        assert!(lab.get(&[CLUSTERS, "baremetalhost", spare])["spec"]["consumerRef"].is_null());
    }
    lab.assert_tidy();
}
