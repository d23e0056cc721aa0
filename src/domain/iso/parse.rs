//! Reads the guard's reports, the cluster's list of boot images, and the header of an ISO.

use std::net::IpAddr;

use serde_json::Value;

use crate::domain::disk::lsblk;
use crate::domain::objects::{Raw, ip};
use crate::model::{BaseIso, Capacity, IsoPlace, LiveSystem, Mac, text_of};

pub const BOOT_IMAGES: &str = "coreos-bootimages";
const SECTOR: usize = 2048;

/// One report of the guard.
pub struct Report {
    pub image: String,
    /// As Linux gives it, which may be no valid UUID.
    pub uuid: String,
    pub system: LiveSystem,
}

/// The addresses at which others can reach the server, each with its interface's MAC.
fn addresses(interfaces: &[Value]) -> impl Iterator<Item = (IpAddr, Option<Mac>)> {
    interfaces.iter().flat_map(|interface| {
        let own = interface
            .items("/addr_info")
            .iter()
            .filter(|own| own["scope"] == "global");
        own.filter_map(|own| {
            Some((
                ip(own.text("/local"))?,
                interface.text("/address").parse().ok(),
            ))
        })
    })
}

pub fn report(body: &[u8]) -> Option<Report> {
    let raw: Value = serde_json::from_slice(body).ok()?;
    let (addresses, macs) = addresses(raw.items("/addresses")).unzip();
    // These reach messages, which have one line.
    let word = |key: &str| {
        text_of(&raw[key]).filter(|text| text.len() <= 64 && !text.contains(char::is_whitespace))
    };
    let number = |key: &str| word(key)?.parse::<u64>().ok();
    let system = LiveSystem {
        boot: word("boot")?,
        stage: serde_json::from_value(raw["stage"].clone()).ok()?,
        device: word("device"),
        devices: lsblk::devices(&raw["disks"]).unwrap_or_default(),
        addresses,
        macs,
        capacity: Capacity {
            architecture: word("architecture"),
            cpus: number("cpus").and_then(|count| count.try_into().ok()),
            // Linux leaves out what the firmware and the kernel keep for themselves.
            memory_mib: number("memory").map(|kib| kib.div_ceil(1 << 20) << 10),
        },
    };
    Some(Report {
        image: word("image")?,
        uuid: word("uuid").unwrap_or_default(),
        system,
    })
}

/// The live ISO that the ConfigMap of boot images names for `architecture`.
pub fn boot_image(config_map: &Value, architecture: &str) -> Option<BaseIso> {
    let stream: Value = serde_json::from_str(config_map.text("/data/stream")).ok()?;
    let disk = stream["architectures"][architecture].at("/artifacts/metal/formats/iso/disk");
    // The checksum becomes a file's name.
    let is_sum =
        |text: &String| text.len() == 64 && text.bytes().all(|own| own.is_ascii_hexdigit());
    Some(BaseIso {
        place: IsoPlace::Url(disk.some_text("/location")?),
        sha256: disk.some_text("/sha256").filter(is_sum)?.to_lowercase(),
        architecture: architecture.into(),
    })
}

/// Checks that a file of `length` bytes is a whole ISO, and gives the architecture that it boots.
/// `sector` reads one sector of it.
pub fn architecture(
    length: u64,
    sector: impl Fn(u32) -> Option<[u8; SECTOR]>,
) -> Result<&'static str, String> {
    let number = |bytes: &[u8; SECTOR], at: usize| {
        u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
    };
    let volume = sector(16).filter(|own| own.starts_with(b"\x01CD001"));
    let volume = volume.ok_or("it is no ISO 9660 image; if it is compressed, unpack it first")?;
    let whole = u64::from(number(&volume, 80)) * SECTOR as u64;
    if length < whole {
        return Err(format!(
            "it is truncated: it has {length} of its {whole} bytes"
        ));
    }
    let boot = sector(17).filter(|own| own.starts_with(b"\0CD001\x01EL TORITO"));
    let platform = boot.and_then(|own| Some(sector(number(&own, 0x47))?[1]));
    let has_isolinux = sector(number(&volume, 158)).is_some_and(|root| {
        root.windows(8)
            .any(|name| name.eq_ignore_ascii_case(b"isolinux"))
    });
    // Only the x86_64 ISO boots by BIOS too, and only the aarch64 one by UEFI alone.
    match (platform, has_isolinux) {
        (Some(0), true) => Ok("x86_64"),
        (Some(0xef), false) => Ok("aarch64"),
        _ => Err("it boots neither x86_64 nor aarch64 servers".into()),
    }
}
