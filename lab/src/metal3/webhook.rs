//! The validating webhook (baremetal-operator, `baremetalhost_validation.go`).

use super::{DETACHED, annotations, ironic::Address, reboot};
use crate::{
    api, https,
    object::{Object, encode},
    openshift::workloads,
    world::Lab,
};
use anyhow::{Result, ensure};
use axum::{extract::Request, response::Response};
use serde_json::{Value, json};

const PORT: u16 = 9447;

pub async fn start(lab: Lab) -> Result<()> {
    https::serve(
        https::listen(lab.ip, PORT).await?,
        lab.serving.server(None)?,
        move |request| review(lab, request),
    );
    Ok(())
}

pub async fn register(lab: Lab) -> Result<()> {
    // `failurePolicy` as in cluster-baremetal-operator, `provisioning/baremetal_webhook.go`.
    let body = json!({"webhooks": [{
        "name": "baremetalhost.metal3.io", "failurePolicy": "Fail", "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "clientConfig": {
            "url": format!("https://{}:{PORT}/validate-metal3-io-v1alpha1-baremetalhost", lab.ip),
            "caBundle": encode(&lab.ca.pair.cert),
        },
        "rules": [{
            "apiGroups": ["metal3.io"], "apiVersions": ["v1alpha1"],
            "operations": ["CREATE", "UPDATE"], "resources": ["baremetalhosts"],
        }],
    }]});
    let name = "baremetal-operator-validating-webhook-configuration";
    lab.metal3()
        .create(api::WEBHOOK, &api::WEBHOOK.object("", name, body))
        .await
}

async fn review(lab: Lab, request: Request) -> Result<Response> {
    ensure!(
        workloads::baremetal_operator(lab).works(lab),
        "the webhook's pod is down"
    );
    let review = https::json_body(request).await?;
    let faults = faults(
        lab,
        review.at("request.oldObject"),
        review.at("request.object"),
    );
    if faults.is_empty() {
        keep_score(lab, &review["request"]);
    }
    Ok(verdict(&review, &faults))
}

pub fn verdict(review: &Value, faults: &[String]) -> Response {
    let mut response = json!({"uid": review.at("request.uid"), "allowed": faults.is_empty()});
    if !faults.is_empty() {
        response["status"] =
            json!({"code": 403, "reason": "Forbidden", "message": faults.join(", ")});
    }
    https::reply(
        200,
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
    )
}

pub fn faults(lab: Lab, old: &Value, new: &Value) -> Vec<String> {
    let mut faults = Vec::new();
    let address = new.text("spec.bmc.address");
    if !address.is_empty() {
        match Address::parse(address) {
            Err(fault) => faults.push(fault),
            Ok(address)
                if address.virtual_media()
                    && !lab.since(20)
                    && new.text("spec.bootMACAddress").is_empty() =>
            {
                faults.push(format!(
                    "BMC driver {} requires a BootMACAddress value",
                    address.driver
                ));
            }
            Ok(_) => {}
        }
    }
    let device = new.text("spec.rootDeviceHints.deviceName");
    let leaf = device
        .strip_prefix("/dev/disk/by-path/")
        .or(device.strip_prefix("/dev/"));
    if lab.since(14) && !device.is_empty() && leaf.is_none_or(|leaf| leaf.contains('/')) {
        faults.push(format!("device name of root device hint must be path in /dev/ or /dev/disk/by-path/, not {device:?}"));
    }
    if new.flag("spec.disablePowerOff") && !new.flag("spec.online") {
        faults.push(
            "node can't simultaneously have online set to false and have power off disabled".into(),
        );
    }
    faults.extend(annotations::fault(new).filter(|_| lab.since(14)));
    faults.extend(reboot::fault(new).filter(|_| lab.since(14)));
    if old.is_null() {
        return faults;
    }

    let changed = |path| !old.text(path).is_empty() && old.text(path) != new.text(path);
    let state = old.text("status.provisioning.state");
    let detached =
        old.text("status.operationalStatus") == "detached" && new.annotation(DETACHED).is_some();
    if changed("spec.bmc.address") {
        if !lab.since(16) {
            faults.push("BMC address can not be changed once it is set".into());
        } else if state != "registering" && !detached {
            faults.push("BMC address can not be changed if the BMH is not in the Registering state, or if the BMH is not detached".into());
        }
    }
    if changed("spec.bootMACAddress") {
        faults.push("bootMACAddress can not be changed once it is set".into());
    }
    let external = "spec.externallyProvisioned";
    if lab.since(20)
        && old.flag(external) != new.flag(external)
        && !(new.flag(external) && state == "available")
    {
        faults.push("externallyProvisioned can not be changed".into());
    }
    faults
}

/// The field managers that have written one field of a host's spec.
fn writers<'a>(host: &'a Value, field: &str) -> Vec<&'a str> {
    let entries = host.items("metadata.managedFields").iter();
    let own = entries.filter(|entry| !entry["fieldsV1"]["f:spec"][format!("f:{field}")].is_null());
    own.map(|entry| entry.text("manager")).collect()
}

/// Only the party that has claimed a host may say how it is installed, and for whom.
fn keep_score(lab: Lab, request: &Value) {
    let (old, new) = (&request["oldObject"], &request["object"]);
    let claimed = old.has("spec.consumerRef") && !old.flag("spec.externallyProvisioned");
    if !claimed || request.flag("dryRun") || request.text("userInfo.username") == "system:lab" {
        return;
    }
    let claimants = writers(old, "consumerRef");
    for field in [
        "consumerRef",
        "rootDeviceHints",
        "preprovisioningNetworkDataName",
    ] {
        let mut authors = writers(new, field);
        authors
            .retain(|author| !writers(old, field).contains(author) || claimants.contains(author));
        let author = request
            .at("options.fieldManager")
            .as_str()
            .or(authors.last().copied());
        if old["spec"][field] != new["spec"][field]
            && author.is_none_or(|author| !claimants.contains(&author))
        {
            lab.harm(format!(
                "{field} of host {} was rewritten while {} had claimed it",
                old.name(),
                old.text("spec.consumerRef.name")
            ));
        }
    }
}
