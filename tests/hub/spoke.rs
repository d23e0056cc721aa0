//! A cluster whose hub has no Git.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{SPOKE, is_beside_hub_write};
use crate::support::kills::killed_around_writes;
use crate::support::{Lab, MACHINE_API};

fn a_wrong_cluster_or_an_unreadable_hub_is_refused(lab: &Lab) {
    let hub = lab.hub_flag();
    let refused = |flags: &[&str], code, phrases: &[&str]| {
        lab.changes_nothing(&[&["cu-worker1", "--yes"], flags].concat(), code, phrases)
    };
    let own = [hub.as_str(), "--cluster=test-cluster"];
    refused(
        &[&hub, "--cluster=test-clutser"],
        3,
        &["no installed cluster test-clutser", "test-cluster"],
    );
    refused(&[&hub], 2, &["--cluster NAME"]);
    refused(&["--cluster=test-cluster"], 2, &["needs --hub-kubeconfig"]);
    refused(&["--output-dir=patches"], 2, &["needs --dry-run"]);

    let set = |kind, name, patch: Value| {
        lab.on_hub(&[
            "patch",
            SPOKE,
            kind,
            name,
            "--type=merge",
            "-p",
            &patch.to_string(),
        ])
    };
    let set_id = |id: &Value| {
        set(
            "clusterdeployment",
            "test-cluster",
            json!({"spec": {"clusterMetadata": {"clusterID": id}}}),
        )
    };
    set_id(&json!("another"));
    refused(&own, 3, &["the hub has recorded another"]);
    refused(
        &[&own[..], &["--kubeconfig", &lab.path("kubeconfig")]].concat(),
        3,
        &["the hub has recorded another"],
    );
    set_id(&lab.get(&["clusterversion", "version"])["spec"]["clusterID"]);

    let secret = "test-cluster-admin-kubeconfig";
    let stored = lab.on_hub(&[
        "get",
        SPOKE,
        "secret",
        secret,
        "-o=jsonpath={.data.kubeconfig}",
    ]);
    let mut config: Value = serde_saphyr::from_slice(&STANDARD.decode(&stored).unwrap()).unwrap();
    config["users"][0]["user"] = json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "/usr/bin/touch", "args": [lab.path("was-run")]}});
    set(
        "secret",
        secret,
        json!({"stringData": {"kubeconfig": config.to_string()}}),
    );
    refused(&own, 3, &["names a program"]);
    assert!(!std::path::Path::new(&lab.path("was-run")).exists());
    set("secret", secret, json!({"data": {"kubeconfig": stored}}));

    let removal = "bmac.agent-install.openshift.io/remove-agent-and-node-on-delete";
    lab.on_hub(&[
        "annotate",
        SPOKE,
        "bmh",
        "cu-worker1",
        &format!("{removal}=true"),
    ]);
    refused(
        &own,
        3,
        &[
            "[hub-unsafe]",
            "limited.kubeconfig -n test-cluster annotate",
        ],
    );
    lab.on_hub(&[
        "annotate",
        SPOKE,
        "bmh",
        "cu-worker1",
        &format!("{removal}-"),
    ]);
    assert_eq!(lab.hub_writes(), 0);
}

fn status_and_check_cover_the_fleet_with_no_inventory(lab: &Lab) {
    lab.changes_nothing(
        &["status", &lab.hub_flag()],
        0,
        &["CONTEXT", "test-cluster"],
    );
    let report = lab.run(&["check", &lab.hub_flag(), "-o=json"]).json();
    let nodes = report["clusters"][0]["report"]["nodes"].as_array().unwrap();
    assert!(
        nodes.len() > 3 && nodes.iter().all(|node| node["replaceable"] == true),
        "{report:#}"
    );
    lab.through_hub(&["onboard", "--dry-run"])
        .wait()
        .shows(0, &["cu-master1", "cu-worker1"]);
}

fn a_rotation_changes_the_hubs_copy(lab: &Lab) {
    let stored = || {
        lab.on_hub(&[
            "get",
            SPOKE,
            "secret",
            "cu-master2-bmc-secret",
            "-o=jsonpath={.data.password}",
        ])
    };
    let before = stored();
    lab.through_hub(&["rotate-bmc-password", "cu-master2", "--yes"])
        .wait()
        .shows(0, &["the hub's Secret cu-master2-bmc-secret"]);
    assert_ne!(stored(), before);
}

/// It logs in with the rotated password, which only the hub has.
fn a_dead_master_is_reinstalled_though_the_hub_goes_away(lab: &Lab) {
    let before = lab.before("cu-master2");
    lab.fault("freeze", "cu-master2");
    let mut run = lab.through_hub(&["cu-master2", "--yes", "--timeout=30s"]);
    run.wait_for("Install the new node\n");
    lab.control(&["set", "hub", "off"]);
    run.wait()
        .shows(1, &["the hub cannot be read", "--cluster test-cluster"]);
    lab.through_hub(&["resume", "--yes"])
        .wait()
        .shows(3, &["the hub cannot be read"]);
    lab.changes_nothing(
        &["resume", "--yes"],
        2,
        &["--hub-kubeconfig FILE --cluster test-cluster"],
    );
    lab.control(&["set", "hub", "on"]);
    lab.through_hub(&["resume", "--yes"]).wait().shows(0, &[]);
    lab.assert_master_replaced(&before, "cu-master2");
    lab.assert_no_outage();
    lab.assert_true_record("cu-master2", "cu-master2");
}

fn a_worker_moves_to_new_hardware_by_edits_to_the_cluster_instance(lab: &Lab) {
    lab.fault("freeze", "cu-worker1");
    let (hub, inventory) = (
        lab.hub_flag(),
        format!("--inventory={}", lab.path("hosts.csv")),
    );
    let command = [
        "cu-worker1",
        "--with=spare-1",
        "--keep-name",
        &inventory,
        &hub,
        "--cluster=test-cluster",
    ];
    killed_around_writes(
        lab,
        (&command, &["resume", &hub, "--cluster=test-cluster"]),
        is_beside_hub_write,
    );
    lab.assert_true_record("cu-worker1", "spare-1");
    assert_eq!(lab.server("cu-worker1")["power"], "Off");
    let entries = lab.hub_objects(SPOKE, "clusterinstances")[0]["spec"]["nodes"].clone();
    let own = Vec::from_iter(
        entries
            .as_array()
            .unwrap()
            .iter()
            .filter(|entry| entry["hostName"] == "cu-worker1"),
    );
    assert_eq!(
        Vec::from_iter(own.iter().map(|entry| &entry["bootMACAddress"])),
        [&json!(lab.inventory("spare-1", "boot_mac"))]
    );
    for set in lab.list(&[MACHINE_API, "machinesets.machine.openshift.io"]) {
        let is_owned = |machine: &&Value| {
            machine["metadata"]["ownerReferences"][0]["uid"] == set["metadata"]["uid"]
        };
        assert_eq!(
            set["spec"]["replicas"],
            lab.list(&[MACHINE_API, "machines.machine.openshift.io"])
                .iter()
                .filter(is_owned)
                .count()
        );
    }
}

/// With no entry in a ClusterInstance, the run changes the NMStateConfig itself.
fn a_live_worker_with_plain_objects_gets_another_server_and_name(lab: &Lab) {
    let entries = lab.hub_objects(SPOKE, "clusterinstances")[0]["spec"]["nodes"].clone();
    let others = Vec::from_iter(
        entries
            .as_array()
            .unwrap()
            .iter()
            .filter(|entry| entry["hostName"] != "cu-worker2"),
    );
    lab.on_hub(&[
        "patch",
        SPOKE,
        "clusterinstance",
        "test-cluster",
        "--type=merge",
        "-p",
        &json!({"spec": {"nodes": others}}).to_string(),
    ]);
    let nmstate = lab.file(
        "spare-2.yaml",
        "interfaces: [{name: eno1, type: ethernet, state: up, ipv4: {enabled: true, dhcp: true}}]",
    );
    lab.through_hub(&[
        "cu-worker2",
        "--with=spare-2",
        "--network-data",
        &nmstate,
        "--inventory",
        &lab.path("hosts.csv"),
        "--yes",
    ])
    .wait()
    .shows(0, &[]);
    lab.assert_true_record("spare-2", "spare-2");
    assert!(
        lab.hub_objects(SPOKE, "baremetalhosts,nmstateconfigs")
            .iter()
            .all(|own| own["metadata"]["name"] != "cu-worker2")
    );
}

#[test]
fn the_hubs_kubeconfig_is_enough_for_every_command() {
    let lab = Lab::with_spoke(&["--git=none"]);
    scenario!(a_wrong_cluster_or_an_unreadable_hub_is_refused(&lab));
    scenario!(status_and_check_cover_the_fleet_with_no_inventory(&lab));
    scenario!(a_rotation_changes_the_hubs_copy(&lab));
    scenario!(a_dead_master_is_reinstalled_though_the_hub_goes_away(&lab));
    scenario!(a_worker_moves_to_new_hardware_by_edits_to_the_cluster_instance(&lab));
    scenario!(a_live_worker_with_plain_objects_gets_another_server_and_name(&lab));
    // This hub has no Argo CD, and its ClusterInstance may prune an InfraEnv before the run can.
    let pruned_by_run = lab
        .hub_requests()
        .contains(&("delete".into(), "infraenvs".into()));
    lab.assert_least_rights(
        "replace-node-hub",
        &["delete infraenvs", "list applications"][usize::from(pruned_by_run)..],
    );
}
