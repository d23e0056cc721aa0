//! A server as its BMC describes it, and the Metal3 address that follows from that.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::bmc::BmcAddress;
use super::finding::{Code, Finding};
use super::hardware::{BootMode, Disk, Mac, SystemUuid};
use super::health::Health;
use super::version::Version;

named_enum! {
    #[derive(Default)]
    Power {
        On = "On",
        Off = "Off",
        PoweringOn = "PoweringOn",
        PoweringOff = "PoweringOff",
        #[default]
        Unknown = "Unknown",
    }
}

/// What one request tells about a system.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SystemStatus {
    pub uuid: Option<SystemUuid>,
    pub serial: Option<String>,
    pub power: Power,
    /// Where power requests go. A system without one, such as a GPU tray, cannot be managed.
    pub reset_target: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct System {
    pub path: String,
    pub status: SystemStatus,
    pub vendor: Option<String>,
    pub model: Option<String>,
    /// Dell's service tag; a model number elsewhere.
    pub sku: Option<String>,
    /// In the BMC's order. It may not list every interface.
    pub macs: Vec<Mac>,
    pub disks: Vec<Disk>,
    pub boot_mode: Option<BootMode>,
    /// Whether it can boot from a virtual CD. `None` when that could not be read.
    pub virtual_media: Option<bool>,
    /// Why its virtual CD could not take an ISO now, such as a licence that is missing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub media_obstacle: Option<String>,
    pub health: Health,
    /// Whether the account that asked may not change the power.
    pub read_only: bool,
    /// The parts that could not be read, and why.
    pub gaps: Vec<String>,
}

impl System {
    pub fn is_manageable(&self) -> bool {
        self.status.reset_target.is_some()
    }

    /// The scheme that suits this system best.
    fn scheme(&self) -> Option<&'static str> {
        let vendor = self.vendor.as_deref().unwrap_or_default().to_lowercase();
        Some(match self.virtual_media? {
            // Ironic refuses generic virtual media on most iDRAC firmware.
            true if vendor.starts_with("dell") => "idrac-virtualmedia",
            true => "redfish-virtualmedia",
            false => "redfish",
        })
    }

    /// The full address to write in a BareMetalHost. An explicit scheme is kept.
    pub fn address(
        &self,
        given: &BmcAddress,
        version: Version,
        provisioning_network: bool,
    ) -> Result<BmcAddress, Finding> {
        let (bmc, path) = (given.authority(), &self.path);
        if !self.is_manageable() {
            return Err(Finding::blocker(
                Code::BmcReply,
                format!("{path} at {bmc} offers no power control, so Metal3 cannot manage it"),
                format!("list the BMC's systems with `replace-node discover {bmc}`"),
            ));
        }
        let best = self.scheme();
        if given.is_bare() && best.is_none() {
            return Err(Finding::blocker(
                Code::BmcScheme,
                format!(
                    "{bmc} did not say whether it has virtual media: {}",
                    self.gaps.join("; ")
                ),
                format!("try again, or name the scheme: redfish-virtualmedia://{bmc}{path}"),
            ));
        }
        let full = given
            .completed(best.unwrap_or_default(), path)
            .map_err(|why| {
                Finding::blocker(
                    Code::BmcReply,
                    format!("{bmc} lists a system at {path}, but {why}"),
                    "give the full address, with the system's path",
                )
            })?;
        full.check_for(version, provisioning_network)
            .map_err(|why| {
                let (evidence, next) = if given.is_bare() {
                    (
                        format!("{bmc} offers no virtual CD; {why}"),
                        "license or enable virtual media on the BMC, or add a provisioning network"
                            .into(),
                    )
                } else {
                    (
                        why,
                        format!("give just {bmc} as the address, to have the scheme chosen"),
                    )
                };
                Finding::blocker(Code::BmcScheme, evidence, next)
            })?;
        Ok(full)
    }
}

/// One short line that tells it from other systems.
impl fmt::Display for System {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let details = [
            self.model.clone(),
            (self.status.serial.as_ref()).map(|serial| format!("serial {serial}")),
            self.status.uuid.map(|uuid| format!("UUID {uuid}")),
        ];
        let details: Vec<_> = details.into_iter().flatten().collect();
        if details.is_empty() {
            return f.pad(&self.path);
        }
        write!(f, "{} ({})", self.path, details.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(
        vendor: &str,
        media: Option<bool>,
        given: &str,
        network: bool,
    ) -> Result<String, Code> {
        let mut system = System {
            path: "/redfish/v1/Systems/1".into(),
            vendor: Some(vendor.into()),
            virtual_media: media,
            ..System::default()
        };
        system.status.reset_target = Some("/reset".into());
        let full = system.address(&given.parse().unwrap(), Version::NEWEST, network);
        let full = full.map_err(|finding| finding.code)?.to_string();
        Ok(full
            .strip_suffix("://bmc/redfish/v1/Systems/1")
            .unwrap()
            .into())
    }

    #[test]
    fn the_scheme_follows_the_vendor_and_the_media() {
        assert_eq!(
            address("Dell Inc.", Some(true), "bmc", false).unwrap(),
            "idrac-virtualmedia"
        );
        assert_eq!(
            address("HPE", Some(true), "bmc", true).unwrap(),
            "redfish-virtualmedia"
        );
        assert_eq!(address("HPE", Some(false), "bmc", true).unwrap(), "redfish");
    }

    #[test]
    fn network_boot_needs_a_provisioning_network() {
        assert_eq!(
            address("HPE", Some(false), "bmc", false),
            Err(Code::BmcScheme)
        );
        assert_eq!(
            address("HPE", Some(true), "redfish://bmc", false),
            Err(Code::BmcScheme)
        );
    }

    #[test]
    fn unreadable_media_is_not_absent_media() {
        assert_eq!(address("HPE", None, "bmc", true), Err(Code::BmcScheme));
        assert_eq!(
            address("HPE", None, "redfish+http://bmc", true).unwrap(),
            "redfish+http"
        );
    }
}
