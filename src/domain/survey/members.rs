//! Whether an etcd member that has not answered may still be serving.

use crate::model::{Facts, Member, Node, Pod};

/// Whether a voter may be serving. One probe that failed does not show that it is broken; its
/// Node or its pod has to say so too.
pub fn may_serve(member: &Member, facts: &Facts) -> bool {
    let (nodes, pods) = (facts.nodes.all(), facts.etcd_pods.all());
    let runs = |node: &Node| {
        let serves = |pods: &&[Pod]| pods.iter().any(|pod| pod.node == node.name() && pod.ready);
        node.ready
            && member.is_of(&node.name(), &node.addresses)
            && pods.as_ref().ok().is_none_or(serves)
    };
    !member.learner
        && (member.trouble.is_none() || nodes.ok().is_none_or(|nodes| nodes.iter().any(runs)))
}
