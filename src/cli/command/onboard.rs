//! `onboard`: gives existing hosts their BMC, after proving that each is the right one.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use itertools::Itertools;

use crate::cli::args::{BmcArgs, ClusterArgs, address};
use crate::cli::files::{inventory_file, save};
use crate::cli::guided::AtTerminal;
use crate::cli::prompt;
use crate::cli::render::ui::{self, Format, Ui};
use crate::domain::objects::render;
use crate::model::{BmcAddress, HostName, parse_span};
use crate::service::onboard::plan::OnboardRequest;
use crate::service::onboard::report::{Report, Row, Status};
use crate::service::{Failure, Options, Outcome};

#[derive(Args)]
pub struct OnboardArgs {
    /// The hosts, or their nodes [default: those in the inventory, or all that lack a BMC]
    #[arg(value_name = "HOST")]
    pub hosts: Vec<HostName>,
    /// Read addresses and logins from this file. May be repeated, or name a folder
    #[arg(long, value_name = "FILE")]
    pub inventory: Vec<PathBuf>,
    // Addresses stay text here, because clap would repeat a rejected one, password and all.
    /// Pair these BMCs, or else the inventory's, with the nodes that they prove to be
    #[arg(long = "match", value_name = "BMC", num_args = 0.., value_delimiter = ',')]
    pub matches: Option<Vec<String>>,
    /// The BMC of the one HOST: a bare HOST[:PORT] to discover, or a Metal3 address
    #[arg(long, value_name = "BMC", conflicts_with_all = ["inventory", "matches"])]
    pub bmc_address: Option<String>,
    /// Turn Metal3 on if it is off, and create a host for each node that has none
    #[arg(long)]
    pub enable_metal3: bool,
    /// Store each node's network settings again, where they have changed
    #[arg(long)]
    pub refresh: bool,
    /// Check everything and print the manifests, but write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Save the manifests of a dry run as a kustomize folder
    #[arg(long, value_name = "DIR", requires = "dry_run")]
    pub output_dir: Option<PathBuf>,
    /// Include the Secrets' values in the manifests of a dry run
    #[arg(long, requires = "dry_run")]
    pub show_secrets: bool,
    /// Ask no questions
    #[arg(short, long)]
    pub yes: bool,
    /// Work on this many BMCs at a time
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=400))]
    pub parallel: u16,
    /// Wait this long for Metal3 to start, and then to accept the logins
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = parse_span)]
    pub timeout: Duration,
    #[command(flatten)]
    pub bmc: BmcArgs,
}

pub async fn run(args: OnboardArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let single = args
        .bmc_address
        .as_deref()
        .map(|text| address("--bmc-address", text))
        .transpose()?;
    if single.is_some() && args.hosts.len() != 1 {
        return Err(
            Failure::bad_input("--bmc-address goes with exactly one HOST")
                .hint("name the host, or use --match"),
        );
    }
    let numbered = args.matches.iter().flatten().zip(1..);
    let matches = numbered.map(|(text, n)| address(&format!("address {n} of --match"), text));
    let mut matches = matches.collect::<Result<Vec<_>, _>>()?;
    let servers =
        Some(inventory_file::load_given(&args.inventory)?).filter(|_| !args.inventory.is_empty());
    if args.matches.is_some() && matches.is_empty() {
        let none = || Failure::bad_input("--match needs BMC addresses, or --inventory");
        matches.extend(
            servers
                .as_ref()
                .ok_or_else(none)?
                .iter()
                .map(|server| server.bmc.clone()),
        );
    }
    let trust = args.bmc.trust()?;
    prompt::require_consent(ui, args.yes || args.dry_run)?;
    let request = OnboardRequest {
        hosts: args.hosts,
        servers,
        address: single,
        matches,
        matches_listed: args.matches.is_some_and(|given| given.is_empty()),
        login: args.bmc.login()?,
        trust,
        allow_ipmi: args.bmc.allow_ipmi,
        enable_metal3: args.enable_metal3,
        refresh: args.refresh,
        parallel: args.parallel.into(),
        dry_run: args.dry_run,
    };
    let (service, person) = (
        cluster.service(Options::default(), ui).await?,
        AtTerminal::new(ui),
    );
    let person = (!args.yes && ui.interactive()).then_some(&person as _);
    let mut onboarding = service.plan_onboarding(&request, person).await?;
    let report = &mut onboarding.report;
    if args.dry_run {
        let (secrets, patches) = report.manifests(args.show_secrets);
        if let Some(dir) = &args.output_dir {
            save::save_with_patches(dir, &secrets, &patches)?;
        } else {
            report.manifests = [secrets, patches].concat();
        }
    } else if report.has_work() {
        let writes = report.enables_metal3() || report.changes().any(|change| change.writes());
        if !args.yes && writes {
            ui.note(&format!("\n{}", report.text()));
            let (name, server) = (&onboarding.cluster_name, service.cluster.server());
            ui.note(&format!("Cluster {name} at {server}"));
            if !prompt::yes("Write these settings to each planned host?")? {
                return Err(Failure::refused("nothing was changed"));
            }
        }
        service
            .onboard(&mut onboarding, request.parallel, args.timeout)
            .await?;
    }
    let exit = onboarding.report.conclude();
    onboarding.report.print(ui);
    Ok(exit)
}

impl Report {
    fn text(&self) -> String {
        let metal3 = self.provisioning.iter().map(|row| {
            format!(
                "Provisioning {}: {}\n{}\n",
                row.name,
                row.detail,
                ui::findings(&row.findings)
            )
        });
        metal3.chain([self.hosts_text()]).collect()
    }

    fn hosts_text(&self) -> String {
        if self.hosts.is_empty() {
            return "No host lacks a BMC. To check or correct a login, name the host or pass --inventory.".into();
        }
        let cells = |row: &Row| {
            let bmc = row
                .address
                .as_ref()
                .map_or("-".into(), BmcAddress::authority);
            [
                row.name.clone(),
                row.status.to_string(),
                bmc,
                row.detail.clone(),
            ]
        };
        let mut text = ui::table(
            ["HOST", "RESULT", "BMC", "DETAIL"],
            self.hosts.iter().map(cells),
        );
        for row in &self.hosts {
            let address = row
                .address
                .as_ref()
                .filter(|_| row.status == Status::Planned);
            let bmc_changes = row
                .change
                .as_ref()
                .is_some_and(|change| !change.secret.is_null());
            let address = address.filter(|_| bmc_changes);
            if address.is_some() || !row.recorded.is_empty() || !row.findings.is_empty() {
                text += &format!("\n{}\n", row.name);
            }
            if let Some(address) = address {
                let proof = row
                    .proof
                    .as_ref()
                    .map_or("not proved".into(), |proof| format!("proved by {proof}"));
                text += &format!("  {address}\n  {proof}\n");
            }
            text.extend(row.recorded.iter().map(|line| ui::wrap("  ", line)));
            text += &ui::findings(&row.findings);
        }
        let counts = Status::ALL
            .iter()
            .map(|&status| (self.count(status), status));
        let counts = (counts.filter(|(count, _)| *count > 0))
            .map(|(count, word)| format!("{count} {word}"))
            .join(", ");
        let dry = if self.dry_run {
            " This was a dry run: nothing was written."
        } else {
            ""
        };
        format!("{text}\n{counts}.{dry}\n")
    }

    fn print(&self, ui: Ui) {
        ui.result(self, || self.text());
        if ui.format == Format::Text && !self.manifests.is_empty() {
            ui.raw(&format!("---\n{}", render::yaml(&self.manifests)));
        }
    }
}
