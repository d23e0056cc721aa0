//! A plan freezes every choice of a run: who goes, who comes, and the steps between.

use std::collections::BTreeMap;
use std::net::IpAddr;

use Work::*;
use derive_more::Display;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::bmc::{BmcAddress, Trust};
use super::ceph::{CephPlan, NodeStorage};
use super::finding::Finding;
use super::group::{Batch, Group, Hooks, Item, Scope, WantedHost, Workload};
use super::hardware::{BootMode, Mac, RootHints, SystemUuid};
use super::labels::{Labels, Taint};
use super::names::{HostName, MachineName, MemberId, NodeName, RunId, Uid};
use super::network::NetworkRecord;
use super::objects::{HealthCheck, Role};
use super::request::{DrainOptions, Job, Redeploy};
use super::step::{Step, Steps};
use super::taken_out::{Kept, OutSince};
use super::target::{Kind, Target};
use super::version::Version;
use super::waivers::Waivers;

pub const CONTROL_PLANE_SLOT: &str = "control-plane";

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub run: RunId,
    /// The lock that the run takes: the control plane, a MachineSet or a lone worker.
    pub slot: String,
    pub cluster: ClusterIdentity,
    pub role: Role,
    pub work: Work,
    /// The batch that this run is a part of.
    pub parent: Option<RunId>,
    pub hooks: Hooks,
    /// What had pods on the old node, and has to be Ready again before the batch moves on.
    pub workloads: Vec<Workload>,
    pub waivers: Waivers,
    /// Operators that were already unhealthy, and so do not count against the result.
    pub unwell_operators: Vec<String>,
    pub warnings: Vec<Finding>,
    pub steps: Steps,
    /// How many times `resume --amend` has changed the plan.
    pub amendment: u32,
}

/// A workflow, with exactly the parts that it needs.
#[derive(Clone, Debug, PartialEq)]
pub enum Work {
    ReplaceMaster {
        old: Old,
        new: New,
        set: Option<OwningSet>,
        etcd: EtcdPlan,
    },
    ReplaceWorker {
        old: Old,
        new: New,
        set: Option<OwningSet>,
    },
    /// One of two nodes with fencing. `etcd` names the survivor, and no member to remove.
    ReplaceInPair {
        old: Old,
        new: New,
        etcd: EtcdPlan,
    },
    RemoveWorker {
        old: Old,
        set: Option<OwningSet>,
    },
    /// A later replacement brings it back.
    TakeOutMaster {
        old: Old,
        kept: Kept,
        set: Option<OwningSet>,
        etcd: EtcdPlan,
    },
    TakeOutWorker {
        old: Old,
        kept: Kept,
        set: Option<OwningSet>,
    },
    /// The member that `etcd` names is only stopped, with its server.
    MaintainMaster {
        old: Old,
        etcd: EtcdPlan,
    },
    MaintainWorker {
        old: Old,
    },
    RepairEtcd {
        old: Old,
        etcd: EtcdPlan,
    },
    /// `old` was replaced earlier, and its lost OSDs are made again on the node `onto`.
    RebuildStorage {
        old: Old,
        onto: NodeName,
    },
    /// One node of `recycle --drain-only`.
    Drain {
        old: Old,
    },
    /// A pool's controller makes the node again.
    ReplaceInPool {
        old: Old,
        group: Group,
    },
    /// A pool's controller takes the node out.
    RemoveFromPool {
        old: Old,
        group: Group,
    },
    Add {
        group: Group,
    },
    /// Each node gets a run of its own.
    Batch(Batch),
}

/// Who changes etcd's membership during a run.
#[derive(Clone, Copy)]
pub enum Membership<'a> {
    /// The run stops no member itself.
    Untouched,
    /// The run removes or stops a member, and the etcd operator adds one.
    Operator(&'a EtcdPlan),
    /// Pacemaker does both.
    Pacemaker(&'a EtcdPlan),
}

/// Defines the getters of a part that several workflows have.
macro_rules! part {
    ($get:ident $(and $get_mut:ident)?: $part:ty = $pattern:pat => $found:ident) => {
        pub fn $get(&self) -> Option<&$part> {
            if let $pattern = &self.work { Some($found) } else { None }
        }

        $(pub fn $get_mut(&mut self) -> Option<&mut $part> {
            if let $pattern = &mut self.work { Some($found) } else { None }
        })?
    };
}

impl Plan {
    /// The old server, if it is fenced through its BMC.
    pub fn old_server(&self) -> Option<&ProvedServer> {
        match &self.old()?.fence {
            Fence::Bmc(server) => Some(server),
            Fence::Attested { .. } | Fence::StopEtcd | Fence::Delegated => None,
        }
    }

    part!(old and old_mut: Old = ReplaceMaster { old, .. } | ReplaceWorker { old, .. }
        | RemoveWorker { old, .. } | RepairEtcd { old, .. } | Drain { old }
        | ReplaceInPool { old, .. } | RemoveFromPool { old, .. } | ReplaceInPair { old, .. }
        | TakeOutMaster { old, .. } | TakeOutWorker { old, .. }
        | MaintainMaster { old, .. } | MaintainWorker { old } | RebuildStorage { old, .. } => old);
    part!(kept: Kept = TakeOutMaster { kept, .. } | TakeOutWorker { kept, .. } => kept);
    part!(successor and successor_mut: New =
        ReplaceMaster { new, .. } | ReplaceWorker { new, .. } | ReplaceInPair { new, .. } => new);
    part!(set: OwningSet = ReplaceMaster { set: Some(set), .. }
        | ReplaceWorker { set: Some(set), .. } | RemoveWorker { set: Some(set), .. } | TakeOutMaster { set: Some(set), .. }
        | TakeOutWorker { set: Some(set), .. } => set);
    part!(group: Group =
        ReplaceInPool { group, .. } | RemoveFromPool { group, .. } | Add { group } => group);
    part!(batch and batch_mut: Batch = Work::Batch(batch) => batch);

    /// The etcd guards go by this, so each workflow has to say.
    pub fn membership(&self) -> Membership<'_> {
        match &self.work {
            ReplaceMaster { etcd, .. }
            | RepairEtcd { etcd, .. }
            | TakeOutMaster { etcd, .. }
            | MaintainMaster { etcd, .. } => Membership::Operator(etcd),
            ReplaceInPair { etcd, .. } => Membership::Pacemaker(etcd),
            TakeOutWorker { .. } | MaintainWorker { .. } | RebuildStorage { .. } => {
                Membership::Untouched
            }
            ReplaceWorker { .. } | RemoveWorker { .. } | Drain { .. } | Add { .. } => {
                Membership::Untouched
            }
            // The control plane's controller, or each node's own run, looks after etcd.
            ReplaceInPool { .. } | RemoveFromPool { .. } | Work::Batch(_) => Membership::Untouched,
        }
    }

    pub fn etcd(&self) -> Option<&EtcdPlan> {
        match self.membership() {
            Membership::Untouched => None,
            Membership::Operator(etcd) | Membership::Pacemaker(etcd) => Some(etcd),
        }
    }

    pub fn job(&self) -> Job {
        match &self.work {
            ReplaceMaster { .. }
            | ReplaceWorker { .. }
            | ReplaceInPool { .. }
            | ReplaceInPair { .. } => Job::Replace,
            RemoveWorker { .. } | RemoveFromPool { .. } => Job::Remove,
            RepairEtcd { .. } => Job::RepairEtcd,
            RebuildStorage { .. } => Job::RebuildStorage,
            TakeOutMaster { .. } | TakeOutWorker { .. } => Job::TakeOut,
            MaintainMaster { .. } | MaintainWorker { .. } => Job::Maintain,
            Drain { .. } => Job::Drain,
            Add { .. } => Job::Add,
            Work::Batch(batch) => batch.job(),
        }
    }

    /// Whether etcd's membership and the servers' power are left to Pacemaker.
    pub fn is_in_pair(&self) -> bool {
        matches!(self.work, ReplaceInPair { .. })
    }
    /// The node that takes the old one's place.
    pub fn new_name(&self) -> Option<&NodeName> {
        match &self.work {
            RebuildStorage { onto, .. } => Some(onto),
            _ => self.successor().map(|new| &new.name),
        }
    }

    pub fn storage(&self) -> Option<&NodeStorage> {
        self.old()?.storage.as_ref()
    }

    /// Set if Ceph has a daemon on the node.
    pub fn ceph(&self) -> Option<&CephPlan> {
        self.storage()?.ceph.as_ref()
    }

    /// Whether the node that the run leaves has the old one's data disks, under the old name.
    pub fn keeps_disks(&self) -> bool {
        self.job() == Job::Maintain
            || self
                .successor()
                .zip(self.old())
                .is_some_and(|(new, old)| new.same_server && new.name == old.name)
    }

    /// Whether it, or one of its nodes' runs, works on the control plane.
    pub fn is_on_master(&self) -> bool {
        self.role.runs_etcd() || self.items().iter().any(|item| item.role.runs_etcd())
    }

    /// Whether the old node is alive, so that its pods are evicted.
    pub fn drains(&self) -> bool {
        self.old().is_some_and(|old| old.drain.is_some())
    }
    /// The name that the operator knows the run by.
    pub fn subject(&self) -> &str {
        if let RebuildStorage { onto, .. } = &self.work {
            return onto.as_str();
        }
        let pool = self.group().map(|group| group.pool.name.as_str());
        self.old()
            .map(|old| old.name.as_str())
            .or(pool)
            .unwrap_or(self.job().as_str())
    }

    /// What the run does, in a few words.
    pub fn title(&self) -> String {
        let nodes = |count| match count {
            1 => "1 node".into(),
            count => format!("{count} nodes"),
        };
        let job = self.job().as_str();
        match &self.work {
            Work::Batch(batch) if batch.each == Job::Drain => {
                format!("drain {}", nodes(batch.nodes.len()))
            }
            Work::Batch(batch) => format!("{job} {}", nodes(batch.nodes.len())),
            Add { group } => format!(
                "add {} to {}",
                nodes(group.arrivals as usize),
                group.pool.name
            ),
            _ => format!("{job} {}", self.subject()),
        }
    }

    /// Whether it, or one of its nodes' runs, saves a backup.
    pub fn backs_up(&self) -> bool {
        let of_master = |batch: &Batch| {
            self.cluster.version.is_openshift()
                && batch.nodes.iter().any(|item| item.role.runs_etcd())
        };
        self.has_step(Step::Backup) || self.batch().is_some_and(of_master)
    }

    /// Where its Machines are, unless the run fences and installs by itself.
    pub fn scope(&self) -> Option<&Scope> {
        let batch = self.batch().map(|batch| &batch.scope);
        batch
            .or(self.group().map(|group| &group.scope))
            .or((self.job() == Job::Drain).then_some(&Scope::Unmanaged))
    }

    /// Every node and host name that the run needs for itself.
    pub fn names(&self) -> Vec<&str> {
        let old = self.old().map(|_| self.subject());
        let new = self
            .successor()
            .map(|new| [new.name.as_str(), new.host.as_str()]);

        let items = self.items().iter().map(|item| item.name.as_str());
        let hosts = self.hosts().iter().map(|host| host.name.as_str());
        (old.into_iter().chain(new.into_iter().flatten()))
            .chain(hosts)
            .chain(items)
            .collect()
    }

    /// The hosts that a pool is to install.
    pub fn hosts(&self) -> &[WantedHost] {
        self.group().map_or(&[], |group| &group.hosts)
    }
    /// The nodes of a batch.
    pub fn items(&self) -> &[Item] {
        self.batch().map_or(&[], |batch| &batch.nodes)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterIdentity {
    pub id: String,
    pub name: String,
    pub version: Version,
}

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

/// The node that comes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct New {
    pub name: NodeName,
    pub host: HostName,
    /// An `available` host that is used unchanged.
    pub spare: Option<Target>,
    /// `None` if a MachineSet makes the Machine, or the cluster has none.
    pub machine: Option<MachineName>,
    /// The `consumerRef` name that keeps other Machines off the host, if there are any.
    pub reservation: Option<String>,
    pub same_server: bool,
    pub model: String,
    pub bmc: BmcAddress,
    pub trust: Trust,
    pub boot_mac: Mac,
    pub boot_mode: Option<BootMode>,
    pub root: RootHints,
    /// The name that the disk was given by, if `root` has a steadier one in its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root_given: Option<RootHints>,
    pub network: Network,
    /// The network data, if it was made from what nodes show. That holds no key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nmstate: Option<Value>,
    #[serde(default, skip_serializing_if = "HostExtras::is_empty")]
    pub extras: HostExtras,
    pub bmc_secret: String,
    pub network_secret: String,
    pub user_data: String,
    pub host_labels: Labels,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// The part of them that the Machine keeps in force. `None` for all of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_machine: Option<Decoration>,
    /// The annotations that an administrator had put on the old Node.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// Labels that seem to belong to a controller, and so are not carried over.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_labels: Vec<String>,
    pub host_manifest: Option<Value>,
    pub machine_manifest: Option<Value>,
}

impl New {
    /// Whether `root` is the plan's root disk, by the name that it has or was given.
    pub fn has_root(&self, root: &RootHints) -> bool {
        self.root == *root || self.root_given.as_ref() == Some(root)
    }

    pub fn machine_decoration(&self) -> (&Labels, &[Taint]) {
        match &self.on_machine {
            Some(own) => (&own.labels, &own.taints),
            None => (&self.labels, &self.taints),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Decoration {
    pub labels: Labels,
    pub taints: Vec<Taint>,
}

/// Settings of the old host that describe its server, and so pass only to that server's new host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HostExtras {
    pub architecture: Option<String>,
    pub disable_power_off: bool,
    pub meta_data_secret: Option<String>,
}

impl HostExtras {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(tag = "mode", rename_all = "kebab-case")]
pub enum Network {
    /// Only in stored plans: DHCP is used if a neighbour's profiles show that it fits.
    #[display("DHCP, if another node's profiles show that it is enough")]
    Unstated,
    #[display("DHCP")]
    Dhcp,
    /// The spare host has network data of its own.
    #[display("the host's own network data")]
    Kept,
    /// nmstate, staged in the run's Secret.
    #[display("nmstate from {source}")]
    Data { source: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EtcdPlan {
    /// The old node's member, and any that never started. No other is ever removed.
    pub remove: Vec<MemberId>,
    /// The voters that stay.
    pub survivors: Vec<MemberId>,
    /// The old node's three Secrets, as they were.
    pub secrets: Vec<Uid>,
    pub quorum_override: bool,
    pub redeploy: Redeploy,
    pub reason: String,
}

/// The MachineSet that owns the old Machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OwningSet {
    pub set: Target,
    pub replicas: u32,
    /// Its other Machines, which must all be there at the end.
    pub siblings: Vec<Uid>,
}
