//! The images of a disconnected cluster: a node has these, and can pull only workloads.

use crate::server::runs_etcd;
use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Value, json};

const ON_EVERY_NODE: [&str; 2] = ["pod", "machine-config-operator"];
const ON_MASTERS: [&str; 4] = ["etcd", "cluster-etcd-operator", "hyperkube", "operators"];

pub fn named(component: &str) -> String {
    let sum = digest(&SHA256, component.as_bytes());
    let sum: String = sum
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    format!("mirror.example.test/openshift/release@sha256:{sum}")
}

/// Whether it is a workload's image, which any node can pull.
pub fn is_mirrored(image: &Value) -> bool {
    image
        .as_str()
        .is_some_and(|name| name.starts_with("mirror.example.test/apps/"))
}

/// A Node's `status.images`.
pub fn held(pool: &str) -> Value {
    let components = ON_EVERY_NODE
        .iter()
        .chain(ON_MASTERS.iter().filter(|_| runs_etcd(pool)));
    components
        .map(|name| json!({"names": [named(name)], "sizeBytes": 400_000_000}))
        .collect()
}
