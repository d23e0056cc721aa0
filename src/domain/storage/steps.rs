//! Links a new node's local volumes to the disks that have stayed in its server.

use crate::domain::disk::hints;
use crate::model::{
    Action, Decision, Done, Fix, Note, Pending, Situation, VolumeLink, act, is_on_disk,
    root_identifiers,
};

/// Whether the new system was installed on the volume's disk, which only a waiver allows.
fn is_root_disk(s: Situation, link: &VolumeLink) -> Result<bool, Pending> {
    let hint = &s.successor()?.root;
    let disk = s
        .new_host()?
        .and_then(|host| hints::root_disk(hint, &host.hardware.disks, Fix::AddFlag).ok()?);
    Ok(root_identifiers(hint, disk)
        .iter()
        .any(|own| is_on_disk(&link.device_id, own)))
}

pub fn relink(s: Situation) -> Decision {
    let links = s
        .plan()
        .storage()
        .filter(|_| s.plan().keeps_disks())
        .map_or(&[][..], |storage| &storage.links);
    let done = |kind: fn(String) -> Done, link: &VolumeLink| {
        s.journal.done.contains(&kind(link.volume.clone()))
    };
    match links
        .iter()
        .find(|link| !done(Done::Linked, link) && !done(Done::DiskGone, link))
    {
        Some(link) if is_root_disk(s, link)? => Err(Pending::Record(Note::Done(Done::DiskGone(
            link.volume.clone(),
        )))),
        Some(link) => act(Action::Relink(link.clone())),
        None => Ok(format!(
            "{} of {} volumes have their disks again",
            links.iter().filter(|link| done(Done::Linked, link)).count(),
            links.len()
        )),
    }
}
