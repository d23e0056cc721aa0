//! The played etcd operator: certificates, endpoints, guards, revisions and status.
//! Sources are controllers in cluster-etcd-operator's `pkg/operator/`.

pub use super::membership::hook;
use super::{certificate, members, membership, voters};
use crate::{
    api,
    object::{Object, condition, entries},
    openshift::{rollout, workloads},
    reconcile,
    world::{Lab, OPENSHIFT_ETCD},
};
use anyhow::Result;
use serde_json::{Map, Value, json};
use std::time::{Duration, Instant};

const SECRETS: [&str; 3] = ["etcd-peer", "etcd-serving", "etcd-serving-metrics"];
const OVERRIDE: &str =
    "spec.unsupportedConfigOverrides.useUnsupportedUnsafeNonHANonProductionUnstableEtcd";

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

async fn when_running(lab: Lab, work: impl Future<Output = Result<()>>) -> Result<()> {
    if workloads::ETCD_OPERATOR.works(lab) {
        work.await
    } else {
        Ok(())
    }
}

pub fn has_published(lab: Lab) -> bool {
    endpoints(lab)
        .as_object()
        .is_some_and(|map| map.len() == lab.options.voters())
        && lab
            .etcd_nodes()
            .iter()
            .all(|node| secret_uids(lab, node).is_some())
        && lab.memory().revision_inputs.len() == rollout::OPERANDS.len()
}

pub fn endpoints(lab: Lab) -> Value {
    let config = lab
        .api
        .store
        .get(api::CONFIG_MAP, OPENSHIFT_ETCD, "etcd-endpoints");
    config
        .map(|config| config["data"].clone())
        .unwrap_or_default()
}

fn secret_uids(lab: Lab, node: &Value) -> Option<String> {
    let secret = |prefix| {
        lab.api.store.get(
            api::SECRET,
            OPENSHIFT_ETCD,
            &format!("{prefix}-{}", node.name()),
        )
    };
    SECRETS
        .iter()
        .map(|prefix| Some(secret(prefix)?.uid().to_owned()))
        .collect()
}

async fn operate(lab: Lab) -> Result<()> {
    let Some(etcd) = lab.api.store.get(api::ETCD, "", "cluster") else {
        return Ok(());
    };
    // The quorum gate (`ceohelpers/bootstrap.go`): nothing new unless a member can be lost.
    let voters = voters(lab);
    let sound = voters.iter().filter(|member| member.sound(lab)).count();
    let overridden = etcd.flag(OVERRIDE) || etcd.text(OVERRIDE) == "true";
    let latest = etcd.at("status.latestAvailableRevision");
    let rolling = etcd
        .items("status.nodeStatuses")
        .iter()
        .any(|entry| entry["currentRevision"] != *latest);
    let open = overridden
        || if lab.options.fencing_pair {
            rolling || sound == 2
        } else {
            sound > voters.len() / 2 + 1
        };
    // From 4.18 the gate stops only the making of revisions.
    if open || lab.since(18) {
        sign_certificates(lab).await?;
        publish_endpoints(lab).await?;
    }
    if lab.since(11) {
        keep_guards(lab).await?;
    }

    let masters = lab.etcd_nodes();
    let certificates: Option<Vec<_>> = masters.iter().map(|node| secret_uids(lab, node)).collect();
    let endpoints = noticed_endpoints(lab);
    // `targetconfigcontroller`: any change to these makes a revision.
    let inputs = certificates
        .filter(|_| open && !endpoints.is_null())
        .map(|uids| {
            json!({"reason": etcd.text("spec.forceRedeploymentReason"), "certificates": uids, "endpoints": endpoints})
        });
    rollout::advance(
        lab,
        &rollout::ETCD,
        &etcd,
        inputs,
        [
            member_conditions(lab, open),
            super::pacemaker::conditions(lab),
        ]
        .concat(),
    )
    .await
}

/// A promotion starts one more revision, after a gap in which all looks settled.
fn noticed_endpoints(lab: Lab) -> Value {
    let (now, mut memory) = (endpoints(lab), lab.memory());
    let before = memory
        .revision_inputs
        .get(rollout::ETCD.name)
        .map(|inputs| inputs["endpoints"].clone());
    let Some(before) = before.filter(|before| entries(before).count() < entries(&now).count())
    else {
        memory.endpoints_grew = None;
        return now;
    };
    let gap = Duration::from_secs(2).mul_f64(memory.settings.pace.unwrap_or(1.0));
    let since = memory.endpoints_grew.get_or_insert_with(Instant::now);
    if since.elapsed() < gap { before } else { now }
}

/// `etcdcertsigner`: the Secrets come back for as long as the Node exists.
async fn sign_certificates(lab: Lab) -> Result<()> {
    for node in lab.etcd_nodes() {
        for prefix in SECRETS {
            let name = format!("{prefix}-{}", node.name());
            let Some(&ip) = node.addresses("InternalIP").first() else {
                continue;
            };
            let hostnames = "auth.openshift.io/certificate-hostnames";
            match lab.api.store.get(api::SECRET, OPENSHIFT_ETCD, &name) {
                Some(secret) if secret.annotation(hostnames) == Some(ip) => {}
                Some(secret) => lab.api.delete(api::SECRET, &secret).await?,
                None => {
                    let pair = certificate(lab, ip)?;
                    let body = json!({
                        "metadata": {"annotations": {hostnames: ip}}, "type": "kubernetes.io/tls",
                        "stringData": {"tls.crt": pair.cert, "tls.key": pair.key},
                    });
                    lab.api
                        .create(
                            api::SECRET,
                            &api::SECRET.object(OPENSHIFT_ETCD, &name, body),
                        )
                        .await?;
                }
            }
        }
    }
    Ok(())
}

/// `etcdendpointscontroller`: voters only, by hexadecimal ID.
async fn publish_endpoints(lab: Lab) -> Result<()> {
    let started = voters(lab)
        .into_iter()
        .filter(|member| !member.name.is_empty());
    let data: Map<_, _> = started
        .map(|member| (format!("{:016x}", member.id), json!(member.ip())))
        .collect();
    match lab
        .api
        .store
        .get(api::CONFIG_MAP, OPENSHIFT_ETCD, "etcd-endpoints")
    {
        Some(old) => lab
            .api
            .edit(api::CONFIG_MAP, &old, |new| new["data"] = data.into())
            .await
            .map(drop),
        None => {
            let config =
                api::CONFIG_MAP.object(OPENSHIFT_ETCD, "etcd-endpoints", json!({"data": data}));
            lab.api.create(api::CONFIG_MAP, &config).await
        }
    }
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
fn member_conditions(lab: Lab, gate_open: bool) -> Vec<Value> {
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
    let gate = if gate_open {
        ""
    } else {
        "etcd cluster is not fault tolerant, so no revision is made"
    };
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
        condition(
            "TargetConfigControllerDegraded",
            !gate_open,
            if gate_open {
                "AsExpected"
            } else {
                "SynchronizationError"
            },
            gate,
        ),
    ]
}
