//! What other commands make of an open recovery, with no API and no lab. None of them drives it.

use std::fs;

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::offline::run;

const NO_API: &str = "http://127.0.0.1:1";

#[test]
fn only_its_own_command_gives_an_open_recovery_more_flags() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    let config = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": NO_API}}],
        "users": [{"name": "u", "user": {}}],
    });
    fs::write(path("kubeconfig"), config.to_string()).unwrap();
    let recorded = include_str!("../../fixtures/stored/recovery-v1.json");
    let mut open: Value = serde_json::from_str(recorded).unwrap();
    open["milestones"] = json!([]);
    open["plan"]["request"]["bootSeconds"] = json!(2400);
    let hash = digest(&SHA256, NO_API.as_bytes());
    let hex = String::from_iter(hash.as_ref()[..6].iter().map(|byte| format!("{byte:02x}")));
    let journal = path(&format!("open-recovery-{hex}.json"));
    fs::write(&journal, open.to_string()).unwrap();
    let give = |args: &[&str]| {
        let place = [
            "--kubeconfig",
            &path("kubeconfig"),
            "--backup-dir",
            &path(""),
        ];
        run(&[args, &place].concat(), &[])
    };

    for other in [&["resume", "--assume-off", "cu-master2"][..], &["abort"]] {
        give(other).says(
            3,
            &[
                "mgv4s is open",
                "give it to `replace-node recover --kubeconfig",
            ],
        );
    }
    let repeated = |more: &[&str]| give(&[&["recover", "--dry-run"], more].concat());
    assert_eq!(repeated(&["-o", "json"]).json()["changes"], json!([]));
    repeated(&["--survivor=cu-mastre1"]).says(3, &["There is no master cu-mastre1"]);
    repeated(&["--assume-off=cu-master2", "--boot-timeout=1h"]).shows(
        0,
        &[
            "amend: assume to be off: cu-master2",
            "servers 1h00m",
            "[voter-unfenced]",
        ],
    );
    assert_eq!(fs::read_to_string(journal).unwrap(), open.to_string());
}
