//! `replace`, `repair-etcd` and `rebuild-storage`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use crate::cli::args::{ClusterArgs, DrainArgs, DryRunArgs, IsoArgs, RunArgs, ServerArgs};
use crate::cli::files::inventory_file;
use crate::cli::launch::one_node;
use crate::cli::render::ui::Ui;
use crate::cli::session::Session;
use crate::model::{
    HostName, Job, NewServer, NodeMetadata, NodeName, OldServer, Redeploy, Request, Taint, Waivers,
    minutes, parse_label, parse_span,
};
use crate::service::{Outcome, reboot};

#[derive(Args)]
pub struct ReplaceArgs {
    /// The Node to replace: dead, alive or taken out
    node: NodeName,
    /// Use this spare, host or inventory row [default: the same server]
    #[arg(long, alias = "spare", value_name = "NAME")]
    with: Option<HostName>,
    /// Use the spare that fits the node best; see `spare add`
    #[arg(long, conflicts_with_all = ["with", "bmc_address", "boot_mac", "new_board"])]
    any_spare: bool,
    /// Give the new node the old one's name, and not its host's or row's
    #[arg(long, conflicts_with = "new_name")]
    keep_name: bool,
    /// A file that describes servers; NODE's row is the server behind it now. May be repeated, or name a folder
    #[arg(long, value_name = "FILE")]
    inventory: Vec<PathBuf>,
    /// Replace it only if a reboot does not help. It gets this long to come back [default: 15m]
    #[arg(long, value_name = "TIME", num_args = 0..=1, require_equals = true, value_parser = reboot_wait, conflicts_with_all = ["assume_off", "new_board"])]
    reboot_first: Option<Option<Duration>>,
    /// When to force an etcd redeployment
    #[arg(long, value_enum, default_value_t, value_name = "WHEN")]
    redeploy: Redeploy,
    /// Replace a Ready node even though a run has only just made it
    #[arg(long)]
    again: bool,
    /// The server's motherboard was changed, so its BMC reports another UUID, serial number and MACs
    #[arg(long, conflicts_with = "assume_off")]
    new_board: bool,
    #[command(flatten)]
    dry_run: DryRunArgs,
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    iso: IsoArgs,
    /// Add or change a label; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_label, help_heading = "The new node")]
    label: Vec<(String, String)>,
    /// Add or change a taint; may be repeated
    #[arg(long, value_name = "KEY=VALUE:EFFECT", help_heading = "The new node")]
    taint: Vec<Taint>,
    /// Do not carry this label, annotation or taint over; may be repeated
    #[arg(long, value_name = "KEY", help_heading = "The new node")]
    drop_label: Vec<String>,
    #[command(flatten)]
    drain: DrainArgs,
    #[command(flatten)]
    waivers: Waivers,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Args)]
pub struct RepairArgs {
    /// The Ready node whose etcd member is broken
    node: NodeName,
    #[command(flatten)]
    dry_run: DryRunArgs,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Args)]
pub struct RebuildArgs {
    /// The new node, which is to get the OSDs
    node: NodeName,
    #[command(flatten)]
    dry_run: DryRunArgs,
    #[command(flatten)]
    pub run: RunArgs,
}

fn reboot_wait(text: &str) -> Result<Duration, String> {
    Some(parse_span(text)?)
        .filter(|wait| *wait <= minutes(60))
        .ok_or("the limit is 1h".into())
}

pub async fn replace(args: ReplaceArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let given = args.server.request(args.node)?;
    let mut request = Request {
        inventory: inventory_file::load_given(&args.inventory)?,
        redeploy: args.redeploy,
        drain: args.drain.options(),
        waivers: args.waivers,
        new: NewServer {
            with: args.with,
            any_spare: args.any_spare,
            iso: args.iso.request()?,
            ..given.new
        },
        old: OldServer {
            new_board: args.new_board,
            reboot_first: args
                .reboot_first
                .map(|wait| wait.unwrap_or(reboot::USUAL_WAIT)),
            ..given.old
        },
        metadata: NodeMetadata {
            labels: args.label.into_iter().collect(),
            taints: args.taint,
            drop_labels: args.drop_label,
        },
        ..given
    };
    let mut session = Session::open(cluster, args.run, ui)
        .await?
        .writing_commits_to(args.dry_run.output_dir.as_ref());
    session.purpose.again = args.again;
    if args.keep_name {
        request.new.name = Some(session.service.full_name(request.node.clone()).await?);
    }
    one_node(&session, Job::Replace, request, &args.dry_run).await
}

pub async fn repair(args: RepairArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let session = Session::open(cluster, args.run, ui).await?;
    let request = Request {
        node: args.node,
        ..Request::default()
    };
    one_node(&session, Job::RepairEtcd, request, &args.dry_run).await
}

pub async fn rebuild(args: RebuildArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let session = Session::open(cluster, args.run, ui).await?;
    let request = Request {
        node: args.node,
        ..Request::default()
    };
    one_node(&session, Job::RebuildStorage, request, &args.dry_run).await
}
