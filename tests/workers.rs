//! Workers, dead and alive: under a MachineSet, with a Machine of their own, and with none.

use serde_json::{Value, json};

use crate::support::{Lab, MACHINE_API, Running, eventually};

const SET: &str = "test-cluster-xkmdh-worker-0";
const MACHINES: &str = "machines.machine.openshift.io";

/// A Deployment whose pods are Ready, under a budget. `nodes` are where they may run.
pub fn deploy(lab: &Lab, name: &str, nodes: &[&str], replicas: u8, min_available: u8) {
    let selector = json!({"matchLabels": {"app": name}});
    for node in nodes {
        lab.kubectl(&["label", "node", node, &format!("example.test/{name}=yes")]);
    }
    lab.apply(&json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name},
        "spec": {"replicas": replicas, "selector": selector, "template": {
            "metadata": {"labels": {"app": name}},
            "spec": {
                "nodeSelector": {format!("example.test/{name}"): "yes"},
                "containers": [{"name": name, "image": "mirror.example.test/apps/web:1"}],
            },
        }},
    }));
    lab.apply(&json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": format!("{name}-budget")},
        "spec": {"minAvailable": min_available, "selector": selector},
    }));
    await_healthy(lab, name, replicas);
}

pub fn await_healthy(lab: &Lab, name: &str, replicas: u8) {
    eventually("the pods to be Ready", || {
        let budget = lab.get(&["pdb", &format!("{name}-budget")]);
        (budget["status"]["currentHealthy"] == replicas).then_some(())
    });
}

/// The names of the default namespace's pods on a node.
pub fn pods_on(lab: &Lab, node: &str) -> Vec<String> {
    let pods = lab.list(&["pods", &format!("--field-selector=spec.nodeName={node}")]);
    let name = |pod: &Value| pod["metadata"]["name"].as_str().unwrap().to_owned();
    pods.iter().map(name).collect()
}

fn machine_of(lab: &Lab, node: &str) -> Value {
    let mut machines = lab.list(&[MACHINE_API, MACHINES]).into_iter();
    machines
        .find(|machine| machine["status"]["nodeRef"]["name"] == node)
        .unwrap_or_default()
}

/// Replaces `old`, and asserts that `new` is a fresh, Ready worker and that no other node changed.
#[track_caller]
fn replace(lab: &Lab, old: &str, new: &str, options: &[&str]) -> Value {
    replace_and(lab, old, new, options, |_| ())
}

#[track_caller]
fn replace_and(
    lab: &Lab,
    old: &str,
    new: &str,
    options: &[&str],
    meanwhile: impl FnOnce(&mut Running),
) -> Value {
    let others = || {
        let nodes = lab
            .list(&["nodes"])
            .into_iter()
            .filter(|node| node["metadata"]["name"] != old && node["metadata"]["name"] != new);
        nodes
            .map(|node| node["metadata"]["uid"].clone())
            .collect::<Vec<_>>()
    };
    let (before, bystanders) = (lab.before(old), others());
    let mut run = lab.spawn(&[&[old, "--yes"], options].concat());
    meanwhile(&mut run);
    run.wait().says(0, &[]);

    let node = lab.get(&["node", new]);
    let conditions = node["status"]["conditions"].as_array().unwrap();
    assert!(
        conditions
            .iter()
            .any(|c| c["type"] == "Ready" && c["status"] == "True"),
        "{node}"
    );
    assert!(node["spec"]["unschedulable"].is_null(), "{node}");
    assert_eq!(
        node["metadata"]["labels"]["node-role.kubernetes.io/worker"],
        ""
    );
    let all = lab.list(&[MACHINE_API, &format!("nodes,baremetalhosts,{MACHINES}")]);
    let left: Vec<_> = all
        .iter()
        .filter(|object| before.uids.contains(&object["metadata"]["uid"]))
        .collect();
    assert!(left.is_empty(), "{left:?}");
    assert_eq!(others(), bystanders);
    assert_eq!(
        lab.server(new)["installedDisk"],
        lab.server(new)["rootDisk"]
    );
    lab.assert_tidy();
    node
}

/// What a run may hold but must put back.
fn pool_settings(lab: &Lab) -> Vec<Value> {
    let kinds = "machinesets,machineautoscalers,machinehealthchecks,nodehealthchecks";
    let settings = |object: Value| json!([object["spec"], object["metadata"]["annotations"]]);
    lab.list(&[MACHINE_API, kinds])
        .into_iter()
        .map(settings)
        .collect()
}

/// How many Machines the cluster's own controllers have made.
fn machines_made(lab: &Lab) -> usize {
    let audit = lab.read("audit.log");
    let events = audit
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok());
    events
        .filter(|e| e["verb"] == "create" && e["objectRef"]["resource"] == "machines")
        .count()
}

/// Rewrites a host's network Secret, and gives what it held.
fn edit_nmstate(lab: &Lab, host: &str, edit: impl Fn(&str) -> String) -> String {
    let host = lab.get(&[MACHINE_API, "baremetalhost", host]);
    let name = host["spec"]["preprovisioningNetworkDataName"]
        .as_str()
        .unwrap();
    let template = "--template={{.data.nmstate | base64decode}}";
    let nmstate = lab.kubectl(&["get", MACHINE_API, "secret", name, template]);
    lab.patch(
        &[MACHINE_API, "secret", name],
        &json!({"stringData": {"nmstate": edit(&nmstate)}}),
    );
    nmstate
}

fn add_competitors(lab: &Lab) {
    let metadata = json!({"name": "workers", "namespace": "openshift-machine-api"});
    lab.apply(&json!({
        "apiVersion": "autoscaling.openshift.io/v1beta1", "kind": "MachineAutoscaler", "metadata": metadata,
        "spec": {"minReplicas": 2, "maxReplicas": 6, "scaleTargetRef": {
            "apiVersion": "machine.openshift.io/v1beta1", "kind": "MachineSet", "name": SET,
        }},
    }));
    lab.apply(&json!({
        "apiVersion": "machine.openshift.io/v1beta1", "kind": "MachineHealthCheck", "metadata": metadata,
        "spec": {
            "selector": {"matchLabels": {"machine.openshift.io/cluster-api-machineset": SET}},
            "unhealthyConditions": [{"type": "Ready", "status": "Unknown", "timeout": "600s"}],
        },
    }));
    lab.apply(&json!({
        "apiVersion": "remediation.medik8s.io/v1alpha1", "kind": "NodeHealthCheck", "metadata": {"name": "workers"},
        "spec": {"selector": {"matchExpressions": [{"key": "node-role.kubernetes.io/worker", "operator": "Exists"}]}},
    }));
    eventually("the autoscaler's annotations", || {
        let set = lab.get(&[MACHINE_API, "machineset", SET]);
        set["metadata"]["annotations"]
            .get("autoscaling.openshift.io/machineautoscaler")
            .cloned()
    });
}

#[test]
fn a_machine_set_loses_the_chosen_machine_and_gains_the_chosen_server() {
    let lab = Lab::up(&[
        "--scenario=ipi",
        "--workers=3",
        "--available=1",
        "--network=static-mac",
    ]);
    add_competitors(&lab);
    let settings = pool_settings(&lab);

    // Dead, onto other hardware, while the set could take spare-2 or the old host instead.
    lab.fault("kill", "cu-worker2");
    let inventory = lab.path("hosts.csv");
    let with = ["--with=spare-1", "--inventory", &inventory];
    let second_nic = lab.server("cu-worker2")["macs"][1].take();
    let second_nic = second_nic.as_str().unwrap();
    let storage = format!(
        "- {{name: storage, type: ethernet, identifier: mac-address, mac-address: \"{second_nic}\"}}\n"
    );
    let original = edit_nmstate(&lab, "cu-worker2", |nmstate| format!("{nmstate}{storage}"));
    lab.changes_nothing(
        &[&["cu-worker2", "--yes"], &with[..]].concat(),
        3,
        &["[network-unfit]", second_nic, "--network-data"],
    );
    let ipv6 = "  ipv6: {enabled: true, address: [{ip: \"2001:DB8:0::32\", prefix-length: 64}]}\n";
    edit_nmstate(&lab, "cu-worker2", |_| format!("{original}{ipv6}"));
    let node = replace(&lab, "cu-worker2", "spare-1", &with);
    assert_eq!(pool_settings(&lab), settings);
    assert_eq!(machines_made(&lab), 1);
    assert_eq!(
        machine_of(&lab, "spare-1")["metadata"]["ownerReferences"][0]["name"],
        SET
    );
    let decoy = lab.get(&[MACHINE_API, "baremetalhost", "spare-2"]);
    assert!(decoy["spec"]["consumerRef"].is_null(), "{decoy}");
    assert!(lab.server("spare-2")["installedDisk"].is_null());
    let old = lab.server("cu-worker2");
    assert_eq!(old["power"], "Off");
    // The lab gives it this address only if the nmstate names the new server's MAC.
    assert_eq!(node["status"]["addresses"][0]["address"], old["ip"]);
    assert_eq!(node["status"]["addresses"][1]["address"], "2001:db8::32");
    for held in [
        "machineautoscalers",
        "machinehealthchecks",
        "nodehealthchecks",
    ] {
        let writes = lab.writes();
        let by_product = writes.iter().filter(|write| {
            write.contains(&format!("{held}/workers")) && !write.contains("kubectl")
        });
        assert_eq!(
            by_product.count(),
            2,
            "{held} is held and released: {writes:?}"
        );
    }

    // Alive, in place. Unless they are held, the count follows the hosts, and the health check
    // deletes the Machine as soon as its server is off.
    lab.kubectl(&[MACHINE_API, "delete", "baremetalhost", "spare-2"]);
    lab.kubectl(&[
        MACHINE_API,
        "annotate",
        "machineset",
        SET,
        "metal3.io/autoscale-to-hosts=yes",
    ]);
    let hasty = json!([{"type": "Ready", "status": "Unknown", "timeout": "0s"}]);
    lab.patch(
        &[MACHINE_API, "machinehealthcheck", "workers"],
        &json!({"spec": {"unhealthyConditions": hasty}}),
    );
    deploy(&lab, "web", &["cu-worker1", "cu-worker3"], 6, 5);
    assert!(
        pods_on(&lab, "cu-worker1").len() > 1,
        "the budget must pace the drain"
    );
    let settings = pool_settings(&lab);
    replace(&lab, "cu-worker1", "cu-worker1", &[]);
    assert_eq!(pool_settings(&lab), settings);
    assert_eq!(machines_made(&lab), 2);
    assert_eq!(pods_on(&lab, "cu-worker3").len(), 6);
}

fn decorate(lab: &Lab, node: &str) {
    lab.patch(&["node", node], &json!({
        "metadata": {
            "labels": {
                "cluster.ocs.openshift.io/openshift-storage": "", "topology.example.test/rack": "r7",
                "k8s.ovn.org/egress-assignable": "", "node-role.kubernetes.io/infra": "",
                "example.test/retired": "soon", "feature.node.kubernetes.io/cpu-avx512": "true",
                "vendor.example.test/gpu": "true", "node.kubernetes.io/instance-type": "r750",
            },
            "annotations": {"nfd.node.kubernetes.io/feature-labels": "cpu-avx512,vendor.example.test/gpu"},
        },
    }));
    lab.kubectl(&[
        "taint",
        "node",
        node,
        "example.test/storage=true:PreferNoSchedule",
    ]);
}

#[test]
fn a_budget_stops_a_live_drain_and_a_dead_node_is_fenced_before_its_pods_go() {
    let lab = Lab::up(&["--available=1"]);
    deploy(&lab, "db", &["cu-worker1"], 2, 2);
    decorate(&lab, "cu-worker1");
    let pods = pods_on(&lab, "cu-worker1");

    lab.run(&["cu-worker1", "--yes", "--timeout=8s"])
        .says(1, &["db-budget", &pods[0], &pods[1]]);
    assert_eq!(pods_on(&lab, "cu-worker1"), pods);
    assert_eq!(lab.power_calls(), Vec::<String>::new());
    lab.run(&["abort", "--yes"]).says(0, &[]);
    assert!(lab.get(&["node", "cu-worker1"])["spec"]["unschedulable"].is_null());

    // A frozen server could wake, so the lab counts it as harm if its pods go while it is on.
    lab.fault("freeze", "cu-worker1");
    let changes = [
        "--label=example.test/batch=2",
        "--taint=example.test/new=yes:PreferNoSchedule",
        "--drop-label=example.test/retired",
    ];
    let listed = [
        "topology.example.test/rack",
        "example.test/storage",
        "example.test/batch",
    ];
    lab.changes_nothing(
        &[&["cu-worker1", "--dry-run"], &changes[..]].concat(),
        0,
        &listed,
    );
    lab.apply(&json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", "metadata": {"name": "db"},
        "spec": {"attacher": "csi.example.test", "nodeName": "cu-worker1", "source": {"persistentVolumeName": "db-data"}},
    }));
    let node = replace_and(&lab, "cu-worker1", "cu-worker1", &changes, |run| {
        run.wait_for("waiting for volumes to detach: db-data");
        assert_eq!(lab.server("cu-worker1")["power"], "Off");
        let taints = lab.get(&["node", "cu-worker1"])["spec"]["taints"].to_string();
        assert!(taints.contains("out-of-service"), "{taints}");
        // As the attach-detach controller would, on seeing that taint.
        lab.kubectl(&["delete", "volumeattachment", "db"]);
    });
    await_healthy(&lab, "db", 2);
    assert!(
        pods_on(&lab, "cu-worker1")
            .iter()
            .all(|pod| !pods.contains(pod))
    );

    let carried = json!({
        "cluster.ocs.openshift.io/openshift-storage": "", "topology.example.test/rack": "r7",
        "k8s.ovn.org/egress-assignable": "", "node-role.kubernetes.io/infra": "",
        "example.test/db": "yes", "example.test/batch": "2",
    });
    // KubeVirt's label was false on the dead node, and nodelink would have kept it so.
    assert!(
        machine_of(&lab, "cu-worker1")["spec"]["metadata"]["labels"]
            .as_object()
            .is_none_or(|labels| labels.is_empty())
    );
    assert_eq!(
        node["metadata"]["labels"]["kubevirt.io/schedulable"],
        "true"
    );
    let mut expected = lab.get(&["node", "cu-worker2"])["metadata"]["labels"].take();
    expected["kubernetes.io/hostname"] = json!("cu-worker1");
    expected
        .as_object_mut()
        .unwrap()
        .extend(carried.as_object().unwrap().clone());
    assert_eq!(node["metadata"]["labels"], expected);
    let mut taints: Vec<_> = node["spec"]["taints"]
        .as_array()
        .unwrap()
        .iter()
        .map(|t| t["key"].as_str().unwrap())
        .collect();
    taints.retain(|key| !key.ends_with("/not-ready"));
    taints.sort_unstable();
    assert_eq!(taints, ["example.test/new", "example.test/storage"]);

    // What a drain would lose is refused in kubectl's words, and the rest is warned of.
    lab.apply(&json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "osd", "labels": {"ceph-osd-id": "4"}},
        "spec": {
            "nodeName": "cu-worker2", "volumes": [{"name": "scratch", "emptyDir": {}}],
            "containers": [{"name": "osd", "image": "mirror.example.test/apps/osd:1"}],
        },
    }));
    lab.patch(
        &["machineconfigpool", "worker"],
        &json!({"spec": {"paused": true}}),
    );
    let findings = [
        "--force",
        "--delete-emptydir-data",
        "FAILED_OSD_IDS=4",
        "[pool-paused]",
    ];
    lab.changes_nothing(&["cu-worker2", "--yes"], 3, &findings);
    replace(
        &lab,
        "cu-worker2",
        "spare-2",
        &["--force", "--delete-emptydir-data", "--with=spare-2"],
    );
    assert_eq!(machine_of(&lab, "spare-2")["status"]["phase"], "Running");
}

#[test]
fn on_platform_none_a_worker_needs_no_machine_and_keeps_a_static_network() {
    let lab = Lab::up(&["--platform=none", "--network=vlan"]);
    let address = |server| lab.server(server)["ip"].as_str().unwrap().to_owned();

    // Dead, with settings built from an inventory's columns.
    let (ip, subnet) = (
        address("spare-1"),
        address("spare-1").rsplit_once('.').unwrap().0.to_owned(),
    );
    let hosts = lab.read("hosts.csv");
    let row = hosts
        .lines()
        .find(|row| row.starts_with("spare-1,"))
        .unwrap();
    let inventory = lab.file("spare.csv", &format!(
        "{},ip_address,netmask,gateway,nameservers,vlan_id\n{row},{ip},255.255.255.0,{subnet}.1,{subnet}.1,100\n",
        hosts.lines().next().unwrap()
    ));
    lab.fault("kill", "cu-worker1");
    let with = ["--with=spare-1", "--inventory", &inventory];
    lab.changes_nothing(
        &[&["cu-worker1", "--dry-run"], &with[..]].concat(),
        0,
        &["[load-balancer]"],
    );
    let node = replace(&lab, "cu-worker1", "spare-1", &with);
    assert_eq!(node["status"]["addresses"][0]["address"], ip);

    // Alive and dual stack, from a file. With no Machine, only the product can put the label on
    // and approve a request for both addresses.
    lab.kubectl(&["label", "node", "cu-worker2", "example.test/team=blue"]);
    let nmstate = json!({"interfaces": [{
        "name": "eno1.100", "type": "vlan", "state": "up", "vlan": {"base-iface": "eno1", "id": 100},
        "ipv4": {"enabled": true, "address": [{"ip": address("cu-worker2"), "prefix-length": 24}]},
        "ipv6": {"enabled": true, "address": [{"ip": "2001:db8::32", "prefix-length": 64}]},
    }], "routes": lab.default_route("eno1.100")});
    let file = lab.file("nmstate.yaml", &nmstate.to_string());
    let node = replace(&lab, "cu-worker2", "cu-worker2", &["--network-data", &file]);
    assert_eq!(node["metadata"]["labels"]["example.test/team"], "blue");
    assert_eq!(node["status"]["addresses"][1]["address"], "2001:db8::32");
    assert_eq!(lab.list(&[MACHINE_API, MACHINES]), Vec::<Value>::new());
}
