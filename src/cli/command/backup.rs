//! `backup`, `backup list` and `backup verify`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, Subcommand};
use futures::FutureExt;
use serde::Serialize;
use serde_json::json;

use crate::adapter::backup::{self, Identities, Place, Verified};
use crate::adapter::process;
use crate::cli::args::{BackupPlaceArgs, ClusterArgs, EtcdArgs};
use crate::cli::files::text_file::read_unnamed;
use crate::cli::fleet::{self, FleetArgs, Found, Round};
use crate::cli::render::ui::{Ui, table, wrap};
use crate::cli::session::interrupted;
use crate::model::{BackupFile, BackupOrigin, BackupRecord, Version, span};
use crate::service::{Exit, Failure, Options, Outcome, Service};

/// Few at once, since they share this machine's link and disk.
const ROUND: Round = Round {
    headings: ["SIZE", "BACKUP"],
    up: "",
    at_once: 4,
    limit: Duration::from_secs(6 * 3600),
};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct BackupArgs {
    #[command(subcommand)]
    command: Option<BackupCommand>,

    /// Then delete all but the newest N verified backups of this cluster in the folder
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    keep: Option<u16>,
    #[command(flatten)]
    fleet: FleetArgs,
    #[command(flatten)]
    etcd: EtcdArgs,
    #[command(flatten)]
    backups: BackupPlaceArgs,
}

#[derive(Subcommand)]
enum BackupCommand {
    /// List backups with their cluster and age, newest first. Needs no cluster
    List {
        /// A folder of backups, or s3://BUCKET/FOLDER [default: ~/.local/state/replace-node]
        dir: Option<String>,
    },
    /// Check that a restore could use a backup. Needs no cluster
    Verify {
        /// A backup's folder, or a folder of backups, on a disk or as s3://BUCKET/FOLDER
        dir: String,
        /// The file with the private age key, to check the content of encrypted backups too
        #[arg(long, value_name = "FILE")]
        identity: Option<PathBuf>,
    },
}

pub fn identities(file: Option<&Path>) -> Result<Identities, Failure> {
    // The name is not quoted, in case it is the key itself.
    let read = |file| {
        read_unnamed(file)
            .map_err(|why| format!("its file {why}"))
            .and_then(|text| Identities::parse(&text))
    };
    let keys = file
        .map(read)
        .transpose()
        .map_err(|why| Failure::bad_input(format!("--identity: {why}")))?;
    Ok(keys.unwrap_or_default())
}

fn bytes(record: &BackupRecord) -> u64 {
    record
        .files
        .iter()
        .fold(0, |sum, file| sum.saturating_add(file.bytes))
}

fn size(record: &BackupRecord) -> String {
    format!("{} MB", bytes(record).div_ceil(1_000_000))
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
            "  cluster {} ({}), {} {}, {}\n",
            own.name,
            own.id,
            own.version.parse().unwrap_or(Version::NEWEST).product(),
            own.version,
            own.api_url
        ),
        None => "  its cluster is not recorded\n".into(),
    }
}

fn list(given: Option<String>, ui: Ui) -> Outcome {
    let default = || Ok(Place::Disk(EtcdArgs::default().options().backup_dir));
    let folder = given
        .as_deref()
        .map_or_else(default, Place::parse)
        .map_err(Failure::bad_input)?;
    let backups = match backup::list(&folder) {
        Err(error) if given.is_none() && error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
        listed => listed.map_err(|error| Failure::bad_input(format!("{folder}: {error}")))?,
    };
    let now = process::now();
    let entry = |listed: &backup::Listed| {
        let record = listed.known();
        json!({
            "folder": listed.folder.to_string(), "problem": listed.record.as_ref().err(),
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
            record.map_or_else(unknown, size),
            listed.folder.to_string(),
        ]
    };
    let header = ["TAKEN", "AGE", "CLUSTER", "VERSION", "SIZE", "FOLDER"];
    let report = json!({"backups": Vec::from_iter(backups.iter().map(entry))});
    ui.result(&report, || match backups[..] {
        [] => format!("There is no backup in {folder}."),
        _ => table(header, backups.iter().map(row)),
    });
    Ok(Exit::Done)
}

fn verify(folder: &Place, keys: &Identities, ui: Ui) -> Outcome {
    #[derive(Serialize)]
    struct Report {
        backups: Vec<Verified>,
    }
    let unusable = |why: String| Failure::bad_input(format!("{folder}: {why}"));
    let backups = backup::verify_all(folder, keys).map_err(|error| unusable(error.to_string()))?;
    if backups.is_empty() {
        return Err(unusable("there is no backup in it".into())
            .hint("name a folder that contains snapshot_*.db"));
    }
    let report = Report { backups };
    ui.result(&report, || {
        let lines = |backup: &Verified| match &backup.problem {
            None => format!(
                "ok: {}\n{}{}{}",
                backup.folder, if backup.unopened { "  It is encrypted, so only its checksums were compared. Add --identity FILE\n  to check its content and your key.\n" } else { "" },
                origin(&backup.cluster),
                listing(&backup.files)
            ),
            Some(problem) => format!(
                "DAMAGED: {}\n{}",
                backup.folder,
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

/// Deletes the older backups. The text says which, or why that has failed.
async fn rotate(service: &Service, newest: &BackupRecord, keep: Option<u16>) -> (Exit, String) {
    let Some(keep) = keep else {
        return (Exit::Done, String::new());
    };
    match service.rotate_backups(newest, keep.into()).await {
        Ok(deleted) => (
            Exit::Done,
            deleted
                .iter()
                .map(|folder| format!("Deleted {folder}\n"))
                .collect(),
        ),
        Err(error) => (
            Exit::Stopped,
            wrap(
                "error: ",
                &format!("the backup is saved, but older ones could not be deleted: {error}"),
            ),
        ),
    }
}

pub async fn run(args: BackupArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    match args.command {
        Some(BackupCommand::Verify { dir, identity }) => {
            return verify(
                &Place::parse(&dir).map_err(Failure::bad_input)?,
                &identities(identity.as_deref())?,
                ui,
            );
        }
        Some(BackupCommand::List { dir }) => return list(dir, ui),
        None => {}
    }
    let options = Options {
        terms: args.backups.terms()?,
        ..args.etcd.options()
    };
    if let contexts @ Some(_) = args.fleet.contexts(cluster).await? {
        let (options, stop) = (
            Options {
                folder_for_each_cluster: true,
                ..options
            },
            interrupted().shared(),
        );
        let ask = async |service: &Service| {
            let identity = tokio::select! {
                biased;
                () = stop.clone() => return Err(Failure::stopped("interrupted")),
                identity = service.identity() => identity?,
            };
            let record = service.back_up(|| stop.clone()).await?;
            let (exit, details) = rotate(service, &record, args.keep).await;
            Ok(Found {
                exit,
                details,
                ..Found::new(
                    identity,
                    json!(record),
                    [size(&record), record.folder.clone()],
                )
            })
        };
        return fleet::run(contexts, (cluster, &options, ui), ROUND, ask).await;
    }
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
    let (exit, text) = rotate(&service, &record, args.keep).await;
    ui.note_if_any(&text);
    Ok(exit)
}
