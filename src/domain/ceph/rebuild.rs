//! Plans the purge that an earlier replacement has left for later.

use super::{guards, lost_osds};
use crate::domain::survey::assessment::{Assessment, Survey};
use crate::model::{Code, Journal, NodeName, NodeStorage, Situation, all_of};

/// The run that has installed the node `name`, and left an OSD to purge.
pub fn run_to_rebuild<'a>(
    out: &mut Assessment,
    survey: &'a Survey,
    name: &NodeName,
) -> Option<&'a Journal> {
    out.or_report(survey.facts.ceph.all())?;
    let Some(run) = survey
        .unrebuilt
        .iter()
        .find(|run| run.plan.new_name() == Some(name))
    else {
        let next = lost_osds::findings(survey).pop().map(|other| other.next);
        out.block(
            Code::StorageUnfit,
            format!("No run on record has installed {name} and left an OSD to purge."),
            next.unwrap_or("To purge an OSD by hand, see docs/storage.md.".into()),
        );
        return None;
    };
    Some(run)
}

/// The storage of that run's old node, with only the OSDs that are still to be purged.
pub fn plan_rebuild(
    out: &mut Assessment,
    survey: &Survey,
    run: &Journal,
    name: &NodeName,
) -> Option<NodeStorage> {
    let facts = &survey.facts;
    let clusters = out.or_report(facts.ceph.all())?;
    let mut storage = run.plan.storage()?.clone();
    let own = storage.ceph.as_mut()?;
    own.osds = lost_osds::osds(run, facts).into_iter().cloned().collect();
    own.free_volumes = guards::stale_volumes(Situation::new(run, facts))
        .cloned()
        .collect();
    let cluster = clusters
        .iter()
        .find(|cluster| cluster.namespace == own.namespace)?;
    if let Some(why) = guards::second_fault(&guards::without(cluster, &own.idle), &storage.hostname)
    {
        out.block(
            Code::CephUnhealthy,
            format!("Ceph has a second fault: {why}."),
            "Repair that first, and keep the old server's disks until then.",
        );
    }
    out.warn(
        Code::OdfOsds,
        format!(
            "OSD {} lost its disk in run {}. It is purged, which cannot be undone. Ceph copies its data from the other nodes to a new OSD on {name}.",
            all_of(own.osds.iter().map(|osd| &osd.id)),
            run.plan.run
        ),
        "No action is needed.",
    );
    Some(storage)
}
