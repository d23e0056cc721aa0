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

/// `db` has a hot-plugged disk and migrates, as the cluster's default says. `scratch` is shut down.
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

fn is_external(machine: &Value) -> bool {
    machine.text("spec.evictionStrategy") == "External"
}

/// Through KubeVirt 1.5, nothing denies the eviction of this pod.
fn hotplug_pod(launcher: &Value) -> Value {
    let body = json!({
        "metadata": {"labels": {"kubevirt.io": "hotplug-disk"}, "ownerReferences": [controller_reference(launcher)]},
        "spec": {"nodeName": launcher["spec"]["nodeName"], "volumes": [{"name": "hotplug-disks", "emptyDir": {}}], "containers": [{"name": "hotplug-disk", "image": "mirror.example.test/apps/launcher:1"}]},
    });
    api::POD.object(NAMESPACE, &format!("hp-volume-{}", pki::hex(5)), body)
}

fn watch_hotplug(lab: Lab, machine: &Value) {
    let pods = lab.api.store.all(api::POD);
    let node = machine.text("status.nodeName");
    let serves = |pod: &Value| {
        pods.iter().any(|launcher| {
            pod.controlled_by(launcher)
                && launcher.controlled_by(machine)
                && launcher.text("spec.nodeName") == node
                && !launcher.deleting()
        })
    };
    if lab.kubelet(node).is_some() && pods.iter().any(|pod| pod.deleting() && serves(pod)) {
        lab.harm(format!(
            "a hot-plugged disk was taken from the running virtual machine {}",
            machine.name()
        ));
    }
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
        if machine.is("LiveMigratable") || is_external(machine) {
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
    watch_hotplug(lab, &machine);
    // The controller that made it tears it down (cluster-api-provider-kubevirt).
    if is_external(&machine) && machine.has("status.evacuationNodeName") {
        return lab.api.delete(MACHINE, &machine).await;
    }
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
    let launcher = api::POD.object(
        NAMESPACE,
        &format!("virt-launcher-{}-{}", machine.name(), pki::hex(5)),
        launcher,
    );
    let launcher = lab.api.post(&api::POD.path(NAMESPACE), &launcher).await?;
    if machine.name() == "db" {
        lab.api.create(api::POD, &hotplug_pod(&launcher)).await?;
    }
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
