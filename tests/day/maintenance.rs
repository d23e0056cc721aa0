//! `maintain`, and the commands of an ordinary day that need a healthy cluster.

use serde_json::{Value, json};

use crate::support::kills::killed_around_some_writes;
use crate::support::{Lab, MACHINE_API};

fn backups_are_listed_and_only_this_clusters_are_rotated(lab: &Lab) {
    let state = lab.path("state");
    let run = |args: &[&str]| {
        crate::support::Running::start(lab.command(args).env("XDG_STATE_HOME", &state)).wait()
    };
    let back_up = |more: &[&str]| run(&[&["backup", "-o", "json"], more].concat()).json();
    let folder = |record: &Value| std::path::PathBuf::from(record["folder"].as_str().unwrap());
    let (foreign, damaged, oldest) = (back_up(&[]), back_up(&[]), back_up(&[]));
    let version = lab.get(&["clusterversion", "version"]);
    assert_eq!(oldest["cluster"]["id"], version["spec"]["clusterID"]);
    assert_eq!(
        oldest["cluster"]["version"],
        version["status"]["desired"]["version"]
    );
    assert!(
        folder(&oldest)
            .parent()
            .unwrap()
            .to_str()
            .unwrap()
            .contains("replace-node/test-cluster-xkmdh-")
    );

    let record = folder(&foreign).join("backup.json");
    let id = oldest["cluster"]["id"].as_str().unwrap();
    std::fs::write(
        &record,
        std::fs::read_to_string(&record)
            .unwrap()
            .replace(id, "another"),
    )
    .unwrap();
    std::fs::write(
        folder(&damaged).join(damaged["files"][0]["name"].as_str().unwrap()),
        "cut",
    )
    .unwrap();
    let newest = back_up(&["--keep", "1"]);
    let exists = [&foreign, &damaged, &oldest, &newest].map(|record| folder(record).exists());
    assert_eq!(exists, [true, true, false, true]);
    let shared = lab.path("shared-backups");
    let at_once = ["backup", "--keep=1", "--backup-dir", &shared];
    for running in [(); 4].map(|()| lab.spawn(&at_once)) {
        running.wait().says(0, &[]);
    }
    lab.run(&[
        "backup",
        "verify",
        &Lab::backup_in(&shared).display().to_string(),
    ])
    .says(0, &[]);
    assert_eq!(
        run(&["backup", "list", "-o", "json"]).json()["backups"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
    let verified = run(&["backup", "verify", &format!("{state}/replace-node")]);
    assert_eq!(
        (verified.code, verified.stdout.matches("ok: ").count()),
        (1, 2)
    );
    assert!(verified.stdout.contains(&format!(
        "cluster test-cluster-xkmdh ({id}), OpenShift 4.22."
    )));
}

fn one_unreachable_cluster_does_not_stop_the_rest(lab: &Lab) {
    let mut config: Value =
        serde_json::from_str(&lab.kubectl(&["config", "view", "--raw", "-o", "json"])).unwrap();
    let own = config["contexts"][0].clone();
    let context = |name, cluster: &Value| json!({"name": name, "context": {"cluster": cluster, "user": own["context"]["user"]}});
    config["clusters"].as_array_mut().unwrap().push(json!({"name": "away", "cluster": {"server": "https://127.0.0.1:1", "insecure-skip-tls-verify": true}}));
    config["contexts"] = json!([
        context("again", &own["context"]["cluster"]),
        context("away", &json!("away")),
        context("lab", &own["context"]["cluster"])
    ]);
    config["current-context"] = json!("lab");
    let kubeconfig = format!(
        "--kubeconfig={}",
        lab.file("fleet.kubeconfig", &config.to_string())
    );

    let checked = lab.changes_nothing(
        &["check", "--all-contexts", "-o", "json", &kubeconfig],
        3,
        &[],
    );
    let report: Value = serde_json::from_str(&checked.stdout).unwrap();
    let [away, here] = &report["clusters"].as_array().unwrap()[..] else {
        panic!("{report}")
    };
    assert!(
        away["error"].as_str().unwrap().contains("cannot reach"),
        "{away}"
    );
    assert_eq!(
        [&here["context"], &here["outcome"], &here["cluster"]["name"]],
        ["lab", "done", "test-cluster-xkmdh"]
    );
    assert!(report["time"].is_string() && here["report"]["nodes"][0]["replaceable"] == true);
    lab.changes_nothing(
        &["status", "--context=lab", "--context=again", &kubeconfig],
        0,
        &["again ", "3 of 3 Ready"],
    );
    lab.changes_nothing(
        &["audit", "--context=lab", "--context=again", &kubeconfig],
        2,
        &["this command works on one cluster"],
    );
}

#[test]
fn a_live_master_is_shut_down_for_maintenance_and_comes_back_as_it_was() {
    let lab = Lab::up(&["--workers", "0"]);
    scenario!(backups_are_listed_and_only_this_clusters_are_rotated(&lab));
    scenario!(one_unreachable_cluster_does_not_stop_the_rest(&lab));
    let (member, node) = (
        lab.member_id("cu-master1"),
        lab.get(&["node", "cu-master1"]),
    );
    lab.changes_nothing(
        &["maintain", "cu-master1", "--done", "--yes"],
        3,
        &["no run is open"],
    );

    killed_around_some_writes(&lab, &["maintain", "cu-master1"], &["resume"]);
    assert_eq!(lab.server("cu-master1")["power"], "Off");
    assert_eq!(
        lab.get(&[MACHINE_API, "baremetalhost", "cu-master1"])["status"]["operationalStatus"],
        "detached"
    );
    lab.changes_nothing(
        &["status"],
        0,
        &["is in maintenance", "maintain cu-master1 --yes --done"],
    );
    lab.changes_nothing(
        &["maintain", "cu-master2", "--yes"],
        3,
        &["[etcd-second-fault]"],
    );
    lab.changes_nothing(&["abort", "--yes"], 3, &["[node-in-maintenance]"]);
    lab.changes_nothing(
        &["resume", "--dry-run"],
        0,
        &["Shut the server down                        2 min  done"],
    );
    assert!(
        lab.run(&["resume", "--yes"])
            .stdout
            .contains("cu-master1 is off")
    );
    assert_eq!(lab.server("cu-master1")["power"], "Off");

    let done = ["maintain", "cu-master1", "--done"];
    killed_around_some_writes(&lab, &done, &done);
    let back = lab.get(&["node", "cu-master1"]);
    assert_eq!(
        (&back["metadata"]["uid"], &back["spec"]),
        (&node["metadata"]["uid"], &node["spec"])
    );
    assert_eq!(lab.member_id("cu-master1"), member);
    assert_eq!(
        lab.run(&["status", "-o", "json"]).json()["findings"],
        json!([])
    );
    lab.assert_tidy();

    lab.fault("kill", "cu-master2");
    lab.fault("kill", "cu-master3");
    let mut status = lab.command(&["status"]);
    let lost =
        crate::support::Running::start(status.env("XDG_STATE_HOME", lab.path("state"))).wait();
    lost.says(
        3,
        &[
            "quorum is probably lost",
            "the newest backup of this cluster on this machine is",
        ],
    );
}
