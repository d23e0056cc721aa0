//! What a later command may add to an open run, short of another server.

use crate::domain::bmc::sources;
use crate::domain::storage::stateful;
use crate::domain::survey::assessment::Assessment;
use crate::model::{
    Code, Credentials, Fact, Finding, Journal, Network, New, NewServer, Node, NodeName, OldServer,
    Plan, Request, Time, pinned,
};

/// Whether `--with` names a server that is not the plan's. The name alone does not show that,
/// since `--new-name` can give any server any name.
fn is_other_host(request: &Request, new: &New) -> bool {
    let is_name_only = request.new.bmc_address.is_some() || !sources::names_replacement(request);
    let Some(with) = request.new.with.as_ref().filter(|_| !is_name_only) else {
        return false;
    };
    // The plan's address may be a correction of its row's.
    let row = sources::row(request, with.as_str());
    new.host != *with && row.is_none_or(|row| !row.bmc.same_system(&new.bmc))
}

/// Whether `request` asks for another server, disk or name than `plan` has.
fn differs(request: &Request, plan: &Plan) -> bool {
    plan.successor().is_some_and(|new| {
        let name = request.new.name.as_ref().map(NodeName::as_str).or(request
            .new
            .with
            .as_ref()
            .map(|with| with.as_str()));
        name.is_some_and(|name| name != new.name.as_str())
            || is_other_host(request, new)
            || (request.new.any_spare && new.spare.is_none())
            || (request.new.iso.source.is_some() && new.iso.is_none())
            || request
                .new
                .bmc_address
                .as_ref()
                .is_some_and(|given| !given.same_system(&new.bmc))
            || request.new.boot_mac.is_some_and(|mac| mac != new.boot_mac)
            || request
                .new
                .root
                .as_ref()
                .is_some_and(|root| !new.has_root(root))
    })
}

/// Whether someone else's run does the replacement that was asked for at `asked`.
pub fn answers(run: &Journal, request: &Request, asked: Time) -> bool {
    let plan = &run.plan;
    plan.replaces()
        && plan.parent.is_none()
        && plan.old().is_some_and(|old| old.name == request.node)
        && !differs(request, plan)
        && !run.state.is_called_off()
        && (!run.state.over() || run.last_entry() >= asked)
}

/// What `request` adds to the open run, if anything. The run's plan stands.
pub fn supplied(request: &Request, plan: &Plan) -> Result<Option<Request>, Finding> {
    if differs(request, plan) {
        return Err(Finding::blocker(
            Code::RunInProgress,
            format!(
                "Run {} is open, with another server, disk or name than these flags give.",
                plan.run
            ),
            "Continue its plan with `replace-node resume`, or change it with `replace-node resume --amend`.",
        ));
    }
    let unstated = plan
        .successor()
        .is_some_and(|new| new.network == Network::Unstated);
    let by_bmc = plan.old_server().is_some();
    let drain = plan
        .old()
        .and_then(|old| old.drain.as_ref())
        .or(plan.batch().map(|batch| &batch.drain));
    // A script that repeats its command has not seen what the run stopped for.
    let mut waivers = request.waivers.clone();
    if waivers.accepts_any_loss() {
        waivers
            .accept_data_loss
            .clone_from(&plan.waivers.accept_data_loss);
    }
    let supplied = Request {
        drain: request.drain.clone(),
        waivers,
        new: NewServer {
            dhcp: request.new.dhcp && (unstated || plan.batch().is_some()),
            network_data: request.new.network_data.clone().filter(|_| unstated),
            // The command may be repeated on another machine.
            iso: request.new.iso.clone(),
            ..NewServer::default()
        },
        old: OldServer {
            assume_off: request.old.assume_off && (by_bmc || plan.batch().is_some()),
            ..OldServer::default()
        },
        ..Request::default()
    };
    let amends = supplied.new.dhcp
        || supplied.new.iso.source.is_some()
        || supplied.waivers != plan.waivers
        || supplied.new.network_data.is_some()
        || supplied.old.assume_off
        || drain.is_some_and(|drain| *drain != request.drain);
    Ok(amends.then_some(supplied))
}

/// Refuses `--node-is-dead` for a node that is Ready.
pub fn not_dead(request: &Request, plan: &Plan, nodes: &Fact<Vec<Node>>) -> Option<Finding> {
    let old = plan.old().filter(|_| request.old.is_dead)?;
    match nodes.all() {
        Ok(nodes) => pinned(nodes, &old.node).filter(|node| node.ready).map(|_| {
            let evidence = format!("--node-is-dead was given, but {} is Ready.", old.name);
            Finding::blocker(
                Code::AmendRefused,
                evidence,
                "Run `replace-node resume`, which drains it.",
            )
        }),
        Err(unknown) => Some(unknown.into()),
    }
}

/// A run that installs no server by itself can only be allowed more.
pub fn of_pool(
    request: &Request,
    plan: &Plan,
    staged: &Credentials,
    nodes: &Fact<Vec<Node>>,
) -> Assessment {
    let mut out = Assessment {
        plan: Some(relaxed(plan, request)),
        credentials: staged.clone(),
        ..Assessment::default()
    };
    if request.describes_server() || request.new.with.is_some() {
        let evidence = "This run installs no server by itself, so it has none to correct.";
        out.block(
            Code::AmendRefused,
            evidence,
            "In a batch, name the node whose run you mean.",
        );
    }
    out.findings.extend(not_dead(request, plan, nodes));
    out
}

/// `plan` with what a later command allows: more of a drain, DHCP, accepted risks, a node that
/// has died, or servers taken to be off.
pub fn relaxed(plan: &Plan, request: &Request) -> Plan {
    let mut plan = plan.clone();
    if let Some(batch) = plan.batch_mut() {
        batch.drain.absorb(&request.drain);
        batch.dhcp |= request.new.dhcp;
        batch.assume_off |= request.old.assume_off;
        batch.waivers.absorb(&request.waivers);
    }
    plan.waivers.absorb(&request.waivers);
    stateful::add_rebuild(&mut plan);
    let dead = request.old.is_dead && !plan.departure().only_drains();
    if let Some(old) = plan.old_mut().filter(|_| dead) {
        old.drain = None;
    }
    if let Some(options) = plan.old_mut().and_then(|old| old.drain.as_mut()) {
        options.absorb(&request.drain);
    }
    if let Some(new) = plan
        .successor_mut()
        .filter(|new| request.new.dhcp && new.network == Network::Unstated)
    {
        new.network = Network::Dhcp;
    }
    plan
}

/// A later `--accept-data-loss` accepts what the run stopped for, and what its own check has `shown`.
pub fn limit_losses(plan: &mut Plan, run: &Journal, shown: &[Finding]) {
    let listed = || shown.iter().chain(&run.finding);
    plan.waivers.limit_losses(&run.plan.waivers, listed());
    if let Some((batch, earlier)) = plan.batch_mut().zip(run.plan.batch()) {
        batch.waivers.limit_losses(&earlier.waivers, listed());
    }
}
