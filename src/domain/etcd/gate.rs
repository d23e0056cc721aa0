//! The etcd operator's quorum gate. With under three healthy members it makes no revision, unless
//! some node is behind. A new Node is behind, and is installed first. So a replacement that leaves
//! the gate shut restarts no member until there are three voters again.

use std::net::IpAddr;
use std::time::Duration;

use crate::domain::survey::assessment::{Assessment, Survey};
use crate::domain::survey::chain::Chain;
use crate::domain::survey::members::may_serve;
use crate::model::{
    Awaited, Code, Decision, EtcdOperator, EtcdPlan, Pending, Situation, Version, wait,
};

/// From this release the gate goes by members' health that is up to a minute old.
const CACHES_HEALTH: Version = Version(4, 16);
const HEALTH_EXPIRES: Duration = Duration::from_secs(70);
/// On this release alone, a shut gate keeps the certificates of a deleted Node.
const KEEPS_CERTIFICATES: Version = Version(4, 17);
/// From this release a Node of a known name gets no new certificates during a rollout.
const SIGNS_BY_NAME: Version = Version(4, 18);

/// Why a replacement that leaves two voters cannot rely on the gate.
fn why_open(
    chain: &Chain,
    survey: &Survey,
    operator: &EtcdOperator,
    may_move: bool,
) -> Option<String> {
    let is_down = !chain
        .members
        .iter()
        .any(|member| may_serve(member, &survey.facts))
        && !chain.alive();
    if operator.overridden() {
        Some("the quorum override is set already".into())
    } else if is_down && operator.rollout.is_behind_on(&chain.name) {
        Some(format!(
            "etcd revision {} is waiting for {}",
            operator.rollout.latest, chain.name
        ))
    } else if may_move && survey.profile.identity.version == KEEPS_CERTIFICATES {
        Some(format!(
            "OpenShift {KEEPS_CERTIFICATES} needs a rollout before an old name gets another address"
        ))
    } else {
        None
    }
}

/// Drops the override from a replacement's plan where the gate will do, and else announces the
/// outages. `may_move` says that the old name may come back at another address.
pub fn plan(
    out: &mut Assessment,
    (chain, survey): (&Chain, &Survey),
    etcd: &mut EtcdPlan,
    may_move: bool,
) {
    // After a quorum restore the one member has to restart in any case.
    let (Ok(Some(operator)), true, 2) = (
        survey.facts.etcd_operator.known(),
        etcd.quorum_override,
        etcd.survivors.len(),
    ) else {
        return;
    };
    match why_open(chain, survey, operator, may_move) {
        None => etcd.quorum_override = false,
        Some(why) => out.warn(
            Code::EtcdOutage,
            format!("Both remaining etcd members will restart before the new one votes, because {why}. The API stops for about a minute at each restart."),
            "No action is needed. The run waits for the API, and goes on.",
        ),
    }
}

/// Waits until the removal of the old member would start no rollout on two voters.
pub fn await_shut(s: Situation) -> Result<(), Pending> {
    let plan = s.plan();
    if !plan.relies_on_gate() || s.etcd()?.voters().count() > 3 {
        return Ok(());
    }
    let operator = s.etcd_operator()?;
    // A rollout that has stalled on the fenced node since the plan was made keeps the gate open.
    if operator.overridden() || operator.rollout.is_behind_on(&s.old()?.name) {
        return Ok(());
    }
    if operator.rollout.is_under_way() {
        return wait(format!(
            "waiting for etcd revision {} to reach every node",
            operator.rollout.latest
        ));
    }
    // A report from before the run cannot be about a member that was healthy then.
    let is_shut = operator
        .gate_shut
        .is_some_and(|since| !plan.drains() || since >= s.journal.started);
    if is_shut
        || plan.cluster.version < CACHES_HEALTH
        || s.waited_for(Awaited::ShutGate)? > HEALTH_EXPIRES
    {
        return Ok(());
    }
    wait(
        "waiting for the etcd operator to see that the member is down, so that it restarts no other; this takes up to 70 s",
    )
}

/// Whether a Node of the old name has to wait for the operator to forget the old one.
pub fn name_is_reused(s: Situation) -> bool {
    s.plan().etcd().is_some()
        && s.plan()
            .old()
            .zip(s.plan().new_name())
            .is_some_and(|(old, new)| old.name == *new)
}

/// Rollouts know nodes by name, so a new Node would inherit the old one's revision.
pub fn old_entry_gone(s: Situation) -> Result<(), Pending> {
    let old = &s.old()?.name;
    let mut rollouts = s
        .facts
        .rollouts
        .all()?
        .iter()
        .chain([&s.etcd_operator()?.rollout]);
    match rollouts.find(|rollout| rollout.entry(old).is_some()) {
        Some(stale) => wait(format!(
            "the {} operator still lists {old}",
            stale.component
        )),
        None => Ok(()),
    }
}

/// The operator drops a deleted Node's certificates only while no rollout is running.
pub fn old_certificates_gone(s: Situation) -> Result<(), Pending> {
    let old = &s.old()?.name;
    match s
        .facts
        .revision_inputs
        .present("etcd's configuration")?
        .certified
        .contains(old)
    {
        true => wait(format!(
            "waiting for the etcd operator to drop the certificates of {old}"
        )),
        false => Ok(()),
    }
}

/// Waits until a Node of the old name, at `addresses`, would be taken for a new one.
pub fn name_is_free(s: Situation, addresses: &[IpAddr]) -> Decision {
    if !name_is_reused(s) {
        return Ok(String::new());
    }
    old_entry_gone(s)?;
    let (version, old) = (s.plan().cluster.version, s.old()?);
    let drops_them = version >= SIGNS_BY_NAME
        || (version == KEEPS_CERTIFICATES && s.etcd_plan()?.quorum_override);
    // Certificates for the same address fit, so they are no reason to wait for a rollout.
    let they_fit =
        !old.addresses.is_empty() && old.addresses.iter().all(|own| addresses.contains(own));
    if drops_them && !(they_fit && s.etcd_operator()?.rollout.is_under_way()) {
        old_certificates_gone(s)?;
    }
    Ok(format!("the control plane has forgotten {}", old.name))
}
