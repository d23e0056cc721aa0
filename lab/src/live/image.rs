//! What an ISO holds, as the real coreos-installer reads it back.

use super::ignition::Config;
use crate::{
    object::{Object, entries},
    world::Lab,
};
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use std::{fs, path::Path};
use tokio::process::Command;

pub struct Image {
    pub architecture: &'static str,
    pub label: String,
    pub size: usize,
    /// The live system's own.
    pub config: Config,
    pub keyfiles: Vec<String>,
}

/// coreos-installer, `docs/customizing-install.md`.
#[derive(Deserialize, Default)]
#[serde(default, rename_all = "kebab-case")]
pub struct Settings {
    pub dest_device: String,
    pub ignition_file: Option<String>,
    pub copy_network: bool,
    pub append_karg: Vec<String>,
}

/// What the program prints. It is empty if the ISO has no such part.
async fn installer(lab: Lab, folder: &Path, args: &[&str]) -> Result<String> {
    let mut command = Command::new(lab.tools.join("coreos-installer"));
    command.args(args).arg("cd.iso").current_dir(folder);
    let output = command.env_clear().kill_on_drop(true).output().await;
    let output =
        output.context("cannot start coreos-installer; run `scripts/tools.sh installer`")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success() || complaint.contains("No embedded"),
        "the CD does not boot: {}",
        complaint.trim()
    );
    Ok(String::from_utf8(output.stdout)?)
}

impl Image {
    pub async fn read(lab: Lab, folder: &Path, bytes: Vec<u8>) -> Result<Self> {
        fs::write(folder.join("cd.iso"), &bytes)?;
        let network = folder.join("network");
        fs::create_dir(&network)?;
        let (layout, config, _) = tokio::try_join!(
            installer(lab, folder, &["dev", "show", "iso"]),
            installer(lab, folder, &["iso", "ignition", "show"]),
            installer(lab, folder, &["iso", "network", "extract", "-C", "network"]),
        )?;
        let layout: Value = serde_json::from_str(&layout)?;
        // Only x86_64 has a boot loader for a BIOS (coreos-assembler, `buildextend-live`).
        let has_isolinux = layout.items("records").contains(&json!("ISOLINUX"));
        let keyfiles = fs::read_dir(network)?.map(|entry| fs::read_to_string(entry?.path()));
        Ok(Self {
            architecture: if has_isolinux { "x86_64" } else { "aarch64" },
            label: layout.at("header.descriptors")[0].text("volume_id").into(),
            size: bytes.len(),
            config: match config.as_str() {
                "" => Config::default(),
                text => Config::parse(text)?,
            },
            keyfiles: keyfiles.collect::<Result<_, _>>()?,
        })
    }

    /// None if the installer does not run. A later file overrides an earlier one.
    pub fn installer(&self) -> Result<Option<Settings>> {
        let mut all = Map::new();
        for (path, text) in &self.config.files {
            if path.starts_with("/etc/coreos/installer.d/") {
                let own: Value = serde_saphyr::from_str(text)?;
                all.extend(entries(&own).map(|(key, value)| (key.clone(), value.clone())));
            }
        }
        let settings = (!all.is_empty()).then(|| serde_json::from_value(all.into()));
        Ok(settings.transpose()?)
    }

    /// The path and the text of each script whose unit `target` requires (coreos-installer,
    /// `src/live/customize.rs`).
    pub fn scripts(&self, target: &str) -> Result<Vec<(&str, &str)>> {
        let required = format!("RequiredBy={target}");
        let units = self.config.units.values();
        units
            .filter(|unit| unit.lines().any(|line| line == required))
            .flat_map(|unit| unit.lines())
            .filter_map(|line| line.strip_prefix("ExecStart="))
            .map(|path| {
                let text = self.config.files.get(path);
                let text = text.with_context(|| format!("{path} is not in the ISO"))?;
                Ok((path, text.as_str()))
            })
            .collect()
    }
}
