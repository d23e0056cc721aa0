//! The permit: the only way from an action that a step wants to one that is performed.

use super::guard::Guard;
use crate::model::action::{Action, Change, Pending};
use crate::model::group::GroupAction;
use crate::model::situation::Situation;
use crate::model::target::Kind;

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

fn guards(action: &Action) -> &'static [Guard] {
    use Guard::*;
    match action {
        Action::PowerOff => &[BackedUp, RightServer, TargetDown, Quorum],
        Action::StopEtcd(_) => &[BackedUp, TargetDown, Quorum],
        Action::MoveLeader { .. } | Action::Evict(_) => &[Quorum],
        Action::TaintOutOfService(_) | Action::ForceDelete(_) => &[BackedUp, Fenced],
        Action::RemoveMember { .. } => &[BackedUp, Fenced, Quorum],
        Action::DeleteEtcdSecret(_) => &[BackedUp, MemberGone],
        Action::ForceRedeployment { .. } => &[BackedUp, Quorum],
        // The Node's deletion lets the stalled rollout restart the survivors.
        Action::DeleteOld(old) if old.kind == Kind::Node => &[BackedUp, Fenced, MemberGone, Quorum],
        Action::DeleteOld(_) => &[BackedUp, Fenced, MemberGone, NoNamesake],
        Action::Take(hold) if matches!(hold.change, Change::ScaledDown { .. }) => {
            &[Fenced, NoNamesake, OnlyVictim]
        }
        Action::CreateHost => &[OldGone],
        Action::CreateMachine | Action::AssignHost { .. } | Action::Deploy(_) => {
            &[OldGone, HostFit]
        }
        Action::Group(
            GroupAction::Mark(_) | GroupAction::Shrink { .. } | GroupAction::DeleteMachine(_),
        ) => &[TargetDown, NoNamesake],
        Action::Group(GroupAction::Remediate(_)) => &[NoNamesake],
        Action::Group(_)
        | Action::Backup(_)
        | Action::ReadNetwork(_)
        | Action::Take(_)
        | Action::Release(_)
        | Action::DisableCleaning(_)
        | Action::MarkForDeletion(_)
        | Action::WriteBmcSecret(_)
        | Action::WriteNetworkSecret(_)
        | Action::DiscardHost(_)
        | Action::ConfigureHost(_)
        | Action::Decorate(_)
        | Action::Approve(_) => &[],
    }
}

/// Asks every guard of `action`, on the facts of this very tick.
pub fn permit(action: Action, situation: Situation) -> Result<Permit, Pending> {
    let checked = guards(&action).iter().map(|guard| guard.check(situation));
    let mut evidence: Vec<String> = checked.collect::<Result<_, _>>()?;
    match &action {
        Action::Group(GroupAction::Shrink { .. }) => {
            evidence.push(super::pool::only_choice(situation)?)
        }
        Action::Group(GroupAction::Remediate(_)) => evidence.push(super::pool::spared(situation)?),
        Action::Approve(csr) => evidence.push(super::csr::approvable(situation, csr)?),
        _ => {}
    }
    evidence.retain(|line| !line.is_empty());
    Ok(Permit { action, evidence })
}
