//! One cluster's objects on its ACM or MCE hub, and the part of a plan that changes them.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::hardware::{Disk, Mac};
use super::labels::{Labels, Selector, Taint};
use super::names::{NodeName, Uid};
use super::objects::{Host, Meta, Object};
use super::target::{Kind, Target};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hub {
    /// The name of the ClusterDeployment, or of the HostedCluster.
    pub cluster: String,
    /// It holds the hosts and the Agents.
    pub namespace: String,
    pub hosts: Vec<HubHost>,
    pub agents: Vec<Agent>,
    pub infra_envs: Vec<InfraEnv>,
    pub networks: Vec<NetworkConfig>,
    pub instance: Option<ClusterInstance>,
    /// The BMC Secret of the run's new host.
    pub secret: Option<Meta>,
    pub hosted: Option<Hosted>,
    /// The repository and path of each Argo CD application. Only a survey reads them.
    pub repositories: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HubHost {
    pub host: Host,
    /// Its labels, annotations, owners and spec.
    pub manifest: Value,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Agent {
    pub meta: Meta,
    pub hostname: String,
    pub model: String,
    pub macs: Vec<Mac>,
    pub addresses: Vec<IpAddr>,
    pub disks: Vec<Disk>,
    /// The ClusterDeployment that it is bound to.
    pub cluster: Option<String>,
    /// It is approved, connected, validated and unbound, so a NodePool may take it.
    pub is_spare: bool,
    /// The root device hint of its host fits no disk.
    pub lacks_disk: bool,
    pub stage: String,
    /// Why it cannot be installed yet.
    pub obstacle: Option<String>,
    /// Why its installation has failed.
    pub failure: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct InfraEnv {
    pub meta: Meta,
    /// The ClusterDeployment that its Agents are installed into.
    pub cluster: Option<String>,
    /// The labels of the NMStateConfigs that go into its image.
    pub network_labels: Labels,
    /// Why it has no image.
    pub obstacle: Option<String>,
}

/// An NMStateConfig.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NetworkConfig {
    pub meta: Meta,
    pub config: Value,
    /// The MAC that each interface name in `config` stands for.
    pub nics: BTreeMap<String, Mac>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterInstance {
    pub meta: Meta,
    /// Its `spec.nodes`.
    pub entries: Vec<Value>,
    /// Why its operator would not act on a change.
    pub obstacle: Option<String>,
}

impl ClusterInstance {
    pub fn entry(&self, name: &str) -> Option<(usize, &Value)> {
        self.entries
            .iter()
            .enumerate()
            .find(|(_, entry)| entry["hostName"] == name)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hosted {
    pub pools: Vec<NodePool>,
    pub machines: Vec<HostedMachine>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodePool {
    pub meta: Meta,
    pub selector: Selector,
    pub auto_repair: bool,
    pub is_paused: bool,
}

/// A Cluster API Machine, with what its AgentMachine says.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostedMachine {
    pub meta: Meta,
    pub pool: String,
    pub node: Option<NodeName>,
    pub agent: Option<String>,
}

macro_rules! objects {
    ($($view:ty => $kind:ident at $($path:ident).+,)*) => {$(
        impl Object for $view {
            fn kind(&self) -> Kind {
                Kind::$kind
            }

            fn meta(&self) -> &Meta {
                &self.$($path).+
            }
        }
    )*};
}

objects! {
    HubHost => HubHost at host.meta,
    Agent => Agent at meta,
    InfraEnv => InfraEnv at meta,
    NetworkConfig => NMStateConfig at meta,
    ClusterInstance => ClusterInstance at meta,
    NodePool => NodePool at meta,
    HostedMachine => HubMachine at meta,
}

/// The old node's objects on the hub, and how they are changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HubPlan {
    pub cluster: String,
    pub namespace: String,
    pub host: Option<Target>,
    pub agents: Vec<Target>,
    /// The NMStateConfig and the InfraEnv, as far as they go with the host.
    pub parts: Vec<Target>,
    pub route: HubRoute,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "route", rename_all = "kebab-case")]
pub enum HubRoute {
    /// The run deletes and creates the hosts itself.
    Direct,
    /// The node's entry in a ClusterInstance is pruned, removed and added again.
    Instance {
        instance: Target,
        /// The place of the old entry, if there is one.
        index: Option<usize>,
        /// Where the ClusterInstance comes from. With `None`, the run edits it.
        git: Option<String>,
    },
    /// Git holds the hosts themselves.
    Manifests {
        git: String,
        #[serde(rename = "isSiteConfig")]
        is_site_config: bool,
    },
}

impl HubRoute {
    /// Where the commits go, if any are needed.
    pub fn git(&self) -> Option<&str> {
        match self {
            Self::Direct => None,
            Self::Instance { git, .. } => git.as_deref(),
            Self::Manifests { git, .. } => Some(git),
        }
    }
}

named_enum! {
    /// One change to a ClusterInstance or to Git. Each takes effect before the next is made.
    HubChange {
        DeleteHost = "delete-host",
        RemoveEntry = "remove-entry",
        AddHost = "add-host",
        KeepOff = "keep-off",
    }
}

/// What is expected of a server that the hub installs. Nothing shows it before the disk is written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HubArrival {
    pub addresses: Vec<IpAddr>,
    pub disk: Option<Disk>,
    /// The NMStateConfig that the run has to create.
    pub network: Option<String>,
}

/// A worker of a hosted cluster, whose NodePool makes the new Machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostedPlan {
    pub pool: Target,
    pub machine: Target,
    /// The pool's other Machines.
    pub siblings: Vec<Uid>,
    /// The Agents of which the pool may take one.
    pub spares: Vec<SpareAgent>,
    pub labels: Labels,
    pub taints: Vec<Taint>,
}

impl HostedPlan {
    pub fn has_spare(&self, name: &str) -> bool {
        self.spares
            .iter()
            .any(|own| own.agent.name == name || own.hostname == name)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpareAgent {
    pub agent: Target,
    pub hostname: String,
}
