//! Walks a BMC's Redfish tree by its links, assuming nothing about vendors' paths.

use std::collections::HashSet;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::join_all;
use serde_json::Value;

use super::error::BmcError;
use super::transport::{ROOT, Transport};
use crate::model::{Disk, Mac, Power, System, SystemStatus, text_of};

const MAX_PAGES: usize = 100;
const MAX_MEMBERS: usize = 1024;
const MAX_REQUESTS: usize = 4096;
const MAX_TEXT: usize = 200;
const ATTEMPTS: usize = 3;

fn link(value: &Value) -> Option<&str> {
    value["@odata.id"].as_str()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Each distinct link of an array. Some BMCs repeat one dozens of times.
fn links(value: &Value) -> Vec<String> {
    distinct(items(value).filter_map(link).map(String::from))
}

fn distinct<T: Clone + Eq + std::hash::Hash>(all: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::new();
    all.into_iter()
        .filter(|item| seen.insert(item.clone()))
        .collect()
}

/// A field as one short line, so that it cannot pose as other output.
fn text(value: &Value) -> Option<String> {
    let line = text_of(value)?.replace('\n', " ");
    Some(line.chars().take(MAX_TEXT).collect())
}

fn mac(value: &Value) -> Option<Mac> {
    value.as_str()?.parse().ok()
}

pub fn status(system: &Value) -> SystemStatus {
    SystemStatus {
        uuid: system["UUID"].as_str().and_then(|uuid| uuid.parse().ok()),
        serial: text(&system["SerialNumber"]),
        power: serde_json::from_value(system["PowerState"].clone()).unwrap_or(Power::Unknown),
        reset_target: text_of(&system["Actions"]["#ComputerSystem.Reset"]["target"]),
    }
}

/// Repeats a read that failed for a passing reason. Silence has had its time already.
async fn patiently<F: Future<Output = Result<Value, BmcError>>>(
    read: impl Fn() -> F,
) -> Result<Value, BmcError> {
    for _ in 1..ATTEMPTS {
        let pause = match read().await {
            Err(BmcError::Status {
                busy: Some(pause), ..
            }) => pause,
            Err(error) if error.is_transient() && !matches!(error, BmcError::Silent(_)) => {
                Duration::from_millis(250)
            }
            reply => return reply,
        };
        tokio::time::sleep(pause).await;
    }
    read().await
}

pub async fn systems(
    transport: &Transport,
    only: Option<&str>,
    disks: bool,
) -> Result<Vec<System>, BmcError> {
    let root = patiently(|| transport.root()).await?;
    let walk = Walk {
        transport,
        requests: AtomicUsize::new(0),
    };
    let paths = match (only, link(&root["Systems"])) {
        (Some(path), _) => vec![path.into()],
        (None, Some(collection)) => walk.members(collection).await?,
        (None, None) => return Err(BmcError::Reply(format!("{ROOT} lists no Systems"))),
    };
    let mut systems = Vec::new();
    for path in paths {
        let mut system = walk.system(&path, disks).await?;
        // The root often names the firmware's maker, so it comes second.
        system.vendor = system.vendor.or_else(|| text(&root["Vendor"]));
        systems.push(system);
    }
    Ok(systems)
}

struct Walk<'a> {
    transport: &'a Transport,
    requests: AtomicUsize,
}

/// Turns "there is no such resource" into an empty answer. Other errors stay errors.
fn or_absent<T: Default>(reply: Result<T, BmcError>) -> Result<T, BmcError> {
    match reply {
        Err(BmcError::Status {
            code: 404 | 405 | 501,
            ..
        }) => Ok(T::default()),
        reply => reply,
    }
}

/// Notes a part that could not be read and goes on, unless the whole BMC is in doubt.
fn or_gap<T>(
    what: &str,
    part: Result<T, BmcError>,
    gaps: &mut Vec<String>,
) -> Result<Option<T>, BmcError> {
    match part {
        Ok(part) => Ok(Some(part)),
        Err(error @ (BmcError::Status { .. } | BmcError::Reply(_))) => {
            gaps.push(format!("{what}: the BMC {error}"));
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

impl Walk<'_> {
    async fn get(&self, path: &str) -> Result<Value, BmcError> {
        if self.requests.fetch_add(1, Relaxed) >= MAX_REQUESTS {
            return Err(BmcError::Limit(format!(
                "more than {MAX_REQUESTS} resources"
            )));
        }
        patiently(|| self.transport.get(path)).await
    }

    /// The links of a collection, over all its pages.
    async fn members(&self, collection: &str) -> Result<Vec<String>, BmcError> {
        let mut members = Vec::new();
        let mut page = self.get(collection).await?;
        for _ in 0..MAX_PAGES {
            members = distinct(members.into_iter().chain(links(&page["Members"])));
            if members.len() > MAX_MEMBERS {
                return Err(BmcError::Limit(format!(
                    "a list has over {MAX_MEMBERS} members"
                )));
            }
            let Some(next) = text_of(&page["Members@odata.nextLink"]) else {
                return Ok(members);
            };
            // A missing page must not pass for a missing collection.
            page = or_absent(self.get(&next).await)?;
            if page.is_null() {
                return Err(BmcError::Reply(format!(
                    "a page of {collection} is missing"
                )));
            }
        }
        Err(BmcError::Limit(format!(
            "a list has over {MAX_PAGES} pages"
        )))
    }

    /// Reads two at a time, so that a BMC that falls silent costs one time-out and not many.
    async fn each(&self, paths: &[String]) -> Result<Vec<Value>, BmcError> {
        let mut resources = Vec::new();
        for pair in paths.chunks(2) {
            for reply in join_all(pair.iter().map(|path| self.get(path))).await {
                resources.extend(or_absent(reply.map(Some))?);
            }
        }
        Ok(resources)
    }

    async fn linked(&self, collection: &Value) -> Result<Vec<String>, BmcError> {
        match link(collection) {
            Some(path) => or_absent(self.members(path).await),
            None => Ok(Vec::new()),
        }
    }

    async fn collection(&self, collection: &Value) -> Result<Vec<Value>, BmcError> {
        self.each(&self.linked(collection).await?).await
    }

    async fn system(&self, path: &str, with_disks: bool) -> Result<System, BmcError> {
        let raw = self.get(path).await?;
        let disks = async {
            if with_disks {
                self.disks(&raw).await
            } else {
                Ok(Vec::new())
            }
        };
        let (macs, media, disks) = tokio::join!(self.macs(&raw), self.has_cd(&raw), disks);
        let mut gaps = Vec::new();
        let boot_mode = raw["Boot"]["BootSourceOverrideMode"].as_str();
        Ok(System {
            path: path
                .trim_end_matches('/')
                .replace(|c: char| c.is_control(), " "),
            status: status(&raw),
            vendor: text(&raw["Manufacturer"]),
            model: text(&raw["Model"]),
            sku: text(&raw["SKU"]),
            boot_mode: boot_mode.and_then(|mode| mode.parse().ok()),
            macs: or_gap("network interfaces", macs, &mut gaps)?.unwrap_or_default(),
            virtual_media: or_gap("virtual media", media, &mut gaps)?,
            disks: or_gap("disks", disks, &mut gaps)?.unwrap_or_default(),
            gaps,
        })
    }

    async fn macs(&self, system: &Value) -> Result<Vec<Mac>, BmcError> {
        let interfaces = self.collection(&system["EthernetInterfaces"]).await?;
        let macs = (interfaces.iter())
            // The host's USB link to its own BMC is no way to boot, and its MAC is often shared.
            .filter(|nic| nic["Links"]["HostInterface"].is_null() && nic["Id"] != "ToManager")
            .filter_map(|nic| mac(&nic["MACAddress"]).or(mac(&nic["PermanentMACAddress"])));
        match distinct(macs) {
            macs if macs.is_empty() => self.adapter_macs(system).await,
            macs => Ok(macs),
        }
    }

    /// The MACs of the chassis' cards, for BMCs that list none under the system.
    async fn adapter_macs(&self, system: &Value) -> Result<Vec<Mac>, BmcError> {
        let mut macs = Vec::new();
        for chassis in self.each(&links(&system["Links"]["Chassis"])).await? {
            // An enclosure's cards may be a neighbour's.
            if links(&chassis["Links"]["ComputerSystems"]).len() > 1 {
                continue;
            }
            for adapter in self.collection(&chassis["NetworkAdapters"]).await? {
                for kind in ["NetworkDeviceFunctions", "Ports", "NetworkPorts"] {
                    for port in self.collection(&adapter[kind]).await? {
                        let all = std::iter::once(&port["Ethernet"]["MACAddress"])
                            .chain(items(&port["Ethernet"]["AssociatedMACAddresses"]))
                            .chain(items(&port["AssociatedNetworkAddresses"]));
                        macs.extend(all.filter_map(mac));
                    }
                }
            }
        }
        Ok(distinct(macs))
    }

    /// Virtual media is under the system in newer firmware, and under its manager in older.
    async fn has_cd(&self, system: &Value) -> Result<bool, BmcError> {
        if self.offers_cd(system).await? {
            return Ok(true);
        }
        for manager in self.each(&links(&system["Links"]["ManagedBy"])).await? {
            if self.offers_cd(&manager).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn offers_cd(&self, owner: &Value) -> Result<bool, BmcError> {
        for slot in self.linked(&owner["VirtualMedia"]).await? {
            let slot = or_absent(self.get(&slot).await)?;
            if items(&slot["MediaTypes"]).any(|kind| kind == "CD" || kind == "DVD") {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The disks as Linux sees them: a RAID volume stands in place of its drives.
    async fn disks(&self, system: &Value) -> Result<Vec<Disk>, BmcError> {
        let storage = self.collection(&system["Storage"]).await;
        let controllers = storage.as_deref().unwrap_or_default();
        let paths = distinct(
            controllers
                .iter()
                .flat_map(|controller| links(&controller["Drives"])),
        );
        let mut drives = self.each(&paths).await?;
        if drives.is_empty() {
            let simple = self.collection(&system["SimpleStorage"]).await?;
            drives.extend(simple.iter().flat_map(|c| items(&c["Devices"])).cloned());
        }
        if drives.is_empty() {
            storage.as_ref().map_err(Clone::clone)?;
        }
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
        Ok((volumes.into_iter().map(|(volume, _)| volume))
            .chain(drives.iter().map(disk))
            .collect())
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
