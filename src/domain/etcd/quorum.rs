//! Our own quorum guard. etcd 3.5 counts a silent member as active, and so accepts a removal
//! that loses quorum.

use crate::domain::survey::members::may_serve;
use itertools::Itertools;

use crate::model::{
    Code, Decision, Etcd, EtcdPlan, FORGET, Facts, Finding, Member, MemberId, Node, NodeName, Role,
    Rollout, Situation, all_of, blocked, wait,
};

/// Whether the voters other than `leaving` are all healthy, and a majority of today's voters.
pub fn without(etcd: &Etcd, leaving: &[MemberId]) -> Result<String, String> {
    etcd.alarmed().map_or(Ok(()), Err)?;
    let staying: Vec<_> = etcd.voters().filter(|m| !leaving.contains(&m.id)).collect();
    let troubles = (staying.iter())
        .filter_map(|m| Some((m, m.trouble.as_ref()?)))
        .map(|(m, why)| format!("member {} is not healthy: {why}", m.label()))
        .join("; ");
    if !troubles.is_empty() {
        return Err(troubles);
    }
    let (left, all) = (staying.len(), etcd.voters().count());
    // A quorum restore leaves one member. Work on a node that has no member takes no voter away,
    // so it is allowed.
    if (left < 2 && left < all) || left <= all / 2 {
        return Err(format!("only {left} of {all} voters would be left"));
    }
    let names = all_of(staying.iter().map(|member| member.label()));
    Ok(format!(
        "{left} of {all} voters answered a linearizable read: {names}"
    ))
}

/// Another dead control-plane Node that a cluster of one member has left behind.
pub fn left_behind(facts: &Facts, own: &NodeName) -> Option<NodeName> {
    let [only] = &facts.etcd.known().ok()??.members[..] else {
        return None;
    };
    let is_left = |node: &&Node| {
        node.role.runs_etcd()
            && !node.ready
            && node.name() != *own
            && !only.is_of(&node.name(), &node.addresses)
    };
    facts.nodes.all().ok()?.iter().find(is_left).map(Node::name)
}

pub fn alarm(etcd: &Etcd) -> Option<Finding> {
    Some(Finding::blocker(
        Code::EtcdAlarm,
        format!(
            "etcd has quorum but accepts no writes: {}.",
            etcd.alarmed()?
        ),
        "For NOSPACE, defragment the members, as OpenShift's \"Defragmenting etcd data\" or etcd's \"Maintenance\" describes. For CORRUPT, stop that member. Then run `etcdctl alarm disarm`.",
    ))
}

/// Whether every control-plane node runs the latest revision, so that none is about to restart.
pub fn rolled_out(rollout: &Rollout, nodes: &[Node]) -> Decision {
    let (component, latest) = (&rollout.component, rollout.latest);
    let wanted: Vec<_> = (nodes.iter())
        // An arbiter runs etcd and nothing else of the control plane.
        .filter(|node| node.role == Role::Master || (node.role.runs_etcd() && component == "Etcd"))
        .map(Node::name)
        .collect();
    if let Some(stale) = rollout
        .nodes
        .iter()
        .find(|e| !nodes.iter().any(|n| n.name() == e.node))
    {
        return wait(format!(
            "the {component} operator still lists {}",
            stale.node
        ));
    }
    let current = |name: &&_| {
        rollout
            .nodes
            .iter()
            .any(|e| e.node == **name && e.current == latest && !e.installing)
    };
    let behind: Vec<_> = wanted.iter().filter(|name| !current(name)).collect();
    if !behind.is_empty() {
        return wait(format!(
            "{component} revision {latest} has not yet reached {}",
            all_of(behind)
        ));
    }
    Ok(match wanted.len() {
        1 => format!("1 node runs {component} revision {latest}"),
        count => format!("{count} nodes run {component} revision {latest}"),
    })
}

fn changed(evidence: String) -> Decision {
    let next = advice![
        "Look at `replace-node status`. Then run ",
        FORGET,
        ", and start again if there is still a node to replace."
    ];
    blocked(Code::MemberChanged, evidence, next)
}

/// Stops the run if the old node has a member that the plan does not know.
fn no_unplanned_member(s: Situation, plan: &EtcdPlan) -> Decision {
    let old = s.old()?;
    let unplanned =
        |m: &&Member| m.is_of(&old.name, &old.addresses) && !plan.remove.contains(&m.id);
    match s.etcd()?.members.iter().find(unplanned) {
        // Later, such a member is the new node's, which may have the same name or address.
        Some(member) if !s.journal.old_objects_are_deleted() && !s.journal.etcd_stopped => changed(
            format!("{} has a new etcd member, {}.", old.name, member.id),
        ),
        _ => Ok(String::new()),
    }
}

/// Waits while a controller restarts or replaces the members in turn.
fn no_rollout(s: Situation) -> Decision {
    if s.plan().has_etcd_operator() {
        return rolled_out(&s.etcd_operator()?.rollout, s.facts.nodes.all()?);
    }
    let mut control_planes = s
        .facts
        .pools
        .all()?
        .iter()
        .filter(|pool| pool.control_plane);
    match control_planes.find_map(|pool| Some((&pool.target, pool.obstacle.as_ref()?))) {
        Some((pool, why)) => wait(format!("waiting for {pool}: {why}")),
        None => Ok(String::new()),
    }
}

pub fn holds_without_old(s: Situation, plan: &EtcdPlan) -> Decision {
    let etcd = s.etcd()?;
    no_unplanned_member(s, plan)?;
    let listed = |id: &&MemberId| etcd.members.iter().any(|member| member.id == **id);
    if let Some(missing) = plan.survivors.iter().find(|id| !listed(id)) {
        return changed(format!(
            "Member {missing} should have stayed, but someone has removed it."
        ));
    }
    let staying = etcd.voters().filter(|m| !plan.remove.contains(&m.id));
    if s.journal.new_member_has_voted() && staying.count() <= plan.survivors.len() {
        return changed(
            "The new member should have replaced the old one, but has been removed.".into(),
        );
    }
    // Stopping a live voter while a rollout restarts another would take two away at once.
    if etcd
        .members
        .iter()
        .any(|m| plan.remove.contains(&m.id) && may_serve(m, s.facts))
    {
        no_rollout(s)?;
    }
    without(etcd, &plan.remove).or_else(wait)
}

pub fn member_gone(s: Situation, plan: &EtcdPlan) -> Decision {
    no_unplanned_member(s, plan)?;
    let remove = &plan.remove;
    match s
        .etcd()?
        .members
        .iter()
        .find(|member| remove.contains(&member.id))
    {
        Some(member) => wait(format!("member {} is still listed", member.label())),
        None => Ok(format!("{} has no etcd member", s.old()?.name)),
    }
}
