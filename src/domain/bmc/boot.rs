//! The new host's boot NIC and boot mode, settled before anything is deleted.

use std::net::IpAddr;

use super::servers::Chosen;
use crate::domain::survey::assessment::{Assessment, Question};
use crate::model::{BootMode, Code, Finding, Host, Mac, Request, Server, Version, all_of};

/// Everything that describes the server to install. `host` is set only if it is this very
/// server's: nothing about one server's NICs or disks passes to another.
pub struct Described<'a> {
    pub request: &'a Request,
    pub row: Option<&'a Server>,
    pub host: Option<&'a Host>,
    pub chosen: &'a Chosen<'a>,
    pub version: Version,
}

impl Described<'_> {
    /// Every MAC that the BMC or the host lists.
    pub fn macs(&self) -> Vec<Mac> {
        let listed = self.chosen.system.iter().flat_map(|system| &system.macs);
        listed
            .chain(self.host.iter().flat_map(|host| &host.hardware.macs))
            .copied()
            .collect()
    }

    /// The NIC that this server's host says it boots from. An installer's record was never booted
    /// from: it may name any NIC, or a dummy. There the one that had the node's address is better.
    fn recorded_mac(&self, addresses: &[IpAddr]) -> Option<Mac> {
        let host = self.host?;
        let recorded = host.boot_mac.filter(|mac| host.hardware.macs.contains(mac));
        let network_boot = self.chosen.address.check_for(self.version, false).is_err();
        if !host.externally_provisioned || (network_boot && recorded.is_some()) {
            return host.boot_mac;
        }
        let mut nics = host.hardware.nics.iter();
        let addressed = nics.find(|nic| nic.address.is_some_and(|ip| addresses.contains(&ip)));
        addressed.and_then(|nic| nic.mac).or(host.boot_mac)
    }

    /// `addresses` are the old node's.
    pub fn boot_mac(
        &self,
        out: &mut Assessment,
        other_hosts: &[&Host],
        addresses: &[IpAddr],
    ) -> Option<Mac> {
        let listed = self.chosen.system.map_or(&[][..], |system| &system.macs);
        let known = self.recorded_mac(addresses);
        let only = if let [only] = listed {
            Some(*only)
        } else {
            None
        };
        let given = self
            .request
            .new
            .boot_mac
            .or(self.row.and_then(|row| row.boot_mac));
        let lists = if listed.is_empty() {
            "none".into()
        } else {
            all_of(listed)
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
        } else if !listed.is_empty() && !listed.contains(&mac) && !self.request.new.trust_boot_mac {
            let evidence = format!("The BMC does not list MAC {mac}. It lists: {lists}.");
            let next = "Correct it with --boot-mac. If it is on a card that the BMC does not see, add --trust-boot-mac.";
            // One that the host has booted from is more likely unlisted than wrong.
            let seen = self.host.is_some_and(|host| {
                !host.externally_provisioned || host.hardware.macs.contains(&mac)
            });
            let bearable = known == Some(mac) && seen;
            out.add(Finding::new(
                !bearable,
                Code::BootMacUnknown,
                evidence,
                next,
            ));
        }
        Some(mac)
    }

    pub fn boot_mode(&self, out: &mut Assessment) -> Option<BootMode> {
        let given = self
            .request
            .new
            .boot_mode
            .or(self.row.and_then(|row| row.boot_mode));
        // The Assisted Installer's `legacy` is measured: its discovery image booted without EFI.
        let recorded = self.host.and_then(|host| host.boot_mode);
        let reported = self.chosen.system.and_then(|system| system.boot_mode);
        if let (None, Some(own), Some(theirs)) = (given, recorded, reported)
            && (own == BootMode::Legacy) != (theirs == BootMode::Legacy)
        {
            let evidence = format!(
                "The host has boot mode {own}, which is kept, but the BMC reports {theirs}."
            );
            out.warn(
                Code::BootModeMismatch,
                evidence,
                format!("If the firmware has been changed, add --boot-mode {theirs}."),
            );
        }
        given.or(recorded).or(reported)
    }
}
