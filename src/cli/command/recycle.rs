//! `recycle`: replaces or drains nodes in turn.

use std::time::Duration;

use clap::Args;

use crate::cli::args::{ClusterArgs, DrainArgs, DryRunArgs, RunArgs};
use crate::cli::launch::many_nodes;
use crate::cli::render::ui::Ui;
use crate::cli::session::Session;
use crate::model::{Batch, Job, Node, Waivers, parse_span};
use crate::service::{Failure, Outcome};

#[derive(Args)]
pub struct RecycleArgs {
    /// The nodes to work through, oldest first
    #[arg(short = 'l', long, value_name = "LABELS", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    selector: String,
    /// The most nodes to work on at once. Masters go one at a time, as do nodes with Ceph
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    max_unavailable: u16,
    /// A pause after each node, once its workloads are Ready again
    #[arg(long, value_name = "DURATION", value_parser = parse_delay)]
    delay: Option<Duration>,
    /// Cordon them all and drain each, on any Kubernetes cluster; replace nothing
    #[arg(long)]
    drain_only: bool,
    /// Also take nodes that a run has made in the last hour
    #[arg(long)]
    again: bool,
    /// The nodes need no network settings but DHCP
    #[arg(long)]
    dhcp: bool,
    #[command(flatten)]
    dry_run: DryRunArgs,
    #[command(flatten)]
    drain: DrainArgs,
    #[command(flatten)]
    waivers: Waivers,
    #[command(flatten)]
    pub run: RunArgs,
}

fn parse_delay(text: &str) -> Result<Duration, String> {
    match text {
        "0" | "0s" => Ok(Duration::ZERO),
        _ => parse_span(text),
    }
}

pub async fn run(args: RecycleArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let mut session = Session::open(cluster, args.run, ui).await?;
    session.purpose.again = args.again;
    let selected = session.service.select(&args.selector).await?;
    if selected.is_empty() {
        return Err(
            Failure::bad_input(format!("no node matches {}", args.selector))
                .hint("`kubectl get nodes --show-labels` lists their labels"),
        );
    }

    let batch = Batch {
        max_unavailable: args.max_unavailable.into(),
        shares_sets: args.max_unavailable > 1 && !args.drain_only,
        delay_seconds: args.delay.unwrap_or_default().as_secs(),
        dhcp: args.dhcp,
        waivers: args.waivers,
        ..Batch::of(
            if args.drain_only {
                Job::Drain
            } else {
                Job::Replace
            },
            args.drain.options(),
        )
    };
    many_nodes(
        &session,
        batch,
        selected.iter().map(Node::name).collect(),
        &args.dry_run,
    )
    .await
}
