//! A recovery is decided again from the top of a list on each tick: first up to a member that serves,
//! then up to a running API server, and then through the API up to a whole control plane.

mod api;
mod condition;
mod left;
mod reconnect;
mod regrow;
mod revive;
mod survivor;
mod take_over;

use self::condition::Condition;
pub use self::revive::revivable;
use super::guards::{RecoveryPermit, Scene, is_superseded, permit};
use crate::model::{Code, Ending, Power, RecoveryAction, RecoveryStep, Sighting, Turn};

type Steps = [(RecoveryStep, fn(Scene) -> Condition)];

const WITH_NO_API: &Steps = &[
    (RecoveryStep::Rebuild, survivor::follow),
    (RecoveryStep::Revive, revive::revive),
    (RecoveryStep::Save, survivor::save),
    (RecoveryStep::Upload, survivor::upload),
    (RecoveryStep::StopApi, api::stop),
    (RecoveryStep::Fence, survivor::fence),
    (RecoveryStep::Capture, api::capture),
    (RecoveryStep::Stop, survivor::stop_others),
    (RecoveryStep::Rebuild, survivor::rebuild),
];

const WITH_ONE_MEMBER: &Steps = &[
    (RecoveryStep::Rewrite, api::rewrite),
    (RecoveryStep::StartApi, api::start),
];

const THROUGH_THE_API: &Steps = &[
    (RecoveryStep::StartApi, regrow::await_api),
    (RecoveryStep::Kubelets, reconnect::kubelets),
    (RecoveryStep::Kubelets, reconnect::network),
    (RecoveryStep::Hold, regrow::hold),
    (RecoveryStep::TakeOver, take_over::take_over),
    (RecoveryStep::TakeOut, regrow::take_out),
    (RecoveryStep::Redeploy, regrow::redeploy),
    (RecoveryStep::Resume, take_over::resume),
    (RecoveryStep::Rejoin, regrow::rejoin),
    (RecoveryStep::Replace, regrow::replace),
    (RecoveryStep::Verify, reconnect::operands),
    (RecoveryStep::Verify, regrow::verify),
];

const AFTER_A_RESTART: &Steps = &[
    (RecoveryStep::Revive, revive::await_api),
    (RecoveryStep::TakeOver, take_over::take_over),
    (RecoveryStep::Resume, take_over::resume),
    (RecoveryStep::Resume, revive::end),
];

/// Powers each fenced server off again, since two that came back together could form the old
/// cluster. A person may power one on at any step.
pub fn keep_off(s: Scene) -> Vec<RecoveryPermit> {
    let is_on = |seen: &&Sighting| {
        is_superseded(s, seen.name()) && seen.power().is_ok_and(|power| power != Power::Off)
    };
    s.masters()
        .filter(is_on)
        .flat_map(|seen| permit(RecoveryAction::PowerOff(seen.name().clone()), s))
        .collect()
}
pub fn next(s: Scene) -> (RecoveryStep, Turn<RecoveryPermit>) {
    let steps = match s.run.serving() {
        _ if s.run.revived().is_some() => AFTER_A_RESTART,
        _ if s.run.uses_api() => THROUGH_THE_API,
        Some(_) => WITH_ONE_MEMBER,
        None => WITH_NO_API,
    };
    let first = steps
        .iter()
        .find_map(|(step, condition)| Some((*step, condition(s).err()?)));
    // The last step of each list always gives a turn.
    let (step, turn) = first.unwrap_or((RecoveryStep::Verify, Turn::End(Ending::Abandoned)));
    let turn = match turn {
        Turn::Act(action) => permit(action, s).map_or_else(Turn::Blocked, Turn::Act),
        Turn::Wait(why) => Turn::Wait(why),
        Turn::Blocked(finding) => Turn::Blocked(finding),
        Turn::Record(milestone) => Turn::Record(milestone),
        Turn::Delegate(job, name) => Turn::Delegate(job, name),
        Turn::Resume(run) => Turn::Resume(run),
        Turn::End(ending) => Turn::End(ending),
    };
    match turn {
        // These pass as a server boots, or powers off.
        Turn::Blocked(finding)
            if matches!(
                finding.code,
                Code::MasterUnreachable | Code::QuorumNotLost | Code::VoterUnfenced
            ) =>
        {
            (
                step,
                Turn::Wait(format!("{} {}", finding.evidence, finding.next)),
            )
        }
        turn => (step, turn),
    }
}
