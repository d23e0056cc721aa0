//! A BareMetalHost and its Secrets, valid on every supported release.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::domain::objects::resource;
use crate::model::{BmcAddress, BootMode, HostName, Kind, Login, Mac, RootHints};

/// Each host has a Secret of its own: on 4.10 only one host can own a Secret.
pub fn bmc_secret_name(host: &HostName) -> String {
    format!("{host}-bmc-secret")
}

pub fn network_secret_name(host: &HostName) -> String {
    format!("{host}-network-config-secret")
}

fn secret(name: &str, namespace: &str, data: Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "namespace": namespace},
        "type": "Opaque",
        "data": data,
    })
}

pub fn bmc_secret(name: &str, namespace: &str, login: &Login) -> Value {
    let data = json!({
        "username": STANDARD.encode(&login.username),
        "password": STANDARD.encode(login.password.expose_secret()),
    });
    secret(name, namespace, data)
}

pub fn network_secret(name: &str, namespace: &str, nmstate: &SecretString) -> Value {
    let data = json!({"nmstate": STANDARD.encode(nmstate.expose_secret())});
    secret(name, namespace, data)
}

pub fn meta_data_secret(name: &str, namespace: &str, text: &SecretString) -> Value {
    secret(
        name,
        namespace,
        json!({"metaData": STANDARD.encode(text.expose_secret())}),
    )
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostSpec {
    pub name: HostName,
    pub namespace: String,
    pub bmc: BmcAddress,
    pub secret: String,
    pub insecure: bool,
    pub boot_mac: Mac,
    pub boot_mode: Option<BootMode>,
    pub root: Option<RootHints>,
    pub network_secret: Option<String>,
    pub architecture: Option<String>,
}

/// A new host. Cleaning is off, since it would erase every disk and not just the root.
pub fn host(spec: &HostSpec) -> Value {
    let mut host = bmc_patch(
        &spec.name,
        &spec.namespace,
        &spec.bmc,
        &spec.secret,
        spec.insecure,
    );
    let fields = &mut host["spec"];
    fields["online"] = json!(true);
    fields["automatedCleaningMode"] = json!("disabled");
    fields["bootMACAddress"] = json!(spec.boot_mac);
    if let Some(mode) = spec.boot_mode {
        fields["bootMode"] = json!(mode);
    }
    if let Some(root) = spec.root.as_ref().filter(|root| !root.is_empty()) {
        fields["rootDeviceHints"] = json!(root);
    }
    if let Some(architecture) = &spec.architecture {
        fields["architecture"] = json!(architecture);
    }
    if let Some(name) = &spec.network_secret {
        fields["preprovisioningNetworkDataName"] = json!(name);
    }
    host
}

/// The host of a server that runs already. It has no BMC yet, so Metal3 leaves it unmanaged.
pub fn running_host(
    name: &HostName,
    namespace: &str,
    boot_mac: Mac,
    boot_mode: Option<BootMode>,
) -> Value {
    let mut spec = json!({"online": true, "externallyProvisioned": true, "automatedCleaningMode": "disabled", "bootMACAddress": boot_mac});
    if let Some(mode) = boot_mode {
        spec["bootMode"] = json!(mode);
    }
    json!({
        "apiVersion": resource(Kind::BareMetalHost).api_version(),
        "kind": "BareMetalHost",
        "metadata": {"name": name, "namespace": namespace},
        "spec": spec,
    })
}
/// A merge patch that gives an existing host its BMC and touches nothing else.
pub fn bmc_patch(
    name: &HostName,
    namespace: &str,
    bmc: &BmcAddress,
    secret: &str,
    insecure: bool,
) -> Value {
    json!({
        "apiVersion": resource(Kind::BareMetalHost).api_version(),
        "kind": "BareMetalHost",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"bmc": {
            "address": bmc,
            "credentialsName": secret,
            "disableCertificateVerification": insecure,
        }},
    })
}
