//! The played Machine API: the machine and nodelink controllers, and the CSR approver.

pub mod approver;
mod deletion;
mod provision;

pub use provision::{addresses, provider_id, reference};

use crate::{api, object::Object, openshift::workloads, reconcile, world::Lab};
use anyhow::Result;
use serde_json::Value;
use std::sync::Arc;

pub const FINALIZER: &str = "machine.machine.openshift.io";
pub const CLUSTER_LABEL: &str = "machine.openshift.io/cluster-api-cluster";
pub const ROLE: &str = "machine.openshift.io/cluster-api-machine-role";
pub const HOST_ANNOTATION: &str = "metal3.io/BareMetalHost";
pub const NODE_ANNOTATION: &str = "machine.openshift.io/machine";

pub fn start(lab: Lab) {
    reconcile::each(
        lab,
        api::MACHINE,
        |lab| workloads::MACHINE_CONTROLLERS.works(lab),
        reconcile,
    );
}

async fn reconcile(lab: Lab, machine: Arc<Value>) -> Result<()> {
    // Without the cluster label it gets no status at all (observed on the bare-metal provider).
    if machine.label(CLUSTER_LABEL).is_none() {
        Ok(())
    } else if machine.deleting() {
        deletion::step(lab, &machine).await
    } else {
        provision::step(lab, &machine).await
    }
}

/// The host that a Machine names: by provider ID, or else by annotation.
fn named_host(lab: Lab, machine: &Value) -> Option<Arc<Value>> {
    let id = machine
        .text("spec.providerID")
        .strip_prefix("baremetalhost:///");
    let mut parts = id.or(machine.annotation(HOST_ANNOTATION))?.split('/');
    let host = lab.api.store.get(api::HOST, parts.next()?, parts.next()?)?;
    parts
        .next()
        .is_none_or(|uid| uid == host.uid())
        .then_some(host)
}

fn consumes(machine: &Value, host: &Value) -> bool {
    let consumer = host.at("spec.consumerRef");
    consumer["name"] == machine.name()
        && consumer["namespace"] == machine.namespace()
        && consumer["kind"] == api::MACHINE.name
        && consumer["apiVersion"] == api::MACHINE.api_version
}
