//! The disk that the old node ran from, and what its other disks hold.

use super::hints;
use crate::domain::survey::assessment::NodeSurvey;
use crate::domain::survey::chain::Chain;
use crate::domain::survey::references::Links;
use crate::domain::survey::siblings::twin_host;
use crate::model::{BlockDevice, Disk, Facts, Fix, Host, NodeReport, distinct, is_by_path};

pub fn is_one(a: &Disk, b: &Disk) -> bool {
    a.compare(b).unwrap_or(a.name == b.name)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Certainty {
    Seen,
    /// Two independent signs agree on it, and no other disk fits.
    Inferred,
    Guessed,
}

pub struct OldRoot {
    pub disk: Disk,
    pub certainty: Certainty,
    pub evidence: String,
}

/// What is known of the system that is on the server now. Nothing, for another server.
#[derive(Default)]
pub struct Installed {
    /// Empty unless the node is running.
    pub devices: Vec<BlockDevice>,
    pub root: Option<OldRoot>,
    /// Why a running node did not list its disks.
    pub unreadable: Option<String>,
}

/// A running node's disk, with what only its host's record says of it.
fn with_record(device: &BlockDevice, records: &[Disk]) -> BlockDevice {
    let mut same: Vec<_> = records
        .iter()
        .filter(|record| is_one(record, &device.disk))
        .collect();
    // An enclosure's disks, or a drive's namespaces, may share a serial number.
    if distinct(same.iter().copied()).len() > 1 {
        same.retain(|record| record.size_bytes == device.disk.size_bytes);
    }
    if distinct(same.iter().copied()).len() > 1 {
        return device.clone();
    }
    let paths = same
        .iter()
        .flat_map(|record| record.names())
        .filter(|name| is_by_path(name));
    let disk = Disk {
        name: device.disk.name.clone(),
        alternate_names: paths.cloned().collect(),
        ..same.first().copied().unwrap_or(&device.disk).clone()
    };
    BlockDevice {
        disk,
        ..device.clone()
    }
}

impl Installed {
    /// As the node itself reports it.
    pub fn running(host: Option<&Host>, report: &NodeReport) -> Self {
        let records = host.map_or(&[][..], |host| &host.hardware.disks);
        let seen = |root| OldRoot {
            disk: with_record(root, records).disk,
            certainty: Certainty::Seen,
            evidence: "the node runs from it".into(),
        };
        Self {
            devices: (report
                .devices
                .iter()
                .flatten()
                .map(|device| with_record(device, records)))
            .collect(),
            root: report.root().map(seen),
            unreadable: None,
        }
    }

    pub fn of(chain: &Chain, node: &NodeSurvey, facts: &Facts) -> Self {
        let unreadable = match node.report_of(&chain.name).map(|own| (own, &own.devices)) {
            Some((own, Ok(_))) => return Self::running(chain.host, own),
            Some((_, Err(why))) => Some(why.clone()),
            None => None,
        };
        let root = chain.host.and_then(|host| {
            match (recorded(host), inferred(chain, host, node, facts)) {
                // With what a sibling says of its kernel name.
                (Some(own), Some(other)) if own.disk.name == other.disk.name => Some(OldRoot {
                    disk: other.disk,
                    ..own
                }),
                (own, other) => own.or(other),
            }
        });
        Self {
            devices: Vec::new(),
            root,
            unreadable,
        }
    }

    pub fn disks(&self) -> Vec<Disk> {
        self.devices
            .iter()
            .map(|device| device.disk.clone())
            .collect()
    }

    pub fn root_disk(&self) -> Option<&Disk> {
        let known = self
            .root
            .as_ref()
            .filter(|root| root.certainty != Certainty::Guessed);
        known.map(|root| &root.disk)
    }
}

fn recorded(host: &Host) -> Option<OldRoot> {
    let (hint, evidence) = match &host.installed_root {
        Some(hint) => (hint, "Metal3 installed on it"),
        None => (host.root.as_ref()?, "its host's root hint names it"),
    };
    let disk = hints::root_disk(hint, &host.hardware.disks, Fix::AddFlag).ok()??;
    Some(OldRoot {
        disk: disk.clone(),
        certainty: Certainty::Seen,
        evidence: evidence.into(),
    })
}

/// The Assisted Installer records no root disk. Alone, the size could be that of a separate
/// `/var`, and a sibling could have been installed on another of two like disks.
fn inferred(chain: &Chain, host: &Host, node: &NodeSurvey, facts: &Facts) -> Option<OldRoot> {
    let own = distinct(&host.hardware.disks);
    let fills = |disk: &&Disk| {
        let sizes = disk
            .size_bytes
            .zip(chain.node.and_then(|node| node.storage_bytes));
        sizes.is_some_and(|(size, used)| used <= size && size - used < (size / 50).max(2 << 30))
    };
    let sized: Vec<_> = own.iter().copied().filter(fills).collect();
    let links = Links::of(facts);
    let in_slot = node.reports.iter().find_map(|report| {
        let twin = twin_host(links.nodes.first(report.node.as_str())?, host, &links)?;
        let root = &report.root()?.disk;
        let slot = twin
            .hardware
            .disks
            .iter()
            .find(|record| is_one(record, root))?;
        let disk = own
            .iter()
            .find(|disk| (&disk.name, disk.size_bytes) == (&slot.name, slot.size_bytes))?;
        // The sibling's kernel name for it is the best clue to what a hint of that kind means.
        let mut disk = (*disk).clone();
        disk.alternate_names.extend(root.name.clone());
        Some((
            disk,
            format!(
                "{}, of the same model, runs from the disk in that place",
                report.node
            ),
        ))
    });
    const SIZE: &str = "the Node's ephemeral storage has its size and no other disk's";
    let (disk, certainty, evidence) = match (in_slot, &sized[..]) {
        (Some((disk, why)), [only]) if disk.name == only.name => {
            (disk, Certainty::Inferred, format!("{why}, and {SIZE}"))
        }
        (Some((disk, why)), _) => (disk, Certainty::Guessed, why),
        (None, [only]) => ((*only).clone(), Certainty::Guessed, SIZE.into()),
        (None, _) => return None,
    };
    Some(OldRoot {
        disk,
        certainty,
        evidence,
    })
}
