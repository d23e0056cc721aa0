//! `backup`, `backup list` and `backup verify`.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use serde::Serialize;
use serde_json::json;

use crate::adapter::backup::{self, Verified};
use crate::adapter::process;
use crate::cli::args::{ClusterArgs, EtcdArgs};
use crate::cli::render::ui::{Ui, table, wrap};
use crate::cli::session::interrupted;
use crate::model::{BackupFile, BackupOrigin, BackupRecord, span};
use crate::service::{Exit, Failure, Outcome};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct BackupArgs {
    #[command(subcommand)]
    command: Option<BackupCommand>,

    /// Then delete all but the newest N verified backups of this cluster in the folder
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    keep: Option<u16>,
    #[command(flatten)]
    etcd: EtcdArgs,
}

#[derive(Subcommand)]
enum BackupCommand {
    /// List backups with their cluster and age, newest first. Needs no cluster
    List {
        /// A folder of backups [default: ~/.local/state/replace-node]
        dir: Option<PathBuf>,
    },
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

fn origin(cluster: &Option<BackupOrigin>) -> String {
    match cluster {
        Some(own) => format!(
            "  cluster {} ({}), OpenShift {}, {}\n",
            own.name, own.id, own.version, own.api_url
        ),
        None => "  its cluster is not recorded\n".into(),
    }
}

fn list(given: Option<PathBuf>, ui: Ui) -> Outcome {
    let folder = given
        .clone()
        .unwrap_or_else(|| EtcdArgs::default().options().backup_dir);
    let backups = match backup::list(&folder) {
        Err(error) if given.is_none() && error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
        listed => {
            listed.map_err(|error| Failure::bad_input(format!("{}: {error}", folder.display())))?
        }
    };
    let now = process::now();
    let bytes = |record: &BackupRecord| {
        record
            .files
            .iter()
            .fold(0, |sum: u64, file| sum.saturating_add(file.bytes))
    };
    let entry = |listed: &backup::Listed| {
        let record = listed.known();
        json!({
            "folder": listed.folder.display().to_string(), "problem": listed.record.as_ref().err(),
            "taken": record.map(|record| record.taken), "bytes": record.map(bytes),
            "cluster": record.map(|record| &record.cluster),
        })
    };
    let row = |listed: &backup::Listed| {
        let (record, unknown) = (listed.known(), || "-".to_string());
        let cluster = listed.origin();
        [
            record.map_or_else(unknown, |record| record.taken.to_string()),
            record.map_or_else(unknown, |record| span(now.since(record.taken))),
            cluster.map_or_else(unknown, |own| own.name.clone()),
            cluster.map_or_else(unknown, |own| own.version.clone()),
            record.map_or_else(unknown, |record| {
                format!("{} MB", bytes(record).div_ceil(1_000_000))
            }),
            listed.folder.display().to_string(),
        ]
    };
    let header = ["TAKEN", "AGE", "CLUSTER", "VERSION", "SIZE", "FOLDER"];
    let report = json!({"backups": Vec::from_iter(backups.iter().map(entry))});
    ui.result(&report, || match backups[..] {
        [] => format!("There is no backup in {}.", folder.display()),
        _ => table(header, backups.iter().map(row)),
    });
    Ok(Exit::Done)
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
                "ok: {}\n{}{}",
                backup.folder.display(),
                origin(&backup.cluster),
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
    match args.command {
        Some(BackupCommand::Verify { dir }) => return verify(&dir, ui),
        Some(BackupCommand::List { dir }) => return list(dir, ui),
        None => {}
    }
    let options = args.etcd.options();
    backup::check_writable(&options.backup_dir)
        .map_err(|why| Failure::bad_input(why).hint("choose another --backup-dir"))?;
    let service = cluster.service(options, ui).await?;
    let record = service.back_up(interrupted).await?;
    ui.result(&record, || {
        format!(
            "{}\n{}{}",
            record.folder,
            origin(&record.cluster),
            listing(&record.files)
        )
    });
    let Some(keep) = args.keep else {
        return Ok(Exit::Done);
    };
    match service.rotate_backups(&record, keep.into()).await {
        Ok(deleted) => deleted
            .iter()
            .for_each(|folder| ui.note(&format!("Deleted {folder}"))),
        Err(error) => {
            ui.note(&wrap(
                "error: ",
                &format!("the backup is saved, but older ones could not be deleted: {error}"),
            ));
            return Ok(Exit::Stopped);
        }
    }
    Ok(Exit::Done)
}
