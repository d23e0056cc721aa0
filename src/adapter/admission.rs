//! Finds an admission webhook that is down, and that would keep a run from writing its journal.

use serde_json::{Value, json};

use super::{ApiError, Cluster, Query};
use crate::domain::objects::{Raw, resource};
use crate::model::{Code, Finding, Kind};

/// Whether one of the configuration's webhooks must answer before an object of `kind` is written.
fn guards(configuration: &Value, kind: Kind) -> bool {
    let has = |list: &[Value], name: &str| {
        list.iter()
            .any(|own| own == name || own == "*" || own == "*/*")
    };
    let covers = |rule: &Value| {
        has(rule.items("/apiGroups"), "") && has(rule.items("/resources"), resource(kind).plural)
    };
    let mut webhooks = configuration.items("/webhooks").iter();
    webhooks.any(|webhook| {
        webhook["failurePolicy"] != "Ignore" && webhook.items("/rules").iter().any(covers)
    })
}

pub fn webhook_down(why: &str) -> Finding {
    Finding::blocker(
        Code::WebhookDown,
        format!(
            "A run keeps its journal in a ConfigMap and its logins in a Secret, and an admission webhook keeps them from being written: {why}."
        ),
        "Bring the webhook's pods back, or set its failurePolicy to Ignore for now. `oc get validatingwebhookconfigurations,mutatingwebhookconfigurations` lists the webhooks.",
    )
}

/// Asks with a server-side dry run, and only if a webhook guards ConfigMaps or Secrets.
pub async fn check(cluster: &Cluster, namespace: &str) -> Option<Finding> {
    let guarded = async |of| {
        let kinds = |raw: &Value| {
            [Kind::ConfigMap, Kind::Secret].map(|kind| guards(raw, kind).then_some(kind))
        };
        // A login that may not list them finds out at its first write, which changes nothing else.
        cluster
            .list(&Query::all(of, ""), kinds)
            .await
            .unwrap_or_default()
    };
    let (validating, mutating) = tokio::join!(
        guarded(Kind::ValidatingWebhookConfiguration),
        guarded(Kind::MutatingWebhookConfiguration)
    );
    let kinds = [validating, mutating].concat().concat();
    for kind in [Kind::ConfigMap, Kind::Secret]
        .into_iter()
        .filter(|kind| kinds.contains(&Some(*kind)))
    {
        let object = json!({"apiVersion": "v1", "kind": kind.to_string(), "metadata": {"generateName": "replace-node-", "namespace": namespace}});
        if let Err(ApiError::WebhookDown(why)) = cluster.rehearse_create(kind, &object).await {
            return Some(webhook_down(&why));
        }
    }
    None
}
