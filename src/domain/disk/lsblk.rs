//! A running node's disks, from `lsblk`.

use serde_json::Value;

use crate::domain::objects::Raw;
use crate::model::{BlockDevice, Disk, text_of};

/// Columns that RHEL 8 has too.
pub const COMMAND: [&str; 5] = [
    "lsblk",
    "--json",
    "--bytes",
    "--output",
    "NAME,TYPE,SIZE,SERIAL,WWN,MODEL,TRAN,MOUNTPOINT,LABEL,FSTYPE",
];

/// The device, and everything that is built on it.
fn tree(device: &Value) -> Vec<&Value> {
    let children = device.items("/children").iter().flat_map(tree);
    std::iter::once(device).chain(children).collect()
}

fn device(raw: &Value) -> BlockDevice {
    let parts = tree(raw);
    let any =
        |key: &str, wanted: &[&str]| parts.iter().any(|part| wanted.contains(&part.text(key)));
    let disk = Disk {
        name: Some(format!("/dev/{}", raw.text("/name"))),
        serial: text_of(&raw["serial"]),
        model: text_of(&raw["model"]),
        // RHEL 8 prints every value as a string.
        size_bytes: raw["size"].as_u64().or(raw.text("/size").parse().ok()),
        // Only the guard in the ISO asks for these columns.
        vendor: text_of(&raw["vendor"]),
        hctl: text_of(&raw["hctl"]),
        rotational: raw["rota"]
            .as_bool()
            .or(raw["rota"].as_str().map(|own| own == "1")),
        ..Disk::default()
    };
    BlockDevice {
        disk: disk.with_wwn(text_of(&raw["wwn"])),
        // Of the many mounts of the root file system, lsblk shows an arbitrary one.
        root: any("/mountpoint", &["/boot", "/sysroot"]),
        bootable: any("/label", &["boot"]),
        content: parts.iter().find_map(|part| part.some_text("/fstype")),
        is_partitioned: any("/type", &["part"]),
        multipath: any("/type", &["mpath"]),
        map: parts
            .iter()
            .find(|part| part["type"] == "mpath")
            .and_then(|part| part.some_text("/name")),
        iscsi: raw["tran"] == "iscsi",
    }
}

pub fn devices(output: &Value) -> Result<Vec<BlockDevice>, String> {
    let all = output["blockdevices"]
        .as_array()
        .ok_or("lsblk listed no devices")?;
    // Ceph's and the kernel's own devices are attached at run time.
    let attached = |raw: &Value| {
        ["rbd", "nbd", "zram"]
            .iter()
            .any(|name| raw.text("/name").starts_with(name))
    };
    Ok(all
        .iter()
        .filter(|raw| raw["type"] == "disk" && !attached(raw))
        .map(device)
        .collect())
}
