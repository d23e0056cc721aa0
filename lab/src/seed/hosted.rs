//! A hosted cluster on the Agent platform: the guest, and its management cluster.

use super::{
    agents::{self, PULL_SECRET, put, put_as, put_status},
    cluster,
};
use crate::{
    api, bmc, capi,
    hub::{
        CLUSTER, agent_machine,
        kinds::{
            AGENT_MACHINE, AGENT_TEMPLATE, DEPLOYMENT, HOSTED_CLUSTER, INFRA_ENV, NMSTATE,
            NODE_POOL,
        },
        node_pool,
    },
    kubelet,
    object::{Object, condition, set_condition},
    openshift::images,
    options::Network,
    server::Server,
    world::Lab,
};
use anyhow::{Context, Result};
use futures::future::try_join_all;
use serde_json::{Value, json};

const CLUSTERS: &str = "clusters";
const CONTROL_PLANE: &str = "clusters-test-cluster";
/// The namespace of the Agents, and the name of their InfraEnv.
const INVENTORY: &str = "hardware-inventory";
const OPERATORS: [&str; 6] = [
    "dns",
    "ingress",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "network",
];

pub async fn guest(lab: Lab) -> Result<()> {
    super::put(lab, api::NAMESPACE, "", "openshift-config", json!({})).await?;
    let mut objects = cluster::access();
    let operator = |name| {
        (
            api::CLUSTER_OPERATOR,
            api::CLUSTER_OPERATOR.object("", name, json!({"spec": {}})),
        )
    };
    objects.extend(OPERATORS.map(operator));
    let plain = objects
        .iter()
        .map(|(kind, own)| super::put(lab, *kind, "", own.name(), own.clone()));
    let node = async |server: &Server| {
        let system = server.install().context("no operating system")?;
        let mut node = kubelet::node::object(lab, server, &system, true);
        node["spec"]["providerID"] = json!(format!("agent://{}", server.board().uuid));
        let status = node["status"].clone();
        let node = super::put(lab, api::NODE, "", &server.node, node).await?;
        super::put_status(lab, api::NODE, &node, status).await
    };
    let nodes = lab
        .servers
        .iter()
        .filter(|server| server.pool.is_some())
        .map(node);
    tokio::try_join!(
        try_join_all(plain),
        try_join_all(nodes),
        cluster::identity(lab)
    )
    .map(drop)
}

pub async fn management(lab: Lab) -> Result<()> {
    agents::prepare(lab, &[CLUSTERS, CONTROL_PLANE, INVENTORY]).await?;
    hosted_cluster(lab).await?;
    let selector = json!({"matchLabels": {"pool": "workers"}});
    let spec = json!({
        "clusterName": CLUSTER, "replicas": lab.options.workers, "release": {"image": images::named("release")},
        "management": {"upgradeType": "Replace", "autoRepair": false},
        "platform": {"type": "Agent", "agent": {"agentLabelSelector": selector}},
    });
    let pool = put(lab, NODE_POOL, CLUSTERS, "workers", json!({"spec": spec})).await?;
    let kinds = capi::kinds(lab);
    let template = put_as(lab, "lab", AGENT_TEMPLATE, &node_pool::template(&pool)).await?;
    let deployment = put_as(
        lab,
        "lab",
        kinds.deployment,
        &node_pool::deployment(lab, &pool),
    )
    .await?;
    let set = capi::new_set(lab, &deployment, lab.options.workers.into());
    let set = put_as(lab, "lab", kinds.set, &set).await?;

    let spec = json!({
        "pullSecretRef": {"name": PULL_SECRET}, "cpuArchitecture": "x86_64",
        "nmStateConfigLabelSelector": {"matchLabels": {"infraenv": INVENTORY}},
    });
    let env = put(lab, INFRA_ENV, INVENTORY, INVENTORY, json!({"spec": spec})).await?;
    let server = async |server: &'static Server| {
        host(lab, server).await?;
        let mut provided = None;
        if server.pool.is_some() {
            let machine = capi::machine::build(lab, &set, set.at("spec.template"));
            let machine = put_as(lab, "lab", kinds.machine, &machine).await?;
            let own = capi::machine::clone_template(lab, &machine, &template);
            provided = Some(put_as(lab, "lab", AGENT_MACHINE, &own).await?);
        }
        let change = |agent: &mut Value| {
            agent["metadata"]["labels"]["pool"] = json!("workers");
            agent["spec"]["hostname"] = json!(server.node);
            if let Some(own) = &provided {
                agent_machine::bind(own, agent);
            }
        };
        agents::register(lab, server, &env, change).await
    };
    try_join_all(lab.servers.iter().map(server)).await.map(drop)
}

async fn hosted_cluster(lab: Lab) -> Result<()> {
    let secret = format!("{CLUSTER}-admin-kubeconfig");
    agents::admin_kubeconfig(lab, CLUSTERS, &secret).await?;
    let metadata = agents::admin_kubeconfig(lab, CONTROL_PLANE, "admin-kubeconfig").await?;
    let route =
        |service| json!({"service": service, "servicePublishingStrategy": {"type": "Route"}});
    let api =
        json!({"service": "APIServer", "servicePublishingStrategy": {"type": "LoadBalancer"}});
    let spec = json!({
        "clusterID": metadata["clusterID"], "infraID": CLUSTER, "dns": {"baseDomain": "example.test"},
        "release": {"image": images::named("release")}, "pullSecret": {"name": PULL_SECRET},
        "platform": {"type": "Agent", "agent": {"agentNamespace": INVENTORY}},
        "etcd": {"managementType": "Managed", "managed": {"storage": {"type": "PersistentVolume"}}},
        "networking": {"networkType": "OVNKubernetes"},
        "services": [api, route("OAuthServer"), route("Konnectivity"), route("Ignition")],
    });
    let hosted = put(
        lab,
        HOSTED_CLUSTER,
        CLUSTERS,
        CLUSTER,
        json!({"spec": spec}),
    )
    .await?;
    let mut status = json!({"kubeconfig": {"name": secret}, "controlPlaneEndpoint": {"host": lab.ip, "port": 6443}});
    for (kind, holds) in [
        ("Available", true),
        ("Degraded", false),
        ("Progressing", false),
    ] {
        set_condition(
            &mut status,
            condition(kind, holds, "AsExpected", "As expected"),
        );
    }
    put_status(lab, HOSTED_CLUSTER, &hosted, status).await?;

    // cluster-api-provider-agent, `controllers/agentcluster_controller.go`.
    let spec = json!({
        "installed": true, "baseDomain": "example.test", "clusterName": CLUSTER, "clusterMetadata": metadata,
        "platform": {"agentBareMetal": {"agentSelector": {}}}, "pullSecretRef": {"name": PULL_SECRET},
    });
    put(
        lab,
        DEPLOYMENT,
        CONTROL_PLANE,
        CLUSTER,
        json!({"spec": spec}),
    )
    .await?;
    let spec = json!({"controlPlaneEndpoint": {"host": lab.ip, "port": 6443}});
    put(
        lab,
        capi::kinds(lab).cluster,
        CONTROL_PLANE,
        CLUSTER,
        json!({"spec": spec}),
    )
    .await
    .map(drop)
}

async fn host(lab: Lab, server: &Server) -> Result<()> {
    if server.networks[0] != Network::Dhcp {
        let body = json!({"metadata": {"labels": {"infraenv": INVENTORY}}, "spec": agents::node_network(lab, server)?});
        put(lab, NMSTATE, INVENTORY, &server.name, body).await?;
    }
    let body = json!({
        "metadata": {
            "labels": {"infraenvs.agent-install.openshift.io": INVENTORY},
            "annotations": {"bmac.agent-install.openshift.io/hostname": server.node, "inspect.metal3.io": "disabled"},
        },
        "spec": {
            "bmc": {"address": bmc::address(server), "credentialsName": agents::login_name(server), "disableCertificateVerification": true},
            "bootMACAddress": server.board().macs[0], "bootMode": agents::boot_mode(server), "online": true,
            "automatedCleaningMode": "disabled", "rootDeviceHints": agents::hints(), "architecture": server.architecture().0,
        },
    });
    let host = put(lab, api::HOST, INVENTORY, &server.name, body).await?;
    agents::adopt(lab, server, &host).await
}
