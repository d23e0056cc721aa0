//! The Secrets that a request may use.
//!
//! Its author may be unable to read any Secret. So a Secret has to offer itself by its type, which
//! cannot be changed, and a login has to name the one BMC that it is for.

use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use crate::domain::network::network_data;
use crate::domain::objects::Raw;
use crate::domain::objects::kubernetes::{secret_login, secret_text};
use crate::model::{BmcAddress, HostName, Server};

pub const LOGIN_TYPE: &str = "replace-node.dev/bmc-login";
const NETWORK_TYPE: &str = "replace-node.dev/network-data";

/// The same words for a Secret that is missing and one that is not on offer.
fn offered(secret: &Value, kind: &str) -> Result<(), String> {
    match secret.text("/type") == kind {
        true => Ok(()),
        false => Err(format!(
            "it must name a Secret of type {kind} in this namespace"
        )),
    }
}

/// A login as an inventory row. The planner sends a row's login, and applies its waiver of the
/// certificate check, to that row's address alone, and prefers them to a host's stored ones.
pub fn row(name: HostName, address: &BmcAddress, secret: &Value) -> Result<Server, String> {
    offered(secret, LOGIN_TYPE)?;
    let text = |key| secret_text(secret, key).map(|text| text.expose_secret().trim().to_string());
    let own = text("address").and_then(|text| text.parse::<BmcAddress>().ok());
    if own.is_none_or(|own| own.endpoint() != address.endpoint()) {
        return Err(format!(
            "its key `address` does not name {}",
            address.authority()
        ));
    }
    if address.is_cleartext() {
        return Err("a login is not sent over plain HTTP".into());
    }
    Ok(Server {
        login: Some(secret_login(secret, "").ok_or("it needs `username` and `password`")?),
        insecure: text("insecure").map(|text| text == "true"),
        ..Server::new(name, address.clone())
    })
}

pub fn network_data(secret: &Value) -> Result<SecretString, String> {
    offered(secret, NETWORK_TYPE)?;
    let text = secret_text(secret, "nmstate");
    let text = text.ok_or("it has no key `nmstate`")?;
    network_data::check(text.expose_secret())
        .map_err(|rejection| format!("its key `nmstate` cannot be used: {}", rejection.why))?;
    Ok(text)
}
