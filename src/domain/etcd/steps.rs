//! The steps that change etcd: leadership, the member's removal and the redeployment.

use super::backup::helper_pod_on;
use super::gate;
use super::guards::MEMBER_GONE;
use crate::domain::fence::guards::FENCED;
use crate::domain::{fence, hold};
use crate::model::{
    Action, Decision, HelperPod, Kind, Member, Object, Pending, Redeploy, Situation, act, all_of,
    wait,
};

fn healthy_survivor(s: Situation<'_>) -> Result<&Member, Pending> {
    let survivors = &s.etcd_plan()?.survivors;
    let mut members = s.etcd()?.members.iter();
    let found = members.find(|member| survivors.contains(&member.id) && member.healthy_voter());
    found.map_or_else(|| wait("no surviving member is healthy"), Ok)
}

pub fn move_leader(s: Situation) -> Decision {
    match s.etcd()?.leader {
        Some(leader) if s.etcd_plan()?.remove.contains(&leader) => act(Action::MoveLeader {
            from: s.old()?.name.clone(),
            to: healthy_survivor(s)?.id,
        }),
        Some(leader) => Ok(format!("member {leader} leads")),
        None => wait("etcd is electing a leader"),
    }
}

pub fn stop(s: Situation) -> Decision {
    FENCED.check(s).or_else(|_| {
        let (pods, node) = (s.facts.etcd_pods.all()?, &s.old()?.name);
        // The node's own etcd pod is deleted with its manifest, so the image may come from another
        // member.
        let peer = || helper_pod_on(pods, healthy_survivor(s).ok()?.name.as_ref()?);
        match helper_pod_on(pods, node).or_else(peer) {
            Some(HelperPod { image, .. }) => act(Action::StopEtcd(HelperPod {
                node: node.clone(),
                image,
            })),
            None => wait("no etcd pod names an image"),
        }
    })
}

pub fn remove_member(s: Situation) -> Decision {
    let remove = &s.etcd_plan()?.remove;
    let pending = match MEMBER_GONE.check(s) {
        Ok(_) if remove.is_empty() => return Ok("it had been removed already".into()),
        Ok(_) => return Ok(format!("removed {}", all_of(remove))),
        Err(pending) => pending,
    };
    let listed = s
        .etcd()?
        .members
        .iter()
        .find(|member| remove.contains(&member.id));
    let (Some(member), Some(via)) = (listed, healthy_survivor(s)?.name.clone()) else {
        return Err(pending);
    };
    fence::steps::keep_off(s)?;
    gate::await_shut(s)?;
    act(Action::RemoveMember { id: member.id, via })
}

/// Sets the plan's `forceRedeploymentReason`, unless it is set already.
pub fn force(s: Situation) -> Result<(), Pending> {
    let operator = s.etcd_operator()?;
    if operator.redeployment_reason == s.etcd_plan()?.reason {
        return Ok(());
    }
    act(Action::ForceRedeployment {
        operator: operator.meta.target(Kind::Etcd),
        revision: operator.rollout.latest,
    })
}

pub fn delete_secrets(s: Situation) -> Decision {
    // The etcd operator creates these Secrets again while the Node exists, so only the original
    // ones are deleted here.
    let (own, mut secrets) = (&s.etcd_plan()?.secrets, s.facts.etcd_secrets.all()?.iter());
    match secrets.find(|secret| own.contains(&secret.meta.uid)) {
        Some(secret) => act(Action::DeleteEtcdSecret(secret.target())),
        None => Ok("Secrets deleted".into()),
    }
}

/// Does not wait for the rollout, which stalls until the dead Node is deleted.
pub fn redeploy(s: Situation) -> Decision {
    hold::steps::override_quorum_guard(s)?;
    let deleted = delete_secrets(s)?;
    match s.etcd_plan()?.redeploy {
        Redeploy::Always => force(s).map(|()| format!("{deleted}; redeployment forced")),
        Redeploy::IfNeeded => Ok(deleted),
    }
}

/// While the new node is behind, the forced revision merges with the ones that its Node has made.
pub fn force_redeployment(s: Situation) -> Decision {
    let (operator, name) = (s.etcd_operator()?, s.new_name()?);
    if operator.redeployment_reason != s.etcd_plan()?.reason {
        let runs_pod = operator
            .rollout
            .entry(name)
            .is_some_and(|entry| entry.current > 0);
        // A new revision would now go to another node first.
        if runs_pod && s.etcd()?.members.iter().any(|member| member.learner) {
            return wait(format!("waiting for the member of {name} to vote"));
        }
    }
    force(s).map(|()| "redeployment forced".into())
}
