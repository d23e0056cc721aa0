//! The system that coreos-installer writes, and what its first boot will make of its Ignition.

use super::{
    harm,
    ignition::Config,
    image::{Image, Settings},
    keyfiles,
};
use crate::{
    api, power,
    server::{Server, runs_etcd},
    world::{DOMAIN, Lab},
};
use anyhow::{Context, Result};

/// The role that the machine-config server gives it, if the config leads there and trusts it.
fn role(lab: Lab, config: &Config) -> Option<String> {
    let served = |source: &String| {
        let (host, pool) = source
            .strip_prefix("https://")?
            .split_once(":22623/config/")?;
        lab.api.store.get(api::POOL, "", pool)?;
        let is_ours = host == format!("api-int.{DOMAIN}") || host == lab.ip.to_string();
        is_ours.then(|| if runs_etcd(pool) { pool } else { "worker" }.to_owned())
    };
    let mut authorities = config.authorities.iter();
    let trusts = authorities.any(|pem| pem.contains(lab.ca.pair.cert.trim()));
    config.remote.iter().find_map(served).filter(|_| trusts)
}

pub fn install(
    lab: Lab,
    server: &Server,
    disk: &str,
    image: &Image,
    settings: &Settings,
) -> Result<()> {
    let config = match &settings.ignition_file {
        Some(path) => {
            let text = image.config.files.get(path);
            Config::parse(text.with_context(|| format!("{path} is not in the ISO"))?)?
        }
        None => Config::default(),
    };
    let role = role(lab, &config);
    let copied = if settings.copy_network {
        &image.keyfiles[..]
    } else {
        &[]
    };
    let uplink = keyfiles::bring_up(lab, server, copied);
    let failure = match (&uplink, &role) {
        (None, _) => Some("it has no network"),
        (_, None) => Some("its Ignition does not lead to the machine-config server"),
        _ => None,
    };

    harm::judge_install(lab, server);
    // Only Metal3 gives a server its host's name.
    server.state().default_name = "localhost.localdomain".into();
    let uplink = uplink.filter(|_| failure.is_none());
    power::install(lab, server, disk, &role.unwrap_or_default(), uplink)?;
    {
        let state = &mut *server.state();
        let install = state.install.as_mut().context("no system was written")?;
        let name = config.files.get("/etc/hostname").map(|name| name.trim());
        if let Some(name) = name.filter(|name| !name.is_empty() && state.kubelet_hostname.is_none())
        {
            install.node = name.to_lowercase();
        }
        install.failure = failure;
        (state.iso.system, state.iso.has_booted) = (Some(install.chassis_id.clone()), false);
        state.iso.installs += 1;
    }
    power::require_one_boot_disk(server, &settings.append_karg.join(" "));
    Ok(())
}
