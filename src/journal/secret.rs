//! Credentials as the data of a Secret.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use secrecy::ExposeSecret;
use serde_json::{Map, Value};

use crate::domain::objects::kubernetes::{secret_login, secret_text};
use crate::model::Credentials;

const HOST: &str = "host.";

pub fn write(credentials: &Credentials) -> Map<String, Value> {
    let mut data = Map::new();
    let mut put = |key: String, value: &str| data.insert(key, STANDARD.encode(value).into());
    for (side, login) in [("old", &credentials.old), ("new", &credentials.new)] {
        if let Some(login) = login {
            put(format!("{side}-username"), &login.username);
            put(format!("{side}-password"), login.password.expose_secret());
        }
    }
    if let Some(network) = &credentials.network {
        put("nmstate".into(), network.expose_secret());
    }
    if let Some(meta_data) = &credentials.meta_data {
        put("metaData".into(), meta_data.expose_secret());
    }
    if let Some(token) = &credentials.iso_token {
        put("isoToken".into(), token.expose_secret());
    }
    if let Some(manifests) = &credentials.hub {
        put("hub".into(), manifests.expose_secret());
    }
    for (host, secrets) in &credentials.secrets {
        put(format!("{HOST}{host}"), secrets.expose_secret());
    }
    data
}

pub fn read(raw: &Value) -> Credentials {
    let keys = raw["data"].as_object().into_iter().flat_map(Map::keys);
    let of_host = |key: &String| {
        Some((
            key.strip_prefix(HOST)?.parse().ok()?,
            secret_text(raw, key)?,
        ))
    };
    Credentials {
        old: secret_login(raw, "old-"),
        new: secret_login(raw, "new-"),
        network: secret_text(raw, "nmstate"),
        meta_data: secret_text(raw, "metaData"),
        iso_token: secret_text(raw, "isoToken"),
        hub: secret_text(raw, "hub"),
        secrets: keys.filter_map(of_host).collect(),
    }
}
