//! The new host's boot NIC, boot mode and root disk, settled before anything is deleted.

use super::servers::Chosen;
use super::survey::{Assessment, Question};
use crate::model::action::some_of;
use crate::model::finding::{Code, Finding};
use crate::model::hardware::{BootMode, Disk, Mac, RootHints};
use crate::model::objects::Host;
use crate::model::request::Request;
use crate::model::server::Server;
use crate::safety::fit;

/// Everything that describes the server to install. `host` is set only if it is this very
/// server's: nothing about one server's NICs or disks passes to another.
pub struct Described<'a> {
    pub request: &'a Request,
    pub row: Option<&'a Server>,
    pub host: Option<&'a Host>,
    pub chosen: &'a Chosen<'a>,
}

/// Any disk at all, which is unambiguous for as long as there is just the one.
pub fn any_disk() -> RootHints {
    RootHints {
        min_size_gigabytes: Some(1),
        ..RootHints::default()
    }
}

impl Described<'_> {
    pub fn boot_mac(&self, out: &mut Assessment, other_hosts: &[&Host]) -> Option<Mac> {
        let listed = self.chosen.system.map_or(&[][..], |system| &system.macs);
        let known = self.host.and_then(|host| host.boot_mac);
        let only = if let [only] = listed {
            Some(*only)
        } else {
            None
        };
        let given = self
            .request
            .boot_mac
            .or(self.row.and_then(|row| row.boot_mac));
        let lists = if listed.is_empty() {
            "none".into()
        } else {
            some_of(listed)
        };
        let Some(mac) = given.or(known).or(only) else {
            out.questions.push(Question::BootMac(listed.to_vec()));
            let evidence = format!("The NIC to boot from is not known. The BMC lists: {lists}.");
            out.block(Code::BootMacUnknown, evidence, "Name it with --boot-mac.");
            return None;
        };
        if let Some(other) = other_hosts
            .iter()
            .find(|h| h.boot_mac == Some(mac) || h.hardware.macs.contains(&mac))
        {
            out.block(
                Code::BootMacUnknown,
                format!("MAC {mac} belongs to host {}.", other.meta.name),
                "Correct --boot-mac.",
            );
        } else if !listed.is_empty() && !listed.contains(&mac) && !self.request.trust_boot_mac {
            let evidence = format!("The BMC does not list MAC {mac}. It lists: {lists}.");
            let next = "Correct it with --boot-mac. If it is on a card that the BMC does not see, add --trust-boot-mac.";
            // One that the host has booted from is more likely unlisted than wrong.
            let finding = if known == Some(mac) {
                Finding::warning
            } else {
                Finding::blocker
            };
            out.add(finding(Code::BootMacUnknown, evidence, next));
        }
        Some(mac)
    }

    pub fn boot_mode(&self) -> Option<BootMode> {
        // The Assisted Installer writes `legacy` whatever the firmware does.
        let recorded = self.host.and_then(|host| {
            host.boot_mode
                .filter(|mode| !host.externally_provisioned || *mode != BootMode::Legacy)
        });
        let given = self
            .request
            .boot_mode
            .or(self.row.and_then(|row| row.boot_mode));
        given
            .or(recorded)
            .or(self.chosen.system.and_then(|system| system.boot_mode))
    }

    /// Only inspection knows device names, so the hint is checked again before the install.
    pub fn root(&self, out: &mut Assessment, fix: &str) -> Option<RootHints> {
        let listed = self.chosen.system.map_or(&[][..], |system| &system.disks);
        let inspected = self.host.map_or(&[][..], |host| &host.hardware.disks);
        let known: &[Disk] = if inspected.is_empty() {
            listed
        } else {
            inspected
        };
        let given = self
            .request
            .root
            .as_ref()
            .or(self.row.and_then(|row| row.root.as_ref()));
        let hint = given
            .or(self.host.and_then(|host| host.root.as_ref()))
            .cloned();
        let Some(hint) = hint.or_else(|| (known.len() == 1).then(any_disk)) else {
            out.questions.push(Question::RootDisk(known.to_vec()));
            let evidence = format!(
                "The disk to install on is not known. The disks are: {}.",
                fit::listed(known)
            );
            out.block(
                Code::RootDiskUnknown,
                evidence,
                "Name it with --root-device /dev/NAME, serial=SERIAL or wwn=WWN.",
            );
            return None;
        };
        let by_bmc =
            hint.serial_number.is_some() && listed.iter().all(|disk| disk.serial.is_some());
        let serial = RootHints {
            serial_number: hint.serial_number.clone(),
            ..RootHints::default()
        };
        let verdicts = [
            (!inspected.is_empty()).then(|| fit::root_disk(&hint, inspected, fix)),
            (by_bmc && !listed.is_empty()).then(|| fit::root_disk(&serial, listed, fix)),
        ];
        match verdicts {
            // A disk that was swapped since inspection is known to the BMC alone.
            [None, None] | [Some(Ok(_)), None] | [_, Some(Ok(_))] => {}
            [Some(Ok(_)), Some(Err(_))] => out.warn(
                Code::RootDiskUnfit,
                format!("The BMC does not list {serial}, though inspection once saw it."),
                "If that disk has been swapped, name the new one with --root-device.",
            ),
            [Some(Err(finding)), _] | [None, Some(Err(finding))] => {
                out.questions.push(Question::RootDisk(known.to_vec()));
                out.add(finding);
            }
        }
        Some(hint)
    }
}
