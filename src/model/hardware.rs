//! What identifies a server and its parts: MACs, the SMBIOS UUID, disks and the hints that pick one.

use std::fmt;
use std::str::FromStr;

use derive_more::Display;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::{DeserializeFromStr, SerializeDisplay};

fn hex_bytes<const N: usize>(digits: &str) -> Option<[u8; N]> {
    if digits.len() != 2 * N || !digits.bytes().all(|b| b.is_ascii_hexdigit()) {
        return None;
    }
    let all = u128::from_str_radix(digits, 16).ok()?.to_be_bytes();
    all[16 - N..].try_into().ok()
}

/// The 48-bit address of a network interface.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{:02x}", _0.iter().format(":"))]
#[derive(SerializeDisplay, DeserializeFromStr, derive_more::Debug)]
#[debug("{self}")]
pub struct Mac([u8; 6]);

impl FromStr for Mac {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let groups: Vec<_> = text.trim().split([':', '-', '.', ' ']).collect();
        let even = groups.iter().all(|group| group.len() * groups.len() == 12);
        let digits: String = match groups.len() {
            // BSD tools leave out the leading zero of each byte.
            6 if !groups.contains(&"") => groups.iter().map(|g| format!("{g:0>2}")).collect(),
            1..=3 if even => groups.concat(),
            _ => String::new(),
        };
        match hex_bytes(&digits) {
            Some([0, 0, 0, 0, 0, 0] | [255, 255, 255, 255, 255, 255]) => {
                Err("a MAC address of all zeros or all F is a placeholder".into())
            }
            Some(bytes) => Ok(Self(bytes)),
            None => Err("a MAC address is 12 hex digits, such as 00:00:5e:00:53:01".into()),
        }
    }
}

/// A server's SMBIOS UUID. Compare with [`SystemUuid::same`], which allows for byte order.
#[derive(
    Clone, Copy, PartialEq, Eq, Hash, SerializeDisplay, DeserializeFromStr, derive_more::Debug,
)]
#[debug("{self}")]
pub struct SystemUuid([u8; 16]);

impl SystemUuid {
    /// What many boards ship with when the vendor never set one.
    const UNSET: Self = Self(0x03000200_0400_0500_0006_000700080009_u128.to_be_bytes());

    /// Some firmware reports the first three groups little-endian, and IPMI may reverse all of it.
    pub fn same(&self, other: &Self) -> bool {
        other.spellings().contains(self)
    }

    /// Each byte order in which a server may report this UUID.
    pub fn spellings(&self) -> [Self; 3] {
        let swapped = |mut bytes: [u8; 16]| {
            [0..4, 4..6, 6..8]
                .into_iter()
                .for_each(|group| bytes[group].reverse());
            bytes
        };
        let mut reversed = self.0;
        reversed.reverse();
        [self.0, swapped(self.0), reversed].map(Self)
    }
}

impl FromStr for SystemUuid {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits = text.trim().trim_matches(['{', '}']).replace('-', "");
        let uuid = Self(hex_bytes(&digits).ok_or("a UUID is 32 hex digits")?);
        if uuid.0.iter().all(|byte| *byte == uuid.0[0]) || uuid.same(&Self::UNSET) {
            return Err("this UUID is a placeholder that many servers share".into());
        }
        Ok(uuid)
    }
}

impl fmt::Display for SystemUuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hex = format!("{:032x}", u128::from_be_bytes(self.0));
        let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| &hex[range]);
        f.pad(&groups.join("-"))
    }
}

/// The trimmed text of a JSON field, unless it is empty.
pub fn text_of(value: &Value) -> Option<String> {
    let text = value.as_str()?.trim();
    (!text.is_empty()).then(|| text.into())
}

/// A disk, as inspection or a BMC describes it. Only inspection knows device names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Disk {
    pub name: Option<String>,
    pub alternate_names: Vec<String>,
    pub serial: Option<String>,
    pub wwn: Option<String>,
    pub wwn_with_extension: Option<String>,
    pub wwn_vendor_extension: Option<String>,
    pub hctl: Option<String>,
    pub model: Option<String>,
    pub vendor: Option<String>,
    pub size_bytes: Option<u64>,
    pub rotational: Option<bool>,
    /// The serial numbers of a RAID volume's drives, which Linux does not see.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<String>,
}

impl Disk {
    /// Reads an entry of a host's `status.hardware.storage`.
    pub fn from_inspection(entry: &Value) -> Self {
        let alternates = entry["alternateNames"].as_array().into_iter().flatten();
        Self {
            name: text_of(&entry["name"]),
            alternate_names: alternates.filter_map(text_of).collect(),
            serial: text_of(&entry["serialNumber"]),
            wwn_with_extension: text_of(&entry["wwnWithExtension"]),
            wwn_vendor_extension: text_of(&entry["wwnVendorExtension"]),
            hctl: text_of(&entry["hctl"]),
            model: text_of(&entry["model"]),
            vendor: text_of(&entry["vendor"]),
            size_bytes: entry["sizeBytes"].as_u64(),
            // Metal3 leaves the field out when it is false.
            rotational: Some(entry["rotational"] == true),
            ..Self::default()
        }
        .with_wwn(text_of(&entry["wwn"]))
    }
}

impl fmt::Display for Disk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.name.clone(),
            (self.size_bytes).map(|bytes| format!("{} GB", bytes / 1_000_000_000)),
            self.model.clone(),
            (self.serial.as_ref()).map(|serial| format!("serial={serial}")),
            self.full_wwn().map(|full| match self.wwn.as_deref() {
                Some(wwn) if wwn == full => format!("wwn={wwn}"),
                _ => format!("wwnWithExtension={full}"),
            }),
        ];
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        if parts.is_empty() {
            return f.pad("a disk with no details");
        }
        f.pad(&parts.join(" "))
    }
}

/// Metal3's `rootDeviceHints`. A disk must satisfy every hint that is set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, Display)]
#[serde(rename_all = "camelCase", default)]
#[display("{}", self.terms().join(","))]
pub struct RootHints {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hctl: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vendor: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial_number: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_size_gigabytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wwn: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wwn_with_extension: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wwn_vendor_extension: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rotational: Option<bool>,
}

/// Metal3 treats an empty hint as unset.
fn set(hint: &Option<String>) -> Option<&str> {
    hint.as_deref().filter(|hint| !hint.is_empty())
}

impl RootHints {
    /// The hints that are set, spelt as `FromStr` reads them.
    fn terms(&self) -> Vec<String> {
        let texts = [
            ("", &self.device_name),
            ("wwn=", &self.wwn),
            ("serial=", &self.serial_number),
            ("wwnWithExtension=", &self.wwn_with_extension),
            ("wwnVendorExtension=", &self.wwn_vendor_extension),
            ("hctl=", &self.hctl),
            ("model=", &self.model),
            ("vendor=", &self.vendor),
        ];
        let size = self.min_size_gigabytes.filter(|size| *size > 0);
        (texts.iter())
            .filter_map(|(key, hint)| Some(format!("{key}{}", set(hint)?)))
            .chain(size.map(|size| format!("minSizeGigabytes={size}")))
            .chain(self.rotational.map(|is| format!("rotational={is}")))
            .collect()
    }

    pub fn is_empty(&self) -> bool {
        self.terms().is_empty()
    }

    /// Model and vendor match substrings, the size is a floor in GiB, and the rest are exact.
    /// Ironic lower-cases both sides.
    pub fn matches(&self, disk: &Disk) -> bool {
        let holds = |hint, actual: &Option<String>, test: fn(&str, &str) -> bool| {
            set(hint).is_none_or(|hint| {
                set(actual).is_some_and(|actual| test(&actual.to_lowercase(), &hint.to_lowercase()))
            })
        };
        let exact = |hint, actual| holds(hint, actual, |actual, hint| actual == hint);
        let within = |hint, actual| holds(hint, actual, |actual, hint| actual.contains(hint));
        let (mut names, full_wwn) = (disk.names(), disk.full_wwn().map(String::from));
        set(&self.device_name).is_none_or(|hint| names.any(|name| name.eq_ignore_ascii_case(hint)))
            && exact(&self.hctl, &disk.hctl)
            && set(&self.serial_number).is_none_or(|hint| disk.has_serial(hint))
            && (exact(&self.wwn, &disk.wwn) || exact(&self.wwn, &full_wwn))
            && exact(&self.wwn_with_extension, &full_wwn)
            && exact(&self.wwn_vendor_extension, &disk.wwn_vendor_extension)
            && within(&self.model, &disk.model)
            && within(&self.vendor, &disk.vendor)
            && disk.size_bytes.unwrap_or(0) >> 30 >= self.min_size_gigabytes.unwrap_or(0)
            && (self.rotational.is_none() || self.rotational == disk.rotational)
    }

    /// Sets the hint that Metal3 calls `key`, in any letter case.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let value = value.trim();
        if value.is_empty() || value.chars().any(char::is_control) {
            return Err("a root device hint is one line of text, and not empty".into());
        }
        let text = Some(value.to_string());
        match key.trim().to_lowercase().as_str() {
            "devicename" => self.device_name = check_device(value).map(|()| text)?,
            "hctl" => self.hctl = text,
            "model" => self.model = text,
            "vendor" => self.vendor = text,
            "serial" | "serialnumber" => self.serial_number = text,
            // `lsblk` prints all 32 digits of a long WWN, and Metal3's `wwn` has only the first 16.
            "wwn" if value.starts_with("0x") && value.len() == 34 => self.wwn_with_extension = text,
            "wwn" => self.wwn = text,
            "wwnwithextension" => self.wwn_with_extension = text,
            "wwnvendorextension" => self.wwn_vendor_extension = text,
            "minsizegigabytes" => {
                let size = value.parse::<u32>();
                let size = size.map_err(|_| "minSizeGigabytes is a whole number")?;
                self.min_size_gigabytes = Some(size.into());
            }
            "rotational" => {
                let is = value.to_lowercase().parse();
                self.rotational = Some(is.map_err(|_| "rotational is true or false")?);
            }
            _ => return Err(ROOT_FORMS.into()),
        }
        Ok(())
    }
}

const ROOT_FORMS: &str =
    "a root device is /dev/NAME, /dev/disk/by-path/NAME, wwn=WWN or serial=SERIAL";

fn check_device(path: &str) -> Result<(), String> {
    let name = (path.strip_prefix("/dev/disk/by-path/")).or(path.strip_prefix("/dev/"));
    match name {
        Some(name) if name.starts_with("disk/") => {
            Err("Metal3 takes only by-path names under /dev/disk; use wwn= or serial=".into())
        }
        Some(name) if !name.is_empty() && !name.contains(['/', ' ']) => Ok(()),
        _ => Err(ROOT_FORMS.into()),
    }
}

impl FromStr for RootHints {
    type Err = String;

    /// Several hints are joined with commas.
    fn from_str(text: &str) -> Result<Self, String> {
        let mut hints = Self::default();
        for term in text.split(',') {
            let (key, value) = term.split_once('=').unwrap_or(("deviceName", term));
            let count = hints.terms().len();
            hints.set(key, value)?;
            if hints.terms().len() == count {
                return Err("a root device hint is repeated, or selects nothing".into());
            }
        }
        Ok(hints)
    }
}

named_enum!(BootMode {
    Uefi = "UEFI",
    UefiSecureBoot = "UEFISecureBoot",
    Legacy = "legacy",
});

impl FromStr for BootMode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_it = |mode: &&Self| mode.as_str().eq_ignore_ascii_case(text.trim());
        let found = Self::ALL.iter().find(is_it).copied();
        found.ok_or("a boot mode is UEFI, UEFISecureBoot or legacy".into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mac_is_the_same_in_every_spelling() {
        let spellings = "00:00:5E:00:53:0A,00-00-5e-00-53-0a,0000.5e00.530a,00005E00530A,\
                         00005e-00530a,0:0:5e:0:53:a, 00 00 5e 00 53 0a ";
        for text in spellings.split(',') {
            let mac: Mac = text.parse().unwrap();
            assert_eq!(mac.to_string(), "00:00:5e:00:53:0a");
        }
    }

    #[test]
    fn what_only_resembles_a_mac_is_refused() {
        let texts = ",5.25400E+11,5e00530a,88e9:a4ff:ff80:9da2,000000000000,00::5e:00:53:0a,\
                     +0005e00530a,000:05e00:530a";
        for text in texts.split(',') {
            assert!(text.parse::<Mac>().is_err(), "{text}");
        }
    }

    #[test]
    fn uuids_match_in_both_byte_orders() {
        let uuid = |text: &str| text.parse::<SystemUuid>().unwrap();
        let linux = uuid("00112233-4455-6677-8899-aabbccddeeff");
        assert!(linux.same(&uuid("33221100-5544-7766-8899-AABBCCDDEEFF")));
        assert!(!linux.same(&uuid("33221100-5544-7766-9988-aabbccddeeff")));
    }

    #[test]
    fn placeholder_uuids_are_no_identity() {
        for text in [
            "00000000-0000-0000-0000-000000000000",
            "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF",
            "03000200-0400-0500-0006-000700080009",
            "00020003-0004-0005-0006-000700080009",
        ] {
            assert!(text.parse::<SystemUuid>().is_err(), "{text}");
        }
        let supermicro = "00000000-0000-0000-0000-00005e005301";
        assert!(supermicro.parse::<SystemUuid>().is_ok());
    }

    #[test]
    fn hints_match_as_metal3_does() {
        let disk = Disk::from_inspection(&json!({
            "name": "/dev/disk/by-path/pci-1", "alternateNames": ["/dev/sdb"],
            "model": "PERC H755", "serialNumber": "00420", "sizeBytes": 480_000_000_000_u64,
        }));
        for (hints, expected) in [
            ("/dev/sdb", true),
            ("/dev/sd", false),
            ("serial=00420,model=H755,rotational=false", true),
            ("serial=0042", false),
            ("/dev/sdb,wwn=0x5", false),
            ("minSizeGigabytes=447", true),
            ("minSizeGigabytes=448", false),
        ] {
            let parsed: RootHints = hints.parse().unwrap();
            assert_eq!(parsed.matches(&disk), expected, "{hints}");
            assert_eq!(parsed.to_string(), hints);
        }
    }

    #[test]
    fn hints_that_metal3_would_refuse_are_refused() {
        for text in ["", "sda", "/dev/disk/by-id/x", "wwn=", "/dev/sda,/dev/sdb"] {
            assert!(text.parse::<RootHints>().is_err(), "{text}");
        }
    }
}
