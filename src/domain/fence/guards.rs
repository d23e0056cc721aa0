//! The guards that the old node is down, and that it can no longer act.

use crate::domain::bmc::guards::RIGHT_SERVER;
use crate::domain::pacemaker;
use crate::domain::pod::eviction;
use crate::domain::survey::members;
use crate::model::{
    ABORT, Check, Code, Decision, Fence, Guard, Membership, Power, RESUME, Situation, blocked,
    named, wait,
};

pub const TARGET_DOWN: Check = Check(Guard::TargetDown, target_down);

pub const FENCED: Check = Check(Guard::Fenced, fenced);

fn recovered(what: String) -> Decision {
    let next = advice![
        "If it should stay, run ",
        ABORT,
        ". If it fails again, run ",
        RESUME,
        ". To replace it anyway, abort and start again, and it is drained first."
    ];
    blocked(Code::TargetRecovered, what, next)
}

fn target_down(s: Situation) -> Decision {
    let old = s.old()?;
    if s.plan().departure().only_stops_etcd() {
        let members = &s.etcd()?.members;
        return match members.iter().find(|m| m.is_of(&old.name, &old.addresses)) {
            Some(member) if member.healthy_voter() => blocked(
                Code::TargetRecovered,
                format!("Member {} is healthy again.", member.label()),
                advice!["Run ", ABORT, "."],
            ),
            Some(member) if members::may_serve(member, s.facts) => wait(format!(
                "member {} did not answer, yet its pod is Ready",
                member.label()
            )),
            _ => Ok(format!("{} has no healthy member", old.name)),
        };
    }
    // Once the old objects are deleted, a Node of this name may be the new one.
    if s.old_server_retired() && s.returned_node()?.is_none() {
        return Ok("the old server has no Node".into());
    }
    // A live node that is not Ready for a moment still runs its pods.
    let live = old.drain.is_some() && !s.journal.old_member_is_removed();
    if live && s.plan().group().is_some() && !s.plan().evicts_pods_itself() {
        return Ok(format!("the pool's controller drains {}", old.name));
    }
    // The Node is looked up by name, since a kubelet whose Node was deleted registers it again
    // with a new UID.
    match (named(s.facts.nodes.all()?, old.name.as_str()), live) {
        (None, _) => Ok(format!("there is no Node {}", old.name)),
        (Some(node), true) => eviction::drained(s, node),
        (Some(node), false) if !node.ready => Ok(format!("{} is not Ready", old.name)),
        // Once its member is removed, a master that runs is about to be added again.
        (Some(_), false) => recovered(format!("{} is Ready again.", old.name)),
    }
}

fn fenced(s: Situation) -> Decision {
    match s.plan().membership() {
        Membership::Untouched
        | Membership::Operator(_)
        | Membership::Kubeadm(_)
        | Membership::External => server_is_off(s),
        Membership::Pacemaker(_) => Ok(format!(
            "{}; {}",
            pacemaker::guards::old_is_out(s)?,
            server_is_off(s)?
        )),
    }
}

fn server_is_off(s: Situation) -> Decision {
    let old = s.old()?;
    match &old.fence {
        Fence::Bmc(server) => {
            RIGHT_SERVER.check(s)?;
            match s.facts.server.present("the old server")?.power {
                Power::Off => Ok(format!("the BMC at {} reports Off", server.bmc.authority())),
                _ if s.old_server_runs_iso()? => Ok("the old server runs this run's ISO".into()),
                power => wait(format!("the old server's power is {power}")),
            }
        }
        Fence::Attested { by, .. } => {
            let ready = named(s.facts.nodes.all()?, old.name.as_str()).is_some_and(|n| n.ready);
            match (ready, &old.drain) {
                (false, _) => Ok(format!(
                    "{by} states that the server is off; it was not checked"
                )),
                (true, Some(_)) => wait(format!("power off {} now; it is still Ready", old.name)),
                (true, None) => {
                    recovered(format!("{} was stated to be off, but is Ready.", old.name))
                }
            }
        }
        Fence::StopEtcd if s.journal.etcd_stopped => {
            Ok("etcd is stopped, its data moved aside".into())
        }
        Fence::StopEtcd => wait("etcd has not been stopped"),
        Fence::Delegated => wait("this run fences nothing"),
    }
}
