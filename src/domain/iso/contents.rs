//! What the run puts into the ISO, beside the network data.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::domain::objects::Raw;
use crate::model::{Disk, GoAhead, IsoPlan, NodeName, RootHints, all_of, is_by_path, quoted};

const GUARD: &str = include_str!("guard.sh");
const SETTINGS: &str = "stage='' url='' image='' uuids='' device=''";
/// The guard links this name to the disk that the go-ahead names.
const LINK: &str = "/run/replace-node-root-disk";

/// The name of the root disk for coreos-installer, which takes no hints. `seen` is the disk that
/// the hints pick, if that is known.
pub fn device(root: &RootHints, seen: Option<&Disk>) -> String {
    // A `wwn` hint may be only the first half of the WWN in udev's name.
    let whole = root
        .wwn
        .as_deref()
        .filter(|wwn| seen.and_then(Disk::full_wwn) == Some(wwn));
    let wwn = root
        .wwn_with_extension
        .as_deref()
        .or(whole)
        .filter(|wwn| wwn.starts_with("0x"));
    let by_path = root.device_name.clone().filter(|name| is_by_path(name));
    by_path
        .or(wwn.map(|wwn| format!("/dev/disk/by-id/wwn-{}", wwn.to_lowercase())))
        .unwrap_or(LINK.into())
}

/// Whether the live system has to find `device` by itself.
pub fn is_udev_name(device: &str) -> bool {
    device != LINK
}

/// The Ignition of the new node: the pointer to the machine config server, and the node's name.
/// Nothing else of `user_data` is copied, so a pull secret that someone has put there stays out.
pub fn ignition(user_data: &Value, name: &NodeName) -> Option<Value> {
    let mut pointer: Value = serde_json::from_slice(&user_data.base64("/data/userData")?).ok()?;
    pointer.some_text("/ignition/config/merge/0/source")?;
    // An older ISO would write the disk, and then reject a newer version at the first boot.
    pointer["ignition"]["version"] = json!("3.2.0");
    let text = format!(
        "data:,{}",
        utf8_percent_encode(&format!("{name}\n"), NON_ALPHANUMERIC)
    );
    let hostname = json!({"path": "/etc/hostname", "mode": 0o644, "overwrite": true, "contents": {"source": text}});
    Some(json!({"ignition": pointer["ignition"], "storage": {"files": [hostname]}}))
}

/// The scripts that run before and after coreos-installer. They report to `url`, and `image` tells
/// this ISO from the run's earlier ones.
pub fn guard_scripts(plan: &IsoPlan, url: &str, image: &str) -> [String; 2] {
    let uuids = all_of(plan.uuid.spellings()).replace(',', "");
    ["waiting", "written"].map(|stage| {
        let settings = [
            ("stage", stage),
            ("url", url),
            ("image", image),
            ("uuids", &uuids),
            ("device", &plan.device),
        ];
        let assigned = settings.map(|(name, value)| format!("{name}={}", quoted(value)));
        GUARD.replacen(SETTINGS, &assigned.join(" "), 1)
    })
}

/// The line that lets the guard go on.
pub fn answer(given: &GoAhead) -> String {
    let Disk { name, serial, .. } = &given.disk;
    format!(
        "go {} {}\n",
        name.as_deref().unwrap_or_default(),
        serial.as_deref().unwrap_or_default()
    )
}
