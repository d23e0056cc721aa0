//! Cluster API's Machines and health checks, v1beta1 and v1beta2, with the providers that we know.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::tinkerbell::HARDWARE_OWNER;
use crate::domain::objects::metal3::{KEPT_OFF, UNHEALTHY, WHILE_KEPT_OFF};
use crate::domain::objects::patch::Patch;
use crate::domain::objects::{CAPI_GROUP, Parsed, Raw};
use crate::model::{
    HealthCheck, Host, HostName, Kind, Machine, Membership, Meta, Node, NodeName, Pool, Role,
    Scope, Time,
};

pub const DELETE_MARK: &str = "cluster.x-k8s.io/delete-machine";
pub const REMEDIATE: &str = "cluster.x-k8s.io/remediate-machine";
pub const SKIP_REMEDIATION: &str = "cluster.x-k8s.io/skip-remediation";
pub const PAUSED: &str = "cluster.x-k8s.io/paused";
/// On a pod: Cluster API's drain skips it, or waits for it to complete.
pub const DRAIN_LABEL: &str = "cluster.x-k8s.io/drain";
pub const NO_DRAIN: &str = "machine.cluster.x-k8s.io/exclude-node-draining";
const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
pub const CLEANUP_HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup";
const REMOVED: &str = "removed-by-replace-node";

/// Whether the kind lives in the management cluster.
pub fn is_managed(kind: Kind) -> bool {
    matches!(kind, Kind::EksaCluster | Kind::Hardware | Kind::BmcMachine)
        || crate::domain::objects::resource(kind)
            .group
            .ends_with(CAPI_GROUP)
}

/// The cluster that a Node points back to, if Cluster API made it.
pub fn scope(node: &Meta) -> Option<Scope> {
    Some(Scope::ClusterApi {
        namespace: node
            .annotation("cluster.x-k8s.io/cluster-namespace")?
            .into(),
        cluster: node.annotation(CLUSTER_NAME)?.into(),
    })
}

/// Selects one cluster's objects, in a namespace that may hold several.
pub fn of_cluster(cluster: &str) -> String {
    format!("{CLUSTER_NAME}={cluster}")
}

/// The Machine that a Node says it belongs to.
pub fn machine_of(node: &Node) -> Option<&str> {
    node.meta.annotation("cluster.x-k8s.io/machine")
}

fn worded(condition: &Value) -> String {
    let [kind, reason, message] = ["/type", "/reason", "/message"].map(|key| condition.text(key));
    format!("{kind} is False: {reason} {message}").trim().into()
}

fn failure(raw: &Value) -> Option<String> {
    let places = [
        "/status/failureMessage",
        "/status/failureReason",
        "/status/deprecated/v1beta1/failureMessage",
    ];
    places.iter().find_map(|pointer| raw.some_text(pointer))
}

/// Whatever would rank the Machine as unhealthy when its set shrinks.
fn ailment(raw: &Value) -> Option<String> {
    let conditions =
        ["OwnerRemediated", "NodeHealthy", "HealthCheckSucceeded"].map(|kind| raw.condition(kind));
    failure(raw).or(conditions
        .into_iter()
        .find(|condition| condition["status"] == "False")
        .map(worded))
}

/// From 1.11 no Machine reaches the phase Failed. These conditions are False while all goes well
/// too, so only their reason or severity shows an error.
fn failing(raw: &Value) -> Option<(String, Time)> {
    let conditions = [
        "InfrastructureReady",
        "BootstrapConfigReady",
        "BootstrapReady",
    ]
    .map(|kind| raw.condition(kind));
    let is_error = |condition: &&Value| {
        let reason = condition.text("/reason");
        condition["status"] == "False"
            && (condition["severity"] == "Error"
                || ["Failed", "Error"].iter().any(|end| reason.ends_with(end)))
    };
    let timed = |condition: &Value| {
        (
            worded(condition),
            Time::parse(condition.text("/lastTransitionTime")).unwrap_or_default(),
        )
    };
    failure(raw)
        .map(|why| (why, Time::default()))
        .or(conditions.into_iter().find(is_error).map(timed))
}

pub fn machine(raw: &Value) -> Machine {
    let meta = raw.meta();
    // `metal3://NAMESPACE/HOST/MACHINE`, `tinkerbell://NAMESPACE/HARDWARE`, or of old `metal3://HOST-UID`.
    let id = raw.text("/spec/providerID");
    let path = id
        .strip_prefix("metal3://")
        .or(id.strip_prefix("tinkerbell://"));
    let hooks = meta
        .annotations
        .keys()
        .filter(|key| key.contains(".delete.hook.machine."));
    Machine {
        role: if meta.labels.contains_key("cluster.x-k8s.io/control-plane") {
            Role::Master
        } else {
            Role::Worker
        },
        phase: raw.text("/status/phase").into(),
        node: raw.some_text("/status/nodeRef/name").map(NodeName::trusted),
        host: path.map(|path| HostName::trusted(path.split('/').nth(1).unwrap_or(path))),
        infrastructure: raw.some_text("/spec/infrastructureRef/name"),
        addresses: raw.internal_addresses(),
        hooks: hooks.cloned().collect(),
        error: ailment(raw),
        failing: failing(raw),
        awaits: ["Deleting", "DrainingSucceeded"]
            .iter()
            .find_map(|kind| raw.condition(kind).some_text("/message")),
        has_failed_health_check: raw.condition("HealthCheckSucceeded")["status"] == "False",
        marked: meta.annotations.contains_key(DELETE_MARK),
        meta,
        ..Machine::default()
    }
}

/// Gives each Machine the name of its host. A provider ID is set only once the host is installed,
/// and an old one has the host's UID.
pub fn link_hosts(machines: &mut [Machine], hosts: &[Host]) {
    let by_uid: HashMap<_, _> = hosts
        .iter()
        .map(|host| (host.meta.uid.as_str(), host))
        .collect();
    let by_consumer: HashMap<_, _> = hosts
        .iter()
        .filter_map(|host| Some((host.consumer.as_deref()?, host)))
        .collect();
    for machine in machines {
        let found = match (&machine.host, &machine.infrastructure) {
            (Some(id), _) => by_uid.get(id.as_str()),
            (None, name) => name.as_deref().and_then(|name| by_consumer.get(name)),
        };
        if let Some(host) = found {
            machine.host = Some(host.name());
        }
    }
}

/// The hosts that the Machines of other clusters in the same namespace use.
pub fn hosts_of_others(hosts: &[Host], machines: &[Machine]) -> Vec<String> {
    let own: HashSet<_> = machines
        .iter()
        .filter_map(|machine| machine.host.as_ref())
        .collect();
    let is_foreign =
        |host: &&Host| host.consumer.is_some() && !host.is_spare() && !own.contains(&host.name());
    hosts
        .iter()
        .filter(is_foreign)
        .map(|host| host.meta.name.clone())
        .collect()
}

/// Whether KubeadmControlPlane removes the Machine's etcd member however the Machine is deleted.
/// It does from Cluster API 1.8.2.
pub fn has_cleanup_hook(machine: &Machine) -> bool {
    machine.hooks.iter().any(|hook| hook == CLEANUP_HOOK)
}

/// Whether a control plane's Machine is deleted, and not marked for remediation. A plan of release
/// 0.1.0 checks no etcd member, and so relies on the remediation's own check.
pub fn is_deleted_directly(machine: &Machine, membership: &Membership) -> bool {
    has_cleanup_hook(machine) && *membership != Membership::Untouched
}

/// Whether no Machine would choose this server, even after a run has released its holds.
pub fn quarantined(host: &Host) -> bool {
    UNHEALTHY.iter().any(|key| {
        host.meta
            .annotation(key)
            .is_some_and(|value| value != WHILE_KEPT_OFF)
    }) || host.consumer.as_deref() == Some(REMOVED)
}

/// Whether a host's node-reuse label names `pool`. `None` if it has no such label.
pub fn is_kept_for(host: &Host, pool: &Pool) -> Option<bool> {
    // Early releases wrote `kcp-` for a control plane.
    let prefixes: &[_] = if pool.control_plane {
        &["cp-", "kcp-"]
    } else {
        &["md-"]
    };
    let label = host.reuse.as_ref()?;
    Some(
        prefixes
            .iter()
            .any(|prefix| label.strip_prefix(prefix) == Some(&pool.target.name)),
    )
}
pub fn quarantine(kind: Kind, raw: &Value) -> Patch {
    if kind == Kind::BareMetalHost {
        return Ok(
            json!({"metadata": {"annotations": {UNHEALTHY[0]: REMOVED, UNHEALTHY[1]: REMOVED}}}),
        );
    }
    match raw
        .meta()
        .labels
        .get(HARDWARE_OWNER)
        .filter(|owner| *owner != REMOVED)
    {
        Some(owner) => Err(format!("{owner} has it")),
        None => Ok(json!({"metadata": {"labels": {HARDWARE_OWNER: REMOVED}}})),
    }
}

/// Takes every mark that a run may have set off a Machine or a Metal3 host.
pub fn unmark(kind: Kind, raw: &Value) -> Value {
    let keys = match kind {
        Kind::BareMetalHost => UNHEALTHY,
        Kind::Machine => crate::domain::objects::machine_api::DELETE_MARKS,
        _ => [DELETE_MARK, REMEDIATE],
    };
    // A host that is still kept off must stay out of every Machine's choice.
    let left = raw.meta().annotation(KEPT_OFF).map(|_| WHILE_KEPT_OFF);
    json!({"metadata": {"annotations": {keys[0]: left, keys[1]: left}}})
}

pub fn health_check(raw: &Value) -> Parsed<HealthCheck> {
    let meta = raw.meta();
    // v1beta1's place for a field, then v1beta2's.
    let either = |old, new| {
        [raw.at(old), raw.at(new)]
            .into_iter()
            .find(|value| !value.is_null())
    };
    let limit = either(
        "/spec/maxUnhealthy",
        "/spec/remediation/triggerIf/unhealthyLessThanOrEqualTo",
    );
    let range = either(
        "/spec/unhealthyRange",
        "/spec/remediation/triggerIf/unhealthyInRange",
    )
    .map(|range| {
        let (least, most) = range.text("").trim_matches(['[', ']']).split_once('-')?;
        least.parse().ok().zip(most.parse().ok())
    });
    let paused_by = Vec::from_iter(meta.annotation(PAUSED).map(String::from));
    Ok(HealthCheck {
        external: either("/spec/remediationTemplate", "/spec/remediation/templateRef").is_some(),
        limit: limit.map(|limit| limit.as_str().map_or(limit.to_string(), String::from)),
        range: range
            .map(|range| range.ok_or("its range of unhealthy Machines cannot be read"))
            .transpose()?,
        ..HealthCheck::new(
            meta.target(Kind::CapiHealthCheck),
            raw.typed("/spec/selector")?,
            paused_by,
        )
    })
}
