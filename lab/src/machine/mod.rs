//! The played Machine API: Machines, their sets and health checks, and the CSR approver.

pub mod approver;
mod autoscaling;
mod deletion;
mod health_check;
mod nodelink;
mod provision;
mod set;

use crate::{api, object::Object, openshift::workloads, pki, reconcile, world::Lab};
use anyhow::Result;
pub use deletion::{drain, drain_in_order};
pub use health_check::breaks_a_rule;
pub use nodelink::Cache as NodelinkCache;
pub use provision::{addresses, provider_id, reference};
use serde_json::Value;
use std::sync::Arc;

pub const FINALIZER: &str = "machine.machine.openshift.io";
pub const CLUSTER_LABEL: &str = "machine.openshift.io/cluster-api-cluster";
pub const ROLE: &str = "machine.openshift.io/cluster-api-machine-role";
pub const HOST_ANNOTATION: &str = "metal3.io/BareMetalHost";
pub const NODE_ANNOTATION: &str = "machine.openshift.io/machine";

pub fn start(lab: Lab) {
    let works = |lab| workloads::MACHINE_CONTROLLERS.works(lab);
    reconcile::each(lab, api::MACHINE, works, reconcile);
    reconcile::each(lab, api::MACHINE_SET, works, set::reconcile);
    reconcile::each(lab, api::MACHINE_SET, works, autoscaling::follow_hosts);
    reconcile::each(lab, api::AUTOSCALER, |_| true, autoscaling::keep_limits);
    reconcile::each(lab, api::HEALTH_CHECK, works, health_check::reconcile);
}

/// A name as `generateName` makes it.
pub fn generated_name(prefix: &str) -> String {
    format!("{prefix}-{}", pki::hex(5))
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
