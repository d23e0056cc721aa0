//! What a KubeadmControlPlane says of its rollout, its etcd and the files that it writes.

use serde_json::Value;

use crate::domain::objects::Raw;

const CONFIGURATION: &str = "/spec/kubeadmConfigSpec/clusterConfiguration";
const FILES: &str = "/spec/kubeadmConfigSpec/files";

/// Why it is replacing its Machines, or is about to.
pub(super) fn rollout(cluster: &Value, raw: &Value) -> Option<String> {
    let wanted = cluster
        .some_text("/spec/topology/version")
        .or(raw.some_text("/spec/version"))?;
    if let Some(has) = raw
        .some_text("/status/version")
        .filter(|has| *has != wanted)
    {
        return Some(format!("it is being upgraded from {has} to {wanted}"));
    }
    let count = |key: &str| raw["status"][key].as_u64();
    // v1beta2's name for the field, then v1beta1's.
    let (current, all) = (
        count("upToDateReplicas").or(count("updatedReplicas"))?,
        count("replicas")?,
    );
    (current < all).then(|| "it is in the middle of a rollout".into())
}

pub fn has_external_etcd(raw: &Value) -> bool {
    !raw.at(CONFIGURATION)
        .items("/etcd/external/endpoints")
        .is_empty()
}

/// The file with the API server's encryption keys, if that does not come from this object.
pub(super) fn unsaved_keys(raw: &Value) -> Option<String> {
    const FLAG: &str = "encryption-provider-config";
    // v1beta1 has a map of arguments, and v1beta2 a list.
    let arguments = raw.at(CONFIGURATION).at("/apiServer/extraArgs");
    let listed = || {
        arguments
            .items("")
            .iter()
            .find(|own| own["name"] == FLAG)?
            .some_text("/value")
    };
    let path = arguments[FLAG].some_text("").or_else(listed)?;
    // The path is the container's, whose volume may come from another folder of the node.
    let name = |path: &str| path.rsplit('/').next().map(String::from);
    let is_written = raw
        .items(FILES)
        .iter()
        .any(|file| name(file.text("/path")) == name(&path));
    (!is_written).then_some(path)
}

/// The Secrets from which it takes the content of files.
pub fn file_secrets(raw: &Value) -> impl Iterator<Item = String> {
    raw.items(FILES)
        .iter()
        .filter_map(|file| file.some_text("/contentFrom/secret/name"))
}
