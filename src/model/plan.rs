//! A plan freezes every choice of a run: who goes, who comes, and the steps between.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::bmc::{BmcAddress, Trust};
use crate::model::finding::Finding;
use crate::model::group::{Batch, Group, Hooks, Scope, Workload};
use crate::model::hardware::{BootMode, Mac, RootHints, SystemUuid};
use crate::model::labels::{Labels, Taint};
use crate::model::names::{HostName, MachineName, MemberId, NodeName, RunId, Uid};
use crate::model::network::NetworkRecord;
use crate::model::objects::Role;
use crate::model::request::{DrainOptions, Job, Redeploy, Waivers};
use crate::model::target::Target;
use crate::model::time::minutes;
use crate::model::version::Version;

pub const PLAN_VERSION: u32 = 1;
pub const CONTROL_PLANE_SLOT: &str = "control-plane";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub format_version: u32,
    pub run: RunId,
    pub job: Job,
    /// The lock that the run takes: the control plane, a MachineSet or a lone worker.
    pub slot: String,
    pub cluster: ClusterIdentity,
    pub role: Role,
    pub old: Option<Old>,
    pub new: Option<New>,
    pub etcd: Option<EtcdPlan>,
    pub pool: Option<Pool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Group>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch: Option<Batch>,
    /// The batch that this run is a part of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<RunId>,
    #[serde(default, skip_serializing_if = "Hooks::is_empty")]
    pub hooks: Hooks,
    /// What had pods on the old node, and has to be Ready again before the batch moves on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workloads: Vec<Workload>,
    #[serde(default, skip_serializing_if = "Waivers::is_empty")]
    pub waivers: Waivers,
    /// Operators that were already unwell, and so do not count against the result.
    pub unwell_operators: Vec<String>,
    pub warnings: Vec<Finding>,
    pub steps: Vec<Step>,
    /// How many times `resume --amend` has changed the plan.
    pub amendment: u32,
}

impl Plan {
    /// The name that the operator knows the run by.
    pub fn subject(&self) -> &str {
        let old = self.old.as_ref().map(|old| &old.name);
        let new = self.new.as_ref().map(|new| &new.name);
        let pool = self.group.as_ref().map(|group| group.pool.name.as_str());
        old.or(new)
            .map(NodeName::as_str)
            .or(pool)
            .unwrap_or(self.job.as_str())
    }

    /// What the run does, in a few words.
    pub fn title(&self) -> String {
        let nodes = |count| match count {
            1 => "1 node".into(),
            count => format!("{count} nodes"),
        };
        match (&self.batch, &self.group) {
            (Some(batch), _) if batch.each == Job::Drain => {
                format!("drain {}", nodes(batch.nodes.len()))
            }
            (Some(batch), _) => format!("{} {}", self.job.as_str(), nodes(batch.nodes.len())),
            (_, Some(group)) if self.job == Job::Add => format!(
                "add {} to {}",
                nodes(group.arrivals as usize),
                group.pool.name
            ),
            _ => format!("{} {}", self.job.as_str(), self.subject()),
        }
    }

    /// Whether it, or one of its nodes' runs, saves a backup.
    pub fn backs_up(&self) -> bool {
        let of_master = |batch: &Batch| {
            self.cluster.version.is_openshift()
                && batch.nodes.iter().any(|item| item.role.runs_etcd())
        };
        self.steps.contains(&Step::Backup) || self.batch.as_ref().is_some_and(of_master)
    }

    /// Where its Machines are, unless the run fences and installs by itself.
    pub fn scope(&self) -> Option<&Scope> {
        let batch = self.batch.as_ref().map(|batch| &batch.scope);
        let group = self.group.as_ref().map(|group| &group.scope);
        batch
            .or(group)
            .or((self.job == Job::Drain).then_some(&Scope::Unmanaged))
    }

    /// Every node and host name that the run needs for itself.
    pub fn names(&self) -> Vec<&str> {
        let old = self.old.iter().map(|old| old.name.as_str());
        let new = (self.new.iter()).flat_map(|new| [new.name.as_str(), new.host.as_str()]);
        let hosts = self
            .group
            .iter()
            .flat_map(|group| &group.hosts)
            .map(|host| host.name.as_str());
        let items = self
            .batch
            .iter()
            .flat_map(|batch| &batch.nodes)
            .map(|item| item.name.as_str());
        old.chain(new).chain(hosts).chain(items).collect()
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
}

/// How the old node is kept from acting as the one that it was.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "method", rename_all = "kebab-case")]
pub enum Fence {
    Redfish(Box<ProvedServer>),
    /// `--assume-off`: a person's word that the server is off.
    Attested {
        by: String,
        why: String,
    },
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
    /// An `available` host that is used as it stands.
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "mode", rename_all = "kebab-case")]
pub enum Network {
    /// Only in stored plans: DHCP is used if a neighbour's profiles show that it fits.
    Unstated,
    Dhcp,
    /// The spare host has network data of its own.
    Kept,
    /// nmstate, staged in the run's Secret.
    Data {
        source: String,
    },
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unstated => write!(f, "DHCP, if a neighbour's profiles show that it will do"),
            Self::Dhcp => write!(f, "DHCP"),
            Self::Kept => write!(f, "the host's own network data"),
            Self::Data { source } => write!(f, "nmstate from {source}"),
        }
    }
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
pub struct Pool {
    pub set: Target,
    pub replicas: u32,
    /// Its other Machines, which must all be there at the end.
    pub siblings: Vec<Uid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    Check,
    Stage,
    Backup,
    CheckNetwork,
    Pause,
    Drain,
    MoveLeader,
    Fence,
    StopEtcd,
    ReleasePods,
    RemoveMember,
    Redeploy,
    DeleteOld,
    CreateHost,
    Install,
    ApproveCsrs,
    AwaitVoter,
    Finish,
    BeforeHook,
    AfterHook,
    HoldScaling,
    CordonAll,
    WorkThrough,
    Retire,
    Recreate,
    PrepareHosts,
    Grow,
    AwaitNodes,
    AwaitWorkloads,
    Release,
}

impl Step {
    pub fn title(self) -> &'static str {
        match self {
            Self::Check => "Check the node and the cluster",
            Self::Stage => "Open the journal and stage credentials",
            Self::Backup => "Back up etcd",
            Self::CheckNetwork => "Check that DHCP will do",
            Self::Pause => "Pause competing remediation",
            Self::Drain => "Drain the node",
            Self::MoveLeader => "Move etcd leadership off the node",
            Self::Fence => "Fence the old server",
            Self::StopEtcd => "Stop the member and move its data aside",
            Self::ReleasePods => "Release the node's pods and volumes",
            Self::RemoveMember => "Remove the etcd member",
            Self::Redeploy => "Delete its Secrets and redeploy etcd",
            Self::DeleteOld => "Delete the old host, Node and Machine",
            Self::CreateHost => "Create and inspect the new host",
            Self::Install => "Install the new node",
            Self::ApproveCsrs => "Approve the node's certificates",
            Self::AwaitVoter => "Wait for the new member to vote",
            Self::Finish => "Restore labels and verify",
            Self::BeforeHook => "Call the before hook",
            Self::AfterHook => "Call the after hook",
            Self::HoldScaling => "Hold autoscalers off",
            Self::CordonAll => "Cordon the nodes",
            Self::WorkThrough => "Work through the nodes",
            Self::Retire => "Mark the Machine and shrink its pool",
            Self::Recreate => "Have the pool make the Machine again",
            Self::PrepareHosts => "Prepare and inspect the hosts",
            Self::Grow => "Grow the pool",
            Self::AwaitNodes => "Wait for the new nodes",
            Self::AwaitWorkloads => "Wait for evicted workloads",
            Self::Release => "Release the holds",
        }
    }

    pub fn irreversible(self) -> bool {
        match self {
            Self::StopEtcd
            | Self::ReleasePods
            | Self::RemoveMember
            | Self::Redeploy
            | Self::DeleteOld
            | Self::WorkThrough
            | Self::Retire
            | Self::Recreate
            | Self::Grow
            | Self::Install => true,
            Self::Check
            | Self::Stage
            | Self::Backup
            | Self::CheckNetwork
            | Self::Pause
            | Self::Drain
            | Self::MoveLeader
            | Self::Fence
            | Self::CreateHost
            | Self::ApproveCsrs
            | Self::AwaitVoter
            | Self::BeforeHook
            | Self::AfterHook
            | Self::HoldScaling
            | Self::CordonAll
            | Self::PrepareHosts
            | Self::AwaitNodes
            | Self::AwaitWorkloads
            | Self::Release
            | Self::Finish => false,
        }
    }

    /// How long the step may take on real hardware, not counting API outages.
    pub fn deadline(self) -> Duration {
        minutes(match self {
            Self::Check | Self::Stage | Self::Pause | Self::MoveLeader => 5,
            Self::CheckNetwork | Self::StopEtcd | Self::ReleasePods => 10,
            Self::RemoveMember | Self::Redeploy => 10,
            Self::HoldScaling | Self::CordonAll | Self::Grow | Self::Release => 10,
            Self::Fence => 15,
            Self::BeforeHook | Self::AfterHook | Self::AwaitWorkloads => 30,
            // Counts only while no node can be begun.
            Self::WorkThrough => 30,
            Self::Retire | Self::Recreate | Self::PrepareHosts | Self::AwaitNodes => 60,
            Self::Backup | Self::Drain => 30,
            // A host whose BMC is dead takes 24 minutes to go on 4.14, and a rollout follows.
            Self::DeleteOld => 50,
            Self::CreateHost | Self::ApproveCsrs => 45,
            Self::Install | Self::AwaitVoter => 60,
            // A reboot into the node's own pool, two rollouts, and the operators' recovery.
            Self::Finish => 90,
        })
    }
}
