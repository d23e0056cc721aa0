//! The steps that steer a pool's own controller: shrink it, grow it, or have it make a Machine again.

use super::cluster_api::{REMEDIATE, is_deleted_directly, quarantined};
use super::guards;
use crate::domain::disk::hints;
use crate::domain::{fence, hold};
use crate::model::{
    Action, Change, Code, Decision, Done, FORGET, Fix, Hold, Host, HostState, Kind, Machine, Mark,
    Node, Note, Object, Pending, Pool, RESUME, Scope, Situation, Target, act, all_of, blocked,
    includes, named, pinned, stranger, wait,
};

/// Metal3 tries a failed installation again, and that often succeeds.
const HOST_ERRORS_BORNE: u64 = 1;
fn resized_by_another<T>(pool: &Pool, from: u32) -> Result<T, Pending> {
    let evidence = format!(
        "Someone has changed the count of {} from {from} to {}.",
        pool.target, pool.count
    );
    blocked(
        Code::ScaleDownAmbiguous,
        evidence,
        advice!["Put it back and run ", RESUME, ", or run ", FORGET, "."],
    )
}

/// Confirms that no Machine but the old one has gone, or is going.
fn others_stay(s: Situation) -> Result<(), Pending> {
    crate::domain::machine::teardown::all_stay(s, &s.group()?.staying)
}

fn old_machine_target(s: Situation) -> Result<Target, Pending> {
    s.old()?
        .machine
        .clone()
        .map_or_else(|| wait("the plan names no Machine"), Ok)
}

fn going<T>(machine: &Machine) -> Result<T, Pending> {
    let hooks = if machine.hooks.is_empty() {
        String::new()
    } else {
        format!("; it has hooks {}", all_of(&machine.hooks))
    };
    let awaits = machine
        .awaits
        .as_ref()
        .map(|why| format!("; {}", why.replace('\n', " ")))
        .unwrap_or_default();
    wait(format!(
        "waiting for {} to be drained and released{hooks}{awaits}",
        machine.target()
    ))
}

/// Metal3's mark can go on while the host is in use. Tinkerbell's has to wait until it is free.
fn quarantine(s: Situation) -> Result<(), Pending> {
    let (Some(host), Some(target)) = (s.old_host()?, &s.old()?.host) else {
        return Ok(());
    };
    match host.kind() {
        _ if quarantined(host) => Ok(()),
        Kind::Hardware if s.old_machine()?.is_some() => Ok(()),
        Kind::Hardware if let Some(owner) = &host.consumer => blocked(
            Code::HostInUse,
            format!("{owner} took {target} as soon as it was free."),
            advice![
                "Run ",
                FORGET,
                ", and remove that node once no Machine is waiting."
            ],
        ),
        _ => act(Action::Quarantine(target.clone())),
    }
}

/// An abort uncordons the node, one that was briefly down has skipped its drain, and a fenced
/// server may have been powered on.
fn keep_out_of_use(s: Situation) -> Result<(), Pending> {
    if s.plan().fences() {
        fence::steps::release_pods(s)?;
    } else if s.journal.node_is_drained() {
        crate::domain::drain::steps::drain(s)?;
    }
    Ok(())
}

pub fn retire(s: Situation) -> Decision {
    let (group, pool) = (s.group()?, s.pool()?);
    let shrunk = pool.count == group.to;
    if shrunk {
        others_stay(s)?;
    }
    if !shrunk {
        if let Some(machine) = s.old_machine()? {
            guards::paused_machine(machine).map_or(Ok(()), Err)?;
            guards::still_vacant(s, machine)?;
        }
        keep_out_of_use(s)?;
    }
    quarantine(s)?;
    match s.old_machine()? {
        Some(machine) if machine.meta.deleting && shrunk => going(machine),
        // The pool has taken another vacant Machine, and this one must not keep its mark.
        Some(machine)
            if shrunk
                && machine.is_vacant()
                && guards::unsettled(pool, s.facts.machines.all()?).is_none() =>
        {
            act(Action::DeleteMachine(old_machine_target(s)?))
        }
        Some(machine) if shrunk => wait(format!(
            "waiting for {} to delete {}",
            pool.target,
            machine.target()
        )),
        Some(_) if pool.count != group.from => resized_by_another(pool, group.from),
        Some(machine) if !machine.marked => act(Action::MarkInPool(old_machine_target(s)?)),
        Some(_) => act(Action::Shrink {
            owner: pool.owner.clone(),
            entry: pool.entry.clone(),
        }),
        None if shrunk => Ok(format!(
            "{} is deleted, and the other {} remain",
            old_machine_target(s)?,
            group.staying.len()
        )),
        None => crate::domain::machine::teardown::being_replaced(pool),
    }
}

/// A new Machine takes any free host, so every one that is not wanted is reserved meanwhile.
/// So is a wanted spare, since only the run's own reservation is lifted later.
fn reserve_others(s: Situation) -> Result<(), Pending> {
    let (group, mut hosts) = (s.group()?, s.facts.hosts.all()?.iter());
    let unwanted = |host: &&Host| {
        host.claimable() && host.reuse.is_none() && !quarantined(host) && !group.wants(host)
    };
    match hosts
        .find(|host| unwanted(host) || (host.is_spare() && group.wants(host)))
        .filter(|_| !group.hosts.is_empty())
    {
        Some(host) => hold::steps::reserve(host, s.plan().run.placeholder()),
        None => Ok(()),
    }
}

pub fn recreate(s: Situation) -> Decision {
    let (group, pool) = (s.group()?, s.pool()?);
    reserve_others(s)?;
    let is_given_up =
        !group.hosts.is_empty() && !s.old_host()?.is_some_and(|host| group.wants(host));
    // A health check may have deleted the Machine first.
    let is_unclaimed =
        s.old_machine()?.is_some() || s.old_host()?.is_some_and(|host| !host.deploying);
    if is_given_up && is_unclaimed && fence::in_pool::is_released(s)? {
        quarantine(s)?;
    }
    let Some(machine) = s.old_machine()? else {
        offer_hosts(s)?;
        return Ok(format!("{} is gone", old_machine_target(s)?));
    };
    if machine.meta.deleting {
        return going(machine);
    }
    guards::obstacle(pool)
        .or(guards::stalled(pool))
        .or(guards::paused_machine(machine))
        .or(guards::misled_by_reuse(
            pool,
            &group.hosts,
            s.facts.hosts.all()?,
        ))
        .map_or(Ok(()), Err)?;
    keep_out_of_use(s)?;
    if is_given_up {
        quarantine(s)?;
    }
    // KubeadmControlPlane moves leadership and removes the member itself, in its hook or as it remediates.
    if !machine.meta.annotations.contains_key(REMEDIATE) {
        return act(
            match pool.control_plane && !is_deleted_directly(machine, s.plan().membership()) {
                true => Action::Remediate(old_machine_target(s)?),
                false => Action::DeleteMachine(old_machine_target(s)?),
            },
        );
    }
    let why = machine
        .error
        .as_ref()
        .map(|why| format!(": {why}"))
        .unwrap_or_default();
    wait(format!(
        "waiting for {} to delete the Machine{why}",
        pool.target
    ))
}

fn claimed(host: &Host) -> Result<(), Pending> {
    let evidence = format!("Host {} has been claimed.", host.meta.name);
    blocked(Code::HostInUse, evidence, advice!["Run ", FORGET, "."])
}
pub fn prepare_hosts(s: Situation) -> Decision {
    let (group, hosts) = (s.group()?, s.facts.hosts.all()?);
    reserve_others(s)?;
    let mut found = Vec::new();
    for (index, wanted) in group.hosts.iter().enumerate() {
        let host = match (named(hosts, wanted.name.as_str()), &wanted.manifest) {
            (Some(host), Some(_)) if !host.meta.made_by(&s.plan().run) => return stranger(host),
            (Some(host), _) => host,
            (None, Some(_)) => return act(Action::CreatePoolHost(index)),
            (None, None) => {
                return blocked(
                    Code::HostMissing,
                    format!("Host {} has been deleted.", wanted.name),
                    advice!["Run ", FORGET, "."],
                );
            }
        };
        let Some(root) = &wanted.root else { continue };
        if host.claimable() && host.reuse.is_none() {
            hold::steps::reserve(host, s.plan().run.placeholder())?;
        }
        if host
            .consumer
            .as_ref()
            .is_some_and(|consumer| *consumer != s.plan().run.placeholder())
        {
            claimed(host)?;
        }
        if host.root.as_ref() != Some(root) || !includes(&host.meta.labels, &wanted.labels) {
            return act(Action::ConfigurePoolHost(index, host.target()));
        }
        found.push((host, root));
    }
    for (host, root) in &found {
        if host.state != HostState::Available {
            return wait(host.condition());
        }
        hints::root_disk(root, &host.hardware.disks, Fix::AddAgain)?;
    }
    Ok(format!(
        "{} hosts are available, each with one root disk",
        found.len()
    ))
}

/// Lifts the reservation of the chosen hosts, so that the pool's new Machines can take them.
fn offer_hosts(s: Situation) -> Result<(), Pending> {
    let (consumer, hosts) = (s.plan().run.placeholder(), s.facts.hosts.all()?);
    let mut own = s
        .group()?
        .hosts
        .iter()
        .filter_map(|wanted| named(hosts, wanted.name.as_str()));
    match own.find(|host| host.consumer.as_ref() == Some(&consumer)) {
        Some(host) => act(Action::Release(Hold::new(
            host.target(),
            Change::Reserved {
                consumer,
                was_spare: false,
            },
        ))),
        None => Ok(()),
    }
}

pub fn grow(s: Situation) -> Decision {
    let group = s.group()?;
    reserve_others(s)?;
    offer_hosts(s)?;
    if group.set_manifest.is_some()
        && !s
            .facts
            .pools
            .all()?
            .iter()
            .any(|pool| pool.target.name == group.pool.name)
    {
        return act(Action::CreateSet);
    }
    let pool = s.pool()?;
    match pool.count {
        count if count == group.to => Ok(format!("{} wants {count} Machines", pool.target)),
        count if count != group.from => resized_by_another(pool, group.from),
        _ => {
            guards::cannot_resize(pool)
                .or(guards::stalled(pool))
                .or(guards::misled_by_reuse(
                    pool,
                    &group.hosts,
                    s.facts.hosts.all()?,
                ))
                .map_or(Ok(()), Err)?;
            act(Action::Grow {
                owner: pool.owner.clone(),
                entry: pool.entry.clone(),
            })
        }
    }
}

/// The pool's Machines that were not there when the plan was made, each with its Node.
pub fn arrivals(s: Situation<'_>) -> Result<Vec<(&Machine, Option<&Node>)>, Pending> {
    let (group, pool, nodes) = (s.group()?, s.pool()?, s.facts.nodes.all()?);
    let old = s.plan().old().and_then(|old| old.machine.as_ref());
    let fresh = |m: &&Machine| {
        pool.has(m)
            && !m.meta.deleting
            && !group.staying.contains(&m.meta.uid)
            && old.is_none_or(|old| old.uid != m.meta.uid)
    };
    let with_node = |machine: &'_ Machine| {
        machine
            .node
            .as_ref()
            .and_then(|name| named(nodes, name.as_str()))
    };
    Ok(s.facts
        .machines
        .all()?
        .iter()
        .filter(fresh)
        .map(|machine| (machine, with_node(machine)))
        .collect())
}

pub fn await_nodes(s: Situation) -> Decision {
    let (group, arrived) = (s.group()?, arrivals(s)?);
    reserve_others(s)?;
    let hosts = s.facts.hosts.all()?;
    if let Some(gone) = group
        .hosts
        .iter()
        .find(|wanted| named(hosts, wanted.name.as_str()).is_none())
    {
        let evidence = format!(
            "Host {} has been deleted, and the run keeps the pool off every other host.",
            gone.name
        );
        return blocked(
            Code::HostMissing,
            evidence,
            advice!["To let the pool take any free host, run ", FORGET, "."],
        );
    }
    let chosen = |host: &Host| group.hosts.is_empty() || group.wants(host);
    let taken = |(machine, _): &(&Machine, _)| named(hosts, machine.host.as_ref()?.as_str());
    if let Some(host) = arrived.iter().filter_map(taken).find(|host| !chosen(host)) {
        return blocked(
            Code::HostInUse,
            format!(
                "The pool has taken {}, which is not in the plan.",
                host.target()
            ),
            advice![
                "Run ",
                FORGET,
                ", and remove that node if it should not stay."
            ],
        );
    }
    // Under Cluster API a host's consumer is not the Machine itself.
    if group.scope == Scope::MachineApi && arrived.len() >= group.arrivals as usize {
        let (pool, machines) = (s.pool()?, s.facts.machines.all()?);
        let own = |name: &String| named(machines, name).is_some_and(|machine| pool.has(machine));
        let lost = |host: &&Host| !host.consumer.as_ref().is_none_or(own);
        let mut wanted = group
            .hosts
            .iter()
            .filter_map(|wanted| named(hosts, wanted.name.as_str()));
        wanted.find(lost).map_or(Ok(()), claimed)?;
    }
    let nodes = || arrived.iter().filter_map(|(_, node)| *node);
    if let Some(made) = nodes()
        .map(|node| Done::Made(node.name()))
        .find(|made| s.plan().replaces() && !s.journal.done.contains(made))
    {
        return Err(Pending::Record(Note::Done(made)));
    }
    if let Some(node) = nodes().find(|node| !node.wears(&group.labels, &group.taints)) {
        return act(Action::DecorateArrival(node.target()));
    }
    let ready: Vec<_> = nodes()
        .filter(|node| node.ready)
        .map(|node| &node.meta.name)
        .collect();
    if ready.len() >= group.arrivals as usize {
        nodes().try_for_each(|node| crate::domain::node::arrival::configured(s, node))?;
        return Ok(format!("Ready: {}", all_of(ready)));
    }
    let failed = |(machine, _): &(&Machine, _)| {
        Some((machine.target(), guards::failure(machine, s.facts.now)?))
    };
    if let Some((machine, why)) = arrived.iter().find_map(failed) {
        return blocked(
            Code::MachineFailed,
            format!("{machine} has failed: {why}"),
            advice![
                "If the error does not clear, delete the Machine, so that the pool makes another. Then run ",
                RESUME,
                "."
            ],
        );
    }
    // A Machine names its host only once that is installed. Metal3 tries again without end.
    let stuck = |host: &&Host| {
        group.wants(host) && host.errors > HOST_ERRORS_BORNE && host.state != HostState::Provisioned
    };
    if let Some(host) = hosts.iter().find(stuck) {
        return blocked(
            Code::HostError,
            format!("The new node cannot be installed: {}.", host.condition()),
            advice![
                "Correct the cause. Metal3 tries again by itself; once it has succeeded, run ",
                RESUME,
                "."
            ],
        );
    }
    let states = arrived
        .iter()
        .filter(|(_, node)| !node.is_some_and(|node| node.ready))
        .map(|(machine, node)| {
            match (
                node,
                machine
                    .host
                    .as_ref()
                    .and_then(|host| named(hosts, host.as_str()))
                    .filter(|host| host.error.is_some()),
            ) {
                (Some(node), _) => format!("{} is not Ready", node.meta.name),
                (None, Some(host)) => host.condition(),
                (None, None) => {
                    let phase = Some(machine.phase.as_str())
                        .filter(|phase| !phase.is_empty())
                        .unwrap_or("new");
                    let error = machine
                        .error
                        .as_ref()
                        .map(|why| format!(" ({why})"))
                        .unwrap_or_default();
                    format!("{} is {phase}{error}", machine.target())
                }
            }
        });
    wait(format!(
        "{} of {} nodes are Ready; {}",
        ready.len(),
        group.arrivals,
        all_of(states)
    ))
}

/// A mark that an abort left would have the Machine deleted later, with nobody watching.
pub fn disarm(s: Situation) -> Result<(), Pending> {
    let (Some(group), Some(old)) = (s.plan().group(), s.plan().old()) else {
        return Ok(());
    };
    let pool = pinned(s.facts.pools.all()?, &group.pool);
    let unchanged = pool.is_some_and(|pool| pool.count == group.from);
    let (Some(machine), Some(target)) = (
        s.old_machine()?.filter(|m| unchanged && !m.meta.deleting),
        &old.machine,
    ) else {
        return Ok(());
    };
    let tried = |mark| s.journal.marks.contains(&mark);
    let condemned = machine.meta.annotations.contains_key(REMEDIATE);
    if (machine.marked && tried(Mark::Delete)) || (condemned && tried(Mark::Remediate)) {
        return act(Action::Unmark(target.clone()));
    }
    match s.old_host()?.filter(|host| quarantined(host)) {
        Some(host) if tried(Mark::Quarantine) => act(Action::Unmark(host.target())),
        _ => Ok(()),
    }
}
