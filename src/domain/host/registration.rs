//! What decides how Metal3 treats a host once it has a BMC, and whether it accepted a login.

use crate::domain::objects::kubernetes::{secret_login, secret_text};
use crate::domain::objects::metal3::{self, ROTATING};
use crate::domain::objects::patch::Patch;
use crate::domain::objects::{Parsed, Raw};
use crate::model::{Host, Login, Meta};
use secrecy::SecretString;
use serde_json::{Value, json};

/// One version of a Secret, as a host's status names it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SecretVersion {
    pub name: String,
    pub version: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Registration {
    pub host: Host,
    pub online: bool,
    /// Its node is one of two with fencing. The host itself does not say so.
    pub is_in_pair: bool,
    /// An annotation that asks for a reboot, or for the server to be held off.
    pub reboot: Option<String>,
    pub accepted: SecretVersion,
    pub tried: SecretVersion,

    /// Whether the last error was about reaching the BMC.
    pub rejected: bool,
}

pub fn registration(raw: &Value) -> Parsed<Registration> {
    let host = metal3::host(raw)?;
    let version = |record: &Value| SecretVersion {
        name: record.text("/credentials/name").into(),
        version: record.text("/credentialsVersion").into(),
    };
    let mut annotations = host.meta.annotations.keys();
    Ok(Registration {
        online: raw.flag("/spec/online"),
        is_in_pair: false,
        reboot: annotations
            .find(|key| key.split('/').next() == Some("reboot.metal3.io"))
            .cloned(),
        accepted: version(raw.at("/status/goodCredentials")),
        tried: version(raw.at("/status/triedCredentials")),

        rejected: raw
            .text("/status/errorType")
            .ends_with("registration error"),
        host,
    })
}

pub fn secret_version(raw: &Value) -> SecretVersion {
    SecretVersion {
        name: raw.text("/metadata/name").into(),
        version: raw.text("/metadata/resourceVersion").into(),
    }
}

/// A Secret beside the hosts, with its login if it holds one.
#[derive(Clone, Debug, Default)]
pub struct StoredLogin {
    pub meta: Meta,
    pub version: SecretVersion,
    pub login: Option<Login>,
    /// Whether it is empty or has a login's keys, so that writing one harms nothing else.
    pub is_for_login: bool,
    pub immutable: bool,
    pub is_on_hub: bool,
    pub nmstate: Option<SecretString>,
}

pub fn stored_login(raw: &Value) -> StoredLogin {
    let data = raw.at("/data");
    StoredLogin {
        meta: raw.meta(),
        version: secret_version(raw),
        login: secret_login(raw, ""),
        immutable: raw.flag("/immutable"),
        is_on_hub: false,
        nmstate: secret_text(raw, "nmstate"),
        is_for_login: data.is_null()
            || ["username", "password"]
                .iter()
                .any(|key| data.get(key).is_some()),
    }
}

pub fn detach_for_rotation(raw: &Value) -> Patch {
    let annotations = raw.meta().annotations;
    match annotations.contains_key(metal3::DETACHED) && !annotations.contains_key(ROTATING) {
        true => Err("someone else has detached it".into()),
        false => Ok(json!({"metadata": {"annotations": {metal3::DETACHED: "", ROTATING: "true"}}})),
    }
}

/// The Secret in which a rotation keeps the new password until the host's own Secret has it.
pub fn next_password_secret(host: &str) -> String {
    format!("{host}-bmc-next-password")
}

/// Attaching a host that is being deleted would erase its disks.
pub fn attach_after_rotation(raw: &Value) -> Patch {
    let meta = raw.meta();
    Ok(
        match meta.annotations.contains_key(ROTATING) && !meta.deleting {
            true => json!({"metadata": {"annotations": {metal3::DETACHED: null, ROTATING: null}}}),
            false => json!({}),
        },
    )
}
