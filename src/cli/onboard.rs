//! `onboard`: gives existing hosts their BMC, after proving that each is the right one.
//!
//! Every BMC is asked before anything is written, so that swapped addresses stop both hosts.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use crate::adapter::access;
use crate::adapter::cluster::Cluster;
use crate::adapter::query::Query;
use crate::cli::bmc_args::BmcArgs;
use crate::cli::connect::{ClusterArgs, unreadable};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::onboard_plan::Planner;
use crate::cli::onboard_report::{Report, Status};
use crate::cli::ui::Ui;
use crate::cli::{inventory_file, onboard_record, onboard_write, prompt, save};
use crate::model::bmc::BmcAddress;
use crate::model::finding::{Code, Finding};
use crate::model::names::HostName;
use crate::model::rights::Need;
use crate::model::target::Kind;
use crate::model::time::parse_span;
use crate::platform::kind::HOSTS_NAMESPACE;
use crate::platform::kubernetes::node;
use crate::platform::openshift::Profile;
use crate::platform::registration::{registration, stored_login};
use crate::workflow::onboard::Fleet;

#[derive(Args)]
pub struct OnboardArgs {
    /// The hosts, or their nodes [default: those in the inventory, or all that lack a BMC]
    #[arg(value_name = "HOST")]
    pub hosts: Vec<HostName>,
    /// Read addresses and logins from this file
    #[arg(long, value_name = "FILE")]
    pub inventory: Option<PathBuf>,
    // Addresses stay text here, because clap would repeat a rejected one, password and all.
    /// Pair these BMCs, or else the inventory's, with the nodes that they prove to be
    #[arg(long = "match", value_name = "BMC", num_args = 0.., value_delimiter = ',')]
    pub matches: Option<Vec<String>>,
    /// The BMC of the one HOST: a bare HOST[:PORT] to discover, or a Metal3 address
    #[arg(long, value_name = "BMC", conflicts_with_all = ["inventory", "matches"])]
    pub bmc_address: Option<String>,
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
    /// Wait this long for Metal3 to accept the logins
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = parse_span)]
    pub timeout: Duration,
    #[command(flatten)]
    pub bmc: BmcArgs,
}

async fn observe(cluster: &Cluster, profile: &Profile) -> Result<Fleet, Failure> {
    let Some(provisioning_network) = profile.provisioning_network else {
        return Err(Failure::refused("nothing was changed").findings([Finding::blocker(
            Code::Metal3Unavailable,
            "the cluster has no Provisioning resource, so Metal3 is not running and would never register a host",
            "create the Provisioning named provisioning-configuration, with provisioningNetwork: Disabled",
        )]));
    };
    let hosts = Query::all(Kind::BareMetalHost, HOSTS_NAMESPACE);
    let (nodes, secrets) = (
        Query::all(Kind::Node, ""),
        Query::all(Kind::Secret, HOSTS_NAMESPACE),
    );
    let (hosts, nodes, secrets) = tokio::try_join!(
        cluster.read(&hosts, registration),
        cluster.read(&nodes, node),
        cluster.list(&secrets, stored_login),
    )
    .map_err(|error| unreadable(cluster, &error))?;
    Ok(Fleet::new(
        hosts,
        &nodes,
        secrets,
        profile.identity.version,
        provisioning_network,
    ))
}

fn address(flag: &str, text: &str) -> Result<BmcAddress, Failure> {
    text.trim()
        .parse()
        .map_err(|why| Failure::bad_input(format!("{flag}: {why}")))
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
    let servers = args
        .inventory
        .as_deref()
        .map(inventory_file::load)
        .transpose()?;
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
    let login = args.bmc.login()?;

    let (cluster, profile) = cluster.connect().await?;
    let fleet = observe(&cluster, &profile).await?;
    let needs = [
        Need::new(&["get", "patch"], Kind::BareMetalHost, HOSTS_NAMESPACE),
        Need::new(&["get", "create", "patch"], Kind::Secret, HOSTS_NAMESPACE),
    ];
    if let Some(missing) = access::check(&cluster, &needs).await {
        return Err(Failure::refused("nothing was changed").findings([missing]));
    }
    let planner = Planner::new(&args, &fleet, login, trust, ui);
    let mut rows = if matches.is_empty() {
        planner.by_name(servers.as_deref(), single).await?
    } else {
        planner
            .by_identity(&matches, servers.as_deref().unwrap_or_default())
            .await?
    };
    // With --match an inventory's names mean nothing, so it lends only its logins.
    let listed = servers.as_deref().filter(|_| matches.is_empty());
    let everyone = args.hosts.is_empty() && servers.is_none() && matches.is_empty();
    onboard_record::record(
        &cluster,
        &fleet,
        &mut rows,
        listed.unwrap_or_default(),
        everyone,
    )
    .await;
    let mut report = Report::new(rows, args.dry_run);

    if args.dry_run {
        let (secrets, patches) = report.manifests(args.show_secrets);
        if let Some(dir) = &args.output_dir {
            save::save_with_patches(dir, &secrets, &patches)?;
        } else {
            report.manifests = [secrets, patches].concat();
        }
    } else if report.count(Status::Planned) > 0 {
        let writes = report.changes().filter(|change| change.writes()).count();
        if !args.yes && writes > 0 {
            ui.note(&format!("\n{}", report.text()));
            let (name, server) = (&profile.identity.name, cluster.server());
            ui.note(&format!("Cluster {name} at {server}"));
            if !prompt::yes("Write these settings to each planned host?")? {
                return Err(Failure::refused("nothing was changed"));
            }
        }
        onboard_write::write(&cluster, &fleet, &mut report.hosts, args.parallel.into()).await;
        onboard_write::wait(&cluster, &fleet, &mut report.hosts, args.timeout, ui).await;
    }
    let exit = report.conclude();
    report.print(ui);
    Ok(exit)
}
