//! What is true in the simulated cluster, and what its controllers, a fault or an action change.

use crate::model::{Action, BackupRecord, Change, Job, Kind, Note};
use crate::model_check::parts::NOW;

pub type Harm = &'static str;

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub job: Job,
    pub is_control_plane: bool,
    pub is_alive: bool,
    pub is_metal3: bool,
    /// The plan installs the other host, and not the node's own.
    pub uses_spare: bool,
    /// The Machine has KubeadmControlPlane's cleanup hook.
    pub has_hook: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum OldMachine {
    Running,
    Condemned,
    Deleting,
    /// It is drained, and its member is removed.
    Terminating,
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum OwnHost {
    OldSystem,
    Deprovisioning,
    Available,
    /// The new Machine has it.
    Taken,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OtherHost {
    Spare,
    Reserved,
    Free,
    Taken,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum NewMachine {
    None,
    Waiting,
    Installing,
    Ready,
    Voting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Peer {
    Healthy,
    /// Only its etcd member is down, which no Machine or Node shows.
    MemberDown,
    /// Only its kubelet is down.
    NotReady,
    Marked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct World {
    pub power: bool,
    /// The old system runs its pods, but its kubelet is silent.
    pub is_hung: bool,
    pub bmc_moved: bool,
    pub host: OwnHost,
    pub kept_off: bool,
    pub quarantined: bool,
    pub own_reserved: bool,
    pub other: OtherHost,
    pub machine: OldMachine,
    pub marked: bool,
    /// A health check or a person has deleted the Machine.
    pub deleted_by_another: bool,
    pub cordoned: bool,
    pub tainted: bool,
    pub has_pod: bool,
    pub new: NewMachine,
    pub replicas: u32,
    pub peer: Peer,
    pub paused: bool,
    pub backed_up: bool,
}

fn forbid(applies: bool, harm: Harm) -> Result<(), Harm> {
    if applies { Err(harm) } else { Ok(()) }
}

impl World {
    pub fn new(case: Case) -> Self {
        Self {
            power: true,
            is_hung: !case.is_alive,
            bmc_moved: false,
            host: OwnHost::OldSystem,
            kept_off: false,
            quarantined: false,
            own_reserved: false,
            other: if case.uses_spare {
                OtherHost::Spare
            } else {
                OtherHost::Free
            },
            machine: OldMachine::Running,
            marked: false,
            deleted_by_another: false,
            cordoned: false,
            tainted: false,
            has_pod: true,
            new: NewMachine::None,
            replicas: 3,
            peer: Peer::Healthy,
            paused: false,
            backed_up: false,
        }
    }

    fn old_runs(&self) -> bool {
        self.power && self.host == OwnHost::OldSystem
    }

    pub fn old_is_ready(&self) -> bool {
        self.old_runs() && !self.is_hung
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn metal3_power(&self) -> Result<Option<Self>, Harm> {
        let is_provisioned = matches!(self.host, OwnHost::OldSystem | OwnHost::Taken);
        if !is_provisioned || self.power != self.kept_off {
            return Ok(None);
        }
        forbid(
            self.kept_off && self.host == OwnHost::Taken,
            "Metal3 powers the new node off",
        )?;
        forbid(
            !self.kept_off && self.host == OwnHost::OldSystem && self.tainted,
            "Metal3 starts a node that is out of service",
        )?;
        Ok(Some(self.with(|w| w.power = !w.kept_off)))
    }

    fn deletion(&self) -> Result<Option<Self>, Harm> {
        use OldMachine::*;
        let is_surplus = self.replicas < 3 && self.machine == Running;
        forbid(
            is_surplus && !self.marked,
            "the pool deletes another Machine",
        )?;
        Ok(Some(match (self.machine, self.host) {
            (Running, _) if is_surplus => self.with(|w| w.machine = Deleting),
            (Condemned, _) => self.with(|w| w.machine = Deleting),
            (Deleting, _) => self.with(|w| (w.machine, w.has_pod) = (Terminating, false)),
            (Terminating, OwnHost::OldSystem) => {
                self.with(|w| (w.host, w.power) = (OwnHost::Deprovisioning, true))
            }
            (Terminating, OwnHost::Deprovisioning) => {
                self.with(|w| (w.host, w.power) = (OwnHost::Available, false))
            }
            (Terminating, _) => {
                self.with(|w| (w.machine, w.tainted, w.cordoned) = (Gone, false, false))
            }
            (Running | Gone, _) => return Ok(None),
        }))
    }

    fn arrival(&self, case: Case) -> Result<Vec<Self>, Harm> {
        let onto = |new| self.with(|w| w.new = new);
        Ok(match self.new {
            NewMachine::None if self.machine == OldMachine::Gone && self.replicas == 3 => {
                vec![onto(NewMachine::Waiting)]
            }
            NewMachine::Waiting => {
                let is_own_free = self.host == OwnHost::Available
                    && !self.kept_off
                    && !self.quarantined
                    && !self.own_reserved;
                let is_other_free = self.other == OtherHost::Free && case.is_metal3;
                let is_unplanned = if case.uses_spare {
                    is_own_free
                } else {
                    is_other_free
                };
                forbid(
                    is_unplanned && !self.deleted_by_another,
                    "a host that is not in the plan is installed",
                )?;
                let own = is_own_free.then(|| {
                    onto(NewMachine::Installing)
                        .with(|w| (w.host, w.power) = (OwnHost::Taken, true))
                });
                own.into_iter()
                    .chain(
                        is_other_free.then(|| {
                            onto(NewMachine::Installing).with(|w| w.other = OtherHost::Taken)
                        }),
                    )
                    .collect()
            }
            NewMachine::Installing => vec![onto(NewMachine::Ready)],
            NewMachine::Ready if case.is_control_plane => vec![onto(NewMachine::Voting)],
            NewMachine::None | NewMachine::Ready | NewMachine::Voting => Vec::new(),
        })
    }

    /// What the controllers may do next.
    pub fn turns(&self, case: Case) -> Result<Vec<Self>, Harm> {
        let mut all = self.arrival(case)?;
        all.extend(self.deletion()?);
        if case.is_metal3 {
            all.extend(self.metal3_power()?);
        }
        all.extend((self.peer != Peer::Healthy).then(|| self.with(|w| w.peer = Peer::Healthy)));
        Ok(all)
    }

    pub fn faults(&self, case: Case) -> Vec<Self> {
        let is_old = self.host == OwnHost::OldSystem;
        let peers = [
            (case.is_control_plane, Peer::MemberDown),
            (true, Peer::NotReady),
            (case.job == Job::Remove, Peer::Marked),
        ];
        let mut all = Vec::from_iter(
            peers
                .iter()
                .filter(|(applies, _)| *applies && self.peer == Peer::Healthy)
                .map(|(_, peer)| self.with(|w| w.peer = *peer)),
        );
        let others = [
            (
                self.machine == OldMachine::Running,
                self.with(|w| (w.machine, w.deleted_by_another) = (OldMachine::Deleting, true)),
            ),
            (is_old && !self.power, self.with(|w| w.power = true)),
            (is_old && self.is_hung, self.with(|w| w.is_hung = false)),
            (
                !case.is_alive && !self.bmc_moved,
                self.with(|w| w.bmc_moved = true),
            ),
        ];
        all.extend(
            others
                .into_iter()
                .filter(|(applies, _)| *applies)
                .map(|(_, world)| world),
        );
        all
    }

    fn may_power_off(&self, case: Case) -> Result<(), Harm> {
        forbid(self.bmc_moved, "another server is powered off")?;
        forbid(
            self.host != OwnHost::OldSystem,
            "a server that the provider has released is powered off",
        )?;
        forbid(self.old_is_ready(), "a Ready node is powered off undrained")?;
        forbid(
            case.is_control_plane && !self.backed_up,
            "the server is powered off before the backup",
        )
    }

    fn may_hand_over(&self, case: Case) -> Result<(), Harm> {
        forbid(
            !case.is_alive && (self.old_runs() || self.has_pod),
            "the controller takes over a dead node that is not fenced",
        )?;
        forbid(
            !case.is_control_plane && self.has_pod,
            "the controller takes over a node that is not drained",
        )?;
        forbid(
            case.is_control_plane && !self.backed_up,
            "the Machine goes before the backup",
        )?;
        forbid(
            case.is_control_plane && self.peer == Peer::MemberDown,
            "quorum is lost",
        )?;
        forbid(
            case.is_control_plane && self.peer == Peer::NotReady,
            "a second control-plane node is away",
        )
    }

    fn hold(
        &mut self,
        change: &Change,
        is_own_host: bool,
        on: bool,
        case: Case,
    ) -> Result<(), Harm> {
        match change {
            Change::KeptOff { .. } => {
                if on {
                    self.may_power_off(case)?;
                }
                self.kept_off = on;
            }
            Change::OutOfService => {
                forbid(
                    on && self.old_runs(),
                    "a node is tainted out of service while it runs",
                )?;
                self.tainted = on;
            }
            Change::Reserved { .. } if is_own_host => self.own_reserved = on,
            Change::Reserved { was_spare, .. } => {
                forbid(
                    self.other == OtherHost::Taken,
                    "a host is taken from its Machine",
                )?;
                self.other = match (on, was_spare) {
                    (true, _) => OtherHost::Reserved,
                    (false, true) => OtherHost::Spare,
                    (false, false) => OtherHost::Free,
                };
            }
            Change::Paused => self.paused = on,
            Change::Cordoned => self.cordoned = on,
            other => unreachable!("{other:?}"),
        }
        Ok(())
    }

    pub fn perform(
        mut self,
        action: &Action,
        own_host: &str,
        case: Case,
    ) -> Result<(Self, Option<Note>), Harm> {
        match action {
            Action::Backup(_) => {
                self.backed_up = true;
                return Ok((
                    self,
                    Some(Note::Backup(BackupRecord {
                        taken: NOW,
                        ..BackupRecord::default()
                    })),
                ));
            }
            Action::Take(hold) => {
                self.hold(&hold.change, hold.target.name == own_host, true, case)?
            }
            Action::Release(hold) => {
                self.hold(&hold.change, hold.target.name == own_host, false, case)?
            }
            Action::PowerOff => {
                self.may_power_off(case)?;
                self.power = false;
            }
            Action::Evict(_) => self.has_pod = false,
            Action::ForceDelete(_) => {
                forbid(self.old_runs(), "a pod is deleted by force while it runs")?;
                self.has_pod = false;
            }
            Action::Quarantine(_) => self.quarantined = true,
            Action::Unmark(target) if target.kind != Kind::CapiMachine => self.quarantined = false,
            Action::Unmark(_) => {
                self.marked = false;
                if self.machine == OldMachine::Condemned {
                    self.machine = OldMachine::Running;
                }
            }
            Action::MarkInPool(_) => self.marked = true,
            Action::Shrink { .. } => {
                self.may_hand_over(case)?;
                forbid(
                    self.peer != Peer::Healthy,
                    "the pool may delete another Machine",
                )?;
                self.replicas = 2;
            }
            Action::DeleteMachine(_) => {
                self.may_hand_over(case)?;
                forbid(
                    case.is_control_plane && !case.has_hook,
                    "a Machine goes, and nothing removes its member",
                )?;
                self.machine = self.machine.max(OldMachine::Deleting);
            }
            Action::Remediate(_) => {
                self.may_hand_over(case)?;
                forbid(self.paused, "a paused health check is asked to remediate")?;
                self.machine = self.machine.max(OldMachine::Condemned);
            }
            other => unreachable!("{other}"),
        }
        Ok((self, None))
    }

    pub fn check_closed(&self) -> Result<(), Harm> {
        let has_hold = self.kept_off
            || self.paused
            || self.tainted
            || self.cordoned
            || self.own_reserved
            || self.other == OtherHost::Reserved;
        forbid(has_hold, "a run has ended, and a hold is left")
    }

    pub fn check_success(&self, case: Case) -> Result<(), Harm> {
        let wanted = match (case.job, case.is_control_plane) {
            (Job::Remove, _) => NewMachine::None,
            (_, false) => NewMachine::Ready,
            (_, true) => NewMachine::Voting,
        };
        forbid(
            case.uses_spare && self.host == OwnHost::Available && !self.quarantined,
            "the host that was given up can be chosen again",
        )?;
        forbid(
            self.machine != OldMachine::Gone || self.new != wanted,
            "a run succeeds before its work is done",
        )
    }
}
