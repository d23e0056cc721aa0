//! Nodes, pods, disruption budgets, Secrets and volume attachments.

use std::collections::BTreeSet;

use secrecy::SecretString;
use serde_json::Value;

use super::json::{Parsed, Raw};
use super::{machine_api, metal3, openshift};
use crate::model::{Budget, Capacity, Login, Node, NodeConfig, NodeName, Pod, Role, Time};

pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
/// Lists the annotations that a run has carried over to a Node, which tells them from a run's holds.
pub const CARRIED: &str = "replace-node.dev/carried-annotations";
pub const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

/// Whether a field manager is a program that describes nodes, and so will describe the next one.
/// People's tools, and `ancient-changes`, which may be anyone, are not.
fn is_controller(entry: &Value) -> bool {
    const NAMES: [&str; 4] = ["kubelet", "nfd-master", "gpu-feature-discovery", "ovnkube"];
    const ENDINGS: [&str; 4] = ["-operator", "-controller", "-handler", "-daemon"];
    let manager = entry.text("/manager");
    // This one only copies what a person put on the Machine.
    manager != "nodelink-controller"
        && (NAMES.contains(&manager) || ENDINGS.iter().any(|ending| manager.ends_with(ending)))
}

fn controller_labels(raw: &Value) -> BTreeSet<String> {
    let written_by = |controller: bool| -> BTreeSet<_> {
        let entries = raw.items("/metadata/managedFields").iter();
        (entries.filter(|entry| is_controller(entry) == controller))
            .filter_map(|entry| entry.at("/fieldsV1/f:metadata/f:labels").as_object())
            .flat_map(|labels| labels.keys().filter_map(|key| key.strip_prefix("f:")))
            .collect()
    };
    (written_by(true).difference(&written_by(false)))
        .map(|key| key.to_string())
        .collect()
}

/// Network plug-ins and drivers keep their state in annotations, and a copy of that could break
/// the next node. So only what a known tool of administrators wrote counts as theirs.
fn administered(raw: &Value) -> BTreeSet<String> {
    const TOOLS: [&str; 11] = [
        "kubectl",
        "oc",
        "mozilla",
        "openapi",
        "ansible",
        "argocd",
        "kustomize",
        "helm",
        "terraform",
        "hashicorp",
        "curl",
    ];
    let is_tool = |entry: &&Value| {
        let manager = entry.text("/manager").to_lowercase();
        manager
            .split(['-', '/', '.'])
            .next()
            .is_some_and(|word| TOOLS.contains(&word))
    };
    (raw.items("/metadata/managedFields").iter().filter(is_tool))
        .filter_map(|entry| entry.at("/fieldsV1/f:metadata/f:annotations").as_object())
        .flat_map(|keys| keys.keys().filter_map(|key| key.strip_prefix("f:")))
        .chain(
            raw["metadata"]["annotations"][CARRIED]
                .text("")
                .split_terminator(','),
        )
        .map(String::from)
        .collect()
}

/// A kubelet writes a size in bytes, or in the largest binary unit that divides it.
fn bytes(quantity: &str) -> Option<u64> {
    let units = [("Ki", 10), ("Mi", 20), ("Gi", 30), ("Ti", 40), ("", 0)];
    units.iter().find_map(|(unit, shift)| {
        quantity
            .strip_suffix(unit)?
            .parse::<u64>()
            .ok()?
            .checked_mul(1 << shift)
    })
}

pub fn node(raw: &Value) -> Parsed<Node> {
    let meta = raw.meta();
    let has_role = |role| {
        meta.labels
            .contains_key(&format!("node-role.kubernetes.io/{role}"))
    };
    let role = if has_role("arbiter") {
        Role::Arbiter
    } else if has_role("master") || has_role("control-plane") {
        Role::Master
    } else {
        Role::Worker
    };
    let config = |key| {
        meta.annotation(&format!("machineconfiguration.openshift.io/{key}"))
            .unwrap_or_default()
            .into()
    };
    Ok(Node {
        role,
        ready: raw.is("Ready"),
        since: Time::parse(raw.condition("Ready").text("/lastTransitionTime")).unwrap_or_default(),
        cordoned: raw.flag("/spec/unschedulable"),
        config: NodeConfig {
            state: config("state"),
            reason: config("reason"),
            current: config("currentConfig"),
            desired: config("desiredConfig"),
        },
        controller_labels: controller_labels(raw),
        administered: administered(raw),
        storage_bytes: bytes(raw.text("/status/capacity/ephemeral-storage")),
        capacity: Capacity {
            architecture: raw.some_text("/status/nodeInfo/architecture").map(|name| {
                match name.as_str() {
                    "amd64" => "x86_64".into(),
                    "arm64" => "aarch64".into(),
                    _ => name,
                }
            }),
            cpus: raw.text("/status/capacity/cpu").parse().ok(),
            memory_mib: bytes(raw.text("/status/capacity/memory")).map(|bytes| bytes >> 20),
        },
        gateway: openshift::gateway(&meta),
        addresses: raw.internal_addresses(),
        uuid: raw.text("/status/nodeInfo/systemUUID").parse().ok(),
        machine: machine_api::machine_of(&meta),
        host: metal3::host_in_provider_id(raw.text("/spec/providerID")),
        provider_id: raw.text("/spec/providerID").into(),
        taints: raw.typed("/spec/taints")?,
        meta,
    })
}

pub fn pod(raw: &Value) -> Pod {
    let meta = raw.meta();
    let phase = raw.text("/status/phase");
    let waiting = raw
        .items("/status/containerStatuses")
        .iter()
        .find_map(|status| {
            let reason = status.some_text("/state/waiting/reason")?;
            Some(
                format!("{reason} {}", status.text("/state/waiting/message"))
                    .trim()
                    .to_string(),
            )
        });
    Pod {
        node: NodeName::trusted(raw.text("/spec/nodeName")),
        running: phase == "Running",
        finished: matches!(phase, "Succeeded" | "Failed"),
        mirror: meta.annotations.contains_key("kubernetes.io/config.mirror"),
        ready: raw.is("Ready"),
        empty_dirs: (raw.items("/spec/volumes").iter())
            .filter(|volume| volume["emptyDir"].is_object())
            .map(|volume| volume.text("/name").into())
            .collect(),
        etcd_image: (raw.items("/spec/containers").iter())
            // Under Pacemaker the pod has no `etcd` container.
            .find(|container| container["name"] == "etcd" || container["name"] == "etcdctl")
            .and_then(|container| container.some_text("/image")),
        deletion_due: Time::parse(raw.text("/metadata/deletionTimestamp")),
        waiting,
        meta,
    }
}

/// One value of a Secret, as text.
pub fn secret_text(raw: &Value, key: &str) -> Option<SecretString> {
    let bytes = raw.base64(&format!("/data/{key}"))?;
    String::from_utf8(bytes).ok().map(SecretString::from)
}

/// The login under `<prefix>username` and `<prefix>password`.
pub fn secret_login(raw: &Value, prefix: &str) -> Option<Login> {
    use secrecy::ExposeSecret;
    let username = secret_text(raw, &format!("{prefix}username"))?;
    let password = secret_text(raw, &format!("{prefix}password"))?;
    Login::new(username.expose_secret(), password.expose_secret()).ok()
}

/// The volume of a VolumeAttachment, if it is attached to `node`.
pub fn attachment(raw: &Value, node: &NodeName) -> Option<String> {
    let name = raw.some_text("/spec/source/persistentVolumeName");
    (raw.text("/spec/nodeName") == node.as_str())
        .then(|| name.unwrap_or_else(|| raw.text("/metadata/name").into()))
}

pub fn budget(raw: &Value) -> Parsed<Budget> {
    Ok(Budget {
        meta: raw.meta(),
        selector: raw.typed("/spec/selector")?,
        disruptions_allowed: raw.typed("/status/disruptionsAllowed")?,
    })
}

/// The labels that a CSINode says its drivers put on the Node.
pub fn topology_keys(raw: &Value) -> Vec<String> {
    let drivers = raw.items("/spec/drivers").iter();
    drivers
        .flat_map(|driver| driver.items("/topologyKeys"))
        .map(|key| key.text("").into())
        .collect()
}

pub const HOSTNAME: &str = "kubernetes.io/hostname";
