//! Exit statuses and metrics, for one cluster and for a folder of kubeconfigs.

use std::fs;

use serde_json::{Value, json};

use crate::support::Lab;
use crate::support::peers::{assert_promtool_accepts, peer_output};

/// Two files that both call their context `admin`. Nothing listens at the second's address.
fn fleet(lab: &Lab) -> String {
    let mut config: Value =
        serde_json::from_str(&lab.kubectl(&["config", "view", "--flatten", "--minify", "-o=json"]))
            .unwrap();
    (config["contexts"][0]["name"], config["current-context"]) = (json!("admin"), json!("admin"));
    fs::create_dir(lab.path("sites")).unwrap();
    lab.file("sites/east", &config.to_string());
    config["clusters"][0]["cluster"]["server"] = json!("https://127.0.0.1:1");
    lab.file("sites/west", &config.to_string());
    format!("--kubeconfig={}", lab.path("sites"))
}

#[track_caller]
fn metrics(lab: &Lab, args: &[&str], code: i32, samples: &[&str]) -> String {
    let ran = lab.changes_nothing(&[args, &["-o", "prometheus"]].concat(), code, samples);
    assert_promtool_accepts(lab, &ran.stdout);
    ran.stdout
}

fn one_cluster(lab: &Lab) {
    lab.changes_nothing(
        &["status"],
        0,
        &[
            "cu-worker1 is down: it has not been Ready for ",
            "`replace-node cu-worker1 --dry-run`",
        ],
    );
    lab.changes_nothing(
        &["status", "--context=lab"],
        0,
        &["`replace-node cu-worker1 --dry-run --context lab`"],
    );
    lab.changes_nothing(&["status", "--fail-on=unhealthy"], 1, &["node-not-ready"]);
    lab.changes_nothing(
        &["status", "--fail-on=unhealthy", "--ignore=node-not-ready"],
        0,
        &[],
    );
    let (own, sick) = (
        "{cluster=\"test-cluster-xkmdh\"",
        "level=\"unhealthy\",code=\"node-not-ready\"} 1",
    );
    metrics(
        lab,
        &["status"],
        0,
        &[
            &format!("status_healthy{own}}} 0"),
            &format!("voters{own}}} 3"),
            sick,
        ],
    );
    metrics(
        lab,
        &["status", "--ignore=node-not-ready"],
        0,
        &[&format!("status_healthy{own}}} 1")],
    );

    lab.control(&[
        "set",
        "bmc-password",
        "cu-master3",
        &lab.file("password", "lab-secret-other"),
    ]);
    metrics(
        lab,
        &["check", "cu-master3"],
        3,
        &["node=\"cu-master3\",code=\"bmc-login-refused\"} 1"],
    );
}

fn a_folder_of_kubeconfigs(lab: &Lab) {
    let sites = fleet(lab);
    let east = format!(
        "--dry-run --kubeconfig {} --context admin`",
        lab.path("sites/east")
    );
    lab.changes_nothing(
        &["status", &sites],
        3,
        &["east", "3 of 4 Ready", "west", "ERROR", &east],
    );
    let page = metrics(
        lab,
        &["status", &sites],
        3,
        &["server=\"https://127.0.0.1:1\"} 0"],
    );
    assert_eq!(
        page.lines().filter(|line| line.contains("west")).count(),
        1,
        "an unknown is not a zero: {page}"
    );
    metrics(
        lab,
        &["check", "cu-master1", &sites],
        3,
        &["check_healthy{context="],
    );
    lab.changes_nothing(
        &["runs", &sites],
        3,
        &["RUNS", "test-cluster-xkmdh", "ERROR"],
    );
    lab.changes_nothing(
        &["cu-worker1", "--yes", &sites],
        2,
        &["this command works on one cluster"],
    );

    let folder = lab.path("all");
    lab.run(&["backup", &sites, "--backup-dir", &folder])
        .shows(3, &["/all/test-cluster-xkmdh-", "ERROR"]);
    lab.run(&["backup", "verify", &folder]).shows(0, &["ok: "]);
}

#[test]
fn status_and_check_serve_a_monitoring_system() {
    let lab = Lab::up(&["--workers=1"]);
    lab.changes_nothing(&["status", "--fail-on=warning"], 0, &[]);
    lab.changes_nothing(&["check", "cu-master1", "--fail-on=unhealthy"], 0, &[]);
    lab.fault("kill", "cu-worker1");
    scenario!(a_folder_of_kubeconfigs(&lab));
    scenario!(one_cluster(&lab));
}

#[test]
fn promtool_accepts_the_alert_rules_and_they_fire_when_they_should() {
    let folder = tempfile::tempdir().unwrap();
    let rule: Value =
        serde_saphyr::from_str(include_str!("../../manifests/monitoring/alerts.yaml")).unwrap();
    let [rules, cases] =
        ["rules.yaml", "cases.yaml"].map(|name| folder.path().join(name).display().to_string());
    fs::write(&rules, rule["spec"].to_string()).unwrap();
    fs::write(&cases, include_str!("../../fixtures/alerts_test.yaml")).unwrap();
    assert!(
        peer_output("promtool", &["check", "rules", "--lint-fatal", &rules]).contains("SUCCESS")
    );
    assert!(peer_output("promtool", &["test", "rules", &cases]).contains("SUCCESS"));
}
