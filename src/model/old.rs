//! The node that a plan takes away, and how its server is fenced.

use super::group::Scope;
use super::time::Time;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::bmc::{BmcAddress, Trust};
use super::hardware::SystemUuid;
use super::hub::HubPlan;
use super::labels::Labels;
use super::names::NodeName;
use super::network::NetworkRecord;
use super::objects::HealthCheck;
use super::request::DrainOptions;
use super::storage::NodeStorage;
use super::taken_out::OutSince;
use super::target::{Kind, Target};

/// The node that goes. Whatever is `None` was gone before the run, or never existed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Old {
    pub name: NodeName,
    pub addresses: Vec<IpAddr>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub provider_id: String,
    pub node: Option<Target>,
    pub host: Option<Target>,
    pub machine: Option<Target>,
    /// Set if the node was alive, and so is drained before it is fenced.
    pub drain: Option<DrainOptions>,
    pub fence: Fence,
    /// What health checks select it and its successor by.
    pub node_labels: Labels,
    pub machine_labels: Labels,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network: Option<NetworkRecord>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage: Option<NodeStorage>,
    /// Set if an earlier run has taken the node out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub taken_out: Option<OutSince>,
    /// The Secret in which `onboard` has stored its server's settings, on a cluster with no Metal3.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stored_server: Option<Target>,
    /// Set if the run takes the node off its hub too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hub: Option<HubPlan>,
    /// Since when its Node has not been Ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub down_since: Option<Time>,
    /// How long it gets to come back after `--reboot-first`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reboot_seconds: Option<u64>,
    /// Set if Cluster API has its Machine, and the run changes no pool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<Scope>,
}

impl HealthCheck {
    /// Whether it watches the node or its Machine.
    pub fn selects(&self, old: &Old) -> bool {
        let by_node = self.target.kind == Kind::NodeHealthCheck;
        self.selector.matches(if by_node {
            &old.node_labels
        } else {
            &old.machine_labels
        })
    }
}

/// How the old node is kept from acting as the one that it was.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "method", rename_all = "kebab-case")]
pub enum Fence {
    /// Over Redfish or IPMI, as the address says. The name in JSON is the same for both.
    #[serde(rename = "redfish")]
    Bmc(Box<ProvedServer>),
    /// `--assume-off`: a person's word that the server is off.
    Attested { by: String, why: String },
    /// The node stays up, and only its etcd is stopped.
    StopEtcd,
    /// We leave the server alone; releasing it is for its pool's controller.
    Delegated,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProvedServer {
    pub bmc: BmcAddress,
    pub system: String,
    pub trust: Trust,
    pub model: String,
    pub uuid: Option<SystemUuid>,
    pub serial: Option<String>,
    /// Why this is the node's server.
    pub proof: String,
}
