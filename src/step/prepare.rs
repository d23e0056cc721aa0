//! The steps before anything is disturbed: the last check, staging, the backup and the network.

use super::{fence, holds};
use crate::model::{
    Action, Code, Decision, Etcd, HelperPod, Member, Network, Node, NodeName, Pending, Pod, Role,
    Situation, Step, act, blocked, named, wait,
};
use crate::safety::{Guard, declared};

/// The plan may have waited at a prompt for a long time.
pub fn check(s: Situation) -> Decision {
    Guard::NoNamesake.check(s)?;
    Guard::HostFree.check(s)?;
    let state = match s.old()?.drain {
        Some(_) => format!("{} will be drained", s.old()?.name),
        None => Guard::TargetDown.check(s)?,
    };
    Guard::Quorum.check(s)?;
    Ok(state)
}

pub fn stage(s: Situation) -> Decision {
    // No host can be edited while Metal3's webhook is on a dead node; a later step reserves it.
    if s.plan().successor().is_some() && (s.old()?.drain.is_some() || !fence::hosts_metal3(s)?) {
        holds::reserve_spare(s)?;
    }
    Guard::HostFree.check(s)?;
    Ok(format!("run {}", s.plan().run))
}

/// A master with a healthy member, other than `avoid`, and its etcd image. An arbiter will not do:
/// of the four static pods that a backup holds, it has only etcd.
pub fn helper_pod(
    etcd: &Etcd,
    nodes: &[Node],
    pods: &[Pod],
    avoid: Option<&NodeName>,
) -> Option<HelperPod> {
    let master =
        |name: &NodeName| named(nodes, name.as_str()).is_some_and(|node| node.role == Role::Master);
    let fit = |member: &&Member| {
        member.healthy_voter()
            && member
                .name
                .as_ref()
                .is_some_and(|name| master(name) && Some(name) != avoid)
    };
    let mut members = etcd.members.iter().filter(fit);
    members.find_map(|member| helper_pod_on(pods, member.name.as_ref()?))
}

pub fn helper_pod_on(pods: &[Pod], node: &NodeName) -> Option<HelperPod> {
    let mut there = pods.iter().filter(|pod| pod.node == *node);
    let image = there.find_map(|pod| pod.etcd_image.clone())?;
    Some(HelperPod {
        node: node.clone(),
        image,
    })
}

pub fn take_backup(s: Situation) -> Decision {
    match helper_pod(
        s.etcd()?,
        s.facts.nodes.all()?,
        s.facts.etcd_pods.all()?,
        Some(&s.old()?.name),
    ) {
        Some(helper_pod) => act(Action::Backup(helper_pod)),
        None => wait("no master has a healthy member to back up from"),
    }
}

/// A run may be resumed days later. Powering a server off again never waits for this.
pub fn needs_new_backup(s: Situation, action: &Action) -> bool {
    let fencing = *action == Action::PowerOff && !s.journal.passed(Step::Fence);
    (declared(action, s).irreversible || fencing) && s.journal.backup_is_stale(s.facts.now)
}

pub fn backup(s: Situation) -> Decision {
    let Ok(evidence) = Guard::BackedUp.check(s) else {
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

/// Only a stored plan can leave the network unstated; then a neighbour has to tell.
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
            let untouched = if s.journal.passed(Step::Fence) {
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
                "Run `replace-node resume --network-data FILE` with its nmstate, or \
                 `replace-node resume --dhcp` if DHCP is enough.",
            )
        }
    }
}
