//! The ConfigMaps and the Secret that an etcd revision is made of.

use std::net::SocketAddr;

use serde_json::Value;

use crate::domain::objects::Raw;
use crate::model::{NodeName, RevisionInputs};

pub const POD: &str = "etcd-pod";
pub const ENDPOINTS: &str = "etcd-endpoints";
pub const CERTIFICATES: &str = "etcd-all-certs";

/// One input, and the latest revision's copy of it. Either is null if it does not exist.
pub struct Input {
    pub name: &'static str,
    pub own: Value,
    pub copy: Value,
}

/// `signed` are the TLS Secrets, of which each node has three.
pub fn revision_inputs(inputs: &[Input], signed: &[Value]) -> RevisionInputs {
    let data = |name| {
        inputs
            .iter()
            .find(|input| input.name == name)
            .map_or(&Value::Null, |input| &input.own["data"])
    };
    let is_changed =
        |input: &&Input| !input.own.is_null() && input.own["data"] != input.copy["data"];
    let node = |key: &String| {
        Some(NodeName::trusted(
            key.strip_prefix("etcd-peer-")?.strip_suffix(".crt")?,
        ))
    };
    let is_copied = |name: String| {
        let own = signed
            .iter()
            .find(|secret| secret.text("/metadata/name") == name);
        own.is_some_and(|own| {
            data(CERTIFICATES).get(format!("{name}.crt")) == Some(&own["data"]["tls.crt"])
        })
    };
    // The operator renews each Secret by itself, and a rollout may begin between two of them.
    let is_renewed = |node: &&NodeName| {
        ["peer", "serving", "serving-metrics"]
            .iter()
            .all(|kind| is_copied(format!("etcd-{kind}-{node}")))
    };
    let keys = data(CERTIFICATES)
        .as_object()
        .into_iter()
        .flat_map(|all| all.keys());
    let certified = Vec::from_iter(keys.filter_map(node));
    let member = |text: &str| {
        let end = text.find(":2379")? + ":2379".len();
        Some(text.get(..end)?.parse::<SocketAddr>().ok()?.ip())
    };
    // The pod also names the address that it listens on, which is no member's.
    let urls = data(POD).text("/pod.yaml").split("https://");
    let listed = Vec::from_iter(urls.filter_map(member).filter(|ip| !ip.is_unspecified()));
    RevisionInputs {
        changed: inputs
            .iter()
            .filter(is_changed)
            .map(|input| input.name.into())
            .collect(),
        up_to_date: certified.iter().filter(is_renewed).cloned().collect(),
        certified,
        pod_endpoints: Some(listed).filter(|listed| !listed.is_empty()),
    }
}
