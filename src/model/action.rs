//! What a step can ask for: a change, a note in the journal, more time, or a person.

use std::fmt;

use crate::model::facts::Unknown;
use crate::model::finding::{Code, Finding};
use crate::model::group::GroupAction;
use crate::model::hold::Hold;
use crate::model::names::{MachineName, MemberId, NodeName};
use crate::model::note::Note;
use crate::model::target::Target;

/// A step's verdict: done, with the evidence, or what it needs first.
pub type Decision = Result<String, Pending>;

#[derive(Clone, Debug, PartialEq)]
pub enum Pending {
    Wait(String),
    Blocked(Finding),
    Act(Action),
    Record(Note),
}

impl From<Unknown> for Pending {
    fn from(Unknown(why): Unknown) -> Self {
        Self::Wait(why)
    }
}

impl From<Finding> for Pending {
    fn from(finding: Finding) -> Self {
        Self::Blocked(finding)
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
    next: impl Into<String>,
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
    TaintOutOfService(Target),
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
    Group(GroupAction),
}

impl Action {
    /// Once one of these has been tried, a run only goes forward.
    pub fn irreversible(&self) -> bool {
        match self {
            Self::StopEtcd(_)
            | Self::TaintOutOfService(_)
            | Self::RemoveMember { .. }
            | Self::DeleteEtcdSecret(_)
            | Self::ForceRedeployment { .. }
            | Self::MarkForDeletion(_)
            | Self::DeleteOld(_)
            | Self::WriteBmcSecret(_)
            | Self::CreateHost
            | Self::CreateMachine
            | Self::AssignHost { .. }
            | Self::Deploy(_) => true,
            Self::Backup(_)
            | Self::ReadNetwork(_)
            | Self::Take(_)
            | Self::Release(_)
            | Self::Evict(_)
            | Self::MoveLeader { .. }
            | Self::PowerOff
            | Self::ForceDelete(_)
            | Self::DisableCleaning(_)
            | Self::ClearDetachOptions(_)
            | Self::WriteNetworkSecret(_)
            | Self::WriteMetaDataSecret(_)
            | Self::DiscardHost(_)
            | Self::ConfigureHost(_)
            | Self::Approve(_)
            | Self::Decorate(_) => false,
            Self::Group(action) => action.irreversible(),
        }
    }
}

/// The first few of a list, for a line that a person reads.
pub fn some_of<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 5;
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(SHOWN).map(|i| i.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Backup(on) => write!(f, "save a snapshot and the static pods of {}", on.node),
            Self::ReadNetwork(on) => write!(f, "read the network profiles of {}", on.node),
            Self::StopEtcd(on) => write!(f, "move etcd's manifest and data aside on {}", on.node),
            Self::Take(hold) => write!(f, "take hold: {hold}"),
            Self::Release(hold) => write!(f, "release hold: {hold}"),
            Self::Evict(pods) => write!(f, "evict {}", some_of(pods)),
            Self::MoveLeader { from, to } => write!(f, "move leadership from {from} to {to}"),
            Self::PowerOff => write!(f, "power off the old server"),
            Self::TaintOutOfService(node) => write!(f, "taint {node} out of service"),
            Self::ForceDelete(pods) => write!(f, "force-delete {}", some_of(pods)),
            Self::RemoveMember { id, .. } => write!(f, "remove etcd member {id}"),
            Self::DeleteEtcdSecret(old) | Self::DeleteOld(old) => write!(f, "delete {old}"),
            Self::ForceRedeployment { .. } => write!(f, "force an etcd redeployment"),
            Self::DisableCleaning(host) => write!(f, "turn off disk cleaning on {host}"),
            Self::ClearDetachOptions(host) => write!(f, "empty the detach annotation of {host}"),
            Self::WriteMetaDataSecret(_) => write!(f, "write the new host's metaData Secret"),
            Self::MarkForDeletion(machine) => write!(f, "mark {machine} to go first"),
            Self::WriteBmcSecret(_) => write!(f, "write the new host's BMC Secret"),
            Self::WriteNetworkSecret(_) => write!(f, "write the new host's network Secret"),
            Self::CreateHost => write!(f, "create the new BareMetalHost"),
            Self::DiscardHost(host) => write!(f, "delete {host}, to make it again as amended"),
            Self::ConfigureHost(host) => write!(f, "bring {host} in line with the plan"),
            Self::CreateMachine => write!(f, "create the new Machine"),
            Self::AssignHost { host, machine } => write!(f, "give {host} to Machine {machine}"),
            Self::Deploy(host) => write!(f, "install {host}"),
            Self::Group(action) => action.fmt(f),
            Self::Approve(csr) => write!(f, "approve CSR {}", csr.name),
            Self::Decorate(target) => write!(f, "put the labels and taints on {target}"),
        }
    }
}
