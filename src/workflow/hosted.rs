//! The plan for replacing a worker of a hosted cluster on the Agent platform.

use super::inputs::Inputs;
use super::plan_parts;
use crate::domain::hub::hosted::steering_label;
use crate::domain::hub::records::is_on;
use crate::domain::node::metadata;
use crate::domain::survey::assessment::{Assessment, Survey};
use crate::model::{
    Agent, Choices, Code, Departure, Fact, Finding, HostedPlan, Hub, Installer, Need, NodePool,
    Object, Old, Plan, SpareAgent, Step, all_of, named, pool_slot,
};

pub fn applies(survey: &Survey) -> bool {
    match &survey.facts.hub {
        Fact::Present(hub) => hub.hosted.is_some(),
        Fact::Absent | Fact::Unknown(_) => false,
    }
}

fn listed(agents: &[&Agent]) -> String {
    all_of(
        agents
            .iter()
            .map(|agent| format!("{} ({})", agent.meta.name, agent.hostname)),
    )
}

/// The Agents of which the pool may take one. The old Machine deletes its Node by name, so none may have that name.
/// `with` is an Agent's name, its host name or its host's name.
fn spares<'a>(
    hub: &'a Hub,
    pool: &NodePool,
    (old, with): (&str, Option<&str>),
) -> Result<Vec<&'a Agent>, Finding> {
    let free = Vec::from_iter(
        hub.agents
            .iter()
            .filter(|agent| agent.is_spare && pool.selector.matches(&agent.meta.labels)),
    );
    let is_named = |agent: &&Agent| {
        agent.hostname != old
            && with.is_none_or(|with| {
                agent.meta.name == with
                    || agent.hostname == with
                    || named(&hub.hosts, with).is_some_and(|host| is_on(agent, host))
            })
    };
    let (chosen, others): (Vec<&Agent>, Vec<&Agent>) = free.iter().copied().partition(is_named);
    let (target, rival) = (
        pool.target(),
        others
            .iter()
            .find(|agent| steering_label(hub, pool, agent).is_none()),
    );
    match (with, rival) {
        _ if free.is_empty() || (with.is_none() && chosen.is_empty()) => Err(Finding::blocker(
            Code::SpareMissing,
            format!(
                "No Agent in {} is approved, connected, validated and unbound, and fits the selector of {target}.",
                hub.namespace
            ),
            "Add a server to the hub's host inventory, and wait until its Agent is available.",
        )),
        (Some(with), _) if chosen.is_empty() => Err(Finding::blocker(
            Code::HostMissing,
            format!("{with} is no Agent that {target} could take."),
            format!("Name one of these: {}.", listed(&free)),
        )),
        (_, Some(rival)) => Err(Finding::blocker(
            Code::OptionUnsupported,
            format!(
                "{target} could also take {}, and selects by no label that can be taken off that Agent.",
                listed(&[rival])
            ),
            "Leave out --with, so that the pool chooses.",
        )),
        _ => Ok(chosen),
    }
}

pub fn draft(inputs: &Inputs, out: &mut Assessment) -> Option<Plan> {
    let Inputs { request, chain, .. } = *inputs;
    let own = inputs.on_hub(out)?;
    let (hub, hosted) = (own.hub, own.hub.hosted.as_ref()?);
    if request.describes_server() || request.new.root.is_some() {
        out.block(Code::OptionUnsupported, "The NodePool installs an Agent as it is, so a BMC, NIC, disk, network, name or ISO cannot be given.", "Name an unbound Agent with --with.");
    }
    inputs.check_old_node(out);
    let machine = hosted
        .machines
        .iter()
        .find(|machine| machine.node.as_ref() == Some(&chain.name) && !machine.meta.deleting);
    let Some((machine, pool)) =
        machine.and_then(|machine| Some((machine, named(&hosted.pools, &machine.pool)?)))
    else {
        let evidence = format!(
            "No NodePool has a Machine for {}, or that Machine is being deleted already.",
            chain.name
        );
        out.block(
            Code::PoolMissing,
            evidence,
            "Look at the hosted cluster's Machines on the hub.",
        );
        return None;
    };
    let siblings = Vec::from_iter(
        hosted
            .machines
            .iter()
            .filter(|other| other.pool == machine.pool && other.meta.uid != machine.meta.uid),
    );
    if pool.is_paused {
        out.block(
            Code::PoolPaused,
            format!(
                "{} is paused, so it would make no new Machine.",
                pool.target()
            ),
            "Remove its spec.pausedUntil.",
        );
    }
    if let Some(waiting) = siblings
        .iter()
        .find(|other| other.agent.is_none() && !other.meta.deleting)
    {
        out.block(
            Code::ScaleDownAmbiguous,
            format!(
                "{} is waiting for an Agent, and would take the spare first.",
                waiting.target()
            ),
            "Wait until it has one.",
        );
    }
    if pool.auto_repair && !chain.alive() {
        let evidence = format!(
            "{} has autoRepair, which deletes the Machine of a node that has been down for 16 minutes. The run cannot pause that.",
            pool.target()
        );
        out.warn(
            Code::RemediationRunning,
            evidence,
            "Do not leave the run stopped before it has deleted the Machine.",
        );
    }
    let spares = out.or_report(spares(
        hub,
        pool,
        (
            own.name,
            request.new.with.as_ref().map(|with| with.as_str()),
        ),
    ));
    let on_hub = own.release(out);
    out.needs.push(Need::new(
        &["delete"],
        machine.kind(),
        &machine.meta.namespace,
    ));
    let (fence, login) = inputs.fence(out, None)?;
    inputs.check_fence(out, &fence);
    out.credentials.old = login;
    let plan = HostedPlan {
        pool: pool.target(),
        machine: machine.target(),
        siblings: siblings
            .iter()
            .map(|other| other.meta.uid.clone())
            .collect(),
        spares: spares?
            .iter()
            .map(|agent| SpareAgent {
                agent: agent.target(),
                hostname: agent.hostname.clone(),
            })
            .collect(),
        labels: metadata::labels(
            chain,
            request,
            "",
            &metadata::left_labels(chain, inputs.node.topology_keys.all().unwrap_or_default()),
        ),
        taints: metadata::taints(chain, request),
    };
    let mut steps = plan_parts::preparation(false);
    steps.then(Step::ProtectNode);
    steps.extend(plan_parts::fencing(chain));
    steps.extend([
        Step::KeepOff,
        Step::ReplaceMachine,
        Step::AwaitAgent,
        Step::Release,
    ]);
    let slot = pool_slot(&plan.pool);
    let choices = Choices {
        installer: Installer::NodePool(plan.into()),
        ..Choices::of(Departure::Deleted(Old {
            hub: Some(on_hub),
            ..inputs.old(fence)
        }))
    };
    out.or_report(inputs.plan(slot, choices, steps, Vec::new()))
}
