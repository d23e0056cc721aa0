//! The command line: arguments, prompts and rendering. Only this module prints.

mod args;
mod command;
mod files;
mod fleet;
mod guided;
mod help;
mod help_pages;
mod launch;
mod prompt;
mod recovery;
mod render;
mod resumption;
mod session;
#[cfg(test)]
mod tests;

#[cfg(test)]
pub use self::render::journal_text::Commands;

use std::path::PathBuf;
use std::process::ExitCode;

use self::command::{recover, rotate};
use args::{ClusterArgs, argv};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use command::{
    add, agent, apply, backup, check, discover, dismiss, explain, maintain, manifests, onboard,
    recycle, reference, remove, replace, resume, runs, spare, status, support_bundle, take_out,
};
use render::invocation;
use render::ui::{Format, Ui, wrap};

use crate::adapter::log::{self, Stderr};
use crate::adapter::webhook;
use crate::cli::args::{EtcdArgs, RunArgs};
use crate::service::{Exit, Failure, Outcome};

#[derive(Parser)]
#[command(name = "replace-node", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Format of the result: text, json or yaml
    #[arg(
        short,
        long,
        global = true,
        value_enum,
        default_value_t,
        value_name = "FORMAT",
        hide_possible_values = true
    )]
    output: Format,
    /// Also print each call to the API server, etcd and BMCs, with its time
    #[arg(short, long, global = true)]
    verbose: bool,
    /// Add those calls and the progress to this file, as JSON lines. It contains no secret
    #[arg(long, global = true, value_name = "FILE")]
    log_file: Option<PathBuf>,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Replace a node; `replace-node NODE` is short for this
    Replace(Box<replace::ReplaceArgs>),
    /// Show the nodes, etcd, any open run, and the work that is left to do
    Status(status::StatusArgs),
    /// Say whether each node could be replaced right now; changes nothing
    Check(check::CheckArgs),
    /// Carry out a plan that --save-plan wrote, or show what has changed since
    Apply(apply::ApplyArgs),
    /// Continue a run that was stopped or interrupted, from any machine
    Resume(Box<resume::ResumeArgs>),
    /// Cancel a run. After the point of no return, this only pauses it
    Abort(resume::AbortArgs),
    /// Save an etcd backup that OpenShift can restore from, or list or verify backups
    Backup(backup::BackupArgs),
    /// Bring the cluster back over SSH when most masters are down
    Recover(Box<recover::RecoverArgs>),
    /// Rewind the cluster to a backup, over SSH
    Restore(Box<recover::RestoreArgs>),
    /// Remove a node until its server is repaired; `replace-node NODE` brings it back
    TakeOut(Box<take_out::TakeOutArgs>),
    /// Shut a server down for work that needs no reinstall, or with --done bring it back
    Maintain(Box<maintain::MaintainArgs>),
    /// Give a healthy node a new etcd member, with no reinstall
    RepairEtcd(replace::RepairArgs),
    /// Purge the Ceph OSDs that a replacement has left, and let Rook make new ones
    RebuildStorage(replace::RebuildArgs),
    /// Make a server ready to replace a node, or list or free such spares
    Spare(spare::SpareArgs),
    /// Add workers, from an inventory or from available hosts
    Add(Box<add::AddArgs>),
    /// Remove these workers for good, and shrink their pool
    Remove(Box<remove::RemoveArgs>),
    /// Drain, power off, erase and reinstall each selected node, one at a time
    Recycle(Box<recycle::RecycleArgs>),
    /// List the runs, open and finished
    Runs(runs::RunsArgs),
    /// Print a run's record, as Markdown or with -o json
    Audit(runs::AuditArgs),
    /// Take work off the list of what is left to do
    Dismiss(dismiss::DismissArgs),
    /// Say what a finding means and what to do about it. Needs no cluster
    Explain(explain::ExplainArgs),
    /// Save a run, its log and the objects involved in one archive, with no secret
    SupportBundle(support_bundle::BundleArgs),
    /// Prove which BMC belongs to each node, and store it in the cluster
    Onboard(onboard::OnboardArgs),
    /// Change the password on each host's BMC, prove it, and put it in the host's Secret
    RotateBmcPassword(rotate::RotateArgs),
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

impl Command {
    /// For a command that makes a plan.
    fn run_args(&mut self) -> Option<&mut RunArgs> {
        Some(match self {
            Self::Replace(args) => &mut args.run,
            Self::RepairEtcd(args) => &mut args.run,
            Self::RebuildStorage(args) => &mut args.run,
            Self::TakeOut(args) => &mut args.run,
            Self::Maintain(args) => &mut args.run,
            Self::Add(args) => &mut args.run,
            Self::Remove(args) => &mut args.run,
            Self::Recycle(args) => &mut args.run,
            _ => return None,
        })
    }
}

/// Gives the command of a saved plan again.
async fn apply(args: apply::ApplyArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let (words, mut run) = apply::prepare(args, cluster, ui).await?;
    let unfit = || {
        Failure::bad_input(format!(
            "the plan's command cannot be given again: replace-node {}",
            words.join(" ")
        ))
    };
    // These two act without a plan.
    if words
        .iter()
        .any(|word| word == "--forget" || word == "--done")
    {
        return Err(unfit());
    }
    let parsed = Cli::try_parse_from(
        std::iter::once("replace-node").chain(words.iter().map(String::as_str)),
    );
    let mut command = parsed.map_err(|_| unfit())?.command;
    let saved = command.run_args().ok_or_else(unfit)?;
    run.saved_terms = saved.terms.terms()?;
    *saved = run;
    Box::pin(dispatch(command, cluster, ui)).await
}

async fn carry_out(cli: Cli, ui: Ui) -> Outcome {
    if ui.format == Format::Prometheus
        && !matches!(cli.command, Command::Status(_) | Command::Check(_))
    {
        return Err(Failure::bad_input(
            "only `status` and `check` take -o prometheus",
        ));
    }
    invocation::lead_to(cli.cluster.given());
    let stderr = match (&cli.command, cli.verbose) {
        (Command::Agent(_), verbose) => Stderr::Json { verbose },
        (_, true) => Stderr::Calls,
        (_, false) => Stderr::Nothing,
    };
    log::start(stderr, cli.log_file.as_deref())
        .map_err(|error| Failure::bad_input(format!("--log-file cannot be written: {error}")))?;
    match dispatch(cli.command, &cli.cluster, ui).await {
        Err(failure) if failure.unanswered => {
            let service = cli
                .cluster
                .service(EtcdArgs::default().options(), ui)
                .await?;
            Err(service.explain_outage(failure).await)
        }
        outcome => outcome,
    }
}

fn command() -> clap::Command {
    help::arranged(
        invocation::rename(Cli::command()),
        std::env::args_os().any(|word| word == "-h"),
    )
}

async fn dispatch(command: Command, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    // Later, a mistyped proxy would pass for a dead BMC.
    crate::adapter::proxy::for_bmcs().map_err(Failure::bad_input)?;
    match command {
        Command::Replace(args) => Box::pin(replace::replace(*args, cluster, ui)).await,
        Command::Status(args) => Box::pin(status::run(args, cluster, ui)).await,
        Command::Check(args) => Box::pin(check::run(args, cluster, ui)).await,
        Command::Resume(args) => Box::pin(resume::resume(*args, cluster, ui)).await,
        Command::Abort(args) => Box::pin(resume::abort(args, cluster, ui)).await,
        Command::Backup(args) => Box::pin(backup::run(args, cluster, ui)).await,
        Command::Recover(args) => Box::pin(recover::recover(*args, cluster, ui)).await,
        Command::Restore(args) => Box::pin(recover::restore(*args, cluster, ui)).await,
        Command::RepairEtcd(args) => Box::pin(replace::repair(args, cluster, ui)).await,
        Command::RebuildStorage(args) => Box::pin(replace::rebuild(args, cluster, ui)).await,
        Command::TakeOut(args) => Box::pin(take_out::run(*args, cluster, ui)).await,
        Command::Maintain(args) => Box::pin(maintain::run(*args, cluster, ui)).await,
        Command::Apply(args) => Box::pin(apply(args, cluster, ui)).await,
        Command::SupportBundle(args) => Box::pin(support_bundle::run(args, cluster, ui)).await,
        Command::Spare(args) => Box::pin(spare::run(args, cluster, ui)).await,
        Command::Add(args) => Box::pin(add::run(*args, cluster, ui)).await,
        Command::Remove(args) => Box::pin(remove::run(*args, cluster, ui)).await,
        Command::Recycle(args) => Box::pin(recycle::run(*args, cluster, ui)).await,
        Command::Runs(args) => Box::pin(runs::list(args, cluster, ui)).await,
        Command::Dismiss(args) => Box::pin(dismiss::run(args, cluster, ui)).await,
        Command::Explain(args) => explain::run(args, ui),
        Command::Audit(args) => Box::pin(runs::audit(args, cluster, ui)).await,
        Command::Onboard(args) => Box::pin(onboard::run(args, cluster, ui)).await,
        Command::RotateBmcPassword(args) => Box::pin(rotate::run(args, cluster, ui)).await,
        Command::Discover(args) => Box::pin(discover::run(args, ui)).await,
        Command::Manifests(args) => manifests::run(args, ui),
        Command::Completion(args) => reference::completion(args, self::command(), ui),
        Command::Reference(args) => reference::run(args, self::command(), ui),
        Command::Agent(args) => Box::pin(agent::run(args, cluster)).await,
    }
}

/// Runs the command that the process's arguments name.
pub fn run() -> ExitCode {
    // The main thread's stack depends on `ulimit -s`. Pages that are not used cost no memory.
    let thread = std::thread::Builder::new().stack_size(64 << 20);
    match thread.spawn(run_command) {
        Ok(thread) => thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(error) => {
            eprintln!("error: cannot start: {error}");
            ExitCode::from(Exit::Stopped as u8)
        }
    }
}

fn run_command() -> ExitCode {
    let command = command();
    let given = Vec::from_iter(std::env::args_os());
    let slip = argv::misspelt_command(&command, &given);
    let matches = command
        .clone()
        .try_get_matches_from(argv::expand(&command, given));
    let matches = match (matches, &slip) {
        (Ok(matches), _) => matches,
        (Err(_), Some(slip)) => {
            Ui::default().failure(&Failure::bad_input(slip));
            return ExitCode::from(Exit::BadInput as u8);
        }
        (Err(error), None) => error.exit(),
    };
    let mut cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    if let Some(run) = cli.command.run_args() {
        run.command = argv::what_to_do(&command, &matches);
    }
    let ui = Ui {
        format: cli.output,
        ..Ui::default()
    };
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let outcome = match builder.worker_threads(2).enable_all().build() {
        Ok(runtime) => {
            let outcome = runtime.block_on(Box::pin(carry_out(cli, ui)));
            runtime.block_on(crate::adapter::bmc::log_out());
            if let Err(why) = runtime.block_on(webhook::flush()) {
                ui.note(&wrap(
                    "warning: ",
                    &format!("a notification was not delivered: {why}"),
                ));
            }
            // A name look-up that hangs must not hold up the exit.
            runtime.shutdown_background();
            outcome
        }
        Err(error) => Err(Failure::stopped(format!("cannot start: {error}"))),
    };
    let exit = outcome.unwrap_or_else(|mut failure| {
        match slip {
            Some(slip) if failure.is_unknown_name => failure = Failure::bad_input(slip),
            Some(slip) if failure.findings.is_empty() && failure.exit != Exit::Stopped => {
                failure.hints.push(slip)
            }
            _ => {}
        }
        ui.failure(&failure);
        failure.exit
    });
    ExitCode::from(match exit {
        Exit::Done if ui.result_lost() => Exit::Stopped,
        exit => exit,
    } as u8)
}
