//! Objects that select a node by its name, and so miss a node that comes back under another.

use serde_json::Value;

use crate::domain::objects::Raw;
use crate::domain::objects::kubernetes::HOSTNAME;
use crate::model::Kind::{self, *};

/// The kinds that bare-metal sites tie to single nodes.
pub const KINDS: [Kind; 18] = [
    BgpAdvertisement,
    BgpPeer,
    CronJob,
    DaemonSet,
    Deployment,
    IngressController,
    L2Advertisement,
    LocalVolume,
    LocalVolumeSet,
    LvmCluster,
    MachineConfigPool,
    NodeNetworkConfigurationPolicy,
    PerformanceProfile,
    PtpConfig,
    SriovNetworkNodePolicy,
    StatefulSet,
    Tuned,
    VirtualMachine,
];

/// Whether `value` has a node selector, an affinity rule, a `nodeName` or a Tuned match for one of `names`.
fn selects(value: &Value, names: &[&str]) -> bool {
    let is_named = |value: &Value| value.as_str().is_some_and(|own| names.contains(&own));
    let is_rule = [HOSTNAME, "metadata.name"].contains(&value.text("/key"))
        && value.items("/values").iter().any(is_named);
    let is_match = value["label"] == HOSTNAME && is_named(&value["value"]);
    is_rule
        || is_match
        || [HOSTNAME, "nodeName"]
            .iter()
            .any(|key| is_named(&value[key]))
        || match value {
            Value::Array(items) => items.iter().any(|item| selects(item, names)),
            Value::Object(fields) => fields.values().any(|field| selects(field, names)),
            _ => false,
        }
}

/// The object in words, if it selects one of `names`. Rook moves its own daemons.
pub fn by_name(kind: Kind, raw: &Value, names: &[&str]) -> Option<String> {
    let is_rooks = raw.text("/metadata/labels/app").starts_with("rook-ceph-");
    let path = [raw.text("/metadata/namespace"), raw.text("/metadata/name")].join("/");
    (!is_rooks && selects(&raw["spec"], names))
        .then(|| format!("{kind} {}", path.trim_start_matches('/')))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_way_to_select_a_node_by_name_is_found() {
        let rule = |key| json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": ["w2", "w1"]}]}]});
        for (spec, found) in [
            (
                json!({"template": {"spec": {"nodeSelector": {HOSTNAME: "w1"}}}}),
                true,
            ),
            (json!({"template": {"spec": {"nodeName": "w1"}}}), true),
            (json!({"nodeSelector": rule(HOSTNAME)}), true),
            (
                json!({"recommend": [{"match": [{"label": HOSTNAME, "value": "w1"}]}]}),
                true,
            ),
            (json!({"nodeSelector": rule("example.test/rack")}), false),
            (
                json!({"nodeSelector": {HOSTNAME: "w10"}, "env": [{"value": "w1"}]}),
                false,
            ),
        ] {
            let raw = json!({"metadata": {"namespace": "shop", "name": "db"}, "spec": spec});
            assert_eq!(
                by_name(Deployment, &raw, &["w1"]).as_deref(),
                found.then_some("Deployment shop/db"),
                "{raw}"
            );
        }
    }
}
