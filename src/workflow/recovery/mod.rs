//! The plan for `recover` and `restore`, from what the masters themselves show.

pub mod amend;
pub mod by_hand;
mod masters;

pub use self::masters::{Stored, endpoint, prove_server, roll_call};

use super::shared::survey::Assessment;
use crate::model::{
    Code, Finding, Fingerprint, Job, Master, NodeName, PlannedBackup, Power, Reach, Recovery,
    RecoveryFacts, RecoveryPlan, RecoveryRequest, Request, Sighting, all_of, span,
};
use crate::safety::recovery::{self, Scene};
use crate::safety::survivor::{can_rebuild, index, newest};
use crate::step::recovery::revivable;

fn check_names(out: &mut Assessment, masters: &[Master], request: &RecoveryRequest) {
    for name in request.assume_off.iter().chain(&request.survivor) {
        if !masters.iter().any(|master| master.is_called(name)) {
            let known = all_of(masters.iter().map(|master| &master.name));
            out.block(
                Code::MasterUnreachable,
                format!("There is no master {name}."),
                format!("The masters are {known}."),
            );
        }
    }
}

/// For masters that are off only by the operator's word.
fn unwatched(names: &[String]) -> Finding {
    let evidence = format!(
        "Metal3 may power {} on again as soon as the API is back, and the run could not undo that. Old members that run together can form a second cluster.",
        all_of(names)
    );
    Finding::warning(
        Code::VoterUnfenced,
        evidence,
        "Unplug their power, or their network.",
    )
}

/// A silent master has to be fenced, now or by the run.
fn check_silent(out: &mut Assessment, s: Scene, bmc_findings: &[(NodeName, Finding)]) {
    let mut running = Vec::new();
    for seen in s.masters().filter(|seen| seen.report().is_none()) {
        match (
            recovery::is_fenced(s.plan(), seen),
            &seen.reach,
            seen.power(),
        ) {
            (Ok(_), ..) => {}
            (Err(_), Reach::Silent(_), Ok(power)) if power != Power::Off => {
                running.push(seen.name())
            }
            (Err(finding), ..) => {
                out.add(finding);
                let own = bmc_findings.iter().filter(|(name, _)| name == seen.name());
                own.for_each(|(_, cause)| out.add(cause.clone()));
            }
        }
    }
    let attested = s.masters().filter(|seen| {
        seen.report().is_none() && seen.power().is_err() && s.plan().is_attested(&seen.master)
    });
    let attested = Vec::from_iter(attested.map(|seen| seen.name().to_string()));
    if !attested.is_empty() {
        out.add(unwatched(&attested));
    }
    if running.len() >= s.plan().majority() {
        out.warn(
            Code::DataLoss,
            format!("{} are on, and answer neither this machine nor another master. If only the network to them has failed, they may still have quorum, and their newer writes would be lost.", all_of(running)),
            "Look at their consoles first, if you can.",
        );
    }
}

fn choose_survivor(out: &mut Assessment, s: Scene) -> Option<NodeName> {
    out.keep(recovery::quorum_is_lost(s))?;
    out.keep(recovery::nobody_has_forced(s));
    let all = &s.facts.masters;
    let fit = newest(all, s.plan().request.survivor.as_deref())
        .and_then(|seen| can_rebuild(s.plan(), seen).map(|()| seen));
    // The first way needs no survivor, so it is still tried.
    let first_way = !revivable(s.plan(), all).is_empty() && s.plan().request.survivor.is_none();
    let chosen = out.keep(fit.map_err(|finding| {
        if first_way {
            finding.into_warning()
        } else {
            finding
        }
    }))?;
    let own = index(all, chosen).unwrap_or(u64::MAX);
    for seen in all.iter().filter(|seen| seen.report().is_none()) {
        if let Some(theirs) = index(all, seen).filter(|theirs| *theirs > own) {
            let evidence = format!(
                "{} had reached index {theirs}, and {} is at {own}. Unless it comes back, the writes between are lost.",
                seen.name(),
                chosen.name()
            );
            out.warn(
                Code::DataLoss,
                evidence,
                "Repair that server first, if you can.",
            );
        }
    }
    for rival in all
        .iter()
        .filter(|seen| seen.master.voter && seen.has_data() && seen.name() != chosen.name())
    {
        if let Some(silent) = [rival, chosen]
            .into_iter()
            .find(|seen| seen.member.is_none())
        {
            let evidence = format!(
                "The member on {} does not answer, and its recorded index may be 10 s behind its data. So {} may have writes that {} lacks.",
                silent.name(),
                rival.name(),
                chosen.name()
            );
            out.warn(Code::DataLoss, evidence, "To be certain, compare `etcdutl snapshot status` of a copy of /var/lib/etcd/member/snap/db from each, and give --survivor.");
        }
    }
    Some(chosen.name().clone())
}

fn check_backup(
    out: &mut Assessment,
    s: Scene,
    backup: &PlannedBackup,
    (saved, own): (Option<&Fingerprint>, &Fingerprint),
) {
    let (cluster, origin) = (&s.plan().cluster, backup.cluster.as_ref());
    // With no ID, the version has no z-stream either.
    let recorded = origin.filter(|origin| !origin.id.is_empty() && !cluster.id.is_empty());
    let problem = match (saved, recorded) {
        (None, _) => Some("does not say which cluster it is of".into()),
        (Some(saved), _) if saved.cluster != own.cluster => Some(format!(
            "is of cluster {}, and this is {}",
            saved.cluster, own.cluster
        )),
        (_, Some(origin)) if origin.id != cluster.id => Some(format!(
            "is of cluster {}, and this is {}",
            origin.id, cluster.id
        )),
        (_, Some(origin)) if origin.version != cluster.version => Some(format!(
            "is of OpenShift {}, and this is {}",
            origin.version, cluster.version
        )),
        (Some(saved), _) if saved.images != own.images => {
            Some("has other control-plane images, so it is of another z-stream".into())
        }
        _ => None,
    };
    if let Some(problem) = problem {
        return out.block(
            Code::BackupUnfit,
            format!("The backup {problem}."),
            "Choose another; `replace-node backup list` shows them.",
        );
    }
    let since = match backup.taken {
        Some(taken) => format!(
            "of the last {}, since {taken},",
            span(s.facts.now.since(taken))
        ),
        None => "since the backup was taken".into(),
    };
    let next = match recovery::quorum_is_lost(s) {
        Ok(_) => "`replace-node recover` would keep them, if a survivor's data is sound.",
        Err(_) => "Volumes are not rewound.",
    };
    out.warn(
        Code::DataLoss,
        format!("Every change {since} will be lost."),
        next,
    );
}

fn choose_host(
    out: &mut Assessment,
    s: Scene,
    backup: &PlannedBackup,
    saved: Option<&Fingerprint>,
) -> Option<NodeName> {
    let (all, asked) = (&s.facts.masters, s.plan().request.survivor.as_deref());
    let wanted = |seen: &&Sighting| asked.is_none_or(|name| seen.master.is_called(name));
    // Its recorded index decides how far the revision is raised.
    let rank = |seen: &&Sighting| (can_rebuild(s.plan(), seen).is_ok(), index(all, seen));
    let chosen = all.iter().filter(wanted).rev().max_by_key(rank)?;
    out.keep(can_rebuild(s.plan(), chosen))?;
    let report = chosen.report()?;
    check_backup(out, s, backup, (saved, report.fingerprint.as_ref()?));
    if !report.leftovers.is_empty() {
        let evidence = format!(
            "/var/lib/etcd on {} also holds {}, which would fail the restore.",
            chosen.name(),
            all_of(&report.leftovers)
        );
        let next = if s.plan().has_scripts {
            "No action is needed: they are moved aside, and kept."
        } else {
            "Move them out of that folder before you restore."
        };
        out.warn(Code::ManualAttempt, evidence, next);
    }
    Some(chosen.name().clone())
}

/// Completes `plan`, and gives every finding. `saved` is that of the backup to restore.
pub fn assess(
    plan: &mut RecoveryPlan,
    facts: &RecoveryFacts,
    bmc_findings: &[(NodeName, Finding)],
    saved: Option<&Fingerprint>,
) -> Vec<Finding> {
    if let Some(seen) = facts
        .masters
        .iter()
        .find(|seen| seen.report().is_some_and(|report| report.has_pacemaker))
    {
        return vec![Finding::blocker(
            Code::TopologyUnsupported,
            format!(
                "{} is one of two nodes with fencing, where only Pacemaker may start etcd.",
                seen.name()
            ),
            "Look at `sudo pcs status` there, and make sure that the other server is off. If that node is UNCLEAN, run `sudo pcs stonith confirm NODE --force`. If this one has restarted alone, run `sudo pcs quorum unblock`. If etcd stays stopped, run `sudo pcs resource cleanup etcd`.",
        )];
    }
    let run = Recovery::open(plan.clone(), String::new(), facts.now);
    let (s, mut out) = (Scene { run: &run, facts }, Assessment::default());
    out.keep(recovery::is_own_api(plan, &facts.api));
    check_names(&mut out, &plan.masters, &plan.request);
    plan.survivor = match &plan.backup {
        Some(backup) => choose_host(&mut out, s, backup, saved),
        None => choose_survivor(&mut out, s),
    };
    if out
        .findings
        .iter()
        .all(|finding| finding.code != Code::QuorumNotLost)
    {
        let mut silent = Assessment::default();
        check_silent(&mut silent, s, bmc_findings);
        // The first way fences nothing, and is worth trying if it alone would do.
        let starts_members = revivable(plan, &facts.masters)
            .iter()
            .any(|seen| seen.report().is_some());
        let is_barred = s
            .masters()
            .any(|seen| matches!(seen.reach, Reach::Barred(_)));
        let soften = |finding: Finding| {
            if starts_members && !is_barred {
                finding.into_warning()
            } else {
                finding
            }
        };
        out.findings.extend(silent.findings.into_iter().map(soften));
    }
    if !plan.has_scripts {
        out.warn(
            Code::VersionUntested,
            format!("OpenShift {} has no scripts to do this safely, so the run ends once the data is saved and the silent masters are off.", plan.cluster.version),
            "It then prints the remaining steps.",
        );
    }
    plan.warnings = out.warnings();
    out.findings
}

/// The request of the ordinary run that a recovery hands `node` to, but for its inventory.
pub fn delegated(plan: &RecoveryPlan, job: Job, node: NodeName) -> Request {
    let is_attested = |master: &Master| master.name == node && plan.is_attested(master);
    Request {
        trust: plan.request.trust.clone(),
        // The statement is about the old system. A reinstall needs a BMC that works.
        assume_off: job == Job::TakeOut && plan.masters.iter().any(is_attested),
        recovered: true,
        node,
        ..Request::default()
    }
}
