//! The ClusterInstance operator (stolostron/siteconfig, `internal/controller/`:
//! `clusterinstance_controller.go`, `clusterinstance/validator.go` and `deletion/deletion.go`).

use super::{
    find,
    kinds::{self, INSTANCE},
    templates::{self, Fate, OWNED_BY, Rendered},
};
use crate::{
    api, delay,
    object::{Object, condition, now, set_condition, unset},
    timings,
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::sync::Arc;

pub const MANAGER: &str = "siteconfig-controller";
const FINALIZER: &str = "clusterinstance.siteconfig.open-cluster-management.io/finalizer";
const PAUSED: &str = "clusterinstance.siteconfig.open-cluster-management.io/paused";

/// It does nothing until the spec's generation changes.
pub async fn reconcile(lab: Lab, instance: Arc<Value>) -> Result<()> {
    let hub = &lab.hub;
    if instance.annotation(PAUSED).is_some()
        || (!instance.deleting() && hub.finalize(INSTANCE, &instance, FINALIZER, true).await?)
    {
        return Ok(());
    }
    let (mut status, generation) = (
        instance["status"].clone(),
        instance.at("metadata.generation"),
    );
    unset(&mut status, "paused");
    let is_done = if instance.deleting() {
        prune(lab, &instance, &mut status, |_| true).await?
    } else {
        status["observedGeneration"] == *generation || render(lab, &instance, &mut status).await?
    };
    if is_done {
        status["observedGeneration"] = generation.clone();
    }
    let instance = hub.set_status(INSTANCE, &instance, status).await?;
    if instance.has("status.paused") {
        let patch = json!({"metadata": {"annotations": {PAUSED: ""}}});
        hub.merge(INSTANCE, &instance, MANAGER, &patch).await?;
    } else if !is_done {
        delay::spend(
            lab,
            "render-retry",
            instance.name(),
            timings::of_minutes(lab, 1),
        )
        .await;
    } else if instance.deleting() {
        hub.finalize(INSTANCE, &instance, FINALIZER, false).await?;
    }
    Ok(())
}

/// Records how a stage went, and says whether it passed.
fn note(status: &mut Value, kind: &str, fault: Option<String>) -> bool {
    let own = match &fault {
        None => condition(kind, true, "Completed", "Succeeded"),
        Some(why) => condition(kind, false, "Failed", why),
    };
    set_condition(status, own);
    fault.is_none()
}

/// An entry that is being pruned needs its BMC Secret too, although its host takes that along.
fn fault(lab: Lab, instance: &Value) -> Option<String> {
    let (spec, namespace) = (&instance["spec"], instance.namespace());
    let pull = spec.text("pullSecretRef.name");
    if find(lab, api::SECRET, namespace, pull).is_none() {
        return Some(format!(
            "failed to validate Pull Secret: [{pull} in namespace {namespace}]"
        ));
    }
    spec.items("nodes").iter().find_map(|node| {
        let (name, (namespace, _)) = (node.text("bmcCredentialsName.name"), templates::place(spec, node));
        find(lab, api::SECRET, namespace, name).is_none().then(|| {
            format!(
                "failed to validate BMC credentials: {name} in namespace {namespace} [Node: Hostname={}]",
                node.text("hostName")
            )
        })
    })
}

fn is_about(entry: &Value, own: &Rendered) -> bool {
    entry["kind"] == own.kind.name
        && entry["name"] == own.object.name()
        && entry.text("namespace") == own.object.namespace()
}

fn list(status: &mut Value, own: &Rendered, state: &str) {
    let mut entry = json!({
        "apiGroup": own.kind.api_version, "kind": own.kind.name, "name": own.object.name(),
        "syncWave": own.wave, "status": state, "lastAppliedTime": now(),
    });
    if !own.object.namespace().is_empty() {
        entry["namespace"] = json!(own.object.namespace());
    }
    let mut entries = status.items("manifestsRendered").to_vec();
    match entries.iter_mut().find(|old| is_about(old, own)) {
        Some(old) => *old = entry,
        None => entries.push(entry),
    }
    status["manifestsRendered"] = json!(entries);
}

/// Validates, prunes, tries and applies. Says whether all of it is done. The objects of an entry
/// that was removed stay.
async fn render(lab: Lab, instance: &Value, status: &mut Value) -> Result<bool> {
    let invalid = fault(lab, instance)
        .map(|why| format!("Validation failed: resource validation failed: {why}"));
    if !note(status, "ClusterInstanceValidated", invalid) {
        return Ok(false);
    }
    note(status, "RenderedTemplates", None);
    let all = templates::render(instance);
    let with = |fate| all.iter().filter(move |own| own.fate == fate);
    let is_pruned = |entry: &Value| with(Fate::Prune).any(|own| is_about(entry, own));
    if !prune(lab, instance, status, is_pruned).await? {
        return Ok(false);
    }
    with(Fate::Suppress).for_each(|own| list(status, own, "suppressed"));
    for (stage, dry_run) in [
        ("RenderedTemplatesValidated", true),
        ("RenderedTemplatesApplied", false),
    ] {
        let mut fault = None;
        for own in with(Fate::Apply) {
            let outcome = lab
                .hub
                .apply_as(own.kind, &own.object, MANAGER, dry_run)
                .await;
            match outcome {
                Ok(_) => list(status, own, if dry_run { "validated" } else { "rendered" }),
                Err(error) => {
                    list(status, own, "failed");
                    fault = Some(format!(
                        "failed to apply object using Server-Side Apply: {error}"
                    ));
                }
            }
        }
        if !note(status, stage, fault) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Deletes listed objects, the last wave first, and says whether they are gone. One that has lost
/// its label is forgotten, and stays.
async fn prune(
    lab: Lab,
    instance: &Value,
    status: &mut Value,
    is_due: impl Fn(&Value) -> bool,
) -> Result<bool> {
    let (mut entries, owner) = (
        status.items("manifestsRendered").to_vec(),
        templates::owner(instance),
    );
    let object = |entry: &Value| {
        let kind = kinds::of(
            lab,
            &json!({"apiVersion": entry["apiGroup"], "kind": entry["kind"]}),
        )?;
        let object = find(lab, kind, entry.text("namespace"), entry.text("name"))?;
        (object.label(OWNED_BY) == Some(&owner)).then_some((kind, object))
    };
    entries.retain(|entry| !is_due(entry) || object(entry).is_some());
    let due = entries.iter().filter(|entry| is_due(entry));
    let wave = due.map(|entry| entry.number("syncWave")).max();
    for entry in &mut entries {
        let is_next = is_due(entry) && Some(entry.number("syncWave")) == wave;
        let Some((kind, object)) = object(entry).filter(|_| is_next) else {
            continue;
        };
        entry["status"] = json!("deletion-in-progress");
        let limit = timings::of_minutes(lab, 30).as_secs_f64();
        if !object.deleting() {
            lab.hub.delete(kind, &object).await?;
        } else if object.age("metadata.deletionTimestamp") as f64 > limit {
            entry["status"] = json!("deletion-attempt-timed-out");
            let (namespace, name) = (object.namespace(), object.name());
            let reason = format!(
                "deletion timeout exceeded for object ({}:{namespace}/{name})",
                kind.name
            );
            status["paused"] = json!({"reason": reason, "timeSet": now()});
        }
    }
    status["manifestsRendered"] = json!(entries);
    Ok(wave.is_none())
}
