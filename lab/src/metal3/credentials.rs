//! A host's claim on its Secrets (baremetal-operator, `pkg/secretutils/secret_manager.go`).

use crate::{
    api::{self, Api},
    object::{Object, owner_reference, set_listed},
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};

const FINALIZER: &str = "baremetalhost.metal3.io/secret";

/// Marks a Secret as the host's, so that it is garbage-collected with its last owner.
pub fn adopted(lab: Lab, secret: &mut Value, host: &Value, is_login: bool) {
    let metadata = &mut secret["metadata"];
    metadata["labels"]["environment.metal3.io"] = json!("baremetal");
    let mut owner = owner_reference(host);
    if !lab.since(12) {
        owner["controller"] = json!(true);
    }
    set_listed(metadata, "ownerReferences", owner, true);
    if is_login && !metadata.has("deletionTimestamp") {
        set_listed(metadata, "finalizers", json!(FINALIZER), true);
    }
}

/// Claims a Secret. The inner error is what the host reports.
pub async fn acquire(
    lab: Lab,
    api: &Api,
    host: &Value,
    name: &str,
    is_login: bool,
) -> Result<Result<Value, String>> {
    let missing = || {
        Ok(Err(format!(
            "The secret {}/{name} does not exist",
            host.namespace()
        )))
    };
    let Some(secret) = api.store.get(api::SECRET, host.namespace(), name) else {
        return missing();
    };
    let owners = secret.items("metadata.ownerReferences");
    if owners.iter().any(|owner| owner["uid"] == host.uid()) {
        return Ok(Ok((*secret).clone()));
    }
    // Before 4.12 only one host can own it (observed on baremetal-operator 4.10).
    if !lab.since(12) && owners.iter().any(|owner| owner.flag("controller")) {
        return missing();
    }
    Ok(Ok(api
        .edit(api::SECRET, &secret, |new| {
            adopted(lab, new, host, is_login)
        })
        .await?))
}

pub async fn release(api: &Api, host: &Value) -> Result<()> {
    if let Some(secret) = api.store.get(
        api::SECRET,
        host.namespace(),
        host.text("spec.bmc.credentialsName"),
    ) {
        let change = |new: &mut Value| {
            set_listed(&mut new["metadata"], "finalizers", json!(FINALIZER), false)
        };
        api.edit(api::SECRET, &secret, change).await?;
    }
    Ok(())
}
