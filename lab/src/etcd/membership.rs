//! Adding, promoting and removing members, and the etcd operator's Machine hook.
//! Unless another is named, sources are controllers in cluster-etcd-operator's `pkg/operator/`.

use super::{Member, briefly, members, peer_url, revision, static_pod, voters};
use crate::{
    api, delay,
    knob::Switch,
    machine,
    object::{Object, set_listed},
    options::Timings,
    reconcile::pause,
    server::runs_etcd,
    world::Lab,
};
use anyhow::{Context, Result};
use etcd_client::{Client, MemberAddOptions};
use serde_json::{Value, json};
use std::sync::Arc;

pub fn hook() -> Value {
    json!({"name": "EtcdQuorumOperator", "owner": "clusteroperator/etcd"})
}

pub(super) fn client(lab: Lab) -> Result<Client> {
    let healthy = voters(lab).into_iter().filter(|member| member.healthy(lab));
    let mut clients = healthy.filter_map(|member| member.server(lab)?.state().etcd.client.clone());
    clients.next().context("no etcd member is healthy")
}

/// One step of `kubeadm join`: add a learner, or promote it (kubernetes, `cmd/kubeadm/app/util/etcd`).
pub async fn admit(lab: Lab, ip: &str) -> Result<()> {
    let promotes = lab.memory().settings.promotion == Switch::On;
    match members(lab).into_iter().find(|member| member.ip() == ip) {
        None => {
            let learner = MemberAddOptions::new().with_is_learner();
            briefly(client(lab)?.member_add([peer_url(ip)], Some(learner))).await?;
        }
        Some(member) if promotes && member.learner && !member.name.is_empty() => {
            briefly(client(lab)?.member_promote(member.id)).await?;
        }
        Some(_) => return Ok(()),
    }
    pause(500).await;
    Ok(())
}

/// Moves the lead away from a node's member and removes it. Says whether it was gone already
/// (cluster-api, `ForwardEtcdLeadership` and `RemoveEtcdMember`).
pub async fn retire(lab: Lab, node: &str) -> Result<bool> {
    let Some(member) = members(lab).into_iter().find(|member| member.name == node) else {
        return Ok(true);
    };
    if let Some(server) = member.server(lab) {
        static_pod::hand_over(lab, server).await;
    }
    briefly(client(lab)?.member_remove(member.id)).await?;
    pause(500).await;
    Ok(false)
}

fn master_machines(lab: Lab) -> Vec<Arc<Value>> {
    let mut machines = lab.api.store.all(api::MACHINE);
    machines.retain(|machine| machine.label(machine::ROLE).is_some_and(runs_etcd));
    machines
}

fn at<'a>(objects: &'a [Arc<Value>], ip: &str) -> impl Iterator<Item = &'a Arc<Value>> {
    objects
        .iter()
        .filter(move |object| object.addresses("InternalIP").contains(&ip))
}

fn machine_api_works(lab: Lab, machines: &[Arc<Value>]) -> bool {
    lab.since(11)
        && machines
            .iter()
            .any(|machine| machine.text("status.phase") == "Running")
}

/// `clustermembercontroller`: a member needs a Machine that carries the hook and its address.
fn backed(lab: Lab, machines: &[Arc<Value>], ip: &str) -> bool {
    let hooked = |machine: &Arc<Value>| {
        !machine.deleting()
            && machine
                .items("spec.lifecycleHooks.preDrain")
                .contains(&hook())
    };
    !machine_api_works(lab, machines) || at(machines, ip).any(hooked)
}

/// `clustermembercontroller`. It also brings back a removed member whose host still runs.
pub async fn grow(lab: Lab) -> Result<()> {
    let (members, machines) = (members(lab), master_machines(lab));
    let promotes = lab.memory().settings.promotion == Switch::On;
    for learner in members
        .iter()
        .filter(|member| member.learner && !member.name.is_empty())
    {
        if promotes
            && backed(lab, &machines, learner.ip())
            && voters(lab).iter().all(|member| member.healthy(lab))
        {
            if lab.options.timings == Timings::Hardware {
                delay::play(lab, "promotion", &learner.name, 0).await;
            }
            briefly(client(lab)?.member_promote(learner.id)).await?;
            pause(500).await;
        }
    }
    if !members.iter().all(|member| member.healthy(lab)) {
        return Ok(());
    }
    for node in lab.etcd_nodes() {
        let Some(&ip) = node.addresses("InternalIP").first() else {
            continue;
        };
        let waits = lab.kubelet(node.name()).is_some_and(|server| {
            let local = &server.state().etcd;
            local.revision.is_some() && !local.broken && !local.answers
        });
        if waits && members.iter().all(|member| member.ip() != ip) && backed(lab, &machines, ip) {
            // 4.10 adds a voter outright.
            let options = lab
                .since(11)
                .then(|| MemberAddOptions::new().with_is_learner());
            briefly(client(lab)?.member_add([peer_url(ip)], options)).await?;
            pause(500).await;
            break;
        }
    }
    Ok(())
}

/// `clustermemberremovalcontroller`, from 4.11.
pub async fn shrink(lab: Lab, rolling_out: bool) -> Result<()> {
    let (machines, nodes, voters) = (master_machines(lab), lab.etcd_nodes(), voters(lab));
    let is_behind = rolling_out || revision::endpoints(lab) != revision::wanted_endpoints(lab);
    if !machine_api_works(lab, &machines) || (lab.since(19) && is_behind) {
        return Ok(());
    }
    let surplus =
        voters.len() > lab.options.voters() && voters.iter().all(|member| member.healthy(lab));
    let must_go = |member: &Member| match at(&machines, member.ip()).next() {
        Some(machine) if machine.deleting() => {
            member.learner
                || surplus
                || (lab.since(12) && voters.len() >= lab.options.voters() && !member.sound(lab))
        }
        Some(_) => false,
        None => at(&nodes, member.ip()).next().is_none() && !member.sound(lab),
    };
    if let Some(member) = members(lab).into_iter().find(must_go) {
        briefly(client(lab)?.member_remove(member.id)).await?;
        pause(500).await;
    }
    Ok(())
}

/// `machinedeletionhooks`, from 4.11.
pub async fn keep_hooks(lab: Lab) -> Result<()> {
    let members = members(lab);
    for machine in master_machines(lab).iter().filter(|_| lab.since(11)) {
        let is_member = members
            .iter()
            .any(|member| machine.addresses("InternalIP").contains(&member.ip()));
        let hooked = machine
            .items("spec.lifecycleHooks.preDrain")
            .contains(&hook());
        let wanted = !machine.deleting() || (hooked && is_member);
        if wanted != hooked {
            let change = |new: &mut Value| {
                set_listed(
                    &mut new["spec"]["lifecycleHooks"],
                    "preDrain",
                    hook(),
                    wanted,
                )
            };
            lab.api.edit(api::MACHINE, machine, change).await?;
        }
    }
    Ok(())
}
