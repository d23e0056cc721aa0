//! Which Nodes, hosts, Machines and Secrets a run looks at, so that its load on the API server
//! does not grow with the cluster. To a step, any other object of those kinds does not exist.

use std::collections::BTreeSet;

use crate::model::{Change, Fact, Kind, NodeName, Plan, Situation, Step};

/// Beyond this many requests, one list is cheaper.
const MOST_NAMES: usize = 12;

/// `None` stands for every object of the kind.
type Names = Option<BTreeSet<String>>;

#[derive(Default)]
pub struct Watched {
    pub nodes: Names,
    pub hosts: Names,
    pub machines: Names,
    pub host_secrets: Names,
}

fn names<const N: usize>(names: [Option<&str>; N]) -> Names {
    Some(names.into_iter().flatten().map(String::from).collect())
}

impl Watched {
    /// The objects that the plan names. If a pool's controller chooses the objects, the run looks
    /// at all of them.
    pub fn of_plan(plan: &Plan) -> Self {
        let (old, new) = (plan.old(), plan.successor());
        if plan.scope().is_some() {
            return Self::default();
        }
        Self {
            nodes: names([
                old.map(|old| old.name.as_str()),
                plan.new_name().map(NodeName::as_str),
            ]),
            hosts: names([
                old.and_then(|old| Some(&*old.host.as_ref()?.name)),
                new.map(|new| new.host.as_str()),
            ]),
            machines: names([
                old.and_then(|old| Some(&*old.machine.as_ref()?.name)),
                new.and_then(|new| Some(new.machine.as_ref()?.as_str())),
            ])
            .filter(|_| plan.set().is_none()),
            host_secrets: names([
                new.map(|new| &*new.bmc_secret),
                new.map(|new| &*new.network_secret),
                new.and_then(|new| new.extras.meta_data_secret.as_deref()),
            ]),
        }
    }

    /// Adds what the run holds, and the control plane as the etcd operator lists it.
    pub fn of(s: Situation) -> Self {
        let (plan, mut own) = (s.plan(), Self::of_plan(s.plan()));
        let add = |names: &mut Names, name: &str| {
            names.iter_mut().for_each(|names| {
                names.insert(name.into());
            })
        };
        for hold in s.journal.holds.iter().map(|held| &held.hold) {
            match hold.target.kind {
                Kind::Node => add(&mut own.nodes, &hold.target.name),
                Kind::BareMetalHost => add(&mut own.hosts, &hold.target.name),
                _ => {}
            }
            if let Change::Reserved { consumer, .. } = &hold.change {
                add(&mut own.machines, consumer);
            }
        }
        match &s.facts.etcd_operator {
            _ if plan.etcd().is_none() => {}
            Fact::Present(operator) if !operator.rollout.nodes.is_empty() => {
                for listed in &operator.rollout.nodes {
                    add(&mut own.nodes, listed.node.as_str());
                }
            }
            _ => own.nodes = None,
        }
        // A MachineSet's new Machine could take any free host.
        let is_shared = plan.set().is_some_and(|set| set.is_shared);
        let is_due = |s: Situation| match s.step {
            Step::DeleteOld => {
                plan.successor().is_some()
                    && matches!(s.old_machine(), Ok(Some(machine)) if (machine.marked || is_shared) && !machine.meta.deleting)
            }
            Step::Install => !s.installing(),
            _ => false,
        };
        let any_host =
            plan.set().is_some() && s.facts.hosts.all().is_ok() && s.each_ready().any(is_due);
        own.hosts
            .take_if(|names| any_host || names.len() > MOST_NAMES);
        own
    }
}
