//! Taking holds and closing them.

use std::collections::BTreeMap;

use super::remediators::{borrowed_pause, competitor};
use crate::domain::objects::kubernetes::{OUT_OF_SERVICE, SCALE_DOWN_DISABLED};
use crate::domain::objects::machine_api::autoscaler_owns;
use crate::domain::objects::metal3::{INSPECTED_FOR, kept_off_by};
use crate::domain::objects::patch::pause_reason;
use crate::model::Medium;
use crate::model::{
    Action, Change, Decision, Hold, Host, Kind, Node, Note, Object, Pending, Situation, Target,
    act, all_of, named, pinned,
};

pub fn take(target: &impl Object, change: Change) -> Result<(), Pending> {
    act(Action::Take(Hold::new(target.target(), change)))
}

/// Keeps every Machine but `consumer` off the host.
pub fn reserve(host: &Host, consumer: impl Into<String>) -> Result<(), Pending> {
    let (consumer, was_spare) = (consumer.into(), host.is_spare());
    take(
        host,
        Change::Reserved {
            consumer,
            was_spare,
        },
    )
}

/// Whether the change that `hold` stands for is in the cluster now.
pub fn in_force(s: Situation, hold: &Hold) -> Result<bool, Pending> {
    let (facts, target) = (s.facts, &hold.target);
    let pool = || facts.pools.all().map(|pools| pinned(pools, target));
    Ok(match &hold.change {
        Change::QuorumOverride { .. } => s.etcd_operator()?.overridden(),
        Change::Paused => facts.health_checks.all()?.iter().any(|check| {
            check.target == *target && check.paused_by.contains(&pause_reason(&s.plan().run))
        }),
        // Once its Machine exists, a reservation has become that Machine's claim.
        Change::Reserved { consumer, .. } => {
            pinned(facts.hosts.all()?, target)
                .is_some_and(|h| h.consumer.as_ref() == Some(consumer))
                && named(facts.machines.all()?, consumer).is_none()
        }
        // Once the host is being installed, it stays as it is.
        Change::Booted(boot) => pinned(facts.hosts.all()?, target).is_some_and(|host| {
            !host.deploying && host.meta.annotation(INSPECTED_FOR) == Some(&boot.mark)
        }),
        Change::OutOfService => pinned(facts.nodes.all()?, target)
            .is_some_and(|node| node.taints.iter().any(|taint| taint.key == OUT_OF_SERVICE)),
        Change::Detached => {
            pinned(facts.hosts.all()?, target).is_some_and(|host| host.detach_asked)
        }
        Change::KeptOff { .. } => {
            pinned(facts.hosts.all()?, target).is_some_and(|host| !kept_off_by(host).is_empty())
        }
        Change::Cordoned => pinned(facts.nodes.all()?, target).is_some_and(|node| node.cordoned),
        Change::Annotated { key } if target.kind == Kind::Agent => pinned(&s.hub()?.agents, target)
            .is_some_and(|agent| agent.meta.annotation(key).is_some()),
        Change::LabelRemoved { key, .. } => pinned(&s.hub()?.agents, target)
            .is_some_and(|agent| !agent.meta.labels.contains_key(key)),
        Change::Annotated { key } => pinned(facts.nodes.all()?, target)
            .is_some_and(|node| node.meta.annotation(key).is_some()),
        Change::AnnotationRemoved { key, .. } => {
            pool()?.is_some_and(|pool| !pool.scalers.contains_key(key))
        }
        Change::LimitsPinned { at, .. } => {
            pinned(facts.autoscalers.all()?, target).is_some_and(|a| (a.min, a.max) == (*at, *at))
        }
        Change::Inserted => matches!(
            facts.virtual_cd.present("the new server")?.medium,
            Medium::Current | Medium::Outdated
        ),
        Change::ScaledDown { prior } => pool()?.is_some_and(|pool| pool.count + 1 == *prior),
    })
}

/// Releases each open hold that `chosen` picks, newest first, and sees it released.
pub fn close(s: Situation, chosen: impl Fn(&Hold) -> bool) -> Result<(), Pending> {
    match s
        .journal
        .holds
        .iter()
        .rev()
        .map(|open| &open.hold)
        .find(|hold| chosen(hold))
    {
        Some(hold) if in_force(s, hold)? => act(Action::Release(hold.clone())),
        Some(hold) => Err(Pending::Record(Note::HoldClosed(hold.clone()))),
        None => Ok(()),
    }
}

pub fn reserve_spare(s: Situation) -> Result<(), Pending> {
    let Some(new) = s.plan().successor().filter(|new| new.spare.is_some()) else {
        return Ok(());
    };
    match (s.new_host()?, &new.reservation) {
        (Some(host), Some(name)) if host.claimable() || host.is_spare() => reserve(host, name),
        _ => Ok(()),
    }
}

/// Keeps a MachineSet's next Machine off every host that the plan has not chosen.
pub fn reserve_free_hosts(s: Situation) -> Result<(), Pending> {
    let plan = s.plan();
    let placeholder = match (&plan.parent, plan.set()) {
        // The other runs of the batch rely on the reservation too, so it is handed to the batch.
        (Some(batch), Some(set)) if set.is_shared => {
            let mut holds = s.journal.holds.iter().map(|open| &open.hold);
            if let Some(hold) = holds.find(|hold| matches!(hold.change, Change::Reserved { .. })) {
                return Err(Pending::Record(Note::HoldClosed(hold.clone())));
            }
            Some(batch.placeholder())
        }
        _ if plan.batch().is_some() => Some(plan.run.placeholder()),
        _ => plan.successor().and_then(|new| new.reservation.clone()),
    };
    match (
        s.facts.hosts.all()?.iter().find(|host| host.claimable()),
        placeholder,
    ) {
        (Some(free), Some(placeholder)) => reserve(free, placeholder),
        _ => Ok(()),
    }
}

/// Takes over the hosts that a batch's runs have reserved in its name.
pub fn adopt_reservations(s: Situation) -> Result<(), Pending> {
    if !s.plan().shares_sets() {
        return Ok(());
    }
    let own = s.plan().run.placeholder();
    let is_held = |host: &Host| {
        s.journal
            .holds
            .iter()
            .any(|open| open.hold.target.uid == host.meta.uid)
    };
    match s
        .facts
        .hosts
        .all()?
        .iter()
        .find(|host| host.consumer.as_ref() == Some(&own) && !is_held(host))
    {
        Some(host) => reserve(host, own),
        None => Ok(()),
    }
}

/// Sets the override, if the plan has it.
pub fn override_quorum_guard(s: Situation) -> Result<(), Pending> {
    match s.etcd_plan()?.quorum_override {
        true => take_override(s),
        false => Ok(()),
    }
}

/// Lets the etcd operator make revisions, and so restart members, with under three voters.
pub fn take_override(s: Situation) -> Result<(), Pending> {
    let operator = s.etcd_operator()?;
    let mut holds = s.journal.holds.iter().map(|open| &open.hold);
    match holds.find(|hold| matches!(hold.change, Change::QuorumOverride { .. })) {
        Some(_) if operator.overridden() => Ok(()),
        Some(hold) => act(Action::Take(hold.clone())),
        None => {
            // An override that is set already was left by a manual attempt, so the run does not
            // set it again at its end.
            let prior = operator
                .quorum_override
                .clone()
                .filter(|_| !operator.overridden());
            let target = operator.meta.target(Kind::Etcd);
            act(Action::Take(Hold::new(
                target,
                Change::QuorumOverride { prior },
            )))
        }
    }
}

/// Pauses the health checks, and then looks for a remediation that had begun before the pause.
pub fn pause_competitors(s: Situation) -> Decision {
    let evidence = pause(s)?;
    if s.plan().departure().comes_back_as_it_was() {
        borrowed_pause(&s.old()?.machine_labels, &s.plan().run, s.facts)?.map_or(Ok(()), Err)?;
    }
    match competitor(&s.old()?.name, s.facts, &s.plan().waivers)? {
        Some(finding) if finding.blocks() => Err(finding.into()),
        _ => Ok(evidence),
    }
}

pub fn pause(s: Situation) -> Decision {
    let (old, reason) = (s.old()?, pause_reason(&s.plan().run));
    let checks: Vec<_> = s
        .facts
        .health_checks
        .all()?
        .iter()
        .filter(|check| check.selects(old))
        .collect();
    if let Some(check) = checks.iter().find(|check| check.needs_pause(&reason)) {
        return act(Action::Take(Hold::new(
            check.target.clone(),
            Change::Paused,
        )));
    }
    if let Some(pool) = s.plan().set()
        && let Some(set) = pinned(s.facts.pools.all()?, &pool.set)
    {
        // The autoscaler is pinned at the smaller size, so that it does not grow the set for
        // pending pods.
        let at = pool.replicas.saturating_sub((!pool.is_shared).into());
        pause_scaling(s, &pool.set, &set.scalers, at)?;
    }
    Ok(match checks[..] {
        [] => "no health check selects the node".into(),
        _ => format!(
            "paused {}",
            all_of(checks.iter().map(|check| &check.target))
        ),
    })
}

/// Pins the pool's MachineAutoscaler `at` a size, and takes any other scaler's annotation off.
pub fn pause_scaling(
    s: Situation,
    pool: &Target,
    scalers: &BTreeMap<String, String>,
    at: u32,
) -> Result<(), Pending> {
    let autoscaler = s
        .facts
        .autoscalers
        .all()?
        .iter()
        .find(|a| a.set == pool.name);
    if let Some(autoscaler) = autoscaler {
        let (at, min, max) = (at.max(1), autoscaler.min, autoscaler.max);
        let mut holds = s.journal.holds.iter().map(|open| &open.hold);
        match holds.find(|hold| hold.target.uid == autoscaler.meta.uid) {
            Some(hold) if !in_force(s, hold)? => return act(Action::Take(hold.clone())),
            None if (min, max) != (at, at) => {
                take(autoscaler, Change::LimitsPinned { at, min, max })?
            }
            _ => {}
        }
    }
    match scalers
        .iter()
        .find(|(key, _)| autoscaler.is_none() || !autoscaler_owns(key))
    {
        Some((key, prior)) => {
            let (key, prior) = (key.clone(), prior.clone());
            act(Action::Take(Hold::new(
                pool.clone(),
                Change::AnnotationRemoved { key, prior },
            )))
        }
        None => Ok(()),
    }
}

pub fn remaining_nodes(s: Situation<'_>) -> Result<Vec<&Node>, Pending> {
    let items = s.plan().items().iter();
    let nodes = s.facts.nodes.all()?;
    Ok(items
        .filter_map(|item| nodes.iter().find(|node| node.meta.uid == item.uid))
        .collect())
}

pub fn hold_scaling(s: Situation) -> Decision {
    let plan = s.plan();
    let pools = plan.batch().map_or(&[][..], |batch| &batch.pools).iter();
    for target in pools.chain(plan.group().map(|group| &group.pool)) {
        let Some(pool) = pinned(s.facts.pools.all()?, target) else {
            continue;
        };
        pause_scaling(
            s,
            target,
            &pool.scalers,
            plan.group()
                .map_or(pool.count, |group| group.from.min(group.to)),
        )?;
    }
    if plan.shares_sets() {
        hold_shared_sets(s)?;
    }
    hold_nodes(s)?;
    Ok(format!("holds taken: {}", s.journal.holds.len()))
}

/// Takes the holds that several runs need at once, so that none of them releases another's.
fn hold_shared_sets(s: Situation) -> Result<(), Pending> {
    let (wanted, reason) = (
        s.plan()
            .batch()
            .map_or(&[][..], |batch| &batch.health_checks),
        pause_reason(&s.plan().run),
    );
    let mut checks = s.facts.health_checks.all()?.iter();
    if let Some(check) =
        checks.find(|check| wanted.contains(&check.target) && check.needs_pause(&reason))
    {
        return act(Action::Take(Hold::new(
            check.target.clone(),
            Change::Paused,
        )));
    }
    reserve_free_hosts(s)
}

pub fn hold_nodes(s: Situation) -> Result<(), Pending> {
    remaining_nodes(s)?.into_iter().try_for_each(hold_node)
}

/// Annotates the Node. An autoscaler that does not use the Machine API obeys no other hold.
pub fn hold_node(node: &Node) -> Result<(), Pending> {
    match node.meta.annotation(SCALE_DOWN_DISABLED) {
        Some(_) => Ok(()),
        None => take(
            node,
            Change::Annotated {
                key: SCALE_DOWN_DISABLED.into(),
            },
        ),
    }
}
