//! Argo CD, with the folder `git` as its repository (argoproj/argo-cd, `docs/user-guide/`:
//! `auto_sync.md`, `resource_tracking.md` and `skip_reconcile.md`).

use super::{
    find,
    kinds::{self, APPLICATION},
};
use crate::{
    api::Kind,
    delay,
    object::{Object, entries, now, unset},
    options::Tracking,
    world::Lab,
};
use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use serde_json::{Value, json};
use std::{collections::HashMap, fs, sync::Arc};

pub const FOLDER: &str = "git";
pub const MANAGER: &str = "argocd-controller";
const ANNOTATION: &str = "argocd.argoproj.io/tracking-id";
const LABEL: &str = "app.kubernetes.io/instance";

/// By path: what was last applied, and what the API server made of it.
pub type State = HashMap<String, (Value, Value)>;

/// Where an object says which Application it belongs to, and what it says.
fn mark(
    lab: Lab,
    application: &str,
    kind: Kind,
    object: &Value,
) -> (&'static str, &'static str, String) {
    let (group, namespace, name) = (kind.group(), object.namespace(), object.name());
    match lab.options.tracking {
        Tracking::Label => ("labels", LABEL, application.into()),
        Tracking::Annotation => {
            let id = format!("{application}:{group}/{}:{namespace}/{name}", kind.name);
            ("annotations", ANNOTATION, id)
        }
    }
}

/// The revision, and the objects of the folder's YAML files.
fn read(lab: Lab) -> Result<(String, Vec<(Kind, Value)>)> {
    let files = fs::read_dir(lab.dir.join(FOLDER))?.flatten();
    let mut paths = Vec::from_iter(files.map(|file| file.path()));
    paths.retain(|path| {
        path.extension()
            .is_some_and(|own| own == "yaml" || own == "yml")
    });
    paths.sort();
    let (mut content, mut objects) = (String::new(), Vec::new());
    for path in paths {
        let file = path.file_name().unwrap_or_default().display();
        let text = fs::read_to_string(&path)?;
        let object: Value =
            serde_saphyr::from_str(&text).with_context(|| format!("cannot parse {file}"))?;
        let kind = kinds::of(lab, &object)
            .with_context(|| format!("{file} has no kind that the hub serves"))?;
        ensure!(!object.name().is_empty(), "{file} has no name");
        content += &text;
        objects.push((kind, object));
    }
    // A host is applied after what it needs.
    objects.sort_by_key(|(kind, _)| *kind == crate::api::HOST);
    let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, content.as_bytes());
    let revision = hash.as_ref().iter().map(|byte| format!("{byte:02x}"));
    Ok((revision.collect(), objects))
}

/// Only fields that Git has count, and a list counts as a whole.
fn has_drifted(wanted: &Value, stored: &Value, live: &Value) -> bool {
    match wanted {
        Value::Object(_) => {
            entries(wanted).any(|(key, own)| has_drifted(own, &stored[key], &live[key]))
        }
        _ => stored != live,
    }
}

fn is_synced(lab: Lab, kind: Kind, wanted: &Value) -> bool {
    let live = find(lab, kind, wanted.namespace(), wanted.name());
    let last = lab.memory().hub.argo.get(&kind.path_of(wanted)).cloned();
    live.zip(last).is_some_and(|(live, (applied, stored))| {
        applied == *wanted && !has_drifted(wanted, &stored, &live)
    })
}

pub async fn reconcile(lab: Lab, application: Arc<Value>) -> Result<()> {
    if application.annotation("argocd.argoproj.io/skip-reconcile") == Some("true") {
        return Ok(());
    }
    let mut status = application["status"].clone();
    let mut has_failed = false;
    match read(lab) {
        Ok((revision, objects)) => {
            unset(&mut status, "conditions");
            has_failed = compare(lab, &application, &mut status, &revision, objects).await;
        }
        Err(error) => {
            status["sync"]["status"] = json!("Unknown");
            status["conditions"] =
                json!([{"type": "ComparisonError", "message": format!("{error:#}")}]);
        }
    }
    // An Application has no status subresource.
    lab.hub
        .edit(APPLICATION, &application, |new| new["status"] = status)
        .await?;
    if has_failed {
        delay::play(lab, "sync-retry", application.name(), 2000).await;
    }
    Ok(())
}

/// Writes the comparison into the status, and syncs if the policy asks for it. Says whether a
/// sync failed.
async fn compare(
    lab: Lab,
    application: &Value,
    status: &mut Value,
    revision: &str,
    mut objects: Vec<(Kind, Value)>,
) -> bool {
    for (kind, object) in &mut objects {
        let (field, key, value) = mark(lab, application.name(), *kind, object);
        object["metadata"][field][key] = json!(value);
    }
    let mut extra = Vec::new();
    for kind in kinds::watched(lab) {
        let is_extra = |live: &Arc<Value>| {
            let (field, key, value) = mark(lab, application.name(), kind, live);
            let is_wanted =
                |(own, object): &(Kind, Value)| own.path_of(object) == kind.path_of(live);
            live["metadata"][field][key] == value && !objects.iter().any(is_wanted)
        };
        let all = lab.hub.store.all(kind).into_iter();
        extra.extend(all.filter(is_extra).map(|live| (kind, live)));
    }
    let (mut resources, mut stale) = (Vec::new(), Vec::new());
    for (kind, object) in &objects {
        let is_synced = is_synced(lab, *kind, object);
        resources.push(resource(*kind, object, is_synced));
        stale.extend((!is_synced).then_some((*kind, object)));
    }
    for (kind, live) in &extra {
        let mut own = resource(*kind, live, false);
        own["requiresPruning"] = json!(true);
        resources.push(own);
    }
    let spec = &application["spec"];
    status["resources"] = json!(resources);
    status["health"] = json!({"status": "Healthy"});
    status["sourceType"] = json!("Directory");
    status["sync"] = json!({
        "status": verdict(stale.is_empty() && extra.is_empty()), "revision": revision,
        "comparedTo": {"source": spec["source"], "destination": spec["destination"]},
    });

    let policy = spec.at("syncPolicy.automated");
    let is_new = status.text("operationState.syncResult.revision") != revision;
    extra.retain(|(_, live)| policy.flag("prune") && !live.deleting() && !objects.is_empty());
    let is_due =
        !policy.is_null() && policy["enabled"] != false && (is_new || policy.flag("selfHeal"));
    if !is_due || (stale.is_empty() && extra.is_empty()) {
        return false;
    }
    let mut faults = Vec::new();
    for (kind, live) in extra {
        faults.extend(lab.hub.delete(kind, &live).await.err());
    }
    for (kind, object) in stale {
        match lab.hub.apply_as(kind, object, MANAGER, false).await {
            Ok(stored) => {
                lab.hub.store.refresh(kind, &stored);
                let entry = (object.clone(), stored);
                lab.memory().hub.argo.insert(kind.path_of(object), entry);
            }
            Err(error) => faults.push(error),
        }
    }
    let (phase, message) = match faults.first() {
        None => ("Succeeded", "successfully synced (all tasks run)".into()),
        Some(error) => (
            "Failed",
            format!("one or more objects failed to apply, reason: {error}"),
        ),
    };
    status["operationState"] = json!({
        "phase": phase, "message": message, "startedAt": now(), "finishedAt": now(),
        "operation": {"initiatedBy": {"automated": true}, "sync": {"revision": revision}},
        "syncResult": {"revision": revision, "source": spec["source"]},
    });
    !faults.is_empty()
}

fn verdict(is_synced: bool) -> &'static str {
    if is_synced { "Synced" } else { "OutOfSync" }
}

fn resource(kind: Kind, object: &Value, is_synced: bool) -> Value {
    let mut own = json!({
        "group": kind.group(), "version": kind.api_version.rsplit('/').next(), "kind": kind.name,
        "namespace": object.namespace(), "name": object.name(), "status": verdict(is_synced),
    });
    if let Some(fields) = own.as_object_mut() {
        fields.retain(|_, value| value != "");
    }
    own
}
