//! What an Ignition config comes to, with the configs that it embeds (coreos/ignition,
//! `docs/operator-notes.md`).

use crate::object::Object;
use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::read::GzDecoder;
use serde_json::Value;
use std::{collections::BTreeMap, io::Read};

#[derive(Default)]
pub struct Config {
    pub files: BTreeMap<String, String>,
    /// The text of each enabled unit, by its name.
    pub units: BTreeMap<String, String>,
    /// The addresses of the configs that it fetches.
    pub remote: Vec<String>,
    pub authorities: Vec<String>,
}

fn unescape(text: &str) -> Result<Vec<u8>> {
    let mut parts = text.split('%');
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        let (code, rest) = part.split_at_checked(2).context("a bad escape")?;
        bytes.push(u8::from_str_radix(code, 16)?);
        bytes.extend(rest.bytes());
    }
    Ok(bytes)
}

/// The content of a resource, if it has a `data:` URL.
fn embedded(resource: &Value) -> Result<Option<String>> {
    let Some(url) = resource.text("source").strip_prefix("data:") else {
        return Ok(None);
    };
    let (kind, data) = url.split_once(',').context("a data URL has no comma")?;
    let mut bytes = unescape(data)?;
    if kind.ends_with(";base64") {
        bytes = STANDARD.decode(bytes)?;
    }
    if resource["compression"] == "gzip" {
        let packed = std::mem::take(&mut bytes);
        GzDecoder::new(packed.as_slice()).read_to_end(&mut bytes)?;
    }
    Ok(Some(String::from_utf8_lossy(&bytes).into()))
}

impl Config {
    pub fn parse(text: &str) -> Result<Self> {
        let mut config = Self::default();
        config.merge(text).context("Ignition refuses its config")?;
        Ok(config)
    }

    fn merge(&mut self, text: &str) -> Result<()> {
        let config: Value = serde_json::from_str(text)?;
        let version = config.text("ignition.version");
        ensure!(version.starts_with("3."), "its version is {version:?}");
        for file in config.items("storage.files") {
            let content = embedded(&file["contents"])?.unwrap_or_default();
            self.files.insert(file.text("path").into(), content);
        }
        let units = config.items("systemd.units").iter();
        for unit in units.filter(|unit| unit.flag("enabled")) {
            let (name, text) = (unit.text("name"), unit.text("contents"));
            self.units.insert(name.into(), text.into());
        }
        for authority in config.items("ignition.security.tls.certificateAuthorities") {
            self.authorities.extend(embedded(authority)?);
        }
        for child in config.items("ignition.config.merge") {
            match embedded(child)? {
                Some(text) => self.merge(&text)?,
                None => self.remote.push(child.text("source").into()),
            }
        }
        Ok(())
    }
}
