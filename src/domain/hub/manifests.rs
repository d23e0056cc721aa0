//! What the hub needs for the new node, made from its objects for the old one.

use std::collections::BTreeMap;

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::guards::{MANAGEMENT, REMOVAL};
use super::records::{HOSTNAME, ROLE};
use crate::domain::host::manifest::bmc_secret;
use crate::domain::host::replacement::marked;
use crate::domain::network::network_data;
use crate::domain::objects::render::WITHHELD;
use crate::domain::objects::{Raw, metal3, patch, resource};
use crate::model::{
    Credentials, Disk, HubHost, HubRoute, Kind, Labels, Login, Mac, New, Plan, RUN_ANNOTATION,
    Role, RootHints, Trust,
};

/// An Ignition override or network data may hold a key, so these are staged with the run's logins.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifests {
    pub host: Value,
    /// Null if the NMStateConfig stays, or there is none.
    pub network: Value,
    /// For `spec.nodes` of a ClusterInstance, or for a SiteConfig.
    pub entry: Value,
}

const IGNITION: &str = "bmac.agent-install.openshift.io/ignition-config-overrides";
const INSTALLER_ARGUMENTS: &str = "bmac.agent-install.openshift.io/installer-args";
/// What has been put on a host in the course of its life, and would stop or endanger a new one.
const WRITTEN: [&str; 10] = [
    REMOVAL,
    MANAGEMENT,
    metal3::CONTROLS,
    "inspect.metal3.io/hardwaredetails",
    "reboot.metal3.io",
    "bmac.agent-install.openshift.io/spoke-bmh-machine-created",
    "argocd.argoproj.io/tracking-id",
    "argocd.argoproj.io/instance",
    "app.kubernetes.io/instance",
    RUN_ANNOTATION,
];

impl Manifests {
    pub fn staged(credentials: &Credentials) -> Option<Self> {
        serde_json::from_str(credentials.hub.as_ref()?.expose_secret()).ok()
    }

    pub fn stage(&self) -> SecretString {
        json!(self).to_string().into()
    }

    /// The same, without what may be secret.
    pub fn withheld(mut self) -> Self {
        let hide = |value: Option<&mut Value>, is_secret: fn(&Value) -> bool| {
            if let Some(value) = value.filter(|value| is_secret(value)) {
                *value = json!(WITHHELD);
            }
        };
        let has_keys = |config: &Value| network_data::holds_keys(&config.to_string());
        hide(self.network.pointer_mut("/spec/config"), has_keys);
        hide(self.entry.pointer_mut("/nodeNetwork/config"), has_keys);
        hide(self.entry.get_mut("ignitionConfigOverride"), |_| true);
        hide(
            self.host
                .pointer_mut("/metadata/annotations")
                .and_then(|all| all.get_mut(IGNITION)),
            |_| true,
        );
        self
    }
}

fn object(kind: Kind, name: &str, metadata: Value, spec: Value) -> Value {
    json!({"apiVersion": resource(kind).api_version(), "kind": name, "metadata": metadata, "spec": spec})
}

/// Whether a label or an annotation passes to the new host. Another node's settings for its disks do not.
fn is_kept(key: &str, is_own: bool) -> bool {
    !WRITTEN.iter().any(|written| key.starts_with(written))
        && (is_own || ![IGNITION, INSTALLER_ARGUMENTS].contains(&key))
}

/// The hub ignores a hint for a WWN's extension, and would then take the first disk. Its `wwn` is the whole WWN.
pub fn root_hint(new: &New) -> RootHints {
    let (root, disk) = (
        &new.root,
        new.hub.as_ref().and_then(|own| own.disk.as_ref()),
    );
    let of_disk = disk
        .and_then(Disk::full_wwn)
        .filter(|_| root.wwn.is_some() || root.wwn_vendor_extension.is_some());
    RootHints {
        wwn: root
            .wwn_with_extension
            .as_deref()
            .or(of_disk)
            .or(root.wwn.as_deref())
            .map(String::from),
        wwn_with_extension: None,
        wwn_vendor_extension: None,
        ..root.clone()
    }
}

/// `template` is the node's own host, or else that of a node with its role.
pub fn host(template: &HubHost, is_own: bool, (new, role): (&New, Role), namespace: &str) -> Value {
    let kept = |all: &Labels| {
        Labels::from_iter(
            all.clone()
                .into_iter()
                .filter(|(key, _)| is_kept(key, is_own)),
        )
    };
    let meta = &template.host.meta;
    let mut annotations = kept(&meta.annotations);
    annotations.extend([
        (HOSTNAME.into(), new.name.to_string()),
        (ROLE.into(), role.as_str().into()),
    ]);
    let mut metadata = json!({"name": new.host, "namespace": namespace, "labels": kept(&meta.labels), "annotations": annotations});
    let owners = Vec::from_iter(
        template
            .manifest
            .items("/metadata/ownerReferences")
            .iter()
            .filter(|owner| owner["kind"] == "ClusterInstance"),
    );
    if !owners.is_empty() {
        metadata["ownerReferences"] = json!(owners);
    }
    let mut spec = json!({
        "online": true,
        "automatedCleaningMode": "disabled",
        "bmc": {"address": new.bmc, "credentialsName": new.bmc_secret, "disableCertificateVerification": new.trust == Trust::Insecure},
        "bootMACAddress": new.boot_mac,
        "rootDeviceHints": root_hint(new),
    });
    patch::merge(
        &mut spec,
        &json!({"bootMode": new.boot_mode, "architecture": new.extras.architecture}),
    );
    object(Kind::HubHost, "BareMetalHost", metadata, spec)
}

/// The `spec` of an NMStateConfig, which is also the `nodeNetwork` of an entry.
pub fn network_spec(config: &Value, nics: &BTreeMap<String, Mac>) -> Value {
    let interfaces = Vec::from_iter(
        nics.iter()
            .map(|(name, mac)| json!({"name": name, "macAddress": mac})),
    );
    json!({"config": config, "interfaces": interfaces})
}

pub fn network((namespace, name): (&str, &str), labels: &Labels, spec: Value) -> Value {
    object(
        Kind::NMStateConfig,
        "NMStateConfig",
        json!({"name": name, "namespace": namespace, "labels": labels}),
        spec,
    )
}

/// `template` is the node's own entry, or else that of a node with its role.
pub fn entry(
    template: &Value,
    is_own: bool,
    (new, role): (&New, Role),
    network: Option<Value>,
) -> Value {
    let mut entry = json!({});
    patch::merge(&mut entry, template);
    let suppressed = Vec::from_iter(
        template
            .items("/suppressedManifests")
            .iter()
            .filter(|kind| *kind != "BareMetalHost"),
    );
    let mut cleared = json!({"pruneManifests": null, "rootDeviceHints": null, "nodeNetwork": null});
    if template["hostName"] != new.name.as_str() {
        cleared["hostRef"] = Value::Null;
    }
    if !is_own {
        (cleared["ignitionConfigOverride"], cleared["installerArgs"]) = (Value::Null, Value::Null);
    }
    patch::merge(&mut entry, &cleared);
    if let Some(Value::Object(annotations)) = entry.pointer_mut("/extraAnnotations/BareMetalHost") {
        annotations.retain(|key, _| is_kept(key, is_own));
    }
    let own = json!({
        "hostName": new.name,
        "role": role.as_str(),
        "bmcAddress": new.bmc,
        "bmcCredentialsName": {"name": new.bmc_secret},
        "bootMACAddress": new.boot_mac,
        "bootMode": new.boot_mode,
        "rootDeviceHints": root_hint(new),
        "automatedCleaningMode": "disabled",
        "suppressedManifests": Some(suppressed).filter(|kinds| !kinds.is_empty()),
        "nodeNetwork": network,
    });
    patch::merge(&mut entry, &own);
    entry
}

pub fn secret(plan: &Plan, login: &Login) -> Option<Value> {
    Some(marked(
        bmc_secret(&plan.successor()?.bmc_secret, &plan.hub()?.namespace, login),
        plan,
    ))
}

/// What the run itself would create on the hub, in order.
pub fn created(plan: &Plan, login: Option<&Login>, manifests: &Manifests) -> Vec<Value> {
    let is_direct = plan.hub().is_some_and(|hub| hub.route == HubRoute::Direct);
    let own = [&manifests.network, &manifests.host]
        .into_iter()
        .filter(|own| is_direct && !own.is_null());
    login
        .and_then(|login| secret(plan, login))
        .into_iter()
        .chain(own.cloned())
        .collect()
}
