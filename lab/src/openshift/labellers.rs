//! Operators that label the workers, each under its own field manager.

use crate::{
    api,
    object::{Object, selects},
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::sync::Arc;

const SCHEDULABLE: &str = "kubevirt.io/schedulable";

pub async fn label(lab: Lab, node: Arc<Value>) -> Result<()> {
    if node.label("node-role.kubernetes.io/worker").is_none() {
        return Ok(());
    }
    let writes = match node.is("Ready") {
        true => vec![
            (
                "virt-handler",
                json!({SCHEDULABLE: "true", "cpu-model.node.kubevirt.io/Icelake-Server": "true"}),
            ),
            (
                "accelerator-operator",
                json!({"accelerator.example.test/driver": "ready"}),
            ),
        ],
        // kubevirt, `pkg/virt-controller/watch/node`: a silent node takes no virtual machines.
        false if node.label(SCHEDULABLE).is_some() => {
            vec![("virt-controller", json!({SCHEDULABLE: "false"}))]
        }
        false => Vec::new(),
    };
    for (manager, labels) in writes {
        if !selects(&json!({"matchLabels": labels}), &node) {
            lab.api
                .merge(
                    api::NODE,
                    &node,
                    manager,
                    &json!({"metadata": {"labels": labels}}),
                )
                .await?;
        }
    }
    Ok(())
}
