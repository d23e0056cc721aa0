//! What a finished run leaves for a person to do, and which of that a later run has done.

use crate::domain::host::hub;
use crate::model::{
    Code, FollowUp, FollowUpKind, FollowUpKind::*, Journal, New, NodeName, Old, Plan, State, all_of,
};

fn has_changed_cluster(journal: &Journal) -> bool {
    matches!(journal.state, State::Succeeded | State::Degraded)
}

fn osds(plan: &Plan, old: &Old) -> Option<String> {
    // A pool may choose the old server again, and then the OSDs come back.
    let is_lost = !plan.keeps_disks()
        && !plan.rebuilds_storage()
        && (plan.successor().is_some() || !plan.replaces());
    let ids = all_of(plan.ceph()?.osds.iter().map(|osd| &osd.id));
    let cure = match plan.successor() {
        Some(new) => format!("Run `replace-node rebuild-storage {}`.", new.name),
        None => "Purge them by hand, as docs/storage.md says.".into(),
    };
    (is_lost && !ids.is_empty()).then(|| {
        format!(
            "Ceph stays degraded until the OSDs of {} are purged: {ids}. {cure}",
            old.name
        )
    })
}

fn inventory(name: &NodeName, new: Option<&New>, has_new_board: bool) -> Option<String> {
    match new {
        None => Some(format!(
            "If you keep an inventory, delete the row of {name}."
        )),
        Some(new) if !new.same_server || has_new_board => Some(format!(
            "If you keep an inventory, correct the row of {name}. The node is now {}, with BMC {} and boot MAC {}.",
            new.name,
            new.bmc.authority(),
            new.boot_mac
        )),
        Some(_) => None,
    }
}

pub fn left_by(journal: &Journal) -> Vec<FollowUp> {
    let (plan, new) = (&journal.plan, journal.plan.successor());
    // The server of a node that is taken out is to come back.
    let Some(old) = plan.old().filter(|_| {
        has_changed_cluster(journal)
            && plan.departure().is_deleted_by_run()
            && plan.kept().is_none()
    }) else {
        return Vec::new();
    };
    let (name, is_warned) = (&old.name, |code| {
        plan.warnings.iter().any(|own| own.code == code)
    });
    let (is_retired, bmc) = (
        new.is_none_or(|new| !new.same_server),
        plan.old_server().map(|server| &server.bmc),
    );
    let item = |node: &NodeName, kind: FollowUpKind, text| FollowUp {
        node: node.clone(),
        kind,
        run: plan.run.clone(),
        text,
        bmc: bmc.filter(|_| kind == OldDisks).cloned(),
    };
    let texts = [
        (Hub, is_warned(Code::HubRecord).then(|| format!("If a hub manages this cluster, {}", hub::edit(name, new))).or(plan.hosted().map(|own| format!("The server of {name} is kept out of {}. Once it is repaired, set spec.online of its host on the hub to true, and give its Agent the pool's label again.", own.pool)))),
        (Osds, osds(plan, old)),
        (Dns, new.is_none_or(|new| new.name != *name || (is_retired && is_warned(Code::LoadBalancer))).then(|| {
            let instead = new.map(|new| format!(" Make sure that they have {}, with its address.", new.name));
            format!("Remove the old {name} from DNS, DHCP and any load balancer.{}", instead.unwrap_or_default())
        })),
        (Inventory, inventory(name, new, is_warned(Code::NewBoard)).filter(|_| old.hub.is_none())),
        (OldDisks, is_retired.then(|| {
            let place = bmc.map(|bmc| format!(" (BMC {})", bmc.authority())).unwrap_or_default();
            format!("The old server of {name}{place} still has its system and its keys. Erase its disks before it boots again.")
        })),
    ];
    // `recover` needs SSH, and accepts no key that has changed.
    let key = new
        .filter(|_| plan.role.runs_etcd())
        .map(|New { name, .. }| {
            item(
                name,
                SshKey,
                format!(
                    "{name} has a new SSH host key. Run `ssh-keygen -R {name}`, and log in once."
                ),
            )
        });
    texts
        .into_iter()
        .filter_map(|(kind, text)| Some(item(name, kind, text?)))
        .chain(key)
        .collect()
}

/// Whether the run of `journal` has done `earlier`, or has made it needless.
pub fn settles(journal: &Journal, earlier: &FollowUp) -> bool {
    let plan = &journal.plan;
    let is_about_old = plan.old().is_some_and(|old| old.name == earlier.node);
    has_changed_cluster(journal)
        && earlier.run != plan.run
        && match earlier.kind {
            Osds => is_about_old && plan.rebuilds_storage(),
            OldDisks => plan
                .successor()
                .zip(earlier.bmc.as_ref())
                .is_some_and(|(new, bmc)| new.bmc.same_system(bmc)),
            SshKey => is_about_old && plan.departure().is_deleted_by_run(),
            Dns => plan.new_name() == Some(&earlier.node) && !is_about_old,
            Hub | Inventory => false,
        }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Job;
    use crate::model_check::fixture::{Fixture, holder};
    use crate::model_check::setup::{Replacement, Setup};

    fn ended(setup: Setup, state: State) -> Journal {
        Journal {
            state,
            ..Journal::open(Fixture::new(setup).plan(), holder(), Default::default())
        }
    }

    fn kinds(journal: &Journal) -> Vec<FollowUpKind> {
        left_by(journal).iter().map(|item| item.kind).collect()
    }

    #[test]
    fn each_way_to_end_leaves_its_own_work() {
        let spare = Setup::DEAD_MASTER.onto(Replacement::Spare);
        for (setup, expected) in [
            (Setup::DEAD_MASTER, &[SshKey][..]),
            (Setup::DEAD_MASTER.new_board(), &[Inventory, SshKey]),
            (spare, &[Dns, Inventory, OldDisks, SshKey]),
            (Setup::SET_WORKER, &[]),
            (
                Setup::SET_WORKER.doing(Job::Remove),
                &[Dns, Inventory, OldDisks],
            ),
            (Setup::DEAD_MASTER.doing(Job::TakeOut), &[]),
            (Setup::REPAIR, &[]),
        ] {
            assert_eq!(
                kinds(&ended(setup, State::Succeeded)),
                expected,
                "{setup:?}"
            );
        }
        for state in [State::Aborted, State::Rebooted, State::Stopped] {
            assert_eq!(kinds(&ended(spare, state)), []);
        }
    }

    #[test]
    fn the_old_disks_are_settled_only_by_installing_that_server() {
        let onto_spare = ended(
            Setup::DEAD_MASTER.onto(Replacement::Spare),
            State::Succeeded,
        );
        let mut disks = left_by(&onto_spare).remove(2);
        disks.run = Default::default();
        assert!(settles(
            &ended(Setup::DEAD_MASTER, State::Succeeded),
            &disks
        ));
        assert!(
            !settles(&ended(Setup::DEAD_MASTER, State::Aborted), &disks)
                && !settles(&onto_spare, &disks)
        );
    }
}
