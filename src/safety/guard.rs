//! The conditions on which destructive actions depend. Each gives its evidence, which is empty
//! where it does not apply to the plan.

use super::{ceph, drain, fit, host, pair, pool, quorum, storage};
use crate::model::{
    Code, Decision, EtcdPlan, Fence, Job, Object, Power, Situation, Step, blocked, named, stranger,
    wait,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    /// A verified backup is on record, unless the plan frees a dead master's pods first.
    BackedUp,
    /// The BMC still answers for the server that was proved to be the node's.
    RightServer,
    /// A dead node is still dead, and a live one is drained.
    TargetDown,
    /// The old node can no longer act.
    Fenced,
    /// etcd keeps its quorum without the old node.
    Quorum,
    MemberGone,
    /// No other Node has the old name: deleting a Machine deletes its Node by name.
    NoNamesake,
    /// The MachineSet can only choose the old Machine.
    OnlyVictim,
    /// The old node's name and address are free to use.
    OldGone,
    /// The new host is inspected, and would install the right disk under the right name.
    HostFit,
    /// Nobody else has taken the host that is to be installed.
    HostFree,
    /// A pool that shrinks can only choose the old Machine.
    OnlyChoice,
    /// A control plane would remediate the old Machine, and can do without it.
    Spared,
    /// No data is lost but what the plan listed and the operator accepted.
    ClaimsKept,
    /// Ceph keeps its data and its quorum without a node whose server is still on.
    CephSpares,
}

#[cfg(test)]
thread_local! {
    /// Lets the model check show that it notices a missing guard.
    pub static TAKEN_OUT: std::cell::Cell<Option<Guard>> = const { std::cell::Cell::new(None) };
}

impl Guard {
    pub fn check(self, s: Situation) -> Decision {
        #[cfg(test)]
        if TAKEN_OUT.get() == Some(self) {
            return Ok(String::new());
        }
        let of_etcd = |check: fn(Situation, &EtcdPlan) -> Decision| {
            s.plan()
                .etcd()
                .map_or(Ok(String::new()), |etcd| check(s, etcd))
        };
        match self {
            Self::BackedUp => of_etcd(backed_up),
            Self::OnlyChoice => pool::only_choice(s),
            Self::Spared => pool::spared(s),
            Self::ClaimsKept => storage::claims_kept(s),
            Self::CephSpares => ceph::can_spare(s),
            Self::RightServer => right_server(s),
            Self::TargetDown => target_down(s),
            Self::Fenced if s.plan().is_in_pair() => {
                Ok(format!("{}; {}", pair::old_is_out(s)?, fenced(s)?))
            }
            Self::Quorum | Self::MemberGone if s.plan().is_in_pair() => pair::old_is_out(s),
            Self::Fenced => fenced(s),
            Self::Quorum => of_etcd(quorum::holds_without_old),
            Self::MemberGone => of_etcd(quorum::member_gone),
            Self::NoNamesake => no_namesake(s),
            Self::OnlyVictim => pool::only_victim(s),
            Self::OldGone => old_gone(s),
            Self::HostFit => fit::ready_to_install(s),
            Self::HostFree => host::still_free(s),
        }
    }
}

fn backed_up(s: Situation, _: &EtcdPlan) -> Decision {
    match &s.journal.backup {
        Some(backup) => Ok(format!("backup verified in {}", backup.folder)),
        None if matches!(s.journal.step(), Step::Fence | Step::ReleasePods)
            && !s.journal.passed(Step::Backup)
            && s.plan().steps.contains(&Step::Backup) =>
        {
            Ok("the backup follows, before etcd is changed".into())
        }
        None => wait("no backup is on record"),
    }
}

fn right_server(s: Situation) -> Decision {
    let Fence::Bmc(server) = &s.old()?.fence else {
        return wait("no BMC has been proved to be the old server's");
    };
    let now = s.facts.server.present("the old server")?;
    // For each proved value: whether it is the same, or `None` if the BMC has left it out.
    let same = [
        server.uuid.map(|uuid| now.uuid.map(|now| now.same(&uuid))),
        server
            .serial
            .as_ref()
            .map(|serial| now.serial.as_ref().map(|now| now == serial)),
    ];
    if !same.contains(&Some(Some(false))) {
        if same.contains(&Some(None)) {
            return wait(format!(
                "the BMC at {} does not report the UUID or serial number that proved it",
                server.bmc.authority()
            ));
        }
        return Ok(format!(
            "{} is the node's BMC, by {}",
            server.bmc.authority(),
            server.proof
        ));
    }
    blocked(
        Code::BmcWrongServer,
        format!(
            "The BMC at {} now reports another UUID or serial number.",
            server.bmc.authority()
        ),
        match s.plan().job() {
            Job::Maintain => {
                "If its motherboard was changed, run `replace-node abort --forget`, then replace the node with --new-board. \
                If the BMC has another address, run `replace-node resume --amend --old-bmc-address ADDRESS`."
            }
            _ => {
                "If the old server has been taken away, run `replace-node resume --assume-off`. \
                Otherwise run `replace-node resume --amend --old-bmc-address ADDRESS`."
            }
        },
    )
}

fn recovered(what: String) -> Decision {
    let next = "If it should stay, run `replace-node abort`. If it fails again, run \
                `replace-node resume`. To replace it anyway, abort and start again, and it is drained first.";
    blocked(Code::TargetRecovered, what, next)
}

fn target_down(s: Situation) -> Decision {
    let old = s.old()?;
    if s.plan().job() == Job::RepairEtcd {
        let members = &s.etcd()?.members;
        return match members.iter().find(|m| m.is_of(&old.name, &old.addresses)) {
            Some(member) if member.healthy_voter() => blocked(
                Code::TargetRecovered,
                format!("Member {} is healthy again.", member.label()),
                "Run `replace-node abort`.",
            ),
            Some(member) if quorum::may_serve(member, s.facts) => wait(format!(
                "member {} did not answer, yet its pod is Ready",
                member.label()
            )),
            _ => Ok(format!("{} has no healthy member", old.name)),
        };
    }
    // By then the name may be the new node's.
    if s.old_server_retired() && s.returned_node()?.is_none() {
        return Ok("the old server has no Node".into());
    }
    // A live node that is not Ready for a moment still runs its pods.
    let live = old.drain.is_some() && !s.journal.passed(Step::RemoveMember);
    if live && s.plan().group().is_some() && !s.plan().steps.contains(&Step::Drain) {
        return Ok(format!("the pool's controller drains {}", old.name));
    }
    // By name: a kubelet whose Node was deleted comes back under a new UID.
    match (named(s.facts.nodes.all()?, old.name.as_str()), live) {
        (None, _) => Ok(format!("there is no Node {}", old.name)),
        (Some(node), true) => drain::drained(s, node),
        (Some(node), false) if !node.ready => Ok(format!("{} is not Ready", old.name)),
        // Once its member is removed, a master that runs is about to be added again.
        (Some(_), false) => recovered(format!("{} is Ready again.", old.name)),
    }
}

fn fenced(s: Situation) -> Decision {
    let old = s.old()?;
    match &old.fence {
        Fence::Bmc(server) => {
            Guard::RightServer.check(s)?;
            match s.facts.server.present("the old server")?.power {
                Power::Off => Ok(format!("the BMC at {} reports Off", server.bmc.authority())),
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

fn no_namesake(s: Situation) -> Decision {
    match named(s.facts.nodes.all()?, s.old()?.name.as_str()) {
        Some(node) if s.old_node()?.is_none() => stranger(node),
        _ => Ok(String::new()),
    }
}

fn old_gone(s: Situation) -> Decision {
    let new = s.successor()?;
    if let Some(node) = s.new_node()? {
        return stranger(node);
    }
    if !s.journal.passed(Step::Fence) {
        return Ok(format!("no Node is called {}", new.name));
    }
    let left = [
        s.old_host()?.map(Object::target),
        s.old_node()?.map(Object::target),
        s.old_machine()?.map(Object::target),
    ];
    if let Some(left) = left.into_iter().flatten().next() {
        return wait(format!("the old {left} is still there"));
    }
    // Inspection powers the server on, and from then on it is the new node's.
    if new.same_server && s.new_host()?.is_some() {
        return Ok("the old objects are gone".into());
    }
    Ok(format!(
        "the old objects are gone; {}",
        Guard::Fenced.check(s)?
    ))
}
