//! A saved plan, a new board and a new disk, with a log and a support bundle that hold no secret.

use std::io::Read;

use serde_json::{Value, json};

use crate::support::kills::killed_around_some_writes;
use crate::support::{Lab, MACHINE_API};

const SET: &str = "test-cluster-xkmdh-worker-0";
/// Not the lab's own prefix: this test's own kubectl leaves it in the audit log.
const PLANTED: &str = "hunter2-planted";

#[track_caller]
fn assert_no_secret(lab: &Lab, what: &str, text: &str) {
    let token = lab.kubectl(&[
        "config",
        "view",
        "--raw",
        "-o",
        "jsonpath={.users[0].user.token}",
    ]);
    let password = lab.inventory("cu-worker1", "bmc_password");
    assert!(
        [&token, &password]
            .iter()
            .all(|secret| secret.contains("lab-secret-"))
    );
    // With how the first begins in base64, at each of the three offsets.
    for secret in [
        "lab-secret-",
        "bGFiLXNlY3JldC",
        "xhYi1zZWNyZXQt",
        "sYWItc2VjcmV0L",
        "PRIVATE KEY",
        PLANTED,
    ] {
        assert!(!text.contains(secret), "{secret} is in {what}");
    }
}

fn a_plan_is_refused_unless_it_is_whole_and_still_holds(lab: &Lab, plan: &str, nmstate: &str) {
    let text = lab.read("plan.json");
    let refused = |content: &str, code, why| {
        lab.changes_nothing(
            &["apply", &lab.file("other.json", content), "--yes"],
            code,
            &[why],
        )
    };
    refused(&text[..text.len() / 2], 2, "truncated");
    refused(
        &text.replace("cu-worker1", "cu-worker2"),
        2,
        "has been edited",
    );
    refused("{}", 2, "not a plan");

    lab.kubectl(&["label", "node/cu-worker1", "example.test/team=red"]);
    refused(
        &text,
        3,
        "new.labels.example.test/team was null, and is now \"red\"",
    );
    lab.kubectl(&["label", "node/cu-worker1", "example.test/team-"]);
    lab.file(
        "nmstate.yaml",
        &nmstate.replace("\"state\":\"up\"", "\"state\":\"up\",\"mtu\":9000"),
    );
    refused(&text, 3, "the settings for Secret");
    lab.file("nmstate.yaml", nmstate);

    let set_id = |id: &Value| {
        lab.patch(
            &["clusterversion", "version"],
            &json!({"spec": {"clusterID": id}}),
        )
    };
    let id = lab.get(&["clusterversion", "version"])["spec"]["clusterID"].clone();
    set_id(&json!("00000000-0000-4000-a000-000000000000"));
    refused(&text, 3, "The plan is for cluster");
    set_id(&id);
    // As Windows saves it.
    let saved_again = lab.file(
        "other.json",
        &format!("\u{feff}{}", text.replace('\n', "\r\n")),
    );
    lab.changes_nothing(
        &["apply", &saved_again, "--dry-run"],
        0,
        &["A real run could start"],
    );
    lab.changes_nothing(
        &["cu-worker1", "--dry-run", "--save-plan", plan],
        2,
        &["is not overwritten"],
    );
}

fn network_data(lab: &Lab, node: &str) -> String {
    let host = lab.get(&[MACHINE_API, "baremetalhost", node]);
    let name = host["spec"]["preprovisioningNetworkDataName"]
        .as_str()
        .unwrap();
    lab.kubectl(&[
        "get",
        MACHINE_API,
        "secret",
        name,
        "-o",
        "go-template={{.data.nmstate | base64decode}}",
    ])
}

fn a_saved_plan_is_applied_once_and_no_file_holds_a_secret(lab: &Lab) {
    let mut nmstate: Value = serde_saphyr::from_str(&network_data(lab, "cu-worker1")).unwrap();
    nmstate["interfaces"][0]["802.1x"] = json!({"private-key-password": PLANTED});
    let (nmstate, plan, log, state) = (
        nmstate.to_string(),
        lab.path("plan.json"),
        lab.path("run.log"),
        lab.path("state"),
    );
    lab.kubectl(&[
        "annotate",
        MACHINE_API,
        "baremetalhost/cu-worker2",
        &format!("example.test/ilo={PLANTED}"),
    ]);
    let save = [
        "cu-worker1",
        "--network-data",
        &lab.file("nmstate.yaml", &nmstate),
        "--inventory",
        &lab.path("hosts.csv"),
        "--dry-run",
        "--save-plan",
        &plan,
    ];
    lab.changes_nothing(&save, 0, &["replace-node apply"]);
    assert_no_secret(lab, "the plan", &lab.read("plan.json"));
    a_plan_is_refused_unless_it_is_whole_and_still_holds(lab, &plan, &nmstate);

    let applied = lab.run(&[
        "apply",
        &plan,
        "--yes",
        "-v",
        "--log-file",
        &log,
        "--backup-dir",
        &state,
        "-o",
        "json",
    ]);
    applied.says(0, &[" api PATCH ", " bmc POST ", " ms)"]);
    let saved: Value = serde_json::from_str(&lab.read("plan.json")).unwrap();
    assert_eq!(applied.json()["plan"]["new"], saved["plan"]["new"]);
    lab.changes_nothing(&["apply", &plan, "--yes"], 3, &["has been applied already"]);

    lab.run(&["status", "--log-file", &log]).says(0, &[]);
    let lines: Vec<Value> = lab
        .read("run.log")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    for system in ["api", "etcd", "bmc"] {
        assert!(
            lines
                .iter()
                .any(|line| line["system"] == system && line["ms"].is_u64()),
            "{system}"
        );
    }
    assert_no_secret(lab, "the log", &lab.read("run.log"));

    let bundle = lab.path("bundle.tar.gz");
    let made = lab.changes_nothing(
        &[
            "support-bundle",
            "cu-worker1",
            "--file",
            &bundle,
            "--backup-dir",
            &state,
            "-o",
            "json",
        ],
        0,
        &[],
    );
    assert_eq!(made.json()["missing"], json!([]));
    let mut content = Vec::new();
    flate2::read::GzDecoder::new(std::fs::File::open(bundle).unwrap())
        .read_to_end(&mut content)
        .unwrap();
    let content = String::from_utf8_lossy(&content);
    for part in [
        "run.md",
        "\"system\":\"bmc\"",
        "example.test/ilo",
        "objects/nodes.json",
        "bootMACAddress",
    ] {
        assert!(content.contains(part), "{part}");
    }
    assert_no_secret(lab, "the bundle", &content);
}

#[test]
fn workers_get_a_saved_plan_a_new_board_and_a_new_disk() {
    let lab = Lab::up(&["--scenario", "ipi", "--network", "static-mac"]);
    scenario!(a_saved_plan_is_applied_once_and_no_file_holds_a_secret(
        &lab
    ));

    lab.fault("new-board", "cu-worker2");
    lab.changes_nothing(
        &["cu-worker2", "--yes"],
        3,
        &["new motherboard", "add --new-board"],
    );
    lab.changes_nothing(
        &[
            "cu-worker2",
            "--yes",
            "--assume-off",
            "--with=spare-1",
            "--inventory",
            &lab.path("hosts.csv"),
        ],
        3,
        &["[server-powered-on]"],
    );
    let other = format!(
        "--old-bmc-address={}",
        lab.inventory("cu-worker1", "bmc_address")
    );
    let login = [
        format!(
            "--bmc-username={}",
            lab.inventory("cu-worker1", "bmc_username")
        ),
        format!(
            "--bmc-password-file={}",
            lab.file("password", &lab.inventory("cu-worker1", "bmc_password"))
        ),
    ];
    lab.changes_nothing(
        &[
            "cu-worker2",
            "--yes",
            "--new-board",
            "--bmc-insecure",
            &other,
            &login[0],
            &login[1],
        ],
        3,
        &["is cu-worker1"],
    );
    lab.run(&["cu-worker2", "--new-board", "--yes"])
        .says(0, &["[new-board]", "reports Off"]);
    let server = lab.server("cu-worker2");
    assert_eq!(
        lab.get(&[MACHINE_API, "baremetalhost", "cu-worker2"])["spec"]["bootMACAddress"],
        server["macs"][0]
    );
    assert_eq!(
        lab.get(&["node", "cu-worker2"])["status"]["nodeInfo"]["systemUUID"],
        server["uuid"]
    );

    // A live worker leaves its MachineSet, gets a new disk, and comes back.
    let replicas = || {
        lab.get(&[MACHINE_API, "machinesets.machine.openshift.io", SET])["spec"]["replicas"].clone()
    };
    let network = network_data(&lab, "cu-worker2");
    lab.run(&["take-out", "cu-worker2", "--yes"]).says(0, &[]);
    assert_eq!(replicas(), 1);
    lab.fault("new-disk", "cu-worker2");
    let disk = lab.server("cu-worker2")["disks"][1]["wwn"]
        .as_str()
        .map(|wwn| format!("wwn={wwn}"))
        .unwrap();
    lab.changes_nothing(
        &["cu-worker2", "--yes"],
        3,
        &["one disk that is new", &disk],
    );
    killed_around_some_writes(&lab, &["cu-worker2", "--root-device", &disk], &["resume"]);
    assert_eq!(
        (replicas(), network_data(&lab, "cu-worker2")),
        (json!(2), network)
    );
    lab.assert_tidy();
}
