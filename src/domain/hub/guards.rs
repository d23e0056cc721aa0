//! The guard that deleting the old node's objects on the hub sets nothing else in motion.

use crate::domain::objects::metal3::DETACHED;
use crate::model::{
    ABORT, Agent, Check, Code, Decision, Finding, Guard, Host, HostState, HubHost, New, Object,
    RESUME, Situation, blocked, pinned, wait,
};

pub const SKIP_CLEANUP: &str = "agent.agent-install.openshift.io/skip-spoke-cleanup";
pub const REMOVAL: &str = "bmac.agent-install.openshift.io/remove-agent-and-node-on-delete";
pub const MANAGEMENT: &str = "bmac.agent-install.openshift.io/allow-provisioned-host-management";

pub const HUB_SAFE: Check = Check(Guard::HubSafe, hub_safe);

pub fn is_protected(agent: &Agent) -> bool {
    agent.meta.annotation(SKIP_CLEANUP) == Some("true")
}

/// The finding for a host of `hosts` that stands for the server of `new`.
pub fn taken<'a>(mut hosts: impl Iterator<Item = &'a Host>, new: &New) -> Option<Finding> {
    let meta = &hosts
        .find(|host| {
            host.boot_mac == Some(new.boot_mac)
                || host.bmc().is_some_and(|bmc| bmc.same_system(&new.bmc))
        })?
        .meta;
    Some(Finding::blocker(
        Code::HostInUse,
        format!(
            "The hub's host {}/{} is the server at {}.",
            meta.namespace,
            meta.name,
            new.bmc.authority()
        ),
        "Use another server, or take this one off the hub first.",
    ))
}

/// What would let the hub power the server of `own` on, even if the run leaves the hub alone.
pub fn powers_on(own: &HubHost) -> Option<Finding> {
    let mut kept = own.clone();
    kept.host.meta.annotations.remove(REMOVAL);
    hazard(&kept)
}

/// What would let the hub act on the server of `own` by itself.
pub fn hazard(own: &HubHost) -> Option<Finding> {
    let (host, meta) = (&own.host, own.meta());
    let (why, change) = match [REMOVAL, MANAGEMENT].map(|key| meta.annotation(key).is_some()) {
        [true, _] => (
            format!(
                "has the annotation {REMOVAL}, so its deletion would boot the server and erase every disk"
            ),
            format!("{REMOVAL}-"),
        ),
        [_, true] => (
            format!("has the annotation {MANAGEMENT}, so the hub would power the server on again"),
            format!("{MANAGEMENT}-"),
        ),
        _ if host.online
            && !host.detach_asked
            && !meta.deleting
            && host.state != HostState::Unmanaged =>
        {
            (
                "is not detached, so the hub would power the server on again".into(),
                format!("{DETACHED}=assisted-service-controller"),
            )
        }
        _ => return None,
    };
    let (namespace, name) = (&meta.namespace, &meta.name);
    Some(Finding::blocker(
        Code::HubUnsafe,
        format!("The hub's host {namespace}/{name} {why}."),
        format!(
            "Change that, in Git if it comes from there: `oc --kubeconfig HUB_KUBECONFIG -n {namespace} annotate bmh {name} {change}`."
        ),
    ))
}

fn hub_safe(s: Situation) -> Decision {
    let (hub, plan) = (s.hub()?, s.hub_plan()?);
    pinned(&hub.hosts, &plan.host)
        .and_then(hazard)
        .map_or(Ok(()), Err)?;
    if let Some(agent) = plan
        .agents
        .iter()
        .filter_map(|own| pinned(&hub.agents, own))
        .find(|agent| !is_protected(agent))
    {
        return wait(format!(
            "{} lacks the annotation {SKIP_CLEANUP}",
            agent.target()
        ));
    }
    if let Some((hosted, now)) = s.plan().hosted().zip(hub.hosted.as_ref())
        && pinned(&now.machines, &hosted.machine).is_some_and(|machine| !machine.meta.deleting)
        && !hosted
            .spares
            .iter()
            .any(|spare| pinned(&hub.agents, &spare.agent).is_some_and(|agent| agent.is_spare))
    {
        return blocked(
            Code::HostInUse,
            "No Agent that the plan has chosen is still unbound, connected and validated.",
            advice![
                "Once one is, run ",
                RESUME,
                ". To choose another, run ",
                ABORT,
                " and start again."
            ],
        );
    }
    Ok("the hub will delete nothing in the cluster, and leaves the old server alone".into())
}
