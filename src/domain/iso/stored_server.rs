//! The Secret in which a cluster with no Metal3 keeps what a reinstall of one node needs.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use crate::domain::objects::kubernetes::{secret_login, secret_text};
use crate::domain::objects::{HOSTS_NAMESPACE, Raw};
use crate::model::Disk;
use crate::model::{
    Action, Credentials, Decision, Done, Facts, HostName, Network, New, Secret, Server, Situation,
    Trust, act, named,
};

const PREFIX: &str = "replace-node-server-";
pub const TYPE: &str = "replace-node.dev/server";

pub fn secret_name(node: &str) -> String {
    format!("{PREFIX}{node}")
}

pub fn find<'a>(facts: &'a Facts, node: &str) -> Option<&'a Secret> {
    named(facts.host_secrets.all().ok()?, &secret_name(node))
}

/// Whether `onboard` has stored any server of this cluster.
pub fn are_in_use(facts: &Facts) -> bool {
    facts
        .host_secrets
        .all()
        .unwrap_or_default()
        .iter()
        .any(|secret| secret.meta.name.starts_with(PREFIX))
}

pub fn secret(server: &Server) -> Value {
    let login = server.login.as_ref();
    let values = [
        ("address", Some(server.bmc.to_string())),
        ("username", login.map(|own| own.username.clone())),
        (
            "password",
            login.map(|own| own.password.expose_secret().into()),
        ),
        ("insecure", server.insecure.map(|own| own.to_string())),
        ("bootMACAddress", server.boot_mac.map(|own| own.to_string())),
        ("bootMode", server.boot_mode.map(|own| own.to_string())),
        (
            "rootDeviceHints",
            server.root.as_ref().map(|own| json!(own).to_string()),
        ),
        (
            "nmstate",
            server
                .network_data
                .as_ref()
                .map(|own| own.expose_secret().into()),
        ),
        ("dhcp", server.is_on_dhcp.then(|| "true".into())),
    ];
    let data = values
        .into_iter()
        .filter_map(|(key, value)| Some((key, STANDARD.encode(value?))));
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": secret_name(server.name.as_str()), "namespace": HOSTS_NAMESPACE},
        "type": TYPE,
        "data": Value::from_iter(data),
    })
}

/// The Secret as a row of an inventory. `None` for any other Secret.
pub fn row(raw: &Value) -> Option<Server> {
    let name = raw.text("/metadata/name");
    let node = name.strip_prefix(PREFIX).filter(|_| raw["type"] == TYPE)?;
    let text =
        |key| secret_text(raw, key).map(|own: SecretString| own.expose_secret().trim().to_string());
    Some(Server {
        login: secret_login(raw, ""),
        insecure: text("insecure").map(|own| own == "true"),
        boot_mac: text("bootMACAddress").and_then(|own| own.parse().ok()),
        boot_mode: text("bootMode").and_then(|own| own.parse().ok()),
        root: text("rootDeviceHints").and_then(|own| serde_json::from_str(&own).ok()),
        network_data: secret_text(raw, "nmstate"),
        is_on_dhcp: text("dhcp").is_some_and(|own| own == "true"),
        place: format!("Secret {name}"),
        ..Server::new(HostName::trusted(node), text("address")?.parse().ok()?)
    })
}

/// The server that a run has installed on `disk`.
pub fn of_new(new: &New, credentials: &Credentials, disk: Option<&Disk>) -> Server {
    let steadier = disk
        .filter(|_| new.root.has_kernel_name())
        .and_then(|disk| disk.stable_hint(std::slice::from_ref(disk)));
    Server {
        login: credentials.new.clone(),
        insecure: Some(new.trust == Trust::Insecure),
        boot_mac: Some(new.boot_mac),
        boot_mode: new.boot_mode,
        root: steadier.or(Some(new.root.clone())),
        network_data: credentials.network.clone(),
        is_on_dhcp: new.network == Network::Dhcp,
        ..Server::new(HostName::trusted(new.name.as_str()), new.bmc.clone())
    }
}

pub fn store(s: Situation) -> Decision {
    match (s.journal.done.contains(&Done::ServerStored), s.plan().iso()) {
        (false, _) => act(Action::StoreServer),
        (true, Some(_)) => Ok(format!(
            "Secret {} has them",
            secret_name(s.new_name()?.as_str())
        )),
        (true, None) => Ok("the old server's Secret is deleted".into()),
    }
}
