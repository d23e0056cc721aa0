//! What a later command changes in the fencing of an open run on Cluster API.

use super::delegate::{fence, has_server_to_fence, may_pause_health_checks};
use crate::domain::bmc::servers::Probes;
use crate::domain::survey::assessment::Assessment;
use crate::domain::survey::chain::Chain;
use crate::model::{
    BmcAddress, Code, Credentials, Facts, Finding, Journal, Plan, Request, Scope, Step, pinned,
};
use crate::workflow::one_node::NodeJob;
use crate::workflow::repeat;
use crate::workflow::snapshot::Snapshot;

/// Whether `request` says something new about the old server of `plan`.
pub fn is_asked_for(request: &Request, plan: &Plan) -> bool {
    let has_bmc = plan.fences() || plan.old_server().is_some();
    plan.scope()
        .and_then(Scope::cluster_api_namespace)
        .is_some()
        && ((has_bmc && (request.gives_access() || request.old.assume_off))
            || (request.old.is_dead && plan.is_left_to_pool()))
}

/// `given`, with what the run knows of its BMC. The staged login goes only to the BMC that it was staged for.
pub fn request(given: &Request, plan: &Plan, staged: &Credentials) -> Request {
    let mut request = Request {
        node: plan.old().map(|old| old.name.clone()).unwrap_or_default(),
        ..given.clone()
    };
    let is_meant = |bmc: &BmcAddress| {
        given
            .old
            .bmc_address
            .as_ref()
            .is_none_or(|own| own.endpoint() == bmc.endpoint())
    };
    if let Some(server) = plan.old_server().filter(|server| is_meant(&server.bmc)) {
        request.old.bmc_address.get_or_insert(server.bmc.clone());
        request.bmc.trust.get_or_insert(server.trust.clone());
        if given.bmc.login.is_none() && given.inventory.is_empty() {
            request.old.login = request.old.login.or(staged.old.clone());
        }
    }
    request.waivers.absorb(&plan.waivers);
    request
}

/// The run's own objects, as they stand.
pub fn chain<'a>(journal: &Journal, facts: &'a Facts) -> Result<Chain<'a>, Finding> {
    let (plan, old) = (&journal.plan, journal.plan.old());
    Ok(Chain {
        name: old.map(|old| old.name.clone()).unwrap_or_default(),
        role: plan.role,
        node: pinned(facts.nodes.all()?, old.and_then(|old| old.node.as_ref())),
        machine: pinned(
            facts.machines.all()?,
            old.and_then(|old| old.machine.as_ref()),
        ),
        host: pinned(facts.hosts.all()?, old.and_then(|old| old.host.as_ref())),
        members: Vec::new(),
        addresses: Vec::new(),
        taken_out: None,
    })
}

/// Whether the run still has a use for the old server's BMC.
pub fn has_bmc(plan: &Plan, chain: &Chain, scope: &Scope) -> bool {
    let is_released = chain.machine.is_none_or(|machine| machine.meta.deleting);
    !plan.is_left_to_pool()
        || (!is_released && (plan.fences() || has_server_to_fence(chain, scope)))
}

/// A node that has died in mid-run is fenced like one that was dead from the start.
fn add_steps(plan: &mut Plan, pauses: bool) {
    let last = if plan.replaces() {
        Step::Recreate
    } else {
        Step::Retire
    };
    for step in [Step::Pause, Step::Fence, Step::ReleasePods] {
        if !plan.steps.contains(step) && (pauses || step != Step::Pause) {
            plan.steps.put_before(step, last);
        }
    }
}

pub fn assess(
    own: NodeJob,
    (journal, staged): (&Journal, &Credentials),
    chain: &Chain,
    snapshot: &Snapshot,
) -> Assessment {
    let mut rest = own.request.clone();
    rest.old.bmc_address = None;
    let mut out = repeat::of_pool(&rest, &journal.plan, staged, &own.survey.facts.nodes);
    let (Some(mut plan), Some(scope)) = (out.plan.take(), own.delegated_to) else {
        return out;
    };
    out.findings.extend(snapshot.unreadable.clone());
    let request = &*own.request_with(snapshot.stored_row.as_ref());
    let inputs = snapshot.inputs(request, own.survey, chain);
    let fence = if !plan.is_left_to_pool() {
        if request.old.assume_off {
            out.block(
                Code::AmendRefused,
                "Maintenance needs the BMC, so --assume-off does not apply.",
                "Repair the BMC, or end the run with `replace-node abort --forget`.",
            );
        }
        let proved = inputs.fence_by(
            &mut out,
            Probes {
                old: inputs.old_bmc,
                new: None,
                may_be_attested: false,
            },
        );
        proved.map(|(fence, login)| {
            out.credentials.old = login;
            fence
        })
    } else if !has_bmc(&plan, chain, scope) {
        // The BMC is not asked again, but a run whose Secret is lost needs some login to go on.
        out.credentials.old = request.old.login.clone().or(out.credentials.old);
        None
    } else {
        add_steps(&mut plan, may_pause_health_checks(chain));
        fence(&mut out, &inputs, snapshot.stored_row.as_ref())
    };
    if let Some((old, fence)) = plan.old_mut().zip(fence) {
        old.fence = fence;
    }
    Assessment {
        plan: Some(plan),
        ..out
    }
}
