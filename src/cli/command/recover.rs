//! `recover` and `restore`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use serde_json::json;

use crate::cli::args::{ClusterArgs, RunArgs, read_trust};
use crate::cli::files::inventory_file;
use crate::cli::prompt;
use crate::cli::recovery::{self, carry_on};
use crate::cli::render::recovery_text;
use crate::cli::render::ui::Ui;
use crate::cli::session::Session;
use crate::model::{Finding, RecoveryRequest, Request, SshOptions, parse_span};
use crate::service::{Exit, Failure, Outcome, refusal};

#[derive(Args)]
struct CommonArgs {
    /// A master that is alive, as ssh knows it; may be repeated [default: the inventory's rows]
    #[arg(long, value_name = "NAME-OR-ADDRESS")]
    master: Vec<String>,
    /// A file with the masters' BMCs. May be repeated, or name a folder [default: a survivor's own data]
    #[arg(long, value_name = "FILE")]
    inventory: Vec<PathBuf>,
    /// The master to start from, where nothing shows whose data is newest
    #[arg(long, value_name = "NODE")]
    survivor: Option<String>,
    /// If this master's BMC cannot be used, state that you have checked that it is off. This is recorded; may be repeated
    #[arg(long, value_name = "NODE")]
    assume_off: Vec<String>,
    /// Do not verify the BMCs' certificates
    #[arg(long, conflicts_with = "bmc_ca")]
    bmc_insecure: bool,
    /// Trust this PEM file for the BMCs
    #[arg(long, value_name = "FILE")]
    bmc_ca: Option<PathBuf>,
    /// Print what is found and the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Close the open run where it stands, and release its holds
    #[arg(long, conflicts_with = "dry_run")]
    abandon: bool,
    #[command(flatten)]
    ssh: SshOptions,
    #[command(flatten)]
    run: RunArgs,
}

#[derive(Args)]
pub struct RecoverArgs {
    /// Do not first try to start stopped members and restart silent servers
    #[arg(long)]
    no_restart: bool,
    /// How long restarted servers get to bring quorum back
    #[arg(long, value_name = "DURATION", value_parser = parse_span, default_value = "15m", conflicts_with = "no_restart")]
    boot_timeout: Duration,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(Args)]
pub struct RestoreArgs {
    /// The backup's own folder
    #[arg(required_unless_present = "abandon")]
    dir: Option<PathBuf>,
    #[command(flatten)]
    common: CommonArgs,
}

pub async fn recover(args: RecoverArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let boot = (!args.no_restart).then_some(args.boot_timeout.as_secs());
    run(args.common, (boot, None), cluster, ui).await
}

pub async fn restore(args: RestoreArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    run(args.common, (None, args.dir.as_deref()), cluster, ui).await
}

/// So that it holds for a resume in another folder.
fn absolute(path: &Path) -> Result<PathBuf, Failure> {
    path.canonicalize()
        .map_err(|error| Failure::bad_input(format!("{}: {error}", path.display())))
}

async fn run(
    args: CommonArgs,
    (boot_seconds, backup): (Option<u64>, Option<&Path>),
    cluster: &ClusterArgs,
    ui: Ui,
) -> Outcome {
    let file = |path: &Option<PathBuf>| path.as_deref().map(absolute).transpose();
    let backup = backup.map(absolute).transpose()?;
    let request = RecoveryRequest {
        ssh: SshOptions {
            key: file(&args.ssh.key)?,
            config: file(&args.ssh.config)?,
            ..args.ssh
        },
        masters: args.master,
        inventory: args
            .inventory
            .iter()
            .map(|path| absolute(path))
            .collect::<Result<_, _>>()?,
        trust: read_trust(args.bmc_ca.as_deref(), args.bmc_insecure)?,
        survivor: args.survivor,
        assume_off: args.assume_off,
        boot_seconds,
    };
    let session = Session::open(cluster, args.run, ui).await?;
    match session.service.open_recovery()? {
        Some(open) if args.abandon => return recovery::abandon(&session, &open).await,
        Some(open) if open.plan.backup.as_ref().map(|own| &own.folder) == backup.as_ref() => {
            return carry_on(&session, &open, Some(request), args.dry_run).await;
        }
        Some(open) => {
            let hint =
                "go on with `replace-node resume`, or end it with `replace-node recover --abandon`";
            return Err(Failure::refused(format!(
                "run {} is open; nothing was changed",
                open.plan.run
            ))
            .hint(hint));
        }
        None if args.abandon => {
            return Err(Failure::refused(
                "no recovery of this cluster is open on this machine",
            ));
        }
        None => {}
    }
    let bmcs = Request {
        inventory: inventory_file::load_given(&request.inventory)?,
        trust: request.trust.clone(),
        ..Request::default()
    };
    if request.masters.is_empty() && bmcs.inventory.is_empty() {
        return Err(
            Failure::bad_input("with no API, nothing says where the masters are")
                .hint("name one that is alive with --master, or give --inventory"),
        );
    }
    ui.note("Looking at the masters over SSH, and at their BMCs.");
    let found = session
        .service
        .diagnose(request, &bmcs, backup.as_deref())
        .await?;
    let blocked = found.findings.iter().any(Finding::blocks);
    if blocked && !args.dry_run {
        ui.note(&recovery_text::masters(&found));
        return Err(refusal(found.findings));
    }
    if args.dry_run {
        let outcome = if blocked { Exit::Refused } else { Exit::Done };
        let report = json!({"outcome": outcome, "plan": found.plan, "masters": recovery_text::masters_json(&found), "findings": found.findings});
        ui.result(&report, || recovery_text::plan(&found));
        ui.note(if blocked {
            "Dry run: nothing was changed. A real run would be refused."
        } else {
            "Dry run: nothing was changed. A real run could start."
        });
        return Ok(outcome);
    }
    ui.note(&recovery_text::plan(&found));
    prompt::require_consent(ui, session.yes)?;
    if !session.yes {
        prompt::retype(ui, &found.plan.cluster.name)?;
    }
    recovery::drive(
        &session,
        session
            .service
            .drive_recovery(Some(found), &recovery::who())?,
    )
    .await
}
