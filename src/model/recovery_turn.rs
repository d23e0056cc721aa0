//! One tick of a recovery: what it sees, and what it can do.

use std::fmt;

use derive_more::From;

use super::facts::{Fact, Facts};
use super::finding::Finding;
use super::hold::Hold;
use super::journal::Journal;
use super::lists::all_of;
use super::masters::{Script, Sighting};
use super::names::{MemberId, NodeName, RunId};
use super::recovery::{Ending, Milestone};
use super::request::Job;
use super::target::{Kind, Target};
use super::time::Time;

/// The members' hashes at one revision. Those with another compaction cannot be compared.
#[derive(Clone, Debug, PartialEq)]
pub struct MemberHash {
    pub node: NodeName,
    pub compacted: i64,
    pub hash: u32,
}

#[derive(Clone, Debug, Default)]
pub struct RecoveryFacts {
    pub now: Time,
    /// Every master until the new cluster serves, and then only the BMCs of the watched ones.
    pub masters: Vec<Sighting>,
    /// The name of the cluster whose API has answered a read, which takes a quorum.
    pub api: Fact<String>,
    pub cluster: Facts,
    /// The operators' pods on each watched master.
    pub stranded: Fact<Vec<(NodeName, Vec<Target>)>>,
    pub open_runs: Fact<Vec<Journal>>,
    /// Those of `open_runs` whose holder is alive.
    pub driven: Vec<RunId>,
    /// The pods of OVN-Kubernetes.
    pub network_pods: Fact<Vec<Target>>,
    pub hashes: Fact<Vec<MemberHash>>,
    /// A backup holds the pod that took it, and a restore brings that back.
    pub helper_pods: Fact<Vec<Target>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RecoveryAction {
    StartMember(NodeName),
    PowerOn(NodeName),
    PowerOff(NodeName),
    Save(NodeName),
    Upload(NodeName),
    Run(Script, NodeName),
    Take(Hold),
    Release(Hold),
    /// It stays so: the host is deleted next.
    Detach(Target),
    ForceDelete(NodeName, Vec<Target>),
    DeleteHelper(Target),
    Redeploy(Target),
    /// Forces a new revision of the API server, the controller manager or the scheduler.
    RedeployOperand(Kind),
    StopApi(NodeName),
    StartApi(NodeName),
    /// Reads today's objects from this master, and saves them on the survivor.
    Capture(Vec<NodeName>),
    /// Writes the holds, and today's objects, to the new cluster's etcd.
    Rewrite(NodeName),
    Encrypt(Vec<Target>),
    RestartKubelet(NodeName),
    /// Sets the kubelet's certificates aside, so that it asks for new ones.
    ResetKubelet(NodeName),
    Approve(NodeName, Target),
    ResetNetwork(NodeName),
    RestartNetwork(Vec<Target>),
    /// Takes the run from its holder, and corrects its plan for the `voters` of the new cluster.
    Adopt {
        run: RunId,
        voters: Vec<MemberId>,
    },
    /// Releases these holds of the run, and closes it.
    Close {
        run: RunId,
        release: Vec<Hold>,
    },
    /// Lets Metal3 manage a host of the backup again.
    Unpause(Target),
}

impl fmt::Display for RecoveryAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::StartMember(name) => write!(f, "start etcd on {name}"),
            Self::PowerOn(name) => write!(f, "power on {name}"),
            Self::PowerOff(name) => write!(f, "power off {name}"),
            Self::Save(name) => write!(f, "save the etcd data of {name}"),
            Self::Upload(name) => write!(f, "copy the backup to {name}"),
            Self::Run(Script::Stop, name) => write!(f, "stop etcd on {name}"),
            Self::Run(Script::Force, name) => {
                write!(f, "force {name} into a cluster of one member")
            }
            Self::Run(Script::Restore, name) => write!(f, "restore the backup on {name}"),
            Self::Take(hold) => write!(f, "take hold: {hold}"),
            Self::Release(hold) => write!(f, "release hold: {hold}"),
            Self::Detach(host) => write!(f, "detach {host}"),
            Self::ForceDelete(_, pods) => write!(f, "force-delete {}", all_of(pods)),
            Self::DeleteHelper(pod) => write!(f, "delete {pod}"),
            Self::RedeployOperand(kind) => write!(f, "force a {kind} redeployment"),
            Self::StopApi(name) => write!(f, "stop the API server on {name}"),
            Self::StartApi(name) => write!(f, "start the API server on {name}"),
            Self::Capture(names) => write!(f, "read today's objects from {}", all_of(names)),
            Self::Rewrite(name) => write!(f, "write the holds to etcd on {name}"),
            Self::Encrypt(objects) => write!(f, "have {} objects encrypted again", objects.len()),
            Self::RestartKubelet(name) => write!(f, "restart the kubelet of {name}"),
            Self::ResetKubelet(name) => {
                write!(f, "make the kubelet of {name} ask for new certificates")
            }
            Self::Approve(name, csr) => write!(f, "approve CSR {} of {name}", csr.name),
            Self::ResetNetwork(name) => write!(f, "set aside the OVN databases of {name}"),
            Self::RestartNetwork(pods) => write!(f, "delete {} OVN-Kubernetes pods", pods.len()),
            Self::Adopt { run, .. } => write!(f, "take over run {run}"),
            Self::Close { run, .. } => write!(f, "close run {run}"),
            Self::Unpause(host) => write!(f, "unpause {host}"),
            Self::Redeploy(_) => write!(f, "force an etcd redeployment"),
        }
    }
}

/// What to do next. `A` is an action, or its permit.
#[derive(Clone, Debug, PartialEq, From)]
pub enum Turn<A = RecoveryAction> {
    Wait(String),
    #[from]
    Blocked(Finding),
    Record(Milestone),
    Act(A),
    /// An ordinary run, with its own plan and journal.
    Delegate(Job, NodeName),
    /// The run that the recovery has adopted.
    Resume(RunId),
    End(Ending),
}
