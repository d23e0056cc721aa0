//! KubeVirt's running machines, and what an eviction does to each.

use serde_json::Value;

use crate::domain::objects::Raw;
use crate::model::{Kind, OnEviction, Placement, Pod, VirtualMachine};

pub fn is_launcher(pod: &Pod) -> bool {
    pod.meta
        .labels
        .get("kubevirt.io")
        .is_some_and(|role| role == "virt-launcher")
}

/// It holds a machine's hot-plugged disks on the node, and the machine's launcher owns it.
pub fn is_hotplug(pod: &Pod) -> bool {
    pod.meta
        .labels
        .get("kubevirt.io")
        .is_some_and(|role| role == "hotplug-disk")
}

pub fn default_strategy(kubevirt: &Value) -> String {
    kubevirt.text("/spec/configuration/evictionStrategy").into()
}

/// `None` for one that is not running.
pub fn virtual_machine(raw: &Value, default_strategy: &str) -> Option<VirtualMachine> {
    let node = raw
        .some_text("/status/nodeName")
        .filter(|_| !matches!(raw.text("/status/phase"), "Succeeded" | "Failed"))?;
    let strategy = raw
        .some_text("/spec/evictionStrategy")
        .unwrap_or(default_strategy.into());
    let on_eviction = match (strategy.as_str(), raw.is("LiveMigratable")) {
        ("External", _) => OnEviction::External,
        ("LiveMigrate" | "LiveMigrateIfPossible", true) => OnEviction::Migrates,
        ("LiveMigrate", false) => OnEviction::Blocks,
        _ => OnEviction::ShutsDown,
    };
    let migration = raw.at("/status/migrationState");
    Some(VirtualMachine {
        target: raw.meta().target(Kind::VirtualMachineInstance),
        leaving: raw.text("/status/evacuationNodeName") == node,
        destination: migration
            .some_text("/targetNode")
            .filter(|_| !migration.flag("/completed")),
        node, on_eviction,
placement: Placement {
  labels: raw.strings("/spec/nodeSelector"),
  terms: raw.typed("/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms").unwrap_or_default(),
  tolerated: raw.items("/spec/tolerations").iter().map(|own| own.text("/key").into()).collect(),
},
    })
}
