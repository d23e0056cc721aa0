//! A run that works with no API: `recover` or `restore`. Its journal is a local file.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use derive_more::From;
use serde::{Deserialize, Serialize};

use super::action::all_of;
use super::bmc::Trust;
use super::facts::{Fact, Facts};
use super::finding::Finding;
use super::hold::Hold;
use super::masters::{Master, Script, Sighting, SshOptions};
use super::names::{NodeName, RunId, quoted};
use super::note::{BackupFile, BackupOrigin};
use super::request::Job;
use super::target::Target;
use super::time::{Time, minutes};

/// What the operator has asked for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RecoveryRequest {
    pub ssh: SshOptions,
    /// Where to look first.
    pub masters: Vec<String>,
    pub inventory: Vec<PathBuf>,
    pub trust: Option<Trust>,
    pub survivor: Option<String>,
    pub assume_off: Vec<String>,
    /// How long restarted servers get. `None` if none is to be restarted.
    pub boot_seconds: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlannedBackup {
    pub folder: PathBuf,
    pub files: Vec<BackupFile>,
    pub taken: Option<Time>,
    pub cluster: Option<BackupOrigin>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecoveryPlan {
    pub run: RunId,
    /// Its ID is empty, and its version has no z-stream, if no member answers.
    pub cluster: BackupOrigin,
    pub request: RecoveryRequest,
    pub masters: Vec<Master>,
    /// Set for a restore.
    pub backup: Option<PlannedBackup>,
    /// For a restore, where it is done. Otherwise the newest as the plan saw them.
    pub survivor: Option<NodeName>,
    /// The masters have the scripts of 4.18 and later.
    pub has_scripts: bool,
    pub warnings: Vec<Finding>,
}

impl RecoveryPlan {
    pub fn command(&self) -> &'static str {
        if self.backup.is_some() {
            "restore"
        } else {
            "recover"
        }
    }

    /// The command that resumes the run, and takes more flags for it.
    pub fn repeated(&self) -> String {
        match &self.backup {
            Some(backup) => format!(
                "replace-node restore {}",
                quoted(&backup.folder.display().to_string())
            ),
            None => "replace-node recover".into(),
        }
    }

    pub fn script(&self) -> Script {
        if self.backup.is_some() {
            Script::Restore
        } else {
            Script::Force
        }
    }

    pub fn is_attested(&self, master: &Master) -> bool {
        self.request
            .assume_off
            .iter()
            .any(|name| master.is_called(name))
    }

    pub fn majority(&self) -> usize {
        self.masters.iter().filter(|master| master.voter).count() / 2 + 1
    }
}

named_enum! {
    RecoveryStep {
        Revive = "revive",
        Save = "save",
        Upload = "upload",
        Fence = "fence",
        Stop = "stop",
        Rebuild = "rebuild",
        Hold = "hold",
        TakeOut = "take-out",
        Rejoin = "rejoin",
        Replace = "replace",
        Verify = "verify",
    }
}

impl RecoveryStep {
    /// Its title, and how long it may wait.
    pub fn declared(self) -> (&'static str, Duration) {
        let (title, limit) = match self {
            Self::Revive => ("Start the stopped members and servers", 10),
            Self::Save => ("Save the survivors' data", 15),
            Self::Upload => ("Copy the backup to the master", 15),
            Self::Fence => ("Fence the silent masters", 10),
            Self::Stop => ("Stop the other members", 10),
            Self::Rebuild => ("Start a cluster of one member", 30),
            Self::Hold => ("Hold Metal3 and the health checks", 30),
            Self::TakeOut => ("Take the dead masters out", 30),
            Self::Rejoin => ("Redeploy etcd on the live masters", 60),
            Self::Replace => ("Replace the dead masters", 30),
            Self::Verify => ("Compare the members' hashes", 30),
        };
        (title, minutes(limit))
    }
}

/// What the run has to remember, since no fact shows it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "mark", rename_all = "kebab-case")]
pub enum Milestone {
    Started {
        master: NodeName,
    },
    NotRevived,
    Saved {
        master: NodeName,
        path: PathBuf,
    },
    /// Its files cannot be read.
    Unsaved {
        master: NodeName,
        why: String,
    },
    Uploaded,
    Chosen {
        master: NodeName,
        index: Option<u64>,
    },
    /// Stored before the script is started. From here the run only goes forward.
    Rebuilding {
        dead: Vec<NodeName>,
        revision: i64,
    },
    Serving {
        revision: i64,
    },
    TakenOut {
        master: NodeName,
    },
    /// The cluster has no Node of it.
    Unknown {
        master: NodeName,
    },
    Redeploying {
        after: u64,
    },
    Rejoined,
    Replaced {
        master: NodeName,
    },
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
            Self::Redeploy(_) => write!(f, "force an etcd redeployment"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "end", rename_all = "kebab-case")]
pub enum Ending {
    /// Quorum came back by itself, and nothing was lost.
    Revived {
        down: Vec<NodeName>,
    },
    /// `missing` counts the voters that the cluster had, and has not got again.
    Rebuilt {
        voters: usize,
        missing: usize,
    },
    /// The release has no scripts for the rest.
    ByHand {
        dead: Vec<NodeName>,
    },
    Abandoned,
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
    End(Ending),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecoveryEntry {
    pub at: Time,
    pub step: Option<RecoveryStep>,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recovery {
    pub plan: RecoveryPlan,
    pub started: Time,
    pub started_by: String,
    pub milestones: Vec<(Time, Milestone)>,
    pub holds: Vec<Hold>,
    pub entries: Vec<RecoveryEntry>,
    pub ending: Option<Ending>,
}

impl Recovery {
    pub fn open(plan: RecoveryPlan, started_by: String, started: Time) -> Self {
        Self {
            plan,
            started,
            started_by,
            milestones: Vec::new(),
            holds: Vec::new(),
            entries: Vec::new(),
            ending: None,
        }
    }

    pub fn find<'a, T>(&'a self, pick: impl Fn(&'a Milestone) -> Option<T>) -> Option<T> {
        self.milestones
            .iter()
            .rev()
            .find_map(|(_, milestone)| pick(milestone))
    }

    pub fn has(&self, wanted: &Milestone) -> bool {
        self.milestones
            .iter()
            .any(|(_, milestone)| milestone == wanted)
    }

    pub fn saved(&self, name: &NodeName) -> Option<&PathBuf> {
        self.find(|milestone| match milestone {
            Milestone::Saved { master, path } if master == name => Some(path),
            _ => None,
        })
    }

    pub fn is_unsaved(&self, name: &NodeName) -> bool {
        self.find(|milestone| {
            matches!(milestone, Milestone::Unsaved { master, .. } if master == name).then_some(())
        })
        .is_some()
    }

    /// Whether the run has taken a dead master out, or has found nothing left to do for it.
    pub fn has_dealt_with(&self, name: &NodeName) -> bool {
        use Milestone::*;
        self.find(|milestone| matches!(milestone, TakenOut { master } | Unknown { master } | Replaced { master } if master == name).then_some(())).is_some()
    }
    pub fn chosen(&self) -> Option<(&NodeName, Option<u64>)> {
        self.find(|milestone| match milestone {
            Milestone::Chosen { master, index } => Some((master, *index)),
            _ => None,
        })
    }

    /// The masters that were fenced, and etcd's revision, when the script was started.
    pub fn rebuilding(&self) -> Option<(&[NodeName], i64)> {
        self.find(|milestone| match milestone {
            Milestone::Rebuilding { dead, revision } => Some((&dead[..], *revision)),
            _ => None,
        })
    }

    pub fn dead(&self) -> &[NodeName] {
        self.rebuilding().map_or(&[], |(dead, _)| dead)
    }

    /// The new cluster's first revision, once it serves.
    pub fn serving(&self) -> Option<i64> {
        self.find(|milestone| match milestone {
            Milestone::Serving { revision } => Some(*revision),
            _ => None,
        })
    }

    /// The fenced masters whose old systems Metal3 could still power on.
    pub fn watched(&self) -> impl Iterator<Item = &Master> {
        self.plan.masters.iter().filter(|master| {
            self.dead().contains(&master.name) && !self.has_dealt_with(&master.name)
        })
    }

    pub fn remark(&mut self, at: Time, step: Option<RecoveryStep>, text: String) {
        // An action that is tried again is one entry.
        if self.entries.last().is_none_or(|last| last.text != text) {
            self.entries.push(RecoveryEntry { at, step, text });
        }
    }
}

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
    pub open_runs: Fact<Vec<(Job, String)>>,
    pub hashes: Fact<Vec<MemberHash>>,
    /// A backup holds the pod that took it, and a restore brings that back.
    pub helper_pods: Fact<Vec<Target>>,
}
