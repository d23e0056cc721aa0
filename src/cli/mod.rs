//! The command line: arguments, prompts and rendering. Only this module prints.

mod bmc_args;
mod connect;
mod discover;
mod failure;
mod inventory_file;
mod manifests;
mod onboard;
mod onboard_plan;
mod onboard_report;
mod onboard_write;
mod prompt;
mod save;
mod text_file;
mod ui;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use failure::Outcome;
use ui::{Format, Ui};

#[derive(Parser)]
#[command(name = "replace-node", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Format of the result on stdout
    #[arg(short, long, global = true, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    cluster: connect::ClusterArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Give unmanaged hosts their BMC, after proving that each is the right one
    Onboard(onboard::OnboardArgs),
    /// Show what one BMC says about its servers
    Discover(discover::DiscoverArgs),
    /// Print Secrets and BareMetalHosts from an inventory, with no cluster and no network
    Manifests(manifests::ManifestsArgs),
}

async fn dispatch(command: Command, cluster: &connect::ClusterArgs, ui: Ui) -> Outcome {
    match command {
        Command::Onboard(args) => onboard::run(args, cluster, ui).await,
        Command::Discover(args) => discover::run(args, ui).await,
        Command::Manifests(args) => manifests::run(args, ui),
    }
}

/// Runs the command that the process's arguments name.
pub async fn run() -> ExitCode {
    let cli = Cli::parse();
    let ui = Ui { format: cli.output };
    let exit = dispatch(cli.command, &cli.cluster, ui)
        .await
        .unwrap_or_else(|failure| {
            ui.failure(&failure);
            failure.exit
        });
    ExitCode::from(exit as u8)
}
