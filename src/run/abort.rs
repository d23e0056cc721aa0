//! An abort: undo what the run has created, and release each hold whose release cannot set anything
//! in motion.

use crate::domain::host::inspection;
use crate::domain::{fence, hold, hub, iso};
use crate::model::{Change, Decision, Situation};

pub fn decide(s: Situation) -> Decision {
    crate::domain::pool::steps::disarm(s)?;
    let can_eject = iso::steps::stop_for_abort(s)?;
    let committed = s.journal.committed;
    if !committed {
        inspection::discard_host(s)?;
    }
    hold::steps::adopt_reservations(s)?;
    let pool_is_short = committed && (s.plan().set().is_some() || s.plan().scope().is_some());
    let has_hub = hub::steps::answers_for_abort(s)?;
    let mut kept = Vec::new();
    for open in &s.journal.holds {
        if open.hold.target.kind.is_on_hub() && !has_hub {
            kept.push(&open.hold);
            continue;
        }
        let unsafe_to_release = match open.hold.change {
            // Metal3 would power the old server on. It would then rejoin with old data, or start
            // while someone is working inside it.
            Change::Detached => committed || s.journal.is_off_for_work(),
            Change::KeptOff { .. } => committed && fence::in_pool::has_old_system(s)?,
            // The run will go on, and needs these as they are.
            Change::OutOfService | Change::Booted(_) => committed,
            Change::LabelRemoved { .. } => hub::hosted::steers_pool(s, &open.hold)?,
            Change::Annotated { .. } if open.hold.target.kind.is_on_hub() => committed,
            // The MachineSet would install whichever host it found.
            Change::ScaledDown { .. }
            | Change::AnnotationRemoved { .. }
            | Change::LimitsPinned { .. }
            | Change::Reserved { .. } => pool_is_short,
            Change::Inserted if !can_eject => {
                kept.push(&open.hold);
                continue;
            }
            Change::Inserted
            | Change::QuorumOverride { .. }
            | Change::Paused
            | Change::Annotated { .. }
            | Change::Cordoned => false,
        };
        // A node's run may have pinned other limits over its batch's, and will put those back.
        let covered =
            s.plan().batch().is_some() && matches!(open.hold.change, Change::LimitsPinned { .. });
        if unsafe_to_release && (covered || hold::steps::in_force(s, &open.hold)?) {
            kept.push(&open.hold);
        }
    }
    hold::steps::close(s, |hold| !kept.contains(&hold))?;
    if !committed {
        inspection::discard_secrets(s)?;
    }
    Ok(format!("holds kept: {}", kept.len()))
}
