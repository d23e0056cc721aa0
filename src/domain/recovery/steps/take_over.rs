//! The runs that were open when quorum was lost, or that a restore has brought back.

use super::condition::{Condition, act, wait};
use crate::domain::objects::patch::pause_reason;
use crate::domain::recovery::guards::Scene;
use crate::model::{
    Change, Code, Finding, Hold, Job, Journal, Kind, Milestone, NodeName, RecoveryAction, State,
    Turn, all_of,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Leave,
    Adopt,
    Close,
}

fn is_live(s: Scene, name: &str) -> bool {
    s.run.live().any(|master| master.name.as_str() == name)
}

/// The first way has changed nothing that a plan relies on.
fn fate_after_restart(s: Scene, run: &Journal, down: &[NodeName]) -> Fate {
    let name = NodeName::trusted(run.plan.subject());
    match run.plan.job() {
        _ if run.plan.etcd().is_none() || run.state == State::Suspended => Fate::Leave,
        Job::Maintain
            if s.plan().known.in_maintenance.contains(&name)
                && !s.plan().is_in_maintenance(&name) =>
        {
            Fate::Adopt
        }
        Job::Replace | Job::TakeOut
            if run.committed || run.may_have_powered_off() || down.contains(&name) =>
        {
            Fate::Adopt
        }
        // The node that it was to replace is alive again.
        Job::Replace | Job::TakeOut if !run.plan.drains() => Fate::Close,
        _ => Fate::Leave,
    }
}

pub fn fate(s: Scene, run: &Journal) -> Fate {
    if let Some(down) = s.run.revived() {
        return fate_after_restart(s, run, down);
    }
    let (plan, is_restore) = (&run.plan, s.plan().backup.is_some());
    // A recovery that never stopped the API barred no run, and may have started this one itself.
    let serving = s
        .run
        .reached_at(|milestone| matches!(milestone, Milestone::Serving { .. }));
    if !s.run.has(&Milestone::ApiStopped) && serving.is_some_and(|at| run.started >= at) {
        return Fate::Leave;
    }
    if is_restore && !s.plan().known.keeps_servers {
        return Fate::Close;
    }
    if plan.etcd().is_none() {
        let has_master = plan.items().iter().any(|item| item.role.runs_etcd());
        // One that has changed no server rests only on objects that are now rewound.
        return match has_master || (is_restore && !run.committed && !run.may_have_powered_off()) {
            true => Fate::Close,
            false => Fate::Leave,
        };
    }
    let old_is_live = is_live(s, plan.subject()) && !run.old_objects_are_deleted();
    let new_has_died = plan
        .new_name()
        .is_some_and(|name| run.new_node_has_joined() && s.run.dead().contains(name));
    match (plan.replaces() || plan.kept().is_some())
        && !old_is_live
        && !new_has_died
        && !run.result_is_verified()
    {
        true => Fate::Adopt,
        false => Fate::Close,
    }
}

/// Whether releasing a hold of a run that is closed could make Metal3 power or install a server.
fn must_stay(s: Scene, run: &Journal, hold: &Hold) -> bool {
    match hold.change {
        Change::Detached | Change::KeptOff { .. } | Change::OutOfService => {
            !is_live(s, run.plan.subject())
        }
        Change::ScaledDown { .. }
        | Change::AnnotationRemoved { .. }
        | Change::LimitsPinned { .. }
        | Change::Booted(_)
        | Change::Reserved { .. } => {
            run.committed || (s.plan().backup.is_some() && !s.plan().known.keeps_servers)
        }
        // A recovery has no login for that BMC. With no go-ahead, the ISO writes nothing.
        Change::Inserted => true,
        // A recovery may have no hub. What stays there only keeps the hub from acting.
        Change::LabelRemoved { .. } => true,
        Change::Annotated { .. } if hold.target.kind.is_on_hub() => true,
        Change::QuorumOverride { .. }
        | Change::Paused
        | Change::Annotated { .. }
        | Change::Cordoned => false,
    }
}

fn close(s: Scene, run: &Journal) -> Condition {
    let (id, holds) = (&run.plan.run, || run.holds.iter().map(|open| &open.hold));
    // A MachineHealthCheck has room for one pause, so the recovery's own takes the place of the run's.
    let is_inherited = |hold: &&Hold| {
        s.run.revived().is_none()
            && hold.change == Change::Paused
            && hold.target.kind != Kind::NodeHealthCheck
    };
    for check in s.facts.cluster.health_checks.all()? {
        if let Some(hold) = holds()
            .filter(is_inherited)
            .find(|hold| hold.target == check.target && check.paused_by.contains(&pause_reason(id)))
        {
            return act(RecoveryAction::Take(hold.clone()));
        }
    }
    let (staying, release): (Vec<_>, Vec<_>) = holds()
        .filter(|hold| !is_inherited(hold))
        .cloned()
        .partition(|hold| must_stay(s, run, hold));
    let goes_with_node = s
        .run
        .dead()
        .iter()
        .any(|name| name.as_str() == run.plan.subject());
    if !staying.is_empty() && !goes_with_node {
        let evidence = format!(
            "Run {id} is closed, and these of its changes are still in force: {}.",
            all_of(&staying)
        );
        let finding = Finding::warning(
            Code::HoldLeftBehind,
            evidence,
            "Look at `replace-node status`, which says how to undo each.",
        );
        s.record_once(Milestone::Left { finding })?;
    }
    act(RecoveryAction::Close {
        run: id.clone(),
        release,
    })
}

pub fn take_over(s: Scene) -> Condition {
    if s.run.has(&Milestone::TookOver) {
        return Ok(());
    }
    for run in s
        .facts
        .open_runs
        .all()?
        .iter()
        .filter(|run| !run.state.over())
    {
        let (id, node) = (run.plan.run.clone(), NodeName::trusted(run.plan.subject()));
        match fate(s, run) {
            Fate::Leave => {}
            Fate::Adopt if s.run.adopted().is_some() => {}
            Fate::Adopt if s.run.revived().is_some() => {
                return Err(Turn::Record(Milestone::Adopted { run: id, node }));
            }
            Fate::Adopt => {
                let voters = s
                    .facts
                    .cluster
                    .etcd
                    .present("etcd")?
                    .voters()
                    .map(|member| member.id)
                    .collect();
                return act(RecoveryAction::Adopt { run: id, voters });
            }
            Fate::Close => return close(s, run),
        }
    }
    Err(Turn::Record(Milestone::TookOver))
}

pub fn resume(s: Scene) -> Condition {
    let Some((id, _)) = s.run.adopted() else {
        return Ok(());
    };
    match s
        .facts
        .open_runs
        .all()?
        .iter()
        .find(|run| run.plan.run == *id)
    {
        None => Ok(()),
        Some(run) if s.facts.driven.contains(id) => wait(format!(
            "another process is driving run {id}, and is at \"{}\"",
            run.step().title()
        )),
        Some(_) => Err(Turn::Resume(id.clone())),
    }
}
