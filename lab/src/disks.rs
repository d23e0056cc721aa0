//! A server's disks, and the different parts of them that Linux, inspection, the installer and
//! the BMC each know.

use crate::{
    object::{Object, entries, unset},
    options::Quirk,
    server::Server,
    world::Lab,
};
use serde_json::{Value, json};

/// The second disk, so that Metal3's default of `/dev/sda` hits data.
pub const ROOT_DISK: &str = "/dev/sdb";
/// Where a server with [`Quirk::Leftover`] has its old RHCOS.
pub const LEFTOVER_DISK: &str = "/dev/sdc";

fn named(mut disk: Value, letter: u8, path: &str) -> Value {
    disk["name"] = json!(format!("/dev/sd{}", char::from(b'a' + letter)));
    disk["alternateNames"] = json!([disk["name"], format!("/dev/disk/by-path/{path}")]);
    disk
}

fn drive(slot: u8, bay: u8) -> Value {
    let (model, gigabytes) = if bay % 2 == 1 {
        ("MZ7L3480", 480u64)
    } else {
        ("MZ7L31T9", 1920)
    };
    let wwn = format!("0x5002538f0000{slot:02x}{bay:02x}");
    let drive = json!({
        "model": model, "vendor": "SAMSUNG", "type": "SSD", "rotational": false,
        "hctl": format!("0:0:{bay}:0"), "serialNumber": format!("S6KL{slot:03}D{bay}"),
        "wwn": wwn, "wwnWithExtension": wwn, "sizeBytes": gigabytes * 1_000_000_000,
    });
    named(drive, bay, &format!("pci-0000:18:00.0-scsi-0:0:{bay}:0"))
}

/// A controller or an array gives all its volumes one short WWN.
fn volume(slot: u8, vendor: &str, model: &str) -> Value {
    let (wwn, extension) = ("0x6f4ee080123456f0", format!("2c9a41b7d30e{slot:04x}"));
    json!({
        "model": model, "vendor": vendor, "type": "SSD", "rotational": false, "hctl": "0:2:0:0",
        "serialNumber": format!("00{extension}"), "sizeBytes": 479_559_942_144u64,
        "wwn": wwn, "wwnVendorExtension": format!("0x{extension}"),
        "wwnWithExtension": format!("{wwn}{extension}"),
    })
}

/// Every block device that Linux sees, with all that can be known of it.
pub fn of_server(slot: u8, quirk: Quirk) -> Vec<Value> {
    let mut disks: Vec<_> = (0..3).map(|bay| drive(slot, bay)).collect();
    match quirk {
        Quirk::Raid => {
            disks[1] = named(
                volume(slot, "DELL", "RAID volume"),
                1,
                "pci-0000:18:00.0-scsi-0:2:0:0",
            )
        }
        Quirk::Multipath => {
            let path = |letter, port| {
                named(
                    volume(slot, "NETAPP", "LUN C-Mode"),
                    letter,
                    &format!("pci-0000:3b:00.{port}-fc-0x2001-lun-0"),
                )
            };
            disks[1] = path(1, 0);
            disks.push(path(3, 1));
        }
        _ => {}
    }
    disks
}

fn is_volume(disk: &Value) -> bool {
    disk.has("wwnVendorExtension")
}

/// The drives in the server's bays. With RAID, the last two make up the root disk.
pub fn drives(server: &Server) -> Vec<Value> {
    let plain = server
        .disks()
        .iter()
        .filter(|disk| !is_volume(disk))
        .cloned();
    let members = [1, 3].map(|bay| drive(server.ip.octets()[3], bay));
    plain
        .chain(members.into_iter().filter(|_| server.quirk == Quirk::Raid))
        .collect()
}

pub fn root(server: &Server) -> &Value {
    &server.disks()[1]
}

/// From 4.13 a disk is recorded by path, and only from 4.15 by its kernel name too
/// (baremetal-operator, `pkg/provisioner/ironic/hardwaredetails`).
pub fn inspected(lab: Lab, server: &Server) -> Vec<Value> {
    let mut disks = server.disks().to_vec();
    for disk in &mut disks {
        if lab.since(13) {
            disk["name"] = disk["alternateNames"][1].clone();
        }
        if !lab.since(15) {
            unset(disk, "alternateNames");
        }
    }
    disks
}

/// The Assisted Installer records one name, one WWN and no type, and lists the BMC's CD drive
/// (assisted-service, `internal/ignition/installmanifests.go`).
pub fn installer_record(lab: Lab, server: &Server) -> Vec<Value> {
    let mut disks = inspected(lab, server);
    for disk in &mut disks {
        disk["wwn"] = disk["wwnWithExtension"].clone();
        for field in [
            "alternateNames",
            "type",
            "wwnWithExtension",
            "wwnVendorExtension",
        ] {
            unset(disk, field);
        }
    }
    let name = match lab.since(13) {
        true => "/dev/disk/by-path/pci-0000:00:14.0-usb-0:10.1:1.0-scsi-0:0:0:0",
        false => "/dev/sr0",
    };
    disks.push(json!({"name": name, "model": "Virtual_CD", "sizeBytes": 1_073_741_312, "rotational": true}));
    disks
}

/// The first disk that fits every hint (ironic-lib, `match_root_device_hints`).
pub fn matching<'a>(server: &'a Server, hints: &Value) -> Option<&'a str> {
    let fits = |disk: &&Value| {
        entries(hints).all(|(key, hint)| match key.as_str() {
            "deviceName" => disk.items("alternateNames").contains(hint),
            "minSizeGigabytes" => {
                disk.number("sizeBytes") >> 30 >= hint.as_u64().unwrap_or_default()
            }
            "model" | "vendor" => disk.text(key).contains(hint.as_str().unwrap_or_default()),
            _ => disk[key] == *hint,
        })
    };
    server
        .disks()
        .iter()
        .find(fits)
        .map(|disk| disk.text("name"))
}

/// What `lsblk --json --bytes` prints on a running server.
pub fn lsblk(server: &Server) -> Value {
    let systems = server.state().systems.clone();
    let running = server
        .install()
        .map(|install| install.disk)
        .unwrap_or_default();
    let device = |disk: &Value| {
        // Both paths of a multipath disk lead to what was installed through the first.
        let mut paths = server
            .disks()
            .iter()
            .filter(|path| path["serialNumber"] == disk["serialNumber"]);
        let first = paths.next().unwrap_or(disk).text("name");
        let name = disk.text("name").trim_start_matches("/dev/");
        let partition = |(number, label, fstype, mount): (u8, &str, &str, Option<&str>)| {
            json!({
                "name": format!("{name}{number}"), "type": "part", "label": label, "fstype": fstype,
                "mountpoint": mount.filter(|_| first == running),
            })
        };
        let mut device = json!({
            "name": name, "type": "disk", "size": disk["sizeBytes"], "serial": disk["serialNumber"],
            "wwn": disk["wwnWithExtension"], "model": disk["model"], "tran": "sata",
            "mountpoint": null, "label": null, "fstype": "xfs",
        });
        if systems.contains(first) {
            let layout = [
                (2, "EFI-SYSTEM", "vfat", None),
                (3, "boot", "ext4", Some("/boot")),
                (4, "root", "xfs", Some("/sysroot")),
            ];
            (device["fstype"], device["children"]) = (Value::Null, json!(layout.map(partition)));
        }
        if paths.next().is_some() {
            device["children"] =
                json!([{"name": "mpatha", "type": "mpath", "children": device["children"]}]);
            (device["fstype"], device["tran"]) = (json!("mpath_member"), json!("fc"));
        }
        device
    };
    let mut devices: Vec<_> = server.disks().iter().map(device).collect();
    devices
        .push(json!({"name": "sr0", "type": "rom", "size": 1_073_741_312, "model": "Virtual CD"}));
    json!({"blockdevices": devices})
}
