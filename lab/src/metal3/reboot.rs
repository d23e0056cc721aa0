//! The `reboot.metal3.io` annotations (baremetal-operator, `baremetalhost_controller.go`).

use crate::{
    capi,
    object::{Object, entries},
    world::Lab,
};
use serde_json::Value;

/// This one asks for a single reboot. One with a suffix holds the power off.
pub const ONCE: &str = "reboot.metal3.io";

fn is_one(key: &str) -> bool {
    key.split('/').next() == Some(ONCE)
}

fn values(host: &Value) -> impl Iterator<Item = &str> {
    let all = entries(host.at("metadata.annotations")).filter(|(key, _)| is_one(key));
    all.filter_map(|(_, value)| value.as_str())
}

/// `hasRebootAnnotation`: whether the host is to be off, and if so whether by force. Only one
/// with `force` counts while the host is not provisioned.
pub fn request(host: &Value) -> Option<bool> {
    let provisioned = host
        .text("status.provisioning.state")
        .ends_with("provisioned");
    values(host)
        .map(|text| serde_json::from_str::<Value>(text).unwrap_or_default())
        .filter(|arguments| provisioned || arguments.flag("force"))
        .map(|arguments| arguments["mode"] == "hard")
        .max()
}

/// `clearRebootAnnotations`. From 0.14, which is played with `v1beta2`, those with a suffix stay.
pub fn clear(lab: Lab, host: &mut Value) {
    let keeps = !lab.is_openshift() && !capi::is_v1beta1(lab);
    let annotations = host.pointer_mut("/metadata/annotations");
    if let Some(all) = annotations.and_then(Value::as_object_mut) {
        all.retain(|key, _| !is_one(key) || (keeps && key != ONCE));
    }
}

/// What the webhook has against one (`validateRebootAnnotation`).
pub fn fault(host: &Value) -> Option<String> {
    values(host)
        .filter(|text| !text.is_empty())
        .find_map(|text| match serde_json::from_str::<Value>(text) {
            Err(error) => Some(format!(
                "failed to unmarshal the data from the {ONCE} annotation: {error}"
            )),
            Ok(arguments) => (!matches!(arguments.text("mode"), "" | "hard" | "soft")).then(|| {
                format!(
                    "invalid mode in the {ONCE} annotation, allowed are \"hard\", \"soft\" or \"\""
                )
            }),
        })
}
