//! Keeps each hold in force after the step that took it has finished.

use crate::domain::fence;
use crate::domain::hold::steps::{
    close, hold_nodes, hold_scaling, override_quorum_guard, pause, reserve_spare,
};
use crate::model::{Change, Facts, Hold, Kind, Pending, Situation, pinned};

/// Whether the host or Node that a hold was on has been deleted.
pub fn has_gone(facts: &Facts, hold: &Hold) -> bool {
    let target = &hold.target;
    match target.kind {
        Kind::BareMetalHost => facts
            .hosts
            .all()
            .is_ok_and(|all| pinned(all, target).is_none()),
        Kind::Node => facts
            .nodes
            .all()
            .is_ok_and(|all| pinned(all, target).is_none()),
        _ => false,
    }
}

/// Drops holds that have lost their purpose, and takes again what an abort, another run or a
/// person has released too early.
pub fn holds_in_force(s: Situation) -> Result<(), Pending> {
    close(s, |hold| has_gone(s.facts, hold))?;
    if let Some(new) = s.plan().successor().filter(|_| !s.installing()) {
        // An amendment may have chosen another spare. With a MachineSet the former spare stays
        // reserved, so that the set does not take it.
        let former = |hold: &Hold| {
            matches!(hold.change, Change::Reserved { .. })
                && Some(&hold.target) != new.spare.as_ref()
        };
        close(s, |hold| former(hold) && s.plan().set().is_none())?;
        if s.journal.old_server_is_fenced() || (s.journal.logins_are_staged() && s.plan().drains())
        {
            reserve_spare(s)?;
        }
    }
    if s.journal.health_checks_are_paused() {
        pause(s)?;
    }
    if s.journal.autoscalers_are_paused() {
        // A batch leaves its pools to each node's own run, which may need other limits.
        match s.plan().batch() {
            Some(_) => hold_nodes(s)?,
            None => drop(hold_scaling(s)?),
        }
    }
    if s.journal.old_server_is_fenced() || s.journal.awaits_work() {
        fence::steps::restrain_metal3(s)?;
    }
    // An amendment can still change the node's name.
    if s.journal.fencing_secret_is_written() {
        crate::domain::pacemaker::steps::update_fencing(s)?;
    }
    if s.journal.etcd_secrets_are_deleted() {
        override_quorum_guard(s)?;
    }
    Ok(())
}
