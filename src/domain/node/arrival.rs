//! Checks that the node is Ready and has its labels, and that the cluster's operators are no worse
//! than before.

use crate::domain::etcd::joining::{settled, voting};
use crate::domain::objects::HOSTS_NAMESPACE;
use crate::model::{
    Action, Code, ConfigPool, Decision, Finding, Labels, Node, Note, Object, Pending, Situation,
    act, all_of, includes, minutes, wait,
};
use std::time::Duration;

/// How long an operator that is not making progress gets to recover by itself. They report a
/// change only after two minutes, and etcd's after ten.
const OPERATOR_GRACE: Duration = minutes(10);

/// Puts the plan's labels and taints on the new Node. What others change afterwards stays changed.
pub fn decorate(s: Situation, node: &Node) -> Result<(), Pending> {
    let new = s.successor()?;
    let is_annotated = includes(&node.meta.annotations, &new.annotations);
    if (is_annotated && node.wears(s.labels_due()?.unwrap_or(&Labels::new()), &new.taints))
        || s.journal.decorated.as_ref() == Some(&node.meta.uid)
    {
        return Ok(());
    }
    act(Action::Decorate(node.target()))
}

/// A node boots as a plain worker. A role label then moves it to its own pool, and reboots it.
pub fn configured(s: Situation, node: &Node) -> Result<(), Pending> {
    let pool = ConfigPool::of(s.facts.config_pools.all()?, &node.meta.labels);
    let own = &node.config;
    match pool.filter(|pool| !pool.paused) {
        Some(pool)
            if own.state != "Done" || own.current != pool.config || own.desired != pool.config =>
        {
            wait(format!(
                "waiting for {} to run {} of MachineConfigPool {}; its machine-config daemon says: {}",
                node.meta.name,
                pool.config,
                pool.name,
                format!("{} {}", own.state, own.reason).trim()
            ))
        }
        _ => Ok(()),
    }
}

/// The node that the run leaves behind: Ready, and with the plan's labels and taints.
pub fn ready_node(s: Situation<'_>) -> Result<&Node, Pending> {
    let node = if s.plan().successor().is_some() {
        s.new_node()?
    } else {
        s.old_node()?
    };
    let Some(node) = node else {
        return wait("the Node does not exist");
    };
    if let Some(new) = s.plan().successor() {
        decorate(s, node)?;
        if let Some(machine) = s
            .new_machine()?
            .filter(|m| m.node.as_ref() != Some(&new.name))
        {
            // nodelink remembers readiness by name, and links only when that changes.
            let repair = if node.ready {
                format!(
                    "; if this lasts, restart nodelink: `oc -n {HOSTS_NAMESPACE} delete pod -l k8s-app=controller`"
                )
            } else {
                String::new()
            };
            return wait(format!(
                "waiting for {} to be linked to the Node{repair}",
                machine.target()
            ));
        }
    }
    if !node.ready {
        return wait(format!("waiting for {} to be Ready", node.meta.name));
    }
    Ok(node)
}

pub fn await_voter(s: Situation) -> Decision {
    let evidence = voting(s, ready_node(s)?)?;
    settled(s)?;
    Ok(evidence)
}

/// Gives operators that were healthy at the start some time, then names any that are not.
pub fn operators(s: Situation) -> Result<(), Pending> {
    let before = &s.plan().unwell_operators;
    let all = s.facts.operators.all()?.iter();
    let worse: Vec<_> = all
        .filter(|o| !o.healthy() && !before.contains(&o.name))
        .collect();
    if worse.is_empty() || s.journal.finding.is_some() {
        return Ok(());
    }
    let Some(settled) = s.journal.settled else {
        return Err(Pending::Record(Note::Settled));
    };
    let grace = if worse.iter().any(|o| o.progressing) {
        minutes(20)
    } else {
        OPERATOR_GRACE
    };
    let names = all_of(worse.iter().map(|operator| &operator.name));
    if s.facts.now.since(settled) < grace {
        return wait(format!("waiting for operators to recover: {names}"));
    }
    let details = all_of(worse.iter().map(|o| format!("{} ({})", o.name, o.message)));
    Err(Pending::Record(Note::Spoiled(Finding::blocker(
        Code::OperatorDegraded,
        format!(
            "The node is back, but operators that were healthy at the start are not: {details}."
        ),
        format!("Look at `oc describe clusteroperator {}`.", worse[0].name),
    ))))
}
