//! What Ironic does to a server. It reaches servers in-process, so `bmc.log` does not show it.

use crate::{
    api, bmc, capi, network,
    object::{Object, entries, unset},
    server::{Server, Vendor},
    world::Lab,
};
use serde_json::{Value, json};
use std::net::Ipv4Addr;

const DRIVERS: [&str; 14] = [
    "ipmi",
    "libvirt",
    "redfish",
    "idrac-redfish",
    "ilo5-redfish",
    "redfish-virtualmedia",
    "idrac-virtualmedia",
    "ilo5-virtualmedia",
    "redfish-uefihttp",
    "idrac",
    "ilo4",
    "ilo5",
    "ilo4-virtualmedia",
    "irmc",
];

/// A `bmc.address` (baremetal-operator, `pkg/hardwareutils/bmc/access.go`).
pub struct Address<'a> {
    pub driver: &'a str,
    plain_http: bool,
    authority: &'a str,
    path: &'a str,
}

impl<'a> Address<'a> {
    pub fn parse(text: &'a str) -> Result<Self, String> {
        let (scheme, rest) = text.split_once("://").unwrap_or(("ipmi", text));
        let (driver, transport) = scheme.split_once('+').unwrap_or((scheme, "https"));
        if !DRIVERS.contains(&driver) {
            return Err(format!("Unknown BMC type '{scheme}' for address {text}"));
        }
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        Ok(Self {
            driver,
            plain_http: transport == "http",
            authority,
            path: path.trim_end_matches('/'),
        })
    }

    pub fn virtual_media(&self) -> bool {
        self.driver.ends_with("-virtualmedia")
    }
}

/// Logs in to the host's BMC. The boot MAC is not compared, so another server's address works
/// (observed on baremetal-operator with Ironic 39).
pub fn connect(lab: Lab, host: &Value, secret: &Value) -> Result<&'static Server, String> {
    let address = Address::parse(host.text("spec.bmc.address"))?;
    let provisioning = lab
        .api
        .store
        .get(api::PROVISIONING, "", "provisioning-configuration")
        .unwrap_or_default();
    if !address.virtual_media() && provisioning.text("spec.provisioningNetwork") == "Disabled" {
        return Err(format!(
            "BMC driver {} requires a provisioning network",
            address.driver
        ));
    }
    let url = format!("https://{}/redfish/v1/", address.authority);
    let failed = |why: &str| {
        format!(
            "Failed to get power state for node {}. Error: {why}",
            host.uid()
        )
    };
    let redfish =
        (address.driver.contains("redfish") || address.virtual_media()) && !address.plain_http;
    let at = address
        .authority
        .strip_suffix(&format!(":{}", bmc::PORT))
        .and_then(|ip| ip.parse().ok());
    let server = lab.servers.iter().find(|server| Some(server.bmc_ip) == at);
    let Some(server) = server.filter(|server| redfish && !server.state().bmc.down) else {
        return Err(failed(&format!(
            "Redfish connection failed: Unable to connect to {url}"
        )));
    };
    if !host.flag("spec.bmc.disableCertificateVerification") {
        return Err(failed(&format!(
            "Unable to connect to {url}: certificate verify failed: self-signed certificate"
        )));
    }
    if secret.secret("username").trim() != bmc::username(server)
        || secret.secret("password").trim() != server.state().bmc.password
    {
        return Err(failed(&format!(
            "HTTP GET {url} returned code 401. Incorrect username or password"
        )));
    }
    if !address.path.is_empty() && address.path != bmc::system_path(server) {
        return Err(failed(&format!("Resource {} not found", address.path)));
    }
    if address.driver.starts_with("idrac") && server.vendor != Vendor::Dell {
        return Err(failed("the iDRAC driver needs a Dell system"));
    }
    Ok(server)
}

/// Applies the host's network data to its server, and gives the IPv4 address that results.
pub fn apply_network(lab: Lab, host: &Value, server: &Server) -> Option<Ipv4Addr> {
    let secret = lab.api.store.get(
        api::SECRET,
        host.namespace(),
        host.text("spec.preprovisioningNetworkDataName"),
    );
    let nmstate = secret.unwrap_or_default().secret("nmstate");
    server.state().ipv6 = network::ipv6(server, &nmstate);
    network::address(lab, server, &nmstate)
}

/// The result of inspection.
pub fn hardware(lab: Lab, server: &Server, ip: Ipv4Addr) -> Value {
    let mut disks = server.disks.clone();
    if !lab.since(14) {
        disks
            .iter_mut()
            .for_each(|disk| unset(disk, "alternateNames"));
    }
    // A NIC with two addresses is listed twice (baremetal-operator, `getNICDetails`).
    let boot =
        |ip| json!({"name": "eno1", "mac": server.macs[0], "ip": ip, "pxe": true, "speedGbps": 25});
    let mut nics: Vec<_> = server.addresses(ip).into_iter().map(boot).collect();
    nics.push(json!({"name": "eno2", "mac": server.macs[1], "speedGbps": 25}));
    json!({
        "hostname": server.state().hostname(), "ramMebibytes": 262_144, "storage": disks,
        "cpu": {"arch": "x86_64", "count": 64, "model": "Xeon Gold 6338"},
        "firmware": {"bios": {"vendor": server.vendor.manufacturer()}},
        "nics": nics,
        "systemVendor": {
            "manufacturer": server.vendor.manufacturer(), "productName": server.vendor.model(),
            "serialNumber": server.serial,
        },
    })
}

/// The host's hints, or those of the default hardware profile (observed on baremetal-operator).
pub fn hints(host: &Value) -> Value {
    match host.at("spec.rootDeviceHints") {
        Value::Null => json!({"deviceName": "/dev/sda"}),
        hints => hints.clone(),
    }
}

/// The first disk that fits every hint (ironic-lib, `match_root_device_hints`).
pub fn root_disk<'a>(server: &'a Server, hints: &Value) -> Option<&'a str> {
    let fits = |disk: &&Value| {
        entries(hints).all(|(key, hint)| match key.as_str() {
            "deviceName" => disk.items("alternateNames").contains(hint),
            "minSizeGigabytes" => {
                disk.number("sizeBytes") >> 30 >= hint.as_u64().unwrap_or_default()
            }
            "model" | "vendor" => disk.text(key).contains(hint.as_str().unwrap_or_default()),
            "wwnWithExtension" => disk["wwn"] == *hint,
            _ => disk[key] == *hint,
        })
    };
    server.disks.iter().find(fits).map(|disk| disk.text("name"))
}

/// The pool that the host's Ignition stub asks the machine-config server for.
pub fn pool(lab: Lab, host: &Value) -> Result<Option<String>, String> {
    let name = host.text("spec.userData.name");
    if name.is_empty() {
        return Ok(None);
    }
    let Some(secret) = lab.api.store.get(api::SECRET, host.namespace(), name) else {
        return Err(format!(
            "could not retrieve user data: Secret {name:?} not found"
        ));
    };
    if !lab.is_openshift() {
        return Ok(capi::kubeadm::pool(&secret).map(String::from));
    }
    let stub: Value = serde_json::from_str(&secret.secret("userData")).unwrap_or_default();
    let source = stub.at("ignition.config.merge")[0].text("source");
    Ok(source.rsplit_once("/config/").map(|(_, pool)| pool.into()))
}

/// The status of a host that nothing is known about.
pub fn blank_status() -> Value {
    json!({
        "errorCount": 0, "errorMessage": "", "operationalStatus": "", "poweredOn": false,
        "hardwareProfile": "unknown", "goodCredentials": {}, "triedCredentials": {},
        "provisioning": {"ID": "", "image": {"url": ""}, "state": ""},
    })
}

/// How a host's status names one version of its login.
pub fn login_record(secret: &Value) -> Value {
    json!({
        "credentials": {"name": secret.name(), "namespace": secret.namespace()},
        "credentialsVersion": secret.text("metadata.resourceVersion"),
    })
}
