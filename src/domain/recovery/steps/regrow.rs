//! From one member to a whole control plane. Rollouts stall on any dead Node, so every dead master
//! is taken out before the first is installed again.

use super::condition::{Condition, act, await_rollout, wait};
use super::left::{is_paused, record_left, release_hosts};
use crate::domain::etcd::quorum::{self};
use crate::domain::objects::metal3::stays_detached;
use crate::domain::objects::patch::pause_reason;
use crate::domain::recovery::guards::{Scene, is_back, is_fenced, is_own_api, is_superseded};
use crate::model::{
    Change, Code, Ending, Finding, HealthCheck, Hold, Job, Kind, Milestone, NodeName, Object,
    RecoveryAction, Turn, all_of, named,
};

fn release(s: Scene, chosen: fn(&Change) -> bool) -> Condition {
    s.run
        .holds
        .iter()
        .find(|hold| chosen(&hold.change))
        .map_or(Ok(()), |hold| act(RecoveryAction::Release(hold.clone())))
}

fn is_taken_out(s: Scene, name: &NodeName) -> bool {
    s.run.has(&Milestone::TakenOut {
        master: name.clone(),
    })
}

/// Whether the cluster has an open run of `job` on the node, and whether it has its record.
fn progress(s: Scene, job: Job, name: &NodeName) -> Result<(bool, bool), Turn> {
    let open = s
        .facts
        .open_runs
        .all()?
        .iter()
        .any(|run| run.plan.job() == job && run.plan.subject() == name.as_str());
    Ok((
        open,
        s.facts
            .cluster
            .taken_out
            .all()?
            .iter()
            .any(|out| out.name == *name),
    ))
}

pub fn await_api(s: Scene) -> Condition {
    s.facts.api.present("the API")?;
    is_own_api(s.plan(), &s.facts.api)?;
    match s
        .run
        .rewritten()
        .filter(|own| !own.plain.is_empty() && !s.run.has(&Milestone::Encrypted))
    {
        Some(rewritten) => act(RecoveryAction::Encrypt(rewritten.plain.clone())),
        None => Ok(()),
    }
}

pub fn hold(s: Scene) -> Condition {
    let (cluster, reason) = (&s.facts.cluster, pause_reason(&s.plan().run));
    let unpaused = |check: &&HealthCheck| check.needs_pause(&reason);
    if let Some(check) = cluster
        .health_checks
        .all()?
        .iter()
        .find(unpaused)
        .filter(|_| !s.run.has(&Milestone::Rejoined))
    {
        return act(RecoveryAction::Take(Hold::new(
            check.target.clone(),
            Change::Paused,
        )));
    }
    for name in s.run.watched().map(|master| &master.name) {
        if is_back(s, name)? {
            return Err(Turn::Record(Milestone::Replaced {
                master: name.clone(),
            }));
        }
    }
    let nodes = cluster.nodes.all()?;
    // One whose Node has gone is being taken out or installed, and its host may be the new one.
    let old = || {
        s.run
            .watched()
            .filter(|master| is_superseded(s, &master.name))
    };
    let seems_ready = |name: &NodeName| named(nodes, name.as_str()).is_some_and(|node| node.ready);
    // Metal3's webhook may be among them, and a host cannot be changed without it.
    let may_go = |name: &NodeName| {
        is_superseded(s, name)
            && !seems_ready(name)
            && s.master(name)
                .and_then(|seen| is_fenced(s.plan(), seen))
                .is_ok()
    };
    if let Some((name, pods)) = s
        .facts
        .stranded
        .all()?
        .iter()
        .find(|(name, pods)| !pods.is_empty() && may_go(name))
    {
        return act(RecoveryAction::ForceDelete(name.clone(), pods.clone()));
    }
    let hosts = cluster.hosts.all()?;
    let mut own = old().filter_map(|master| master.host(hosts));
    if let Some(host) =
        own.find(|host| host.state.can_detach() && !stays_detached(host) && !host.meta.deleting)
    {
        return act(RecoveryAction::Detach(host.target()));
    }
    // The run that takes a master out needs Metal3 to act on its host.
    if let Some(host) = old()
        .filter_map(|master| master.host(hosts))
        .find(|host| is_paused(s, host))
    {
        return act(RecoveryAction::Unpause(host.target()));
    }
    for master in old() {
        let seen = s.master(&master.name)?;
        is_fenced(s.plan(), seen)?;
        if seems_ready(seen.name()) {
            return wait(format!(
                "waiting for the cluster to notice that {} is down",
                seen.name()
            ));
        }
    }
    Ok(())
}

pub fn take_out(s: Scene) -> Condition {
    let Some(name) = s.run.watched().map(|master| &master.name).next() else {
        return Ok(());
    };
    let (master, has_node) = (
        name.clone(),
        named(s.facts.cluster.nodes.all()?, name.as_str()).is_some(),
    );
    Err(match progress(s, Job::TakeOut, name)? {
        (open, _) if open || has_node => Turn::Delegate(Job::TakeOut, master),
        (_, true) => Turn::Record(Milestone::TakenOut { master }),
        (_, false) => Turn::Record(Milestone::Unknown { master }),
    })
}

/// Only a new revision replaces the pod that made the cluster of one, and starts the stopped members.
pub fn redeploy(s: Scene) -> Condition {
    if s.run.has(&Milestone::Rejoined) {
        return Ok(());
    }
    let cluster = &s.facts.cluster;
    let operator = cluster.etcd_operator.present("the Etcd resource")?;
    // Taking a master out has made one already.
    if !s.run.dead().iter().any(|name| is_taken_out(s, name)) {
        let target = operator.meta.target(Kind::Etcd);
        // One that is set already came back with the backup, and is not put back.
        let is_held = s.run.holds.iter().any(|hold| hold.target == target);
        if !operator.overridden() || !is_held {
            let prior = operator
                .quorum_override
                .clone()
                .filter(|_| !operator.overridden());
            return act(RecoveryAction::Take(Hold::new(
                target,
                Change::QuorumOverride { prior },
            )));
        }
        let after = s.run.find(|milestone| match milestone {
            Milestone::Redeploying { after } => Some(*after),
            _ => None,
        });
        let after = after.ok_or(Turn::Record(Milestone::Redeploying {
            after: operator.rollout.latest,
        }))?;
        if operator.rollout.latest <= after {
            return match operator.redeployment_reason == format!("replace-node-{}", s.plan().run) {
                true => wait("waiting for the etcd operator to make the forced revision"),
                false => act(RecoveryAction::Redeploy(target)),
            };
        }
    }
    Ok(())
}

pub fn rejoin(s: Scene) -> Condition {
    if s.run.has(&Milestone::Rejoined) {
        return release(s, |change| matches!(change, Change::QuorumOverride { .. }));
    }
    let members = &s.facts.cluster.etcd.present("etcd")?.members;
    for master in s.run.live() {
        if !members
            .iter()
            .any(|member| member.healthy_voter() && member.is_of(&master.name, &[master.address]))
        {
            return wait(format!(
                "waiting for {} to have a healthy voter",
                master.name
            ));
        }
    }
    settled(s)?;
    Err(Turn::Record(Milestone::Rejoined))
}

fn settled(s: Scene) -> Condition {
    let operator = s.facts.cluster.etcd_operator.present("the Etcd resource")?;
    await_rollout(s, &operator.rollout)
}

/// The cluster's own record says what is left, so a node that is back is never replaced again.
pub fn replace(s: Scene) -> Condition {
    let is_left = |name: &&NodeName| {
        is_taken_out(s, name)
            && s.plan().reinstalls(name)
            && !s.run.has(&Milestone::Replaced {
                master: (*name).clone(),
            })
    };
    let Some(name) = s.run.dead().iter().find(is_left) else {
        return Ok(());
    };
    Err(match progress(s, Job::Replace, name)? {
        (false, false) => Turn::Record(Milestone::Replaced {
            master: name.clone(),
        }),
        _ => Turn::Delegate(Job::Replace, name.clone()),
    })
}

pub fn verify(s: Scene) -> Condition {
    let etcd = s.facts.cluster.etcd.present("etcd")?;
    quorum::without(etcd, &[]).map_err(Turn::Wait)?;
    settled(s)?;
    // Each member that has joined restarts the API servers, and other work is refused meanwhile.
    for rollout in s.facts.cluster.rollouts.all()? {
        await_rollout(s, rollout)?;
    }
    let hashes = s.facts.hashes.all()?;
    let Some(first) = hashes.first().filter(|first| {
        hashes.len() == etcd.members.len()
            && hashes.iter().all(|own| own.compacted == first.compacted)
    }) else {
        return wait("waiting until every member's hash can be compared");
    };
    if hashes.iter().any(|own| own.hash != first.hash) {
        return Err(Turn::Blocked(Finding::blocker(
            Code::EtcdDiverged,
            format!(
                "The members hold different data: {}.",
                all_of(
                    hashes
                        .iter()
                        .map(|own| format!("{} has hash {:08x}", own.node, own.hash))
                )
            ),
            "Give the one that differs a new member with `replace-node repair-etcd NODE`, then run `replace-node resume`.",
        )));
    }
    if s.plan().backup.is_some()
        && let Some(pod) = s.facts.helper_pods.all()?.first()
    {
        return act(RecoveryAction::DeleteHelper(pod.clone()));
    }
    release_hosts(s)?;
    record_left(s)?;
    release(s, |_| true)?;
    Err(Turn::End(Ending::Rebuilt {
        voters: hashes.len(),
        missing: s.plan().voters().saturating_sub(hashes.len()),
    }))
}
