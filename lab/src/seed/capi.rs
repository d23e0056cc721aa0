//! A Cluster API cluster. Its controllers fill in the statuses.

use super::{
    available, cluster, hosts,
    kubeadm::{config_spec, secrets, upload_config},
    patiently, put, put_status,
};
use crate::{
    api::{self, Kind},
    capi::{
        self, CLUSTER_LABEL, DEPLOYMENT_LABEL, KUBERNETES, TOPOLOGY_LABEL, is_v1beta1, kinds,
        kubeadm, machine, metal3, reference, rufio, tinkerbell,
    },
    disks::ROOT_DISK,
    hub, kubelet,
    machine::HOST_ANNOTATION,
    object::{Object, controller_reference, encode, owner_reference},
    options::{Infrastructure, Owner},
    reconcile::until,
    server::Server,
    world::Lab,
};
use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};

const CLUSTER: &str = "test-cluster";
const CONTROL_PLANE: &str = "test-cluster-control-plane";
const GROUP: &str = "md-0";

fn namespace(lab: Lab) -> &'static str {
    if lab.options.owner == Owner::Eksa {
        "eksa-system"
    } else {
        "clusters"
    }
}

async fn store(lab: Lab, kind: Kind, object: Value) -> Result<Value> {
    put(lab, kind, object.namespace(), object.name(), object.clone()).await
}

/// Makes an object that is labelled as the cluster's.
async fn own(lab: Lab, kind: Kind, name: &str, mut body: Value) -> Result<Value> {
    body["metadata"]["labels"][CLUSTER_LABEL] = json!(CLUSTER);
    put(lab, kind, namespace(lab), name, body).await
}

pub async fn seed(lab: Lab) -> Result<()> {
    let mut own_objects = vec![(
        api::NAMESPACE,
        api::NAMESPACE.object("", namespace(lab), json!({})),
    )];
    if lab.options.is_managed_apart() {
        ensure!(
            until(120, || hub::is_up(lab)).await,
            "the management cluster is not up"
        );
        own_objects.extend(cluster::access());
    }
    for (kind, object) in own_objects {
        patiently(|| lab.management().apply(kind, &object)).await?;
    }
    try_join_all(
        cluster::access()
            .into_iter()
            .map(|(kind, object)| store(lab, kind, object)),
    )
    .await?;
    for (name, value) in [
        ("master-bootstrap", kubeadm::bootstrap_data("master")),
        ("worker-bootstrap", kubeadm::bootstrap_data("worker")),
    ] {
        let body = json!({"type": "cluster.x-k8s.io/secret", "data": {"value": encode(&value)}});
        own(lab, api::SECRET, &format!("{CLUSTER}-{name}"), body).await?;
    }
    let cluster = cluster(lab).await?;
    let (masters, workers) = (
        template(lab, "master").await?,
        template(lab, "worker").await?,
    );
    let plane = control_plane(lab, &cluster, &masters).await?;
    tokio::try_join!(secrets(lab, &plane), upload_config(lab, CLUSTER))?;
    let deployment = deployment(lab, &cluster, &workers).await?;
    let set = capi::new_set(lab, &deployment, lab.options.workers.into());
    let set = store(lab, kinds(lab).set, set).await?;

    let plane_template = capi::control_plane_template(&plane);
    let nodes = lab.servers.iter().filter_map(|server| match server.pool? {
        "master" => Some(node(
            lab,
            server,
            machine::build(lab, &plane, &plane_template),
            &masters,
        )),
        _ => Some(node(
            lab,
            server,
            machine::build(lab, &set, set.at("spec.template")),
            &workers,
        )),
    });
    try_join_all(nodes).await?;
    for server in available(lab) {
        match lab.options.infrastructure {
            Infrastructure::Metal3 => hosts::free(lab, namespace(lab), server).await?,
            Infrastructure::Tinkerbell => register(lab, server, hardware(lab, server)).await?,
        };
    }
    Ok(())
}

async fn cluster(lab: Lab) -> Result<Value> {
    let (kinds, options) = (kinds(lab), &lab.options);
    let mut spec = json!({
        "controlPlaneEndpoint": {"host": lab.ip, "port": 6443},
        "controlPlaneRef": reference(lab, kinds.control_plane, namespace(lab), CONTROL_PLANE),
    });
    if options.owner == Owner::Topology {
        spec["topology"] = json!({
            "version": KUBERNETES, "controlPlane": {"replicas": options.masters},
            "workers": {"machineDeployments": [{"class": "worker", "name": GROUP, "replicas": options.workers}]},
        });
        if is_v1beta1(lab) {
            spec["topology"]["class"] = json!("bare-metal");
        } else {
            spec["topology"]["classRef"] = json!({"name": "bare-metal"});
        }
    }
    if options.owner == Owner::Eksa {
        let spec = json!({
            "kubernetesVersion": "1.34", "managementCluster": {"name": if options.is_managed_apart() { "management" } else { CLUSTER }},
            "controlPlaneConfiguration": {"count": options.masters},
            "workerNodeGroupConfigurations": [{"name": GROUP, "count": options.workers}],
        });
        put(
            lab,
            capi::EKSA_CLUSTER,
            "default",
            CLUSTER,
            json!({"spec": spec}),
        )
        .await?;
    }
    let cluster = own(lab, kinds.cluster, CLUSTER, json!({"spec": spec})).await?;
    put_status(
        lab,
        kinds.cluster,
        &cluster,
        json!({"phase": "Provisioned"}),
    )
    .await
}

async fn template(lab: Lab, pool: &str) -> Result<Value> {
    let spec = match lab.options.infrastructure {
        Infrastructure::Metal3 => {
            let url = "http://images.example.test/node.qcow2";
            json!({"image": {"url": url, "checksum": format!("{url}.sha256sum"), "checksumType": "sha256"}})
        }
        Infrastructure::Tinkerbell => {
            let selector = json!({"matchLabels": {"type": capi::hardware_type(pool)}});
            json!({"hardwareAffinity": {"required": [{"labelSelector": selector}]}})
        }
    };
    let body = json!({"spec": {"template": {"spec": spec}}});
    own(lab, kinds(lab).template, &format!("{CLUSTER}-{pool}"), body).await
}

async fn control_plane(lab: Lab, cluster: &Value, template: &Value) -> Result<Value> {
    let kinds = kinds(lab);
    let source = json!({"infrastructureRef": reference(lab, kinds.template, namespace(lab), template.name())});
    let body = json!({
        "metadata": {"ownerReferences": [controller_reference(cluster)]},
        "spec": {
            "replicas": lab.options.masters, "version": KUBERNETES, "kubeadmConfigSpec": config_spec(lab),
            "machineTemplate": if is_v1beta1(lab) { source } else { json!({"spec": source}) },
        },
    });
    own(lab, kinds.control_plane, CONTROL_PLANE, body).await
}

async fn deployment(lab: Lab, cluster: &Value, template: &Value) -> Result<Value> {
    let kinds = kinds(lab);
    let mut name = format!("{CLUSTER}-{GROUP}");
    let mut labels = json!({CLUSTER_LABEL: CLUSTER});
    if lab.options.owner == Owner::Topology {
        name += "-x7k2p";
        labels["topology.cluster.x-k8s.io/owned"] = json!("");
        labels[TOPOLOGY_LABEL] = json!(GROUP);
    }
    let mut selector = labels.clone();
    selector[DEPLOYMENT_LABEL] = json!(name);
    let body = json!({
        "metadata": {"labels": labels, "ownerReferences": [owner_reference(cluster)]},
        "spec": {
            "clusterName": CLUSTER, "replicas": lab.options.workers, "selector": {"matchLabels": selector},
            "template": {
                "metadata": {"labels": selector},
                "spec": {
                    "clusterName": CLUSTER, "version": KUBERNETES,
                    "bootstrap": {"dataSecretName": format!("{CLUSTER}-worker-bootstrap")},
                    "infrastructureRef": reference(lab, kinds.template, namespace(lab), template.name()),
                },
            },
        },
    });
    own(lab, kinds.deployment, &name, body).await
}

/// As EKS Anywhere makes it from a CSV row (`pkg/providers/tinkerbell/hardware/catalogue_hardware.go`).
fn hardware(lab: Lab, server: &Server) -> Value {
    let (name, mac) = (&server.name, &server.board().macs[0]);
    let ip =
        json!({"address": server.ip, "family": 4, "gateway": lab.ip, "netmask": "255.255.255.0"});
    let body = json!({
        "metadata": {"labels": {"type": capi::hardware_type(server.pool.unwrap_or("worker"))}},
        "spec": {
            "bmcRef": {"kind": "Machine", "name": format!("bmc-{name}")}, "disks": [{"device": ROOT_DISK}],
            "interfaces": [{"dhcp": {"arch": "x86_64", "hostname": name, "mac": mac, "ip": ip, "uefi": true}}],
            "metadata": {"instance": {"id": mac, "hostname": name}},
        },
    });
    capi::HARDWARE.object(namespace(lab), name, body)
}

/// Stores Hardware with the BMC record that it names, and that record's login.
async fn register(lab: Lab, server: &Server, hardware: Value) -> Result<Value> {
    let name = hardware.text("spec.bmcRef.name");
    for (kind, object) in rufio::records(server, namespace(lab), name) {
        store(lab, kind, object).await?;
    }
    store(lab, capi::HARDWARE, hardware).await
}

/// The Machine, provider's machine, host or Hardware, and Node of one server.
async fn node(lab: Lab, server: &Server, machine: Value, template: &Value) -> Result<()> {
    let kinds = kinds(lab);
    let machine = store(lab, kinds.machine, machine).await?;
    lab.memory().capi.founders.insert(machine.uid().into());
    let mut provided = machine::clone_template(lab, &machine, template);
    match lab.options.infrastructure {
        Infrastructure::Metal3 => {
            let mut host =
                json!({"spec": {"automatedCleaningMode": "disabled", "bootMode": "UEFI"}});
            metal3::claim(
                &provided,
                machine.text("spec.bootstrap.dataSecretName"),
                &mut host,
            );
            hosts::installed(lab, namespace(lab), server, host).await?;
            provided["metadata"]["annotations"][HOST_ANNOTATION] =
                json!(format!("{}/{}", namespace(lab), server.name));
            store(lab, kinds.infrastructure, provided).await?;
        }
        Infrastructure::Tinkerbell => {
            let provided = store(lab, kinds.infrastructure, provided).await?;
            let mut hardware = hardware(lab, server);
            tinkerbell::claim(&provided, &mut hardware);
            server.state().provider_id = Some(tinkerbell::provider_id(&hardware));
            server.state().deployed_for = Some(provided.uid().into());
            register(lab, server, hardware).await?;
        }
    }
    let install = server.install().context("no operating system")?;
    let node = kubelet::node::object(lab, server, &install, true);
    let status = node["status"].clone();
    let node = store(lab, api::NODE, node).await?;
    put_status(lab, api::NODE, &node, status).await.map(drop)
}
