//! The command line: arguments, prompts and rendering. Only this module prints.

mod args;
mod command;
mod files;
mod guided;
mod launch;
mod prompt;
mod render;
mod session;

use std::process::ExitCode;

use args::{ClusterArgs, argv};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use command::{
    add, agent, backup, check, discover, manifests, onboard, recycle, reference, remove, replace,
    resume, runs, status,
};
use render::invocation;
use render::ui::{Format, Ui};

use crate::service::{Exit, Failure, Outcome};

const EXIT_STATUS: &str = "Exit status: 0 done; 1 stopped or failed; 2 bad arguments or input; \
                           3 refused, nothing changed.";

#[derive(Parser)]
#[command(name = "replace-node", version, about, after_help = EXIT_STATUS)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Format of the result on stdout
    #[arg(short, long, global = true, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Replace a node; `replace-node NODE` is short for this
    Replace(Box<replace::ReplaceArgs>),
    /// Show the nodes with their hosts, Machines and etcd members, and any open run
    Status(status::StatusArgs),
    /// Say whether each node could be replaced right now; changes nothing
    Check(check::CheckArgs),
    /// Continue a run that was stopped or interrupted, from any machine
    Resume(Box<resume::ResumeArgs>),
    /// Release a run's holds, and say how the cluster stands
    Abort(resume::AbortArgs),
    /// Save an etcd backup that OpenShift can restore from, or verify one
    Backup(backup::BackupArgs),
    /// Give a sound node a new etcd member, with no reinstall
    RepairEtcd(replace::RepairArgs),
    /// Add workers, from an inventory or from available hosts
    Add(Box<add::AddArgs>),
    /// Take exactly these workers out, and shrink their pool
    Remove(Box<remove::RemoveArgs>),
    /// Replace or drain the selected nodes in turn, oldest first
    Recycle(Box<recycle::RecycleArgs>),
    /// List the runs, open and finished
    Runs,
    /// Print a run's record, as Markdown or with -o json
    Audit(runs::AuditArgs),
    /// Give unmanaged hosts their BMC, after proving that each is the right one
    Onboard(onboard::OnboardArgs),
    /// Show what one BMC says about its servers
    Discover(discover::DiscoverArgs),
    /// Print Secrets and BareMetalHosts from an inventory, with no cluster and no network
    Manifests(manifests::ManifestsArgs),
    /// Run in the cluster, and replace the nodes that NodeReplacement resources ask for
    Agent(agent::AgentArgs),
    /// Print a completion script for a shell
    Completion(reference::CompletionArgs),
    #[command(hide = true)]
    Reference(reference::ReferenceArgs),
}

fn command() -> clap::Command {
    invocation::rename(Cli::command())
}

async fn dispatch(command: Command, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    // Later, a mistyped proxy would pass for a dead BMC.
    crate::adapter::proxy::for_bmcs().map_err(Failure::bad_input)?;
    match command {
        Command::Replace(args) => replace::replace(*args, cluster, ui).await,
        Command::Status(args) => status::run(args, cluster, ui).await,
        Command::Check(args) => check::run(args, cluster, ui).await,
        Command::Resume(args) => resume::resume(*args, cluster, ui).await,
        Command::Abort(args) => resume::abort(args, cluster, ui).await,
        Command::Backup(args) => backup::run(args, cluster, ui).await,
        Command::RepairEtcd(args) => replace::repair(args, cluster, ui).await,
        Command::Add(args) => add::run(*args, cluster, ui).await,
        Command::Remove(args) => remove::run(*args, cluster, ui).await,
        Command::Recycle(args) => recycle::run(*args, cluster, ui).await,
        Command::Runs => runs::list(cluster, ui).await,
        Command::Audit(args) => runs::audit(args, cluster, ui).await,
        Command::Onboard(args) => onboard::run(args, cluster, ui).await,
        Command::Discover(args) => discover::run(args, ui).await,
        Command::Manifests(args) => manifests::run(args, ui),
        Command::Completion(args) => reference::completion(args, self::command(), ui),
        Command::Reference(args) => reference::run(args, self::command(), ui),
        Command::Agent(args) => agent::run(args, cluster).await,
    }
}

/// Runs the command that the process's arguments name.
pub fn run() -> ExitCode {
    let command = command();
    let args = argv::expand(&command, std::env::args_os().collect());
    let cli = Cli::from_arg_matches(&command.get_matches_from(args));
    let cli = cli.unwrap_or_else(|error| error.exit());
    let ui = Ui { format: cli.output };
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let outcome = match builder.worker_threads(2).enable_all().build() {
        Ok(runtime) => {
            let outcome = runtime.block_on(Box::pin(dispatch(cli.command, &cli.cluster, ui)));
            // A name look-up that hangs must not hold up the exit.
            runtime.shutdown_background();
            outcome
        }
        Err(error) => Err(Failure::stopped(format!("cannot start: {error}"))),
    };
    let exit = outcome.unwrap_or_else(|failure| {
        ui.failure(&failure);
        failure.exit
    });
    ExitCode::from(match exit {
        Exit::Done if ui.result_lost() => Exit::Stopped,
        exit => exit,
    } as u8)
}
