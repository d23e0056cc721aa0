//! The changes to a ClusterInstance or to Git, as edits and as files for a person to commit.

use serde_json::{Value, json};

use super::manifests::Manifests;
use crate::domain::objects::patch::{Patch, merge};
use crate::domain::objects::{Raw, render, resource};
use crate::model::{HubChange, HubPlan, HubRoute, Kind, Plan, Target};

pub struct Commit {
    pub file_name: String,
    pub text: String,
}

/// The plan's changes, in order.
pub fn changes(plan: &Plan) -> Vec<HubChange> {
    use HubChange::*;
    let mut all = match plan.hub() {
        Some(HubPlan {
            route: HubRoute::Instance { index: Some(_), .. },
            ..
        }) => vec![DeleteHost, RemoveEntry],
        Some(HubPlan {
            route: HubRoute::Manifests { .. },
            host: Some(_),
            ..
        }) => vec![if plan.hosted().is_some() {
            KeepOff
        } else {
            DeleteHost
        }],
        Some(HubPlan {
            route: HubRoute::Instance { .. } | HubRoute::Manifests { .. },
            ..
        }) => Vec::new(),
        Some(HubPlan {
            route: HubRoute::Direct,
            ..
        })
        | None => return Vec::new(),
    };
    if plan.successor().is_some() {
        all.insert(
            if plan.adds_member_first() {
                0
            } else {
                all.len()
            },
            AddHost,
        );
    }
    all
}

/// Such as "commit 2 of 3".
pub fn title(plan: &Plan, change: HubChange) -> String {
    let all = changes(plan);
    format!("commit {} of {}", number(&all, change), all.len())
}

fn number(all: &[HubChange], change: HubChange) -> usize {
    all.iter().take_while(|own| **own != change).count() + 1
}

fn reference(kind: Kind) -> Value {
    let name = if kind == Kind::HubHost {
        Kind::BareMetalHost
    } else {
        kind
    };
    json!({"apiVersion": resource(kind).api_version(), "kind": name.to_string()})
}

fn pruned() -> Value {
    [Kind::HubHost, Kind::InfraEnv, Kind::NMStateConfig]
        .map(reference)
        .into()
}

pub fn prunes(entry: &Value) -> bool {
    entry
        .items("/pruneManifests")
        .iter()
        .any(|own| own["kind"] == "BareMetalHost")
}

/// The merge patch that makes `change` to the ClusterInstance `raw`. It may be applied twice.
pub fn edit(raw: &Value, change: HubChange, old: &str, entry: &Value) -> Patch {
    let mut nodes = raw.items("/spec/nodes").to_vec();
    match change {
        HubChange::DeleteHost => nodes
            .iter_mut()
            .filter(|own| own["hostName"] == old)
            .for_each(|own| own["pruneManifests"] = pruned()),
        HubChange::RemoveEntry => nodes.retain(|own| own["hostName"] != old),
        HubChange::AddHost if nodes.iter().any(|own| own["hostName"] == entry["hostName"]) => {}
        HubChange::AddHost => nodes.push(entry.clone()),
        HubChange::KeepOff => return Err("an entry cannot keep its server off".into()),
    }
    Ok(json!({"spec": {"nodes": nodes}}))
}

/// A JSON patch. Its test fails if another entry has taken the place of the old one.
fn of_instance(change: HubChange, (old, index): (&str, usize), entry: &Value) -> Value {
    let place = format!("/spec/nodes/{index}");
    let test = json!({"op": "test", "path": format!("{place}/hostName"), "value": old});
    match change {
        HubChange::DeleteHost => {
            json!([test, {"op": "add", "path": format!("{place}/pruneManifests"), "value": pruned()}])
        }
        HubChange::RemoveEntry => json!([test, {"op": "remove", "path": place}]),
        HubChange::KeepOff => json!([test]),
        HubChange::AddHost => json!([{"op": "add", "path": "/spec/nodes/-", "value": entry}]),
    }
}

/// The merge patch that keeps the hub from booting or cleaning a host's server.
pub fn offline() -> Value {
    json!({"spec": {"online": false, "automatedCleaningMode": "disabled"}})
}

/// `patch` as kustomize takes it.
fn aimed_at(target: &Target, mut patch: Value) -> Value {
    merge(&mut patch, &reference(target.kind));
    patch["metadata"] = json!({"name": target.name, "namespace": target.namespace});
    patch
}

/// The file for `change`. `moved_to` is the place that the old entry has now, if that is known.
pub fn commit(
    plan: &Plan,
    change: HubChange,
    manifests: &Manifests,
    moved_to: Option<usize>,
) -> Option<Commit> {
    let (hub, old) = plan.hub().zip(plan.old().map(|old| old.name.as_str()))?;
    let (how, documents) = match (&hub.route, change) {
        (HubRoute::Direct, _) => return None,
(_, HubChange::KeepOff) => ("Set these values in the host's manifest, or list this file under `patches` in the kustomization.".into(), vec![aimed_at(hub.host.as_ref()?, offline())]),
        (HubRoute::Instance { instance, index, .. }, _) => (
            format!("This is a JSON patch for {instance}. List it under `patches` in the kustomization, or apply it:\n  oc patch --local -f CLUSTERINSTANCE.yaml --type json --patch-file THIS_FILE -o yaml"),
            vec![of_instance(change, (old, moved_to.or(*index).unwrap_or_default()), &manifests.entry)],
        ),
        (HubRoute::Manifests { is_site_config: true, .. }, HubChange::AddHost) if plan.adds_member_first() || hub.host.is_none() => (
"Add this entry to the nodes of the SiteConfig, and change no other entry.".into(),
vec![manifests.entry.clone()],
),
(HubRoute::Manifests { is_site_config: true, .. }, HubChange::AddHost) => (
            format!("In the SiteConfig, put these values in the entry of {old}, and take out its crSuppression."),
            vec![manifests.entry.clone()],
        ),
        (HubRoute::Manifests { is_site_config: true, .. }, _) => (
            format!("In the SiteConfig, add crSuppression to the entry of {old}."),
            vec![json!({"hostName": old, "crSuppression": ["BareMetalHost"]})],
        ),
        (HubRoute::Manifests { .. }, HubChange::AddHost) => (
            "Add these manifests. Take out any patch that deletes an object of the same name.".into(),
            Vec::from_iter([&manifests.network, &manifests.host].into_iter().filter(|own| !own.is_null()).cloned()),
        ),
        (HubRoute::Manifests { .. }, _) => (
            "Delete the manifests of these objects, or list this file under `patches` in the kustomization.".into(),
            hub.host.iter().chain(&hub.parts).map(|own| aimed_at(own, json!({"$patch": "delete"}))).collect(),
        ),
    };
    let header = format!(
        "This is {} of run {}, for {}.\n{how}\nPush it only while the run waits for it. Earlier, the hub could delete or install a node that is still in use.",
        title(plan, change),
        plan.run,
        hub.route.git()?
    );
    Some(Commit {
        file_name: format!("{}-{change}-{old}.yaml", number(&changes(plan), change)),
        text: String::from_iter(header.lines().map(|line| format!("# {line}\n")))
            + &render::yaml(&documents),
    })
}

/// Every commit of the plan, for a review before the run.
pub fn all(plan: &Plan, manifests: &Manifests) -> Vec<Commit> {
    changes(plan)
        .into_iter()
        .filter_map(|change| commit(plan, change, manifests, None))
        .collect()
}
