//! The steps before anything is disturbed: the last check, staging, the backup and the network.

use super::permit::declared;
use crate::domain::etcd::backup::{helper_pod_on, take_backup};
use crate::domain::etcd::guards::{BACKED_UP, QUORUM};
use crate::domain::fence::guards::TARGET_DOWN;
use crate::domain::host::guards::HOST_FREE;
use crate::domain::machine::guards::NO_NAMESAKE;
use crate::domain::{fence, hold};
use crate::model::{
    Action, Change, Code, Decision, HelperPod, Network, Pending, Situation, act, blocked,
    resume_with, wait,
};

/// Checks the node and etcd again, since the plan may have waited at a prompt for a long time.
pub fn check(s: Situation) -> Decision {
    NO_NAMESAKE.check(s)?;
    HOST_FREE.check(s)?;
    let state = match s.old()?.drain {
        Some(_) => format!("{} will be drained", s.old()?.name),
        None => TARGET_DOWN.check(s)?,
    };
    QUORUM.check(s)?;
    Ok(state)
}

pub fn stage(s: Situation) -> Decision {
    // No host can be edited while Metal3's webhook is on a dead node; a later step reserves it.
    if s.plan().successor().is_some_and(|new| new.spare.is_some())
        && (s.old()?.drain.is_some() || !fence::steps::hosts_metal3(s)?)
    {
        hold::steps::reserve_spare(s)?;
    }
    HOST_FREE.check(s)?;
    Ok(format!("run {}", s.plan().run))
}

/// Whether the run has to take a new backup before `action`, since it may be resumed days later.
/// Powering a fenced server off again never waits for a backup.
pub fn needs_new_backup(s: Situation, action: &Action) -> bool {
    let powers_off = *action == Action::PowerOff
        || matches!(action, Action::Take(hold) if matches!(hold.change, Change::KeptOff { .. }));
    let fencing = powers_off && !s.journal.old_server_is_fenced();
    (declared(action, s).irreversible || fencing) && s.journal.backup_is_stale(s.facts.now)
}

pub fn backup(s: Situation) -> Decision {
    let Ok(evidence) = BACKED_UP.check(s) else {
        return take_backup(s);
    };
    if s.plan().successor().is_some() {
        network(s)?;
    }
    Ok(evidence)
}

fn ready_master(s: Situation) -> Result<HelperPod, Pending> {
    let (pods, old) = (s.facts.etcd_pods.all()?, &s.old()?.name);
    let mut ready = s
        .facts
        .nodes
        .all()?
        .iter()
        .filter(|node| node.ready && node.name() != *old);
    let helper_pod = ready.find_map(|node| helper_pod_on(pods, &node.name()));
    helper_pod.map_or_else(|| wait("no control-plane node is Ready"), Ok)
}

/// Only a plan from an earlier release can leave the network unstated. The run then reads another
/// master's settings.
pub fn network(s: Situation) -> Decision {
    match (&s.successor()?.network, &s.journal.peer_network) {
        (Network::Dhcp, _) => Ok("DHCP, as asked".into()),
        (Network::Kept, _) => Ok("the host has its own network data".into()),
        (Network::Data { source }, _) => Ok(format!("network data from {source}")),
        (Network::Unstated, None) => act(Action::ReadNetwork(ready_master(s)?)),
        (Network::Unstated, Some(seen)) if seen.needs.is_empty() => {
            Ok(format!("{} uses plain DHCP", seen.node))
        }
        (Network::Unstated, Some(seen)) => {
            let untouched = if s.journal.old_server_is_fenced() {
                ""
            } else {
                " Nothing has been destroyed."
            };
            blocked(
                Code::NetworkUnknown,
                format!(
                    "{} has {}, and the new host has no network data, so it might never get on \
                     the network.{untouched}",
                    seen.node,
                    seen.needs.join(" and ")
                ),
                advice![
                    "Run ",
                    resume_with("--network-data FILE"),
                    " with its nmstate, or ",
                    resume_with("--dhcp"),
                    " if DHCP is enough."
                ],
            )
        }
    }
}
