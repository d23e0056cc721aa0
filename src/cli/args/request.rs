//! The flags that describe a replacement, and the request that they make.

use std::path::{Path, PathBuf};

use clap::Args;
use secrecy::SecretString;

use super::bmc::{BmcArgs, address, read_login};
use crate::cli::files::inventory_file;
use crate::cli::files::text_file::read_text;
use crate::domain::network::network_data;
use crate::model::{
    BmcAccess, BootMode, DrainOptions, Mac, NewServer, NodeName, OldServer, Request, RootHints,
};
use crate::service::Failure;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "The new server")]
pub struct ServerArgs {
    /// The new server's BMC: a Metal3 address, or HOST[:PORT] to discover the rest
    #[arg(long, value_name = "ADDRESS")]
    bmc_address: Option<String>,
    /// The MAC of the NIC that it boots from
    #[arg(long, value_name = "MAC")]
    boot_mac: Option<Mac>,
    /// Accept a boot MAC that the BMC does not list
    #[arg(long)]
    trust_boot_mac: bool,
    /// UEFI, UEFISecureBoot or legacy [default: as the old host or the BMC says]
    #[arg(long, value_name = "MODE")]
    boot_mode: Option<BootMode>,
    /// The disk to install on: /dev/NAME, wwn=WWN or serial=SERIAL
    #[arg(long, value_name = "DISK")]
    root_device: Option<RootHints>,
    /// Its network settings, as nmstate YAML
    #[arg(long, value_name = "FILE", conflicts_with = "dhcp")]
    network_data: Option<PathBuf>,
    /// It needs no network settings but DHCP
    #[arg(long)]
    dhcp: bool,
    /// The name of the new node
    #[arg(long, value_name = "NAME")]
    new_name: Option<NodeName>,
    #[command(flatten)]
    bmc: BmcArgs,
    #[command(flatten)]
    old: OldServerArgs,
    /// If the old BMC cannot be used, state that you have checked that its server is off. This is recorded
    #[arg(long, help_heading = "The old server")]
    assume_off: bool,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "The old server")]
pub struct OldServerArgs {
    /// The old server's BMC, where neither its host nor the inventory has it
    #[arg(long, value_name = "ADDRESS")]
    old_bmc_address: Option<String>,
    /// The user for the old BMC, if that differs from the new one's
    #[arg(
        long,
        value_name = "NAME",
        env = "OLD_BMC_USERNAME",
        hide_env_values = true
    )]
    old_bmc_username: Option<String>,
    /// Read that user's password from this file, instead of OLD_BMC_PASSWORD
    #[arg(long, value_name = "FILE")]
    old_bmc_password_file: Option<PathBuf>,
}

/// For a command that powers a server off, and installs none.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "The server")]
pub struct OwnServerArgs {
    /// A file that describes the server, if its host has no BMC in the cluster. May be repeated, or name a folder
    #[arg(long, value_name = "FILE")]
    inventory: Vec<PathBuf>,
    /// Its BMC, where neither its host nor the inventory has it
    #[arg(long, value_name = "ADDRESS")]
    bmc_address: Option<String>,
    /// Its motherboard was changed, so its BMC reports another UUID, serial number and MACs
    #[arg(long)]
    new_board: bool,
    #[command(flatten)]
    bmc: BmcArgs,
}

impl OwnServerArgs {
    /// Whether a flag, and not just the environment, gives a login.
    pub fn gives_login(&self) -> bool {
        self.bmc.bmc_password_file.is_some()
    }
    pub fn request(&self, node: NodeName) -> Result<Request, Failure> {
        let given = self
            .bmc_address
            .as_deref()
            .map(|text| address("--bmc-address", text));
        Ok(Request {
            node,
            inventory: inventory_file::load_given(&self.inventory)?,
            old: OldServer {
                bmc_address: given.transpose()?,
                new_board: self.new_board,
                ..OldServer::default()
            },
            bmc: BmcAccess {
                login: self.bmc.login()?,
                trust: self.bmc.trust()?,
                ..BmcAccess::default()
            },
            ..Request::default()
        })
    }
}

fn nmstate(path: &Path) -> Result<SecretString, Failure> {
    let text = read_text(path).map_err(Failure::bad_input)?;
    network_data::check(&text).map_err(|rejection| {
        let line = rejection
            .line
            .map(|line| format!(":{line}"))
            .unwrap_or_default();
        Failure::bad_input(format!(
            "{}{line}: this network data cannot be used: {}",
            path.display(),
            rejection.why
        ))
        .hint("`nmstatectl show` on a similar node prints nmstate to start from")
    })?;
    Ok(text.into())
}

impl ServerArgs {
    pub fn request(&self, node: NodeName) -> Result<Request, Failure> {
        let address = |flag, text: &Option<String>| {
            text.as_deref().map(|text| address(flag, text)).transpose()
        };
        let old_password = self.old.old_bmc_password_file.as_deref();
        Ok(Request {
            node,
            new: NewServer {
                bmc_address: address("--bmc-address", &self.bmc_address)?,
                network_data: self.network_data.as_deref().map(nmstate).transpose()?,
                name: self.new_name.clone(),
                boot_mac: self.boot_mac,
                trust_boot_mac: self.trust_boot_mac,
                boot_mode: self.boot_mode,
                root: self.root_device.clone(),
                dhcp: self.dhcp,
                ..NewServer::default()
            },
            old: OldServer {
                bmc_address: address("--old-bmc-address", &self.old.old_bmc_address)?,
                login: read_login(
                    self.old.old_bmc_username.as_deref(),
                    old_password,
                    "OLD_BMC_PASSWORD",
                )?,
                assume_off: self.assume_off,
                ..OldServer::default()
            },
            bmc: BmcAccess {
                login: self.bmc.login()?,
                trust: self.bmc.trust()?,
                allow_ipmi: self.bmc.allow_ipmi,
            },
            ..Request::default()
        })
    }

    /// Whether a flag says which server, NIC, disk or name, as opposed to how to get at it.
    pub fn redirects(&self) -> bool {
        let addresses = self.bmc_address.is_some() || self.old.old_bmc_address.is_some();
        let hardware =
            self.boot_mac.is_some() || self.boot_mode.is_some() || self.root_device.is_some();
        addresses || hardware || self.new_name.is_some()
    }

    /// Whether a flag, and not just the environment, gives a login.
    pub fn gives_login(&self) -> bool {
        self.bmc.bmc_password_file.is_some() || self.old.old_bmc_password_file.is_some()
    }
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Draining a live node")]
pub struct DrainArgs {
    /// Evict pods that no controller would recreate
    #[arg(long)]
    force: bool,
    /// Evict pods whose emptyDir data is then lost
    #[arg(long)]
    delete_emptydir_data: bool,
    /// Accepted as in kubectl; DaemonSet pods are always left alone
    #[arg(long)]
    ignore_daemonsets: bool,
    /// Seconds that each pod gets to stop; negative for its own setting
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true)]
    grace_period: Option<i32>,
    /// Stop waiting for a pod whose deletion is overdue by this many seconds
    #[arg(long, value_name = "SECONDS")]
    skip_wait_for_delete_timeout: Option<u32>,
}

impl DrainArgs {
    pub fn options(&self) -> DrainOptions {
        DrainOptions {
            force: self.force,
            delete_emptydir_data: self.delete_emptydir_data,
            grace_period: self.grace_period.and_then(DrainOptions::grace),
            skip_wait_for_delete_timeout: self.skip_wait_for_delete_timeout,
        }
    }
}
