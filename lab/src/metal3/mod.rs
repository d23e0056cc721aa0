//! The played baremetal-operator, its webhook and Ironic.

mod credentials;
mod deletion;
mod host;
pub mod ironic;
mod webhook;

pub use credentials::adopted;

use crate::{api, openshift::workloads, reconcile, world::Lab};
use anyhow::Result;

pub const FINALIZER: &str = "baremetalhost.metal3.io";
const DETACHED: &str = "baremetalhost.metal3.io/detached";

pub async fn start(lab: Lab) -> Result<()> {
    let works = |lab| workloads::baremetal_operator(lab).works(lab) && workloads::IRONIC.works(lab);
    reconcile::each(lab, api::HOST, works, host::reconcile);
    webhook::start(lab).await
}
