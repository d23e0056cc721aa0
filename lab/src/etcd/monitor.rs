//! Probes the members, tracks the membership and judges each removal.

use super::{Member, briefly, has_quorum, rebuild, two_voters};
use crate::{
    object::Object,
    reconcile::pause,
    server::{Os, Server},
    world::Lab,
};
use etcd_client::Client;

pub async fn run(lab: Lab) {
    let mut seen_index = 0;
    loop {
        // Read first, so that no answer of the old cluster counts for the new one.
        let fresh = lab.memory().rebuilt.fresh;
        seen_index = if fresh { 0 } else { seen_index };
        rebuild::judge(lab, rebuild::BOOT);
        let answers =
            futures::future::join_all(lab.servers.iter().map(|server| status(lab, server))).await;
        // A member that is catching up lists the membership of the past.
        if let Some((index, mut client)) = answers
            .into_iter()
            .flatten()
            .max_by_key(|(index, _)| *index)
            && index >= seen_index
            && let Ok(list) = briefly(client.member_list()).await
        {
            seen_index = index;
            let members = list.members().iter().map(|member| Member {
                id: member.id(),
                name: member.name().into(),
                peer_url: member.peer_urls().first().cloned().unwrap_or_default(),
                learner: member.is_learner(),
            });
            let members: Vec<_> = members.collect();
            if fresh {
                let memory = &mut lab.memory();
                (memory.members, memory.rebuilt.fresh) = (members.clone(), false);
            }
            record(lab, members);
            if lab.options.ssh
                && let Ok(read) = briefly(client.get("health", None)).await
                && let Some(header) = read.header()
            {
                rebuild::note_revision(lab, header.revision());
            }
        }
        if lab.options.ssh && lab.since(18) {
            rebuild::record_indexes(lab);
        }
        // A healthy cluster is asked less often: these probes are most of an idle lab's work.
        let members = super::members(lab);
        let is_steady = !members.is_empty() && members.iter().all(|member| member.healthy(lab));
        pause(if is_steady { 800 } else { 300 }).await;
    }
}

/// Probes one server. For a voter that answers, returns how much of the log it has applied.
async fn status(lab: Lab, server: &Server) -> Option<(u64, Client)> {
    let mut client = {
        let state = server.state();
        state
            .etcd
            .client
            .clone()
            .filter(|_| state.os == Os::Running)?
    };
    let status = briefly(client.status()).await.ok();
    let votes = status.as_ref().is_some_and(|status| !status.is_learner());
    let reads = votes && briefly(client.get("health", None)).await.is_ok();

    let local = &mut server.state().etcd;
    local.client.as_ref()?;
    // Like a readiness probe, this sits out an election.
    local.misses = if reads {
        0
    } else {
        local.misses.saturating_add(1)
    };
    let healthy = reads || (local.healthy && local.misses < 3);
    if local.healthy != healthy {
        lab.api.store.wake();
    }
    (local.answers, local.healthy) = (status.is_some(), healthy);
    let status = status?;
    local.index = status.raft_index();
    local.cluster_id = status.header().map_or(0, |header| header.cluster_id());
    local.id = status.header().map(|header| header.member_id());
    local.leads = local.id == Some(status.leader());
    votes.then(|| (status.raft_applied_index(), client))
}

fn record(lab: Lab, members: Vec<Member>) {
    let before = std::mem::replace(&mut lab.memory().members, members.clone());
    if before == members {
        return;
    }
    lab.api.store.wake();
    let voters = |members: &[Member]| members.iter().filter(|member| !member.learner).count();
    two_voters::note_voters(lab, voters(&before), voters(&members));
    two_voters::judge_override(lab, members.len() > before.len());
    let sound_voters = members
        .iter()
        .filter(|m| !m.learner && m.sound(lab))
        .count();
    for gone in before
        .iter()
        .filter(|old| !old.learner && members.iter().all(|m| m.id != old.id))
    {
        if !has_quorum(lab) {
            lab.harm(format!(
                "quorum was lost by the removal of member {}",
                gone.name
            ));
        }
        // Retiring a member is sound once its successor votes, or once its node is drained.
        let cordoned = lab
            .node(&gone.name)
            .is_some_and(|node| node.flag("spec.unschedulable"));
        if gone.sound(lab) && sound_voters < 3 && !cordoned {
            lab.harm(format!("healthy member {} was removed", gone.name));
        }
    }
}
