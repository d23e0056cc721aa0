//! `backup` and `backup verify`.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use serde::Serialize;

use crate::adapter::backup::{self, Verified};
use crate::adapter::node_shell::NodeShell;
use crate::adapter::{access, process};
use crate::cli::connect::ClusterArgs;
use crate::cli::failure::{Exit, Failure, Outcome};
use crate::cli::launch::refusal;
use crate::cli::request_args::EtcdArgs;
use crate::cli::session::interrupted;
use crate::cli::ui::{Ui, wrap};
use crate::engine::intake::Intake;
use crate::engine::permissions::backup_needs;
use crate::model::finding::{Code, Finding};
use crate::model::names::RunId;
use crate::model::note::BackupFile;
use crate::model::objects::named;
use crate::step::helper_pod;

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
    let folder = args.etcd.backup_dir();
    backup::check_writable(&folder)
        .map_err(|why| Failure::bad_input(why).hint("choose another --backup-dir"))?;
    let (cluster, profile) = cluster.connect().await?;
    let (intake, needs) = (
        Intake::new(&cluster, args.etcd.etcd_direct),
        backup_needs(profile.identity.version),
    );
    let (facts, missing) = tokio::join!(intake.outline(), access::check(&cluster, &needs));
    let source = || {
        missing.map_or(Ok(()), Err)?;
        let on = helper_pod(
            facts.etcd.present("etcd")?,
            facts.nodes.all()?,
            facts.etcd_pods.all()?,
            None,
        );
        let node = on
            .as_ref()
            .and_then(|on| named(facts.nodes.all().ok()?, on.node.as_str()));
        let none = || {
            Finding::blocker(
                Code::BackupImpossible,
                "No node has a healthy member and an etcd pod.",
                "Run `replace-node status`.",
            )
        };
        on.zip(node).ok_or_else(none)
    };
    let (on, node) = source().map_err(|finding| refusal(vec![finding]))?;
    ui.note(&format!("Backing up from {}", on.node));

    let failed = |why: String| Failure::stopped(format!("no backup was saved: {why}"));
    let (run, signal) = (
        RunId::trusted(format!("backup-{}", process::token())),
        interrupted(),
    );
    let shell = NodeShell::open(&cluster, &on, &run, false)
        .await
        .map_err(failed)?;
    let taken = tokio::select! {
        taken = backup::take(intake.etcd(), &shell, node, &folder, facts.now) => taken.map_err(|error| error.to_string()),
        () = signal => Err("interrupted".into()),
    };
    shell.close().await;
    let record = taken.map_err(failed)?;
    ui.result(&record, || {
        format!("{}\n{}", record.folder, listing(&record.files))
    });
    Ok(Exit::Done)
}
