//! Which master a recovery starts from, and whether that one can do it.

use crate::model::{
    Code, EtcdManifest, Finding, MemberStatus, RecordedIndexes, RecoveryPlan, Sighting, all_of,
    quoted,
};

pub fn unreachable(name: impl std::fmt::Display, why: &str) -> Finding {
    Finding::blocker(
        Code::MasterUnreachable,
        format!("{name} cannot be used over SSH: {why}."),
        "Try `ssh core@ADDRESS sudo true` by hand, which also stores a new host key. Check --master, --ssh-user, --ssh-key and --ssh-config.",
    )
}

/// The record on its own disk, if that shows other members running without it.
pub fn dropped_out(seen: &Sighting) -> Option<&RecordedIndexes> {
    let record = seen
        .report()?
        .recorded
        .as_ref()
        .filter(|_| seen.member.is_none())?;
    (!record.by_address.is_empty() && !record.by_address.contains_key(&seen.master.address))
        .then_some(record)
}

/// Its Raft index. For a member that does not answer, the highest that a master has recorded.
pub fn index(all: &[Sighting], seen: &Sighting) -> Option<u64> {
    let records = all
        .iter()
        .filter_map(|other| other.report()?.recorded.as_ref());
    let recorded =
        records.filter_map(|record| record.by_address.get(&seen.master.address).copied());
    seen.member.map(|member| member.index).or(recorded.max())
}

/// The master with the newest data, unless that is known to lack writes. Before 4.18 nothing records
/// when a member has stopped. So if none answers, this gives them all, and their data has to show it.
pub fn todays_sources(all: &[Sighting]) -> Vec<&Sighting> {
    // An earlier restore that was not finished has left its backup there.
    let is_rewound = |seen: &Sighting| {
        seen.report()
            .is_some_and(|report| report.manifest == EtcdManifest::Restoring)
    };
    let fit = all
        .iter()
        .filter(|seen| seen.has_data() && dropped_out(seen).is_none() && !is_rewound(seen));
    let rank = |seen: &&Sighting| (seen.is_serving(), index(all, seen), seen.member.is_some());
    match fit.clone().rev().max_by_key(rank) {
        Some(best) if index(all, best).is_some() => vec![best],
        _ => fit.collect(),
    }
}

/// The finding for a survivor that has missed writes, unless the operator has named it.
pub fn missed_writes(seen: &Sighting, asked: bool) -> Option<Finding> {
    let (name, record) = (seen.name(), dropped_out(seen)?);
    let when = record
        .created
        .map(|time| format!(" at {time}"))
        .unwrap_or_default();
    let evidence = format!(
        "The member on {name} had stopped while the others ran on: they were still running{when}, without it. Every write since it stopped would be lost."
    );
    let next =
        "Repair another master if you can, or use `replace-node restore` with a newer backup.";
    Some(
        Finding::blocker(Code::SurvivorUnfit, evidence, next)
            .unless_waived(asked, &format!("--survivor {name}")),
    )
}

/// OpenShift's scripts would stop etcd, and then wait for such a container for ever.
pub fn no_foreign_container(all: &[Sighting]) -> Result<(), Finding> {
    let Some((seen, report)) = all.iter().find_map(|seen| {
        Some((
            seen,
            seen.report().filter(|report| !report.foreign.is_empty())?,
        ))
    }) else {
        return Ok(());
    };
    let names = all_of(
        report
            .foreign
            .iter()
            .map(|own| format!("{} of pod {}/{}", own.name, own.namespace, own.pod)),
    );
    let ids = Vec::from_iter(report.foreign.iter().map(|own| quoted(&own.id))).join(" ");
    Err(Finding::blocker(
        Code::ContainerForeign,
        format!(
            "{} runs container {names}. OpenShift's scripts wait for every container of such a name to stop, and would never end.",
            seen.name()
        ),
        format!(
            "If the API works, move those pods off the masters. If not, run `sudo systemctl restart kubelet` there, so that it forgets them, and then `sudo crictl stop {ids}`."
        ),
    ))
}

pub(super) fn unfit(evidence: String, next: &str) -> Finding {
    Finding::blocker(Code::SurvivorUnfit, evidence, next)
}

/// The voter with the newest data, of those that can be reached. `asked` may settle what cannot be
/// told, but never picks one that is known to be behind.
pub fn newest<'a>(all: &'a [Sighting], asked: Option<&str>) -> Result<&'a Sighting, Finding> {
    const RESTORE: &str = "Use `replace-node restore` with a backup.";
    const NO_SURVIVOR: &str = "Leave out --survivor, after --abandon if a run is open.";
    let is_learner = |member: MemberStatus| member.learner;
    let voters: Vec<_> = all
        .iter()
        .filter(|seen| seen.master.voter && seen.has_data() && !seen.member.is_some_and(is_learner))
        .collect();
    let cluster_id = |seen: &&Sighting| {
        seen.member
            .map(|member| member.cluster_id)
            .or(Some(seen.report()?.recorded.as_ref()?.cluster_id))
    };
    let ids: Vec<_> = voters.iter().filter_map(cluster_id).collect();
    if ids.iter().any(|id| *id != ids[0]) {
        return Err(unfit("The survivors have data of different etcd clusters, as after a restore that was not finished.".into(), RESTORE));
    }
    let is_asked = |seen: &Sighting| asked.is_some_and(|name| seen.master.is_called(name));
    let can_run_api = |seen: &Sighting| {
        seen.report()
            .is_some_and(|report| report.fingerprint.is_some())
    };
    let rank = |seen: &&&Sighting| {
        (
            dropped_out(seen).is_none(),
            index(all, seen),
            is_asked(seen),
            can_run_api(seen),
            seen.member.is_some(),
        )
    };
    let best = *voters.iter().rev().max_by_key(rank).ok_or_else(|| {
        unfit(
            "No voter that can be reached has etcd data.".into(),
            RESTORE,
        )
    })?;
    let chosen = match asked {
        Some(name) => *voters.iter().find(|seen| is_asked(seen)).ok_or_else(|| {
            unfit(
                format!("{name} is not a voter that has data and can be reached."),
                NO_SURVIVOR,
            )
        })?,
        None => best,
    };
    if let Some((own, most)) = index(all, chosen)
        .zip(index(all, best))
        // A recorded index is only a lower bound, so the operator may know better.
        .filter(|(own, most)| own < most && chosen.member.is_some())
    {
        return Err(unfit(
            format!(
                "{} is at index {own}, and {} at {most}.",
                chosen.name(),
                best.name()
            ),
            NO_SURVIVOR,
        ));
    }
    if let Some(unknown) = voters
        .iter()
        .find(|seen| index(all, seen).is_none() && dropped_out(seen).is_none())
        .filter(|_| asked.is_none() && voters.len() > 1)
    {
        return Err(unfit(
            format!("Nothing shows how new the data of {} is.", unknown.name()),
            "Compare `etcdutl snapshot status` of a copy of /var/lib/etcd/member/snap/db from each, and name the newest with --survivor.",
        ));
    }
    // Before 4.18 nothing records when a member has stopped.
    if asked.is_none() && index(all, chosen).is_none() && dropped_out(chosen).is_none() {
        return Err(unfit(
            format!(
                "The member on {} does not answer, and may have stopped long before the others.",
                chosen.name()
            ),
            &format!(
                "See how new its data is with `sudo ls -l /var/lib/etcd/member/wal` there. If that is newer than your backup, add --survivor {}.",
                chosen.name()
            ),
        ));
    }
    if let Some(finding) = missed_writes(chosen, asked.is_some()).filter(Finding::blocks) {
        return Err(finding);
    }
    // It is known to be behind a member that had not dropped out.
    if dropped_out(chosen).is_some() && dropped_out(best).is_none() {
        return Err(unfit(
            format!(
                "{} had stopped while {} ran on.",
                chosen.name(),
                best.name()
            ),
            NO_SURVIVOR,
        ));
    }
    Ok(chosen)
}

/// What the master itself needs for the script to work.
pub fn can_rebuild(plan: &RecoveryPlan, seen: &Sighting) -> Result<(), Finding> {
    let name = seen.name();
    let report = seen
        .report()
        .ok_or_else(|| unreachable(name, "it does not answer"))?;
    let data = report.data_bytes.unwrap_or_default();
    // A restore has the backup there twice. It moves the old data to /var/lib, which from another
    // disk is a copy.
    let moved = if report.has_etcd_disk { data } else { 0 };
    let needed = match &plan.backup {
        Some(backup) => backup.files.iter().fold(moved, |sum, file| {
            sum.saturating_add(file.bytes.saturating_mul(2))
        }),
        None if plan.has_scripts => data,
        None => data.saturating_mul(2).saturating_add(moved),
    };
    let (evidence, next) = if report.fingerprint.is_none() {
        (
            format!("{name} runs no controller manager, so it cannot be the only master."),
            "Use `replace-node restore` on another.",
        )
    } else if !report.kubelet {
        (
            format!("The kubelet of {name} is not running, so etcd would not start."),
            "Run `sudo systemctl start kubelet` there.",
        )
    } else if report.free_bytes < needed {
        (
            format!(
                "{name} needs {} MB free in /var/lib, and has {}.",
                needed / 1_000_000 + 1,
                report.free_bytes / 1_000_000
            ),
            "Make room there.",
        )
    } else {
        return Ok(());
    };
    Err(unfit(evidence, next))
}
