//! The etcd that kubeadm runs on the control-plane nodes. KubeadmControlPlane changes its
//! membership, so a run only checks that before and afterwards.

use super::backup::helper_pod;
use super::quorum;
use crate::domain::objects::SYSTEM_NAMESPACE;
use crate::domain::survey::assessment::Assessment;
use crate::domain::survey::chain::Chain;
use crate::model::{
    Code, Decision, Etcd, EtcdPlan, Fact, Facts, Finding, Kind, Membership, Need, Pool, Redeploy,
    Situation, Unknown, Version, wait,
};

const REPAIR: &str = "Repair that first; `replace-node status` shows every member.";

/// `None` if etcd is external.
fn read(facts: &Facts) -> Result<Option<&Etcd>, Finding> {
    facts.etcd.known().map_err(|Unknown(why)| {
        Finding::blocker(
            Code::EtcdNoQuorum,
            format!("etcd cannot be changed safely: {why}."),
            "Look at `kubectl -n kube-system get pods -l component=etcd`. If most members are lost, restore a backup with etcdutl.",
        )
    })
}

/// Checks that etcd can do without the member of a KubeadmControlPlane's node.
pub fn membership(out: &mut Assessment, chain: &Chain, facts: &Facts) -> Option<Membership> {
    let Some(etcd) = out.or_report(read(facts))? else {
        return Some(Membership::External);
    };
    let remove = Vec::from_iter(chain.members.iter().map(|member| member.id));
    let others = || {
        etcd.members
            .iter()
            .filter(|member| !remove.contains(&member.id))
    };
    let joining = others()
        .find(|member| member.learner)
        .map(|member| format!("member {} is still joining", member.label()));
    let unsafe_without = |why| {
        Finding::blocker(
            Code::EtcdSecondFault,
            format!("etcd would not be safe without {}: {why}.", chain.name),
            REPAIR,
        )
    };
    out.findings.extend(
        quorum::alarm(etcd).or(quorum::without(etcd, &remove)
            .err()
            .or(joining)
            .map(unsafe_without)),
    );
    Some(Membership::Kubeadm(EtcdPlan {
        survivors: others().map(|member| member.id).collect(),
        remove,
        secrets: Vec::new(),
        quorum_override: false,
        redeploy: Redeploy::IfNeeded,
        reason: String::new(),
    }))
}

/// `namespace` is the Cluster's.
pub fn backup_needs(version: Version, namespace: &str) -> Vec<Need> {
    vec![
        Need::new(&["get"], Kind::Secret, namespace),
        Need::new(&["get"], Kind::ConfigMap, SYSTEM_NAMESPACE).named("kubeadm-config"),
        Need::stream("portforward", SYSTEM_NAMESPACE, version),
    ]
}

pub fn check_backup(out: &mut Assessment, chain: &Chain, facts: &Facts) -> Option<()> {
    let (etcd, nodes) = (facts.etcd.known().ok()??, facts.nodes.all().ok()?);
    if helper_pod(
        etcd,
        nodes,
        out.or_report(facts.etcd_pods.all())?,
        Some(&chain.name),
    )
    .is_none()
    {
        out.block(
            Code::BackupImpossible,
            "No other control-plane node has a healthy member and an etcd pod to back up from.",
            REPAIR,
        );
    }
    out.findings.extend(keys_not_saved(facts));
    Some(())
}

fn control_plane(facts: &Facts) -> Option<&Pool> {
    facts
        .pools
        .all()
        .ok()?
        .iter()
        .find(|pool| pool.control_plane)
}

/// Why no member of etcd is asked, on a cluster where that is so.
pub fn why_not_on_nodes(facts: &Facts) -> Option<&'static str> {
    (facts.etcd == Fact::Absent).then(|| match control_plane(facts) {
        Some(_) => "it is external, and runs on no node of the cluster",
        None => "its control plane is not a KubeadmControlPlane",
    })
}

pub fn keys_not_saved(facts: &Facts) -> Option<Finding> {
    let evidence = match facts.pools.all() {
        Ok(_) => format!(
            "The backup does not have {}, since the KubeadmControlPlane does not write that file.",
            control_plane(facts)?.unsaved_file.as_ref()?
        ),
        Err(Unknown(why)) => {
            format!("Whether the backup lacks a file with encryption keys is not known: {why}.")
        }
    };
    Some(Finding::warning(
        Code::BackupUnfit,
        format!("{evidence} Without those keys, the Secrets in the snapshot cannot be read."),
        "Copy the API server's encryption-provider-config from a control-plane node, and keep it with the backup.",
    ))
}

/// A Ready Node does not show that kubeadm's new member votes.
pub fn await_member(s: Situation) -> Decision {
    let (plan, etcd) = (s.etcd_plan()?, s.etcd()?);
    if let Some(member) = etcd
        .members
        .iter()
        .find(|member| plan.remove.contains(&member.id))
    {
        return wait(format!("member {} is still listed", member.label()));
    }
    let is_new = |id| !plan.survivors.contains(&id);
    if !etcd
        .members
        .iter()
        .any(|member| is_new(member.id) && member.healthy_voter())
    {
        return wait("the new node has no healthy voting member yet");
    }
    quorum::without(etcd, &[]).or_else(wait)
}
