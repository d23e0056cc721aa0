//! Links a new node's local volumes to the disks that have stayed in its server.

use crate::domain::ceph;
use crate::domain::disk::hints;
use crate::model::{
    Action, Code, Decision, Done, Finding, Fix, Linked, Note, Pending, Plan, RESUME, Situation,
    VolumeLink, act, is_on_disk, resume_with, root_identifiers,
};

/// Whether the new system was installed on the volume's disk, which only a waiver allows.
fn is_root_disk(s: Situation, link: &VolumeLink) -> Result<bool, Pending> {
    let hint = &s.successor()?.root;
    let seen = s.inspected()?;
    let disk = seen
        .as_ref()
        .and_then(|seen| hints::root_disk(hint, &seen.disks, Fix::AddFlag).ok()?);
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

/// What follows from the attempt to link a volume.
pub fn judge_link(plan: &Plan, link: &VolumeLink, linked: Linked) -> Result<Done, Finding> {
    let gone = Done::DiskGone(link.volume.clone());
    let of_osd = ceph::guards::is_osd_volume(plan, &link.volume);
    let held = plan
        .storage()
        .into_iter()
        .flat_map(|storage| &storage.data)
        .find(|own| own.volume.as_ref() == Some(&link.volume));
    let name = held.map_or(&link.volume, |own| &own.name);
    // A pool with one copy has nothing to be rebuilt from.
    let is_rebuilt = plan.waivers.rebuild_storage
        && of_osd
        && !plan.ceph().is_some_and(|ceph| ceph.has_only_copies);
    match linked {
        Linked::Once => Ok(Done::Linked(link.volume.clone())),
        Linked::Twice(other) => Err(Finding::blocker(
            Code::StorageUnfit,
            format!(
                "Disk {} of volume {} has a second link, {other}. The Local Storage Operator offers that as a free volume, and erases the disk once a claim has released it.",
                link.device_id, link.volume
            ),
            advice![
                format!(
                    "Delete the PersistentVolume whose path is {other} before anything claims it, remove that link on the node, and run "
                ),
                RESUME,
                "."
            ],
        )),
        Linked::DiskGone if !link.claimed || is_rebuilt || plan.waivers.accepts_loss(name) => {
            Ok(gone)
        }
        Linked::DiskGone => Err(Finding {
            losses: vec![name.clone()],
            ..Finding::blocker(
                Code::DataLoss,
                format!(
                    "Disk {} of volume {} is not in the server.",
                    link.device_id, link.volume
                ),
                advice![
                    format!(
                        "If it can be put back, or has another name now, link {} to it and run ",
                        link.path
                    ),
                    RESUME,
                    ". If not, run ",
                    resume_with("--accept-data-loss"),
                    if of_osd {
                        advice![", or on ODF ", resume_with("--rebuild-storage"), "."]
                    } else {
                        ".".into()
                    }
                ],
            )
        }),
    }
}
