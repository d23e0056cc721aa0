//! Asks the cluster what the user may do, so that a missing permission shows before any change.

use futures::future::join_all;
use itertools::Itertools;
use serde_json::json;

use super::api_error::ApiError;
use super::cluster::Cluster;
use crate::domain::objects::{Raw, resource};
use crate::model::{Code, Finding, Kind, Need};

/// `None` if the verb is allowed; else the permission in words.
async fn review(cluster: &Cluster, need: &Need, verb: &str) -> Result<Option<String>, ApiError> {
    let api = resource(need.kind);
    let review = json!({

        "spec": {"resourceAttributes": {
            "verb": verb,
            "group": api.group,
            "resource": api.plural,
            "subresource": need.subresource,
            "namespace": need.namespace,
            "name": need.name,
        }},
    });
    // Cluster API's objects may be in another cluster, under another login.
    let holder = match cluster.route(need.kind, &need.namespace).await {
        Ok((holder, _)) => holder,
        Err(ApiError::NotServed(_)) => return Ok(None),
        Err(error) => return Err(error),
    };
    let answer = holder.review(Kind::SelfSubjectAccessReview, review).await?;
    let slash = if need.subresource.is_empty() { "" } else { "/" };
    let within = if need.namespace.is_empty() {
        ""
    } else {
        " in "
    };
    let place = if need.kind.is_on_hub() {
        " on the hub"
    } else if !std::ptr::eq(holder, cluster) {
        " on the management cluster"
    } else {
        ""
    };
    Ok((!answer.flag("/status/allowed")).then(|| {
        format!(
            "{verb} {}{slash}{}{within}{}{place}",
            api.plural, need.subresource, need.namespace
        )
    }))
}

/// One finding that names every permission which is missing, or could not be confirmed.
pub async fn check(cluster: &Cluster, needs: &[Need]) -> Option<Finding> {
    let reviews = (needs.iter()).flat_map(|need| {
        need.verbs
            .iter()
            .map(move |verb| review(cluster, need, verb))
    });
    let answers: Result<Vec<_>, _> = join_all(reviews).await.into_iter().collect();
    let evidence = match answers {
        Ok(answers) => {
            let missing = answers.into_iter().flatten().unique().join(", ");
            (!missing.is_empty()).then(|| format!("This login may not: {missing}."))?
        }
        Err(error) => format!("This login's permissions could not be checked: {error}."),
    };
    let next = match cluster.has_management() {
        true => "Give an administrator's kubeconfig, with --kubeconfig or --management-kubeconfig.",
        false => {
            "Log in as a cluster administrator, or pass the installer's kubeconfig with --kubeconfig."
        }
    };
    Some(Finding::blocker(Code::PermissionMissing, evidence, next))
}
