//! Has the new server inspected, and undoes that for a run that is aborted.

use std::time::Duration;

use crate::domain::hold;
use crate::model::{
    ABORT, Action, Awaited, Boot, Change, Code, Done, Hold, Host, HostState, Network, Note, Object,
    Pending, RESUME, Situation, act, blocked, minutes, named, resume_with, wait,
};

/// A host whose BMC does not answer takes far longer to go, and an abort need not see that.
const DELETION_PATIENCE: Duration = minutes(2);

/// Whether the run's request for a new inspection has reached `host`.
pub fn is_booted(s: Situation, host: &Host) -> bool {
    let is_own =
        |hold: &Hold| matches!(hold.change, Change::Booted(_)) && hold.target.uid == host.meta.uid;
    s.journal
        .holds
        .iter()
        .any(|open| is_own(&open.hold) && hold::steps::in_force(s, &open.hold) == Ok(true))
}

/// Boots a host that was there before the run, with the network that it will get.
pub fn boot_again(s: Situation, host: &Host) -> Result<(), Pending> {
    let (plan, new) = (s.plan(), s.successor()?);
    let network = matches!(new.network, Network::Data { .. }).then(|| new.network_secret.clone());
    // An amendment may have changed the network data, whose Secret keeps its name.
    let mark = format!(
        "{}/{}",
        plan.run,
        if network.is_some() { plan.amendment } else { 0 }
    );
    let is_wanted = |hold: &Hold| {
        new.inspects_again
            && hold.target == host.target()
            && matches!(&hold.change, Change::Booted(boot) if boot.mark == mark && boot.network == network)
    };
    hold::steps::close(s, |hold| {
        matches!(hold.change, Change::Booted(_)) && !is_wanted(hold)
    })?;
    match s
        .journal
        .holds
        .iter()
        .map(|open| &open.hold)
        .find(|hold| is_wanted(hold))
    {
        Some(hold) if !hold::steps::in_force(s, hold)? => act(Action::Take(hold.clone())),
        None if new.inspects_again => {
            let boot = Boot {
                mark: mark.clone(),
                network: network.clone(),
                prior_network: host.network_secret.clone(),
                was_online: host.online,
            };
            hold::steps::take(host, Change::Booted(boot))
        }
        _ => Ok(()),
    }
}

/// Metal3 tries again without end, and each try takes half an hour. So each failure stops the run once.
pub fn stop_on_failure(s: Situation, host: &Host) -> Result<(), Pending> {
    if !host.inspection_failed || host.state == HostState::Available {
        return Ok(());
    }
    let noted = s.journal.done.iter().rev().find_map(|done| match done {
        Done::InspectionFailed {
            host: uid,
            errors,
            is_reported,
        } if *uid == host.meta.uid => Some((*errors, *is_reported)),
        _ => None,
    });
    match noted {
        Some((_, false)) => {}
        Some((errors, true)) if errors == host.errors => return Ok(()),
        _ => {
            let failed = Done::InspectionFailed {
                host: host.meta.uid.clone(),
                errors: host.errors,
                is_reported: false,
            };
            return Err(Pending::Record(Note::Done(failed)));
        }
    }
    let untouched = if s.is_beside_old_objects() && !s.journal.committed {
        " Nothing of the old node has been deleted."
    } else {
        ""
    };
    blocked(
        Code::InspectionFailed,
        format!(
            "The new server did not report back to Metal3: {}.{untouched}",
            host.condition()
        ),
        advice![
            "Check its console, its virtual media and its VLAN. To correct its boot MAC or its network, run ",
            resume_with("--amend --boot-mac MAC"),
            " or ",
            resume_with("--amend --network-data FILE"),
            ". If the fault was in the switch or the BMC, run ",
            RESUME,
            ". To give up, run ",
            ABORT,
            "."
        ],
    )
}

/// Deletes the host that the run has created. Metal3 powers its server off first.
pub fn discard_host(s: Situation) -> Result<(), Pending> {
    let Some(new) = s
        .plan()
        .successor()
        .filter(|new| new.spare.is_none() && new.is_by_metal3())
    else {
        return Ok(());
    };
    let is_own = |host: &&Host| {
        host.meta.made_by(&s.plan().run) && host.consumer == new.reservation && !host.deploying
    };
    match named(s.facts.hosts.all()?, new.host.as_str()).filter(is_own) {
        None => Ok(()),
        Some(host) if !host.meta.deleting => act(Action::DeleteOwn(host.target())),
        // Metal3 is about to power the old server on, and that may have the same address.
        Some(host)
            if (s.plan().inspects_first() && s.plan().boots_after_fence() && host.errors == 0)
                || s.waited_for(Awaited::HostDeletion)? < DELETION_PATIENCE =>
        {
            wait(format!(
                "waiting for Metal3 to power off and delete host {}",
                new.host
            ))
        }
        Some(_) => Ok(()),
    }
}

/// Metal3 keeps a Secret that it still needs, by its finalizer.
pub fn discard_secrets(s: Situation) -> Result<(), Pending> {
    let Some(new) = s.plan().successor() else {
        return Ok(());
    };
    // Someone else has taken the host, and with it the Secrets.
    let is_kept = |host: &Host| {
        new.spare.is_none() && host.meta.made_by(&s.plan().run) && !host.meta.deleting
    };
    if named(s.facts.hosts.all()?, new.host.as_str()).is_some_and(is_kept) {
        return Ok(());
    }
    let names = [
        Some(&new.bmc_secret),
        Some(&new.network_secret),
        new.extras.meta_data_secret.as_ref(),
    ];
    let mut secrets = s.facts.host_secrets.all()?.iter();
    match secrets.find(|own| {
        own.meta.made_by(&s.plan().run)
            && !own.meta.deleting
            && names.contains(&Some(&own.meta.name))
    }) {
        Some(secret) => act(Action::DeleteOwn(secret.target())),
        None => Ok(()),
    }
}
