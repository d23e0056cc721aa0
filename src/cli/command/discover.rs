//! `discover`: what one BMC says about its servers. Needs no cluster and changes nothing.

use std::fmt::Display;

use clap::Args;
use itertools::Itertools;
use serde::Serialize;

use crate::adapter::bmc::{Bmc, BmcError};
use crate::cli::args::{BmcArgs, ask_login};
use crate::cli::render::ui::{self, Ui};
use crate::model::{
    BmcAddress, BootMode, Code, Disk, Finding, Health, Mac, Power, Severity, System, SystemUuid,
    Trust, Version,
};
use crate::service::{Exit, Failure, Outcome};

#[derive(Args)]
pub struct DiscoverArgs {
    /// HOST[:PORT], or a Metal3 address
    // Text, because clap would repeat a rejected value, which may hold a password.
    #[arg(value_name = "BMC")]
    address: String,
    /// Choose the scheme for this OpenShift release
    #[arg(long, value_name = "VERSION", default_value_t = Version::NEWEST)]
    openshift: Version,
    /// Choose the scheme for a cluster that has no provisioning network
    #[arg(long)]
    no_provisioning_network: bool,
    #[command(flatten)]
    bmc: BmcArgs,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Found {
    path: String,
    vendor: Option<String>,
    model: Option<String>,
    uuid: Option<SystemUuid>,
    serial: Option<String>,
    sku: Option<String>,
    power_state: Option<Power>,
    boot_mode: Option<BootMode>,
    virtual_media: Option<bool>,
    macs: Vec<Mac>,
    disks: Vec<Disk>,
    health: Health,
    address: Option<BmcAddress>,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
struct Report {
    systems: Vec<Found>,
}

impl Found {
    fn new(system: System, address: Result<BmcAddress, Finding>) -> Self {
        let gap = |gap: &String| {
            Finding::warning(Code::BmcReply, gap, "try again later if you need that part")
        };
        let mut findings: Vec<_> = system.gaps.iter().map(gap).collect();
        // A tray with no power control is ordinary, and its empty address says enough.
        let why_not = address.clone().err().filter(|_| system.is_manageable());
        findings.extend(why_not.map(|finding| Finding {
            severity: Severity::Warning,
            ..finding
        }));
        Self {
            path: system.path,
            vendor: system.vendor,
            model: system.model,
            uuid: system.status.uuid,
            serial: system.status.serial,
            sku: system.sku,
            power_state: Some(system.status.power).filter(|power| *power != Power::Unknown),
            boot_mode: system.boot_mode,
            virtual_media: system.virtual_media,
            macs: system.macs,
            disks: system.disks,
            health: system.health,
            address: address.ok(),
            findings,
        }
    }

    fn text(&self) -> String {
        fn lines(label: &str, values: impl IntoIterator<Item: Display>, otherwise: &str) -> String {
            match values.into_iter().join("\n           ") {
                none if none.is_empty() => format!("  {label:<9}{otherwise}\n"),
                all => format!("  {label:<9}{all}\n"),
            }
        }
        [
            format!("{}\n", self.path),
            lines(
                "Address",
                &self.address,
                "none: Metal3 cannot manage this system",
            ),
            lines("Vendor", &self.vendor, "-"),
            lines("Model", &self.model, "-"),
            lines("Serial", &self.serial, "-"),
            lines("SKU", &self.sku, "-"),
            lines("UUID", self.uuid, "-"),
            lines("Power", self.power_state, "unknown"),
            lines("Boot", self.boot_mode, "-"),
            lines("MACs", &self.macs, "none listed"),
            lines("Disks", &self.disks, "none listed"),
            lines(
                "Health",
                self.health.overall.iter().chain(&self.health.faults()),
                "unknown",
            ),
            lines("Log", &self.health.log, "no critical entry was read"),
            ui::findings(&self.findings),
        ]
        .concat()
    }
}

pub async fn run(args: DiscoverArgs, ui: Ui) -> Outcome {
    let address: BmcAddress = args.address.trim().parse().map_err(Failure::bad_input)?;
    let name = address.authority();
    if !address.can_be_asked() {
        let failure = Failure::bad_input("only a Redfish or IPMI address can be discovered");
        return Err(failure.hint(format!("replace-node discover {}", address.host())));
    }
    let trust = args.bmc.trust()?.unwrap_or(Trust::Verify);
    let login = match args.bmc.login()? {
        Some(login) => login,
        None if ui.interactive() => ask_login(&format!("the BMC at {name}"))?,
        None => {
            let failure = Failure::bad_input("no BMC login was given");
            return Err(failure.hint(
                "set BMC_USERNAME and BMC_PASSWORD, or pass --bmc-username and --bmc-password-file",
            ));
        }
    };
    let failed = |error: BmcError| {
        Failure::stopped(format!("{name} could not be discovered"))
            .findings([error.finding(&address)])
    };
    let bmc = Bmc::new(&address, login, &trust).map_err(failed)?;
    if ui.interactive() {
        ui.note(&format!("Reading {name}; a slow BMC can take a minute."));
    }
    let found = |system: System| {
        let full = system.address(&address, args.openshift, !args.no_provisioning_network);
        Found::new(system, full)
    };
    let systems = bmc.discover().await.map_err(failed)?;
    let report = Report {
        systems: systems.into_iter().map(found).collect(),
    };
    ui.result(&report, || match &report.systems[..] {
        [] => format!("{name} lists no systems."),
        systems => systems.iter().map(Found::text).join("\n"),
    });
    Ok(Exit::Done)
}
