//! What Ironic does to a server. It reaches servers in-process, so `bmc.log` does not show it.

use crate::options::Protocol;
use crate::{
    api, bmc, capi, delay, disks, network,
    network::Uplink,
    object::Object,
    openshift::workloads,
    options::Quirk,
    power,
    server::{Ramdisk, Server, Vendor},
    world::Lab,
};
use serde_json::{Value, json};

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
    let (spoken, port) = match lab.options.bmc {
        Protocol::Redfish => (redfish, bmc::PORT),
        Protocol::Ipmi => (address.driver == "ipmi", bmc::ipmi::PORT),
    };
    let at = address
        .authority
        .strip_suffix(&format!(":{port}"))
        .and_then(|ip| ip.parse().ok());
    let server = lab.servers.iter().find(|server| Some(server.bmc_ip) == at);
    let Some(server) = server.filter(|server| spoken && !server.state().bmc.down) else {
        return Err(failed(&format!(
            "Redfish connection failed: Unable to connect to {url}"
        )));
    };
    if redfish && !host.flag("spec.bmc.disableCertificateVerification") {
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

/// What the host's network data comes to on its server.
pub fn apply_network(lab: Lab, host: &Value, server: &Server) -> Option<Uplink> {
    let name = host.text("spec.preprovisioningNetworkDataName");
    let secret = lab.metal3().store.get(api::SECRET, host.namespace(), name);
    network::bring_up(lab, server, &secret.unwrap_or_default().secret("nmstate"))
}

/// What a ramdisk has to have been booted for, to be of use to this host. Ironic's database is in
/// its pod, so a new pod knows no ramdisk.
fn purpose(lab: Lab, host: &Value) -> String {
    let name = host.text("spec.preprovisioningNetworkDataName");
    let network = lab
        .metal3()
        .store
        .get(api::SECRET, host.namespace(), name)
        .unwrap_or_default();
    let ironic = workloads::IRONIC.pod(lab).unwrap_or_default();
    format!("{} {} {}", ironic.uid(), host.uid(), network["data"])
}

/// Boots the ramdisk unless it runs already, which is Ironic's fast track (`conductor/utils.py`).
/// Gives its uplink if it can call Ironic.
pub async fn ramdisk(
    lab: Lab,
    host: &Value,
    server: &Server,
    (what, milliseconds): (&str, u64),
) -> Option<Uplink> {
    let (booted_for, running) = (purpose(lab, host), server.state().ramdisk.clone());
    if let Some(running) = running.filter(|own| own.booted_for == booted_for) {
        return Some(running.uplink);
    }
    power::boot_ramdisk(lab, server, what);
    let uplink = apply_network(lab, host, server).filter(|_| can_boot(host, server));
    power::judge_twins(lab, server, None, uplink.as_ref().map(|own| own.ip));
    delay::play(lab, what, host.name(), milliseconds).await;
    server.state().ramdisk = uplink.clone().map(|uplink| Ramdisk { booted_for, uplink });
    uplink
}

/// Whether a ramdisk that is booted as this host describes comes up, and is recognised.
pub fn can_boot(host: &Value, server: &Server) -> bool {
    let mac = host.text("spec.bootMACAddress");
    let has_mac = mac.is_empty()
        || server
            .board()
            .macs
            .iter()
            .any(|own| own.eq_ignore_ascii_case(mac));
    // Ironic sets the boot mode itself, where the BMC has such a setting.
    let mode_fits = server.quirk != Quirk::Legacy || host.text("spec.bootMode") == "legacy";
    let runs = host.at("spec.architecture").as_str().unwrap_or("x86_64") == server.architecture().0;
    has_mac && mode_fits && runs
}

/// Writes the system that the host asks for, and boots it. The error is what the host reports.
pub fn deploy(lab: Lab, host: &Value, server: &'static Server) -> Result<(), String> {
    let hints = hints(host);
    let disk = disks::matching(server, &hints).ok_or_else(|| {
        format!("Image provisioning failed: No suitable device was found for deployment using these hints {hints}")
    })?;
    let pool = pool(lab, host)?;
    // Without an Ignition stub the system never joins the cluster.
    let uplink = apply_network(lab, host, server).filter(|_| pool.is_some());
    power::install(lab, server, disk, &pool.unwrap_or_default(), uplink)
        .map_err(|error| error.to_string())?;
    server.state().deployed_for = Some(host.uid().into());
    let meta_data = lab.metal3().store.get(
        api::SECRET,
        host.namespace(),
        host.text("spec.metaData.name"),
    );
    power::first_boot(
        lab,
        server,
        &meta_data.unwrap_or_default().secret("metaData"),
    );
    Ok(())
}

/// What inspection, or else the Assisted Installer, records of a server.
pub fn hardware(lab: Lab, server: &Server, uplink: &Uplink, by_installer: bool) -> Value {
    let (hostname, storage) = match by_installer {
        true => (server.node.clone(), disks::installer_record(lab, server)),
        false => (
            network::hostname(lab, server, Some(uplink)),
            disks::inspected(lab, server),
        ),
    };
    json!({
        "hostname": hostname, "ramMebibytes": server.size().1, "storage": storage,
        "cpu": {"arch": server.architecture().0, "count": server.size().0},
        "firmware": {"bios": {"vendor": server.vendor.manufacturer(), "version": server.vendor.bios()}},
        "nics": network::nics(server, uplink, by_installer),
        "systemVendor": {
            "manufacturer": server.vendor.manufacturer(),
            "productName": server.vendor.model(),
            "serialNumber": server.board().serial,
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

/// The pool that the host's Ignition stub asks the machine-config server for.
pub fn pool(lab: Lab, host: &Value) -> Result<Option<String>, String> {
    let name = host.text("spec.userData.name");
    if name.is_empty() {
        return Ok(None);
    }
    let Some(secret) = lab.metal3().store.get(api::SECRET, host.namespace(), name) else {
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
