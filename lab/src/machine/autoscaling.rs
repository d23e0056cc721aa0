//! The two controllers that overwrite what a person sets on a MachineSet.

use crate::{
    api,
    object::{Object, selects, unset},
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::sync::Arc;

/// cluster-api-provider-baremetal, `pkg/controller/machineset/machineset_controller.go`.
pub async fn follow_hosts(lab: Lab, set: Arc<Value>) -> Result<()> {
    if set.annotation("metal3.io/autoscale-to-hosts").is_none() {
        return Ok(());
    }
    let mut count = 0;
    let hosts = lab.api.store.all(api::HOST);
    for host in hosts
        .iter()
        .filter(|host| host.namespace() == set.namespace())
    {
        let consumer = host.at("spec.consumerRef");
        let matches = if consumer.is_null() {
            selects(
                set.at("spec.template.spec.providerSpec.value.hostSelector"),
                host,
            )
        } else if consumer["kind"] == api::MACHINE.name
            && consumer["apiVersion"] == api::MACHINE.api_version
        {
            match lab.api.store.get(
                api::MACHINE,
                consumer.text("namespace"),
                consumer.text("name"),
            ) {
                Some(machine) => selects(set.at("spec.selector"), &machine),
                // It does not scale while a reference dangles.
                None => return Ok(()),
            }
        } else {
            false
        };
        count += u32::from(matches);
    }
    let scale = |new: &mut Value| new["spec"]["replicas"] = json!(count);
    lab.api.edit(api::MACHINE_SET, &set, scale).await.map(drop)
}

/// cluster-autoscaler-operator, `pkg/controller/machineautoscaler`.
pub async fn keep_limits(lab: Lab, autoscaler: Arc<Value>) -> Result<()> {
    const FINALIZER: &str = "machinetarget.autoscaling.openshift.io";
    let (namespace, active) = (autoscaler.namespace(), !autoscaler.deleting());
    if active
        && lab
            .api
            .finalize(api::AUTOSCALER, &autoscaler, FINALIZER, true)
            .await?
    {
        return Ok(());
    }
    let target = autoscaler.text("spec.scaleTargetRef.name");
    if let Some(set) = lab.api.store.get(api::MACHINE_SET, namespace, target) {
        let limit = |bound: &str| {
            (
                format!("machine.openshift.io/cluster-api-autoscaler-node-group-{bound}-size"),
                autoscaler
                    .number(&format!("spec.{bound}Replicas"))
                    .to_string(),
            )
        };
        let owner = (
            "autoscaling.openshift.io/machineautoscaler".into(),
            format!("{namespace}/{}", autoscaler.name()),
        );
        let annotate = |new: &mut Value| {
            for (key, value) in [owner, limit("min"), limit("max")] {
                if active {
                    new["metadata"]["annotations"][key] = json!(value);
                } else if set.annotation(&key).is_some() {
                    unset(&mut new["metadata"]["annotations"], &key);
                }
            }
        };
        lab.api.edit(api::MACHINE_SET, &set, annotate).await?;
    }
    lab.api
        .finalize(api::AUTOSCALER, &autoscaler, FINALIZER, active)
        .await
        .map(drop)
}
