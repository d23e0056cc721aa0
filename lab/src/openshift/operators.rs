//! The status of ClusterOperators.

use super::{rollout::OPERANDS, workloads};
use crate::{
    api, etcd,
    object::{Object, condition, set_condition},
    timings,
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::sync::Arc;

pub const NAMES: [&str; 12] = [
    "authentication",
    "baremetal",
    "dns",
    "etcd",
    "ingress",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "machine-api",
    "machine-approver",
    "machine-config",
    "network",
];

/// Why an operator is degraded and why it is progressing; empty if it is not.
fn troubles(lab: Lab, name: &str) -> (String, String) {
    // A static-pod operator sums up its resource's conditions (library-go, `operator/status`).
    if let Some(operand) = OPERANDS.iter().find(|operand| operand.name == name) {
        let resource = lab
            .api
            .store
            .get(operand.kind, "", "cluster")
            .unwrap_or_default();
        // cluster-etcd-operator, `pkg/operator/starter.go`.
        let inertia = timings::of_minutes(
            lab,
            match name {
                "etcd" if lab.since(21) => 10,
                "etcd" => 2,
                _ => 0,
            },
        );
        let union = |suffix| {
            let all = resource.items("status.conditions").iter();
            let is_due = |c: &&Value| {
                suffix != "Degraded" || c.age("lastTransitionTime") as f64 >= inertia.as_secs_f64()
            };
            let held = all
                .filter(|c| c.text("type").ends_with(suffix) && c["status"] == "True")
                .filter(is_due);
            held.map(|c| format!("{}: {}", c.text("type"), c.text("message")))
                .collect::<Vec<_>>()
                .join("\n")
        };
        return (union("Degraded"), union("Progressing"));
    }
    let when = |holds: bool, message: String| if holds { message } else { String::new() };
    let unready = || {
        lab.api
            .store
            .all(api::NODE)
            .iter()
            .filter(|node| !node.is("Ready"))
            .count()
    };
    match name {
        // Its API server wants one pod on each master.
        "authentication" => {
            let wanted = usize::from(lab.options.masters);
            let missing =
                wanted.saturating_sub(lab.masters().iter().filter(|node| node.is("Ready")).count());
            let message = format!(
                "APIServerDeploymentDegraded: {missing} of {wanted} requested instances are unavailable for apiserver.openshift-oauth-apiserver"
            );
            (when(missing > 0, message), String::new())
        }
        "machine-config" => {
            let message = format!(
                "daemonset machine-config-daemon is not ready (unavailable: {})",
                unready()
            );
            (when(unready() > 0, message), String::new())
        }
        "network" | "dns" => {
            let message = format!("DaemonSet is not available (awaiting {} nodes)", unready());
            (String::new(), when(unready() > 0, message))
        }
        "baremetal" => (
            String::new(),
            when(
                !lab.api.store.all(api::PROVISIONING).is_empty() && !workloads::IRONIC.works(lab),
                "Applying metal3 resources".into(),
            ),
        ),
        _ => Default::default(),
    }
}

pub async fn report(lab: Lab, operator: Arc<Value>) -> Result<()> {
    let name = operator.name();
    let forced = lab.memory().settings.degraded.contains(name);
    // An operator that is down leaves its last report standing.
    let reports = match name {
        "etcd" => etcd::operator::works(lab),
        "baremetal" => workloads::CLUSTER_BAREMETAL.works(lab),
        _ => NAMES.contains(&name),
    };
    if !reports && !forced {
        return Ok(());
    }
    let (mut degraded, progressing) = troubles(lab, name);
    if forced {
        degraded = format!("{name} failed to reconcile its operand");
    }
    let mut status = operator["status"].clone();
    status["versions"] = json!([{"name": "operator", "version": lab.options.release()}]);
    for (kind, reason, message) in [
        ("Degraded", "OperandDegraded", degraded),
        ("Progressing", "RollingOut", progressing),
    ] {
        let holds = !message.is_empty();
        set_condition(
            &mut status,
            condition(
                kind,
                holds,
                if holds { reason } else { "AsExpected" },
                &message,
            ),
        );
    }
    for kind in ["Available", "Upgradeable"] {
        set_condition(&mut status, condition(kind, true, "AsExpected", ""));
    }
    if name == "baremetal" {
        set_condition(&mut status, condition("Disabled", false, "", ""));
    }
    lab.api
        .set_status(api::CLUSTER_OPERATOR, &operator, status)
        .await
        .map(drop)
}
