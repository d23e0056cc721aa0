//! Metal3 acts on whatever an API server shows it. So the API servers are stopped before etcd is
//! rebuilt, and start again only when the holds are in etcd.

use super::condition::{Condition, act, wait};
use crate::domain::recovery::guards::{Scene, is_overtaken, is_unprotected, no_api_runs};
use crate::domain::recovery::survivor::todays_sources;
use crate::model::{ApiServer, Milestone, RecoveryAction, Sighting, Turn};

fn api(seen: &Sighting) -> Option<ApiServer> {
    Some(seen.report()?.api)
}

pub fn stop(s: Scene) -> Condition {
    if let Some(seen) = s
        .masters()
        .find(|seen| api(seen) == Some(ApiServer::Running))
    {
        return act(RecoveryAction::StopApi(seen.name().clone()));
    }
    no_api_runs(s)?;
    match s.run.has(&Milestone::ApiStopped) {
        true => Ok(()),
        false => Err(Turn::Record(Milestone::ApiStopped)),
    }
}

/// With no API server, nothing changes today's objects any more.
pub fn capture(s: Scene) -> Condition {
    if !s.plan().known.keeps_servers || s.run.has(&Milestone::Captured) {
        return Ok(());
    }
    let sources = todays_sources(&s.facts.masters);
    match sources.is_empty() {
        true => wait("waiting for a master that has today's data"),
        false => act(RecoveryAction::Capture(
            sources.iter().map(|seen| seen.name().clone()).collect(),
        )),
    }
}

pub fn rewrite(s: Scene) -> Condition {
    match s.run.chosen().filter(|_| is_unprotected(s)) {
        Some((name, _)) if is_overtaken(s) => wait(format!(
            "{name} does not show this run's journal. Waiting for it to answer, or for the API to show how far another process has got"
        )),
        Some((name, _)) => stop(s).and_then(|()| act(RecoveryAction::Rewrite(name.clone()))),
        None => Ok(()),
    }
}

/// Starts each API server that a recovery has stopped, but on the masters that are given up.
pub fn start_stopped(s: Scene) -> Condition {
    let is_given_up =
        |seen: &Sighting| s.run.serving().is_some() && s.run.dead().contains(seen.name());
    let has_work = |seen: &&Sighting| {
        !is_given_up(seen)
            && seen.report().is_some_and(|report| {
                report.api == ApiServer::Stopped || report.open_recovery.is_some()
            })
    };
    if let Some(seen) = s.masters().find(has_work) {
        return act(RecoveryAction::StartApi(seen.name().clone()));
    }
    match s.masters().find(|seen| {
        !is_given_up(seen)
            && api(seen) == Some(ApiServer::Stopping)
            && s.run.has(&Milestone::ApiStopped)
    }) {
        Some(seen) => wait(format!(
            "waiting for the API server on {} to end, to start it again",
            seen.name()
        )),
        None => Ok(()),
    }
}

pub fn start(s: Scene) -> Condition {
    start_stopped(s)?;
    let is_missing =
        |seen: &&Sighting| seen.report().is_none() && !s.run.dead().contains(seen.name());
    match s
        .masters()
        .find(is_missing)
        .filter(|_| s.run.has(&Milestone::ApiStopped))
    {
        Some(seen) => wait(format!(
            "waiting for {} to answer over SSH, to start its API server",
            seen.name()
        )),
        None => Err(Turn::Record(Milestone::ApiStarted)),
    }
}
