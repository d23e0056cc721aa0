//! The plan for hardware work that needs no reinstall. Nothing is deleted, and the run stays open
//! while the server is off.

use super::inputs::Inputs;
use super::{delegate, plan_parts};
use crate::domain::bmc::servers::Probes;
use crate::domain::etcd::membership;
use crate::domain::hold::remediators::{borrowed_pause, machine_deleted};
use crate::domain::host::host_fields;
use crate::domain::ledger::claims::run_in_progress;
use crate::domain::node::{leftovers, preflight};
use crate::domain::pod::eviction::platform_losses;
use crate::domain::pool::guards;
use crate::domain::survey::assessment::Assessment;
use crate::model::{
    Choices, Code, Departure, Finding, Journal, Membership, Plan, Scope, Step, wanted,
};

pub fn draft(inputs: &Inputs, out: &mut Assessment) -> Option<Plan> {
    let Inputs { survey, chain, .. } = *inputs;
    leftovers::not_taken_out(out, chain, survey.facts.now)?;
    let unwell_operators = preflight::cluster(out, chain, survey);
    let membership = match chain.role.runs_etcd() {
        true => membership::stopped(out, chain, survey).map(Membership::Operator),
        false => Some(Membership::Untouched),
    };
    let plan = shut_down(inputs, membership, out)?;
    Some(Plan {
        unwell_operators,
        ..plan
    })
}

/// The same on Cluster API. A rollout would delete the Machine while its server is open.
pub fn in_pool(inputs: &Inputs, scope: &Scope, out: &mut Assessment) -> Option<Plan> {
    let (machine, pool) = out.or_report(delegate::pool_of(inputs.chain, &inputs.survey.facts))?;
    out.findings
        .extend(guards::obstacle(pool).or(guards::upgrading(pool)));
    delegate::needs_for_power(out, inputs);
    let membership = match pool.control_plane {
        true => delegate::control_plane(out, inputs, (machine, pool)),
        false => Some(Membership::Untouched),
    };
    let mut plan = shut_down(inputs, membership, out)?;
    let old = plan.old_mut()?;
    (old.machine, old.scope) = (
        Some(machine.meta.target(scope.machine_kind())),
        Some(scope.clone()),
    );
    Some(plan)
}

/// `membership` is `None` if etcd cannot do without the node.
fn shut_down(
    inputs: &Inputs,
    membership: Option<Membership>,
    out: &mut Assessment,
) -> Option<Plan> {
    let Inputs {
        request,
        survey,
        chain,
        ..
    } = *inputs;
    let (name, master, alive) = (&chain.name, chain.role.runs_etcd(), chain.alive());
    if chain.node.is_none() {
        out.block(
            Code::TargetDown,
            format!("There is no Node {name} to come back."),
            format!("Install it again with `replace-node {name}`."),
        );
    } else if !alive {
        out.warn(
            Code::TargetDown,
            format!("{name} is not Ready, so it is powered off with no drain. Its pods and volumes stay on it."),
            match survey.profile.identity.version.is_openshift() {
                true => format!("To free them, use `replace-node take-out {name}` instead."),
                false => format!("To free them, replace the node with `replace-node {name}` instead."),
            },
        );
    }
    out.findings.extend(
        chain
            .machine
            .and_then(|machine| machine_deleted(name, Some(machine))),
    );
    let pods = out.or_report(inputs.node.pods.all()).unwrap_or_default();
    preflight::target(out, (chain, survey), pods, request);
    // That it is Ready is expected here.
    out.findings
        .retain(|finding| finding.code != Code::TargetHealthy);
    out.findings
        .extend(platform_losses(pods).into_iter().filter(|_| alive));
    if let Some(expires) = inputs.node.certificate_expires {
        out.warn(
            Code::KubeletCertificate,
            format!("The kubelet's certificate on {name} expires at {expires}."),
            "No action is needed. If the server is off until then, `maintain --done` approves a new one.",
        );
    }
    host_fields::releasable(out, chain, inputs.old_secrets);

    let probes = Probes {
        old: inputs.old_bmc,
        new: None,
        may_be_attested: false,
    };
    let (fence, login) = inputs.fence_by(out, probes)?;
    host_fields::power_off(out, chain, &fence, &request.waivers);
    out.credentials.old = login;

    let old = inputs.old(fence);
    let borrowed = borrowed_pause(
        &old.machine_labels,
        &survey.run_id(name.as_str()),
        &survey.facts,
    );
    let borrowed = out.or_report(borrowed).flatten();
    out.findings.extend(borrowed);
    let membership = membership?;
    if let Membership::Operator(etcd) | Membership::Kubeadm(etcd) = &membership {
        membership::warn_of_redundancy(out, chain, etcd, true);
    }
    let choices = Choices {
        membership,
        ..Choices::of(Departure::ShutDown(old))
    };
    use Step::*;
    let mut steps = plan_parts::preparation(false);
    steps.extend(wanted([
        (alive, Drain),
        (
            alive && master && choices.membership != Membership::External,
            MoveLeader,
        ),
    ]));
    steps.extend([ShutDown, Maintenance, PowerOn, Restore]);
    // A worker's pool keeps its size, so its slot stays free.
    let slot = plan_parts::slot(chain, None);
    out.or_report(inputs.plan(slot, choices, steps, Vec::new()))
}

/// `maintain --done` applies only to a server that its run has shut down.
pub fn may_end_maintenance(open: &Journal) -> Result<(), Finding> {
    match open.server_is_shut_down() {
        true => Ok(()),
        false => Err(run_in_progress(open)),
    }
}
