//! When the new server is booted. Another server is inspected before anything of the old node is
//! deleted, so that a run whose spare fails can still be aborted.

use crate::domain::objects::openshift::is_metal3;
use crate::model::Step::*;
use crate::model::{Plan, Pod, Step, Steps, Version};
use std::net::IpAddr;

/// Before this release Metal3 leaves the server of a deleted host running, so an abort could not
/// take the old address away from it.
const POWERS_OFF_DELETED_HOST: Version = Version(4, 14);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Boots {
    AtOnce,
    /// It may get the old server's address, or Metal3 cannot work until the old server is off.
    AfterFence,
    AfterDeletion,
}

/// Why another server cannot be booted before the old node is deleted, if it cannot.
pub fn why_late(plan: &Plan) -> Option<String> {
    let (old, new) = plan.old().zip(plan.successor())?;
    if new.hub.is_some()
        || new.same_server
        || plan.inspects_first()
        || old.node.as_ref().or(old.host.as_ref()).is_none()
    {
        return None;
    }
    Some(
        match old
            .host
            .as_ref()
            .filter(|host| host.name == new.host.as_str())
        {
            Some(host) => format!("its host needs the name of the old host, {}", host.name),
            None if plan.cluster.version < POWERS_OFF_DELETED_HOST => format!(
                "it may get the old address, and on OpenShift {} an abort could not power it off",
                plan.cluster.version
            ),
            None => "the run was planned that way".into(),
        },
    )
}

/// Whether Metal3 runs on a node that is dead.
pub fn metal3_is_stranded(is_alive: bool, pods: &[Pod]) -> bool {
    !is_alive && pods.iter().any(is_metal3)
}

/// The earliest time for the plan's new server, which is to have `addresses`.
pub fn earliest(plan: &Plan, addresses: &[IpAddr], is_stranded: bool) -> Boots {
    let Some((old, new)) = plan.old().zip(plan.successor()) else {
        return Boots::AfterDeletion;
    };
    // A name that is kept mostly comes with its DHCP reservation.
    let may_share = new.name == old.name || addresses.iter().any(|own| old.addresses.contains(own));
    // The run boots an ISO by itself, so nothing of the old node has to be gone first.
    if new.iso.is_some() {
        return if new.same_server || may_share {
            Boots::AfterFence
        } else {
            Boots::AtOnce
        };
    }
    let is_gone = old.node.is_none() && old.host.is_none();
    if new.same_server
        || is_gone
        || old
            .host
            .as_ref()
            .is_some_and(|host| host.name == new.host.as_str())
    {
        return Boots::AfterDeletion;
    }
    match (may_share, is_stranded) {
        (true, _) if plan.cluster.version < POWERS_OFF_DELETED_HOST => Boots::AfterDeletion,
        (true, _) | (_, true) => Boots::AfterFence,
        (false, false) => Boots::AtOnce,
    }
}

pub fn planned(plan: &Plan) -> Boots {
    match (plan.inspects_first(), plan.boots_after_fence()) {
        (false, _) => Boots::AfterDeletion,
        (true, true) => Boots::AfterFence,
        (true, false) => Boots::AtOnce,
    }
}

/// The same steps, one after another, with the inspection just before the installation.
pub fn in_sequence(steps: &Steps) -> Steps {
    let is_inspection = |step: &Step| matches!(step, CreateHost | BootIso);
    let mut all = Steps::chain(steps.iter().filter(|step| !is_inspection(step)));
    if let Some(inspection) = steps.iter().find(is_inspection) {
        all.put_before(
            inspection,
            if steps.contains(UpdateFencing) {
                UpdateFencing
            } else {
                Install
            },
        );
    }
    all
}

/// Moves the inspection, and with it the installation, as far forward as `boots` allows.
pub fn arrange(plan: &mut Plan, boots: Boots) {
    let adds_first = plan.adds_member_first();
    let may_overlap = plan.set().is_none() && plan.new_name() != plan.old().map(|old| &old.name);
    let (inspection, same_server) = (
        plan.inspection(),
        plan.successor().is_some_and(|new| new.same_server),
    );
    plan.steps = in_sequence(&plan.steps);
    let steps = &mut plan.steps;
    let first =
        |steps: &Steps, wanted: &[_]| wanted.iter().copied().find(|step| steps.contains(*step));
    let after = match boots {
        // The old server stays off until its pods have gone.
        Boots::AfterFence if same_server => first(steps, &[ReleasePods]).unwrap_or(Fence),
        Boots::AfterFence if !adds_first => Fence,
        Boots::AtOnce => first(steps, &[Reboot, BeforeHook]).unwrap_or(Stage),
        Boots::AfterFence | Boots::AfterDeletion => return,
    };
    steps.remove(inspection);
    // A live node keeps its pods until its successor is known to work. A dead node's pods are listed
    // first, so that they never wait for it.
    let keeps_pods = boots == Boots::AtOnce && steps.contains(Drain);
    let behind = first(steps, &[ReleasePods])
        .filter(|_| !keeps_pods)
        .unwrap_or(after);
    steps.branch(inspection, after, behind);
    let waiting = [
        keeps_pods.then_some(Drain),
        first(steps, &[RemoveMember, DeleteOld]),
        Some(UpdateFencing),
        Some(Install),
    ];
    for step in waiting.into_iter().flatten() {
        steps.require(step, inspection);
    }
    // Under a name of its own, the new node need not wait for the old one's objects to go.
    if may_overlap && !adds_first && boots == Boots::AtOnce {
        steps.start_beside(Install, DeleteOld);
        steps.require(LinkHost, DeleteOld);
        steps.require(ApproveCsrs, DeleteOld);
    }
}
