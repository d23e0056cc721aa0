//! Dead workers, `OnDelete`, and Machines that have no server.

use serde_json::{Value, json};

use super::{CLUSTERS, Site};
use crate::support::{Lab, MACHINE_API, eventually};

const DEPLOYMENT: &str = "machinedeployment/test-cluster-md-0";

#[test]
fn a_dead_worker_on_tinkerbell_is_fenced_and_its_pods_are_freed_despite_their_budget() {
    let site = Site::up(&[
        "--infrastructure=tinkerbell",
        "--owner=eksa",
        "--workers=3",
        "--spares=0",
    ]);
    let lab = &site.lab;
    site.changes_nothing(&["check"], 0, &["cu-worker1"]);
    for command in [
        &["spare", "add", "cu-worker1"][..],
        &["rotate-bmc-password", "--yes"],
    ] {
        site.changes_nothing(command, 3, &["[metal3-unavailable]", "Tinkerbell"]);
    }
    site.changes_nothing(&["check", "--recovery"], 3, &["only on OpenShift"]);
    site.guarded_pod("cu-worker1");
    let old = site.uid("cu-worker1");
    lab.fault("freeze", "cu-worker1");
    site.run(&["cu-worker1", "--yes"]).shows(
        0,
        &[
            "the BMC is this node's",
            "reports Off",
            "its pods are deleted",
        ],
    );
    site.assert_replaced("cu-worker1", &old);
    scenario!(with_no_bmc_on_record(&site));
    scenario!(maintained(&site));
    scenario!(comes_back_before_it_is_fenced(&site));
}

fn with_no_bmc_on_record(site: &Site) {
    let lab = &site.lab;
    let hardware = ["--namespace=eksa-system", "hardware/cu-worker2"];
    lab.patch(&hardware, &json!({"spec": {"bmcRef": null}}));
    site.changes_nothing(&["check", "cu-worker2"], 3, &["[bmc-missing]"]);
    lab.fault("freeze", "cu-worker2");
    site.changes_nothing(
        &["remove", "cu-worker2", "--yes"],
        3,
        &["[bmc-missing]", "--assume-off"],
    );
    site.run(&[
        "remove",
        "cu-worker2",
        "--yes",
        "--inventory",
        &lab.path("hosts.csv"),
    ])
    .shows(0, &["reports Off", "is deleted"]);
    assert!(lab.get(&["node/cu-worker2"]).is_null());
}

fn comes_back_before_it_is_fenced(site: &Site) {
    let lab = &site.lab;
    lab.fault("freeze", "cu-worker3");
    site.run(&["cu-worker3", "--yes", "--before-hook=/bin/false"])
        .shows(1, &["[hook-failed]"]);
    lab.fault("thaw", "cu-worker3");
    let assumed = ["resume", "--assume-off", "--yes", "--before-hook=/bin/true"];
    site.run(&assumed).shows(1, &["[target-recovered]"]);
    assert!(site.run(&["audit"]).stdout.contains("proved by"));
    site.run(&["abort", "--yes"]).shows(0, &[]);
}

fn maintained(site: &Site) {
    let old = site.uid("cu-worker3");
    site.run(&["maintain", "cu-worker3", "--yes"])
        .shows(0, &["reports Off"]);
    site.run(&["maintain", "cu-worker3", "--done", "--yes"])
        .shows(0, &["cu-worker3 is Ready"]);
    assert_eq!(site.uid("cu-worker3"), old);
}

#[test]
fn an_on_delete_pool_is_worked_on_while_it_has_machines_of_two_templates() {
    let site = Site::up(&["--workers=3", "--spares=0"]);
    let lab = &site.lab;
    let mut template = site.get(&[CLUSTERS, "metal3machinetemplate/test-cluster-worker"]);
    template["metadata"] = json!({"name": "newer-image", "namespace": "clusters"});
    site.apply(&template);
    let strategy = json!({"strategy": {"type": "OnDelete", "rollingUpdate": null}});
    site.patch(DEPLOYMENT, &json!({"spec": {"rollout": strategy, "template": {"spec": {"infrastructureRef": {"name": "newer-image"}}}}}));
    eventually("a second MachineSet", || {
        (lab.list(&[CLUSTERS, "machinesets"]).len() == 2).then_some(())
    });

    let told = ["[new-template]", "Metal3MachineTemplate newer-image"];
    site.run(&["cu-worker1", "--yes"]).shows(0, &told);
    let taints = |node| lab.get(&["node", node])["spec"]["taints"].to_string();
    assert!(
        taints("cu-worker2").contains("outdated-revision")
            && !taints("cu-worker1").contains("outdated-revision"),
        "{}",
        taints("cu-worker1")
    );
    site.changes_nothing(
        &["remove", "cu-worker3", "--yes"],
        3,
        &["[pool-busy]", "OnDelete", "oldest MachineSet"],
    );
    let planned = site.changes_nothing(&["cu-worker1", "--dry-run", "--again"], 0, &[]);
    assert!(!planned.stdout.contains(told[0]));

    let old = site.uid("cu-worker2");
    lab.fault("kill", "cu-worker2");
    site.run(&["cu-worker2", "--yes"])
        .shows(0, &[told[0], "reports Off"]);
    site.assert_replaced("cu-worker2", &old);
    scenario!(dies_in_its_drain(&site));
    scenario!(machines_with_no_server(&site));
}

fn dies_in_its_drain(site: &Site) {
    let (lab, old) = (&site.lab, site.uid("cu-worker3"));
    site.guarded_pod("cu-worker3");
    site.run(&["cu-worker3", "--yes", "--timeout=3s"])
        .shows(1, &["[drain-blocked]"]);
    lab.fault("freeze", "cu-worker3");
    site.run(&["resume", "--node-is-dead", "--yes"])
        .shows(0, &["reports Off", "its pods are deleted"]);
    site.assert_replaced("cu-worker3", &old);
}

fn without_node(machines: Vec<Value>) -> Vec<String> {
    let waiting = machines
        .iter()
        .filter(|own| own["status"]["nodeRef"].is_null());
    waiting
        .map(|own| own["metadata"]["name"].as_str().unwrap().into())
        .collect()
}

/// Removes the two Machines that wait for a server, and checks that no other goes.
fn remove_both(lab: &Lab, machines: impl Fn() -> Vec<Value>, (node, count): (&str, usize)) {
    let waiting = eventually("two Machines", || {
        Some(without_node(machines())).filter(|all| all.len() == 2)
    });
    lab.changes_nothing(&["remove", node, "--yes"], 3, &["[scale-down-ambiguous]"]);
    let with_node = machines()
        .into_iter()
        .find(|own| own["status"]["nodeRef"]["name"] == node)
        .unwrap();
    lab.changes_nothing(
        &[
            "remove",
            with_node["metadata"]["name"].as_str().unwrap(),
            "--yes",
        ],
        3,
        &[&format!("replace-node remove {node}")],
    );
    lab.run(&["remove", &waiting[0], "--yes"])
        .shows(0, &["no Node and no server", "is deleted"]);
    let left = eventually("one Machine", || {
        Some(without_node(machines())).filter(|all| all.len() == 1)
    });
    assert_ne!(left[0], waiting[0]);
    lab.run(&["remove", &left[0], "--yes"])
        .shows(0, &["is deleted"]);
    assert_eq!(
        (without_node(machines()), machines().len()),
        (Vec::new(), count)
    );
    lab.assert_tidy();
}

fn machines_with_no_server(site: &Site) {
    site.patch(DEPLOYMENT, &json!({"spec": {"replicas": 5}}));
    remove_both(&site.lab, || site.machines(), ("cu-worker1", 6));
}

#[test]
fn on_openshift_a_machine_with_no_server_is_removed() {
    let lab = Lab::up(&["--workers-in=set", "--workers=1", "--spares=0"]);
    lab.patch(
        &[MACHINE_API, "machineset/test-cluster-xkmdh-worker-0"],
        &json!({"spec": {"replicas": 3}}),
    );
    remove_both(
        &lab,
        || lab.list(&[MACHINE_API, "machines"]),
        ("cu-worker1", 4),
    );
}
