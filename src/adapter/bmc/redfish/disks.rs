//! A system's disks, and which of them have failed.

use itertools::Itertools;
use serde_json::Value;

use super::walk::{Walk, items, link, links, text};
use crate::adapter::bmc::error::BmcError;
use crate::model::Disk;

#[derive(Default)]
pub struct Disks {
    pub visible: Vec<Disk>,
    /// Drives of a volume too.
    pub failed: Vec<Disk>,
}

fn has_failed(drive: &&Value) -> bool {
    drive["Status"]["State"] != "Absent"
        && (drive["Status"]["Health"] == "Critical" || drive["FailurePredicted"] == true)
}

impl Walk<'_> {
    /// The disks as Linux sees them: a RAID volume stands in place of its drives.
    pub async fn disks(&self, system: &Value) -> Result<Disks, BmcError> {
        let storage = self.collection(&system["Storage"]).await;
        let controllers = storage.as_deref().unwrap_or_default();
        let paths = controllers.iter().flat_map(|own| links(&own["Drives"]));
        let mut drives = self.each(&paths.unique().collect_vec()).await?;
        if drives.is_empty() {
            let simple = self.collection(&system["SimpleStorage"]).await?;
            drives.extend(simple.iter().flat_map(|c| items(&c["Devices"])).cloned());
        }
        if drives.is_empty() {
            storage.as_ref().map_err(Clone::clone)?;
        }
        let mut failed: Vec<_> = drives.iter().filter(has_failed).map(disk).collect();
        let mut volumes = Vec::new();
        for controller in controllers
            .iter()
            .filter(|c| items(&c["Drives"]).next().is_some())
        {
            for volume in self.collection(&controller["Volumes"]).await? {
                // Dell also lists each drive that it passes through as a volume.
                if volume["VolumeType"] == "RawDevice" || volume["RAIDType"] == "None" {
                    continue;
                }
                failed.extend(Some(&volume).filter(has_failed).map(disk));
                let own = links(&volume["Links"]["Drives"]);
                let is_own = |drive: &Value| {
                    link(drive).is_some_and(|path| own.iter().any(|own| same_path(own, path)))
                };
                let members = drives
                    .iter()
                    .filter(|drive| is_own(drive))
                    .filter_map(|drive| text(&drive["SerialNumber"]));
                volumes.push((
                    Disk {
                        members: members.collect(),
                        ..disk(&volume)
                    },
                    own,
                ));
            }
        }
        let in_volume = |path: &str| {
            volumes
                .iter()
                .flat_map(|(_, own)| own)
                .any(|own| same_path(own, path))
        };
        drives.retain(|drive| {
            drive["Status"]["State"] != "Absent" && !link(drive).is_some_and(in_volume)
        });
        let visible = (volumes.into_iter().map(|(volume, _)| volume))
            .chain(drives.iter().map(disk))
            .collect();
        Ok(Disks { visible, failed })
    }
}

fn same_path(a: &str, b: &str) -> bool {
    a.trim_end_matches('/') == b.trim_end_matches('/')
}

fn disk(drive: &Value) -> Disk {
    // Spelt as Linux does, since that is what root device hints are compared with.
    let wwn = items(&drive["Identifiers"]).find_map(|id| {
        let name = text(&id["DurableName"])?
            .to_lowercase()
            .replace([':', '-'], "");
        match id["DurableNameFormat"].as_str()? {
            "NAA" => Some(format!("0x{}", name.trim_start_matches("0x"))),
            // iLO 5 writes a volume's NAA name in the form of a UUID.
            "UUID" if name.starts_with('6') && !drive["RAIDType"].is_null() => {
                Some(format!("0x{name}"))
            }
            "EUI" => Some(format!("eui.{name}")),
            _ => None,
        }
    });
    Disk {
        serial: text(&drive["SerialNumber"]),
        model: text(&drive["Model"]).or_else(|| text(&drive["Name"])),
        vendor: text(&drive["Manufacturer"]),
        size_bytes: drive["CapacityBytes"].as_u64().filter(|size| *size > 0),
        rotational: drive["MediaType"].as_str().map(|media| media == "HDD"),
        ..Disk::default()
    }
    .with_wwn(wwn)
}
