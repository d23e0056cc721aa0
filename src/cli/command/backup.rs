//! `backup` and `backup verify`.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use serde::Serialize;

use crate::adapter::backup::{self, Verified};
use crate::cli::args::{ClusterArgs, EtcdArgs};
use crate::cli::render::ui::{Ui, wrap};
use crate::cli::session::interrupted;
use crate::model::BackupFile;
use crate::service::{Exit, Failure, Outcome};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct BackupArgs {
    #[command(subcommand)]
    command: Option<BackupCommand>,
    /// A backup asks no questions; accepted for scripts that always pass it
    #[arg(short, long, hide = true)]
    yes: bool,
    #[command(flatten)]
    etcd: EtcdArgs,
}

#[derive(Subcommand)]
enum BackupCommand {
    /// Check that a restore could use a backup. Needs no cluster
    Verify {
        /// A backup's folder, or a folder of backups
        dir: PathBuf,
    },
}

fn listing(files: &[BackupFile]) -> String {
    files
        .iter()
        .map(|file| {
            format!(
                "  {}, {} bytes\n    sha256 {}\n",
                file.name, file.bytes, file.sha256
            )
        })
        .collect()
}

fn verify(folder: &Path, ui: Ui) -> Outcome {
    #[derive(Serialize)]
    struct Report {
        backups: Vec<Verified>,
    }
    let unusable = |why: String| Failure::bad_input(format!("{}: {why}", folder.display()));
    let backups = backup::verify_all(folder).map_err(|error| unusable(error.to_string()))?;
    if backups.is_empty() {
        return Err(unusable("there is no backup in it".into())
            .hint("name a folder that holds snapshot_*.db"));
    }
    let report = Report { backups };
    ui.result(&report, || {
        let lines = |backup: &Verified| match &backup.problem {
            None => format!(
                "ok: {}\n{}",
                backup.folder.display(),
                listing(&backup.files)
            ),
            Some(problem) => format!(
                "DAMAGED: {}\n{}",
                backup.folder.display(),
                wrap("  ", problem)
            ),
        };
        report.backups.iter().map(lines).collect()
    });
    Ok(
        if report.backups.iter().all(|backup| backup.problem.is_none()) {
            Exit::Done
        } else {
            Exit::Stopped
        },
    )
}

pub async fn run(args: BackupArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    if let Some(BackupCommand::Verify { dir }) = &args.command {
        return verify(dir, ui);
    }
    let options = args.etcd.options();
    backup::check_writable(&options.backup_dir)
        .map_err(|why| Failure::bad_input(why).hint("choose another --backup-dir"))?;
    let record = cluster
        .service(options, ui)
        .await?
        .back_up(interrupted)
        .await?;
    ui.result(&record, || {
        format!("{}\n{}", record.folder, listing(&record.files))
    });
    Ok(Exit::Done)
}
