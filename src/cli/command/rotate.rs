//! `rotate-bmc-password`: a new password on each BMC, and then in its host's Secret.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use serde_json::json;

use crate::cli::args::{ClusterArgs, read_trust};
use crate::cli::files::text_file::read_text;
use crate::cli::prompt;
use crate::cli::render::ui::{self, Ui};
use crate::model::{HostName, Login, parse_span};
use crate::service::{
    Exit, Failure, Options, Outcome, RotationRequest, RotationRow, RotationStatus,
};

#[derive(Args)]
pub struct RotateArgs {
    /// The hosts, or their nodes [default: all that have a BMC]
    #[arg(value_name = "HOST")]
    hosts: Vec<HostName>,
    /// Read the new password from this file, instead of generating one for each BMC
    #[arg(long, value_name = "FILE")]
    new_password_file: Option<PathBuf>,
    /// The BMC has this password already: prove that, and change only the Secret
    #[arg(long, requires = "new_password_file")]
    secret_only: bool,
    /// The user that the password is for [default: the one in each host's Secret]
    #[arg(long, value_name = "NAME", requires = "secret_only")]
    bmc_username: Option<String>,
    /// Do not verify the BMC's certificate [default: as the host says]
    #[arg(long, conflicts_with = "bmc_ca")]
    bmc_insecure: bool,
    /// Trust this PEM file: an authority, or the BMC's own certificate
    #[arg(long, value_name = "FILE")]
    bmc_ca: Option<PathBuf>,
    /// Check everything, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Ask no questions
    #[arg(short, long)]
    yes: bool,
    /// Wait this long for Metal3 to detach a host, and again to accept its login
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_span)]
    timeout: Duration,
}

fn text(rows: &[RotationRow]) -> String {
    if rows.is_empty() {
        return "No host has a BMC. On OpenShift, `replace-node onboard` gives them one.".into();
    }
    let cells = |row: &RotationRow| {
        let hosts = row.hosts.join(",");
        [hosts, row.status.to_string(), row.detail.clone()]
    };
    let troubled = rows.iter().filter(|row| !row.findings.is_empty());
    let findings: String = troubled
        .map(|row| format!("\n{}\n{}", row.hosts.join(","), ui::findings(&row.findings)))
        .collect();
    ui::table(["HOST", "RESULT", "DETAIL"], rows.iter().map(cells)) + &findings
}

pub async fn run(args: RotateArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    // As Metal3 trims them.
    let read = |path| {
        Login::new(
            args.bmc_username.as_deref().unwrap_or("any"),
            &read_text(path)?,
        )
    };
    let login = args
        .new_password_file
        .as_deref()
        .map(read)
        .transpose()
        .map_err(Failure::bad_input)?;
    let request = RotationRequest {
        username: login
            .as_ref()
            .filter(|_| args.bmc_username.is_some())
            .map(|login| login.username.clone()),
        password: login.map(|login| login.password),
        hosts: args.hosts,
        secret_only: args.secret_only,
        trust: read_trust(args.bmc_ca.as_deref(), args.bmc_insecure)?,
    };
    prompt::require_consent(ui, args.yes || args.dry_run)?;
    let service = cluster.service(Options::default(), ui).await?;
    let mut rotation = service.plan_rotation(&request).await?;
    let any = |rows: &[RotationRow], status| rows.iter().any(|row| row.status == status);
    if any(&rotation.rows, RotationStatus::Planned) && !args.dry_run {
        if !args.yes {
            ui.note(&format!(
                "{}\nCluster {} at {}",
                text(&rotation.rows),
                rotation.cluster_name,
                service.cluster.server()
            ));
            ui.note("Anything else that uses these accounts will need the new password.");
            if !prompt::yes("Change each planned password?")? {
                return Err(Failure::refused("nothing was changed"));
            }
        }
        service.rotate(&mut rotation, args.timeout).await?;
    } else if !args.dry_run && any(&rotation.rows, RotationStatus::Unchanged) {
        service.tidy().await;
    }
    let rows = &rotation.rows;
    let exit = match [
        RotationStatus::Failed,
        RotationStatus::Refused,
        RotationStatus::Changed,
    ]
    .map(|status| any(rows, status))
    {
        [false, false, _] => Exit::Done,
        [false, true, false] => Exit::Refused,
        _ => Exit::Stopped,
    };
    ui.result(
        &json!({"outcome": exit, "dryRun": args.dry_run, "accounts": rows}),
        || text(rows),
    );
    Ok(exit)
}
