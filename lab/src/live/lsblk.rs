//! `lsblk` on a live system. The daemon lists the devices, and a hidden command prints them.

use super::image::Image;
use crate::{
    disks::{self, ROOT_DISK},
    object::Object,
    server::Server,
    world::Lab,
};
use anyhow::{Result, bail, ensure};
use serde_json::{Map, Value, json};
use std::{fs, path::Path};

pub const FILE: &str = "lsblk.json";
const COLUMNS: &str = "name kname path pkname type size serial wwn model vendor hctl rota tran \
                       mountpoint label fstype ro rm";

#[derive(clap::Args)]
pub struct Query {
    #[arg(
        short,
        long,
        value_delimiter = ',',
        default_value = "NAME,RM,SIZE,RO,TYPE,MOUNTPOINT"
    )]
    output: Vec<String>,
    #[arg(short = 'J', long)]
    json: bool,
    #[arg(short, long)]
    bytes: bool,
    #[arg(short = 'd', long)]
    nodeps: bool,
    #[arg(short, long)]
    noheadings: bool,
    #[arg(short, long)]
    paths: bool,
    devices: Vec<String>,
}

/// No disk is mounted, and no path is joined to another. The live system's own files are on loop
/// devices (fedora-coreos-config, `35coreos-live`).
pub fn devices(lab: Lab, server: &Server, image: &Image) -> Value {
    let installed = disks::lsblk(server);
    let disk = |(seen, disk): (&Value, &Value)| {
        let mut device = seen.clone();
        if seen["fstype"] == "mpath_member" {
            device["children"] = seen["children"][0]["children"].clone();
        }
        if seen["fstype"] == "mpath_member" || disk["name"] == ROOT_DISK {
            device["fstype"] = Value::Null;
        }
        device["vendor"] = json!(format!("{:8}", disk.text("vendor")));
        (device["hctl"], device["rota"]) = (disk["hctl"].clone(), disk["rotational"].clone());
        let sizes = [127 << 20, 384 << 20, disk.number("sizeBytes") - (513 << 20)];
        let parts = device["children"].as_array_mut().into_iter().flatten();
        for (part, size) in parts.zip(sizes) {
            (part["mountpoint"], part["size"]) = (Value::Null, json!(size));
            (part["wwn"], part["pkname"]) = (seen["wwn"].clone(), seen["name"].clone());
        }
        device
    };
    let mut all = vec![
        json!({"name": "loop0", "type": "loop", "size": u64::from(server.size().1) << 19, "fstype": "xfs", "mountpoint": "/run/ephemeral"}),
        json!({"name": "loop1", "type": "loop", "size": image.size, "fstype": "squashfs", "mountpoint": "/sysroot", "ro": true}),
    ];
    let seen = installed.items("blockdevices").iter();
    all.extend(seen.zip(server.disks()).map(disk));
    all.push(json!({
        "name": "sr0", "type": "rom", "size": image.size, "model": "Virtual CD", "hctl": "15:0:0:0", "tran": "usb",
        "rota": true, "rm": true, "fstype": "iso9660", "label": image.label, "mountpoint": "/run/media/iso",
    }));
    // RHEL 8, on which releases before 4.13 are built, has util-linux 2.32. Its JSON has only strings.
    json!({"devices": all, "typed": lab.since(13)})
}

fn in_units(bytes: u64) -> String {
    let power = bytes.max(1).ilog2() / 10;
    let number = format!("{:.1}", bytes as f64 / (1u64 << (10 * power)) as f64);
    let unit = ["B", "K", "M", "G", "T", "P", "E"][power as usize];
    format!("{}{unit}", number.trim_end_matches(".0"))
}

fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::Bool(holds) => Some(u8::from(*holds).to_string()),
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}

impl Query {
    fn cell(&self, device: &Value, column: &str) -> Value {
        match column {
            "name" | "kname" if !self.paths => device["name"].clone(),
            "name" | "kname" | "path" => json!(format!("/dev/{}", device.text("name"))),
            "size" if !self.bytes => json!(in_units(device.number("size"))),
            "rota" | "ro" | "rm" => json!(device.flag(column)),
            _ => device[column].clone(),
        }
    }

    fn children<'a>(&self, device: &'a Value) -> &'a [Value] {
        if self.nodeps {
            &[]
        } else {
            device.items("children")
        }
    }

    fn entry(&self, device: &Value, typed: bool) -> Value {
        let mut entry = Map::new();
        for column in &self.output {
            let cell = self.cell(device, column);
            let cell = if typed { cell } else { json!(as_text(&cell)) };
            entry.insert(column.clone(), cell);
        }
        let children = self.children(device).iter();
        if children.len() > 0 {
            let children = children.map(|child| self.entry(child, typed));
            entry.insert("children".into(), children.collect());
        }
        entry.into()
    }

    fn print_row(&self, device: &Value) {
        let cell = |column: &String| as_text(&self.cell(device, column)).unwrap_or_default();
        println!("{}", Vec::from_iter(self.output.iter().map(cell)).join(" "));
        let children = self.children(device);
        children.iter().for_each(|child| self.print_row(child));
    }

    pub fn print(mut self, folder: &Path) -> Result<()> {
        for column in &mut self.output {
            column.make_ascii_lowercase();
            let is_known = COLUMNS.split(' ').any(|known| known == column);
            ensure!(is_known, "the lab does not play lsblk's column {column}");
        }
        let listed: Value = serde_json::from_slice(&fs::read(folder.join(FILE))?)?;
        let all = listed.items("devices");
        let mut chosen = Vec::from_iter(all.iter().filter(|_| self.devices.is_empty()));
        for path in &self.devices {
            let real = super::shell::resolve(folder, path).unwrap_or_default();
            let is_it = |own: &&Value| real.strip_prefix("/dev/") == own["name"].as_str();
            let Some(device) = all.iter().find(is_it) else {
                bail!("{path}: not a block device");
            };
            chosen.push(device);
        }
        if self.json {
            let entry = |device| self.entry(device, listed.flag("typed"));
            let entries = Vec::from_iter(chosen.into_iter().map(entry));
            println!("{:#}", json!({"blockdevices": entries}));
            return Ok(());
        }
        if !self.noheadings {
            println!("{}", self.output.join(" ").to_uppercase());
        }
        chosen.into_iter().for_each(|device| self.print_row(device));
        Ok(())
    }
}
