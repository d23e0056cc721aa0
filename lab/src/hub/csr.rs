//! The hub's own approval of a new node's CSRs (`csr_utils.go`).

use super::record::Record;
use crate::{
    api,
    kubelet::certificates::{BOOTSTRAPPER, CLIENT_SIGNER},
    machine::approver,
    object::{Object, condition, now, set_condition},
    world::Lab,
};
use anyhow::Result;
use serde_json::json;

/// It goes by the name alone. A serving request needs a Node that has its addresses.
pub async fn approve(lab: Lab, record: &mut Record) -> Result<()> {
    let node = lab.node(&record.hostname).unwrap_or_default();
    let is_known = |host: &String| {
        let mut addresses = node.items("status.addresses").iter();
        addresses.any(|own| own["address"] == *host)
    };
    for request in lab.api.store.all(api::CSR) {
        let Some((name, hosts)) = approver::parse(&request) else {
            continue;
        };
        let user = request.text("spec.username");
        let (kind, is_valid) = match request.text("spec.signerName") {
            CLIENT_SIGNER => ("client", user == BOOTSTRAPPER),
            _ => (
                "serving",
                user == format!("system:node:{name}") && hosts.iter().all(is_known),
            ),
        };
        let is_tracked = record
            .requests
            .iter()
            .any(|own| own["name"] == request.name());
        if name != record.hostname || !is_valid || is_tracked || request.is("Denied") {
            continue;
        }
        if !request.is("Approved") {
            let mut approved = (*request).clone();
            let message = "This CSR was approved by the assisted-service";
            let approval = condition("Approved", true, "NodeCSRApprove", message);
            set_condition(&mut approved["status"], approval);
            lab.api.put(api::CSR, &approved, "/approval").await?;
        }
        let entry = json!({"name": request.name(), "type": kind, "approvedAt": now()});
        record.requests.push(entry);
    }
    Ok(())
}

pub fn has_both(record: &Record) -> bool {
    let has = |kind| record.requests.iter().any(|own| own["type"] == kind);
    has("client") && has("serving")
}
