//! The members' certificates (cluster-etcd-operator, `pkg/operator/etcdcertsigner`).

use super::certificate;
use crate::{
    api,
    object::{Object, encode},
    world::{Lab, OPENSHIFT_ETCD},
};
use anyhow::Result;
use serde_json::{Map, Value, json};
use std::{collections::BTreeMap, sync::Arc};

pub const ALL_CERTS: &str = "etcd-all-certs";
const SECRETS: [&str; 3] = ["etcd-peer", "etcd-serving", "etcd-serving-metrics"];
const HOSTNAMES: &str = "auth.openshift.io/certificate-hostnames";
/// The address in each node's certificates, so that the lab need not parse them.
const ADDRESSES: &str = "lab.example.test/addresses";

fn secret(lab: Lab, name: &str) -> Option<Arc<Value>> {
    lab.api.store.get(api::SECRET, OPENSHIFT_ETCD, name)
}

pub fn addresses(all_certs: &Value) -> BTreeMap<String, String> {
    serde_json::from_str(all_certs.annotation(ADDRESSES).unwrap_or_default()).unwrap_or_default()
}

/// A node's Secrets come back for as long as its Node exists. From 4.17, during a rollout the
/// signer acts only for a name that `etcd-all-certs` lacks.
pub async fn sign(lab: Lab, is_rolling: bool) -> Result<()> {
    let (nodes, known) = (
        lab.etcd_nodes(),
        addresses(&secret(lab, ALL_CERTS).unwrap_or_default()),
    );
    if lab.since(17) && is_rolling && nodes.iter().all(|node| known.contains_key(node.name())) {
        return Ok(());
    }
    let (mut data, mut signed) = (Map::new(), BTreeMap::new());
    for node in &nodes {
        let Some(&ip) = node.addresses("InternalIP").first() else {
            continue;
        };
        signed.insert(node.name(), ip);
        for prefix in SECRETS {
            let name = format!("{prefix}-{}", node.name());
            let own = match secret(lab, &name).filter(|own| own.annotation(HOSTNAMES) == Some(ip)) {
                Some(own) => (*own).clone(),
                None => {
                    let pair = certificate(lab, ip)?;
                    let body = json!({
                        "metadata": {"annotations": {HOSTNAMES: ip}}, "type": "kubernetes.io/tls",
                        "data": {"tls.crt": encode(&pair.cert), "tls.key": encode(&pair.key)},
                    });
                    lab.api
                        .ensure(
                            api::SECRET,
                            &api::SECRET.object(OPENSHIFT_ETCD, &name, body),
                        )
                        .await?
                }
            };
            for part in ["crt", "key"] {
                data.insert(
                    format!("{name}.{part}"),
                    own["data"][format!("tls.{part}")].clone(),
                );
            }
        }
    }
    let body =
        json!({"metadata": {"annotations": {ADDRESSES: json!(signed).to_string()}}, "data": data});
    let all = api::SECRET.object(OPENSHIFT_ETCD, ALL_CERTS, body);
    lab.api.ensure(api::SECRET, &all).await.map(drop)
}
