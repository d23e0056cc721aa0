//! `remove`: takes workers out for good.

use std::path::PathBuf;

use clap::Args;
use itertools::Itertools;

use crate::cli::args::{ClusterArgs, DrainArgs, DryRunArgs, RunArgs};
use crate::cli::files::inventory_file;
use crate::cli::launch::{many_nodes, one_node};
use crate::cli::render::ui::Ui;
use crate::cli::session::Session;
use crate::model::{Batch, Job, NodeName, Request, Waivers};
use crate::service::{Failure, Outcome};

#[derive(Args)]
pub struct RemoveArgs {
    /// The workers to take out, or one Machine that has neither a Node nor a server
    #[arg(required_unless_present = "not_in")]
    nodes: Vec<NodeName>,
    /// Take out the workers that this inventory does not list
    #[arg(long, value_name = "FILE", conflicts_with = "nodes")]
    not_in: Option<PathBuf>,
    /// Where the BMC of a single node is, if its host does not say. May be repeated, or name a folder
    #[arg(long, value_name = "FILE", conflicts_with = "not_in")]
    inventory: Vec<PathBuf>,
    /// If a BMC cannot be used, state that you have checked that its server is off
    #[arg(long)]
    assume_off: bool,
    #[command(flatten)]
    dry_run: DryRunArgs,
    #[command(flatten)]
    drain: DrainArgs,
    #[command(flatten)]
    waivers: Waivers,
    #[command(flatten)]
    pub run: RunArgs,
}

pub async fn run(args: RemoveArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let listed = args
        .not_in
        .as_deref()
        .map(inventory_file::load_names)
        .transpose()?;
    let session = Session::open(cluster, args.run, ui)
        .await?
        .writing_commits_to(args.dry_run.output_dir.as_ref());
    let names = match &listed {
        Some(listed) => session.service.workers_not_in(listed).await?,
        None => {
            let full = args
                .nodes
                .into_iter()
                .map(|name| session.service.full_name(name));
            futures::future::try_join_all(full)
                .await?
                .into_iter()
                .unique()
                .collect()
        }
    };
    let batch = Batch {
        assume_off: args.assume_off,
        waivers: args.waivers,
        ..Batch::of(Job::Remove, args.drain.options())
    };
    match (&names[..], &listed) {
        ([only], None) => {
            let request = Request {
                inventory: inventory_file::load_given(&args.inventory)?,
                ..batch.request(only)
            };
            one_node(&session, Job::Remove, request, &args.dry_run).await
        }
        _ if !args.inventory.is_empty() => {
            Err(Failure::bad_input("--inventory serves one node at a time")
                .hint("remove them one after the other"))
        }
        _ => many_nodes(&session, batch, names, &args.dry_run).await,
    }
}
