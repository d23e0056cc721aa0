//! The permit: the only way from an action that a step wants to one that is performed. Each
//! action is declared here once, with its guards and whether it can be undone.

use super::guards;
use crate::model::{
    Action, Change, Guard, HubChange, Journal, Kind, Pending, Situation, Step, Time,
};

/// Its fields are private, so only [`permit`] can make one.
#[derive(Clone, Debug, PartialEq)]
pub struct Permit {
    step: Step,
    action: Action,
    irreversible: bool,
    /// What each guard saw.
    evidence: Vec<String>,
}

impl Permit {
    pub fn action(&self) -> &Action {
        &self.action
    }

    pub fn step(&self) -> Step {
        self.step
    }

    /// Records that the action is about to be tried.
    pub fn record(&self, journal: &mut Journal, now: Time) {
        journal.committed |= self.irreversible;
        journal.intend(self.step, &self.action, &self.evidence, now);
    }
}

pub struct Rules {
    /// Once one of these has been tried, a run only goes forward.
    pub irreversible: bool,
    guards: &'static [Guard],
}

/// An irreversible action with no guard does not compile.
fn irreversible<const N: usize>(guards: &'static [Guard; N]) -> Rules {
    const { assert!(N > 0) };
    Rules {
        irreversible: true,
        guards,
    }
}

pub fn declared(action: &Action, s: Situation) -> Rules {
    use Action::*;
    use Guard::*;
    let reversible = |guards| Rules {
        irreversible: false,
        guards,
    };
    match action {
        // A fenced server that is on again is powered off, even if the new host is no longer free.
        PowerOff if s.journal.old_server_is_fenced() => {
            reversible(&[BackedUp, NotReleased, RightServer, TargetDown, Quorum])
        }
        // Metal3 powers the server off for this hold, so it has the guards of a power-off.
        Take(hold) if matches!(hold.change, Change::KeptOff { .. }) => {
            match s.plan().old_server() {
                Some(_) => declared(&PowerOff, s),
                None => reversible(&[BackedUp, NotReleased, TargetDown, Quorum]),
            }
        }
        PowerOff => reversible(&[
            BackedUp,
            HostFree,
            NotReleased,
            RightServer,
            TargetDown,
            Quorum,
            StorageSpares,
        ]),
        ShutDown { .. } | Reboot { on: false } => {
            reversible(&[RightServer, TargetDown, Quorum, StorageSpares])
        }
        PowerOn | Reboot { on: true } => reversible(&[RightServer]),
        // The record says that the node is out, so from then on the run has to make that true.
        SaveRecord => irreversible(&[BackedUp, Fenced]),
        StopEtcd(_) => irreversible(&[BackedUp, TargetDown, Quorum]),
        MoveLeader { .. } => reversible(&[HostFree, Quorum]),
        Evict(_) => reversible(&[HostFree, Quorum, StorageSpares]),
        Take(hold) if hold.change == Change::OutOfService => {
            reversible(&[BackedUp, HostFree, Fenced])
        }
        ForceDelete(_) => reversible(&[BackedUp, HostFree, Fenced]),
        LiftOutOfService(_) => reversible(&[BackedUp, HostFree, Fenced]),
        RemoveMember { .. } => irreversible(&[BackedUp, HostFree, Fenced, Quorum]),
        DeleteEtcdSecret(_) => irreversible(&[BackedUp, HostFree, MemberGone]),
        ForceRedeployment { .. } => irreversible(&[BackedUp, HostFree, Quorum]),
        // The Node's deletion lets the stalled rollout restart the survivors.
        DeleteOld(old) if old.kind == Kind::Node => {
            irreversible(&[BackedUp, HostFree, Fenced, MemberGone, Quorum, ClaimsKept])
        }
        DeleteOld(_) => irreversible(&[BackedUp, HostFree, Fenced, MemberGone, NoNamesake]),
        Take(hold) if matches!(hold.change, Change::ScaledDown { .. }) => {
            reversible(&[HostFree, Fenced, NoNamesake, OnlyVictim])
        }
        // An inspection writes to no disk, and an abort deletes the host again.
        CreateHost => reversible(&[OldGone]),
        Take(hold) if matches!(hold.change, Change::Booted(_)) => reversible(&[HostFree, OldGone]),
        CreateMachine | AssignHost { .. } | Deploy(_) | GrowSet(_) => {
            irreversible(&[OldGone, HostFit, ClaimsKept])
        }
        Take(hold) | Release(hold) if hold.change == Change::Inserted => {
            reversible(&[RightNewServer])
        }
        // The live system writes to no disk without the go-ahead, but it may take the old address.
        BootIso if s.follows_fence() => reversible(&[RightNewServer, Fenced]),
        BootIso | StopNewServer | BootDisk => reversible(&[RightNewServer]),
        GoAhead(_) => irreversible(&[OldGone, LiveFit, ClaimsKept]),
        // A patch for Git may be pushed at any moment, so writing it counts as making the change.
        CreateOnHub(Kind::HubHost)
        | ChangeInstance(HubChange::AddHost)
        | WriteCommit(HubChange::AddHost) => irreversible(&[OldGone, ClaimsKept]),
        CreateOnHub(Kind::HubSecret) => reversible(&[]),
        CreateOnHub(_) => irreversible(&[OldGone]),
        DeleteOnHub(machine) if machine.kind == Kind::HubMachine => {
            irreversible(&[Fenced, HubSafe, NoNamesake, ClaimsKept])
        }
        DeleteOnHub(_) | KeepOff(_) | ChangeInstance(_) | WriteCommit(_) => {
            irreversible(&[BackedUp, Fenced, MemberGone, HubSafe])
        }
        MarkInPool(_) => irreversible(&[HostFree, TargetDown, FencedFirst, NoNamesake, ClaimsKept]),
        Shrink { .. } => irreversible(&[
            HostFree,
            TargetDown,
            FencedFirst,
            NoNamesake,
            OnlyChoice,
            ClaimsKept,
        ]),
        DeleteMachine(_) | Remediate(_) => irreversible(&[
            BackedUp,
            HostFree,
            TargetDown,
            FencedFirst,
            NoNamesake,
            Spared,
            Quorum,
            ClaimsKept,
        ]),
        MarkForDeletion(_) | Quarantine(_) | CreatePoolHost(_) | Grow { .. } | CreateSet => {
            irreversible(&[HostFree])
        }
        ConfigureHost(_) | ConfigurePoolHost(..) | DiscardHost(_) => reversible(&[HostFree]),
        WriteFencingSecret { .. } => irreversible(&[BackedUp, HostFree]),
        // These actions protect the old server's disks, so no guard may delay them.
        DisableCleaning(_) | ClearDetachOptions(_) | Detach(_) => reversible(&[]),
        WriteBmcSecret(_) => reversible(&[HostFree]),
        PurgeOsds(_) => irreversible(&[OsdsLost]),
        DeleteVolume(_) => irreversible(&[VolumeLost]),
        Approve(_) => reversible(&[OwnCsr]),
        // A hold's patch has its own precondition.
        Take(_)
        | Release(_)
        | Backup(_)
        | ReadNetwork(_)
        | Hook(..)
        | Cordon(_)
        | Unmark(_)
        | Forget(_)
        | DeleteOwn(_)
        | AdoptMachine(_)
        | WriteNetworkSecret(_)
        | WriteMetaDataSecret(_)
        | Decorate(_)
        | DecorateArrival(_)
        | Relink(_)
        | SelectNewNode(_)
        | CreateUnmanagedHost
        | DescribeHost(_)
        | CreateLinkedMachine(_)
        | StoreServer
        | DeleteRemovalJob(_) => reversible(&[]),
    }
}

/// Asks every guard of `action`, on the facts of this very tick.
pub fn permit(action: Action, s: Situation) -> Result<Permit, Pending> {
    let Rules {
        irreversible,
        guards,
    } = declared(&action, s);
    let checked = guards.iter().map(|guard| guards::check(*guard, &action, s));
    let mut evidence: Vec<String> = checked.collect::<Result<_, _>>()?;
    evidence.retain(|line| !line.is_empty());
    Ok(Permit {
        step: s.step,
        action,
        irreversible,
        evidence,
    })
}
