//! The hub's validating webhooks, for hosts, InfraEnvs and ClusterInstances.

use super::{
    conditions,
    kinds::{INFRA_ENV, INSTANCE},
};
use crate::{
    api, https, metal3,
    object::{Object, encode, entries},
    world::Lab,
};
use anyhow::Result;
use axum::{extract::Request, response::Response};
use serde_json::{Value, json};

const PORT: u16 = 9449;
const MUTABLE: [&str; 4] = [
    "extraAnnotations",
    "extraLabels",
    "suppressedManifests",
    "pruneManifests",
];

pub async fn start(lab: Lab) -> Result<()> {
    let listener = https::listen(lab.ip, PORT).await?;
    https::serve(listener, lab.serving.server(None)?, move |request| {
        review(lab, request)
    });
    let hooks = [
        ("baremetalhost.metal3.io", api::HOST),
        (
            "infraenvvalidators.admission.agentinstall.openshift.io",
            INFRA_ENV,
        ),
        (
            "clusterinstances.siteconfig.open-cluster-management.io",
            INSTANCE,
        ),
    ];
    let hooks = hooks.map(|(name, kind)| {
        json!({
            "name": name, "failurePolicy": "Fail", "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "clientConfig": {"url": format!("https://{}:{PORT}/validate", lab.ip), "caBundle": encode(&lab.ca.pair.cert)},
            "rules": [{
                "apiGroups": [kind.group()], "apiVersions": ["*"],
                "operations": ["CREATE", "UPDATE"], "resources": [kind.plural],
            }],
        })
    });
    let object = api::WEBHOOK.object("", "hub-validators", json!({"webhooks": hooks}));
    lab.hub.create(api::WEBHOOK, &object).await
}

async fn review(lab: Lab, request: Request) -> Result<Response> {
    let review = https::json_body(request).await?;
    let (old, new) = (review.at("request.oldObject"), review.at("request.object"));
    let faults = match new.text("kind") {
        "BareMetalHost" => metal3::webhook::faults(lab, old, new),
        "InfraEnv" => Vec::from_iter(infra_env(old, new).map(String::from)),
        _ if new.deleting() => Vec::new(),
        _ => Vec::from_iter(changes(old, new).or_else(|| layout(&new["spec"]))),
    };
    Ok(metal3::webhook::verdict(&review, &faults))
}

/// `pkg/webhooks/agentinstall/v1beta1/infraenv_admission_hook.go`.
fn infra_env(old: &Value, new: &Value) -> Option<&'static str> {
    if old.is_null() {
        let has_both = new.has("spec.clusterRef") && !new.text("spec.osImageVersion").is_empty();
        return has_both.then_some(
            "Either Spec.ClusterRef or Spec.OSImageVersion should be specified (not both).",
        );
    }
    (old.at("spec.clusterRef") != new.at("spec.clusterRef")).then_some(
        "Attempted to change Spec.ClusterRef which is immutable after InfraEnv creation.",
    )
}

/// The fields that differ, of those that may not.
fn fixed<'a>(old: &'a Value, new: &'a Value, free: &[&str]) -> Vec<&'a str> {
    let mut keys = Vec::from_iter(
        entries(old)
            .chain(entries(new))
            .map(|(key, _)| key.as_str()),
    );
    keys.retain(|key| old[key] != new[key] && !MUTABLE.contains(key) && !free.contains(key));
    keys.sort_unstable();
    keys.dedup();
    keys
}

/// stolostron/siteconfig, `api/v1alpha1/clusterinstance_{webhook,validation}.go`.
fn changes(old: &Value, new: &Value) -> Option<String> {
    if old["spec"] == new["spec"] {
        return None;
    }
    if new.has("spec.reinstall") {
        return Some("the lab does not play spec.reinstall".into());
    }
    if old.is_null() {
        return None;
    }
    if conditions::reason(old, "Provisioned") != "Completed" {
        return Some("spec update not allowed during provisioning or cluster reinstalls".into());
    }
    let mut faults = Vec::new();
    for node in new.items("spec.nodes") {
        let name = node.text("hostName");
        let before = old
            .items("spec.nodes")
            .iter()
            .find(|own| own["hostName"] == name);
        let fields = fixed(before.unwrap_or(node), node, &[]).into_iter();
        faults.extend(fields.map(|field| format!("node {name}: unauthorized change to {field}")));
    }
    let fields = fixed(
        &old["spec"],
        &new["spec"],
        &["nodes", "clusterImageSetNameRef", "holdInstallation"],
    );
    let why = if !faults.is_empty() {
        format!(
            "detected unauthorized node modifications: [{}]",
            faults.join(" ")
        )
    } else if !fields.is_empty() {
        format!(
            "detected unauthorized changes in immutable fields: /{}",
            fields.join(", /")
        )
    } else {
        return None;
    };
    Some(format!("invalid spec changes detected: {why}"))
}

fn layout(spec: &Value) -> Option<String> {
    let nodes = spec.items("nodes");
    if let Some(node) = nodes
        .iter()
        .find(|node| node.items("templateRefs").is_empty())
    {
        let name = &node["hostName"];
        return Some(format!(
            "validation failed: missing node-level template reference for node {name}"
        ));
    }
    let count = |role| {
        let roles = nodes
            .iter()
            .map(|node| node["role"].as_str().unwrap_or("master"));
        roles.filter(|own| *own == role).count()
    };
    let why = match (
        spec["clusterType"] == "HighlyAvailableArbiter",
        count("master"),
        count("arbiter"),
    ) {
        (_, 0, _) => "at least 1 control-plane agent is required",
        (true, 1, _) | (true, _, 0) => {
            "an arbiter cluster must have at least 1 arbiter agent and 2 control-plane agents"
        }
        (false, _, 1..) => {
            "arbiter agents can only be used with HighlyAvailableArbiter cluster-type"
        }
        _ => return None,
    };
    Some(format!(
        "validation failed: control-plane agent validation failed: {why}"
    ))
}
