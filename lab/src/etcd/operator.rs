//! The played etcd operator: its controllers, guards and status.
//! Sources are controllers in cluster-etcd-operator's `pkg/operator/`.

pub use super::membership::hook;
pub use super::revision::endpoints;
use super::{gate, members, membership, revision, signer, two_voters};
use crate::{
    api,
    object::{Object, condition},
    openshift::{rollout, workloads},
    options::Optional,
    reconcile,
    world::{Lab, OPENSHIFT_ETCD},
};
use anyhow::Result;
use serde_json::{Value, json};
use std::time::Instant;

#[derive(Default)]
pub struct State {
    pub(super) health: Option<gate::Health>,
    /// The endpoints in the pod's configuration, and since when there have been more.
    pub(super) endpoints_seen: Option<(Vec<String>, Option<Instant>)>,
}

pub fn start(lab: Lab) {
    reconcile::whole(lab, "etcd operator", |lab| when_running(lab, operate(lab)));
    reconcile::whole(lab, "etcd hooks", |lab| {
        when_running(lab, membership::keep_hooks(lab))
    });
    // `ceohelpers/external_etcd_status.go`.
    if lab.options.fencing_pair {
        return;
    }
    reconcile::whole(lab, "etcd scale-up", |lab| {
        when_running(lab, membership::grow(lab))
    });
    reconcile::whole(lab, "etcd scale-down", |lab| {
        let etcd = lab.api.store.get(api::ETCD, "", "cluster");
        when_running(
            lab,
            membership::shrink(
                lab,
                etcd.is_some_and(|etcd| etcd.is("NodeInstallerProgressing")),
            ),
        )
    });
}

/// A lab cannot come up without it, so `--without etcd-operator` stops it only then.
pub fn works(lab: Lab) -> bool {
    let is_played = lab.options.plays(Optional::EtcdOperator) || !lab.memory().ready;
    is_played && workloads::ETCD_OPERATOR.works(lab)
}

async fn when_running(lab: Lab, work: impl Future<Output = Result<()>>) -> Result<()> {
    if works(lab) { work.await } else { Ok(()) }
}

pub fn has_published(lab: Lab) -> bool {
    let listed = endpoints(lab).as_object().map_or(0, |map| map.len());
    listed == lab.options.voters()
        && revision::is_current(lab, rollout::ETCD.first_revision)
        && lab.memory().revision_inputs.len() == rollout::OPERANDS.len() - 1
}

async fn operate(lab: Lab) -> Result<()> {
    let Some(etcd) = lab.api.store.get(api::ETCD, "", "cluster") else {
        return Ok(());
    };
    two_voters::judge_override(lab, false);
    let refusal = gate::refusal(lab, &etcd);
    // From 4.18 the gate stops only the making of revisions.
    if refusal.is_none() || lab.since(18) {
        signer::sign(lab, gate::is_rolling(&etcd)).await?;
        revision::publish_endpoints(lab).await?;
        revision::publish_pod(lab, &etcd).await?;
    }
    if lab.since(11) {
        keep_guards(lab).await?;
    }
    let mut latest = etcd.number("status.latestAvailableRevision");
    if (refusal.is_none() || !lab.since(18)) && !revision::is_current(lab, latest) {
        // A new lab's nodes run its first revision already.
        let next = latest + u64::from(lab.memory().ready);
        if revision::make(lab, next).await? {
            latest = next;
        }
    }
    let mut conditions = member_conditions(lab);
    conditions.push(gate::report(lab, refusal.as_deref()));
    conditions.extend(super::pacemaker::conditions(lab));
    rollout::advance(lab, &rollout::ETCD, &etcd, latest, conditions).await
}

/// One guard pod per schedulable master (library-go, `staticpod/controller/guard`).
async fn keep_guards(lab: Lab) -> Result<()> {
    let masters = lab.etcd_nodes();
    for node in masters
        .iter()
        .filter(|node| node.is("Ready") && !node.flag("spec.unschedulable"))
    {
        let name = format!("etcd-guard-{}", node.name());
        let has_operand = lab
            .api
            .store
            .get(api::POD, OPENSHIFT_ETCD, &format!("etcd-{}", node.name()))
            .is_some();
        if has_operand && lab.api.store.get(api::POD, OPENSHIFT_ETCD, &name).is_none() {
            let mut spec = workloads::guard_spec();
            spec["nodeName"] = json!(node.name());
            let host = node.addresses("InternalIP").first().copied();
            spec["containers"][0]["readinessProbe"] = json!({"httpGet": {"host": host, "port": 9980, "path": "readyz", "scheme": "HTTPS"}});
            let body = json!({"metadata": {"labels": {"app": "guard"}}, "spec": spec});
            lab.api
                .create(api::POD, &api::POD.object(OPENSHIFT_ETCD, &name, body))
                .await?;
        }
    }
    if let Some(budget) = lab
        .api
        .store
        .get(api::BUDGET, OPENSHIFT_ETCD, "etcd-guard-pdb")
    {
        let needed = masters.len().saturating_sub(1);
        lab.api
            .edit(api::BUDGET, &budget, |new| {
                new["spec"]["minAvailable"] = json!(needed)
            })
            .await?;
    }
    Ok(())
}

/// `etcdmemberscontroller`.
fn member_conditions(lab: Lab) -> Vec<Value> {
    let members = members(lab);
    let ailing: Vec<_> = members.iter().filter(|member| !member.sound(lab)).collect();
    let mut summary = format!(
        "{} of {} members are available",
        members.len() - ailing.len(),
        members.len()
    );
    for member in &ailing {
        summary += &match member.name.as_str() {
            "" => format!(", NAME-PENDING-{} has not started", member.ip()),
            name => format!(", {name} is unhealthy"),
        };
    }
    let joining = members.iter().any(|member| member.name.is_empty());
    let degraded = !ailing.is_empty();
    vec![
        condition("EtcdMembersAvailable", true, "EtcdQuorate", &summary),
        condition(
            "EtcdMembersDegraded",
            degraded,
            if degraded {
                "UnhealthyMembers"
            } else {
                "AsExpected"
            },
            &summary,
        ),
        condition(
            "EtcdMembersProgressing",
            joining,
            if joining {
                "MembersNotStarted"
            } else {
                "AsExpected"
            },
            "",
        ),
    ]
}
