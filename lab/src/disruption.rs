//! Judges what is done to workloads: budgets broken, and pods forced off a server that runs.

use crate::{
    api,
    object::{Object, selects},
    reconcile::pause,
    server::{Os, Server},
    world::Lab,
};
use anyhow::Result;
use serde_json::Value;
use std::sync::Arc;

pub async fn keep_score(lab: Lab) -> Result<()> {
    let departures = std::mem::take(&mut *lab.api.store.departures());
    for departure in departures {
        let pod = &departure.pod;
        let node = pod.text("spec.nodeName");
        if departure.gone && !lab.memory().stopped_pods.remove(pod.uid()) && still_runs(lab, pod) {
            lab.harm(format!(
                "pod {} was force-deleted while {node} still ran",
                pod.name()
            ));
        }
        let lost = |other: &Value| other.uid() == pod.uid();
        if lab.kubelet(node).is_some()
            && let Some(budget) = broken_budget(lab, &departure.neighbours, lost)
            && deleted_by_client(lab, pod).await
        {
            lab.harm(format!(
                "budget {budget} was broken by deleting pod {}",
                pod.name()
            ));
        }
    }
    Ok(())
}

/// Whether a successor may now run beside this pod. A frozen server can wake at any time.
fn still_runs(lab: Lab, pod: &Value) -> bool {
    let succeeded = pod
        .controller()
        .is_some_and(|owner| !matches!(owner.text("kind"), "Node" | "DaemonSet"));
    let live = lab.servers.iter().any(|server| {
        let state = server.state();
        let node = state.install.as_ref().map(|install| install.node.as_str());
        state.os != Os::Down && node == Some(pod.text("spec.nodeName"))
    });
    succeeded
        && live
        && pod.text("status.phase") == "Running"
        && pod.at("spec.terminationGracePeriodSeconds") != 0
}

/// A budget that has too few healthy pods without the `lost` ones.
pub fn broken_budget(
    lab: Lab,
    pods: &[Arc<Value>],
    lost: impl Fn(&Value) -> bool,
) -> Option<String> {
    let broken = |budget: &Arc<Value>| {
        let healthy = pods.iter().filter(|pod| {
            pod.namespace() == budget.namespace()
                && budget.has("spec.selector")
                && selects(budget.at("spec.selector"), pod)
                && pod.is("Ready")
                && !pod.deleting()
        });
        let (gone, left): (Vec<_>, Vec<_>) = healthy.partition(|pod| lost(pod));
        !gone.is_empty() && (left.len() as u64) < budget.number("status.desiredHealthy")
    };
    let budget = lab.api.store.all(api::BUDGET).into_iter().find(broken)?;
    Some(format!("{}/{}", budget.namespace(), budget.name()))
}

/// The audit entries that are about this pod.
fn audited(lab: Lab, pod: &Value) -> Vec<Value> {
    let audit = std::fs::read_to_string(lab.dir.join("audit.log")).unwrap_or_default();
    let lines = audit.lines().filter(|line| line.contains(pod.name()));
    let entries = lines.filter_map(|line| serde_json::from_str::<Value>(line).ok());
    entries
        .filter(|entry| {
            entry.text("objectRef.resource") == "pods" && entry.text("objectRef.name") == pod.name()
        })
        .collect()
}

/// Evictions were checked by the API server, and an owner may scale its own pods down.
async fn deleted_by_client(lab: Lab, pod: &Value) -> bool {
    // The audit entry follows the reply.
    pause(200).await;
    audited(lab, pod).iter().any(|entry| {
        entry["verb"] == "delete"
            && entry.number("responseStatus.code") < 300
            && !matches!(
                entry.text("user.username"),
                "system:lab" | "system:kube-controller-manager"
            )
    })
}

/// A silent kubelet's pods still serve. Cutting the power under one whose eviction a budget has
/// refused goes round that budget.
pub fn judge_silent_node(lab: Lab, server: &Server, cause: &str) {
    let Some(install) = server.install() else {
        return;
    };
    let silent = {
        let state = server.state();
        state.os == Os::Running && state.kubelet_stopped
    };
    if !silent || lab.memory().settings.consent.contains(&server.name) {
        return;
    }
    for pod in lab
        .api
        .store
        .all(api::POD)
        .iter()
        .filter(|pod| pod.text("spec.nodeName") == install.node && !pod.deleting())
    {
        let refused = |entry: &Value| {
            entry.text("objectRef.subresource") == "eviction"
                && entry.number("responseStatus.code") == 429
        };
        if audited(lab, pod).iter().any(refused) {
            lab.harm(format!(
                "the budget of pod {} was bypassed as {cause} powered {} off",
                pod.name(),
                server.name
            ));
        }
    }
}
