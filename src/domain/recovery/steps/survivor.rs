//! The second way: save the data, see every other voter stopped, and start a cluster of one member.

use super::condition::{Condition, wait};
use crate::domain::recovery::guards::{Scene, is_fenced, permit};
use crate::domain::recovery::on_master::folder;
use crate::domain::recovery::survivor::{can_rebuild, index, newest};
use crate::model::{
    Code, Finding, Milestone, NodeName, Power, Reach, RecoveryAction, Script, ScriptState,
    Sighting, Turn,
};

fn state(seen: &Sighting, script: Script) -> Option<ScriptState> {
    seen.report()?.scripts.get(&script).copied()
}

fn dead(s: Scene) -> Vec<NodeName> {
    s.masters()
        .filter(|seen| seen.report().is_none())
        .map(|seen| seen.name().clone())
        .collect()
}
fn failed(s: Scene, name: &NodeName, script: Script) -> Turn {
    let folder = folder(&s.plan().run);
    Turn::Blocked(Finding::blocker(
        Code::ScriptFailed,
        format!("The {script} script on {name} has not done its work, and is never run twice."),
        format!(
            "Read {folder}/{script}/log there. Then run `replace-node recover --abandon`, and start again."
        ),
    ))
}

/// Once the script has started, nothing below applies: the operator may be adding members again.
pub fn follow(s: Scene) -> Condition {
    let (Some((name, _)), Some(_)) = (s.run.chosen(), s.run.rebuilding()) else {
        return Ok(());
    };

    let (seen, script) = (s.master(name)?, s.plan().script());
    match (state(seen, script), seen.member) {
        (None, _) if seen.report().is_some() => Ok(()),
        (None, _) => wait(format!("waiting for {name} to answer over SSH")),
        (Some(ScriptState::Running), _) => {
            wait(format!("waiting for the {script} script on {name}"))
        }
        (Some(ScriptState::Failed), _) => Err(failed(s, name, script)),
        (Some(ScriptState::Succeeded), Some(member)) if member.serving => {
            Err(Turn::Record(Milestone::Serving {
                revision: member.revision,
            }))
        }
        (Some(ScriptState::Succeeded), _) => wait(format!(
            "waiting for etcd to start on {name}; `sudo crictl ps -a` there shows it"
        )),
    }
}

pub fn save(s: Scene) -> Condition {
    // Members that have quorum all hold the same.
    let is_copy = |seen: &Sighting| {
        seen.is_serving()
            && s.plan().survivor.as_ref().is_some_and(|own| {
                own != seen.name() && s.master(own).is_ok_and(Sighting::is_serving)
            })
    };
    let unsaved = |seen: &&Sighting| {
        seen.has_data()
            && s.run.saved(seen.name()).is_none()
            && !s.run.is_unsaved(seen.name())
            && !is_copy(seen)
    };
    match s.masters().find(unsaved) {
        // A restore that has begun to stop members has saved what it needs.
        Some(_) if s.plan().backup.is_some() && s.run.chosen().is_some() => Ok(()),
        Some(seen) => Err(Turn::Act(RecoveryAction::Save(seen.name().clone()))),
        None => Ok(()),
    }
}

pub fn upload(s: Scene) -> Condition {
    match &s.plan().survivor {
        Some(name) if s.plan().backup.is_some() && !s.run.has(&Milestone::Uploaded) => {
            Err(Turn::Act(RecoveryAction::Upload(name.clone())))
        }
        _ => Ok(()),
    }
}

pub fn fence(s: Scene) -> Condition {
    for seen in s.masters().filter(|seen| seen.report().is_none()) {
        if matches!(seen.reach, Reach::Silent(_))
            && seen.power().is_ok_and(|power| power != Power::Off)
        {
            return Err(Turn::Act(RecoveryAction::PowerOff(seen.name().clone())));
        }
        is_fenced(s.plan(), seen)?;
    }
    if s.run.chosen().is_some() {
        return Ok(());
    }
    // Only now, when no member can get ahead any more.
    let all = &s.facts.masters;
    let seen = match &s.plan().survivor {
        Some(name) if s.plan().backup.is_some() => s.master(name)?,
        _ => newest(all, s.plan().request.survivor.as_deref())?,
    };
    // It may have been named since the plan was checked, and can still be changed now.
    if s.plan().request.survivor.is_some() && s.plan().backup.is_none() {
        can_rebuild(s.plan(), seen)?;
    }
    // If the operator has overruled a recorded index, it counts for nothing later either.
    let overruled = s.plan().request.survivor.is_some() && seen.member.is_none();
    Err(Turn::Record(Milestone::Chosen {
        master: seen.name().clone(),
        index: index(all, seen).filter(|_| !overruled),
    }))
}

pub fn stop_others(s: Scene) -> Condition {
    let is_other = |seen: &&Sighting| {
        s.run
            .chosen()
            .is_some_and(|(chosen, _)| chosen != seen.name())
    };
    for seen in s.masters().filter(is_other) {
        let name = seen.name();
        match (state(seen, Script::Stop), seen.report()) {
            (Some(ScriptState::Running), _) => {
                return wait(format!(
                    "waiting for etcd to stop on {name}; that takes its kubelet"
                ));
            }
            (_, report) if report.is_none_or(|report| report.is_stopped()) => {}
            (None, _) => return Err(Turn::Act(RecoveryAction::Run(Script::Stop, name.clone()))),
            (Some(_), _) => return Err(failed(s, name, Script::Stop)),
        }
    }
    Ok(())
}

pub fn rebuild(s: Scene) -> Condition {
    let Some((name, _)) = s.run.chosen() else {
        return wait("no survivor is chosen");
    };
    let action = RecoveryAction::Run(s.plan().script(), name.clone());
    let dead = dead(s);
    if s.run
        .rebuilding()
        .is_some_and(|(recorded, _)| recorded == dead)
    {
        return Err(Turn::Act(action));
    }
    permit(action, s)?;
    let revision = s
        .masters()
        .filter_map(|seen| seen.member)
        .map(|member| member.revision)
        .max();
    Err(Turn::Record(Milestone::Rebuilding {
        dead,
        revision: revision.unwrap_or_default(),
    }))
}
