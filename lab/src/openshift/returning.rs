//! Pods with no controller that their operators make again: revision pruners and catalogs
//! (library-go, `staticpod/controller/prune`).

use crate::{
    api,
    object::{Object, owner_reference},
    openshift::images,
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};

/// An installer or pruner pod, which its revision's ConfigMap owns and nothing controls.
pub fn revision_pod(app: &str, status: &Value, node: &str) -> Value {
    let revision = status.name().trim_start_matches("revision-status-");
    let prefix = if app == "pruner" {
        "revision-pruner"
    } else {
        app
    };
    let body = json!({
        "metadata": {"labels": {"app": app}, "ownerReferences": [owner_reference(status)]},
        "spec": {
            "containers": [{"name": app, "image": images::named("cluster-etcd-operator")}],
            "nodeName": node, "restartPolicy": "Never", "tolerations": [{"operator": "Exists"}],
        },
    });
    api::POD.object(
        status.namespace(),
        &format!("{prefix}-{revision}-{node}"),
        body,
    )
}

pub async fn restore(lab: Lab) -> Result<()> {
    let is_due = |pod: &&Value| {
        let node = pod.text("spec.nodeName");
        lab.api
            .store
            .get(api::POD, pod.namespace(), pod.name())
            .is_none()
            && (node.is_empty() || lab.node(node).is_some())
    };
    let due: Vec<_> = lab
        .memory()
        .returning
        .iter()
        .filter(is_due)
        .cloned()
        .collect();
    for pod in due {
        lab.api.create(api::POD, &pod).await?;
    }
    Ok(())
}
