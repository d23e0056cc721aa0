//! The model check itself, and the mutations that show that it can fail.

use super::search::{Swap, explore};
use super::setup::Health::{Alive, Dead, DeadWithMetal3, HalfRemoved, Unplugged};
use super::setup::Replacement::{ColdSpare, NamedServer, NewServer, SameServer, Spare};
use super::setup::Subject::{BareWorker, MachineWorker, Master, SetWorker};
use super::setup::{Setup, Via};
use super::world::Phase::{External, Provisioned, Unmanaged};
use crate::model::{Guard, Job, TAKEN_OUT};

const FAULTS: usize = 2;
const LIVE_CEPH: Setup = Setup::HEALTHY_MASTER.subject(MachineWorker).with_ceph();
const DEAD_CEPH: Setup = LIVE_CEPH.health(Dead).onto(Spare);

/// The lower bound in the row of the documentation's table that names `case`.
pub(super) fn documented_states(case: &str) -> usize {
    let mut rows = include_str!("../../docs/model-check.md").lines();
    let row = rows.find(|row| row.starts_with(&format!("| `{case}` |")));
    let cell = row.and_then(|row| row.rsplit('|').nth(1));
    cell.and_then(|cell| cell.trim().replace(',', "").parse().ok())
        .unwrap_or_else(|| panic!("docs/model-check.md has no count for {case}"))
}

fn holds(case: &str, setup: Setup, faults: usize, swap: Swap) {
    let started = std::time::Instant::now();
    let report = explore(setup, faults, swap).unwrap_or_else(|violation| panic!("{violation:?}"));
    println!("{case}: {report:?} in {:.1?}", started.elapsed());
    assert!(
        report.successes > 0
            && report.aborts > 0
            && (report.stops > 0 || setup.job == Job::Recycle),
        "{report:?}"
    );
    assert!(report.states >= documented_states(case), "{report:?}");
}

macro_rules! cases {
    ($($case:ident: $setup:expr,)*) => {$(
        #[test]
        fn $case() {
            holds(stringify!($case), $setup, FAULTS, Swap::FailsAtOnce);
        }
    )*};
}

cases! {
    dead_master_of_three: Setup::DEAD_MASTER,
    dead_master_on_inspected_server: Setup::DEAD_MASTER.onto(NamedServer),
    dead_worker_on_cold_spare: Setup::DEAD_MASTER.subject(MachineWorker).onto(ColdSpare),
    dead_worker_on_inspected_server: Setup::SET_WORKER.onto(NamedServer),
    worker_recycled_beside_others: Setup::LIVE_SET.beside_others(),
    dead_master_of_four: Setup::DEAD_MASTER.masters(4).host(Unmanaged).onto(NewServer),

    dead_master_with_metal3: Setup::DEAD_MASTER.health(DeadWithMetal3).onto(Spare),
    dead_master_assumed_off: Setup::DEAD_MASTER.health(Unplugged).onto(NewServer),
    dead_master_begun_by_hand: Setup::DEAD_MASTER.health(HalfRemoved).host(External),
    healthy_master_in_place: Setup::HEALTHY_MASTER,
    healthy_master_with_spare: Setup::HEALTHY_MASTER.onto(Spare),
    repair_of_three: Setup::REPAIR,
    repair_of_five: Setup::REPAIR.masters(5),
    dead_worker_in_set: Setup::SET_WORKER,
    live_worker_in_set: Setup::SET_WORKER.health(Alive).onto(Spare),
    dead_worker_with_machine: Setup::DEAD_MASTER.subject(MachineWorker).onto(NewServer),
    live_worker_without_machine: Setup::HEALTHY_MASTER.subject(BareWorker).onto(NewServer),
    dead_worker_removed_from_set: Setup::SET_WORKER.doing(Job::Remove),
    live_worker_removed_from_set: Setup::LIVE_SET.doing(Job::Remove),
    worker_added_to_set: Setup::ADD,
    worker_recycled: Setup::LIVE_SET.doing(Job::Recycle),
    dead_master_with_new_board: Setup::DEAD_MASTER.masters(5).new_board(),
    dead_master_taken_out: Setup::DEAD_MASTER.health(Unplugged).doing(Job::TakeOut),
    live_master_taken_out: Setup::HEALTHY_MASTER.doing(Job::TakeOut),
    worker_taken_out_of_set: Setup::SET_WORKER.doing(Job::TakeOut),
    master_brought_back_on_spare: Setup::DEAD_MASTER.health(Unplugged).taken_out().onto(Spare),
    worker_brought_back_to_set: Setup::SET_WORKER.taken_out(),
    live_master_maintained: Setup::HEALTHY_MASTER.doing(Job::Maintain),
    dead_worker_maintained: Setup::SET_WORKER.doing(Job::Maintain),
    live_ceph_node_in_place: LIVE_CEPH,
    dead_ceph_node_rebuilt_on_spare: DEAD_CEPH,
    live_ceph_node_maintained: LIVE_CEPH.doing(Job::Maintain),
    dead_master_rebooted_first: Setup::DEAD_MASTER.rebooting(),
    dead_worker_rebooted_first: Setup::SET_WORKER.onto(Spare).rebooting(),
    dead_master_from_iso: Setup::ISO_MASTER,
    dead_master_from_iso_on_spare: Setup::ISO_MASTER.onto(NamedServer),
    live_worker_from_iso_with_machine: Setup::HEALTHY_MASTER.subject(MachineWorker).with_iso(),
    worker_brought_back_from_iso: Setup::ISO_MASTER.subject(BareWorker).taken_out().onto(NewServer),
    worker_added_from_iso: Setup::ISO_ADD,
dead_master_through_hub: Setup::HUB_MASTER,
    dead_master_through_git: Setup::HUB_MASTER.through(Via::Manifests),
    worker_through_cluster_instance: Setup::SET_WORKER.through(Via::Instance).onto(NewServer),
    worker_removed_through_hub: Setup::LIVE_SET.through(Via::Direct).doing(Job::Remove),
    hosted_worker: Setup::HOSTED,
        dead_node_of_pair: Setup::PAIR,
    dead_node_of_pair_on_new_server: Setup::PAIR.onto(NewServer),
}

#[test]
#[ignore = "takes minutes"]
fn every_combination() {
    let kinds = [
        (3, Master),
        (4, Master),
        (5, Master),
        (3, SetWorker),
        (3, MachineWorker),
        (3, BareWorker),
    ];
    let (mut states, mut violations) = (Vec::new(), Vec::new());
    for (masters, subject) in kinds {
        for health in [Dead, DeadWithMetal3, Unplugged, HalfRemoved, Alive] {
            for replacement in [SameServer, Spare, NewServer] {
                for host in [Provisioned, External, Unmanaged] {
                    let unreachable = health == Unplugged && replacement == SameServer;
                    let masters_only = matches!(health, DeadWithMetal3 | HalfRemoved);
                    if unreachable || (masters_only && subject != Master) {
                        continue;
                    }
                    let setup = Setup {
                        masters,
                        subject,
                        health,
                        replacement,
                        host,
                        ..Setup::DEAD_MASTER
                    };
                    let faults = if subject == Master { 1 } else { FAULTS };
                    match explore(setup, faults, Swap::FailsAtOnce) {
                        Ok(report) => states.push(report.states),
                        Err(violation) => violations.push(format!("{setup:?}: {violation:?}")),
                    }
                }
            }
        }
    }
    println!(
        "{} setups, {} states",
        states.len(),
        states.iter().sum::<usize>()
    );
    assert!(violations.is_empty(), "{}", violations.join("\n"));
}

/// With two faults it has seven million states.
#[test]
fn dead_master_of_five() {
    let setup = Setup::DEAD_MASTER.masters(5).host(External).onto(Spare);
    holds("dead_master_of_five", setup, 1, Swap::FailsAtOnce);
}

#[test]
fn stalled_driver_wakes_late() {
    holds(
        "stalled_driver_wakes_late",
        Setup::SET_WORKER,
        1,
        Swap::FailsLate,
    );
}

#[test]
fn without_compare_and_swap_two_drivers_do_harm() {
    let violation = explore(Setup::SET_WORKER, 1, Swap::Unchecked).unwrap_err();
    let trace = format!("{violation:?}");
    assert!(violation.what.contains("a hold in force"), "{trace}");
    assert!(trace.contains("another takes over"), "{trace}");
}

/// The limit that the documentation admits to is a real one.
#[test]
fn a_fault_between_observing_and_acting_can_do_harm() {
    let report = explore(Setup::HEALTHY_MASTER, 1, Swap::FailsAtOnce).unwrap();
    assert!(report.overtaken > 0);
}

/// Each guard with a case that needs it, and what goes wrong without it.
macro_rules! mutations {
    ($($test:ident: $guard:ident, $setup:expr, $harm:literal;)*) => {
        /// Does not compile until a new guard has its mutation.
        const _: fn(Guard) = |guard| match guard {
            $(Guard::$guard => {})*
            // These have theirs in `cluster_api`. The steps check what the last one does, so it has a rule test.
            Guard::OnlyChoice | Guard::Spared | Guard::NotReleased | Guard::FencedFirst => {}
            // These have tests in their subjects' folders.
            Guard::ClaimsKept | Guard::OwnCsr | Guard::VolumeLost => {}
        };
        $(
            #[test]
            fn $test() {
                TAKEN_OUT.set(Some(Guard::$guard));
                let result = explore($setup, FAULTS, Swap::FailsAtOnce);
                TAKEN_OUT.set(None);
                let violation = result.unwrap_err();
                let found = format!("{violation:?}");
                assert!(found.contains($harm), "{found}");
            }
        )*
    };
}

mutations! {
    without_backed_up: BackedUp, Setup::DEAD_MASTER, "before the backup";
    without_right_server: RightServer, Setup::DEAD_MASTER, "another server is powered off";
    without_target_down: TargetDown, Setup::DEAD_MASTER, "powered off undrained";
    without_fenced: Fenced, Setup::REPAIR, "before fencing";
    without_quorum: Quorum, Setup::HEALTHY_MASTER, "quorum is lost";
    without_member_gone: MemberGone, Setup::DEAD_MASTER, "a listed member loses";
    without_no_namesake: NoNamesake, Setup::DEAD_MASTER, "takes another Node";
    without_only_victim: OnlyVictim, Setup::SET_WORKER, "a Machine other than the old one";
    without_old_gone: OldGone, Setup::DEAD_MASTER, "the name is reused";
    without_host_fit: HostFit, Setup::DEAD_MASTER, "MachineFailed";
    without_host_free: HostFree, Setup::DEAD_MASTER.onto(Spare), "someone else's host";
    without_right_new_server: RightNewServer, Setup::ISO_MASTER, "another server's BMC is told";
    without_live_fit: LiveFit, Setup::ISO_MASTER, "before the new server has passed its inspection";
without_hub_safe: HubSafe, Setup::SET_WORKER.through(Via::Direct), "erases every disk";
        without_storage_spares: StorageSpares, LIVE_CEPH, "an OSD is stopped while another rack is down";
    without_osds_lost: OsdsLost, DEAD_CEPH, "an OSD is purged while another rack is down";
}
