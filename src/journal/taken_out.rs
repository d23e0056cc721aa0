//! The record of a node that is taken out: a ConfigMap with its raw objects, and a Secret of the
//! same name with its BMC login and network data.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::secret;
use super::store::{Store, metadata, records};
use crate::adapter::{ApiError, fact};
use crate::domain::objects::{Raw, kubernetes, machine_api, metal3};
use crate::model::{
    Credentials, Fact, Former, Host, Kept, Kind, Meta, Node, NodeName, Old, Plan, RUN_ANNOTATION,
    Role, RunId, TakenOut, Target, sorted,
};

/// The value of the record label.
pub const TAKEN_OUT: &str = "taken-out";
const PREFIX: &str = "replace-node-out-";
const KEY: &str = "node.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredNode {
    format_version: u32,
    role: Role,
    addresses: Vec<IpAddr>,
    node: Option<Value>,
    host: Option<Value>,
    machine: Option<Value>,
    kept: Kept,
}

fn former(name: &NodeName, text: &str) -> Result<Former, String> {
    let stored: StoredNode = serde_json::from_str(text).map_err(|error| error.to_string())?;
    if stored.format_version > VERSION {
        return Err("a newer replace-node wrote it".into());
    }
    let node = stored.node.as_ref().map(kubernetes::node).transpose()?;
    let host = stored.host.as_ref().map(metal3::host).transpose()?;
    let kept = stored.kept;
    let unregistered = || Host {
        meta: Meta {
            name: name.to_string(),
            ..Meta::default()
        },
        ..Host::default()
    };
    let host = host
        .or(kept.bmc.as_ref().map(|_| unregistered()))
        .map(|host| Host {
            // In a host, an address with no scheme would mean IPMI.
            bmc_address: kept
                .bmc
                .as_ref()
                .and_then(|bmc| bmc.completed("redfish", "").ok())
                .map(|bmc| bmc.to_string())
                .or(host.bmc_address),
            bmc_insecure: kept.bmc_insecure,
            installed_root: kept.root.clone().or(host.installed_root),
            ..host
        });
    Ok(Former {
        role: stored.role,
        addresses: stored.addresses,
        node: node.map(|node| Node {
            ready: false,
            ..node
        }),
        host,
        machine: stored
            .machine
            .as_ref()
            .map(machine_api::machine)
            .transpose()?,
        kept,
    })
}

pub fn read(config_map: &Value) -> TakenOut {
    let meta = config_map.meta();
    let name = NodeName::trusted(meta.name.strip_prefix(PREFIX).unwrap_or(&meta.name));
    TakenOut {
        record: meta.target(Kind::ConfigMap),
        run: meta
            .labels
            .get(RUN_ANNOTATION)
            .map(RunId::trusted)
            .unwrap_or_default(),
        since: meta.created,
        former: former(&name, config_map["data"][KEY].as_str().unwrap_or_default()),
        name,
    }
}

impl Store {
    pub async fn taken_out(&self) -> Fact<Vec<TakenOut>> {
        let listed = async {
            let query = records(self.0.home().await?, Kind::ConfigMap, TAKEN_OUT);
            self.0.list(&query, read).await
        };
        fact(listed.await)
    }

    async fn raw(&self, target: &Option<Target>) -> Result<Option<Value>, ApiError> {
        let Some(target) = target else {
            return Ok(None);
        };
        let mut raw = self.0.current(target).await?;
        // A Node's list of images is most of its size.
        if let Some(images) = raw
            .as_mut()
            .and_then(|raw| raw.pointer_mut("/status/images"))
        {
            images.take();
        }
        Ok(raw)
    }

    /// The Secret is written first, so a record that can be seen is complete.
    pub async fn keep(
        &self,
        plan: &Plan,
        (old, kept): (&Old, &Kept),
        credentials: &Credentials,
    ) -> Result<(), ApiError> {
        let (node, host, machine) = tokio::try_join!(
            self.raw(&old.node),
            self.raw(&old.host),
            self.raw(&old.machine)
        )?;
        let stored = StoredNode {
            format_version: VERSION,
            role: plan.role,
            addresses: old.addresses.clone(),
            node,
            host,
            machine,
            kept: kept.clone(),
        };
        let metadata = metadata(
            self.0.home().await?,
            format!("{PREFIX}{}", old.name),
            TAKEN_OUT,
            plan,
        );
        self.put_secret(metadata.clone(), credentials).await?;
        let data = json!({KEY: sorted(stored).to_string()});
        let record =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        self.0.create(Kind::ConfigMap, &record).await.map(drop)
    }

    pub async fn kept_credentials(&self, record: &Target) -> Result<Credentials, ApiError> {
        let raw = self
            .0
            .get(Kind::Secret, &record.namespace, &record.name)
            .await?;
        Ok(secret::read(&raw.unwrap_or_default()))
    }

    /// The Secret is deleted first, so none is left that no record names.
    pub async fn forget(&self, record: &Target) -> Result<(), ApiError> {
        self.0
            .delete_secret(&record.namespace, &record.name)
            .await?;
        self.0.delete(record, None).await
    }
}
