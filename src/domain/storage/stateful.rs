//! What any workflow adds for a node that holds data, Ceph's daemons or virtual machines.

use super::checks;
use crate::domain::ceph;
use crate::domain::objects::MACHINE_CONFIG_NAMESPACE;
use crate::domain::objects::kubernetes::HOSTNAME;
use crate::domain::pod::virtual_machines;
use crate::domain::survey::assessment::{Assessment, Survey};
use crate::domain::survey::gitops;
use crate::model::{Code, LocalVolume, Need, NodeStorage, Plan, Step, Waivers, all_of};

// Other subjects ask storage, and need not know which product keeps the data.
pub use crate::domain::ceph::checks::{
    add_rebuild, amended, check_batch, check_rebuild, warn_of_unplanned,
};
pub use crate::domain::ceph::lost_osds::findings as left_to_rebuild;
pub use crate::domain::ceph::rebuild::{plan_rebuild, run_to_rebuild};

/// Plans the links of a node that is reinstalled over its own disks.
fn relink(
    out: &mut Assessment,
    survey: &Survey,
    plan: &mut Plan,
    storage: &mut NodeStorage,
    volumes: &[&LocalVolume],
) {
    let multipath = &out.seen.multipath;
    storage.links = volumes
        .iter()
        .filter_map(|volume| volume.link(multipath))
        .collect();
    let raced = volumes
        .iter()
        .filter(|volume| volume.by_local_volume && volume.link(multipath).is_some());
    let raced = all_of(raced.map(|volume| &volume.name));
    if !raced.is_empty() && plan.keeps_disks() {
        out.warn(
            Code::LocalVolumes,
            format!("A LocalVolume made {raced}. It may offer the same disks again as new volumes, before the run has linked them."),
            "Do not pause the run once the new node has joined. The run stops if it finds a second link to a disk.",
        );
    }
    if !storage.links.is_empty() {
        plan.steps.put_before(Step::Relink, Step::Finish);
        out.needs.push(Need::stream(
            "exec",
            MACHINE_CONFIG_NAMESPACE,
            survey.profile.identity.version,
        ));
    }
}

fn add(out: &mut Assessment, survey: &Survey, plan: &mut Plan) -> Option<()> {
    let old = plan.old().filter(|_| plan.departure().stops_pods())?;
    let hostname = old
        .node_labels
        .get(HOSTNAME)
        .cloned()
        .unwrap_or(old.name.to_string());
    let all = survey.facts.volumes.all().unwrap_or_default().iter();
    let volumes: Vec<_> = all
        .filter(|volume| volume.is_on(&old.name, &old.node_labels))
        .collect();
    let cluster = ceph::checks::cluster_on(out, survey, plan, &hostname);
    let (data, drivers) = checks::account(out, survey, plan).unwrap_or_default();
    let mut storage = NodeStorage {
        ceph: cluster.map(|cluster| {
            ceph::checks::plan(
                cluster,
                (plan, old, &hostname),
                &volumes,
                (survey, &out.seen),
            )
        }),
        links: Vec::new(),
        has_virtual_machines: virtual_machines::list(out, survey, plan),
        hostname: hostname.clone(),
        data,
        drivers,
        multipath: out.seen.multipath.clone(),
    };
    // Also under a new name, which an amendment may take back.
    if plan.successor().is_some_and(|new| new.same_server) {
        relink(out, survey, plan, &mut storage, &volumes);
    }
    plan.old_mut()?.storage = Some(storage).filter(|storage| !storage.is_empty());
    let cluster = cluster?;
    // In a recovery Ceph may need the next dead master, and etcd needs it in any case.
    let waits =
        (plan.replaces() || plan.departure().comes_back_as_it_was()) && !out.seen.is_recovery;
    plan.steps.extend(waits.then_some(Step::AwaitStorage));
    ceph::checks::add_rebuild(plan);
    ceph::checks::describe(out, survey, plan, cluster, &hostname);
    ceph::checks::check(out, survey, plan, cluster, &hostname);
    Some(())
}

/// Adds the checks that need a whole plan, and fixes which losses the plan accepts.
pub fn complete(out: &mut Assessment, survey: &Survey) {
    if let Some(mut plan) = out.plan.take() {
        add(out, survey, &mut plan);
        gitops::check(out, &survey.facts, &plan);
        plan.waivers
            .limit_losses(&Waivers::default(), &out.findings);
        plan.waivers.no_rebuild_storage &= plan.ceph().is_some();
        plan.warnings = out.warnings();
        out.plan = Some(plan);
    }
}
