//! `manifests`: what it prints and saves. The API server judges them in `onboard.rs`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;
use tempfile::TempDir;

use crate::offline::{fixture, manifests, run};

fn save(dir: &Path, more: &[&str]) -> crate::offline::Ran {
    manifests(
        &fixture("hosts.csv"),
        &[&["--output-dir", dir.to_str().unwrap()], more].concat(),
    )
}

fn files(dir: &Path) -> Vec<(String, String)> {
    let entries = fs::read_dir(dir).unwrap().map(Result::unwrap);
    let mut files: Vec<_> = entries
        .map(|entry| {
            (
                entry.file_name().into_string().unwrap(),
                fs::read_to_string(entry.path()).unwrap(),
            )
        })
        .collect();
    files.sort();
    files
}

#[test]
fn secrets_are_withheld_in_a_form_that_cannot_be_applied() {
    let inventory = fixture("hosts.csv");
    let ran = run(
        &[
            "manifests",
            "rack1-a",
            "--inventory",
            inventory.to_str().unwrap(),
        ],
        &[],
    );
    let expected = r#"apiVersion: v1
data:
  password: "<withheld: use --show-secrets>"
  username: "<withheld: use --show-secrets>"
kind: Secret
metadata:
  name: rack1-a-bmc-secret
  namespace: openshift-machine-api
type: Opaque
---
apiVersion: metal3.io/v1alpha1
kind: BareMetalHost
metadata:
  name: rack1-a
  namespace: openshift-machine-api
spec:
  automatedCleaningMode: disabled
  bmc:
    address: idrac-virtualmedia://192.0.2.21/redfish/v1/Systems/System.Embedded.1
    credentialsName: rack1-a-bmc-secret
    disableCertificateVerification: true
  bootMACAddress: "00:00:5e:00:53:a1"
  online: true
  rootDeviceHints:
    deviceName: /dev/sdb
"#;
    assert_eq!(ran.stdout, expected);
}

#[test]
fn onboarding_patches_hold_only_the_bmc() {
    let list = manifests(&fixture("everything.yaml"), &["--onboard"]).json();
    assert_eq!(list["items"].as_array().unwrap().len(), 2);
    let bmc = json!({
        "address": "redfish-virtualmedia://bmc-a.example.test:8443/redfish/v1/Systems/1",
        "credentialsName": "rack2-a.example.test-bmc-secret",
        "disableCertificateVerification": false,
    });
    assert_eq!(list["items"][1]["spec"], json!({"bmc": bmc}));
}

#[test]
fn network_settings_get_a_secret_and_keep_their_types() {
    let list = manifests(&fixture("everything.yaml"), &[]).json();
    let (secret, host) = (&list["items"][1], &list["items"][2]);
    assert_eq!(
        host["spec"]["preprovisioningNetworkDataName"],
        secret["metadata"]["name"]
    );
    let nmstate = String::from_utf8(
        STANDARD
            .decode(secret["data"]["nmstate"].as_str().unwrap())
            .unwrap(),
    )
    .unwrap();
    for line in [
        "prefix-length: 24\n",
        "enabled: true\n",
        "mac-address: \"52:54:00:12:34:56\"\n",
    ] {
        assert!(nmstate.contains(line), "{nmstate}");
    }
}

#[test]
fn a_saved_folder_is_private_and_the_same_on_every_run() {
    let dir = TempDir::new().unwrap();
    save(dir.path(), &[]).json();
    let first = files(dir.path());
    assert_eq!(first.len(), 5);
    let secret = fs::metadata(dir.path().join("secret-rack1-a-bmc-secret.yaml")).unwrap();
    assert_eq!(secret.permissions().mode() & 0o777, 0o600);
    save(dir.path(), &[]).json();
    assert_eq!(files(dir.path()), first);
}

#[test]
fn files_and_links_of_others_are_never_overwritten() {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("kustomization.yaml"), "resources: []\n").unwrap();
    symlink(
        "kustomization.yaml",
        dir.path().join("baremetalhost-rack1-a.yaml"),
    )
    .unwrap();
    let before = files(dir.path());
    save(dir.path(), &[]).says(
        3,
        &[
            "baremetalhost-rack1-a.yaml, kustomization.yaml",
            "nothing was saved",
        ],
    );
    assert_eq!(files(dir.path()), before);
}

#[test]
fn kustomize_builds_both_kinds_of_folder() {
    let tools = std::env::var("LAB_TOOLS").expect("`make test` sets LAB_TOOLS");
    for (more, hosts) in [(&[][..], 2), (&["--onboard"], 0)] {
        let dir = TempDir::new().unwrap();
        save(dir.path(), more).json();
        let mut kubectl = Command::new(Path::new(&tools).join("kubectl"));
        let built = kubectl
            .args(["--kubeconfig", "/dev/null", "kustomize"])
            .arg(dir.path())
            .output()
            .unwrap();
        assert!(built.status.success(), "{built:?}");
        let text = String::from_utf8(built.stdout).unwrap();
        assert_eq!(text.matches("kind: Secret").count(), 2);
        assert_eq!(
            text.matches("kind: BareMetalHost").count(),
            hosts,
            "a patch is not an object"
        );
    }
}
