//! From a resource's spec, and the Secrets that it may use, to the engine's request.
//!
//! The author of a resource may be unable to read any Secret. So a Secret has to offer itself by
//! its type, which cannot be changed, and a login has to name the one BMC that it is for.

use std::str::FromStr;

use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::resource::{self, Replacement, SecretRef, Spec};
use crate::adapter::Cluster;
use crate::model::{
    BmcAddress, Code, DrainOptions, Finding, HostName, Kind, NodeName, Redeploy, Request, Server,
    Unknown, Waivers, check_name, parse_label,
};
use crate::platform::Raw;
use crate::platform::kubernetes::{secret_login, secret_text};

const LOGIN_TYPE: &str = "replace-node.dev/bmc-login";
const NETWORK_TYPE: &str = "replace-node.dev/network-data";
/// No host can have this name, so it is never taken for a spare.
const UNNAMED: &str = "(spec.bmcAddress)";

pub fn invalid(field: &str, why: impl std::fmt::Display) -> Finding {
    Finding::blocker(
        Code::RequestInvalid,
        format!("spec.{field}: {why}."),
        "Correct the Secret, or create another NodeReplacement.",
    )
}

fn parsed<T: FromStr<Err = String>>(
    field: &str,
    text: &Option<String>,
) -> Result<Option<T>, Finding> {
    let parsed = text.as_deref().map(str::parse).transpose();
    parsed.map_err(|why| invalid(field, why))
}

/// The referenced Secrets. One that does not exist is null.
#[derive(Default)]
pub struct Secrets {
    login: Value,
    old_login: Value,
    pub network: Value,
}

impl Secrets {
    pub async fn read(cluster: &Cluster, resource: &Replacement) -> Result<Self, Finding> {
        let read = async |reference: &Option<SecretRef>| {
            let Some(SecretRef { name }) =
                reference.as_ref().filter(|r| check_name(&r.name).is_ok())
            else {
                return Ok(Value::Null);
            };
            let found = cluster.get(Kind::Secret, &resource.meta.namespace, name);
            let found = found.await.map_err(|error| Unknown(error.to_string()));
            found.map(Option::unwrap_or_default)
        };
        Ok(Self {
            login: read(&resource.spec.bmc_secret_ref).await?,
            old_login: read(&resource.spec.old_bmc_secret_ref).await?,
            network: read(&resource.spec.network_data_secret_ref).await?,
        })
    }
}

/// The same words for a Secret that is missing and one that is not on offer.
fn offered(field: &str, secret: &Value, kind: &str) -> Result<(), Finding> {
    if secret.text("/type") == kind {
        return Ok(());
    }
    let why = format!("it must name a Secret of type {kind} in this namespace");
    Err(invalid(field, why))
}

/// A login as an inventory row. The planner sends a row's login, and applies its waiver of the
/// certificate check, to that row's address alone, and prefers them to a host's stored ones.
fn row(
    name: HostName,
    address: &BmcAddress,
    field: &str,
    secret: &Value,
) -> Result<Server, Finding> {
    offered(field, secret, LOGIN_TYPE)?;
    let text = |key| secret_text(secret, key).map(|text| text.expose_secret().trim().to_string());
    let own = text("address").and_then(|text| text.parse::<BmcAddress>().ok());
    if own.is_none_or(|own| own.endpoint() != address.endpoint()) {
        let why = format!("its key `address` does not name {}", address.authority());
        return Err(invalid(field, why));
    }
    if address.is_cleartext() {
        return Err(invalid(field, "a login is not sent over plain HTTP"));
    }
    let login = secret_login(secret, "");
    let login = login.ok_or_else(|| invalid(field, "it needs `username` and `password`"))?;
    Ok(Server {
        login: Some(login),
        insecure: text("insecure").map(|text| text == "true"),
        ..Server::new(name, address.clone())
    })
}

fn nmstate(secret: &Value) -> Result<SecretString, Finding> {
    const FIELD: &str = "networkDataSecretRef";
    offered(FIELD, secret, NETWORK_TYPE)?;
    let fit = |text: &SecretString| {
        let parsed = serde_saphyr::from_str::<Value>(text.expose_secret());
        parsed.is_ok_and(|nmstate| nmstate["interfaces"].is_array())
    };
    let text = secret_text(secret, "nmstate").filter(fit);
    text.ok_or_else(|| {
        invalid(
            FIELD,
            "its key `nmstate` is not YAML with a list of interfaces",
        )
    })
}

pub fn request(spec: &Spec, node: &NodeName, secrets: &Secrets) -> Result<Request, Finding> {
    let drain = spec.drain.clone().unwrap_or_default();
    let labels = (spec.labels.iter()).map(|(key, value)| parse_label(&format!("{key}={value}")));
    let taints = spec.taints.iter().map(|taint| taint.parse());
    let network = spec.network_data_secret_ref.as_ref();
    let mut request = Request {
        node: node.clone(),
        with: parsed::<HostName>("with", &spec.with)?.filter(|h| h.as_str() != node.as_str()),
        new_name: parsed("newName", &spec.new_name)?,
        bmc_address: parsed("bmcAddress", &spec.bmc_address)?,
        old_bmc_address: parsed("oldBmcAddress", &spec.old_bmc_address)?,
        allow_ipmi: spec.allow_ipmi,
        boot_mac: parsed("bootMac", &spec.boot_mac)?,
        trust_boot_mac: spec.trust_boot_mac,
        boot_mode: parsed("bootMode", &spec.boot_mode)?,
        root: parsed("rootDevice", &spec.root_device)?,
        network_data: network.map(|_| nmstate(&secrets.network)).transpose()?,
        dhcp: spec.dhcp,
        assume_off: spec.assume_off,
        waivers: Waivers {
            accept_data_loss: spec.accept_data_loss,
            allow_power_off: spec.allow_power_off,
            ignore_remediation: spec.ignore_remediation,
            trust_name: spec.trust_name,
            ..Waivers::default()
        },
        redeploy: match spec.redeploy {
            None | Some(resource::Redeploy::Always) => Redeploy::Always,
            Some(resource::Redeploy::IfNeeded) => Redeploy::IfNeeded,
        },
        drain: DrainOptions {
            force: drain.force,
            delete_emptydir_data: drain.delete_emptydir_data,
            grace_period: drain.grace_period,
            skip_wait_for_delete_timeout: drain.skip_wait_for_delete_timeout,
        },
        labels: (labels.collect::<Result<_, _>>()).map_err(|why| invalid("labels", why))?,
        taints: (taints.collect::<Result<_, String>>()).map_err(|why| invalid("taints", why))?,
        drop_labels: spec.drop_labels.clone(),
        ..Request::default()
    };
    if let Some(address) = &request.old_bmc_address {
        let name = HostName::trusted(node.as_str());
        let old = row(name, address, "oldBmcSecretRef", &secrets.old_login)?;
        request.inventory.push(old);
    }
    if let Some(address) = &request.bmc_address {
        if request.with.is_none() {
            request.new_name.get_or_insert_with(|| node.clone());
        }
        let name = request.with.get_or_insert(HostName::trusted(UNNAMED));
        let new = row(name.clone(), address, "bmcSecretRef", &secrets.login)?;
        request.inventory.push(new);
    }
    Ok(request)
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use serde_json::json;

    use super::*;

    fn ask(address: &str, kind: &str) -> Result<Request, Finding> {
        let data = [
            ("address", "bmc.test:8443"),
            ("username", "u"),
            ("password", "p"),
            ("insecure", "true"),
        ];
        let data: Value = data
            .map(|(key, text)| (key, STANDARD.encode(text)))
            .into_iter()
            .collect();
        let secrets = Secrets {
            login: json!({"type": kind, "data": data}),
            ..Secrets::default()
        };
        let spec = Spec {
            bmc_address: Some(address.into()),
            ..Spec::default()
        };
        request(&spec, &NodeName::trusted("old"), &secrets)
    }

    #[test]
    fn a_login_and_its_waiver_hold_for_their_own_bmc_alone() {
        let request = ask("redfish://bmc.test:8443/redfish/v1/Systems/1", LOGIN_TYPE).unwrap();
        assert!(request.login.is_none() && request.trust.is_none());
        assert_eq!(request.inventory[0].insecure, Some(true));
        assert_eq!(request.new_name.unwrap().as_str(), "old");
    }

    #[test]
    fn a_login_is_refused_for_any_other_address_or_type() {
        for (address, kind) in [
            ("other.test:8443", LOGIN_TYPE),
            ("bmc.test:8444", LOGIN_TYPE),
            (
                "redfish+http://bmc.test:8443/redfish/v1/Systems/1",
                LOGIN_TYPE,
            ),
            ("bmc.test:8443", "Opaque"),
        ] {
            let code = ask(address, kind).err().map(|finding| finding.code);
            assert_eq!(code, Some(Code::RequestInvalid), "{address} {kind}");
        }
    }
}
