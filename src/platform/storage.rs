//! Node-local volumes, and the forced wipes of LVMS and the Local Storage Operator.

use serde_json::{Value, json};

use super::json::{Parsed, Raw};
use crate::model::{DiskSelector, ForcedWipe, Kind, LocalVolume, Selector};

const FORCE_WIPE: &str = "forceWipeDevicesAndDestroyAllData";

/// `None` for a volume that is tied to no node.
pub fn local_volume(raw: &Value) -> Option<LocalVolume> {
    let by_host = |key: &str| key == "kubernetes.io/hostname" || key.ends_with("/node");
    let nodes: Vec<_> = (raw
        .items("/spec/nodeAffinity/required/nodeSelectorTerms")
        .iter())
    .flat_map(|term| term.items("/matchExpressions"))
    .filter(|rule| by_host(rule.text("/key")) && rule["operator"] == "In")
    .flat_map(|rule| rule.items("/values"))
    .map(|name| name.text("").to_string())
    .collect();
    let (meta, claim) = (raw.meta(), raw.at("/spec/claimRef"));
    (!nodes.is_empty()).then(|| LocalVolume {
        claim: (claim.some_text("/name"))
            .map(|name| format!("{}/{name}", claim.text("/namespace"))),
        nodes,
        class: raw.text("/spec/storageClassName").into(),
        lvms: raw.text("/spec/csi/driver").starts_with("topolvm."),
        device_id: meta
            .annotation("storage.openshift.com/device-id")
            .map(String::from),
        path: raw.some_text("/spec/local/path"),

        uid: meta.uid,
        name: meta.name,
    })
}

/// A term's `matchFields` are left out, so it may select more nodes than it really does.
fn node_terms(holder: &Value) -> Parsed<Vec<Selector>> {
    holder.typed("/nodeSelector/nodeSelectorTerms")
}

pub fn lvms_wipes(raw: &Value) -> Parsed<Vec<ForcedWipe>> {
    let wipe = |class: &Value| {
        Ok(ForcedWipe {
            owner: format!("LVMCluster {}", raw.text("/metadata/name")),
            lvms: true,
            class: format!("lvms-{}", class.text("/name")),
            nodes: node_terms(class)?,
        })
    };
    let classes = raw.items("/spec/storage/deviceClasses").iter();
    classes
        .filter(|class| class["deviceSelector"][FORCE_WIPE] == true)
        .map(wipe)
        .collect()
}

pub fn local_storage_wipes(raw: &Value) -> Parsed<Vec<ForcedWipe>> {
    let wipe = |devices: &Value| {
        Ok(ForcedWipe {
            owner: format!("LocalVolume {}", raw.text("/metadata/name")),
            lvms: false,
            class: devices.text("/storageClassName").into(),
            nodes: node_terms(&raw["spec"])?,
        })
    };
    let groups = raw.items("/spec/storageClassDevices").iter();
    groups
        .filter(|devices| devices[FORCE_WIPE] == true)
        .map(wipe)
        .collect()
}

pub const HOSTNAME: &str = "kubernetes.io/hostname";
/// Only the diskmaker of the volume's own node lifts it.
const LINK_FINALIZER: &str = "storage.openshift.com/lso-symlink-deleter";

fn by_hostname(rule: &Value) -> bool {
    rule["key"] == HOSTNAME && rule["operator"] == "In"
}

pub fn disk_selector(kind: Kind, raw: &Value) -> DiskSelector {
    let rules = raw
        .items("/spec/nodeSelector/nodeSelectorTerms")
        .iter()
        .flat_map(|term| term.items("/matchExpressions"));
    let hostnames = rules
        .filter(|rule| by_hostname(rule))
        .flat_map(|rule| rule.items("/values"));
    DiskSelector {
        target: raw.meta().target(kind),
        hostnames: hostnames.map(|name| name.text("").into()).collect(),
    }
}

pub fn swap_hostname(raw: &Value, old: &str, new: &str) -> Value {
    let mut terms = raw.items("/spec/nodeSelector/nodeSelectorTerms").to_vec();
    let rules = terms
        .iter_mut()
        .filter_map(|term| term.get_mut("matchExpressions")?.as_array_mut())
        .flatten();
    for values in rules
        .filter(|rule| by_hostname(rule))
        .filter_map(|rule| rule.get_mut("values")?.as_array_mut())
    {
        if values.iter().any(|name| name == old) {
            values.retain(|name| name != old && name != new);
            values.push(new.into());
        }
    }
    json!({"spec": {"nodeSelector": {"nodeSelectorTerms": terms}}})
}

pub fn without_link_finalizer(raw: &Value) -> Value {
    let mut finalizers = raw.meta().finalizers;
    finalizers.retain(|name| name != LINK_FINALIZER);
    json!({"metadata": {"finalizers": finalizers}})
}
