//! A recovery is two ladders, and is decided again from the top on each tick: first up to a member
//! that serves, and then through the API up to a whole control plane.

mod regrow;
mod revive;
mod rung;
mod survivor;

pub use self::revive::revivable;

use self::rung::Rung;

use crate::model::{Code, Ending, Power, RecoveryAction, RecoveryStep, Sighting, Turn};
use crate::safety::recovery::{RecoveryPermit, Scene, is_superseded, permit};

type Ladder = [(RecoveryStep, fn(Scene) -> Rung)];

const WITH_NO_API: &Ladder = &[
    (RecoveryStep::Rebuild, survivor::follow),
    (RecoveryStep::Revive, revive::revive),
    (RecoveryStep::Save, survivor::save),
    (RecoveryStep::Upload, survivor::upload),
    (RecoveryStep::Fence, survivor::fence),
    (RecoveryStep::Stop, survivor::stop_others),
    (RecoveryStep::Rebuild, survivor::rebuild),
];

const THROUGH_THE_API: &Ladder = &[
    (RecoveryStep::Hold, regrow::hold),
    (RecoveryStep::TakeOut, regrow::take_out),
    (RecoveryStep::Rejoin, regrow::rejoin),
    (RecoveryStep::Replace, regrow::replace),
    (RecoveryStep::Verify, regrow::verify),
];

/// Powers each fenced server off again, since two that came back together could form the old
/// cluster. It is no rung: Metal3 powers them on until the ladder has got to its hold.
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
    let ladder = if s.run.serving().is_some() {
        THROUGH_THE_API
    } else {
        WITH_NO_API
    };
    let first = ladder
        .iter()
        .find_map(|(step, rung)| Some((*step, rung(s).err()?)));
    // The last rung of each ladder always has a turn.
    let (step, turn) = first.unwrap_or((RecoveryStep::Verify, Turn::End(Ending::Abandoned)));
    let turn = match turn {
        Turn::Act(action) => permit(action, s).map_or_else(Turn::Blocked, Turn::Act),
        Turn::Wait(why) => Turn::Wait(why),
        Turn::Blocked(finding) => Turn::Blocked(finding),
        Turn::Record(milestone) => Turn::Record(milestone),
        Turn::Delegate(job, name) => Turn::Delegate(job, name),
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
