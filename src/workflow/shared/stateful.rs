//! What any workflow adds for a node that holds Ceph's daemons, local volumes or virtual machines.

use super::survey::{Assessment, Survey};
use super::{ceph, virtual_machines};
use crate::model::{Code, Finding, Job, LocalVolume, Need, NodeStorage, Plan, Step, all_of};
use crate::platform::MACHINE_CONFIG_NAMESPACE;
use crate::platform::storage::HOSTNAME;
use crate::safety::storage::data_loss;

/// Plans the links of a node that is reinstalled over its own disks.
fn relink(
    out: &mut Assessment,
    survey: &Survey,
    plan: &mut Plan,
    storage: &mut NodeStorage,
    volumes: &[&LocalVolume],
) {
    storage.links = volumes.iter().filter_map(|volume| volume.link()).collect();
    let unknown = volumes
        .iter()
        .filter(|volume| volume.claim.is_some() && volume.is_linked() && volume.link().is_none());
    let unknown = all_of(unknown.map(|volume| volume.describe()));
    if !unknown.is_empty() && plan.keeps_disks() {
        let evidence = format!(
            "These volumes are known only by a kernel name, so their links cannot be made again: {unknown}."
        );
        let next = "Annotate each with storage.openshift.com/device-id, its disk's name under /dev/disk/by-id.";
        let of_osd = storage
            .ceph
            .iter()
            .flat_map(|ceph| &ceph.osds)
            .any(|osd| osd.unlinkable);
        out.add(if of_osd {
            data_loss(evidence, next, plan.waivers)
        } else {
            Finding::warning(Code::LocalVolumes, evidence, next)
        });
    }
    if let Some(finish) = plan.steps.iter().position(|step| *step == Step::Finish)
        && !storage.links.is_empty()
    {
        plan.steps.insert(finish, Step::Relink);
        out.needs.push(Need::stream(
            "exec",
            MACHINE_CONFIG_NAMESPACE,
            survey.profile.identity.version,
        ));
    }
}

fn add(out: &mut Assessment, survey: &Survey, plan: &mut Plan) -> Option<()> {
    let old = plan.old().filter(|_| plan.job() != Job::RepairEtcd)?;
    let hostname = old
        .node_labels
        .get(HOSTNAME)
        .cloned()
        .unwrap_or(old.name.to_string());
    let all = survey.facts.volumes.all().unwrap_or_default().iter();
    let volumes: Vec<_> = all
        .filter(|volume| volume.is_on(&old.name, &old.node_labels))
        .collect();
    let clusters = out.keep(survey.facts.ceph.all()).unwrap_or_default();
    let mut holding = clusters
        .iter()
        .filter(|ceph| ceph.osds_on(&hostname).count() + ceph.mons_on(&hostname).count() > 0);
    let cluster = holding.next();
    for other in holding {
        out.warn(Code::StorageUnfit, format!("The node also holds daemons of the Ceph cluster in {}, which is neither checked nor restored.", other.namespace), "Check that one by hand, before and after.");
    }
    let mut storage = NodeStorage {
        ceph: cluster.map(|cluster| ceph::plan(cluster, &hostname, &volumes)),
        links: Vec::new(),
        has_virtual_machines: virtual_machines::list(out, survey, plan),
        hostname: hostname.clone(),
    };
    // Also under a new name, which an amendment may take back.
    if plan.successor().is_some_and(|new| new.same_server) {
        relink(out, survey, plan, &mut storage, &volumes);
    }
    plan.old_mut()?.storage = Some(storage).filter(|storage| {
        storage.ceph.is_some() || !storage.links.is_empty() || storage.has_virtual_machines
    });
    let cluster = cluster?;
    plan.steps
        .extend(matches!(plan.job(), Job::Replace | Job::Maintain).then_some(Step::AwaitStorage));
    ceph::add_rebuild(plan);
    ceph::describe(out, plan, cluster, &hostname);
    ceph::check(out, survey, plan, cluster, &hostname);
    Some(())
}

pub fn complete(out: &mut Assessment, survey: &Survey) {
    if let Some(mut plan) = out.plan.take() {
        add(out, survey, &mut plan);
        plan.warnings = out.warnings();
        out.plan = Some(plan);
    }
}
