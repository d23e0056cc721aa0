//! The last step of a replacement or a repair. It checks the result, and releases the holds.

use super::holds;
use crate::domain::etcd::joining::{settled, voting};
use crate::domain::node::arrival::{configured, operators, ready_node};
use crate::domain::node::taken_out;
use crate::domain::{hold, pacemaker};
use crate::model::{Change, Decision, Membership, Pending, Situation, wait};

fn back(s: Situation) -> Decision {
    let node = ready_node(s)?;
    let ready = format!("{} is Ready", node.meta.name);
    match s.plan().etcd() {
        Some(_) => Ok(format!("{ready}; {}", voting(s, node)?)),
        None => Ok(ready),
    }
}

pub fn finish(s: Situation) -> Decision {
    let evidence = match back(s) {
        Err(Pending::Wait(why)) => {
            // A member that restarts during a rollout must not bring the override back.
            if s.plan().etcd().is_none() || s.etcd()?.voters().count() < 3 {
                holds::holds_in_force(s)?;
            }
            return wait(why);
        }
        decision => decision?,
    };
    // With two voters, as after a quorum restore, the etcd operator makes the revision that lists
    // the new member only while its quorum guard is overridden.
    if s.plan().etcd().is_some()
        && s.etcd()?.members.len() < 3
        && let Err(pending) = settled(s)
    {
        hold::steps::override_quorum_guard(s)?;
        return Err(pending);
    }
    // The health checks stay paused until the node has rebooted into its pool. The quorum override
    // is released at once.
    hold::steps::close(s, |hold| {
        matches!(hold.change, Change::QuorumOverride { .. })
    })?;
    if s.plan().successor().is_some() {
        configured(s, ready_node(s)?)?;
    }
    hold::steps::close(s, |_| true)?;
    if s.plan().etcd().is_some() {
        settled(s)?;
    }
    if s.plan().is_in_pair() {
        pacemaker::guards::is_whole(s)?;
    }
    taken_out::forget(s)?;
    // While other masters are still missing, as in a recovery, the operators cannot be healthy.
    let is_incomplete =
        matches!(s.plan().membership(), Membership::Operator(_)) && s.etcd()?.members.len() < 3;
    if !is_incomplete {
        operators(s)?;
    }
    Ok(evidence)
}
