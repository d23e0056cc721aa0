//! The plan for `recover` and `restore`, from what the masters themselves show.

pub mod amend;
mod masters;
mod restore;
pub mod rewrite;
mod today;

pub use self::masters::{endpoint, prove_server, roll_call, with_next_password};
pub use self::restore::Comparison;
pub use self::today::Today;
use crate::domain::recovery;
use crate::domain::recovery::guards::Scene;
use crate::domain::recovery::steps::revivable;
use crate::domain::recovery::survivor::{
    can_rebuild, dropped_out, index, missed_writes, newest, no_foreign_container,
};
use crate::domain::survey::assessment::Assessment;
use crate::model::NewServer;
use crate::model::{
    BmcAccess, Code, Finding, Job, Master, NodeName, OldServer, Power, Reach, Recovery,
    RecoveryFacts, RecoveryPlan, RecoveryRequest, Request, Waivers, all_of,
};

fn check_names(out: &mut Assessment, masters: &[Master], request: &RecoveryRequest) {
    for name in request
        .assume_off
        .iter()
        .chain(&request.survivor)
        .chain(&request.end_maintenance)
    {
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
        "The run cannot see whether {} stays off. It keeps Metal3 from powering a server on, but not a person. Old members that run together can form a second cluster.",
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
            recovery::guards::is_fenced(s.plan(), seen),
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

fn choose_survivor(out: &mut Assessment, s: Scene, today: &Today) -> Option<NodeName> {
    out.or_report(recovery::guards::quorum_is_lost(s))?;
    out.or_report(recovery::guards::nobody_has_forced(s));
    let all = &s.facts.masters;
    let fit = newest(all, s.plan().request.survivor.as_deref()).and_then(|seen| {
        can_rebuild(s.plan(), seen)
            .and(no_foreign_container(all))
            .map(|()| seen)
    });
    let mons = today::mons_at_risk(s.plan(), today, all);
    // Forcing a member whose data cannot be read would give a cluster that nobody can run.
    let unreadable = today.unreadable.as_ref().map(|why| {
        Finding::blocker(
            Code::ClusterUnreadable,
            format!("The survivor's data cannot be read: {why}."),
            "Try again. If the data is damaged, use `replace-node restore`.",
        )
    });
    let blocker = unreadable.or(mons.iter().find(|finding| finding.blocks()).cloned());
    let fit = fit.and_then(|seen| blocker.map_or(Ok(seen), Err));
    // The first way needs no survivor, so it is still tried.
    let first_way = !revivable(s.plan(), all).is_empty() && s.plan().request.survivor.is_none();
    let chosen = out.or_report(fit.map_err(|finding| {
        if first_way {
            finding.into_warning()
        } else {
            finding
        }
    }))?;
    out.findings
        .extend(mons.into_iter().chain(missed_writes(chosen, true)));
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
    for rival in all.iter().filter(|seen| {
        seen.master.voter
            && seen.has_data()
            && seen.name() != chosen.name()
            && dropped_out(seen).is_none()
    }) {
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

/// Completes `plan`, and gives every finding.
pub fn assess(
    plan: &mut RecoveryPlan,
    facts: &RecoveryFacts,
    bmc_findings: &[(NodeName, Finding)],
    saved: &Comparison,
    today: &Today,
) -> Vec<Finding> {
    if let Some(seen) = facts
        .masters
        .iter()
        .find(|seen| seen.report().is_some_and(|report| report.is_in_pair))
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
    let mut out = Assessment::default();
    today::check_runs(&mut out, plan, today, &facts.masters, &facts.api);
    restore::check(&mut out, plan, &facts.masters, saved, today);
    let run = Recovery::open(plan.clone(), String::new(), facts.now);
    let s = Scene { run: &run, facts };
    out.or_report(recovery::guards::is_own_api(plan, &facts.api));
    check_names(&mut out, &plan.masters, &plan.request);
    plan.survivor = match &plan.backup {
        Some(backup) => {
            out.or_report(no_foreign_container(&facts.masters));
            out.findings
                .extend(today::mons_at_risk(plan, today, &facts.masters));
            restore::choose_host(&mut out, s, backup, saved)
        }
        None => choose_survivor(&mut out, s, today),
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
    let mut waivers = Waivers {
        accept_data_loss: plan.request.accept_data_loss.take(),
        ..Waivers::default()
    };
    waivers.limit_losses(&Waivers::default(), &out.findings);
    plan.request.accept_data_loss = waivers.accept_data_loss;
    plan.warnings = out.warnings();
    out.findings
}

/// The request of the ordinary run that a recovery hands `node` to, but for its inventory.
pub fn delegated(plan: &RecoveryPlan, job: Job, node: NodeName) -> Request {
    let is_attested = |master: &Master| master.name == node && plan.is_attested(master);
    Request {
        recovered: true,
        waivers: Waivers {
            accept_data_loss: plan.request.accept_data_loss.clone(),
            ..Waivers::default()
        },
        node: node.clone(),
        bmc: BmcAccess {
            trust: plan.request.trust.clone(),
            ..BmcAccess::default()
        },
        new: NewServer {
            iso: plan
                .request
                .iso
                .clone()
                .filter(|_| job == Job::Replace)
                .unwrap_or_default(),
            ..NewServer::default()
        },
        old: OldServer {
            // The statement is about the old system. A reinstall needs a BMC that works.
            assume_off: job == Job::TakeOut && plan.masters.iter().any(is_attested),
            ..OldServer::default()
        },
        ..Request::default()
    }
}
