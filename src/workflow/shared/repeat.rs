//! The original command, given again while its run is open.

use crate::model::{Code, Fence, Finding, Network, NodeName, Plan, Request};

/// What `request` adds to the open run, if anything. The run's plan stands.
pub fn supplied(request: &Request, plan: &Plan) -> Result<Option<Request>, Finding> {
    let differs = plan.successor().is_some_and(|new| {
        let name = request
            .new_name
            .as_ref()
            .map(NodeName::as_str)
            .or(request.with.as_ref().map(|with| with.as_str()));
        name.is_some_and(|name| name != new.name.as_str())
            || request
                .bmc_address
                .as_ref()
                .is_some_and(|given| given.endpoint() != new.bmc.endpoint())
            || request.boot_mac.is_some_and(|mac| mac != new.boot_mac)
            || request
                .root
                .as_ref()
                .is_some_and(|root| !new.has_root(root))
    });
    if differs {
        return Err(Finding::blocker(
            Code::RunInProgress,
            format!(
                "Run {} is open, with another server, disk or name than these flags give.",
                plan.run
            ),
            "Go on with its plan by `replace-node resume`, or change it by `replace-node resume --amend`.",
        ));
    }
    let unstated = plan
        .successor()
        .is_some_and(|new| new.network == Network::Unstated);
    let by_bmc = plan
        .old()
        .is_some_and(|old| matches!(old.fence, Fence::Redfish(_)));
    let drain = plan
        .old()
        .and_then(|old| old.drain.as_ref())
        .or(plan.batch().map(|batch| &batch.drain));
    let supplied = Request {
        dhcp: request.dhcp && (unstated || plan.batch().is_some()),
        network_data: request.network_data.clone().filter(|_| unstated),
        assume_off: request.assume_off && (by_bmc || plan.batch().is_some()),
        drain: request.drain.clone(),
        waivers: request.waivers,
        ..Request::default()
    };
    let amends = supplied.dhcp
        || supplied.waivers != plan.waivers
        || supplied.network_data.is_some()
        || supplied.assume_off
        || drain.is_some_and(|drain| *drain != request.drain);
    Ok(amends.then_some(supplied))
}
