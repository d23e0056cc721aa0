//! Two nodes with fencing: what shows that Pacemaker has put the old node out, and that it has
//! taken the new one in.

use crate::model::{
    ABORT, Code, Decision, Etcd, Fact, Facts, Finding, Member, NodeName, RESUME, Situation, all_of,
    blocked, named, wait,
};

/// The one member that serves. Pacemaker makes it the only voter once it has fenced its peer, or
/// seen it stop, and keeps an unstarted learner in the peer's place.
pub fn survivor<'a>(etcd: &'a Etcd, old: &NodeName) -> Result<&'a Member, String> {
    etcd.alarmed().map_or(Ok(()), Err)?;
    match Vec::from_iter(etcd.voters())[..] {
        [only] if only.healthy_voter() && only.name.as_ref() != Some(old) => Ok(only),
        ref voters => Err(format!(
            "etcd's voters are {}",
            all_of(voters.iter().map(|member| member.label()))
        )),
    }
}

/// Why Pacemaker's own report says that the node is not out. The report is made by a pod, which
/// may have been lost with the node, so one that is out of date says nothing.
pub fn objection(facts: &Facts, old: &NodeName) -> Option<Finding> {
    let Fact::Present(report) = &facts.pacemaker else {
        return None;
    };
    let node = report.node(old).filter(|_| report.is_current(facts.now))?;
    let (state, next) = match (node.online, node.unclean) {
        (true, _) => ("online", "The report can be a minute old. If it stays so, the server is running: look at `sudo pcs status` on the other node.".into()),
        (_, true) => ("unclean, so fencing has failed", format!("Make sure that its server is off, then run `sudo pcs stonith confirm {old} --force` on the other node.")),
        _ => return None,
    };
    Some(Finding::blocker(
        Code::VoterUnfenced,
        format!("Pacemaker reports that {old} is {state}."),
        next,
    ))
}

/// Takes the place of every guard on etcd's membership, since the run changes no member.
pub fn old_is_out(s: Situation) -> Decision {
    let (old, etcd) = (&s.old()?.name, s.etcd()?);
    let started = etcd
        .members
        .iter()
        .any(|member| member.name.as_ref() == Some(old));
    if started || named(s.facts.nodes.all()?, old.as_str()).is_some_and(|node| node.ready) {
        return blocked(
            Code::TargetRecovered,
            format!("{old} is running again: Pacemaker's fencing restarts a server."),
            advice![
                "If it should stay, run ",
                ABORT,
                ". Otherwise shut it down, and run ",
                RESUME,
                "."
            ],
        );
    }
    if let Some(finding) = objection(s.facts, old) {
        return wait(format!("{} {}", finding.evidence, finding.next));
    }
    let survivor = survivor(etcd, old).or_else(wait)?;
    Ok(format!(
        "Pacemaker has made {} the only voter",
        survivor.label()
    ))
}

/// A server that is only starting looks dead, and would come back with the keys of a cluster node.
pub fn still_on(old: &NodeName, bmc: &str) -> Finding {
    Finding::blocker(
        Code::ServerPoweredOn,
        format!(
            "The old server of {old} is on, and could join again during the run: Pacemaker's fencing restarts a server."
        ),
        format!(
            "Power it off at its BMC, {bmc}, and give the same command again. This tool sends no power request on two nodes with fencing."
        ),
    )
}

/// Whether both nodes are online and can be fenced, by a report made since the new one came.
pub fn is_whole(s: Situation) -> Decision {
    let Some(new) = s.new_node()? else {
        return wait("the Node does not exist");
    };
    let report = s.facts.pacemaker.present("the PacemakerCluster")?;
    if !report.is_current(s.facts.now) || report.updated <= new.meta.created {
        return wait(format!(
            "waiting for a report from Pacemaker; its last is of {}",
            report.updated
        ));
    }
    for node in s
        .facts
        .nodes
        .all()?
        .iter()
        .filter(|node| node.role.runs_etcd())
    {
        let name = node.name();
        match report.node(&name) {
            Some(seen) if seen.online && seen.can_be_fenced => {}
            Some(seen) if seen.online => return wait(format!("Pacemaker cannot fence {name}")),
            _ => return wait(format!("{name} is not online in Pacemaker")),
        }
    }
    if !report.unmet.is_empty() {
        return wait(format!(
            "the PacemakerCluster is not {}",
            all_of(&report.unmet)
        ));
    }
    Ok("both nodes are online and can be fenced".into())
}
