//! The cluster's CSR approver (cluster-machine-approver, `pkg/controller/csr_check.go`).

use crate::{
    api, delay,
    knob::Switch,
    kubelet::certificates::{BOOTSTRAPPER, CLIENT_SIGNER, SERVING_SIGNER},
    object::{Object, condition, decode, set_condition},
    openshift::workloads,
    reconcile,
    world::Lab,
};
use anyhow::Result;
use serde_json::Value;
use std::{
    net::{Ipv4Addr, Ipv6Addr},
    sync::Arc,
};
use x509_parser::prelude::{
    FromDer, GeneralName, ParsedExtension, X509CertificationRequest, parse_x509_pem,
};

pub fn start(lab: Lab) {
    let works =
        |lab: Lab| workloads::APPROVER.works(lab) && lab.memory().settings.approver == Switch::On;
    reconcile::each(lab, api::CSR, works, approve);
    reconcile::each(lab, api::CSR, |_| true, keep_score);
}

/// The node that a request is for, and its alternative names.
pub fn parse(request: &Value) -> Option<(String, Vec<String>)> {
    let (_, pem) = parse_x509_pem(decode(request.text("spec.request")).as_bytes()).ok()?;
    let (_, parsed) = X509CertificationRequest::from_der(&pem.contents).ok()?;
    let name = parsed
        .certification_request_info
        .subject
        .iter_common_name()
        .next()?
        .as_str()
        .ok()?;
    let mut hosts = Vec::new();
    for extension in parsed.requested_extensions().into_iter().flatten() {
        if let ParsedExtension::SubjectAlternativeName(names) = extension {
            for name in &names.general_names {
                hosts.push(match name {
                    GeneralName::DNSName(name) => (*name).into(),
                    GeneralName::IPAddress([a, b, c, d]) => {
                        Ipv4Addr::new(*a, *b, *c, *d).to_string()
                    }
                    GeneralName::IPAddress(bytes) => {
                        Ipv6Addr::from(<[u8; 16]>::try_from(*bytes).ok()?).to_string()
                    }
                    _ => return None,
                });
            }
        }
    }
    Some((name.strip_prefix("system:node:")?.into(), hosts))
}

/// The approver ignores case and a final dot.
fn is_same_name(one: &str, other: &str) -> bool {
    one.trim_end_matches('.')
        .eq_ignore_ascii_case(other.trim_end_matches('.'))
}

fn deserves(lab: Lab, request: &Value) -> bool {
    let Some((node, hosts)) = parse(request) else {
        return false;
    };
    let (machines, user) = (
        lab.api.store.all(api::MACHINE),
        request.text("spec.username"),
    );
    match request.text("spec.signerName") {
        CLIENT_SIGNER if user == BOOTSTRAPPER && hosts.is_empty() && lab.node(&node).is_none() => {
            // The first Machine with that name decides, even if it is a leftover.
            let machine = machines.iter().find(|machine| {
                machine
                    .addresses("InternalDNS")
                    .iter()
                    .any(|own| is_same_name(own, &node))
            });
            machine.is_some_and(|machine| {
                let delay = machine.age("metadata.creationTimestamp")
                    - request.age("metadata.creationTimestamp");
                !machine.has("status.nodeRef") && (-10..=7200).contains(&delay)
            })
        }
        SERVING_SIGNER if user == format!("system:node:{node}") => {
            let machine = machines
                .iter()
                .find(|machine| machine.text("status.nodeRef.name") == node);
            machine.is_some_and(|machine| {
                hosts.iter().all(|host| {
                    machine
                        .items("status.addresses")
                        .iter()
                        .any(|a| a["address"] == *host)
                })
            })
        }
        _ => false,
    }
}

async fn approve(lab: Lab, request: Arc<Value>) -> Result<()> {
    if request.items("status.conditions").is_empty() && deserves(lab, &request) {
        delay::play(lab, "approving", request.name(), 400).await;
        let mut approved = (*request).clone();
        let message = "This CSR was approved by the Node CSR Approver (cluster-machine-approver)";
        set_condition(
            &mut approved["status"],
            condition("Approved", true, "NodeCSRApprove", message),
        );
        lab.api.put(api::CSR, &approved, "/approval").await?;
    }
    Ok(())
}

async fn keep_score(lab: Lab, request: Arc<Value>) -> Result<()> {
    let for_node = matches!(
        request.text("spec.signerName"),
        CLIENT_SIGNER | SERVING_SIGNER
    );
    if for_node && request.is("Approved") && !lab.memory().genuine_requests.contains(request.name())
    {
        let node = parse(&request).unwrap_or_default().0;
        lab.harm(format!(
            "foreign CSR {} for {node} was approved",
            request.name()
        ));
    }
    Ok(())
}
