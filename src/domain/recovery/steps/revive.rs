//! The first way, which loses nothing: bring back members that are only stopped, off or hung.

use std::time::Duration;

use super::api;
use super::condition::{Condition, wait};
use crate::domain::recovery::guards::{Scene, is_own_api, may_start};
use crate::model::{
    Code, Ending, EtcdManifest, Finding, Milestone, NodeName, Power, Reach, RecoveryAction,
    RecoveryPlan, ScriptState, Sighting, Turn, all_of, minutes, span,
};

const SETTLING: Duration = minutes(1);
const API_WAIT: Duration = minutes(5);

fn is_startable(seen: &Sighting) -> bool {
    seen.has_data()
        && seen
            .report()
            .is_some_and(|report| report.manifest == EtcdManifest::SetAside)
}

/// Someone may be at work on a server that the operator has stated to be off.
fn is_bootable(plan: &RecoveryPlan, seen: &Sighting) -> bool {
    matches!(seen.reach, Reach::Silent(_))
        && seen.power().is_ok()
        && !plan.is_attested(&seen.master)
        && may_start(plan, seen.name())
}

/// The voters that would be started, if that could restore quorum.
pub fn revivable<'a>(plan: &RecoveryPlan, all: &'a [Sighting]) -> Vec<&'a Sighting> {
    let voters = || all.iter().filter(|seen| seen.master.voter);
    let idle: Vec<_> = voters()
        .filter(|seen| is_startable(seen) || is_bootable(plan, seen))
        .collect();
    let asked_to_run = voters().filter(|seen| {
        seen.has_data()
            && seen
                .report()
                .is_some_and(|report| report.manifest == EtcdManifest::Ordinary)
    });
    let worth_it = plan.backup.is_none()
        && plan.request.boot_seconds.is_some()
        && idle.len() + asked_to_run.count() >= plan.majority();
    if worth_it { idle } else { Vec::new() }
}

fn is_started(s: Scene, seen: &Sighting) -> bool {
    s.run.has(&Milestone::Started {
        master: seen.name().clone(),
    })
}

/// Waits for those that were started, for as long as a server takes to boot.
fn await_started(s: Scene) -> Condition {
    let times = s
        .run
        .milestones
        .iter()
        .filter(|(_, milestone)| matches!(milestone, Milestone::Started { .. }));
    let limit = Duration::from_secs(s.plan().request.boot_seconds.unwrap_or_default());
    let late = all_of(
        s.masters()
            .filter(|seen| is_started(s, seen) && !seen.is_serving())
            .map(Sighting::name),
    );
    match times.map(|(at, _)| s.facts.now.since(*at)).min() {
        Some(waited) if waited < limit && !late.is_empty() => {
            wait(format!("waiting up to {} for etcd on {late}", span(limit)))
        }
        _ => Ok(()),
    }
}

/// Quorum is back, perhaps after the run had begun to stop members.
fn conclude(s: Scene) -> Condition {
    let is_busy = |seen: &&Sighting| {
        seen.report().is_some_and(|report| {
            report
                .scripts
                .values()
                .any(|state| *state == ScriptState::Running)
        })
    };
    if let Some(busy) = s.masters().find(is_busy) {
        return wait(format!("waiting for the script on {}", busy.name()));
    }
    let stopped_by_us = |seen: &Sighting| {
        seen.report()
            .is_some_and(|report| !report.scripts.is_empty())
    };
    if let Some(seen) = s.masters().find(|seen| {
        is_startable(seen) && (s.plan().request.boot_seconds.is_some() || stopped_by_us(seen))
    }) {
        return Err(Turn::Act(RecoveryAction::StartMember(seen.name().clone())));
    }
    api::start_stopped(s)?;
    await_started(s)?;
    s.record_once(Milestone::QuorumBack)?;
    // A member misses a read while a leader is elected, so one read does not show that it is down.
    let may_answer =
        |seen: &&Sighting| !seen.is_serving() && seen.report().is_some_and(|report| report.may_run);
    if let Some(seen) = s
        .masters()
        .find(may_answer)
        .filter(|_| since_quorum(s) < SETTLING)
    {
        return wait(format!(
            "quorum is back; waiting for the member on {} to answer",
            seen.name()
        ));
    }
    let down = s.masters().filter(|seen| !seen.is_serving());
    Err(Turn::Record(Milestone::Revived {
        down: down.map(|seen| seen.name().clone()).collect(),
    }))
}

fn since_quorum(s: Scene) -> Duration {
    let back = s
        .run
        .reached_at(|milestone| *milestone == Milestone::QuorumBack);
    back.map_or(Duration::ZERO, |at| s.facts.now.since(at))
}

/// With no run to finish, the API is needed only for the record.
pub fn await_api(s: Scene) -> Condition {
    if s.facts.api.known().is_err()
        && s.plan().known.open_run.is_none()
        && s.run.bars_everything()
        && since_quorum(s) > API_WAIT
    {
        return end(s);
    }
    s.facts.api.present("the API")?;
    Ok(is_own_api(s.plan(), &s.facts.api)?)
}

pub fn end(s: Scene) -> Condition {
    let is_down = |name: &&NodeName| s.run.adopted().is_none_or(|(_, node)| node != *name);
    let down = s.run.revived().unwrap_or_default().iter().filter(is_down);
    Err(Turn::End(Ending::Revived {
        down: down.cloned().collect(),
    }))
}

/// The run does nothing that its plan did not show.
fn second_way_is_planned(s: Scene) -> Condition {
    match s.plan().survivor {
        Some(_) => Ok(()),
        None => Err(Turn::Blocked(Finding::blocker(
            Code::SurvivorUnfit,
            "No restart has restored quorum, and the plan has no survivor to force.",
            "Run `replace-node recover --abandon`, and start again with --no-restart.",
        ))),
    }
}
pub fn revive(s: Scene) -> Condition {
    if s.plan().backup.is_some() || s.run.rebuilding().is_some() {
        return Ok(());
    }
    let serving = s.masters().any(Sighting::is_serving);
    if s.plan().request.boot_seconds.is_none() || s.run.has(&Milestone::NotRevived) {
        return if serving {
            conclude(s)
        } else {
            second_way_is_planned(s)
        };
    }
    for seen in revivable(s.plan(), &s.facts.masters) {
        let name = seen.name().clone();
        return Err(Turn::Act(match seen.power() {
            _ if is_startable(seen) => RecoveryAction::StartMember(name),
            _ if is_started(s, seen) || serving => continue,
            Ok(Power::Off) => RecoveryAction::PowerOn(name),
            // It is on and silent, so its system has crashed or hung.
            _ => RecoveryAction::PowerOff(name),
        }));
    }
    if serving {
        return conclude(s);
    }
    await_started(s)?;
    Err(Turn::Record(Milestone::NotRevived))
}
