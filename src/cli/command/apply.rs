//! `apply`: carries out a plan that `--save-plan` wrote.

use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;

use crate::cli::args::{ClusterArgs, RunArgs};
use crate::cli::files::text_file::read_text;
use crate::cli::render::ui::Ui;
use crate::service::{Failure, SavedPlan};

#[derive(Args)]
pub struct ApplyArgs {
    /// A file that `--dry-run --save-plan` wrote
    file: PathBuf,
    /// Say whether the plan is still valid, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Read the inventory from here, instead of from where it was when the plan was saved. May be repeated, or name a folder
    #[arg(long, value_name = "FILE")]
    inventory: Vec<PathBuf>,
    #[command(flatten)]
    run: RunArgs,
}

/// The command to give again, and how to drive it.
pub async fn prepare(
    mut args: ApplyArgs,
    cluster: &ClusterArgs,
    ui: Ui,
) -> Result<(Vec<String>, RunArgs), Failure> {
    let saved =
        SavedPlan::read(&read_text(&args.file).map_err(Failure::bad_input)?).map_err(|why| {
            Failure::bad_input(format!("{} cannot be applied: {why}", args.file.display()))
                .hint("save a new plan with --dry-run --save-plan FILE")
        })?;
    cluster
        .service(args.run.options()?, ui)
        .await?
        .may_apply(&saved)
        .await?;
    let mut words = saved.command.clone();
    if !args.inventory.is_empty() {
        words.retain(|word| !word.starts_with("--inventory="));
        words.extend(
            args.inventory
                .iter()
                .map(|path| format!("--inventory={}", path.display())),
        );
    }
    words.extend(args.dry_run.then(|| "--dry-run".into()));
    args.run.saved = Some(Arc::new(saved));
    Ok((words, args.run))
}
