//! The part of a plan that an approval or a saved plan stands for.

use crate::model::{Code, Fence, Plan, Step};

/// Warnings that most dead nodes have, that come and go, and that warn of no loss.
pub const PASSING: [Code; 6] = [
    Code::KubeletCertificate,
    Code::OperatorUnwell,
    Code::BmcLog,
    Code::BmcReply,
    Code::CephWarning,
    Code::VirtualMachines,
];

/// What would be done, and what the approver was warned of. Which operators are unhealthy, and
/// how an error was worded, change by the minute around a dead node, and are left out.
pub fn approved_part(plan: &Plan) -> Plan {
    let mut plan = plan.clone();
    plan.unwell_operators.clear();
    // It changes nothing, and format 1 has it as a part of the step before.
    plan.steps.remove(Step::AwaitRollout);
    plan.warnings
        .retain(|w| !PASSING.contains(&w.code) && w.code != Code::DrainBlocked);
    // It is only a record, and lists virtual addresses that move.
    plan.old_mut()
        .into_iter()
        .for_each(|old| old.network = None);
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
