//! Virtual machines, and what an eviction does to them (kubevirt, `pod-eviction-admitter.go`).

use crate::{
    api::{self, Kind},
    delay, https,
    object::*,
    pki, reconcile,
    world::Lab,
};
use anyhow::Result;
use axum::{extract::Request, response::Response};
use serde_json::{Value, json};
use std::sync::Arc;

const PORT: u16 = 9448;
const NAMESPACE: &str = "vms";
const KUBEVIRT: Kind = api::kind("kubevirt.io/v1", "KubeVirt", "kubevirts");
pub const MACHINE: Kind = api::kind(
    "kubevirt.io/v1",
    "VirtualMachineInstance",
    "virtualmachineinstances",
);

/// `db` migrates, as the cluster's default says, and `scratch` is shut down.
pub fn objects() -> Vec<(Kind, Value)> {
    let migratable =
        json!({"phase": "Running", "conditions": [{"type": "LiveMigratable", "status": "True"}]});
    vec![
        (
            api::NAMESPACE,
            api::NAMESPACE.object("", NAMESPACE, json!({})),
        ),
        (
            KUBEVIRT,
            KUBEVIRT.object(
                NAMESPACE,
                "kubevirt",
                json!({"spec": {"configuration": {"evictionStrategy": "LiveMigrate"}}}),
            ),
        ),
        (
            MACHINE,
            MACHINE.object(NAMESPACE, "db", json!({"spec": {}, "status": migratable})),
        ),
        (
            MACHINE,
            MACHINE.object(
                NAMESPACE,
                "scratch",
                json!({"spec": {"evictionStrategy": "None"}, "status": migratable}),
            ),
        ),
    ]
}

pub async fn start(lab: Lab) -> Result<()> {
    https::serve(
        https::listen(lab.ip, PORT).await?,
        lab.serving.server(None)?,
        move |request| review(lab, request),
    );
    reconcile::each(lab, MACHINE, |_| true, run);
    let body = json!({"webhooks": [{
        "name": "virt-launcher-eviction-interceptor.kubevirt.io", "failurePolicy": "Ignore", "sideEffects": "NoneOnDryRun", "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": format!("https://{}:{PORT}/launcher-eviction-validate", lab.ip), "caBundle": encode(&lab.ca.pair.cert)},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]}],
    }]});
    lab.api
        .create(
            api::WEBHOOK,
            &api::WEBHOOK.object("", "virt-api-validator", body),
        )
        .await
}

fn must_migrate(machine: &Value) -> bool {
    machine.text("spec.evictionStrategy") != "None"
}

async fn review(lab: Lab, request: Request) -> Result<Response> {
    let review = https::json_body(request).await?;
    let pod = lab
        .api
        .store
        .get(
            api::POD,
            review.text("request.namespace"),
            review.text("request.name"),
        )
        .unwrap_or_default();
    let holds = |machine: &&Arc<Value>| {
        pod.controlled_by(machine)
            && must_migrate(machine)
            && machine.text("status.nodeName") == pod.text("spec.nodeName")
    };
    let mut response = json!({"uid": review.at("request.uid"), "allowed": true});
    if let Some(machine) = lab.api.store.all(MACHINE).iter().find(holds) {
        if machine.is("LiveMigratable") {
            let patch = json!({"status": {"evacuationNodeName": pod.text("spec.nodeName")}});
            lab.api.merge(MACHINE, machine, "virt-api", &patch).await?;
        }
        response["allowed"] = json!(false);
        response["status"] = json!({"code": 429, "message": format!("VMI {} is not evicted while it runs", machine.name())});
    }
    Ok(https::reply(
        200,
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
    ))
}

/// A machine whose pod has gone is started again, as with the run strategy Always.
async fn run(lab: Lab, machine: Arc<Value>) -> Result<()> {
    let from = machine.text("status.nodeName");
    let is_own = |pod: &Value| pod.controlled_by(&machine) && pod.text("spec.nodeName") == from;
    if !machine.has("status.evacuationNodeName")
        && lab.api.store.all(api::POD).iter().any(|pod| is_own(pod))
    {
        return Ok(());
    }
    let pods = lab.api.list(api::POD, NAMESPACE).await?;
    let old = pods.iter().find(|pod| is_own(pod));
    let migrates = old.is_some() && machine.has("status.evacuationNodeName");
    let fits = |node: &Arc<Value>| {
        node.label("node-role.kubernetes.io/worker").is_some()
            && node.is("Ready")
            && !node.flag("spec.unschedulable")
            && node.name() != from
    };
    let Some(node) = lab
        .api
        .store
        .all(api::NODE)
        .into_iter()
        .find(fits)
        .filter(|_| migrates || old.is_none())
    else {
        return Ok(());
    };
    if migrates {
        lab.api.merge(MACHINE, &machine, "virt-controller", &json!({"status": {"migrationState": {"targetNode": node.name(), "completed": false}}})).await?;
        delay::play(lab, "migration", machine.name(), 2500).await;
    } else if must_migrate(&machine) && lab.kubelet(from).is_some() && lab.node(from).is_some() {
        lab.harm(format!(
            "virtual machine {} was stopped on a live node, and not migrated",
            machine.name()
        ));
    }
    let launcher = json!({
        "metadata": {"labels": {"kubevirt.io": "virt-launcher"}, "ownerReferences": [controller_reference(&machine)]},
        "spec": {"nodeName": node.name(), "volumes": [{"name": "sockets", "emptyDir": {}}], "containers": [{"name": "compute", "image": "mirror.example.test/apps/launcher:1"}]},
    });
    lab.api
        .create(
            api::POD,
            &api::POD.object(
                NAMESPACE,
                &format!("virt-launcher-{}-{}", machine.name(), pki::hex(5)),
                launcher,
            ),
        )
        .await?;
    let arrived = json!({"status": {"nodeName": node.name(), "evacuationNodeName": null, "migrationState": migrates.then(|| json!({"completed": true}))}});
    lab.api
        .merge(MACHINE, &machine, "virt-controller", &arrived)
        .await?;
    if let Some(old) = old {
        let (old, mut status) = (
            lab.api.get(&api::POD.path_of(old)).await?,
            old["status"].clone(),
        );
        status["phase"] = json!("Succeeded");
        lab.api.set_status(api::POD, &old, status).await?;
    }
    Ok(())
}
