//! The guards that the old node's name is its own, and that the name is free afterwards.

use crate::domain::etcd::gate;
use crate::domain::fence::guards::FENCED;
use crate::model::{
    Check, Decision, Guard, Inspected, Object, Pending, Situation, named, stranger, wait,
};

pub const NO_NAMESAKE: Check = Check(Guard::NoNamesake, no_namesake);

pub const OLD_GONE: Check = Check(Guard::OldGone, old_gone);

fn no_namesake(s: Situation) -> Decision {
    match named(s.facts.nodes.all()?, s.old()?.name.as_str()) {
        Some(node) if s.old_node()?.is_none() => stranger(node),
        _ => Ok(String::new()),
    }
}

/// Whether the step can do its work while the old node still has its objects.
fn may_overlap(s: Situation) -> Result<bool, Pending> {
    let (old, new) = (s.old()?, s.successor()?);
    // A Machine finds its Node by address, and deletes it by name.
    let is_apart = |seen: Inspected| {
        new.name != old.name && !seen.addresses.iter().any(|own| old.addresses.contains(own))
    };
    Ok(s.is_beside_old_objects()
        && !new.same_server
        && (s.only_inspects() || s.inspected()?.is_some_and(is_apart)))
}

fn old_gone(s: Situation) -> Decision {
    let new = s.successor()?;
    if let Some(node) = s.new_node()? {
        return stranger(node);
    }
    if s.plan().old().is_none() {
        return Ok(format!("there is no Node {}", new.name));
    }
    if may_overlap(s)? {
        return match s.follows_fence() {
            true => FENCED.check(s),
            false => Ok(format!(
                "the new server does not have the name or the address of {}",
                s.old()?.name
            )),
        };
    }
    let left = [
        s.old_host()?.map(Object::target),
        s.old_node()?.map(Object::target),
        s.old_machine()?.map(Object::target),
    ];
    if let Some(left) = left.into_iter().flatten().next() {
        return wait(format!("the old {left} is still there"));
    }
    let mut evidence = vec!["the old objects are gone".to_string()];
    if let Some(seen) = s.inspected()?.filter(|_| !s.only_inspects()) {
        evidence.push(gate::name_is_free(s, seen.addresses)?);
    }
    // Metal3's inspection powers the server on, and from then on it is the new node's.
    if !(new.same_server && s.new_host()?.is_some()) {
        evidence.push(FENCED.check(s)?);
    }
    evidence.retain(|part| !part.is_empty());
    Ok(evidence.join("; "))
}
