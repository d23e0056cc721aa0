//! The journal of `recover` and `restore`. It is a local file, and once the API is back it is in the
//! ledger too.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::claim::Claim;
use super::finding::Finding;
use super::hardware::SystemUuid;
use super::hold::{Change, Hold};
use super::masters::Master;
use super::names::{HostName, NodeName, RunId};
use super::plan::{CONTROL_PLANE_SLOT, Plan};
use super::recovery_plan::{RecoveryPlan, RecoveryStep};
use super::request::Job;
use super::target::Target;
use super::time::Time;

/// A host of the backup that may be released if this very server is seen to run its node.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RewoundHost {
    pub host: HostName,
    pub node: NodeName,
    pub system: SystemUuid,
}

/// What was written to etcd while no API server ran.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Rewritten {
    /// How many of today's objects were kept, and how many of the backup's were deleted.
    pub kept: usize,
    pub deleted: usize,
    pub paused_checks: Vec<Target>,
    pub rewound_hosts: Vec<RewoundHost>,
    /// The live masters whose Nodes were those of an earlier installation.
    pub reinstalled: Vec<NodeName>,
    /// The live masters that the restored cluster does not know.
    pub unknown: Vec<NodeName>,
    /// Stored unencrypted, since the backup lacks today's key.
    pub plain: Vec<Target>,
    /// etcd's revision afterwards.
    pub revision: i64,
}

/// What the run has to remember, since no fact shows it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "mark", rename_all = "kebab-case")]
pub enum Milestone {
    /// A member has answered a read that takes a quorum, with nothing forced.
    QuorumBack,
    /// The first way has worked, but for the masters that are `down`.
    Revived {
        down: Vec<NodeName>,
    },
    /// An API server was stopped, and is not started again before [`Self::Rewritten`].
    ApiStopped,
    /// Today's objects are saved on the survivor.
    Captured,
    Rewritten(Box<Rewritten>),
    ApiStarted,
    /// The API server has encrypted what the rewrite had to store in plain form.
    Encrypted,
    KubeletRestarted {
        master: NodeName,
    },
    KubeletReset {
        master: NodeName,
    },
    NetworkReset {
        master: NodeName,
    },
    NetworkRestarted,
    /// This run goes on as a part of the recovery.
    Adopted {
        run: RunId,
        node: NodeName,
    },
    Closed {
        run: RunId,
    },
    /// Every run that was open has been adopted, closed or left as it is.
    TookOver,
    /// A static-pod operator other than etcd's was at revision `after` when it was forced.
    Forced {
        component: String,
        after: u64,
    },
    /// Something that the operator has to do afterwards.
    Left {
        finding: Finding,
    },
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
    /// Only in stored records: the operator was left to finish it.
    ByHand {
        dead: Vec<NodeName>,
    },
    Abandoned,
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
    /// Why it last stopped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finding: Option<Finding>,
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
            finding: None,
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
        self.find(|milestone| matches!(milestone, TakenOut { master } | Unknown { master } | Replaced { master } | Adopted { node: master, .. } if master == name).then_some(())).is_some()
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

    pub fn reach(&mut self, at: Time, milestone: Milestone) {
        if let Milestone::Rewritten(rewritten) = &milestone {
            let paused = rewritten.paused_checks.iter();
            self.holds = paused
                .map(|check| Hold::new(check.clone(), Change::Paused))
                .collect();
        }
        if !matches!(milestone, Milestone::ApiStopped) || !self.has(&milestone) {
            self.milestones.push((at, milestone));
        }
    }

    pub fn reached_at(&self, is_it: impl Fn(&Milestone) -> bool) -> Option<Time> {
        self.milestones
            .iter()
            .find(|(_, milestone)| is_it(milestone))
            .map(|(at, _)| *at)
    }

    pub fn rewritten(&self) -> Option<&Rewritten> {
        self.find(|milestone| match milestone {
            Milestone::Rewritten(rewritten) => Some(&**rewritten),
            _ => None,
        })
    }

    /// The masters that were still down when the first way had worked.
    pub fn revived(&self) -> Option<&[NodeName]> {
        self.find(|milestone| match milestone {
            Milestone::Revived { down } => Some(&down[..]),
            _ => None,
        })
    }

    /// Whether it has tried to stop an API server.
    pub fn has_stopped_an_api(&self) -> bool {
        self.has(&Milestone::ApiStopped)
            || self
                .entries
                .iter()
                .any(|entry| entry.step == Some(RecoveryStep::StopApi))
    }

    /// Another machine's copy, with the flags and the paths of this machine's.
    pub fn with_request_of(mut self, own: &Self) -> Self {
        self.plan.request = own.plan.request.clone();
        self
    }

    /// Whether the rest is done through the API.
    pub fn uses_api(&self) -> bool {
        self.revived().is_some() || self.has(&Milestone::ApiStarted)
    }

    pub fn adopted(&self) -> Option<(&RunId, &NodeName)> {
        self.find(|milestone| match milestone {
            Milestone::Adopted { run, node } => Some((run, node)),
            _ => None,
        })
    }

    /// The masters that were alive when etcd was rebuilt, and that are to rejoin it.
    pub fn live(&self) -> impl Iterator<Item = &Master> {
        let unknown = self.rewritten().map_or(&[][..], |own| &own.unknown);
        self.plan
            .masters
            .iter()
            .filter(|master| !self.dead().contains(&master.name) && !unknown.contains(&master.name))
    }

    pub fn left(&self) -> impl Iterator<Item = &Finding> {
        self.milestones
            .iter()
            .filter_map(|(_, milestone)| match milestone {
                Milestone::Left { finding } => Some(finding),
                _ => None,
            })
    }

    pub fn step(&self) -> Option<RecoveryStep> {
        self.entries.iter().rev().find_map(|entry| entry.step)
    }

    /// Until it has dealt with the runs that were open, nothing else may start or go on.
    pub fn bars_everything(&self) -> bool {
        !self.has(&Milestone::TookOver)
    }

    pub fn claims(&self) -> Vec<Claim> {
        if self.bars_everything() {
            return vec![Claim::Cluster];
        }
        let masters = self.plan.masters.iter().flat_map(|master| {
            let server = master
                .server
                .as_ref()
                .map(|server| Claim::Server(server.bmc.clone()));
            [Claim::Name(master.name.to_string())]
                .into_iter()
                .chain(server)
        });
        masters
            .chain([Claim::Slot(CONTROL_PLANE_SLOT.into())])
            .collect()
    }

    /// Whether the run of `plan` has to wait. A recovery lends its claims to the runs that it needs.
    pub fn bars(&self, plan: &Plan) -> bool {
        let has_rejoined = self.has(&Milestone::Rejoined);
        match plan.job() {
            _ if self.bars_everything() => true,
            _ if !plan.is_on_master() || self.revived().is_some() => false,
            // Its rollout would stall on the Node of another dead master.
            _ if self.adopted().is_some_and(|(run, _)| *run == plan.run) => {
                self.watched().next().is_some()
            }
            Job::TakeOut | Job::Replace => {
                !has_rejoined
                    && self
                        .dead()
                        .iter()
                        .all(|dead| dead.as_str() != plan.subject())
            }
            Job::RepairEtcd | Job::RebuildStorage => !has_rejoined,
            Job::Maintain | Job::Remove | Job::Add | Job::Recycle | Job::Drain => true,
        }
    }

    pub fn remark(&mut self, at: Time, step: Option<RecoveryStep>, text: String) {
        // An action that is tried again is one entry.
        if self.entries.last().is_none_or(|last| last.text != text) {
            self.entries.push(RecoveryEntry { at, step, text });
        }
    }
}
