//! Asks the cluster what the user may do, so that a missing permission shows before any change.

use futures::future::join_all;
use serde_json::json;

use super::cluster::{ApiError, Cluster};
use crate::model::finding::{Code, Finding};
use crate::model::target::Kind;
use crate::platform::json::Raw;
use crate::platform::kind::resource;

/// Verbs on one kind, or on a subresource of it, in a namespace or (if empty) everywhere.
pub struct Need {
    pub verbs: &'static [&'static str],
    pub kind: Kind,
    pub subresource: &'static str,
    pub namespace: &'static str,
    /// The one object that is needed, so that a grant limited to its name will do.
    pub name: &'static str,
}

impl Need {
    pub const fn new(verbs: &'static [&'static str], kind: Kind, namespace: &'static str) -> Self {
        Self {
            verbs,
            kind,
            subresource: "",
            namespace,
            name: "",
        }
    }

    pub const fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    pub const fn on(self, subresource: &'static str) -> Self {
        Self {
            subresource,
            ..self
        }
    }
}

/// `None` if the verb is allowed; else the permission in words.
async fn review(cluster: &Cluster, need: &Need, verb: &str) -> Result<Option<String>, ApiError> {
    let api = resource(need.kind);
    let review = json!({
        "apiVersion": resource(Kind::SelfSubjectAccessReview).api_version(),
        "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": {
            "verb": verb,
            "group": api.group,
            "resource": api.plural,
            "subresource": need.subresource,
            "namespace": need.namespace,
            "name": need.name,
        }},
    });
    let answer = cluster
        .create(Kind::SelfSubjectAccessReview, &review)
        .await?;
    let slash = if need.subresource.is_empty() { "" } else { "/" };
    let within = if need.namespace.is_empty() {
        ""
    } else {
        " in "
    };
    Ok((!answer.flag("/status/allowed")).then(|| {
        format!(
            "{verb} {}{slash}{}{within}{}",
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
            let missing: Vec<_> = answers.into_iter().flatten().collect();
            missing.first()?;
            format!("This login may not: {}.", missing.join(", "))
        }
        Err(error) => format!("This login's permissions could not be checked: {error}."),
    };
    let next =
        "Log in as a cluster administrator, or pass the installer's kubeconfig with --kubeconfig.";
    Some(Finding::blocker(Code::PermissionMissing, evidence, next))
}
