//! Virtual media and the one-time boot, by the shape of each BMC's replies.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};

use super::connection::Request;
use super::transport::Transport;
use super::walk::{Walk, items, link, links, text};
use super::write::patch;
use crate::adapter::bmc::error::BmcError;
use crate::model::text_of;

const INSERT: &str = "#VirtualMedia.InsertMedia";
const EJECT: &str = "#VirtualMedia.EjectMedia";
const TARGET: &str = "BootSourceOverrideTarget";
const ENABLED: &str = "BootSourceOverrideEnabled";
/// iDRAC imports a configuration in some tens of seconds.
const IMPORT_POLLS: usize = 120;

/// A virtual drive that takes a CD or a DVD.
pub struct Slot {
    pub path: String,
    raw: Value,
}

impl Slot {
    /// The address or the name of what it holds.
    pub fn image(&self) -> Option<String> {
        let name = text_of(&self.raw["Image"]).or(text_of(&self.raw["ImageName"]));
        match self.raw["Inserted"].as_bool() {
            Some(true) => Some(name.unwrap_or("a medium with no name".into())),
            Some(false) => None,
            None => name,
        }
    }

    /// The name alone, since an address may hold a login.
    pub fn file_name(&self) -> Option<String> {
        let image = self.image()?;
        let name = image.split('?').next()?.rsplit('/').next()?;
        match is_of_a_run(name) {
            true => Some("the ISO of a replace-node run".into()),
            false => text(&json!(name)),
        }
    }

    fn action(&self, name: &str) -> Option<&str> {
        self.raw["Actions"][name]["target"].as_str()
    }
}

/// Such a name is `TOKEN-DIGEST.iso`, and its token is a secret.
fn is_of_a_run(name: &str) -> bool {
    let parts = name
        .strip_suffix(".iso")
        .and_then(|stem| stem.split_once('-'));
    parts.is_some_and(|(token, digest)| {
        token.len() == 20
            && digest.len() == 8
            && token
                .chars()
                .chain(digest.chars())
                .all(|c| c.is_ascii_hexdigit())
    })
}

/// Whether the BMC has turned down this form of a request, so that another is worth a try.
fn is_wrong_form<T>(result: &Result<T, BmcError>) -> bool {
    matches!(
        result,
        Err(BmcError::Status {
            code: 400 | 404 | 405 | 501,
            busy: false,
            ..
        })
    )
}

impl Walk<'_> {
    async fn managers(&self, system: &Value) -> Result<Vec<Value>, BmcError> {
        self.each(&links(&system["Links"]["ManagedBy"])).await
    }

    /// The slots of the system, as newer firmware has them, or else those of its manager. With
    /// `until_empty`, it stops at the first that is empty.
    pub async fn slots(&self, system: &Value, until_empty: bool) -> Result<Vec<Slot>, BmcError> {
        let mut slots = self.slots_of(system, until_empty).await?;
        if slots.is_empty() {
            for manager in self.managers(system).await? {
                slots.extend(self.slots_of(&manager, until_empty).await?);
            }
        }
        Ok(slots)
    }

    async fn slots_of(&self, owner: &Value, until_empty: bool) -> Result<Vec<Slot>, BmcError> {
        let mut slots = Vec::new();
        for path in self.linked(&owner["VirtualMedia"]).await? {
            let slot = self.slot(&path).await?;
            if items(&slot.raw["MediaTypes"]).any(|kind| kind == "CD" || kind == "DVD") {
                let is_enough = until_empty && slot.image().is_none();
                slots.push(slot);
                if is_enough {
                    break;
                }
            }
        }
        Ok(slots)
    }

    pub async fn slot(&self, path: &str) -> Result<Slot, BmcError> {
        Ok(Slot {
            raw: super::walk::or_absent(self.get(path).await)?,
            path: path.into(),
        })
    }
}

async fn post(transport: &Transport, path: &str, body: &Value) -> Result<(), BmcError> {
    transport
        .send(Request::write(Method::POST, path, body))
        .await
        .map(drop)
}

/// Some BMCs reject `Inserted`, and others need the protocol, so the least is sent first.
pub async fn insert(transport: &Transport, slot: &Slot, url: &str) -> Result<(), BmcError> {
    let Some(target) = slot.action(INSERT) else {
        return patch(
            transport,
            &slot.path,
            &json!({"Image": url, "Inserted": true, "WriteProtected": true}),
        )
        .await;
    };
    let protocol = url.split(':').next().unwrap_or_default().to_uppercase();
    let first = post(transport, target, &json!({"Image": url})).await;
    if !is_wrong_form(&first) {
        return first;
    }
    for body in [
        json!({"Image": url, "TransferProtocolType": protocol}),
        json!({"Image": url, "TransferProtocolType": protocol, "TransferMethod": "Stream"}),
    ] {
        if post(transport, target, &body).await.is_ok() {
            return Ok(());
        }
    }
    first
}

pub async fn eject(transport: &Transport, slot: &Slot) -> Result<(), BmcError> {
    match slot.action(EJECT) {
        Some(target) => post(transport, target, &json!({})).await,
        None => {
            patch(
                transport,
                &slot.path,
                &json!({"Image": null, "Inserted": false}),
            )
            .await
        }
    }
}

/// Sets the next boot, in the system's pending settings if those have it, and reads it back.
async fn boot_once(
    walk: &Walk<'_>,
    (path, system): (&str, &Value),
    target: &str,
) -> Result<(), BmcError> {
    let settings = &system["@Redfish.Settings"]["SettingsObject"];
    let is_pending = !walk.follow(settings).await?["Boot"][TARGET].is_null();
    let path = link(settings).filter(|_| is_pending).unwrap_or(path);
    patch(
        walk.transport,
        path,
        &json!({"Boot": {TARGET: target, ENABLED: "Once"}}),
    )
    .await?;
    match &walk.get(path).await?["Boot"] {
        boot if boot[TARGET] == target && boot[ENABLED] != "Disabled" => Ok(()),
        _ => Err(BmcError::Reply(format!(
            "it has accepted a one-time boot from {target}, and does not show it"
        ))),
    }
}

/// On many iDRACs `Cd` is the physical drive, and only an imported configuration boots the virtual one.
async fn import_boot(transport: &Transport, manager: &Value, target: &str) -> Result<(), BmcError> {
    let id = manager["Id"]
        .as_str()
        .filter(|id| !id.contains(['<', '"', '&']))
        .unwrap_or("iDRAC.Embedded.1");
    let attribute =
        |name, value| format!(r#"<Attribute Name="ServerBoot.1#{name}">{value}</Attribute>"#);
    let attributes = attribute("BootOnce", "Enabled") + &attribute("FirstBootDevice", "VCD-DVD");
    let buffer = format!(
        r#"<SystemConfiguration><Component FQDD="{id}">{attributes}</Component></SystemConfiguration>"#
    );
    let body = json!({"ShareParameters": {"Target": ["ALL"]}, "ImportBuffer": buffer});
    let reply = transport
        .send(Request::write(Method::POST, target, &body))
        .await?;
    let Some(task) = reply.header("location").filter(|_| reply.status == 202) else {
        return Ok(());
    };
    for _ in 0..IMPORT_POLLS {
        let reply = transport.fetch(task).await?;
        if reply.status != 202 {
            match reply.body.object(task).unwrap_or_default()["TaskState"].as_str() {
                Some("New" | "Pending" | "Starting" | "Running") => {}
                Some("Completed") | None => return Ok(()),
                Some(_) => {
                    return Err(BmcError::Reply(
                        "its job to set the one-time boot has failed".into(),
                    ));
                }
            }
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    Err(BmcError::Silent(IMPORT_POLLS as u64))
}

pub async fn boot_from_cd(transport: &Transport, path: &str) -> Result<(), BmcError> {
    let walk = Walk::new(transport);
    let system = walk.get(path).await?;
    for manager in walk.managers(&system).await? {
        let mut actions = manager["Actions"]["Oem"].as_object().into_iter().flatten();
        let import =
            actions.find(|(name, _)| name.ends_with("#OemManager.ImportSystemConfiguration"));
        if let Some(target) = import.and_then(|(_, action)| action["target"].as_str()) {
            let imported = import_boot(transport, &manager, target).await;
            // An iDRAC answers 400 while another job runs.
            if !matches!(
                imported,
                Err(BmcError::Status {
                    code: 404 | 405 | 501,
                    ..
                })
            ) {
                return imported;
            }
        }
    }
    // Supermicro's virtual CD is a USB device, but for one model.
    let has_usb_cd = items(&system["Boot"]["BootSourceOverrideTarget@Redfish.AllowableValues"])
        .any(|own| own == "UsbCd");
    let target = if has_usb_cd && system["Model"] != "ARS-111GL-NHR" {
        "UsbCd"
    } else {
        "Cd"
    };
    boot_once(&walk, (path, &system), target).await
}

/// Points an override that the BMC has kept at the disk. Not every BMC lets one be disabled.
pub async fn boot_from_disk(transport: &Transport, path: &str) -> Result<(), BmcError> {
    let walk = Walk::new(transport);
    let system = walk.get(path).await?;
    let boot = &system["Boot"];
    match boot[ENABLED] != "Disabled" && (boot[TARGET] == "Cd" || boot[TARGET] == "UsbCd") {
        true => boot_once(&walk, (path, &system), "Hdd").await,
        false => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_of_a_medium_holds_no_login_and_no_token() {
        let name = |image: &str| {
            Slot {
                path: String::new(),
                raw: json!({"Inserted": true, "Image": image}),
            }
            .file_name()
            .unwrap()
        };
        assert_eq!(
            name("http://user:word@192.0.2.1/firmware-2024.iso?key=1"),
            "firmware-2024.iso"
        );
        assert_eq!(
            name(&format!(
                "http://192.0.2.1/{}-0123abcd.iso",
                "5e".repeat(10)
            )),
            "the ISO of a replace-node run"
        );
    }
}
