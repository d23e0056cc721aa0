//! Chooses the master from which etcd is backed up.

use crate::model::{
    Action, Decision, Etcd, HelperPod, Member, Node, NodeName, Pod, Role, Situation, act, named,
    wait,
};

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
