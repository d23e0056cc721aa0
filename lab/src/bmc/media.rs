//! Virtual media, shaped after recorded iDRAC 9, iLO 5, Supermicro X13 and Lenovo XCC trees.

use super::{
    boot::{self, Override},
    profile::Profile,
    state::{collection, error, precondition},
    tree::{manager_path, system_path},
};
use crate::{
    https::reply,
    live::medium::Medium,
    object::{Object, now},
    server::{Server, Vendor},
};
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, Method, StatusCode};
use serde_json::{Value, json};
use std::collections::BTreeMap;

const INSERT: &str = "VirtualMedia.InsertMedia";
const EJECT: &str = "VirtualMedia.EjectMedia";
const ANY: &[&str] = &["CD", "DVD", "Floppy", "USBStick"];
/// Drives below this number are CD drives.
const NO_CD: u8 = 100;

#[derive(Default)]
pub struct Media {
    /// The URL in each drive.
    images: BTreeMap<u8, String>,
    just_ejected: bool,
    changes: u32,
}

impl Media {
    /// The medium that the firmware would boot: the one in the first CD drive that has one.
    pub fn cd(&self) -> Option<String> {
        let (_, url) = self.images.range(..NO_CD).next()?;
        Some(url.clone())
    }

    /// Puts a medium in the first CD drive, without reading it.
    pub fn load(&mut self, url: String) {
        self.images.insert(0, url);
        self.changes += 1;
    }

    fn etag(&self) -> String {
        format!("\"550d{:04x}\"", self.changes)
    }
}

/// One drive can have a slot under the System, and another under the Manager.
struct Slot {
    path: String,
    drive: u8,
    types: &'static [&'static str],
}

/// The collection that the System links to. iDRAC has one from firmware 6.
pub fn of_system(server: &Server) -> Option<String> {
    let owner = match server.vendor {
        Vendor::Hpe => return None,
        Vendor::Dell if server.state().bmc.has(Profile::OemBoot) => return None,
        Vendor::Supermicro => manager_path(server),
        Vendor::Dell | Vendor::Lenovo => system_path(server),
    };
    Some(format!("{owner}/VirtualMedia"))
}

fn slots(server: &Server) -> Vec<Slot> {
    let (system, manager) = (system_path(server), manager_path(server));
    let slot = |owner: &str, id: &str, drive, types| Slot {
        path: format!("{owner}/VirtualMedia/{id}"),
        drive,
        types,
    };
    let cd: &[&str] = &["CD", "DVD"];
    match server.vendor {
        Vendor::Dell => {
            let mut all = vec![
                slot(manager, "RemovableDisk", NO_CD, &["USBStick"]),
                slot(manager, "CD", 0, cd),
            ];
            if of_system(server).is_some() {
                let types: &[&str] = &["CD", "DVD", "USBStick"];
                all.extend([slot(system, "1", 0, types), slot(system, "2", 1, types)]);
            }
            all
        }
        Vendor::Hpe => vec![
            slot(manager, "1", NO_CD, &["Floppy", "USBStick"]),
            slot(manager, "2", 0, cd),
        ],
        Vendor::Supermicro => (0..3)
            .map(|drive| slot(manager, &format!("VirtualMedia{}", drive + 1), drive, ANY))
            .collect(),
        Vendor::Lenovo => {
            let kinds = [("EXT", 4), ("Remote", 4), ("RDOC", 2)].into_iter();
            let ids =
                kinds.flat_map(|(kind, count)| (1..=count).map(move |n| format!("{kind}{n}")));
            ids.zip(0..)
                .flat_map(|(id, drive)| [system, manager].map(|owner| slot(owner, &id, drive, ANY)))
                .collect()
        }
    }
}

fn describe(server: &Server, slot: &Slot) -> Value {
    let bmc = &server.state().bmc;
    let image = bmc.media.images.get(&slot.drive);
    let mut body = json!({
        "@odata.type": "#VirtualMedia.v1_4_0.VirtualMedia", "Name": "VirtualMedia", "MediaTypes": slot.types,
        "Inserted": image.is_some(), "Image": image, "ImageName": image.and_then(|url| url.rsplit('/').next()),
        "ConnectedVia": if image.is_some() { "URI" } else { "NotConnected" }, "WriteProtected": true,
    });
    let actions: &[&str] = match server.vendor {
        Vendor::Dell | Vendor::Hpe => &[INSERT, EJECT],
        // It lists only the action that is possible now.
        Vendor::Supermicro if image.is_some() => &[EJECT],
        Vendor::Supermicro => &[INSERT],
        Vendor::Lenovo => &[],
    };
    for action in actions {
        body["Actions"][format!("#{action}")] =
            json!({"target": format!("{}/Actions/{action}", slot.path)});
    }
    if server.vendor == Vendor::Hpe {
        body["Image"] = json!(image.map_or("", String::as_str));
        body["Oem"] = json!({"Hpe": {"BootOnNextServerReset": bmc.boot.oem.is_some()}});
    }
    if server.vendor != Vendor::Dell {
        body["@odata.etag"] = json!(bmc.media.etag());
    }
    body
}

pub fn resources(server: &Server) -> Vec<(String, Value)> {
    let slots = slots(server);
    let mut all = Vec::from_iter(
        slots
            .iter()
            .map(|slot| (slot.path.clone(), describe(server, slot))),
    );
    for owner in [system_path(server), manager_path(server)] {
        let at = format!("{owner}/VirtualMedia");
        let paths = slots.iter().map(|slot| slot.path.clone());
        let members = Vec::from_iter(paths.filter(|path| path.starts_with(&at)));
        all.extend((!members.is_empty()).then(|| (at, collection(&members))));
    }
    all
}

/// Supermicro refuses even to list its slots. The others refuse only a change.
pub fn unlicensed(server: &Server, method: &Method, path: &str) -> Option<Response> {
    if !path.contains("/VirtualMedia") || !server.state().bmc.has(Profile::NoMediaLicence) {
        return None;
    }
    let (code, id) = match server.vendor {
        Vendor::Supermicro => (403, "SMC.1.0.OemLicenseNotPassed"),
        _ if method == Method::GET => return None,
        Vendor::Dell => (400, "IDRAC.2.8.LIC501"),
        Vendor::Hpe => (400, "iLO.2.15.LicenseKeyRequired"),
        Vendor::Lenovo => (403, "Base.1.12.LicenseRequired"),
    };
    Some(error(code, id, "A required license is missing or expired."))
}

fn done(server: &Server, slot: &Slot) -> Response {
    let success = json!({"@Message.ExtendedInfo": [{"MessageId": "Base.1.12.Success"}]});
    match server.vendor {
        Vendor::Dell => StatusCode::NO_CONTENT.into_response(),
        // iLO reports a success under the key `error`.
        Vendor::Hpe => reply(200, json!({"error": success})),
        Vendor::Supermicro => reply(200, success),
        Vendor::Lenovo => reply(200, describe(server, slot)),
    }
}

fn occupied(server: &Server) -> Response {
    let (code, id) = match server.vendor {
        Vendor::Dell => (500, "IDRAC.2.8.VRM0012"),
        Vendor::Hpe => (400, "iLO.2.15.MaxVirtualMediaConnectionEstablished"),
        Vendor::Supermicro | Vendor::Lenovo => (400, "Base.1.12.ResourceInUse"),
    };
    error(code, id, "The virtual media device is already connected.")
}

async fn insert(server: &Server, slot: &Slot, url: &str) -> Response {
    if url.is_empty() {
        return error(
            400,
            "Base.1.12.ActionParameterMissing",
            "The parameter Image is missing.",
        );
    }
    {
        let bmc = &mut server.state().bmc;
        if bmc.media.images.contains_key(&slot.drive) {
            return occupied(server);
        }
        // ironic, `drivers/modules/redfish/boot.py`.
        if std::mem::take(&mut bmc.media.just_ejected) && bmc.has(Profile::BusyAfterEject) {
            return error(
                500,
                "Base.1.12.InternalError",
                "The request failed due to an internal service error.",
            );
        }
    }
    // assisted-service, `docs/enhancements/short-url-enhancement.md`.
    let suffix = if slot.drive < NO_CD { ".iso" } else { ".img" };
    if url.len() > 255 || !url.ends_with(suffix) {
        return error(
            400,
            "Base.1.12.ActionParameterValueFormatError",
            "The value of Image has a wrong format.",
        );
    }
    if let Err(why) = Medium::through_bmc(server, url).await {
        eprintln!("{} BMC of {}: {why:#}", now(), server.name);
        let id = match server.vendor {
            Vendor::Dell => "IDRAC.2.8.RAC0720",
            _ => "Base.1.12.CouldNotEstablishConnection",
        };
        return error(
            400,
            id,
            "Unable to locate the ISO or IMG image file in the network share location.",
        );
    }
    {
        let mut state = server.state();
        state.bmc.media.images.insert(slot.drive, url.into());
        state.bmc.media.changes += 1;
        state.iso.prepared = true;
    }
    done(server, slot)
}

fn eject(server: &Server, slot: &Slot) -> Response {
    let was_full = {
        let media = &mut server.state().bmc.media;
        let was_full = media.images.remove(&slot.drive).is_some();
        media.just_ejected |= was_full;
        media.changes += u32::from(was_full);
        was_full
    };
    match server.vendor {
        Vendor::Dell if !was_full => error(
            500,
            "IDRAC.2.8.VRM0009",
            "No Virtual Media devices are currently connected.",
        ),
        _ => done(server, slot),
    }
}

/// sushy, `resources/manager/virtual_media.py`. Only the EXT slots take a URL.
async fn patch_lenovo(server: &Server, slot: &Slot, headers: &HeaderMap, body: &Value) -> Response {
    let etag = server.state().bmc.media.etag();
    if let Some(refusal) = precondition(headers, &etag) {
        return refusal;
    }
    match body["Inserted"].as_bool() {
        Some(true) => insert(server, slot, body.text("Image")).await,
        Some(false) => eject(server, slot),
        None => error(
            400,
            "Base.1.12.PropertyMissing",
            "The property Inserted is missing.",
        ),
    }
}

/// None if the request is no change that a slot takes.
pub async fn write(
    server: &Server,
    (method, path): (&Method, &str),
    headers: &HeaderMap,
    body: &Value,
) -> Option<Response> {
    let (at, action) = path.split_once("/Actions/").unwrap_or((path, ""));
    let slot = slots(server).into_iter().find(|slot| slot.path == at)?;
    Some(match (server.vendor, method.as_str(), action) {
        (Vendor::Lenovo, "PATCH", "") if at.contains("/EXT") => {
            patch_lenovo(server, &slot, headers, body).await
        }
        (Vendor::Lenovo, ..) => return None,
        (_, "POST", INSERT) => insert(server, &slot, body.text("Image")).await,
        (_, "POST", EJECT) => eject(server, &slot),
        (Vendor::Hpe, "PATCH", "") => {
            let wanted = body.at("Oem.Hpe.BootOnNextServerReset").as_bool()?;
            boot::set_oem(server, wanted.then_some(Override::Once));
            done(server, &slot)
        }
        _ => return None,
    })
}
