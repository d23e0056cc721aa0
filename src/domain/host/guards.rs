//! The guard that nobody else has taken the hosts that a run is to install.

use super::inspection::is_booted;
use crate::domain::hold::paused_hosts::paused;
use crate::model::{
    ABORT, Advice, Check, Code, Decision, FORGET, Guard, Host, HostState, Pending, Situation,
    blocked, named, resume_with, wait,
};

/// Stops unless the host is free, or reserved for this run.
fn unclaimed(host: &Host, reservation: Option<&str>, next: Advice) -> Result<(), Pending> {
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

pub const HOST_FREE: Check = Check(Guard::HostFree, still_free);

/// Whether the hosts that the plan is to install can still be had.
pub fn still_free(s: Situation) -> Decision {
    if let Some(group) = s.plan().group() {
        let (hosts, placeholder) = (s.facts.hosts.all()?, s.plan().run.placeholder());
        for wanted in group.hosts.iter().filter(|wanted| wanted.root.is_some()) {
            let next = advice!["Run ", FORGET, ", and start again with another host."];
            match named(hosts, wanted.name.as_str()) {
                Some(host) if host.is_spare() => {}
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
    let Some(new) = s
        .plan()
        .successor()
        .filter(|new| new.is_by_metal3() && !s.installing())
    else {
        return Ok(String::new());
    };
    let next = advice![
        "Choose another available host with ",
        resume_with("--amend --with HOST"),
        ", or run ",
        ABORT,
        "."
    ];
    // The old host may still have the new host's name. Other guards judge that.
    if new.spare.is_none() && !s.journal.old_objects_are_deleted() && s.new_host().is_err() {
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
            // The run has to know its own Machine, to tell its own claim on the host from
            // another's.
            s.new_machine()?;
            if !(host.is_spare() && spare.is_some()) {
                unclaimed(host, new.reservation.as_deref(), next)?;
            }
            paused(host).map_or(Ok(()), Err)?;
            let is_busy = host.state != HostState::Available && !is_booted(s, host);
            if spare.is_some() && (is_busy || host.meta.deleting) {
                return wait(host.condition());
            }
            Ok(format!("nobody else has claimed host {}", new.host))
        }
    }
}
