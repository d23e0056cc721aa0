//! BareMetalHosts and their Secrets, as Metal3 would have left them.

use super::{put, put_status};
use crate::{
    api, bmc,
    disks::ROOT_DISK,
    metal3::{self, ironic},
    network,
    object::{Object, encode, now},
    options::{Network, Quirk, Scenario},
    pki,
    server::Server,
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};

/// The host of a running node. `body` says how it was installed and what consumes it.
pub async fn installed(lab: Lab, namespace: &str, server: &Server, body: Value) -> Result<Value> {
    let state = match lab.options.scenario {
        Scenario::Assisted
        | Scenario::Telco
        | Scenario::NoMetal3
        | Scenario::Hub
        | Scenario::Hosted => "unmanaged",
        Scenario::Onboarded => "externally provisioned",
        Scenario::Ipi | Scenario::Capi => "provisioned",
    };
    seed(lab, namespace, server, body, state).await
}

/// The host of a spare, inspected and switched off.
pub async fn free(lab: Lab, namespace: &str, server: &Server) -> Result<Value> {
    server.state().default_name = server.name.clone();
    let body = json!({"spec": {"automatedCleaningMode": "disabled", "bootMode": "UEFI"}});
    seed(lab, namespace, server, body, "available").await
}

async fn seed(
    lab: Lab,
    namespace: &str,
    server: &Server,
    mut body: Value,
    state: &str,
) -> Result<Value> {
    let name = &server.name;
    let login_name = format!("{name}-bmc-secret");
    let network_name = format!("{name}-network-config-secret");
    let (managed, online) = (state != "unmanaged", state != "available");
    let by_installer = body.flag("spec.externallyProvisioned");
    let has_network_data = !by_installer && server.networks[0] != Network::Dhcp;
    let boot_mode = if server.quirk == Quirk::Legacy {
        "legacy"
    } else {
        "UEFI"
    };
    body["metadata"]["finalizers"] = json!([metal3::FINALIZER]);
    // enhancements, `enhancements/two-node-fencing/tnf.md`.
    let detached = lab.options.fencing_pair && managed && server.pool == Some("master");
    if detached {
        body["metadata"]["annotations"][metal3::DETACHED] = json!("");
    }
    let spec = &mut body["spec"];
    spec["online"] = json!(online);
    spec["bootMACAddress"] = json!(server.board().macs[0]);
    spec["bootMode"] = json!(boot_mode);
    match server.quirk {
        // assisted-service, `docs/user-guide/day2-master`.
        Quirk::DummyMac => spec["bootMACAddress"] = json!("00:00:00:00:00:02"),
        Quirk::Arm => spec["architecture"] = json!(server.architecture().0),
        Quirk::NoPowerOff => spec["disablePowerOff"] = json!(true),
        _ => {}
    }
    spec["hardwareProfile"] = json!("unknown");
    spec["bmc"] = json!({"address": "", "credentialsName": ""});
    if managed {
        spec["bmc"] = json!({"address": bmc::address(server), "credentialsName": login_name, "disableCertificateVerification": true});
        spec["rootDeviceHints"] = json!({"deviceName": ROOT_DISK});
    }
    if has_network_data {
        spec["preprovisioningNetworkDataName"] = json!(network_name);
    }
    let host = put(lab, api::HOST, namespace, name, body).await?;

    let owned = |data: Value, is_login| {
        let mut secret = json!({"type": "Opaque", "data": data});
        metal3::adopted(lab, &mut secret, &host, is_login);
        secret
    };
    if has_network_data {
        let data = json!({"nmstate": encode(&network::nmstate(lab, server))});
        put(
            lab,
            api::SECRET,
            namespace,
            &network_name,
            owned(data, false),
        )
        .await?;
    }
    let mut status = ironic::blank_status();
    status["hardware"] = ironic::hardware(lab, server, &network::installed(server), by_installer);
    status["poweredOn"] = json!(online);
    status["lastUpdated"] = json!(now());
    status["provisioning"]["state"] = json!(state);
    status["operationalStatus"] = json!(if managed { "OK" } else { "discovered" });
    if managed {
        let data = json!({"username": encode(bmc::username(server)), "password": encode(&server.state().bmc.password)});
        let secret = put(lab, api::SECRET, namespace, &login_name, owned(data, true)).await?;
        status["goodCredentials"] = ironic::login_record(&secret);
        status["triedCredentials"] = ironic::login_record(&secret);
        status["provisioning"]["ID"] = json!(pki::uuid());
        status["provisioning"]["bootMode"] = json!(boot_mode);
    }
    if detached {
        status["operationalStatus"] = json!("detached");
    }
    if state == "provisioned" {
        server.state().deployed_for = Some(host.uid().into());
        status["provisioning"]["rootDeviceHints"] = ironic::hints(&host);
        for field in ["customDeploy", "image"]
            .into_iter()
            .filter(|field| host["spec"].has(field))
        {
            status["provisioning"][field] = host["spec"][field].clone();
        }
    }
    put_status(lab, api::HOST, &host, status).await
}
