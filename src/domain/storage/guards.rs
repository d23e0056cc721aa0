//! The guard on data: a run loses only what its plan listed and the operator accepted.

use super::data::{Disks, Holder, losses};
use crate::domain::disk::hints;
use crate::domain::pod::eviction;
use crate::model::{
    Backing, Check, Decision, Departure, Disk, Facts, Fate, Finding, Fix, Guard, Holding, New,
    Plan, RESUME, Read, Situation, Step, pinned, resume_with, root_identifiers,
};

// Other subjects ask storage, and need not know which product keeps the data.
pub use crate::domain::ceph::guards::{
    STORAGE_SPARES, mon_address_kept as address_kept, mon_store_kept as may_overwrite_root,
};

/// The root disk as a reinstall will find it. A kernel name may be any disk at the next boot.
fn reinstalled(new: &New, disk: Option<&Disk>) -> Disks {
    let identifiers = Vec::from_iter(
        root_identifiers(&new.root, disk)
            .into_iter()
            .map(String::from),
    );
    Disks::Reinstalled {
        root: new.root.to_string(),
        identifiers: Some(identifiers)
            .filter(|known| !known.is_empty() && !new.root.has_kernel_name()),
    }
}

/// What `plan` does to the old server's disks, if anything. `root` is the disk that is installed on.
pub fn disks(plan: &Plan, facts: &Facts, root: Option<&Disk>) -> Option<Disks> {
    let old = plan.old()?;
    let host = pinned(facts.hosts.all().unwrap_or_default(), &old.host);
    use Departure::*;
    match (plan.departure(), plan.successor()) {
        (Nobody | ShutDown(_) | MemberOnly(_) | Drained(_) | Earlier(_) | EachInTurn(_), _) => None,
        (ByPool(_), _) if host.is_some_and(|host| host.cleans_disks) => Some(Disks::Erased),
        (Deleted(_), Some(new)) if plan.keeps_disks() => Some(reinstalled(new, root)),
        // The only way back is a reinstall, whose root disk is checked then.
        (TakenOut(..), _) => Some(Disks::Reinstalled {
            root: root.map(Disk::to_string).unwrap_or_default(),
            identifiers: Some(
                root_identifiers(&Default::default(), root)
                    .into_iter()
                    .map(String::from)
                    .collect(),
            ),
        }),
        (Deleted(_) | ByPool(_), _) => Some(Disks::Left),
    }
}

fn applies(s: Situation) -> bool {
    let installs = s.step == s.plan().installation();
    let overwrites = installs && s.successor().is_ok_and(|new| new.same_server);
    disks(s.plan(), s.facts, None).is_some()
        && !s.plan().waivers.accepts_any_loss()
        && (overwrites || (!installs && !matches!(s.old_node(), Ok(None))))
}

/// What [`claims_kept`] is about to need. A cluster has many volumes, so they are read only when
/// the drain has ended, just before the Node goes, and just before the installation.
pub fn reads(s: Situation) -> Vec<Read> {
    let is_due = match s.step {
        Step::Drain => eviction::leaving(s).is_ok_and(|pods| pods.is_empty()),
        Step::DeleteOld => matches!(s.old_host(), Ok(None)),
        Step::Install | Step::AddToHub => s.is_about_to_install(),
        Step::ReplaceMachine => true,
        Step::Retire | Step::Recreate => {
            matches!(s.old_machine(), Ok(Some(machine)) if !machine.meta.deleting)
        }
        _ => false,
    };
    if !(is_due && applies(s)) {
        return Vec::new();
    }
    let mut reads = vec![Read::Volumes];
    if has_longhorn(s.facts) {
        reads.extend([Read::Replicas, Read::AllNodes]);
    }
    reads.extend(erases_osds(s).then_some(Read::Ceph));
    reads
}

pub fn has_longhorn(facts: &Facts) -> bool {
    let mut volumes = facts.volumes.all().unwrap_or_default().iter();
    volumes.any(|volume| matches!(volume.backing, Backing::Longhorn(_)))
}

/// Otherwise the OSDs' disks stay as they are until the purge, which has its own guard.
fn erases_osds(s: Situation) -> bool {
    s.plan().ceph().is_some() && disks(s.plan(), s.facts, None) == Some(Disks::Erased)
}

pub const CLAIMS_KEPT: Check = Check(Guard::ClaimsKept, claims_kept);

/// Stops for a claim that has come since the plan was made, or a copy that has failed since.
pub fn claims_kept(s: Situation) -> Decision {
    let (plan, facts) = (s.plan(), s.facts);
    if !applies(s) {
        return Ok(String::new());
    }
    let (old, storage) = (s.old()?, plan.storage().cloned().unwrap_or_default());
    let seen = plan.successor().and_then(|_| s.inspected().ok().flatten());
    let root = seen
        .as_ref()
        .zip(plan.successor())
        .and_then(|(seen, new)| hints::root_disk(&new.root, &seen.disks, Fix::AddFlag).ok()?);
    let Some(disks) = disks(plan, facts, root) else {
        return Ok(String::new());
    };
    let holder = Holder {
        name: &old.name,
        labels: &old.node_labels,
        addresses: &old.addresses,
        has_node: s.old_node()?.is_some(),
        drivers: Some(&storage.drivers),
        multipath: &storage.multipath,
        disks,
        wipes: &[],
    };
    let clusters = if erases_osds(s) {
        facts.ceph.all()?
    } else {
        &[]
    };
    let mut account = holder.account(facts, &facts.all_nodes, clusters)?;
    // The plan has judged these disks by more than a run can read again.
    let is_settled = |volume: &String| {
        let mut osds = storage
            .ceph
            .iter()
            .flat_map(|ceph| &ceph.osds)
            .flat_map(|osd| osd.volumes());
        let is_kept = |own: &Holding| own.volume.as_ref() == Some(volume) && own.fate == Fate::Kept;
        let is_local = |name: &String| {
            facts
                .volumes
                .all()
                .unwrap_or_default()
                .iter()
                .any(|own| own.name == *name && own.driver().is_none())
        };
        let is_rebuilt = |own: &Holding| {
            own.volume.as_ref() == Some(volume) && own.fate == Fate::Rebuilt && is_local(volume)
        };
        (clusters.is_empty()
            && (osds.any(|own| own.name == *volume) || storage.data.iter().any(is_rebuilt)))
            || (plan.keeps_disks() && storage.links.iter().any(|link| link.volume == *volume))
            || (plan.kept().is_some() && storage.data.iter().any(is_kept))
    };
    account.retain(|own| {
        !own.volume.as_ref().is_some_and(is_settled) && !plan.waivers.accepts_loss(&own.name)
    });
    let found = losses(&old.name, &account, &plan.waivers)
        .into_iter()
        .reduce(|mut all, more| {
            all.evidence = format!("{} {}", all.evidence, more.evidence);
            all.losses.extend(more.losses);
            all
        });
    match found {
        Some(finding) => Err(Finding {
            next: advice![
                "Save that data, then run ",
                RESUME,
                ". To accept its loss, run ",
                resume_with("--accept-data-loss"),
                "."
            ],
            ..finding
        }
        .into()),
        None => Ok(String::new()),
    }
}
