//! The Provisioning resource, which has OpenShift run Metal3.

use serde_json::{Value, json};

use super::json::Raw;
use super::kind::resource;
use crate::model::{Kind, Version};

pub const NAME: &str = "provisioning-configuration";
pub const PAUSED: &str = "provisioning.metal3.io/paused";
/// Selects the Deployments that the bare-metal operator makes for it.
pub const DEPLOYMENTS: &str = "k8s-app=metal3";

/// With no provisioning network, Metal3 runs no DHCP server and boots servers from virtual media.
pub fn manifest() -> Value {
    json!({
        "apiVersion": resource(Kind::Provisioning).api_version(),
        "kind": "Provisioning",
        "metadata": {"name": NAME},
        "spec": {"provisioningNetwork": "Disabled"},
    })
}

/// The capabilities that Metal3 needs and a ClusterVersion lacks. Old releases list none.
pub fn missing_capabilities(version: &Value, release: Version) -> Vec<String> {
    let lists = |key: &str, name: &str| {
        version
            .items(&format!("/status/capabilities/{key}"))
            .iter()
            .any(|own| own == name)
    };
    // From 4.17 the bare-metal operator runs without the Machine CRD.
    let machines = (release < Version(4, 17)).then_some("MachineAPI");
    ["baremetal"]
        .into_iter()
        .chain(machines)
        .filter(|name| lists("knownCapabilities", name) && !lists("enabledCapabilities", name))
        .map(String::from)
        .collect()
}

/// What Metal3 is still waiting for. Its ClusterOperator is Available even with no Provisioning.
pub fn not_running(provisioning: &Value, deployments: &[Value]) -> Option<String> {
    if provisioning.meta().annotations.contains_key(PAUSED) {
        return Some(format!("the Provisioning has the annotation {PAUSED}"));
    }
    if provisioning.at("/status/observedGeneration") != provisioning.at("/metadata/generation") {
        return Some("the bare-metal operator has not acted on the Provisioning".into());
    }
    let name = |raw: &Value| raw.text("/metadata/name").to_string();
    let is_down = |raw: &&Value| raw.at("/status/availableReplicas").as_u64().unwrap_or(0) == 0;
    let absent = deployments
        .iter()
        .all(|raw| name(raw) != "metal3")
        .then(|| "metal3".into());
    absent
        .or(deployments.iter().find(is_down).map(name))
        .map(|name| format!("Deployment {name} is not available"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_capability_that_the_release_knows_can_be_missing() {
        let missing = |known: &[&str], enabled: &[&str]| {
            missing_capabilities(
                &json!({"status": {"capabilities": {"knownCapabilities": known, "enabledCapabilities": enabled}}}),
                Version(4, 16),
            )
        };
        assert_eq!(
            missing(&["baremetal", "MachineAPI"], &["baremetal"]),
            ["MachineAPI"]
        );
        assert_eq!(missing(&["baremetal"], &[]), ["baremetal"]);
        assert!(
            missing(&["baremetal"], &["baremetal"]).is_empty()
                && missing_capabilities(&json!({}), Version(4, 10)).is_empty()
        );
        let trimmed = json!({"status": {"capabilities": {"knownCapabilities": ["baremetal", "MachineAPI"], "enabledCapabilities": ["baremetal"]}}});
        assert!(missing_capabilities(&trimmed, Version(4, 17)).is_empty());
    }

    #[test]
    fn metal3_runs_once_the_operator_has_acted_and_every_deployment_is_available() {
        let seen = json!({"metadata": {"generation": 1}, "status": {"observedGeneration": 1}});
        let deployment = |name: &str, available: u32| json!({"metadata": {"name": name}, "status": {"availableReplicas": available}});
        let up = [deployment("metal3", 1)];
        assert_eq!(not_running(&seen, &up), None);
        assert!(not_running(&json!({"metadata": {"generation": 1}}), &up).is_some());
        assert!(not_running(&seen, &[]).is_some());
        let starting = [
            deployment("metal3", 1),
            deployment("metal3-baremetal-operator", 0),
        ];
        assert!(
            not_running(&seen, &starting)
                .unwrap()
                .contains("metal3-baremetal-operator")
        );
    }
}
