//! Objects as the API server stores them in etcd, for when it cannot be asked.

use std::collections::BTreeMap;

use itertools::Itertools;
use prost::Message;

use super::json::Parsed;
use super::kind::{HOSTS_NAMESPACE, resource};
use crate::model::{Kind, Login, NodeName, SystemUuid};

/// The key of a custom resource, or with no name the prefix of all in the namespace.
pub fn key(kind: Kind, namespace: &str, name: &str) -> String {
    let resource = resource(kind);
    let parts = [resource.group, resource.plural, namespace];
    let folder = parts.iter().filter(|part| !part.is_empty()).join("/");
    format!("/kubernetes.io/{folder}/{name}")
}

pub fn node_key(name: &NodeName) -> String {
    format!("/kubernetes.io/minions/{name}")
}

pub fn secret_key(name: &str) -> String {
    key(Kind::Secret, HOSTS_NAMESPACE, name)
}

#[derive(Message)]
struct Envelope {
    #[prost(bytes, tag = "2")]
    raw: Vec<u8>,
}

#[derive(Message)]
struct Secret {
    #[prost(btree_map = "string, bytes", tag = "2")]
    data: BTreeMap<String, Vec<u8>>,
}

#[derive(Message)]
struct Node {
    #[prost(message, tag = "3")]
    status: Option<NodeStatus>,
}

#[derive(Message)]
struct NodeStatus {
    #[prost(message, tag = "7")]
    info: Option<NodeInfo>,
}

#[derive(Message)]
struct NodeInfo {
    #[prost(string, tag = "2")]
    system_uuid: String,
}

fn decode<T: Message + Default>(value: &[u8]) -> Parsed<T> {
    let envelope = value.strip_prefix(b"k8s\0").ok_or("it is encrypted")?;
    let decoded = Envelope::decode(envelope).and_then(|envelope| T::decode(&envelope.raw[..]));
    decoded.map_err(|error| error.to_string())
}

pub fn login(value: &[u8]) -> Parsed<Login> {
    let data = decode::<Secret>(value)?.data;
    let text = |key| String::from_utf8_lossy(data.get(key).map_or(&[], Vec::as_slice));
    Login::new(&text("username"), &text("password"))
}

pub fn node_uuid(value: &[u8]) -> Option<SystemUuid> {
    decode::<Node>(value)
        .ok()?
        .status?
        .info?
        .system_uuid
        .parse()
        .ok()
}
