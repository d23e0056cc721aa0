//! Which master a recovery starts from, and whether that one can do it.

use crate::model::{Code, Finding, MemberStatus, RecoveryPlan, Sighting};

pub fn unreachable(name: impl std::fmt::Display, why: &str) -> Finding {
    Finding::blocker(
        Code::MasterUnreachable,
        format!("{name} cannot be used over SSH: {why}."),
        "Try `ssh core@ADDRESS sudo true` by hand, which also stores a new host key. Check --master, --ssh-user, --ssh-key and --ssh-config.",
    )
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
        .find(|seen| index(all, seen).is_none())
        .filter(|_| asked.is_none() && voters.len() > 1)
    {
        return Err(unfit(
            format!("Nothing shows how new the data of {} is.", unknown.name()),
            "Compare `etcdutl snapshot status` of a copy of /var/lib/etcd/member/snap/db from each, and name the newest with --survivor.",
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
    // A restore has the backup there twice.
    let needed = match &plan.backup {
        Some(backup) => backup.files.iter().fold(0, |sum: u64, file| {
            sum.saturating_add(file.bytes.saturating_mul(2))
        }),
        None => report.data_bytes.unwrap_or_default(),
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
