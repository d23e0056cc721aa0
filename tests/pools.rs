//! `add`, `remove` and `recycle`, and replacement where a pool's controller does the work.

mod cluster_api;
mod openshift;
mod recycle;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Lab, eventually};

const IMAGE: &str = "mirror.example.test/apps/web:1";
const WORKER: &str = "node-role.kubernetes.io/worker";

fn name(object: &Value) -> String {
    object["metadata"]["name"].as_str().unwrap().into()
}

/// Each Node's UID, by name.
fn nodes(lab: &Lab) -> BTreeMap<String, Value> {
    let entry = |node: &Value| (name(node), node["metadata"]["uid"].clone());
    lab.list(&["nodes"]).iter().map(entry).collect()
}

pub fn is_ready(node: &Value) -> bool {
    let mut conditions = node["status"]["conditions"].as_array().unwrap().iter();
    conditions.any(|c| c["type"] == "Ready" && c["status"] == "True")
}

/// A Deployment or a StatefulSet, with more of its pods' `spec`.
fn workload(lab: &Lab, kind: &str, app: &str, replicas: u8, mut spec: Value) {
    spec["containers"] = json!([{"name": app, "image": IMAGE}]);
    let labels = json!({"app": app});
    lab.apply(&json!({
        "apiVersion": "apps/v1", "kind": kind, "metadata": {"name": app},
        "spec": {
            "replicas": replicas, "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": spec},
        },
    }));
}

pub fn program(lab: &Lab, name: &str, script: &str) -> String {
    let path = lab.file(name, script);
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}

fn await_ready(lab: &Lab, workload: &str, pods: u8) {
    eventually(workload, || {
        (lab.get(&[workload])["status"]["readyReplicas"] == pods).then_some(())
    });
}

fn sources(folder: &Path, found: &mut Vec<(String, String)>) {
    for path in fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        if path.is_dir() {
            sources(&path, found);
        } else {
            found.push((
                path.display().to_string(),
                fs::read_to_string(path).unwrap(),
            ));
        }
    }
}

#[test]
fn only_the_subjects_name_a_providers_api_group() {
    let groups = [
        "cluster.x-k8s.io",
        "metal3.io",
        "machine.openshift.io",
        "tinkerbell.org",
        "eks.amazonaws.com",
    ];
    let mut files = Vec::new();
    sources(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("src"),
        &mut files,
    );
    // Tests spell out what they expect.
    files.retain(|(path, text)| {
        let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        !path.ends_with("/tests.rs")
            && !path.contains("/tests/")
            && groups.iter().any(|group| product.contains(group))
    });
    let (inside, outside): (Vec<_>, Vec<_>) = files
        .into_iter()
        .map(|(path, _)| path)
        .partition(|path| path.contains("/src/domain/"));
    assert!(!inside.is_empty());
    assert_eq!(outside, Vec::<String>::new());
}
