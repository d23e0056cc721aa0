//! The steps by which a new node joins a pair with fencing. The etcd operator's Jobs do the rest.

use super::{guards, parse};
use crate::domain::objects::ETCD_NAMESPACE;
use crate::model::{
    AMENDMENT_ANNOTATION, Action, Code, Decision, EntryKind, Kind, Object, Pending, RESUME,
    Situation, Step, act, blocked, wait,
};

/// With the old server's address, Pacemaker would fence that one in place of the new node.
pub fn update_fencing(s: Situation) -> Decision {
    let (plan, new) = (s.plan(), s.successor()?);
    let (address, secret) = (parse::address(&new.bmc), s.facts.fencing.known()?);
    let amendment = plan.amendment.to_string();
    if let Some(secret) = secret
        && secret.address == address
        && secret.meta.made_by(&plan.run)
        && secret.meta.annotation(AMENDMENT_ANNOTATION) == Some(&amendment)
    {
        return Ok(format!("Secret {} has {address}", secret.meta.name));
    }
    // The host's own login is used, since Metal3 has just shown that it works.
    match s.new_host()?.and_then(|host| host.bmc_secret.clone()) {
        Some(login) => act(Action::WriteFencingSecret {
            existing: secret.map(|secret| secret.meta.target(Kind::Secret)),
            login,
        }),
        None => wait(format!("host {} names no BMC Secret", new.host)),
    }
}

/// Detaches the new host, since Metal3 would otherwise undo Pacemaker's power changes.
pub fn detach_host(s: Situation) -> Decision {
    match s.new_host()? {
        Some(host) if !host.detach_asked => act(Action::Detach(host.target())),
        Some(host) if host.detached => Ok(format!("host {} is detached", host.meta.name)),
        Some(host) => wait(format!(
            "waiting for Metal3 to detach the host; {}",
            host.condition()
        )),
        None => wait("the new host does not exist"),
    }
}

pub fn await_pair(s: Situation) -> Decision {
    let whole = guards::is_whole(s);
    match (whole, &s.etcd_operator()?.setup_failure) {
        (Err(Pending::Wait(why)), Some((failure, since))) => {
            // The operator tries a few times, and then only after it has restarted.
            let cure = format!(
                "Read `oc -n {ETCD_NAMESPACE} get jobs -l {}`, and correct the node's fencing Secret. Then restart the etcd operator with `oc -n openshift-etcd-operator delete pod -l app=etcd-operator`",
                parse::SETUP_JOBS
            );
            // The condition stays while the operator tries again, so each failure stops the run once.
            let is_known = s.journal.entries.iter().any(|entry| {
                entry.kind == EntryKind::Run && entry.step == Step::AwaitPair && entry.at >= *since
            });
            match is_known || s.new_node()?.is_none_or(|node| *since < node.meta.created) {
                true => wait(format!(
                    "{why}; the etcd operator says: {failure}. {cure}, if you have not"
                )),
                false => blocked(
                    Code::PairSetupFailed,
                    format!(
                        "The etcd operator has given up adding the node to Pacemaker: {failure}."
                    ),
                    advice![format!("{cure}, and run "), RESUME, "."],
                ),
            }
        }
        (Err(Pending::Wait(why)), None) => wait(format!(
            "{why}; the API stops for a short time while the node joins"
        )),
        (whole, _) => whole,
    }
}
