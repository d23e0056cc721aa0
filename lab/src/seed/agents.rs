//! What every hub has for a server: its BMC Secret, the state of its host, and its Agent.

use super::{cluster, patiently};
use crate::{
    api::{self, Kind},
    bmc,
    disks::ROOT_DISK,
    hub::{
        agent, discovery,
        kinds::AGENT,
        record::{Phase, Record},
    },
    metal3::{self, ironic},
    network::{self, NICS},
    object::{Object, encode, now},
    options::{Network, Quirk},
    pki,
    server::{Power, Server},
    world::Lab,
};
use anyhow::{Context, Result};
use futures::future::try_join_all;
use serde_json::{Value, json};

pub const PULL_SECRET: &str = "pull-secret";

/// Applies an object to the hub under a field manager's name.
pub async fn put_as(lab: Lab, manager: &str, kind: Kind, object: &Value) -> Result<Value> {
    patiently(|| lab.hub.apply_as(kind, object, manager, false))
        .await
        .with_context(|| kind.path_of(object))
}

pub async fn put(lab: Lab, kind: Kind, namespace: &str, name: &str, body: Value) -> Result<Value> {
    put_as(lab, "lab", kind, &kind.object(namespace, name, body)).await
}

pub async fn put_status(lab: Lab, kind: Kind, object: &Value, status: Value) -> Result<()> {
    let outcome = lab.hub.set_status(kind, object, status).await;
    outcome
        .map(drop)
        .with_context(|| format!("the status of {}", kind.path_of(object)))
}

/// The users' rights, and namespaces that each have a pull secret.
pub async fn prepare(lab: Lab, namespaces: &[&str]) -> Result<()> {
    let access = cluster::access();
    let rights = access
        .iter()
        .filter(|(_, own)| !own.name().starts_with("node-"));
    try_join_all(rights.map(|(kind, own)| put_as(lab, "lab", *kind, own))).await?;
    for namespace in namespaces {
        put(lab, api::NAMESPACE, "", namespace, json!({})).await?;
        let data = json!({".dockerconfigjson": encode(r#"{"auths":{}}"#)});
        let body = json!({"type": "kubernetes.io/dockerconfigjson", "data": data});
        put(lab, api::SECRET, namespace, PULL_SECRET, body).await?;
    }
    Ok(())
}

/// Stores the kubeconfig of the lab's own cluster, and returns a ClusterDeployment's record of it.
pub async fn admin_kubeconfig(lab: Lab, namespace: &str, name: &str) -> Result<Value> {
    let kubeconfig = std::fs::read_to_string(lab.dir.join("kubeconfig"))?;
    let body = json!({"data": {"kubeconfig": encode(&kubeconfig)}});
    put(lab, api::SECRET, namespace, name, body).await?;
    let version = lab
        .api
        .get(&(api::CLUSTER_VERSION.path("") + "/version"))
        .await?;
    Ok(json!({
        "clusterID": version.at("spec.clusterID"), "infraID": pki::uuid(),
        "adminKubeconfigSecretRef": {"name": name},
    }))
}

pub fn login_name(server: &Server) -> String {
    format!("{}-bmc-secret", server.name)
}

pub fn boot_mode(server: &Server) -> &'static str {
    if server.quirk == Quirk::Legacy {
        "legacy"
    } else {
        "UEFI"
    }
}

pub fn hints() -> Value {
    json!({"deviceName": ROOT_DISK})
}

/// The spec of a server's NMStateConfig.
pub fn node_network(lab: Lab, server: &Server) -> Result<Value> {
    let config = match server.networks[0] {
        Network::Dhcp => json!({"interfaces": [
            {"name": NICS[0], "type": "ethernet", "state": "up", "ipv4": {"enabled": true, "dhcp": true}},
        ]}),
        _ => serde_saphyr::from_str(&network::nmstate(lab, server))?,
    };
    let ports = network::installed(server)
        .ports
        .into_iter()
        .zip(&server.board().macs);
    let interfaces = ports.map(|(name, mac)| json!({"name": name, "macAddress": mac}));
    Ok(json!({"config": config, "interfaces": Vec::from_iter(interfaces)}))
}

/// Gives a host its Secret and status: provisioned and detached, or for a spare in discovery.
pub async fn adopt(lab: Lab, server: &Server, host: &Value) -> Result<()> {
    let is_spare = server.pool.is_none();
    let deploy = json!({"method": "start_assisted_install"});
    let change = |new: &mut Value| {
        new["metadata"]["finalizers"] = json!([metal3::FINALIZER]);
        new["spec"]["customDeploy"] = deploy.clone();
        if !is_spare {
            new["metadata"]["annotations"][metal3::DETACHED] = json!("assisted-service-controller");
        }
    };
    let host = lab.hub.edit(api::HOST, host, change).await?;
    let data = json!({"username": encode(bmc::username(server)), "password": encode(&server.state().bmc.password)});
    let mut secret = json!({"type": "Opaque", "data": data});
    metal3::adopted(lab, &mut secret, &host, true);
    let secret = put(
        lab,
        api::SECRET,
        host.namespace(),
        &login_name(server),
        secret,
    )
    .await?;

    let uplink = network::installed(server);
    let mut status = ironic::blank_status();
    status["hardware"] = ironic::hardware(lab, server, &uplink, false);
    (status["poweredOn"], status["lastUpdated"]) = (json!(true), json!(now()));
    status["goodCredentials"] = ironic::login_record(&secret);
    status["triedCredentials"] = ironic::login_record(&secret);
    status["provisioning"]["ID"] = json!(pki::uuid());
    status["provisioning"]["bootMode"] = json!(boot_mode(server));
    status["provisioning"]["rootDeviceHints"] = hints();
    if is_spare {
        (status["operationalStatus"], status["provisioning"]["state"]) =
            (json!("OK"), json!("provisioning"));
        server.state().power = Power::On;
        discovery::start_agent(server, Some(&host), uplink);
    } else {
        (status["operationalStatus"], status["provisioning"]["state"]) =
            (json!("detached"), json!("provisioned"));
        status["provisioning"]["customDeploy"] = deploy;
        server.state().deployed_for = Some(host.uid().into());
    }
    put_status(lab, api::HOST, &host, status).await
}

/// Creates a server's Agent. One that is bound is installed.
pub async fn register(
    lab: Lab,
    server: &'static Server,
    env: &Value,
    change: impl FnOnce(&mut Value),
) -> Result<()> {
    let mut agent = agent::object(env, server);
    change(&mut agent);
    let cluster = agent.at("spec.clusterDeploymentName").clone();
    let mut record = Record::new(lab, server, network::installed(server), cluster);
    if let Some(pool) = server.pool {
        record.enter(Phase::Installed, "Done");
        (record.hostname, record.role) = (server.node.clone(), pool.into());
        record.is_founder = !lab.options.is_hosted();
        record.disk = record.inventory["disks"][1].clone();
    }
    record.save(lab, &agent);
    lab.hub.create(AGENT, &agent).await
}
