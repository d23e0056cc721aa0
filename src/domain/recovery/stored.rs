//! Objects as the API server stores them in etcd, for when it cannot be asked.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use itertools::Itertools;
use prost::Message;
use serde_json::{Value, json};

use super::encryption::Keys;
use crate::domain::ceph::rook::MON_ENDPOINTS;
use crate::domain::objects::{HOSTS_NAMESPACE, Parsed, resource};
use crate::model::Kind;

/// The key of an object, or with no name the prefix of all in the namespace.
pub fn key(kind: Kind, namespace: &str, name: &str) -> String {
    let resource = resource(kind);
    let plural = if kind == Kind::Node {
        "minions"
    } else {
        resource.plural
    };
    let folder = [resource.group, plural, namespace]
        .iter()
        .filter(|part| !part.is_empty())
        .join("/");
    format!("/kubernetes.io/{folder}/{name}")
}

/// Metal3's hosts, and the objects that describe their hardware.
pub fn metal3_prefixes() -> [String; 5] {
    [
        "baremetalhosts",
        "hardwaredata",
        "preprovisioningimages",
        "hostfirmwaresettings",
        "hostfirmwarecomponents",
    ]
    .map(|plural| format!("/kubernetes.io/metal3.io/{plural}/{HOSTS_NAMESPACE}/"))
}

/// Our journals, records and ledger, or their Secrets.
pub fn own_prefix(kind: Kind) -> String {
    key(kind, HOSTS_NAMESPACE, "replace-node-")
}

/// Every prefix that a recovery reads.
pub fn prefixes() -> Vec<String> {
    use Kind::*;
    let beside_hosts = [
        Machine,
        MachineSet,
        MachineAutoscaler,
        MachineHealthCheck,
        Secret,
    ]
    .map(|kind| key(kind, HOSTS_NAMESPACE, ""));
    let everywhere = [
        Node,
        NodeHealthCheck,
        NodeReplacement,
        ClusterVersion,
        Infrastructure,
    ]
    .map(|kind| key(kind, "", ""));
    [
        &metal3_prefixes()[..],
        &beside_hosts,
        &everywhere,
        &[own_prefix(ConfigMap)],
    ]
    .concat()
}

/// Whether `path` lists the mons of a Ceph cluster, in any namespace.
pub fn is_mon_list(path: &str) -> bool {
    path.starts_with(&key(Kind::ConfigMap, "", ""))
        && path.rsplit('/').next() == Some(MON_ENDPOINTS)
}

/// Some of etcd's keys, with their values as they are stored.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Data {
    #[prost(btree_map = "string, bytes", tag = "1")]
    pub values: BTreeMap<String, Vec<u8>>,
    #[prost(int64, tag = "2")]
    pub revision: i64,
}

impl Data {
    pub fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a String, &'a Vec<u8>)> {
        self.values
            .range(prefix.to_owned()..)
            .take_while(move |(path, _)| path.starts_with(prefix))
    }

    /// Every object under `prefix`, with its key. One that cannot be read fails them all.
    pub fn objects(&self, prefix: &str, keys: &Keys) -> Parsed<BTreeMap<String, Value>> {
        self.under(prefix)
            .map(|(path, value)| Ok((path.clone(), object(path, value, keys)?)))
            .collect()
    }
}

#[derive(Message)]
struct Envelope {
    #[prost(message, required, tag = "1")]
    kind: TypeMeta,
    #[prost(bytes, tag = "2")]
    raw: Vec<u8>,
}

#[derive(Message)]
struct TypeMeta {
    #[prost(string, tag = "2")]
    kind: String,
}

#[derive(Message, serde::Serialize)]
struct Metadata {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "3")]
    namespace: String,
    #[prost(string, tag = "5")]
    uid: String,
    #[prost(btree_map = "string, string", tag = "11")]
    labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "12")]
    annotations: BTreeMap<String, String>,
}

/// A Secret or a ConfigMap.
#[derive(Message)]
#[prost(skip_debug)]
struct Table {
    #[prost(message, required, tag = "1")]
    metadata: Metadata,
    #[prost(btree_map = "string, bytes", tag = "2")]
    data: BTreeMap<String, Vec<u8>>,
}

#[derive(Message)]
struct Node {
    #[prost(message, required, tag = "1")]
    metadata: Metadata,
    #[prost(message, required, tag = "2")]
    spec: NodeSpec,
    #[prost(message, required, tag = "3")]
    status: NodeStatus,
}

#[derive(Message)]
struct NodeSpec {
    #[prost(string, tag = "3")]
    provider_id: String,
    #[prost(bool, tag = "4")]
    unschedulable: bool,
}

#[derive(Message)]
struct NodeStatus {
    #[prost(message, required, tag = "7")]
    info: NodeInfo,
}

#[derive(Message)]
struct NodeInfo {
    #[prost(string, tag = "1")]
    machine_id: String,
    #[prost(string, tag = "2")]
    system_uuid: String,
}

fn from_protobuf(bytes: &[u8]) -> Result<Value, prost::DecodeError> {
    let envelope = Envelope::decode(bytes)?;
    if envelope.kind.kind == "Node" {
        let Node {
            metadata,
            spec,
            status,
        } = Node::decode(&envelope.raw[..])?;
        return Ok(json!({
            "metadata": metadata,
            "spec": {"providerID": spec.provider_id, "unschedulable": spec.unschedulable},
            "status": {"nodeInfo": {"machineID": status.info.machine_id, "systemUUID": status.info.system_uuid}},
        }));
    }
    let table = Table::decode(&envelope.raw[..])?;
    let text = |value: &Vec<u8>| match envelope.kind.kind == "Secret" {
        true => STANDARD.encode(value),
        false => String::from_utf8_lossy(value).into(),
    };
    let data: BTreeMap<_, _> = table
        .data
        .iter()
        .map(|(name, value)| (name, text(value)))
        .collect();
    Ok(json!({"metadata": table.metadata, "data": data}))
}

/// A custom resource whole. Of a Node, a Secret or a ConfigMap, the fields that a recovery uses.
pub fn object(path: &str, value: &[u8], keys: &Keys) -> Parsed<Value> {
    let plain = keys.open(path, value)?;
    let read = match plain.strip_prefix(b"k8s\0") {
        Some(bytes) => from_protobuf(bytes).ok(),
        None => serde_json::from_slice(&plain).ok().filter(Value::is_object),
    };
    read.ok_or(format!("{path} is damaged"))
}
