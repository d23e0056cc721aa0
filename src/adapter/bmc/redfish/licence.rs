//! The licences that HPE's and Dell's managers list. Other BMCs show a missing one only when they
//! refuse a request for virtual media.

use serde::Deserialize;
use serde_json::Value;

use super::walk::{Walk, items, link, links, patiently, text};
use crate::adapter::bmc::error::BmcError;

/// The parts of a reply that no other reading keeps.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Parts {
    oem: Value,
    links: Value,
    members: Value,
}

/// The licence, if it is the only one and is known to leave virtual media out.
fn too_small(names: Vec<String>) -> Option<String> {
    let is_basic = |name: &String| {
        ["iLO Standard", "Basic", "Express"]
            .iter()
            .any(|word| name.contains(word))
            && !name.contains("Blade")
    };
    let mut of_bmc = names
        .into_iter()
        .filter(|name| name.contains("iLO") || name.contains("iDRAC"))
        .peekable();
    let first = of_bmc.peek().cloned();
    first.filter(|_| of_bmc.all(|name| is_basic(&name)))
}

impl Walk<'_> {
    async fn vendor_parts(&self, path: &str) -> Result<Parts, BmcError> {
        patiently(|| self.transport.fetch(path))
            .await?
            .body
            .typed(path)
    }

    pub async fn licence_without_media(&self, system: &Value) -> Result<Option<String>, BmcError> {
        let Some(path) = links(&system["Links"]["ManagedBy"]).into_iter().next() else {
            return Ok(None);
        };
        let manager = self.vendor_parts(&path).await?;
        let mut names = Vec::from_iter(text(&manager.oem["Hpe"]["License"]["LicenseString"]));
        if let Some(list) = link(&manager.links["Oem"]["Dell"]["DellLicenseCollection"]) {
            let members = self.vendor_parts(list).await?.members;
            names.extend(
                items(&members)
                    .flat_map(|own| items(&own["LicenseDescription"]))
                    .filter_map(text),
            );
        }
        Ok(too_small(names))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_licence_that_is_known_to_be_too_small_counts() {
        let lacks = |names: &[&str]| {
            too_small(names.iter().map(|name| name.to_string()).collect()).is_some()
        };
        assert!(
            lacks(&["iLO Standard"])
                && lacks(&["iDRAC9 Express License", "OpenManage Enterprise Advanced"])
        );
        assert!(!lacks(&[]) && !lacks(&["iLO Advanced"]) && !lacks(&["iDRAC8 Express for Blades"]));
        assert!(!lacks(&[
            "iDRAC9 Express License",
            "iDRAC9 Datacenter License"
        ]));
    }
}
