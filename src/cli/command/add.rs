//! `add`: more workers.

use std::path::{Path, PathBuf};

use clap::Args;
use itertools::Itertools;
use serde_json::Value;

use crate::cli::args::{BmcArgs, ClusterArgs, DryRunArgs, IsoArgs, RunArgs};
use crate::cli::files::inventory_file;
use crate::cli::files::text_file::read_text;
use crate::cli::launch::launch;
use crate::cli::render::ui::Ui;
use crate::cli::session::Session;
use crate::domain::pool::machine_set;
use crate::model::{
    BmcAccess, HostName, Job, NewServer, NodeMetadata, NodeName, Request, RootHints, Taint,
    Waivers, parse_label,
};
use crate::service::{Addition, Failure, Outcome};

#[derive(Args)]
pub struct AddArgs {
    /// Inventory rows or available hosts [default: every new row, or else --count hosts]
    names: Vec<HostName>,
    /// A file that describes the new servers. May be repeated, or name a folder
    #[arg(long, value_name = "FILE")]
    inventory: Vec<PathBuf>,
    /// How many nodes to add, where none is named [default: 1]
    #[arg(long, value_name = "N", conflicts_with = "names", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    count: Option<u32>,
    /// The MachineSet or MachineDeployment to grow, if there are several
    #[arg(long, value_name = "NAME", value_parser = clap::value_parser!(NodeName), conflicts_with = "iso")]
    pool: Option<NodeName>,
    /// Create this MachineSet, for any provider
    #[arg(long, value_name = "FILE", conflicts_with_all = ["pool", "iso"])]
    machineset_file: Option<PathBuf>,
    /// The disk to install on, for every server
    #[arg(long, value_name = "DISK")]
    root_device: Option<RootHints>,
    /// Ignore the inventory's network settings
    #[arg(long)]
    dhcp: bool,
    /// A label for each new Node; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_label)]
    label: Vec<(String, String)>,
    /// A taint for each new Node; may be repeated
    #[arg(long, value_name = "KEY=VALUE:EFFECT")]
    taint: Vec<Taint>,
    #[command(flatten)]
    dry_run: DryRunArgs,
    #[command(flatten)]
    iso: IsoArgs,
    #[command(flatten)]
    bmc: BmcArgs,
    #[command(flatten)]
    waivers: Waivers,
    #[command(flatten)]
    pub run: RunArgs,
}

fn machine_set_file(path: &Path) -> Result<Value, Failure> {
    let bad = |why: String| Failure::bad_input(format!("{}: {why}", path.display()));
    let manifest = serde_saphyr::from_str(&read_text(path).map_err(Failure::bad_input)?);
    let manifest: Value = manifest.map_err(|_| bad("it is not one YAML document".into()))?;
    machine_set::check(&manifest).map_err(bad)?;
    Ok(manifest)
}

pub async fn run(args: AddArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let addition = Addition {
        names: args.names.into_iter().sorted().dedup().collect(),
        count: args.count,
        pool: args.pool.map(|name| name.to_string()),
        set_file: args
            .machineset_file
            .as_deref()
            .map(machine_set_file)
            .transpose()?,
    };
    let request = Request {
        inventory: inventory_file::load_given(&args.inventory)?,
        waivers: args.waivers,
        bmc: BmcAccess {
            login: args.bmc.login()?,
            trust: args.bmc.trust()?,
            allow_ipmi: args.bmc.allow_ipmi,
        },
        new: NewServer {
            root: args.root_device,
            dhcp: args.dhcp,
            iso: args.iso.request()?,
            ..NewServer::default()
        },
        metadata: NodeMetadata {
            labels: args.label.into_iter().collect(),
            taints: args.taint,
            ..NodeMetadata::default()
        },
        ..Request::default()
    };
    let session = Session::open(cluster, args.run, ui).await?;
    let planned = match request.new.iso.source {
        Some(_) => {
            session
                .planning(Job::Replace, None, &args.dry_run)
                .await?
                .iso_addition(&addition, &request)
                .await
        }
        None => {
            session
                .planning(Job::Add, None, &args.dry_run)
                .await?
                .addition(&addition, &request)
                .await
        }
    };
    launch(&session, planned?, &args.dry_run).await
}
