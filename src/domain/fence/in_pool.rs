//! Fencing a node whose pool's provider releases the server, and may give it to a new Machine.

use super::guards::FENCED;
use crate::domain::hold;
use crate::domain::hold::paused_hosts::paused;
use crate::domain::objects::metal3::KEPT_OFF;
use crate::model::{Change, Check, Decision, Guard, Kind, Object, Pending, Situation, wait};

pub const NOT_RELEASED: Check = Check(Guard::NotReleased, not_released);

pub const FENCED_FIRST: Check = Check(Guard::FencedFirst, fenced_first);

pub const RELEASED: &str =
    "the Machine has been deleted already, so its server is left to the pool's provider";

/// Whether the pool's provider may have begun to release the old server.
pub fn is_released(s: Situation) -> Result<bool, Pending> {
    if s.plan().is_left_to_pool() {
        s.old_machine()?;
    }
    Ok(NOT_RELEASED.check(s).is_err())
}

fn not_released(s: Situation) -> Decision {
    match s.plan().is_left_to_pool() && s.old_machine()?.is_none_or(|machine| machine.meta.deleting)
    {
        true => wait(RELEASED),
        false => Ok(String::new()),
    }
}

fn fenced_first(s: Situation) -> Decision {
    match s.plan().fences() {
        true => FENCED.check(s),
        false => Ok(String::new()),
    }
}

/// Whether the host still has the old node's system. Afterwards the hold would stop the next node.
pub fn has_old_system(s: Situation) -> Result<bool, Pending> {
    Ok(s.old_machine()?.is_some() && s.old_host()?.is_some_and(|host| host.deploying))
}

/// Keeps Metal3 from powering the server on, until it deprovisions the host. The provider would undo
/// `online: false`, and would wait without end for a detached host. Tinkerbell powers nothing on.
pub fn hold_off(s: Situation) -> Result<(), Pending> {
    if !has_old_system(s)? {
        return hold::steps::close(s, |hold| matches!(hold.change, Change::KeptOff { .. }));
    }
    let host = s
        .old_host()?
        .filter(|host| host.kind() == Kind::BareMetalHost);
    match host.and_then(|host| Some((host, host.consumer.clone()?))) {
        Some((host, consumer)) if host.meta.annotation(KEPT_OFF).is_none() && !is_released(s)? => {
            paused(host).map_or(Ok(()), Err)?;
            hold::steps::take(host, Change::KeptOff { consumer })
        }
        _ => Ok(()),
    }
}
