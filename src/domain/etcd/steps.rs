//! The steps that change etcd: leadership, the member's removal and the redeployment.

use super::backup::helper_pod_on;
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
    act(Action::RemoveMember { id: member.id, via })
}

/// Sets the plan's `forceRedeploymentReason`, unless it is set already.
pub fn force_redeployment(s: Situation) -> Result<(), Pending> {
    let operator = s.etcd_operator()?;
    if operator.redeployment_reason == s.etcd_plan()?.reason {
        return Ok(());
    }
    act(Action::ForceRedeployment {
        operator: operator.meta.target(Kind::Etcd),
        revision: operator.rollout.latest,
    })
}

/// Does not wait for the rollout, which stalls until the dead Node is deleted.
pub fn redeploy(s: Situation) -> Decision {
    let plan = s.etcd_plan()?;
    hold::steps::override_quorum_guard(s)?;
    // The etcd operator creates these Secrets again while the Node exists, so only the original
    // ones are deleted here.
    let secrets = s.facts.etcd_secrets.all()?;
    if let Some(secret) = secrets
        .iter()
        .find(|secret| plan.secrets.contains(&secret.meta.uid))
    {
        return act(Action::DeleteEtcdSecret(secret.target()));
    }
    match plan.redeploy {
        Redeploy::Always => {
            force_redeployment(s).map(|()| "Secrets deleted; redeployment forced".into())
        }
        Redeploy::IfNeeded => Ok("Secrets deleted".into()),
    }
}
