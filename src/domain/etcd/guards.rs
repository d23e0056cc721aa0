//! The guards on etcd's backup and membership. Each asks first who owns the membership.

use super::quorum;
use crate::domain::pacemaker;
use crate::model::{Check, Decision, Guard, Membership, Situation, wait};

pub const BACKED_UP: Check = Check(Guard::BackedUp, backed_up);

pub const QUORUM: Check = Check(Guard::Quorum, keeps_quorum);

pub const MEMBER_GONE: Check = Check(Guard::MemberGone, member_is_gone);

fn backed_up(s: Situation) -> Decision {
    match s.plan().membership() {
        Membership::Untouched | Membership::External => return Ok(String::new()),
        Membership::Operator(_) | Membership::Pacemaker(_) | Membership::Kubeadm(_) => {}
    }
    match &s.journal.backup {
        Some(backup) => Ok(format!("backup verified in {}", backup.folder)),
        None if s.is_fencing_before_backup() => {
            Ok("the backup follows, before etcd is changed".into())
        }
        None => wait("no backup is on record"),
    }
}

/// With an external etcd, the API needs only one other control-plane node.
fn another_api_server(s: Situation) -> Decision {
    let (old, mut nodes) = (s.old()?, s.facts.nodes.all()?.iter());
    match nodes.find(|node| node.role.runs_etcd() && node.ready && node.name() != old.name) {
        Some(node) => Ok(format!("control-plane node {} is Ready", node.meta.name)),
        None => wait("no other control-plane node is Ready"),
    }
}

fn keeps_quorum(s: Situation) -> Decision {
    match s.plan().membership() {
        Membership::Untouched => Ok(String::new()),
        Membership::External => another_api_server(s),
        Membership::Operator(etcd) | Membership::Kubeadm(etcd) => {
            quorum::holds_without_old(s, etcd)
        }
        Membership::Pacemaker(_) => pacemaker::guards::old_is_out(s),
    }
}

fn member_is_gone(s: Situation) -> Decision {
    match s.plan().membership() {
        Membership::Untouched | Membership::External => Ok(String::new()),
        Membership::Operator(etcd) | Membership::Kubeadm(etcd) => quorum::member_gone(s, etcd),
        Membership::Pacemaker(_) => pacemaker::guards::old_is_out(s),
    }
}
