//! The permit: the only way from an action that a step wants to one that is performed.

use crate::model::action::{Action, Pending};
use crate::model::group::GroupAction;
use crate::model::hold::Change;
use crate::model::plan::Step;
use crate::model::situation::Situation;
use crate::model::target::Kind;
use crate::safety::guard::Guard;

/// Its fields are private, so only [`permit`] can make one.
#[derive(Clone, Debug, PartialEq)]
pub struct Permit {
    action: Action,
    evidence: Vec<String>,
}

impl Permit {
    pub fn action(&self) -> &Action {
        &self.action
    }

    /// What each guard saw.
    pub fn evidence(&self) -> &[String] {
        &self.evidence
    }
}

fn guards(action: &Action, s: Situation) -> &'static [Guard] {
    use Guard::*;
    match action {
        // A server that has come on again goes off, whatever has become of its successor.
        Action::PowerOff if s.journal.passed(Step::Fence) => {
            &[BackedUp, RightServer, TargetDown, Quorum]
        }
        Action::PowerOff => &[BackedUp, HostFree, RightServer, TargetDown, Quorum],
        Action::StopEtcd(_) => &[BackedUp, TargetDown, Quorum],
        Action::MoveLeader { .. } | Action::Evict(_) => &[HostFree, Quorum],
        Action::TaintOutOfService(_) | Action::ForceDelete(_) => &[BackedUp, HostFree, Fenced],
        Action::RemoveMember { .. } => &[BackedUp, HostFree, Fenced, Quorum],
        Action::DeleteEtcdSecret(_) => &[BackedUp, HostFree, MemberGone],
        Action::ForceRedeployment { .. } => &[BackedUp, HostFree, Quorum],
        // The Node's deletion lets the stalled rollout restart the survivors.
        Action::DeleteOld(old) if old.kind == Kind::Node => {
            &[BackedUp, HostFree, Fenced, MemberGone, Quorum]
        }
        Action::DeleteOld(_) => &[BackedUp, HostFree, Fenced, MemberGone, NoNamesake],
        Action::Take(hold) if matches!(hold.change, Change::ScaledDown { .. }) => {
            &[HostFree, Fenced, NoNamesake, OnlyVictim]
        }
        Action::ConfigureHost(_) | Action::DiscardHost(_) | Action::MarkForDeletion(_) => {
            &[HostFree]
        }
        Action::CreateHost => &[OldGone],
        Action::CreateMachine | Action::AssignHost { .. } | Action::Deploy(_) => {
            &[OldGone, HostFit]
        }
        Action::Group(
            GroupAction::Mark(_) | GroupAction::Shrink { .. } | GroupAction::DeleteMachine(_),
        ) => &[HostFree, TargetDown, NoNamesake],
        Action::Group(GroupAction::Remediate(_)) => &[HostFree, NoNamesake],
        Action::Group(_)
        | Action::Backup(_)
        | Action::ReadNetwork(_)
        | Action::Take(_)
        | Action::Release(_)
        | Action::DisableCleaning(_)
        | Action::ClearDetachOptions(_)
        | Action::WriteBmcSecret(_)
        | Action::WriteNetworkSecret(_)
        | Action::WriteMetaDataSecret(_)
        | Action::Decorate(_)
        | Action::Approve(_) => &[],
    }
}

/// Whether the action deletes the old Node, or has a controller delete it.
fn removes_node(action: &Action) -> bool {
    use GroupAction::{DeleteMachine, Mark, Remediate, Shrink};
    matches!(action, Action::DeleteOld(old) if old.kind == Kind::Node)
        || matches!(
            action,
            Action::Group(Mark(_) | Shrink { .. } | DeleteMachine(_) | Remediate(_))
        )
}

/// Asks every guard of `action`, on the facts of this very tick.
pub fn permit(action: Action, situation: Situation) -> Result<Permit, Pending> {
    let checked = guards(&action, situation)
        .iter()
        .map(|guard| guard.check(situation));
    let mut evidence: Vec<String> = checked.collect::<Result<_, _>>()?;
    match &action {
        Action::Group(GroupAction::Shrink { .. }) => {
            evidence.push(crate::safety::pool::only_choice(situation)?)
        }
        Action::Group(GroupAction::Remediate(_)) => {
            evidence.push(crate::safety::pool::spared(situation)?)
        }
        Action::Approve(csr) => evidence.push(crate::safety::csr::approvable(situation, csr)?),
        _ => {}
    }
    if removes_node(&action) {
        crate::safety::storage::claims_kept(situation)?;
    }
    evidence.retain(|line| !line.is_empty());
    Ok(Permit { action, evidence })
}
