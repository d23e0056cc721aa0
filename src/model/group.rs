//! Work that is handed to a pool's own controller, and work that goes through many nodes.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::hardware::RootHints;
use crate::model::labels::{Labels, Selector, Taint};
use crate::model::names::{HostName, NodeName, Uid};
use crate::model::objects::{Machine, Meta, Role};
use crate::model::request::{DrainOptions, Job, Waivers};
use crate::model::target::Target;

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

/// A MachineSet, a MachineDeployment or a KubeadmControlPlane.
#[derive(Clone, Debug, PartialEq)]
pub struct PoolView {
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
    /// Annotations through which an autoscaler resizes it.
    pub scalers: BTreeMap<String, String>,
    pub host_selector: Selector,
    pub user_data: Option<String>,
    /// What its template declares for a Node, including what would never get there by itself.
    pub labels: Labels,
    pub taints: Vec<Taint>,
}

impl PoolView {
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
    pub delay_seconds: u64,
    pub drain: DrainOptions,
    pub assume_off: bool,
    pub dhcp: bool,
    #[serde(default, skip_serializing_if = "Waivers::is_empty")]
    pub waivers: Waivers,
}

impl Batch {
    /// One node at a time, with none chosen yet.
    pub fn of(each: Job, drain: DrainOptions) -> Self {
        Self {
            each,
            scope: Scope::Unmanaged,
            nodes: Vec::new(),
            pools: Vec::new(),
            max_unavailable: 1,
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
}

/// The programs to call for what lies outside Kubernetes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hooks {
    pub before: Option<String>,
    pub after: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Before,
    After,
}

impl Phase {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Before => "before",
            Self::After => "after",
        }
    }
}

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

#[derive(Clone, Debug, PartialEq)]
pub enum GroupAction {
    /// Calls a hook for one node, or with `None` for the run.
    Hook(Phase, Option<String>),
    WorkThrough,
    /// Cordons for good.
    Cordon(Target),
    /// Keeps a released server from being chosen again.
    Quarantine(Target),
    Mark(Target),
    /// Undoes a mark or a quarantine that has had no effect yet.
    Unmark(Target),
    Shrink {
        owner: Target,
        entry: Option<String>,
    },
    Grow {
        owner: Target,
        entry: Option<String>,
    },
    DeleteMachine(Target),
    Remediate(Target),
    /// Creates the host at this index of the plan, after its Secrets.
    CreateHost(usize),
    ConfigureHost(usize, Target),
    CreateSet,
    Decorate(Target),
}

impl GroupAction {
    pub fn irreversible(&self) -> bool {
        match self {
            Self::Quarantine(_)
            | Self::Mark(_)
            | Self::Shrink { .. }
            | Self::Grow { .. }
            | Self::DeleteMachine(_)
            | Self::Remediate(_)
            | Self::CreateHost(_)
            | Self::CreateSet => true,
            // Each node's own run keeps track of how far it has gone.
            Self::Hook(..)
            | Self::WorkThrough
            | Self::Cordon(_)
            | Self::Unmark(_)
            | Self::ConfigureHost(..)
            | Self::Decorate(_) => false,
        }
    }
}

impl fmt::Display for GroupAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hook(phase, node) => {
                write!(
                    f,
                    "call the {} hook for {}",
                    phase.as_str(),
                    node.as_deref().unwrap_or("the run")
                )
            }
            Self::WorkThrough => write!(f, "give each node its own run"),
            Self::Cordon(node) => write!(f, "cordon {node}"),
            Self::Quarantine(host) => write!(f, "keep {host} from being chosen again"),
            Self::Mark(machine) => write!(f, "mark {machine} to go first"),
            Self::Unmark(target) => write!(f, "take this run's marks off {target}"),
            Self::Shrink { owner, .. } => write!(f, "lower the count on {owner}"),
            Self::Grow { owner, .. } => write!(f, "raise the count on {owner}"),
            Self::DeleteMachine(machine) => write!(f, "delete {machine}"),
            Self::Remediate(machine) => write!(f, "ask for {machine} to be remediated"),
            Self::CreateHost(index) => write!(f, "create new host {} and its Secrets", index + 1),
            Self::ConfigureHost(_, host) => write!(f, "bring {host} in line with the plan"),
            Self::CreateSet => write!(f, "create the MachineSet"),
            Self::Decorate(node) => write!(f, "put the labels and taints on {node}"),
        }
    }
}

/// How a journal records a node that a pool has made for it.
pub fn arrival(node: &NodeName) -> String {
    format!("made {node}")
}
