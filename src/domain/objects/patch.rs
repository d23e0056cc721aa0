//! Merge patches for objects that others own. Each is made from the object as it stands, and
//! names only the keys that it means to change.

use serde_json::{Value, json};

use super::json::Raw;
use super::kind::HOSTS_NAMESPACE;
use super::kubernetes::OUT_OF_SERVICE;
use super::machine_api::{DELETE_MARKS, PAUSED, consumer_ref};
use super::metal3::{DETACHED, INSPECT, INSPECTED_FOR, KEPT_OFF, UNHEALTHY, WHILE_KEPT_OFF};
use super::openshift::QUORUM_OVERRIDE;
use crate::model::{
    Change, Hold, Kind, Labels, Network, New, RUN_ANNOTATION, RootHints, RunId, SPARE_CONSUMER,
    Taint,
};

/// A patch, or why the object is no longer fit for it.
pub type Patch = Result<Value, String>;

/// Applies a merge patch as the API server would (RFC 7386).
pub fn merge(object: &mut Value, patch: &Value) {
    let Value::Object(changes) = patch else {
        return object.clone_from(patch);
    };
    if !object.is_object() {
        *object = json!({});
    }
    for (key, change) in changes {
        match (change, object.as_object_mut()) {
            (Value::Null, Some(fields)) => drop(fields.shift_remove(key)),
            _ => merge(&mut object[key], change),
        }
    }
}

pub fn annotate(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"annotations": {key: value.into()}}})
}

/// What a run writes where a pause says who asked for it.
pub fn pause_reason(run: &RunId) -> String {
    format!("replace-node {run}")
}

fn pause_requests(raw: &Value, run: &RunId, paused: bool) -> Patch {
    let mut requests: Vec<String> = raw.typed("/spec/pauseRequests")?;
    requests.retain(|request| *request != pause_reason(run));
    requests.extend(paused.then(|| pause_reason(run)));
    Ok(json!({"spec": {"pauseRequests": (!requests.is_empty()).then_some(requests)}}))
}

pub fn replicas(raw: &Value, from: u32, to: u32) -> Patch {
    match raw.typed::<u32>("/spec/replicas")? {
        now if now == from || now == to => Ok(json!({"spec": {"replicas": to}})),
        now => Err(format!("someone else has scaled it to {now}")),
    }
}

/// Points a host at `to`, provided that it is free or reserved as `from`.
pub fn consumer(raw: &Value, from: &str, to: Option<&str>) -> Patch {
    let patch = json!({"spec": {"consumerRef": to.map(consumer_ref)}});
    if_unclaimed(raw, to, patch.clone()).or_else(|_| if_unclaimed(raw, Some(from), patch))
}

/// Has a host inspected again. Cleaning, which would follow, erases every disk.
pub fn inspect(online: bool) -> Value {
    json!({"metadata": {"annotations": {INSPECT: ""}}, "spec": {"online": online, "automatedCleaningMode": "disabled"}})
}

pub fn unless_installed(raw: &Value, patch: Value) -> Patch {
    let host = super::metal3::host(raw)?;
    match host.deploying || host.externally_provisioned {
        true => Err("it has been put to use".into()),
        false => Ok(patch),
    }
}

/// Marks an object as a run's own, unless another run has done so.
pub fn adopt(raw: &Value, run: &RunId) -> Patch {
    match raw.meta().annotation(RUN_ANNOTATION) {
        Some(other) if other != run.as_str() => Err(format!("run {other} has taken it")),
        _ => Ok(annotate(RUN_ANNOTATION, run.as_str())),
    }
}

/// Leaves alone a mark that someone else has set, or that a run has set for good.
fn keep_off(raw: &Value, is_kept: bool) -> Value {
    let (meta, mut patch) = (
        raw.meta(),
        annotate(KEPT_OFF, is_kept.then_some(r#"{"mode":"hard"}"#)),
    );
    for key in UNHEALTHY.into_iter().filter(|key| {
        meta.annotation(key)
            .is_none_or(|value| value == WHILE_KEPT_OFF)
    }) {
        patch["metadata"]["annotations"][key] = json!(is_kept.then_some(WHILE_KEPT_OFF));
    }
    patch
}

const AT_BMC: &str = "this hold is at a BMC, and on no object";

pub fn take(hold: &Hold, raw: &Value, run: &RunId) -> Patch {
    Ok(match &hold.change {
        Change::QuorumOverride { .. } => {
            json!({"spec": {"unsupportedConfigOverrides": {QUORUM_OVERRIDE: true}}})
        }
        Change::Paused if hold.target.kind == Kind::NodeHealthCheck => {
            pause_requests(raw, run, true)?
        }
        Change::Paused => annotate(PAUSED, pause_reason(run)),
        Change::Reserved {
            consumer: name,
            was_spare,
        } => consumer(
            raw,
            if *was_spare { SPARE_CONSUMER } else { name },
            Some(name),
        )?,
        Change::Booted(boot) => {
            let mut patch = inspect(true);
            patch["metadata"]["annotations"][INSPECTED_FOR] = json!(boot.mark);
            if let Some(name) = &boot.network {
                patch["spec"]["preprovisioningNetworkDataName"] = json!(name);
            }
            unless_installed(raw, patch)?
        }
        Change::OutOfService => {
            let taint = Taint {
                key: OUT_OF_SERVICE.into(),
                value: "nodeshutdown".into(),
                effect: "NoExecute".into(),
            };
            json!({"spec": {"taints": taints(raw, &[taint])}})
        }
        Change::Detached => detach(),
        Change::KeptOff { consumer } if super::metal3::consumer(raw).as_ref() != Some(consumer) => {
            return Err(format!("{consumer} no longer has it"));
        }
        Change::KeptOff { .. } => keep_off(raw, true),
        Change::Cordoned => json!({"spec": {"unschedulable": true}}),
        Change::Annotated { key } => annotate(key, "true"),
        Change::AnnotationRemoved { key, .. } => annotate(key, Value::Null),
        Change::LabelRemoved { key, .. } => json!({"metadata": {"labels": {key: null}}}),
        Change::LimitsPinned { at, .. } => json!({"spec": {"minReplicas": at, "maxReplicas": at}}),
        Change::ScaledDown { prior } => replicas(raw, *prior, prior.saturating_sub(1))?,
        Change::Inserted => return Err(AT_BMC.into()),
    })
}

pub fn release(hold: &Hold, raw: &Value, run: &RunId) -> Patch {
    Ok(match &hold.change {
        Change::QuorumOverride { prior } => {
            let overrides = raw.at("/spec/unsupportedConfigOverrides").as_object();
            let others = overrides.is_some_and(|all| all.keys().any(|key| key != QUORUM_OVERRIDE));
            let kept = (others || prior.is_some()).then(|| json!({QUORUM_OVERRIDE: prior}));
            json!({"spec": {"unsupportedConfigOverrides": kept}})
        }
        Change::Paused if hold.target.kind == Kind::NodeHealthCheck => {
            pause_requests(raw, run, false)?
        }
        Change::Paused => annotate(PAUSED, Value::Null),
        Change::Reserved {
            consumer: name,
            was_spare,
        } => consumer(raw, name, was_spare.then_some(SPARE_CONSUMER))?,
        Change::Booted(boot) => {
            let mut patch = json!({"spec": {"online": boot.was_online}});
            // Its ramdisk, and what inspection has recorded, have the run's network until it boots again.
            if boot.network.is_some() {
                patch = inspect(boot.was_online);
                patch["spec"]["preprovisioningNetworkDataName"] = json!(boot.prior_network);
            }
            patch["metadata"]["annotations"][INSPECTED_FOR] = Value::Null;
            unless_installed(raw, patch)?
        }
        Change::OutOfService => without_taint(raw, OUT_OF_SERVICE),
        Change::Detached => annotate(DETACHED, Value::Null),
        Change::KeptOff { .. } => keep_off(raw, false),
        Change::Cordoned => json!({"spec": {"unschedulable": null}}),
        Change::Annotated { key } => annotate(key, Value::Null),
        Change::AnnotationRemoved { key, prior } => annotate(key, prior.as_str()),
        Change::LabelRemoved { key, prior } => json!({"metadata": {"labels": {key: prior}}}),
        Change::LimitsPinned { min, max, .. } => {
            json!({"spec": {"minReplicas": min, "maxReplicas": max}})
        }
        Change::ScaledDown { prior } => replicas(raw, prior.saturating_sub(1), *prior)?,
        Change::Inserted => return Err(AT_BMC.into()),
    })
}

/// The object's taints with `wanted` added. A merge patch replaces the whole list.
pub fn taints(raw: &Value, wanted: &[Taint]) -> Value {
    let kept = raw.items("/spec/taints").iter().filter(|taint| {
        !wanted.iter().any(|wanted| {
            taint["key"] == wanted.key.as_str() && taint["effect"] == wanted.effect.as_str()
        })
    });
    kept.cloned()
        .chain(wanted.iter().map(|taint| json!(taint)))
        .collect()
}

pub fn without_taint(raw: &Value, key: &str) -> Value {
    let kept = raw
        .items("/spec/taints")
        .iter()
        .filter(|taint| taint["key"] != key);
    json!({"spec": {"taints": Vec::from_iter(kept)}})
}

/// Puts the new node's labels and taints on its Machine or its Node.
pub fn decorate(kind: Kind, raw: &Value, labels: &Labels, wanted: &[Taint]) -> Value {
    let metadata = json!({"labels": labels});
    let taints = taints(raw, wanted);
    if kind == Kind::Machine {
        json!({"spec": {"metadata": metadata, "taints": taints}})
    } else {
        json!({"metadata": metadata, "spec": {"taints": taints}})
    }
}

pub fn force_redeployment(reason: &str) -> Value {
    json!({"spec": {"forceRedeploymentReason": reason}})
}

pub fn disable_cleaning() -> Value {
    json!({"spec": {"automatedCleaningMode": "disabled"}})
}

/// With no options, which could delay the host's deletion.
pub fn detach() -> Value {
    // Without its mark, a later rotation does not take the host for its own and attach it.
    json!({"metadata": {"annotations": {DETACHED: "", super::metal3::ROTATING: null}}})
}

/// Passes `patch` only for a host that nobody has, or that is reserved as `reservation`.
pub fn if_unclaimed(raw: &Value, reservation: Option<&str>, patch: Value) -> Patch {
    match super::metal3::consumer(raw) {
        Some(now) if Some(now.as_str()) != reservation => Err(format!("{now} has claimed it")),
        _ => Ok(patch),
    }
}

pub fn mark_for_deletion() -> Value {
    json!({"metadata": {"annotations": {DELETE_MARKS[0]: "true", DELETE_MARKS[1]: "true"}}})
}

pub fn root_and_labels(raw: &Value, root: &RootHints, labels: &Labels) -> Value {
    // Hints add up, so each one that the plan lacks has to go.
    let mut hints = json!(root);
    let stale = raw
        .at("/spec/rootDeviceHints")
        .as_object()
        .into_iter()
        .flatten();
    for (key, _) in stale {
        if hints.get(key).is_none() {
            hints[key] = Value::Null;
        }
    }
    json!({"metadata": {"labels": labels}, "spec": {"rootDeviceHints": hints}})
}

/// Sets what may still change on a host that has not been installed.
pub fn configure_host(raw: &Value, new: &New) -> Patch {
    let mut patch = root_and_labels(raw, &new.root, &new.host_labels);
    if matches!(new.network, Network::Data { .. }) && !new.inspects_again {
        patch["spec"]["preprovisioningNetworkDataName"] = json!(new.network_secret);
    }
    if_unclaimed(raw, new.reservation.as_deref(), patch)
}

/// What the Machine API would write on a host that it claims.
pub fn deploy(new: &New) -> Value {
    json!({"spec": {
        "online": true,
        "consumerRef": null,
        "customDeploy": {"method": "install_coreos"},
        "userData": {"name": new.user_data, "namespace": HOSTS_NAMESPACE},
    }})
}

/// A CSR's conditions with our approval added.
pub fn approve(raw: &Value, run: &RunId) -> Patch {
    if raw.is("Denied") {
        return Err("it has been denied".into());
    }
    let mut conditions = raw.items("/status/conditions").to_vec();
    if !raw.is("Approved") {
        conditions.push(json!({
            "type": "Approved",
            "status": "True",
            "reason": "ReplaceNodeApprove",
            "message": format!("Approved by replace-node run {run}"),
        }));
    }
    Ok(json!({"status": {"conditions": conditions}}))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Meta;

    fn released(kind: Kind, change: Change, spec: Value) -> Patch {
        let hold = Hold::new(Meta::default().target(kind), change);
        release(&hold, &json!({"spec": spec}), &RunId::trusted("r"))
    }

    #[test]
    fn releasing_the_override_leaves_other_keys_alone() {
        let change = || Change::QuorumOverride { prior: None };
        let shared = json!({"unsupportedConfigOverrides": {QUORUM_OVERRIDE: true, "other": 1}});
        assert_eq!(
            released(Kind::Etcd, change(), shared).unwrap(),
            json!({"spec": {"unsupportedConfigOverrides": {QUORUM_OVERRIDE: null}}})
        );
        let alone = json!({"unsupportedConfigOverrides": {QUORUM_OVERRIDE: true}});
        assert_eq!(
            released(Kind::Etcd, change(), alone).unwrap(),
            json!({"spec": {"unsupportedConfigOverrides": null}})
        );
    }

    #[test]
    fn another_partys_pause_outlasts_ours() {
        let spec = json!({"pauseRequests": ["upgrade", "replace-node r"]});
        assert_eq!(
            released(Kind::NodeHealthCheck, Change::Paused, spec).unwrap(),
            json!({"spec": {"pauseRequests": ["upgrade"]}})
        );
    }

    #[test]
    fn a_claimed_host_is_not_released_from_under_its_machine() {
        let change = Change::Reserved {
            consumer: "ours".into(),
            was_spare: false,
        };
        let spec = json!({"consumerRef": {"name": "theirs"}});
        assert!(released(Kind::BareMetalHost, change, spec).is_err());
    }
}
