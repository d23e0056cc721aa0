//! The part of a plan that an approval or a saved plan stands for.

use super::order;
use crate::model::{Code, Fence, Plan, Redeploy, Step, Steps};

/// Warnings that most dead nodes have, that come and go, and that warn of no loss.
pub const PASSING: [Code; 6] = [
    Code::KubeletCertificate,
    Code::OperatorUnwell,
    Code::BmcLog,
    Code::BmcReply,
    Code::CephWarning,
    Code::VirtualMachines,
];

/// An approval covers what is done, in whichever order is best on the day. An order that stops the
/// API has a warning of its own. Stored approvals fix the form that is given here.
fn without_order(plan: &mut Plan) {
    let relies_on_gate = plan.relies_on_gate();
    let same_work = |step| match step {
        Step::AwaitRollout | Step::ForceRedeployment => None,
        Step::DeleteSecrets => Some(Step::Redeploy),
        step => Some(step),
    };
    plan.steps = order::in_sequence(&Steps::chain(plan.steps.iter().filter_map(same_work)));
    let is_back = plan.replaces() && plan.old().is_some_and(|old| old.taken_out.is_some());
    if let Some(etcd) = plan.etcd_mut() {
        etcd.quorum_override |= relies_on_gate && etcd.survivors.len() < 3;
        if is_back && etcd.remove.is_empty() {
            etcd.redeploy = Redeploy::IfNeeded;
        }
    }
    // Both follow from the servers, which the plan names.
    if let Some(new) = plan.successor_mut() {
        (new.inspects_again, new.comparison) = (false, None);
    }
}

/// What would be done, and what the approver was warned of. Which operators are unhealthy, and
/// how an error was worded, change by the minute around a dead node, and are left out.
pub fn approved_part(plan: &Plan) -> Plan {
    let mut plan = plan.clone();
    plan.unwell_operators.clear();
    without_order(&mut plan);
    plan.warnings
        .retain(|w| !PASSING.contains(&w.code) && w.code != Code::DrainBlocked);
    // It is only a record, and lists virtual addresses that move.
    plan.old_mut()
        .into_iter()
        .for_each(|old| (old.network, old.down_since) = (None, None));
    if let Some(old) = plan.old_mut() {
        // Virtual machines come and go, as pods do. The warnings say what becomes of the data.
        for storage in &mut old.storage.iter_mut() {
            (
                storage.has_virtual_machines,
                storage.data,
                storage.drivers,
                storage.multipath,
            ) = Default::default();
        }
        old.storage.take_if(|storage| storage.is_empty());
    }
    for warning in &mut plan.warnings {
        warning.next = Default::default();
        if !matches!(
            warning.code,
            Code::LocalVolumes | Code::OdfOsds | Code::DataLoss | Code::NameSelected
        ) {
            warning.evidence.clear();
        }
    }
    if let Some(Fence::Attested { why, .. }) = plan.old_mut().map(|old| &mut old.fence) {
        why.clear();
    }
    plan
}
