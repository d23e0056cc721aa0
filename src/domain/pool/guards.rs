//! Whether a pool's controller can be trusted to take exactly the Machine that is meant. A delete
//! mark only ranks candidates, and ties with ill health.

use std::collections::HashSet;

use super::cluster_api::{PAUSED, SKIP_REMEDIATION, is_deleted_directly, is_kept_for, quarantined};
use crate::domain::objects::metal3::NODE_REUSE;
use crate::model::{
    ABORT, Code, Decision, Finding, HealthCheck, Host, Kind, Machine, Membership, Node, Pending,
    Pool, Situation, Target, Time, WantedHost, blocked, minutes, wait,
};

pub fn obstacle(pool: &Pool) -> Option<Finding> {
    let evidence = format!(
        "{} cannot be changed now: {}.",
        pool.target,
        pool.obstacle.as_ref()?
    );
    Some(Finding::blocker(
        Code::PoolBusy,
        evidence,
        "Unpause it, or wait until it has settled.",
    ))
}

/// As [`obstacle`], for a change of the pool's count.
pub fn cannot_resize(pool: &Pool) -> Option<Finding> {
    obstacle(pool).or_else(|| {
        let evidence = format!(
            "A new count would not reach {}: {}.",
            pool.target,
            pool.deferred.as_ref()?
        );
        Some(Finding::blocker(
            Code::PoolBusy,
            evidence,
            "Let this pool be upgraded first.",
        ))
    })
}

/// As [`cannot_resize`], for a smaller count.
pub fn cannot_shrink(pool: &Pool) -> Option<Finding> {
    cannot_resize(pool).or_else(|| {
        pool.on_delete.as_ref().filter(|own| own.is_mixed)?;
        Some(Finding::blocker(
            Code::PoolBusy,
            format!("{} has the strategy OnDelete and Machines of several templates, so it would shrink its oldest MachineSet, whichever Machine is marked.", pool.target),
            "Replace the nodes that have an earlier template first.",
        ))
    })
}

/// Says what a Machine of an earlier template comes back as.
pub fn new_template(pool: &Pool, machine: &Machine) -> Option<Finding> {
    let on_delete = pool.on_delete.as_ref()?;
    machine.meta.owners.iter().any(|owner| on_delete.outdated.contains(&owner.uid)).then(|| {
        Finding::warning(
            Code::NewTemplate,
            format!("The template of {} has changed since Machine {} was made. The new node gets: {}.", pool.target, machine.meta.name, on_delete.template),
            "Continue only if that template is ready to be used.",
        )
    })
}

pub fn paused_machine(machine: &Machine) -> Option<Finding> {
    let (namespace, name) = (&machine.meta.namespace, &machine.meta.name);
    machine.meta.annotations.contains_key(PAUSED).then(|| {
        Finding::blocker(
            Code::PoolBusy,
            format!("Machine {name} is paused, so it would be neither remediated nor deleted."),
            format!("Find out who paused it, then run `kubectl -n {namespace} annotate machine {name} {PAUSED}-`."),
        )
    })
}

/// Whether node-reuse labels would make `pool` install another host than those `wanted`, or none.
/// Such a label outranks a reservation.
pub fn misled_by_reuse(pool: &Pool, wanted: &[WantedHost], hosts: &[Host]) -> Option<Finding> {
    hosts.iter().filter(|_| !wanted.is_empty()).find_map(|host| {
        let (namespace, name) = (&host.meta.namespace, &host.meta.name);
        let planned = wanted.iter().any(|own| own.name.as_str() == name);
        let eligible = !quarantined(host) && !host.meta.deleting && pool.host_selector.matches(&host.meta.labels);
        let evidence = match is_kept_for(host, pool)? {
            false if planned => format!("Host {name} is kept for another pool ({}), so {} would not take it.", host.reuse.as_ref()?, pool.target),
            true if !planned && eligible => format!("Host {name} is kept for {}, which would install it in place of a host of this plan.", pool.target),
            _ => return None,
        };
        let next = format!("Choose the hosts that are kept for this pool, or run `kubectl -n {namespace} label bmh {name} {NODE_REUSE}-` and remove its consumerRef.");
        Some(Finding::blocker(Code::HostInUse, evidence, next))
    })
}

/// Why a new Machine will not become a node by itself.
pub fn failure(machine: &Machine, now: Time) -> Option<String> {
    if machine.failed() {
        return Some(machine.error.clone().unwrap_or("no reason given".into()));
    }
    // A provider reports an error while it waits for a host to be released, too.
    let (why, since) = machine.failing.as_ref()?;
    (now.since(*since) > minutes(5)).then(|| why.clone())
}
/// Whether a Machine that is deleted, or asked for, would really be made.
pub fn stalled(pool: &Pool) -> Option<Finding> {
    let evidence = format!(
        "{} would make no new Machine: {}.",
        pool.target,
        pool.stalled.as_ref()?
    );
    Some(Finding::blocker(
        Code::PoolBusy,
        evidence,
        "Finish the upgrade first, of the control plane and then of this pool.",
    ))
}

/// An upgrade that has yet to reach the pool will replace its Machines.
pub fn upgrading(pool: &Pool) -> Option<Finding> {
    let why = pool.deferred.as_ref().or(pool.stalled.as_ref())?;
    Some(Finding::blocker(
        Code::UpgradeInProgress,
        format!(
            "An upgrade may replace the Machines of {}: {why}.",
            pool.target
        ),
        "Finish the upgrade first, of the control plane and then of this pool.",
    ))
}

/// Why marking `machine` for remediation would not get it deleted by its control plane.
pub fn not_remediated(
    machine: &Machine,
    machines: &[Machine],
    checks: &[HealthCheck],
) -> Option<Finding> {
    let refuse = |evidence: String, next: &str| {
        Some(Finding::blocker(Code::HealthCheckMissing, evidence, next))
    };
    let name = &machine.meta.name;
    let selecting: Vec<_> = checks
        .iter()
        .filter(|check| check.target.kind == Kind::CapiHealthCheck)
        .filter(|check| check.paused_by.is_empty() && check.selector.matches(&machine.meta.labels))
        .collect();
    let allows = |check: &&HealthCheck| {
        let selected = || {
            machines
                .iter()
                .filter(|m| check.selector.matches(&m.meta.labels))
        };
        let unhealthy = selected().filter(|m| m.meta.uid == machine.meta.uid || m.error.is_some());
        check.allows(unhealthy.count(), selected().count())
    };
    if machine.meta.annotations.contains_key(SKIP_REMEDIATION) {
        refuse(
            format!(
                "Machine {name} has the annotation {SKIP_REMEDIATION}, so no health check would act on it."
            ),
            "Remove that annotation.",
        )
    } else if let Some(check) = selecting.iter().find(|check| check.external) {
        refuse(
            format!(
                "{} hands Machine {name} to a remediation template, which would power-cycle its server undrained and not replace it.",
                check.target
            ),
            "Pause that health check, and create one with no template for the control plane.",
        )
    } else if let [first, ..] = selecting[..] {
        let evidence = format!(
            "{} allows fewer unhealthy Machines than there would be with {name}, so it would do nothing.",
            first.target
        );
        refuse(evidence, "Raise its limit of unhealthy Machines.")
            .filter(|_| !selecting.iter().any(allows))
    } else {
        refuse(
            format!(
                "Machine {name} has to be remediated, as before Cluster API 1.8.2. That needs a MachineHealthCheck, and none selects it."
            ),
            "Create or unpause one for the control plane.",
        )
    }
}

/// Whether the pool has just the Machines that it wants, none of them on its way out.
pub fn unsettled(pool: &Pool, machines: &[Machine]) -> Option<Finding> {
    let own = || machines.iter().filter(|machine| pool.has(machine));
    let why = match own().find(|machine| machine.meta.deleting) {
        Some(machine) => format!("Machine {} is being deleted", machine.meta.name),
        None if own().count() != pool.count as usize => {
            format!("it wants {} Machines and has {}", pool.count, own().count())
        }
        None => return None,
    };
    Some(Finding::blocker(
        Code::ScaleDownAmbiguous,
        format!("{} is changing: {why}.", pool.target),
        "Wait until it has settled.",
    ))
}

/// Another Machine of the pool that is marked, unhealthy or going, and what is the matter with it.
/// Of two vacant Machines either may go.
fn ailing<'a>(
    pool: &Pool,
    victim: &Machine,
    machines: &'a [Machine],
    nodes: &[Node],
) -> Option<(&'a Machine, String)> {
    let ready: HashSet<_> = nodes
        .iter()
        .filter(|node| node.ready)
        .map(|node| node.meta.name.as_str())
        .collect();
    let mut others = machines.iter().filter(|m| {
        pool.has(m) && m.meta.uid != victim.meta.uid && !(m.is_vacant() && victim.is_vacant())
    });
    others.find_map(|machine| {
        let is_ready = machine
            .node
            .as_ref()
            .is_some_and(|name| ready.contains(name.as_str()));
        Some((
            machine,
            goes_first(machine).or((!is_ready).then(|| "has no Ready Node".into()))?,
        ))
    })
}

/// Another Machine of the pool that its controller could prefer to `victim`.
pub fn rival(
    pool: &Pool,
    victim: &Machine,
    machines: &[Machine],
    nodes: &[Node],
) -> Option<Finding> {
    ailing(pool, victim, machines, nodes).map(|(machine, why)| rivalry(machine, &why, &pool.target))
}

/// Why a control plane could not do without `victim`. Its API alone needs one other node.
pub fn second_fault(
    (pool, membership): (&Pool, &Membership),
    victim: &Machine,
    machines: &[Machine],
    nodes: &[Node],
) -> Option<Finding> {
    let fewest = if *membership == Membership::External {
        2
    } else {
        3
    };
    let why = match ailing(pool, victim, machines, nodes) {
        Some((machine, why)) => format!("Machine {} {why}", machine.meta.name),
        None if pool.count < fewest => format!("its replica count is {}", pool.count),
        None => return None,
    };
    Some(Finding::blocker(
        Code::EtcdSecondFault,
        format!(
            "{} would not be safe without this node: {why}.",
            pool.target
        ),
        "Repair that first.",
    ))
}

pub fn spared(s: Situation) -> Decision {
    let (pool, Some(victim)) = (s.pool()?, s.old_machine()?) else {
        return wait("the old Machine is gone");
    };
    if !pool.control_plane {
        return Ok(String::new());
    }
    let machines = s.facts.machines.all()?;
    if !is_deleted_directly(victim, s.plan().membership()) {
        not_remediated(victim, machines, s.facts.health_checks.all()?).map_or(Ok(()), Err)?;
    }
    match second_fault(
        (pool, s.plan().membership()),
        victim,
        machines,
        s.facts.nodes.all()?,
    ) {
        Some(finding) => Err(finding.into()),
        None => Ok(format!("every other Machine of {} is Ready", pool.target)),
    }
}

/// Stops a run that was to remove a vacant Machine, once that Machine has found a server.
pub fn still_vacant(s: Situation, machine: &Machine) -> Result<(), Pending> {
    match s.old()?.node.is_some() || machine.is_vacant() {
        true => Ok(()),
        false => blocked(
            Code::TargetRecovered,
            format!(
                "Machine {} has found a server since the plan was made.",
                machine.meta.name
            ),
            advice![
                "Run ",
                ABORT,
                ". If it should still go, remove its node once that is Ready."
            ],
        ),
    }
}

pub fn only_choice(s: Situation) -> Decision {
    let (pool, machines) = (s.pool()?, s.facts.machines.all()?);
    let Some(victim) = s.old_machine()?.filter(|machine| machine.marked) else {
        return wait("the old Machine does not have the delete mark");
    };
    still_vacant(s, victim)?;
    let objection = cannot_shrink(pool)
        .or(rival(pool, victim, machines, s.facts.nodes.all()?))
        .or(unsettled(pool, machines));
    match objection {
        Some(finding) => Err(finding.into()),
        None => Ok(format!(
            "every other Machine of {} is Ready and unmarked",
            pool.target
        )),
    }
}

/// Why a shrinking set would rank this Machine as high as a marked one.
pub fn goes_first(machine: &Machine) -> Option<String> {
    Some(if machine.meta.deleting {
        "is being deleted".into()
    } else if machine.marked {
        "has the delete mark".into()
    } else if machine.is_vacant() {
        // It gets an error as soon as its provider has looked for one.
        "has no server".into()
    } else {
        format!("has an error ({})", machine.error.as_ref()?)
    })
}

fn rivalry(machine: &Machine, why: &str, pool: &Target) -> Finding {
    let name = &machine.meta.name;
    Finding::blocker(
        Code::ScaleDownAmbiguous,
        format!("Machine {name} {why}, so scaling down {pool} could take it instead."),
        match machine.is_vacant() && !machine.meta.deleting {
            true => format!(
                "Wait until it has a server. If none is to come, run `replace-node remove {name}` first."
            ),
            false => {
                "Wait until that Machine is deleted, remove its mark or repair it, and try again."
                    .into()
            }
        },
    )
}

/// A Machine of `set`, other than `victim`, that a scale-down could take instead.
pub fn rival_in_set(machines: &[Machine], set: &Target, victim: &Machine) -> Option<Finding> {
    let others = machines
        .iter()
        .filter(|m| m.belongs_to(set) && m.meta.uid != victim.meta.uid);
    let rivals = others.filter_map(|machine| Some((machine, goes_first(machine)?)));
    // A deletion explains the error of the successor that waits for a host.
    let (machine, why) = rivals.min_by_key(|(machine, _)| !machine.meta.deleting)?;
    Some(rivalry(machine, &why, set))
}

pub fn only_victim(s: Situation) -> Decision {
    let (Some(pool), Some(victim)) = (s.plan().set(), s.old_machine()?) else {
        return wait("the old Machine is not there to be chosen");
    };
    if !victim.marked {
        return wait("the old Machine does not have the delete mark");
    }
    match rival_in_set(s.facts.machines.all()?, &pool.set, victim) {
        Some(finding) => Err(finding.into()),
        None => Ok(format!(
            "no other Machine of {} is marked, failed or deleting",
            pool.set
        )),
    }
}
