//! Fencing: stop Metal3 from powering the old server on, power it off, and see that it is off.

use std::time::Duration;

use super::guards::{FENCED, TARGET_DOWN};
use super::in_pool;
use crate::domain::bmc::guards::RIGHT_SERVER;
use crate::domain::hold::paused_hosts::paused;
use crate::domain::objects::kubernetes::OUT_OF_SERVICE;
use crate::domain::objects::metal3::stays_detached;
use crate::domain::objects::openshift::{is_metal3, is_needed_operator};
use crate::domain::pod::eviction::belongs_to_node;
use crate::domain::{drain, hold, pacemaker};
use crate::model::{
    Action, Change, Code, Decision, Fact, Fence, Hold, Host, HostState, Object, Pending, Power,
    RESUME, Situation, act, all_of, blocked, wait,
};

/// How long the power-off waits for Metal3 to let go of the host.
const DETACH_GRACE: Duration = Duration::from_secs(15);

/// Under Pacemaker the run sends no power request, and asks a person to power the server off.
fn power_off<T>(s: Situation) -> Result<T, Pending> {
    let old = s.old()?;
    match &old.fence {
        Fence::Bmc(server) if s.plan().is_in_pair() => {
            // The person would act on this BMC, so it is proved as for the run's own request.
            RIGHT_SERVER.check(s)?;
            Err(pacemaker::guards::still_on(&old.name, &server.bmc.authority()).into())
        }
        _ => act(Action::PowerOff),
    }
}
/// Powers the old server off whenever it is seen on, and gives the evidence that it is off.
pub fn keep_off(s: Situation) -> Decision {
    // A system that hangs while it shuts down stays in `PoweringOff`.
    if let (Fence::Bmc(_), Fact::Present(server)) = (&s.old()?.fence, &s.facts.server)
        && server.power != Power::Off
        && !s.old_server_runs_iso()?
    {
        if s.old()?.drain.is_some() && !s.journal.old_member_is_removed() {
            drain::steps::drain(s)?;
        }
        return power_off(s);
    }
    FENCED.check(s)
}

/// Keeps a retired server out of the cluster until the run ends. By now it may have been
/// unplugged, so a BMC that does not answer holds nothing up.
pub fn watch(s: Situation) -> Result<(), Pending> {
    if let Some(node) = s.returned_node()? {
        let name = &node.meta.name;
        let bmc = match &s.old()?.fence {
            Fence::Bmc(server) => format!(" through its BMC at {}", server.bmc.authority()),
            Fence::Attested { .. } | Fence::StopEtcd | Fence::Delegated => String::new(),
        };
        return blocked(
            Code::ObjectRecreated,
            format!(
                "The old server has been powered on again, and has registered Node {name}, which has no host or Machine."
            ),
            advice![
                format!("Power it off{bmc}, run `oc delete node {name}`, then run "),
                RESUME,
                "."
            ],
        );
    }
    let on = matches!(&s.facts.server, Fact::Present(server) if server.power == Power::On);
    if on && s.old_server_retired() && RIGHT_SERVER.check(s).is_ok() {
        return power_off(s);
    }
    Ok(())
}

/// The old host, if Metal3 could power it. It never powers an unmanaged one or Tinkerbell's
/// Hardware, and cannot detach one that it is deleting.
pub fn managed_host(s: Situation<'_>) -> Result<Option<&Host>, Pending> {
    Ok(s.old_host()?.filter(|host| {
        !matches!(host.state, HostState::Unmanaged | HostState::Hardware) && !host.meta.deleting
    }))
}

pub fn detach(host: &Host) -> Result<(), Pending> {
    // Cluster API pauses the hosts of a paused Cluster, which leaves this one detached.
    if host.detached && stays_detached(host) {
        return Ok(());
    }
    paused(host).map_or(Ok(()), Err)?;
    if !stays_detached(host) {
        return hold::steps::take(host, Change::Detached);
    }
    if host.state.can_detach() && !host.detached {
        return wait(format!(
            "waiting for Metal3 to detach the host; {}",
            host.condition()
        ));
    }
    Ok(())
}

/// Whether the old node has a Metal3 pod that fencing will move.
pub fn hosts_metal3(s: Situation) -> Result<bool, Pending> {
    Ok(s.facts
        .pods
        .all()?
        .iter()
        .any(|pod| is_needed_operator(pod) && !pod.held_by_finalizer() && is_metal3(pod)))
}

/// Keeps Metal3 from powering a fenced server on.
pub fn restrain_metal3(s: Situation) -> Result<(), Pending> {
    match s.plan().is_left_to_pool() {
        true => in_pool::hold_off(s),
        false => managed_host(s)?.map_or(Ok(()), detach),
    }
}

pub fn fence(s: Situation) -> Decision {
    if s.plan().is_left_to_pool() {
        in_pool::hold_off(s)?;
        return match in_pool::is_released(s)? {
            true => Ok(in_pool::RELEASED.into()),
            false => keep_off(s),
        };
    }
    let off = FENCED.check(s).is_ok();
    if !off {
        if s.old()?.drain.is_some() {
            drain::steps::drain(s)?;
        }
        s.old_host()?.and_then(paused).map_or(Ok(()), Err)?;
        TARGET_DOWN.check(s)?;
    }
    let host = managed_host(s)?;
    let stranded: Vec<_> = s
        .facts
        .pods
        .all()?
        .iter()
        .filter(|pod| is_needed_operator(pod) && !pod.held_by_finalizer())
        .collect();
    let metal3_stranded = hosts_metal3(s)?;
    if let Some(host) = host.filter(|_| !off && !metal3_stranded) {
        let asked = s.journal.held(&Hold::new(host.target(), Change::Detached));
        if asked.is_none_or(|asked| s.facts.now.since(asked.since) < DETACH_GRACE) {
            detach(host)?;
        }
    }
    let evidence = keep_off(s)?;
    if !stranded.is_empty() {
        return act(Action::ForceDelete(
            stranded.iter().map(|pod| pod.target()).collect(),
        ));
    }
    // The BMC is read after the host, so this `Off` was seen after the detach.
    host.map_or(Ok(()), detach)?;
    let detached = host
        .filter(|host| host.detached)
        .map(|_| "the host is detached".to_string());
    Ok(all_of(std::iter::once(evidence).chain(detached)))
}

/// Deletes the fenced node's pods. Disruption budgets do not apply, since these pods stopped with
/// their server.
pub fn release_pods(s: Situation) -> Decision {
    let Some(node) = s.old_node()? else {
        return Ok("the Node is gone".into());
    };
    if in_pool::is_released(s)? {
        return Ok(in_pool::RELEASED.into());
    }
    keep_off(s)?;
    if !node.taints.iter().any(|taint| taint.key == OUT_OF_SERVICE) {
        hold::steps::take(node, Change::OutOfService)?;
    }
    // A pod that has never run holds nothing, and may be put back as fast as it is deleted.
    let pods = s
        .facts
        .pods
        .all()?
        .iter()
        .filter(|pod| pod.running && !belongs_to_node(pod));
    let targets: Vec<_> = pods
        .filter(|pod| !pod.held_by_finalizer())
        .map(Object::target)
        .collect();
    if !targets.is_empty() {
        return act(Action::ForceDelete(targets));
    }
    match s.facts.attachments.all()? {
        [] => Ok("its pods are deleted and no volume is attached".into()),
        volumes => wait(format!(
            "waiting for volumes to detach: {}",
            all_of(volumes)
        )),
    }
}
