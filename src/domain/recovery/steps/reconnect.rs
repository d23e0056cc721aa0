//! What still remembers the old cluster: kubelets, OVN-Kubernetes and the other static pods.

use super::condition::{Condition, act, await_rollout};
use crate::domain::recovery::guards::{Scene, expected_requests};
use crate::model::{Kind, Milestone, RecoveryAction, named};

/// Restarts kubelets and approves their requests. A later step waits for the Nodes to be Ready.
pub fn kubelets(s: Scene) -> Condition {
    if s.run.has(&Milestone::Rejoined) {
        return Ok(());
    }
    let reinstalled = s.run.rewritten().map_or(&[][..], |own| &own.reinstalled);
    for name in s.run.live().map(|master| &master.name) {
        let (master, node) = (
            || name.clone(),
            named(s.facts.cluster.nodes.all()?, name.as_str()),
        );
        // A kubelet registers its Node only when it starts.
        if (!s.plan().has_scripts || reinstalled.contains(name))
            && !s.run.has(&Milestone::KubeletRestarted { master: master() })
        {
            return act(RecoveryAction::RestartKubelet(master()));
        }
        // The restored cluster may not know the signer of its certificate.
        if s.plan().known.renewed_kubelets.contains(name)
            && node.is_some_and(|node| !node.ready)
            && !s.run.has(&Milestone::KubeletReset { master: master() })
        {
            return act(RecoveryAction::ResetKubelet(master()));
        }
        let csrs = s.facts.cluster.csrs.all()?;
        if let Some(csr) = expected_requests(s, name).and_then(|expected| expected.awaited(csrs)) {
            return act(RecoveryAction::Approve(
                master(),
                csr.meta.target(Kind::CertificateSigningRequest),
            ));
        }
    }
    Ok(())
}

/// Before 4.18, OVN-Kubernetes does not notice that its databases no longer match the cluster.
pub fn network(s: Scene) -> Condition {
    if s.plan().has_scripts || s.run.has(&Milestone::NetworkRestarted) {
        return Ok(());
    }
    match s.run.live().find(|master| {
        !s.run.has(&Milestone::NetworkReset {
            master: master.name.clone(),
        })
    }) {
        Some(master) => act(RecoveryAction::ResetNetwork(master.name.clone())),
        None => act(RecoveryAction::RestartNetwork(
            s.facts.network_pods.all()?.into(),
        )),
    }
}

/// Before 4.18 the survivor runs the archive's static pods, until each operator makes a revision.
pub fn operands(s: Scene) -> Condition {
    if s.plan().has_scripts {
        return Ok(());
    }
    let kinds = [
        Kind::KubeAPIServer,
        Kind::KubeControllerManager,
        Kind::KubeScheduler,
    ];
    for (kind, rollout) in kinds.into_iter().zip(s.facts.cluster.rollouts.all()?) {
        let after = s.run.find(|milestone| match milestone {
            Milestone::Forced { component, after } if *component == rollout.component => {
                Some(*after)
            }
            _ => None,
        });
        match after {
            None => {
                return s.record_once(Milestone::Forced {
                    component: rollout.component.clone(),
                    after: rollout.latest,
                });
            }
            Some(after) if rollout.latest <= after => {
                return act(RecoveryAction::RedeployOperand(kind));
            }
            Some(_) => {}
        }
        await_rollout(s, rollout)?;
    }
    Ok(())
}
