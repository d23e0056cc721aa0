//! An InfraEnv's discovery image, and the network that a server gets from it
//! (`infraenv_controller.go`).

use super::{
    find,
    kinds::{INFRA_ENV, NMSTATE},
};
use crate::{
    api, delay,
    network::{self, NICS, Uplink},
    object::{Object, condition, now, selects, set_condition},
    server::Server,
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::sync::Arc;

/// On a host or an Agent, it names the InfraEnv.
pub const LABEL: &str = "infraenvs.agent-install.openshift.io";
const FINALIZER: &str = "infraenv.agent-install.openshift.io/ai-deprovision";

pub fn of(lab: Lab, object: &Value) -> Option<Arc<Value>> {
    find(lab, INFRA_ENV, object.namespace(), object.label(LABEL)?)
}

/// The InfraEnv, if a server can boot from it (`preprovisioningimage_controller.go`).
pub fn with_image(lab: Lab, host: &Value) -> Option<Arc<Value>> {
    of(lab, host).filter(|env| env.is("ImageCreated") && !env.deleting())
}

fn configs(lab: Lab, env: &Value) -> Vec<Arc<Value>> {
    let selector = env.at("spec.nmStateConfigLabelSelector");
    let mut all = lab.hub.store.all(NMSTATE);
    all.retain(|config| {
        selector.as_object().is_some_and(|rules| !rules.is_empty())
            && config.namespace() == env.namespace()
            && selects(selector, config)
    });
    all
}

fn fault(lab: Lab, env: &Value) -> Option<String> {
    let secret = env.text("spec.pullSecretRef.name");
    if find(lab, api::SECRET, env.namespace(), secret).is_none() {
        return Some(format!("failed to get pull secret {secret}"));
    }
    configs(lab, env).iter().find_map(|config| {
        let state = ::nmstate::NetworkState::new_from_json(&config.at("spec.config").to_string());
        let error = state.and_then(|state| state.gen_conf()).err()?;
        Some(format!("invalid NMStateConfig {}: {error}", config.name()))
    })
}

pub async fn reconcile(lab: Lab, env: Arc<Value>) -> Result<()> {
    let hub = &lab.hub;
    let held = !env.deleting();
    if hub.finalize(INFRA_ENV, &env, FINALIZER, held).await? || !held {
        return Ok(());
    }
    let mut status = env["status"].clone();
    let created = match fault(lab, &env) {
        Some(why) => {
            let message = format!("Failed to create image: {why}");
            condition("ImageCreated", false, "ImageCreationError", &message)
        }
        None => {
            if !env.is("ImageCreated") {
                delay::play(lab, "discovery-image", env.name(), 500).await;
                let url = format!("https://images.example.test/{}/minimal.iso", env.uid());
                (status["isoDownloadURL"], status["createdTime"]) = (json!(url), json!(now()));
            }
            let message = "Image has been created";
            condition("ImageCreated", true, "ImageCreated", message)
        }
    };
    set_condition(&mut status, created);
    hub.set_status(INFRA_ENV, &env, status).await.map(drop)
}

fn rename(value: &mut Value, names: &[(&str, &str)]) {
    match value {
        Value::String(text) => {
            if let Some((_, real)) = names.iter().find(|(logical, _)| logical == text) {
                *text = (*real).into();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| rename(item, names)),
        Value::Object(fields) => fields.values_mut().for_each(|field| rename(field, names)),
        _ => {}
    }
}

/// The image uses the config that lists one of the server's MACs, and else DHCP. A listed name
/// stands for the NIC with that MAC (`internal/constants/scripts.go`).
pub fn uplink(lab: Lab, env: &Value, server: &Server) -> Option<Uplink> {
    let nic = |entry: &Value| {
        let mut macs = server.board().macs.iter();
        macs.position(|mac| mac.eq_ignore_ascii_case(entry.text("macAddress")))
    };
    let state = configs(lab, env).iter().find_map(|config| {
        let entries = config.items("spec.interfaces").iter();
        let names: Vec<_> = entries
            .filter_map(|entry| Some((entry.text("name"), NICS[nic(entry)?])))
            .collect();
        let mut state = config.at("spec.config").clone();
        rename(&mut state, &names);
        (!names.is_empty()).then_some(state)
    });
    network::activate(lab, server, &state.unwrap_or_default())
}
