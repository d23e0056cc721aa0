//! Boot overrides, and the device that the firmware then chooses.

use super::{
    accounts,
    profile::Profile,
    state::{error, link, precondition},
    tree::system_path,
};
use crate::{
    live::Stage,
    object::{Object, entries},
    options::Quirk,
    server::{Server, Vendor},
};
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

const TARGET: &str = "BootSourceOverrideTarget";
const ENABLED: &str = "BootSourceOverrideEnabled";
const MODE: &str = "BootSourceOverrideMode";

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Override {
    Once,
    Continuous,
}

#[derive(Default)]
pub struct Boot {
    enabled: Option<Override>,
    target: Option<&'static str>,
    /// The vendor's own setting for a boot from the virtual CD.
    pub oem: Option<Override>,
    changes: u32,
}

impl Boot {
    pub fn describe(&self) -> Value {
        json!({"enabled": name(self.enabled), "target": self.target.unwrap_or("None"), "oem": name(self.oem)})
    }

    fn etag(&self) -> String {
        format!("\"b007{:04x}\"", self.changes)
    }
}

fn name(enabled: Option<Override>) -> String {
    enabled.map_or("Disabled".into(), |own| format!("{own:?}"))
}

fn targets(vendor: Vendor) -> &'static [&'static str] {
    match vendor {
        Vendor::Dell => &["None", "Pxe", "Floppy", "Cd", "Hdd", "BiosSetup"],
        Vendor::Hpe | Vendor::Lenovo => &["None", "Pxe", "Cd", "Usb", "Hdd", "BiosSetup"],
        Vendor::Supermicro => &[
            "None",
            "Pxe",
            "Floppy",
            "Cd",
            "Usb",
            "Hdd",
            "BiosSetup",
            "UsbCd",
        ],
    }
}

/// Where a change is sent. Lenovo applies it at the next reset (sushy, `resources/system/system.py`).
pub fn settings_path(server: &Server) -> String {
    let suffix = if server.vendor == Vendor::Lenovo {
        "/Pending"
    } else {
        ""
    };
    format!("{}{suffix}", system_path(server))
}

/// Adds the boot settings to the System, and gives Lenovo's pending ones.
pub fn describe(server: &Server, system: &mut Value) -> Option<(String, Value)> {
    let own = &server.state().bmc.boot;
    let mut boot = json!({
        ENABLED: name(own.enabled), TARGET: own.target.unwrap_or("None"),
        format!("{TARGET}@Redfish.AllowableValues"): targets(server.vendor),
    });
    if server.quirk != Quirk::Legacy {
        boot[MODE] = json!("UEFI");
    }
    if server.vendor != Vendor::Lenovo {
        system["Boot"] = boot;
        return None;
    }
    boot[format!("{ENABLED}@Redfish.AllowableValues")] = json!(["Once", "Disabled"]);
    let pending = json!({"Name": "Pending Settings", "Boot": boot, "@odata.etag": own.etag()});
    (boot[ENABLED], boot[TARGET]) = (json!("Disabled"), json!("None"));
    system["Boot"] = boot;
    system["@Redfish.Settings"] =
        json!({"SettingsObject": link(&settings_path(server)), "SupportedApplyTimes": ["OnReset"]});
    Some((settings_path(server), pending))
}

fn refusal(server: &Server, path: &str, headers: &HeaderMap) -> Option<Response> {
    if path != settings_path(server) {
        return Some(error(
            400,
            "Base.1.12.PropertyNotWritable",
            "The property Boot is read-only here.",
        ));
    }
    let state = server.state();
    let in_post = state
        .live
        .as_ref()
        .is_some_and(|live| live.stage == Stage::Post);
    match server.vendor {
        Vendor::Lenovo => precondition(headers, &state.bmc.boot.etag()),
        // ironic, `drivers/modules/redfish/management.py`.
        Vendor::Hpe if in_post => Some(error(
            400,
            "iLO.2.15.UnableToModifyDuringSystemPOST",
            "The value cannot be changed during POST.",
        )),
        _ => accounts::unmet_condition(&state.bmc, headers),
    }
}

pub fn patch(server: &Server, path: &str, headers: &HeaderMap, body: &Value) -> Response {
    if let Some(refusal) = refusal(server, path, headers) {
        return refusal;
    }
    if !body.has("Boot") {
        return error(
            400,
            "Base.1.12.PropertyMissing",
            "The property Boot is missing.",
        );
    }
    let mut state = server.state();
    let boot = &mut state.bmc.boot;
    // Supermicro forgets what a request leaves out (ironic, `redfish/management.py`).
    let mut enabled = boot.enabled.filter(|_| server.vendor != Vendor::Supermicro);
    let mut target = boot.target;
    for (key, value) in entries(&body["Boot"]) {
        let value = value.as_str().unwrap_or_default();
        let listed = targets(server.vendor).iter().find(|own| **own == value);
        match (key.as_str(), value) {
            (ENABLED, "Disabled") => enabled = None,
            (ENABLED, "Once") => enabled = Some(Override::Once),
            (ENABLED, "Continuous") if server.vendor != Vendor::Lenovo => {
                enabled = Some(Override::Continuous)
            }
            (TARGET, _) if listed.is_some() => target = listed.copied(),
            (MODE, "UEFI") if server.quirk != Quirk::Legacy => {}
            _ => {
                let message = format!("The value {value} for the property {key} is not accepted.");
                return error(400, "Base.1.12.PropertyValueNotInList", &message);
            }
        }
    }
    (boot.enabled, boot.target) = (enabled, target);
    boot.changes += 1;
    state.iso.prepared |= enabled.is_some() && matches!(target, Some("Cd" | "UsbCd"));
    StatusCode::NO_CONTENT.into_response()
}

pub fn set_oem(server: &Server, wanted: Option<Override>) {
    let mut state = server.state();
    state.bmc.boot.oem = wanted;
    state.iso.prepared |= wanted.is_some();
}

/// The medium that this boot starts from, if any. It uses up a one-time override.
pub fn choose(server: &Server) -> Option<String> {
    let bmc = &mut server.state().bmc;
    let target = bmc.boot.enabled.and(bmc.boot.target);
    // Otherwise `Cd` means a physical drive (sushy, `resources/system/system.py`; ironic, `drac/boot.py`).
    let selected = match server.vendor {
        Vendor::Supermicro => target == Some("UsbCd"),
        Vendor::Dell if bmc.has(Profile::OemBoot) => false,
        _ => target == Some("Cd"),
    };
    let obeys = !bmc.has(Profile::IgnoresOverride);
    let by_override = obeys && (selected || bmc.boot.oem.is_some());
    let by_order = bmc.has(Profile::CdFirst) && !(obeys && target == Some("Hdd"));
    if !bmc.has(Profile::KeepsOverride) {
        let boot = &mut bmc.boot;
        boot.oem.take_if(|own| *own == Override::Once);
        if boot.enabled.take_if(|own| *own == Override::Once).is_some() {
            boot.target = None;
            boot.changes += 1;
        }
    }
    bmc.media.cd().filter(|_| by_override || by_order)
}
