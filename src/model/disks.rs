//! Telling disks apart across inspection, the installer, Linux and a BMC, which each know a
//! different part of them.

use super::hardware::{Disk, RootHints};

/// `0x` and 16 digits. The volumes of one RAID controller can share this much of their WWN.
const SHORT_WWN: usize = 18;
/// More than a DVD holds, and less than any disk that RHCOS can be installed on.
const OPTICAL_BYTES: u64 = 10 << 30;

pub fn is_by_path(name: &str) -> bool {
    name.starts_with("/dev/disk/by-path/")
}

fn agree(a: Option<&str>, b: Option<&str>) -> Option<bool> {
    Some(a?.eq_ignore_ascii_case(b?))
}

impl Disk {
    /// Stores a WWN of any length as udev does, since hints are compared with that.
    pub fn with_wwn(mut self, wwn: Option<String>) -> Self {
        let long = |wwn: &&String| wwn.starts_with("0x") && wwn.len() > SHORT_WWN;
        match wwn.as_ref().filter(long) {
            Some(long) => {
                self.wwn = long.get(..SHORT_WWN).map(String::from);
                self.wwn_with_extension = wwn;
            }
            None => self.wwn = wwn,
        }
        self
    }

    pub fn full_wwn(&self) -> Option<&str> {
        self.wwn_with_extension.as_deref().or(self.wwn.as_deref())
    }

    /// Ironic's agent also accepts udev's `ID_SERIAL_SHORT` and `ID_SERIAL`. Those are the WWN's
    /// digits, with or without a `3` in front, or the model and the serial number joined by `_`.
    pub fn has_serial(&self, hint: &str) -> bool {
        let hint = hint.to_lowercase();
        let lower = |text: Option<&str>| text.map(|text| text.trim().to_lowercase());
        let by_wwn = lower(self.full_wwn()).is_some_and(|wwn| {
            wwn.strip_prefix("0x")
                .is_some_and(|digits| hint == digits || hint.strip_prefix('3') == Some(digits))
        });
        by_wwn
            || lower(self.serial.as_deref()).is_some_and(|serial| {
                let joined = lower(self.model.as_deref())
                    .map(|model| format!("{model}_{serial}").replace(' ', "_"));
                hint == serial || joined.is_some_and(|joined| hint.ends_with(&joined))
            })
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.name.iter().chain(&self.alternate_names)
    }

    /// The Assisted Installer also lists CD drives and logical volumes, with no type.
    pub fn can_be_root(&self) -> bool {
        let name = self.name.as_deref().unwrap_or_default();
        let model = self.model.as_deref().unwrap_or_default().to_lowercase();
        let drive = ["cd", "dvd", "optical", "floppy"]
            .iter()
            .any(|word| model.contains(word));
        let other = ["/dev/sr", "/dev/dm-", "/dev/mapper/"]
            .iter()
            .any(|prefix| name.starts_with(prefix));
        !(other || (drive && self.size_bytes.unwrap_or(0) < OPTICAL_BYTES))
    }

    /// Whether both describe one disk. `None` if they have no kind of identifier in common.
    pub fn compare(&self, other: &Self) -> Option<bool> {
        // A BMC and Linux may give an NVMe disk different identifiers of the `eui.` kind.
        let [own, theirs] =
            [self, other].map(|disk| disk.full_wwn().filter(|wwn| wwn.starts_with("0x")));
        agree(own, theirs).or(agree(self.serial.as_deref(), other.serial.as_deref()))
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.compare(other) == Some(true)
    }

    /// Whether both are paths to one multipath disk. Cheap enclosures repeat a serial number, so
    /// only a WWN counts.
    pub fn is_other_path_to(&self, other: &Self) -> bool {
        self.name != other.name
            && agree(self.full_wwn(), other.full_wwn()) == Some(true)
            && (&self.serial, self.size_bytes) == (&other.serial, other.size_bytes)
    }

    /// A hint that picks this disk out of `all` at every boot, which a kernel name does not.
    pub fn stable_hint(&self, all: &[Self]) -> Option<RootHints> {
        let naa = self.wwn.clone().filter(|wwn| wwn.starts_with("0x"));
        let long = (self.wwn_with_extension.clone()).filter(|wwn| wwn.len() > SHORT_WWN);
        let none = RootHints::default;
        // Programs disagree on the serial number of a RAID volume or a SAS disk, so WWNs come first.
        let hints = [
            RootHints {
                wwn_with_extension: long,
                ..none()
            },
            RootHints { wwn: naa, ..none() },
            RootHints {
                serial_number: self.serial.clone(),
                ..none()
            },
        ];
        let picks_one = |hint: &RootHints| {
            !hint.is_empty() && distinct(all.iter().filter(|disk| hint.matches(disk))).len() == 1
        };
        hints.into_iter().find(picks_one)
    }
}

/// The disks that could be installed on, with one path to each.
pub fn distinct<'a>(disks: impl IntoIterator<Item = &'a Disk>) -> Vec<&'a Disk> {
    let mut found: Vec<&Disk> = Vec::new();
    for disk in disks.into_iter().filter(|disk| disk.can_be_root()) {
        if !found.iter().any(|known| known.is_other_path_to(disk)) {
            found.push(disk);
        }
    }
    found
}

impl RootHints {
    /// A name such as `/dev/sdb`, which may belong to another disk after a reboot.
    pub fn has_kernel_name(&self) -> bool {
        (self.device_name.as_deref()).is_some_and(|name| !name.is_empty() && !is_by_path(name))
    }

    /// The part of the hints that a BMC can confirm.
    pub fn identifiers(&self) -> Self {
        Self {
            serial_number: self.serial_number.clone(),
            wwn: self.wwn.clone(),
            wwn_with_extension: self.wwn_with_extension.clone(),
            ..Self::default()
        }
    }
}
