//! The parts of a plan that every job on a node shares: what it pins, its lock and its steps.

use crate::domain::objects::machine_api::machine_labels;
use crate::domain::storage;
use crate::domain::survey::assessment::Survey;
use crate::domain::survey::chain::Chain;
use crate::model::{CONTROL_PLANE_SLOT, Fact, Fence, Object, Old, Step, TakenOut, Target, wanted};

/// The old node as the plan pins it.
pub fn old(chain: &Chain, survey: &Survey, fence: Fence) -> Old {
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
        taken_out: chain.taken_out.map(TakenOut::reference),
    }
}

pub fn slot(chain: &Chain, pool: Option<&Target>) -> String {
    match pool {
        _ if chain.role.runs_etcd() => CONTROL_PLANE_SLOT.into(),
        Some(pool) => format!("pool-{}", pool.name),
        None => format!("node-{}", chain.name),
    }
}

pub fn preparation(chain: &Chain) -> Vec<Step> {
    use Step::*;
    wanted([
        (true, Check),
        (true, Stage),
        (chain.role.runs_etcd(), Backup),
        (true, Pause),
    ])
}

pub fn take_out(chain: &Chain) -> Vec<Step> {
    use Step::*;
    let (etcd, alive) = (chain.role.runs_etcd(), chain.alive());
    let workloads = !etcd
        || chain
            .node
            .is_some_and(|n| n.meta.labels.contains_key("node-role.kubernetes.io/worker"));
    let gone = chain.taken_out.is_some() && chain.node.is_none();
    wanted([
        (alive, Drain),
        (alive && etcd, MoveLeader),
        (true, Fence),
        (workloads && !gone, ReleasePods),
        (etcd, RemoveMember),
        (etcd, Redeploy),
        (true, DeleteOld),
    ])
}

/// Lets a dead master's pods move before the backup, whose time grows with etcd. Neither step
/// changes etcd's members or data. A member that still leads is not down, so it waits its turn.
pub fn release_first(mut steps: Vec<Step>, chain: &Chain, survey: &Survey) -> Vec<Step> {
    let at = |step| steps.iter().position(|own| *own == step);
    let is_down = matches!(&survey.facts.etcd, Fact::Present(etcd)
        if !chain.alive() && chain.members.iter().all(|member| Some(member.id) != etcd.leader));
    if let (true, Some(backup), Some(release)) = (is_down, at(Step::Backup), at(Step::ReleasePods))
    {
        steps[backup..=release].rotate_left(1);
    }
    steps
}

pub fn replacement(chain: &Chain, survey: &Survey, add_first: bool) -> Vec<Step> {
    use Step::*;
    let prepare = preparation(chain);
    let bring_in = vec![CreateHost, Install, ApproveCsrs];
    if add_first {
        [
            prepare,
            bring_in,
            vec![AwaitVoter],
            take_out(chain),
            vec![Finish],
        ]
        .concat()
    } else {
        let steps = [prepare, take_out(chain), bring_in, vec![Finish]];
        release_first(steps.concat(), chain, survey)
    }
}
