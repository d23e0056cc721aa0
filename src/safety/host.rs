//! Hosts that Metal3 would not let go of, and hosts that someone else has taken.

use crate::model::{
    Code, Decision, Finding, Host, HostState, Pending, Situation, Step, blocked, named, wait,
};
use crate::platform::HOSTS_NAMESPACE;
use crate::platform::metal3::{DETACHED, PAUSED};

pub fn paused(host: &Host) -> Option<Finding> {
    let name = &host.meta.name;
    host.paused.then(|| {
        Finding::blocker(
            Code::HostUnsafe,
            format!("Host {name} is paused, so Metal3 would not detach, delete or install it."),
            format!("Find out who paused it, then run `oc -n {HOSTS_NAMESPACE} annotate bmh {name} {PAUSED}-`."),
        )
    })
}

/// Stops unless the host is free, or reserved for this run.
fn unclaimed(host: &Host, reservation: Option<&str>, next: &str) -> Result<(), Pending> {
    let by = match host.consumer.as_deref() {
        Some(other) if Some(other) != reservation => format!("claimed by {other}"),
        _ if host.deploying || host.externally_provisioned => "put to use".into(),
        _ => return Ok(()),
    };
    blocked(
        Code::HostInUse,
        format!(
            "Host {} has been {by} since the plan was made.",
            host.meta.name
        ),
        next,
    )
}

/// Whether the hosts that the plan is to install can still be had.
pub fn still_free(s: Situation) -> Decision {
    if let Some(group) = s.plan().group() {
        let (hosts, placeholder) = (s.facts.hosts.all()?, s.plan().run.placeholder());
        for wanted in group.hosts.iter().filter(|wanted| wanted.root.is_some()) {
            let next = "Run `replace-node abort --forget`, and start again with another host.";
            match named(hosts, wanted.name.as_str()) {
                Some(host) => unclaimed(host, Some(&placeholder), next)?,
                None if wanted.manifest.is_some() => {}
                None => {
                    return blocked(
                        Code::HostMissing,
                        format!("Host {} has been deleted.", wanted.name),
                        next,
                    );
                }
            }
        }
    }
    let Some(new) = s.plan().successor().filter(|_| !s.installing()) else {
        return Ok(String::new());
    };
    let next = "Choose another available host with `replace-node resume --amend --with HOST`, or run `replace-node abort`.";
    // That the old host still has the new one's name is for other guards to judge.
    if new.spare.is_none() && !s.journal.passed(Step::DeleteOld) && s.new_host().is_err() {
        return Ok(String::new());
    }
    match (s.new_host()?, &new.spare) {
        (None, None) => Ok(String::new()),
        (None, Some(spare)) => blocked(
            Code::HostMissing,
            format!("{spare} has been deleted."),
            next,
        ),
        (Some(host), spare) => {
            // Which Machine is the run's own decides whose claim this is.
            s.new_machine()?;
            unclaimed(host, new.reservation.as_deref(), next)?;
            paused(host).map_or(Ok(()), Err)?;
            if spare.is_some() && (host.state != HostState::Available || host.meta.deleting) {
                return wait(host.condition());
            }
            Ok(format!("nobody else has claimed host {}", new.host))
        }
    }
}

/// For a host of a backup whose server may have been given other work since.
pub fn paused_by_restore(host: &Host) -> Finding {
    let name = &host.meta.name;
    Finding::warning(
        Code::HostPaused,
        format!(
            "A restore has left host {name} paused. It is as the backup had it, and its server was not seen to run its node."
        ),
        format!(
            "If its server is retired, or runs another node, annotate the host with {DETACHED} and delete it. In any case, check its BMC login, and then run `oc -n {HOSTS_NAMESPACE} annotate bmh {name} {PAUSED}-`."
        ),
    )
}
