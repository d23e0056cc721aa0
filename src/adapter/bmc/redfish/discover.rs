//! Walks a BMC's Redfish tree by its links, assuming nothing about vendors' paths.

use std::time::Duration;

use itertools::Itertools;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::connection::ROOT;
use super::transport::Transport;
use super::walk::{Walk, items, link, links, patiently, text};
use crate::adapter::bmc::error::BmcError;
use crate::model::{Mac, Power, System, SystemStatus, text_of};

/// For the MACs and the virtual media, without which a server cannot be installed.
const NEEDED_BUDGET: Duration = Duration::from_secs(120);
/// For the account, the health and the disks together, which must not hold up fencing.
const DETAILS_BUDGET: Duration = Duration::from_secs(30);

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

/// Reads what identifies each system first. Whatever fails after that is a gap.
pub async fn systems(
    transport: &Transport,
    only: Option<&str>,
    details: bool,
) -> Result<Vec<System>, BmcError> {
    let (root, walk) = (patiently(|| transport.root()).await?, Walk::new(transport));
    let paths = match (only, link(&root["Systems"])) {
        (Some(path), _) => vec![path.into()],
        (None, Some(collection)) => walk.members(collection).await?,
        (None, None) => return Err(BmcError::Reply(format!("{ROOT} lists no Systems"))),
    };
    let mut found = Vec::new();
    for path in paths {
        let raw = walk.get(&path).await?;
        found.push((identity(&path, &raw, &root), raw));
    }
    let budget = Budget::new(NEEDED_BUDGET);
    for (system, raw) in &mut found {
        let (macs, media) = tokio::join!(
            budget.spend(walk.macs(raw)),
            budget.spend(walk.slots(raw, true))
        );
        system.macs = or_gap("network interfaces", macs, system).unwrap_or_default();
        let slots = or_gap("virtual media", media, system);
        system.virtual_media = slots.as_ref().map(|slots| !slots.is_empty());
        let held = slots.iter().flatten().find_map(|slot| slot.file_name());
        system.media_obstacle = held.map(|name| format!("its virtual CD drive holds {name}"));
    }
    if details {
        let budget = Budget::new(DETAILS_BUDGET);
        // Few accounts may list the others, so a failure here says nothing.
        let account = Budget::new(DETAILS_BUDGET / 3)
            .spend(walk.own_account(&root))
            .await;
        let read_only = account
            .ok()
            .flatten()
            .is_some_and(|account| account.read_only);
        for (system, raw) in found
            .iter_mut()
            .filter(|(system, _)| system.is_manageable())
        {
            // Each takes one of the two requests in flight, or waits for one to end.
            let (health, disks) = tokio::join!(
                budget.spend(walk.health(raw)),
                budget.spend(walk.disks(raw))
            );
            system.health = or_gap("health", health, system).unwrap_or_default();

            let (log, licence) = tokio::join!(
                budget.spend(walk.critical_log(raw)),
                budget.spend(walk.licence_without_media(raw))
            );
            // If it cannot be read, the BMC says so when it is given a medium.
            let too_small = licence
                .ok()
                .flatten()
                .map(|name| format!("its licence, {name}, has no virtual media"));
            system.media_obstacle = too_small.or(system.media_obstacle.take());
            system.health.log = or_gap("log", log, system).unwrap_or_default();
            let disks = or_gap("disks", disks, system).unwrap_or_default();
            (system.disks, system.health.failed_disks, system.read_only) =
                (disks.visible, disks.failed, read_only);
        }
    }
    Ok(found.into_iter().map(|(system, _)| system).collect())
}

fn identity(path: &str, raw: &Value, root: &Value) -> System {
    System {
        path: path
            .trim_end_matches('/')
            .replace(|c: char| c.is_control(), " "),
        status: status(raw),
        // The root often names the firmware's maker, so it comes second.
        vendor: text(&raw["Manufacturer"]).or_else(|| text(&root["Vendor"])),
        model: text(&raw["Model"]),
        sku: text(&raw["SKU"]),
        boot_mode: raw["Boot"]["BootSourceOverrideMode"]
            .as_str()
            .and_then(|mode| mode.parse().ok()),
        ..System::default()
    }
}

struct Budget {
    length: Duration,
    ends: Instant,
}

impl Budget {
    fn new(length: Duration) -> Self {
        Self {
            length,
            ends: Instant::now() + length,
        }
    }

    async fn spend<T>(
        &self,
        part: impl Future<Output = Result<T, BmcError>>,
    ) -> Result<T, BmcError> {
        timeout_at(self.ends, part)
            .await
            .unwrap_or(Err(BmcError::Silent(self.length.as_secs())))
    }
}

fn or_gap<T>(what: &str, part: Result<T, BmcError>, system: &mut System) -> Option<T> {
    part.map_err(|error| system.gaps.push(format!("{what}: the BMC {error}")))
        .ok()
}

impl Walk<'_> {
    async fn macs(&self, system: &Value) -> Result<Vec<Mac>, BmcError> {
        let interfaces = self.collection(&system["EthernetInterfaces"]).await?;
        let macs = (interfaces.iter())
            // The host's USB link to its own BMC is no way to boot, and its MAC is often shared.
            .filter(|nic| nic["Links"]["HostInterface"].is_null() && nic["Id"] != "ToManager")
            .filter_map(|nic| mac(&nic["MACAddress"]).or(mac(&nic["PermanentMACAddress"])));
        match macs.unique().collect_vec() {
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
        Ok(macs.into_iter().unique().collect())
    }
}
