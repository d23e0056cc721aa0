//! A host's status or hardware, given in an annotation (baremetal-operator,
//! `baremetalhost_controller.go`: `reconcileHostData` and `updateHardwareDetails`).

use super::ironic;
use crate::{
    api::{self, Api},
    object::{Object, entries, now, unset},
};
use anyhow::Result;
use serde_json::{Value, json};

const STATUS: &str = "baremetalhost.metal3.io/status";
const HARDWARE: &str = "inspect.metal3.io/hardwaredetails";
const FIELDS: [&str; 7] = [
    "systemVendor",
    "firmware",
    "ramMebibytes",
    "nics",
    "storage",
    "cpu",
    "hostname",
];

pub fn skips_inspection(host: &Value) -> bool {
    host.annotation("inspect.metal3.io") == Some("disabled")
        || host.text("spec.inspectionMode") == "disabled"
}

/// What the webhook has against the hardware annotation (`validateHwdDetailsAnnotation`).
pub fn fault(host: &Value) -> Option<String> {
    let text = host.annotation(HARDWARE).filter(|text| !text.is_empty())?;
    if !skips_inspection(host) {
        return Some("when hardware details are provided, inspection must be disabled".into());
    }
    let why = match serde_json::from_str::<Value>(text) {
        Ok(details) => {
            let (key, _) = entries(&details).find(|(key, _)| !FIELDS.contains(&key.as_str()))?;
            format!("json: unknown field {key:?}")
        }
        Err(error) => error.to_string(),
    };
    Some(format!("error decoding the {HARDWARE} annotation: {why}"))
}

/// Copies one annotation into the status and removes it, in any state. Says whether there was one.
pub async fn consume(api: &Api, host: &Value) -> Result<bool> {
    let mut keys = [STATUS, HARDWARE].into_iter();
    let Some((key, text)) = keys.find_map(|key| Some((key, host.annotation(key)?))) else {
        return Ok(false);
    };
    let mut status = match &host["status"] {
        Value::Null => ironic::blank_status(),
        status => status.clone(),
    };
    let changes = match key {
        STATUS if !host.has("status.lastUpdated") => serde_json::from_str(text).unwrap_or_default(),
        HARDWARE if !text.is_empty() && (!status.has("hardware") || skips_inspection(host)) => {
            json!({"hardware": serde_json::from_str::<Value>(text)?})
        }
        _ => Value::Null,
    };
    let mut host = host.clone();
    if changes.is_object() {
        entries(&changes).for_each(|(field, value)| status[field] = value.clone());
        status["lastUpdated"] = json!(now());
        host = api.set_status(api::HOST, &host, status).await?;
    }
    let change = |new: &mut Value| unset(&mut new["metadata"]["annotations"], key);
    api.edit(api::HOST, &host, change).await?;
    Ok(true)
}
