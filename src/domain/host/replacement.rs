//! The objects that a replacement creates, each marked as the run's own.

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::manifest::{self, HostSpec};
use crate::domain::objects::HOSTS_NAMESPACE;
use crate::domain::objects::machine_api::consumer_ref;
use crate::model::{
    AMENDMENT_ANNOTATION, Credentials, Group, HostName, Login, Network, New, Plan, RUN_ANNOTATION,
    RunId, Trust, WantedHost,
};

pub fn marked(mut secret: Value, plan: &Plan) -> Value {
    secret["metadata"]["annotations"] =
        json!({RUN_ANNOTATION: plan.run, AMENDMENT_ANNOTATION: plan.amendment.to_string()});
    secret
}

pub fn bmc_secret(plan: &Plan, new: &New, login: &Login) -> Value {
    marked(
        manifest::bmc_secret(&new.bmc_secret, HOSTS_NAMESPACE, login),
        plan,
    )
}

pub fn network_secret(plan: &Plan, new: &New, nmstate: &SecretString) -> Value {
    marked(
        manifest::network_secret(&new.network_secret, HOSTS_NAMESPACE, nmstate),
        plan,
    )
}

pub fn meta_data_secret(plan: &Plan, new: &New, text: &SecretString) -> Option<Value> {
    let name = new.extras.meta_data_secret.as_ref()?;
    Some(marked(
        manifest::meta_data_secret(name, HOSTS_NAMESPACE, text),
        plan,
    ))
}

/// The new host, reserved from its first moment so that no waiting Machine takes it.
pub fn host(new: &New, run: &RunId) -> Value {
    let mut manifest = manifest::host(&HostSpec {
        name: new.host.clone(),
        namespace: HOSTS_NAMESPACE.into(),
        bmc: new.bmc.clone(),
        secret: new.bmc_secret.clone(),
        insecure: new.trust == Trust::Insecure,
        boot_mac: new.boot_mac,
        boot_mode: new.boot_mode,
        root: Some(new.root.clone()),
        architecture: new.extras.architecture.clone(),
        network_secret: matches!(new.network, Network::Data { .. })
            .then(|| new.network_secret.clone()),
    });
    manifest["metadata"]["labels"] = json!(new.host_labels);
    manifest["metadata"]["annotations"] = json!({RUN_ANNOTATION: run});
    if new.extras.disable_power_off {
        manifest["spec"]["disablePowerOff"] = json!(true);
    }
    if let Some(name) = &new.extras.meta_data_secret {
        manifest["spec"]["metaData"] = json!({"name": name, "namespace": HOSTS_NAMESPACE});
    }
    if let Some(name) = &new.reservation {
        manifest["spec"]["consumerRef"] = consumer_ref(name);
    }
    manifest
}

/// The Secrets of a host that `add` creates.
pub fn staged_secrets(credentials: &Credentials, host: &HostName) -> Option<Vec<Value>> {
    serde_json::from_str(credentials.secrets.get(host)?.expose_secret()).ok()
}

fn of_group(group: &Group, credentials: &Credentials) -> Vec<Value> {
    let of_host = |host: &WantedHost| {
        staged_secrets(credentials, &host.name)
            .into_iter()
            .flatten()
            .chain(host.manifest.clone())
    };
    group
        .hosts
        .iter()
        .flat_map(of_host)
        .chain(group.set_manifest.clone())
        .collect()
}

/// Everything that `plan` would create, in order.
pub fn all(plan: &Plan, credentials: &Credentials) -> Vec<Value> {
    let Some(new) = plan.successor() else {
        return plan
            .group()
            .into_iter()
            .flat_map(|group| of_group(group, credentials))
            .collect();
    };
    if !new.is_by_metal3() {
        return [&new.host_manifest, &new.machine_manifest]
            .into_iter()
            .flatten()
            .cloned()
            .collect();
    }
    let login = credentials.new.as_ref().filter(|_| new.spare.is_none());
    [
        login.map(|login| bmc_secret(plan, new, login)),
        credentials
            .network
            .as_ref()
            .map(|nmstate| network_secret(plan, new, nmstate)),
        (credentials.meta_data.as_ref()).and_then(|text| meta_data_secret(plan, new, text)),
        new.host_manifest.clone(),
        new.machine_manifest.clone(),
    ]
    .into_iter()
    .flatten()
    .collect()
}
