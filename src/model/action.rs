//! What a step can ask for: a change, a note in the journal, more time, or a person.

use std::fmt;

use derive_more::From;

use super::advice::Advice;
use super::facts::Unknown;
use super::finding::{Code, Finding};
use super::group::Phase;
use super::hold::Hold;
use super::hub::HubChange;
use super::iso::GoAhead;
use super::lists::all_of;
use super::names::{MachineName, MemberId, NodeName};
use super::note::Note;
use super::storage::VolumeLink;
use super::target::{Kind, Target};

/// A step's verdict: done, with the evidence, or what it needs first.
pub type Decision = Result<String, Pending>;

#[derive(Clone, Debug, PartialEq, From)]
pub enum Pending {
    Wait(String),
    #[from]
    Blocked(Finding),
    Act(Action),
    Record(Note),
    /// Each node of the batch gets a run of its own.
    Delegate,
}

impl From<Unknown> for Pending {
    fn from(Unknown(why): Unknown) -> Self {
        Self::Wait(why)
    }
}

pub fn wait<T>(why: impl Into<String>) -> Result<T, Pending> {
    Err(Pending::Wait(why.into()))
}

pub fn act<T>(action: Action) -> Result<T, Pending> {
    Err(Pending::Act(action))
}

pub fn blocked<T>(
    code: Code,
    evidence: impl Into<String>,
    next: impl Into<Advice>,
) -> Result<T, Pending> {
    Err(Finding::blocker(code, evidence, next).into())
}

/// A short-lived pod: the node for it, and an image that the node already has.
#[derive(Clone, Debug, PartialEq)]
pub struct HelperPod {
    pub node: NodeName,
    pub image: String,
}

/// One change. Each survives being repeated, and having its reply lost.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Backup(HelperPod),
    ReadNetwork(HelperPod),
    StopEtcd(HelperPod),
    Take(Hold),
    Release(Hold),
    Evict(Vec<Target>),
    MoveLeader {
        from: NodeName,
        to: MemberId,
    },
    PowerOff,
    /// For maintenance. Only a system that has crashed is `forced` off.
    ShutDown {
        forced: bool,
    },
    PowerOn,
    /// One half of a reboot. Not every BMC can restart a server in one request.
    Reboot {
        on: bool,
    },
    /// Stores the record from which the old node can be brought back.
    SaveRecord,
    /// Deletes that record.
    Forget(Target),
    /// Gives a MachineSet back the replica that `take-out` took from it.
    GrowSet(Target),

    LiftOutOfService(Target),
    ForceDelete(Vec<Target>),
    RemoveMember {
        id: MemberId,
        via: NodeName,
    },
    DeleteEtcdSecret(Target),
    ForceRedeployment {
        operator: Target,
        revision: u64,
    },
    DisableCleaning(Target),
    /// Empties the detach annotation, whose value can delay the host's deletion for ever.
    ClearDetachOptions(Target),
    MarkForDeletion(Target),
    DeleteOld(Target),
    WriteBmcSecret(Option<Target>),
    WriteNetworkSecret(Option<Target>),
    WriteMetaDataSecret(Option<Target>),
    CreateHost,
    /// Deletes the run's own host, whose immutable fields an amendment has outdated.
    DiscardHost(Target),
    /// Deletes a host or a Secret that an aborted run has created.
    DeleteOwn(Target),
    /// Marks a Machine that waits for a host as this run's.
    AdoptMachine(Target),
    ConfigureHost(Target),
    CreateMachine,
    AssignHost {
        host: Target,
        machine: MachineName,
    },
    /// Starts the installation where no Machine will.
    Deploy(Target),
    Approve(Target),
    /// Puts the plan's labels and taints on a Machine or a Node.
    Decorate(Target),
    /// Calls a hook for one node, or with `None` for the run.
    Hook(Phase, Option<String>),
    /// Cordons for good.
    Cordon(Target),
    /// Keeps a released server from being chosen again.
    Quarantine(Target),
    MarkInPool(Target),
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
    CreatePoolHost(usize),
    ConfigurePoolHost(usize, Target),
    CreateSet,
    DecorateArrival(Target),
    Relink(VolumeLink),
    /// Names the new node in place of the old one.
    SelectNewNode(Target),
    /// Runs ODF's removal job for the OSDs that have these IDs now.
    PurgeOsds(Vec<String>),
    DeleteRemovalJob(Target),
    /// Deletes the volume of an OSD that has been purged.
    DeleteVolume(Target),
    /// Gives Pacemaker the new server's BMC, with the login that this Secret of its host holds.
    WriteFencingSecret {
        existing: Option<Target>,
        login: String,
    },
    /// Detaches for good.
    Detach(Target),
    /// Sets a one-time boot from the inserted ISO, and powers the new server on.
    BootIso,
    StopNewServer,
    GoAhead(Box<GoAhead>),
    /// Powers the new server on, once its disk is written.
    BootDisk,
    /// Creates the host of a server that Metal3 does not manage.
    CreateUnmanagedHost,
    /// Writes the status that Metal3 would write for that host.
    DescribeHost(Target),
    /// Creates the Machine of that host.
    CreateLinkedMachine(Target),
    /// Stores the new server's settings in place of the old one's, or only deletes those.
    StoreServer,
    DeleteOnHub(Target),
    /// Creates the new node's object of this kind.
    CreateOnHub(Kind),
    /// Edits a ClusterInstance that is not in Git.
    ChangeInstance(HubChange),
    /// Has the hub leave this host's server off, with its disks as they are.
    KeepOff(Target),
    /// Writes the patch that a person commits to Git.
    WriteCommit(HubChange),
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Backup(on) => write!(f, "save a backup of etcd from {}", on.node),
            Self::ReadNetwork(on) => write!(f, "read the network profiles of {}", on.node),
            Self::StopEtcd(on) => write!(f, "move etcd's manifest and data aside on {}", on.node),
            Self::Take(hold) => write!(f, "take hold: {hold}"),
            Self::Release(hold) => write!(f, "release hold: {hold}"),
            Self::Evict(pods) => write!(f, "evict {}", all_of(pods)),
            Self::MoveLeader { from, to } => write!(f, "move leadership from {from} to {to}"),
            Self::PowerOff => write!(f, "power off the old server"),
            Self::ShutDown { forced: false } => write!(f, "ask the server to shut down"),
            Self::ShutDown { forced: true } => write!(f, "power off the server"),
            Self::PowerOn => write!(f, "power on the server"),
            Self::Reboot { on: false } => write!(f, "power the server off, to reboot it"),
            Self::Reboot { on: true } => write!(f, "power the server on again"),
            Self::SaveRecord => write!(f, "save the node's objects and Secrets"),
            Self::Forget(record) => write!(f, "delete {record} and its Secret"),
            Self::GrowSet(set) => write!(f, "scale {set} up by one"),

            Self::LiftOutOfService(node) => write!(f, "take the out-of-service taint off {node}"),
            Self::ForceDelete(pods) => write!(f, "force-delete {}", all_of(pods)),
            Self::RemoveMember { id, .. } => write!(f, "remove etcd member {id}"),
            Self::AdoptMachine(machine) => write!(f, "mark {machine} as the new node's"),
            Self::DeleteEtcdSecret(old) | Self::DeleteOld(old) | Self::DeleteOwn(old) => {
                write!(f, "delete {old}")
            }
            Self::ForceRedeployment { .. } => write!(f, "force an etcd redeployment"),
            Self::DisableCleaning(host) => write!(f, "turn off disk cleaning on {host}"),
            Self::ClearDetachOptions(host) => write!(f, "empty the detach annotation of {host}"),
            Self::WriteMetaDataSecret(_) => write!(f, "write the new host's metaData Secret"),
            Self::MarkForDeletion(machine) | Self::MarkInPool(machine) => {
                write!(f, "mark {machine} to go first")
            }
            Self::WriteBmcSecret(_) => write!(f, "write the new host's BMC Secret"),
            Self::WriteNetworkSecret(_) => write!(f, "write the new host's network Secret"),
            Self::CreateHost | Self::CreateUnmanagedHost => {
                write!(f, "create the new BareMetalHost")
            }
            Self::DiscardHost(host) => write!(f, "delete {host}, to make it again as amended"),
            Self::ConfigureHost(host) => write!(f, "update {host} to match the plan"),
            Self::CreateMachine | Self::CreateLinkedMachine(_) => {
                write!(f, "create the new Machine")
            }
            Self::AssignHost { host, machine } => write!(f, "give {host} to Machine {machine}"),
            Self::Deploy(host) => write!(f, "install {host}"),

            Self::Hook(phase, node) => {
                write!(
                    f,
                    "call the {} hook for {}",
                    phase.as_str(),
                    node.as_deref().unwrap_or("the run")
                )
            }

            Self::Cordon(node) => write!(f, "cordon {node}"),
            Self::Quarantine(host) => write!(f, "keep {host} from being chosen again"),
            Self::Unmark(target) => write!(f, "take this run's marks off {target}"),
            Self::Shrink { owner, .. } => write!(f, "lower the count on {owner}"),
            Self::Grow { owner, .. } => write!(f, "raise the count on {owner}"),
            Self::DeleteMachine(machine) => write!(f, "delete {machine}"),
            Self::Remediate(machine) => write!(f, "ask for {machine} to be remediated"),
            Self::CreatePoolHost(index) => {
                write!(f, "create new host {} and its Secrets", index + 1)
            }
            Self::ConfigurePoolHost(_, host) => write!(f, "update {host} to match the plan"),
            Self::Relink(link) => write!(f, "link {} to disk {}", link.path, link.device_id),
            Self::SelectNewNode(target) => write!(f, "name the new node in {target}"),
            Self::PurgeOsds(ids) => write!(f, "purge OSD {}", all_of(ids)),
            Self::DeleteRemovalJob(target) | Self::DeleteVolume(target) => {
                write!(f, "delete {target}")
            }
            Self::WriteFencingSecret { .. } => write!(f, "write the new node's fencing Secret"),
            Self::Detach(host) => write!(f, "detach {host}"),
            Self::BootIso => write!(f, "boot the new server from the ISO"),
            Self::StopNewServer => write!(f, "power off the new server"),
            Self::GoAhead(given) => write!(
                f,
                "let boot {} of the live system write to {}",
                given.boot, given.disk
            ),
            Self::BootDisk => write!(f, "boot the new server from its disk"),
            Self::DescribeHost(host) => write!(f, "write the addresses in the status of {host}"),
            Self::StoreServer => write!(f, "update the stored settings of the server"),
            Self::DeleteOnHub(target) if target.kind == Kind::HubHost => {
                write!(f, "delete {target}")
            }
            Self::DeleteOnHub(target) => write!(f, "delete {target} on the hub"),
            Self::CreateOnHub(kind @ (Kind::HubHost | Kind::HubSecret)) => {
                write!(f, "create {kind} for the new node")
            }
            Self::CreateOnHub(kind) => write!(f, "create the new node's {kind} on the hub"),
            Self::ChangeInstance(HubChange::DeleteHost) => {
                write!(f, "have the ClusterInstance prune the old node's objects")
            }
            Self::ChangeInstance(HubChange::RemoveEntry) => {
                write!(f, "remove the old node from the ClusterInstance")
            }
            Self::ChangeInstance(HubChange::AddHost) => {
                write!(f, "add the new node to the ClusterInstance")
            }
            Self::ChangeInstance(HubChange::KeepOff) => write!(f, "keep the old server off"),
            Self::KeepOff(host) => write!(f, "set {host} offline, with no disk cleaning"),
            Self::WriteCommit(change) => write!(f, "write the patch {change} for Git"),
            Self::CreateSet => write!(f, "create the MachineSet"),
            Self::Approve(csr) => write!(f, "approve CSR {}", csr.name),
            Self::Decorate(target) | Self::DecorateArrival(target) => {
                write!(f, "put the labels and taints on {target}")
            }
        }
    }
}
