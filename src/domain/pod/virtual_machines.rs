//! What becomes of the KubeVirt machines on the node.

use crate::domain::survey::assessment::{Assessment, Survey};
use crate::model::{Code, Finding, OnEviction, Plan, VirtualMachine, all_of};

/// Lists them by what the plan does to each, and says whether there are any.
pub fn list(out: &mut Assessment, survey: &Survey, plan: &Plan) -> bool {
    const RESTART: &str = "Each starts on another node only if its run strategy says so.";
    let (node, all) = (
        plan.subject(),
        out.or_report(survey.facts.virtual_machines.all())
            .unwrap_or_default(),
    );
    let own: Vec<_> = all.iter().filter(|machine| machine.node == node).collect();
    let others = survey
        .facts
        .nodes
        .all()
        .unwrap_or_default()
        .iter()
        .filter(|other| other.meta.name != node);
    let has_place =
        |machine: &VirtualMachine| others.clone().any(|other| machine.placement.allows(other));
    let outcome = |machine: &VirtualMachine| match machine.on_eviction {
        _ if !plan.drains() && plan.releases_pods() => {
            (false, "are freed once the server is off", RESTART)
        }
        _ if !plan.drains() => (
            false,
            "stay down with the node",
            if plan.cluster.version.is_openshift() {
                "`replace-node take-out` would free them."
            } else {
                "Replacing the node would free them."
            },
        ),
        OnEviction::Migrates if has_place(machine) => (
            false,
            "will migrate",
            "The drain waits until another node has room for each.",
        ),
        OnEviction::Migrates => (
            true,
            "have to migrate, and no other node may run them",
            "Stop them, or make a node schedulable that fits their node selector, affinity and tolerations.",
        ),
        OnEviction::External => (
            false,
            "are left to the controller that made them, which usually deletes them",
            "The drain waits for that controller. If they are the nodes of a guest cluster, check that it can spare them.",
        ),
        OnEviction::ShutsDown => (false, "will be shut down", RESTART),
        OnEviction::Blocks => (
            true,
            "have to migrate and cannot, so the drain would never end",
            "Stop them, or change their evictionStrategy.",
        ),
    };
    for machine in &own {
        let shared @ (blocks, words, next) = outcome(machine);
        let alike = own.iter().filter(|other| outcome(other) == shared);
        let evidence = format!(
            "These virtual machines on {node} {words}: {}.",
            all_of(alike.map(|other| other.name()))
        );
        let stops = plan.drains()
            && matches!(
                machine.on_eviction,
                OnEviction::ShutsDown | OnEviction::External
            );
        let code = if stops {
            Code::VirtualMachineShutdown
        } else {
            Code::VirtualMachines
        };
        out.add(Finding::new(blocks, code, evidence, next));
    }
    !own.is_empty()
}
