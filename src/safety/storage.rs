//! Data that taking a node out, or installing it again, would destroy although its disks are healthy.

use super::drain;
use crate::model::{
    Code, Decision, Finding, Job, Labels, LocalVolume, NodeName, Situation, Step, Waivers, all_of,
};

/// Every one, however many: this is the list that the operator accepts.
pub fn listed<'a>(volumes: impl IntoIterator<Item = &'a LocalVolume>) -> String {
    all_of(volumes.into_iter().map(LocalVolume::describe))
}

pub fn data_loss(evidence: String, next: &str, waivers: Waivers) -> Finding {
    Finding::blocker(Code::DataLoss, evidence, next)
        .unless_waived(waivers.accept_data_loss, "--accept-data-loss")
}

/// TopoLVM's finalizer deletes a Node's claims along with it, whatever their reclaim policy.
pub fn lvms_claims(
    node: &NodeName,
    labels: &Labels,
    volumes: &[LocalVolume],
    waivers: Waivers,
) -> Option<Finding> {
    let doomed = listed(
        volumes
            .iter()
            .filter(|v| v.lvms && v.claim.is_some() && v.is_on(node, labels)),
    );
    (!doomed.is_empty()).then(|| {
        let evidence = format!("Deleting Node {node} makes LVMS delete these claims, even if the disks are healthy: {doomed}.");
        data_loss(evidence, "Copy out what you need first.", waivers)
    })
}

/// Whether [`claims_kept`] is about to be asked. A cluster has many volumes, so they are read
/// only when the drain has ended and just before the Node goes.
pub fn needs_volumes(s: Situation) -> bool {
    applies(s)
        && match s.journal.step() {
            Step::Drain => drain::leaving(s).is_ok_and(|pods| pods.is_empty()),
            Step::DeleteOld => matches!(s.old_host(), Ok(None)),
            Step::Retire | Step::Recreate => {
                matches!(s.old_machine(), Ok(Some(machine)) if !machine.meta.deleting)
            }
            _ => false,
        }
}

fn applies(s: Situation) -> bool {
    !matches!(s.plan().job(), Job::Drain | Job::Maintain)
        && !s.plan().waivers.accept_data_loss
        && !matches!(s.old_node(), Ok(None))
}

/// Stops for claims that have come since the plan was made.
pub fn claims_kept(s: Situation) -> Decision {
    if applies(s) {
        let old = s.old()?;
        lvms_claims(
            &old.name,
            &old.node_labels,
            s.facts.volumes.all()?,
            Waivers::default(),
        )
        .map_or(Ok(()), Err)?;
    }
    Ok(String::new())
}
