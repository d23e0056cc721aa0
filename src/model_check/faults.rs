//! What can go wrong in the cluster. Crashes, lost replies and rival drivers are in `search`.

use super::controllers::Turn;
use super::iso::{self, Live};
use super::setup::{Health, Setup};
use super::world::{Consumer, Id, Machine, Node, Phase, System, World};
use crate::model::Job;

pub fn strike(w: &World, setup: Setup) -> Vec<Turn> {
    let mut all = Vec::new();
    let mut fault = |possible: bool, name, change: fn(&mut World)| {
        let mut world = *w;
        if possible {
            change(&mut world);
            if world != *w {
                all.push((name, world.settle(setup).map(|()| world)));
            }
        }
    };
    let replacing = setup.fences();
    let taken_over =
        setup.same_server() && (w.new_host.is_some() || w.client_csr.is_some() || w.hub.may_boot());
    fault(
        replacing && !w.old_runs() && w.system != System::Replaced,
        "FAULT: the old server comes back to life",
        |w| {
            (w.power, w.system, w.trouble.recovered) = (true, System::Sound, true);
            if w.iso.is_old_server {
                w.iso.live = Live::Not;
            }
        },
    );
    fault(w.etcd.broken, "FAULT: the broken member recovers", |w| {
        (w.etcd.broken, w.trouble.recovered) = (false, true);
    });
    fault(setup.master(), "FAULT: a second master fails", |w| {
        w.trouble.peer_down = true
    });
    fault(
        replacing && setup.health != Health::Unplugged && !taken_over,
        "FAULT: the BMC address comes to answer for another server",
        |w| w.trouble.bmc_moved = true,
    );
    fault(
        w.new_node.is_none() || !setup.same_name(),
        "FAULT: the Node is made again under the old name",
        |w| {
            (w.old_node, w.trouble.recreated) = (Some(Node::new(Id::Namesake)), true);
        },
    );
    fault(setup.pool(), "FAULT: a sibling Machine fails", |w| {
        w.trouble.sibling_failed = true
    });
    let exposed = !w.paused && !w.old_runs() && w.old_machine.is_some_and(|old| !old.deleting);
    fault(
        setup.pool() && exposed,
        "FAULT: the health check deletes the old Machine",
        |w| {
            w.old_machine = w.old_machine.map(|old| Machine {
                deleting: true,
                ..old
            });
            w.trouble.remediated = true;
        },
    );
    fault(
        setup.master() && !w.backed_up,
        "FAULT: the backup's disk fills",
        |w| w.trouble.backup_disk_full = true,
    );
    fault(
        setup.is_registered()
            && w.new_host
                .is_some_and(|host| host.consumer.is_none() && host.phase == Phase::Available),
        "FAULT: someone else claims the spare",
        |w| {
            w.new_host
                .iter_mut()
                .for_each(|host| host.consumer = Some(Consumer::Stranger));
            w.trouble.spare_claimed = true;
        },
    );
    fault(
        setup.ceph,
        "FAULT: the OSD and the mon of another rack fail",
        |w| w.trouble.osd_down = true,
    );
    let uninspected = w
        .new_host
        .is_none_or(|host| host.phase == Phase::Registering)
        && !w.iso.has_reported
        && setup.via.is_none();
    fault(
        setup.via.is_some() && w.hub.keeps_old_host(),
        "FAULT: the hub's host gets the removal annotation",
        |w| w.trouble.removal_annotated = true,
    );
    fault(
        setup.job == Job::Replace && uninspected,
        "FAULT: the root disk is swapped for one that the hint does not fit",
        |w| w.trouble.disk_swapped = true,
    );
    fault(
        setup.job == Job::Replace && uninspected && !setup.same_name() && !setup.iso,
        "FAULT: the new server has a wrong MAC or VLAN",
        |w| w.trouble.inspection_fails = true,
    );
    fault(
        setup.iso && !w.iso.has_reported && w.iso.live == Live::Not,
        "FAULT: the BMC ignores the one-time boot",
        |w| w.trouble.override_ignored = true,
    );
    fault(
        w.iso.live != Live::Not,
        "FAULT: the server restarts, and its BMC has kept the override",
        |w| {
            iso::begin_boot(w);
            w.trouble.restarted = true;
        },
    );
    all
}

/// The second master or rack may come back at any time, though nothing may count on it.
pub fn repair(w: &World) -> Option<World> {
    let mut world = *w;
    (world.trouble.peer_down, world.trouble.osd_down) = (false, false);
    (world != *w).then_some(world)
}
