//! The played baremetal-operator, its webhook and Ironic.

mod annotations;
mod credentials;
mod deletion;
mod host;
pub mod ironic;
mod reboot;
pub mod webhook;

pub use credentials::adopted;
pub use host::{Pass, reconcile_on_hub};

use crate::{api, capi, delay, object::Object, openshift::workloads, reconcile, world::Lab};
use anyhow::Result;
use serde_json::{Value, json};
use std::sync::Arc;

pub const FINALIZER: &str = "baremetalhost.metal3.io";
pub const DETACHED: &str = "baremetalhost.metal3.io/detached";

pub async fn start(lab: Lab) -> Result<()> {
    let works = |lab| {
        capi::is_up(lab)
            && workloads::baremetal_operator(lab).works(lab)
            && workloads::IRONIC.works(lab)
    };
    reconcile::each_on(lab, lab.metal3(), api::HOST, works, host::reconcile);
    let operates = |lab: Lab| lab.is_openshift() && workloads::CLUSTER_BAREMETAL.works(lab);
    reconcile::each(lab, api::PROVISIONING, operates, deploy);
    webhook::start(lab).await?;
    if lab.options.has_metal3() {
        webhook::register(lab).await?;
    }
    Ok(())
}

/// cluster-baremetal-operator, `controllers/provisioning_controller.go`. It reports the generation
/// as soon as it has applied Metal3's objects, before they run.
async fn deploy(lab: Lab, provisioning: Arc<Value>) -> Result<()> {
    let generation = provisioning.at("metadata.generation");
    if provisioning.at("status.observedGeneration") == generation
        || provisioning
            .annotation("provisioning.metal3.io/paused")
            .is_some()
    {
        return Ok(());
    }
    if !workloads::IRONIC.works(lab) && lab.memory().ready {
        delay::play(lab, "starting-metal3", provisioning.name(), 1000).await;
        webhook::register(lab).await?;
        for workload in workloads::metal3(lab) {
            lab.api
                .create(api::DEPLOYMENT, &workload.deployment())
                .await?;
        }
    }
    let status = json!({"observedGeneration": generation, "readyReplicas": 0});
    lab.api
        .set_status(api::PROVISIONING, &provisioning, status)
        .await
        .map(drop)
}
