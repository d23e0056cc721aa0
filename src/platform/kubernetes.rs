//! Nodes, pods, Secrets and volumes.

use secrecy::SecretString;
use serde_json::Value;

use super::json::Raw;
use super::{machine_api, metal3};
use crate::model::bmc::Login;
use crate::model::names::NodeName;
use crate::model::objects::{Node, Pod, Role, Secret};
use crate::model::time::Time;

pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
pub const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

pub fn node(raw: &Value) -> Node {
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
    let config = |key| meta.annotation(&format!("machineconfiguration.openshift.io/{key}"));
    Node {
        role,
        ready: raw.is("Ready"),
        since: Time::parse(raw.condition("Ready").text("/lastTransitionTime")).unwrap_or_default(),
        cordoned: raw.flag("/spec/unschedulable"),
        updating: config("state") == Some("Working")
            || config("currentConfig") != config("desiredConfig"),
        addresses: raw.internal_addresses(),
        uuid: raw.text("/status/nodeInfo/systemUUID").parse().ok(),
        machine: machine_api::machine_of(&meta),
        host: metal3::host_in_provider_id(raw.text("/spec/providerID")),
        provider_id: raw.text("/spec/providerID").into(),
        taints: raw.typed("/spec/taints"),
        meta,
    }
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
        empty_dir: raw
            .items("/spec/volumes")
            .iter()
            .any(|v| v["emptyDir"].is_object()),
        etcd_image: (raw.items("/spec/containers").iter())
            .find(|container| container["name"] == "etcd")
            .and_then(|container| container.some_text("/image")),
        deletion_due: Time::parse(raw.text("/metadata/deletionTimestamp")),
        waiting,
        meta,
    }
}

pub fn secret(raw: &Value) -> Secret {
    Secret { meta: raw.meta() }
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

/// A PersistentVolume that lives on named nodes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LocalVolume {
    pub name: String,
    pub claim: Option<String>,
    pub nodes: Vec<String>,
}

pub fn local_volume(raw: &Value) -> LocalVolume {
    let by_host = |key: &str| key == "kubernetes.io/hostname" || key.ends_with("/node");
    let nodes = (raw
        .items("/spec/nodeAffinity/required/nodeSelectorTerms")
        .iter())
    .flat_map(|term| term.items("/matchExpressions"))
    .filter(|rule| by_host(rule.text("/key")) && rule["operator"] == "In")
    .flat_map(|rule| rule.typed::<Vec<String>>("/values"))
    .collect();
    let claim = raw.at("/spec/claimRef");
    LocalVolume {
        name: raw.text("/metadata/name").into(),
        claim: (claim.some_text("/name"))
            .map(|name| format!("{}/{name}", claim.text("/namespace"))),
        nodes,
    }
}
