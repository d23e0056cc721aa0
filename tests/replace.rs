//! The main job: a dead master is replaced, on each release and each kind of install.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Lab, MACHINE_API, OVERRIDE};

fn files(folder: &Path, prefix: &str) -> Vec<std::path::PathBuf> {
    let all = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    all.filter(|path| {
        path.file_name()
            .unwrap()
            .to_str()
            .unwrap()
            .starts_with(prefix)
    })
    .collect()
}

/// Restores the snapshot with etcd's own tool, starts etcd on it, and reads one key.
fn restored_value(lab: &Lab, snapshot: &Path, key: &str) -> String {
    let data = lab.path("restored");
    let restore = lab
        .tool("etcdutl")
        .args(["snapshot", "restore", "--data-dir", &data])
        .arg(snapshot)
        .output()
        .unwrap();
    assert!(
        restore.status.success(),
        "{}",
        String::from_utf8_lossy(&restore.stderr)
    );
    let url = |port| {
        format!(
            "http://{}:{port}",
            lab.server("spare-2")["ip"].as_str().unwrap()
        )
    };
    let (clients, peers) = (url(12379), url(12380));
    let mut etcd = lab.tool("etcd");
    etcd.args([
        "--data-dir",
        &data,
        "--listen-client-urls",
        &clients,
        "--advertise-client-urls",
        &clients,
        "--listen-peer-urls",
        &peers,
    ]);
    let mut etcd = etcd.stderr(std::process::Stdio::null()).spawn().unwrap();
    let mut get = lab.tool("etcdctl");
    for name in ["CACERT", "CERT", "KEY"] {
        get.env_remove(format!("ETCDCTL_{name}"));
    }
    let read = get
        .env("ETCDCTL_ENDPOINTS", &clients)
        .args(["get", key, "--print-value-only", "--command-timeout=30s"])
        .output();
    etcd.kill().unwrap();
    etcd.wait().unwrap();
    String::from_utf8(read.unwrap().stdout)
        .unwrap()
        .trim()
        .into()
}

#[test]
fn on_4_22_the_same_server_is_reinstalled_and_the_backup_restores() {
    let lab = Lab::up(&["--workers", "1"]);
    assert!(
        lab.etcdctl("cu-master1")
            .args(["put", "/canary", "before the run"])
            .output()
            .unwrap()
            .status
            .success()
    );
    lab.patch(
        &["etcd", "cluster"],
        &json!({"spec": {"unsupportedConfigOverrides": {"other": {"key": 1}}}}),
    );
    lab.kubectl(&["label", "node", "cu-master2", "example.test/rack=r7"]);
    lab.control(&["set", "approver", "off"]);
    let before = lab.before("cu-master2");
    lab.fault("kill", "cu-master2");

    let saved = lab.path("manifests");
    let phrases = [
        "test-cluster-xkmdh-master-1",
        &lab.member_id("cu-master2"),
        "irreversible",
        "kind: Secret",
        "kind: BareMetalHost",
        "kind: Machine",
    ];
    lab.changes_nothing(
        &["cu-master2", "--dry-run", "--output-dir", &saved],
        0,
        &phrases,
    );
    assert!(lab.read("manifests/kustomization.yaml").contains("machine"));
    lab.changes_nothing(
        &["status"],
        0,
        &[
            "NotReady",
            "externally provisioned",
            "down: not Ready since",
        ],
    );

    let backups = lab.path("backups");
    let mut run = lab.spawn(&[
        "cu-master2",
        "--yes",
        "--backup-dir",
        &backups,
        "-o",
        "json",
    ]);
    run.wait_for("Install the new node");
    lab.control(&["set", "foreign-csr", "stranger"]);
    let ran = run.wait();
    let record = ran.json();
    assert_eq!(
        (&record["outcome"], &record["formatVersion"]),
        (&json!("succeeded"), &json!(1))
    );
    ran.says(0, &["[13/13]", "force an etcd redeployment", "approve CSR"]);
    lab.assert_no_outage();
    lab.assert_master_replaced(&before, "cu-master2");
    assert!(
        lab.get(&["etcd", "cluster"])["spec"]["unsupportedConfigOverrides"]
            .get(OVERRIDE)
            .is_none()
    );
    assert_eq!(
        lab.get(&["node", "cu-master2"])["metadata"]["labels"]["example.test/rack"],
        "r7"
    );
    assert_eq!(
        lab.server("cu-master2")["installedDisk"],
        lab.server("cu-master2")["rootDisk"]
    );
    assert!(
        lab.power_calls()
            .iter()
            .all(|call| call.starts_with("cu-master2 POST"))
    );

    let backup = Lab::backup_in(&backups);
    let (snapshots, archives) = (
        files(&backup, "snapshot_"),
        files(&backup, "static_kuberesources_"),
    );
    assert_eq!((snapshots.len(), archives.len()), (1, 1));
    for file in files(&backup, "") {
        assert_eq!(
            file.metadata().unwrap().permissions().mode() & 0o777,
            0o600,
            "{file:?}"
        );
    }
    assert_eq!(
        restored_value(&lab, &snapshots[0], "/canary"),
        "before the run"
    );
    let listing = lab
        .tool("tar")
        .arg("-tzf")
        .arg(&archives[0])
        .output()
        .unwrap()
        .stdout;
    let listing = String::from_utf8(listing).unwrap();
    assert!(
        listing
            .lines()
            .all(|path| path.starts_with("static-pod-resources/")),
        "{listing}"
    );
    assert_eq!(
        listing
            .lines()
            .filter(|path| path.ends_with("/kube-apiserver-pod.yaml"))
            .count(),
        1
    );
    lab.changes_nothing(&["backup", "verify", &backups], 0, &["ok: "]);

    let checksum = String::from_utf8(
        lab.tool("sha256sum")
            .arg(&snapshots[0])
            .output()
            .unwrap()
            .stdout,
    )
    .unwrap();
    let evidence = [
        &checksum[..64],
        "operator on",
        "reports Off",
        "linearizable read",
        "SANs and age fit",
    ];
    lab.changes_nothing(&["audit"], 0, &evidence);
    lab.changes_nothing(
        &["runs"],
        0,
        &[record["run"].as_str().unwrap(), "succeeded"],
    );
    assert!(
        lab.list(&[MACHINE_API, "events"])
            .iter()
            .any(|event| event["reason"] == "Succeeded")
    );
    lab.changes_nothing(&["resume", "--yes"], 0, &["has finished"]);
    lab.changes_nothing(&["cu-master2", "--yes"], 3, &["[just-replaced]"]);

    let mut bytes = fs::read(&snapshots[0]).unwrap();
    bytes[5000] ^= 1;
    fs::write(&snapshots[0], bytes).unwrap();
    lab.changes_nothing(
        &["backup", "verify", backup.to_str().unwrap()],
        1,
        &["DAMAGED", "SHA-256"],
    );
}

#[test]
fn on_4_14_a_provisioned_host_goes_though_the_operators_ran_on_it() {
    let lab = Lab::up(&[
        "--openshift",
        "4.14",
        "--scenario",
        "ipi",
        "--workers",
        "0",
        "--operators-on",
        "cu-master2",
    ]);
    lab.patch(
        &[MACHINE_API, "baremetalhost", "cu-master2"],
        &json!({"spec": {"automatedCleaningMode": "metadata"}}),
    );
    let before = lab.before("cu-master2");
    lab.fault("kill", "cu-master2");

    let ran = lab.run(&[
        "cu-master2",
        "--yes",
        "--with",
        "spare-1",
        "--inventory",
        &lab.path("hosts.csv"),
    ]);
    ran.says(0, &["force-delete Pod openshift-"]);
    assert!(ran.stderr.find("power off the old server") < ran.stderr.find("force-delete"));
    lab.assert_master_replaced(&before, "spare-1");
    assert_eq!(lab.server("cu-master2")["power"], "Off");
}

#[test]
fn on_4_10_an_unmanaged_host_needs_no_onboarding() {
    let lab = Lab::up(&[
        "--openshift",
        "4.10",
        "--scenario",
        "assisted",
        "--workers",
        "0",
    ]);
    let before = lab.before("cu-master2");
    lab.fault("kill", "cu-master2");
    let address = lab.inventory("cu-master2", "bmc_address");
    let bare = address.split('/').nth(2).unwrap();
    let password = lab.file(
        "password",
        &format!("{}\n", lab.inventory("cu-master2", "bmc_password")),
    );
    let user = lab.inventory("cu-master2", "bmc_username");
    let given = [
        "cu-master2",
        "--yes",
        "--bmc-address",
        bare,
        "--bmc-username",
        &user,
        "--bmc-password-file",
        &password,
    ];

    lab.changes_nothing(&given[..2], 3, &["[bmc-missing]", "--bmc-address"]);
    lab.changes_nothing(&given, 3, &["[bmc-certificate]", "--bmc-insecure"]);
    let trusting = [&given[..], &["--bmc-insecure"]].concat();
    let disks = lab.server("cu-master2")["disks"].clone();
    let serials: Vec<_> = disks
        .as_array()
        .unwrap()
        .iter()
        .map(|disk| disk["serialNumber"].as_str().unwrap())
        .collect();
    lab.changes_nothing(
        &trusting,
        3,
        &[&["[root-disk-unknown]"], &serials[..]].concat(),
    );
    lab.changes_nothing(
        &[&trusting[..], &["--root-device", "serial=none"]].concat(),
        3,
        &["[root-disk-unfit]"],
    );

    lab.run(&[&trusting[..], &["--root-device", "/dev/sdb"]].concat())
        .says(0, &[]);
    lab.assert_master_replaced(&before, "cu-master2");
    assert_eq!(
        lab.get(&[MACHINE_API, "baremetalhost", "cu-master2"])["spec"]["bmc"]["address"],
        address
    );
}

#[test]
fn a_dead_bmc_takes_an_attestation_and_a_learner_is_no_success() {
    let lab = Lab::up(&["--workers", "0"]);
    let before = lab.before("cu-master2");
    lab.fault("kill", "cu-master2");
    lab.fault("bmc-down", "cu-master2");
    let inventory = lab.path("hosts.csv");
    let given = [
        "cu-master2",
        "--yes",
        "--with",
        "spare-2",
        "--new-name",
        "cu-master2",
        "--inventory",
        &inventory,
    ];
    let started = std::time::Instant::now();
    lab.changes_nothing(&given, 3, &["[bmc-unreachable]", "--assume-off"]);
    assert!(started.elapsed().as_secs() < 30);

    lab.control(&["set", "promotion", "off"]);
    let mut run = lab.spawn(&[&given[..], &["--assume-off"]].concat());
    run.wait_for("is still a learner");
    run.signal("TERM");
    run.wait()
        .says(1, &["interrupted", "replace-node resume cu-master2"]);
    lab.run(&["resume", "--yes", "--timeout", "3s"])
        .says(1, &["[timed-out]", "is still a learner"]);

    lab.control(&["set", "promotion", "on"]);
    lab.run(&["resume", "--yes"]).says(0, &[]);
    lab.assert_master_replaced(&before, "cu-master2");
    assert_eq!(lab.power_calls(), Vec::<String>::new());
    let record = lab.run(&["audit", "-o", "json"]).json();
    assert_eq!(
        record["plan"]["old"]["fence"]["by"],
        Value::from("operator")
    );
}
