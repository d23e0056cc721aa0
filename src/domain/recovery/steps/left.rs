//! The end of a recovery: the hosts that Metal3 may have again, and what is left for a person.

use super::condition::{Condition, act};
use crate::domain::hold::paused_hosts::paused_by_restore;
use crate::domain::objects::metal3::PAUSED;
use crate::domain::objects::patch::pause_reason;
use crate::domain::recovery::guards::Scene;
use crate::model::{Code, Finding, Host, Milestone, Object, RecoveryAction, all_of, named};

pub fn is_paused(s: Scene, host: &Host) -> bool {
    host.meta.annotation(PAUSED) == Some(&pause_reason(&s.plan().run))
}

/// A host of the backup is released only if the very server that it had then runs its node.
pub fn release_hosts(s: Scene) -> Condition {
    let (hosts, nodes) = (s.facts.cluster.hosts.all()?, s.facts.cluster.nodes.all()?);
    for rewound in s.run.rewritten().iter().flat_map(|own| &own.rewound_hosts) {
        let runs = named(nodes, rewound.node.as_str()).is_some_and(|node| {
            node.ready && node.uuid.is_some_and(|own| own.same(&rewound.system))
        });
        if let Some(host) =
            named(hosts, rewound.host.as_str()).filter(|host| runs && is_paused(s, host))
        {
            return act(RecoveryAction::Unpause(host.target()));
        }
    }
    Ok(())
}

pub fn record_left(s: Scene) -> Condition {
    let (cluster, mut left) = (&s.facts.cluster, Vec::new());
    left.extend(
        cluster
            .hosts
            .all()?
            .iter()
            .filter(|host| is_paused(s, host))
            .map(paused_by_restore),
    );
    for name in s
        .run
        .dead()
        .iter()
        .filter(|name| !s.plan().reinstalls(name))
    {
        let next = format!("When its server is ready, run `replace-node {name}`.");
        left.push(Finding::warning(
            Code::NodeTakenOut,
            format!("{name} is taken out, and was not installed again."),
            next,
        ));
    }
    for name in s.run.rewritten().iter().flat_map(|own| &own.unknown) {
        let evidence = format!(
            "The restored cluster does not know {name}, whose server is running with etcd stopped."
        );
        left.push(Finding::warning(
            Code::NodeUnmanaged,
            evidence,
            format!("Install it again with `replace-node {name} --inventory FILE`."),
        ));
    }
    let runs = s.facts.open_runs.all()?;
    let is_worked_on = |name: &str| runs.iter().any(|run| run.plan.names().contains(&name));
    let down = all_of(
        cluster
            .nodes
            .all()?
            .iter()
            .filter(|node| !node.ready && !is_worked_on(&node.meta.name))
            .map(|node| &node.meta.name),
    );
    if s.plan().backup.is_some() && !down.is_empty() {
        left.push(Finding::warning(
            Code::KubeletCertificate,
            format!("These Nodes are not Ready: {down}."),
            "If such a server is running, its kubelet's certificate may be newer than the backup. Delete /var/lib/kubelet/pki/*.pem there, restart the kubelet, and approve its CSRs.",
        ));
    }
    left.into_iter()
        .try_for_each(|finding| s.record_once(Milestone::Left { finding }))
}
