//! How a run may end: what success has to mean, and which fault explains which stop.

use super::setup::Setup;
use super::world::{Harm, Id, Seat, World, forbid};
use crate::model::{Change, Code, Job, Journal, OpenHold, State};

/// Checks the world against a journal that has just been closed.
pub fn closed(journal: &Journal, w: &World, setup: Setup) -> Result<(), Harm> {
    // The record of an aborted run lists an ISO that is out of reach.
    let is_out_of_reach = |open: &OpenHold| {
        open.hold.change == Change::Inserted
            && w.trouble.bmc_moved
            && journal.state == State::Aborted
    };
    let w = &mut w.clone();
    w.iso.inserted &= !journal.holds.iter().any(is_out_of_reach);
    forbid(
        !journal.holds.iter().all(is_out_of_reach),
        "the run is over with a hold open",
    )?;
    forbid(
        journal.state == State::Rebooted && !w.trouble.recovered,
        "the run ends as rebooted, and the node never came back",
    )?;
    let aborted = journal.state.is_called_off();
    let start = World::new(setup);
    // An override that was there before is left by an abort, and taken off by a success.
    let overridden = w.etcd.overridden && !(aborted && start.etcd.overridden);
    forbid(
        w.held(setup) || overridden,
        "the run is over with a hold in force",
    )?;
    if aborted {
        let lost = (start.etcd.old_member && !w.etcd.old_member)
            || w.etcd.aside
            || w.record != start.record
            || w.iso.is_erased
            || !w.hub.keeps_old_host()
            || (start.old_host.is_some() && w.old_host.is_none_or(|host| host.deleting));
        forbid(w.iso.power, "an aborted run leaves the new server running")?;
        forbid(
            !setup.is_registered()
                && setup.job == Job::Replace
                && (w.new_host.is_some_and(|host| !host.deleting) || w.new_secret),
            "an aborted run leaves its host or its Secret",
        )?;
        // A batch has nothing left to undo once its node's run is over.
        return forbid(
            (lost || w.grown) && setup.job != Job::Recycle,
            "the run is closed as aborted after it has destroyed something",
        );
    }
    forbid(
        journal.state != State::Succeeded,
        "the run is degraded, though no operator is",
    )?;
    forbid(
        w.rook.degraded,
        "the run succeeds before Ceph has recovered",
    )?;
    forbid(
        setup.pair() && !w.new_host.is_some_and(|host| host.detached),
        "Metal3 could undo Pacemaker's fencing",
    )?;
    forbid(
        setup.via.is_some() && !w.hub.is_clear_of_old_node(),
        "the run succeeds, and the hub still has the old host or Agent",
    )?;
    let (back, seat) = match setup.job {
        Job::RepairEtcd => (true, w.etcd.rejoined),
        Job::Drain | Job::RebuildStorage => unreachable!("it is not simulated"),
        Job::Maintain => {
            let whole = w.old_node.is_some()
                && w.old_host.is_some()
                && w.etcd.old_member == start.etcd.old_member;
            return forbid(
                !whole || !w.old_runs(),
                "the run succeeds before the node is back",
            );
        }
        Job::Remove | Job::TakeOut => {
            forbid(
                w.record != (setup.job == Job::TakeOut) || w.etcd.old_member,
                "the node is out with no record, or with its member",
            )?;
            forbid(
                setup.master() && w.old_node.is_none() && w.etcd.old_certified,
                "a rollout starts after the run has succeeded",
            )?;
            let gone = w.old_host.is_none()
                && w.old_machine.is_none()
                && w.old_node.is_none_or(|node| node.id != Id::Old);
            return forbid(
                !gone || (setup.pool() && !w.scaled_down),
                "the run succeeds, but the pool is no smaller",
            );
        }
        Job::Add => (w.new_node.is_some_and(|node| node.decorated), None),
        Job::Recycle => (w.old_node.is_none_or(|node| node.id != Id::Old), None),
        Job::Replace => {
            let certified = w.serving_csr == Some(super::world::Csr::Approved);
            let gone = w.old_host.is_none() && w.old_machine.is_none();
            (
                gone && certified
                    && !w.record
                    && w.new_node.is_some_and(|node| {
                        node.decorated || (start.old_node.is_none() && !setup.taken_out)
                    }),
                w.etcd.new_member,
            )
        }
    };
    forbid(
        setup.master() && (w.etcd.revision_due || w.etcd.rolled_out < w.etcd.latest),
        "a rollout starts after the run has succeeded",
    )?;
    let votes = !setup.master() || (seat == Some(Seat::Voter) && !w.etcd.old_member);
    forbid(!back || !votes, "the run succeeds before the node is back")
}

/// Whether a fault that has struck is a reason to stop with `code`.
pub fn explains_block(w: &World, setup: Setup, code: Code) -> bool {
    let (job, trouble) = (setup.job, &w.trouble);
    let reasons = [
        (Code::TargetRecovered, trouble.recovered),
        (Code::MemberChanged, trouble.recovered),
        (
            Code::ObjectRecreated,
            trouble.recreated || trouble.recovered,
        ),
        // The Node that has come back has the address that the new server was inspected with.
        (Code::AddressUnfit, trouble.recreated || trouble.recovered),
        (Code::BmcWrongServer, trouble.bmc_moved),
        (
            Code::ServerPoweredOn,
            // Metal3 may power a pair's server on too, and the run never powers that off.
            (trouble.recovered && job == Job::Maintain) || (setup.pair() && w.power),
        ),
        (
            Code::ScaleDownAmbiguous,
            trouble.sibling_failed || (trouble.remediated && setup.leaves_set_smaller()),
        ),
        (
            Code::RemediationRunning,
            trouble.remediated && job == Job::Maintain,
        ),
        (Code::HostInUse, trouble.remediated || trouble.spare_claimed),
        (Code::HubUnsafe, trouble.removal_annotated),
        (Code::RootDiskUnfit, trouble.disk_swapped),
        (Code::InspectionFailed, trouble.inspection_fails),
        (
            Code::IsoNotBooted,
            trouble.override_ignored || trouble.restarted || trouble.recovered,
        ),
    ];
    reasons.contains(&(code, true))
}

/// Whether a fault that still lasts is a reason for a wait that only its deadline will end.
pub fn explains_wait(w: &World) -> bool {
    w.trouble.peer_down
        || w.trouble.inspection_fails
        || w.trouble.override_ignored
        || w.trouble.osd_down
        || w.has_namesake()
}
