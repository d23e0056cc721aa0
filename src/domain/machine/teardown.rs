//! Deletes the old host, Node and Machine, in that order.

use super::guards::NO_NAMESAKE;
use crate::domain::etcd::joining;
use crate::domain::hold::paused_hosts::paused;
use crate::domain::objects::kubernetes::OUT_OF_SERVICE;
use crate::domain::objects::openshift::etcd_secret_names;
use crate::domain::pod::eviction::is_installer;
use crate::domain::{fence, hold, pacemaker};
use crate::model::{
    Action, Change, Code, Decision, FORGET, Host, HostState, Machine, Object, OwningSet, Pending,
    Pool, RESUME, Situation, Uid, act, blocked, named, pinned, stranger, wait,
};

fn delete(s: Situation, object: &impl Object) -> Decision {
    fence::steps::keep_off(s)?;
    act(Action::DeleteOld(object.target()))
}

fn delete_host(s: Situation, host: &Host) -> Decision {
    paused(host).map_or(Ok(()), Err)?;

    // Deprovisioning would erase every disk's metadata, data disks included. A detached host is
    // deprovisioned too, if someone attaches it before it has gone.
    if host.cleans_disks && host.state != HostState::Unmanaged {
        return act(Action::DisableCleaning(host.target()));
    }
    if host.detach_has_options {
        return act(Action::ClearDetachOptions(host.target()));
    }
    if host.meta.deleting {
        return wait(format!(
            "waiting for the old host to be deleted; {}",
            host.condition()
        ));
    }
    delete(s, host)
}

/// A deleted Machine would be replaced at once, and by any host; a smaller set makes none.
fn scale_down(s: Situation, pool: &OwningSet, machine: &Machine) -> Result<(), Pending> {
    let Some(set) = pinned(s.facts.pools.all()?, &pool.set) else {
        return act(Action::DeleteOld(machine.target()));
    };
    if !machine.marked {
        return act(Action::MarkForDeletion(machine.target()));
    }
    if set.count == pool.replicas {
        fence::steps::keep_off(s)?;
        // If Git or a person puts the count back, the new Machine must find no free host.
        hold::steps::reserve_free_hosts(s)?;
        return hold::steps::take(
            set,
            Change::ScaledDown {
                prior: pool.replicas,
            },
        );
    }
    if set.count + 1 == pool.replicas {
        return wait(format!(
            "waiting for {} to delete {}",
            pool.set,
            machine.target()
        ));
    }
    blocked(
        Code::ScaleDownAmbiguous,
        format!(
            "Someone has scaled {} from {} to {}.",
            pool.set, pool.replicas, set.count
        ),
        advice![
            format!("Scale it back to {} and run ", pool.replicas),
            RESUME,
            "."
        ],
    )
}

fn delete_machine(s: Situation, machine: &Machine) -> Decision {
    if !machine.meta.deleting {
        match s.plan().set() {
            // The set makes a new Machine at once, which must find no free host.
            Some(pool) if pool.is_shared => {
                hold::steps::reserve_free_hosts(s)?;
                return delete(s, machine);
            }
            Some(pool) => scale_down(s, pool, machine)?,
            None => return delete(s, machine),
        }
    }
    let held_by = match machine.hooks[..] {
        [] => format!("finalizers {}", machine.meta.finalizers.join(", ")),
        _ if s.plan().is_in_pair() => format!(
            "hooks {}, which stay until Pacemaker drops its learner; if it does not, remove spec.lifecycleHooks",
            machine.hooks.join(", ")
        ),
        _ => format!("hooks {}", machine.hooks.join(", ")),
    };
    wait(format!(
        "waiting for {} to be deleted; it has {held_by}",
        machine.target()
    ))
}

/// Confirms that a scale-down has taken none of `staying`.
pub fn all_stay(s: Situation, staying: &[Uid]) -> Result<(), Pending> {
    let machines = s.facts.machines.all()?;
    let stays = |uid: &&Uid| {
        machines
            .iter()
            .any(|m| m.meta.uid == **uid && !m.meta.deleting)
    };
    match staying.iter().find(|uid| !stays(uid)) {
        None => Ok(()),
        Some(uid) => {
            let name = machines
                .iter()
                .find(|m| m.meta.uid == *uid)
                .map_or(uid.as_str(), |m| &m.meta.name);
            blocked(
                Code::ScaleDownAmbiguous,
                format!("Machine {name} should have stayed, but has been deleted."),
                advice![
                    "See which Machines the pool has now, then run ",
                    FORGET,
                    "."
                ],
            )
        }
    }
}

pub fn delete_old(s: Situation) -> Decision {
    let old = s.old()?;
    NO_NAMESAKE.check(s)?;
    if let Some(host) = s.old_host()? {
        return delete_host(s, host);
    }
    if let Some(target) = &old.host
        && let Some(again) = named(s.facts.hosts.all()?, &target.name)
    {
        return stranger(again);
    }
    // With no Node there is no drain for a disruption budget to block.
    match s.old_node()? {
        Some(node) if node.meta.deleting => {
            let finalizers = node.meta.finalizers.join(", ");
            return wait(format!(
                "waiting for {} to be deleted; it has finalizers {finalizers}",
                node.target()
            ));
        }
        // Ceph's CSI fencing blocklists the address of a tainted Node, for years unless the taint is
        // lifted. The server is off, so that is safe now.
        Some(node) if node.taints.iter().any(|taint| taint.key == OUT_OF_SERVICE) => {
            fence::steps::keep_off(s)?;
            return act(Action::LiftOutOfService(node.target()));
        }
        Some(node) => return delete(s, node),
        None => {}
    }
    if let Some(machine) = s.old_machine()? {
        return delete_machine(s, machine);
    }
    // A health check, or a person, may have deleted it before the set was scaled down.
    if let Some(own) = s
        .plan()
        .set()
        .filter(|_| s.plan().successor().is_none_or(|new| new.hub.is_some()))
        && let Some(set) =
            pinned(s.facts.pools.all()?, &own.set).filter(|set| set.count == own.replicas)
    {
        return being_replaced(set);
    }
    if s.plan().etcd().is_none() {
        return Ok("the old objects are deleted".into());
    }
    let mut names = etcd_secret_names(&old.name).to_vec();
    if s.plan().is_in_pair() && s.successor()?.name != old.name {
        names.push(pacemaker::parse::secret_name(&old.name));
    }
    let secrets = s.facts.etcd_secrets.all()?;
    if let Some(secret) = secrets
        .iter()
        .find(|secret| names.contains(&secret.meta.name))
    {
        return act(Action::DeleteEtcdSecret(secret.target()));
    }
    Ok("the old objects are deleted".into())
}

/// The old objects have to stay deleted meanwhile. A Node that registers again brings its Secrets back.
pub fn await_rollout(s: Situation) -> Decision {
    delete_old(s)?;
    joining::await_rollout(s)
}

pub fn being_replaced(pool: &Pool) -> Decision {
    let (target, count) = (&pool.target, pool.count);
    blocked(
        Code::ScaleDownAmbiguous,
        format!("The Machine is gone, but {target} still wants {count}, so it is being replaced."),
        advice![
            "Run ",
            FORGET,
            ", and remove the node that replaces it if that is what you want."
        ],
    )
}

/// Deletes the old node's installer pods. They would keep new installers from running on a node of
/// the same name.
pub fn delete_installers(s: Situation) -> Decision {
    let pods = s.facts.pods.all()?.iter();
    let left = Vec::from_iter(
        pods.filter(|pod| is_installer(pod) && !pod.held_by_finalizer())
            .map(Object::target),
    );
    if left.is_empty() {
        return Ok("none is left".into());
    }
    fence::steps::keep_off(s)?;
    act(Action::ForceDelete(left))
}
