//! OSDs that an earlier replacement left without their disks, and that nobody has purged yet.

use super::guards;
use crate::domain::survey::assessment::Survey;
use crate::model::{Code, Facts, Finding, Journal, Osd, PlannedOsd, Situation, all_of};

/// The OSDs that `run` lost, and that are still there and down. Their claims' UIDs identify them.
pub fn osds<'a>(run: &'a Journal, facts: &'a Facts) -> Vec<&'a PlannedOsd> {
    let clusters = facts.ceph.all().unwrap_or_default();
    let is_left = |planned: &&PlannedOsd| {
        clusters
            .iter()
            .any(|cluster| guards::current(cluster, planned).is_some_and(|osd| !osd.ready))
    };
    // Before that, the old server may still come back with its disks.
    let is_installed = run.plan.successor().is_some() && run.new_server_is_installed();
    guards::lost(Situation::new(run, facts))
        .into_iter()
        .filter(|osd| is_installed && is_left(osd))
        .collect()
}

pub fn is_lost(survey: &Survey, osd: &Osd) -> bool {
    let mut lost = survey
        .unrebuilt
        .iter()
        .flat_map(|run| osds(run, &survey.facts));
    lost.any(|planned| planned.claim == osd.claim)
}

pub fn findings(survey: &Survey) -> Vec<Finding> {
    let finding = |run: &Journal| {
        let ids = all_of(osds(run, &survey.facts).iter().map(|osd| &osd.id));
        Some(Finding::warning(
            Code::OdfOsds,
            format!(
                "Ceph is degraded: OSD {ids} lost its disk when run {} replaced {}, and does not come back.",
                run.plan.run,
                run.plan.subject()
            ),
            format!(
                "Run `replace-node rebuild-storage {}`.",
                run.plan.new_name()?
            ),
        ))
    };
    survey.unrebuilt.iter().filter_map(finding).collect()
}

/// Whether any OSD is down, so that the finished runs are worth reading.
pub fn may_exist(facts: &Facts) -> bool {
    let clusters = facts.ceph.all().unwrap_or_default();
    clusters
        .iter()
        .flat_map(|ceph| &ceph.osds)
        .any(|osd| !osd.ready)
}
