//! Encrypted backups in a real S3 server: taken, listed, verified, rotated and restored.

use serde_json::{Value, json};

use super::run_with;
use crate::support::peers::{age_key, peer_output};
use crate::support::s3::S3;
use crate::support::webhook::{VARIABLE, Webhook};
use crate::support::{Lab, eventually};

const PLACE: &str = "s3://backups/etcd";

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn a_wrong_login_or_bucket_is_refused_before_any_write(lab: &Lab, s3: &S3) {
    let before = lab.writes();
    let wrong = [
        &s3.variables()[..3],
        &[("AWS_SECRET_ACCESS_KEY", "lab-secret-wrong")],
    ]
    .concat();
    run_with(lab, &wrong, &["backup", "--backup-to", PLACE])
        .says(2, &["cannot write in s3://backups/etcd", "403"]);
    run_with(lab, &wrong, &["cu-master2", "--yes", "--backup-to", PLACE])
        .says(3, &["[backup-impossible]", "403"]);
    run_with(lab, &s3.variables(), &["backup", "list", "s3://absent"]).says(2, &["NoSuchBucket"]);
    assert_eq!(lab.writes(), before);
}

#[test]
fn an_encrypted_backup_in_s3_is_read_by_age_and_restored() {
    let (lab, s3, hook) = (
        Lab::up(&["--ssh", "--workers=0"]),
        S3::start(),
        Webhook::start(true),
    );
    let ((key, public), (other_key, _)) = (age_key(&lab, "key"), age_key(&lab, "other-key"));
    let state = lab.path("state");
    let variables = [
        &s3.variables()[..],
        &[("XDG_STATE_HOME", &state), (VARIABLE, &hook.url)],
    ]
    .concat();
    let run = |args: &[&str]| run_with(&lab, &variables, args);
    let on_disk = |name| {
        lab.tool("find")
            .args([&state, "-name", name])
            .output()
            .unwrap()
            .stdout
    };
    scenario!(a_wrong_login_or_bucket_is_refused_before_any_write(
        &lab, &s3
    ));

    let backup = [
        "backup",
        "--backup-to",
        PLACE,
        "--encrypt-to",
        &public,
        "--keep=1",
        "-o",
        "json",
    ];
    let first = run(&backup).json();
    let canary =
        |name: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
    lab.apply(&canary("before-the-backup"));
    let record = run(&backup).json();
    let folder = text(&record["folder"]);
    let listed = run(&["backup", "list", PLACE, "-o", "json"]).json();
    assert_eq!(
        listed["backups"].as_array().unwrap().len(),
        1,
        "{first} {listed}"
    );
    assert_eq!(listed["backups"][0]["folder"], folder);

    let stored = s3.content(&format!("{folder}/{}", text(&record["files"][0]["name"])));
    let has_canary = |bytes: &[u8]| bytes.windows(17).any(|own| own == b"before-the-backup");
    std::fs::write(lab.path("stored"), &stored).unwrap();
    peer_output(
        "age",
        &[
            "-d",
            "-i",
            &key,
            "-o",
            &lab.path("plain"),
            &lab.path("stored"),
        ],
    );
    assert!(!has_canary(&stored) && has_canary(&std::fs::read(lab.path("plain")).unwrap()));
    run(&["backup", "verify", PLACE]).shows(0, &["only its checksums were compared"]);
    run(&["backup", "verify", folder, "--identity", &key]).shows(0, &["ok: s3://"]);
    run(&["backup", "verify", folder, "--identity", &other_key])
        .shows(1, &["encrypted to another key"]);

    lab.apply(&canary("after-the-backup"));
    let restore = [
        "restore",
        folder,
        "--master=cu-master1",
        "--ssh-config",
        &lab.path("ssh_config"),
    ];
    run(&[&restore[..], &["--yes"]].concat()).says(2, &["give its private key with --identity"]);
    run(&[&restore[..], &["--identity", &key, "--dry-run"]].concat()).says(0, &[]);
    assert_eq!(on_disk("snapshot_*"), b"");
    run(&[
        &restore[..],
        &["--identity", &key, "--yes", "--ticket=INC-1"],
    ]
    .concat())
    .says(0, &[]);
    let exists = |name| !lab.get(&["configmap", name]).is_null();
    assert!(exists("before-the-backup") && !exists("after-the-backup"));
    assert_eq!(on_disk(".unpacked*"), b"");
    assert_eq!(hook.events(), ["started", "ended"]);
    eventually("the record", || {
        run(&["audit"])
            .stdout
            .contains("Ticket: INC-1")
            .then_some(())
    });
}
