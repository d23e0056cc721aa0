//! What a plan says of the Ceph daemons on its node, and what Ceph has to be like for it.

use super::{guards, lost_osds};
use crate::domain::survey::assessment::{Assessment, Seen, Survey};
use crate::domain::survey::consent::loss;
use crate::model::{
    Batch, Ceph, CephPlan, Code, Fact, Finding, Job, Kind, LocalVolume, Need, NodeName, Old, Osd,
    Plan, PlannedOsd, Pod, Rebuild, Step, all_of, sentence,
};
use itertools::Itertools;

pub fn plan(
    cluster: &Ceph,
    (plan, old, hostname): (&Plan, &Old, &str),
    volumes: &[&LocalVolume],
    (survey, seen): (&Survey, &Seen),
) -> CephPlan {
    // A dead node's OSDs come back with it, and those whose disks go have to be purged.
    let disks_go = plan.departure().is_final() && !plan.keeps_disks();
    let mut idle = guards::idle(cluster, survey.facts.now);
    idle.retain(|id| {
        (plan.drains() && !disks_go) || cluster.osds_on(hostname).all(|osd| osd.id != *id)
    });
    let cluster = &guards::without(cluster, &idle);
    let planned = |osd: &Osd| {
        let own = || {
            volumes
                .iter()
                .filter(|volume| osd.volumes().contains(&volume.name))
        };
        let volume = volumes
            .iter()
            .find(|volume| Some(&volume.name) == osd.volume.as_ref());
        PlannedOsd {
            id: osd.id.clone(),
            claim: osd.claim.clone(),
            volume: volume.map(|volume| volume.target()),
            unlinkable: own()
                .any(|volume| volume.is_linked() && volume.link(&seen.multipath).is_none()),
            more_volumes: own()
                .filter(|volume| osd.more_volumes.contains(&volume.name))
                .map(|volume| volume.target())
                .collect(),
        }
    };
    let of_osd = |volume: &&&LocalVolume| {
        cluster
            .osds_on(hostname)
            .any(|osd| osd.volumes().contains(&volume.name))
    };
    let is_free = |volume: &&&LocalVolume| {
        volume.claim.is_none()
            && volumes
                .iter()
                .filter(of_osd)
                .any(|own| own.class == volume.class)
    };
    CephPlan {
        namespace: cluster.namespace.clone(),
        osds: cluster.osds_on(hostname).map(planned).collect(),
        free_volumes: volumes
            .iter()
            .filter(is_free)
            .map(|volume| volume.target())
            .collect(),
        osd_count: cluster.osds.len(),
        mon_count: cluster.wanted_mons,
        has_only_copies: !guards::only_copies(cluster, hostname).is_empty(),
        mon_address: cluster
            .mons_on(hostname)
            .find_map(|mon| mon.address.filter(|ip| old.addresses.contains(ip))),
        idle,
    }
}

/// What becomes of the node's daemons, in words.
pub fn describe(
    out: &mut Assessment,
    survey: &Survey,
    plan: &Plan,
    cluster: &Ceph,
    hostname: &str,
) {
    // An OSD whose disk went with an earlier server has no data to keep.
    let mut cluster = cluster.clone();
    cluster.osds.retain(|osd| !lost_osds::is_lost(survey, osd));
    if cluster.osds_on(hostname).count() + cluster.mons_on(hostname).count() == 0 {
        return;
    }
    const NOTHING: &str = "No action is needed.";
    const LOST: &str = "The OSDs do not come back, so Ceph stays degraded.";
    let osds = cluster.osds_on(hostname).map(|osd| match &osd.claim {
        Some(claim) => format!("OSD {} (claim {})", osd.id, claim.name),
        None => format!("OSD {}", osd.id),
    });
    let mons = cluster
        .mons_on(hostname)
        .map(|mon| format!("mon {}", mon.name));
    let (outcome, next) = match plan.job() {
        _ if cluster.osds_on(hostname).next().is_none() => {
            ("A mon is rebuilt from the others.", NOTHING)
        }
        Job::Maintain | Job::Drain | Job::TakeOut => (
            "The data stays on the disks. Ceph has one copy fewer until the node is back.",
            "Take no other storage node meanwhile.",
        ),
        _ if plan.keeps_disks() => (
            "The OSDs keep their data, and a mon is rebuilt from the others.",
            NOTHING,
        ),
        _ if plan.rebuilds_storage() => (
            "The OSDs are purged, which cannot be undone. Ceph copies their data from the other nodes to new OSDs.",
            "You have accepted this with --rebuild-storage.",
        ),
        _ if plan.successor().is_some() => {
            let finding = Finding::blocker(
                Code::OdfOsds,
                format!(
                    "{} holds {}. {LOST}",
                    plan.subject(),
                    all_of(osds.chain(mons))
                ),
                "Add --rebuild-storage to purge them and make new ones in this run. Or leave that for `replace-node rebuild-storage`.",
            );
            return out.add(
                finding.unless_waived(plan.waivers.no_rebuild_storage, "--no-rebuild-storage"),
            );
        }
        Job::Replace => (
            "The OSDs come back only if the pool installs the same server under the same name, and does not clean its disks.",
            "If it does not, purge them by hand: see docs/storage.md.",
        ),
        Job::Remove | Job::RebuildStorage | Job::RepairEtcd | Job::Add | Job::Recycle => {
            (LOST, "Afterwards, purge them by hand: see docs/storage.md.")
        }
    };
    out.warn(
        Code::OdfOsds,
        format!(
            "{} holds {}. {outcome}",
            plan.subject(),
            all_of(osds.chain(mons))
        ),
        next,
    );
}

fn check_live(out: &mut Assessment, survey: &Survey, plan: &Plan, cluster: &Ceph, hostname: &str) {
    let look = format!(
        "Look at `oc -n {} get cephcluster -o yaml`.",
        cluster.namespace
    );
    if let Err(why) = guards::spares(cluster, hostname, survey.facts.now, false) {
        out.block(
            Code::CephUnhealthy,
            format!("Ceph cannot spare {}: {why}.", plan.subject()),
            match lost_osds::findings(survey).pop() {
Some(owed) => owed.next.to_string(),
None if cluster.osds.iter().any(|osd| !osd.ready) => format!("Repair or purge the OSDs that are down, and wait until Ceph has recovered. {look}"),
None => format!("Wait until it has recovered. {look}"),
},
        );
    }
    let minor = all_of(
        cluster
            .codes
            .keys()
            .filter(|code| !guards::is_serious(code)),
    );
    if !minor.is_empty() {
        out.warn(Code::CephWarning, format!("Ceph warns of {minor}."), look);
    }
}

/// Ceph is expected to be degraded: the replacement is what repairs it.
fn check_dead(out: &mut Assessment, survey: &Survey, plan: &Plan, cluster: &Ceph, hostname: &str) {
    let name = plan.subject();
    if let Some(why) = guards::may_depend_on(cluster, hostname, survey.facts.now)
        && plan.old_server().is_some()
        && !out.seen.is_off
    {
        out.block(
Code::CephUnhealthy,
format!("The kubelet of {name} is silent, but its server is on, and Ceph may still depend on its daemons: without them, {why}."),
"Bring the other storage nodes back first. If you have checked that this server is dead, power it off at its BMC and run this again.",
);
    }
    if let Some(why) = guards::second_fault(cluster, hostname) {
        out.add(Finding::new(
plan.rebuilds_storage() && !plan.keeps_disks(),
Code::CephUnhealthy,
format!("Ceph has a second fault: {why}. The disks of {name} may hold the last copy of some data."),
"Keep those disks, and purge nothing. Repair the other OSDs first, or reinstall this same server.",
));
    } else if let Some(why) = guards::stale(cluster, survey.facts.now) {
        out.warn(Code::CephWarning, format!("{why}."), "No action is needed if Rook's operator was on the dead node: it moves once the server is off.");
    }
    check_mon_store(out, plan, cluster, hostname);
}

fn check_mon_store(out: &mut Assessment, plan: &Plan, cluster: &Ceph, hostname: &str) {
    // A pool installs or cleans the server that it releases.
    let overwrites = plan.successor().is_some_and(|new| new.same_server) || plan.group().is_some();
    if let Some(why) = guards::mon_store_at_risk(cluster, hostname).filter(|_| overwrites) {
        let (names, evidence) = (
            guards::mon_stores(cluster, hostname),
            format!("{}.", sentence(&why).trim_end_matches('.')),
        );
        out.add(loss(
            Code::DataLoss,
            names,
            evidence,
            "Bring the other mons back first.",
            &plan.waivers,
        ));
    }
}

pub fn check(out: &mut Assessment, survey: &Survey, plan: &Plan, cluster: &Ceph, hostname: &str) {
    let idle = plan.ceph().map_or(&[][..], |own| &own.idle);
    if !idle.is_empty() {
        out.warn(
            Code::CephWarning,
            format!(
                "OSD {} is down, and Ceph has all its data without it.",
                all_of(idle)
            ),
            "Repair or purge it when you can.",
        );
    }
    let check = if plan.drains() {
        check_live
    } else {
        check_dead
    };
    check(out, survey, plan, &guards::without(cluster, idle), hostname);
    out.findings
        .extend(guards::mon_address_kept(plan, &out.seen.new_addresses));
}

/// Says again what becomes of the OSDs, if an amendment has changed that.
pub fn amended(out: &mut Assessment, survey: &Survey, before: &Plan) -> Option<()> {
    let plan = out.plan.clone()?;
    let (storage, same_server) = (plan.storage()?, before.successor()?.same_server);
    if plan.keeps_disks() && !same_server {
        out.block(
            Code::AmendRefused,
            "The plan is for another server, and has no links for this one's volumes.",
            "Run `replace-node abort --forget`, and replace the node again.",
        );
    }
    let own = plan.ceph()?;
    let cluster = out
        .or_report(survey.facts.ceph.all())?
        .iter()
        .find(|cluster| cluster.namespace == own.namespace)?;
    let cluster = &guards::without(cluster, &own.idle);
    if before.keeps_disks() != plan.keeps_disks() {
        out.seen.is_off = true;
        describe(out, survey, &plan, cluster, &storage.hostname);
        check_dead(out, survey, &plan, cluster, &storage.hostname);
    } else if plan.waivers.accepts_any_loss() {
        check_mon_store(out, &plan, cluster, &storage.hostname);
    }
    out.findings
        .extend(guards::mon_address_kept(&plan, &out.seen.new_addresses));
    Some(())
}
/// Gives a replacement its rebuild, which `resume` may allow later.
pub fn add_rebuild(plan: &mut Plan) {
    let wanted = plan.waivers.rebuild_storage
        && plan.successor().is_some()
        && plan.ceph().is_some_and(|ceph| !ceph.osds.is_empty());
    if wanted && !plan.rebuilds_storage() {
        plan.steps
            .put_before(Step::RebuildStorage, Step::AwaitStorage);
    }
}

/// What `--rebuild-storage` needs, checked before anything is changed.
pub fn check_rebuild(out: &mut Assessment, rebuild: &Fact<Rebuild>) -> Option<()> {
    let plan = out.plan.clone()?;
    let (ceph, name, old) = (plan.ceph()?, plan.new_name()?, &plan.storage()?.hostname);
    let rebuild = out.or_report(rebuild.present("the rebuild's objects"))?;
    out.findings
        .extend(guards::unfit_to_purge(&Vec::from_iter(&ceph.osds), rebuild));
    if let Some(job) = &rebuild.job {
        out.block(
            Code::StorageUnfit,
            format!("An earlier {} is still there.", job.target),
            "Once it has ended, delete it.",
        );
    }
    if plan.successor().is_some_and(|new| new.same_server) && !plan.keeps_disks() {
        out.warn(
            Code::StorageUnfit,
            "Under a new name the server's OSD disks cannot be used again until they are wiped, which this tool never does.",
            "Keep the node's name, which keeps its OSDs too. Or wipe each with `ceph-bluestore-tool zap-device --dev DISK --yes-i-really-really-mean-it` when the run waits for free local volumes. `wipefs` leaves copies of the label, and Rook then skips the disk.",
        );
    }
    for selector in rebuild
        .selectors
        .iter()
        .filter(|selector| !plan.keeps_disks() && selector.names(old))
    {
        let target = &selector.target;
        if target.kind == Kind::LocalVolume {
            out.warn(
                Code::StorageUnfit,
                format!("{target} names its disks one by one, and is not changed."),
                format!("Give it {name} and its disks when the run waits for free local volumes."),
            );
        } else {
            out.needs
                .push(Need::new(&["get", "patch"], target.kind, &target.namespace));
        }
    }
    out.needs.extend([
        Need::new(&["create", "delete"], Kind::Job, &ceph.namespace),
        Need::new(&["get", "patch", "delete"], Kind::PersistentVolume, ""),
    ]);
    Some(())
}

/// Warns of the OSDs that are in no plan: those of no known CephCluster, and those whose volumes can move.
pub fn warn_of_unplanned(out: &mut Assessment, survey: &Survey, name: &NodeName, pods: &[Pod]) {
    let known = survey
        .facts
        .ceph
        .all()
        .unwrap_or_default()
        .iter()
        .flat_map(|ceph| &ceph.osds);
    let pinned: Vec<_> = known
        .filter(|osd| osd.node.is_some())
        .map(|osd| &osd.id)
        .collect();
    let osds: Vec<_> = pods
        .iter()
        .filter_map(|pod| pod.meta.labels.get("ceph-osd-id"))
        .filter(|id| !pinned.contains(id))
        .map(String::as_str)
        .collect();
    if !osds.is_empty() {
        out.warn(
            Code::OdfOsds,
            format!("{name} has ODF OSDs {}.", osds.join(", ")),
            format!(
                "If their disks do not come back, remove them one at a time: `oc process -n openshift-storage \
                 ocs-osd-removal -p FAILED_OSD_IDS={} | oc create -n openshift-storage -f -`",
                osds[0]
            ),
        );
    }
}

/// Refuses a batch that would take a second storage node while the first is still away.
pub fn check_batch(out: &mut Assessment, batch: &Batch) {
    let holders = Vec::from_iter(
        batch
            .nodes
            .iter()
            .filter(|item| item.has_ceph)
            .map(|item| &item.name),
    );
    if batch.each != Job::Replace && holders.len() > 1 {
        out.block(
            Code::CephUnhealthy,
            format!(
                "Ceph would stay degraded after the first of {}, and could not spare the next.",
                all_of(holders)
            ),
            "Take one of them at a time, and wait until Ceph is healthy.",
        );
    }
}

/// The Ceph cluster that has daemons on the node. A second one needs the operator's consent.
pub fn cluster_on<'a>(
    out: &mut Assessment,
    survey: &'a Survey,
    plan: &Plan,
    hostname: &str,
) -> Option<&'a Ceph> {
    let clusters = out.or_report(survey.facts.ceph.all()).unwrap_or_default();
    let mut holding = clusters
        .iter()
        .filter(|ceph| ceph.osds_on(hostname).count() + ceph.mons_on(hostname).count() > 0);
    let cluster = holding.next();
    for other in holding {
        out.add(loss(
            Code::StorageUnfit,
            vec![format!("ceph:{}", other.namespace)],
            format!("The node also holds daemons of a second Ceph cluster, in {}. The run neither checks nor waits for that one.", other.namespace),
            "Check by hand that it can spare the node, and afterwards that it has recovered.",
            &plan.waivers,
        ));
    }
    cluster
}
