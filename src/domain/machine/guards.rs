//! The guards that the old node's name is its own, and that the name is free afterwards.

use crate::domain::fence::guards::FENCED;
use crate::model::{Check, Decision, Guard, Object, Situation, named, stranger, wait};

pub const NO_NAMESAKE: Check = Check(Guard::NoNamesake, no_namesake);

pub const OLD_GONE: Check = Check(Guard::OldGone, old_gone);

fn no_namesake(s: Situation) -> Decision {
    match named(s.facts.nodes.all()?, s.old()?.name.as_str()) {
        Some(node) if s.old_node()?.is_none() => stranger(node),
        _ => Ok(String::new()),
    }
}

fn old_gone(s: Situation) -> Decision {
    let new = s.successor()?;
    if let Some(node) = s.new_node()? {
        return stranger(node);
    }
    if !s.journal.old_server_is_fenced() {
        return Ok(format!("no Node is called {}", new.name));
    }
    let left = [
        s.old_host()?.map(Object::target),
        s.old_node()?.map(Object::target),
        s.old_machine()?.map(Object::target),
    ];
    if let Some(left) = left.into_iter().flatten().next() {
        return wait(format!("the old {left} is still there"));
    }
    // Inspection powers the server on, and from then on it is the new node's.
    if new.same_server && s.new_host()?.is_some() {
        return Ok("the old objects are gone".into());
    }
    Ok(format!("the old objects are gone; {}", FENCED.check(s)?))
}
