//! The host, Machine and Node of one installed OpenShift server, and the workers' MachineSet.

use super::{hosts, put, put_status};
use crate::{
    api, etcd, kubelet, machine,
    object::{Object, controller_reference, now},
    options::{Platform, Scenario, WorkersIn},
    server::{Server, runs_etcd},
    world::{CLUSTER, Lab, MACHINE_API},
};
use anyhow::{Context, Result};
use serde_json::{Value, json};

const SET_LABEL: &str = "machine.openshift.io/cluster-api-machineset";

/// A Machine as the installer writes it (installer, `pkg/asset/machines/baremetal`).
fn template(pool: &str) -> Value {
    json!({
        "metadata": {"labels": {
            machine::CLUSTER_LABEL: CLUSTER, machine::ROLE: pool,
            "machine.openshift.io/cluster-api-machine-type": pool,
        }},
        "spec": {
            "lifecycleHooks": {}, "metadata": {},
            "providerSpec": {"value": {
                "apiVersion": "baremetal.cluster.k8s.io/v1alpha1", "kind": "BareMetalMachineProviderSpec",
                "customDeploy": {"method": "install_coreos"}, "hostSelector": {},
                "image": {"url": "", "checksum": ""}, "metadata": {},
                "userData": {"name": format!("{pool}-user-data-managed")},
            }},
        },
    })
}

pub async fn machine_set(lab: Lab) -> Result<Option<Value>> {
    if lab.options.workers_in() != WorkersIn::Set {
        return Ok(None);
    }
    let name = format!("{CLUSTER}-worker-0");
    let mut template = template("worker");
    let labels = template.at("metadata.labels").clone();
    template["metadata"]["labels"][SET_LABEL] = json!(name);
    let body = json!({
        "metadata": {"labels": labels},
        "spec": {
            "replicas": lab.options.workers, "template": template,
            "selector": {"matchLabels": {machine::CLUSTER_LABEL: CLUSTER, SET_LABEL: name}},
        },
    });
    put(lab, api::MACHINE_SET, MACHINE_API, &name, body)
        .await
        .map(Some)
}

pub async fn seed(lab: Lab, server: &Server, set: Option<&Value>) -> Result<()> {
    let install = server.install().context("no operating system")?;
    let pool = install.pool.as_str();
    let set = set.filter(|_| pool == "worker");
    let mut peers = lab.servers.iter().filter(|other| other.pool == server.pool);
    let index = peers
        .position(|other| other.name == server.name)
        .unwrap_or_default();
    let name = match set {
        Some(set) => machine::generated_name(set.name()),
        None => format!("{CLUSTER}-{pool}-{index}"),
    };
    let has_machine = lab.options.platform != Platform::None
        && (pool != "worker" || lab.options.workers_in() != WorkersIn::None);
    let mut host = host(lab, pool);
    if has_machine {
        host["spec"]["consumerRef"] = machine::reference(MACHINE_API, &name);
    }
    if lab.options.has_metal3() {
        host = hosts::installed(lab, MACHINE_API, server, host).await?;
    }

    let mut node = kubelet::node::object(lab, server, &install, true);
    if has_machine {
        node["metadata"]["annotations"][machine::NODE_ANNOTATION] =
            json!(format!("{MACHINE_API}/{name}"));
        node["spec"]["providerID"] = json!(machine::provider_id(&host));
    }
    let status = node["status"].clone();
    let node = put(lab, api::NODE, "", &server.node, node).await?;
    put_status(lab, api::NODE, &node, status).await?;
    if !has_machine {
        return Ok(());
    }

    let mut body = template(pool);
    if let Some(set) = set {
        body = set.at("spec.template").clone();
        body["metadata"]["ownerReferences"] = json!([controller_reference(set)]);
    }
    body["metadata"]["finalizers"] = json!([machine::FINALIZER]);
    body["metadata"]["annotations"][machine::HOST_ANNOTATION] =
        json!(format!("{MACHINE_API}/{}", server.name));
    body["spec"]["providerID"] = json!(machine::provider_id(&host));
    if runs_etcd(pool) && lab.since(11) {
        body["spec"]["lifecycleHooks"]["preDrain"] = json!([etcd::operator::hook()]);
    }
    let machine = put(lab, api::MACHINE, MACHINE_API, &name, body).await?;
    let status = json!({
        "phase": "Running", "addresses": machine::addresses(&host), "lastUpdated": now(),
        "nodeRef": {"kind": "Node", "name": node.name(), "uid": node.uid()},
    });
    put_status(lab, api::MACHINE, &machine, status)
        .await
        .map(drop)
}

/// What the install method leaves on a host.
fn host(lab: Lab, pool: &str) -> Value {
    let mut host = json!({"spec": {"automatedCleaningMode": "metadata"}});
    if lab.options.scenario != Scenario::Ipi {
        host["spec"]["externallyProvisioned"] = json!(true);
        return host;
    }

    host["spec"]["customDeploy"] = json!({"method": "install_coreos"});
    host["spec"]["userData"] =
        json!({"name": format!("{pool}-user-data-managed"), "namespace": MACHINE_API});
    if runs_etcd(pool) {
        host["metadata"]["labels"] = json!({"installer.openshift.io/role": "control-plane"});
    }
    host
}
