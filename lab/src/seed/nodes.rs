//! The host, Machine and Node of one installed server, as each scenario has them.

use super::{put, put_status};
use crate::{
    api, bmc, etcd, kubelet, machine,
    metal3::{self, ironic},
    network,
    object::{Object, encode, now},
    options::{Network, Scenario},
    pki,
    server::{ROOT_DISK, Server},
    world::{CLUSTER, Lab, MACHINE_API},
};
use anyhow::{Context, Result};
use serde_json::{Value, json};

pub async fn seed(lab: Lab, server: &Server) -> Result<()> {
    let install = server.install().context("no operating system")?;
    let pool = install.pool.as_str();
    let mut peers = lab.servers.iter().filter(|other| other.pool == server.pool);
    let index = peers
        .position(|other| other.name == server.name)
        .unwrap_or_default();
    let name = format!("{CLUSTER}-{pool}-{index}");
    let host = host(lab, server, pool, &name).await?;

    let mut node = kubelet::node::object(lab, server, &install, true);
    node["metadata"]["annotations"][machine::NODE_ANNOTATION] =
        json!(format!("{MACHINE_API}/{name}"));
    node["spec"]["providerID"] = json!(machine::provider_id(&host));
    let status = node["status"].clone();
    let node = put(lab, api::NODE, "", &server.name, node).await?;
    put_status(lab, api::NODE, &node, status).await?;

    let mut body = json!({
        "metadata": {
            "finalizers": [machine::FINALIZER],
            "annotations": {machine::HOST_ANNOTATION: format!("{MACHINE_API}/{}", server.name)},
            "labels": {
                machine::CLUSTER_LABEL: CLUSTER, machine::ROLE: pool,
                "machine.openshift.io/cluster-api-machine-type": pool,
            },
        },
        "spec": {
            "lifecycleHooks": {}, "metadata": {}, "providerID": machine::provider_id(&host),
            "providerSpec": {"value": {
                "apiVersion": "baremetal.cluster.k8s.io/v1alpha1", "kind": "BareMetalMachineProviderSpec",
                "customDeploy": {"method": "install_coreos"}, "hostSelector": {},
                "image": {"url": "", "checksum": ""}, "metadata": {},
                "userData": {"name": format!("{pool}-user-data-managed")},
            }},
        },
    });
    if pool == "master" && lab.since(11) {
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

async fn host(lab: Lab, server: &Server, pool: &str, machine: &str) -> Result<Value> {
    let (name, scenario) = (&server.name, lab.options.scenario);
    let (login_name, network_name) = (
        format!("{name}-bmc-secret"),
        format!("{name}-network-config-secret"),
    );
    let has_network_data = scenario == Scenario::Ipi && lab.options.network != Network::Dhcp;
    let mut spec = json!({
        "online": true, "automatedCleaningMode": "metadata", "bootMACAddress": server.macs[0],
        "bmc": {"address": "", "credentialsName": ""}, "hardwareProfile": "unknown",
        "consumerRef": machine::reference(MACHINE_API, machine),
    });
    if scenario != Scenario::Assisted {
        spec["bmc"] = json!({"address": bmc::address(server), "credentialsName": login_name, "disableCertificateVerification": true});
        spec["rootDeviceHints"] = json!({"deviceName": ROOT_DISK});
    }
    if scenario == Scenario::Ipi {
        spec["bootMode"] = json!("UEFI");
        spec["customDeploy"] = json!({"method": "install_coreos"});
        spec["userData"] =
            json!({"name": format!("{pool}-user-data-managed"), "namespace": MACHINE_API});
    } else {
        spec["externallyProvisioned"] = json!(true);
    }
    if has_network_data {
        spec["preprovisioningNetworkDataName"] = json!(network_name);
    }
    let mut body = json!({"metadata": {"finalizers": [metal3::FINALIZER]}, "spec": spec});
    if scenario == Scenario::Ipi && pool == "master" {
        body["metadata"]["labels"] = json!({"installer.openshift.io/role": "control-plane"});
    }
    let host = put(lab, api::HOST, MACHINE_API, name, body).await?;

    let owned = |data: Value, is_login| {
        let mut secret = json!({"type": "Opaque", "data": data});
        metal3::adopted(lab, &mut secret, &host, is_login);
        secret
    };
    if has_network_data {
        let data = json!({"nmstate": encode(&network::nmstate(lab, server.ip))});
        put(
            lab,
            api::SECRET,
            MACHINE_API,
            &network_name,
            owned(data, false),
        )
        .await?;
    }
    let mut status = ironic::blank_status();
    status["hardware"] = ironic::hardware(lab, server, server.ip);
    status["poweredOn"] = json!(true);
    status["lastUpdated"] = json!(now());
    let (state, operational) = match scenario {
        Scenario::Assisted => ("unmanaged", "discovered"),
        Scenario::Onboarded => ("externally provisioned", "OK"),
        Scenario::Ipi => ("provisioned", "OK"),
    };
    status["provisioning"]["state"] = json!(state);
    status["operationalStatus"] = json!(operational);
    if scenario != Scenario::Assisted {
        let data = json!({"username": encode(bmc::username(server)), "password": encode(&server.state().bmc.password)});
        let secret = put(
            lab,
            api::SECRET,
            MACHINE_API,
            &login_name,
            owned(data, true),
        )
        .await?;
        status["goodCredentials"] = ironic::login_record(&secret);
        status["triedCredentials"] = ironic::login_record(&secret);
        status["provisioning"]["ID"] = json!(pki::uuid());
        status["provisioning"]["bootMode"] = json!("UEFI");
    }
    if scenario == Scenario::Ipi {
        status["provisioning"]["customDeploy"] = host.at("spec.customDeploy").clone();
        status["provisioning"]["rootDeviceHints"] = ironic::hints(&host);
    }
    put_status(lab, api::HOST, &host, status).await
}
