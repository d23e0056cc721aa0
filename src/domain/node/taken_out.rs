//! Stores the record of a node that is taken out, and deletes it once the node is back.

use crate::domain::fence;
use crate::model::{Action, Decision, Pending, Situation, act};

pub fn keep(s: Situation) -> Decision {
    let name = &s.old()?.name;
    match s
        .facts
        .taken_out
        .all()?
        .iter()
        .find(|out| out.name == *name)
    {
        Some(out) if out.run == s.plan().run => Ok(format!("saved in {}", out.record)),
        // The node has come back since that run, by other means.
        Some(outdated) => act(Action::Forget(outdated.record.clone())),
        None => fence::steps::keep_off(s).and_then(|_| act(Action::SaveRecord)),
    }
}

pub fn forget(s: Situation) -> Result<(), Pending> {
    let Some(own) = s.plan().old().and_then(|old| old.taken_out.as_ref()) else {
        return Ok(());
    };
    match s
        .facts
        .taken_out
        .all()?
        .iter()
        .any(|out| out.record == own.record)
    {
        true => act(Action::Forget(own.record.clone())),
        false => Ok(()),
    }
}
