//! The disk to install on, settled before anything is deleted.

use super::hints;
use super::old_root::{Certainty, Installed, is_one};
use crate::domain::bmc::boot::Described;
use crate::domain::bmc::health;
use crate::domain::survey::assessment::{Assessment, Question};
use crate::domain::survey::consent::loss;
use crate::model::{Advice, Code, Disk, Finding, Fix, RootHints, Version, distinct, is_by_path};

/// Any disk at all, which is unambiguous for as long as there is just the one.
pub fn any_disk() -> RootHints {
    RootHints {
        min_size_gigabytes: Some(1),
        ..RootHints::default()
    }
}

/// The steadiest hint that picks `disk` out of `all`.
pub fn hint_for(disk: &Disk, all: &[Disk]) -> RootHints {
    let name = disk
        .names()
        .find(|name| is_by_path(name))
        .or(disk.name.as_ref());
    (disk.stable_hint(all)).unwrap_or(RootHints {
        device_name: name.cloned(),
        ..RootHints::default()
    })
}

/// What the BMC says of a disk.
enum AtBmc<'a> {
    Listed,
    Missing,
    InVolume(&'a Disk),
    /// It lists no disks, or not by an identifier that is known of this one.
    Unknown,
}

fn at_bmc<'a>(disk: &Disk, listed: &'a [Disk]) -> AtBmc<'a> {
    let is_serial = |serial: &String| {
        disk.serial
            .as_ref()
            .is_some_and(|own| own.eq_ignore_ascii_case(serial))
    };
    if listed
        .iter()
        .any(|other| other.is_same(disk) || other.serial.as_ref().is_some_and(is_serial))
    {
        AtBmc::Listed
    } else if let Some(volume) = listed
        .iter()
        .find(|volume| volume.members.iter().any(is_serial))
    {
        AtBmc::InVolume(volume)
    } else if !listed.is_empty() && listed.iter().all(|other| other.compare(disk).is_some()) {
        AtBmc::Missing
    } else {
        AtBmc::Unknown
    }
}

pub struct Root {
    pub hint: RootHints,
    /// The kernel name that `hint` stands in for.
    pub given: Option<RootHints>,
    pub disk: Option<Disk>,
    /// The kernel argument that a system on it needs.
    pub san_argument: Option<&'static str>,
}

struct Search<'a> {
    server: &'a Described<'a>,
    installed: &'a Installed,
    /// As the running node or else the host's record has them.
    disks: Vec<Disk>,
    listed: &'a [Disk],
    fix: Fix,
}

impl Search<'_> {
    fn known(&self) -> &[Disk] {
        if self.disks.is_empty() {
            self.listed
        } else {
            &self.disks
        }
    }

    fn live(&self) -> bool {
        !self.installed.devices.is_empty()
    }

    fn trusted(&self) -> bool {
        self.server.request.waivers.trust_root_device
    }

    /// A blocker for a choice that may strand the node, and that only the operator can vouch for.
    fn doubt(&self, out: &mut Assessment, code: Code, evidence: String, next: impl Into<Advice>) {
        out.add(
            Finding::blocker(code, evidence, next)
                .unless_waived(self.trusted(), "--trust-root-device"),
        );
    }

    fn overwrites(&self, out: &mut Assessment, evidence: String) {
        let name = vec![format!("root-disk:{}", self.server.request.node)];
        out.add(loss(
            Code::DataLoss,
            name,
            evidence,
            "Check --root-device.",
            &self.server.request.waivers,
        ));
    }

    /// The old root disk, if it is known, or if a guess has the place that the kernel name `hint` suggests.
    fn ran_from(&self, hint: &RootHints) -> Option<&Disk> {
        let place = || match hint
            .device_name
            .as_ref()?
            .strip_prefix("/dev/sd")?
            .as_bytes()
        {
            [letter] => letter.checked_sub(b'a'),
            _ => None,
        };
        self.installed.root_disk().or_else(|| {
            let guess = &self.installed.root.as_ref()?.disk;
            let mut scsi = distinct(self.known())
                .into_iter()
                .filter(|disk| !disk.names().any(|name| name.contains("nvme")));
            is_one(scsi.nth(place()?.into())?, guess).then_some(guess)
        })
    }

    fn unnamed(&self, out: &mut Assessment) -> Result<RootHints, Finding> {
        let (known, old) = (self.known(), self.installed.root.as_ref());
        if distinct(known).len() == 1 {
            return Ok(any_disk());
        }
        let evidence = format!(
            "The disk to install on is not known. The disks are: {}.",
            hints::listed(known)
        );
        let Some(old) = old else {
            return Err(Finding::blocker(
                Code::RootDiskUnknown,
                evidence,
                "Name it with --root-device /dev/NAME, serial=SERIAL or wwn=WWN.",
            ));
        };
        let hint = hint_for(&old.disk, known);
        // A disk that has only a kernel name may have another after the reboot.
        let unsteady = hint.has_kernel_name() && self.live();
        match if unsteady {
            Certainty::Guessed
        } else {
            old.certainty
        } {
            Certainty::Seen => {}
            Certainty::Inferred => out.warn(
                Code::RootDiskInferred,
                format!(
                    "The root disk is assumed to be {}: {}.",
                    old.disk, old.evidence
                ),
                "If it is another, name that with --root-device.",
            ),
            Certainty::Guessed => {
                let next = format!(
                    "It may be {}, since {}. If so, add --root-device {hint}",
                    old.disk, old.evidence
                );
                return Err(Finding::blocker(Code::RootDiskUnknown, evidence, next));
            }
        }
        Ok(hint)
    }

    /// The disk that `hint` picks, as far as that can be told.
    fn resolve(&self, hint: &RootHints) -> Result<Option<Disk>, Finding> {
        let identifiers = hint.identifiers();
        let by_bmc = || {
            let any =
                !identifiers.is_empty() && self.listed.iter().any(|disk| identifiers.matches(disk));
            (any && !self.live()).then(|| hints::root_disk(&identifiers, self.listed, self.fix))
        };
        // Linux is not asked for these, so without a record they cannot be compared.
        let from_record = hint.hctl.is_some()
            || hint.vendor.is_some()
            || hint.rotational.is_some()
            || hint.wwn_vendor_extension.is_some();
        let recorded = self
            .server
            .host
            .is_some_and(|host| !host.hardware.disks.is_empty());
        let verdict = match hints::root_disk(hint, &self.disks, self.fix) {
            _ if self.disks.is_empty() || (from_record && !recorded) => {
                by_bmc().unwrap_or(Ok(None))
            }
            // A disk that was swapped since inspection is known to the BMC alone.
            Err(finding) if !self.disks.iter().any(|disk| hint.matches(disk)) => {
                by_bmc().unwrap_or(Err(finding))
            }
            Ok(None) => Ok(self.installed.root_disk().filter(|disk| hint.matches(disk))),
            verdict => verdict,
        };
        Ok(verdict?.cloned())
    }

    /// Whether the disk is still in the server. Gives `true` if that is certain.
    fn present(
        &self,
        out: &mut Assessment,
        hint: &RootHints,
        disk: Option<&Disk>,
    ) -> Result<bool, Finding> {
        let named = Disk {
            serial: hint.serial_number.clone(),
            ..Disk::default()
        };
        let named = named.with_wwn(hint.wwn_with_extension.clone().or(hint.wwn.clone()));
        let listed = hints::listed(self.listed);
        let unfit = |evidence, next| Err(Finding::blocker(Code::RootDiskUnfit, evidence, next));
        match at_bmc(disk.unwrap_or(&named), self.listed) {
            _ if self.live() => Ok(true),
            AtBmc::Listed => Ok(true),
            AtBmc::Unknown => Ok(false),
            AtBmc::InVolume(volume) => unfit(
                format!(
                    "The root device {hint} is a drive of a RAID volume, and Linux sees only the volume: {volume}."
                ),
                match volume.stable_hint(self.listed) {
                    Some(own) => advice![
                        "Name the volume: ",
                        self.fix.giving(format!("--root-device {own}"))
                    ],
                    None => {
                        "Name the volume by its /dev/disk/by-path name, with --root-device.".into()
                    }
                },
            ),
            AtBmc::Missing if hint.identifiers().is_empty() => {
                let evidence = format!(
                    "The BMC does not list the disk that {hint} once was. It lists: {listed}."
                );
                match distinct(self.listed).len() {
                    1 => out.warn(Code::RootDiskUnfit, evidence, "If it has been swapped, the new disk is installed on."),
                    _ => self.doubt(out, Code::RootDiskUnfit, evidence, "Whichever disk has that name now would be overwritten. Name one with --root-device serial=SERIAL."),
                }
                Ok(false)
            }
            AtBmc::Missing => unfit(
                format!(
                    "The root device {hint} is not among the BMC's disks, which are: {listed}."
                ),
                match self.only_new_disk() {
                    Some(new) => advice![
                        "The BMC lists one disk that is new. If it has taken the old one's place: ",
                        self.fix.giving(format!("--root-device {new}"))
                    ],
                    None => advice![
                        "If the disk has been swapped: ",
                        self.fix.giving("--root-device serial=SERIAL"),
                        ". If the BMC cannot see it, give its /dev/disk/by-path name instead."
                    ],
                },
            ),
        }
    }

    fn only_new_disk(&self) -> Option<RootHints> {
        let is_new = |disk: &&Disk| self.disks.iter().all(|old| !old.is_same(disk));
        let mut new = self.listed.iter().filter(is_new);
        new.next()
            .filter(|_| new.next().is_none())?
            .stable_hint(self.listed)
    }
    fn san_argument(&self, disk: &Disk) -> Option<&'static str> {
        let device = self
            .installed
            .devices
            .iter()
            .find(|device| is_one(&device.disk, disk));
        match device {
            Some(device) if device.iscsi => Some(hints::ISCSI_ARGUMENT),
            Some(device) if device.multipath => Some(hints::MULTIPATH_ARGUMENT),
            _ => hints::san_argument(disk, &self.disks),
        }
    }

    /// Metal3 wipes no other disk, and RHCOS does not boot beside another installation.
    fn check_others(&self, out: &mut Assessment, disk: &Disk) {
        let elsewhere = |other: &&Disk| !is_one(other, disk);
        let old = self
            .installed
            .root
            .as_ref()
            .filter(|old| elsewhere(&&old.disk));
        let old = old
            .filter(|old| self.live() || !matches!(at_bmc(&old.disk, self.listed), AtBmc::Missing));
        let mut bootable = self
            .installed
            .devices
            .iter()
            .filter(|device| device.bootable)
            .map(|device| &device.disk);
        let found = old.map(|old| {
            format!(
                "The old system seems to be on {} ({})",
                old.disk, old.evidence
            )
        });
        if let Some(found) = found.or_else(|| {
            Some(format!(
                "There is another RHCOS on {}",
                bootable.find(elsewhere)?
            ))
        }) {
            let evidence = format!(
                "{found}, and the new one goes on {disk}. It will not boot while both are there."
            );
            const NEXT: &str = "Choose the other disk with --root-device, or wipe or remove it before the installation.";
            match old.is_some_and(|old| old.certainty == Certainty::Guessed) {
                true => out.warn(Code::RootDiskMoved, evidence, NEXT),
                false => self.doubt(out, Code::RootDiskMoved, evidence, NEXT),
            }
        }
        if let Some(why) = self
            .installed
            .unreadable
            .as_ref()
            .filter(|_| distinct(self.known()).len() > 1)
            && self
                .installed
                .root_disk()
                .is_none_or(|root| elsewhere(&root))
        {
            let evidence = format!(
                "The node did not say what {disk} holds, and is not known to run from it: {why}."
            );
            self.overwrites(out, evidence);
        }
        let own = self
            .installed
            .devices
            .iter()
            .find(|device| is_one(&device.disk, disk));
        if let Some(content) = own
            .filter(|own| !own.bootable && !own.root)
            .and_then(|own| own.content.as_ref())
        {
            let evidence = format!(
                "The disk to install on, {disk}, holds data ({content}), and the node does not run from it."
            );
            self.overwrites(out, evidence);
        }
    }

    fn root(&self, out: &mut Assessment) -> Result<Root, Finding> {
        let Described {
            request,
            row,
            host,
            version,
            ..
        } = *self.server;
        let given = request
            .new
            .root
            .as_ref()
            .or(row.and_then(|row| row.root.as_ref()));
        let mut hint = match given
            .or(host.and_then(|host| host.root.as_ref().or(host.installed_root.as_ref())))
        {
            Some(hint) => hint.clone(),
            None => self.unnamed(out)?,
        };
        let mut disk = self.resolve(&hint)?;
        // A name that nothing ties to a disk is a poor bet against the disk that the node ran from.
        if let Some(old) = self
            .ran_from(&hint)
            .filter(|_| disk.is_none() && hint.has_kernel_name())
        {
            let own = hint_for(old, self.known());
            let evidence =
                format!("Nothing shows which disk {hint} is, and the old root disk is {old}.");
            if request.new.root.is_some() {
                let next = format!(
                    "Name it with --root-device {own}, or another by its serial number or WWN."
                );
                return Err(Finding::blocker(Code::RootDiskUnknown, evidence, next));
            }
            out.warn(
                Code::RootDiskInferred,
                format!("{evidence} That is used."),
                "If it is another, name that with --root-device.",
            );
            (hint, disk) = (own, Some(old.clone()));
        }
        let san_argument = disk.as_ref().and_then(|disk| self.san_argument(disk));
        let system = self.server.chosen.system;
        if let Some(failed) =
            system.and_then(|system| health::root_disk(system, &hint, disk.as_ref()))
        {
            self.doubt(out, failed.code, failed.evidence, failed.next);
        }
        // A BMC does not see a SAN.
        let present = san_argument.is_some() || self.present(out, &hint, disk.as_ref())?;
        // These releases record no kernel names, so inspection will not tell either.
        let nameless =
            !self.disks.is_empty() || (Version(4, 13)..=Version(4, 14)).contains(&version);
        let has_several = distinct(self.known()).len() > 1;
        match &disk {
            Some(disk) => self.check_others(out, disk),
            None if hint.has_kernel_name() && has_several && request.new.iso.source.is_some() => out.warn(
                Code::RootDiskUnknown,
                format!("Only the live system will show which disk {hint} is. The run stops if that disk holds data, or if another holds an RHCOS."),
                "To be certain, name it with --root-device serial=SERIAL or wwn=WWN.",
            ),
            None if hint.has_kernel_name() && has_several && self.server.chosen.same_server => {
                let evidence = format!(
                    "Nothing shows which disk {hint} is, and a kernel name can change at any boot. The disks are: {}.",
                    hints::listed(self.known())
                );
                self.doubt(
                    out,
                    Code::RootDiskUnknown,
                    evidence,
                    "Name the disk with --root-device serial=SERIAL or wwn=WWN.",
                );
            }
            None if hint.device_name.is_some() && nameless => {
                let evidence = format!(
                    "Nothing shows which disk {hint} is, so it is used unchanged. The disks are: {}.",
                    hints::listed(self.known())
                );
                out.warn(
                    Code::RootDiskUnknown,
                    evidence,
                    "To be certain, name it with --root-device serial=SERIAL or wwn=WWN.",
                );
            }
            None => {}
        }
        let settled = disk
            .as_ref()
            // If the disk has been swapped after all, the run then stops before it writes on another.
            .filter(|_| hint.has_kernel_name() && (present || (has_several && !self.trusted())))
            .and_then(|disk| disk.stable_hint(self.known()));
        Ok(Root {
            given: settled.as_ref().map(|_| hint.clone()),
            hint: settled.unwrap_or(hint),
            disk,
            san_argument,
        })
    }
}

/// `fix` says how a better hint is given.
pub fn choose(
    out: &mut Assessment,
    server: &Described,
    installed: &Installed,
    fix: Fix,
) -> Option<Root> {
    let recorded = server.host.map(|host| host.hardware.disks.clone());
    let search = Search {
        server,
        installed,
        disks: Some(installed.disks())
            .filter(|disks| !disks.is_empty())
            .or(recorded)
            .unwrap_or_default(),
        listed: server.chosen.system.map_or(&[][..], |system| &system.disks),
        fix,
    };
    let root = search.root(out);
    if root.is_err() {
        out.questions.push(Question::RootDisk(
            distinct(search.known()).into_iter().cloned().collect(),
        ));
    }
    out.or_report(root)
}
