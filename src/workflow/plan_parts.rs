//! The parts of a plan that every job on a node shares: what it pins, its lock and its steps.

use crate::domain::iso::stored_server;
use crate::domain::objects::machine_api::machine_labels;
use crate::domain::storage;
use crate::domain::survey::assessment::Survey;
use crate::domain::survey::chain::Chain;
use crate::model::Kind;
use crate::model::Step::*;
use crate::model::{
    self, CONTROL_PLANE_SLOT, EtcdPlan, Fact, Node, Object, Old, Step, Steps, TakenOut, Target,
    wanted,
};

/// The old node as the plan pins it.
pub fn old(chain: &Chain, survey: &Survey, fence: model::Fence) -> Old {
    let former = chain.former();
    Old {
        name: chain.name.clone(),
        addresses: chain.addresses.clone(),
        provider_id: chain
            .node
            .map(|node| node.provider_id.clone())
            .unwrap_or_default(),
        node: chain.node.map(Object::target),
        host: chain.host.map(Object::target),
        machine: chain.machine.map(Object::target),
        drain: None,
        fence,
        node_labels: storage::checks::labels(&former),
        machine_labels: machine_labels(former.machine, &survey.profile.identity.name, chain.role),
        network: None,
        storage: None,
        hub: None,
        stored_server: stored_server::find(&survey.facts, chain.name.as_str())
            .map(|secret| secret.meta.target(Kind::Secret)),
        taken_out: chain.taken_out.map(TakenOut::reference),
        down_since: chain.node.filter(|node| !node.ready).map(|node| node.since),
        reboot_seconds: None,
        scope: None,
    }
}

pub fn slot(chain: &Chain, pool: Option<&Target>) -> String {
    match pool {
        _ if chain.role.runs_etcd() => CONTROL_PLANE_SLOT.into(),
        Some(pool) => model::pool_slot(pool),
        None => format!("node-{}", chain.name),
    }
}

/// The steps before anything is disturbed.
pub fn preparation(backs_up: bool) -> Steps {
    Steps::chain(wanted([
        (true, Check),
        (true, Stage),
        (backs_up, Backup),
        (true, Pause),
    ]))
}

/// Whether the node is a dead master whose pods move before the backup, whose time grows with etcd.
/// That changes neither etcd's members nor its data. A member that still leads is not down.
pub fn frees_pods_first(chain: &Chain, survey: &Survey) -> bool {
    let is_down = matches!(&survey.facts.etcd, Fact::Present(etcd)
        if !chain.alive() && chain.members.iter().all(|member| Some(member.id) != etcd.leader));
    is_down && chain.role.runs_etcd()
}

fn has_workloads(chain: &Chain) -> bool {
    let is_worker = |node: &Node| {
        node.meta
            .labels
            .contains_key("node-role.kubernetes.io/worker")
    };
    let is_gone = chain.taken_out.is_some() && chain.node.is_none();
    !is_gone && (!chain.role.runs_etcd() || chain.node.is_some_and(is_worker))
}

/// The steps that leave the old server off, and its pods elsewhere.
pub fn fencing(chain: &Chain) -> Vec<Step> {
    let (etcd, alive) = (chain.role.runs_etcd(), chain.alive());
    wanted([
        (alive, Drain),
        (alive && etcd, MoveLeader),
        (true, Fence),
        (has_workloads(chain), ReleasePods),
    ])
}

/// The steps that take a fenced node out of the cluster.
pub fn removal(chain: &Chain) -> Vec<Step> {
    let etcd = chain.role.runs_etcd();
    wanted([
        (etcd, RemoveMember),
        (etcd, Redeploy),
        (true, DeleteOld),
        (etcd, AwaitRollout),
    ])
}

/// A replacement's steps in sequence. It never waits for a rollout before the new node is installed.
pub fn replacement(
    chain: &Chain,
    survey: &Survey,
    etcd: Option<&EtcdPlan>,
    add_first: bool,
) -> Steps {
    const ARRIVAL: [Step; 3] = [CreateHost, Install, ApproveCsrs];
    let backs_up_later = has_workloads(chain) && frees_pods_first(chain, survey);
    let mut steps = preparation(etcd.is_some() && !backs_up_later);
    if add_first {
        steps.extend(ARRIVAL);
        steps.then(AwaitVoter);
    }
    steps.extend(fencing(chain));
    steps.extend(backs_up_later.then_some(Backup));
    if add_first {
        steps.extend(removal(chain));
    } else {
        let forces_later = etcd.is_some_and(|etcd| !etcd.quorum_override);
        steps.extend(
            etcd.map(|_| {
                [
                    RemoveMember,
                    if forces_later {
                        DeleteSecrets
                    } else {
                        Redeploy
                    },
                ]
            })
            .into_iter()
            .flatten(),
        );
        steps.then(DeleteOld);
        steps.extend(ARRIVAL);
        let forces = etcd.is_some_and(|etcd| etcd.redeploy == model::Redeploy::Always);
        steps.extend((forces && forces_later).then_some(ForceRedeployment));
    }
    steps.then(Finish);
    steps
}
