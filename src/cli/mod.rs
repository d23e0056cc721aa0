//! The command line: arguments, prompts and rendering. Only this module prints.

mod bmc_args;
mod failure;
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
}

#[derive(Subcommand)]
enum Command {}

async fn dispatch(command: Command, _ui: Ui) -> Outcome {
    match command {}
}

/// Runs the command that the process's arguments name.
pub async fn run() -> ExitCode {
    let cli = Cli::parse();
    let ui = Ui { format: cli.output };
    let exit = dispatch(cli.command, ui).await.unwrap_or_else(|failure| {
        ui.failure(&failure);
        failure.exit
    });
    ExitCode::from(exit as u8)
}
