//! What becomes of the KubeVirt machines on the node.

use super::survey::{Assessment, Survey};
use crate::model::{Code, Finding, OnEviction, Plan, Step, all_of};

/// Lists them by what the plan does to each, and says whether there are any.
pub fn list(out: &mut Assessment, survey: &Survey, plan: &Plan) -> bool {
    const RESTART: &str = "Each starts on another node only if its run strategy says so.";
    let (node, all) = (
        plan.subject(),
        out.keep(survey.facts.virtual_machines.all())
            .unwrap_or_default(),
    );
    let own: Vec<_> = all.iter().filter(|machine| machine.node == node).collect();
    let outcome = |on_eviction| match on_eviction {
        _ if !plan.drains() && plan.steps.contains(&Step::ReleasePods) => {
            (false, "are freed once the server is off", RESTART)
        }
        _ if !plan.drains() => (
            false,
            "stay down with the node",
            "`replace-node take-out` would free them.",
        ),
        OnEviction::Migrates => (false, "will migrate", "No action is needed."),
        OnEviction::ShutsDown => (false, "will be shut down", RESTART),
        OnEviction::Blocks => (
            true,
            "have to migrate and cannot, so the drain would never end",
            "Stop them, or change their evictionStrategy.",
        ),
    };
    for machine in &own {
        let shared @ (blocks, words, next) = outcome(machine.on_eviction);
        let alike = own
            .iter()
            .filter(|other| outcome(other.on_eviction) == shared);
        let evidence = format!(
            "These virtual machines on {node} {words}: {}.",
            all_of(alike.map(|other| other.name()))
        );
        let stops = plan.drains() && machine.on_eviction == OnEviction::ShutsDown;
        let code = if stops {
            Code::VirtualMachineShutdown
        } else {
            Code::VirtualMachines
        };
        out.add(Finding::new(blocks, code, evidence, next));
    }
    !own.is_empty()
}
