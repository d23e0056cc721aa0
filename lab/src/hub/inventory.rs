//! An Agent's inventory, and what the hub derives from it.

use crate::{
    network::{self, Uplink},
    object::{Object, entries},
    options::Quirk,
    server::Server,
    world::Lab,
};
use serde_json::{Value, json};

/// `agent_controller.go`, `updateInventoryAndLabels`.
pub fn take(lab: Lab, server: &Server, uplink: &Uplink) -> Value {
    let mut nics = network::nics(server, uplink, true);
    nics.dedup_by(|one, other| one["name"] == other["name"]);
    let interface = |nic: &Value| {
        let ipv4 = nic.has("ip").then(|| format!("{}/24", uplink.ip));
        let ipv6 = uplink.ipv6.filter(|_| nic.has("ip"));
        json!({
            "name": nic["name"], "macAddress": nic["mac"], "hasCarrier": true, "mtu": 1500,
            "speedMbps": 25_000, "flags": ["up", "broadcast", "multicast"],
            "ipV4Addresses": Vec::from_iter(ipv4),
            "ipV6Addresses": Vec::from_iter(ipv6.map(|ip| format!("{ip}/64"))),
        })
    };
    let systems = server.state().systems.clone();
    let disk = |disk: &Value| {
        let id = format!("/dev/disk/by-id/wwn-{}", disk.text("wwnWithExtension"));
        json!({
            "id": id, "byID": id, "byPath": disk["alternateNames"][1], "path": disk["name"],
            "name": disk.text("name").trim_start_matches("/dev/"), "driveType": disk["type"],
            "hctl": disk["hctl"], "model": disk["model"], "vendor": disk["vendor"],
            "serial": disk["serialNumber"], "wwn": disk["wwnWithExtension"], "sizeBytes": disk["sizeBytes"],
            "bootable": systems.contains(disk.text("name")),
            "installationEligibility": {"eligible": true, "notEligibleReasons": []},
        })
    };
    // The image, unlike a cluster's Metal3, gives a server no name of its own.
    let default = std::mem::replace(&mut server.state().default_name, "localhost".into());
    let hostname = network::hostname(lab, server, Some(uplink));
    server.state().default_name = default;
    let (cpus, mebibytes) = server.size();
    let bytes = u64::from(mebibytes) << 20;
    json!({
        "hostname": hostname, "bmcAddress": server.bmc_ip,
        "interfaces": Vec::from_iter(nics.iter().map(interface)),
        "disks": Vec::from_iter(server.disks().iter().map(disk)),
        "cpu": {"architecture": server.architecture().0, "count": cpus},
        "memory": {"physicalBytes": bytes, "usableBytes": bytes},
        "boot": {"currentBootMode": if server.quirk == Quirk::Legacy { "bios" } else { "uefi" }},
        "systemVendor": {
            "manufacturer": server.vendor.manufacturer(), "productName": server.vendor.model(),
            "serialNumber": server.board().serial,
        },
    })
}

pub fn has_mac(agent: &Value, mac: &str) -> bool {
    let mut interfaces = agent.items("status.inventory.interfaces").iter();
    interfaces.any(|own| own.text("macAddress").eq_ignore_ascii_case(mac))
}

pub fn hostname(agent: &Value) -> &str {
    match agent.text("spec.hostname") {
        "" => agent.text("status.inventory.hostname"),
        name => name,
    }
}

/// An interface's addresses, without their prefix lengths.
pub fn addresses<'a>(interface: &'a Value, field: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let all = interface.items(field).iter();
    all.filter_map(|address| address.as_str()?.split('/').next())
}

/// The first disk that fits. Unlike Ironic, it takes no notice of `wwnWithExtension` and
/// `wwnVendorExtension` (`internal/host/hostutil/host_utils.go`, `GetAcceptableDisksWithHints`).
pub fn disk_by_hints<'a>(agent: &'a Value, hints: &Value) -> &'a str {
    let fits = |disk: &&Value| {
        entries(hints).all(|(key, hint)| match key.as_str() {
            _ if hint == "" => true,
            "deviceName" => disk["path"] == *hint || disk["byPath"] == *hint,
            "serialNumber" => disk["serial"] == *hint,
            "hctl" | "wwn" => disk[key] == *hint,
            "model" | "vendor" => disk.text(key).contains(hint.as_str().unwrap_or_default()),
            "minSizeGigabytes" => disk.number("sizeBytes") / 1_000_000_000 >= hints.number(key),
            "rotational" => *hint == (disk["driveType"] == "HDD"),
            _ => true,
        })
    };
    let disk = agent.items("status.inventory.disks").iter().find(fits);
    disk.map_or("/dev/not-found-by-hints", |disk| disk.text("id"))
}

/// For the spoke's host (`bmh_agent_controller.go`, `reconcileAgentInventory`). It lists no NIC
/// that has no address.
pub fn hardware_details(agent: &Value) -> Value {
    let inventory = agent.at("status.inventory");
    let mut nics = Vec::new();
    for own in inventory.items("interfaces") {
        let ips = addresses(own, "ipV6Addresses").chain(addresses(own, "ipV4Addresses"));
        nics.extend(ips.map(|ip| json!({"name": own["name"], "mac": own["macAddress"], "ip": ip})));
    }
    let disk = |disk: &Value| {
        json!({
            "name": disk["byPath"], "hctl": disk["hctl"], "model": disk["model"], "vendor": disk["vendor"],
            "sizeBytes": disk["sizeBytes"], "serialNumber": disk["serial"], "wwn": disk["wwn"],
        })
    };
    json!({
        "hostname": hostname(agent), "nics": nics, "systemVendor": inventory["systemVendor"],
        "storage": Vec::from_iter(inventory.items("disks").iter().map(disk)),
        "ramMebibytes": inventory.number("memory.physicalBytes") >> 20,
        "cpu": {"arch": inventory.at("cpu.architecture"), "count": inventory.at("cpu.count")},
    })
}
