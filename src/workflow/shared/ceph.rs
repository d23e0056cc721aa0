//! What a plan says of the Ceph daemons on its node, and what Ceph has to be like for it.

use super::survey::{Assessment, Survey, run_in_progress};
use crate::model::{
    Ceph, CephPlan, Code, Fact, Finding, Job, Kind, LocalVolume, Need, Osd, Plan, PlannedOsd,
    Rebuild, Step, all_of,
};
use crate::safety::ceph;
use crate::safety::storage::data_loss;

pub fn plan(cluster: &Ceph, hostname: &str, volumes: &[&LocalVolume]) -> CephPlan {
    let planned = |osd: &Osd| {
        let volume = volumes
            .iter()
            .find(|volume| Some(&volume.name) == osd.volume.as_ref());
        PlannedOsd {
            id: osd.id.clone(),
            claim: osd.claim.clone(),
            volume: volume.map(|volume| volume.target()),
            unlinkable: volume.is_some_and(|volume| volume.is_linked() && volume.link().is_none()),
        }
    };
    CephPlan {
        namespace: cluster.namespace.clone(),
        osds: cluster.osds_on(hostname).map(planned).collect(),
        osd_count: cluster.osds.len(),
        mon_count: cluster.wanted_mons,
    }
}

/// What becomes of the node's daemons, in words.
pub fn describe(out: &mut Assessment, plan: &Plan, cluster: &Ceph, hostname: &str) {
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
        _ if plan.steps.contains(&Step::RebuildStorage) => (
            "The OSDs are purged, which cannot be undone. Ceph copies their data from the other nodes to new OSDs.",
            "You have accepted this with --rebuild-storage.",
        ),
        _ if plan.successor().is_some() => (
            LOST,
            "Add --rebuild-storage to purge them and make new ones. Without it, the run ends with the commands to do that by hand.",
        ),
        _ => (
            LOST,
            "Afterwards, purge them by hand: see docs/guides/storage.md.",
        ),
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
    if let Err(why) = ceph::spares(cluster, hostname, survey.facts.now) {
        out.block(
            Code::CephUnhealthy,
            format!("Ceph cannot spare {}: {why}.", plan.subject()),
            format!("Wait until it has recovered. {look}"),
        );
    }
    let others = survey
        .open_runs
        .iter()
        .filter(|run| !run.state.over() && run.plan.ceph().is_some());
    others.for_each(|run| out.add(run_in_progress(run)));
    let minor = all_of(cluster.codes.keys().filter(|code| !ceph::is_serious(code)));
    if !minor.is_empty() {
        out.warn(Code::CephUnhealthy, format!("Ceph warns of {minor}."), look);
    }
}

/// Ceph is expected to be degraded: the replacement is what repairs it.
fn check_dead(out: &mut Assessment, survey: &Survey, plan: &Plan, cluster: &Ceph, hostname: &str) {
    let name = plan.subject();
    if let Some(why) = ceph::second_fault(cluster, hostname) {
        out.add(Finding::new(
            plan.steps.contains(&Step::RebuildStorage) && !plan.keeps_disks(),
            Code::CephUnhealthy,
            format!("Ceph has a second failure domain down: {why}. The disks of {name} may hold the last copy of some data."),
            "Keep those disks, and purge nothing. Repair the other OSDs first, or reinstall this same server.",
        ));
    } else if let Some(why) = ceph::stale(cluster, survey.facts.now) {
        out.warn(Code::CephUnhealthy, format!("{why}."), "No action is needed if Rook's operator was on the dead node: it moves once the server is off.");
    }
    let wipes_store = plan.successor().is_some_and(|new| new.same_server)
        && cluster.mons_on(hostname).next().is_some();
    if let Some(why) = ceph::no_quorum_without(cluster, hostname).filter(|_| wipes_store) {
        let evidence = format!(
            "The root disk of {name} holds a mon's store, and the other mons cannot rebuild it: {why}."
        );
        out.add(data_loss(
            evidence,
            "Bring the other mons back first.",
            plan.waivers,
        ));
    }
}

pub fn check(out: &mut Assessment, survey: &Survey, plan: &Plan, cluster: &Ceph, hostname: &str) {
    let check = if plan.drains() {
        check_live
    } else {
        check_dead
    };
    check(out, survey, plan, cluster, hostname);
}

/// Gives a replacement its rebuild, which `resume` may allow later.
pub fn add_rebuild(plan: &mut Plan) {
    let wanted = plan.waivers.rebuild_storage
        && plan.successor().is_some()
        && plan.ceph().is_some_and(|ceph| !ceph.osds.is_empty());
    if let Some(last) = plan
        .steps
        .iter()
        .position(|step| *step == Step::AwaitStorage)
        && wanted
        && !plan.steps.contains(&Step::RebuildStorage)
    {
        plan.steps.insert(last, Step::RebuildStorage);
    }
}

/// What `--rebuild-storage` needs, checked before anything is changed.
pub fn check_rebuild(out: &mut Assessment, rebuild: &Fact<Rebuild>) -> Option<()> {
    let plan = out.plan.clone()?;
    let (ceph, new, old) = (plan.ceph()?, plan.successor()?, &plan.storage()?.hostname);
    let rebuild = out.keep(rebuild.present("the rebuild's objects"))?;
    out.findings
        .extend(ceph::unfit_to_purge(&Vec::from_iter(&ceph.osds), rebuild));
    if let Some(job) = &rebuild.job {
        out.block(
            Code::StorageUnfit,
            format!("An earlier {} is still there.", job.target),
            "Once it has ended, delete it.",
        );
    }
    if new.same_server && !plan.keeps_disks() {
        out.warn(
            Code::StorageUnfit,
            "Under a new name the server's OSD disks cannot be used again until they are wiped, which this tool never does.",
            "Keep the node's name, which keeps its OSDs too. Or wipe them with `wipefs -a` when the run waits for free local volumes.",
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
                format!(
                    "Give it {} and its disks when the run waits for free local volumes.",
                    new.name
                ),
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
