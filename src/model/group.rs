//! Work that is handed to a pool's own controller, and work that goes through many nodes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::hardware::RootHints;
use super::labels::{Labels, Selector, Taint};
use super::names::{HostName, NodeName, Uid};
use super::objects::{Host, Machine, Meta, Object, Role};
use super::request::{DrainOptions, Job, NewServer, OldServer, Request};
use super::target::{Kind, Target};
use super::waivers::Waivers;

/// Where a cluster's Machines are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "api", rename_all = "kebab-case")]
pub enum Scope {
    /// No controller that we know makes its nodes.
    Unmanaged,
    MachineApi,
    ClusterApi {
        namespace: String,
        cluster: String,
    },
}

impl Scope {
    /// Where Cluster API has the cluster's Machines and hosts.
    pub fn cluster_api_namespace(&self) -> Option<&str> {
        match self {
            Self::ClusterApi { namespace, .. } => Some(namespace),
            Self::MachineApi | Self::Unmanaged => None,
        }
    }

    pub fn machine_kind(&self) -> Kind {
        match self {
            Self::MachineApi => Kind::Machine,
            Self::ClusterApi { .. } | Self::Unmanaged => Kind::CapiMachine,
        }
    }
}

/// A MachineSet, a MachineDeployment or a KubeadmControlPlane.
#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub target: Target,
    pub meta: Meta,
    pub control_plane: bool,
    /// The objects whose Machines are the pool's.
    pub owns: Vec<Uid>,
    /// Whatever really holds the count, and would undo a change made anywhere else.
    pub owner: Target,
    /// The pool's name in its owner's list, if that is another object.
    pub entry: Option<String>,
    pub count: u32,
    /// Why it must not be resized now.
    pub obstacle: Option<String>,
    /// Why its controller would make no new Machine now.
    pub stalled: Option<String>,
    /// Why a new count would not reach it now.
    pub deferred: Option<String>,
    /// Set if it replaces outdated Machines only as they are deleted, and has some.
    pub on_delete: Option<OnDelete>,
    /// A file that a restore of its etcd needs, and that a backup cannot have.
    pub unsaved_file: Option<String>,
    /// Annotations through which an autoscaler resizes it.
    pub scalers: BTreeMap<String, String>,
    pub host_selector: Selector,
    /// The Machine API installs its Machines on Metal3 hosts.
    pub bare_metal: bool,
    pub user_data: String,
    /// What its template declares for a Node, including what would never get there by itself.
    pub labels: Labels,
    pub taints: Vec<Taint>,
}

/// A MachineDeployment with the strategy `OnDelete`, whose template has changed.
#[derive(Clone, Debug, PartialEq)]
pub struct OnDelete {
    /// What a new Machine is made from, for people to read.
    pub template: String,
    /// The MachineSets that have Machines of an earlier template.
    pub outdated: Vec<Uid>,
    /// More than one MachineSet has Machines.
    pub is_mixed: bool,
}

impl Object for Pool {
    fn kind(&self) -> Kind {
        self.target.kind
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
impl Pool {
    pub fn has(&self, machine: &Machine) -> bool {
        machine
            .meta
            .owners
            .iter()
            .any(|owner| self.owns.contains(&owner.uid))
    }
}

/// A change that a pool's controller carries out, while we steer and watch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    pub scope: Scope,
    /// With an empty UID if the run creates it.
    pub pool: Target,
    /// Where the count is changed, for people to read.
    pub owner: String,
    pub from: u32,
    pub to: u32,
    /// The pool's Machines that must all still be there afterwards.
    pub staying: Vec<Uid>,
    /// How many new nodes to wait for.
    pub arrivals: u32,
    /// The only hosts that may be installed. Empty where the provider has no hosts to choose.
    pub hosts: Vec<WantedHost>,
    pub set_manifest: Option<Value>,
    pub labels: Labels,
    pub taints: Vec<Taint>,
}

impl Group {
    pub fn wants(&self, host: &Host) -> bool {
        self.hosts
            .iter()
            .any(|wanted| wanted.name.as_str() == host.meta.name)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WantedHost {
    pub name: HostName,
    /// `None` for the old node's own host, which is reinstalled as it was.
    pub root: Option<RootHints>,
    pub labels: Labels,
    /// `None` if the host exists already.
    pub manifest: Option<Value>,
}

/// Nodes that each get a run of their own, in this order. They are pinned by UID, so a node
/// that one of those runs makes is never among them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Batch {
    pub each: Job,
    pub scope: Scope,
    pub nodes: Vec<Item>,
    /// The pools to hold the autoscaler off.
    pub pools: Vec<Target>,
    pub max_unavailable: usize,
    /// Several Machines of one MachineSet are replaced at once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shares_sets: bool,
    /// Those that the batch pauses for the runs that share a set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub health_checks: Vec<Target>,
    pub delay_seconds: u64,
    pub drain: DrainOptions,
    pub assume_off: bool,
    pub dhcp: bool,
    #[serde(default, skip_serializing_if = "Waivers::is_empty")]
    pub waivers: Waivers,
}

impl Batch {
    /// What one of its nodes is asked for.
    pub fn request(&self, node: &NodeName) -> Request {
        Request {
            node: node.clone(),
            shares_set: self.shares_sets,
            drain: self.drain.clone(),
            waivers: self.waivers.clone(),
            old: OldServer {
                assume_off: self.assume_off,
                ..OldServer::default()
            },
            new: NewServer {
                dhcp: self.dhcp,
                ..NewServer::default()
            },
            ..Request::default()
        }
    }
    /// The command that starts it.
    pub fn job(&self) -> Job {
        if self.each == Job::Remove {
            Job::Remove
        } else {
            Job::Recycle
        }
    }
    /// One node at a time, with none chosen yet.
    pub fn of(each: Job, drain: DrainOptions) -> Self {
        Self {
            each,
            scope: Scope::Unmanaged,
            nodes: Vec::new(),
            pools: Vec::new(),
            max_unavailable: 1,
            shares_sets: false,
            health_checks: Vec::new(),
            delay_seconds: 0,
            drain,
            assume_off: false,
            dhcp: false,
            waivers: Waivers::default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub name: NodeName,
    pub uid: Uid,
    pub role: Role,
    /// Two nodes of one slot cannot be worked on at once.
    pub slot: String,
    /// Ceph can spare only one such node at a time.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_ceph: bool,
    /// It has a copy of data that another node rebuilds, so no two such nodes go at once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_replicas: bool,
}

/// The programs to call for what lies outside Kubernetes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hooks {
    pub before: Option<String>,
    pub after: Option<String>,
}

named_enum!(Phase {
    Before = "before",
    After = "after",
});

impl Hooks {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn program(&self, phase: Phase) -> Option<&str> {
        match phase {
            Phase::Before => self.before.as_deref(),
            Phase::After => self.after.as_deref(),
        }
    }
}

/// A ReplicaSet or a StatefulSet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    pub target: Target,
    pub replicas: u32,
    pub ready: u32,
}
