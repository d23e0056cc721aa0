//! The flags that say how a run is driven.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use etcetera::BaseStrategy;

use super::terms::TermsArgs;
use crate::model::{Hooks, Terms, parse_span};
use crate::service::{Failure, Options, SavedPlan};

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "etcd")]
pub struct EtcdArgs {
    /// Where backups go, each in a folder of its own [default: ~/.local/state/replace-node/CLUSTER]
    #[arg(long, value_name = "DIR")]
    backup_dir: Option<PathBuf>,
    /// Connect to the etcd members directly, instead of going through the API server
    #[arg(long)]
    pub etcd_direct: bool,
}

impl EtcdArgs {
    pub fn options(&self) -> Options {
        Options {
            backup_dir: self.backup_dir(),
            folder_for_each_cluster: self.backup_dir.is_none(),
            etcd_direct: self.etcd_direct,
            ..Options::default()
        }
    }
    fn backup_dir(&self) -> PathBuf {
        let state = etcetera::choose_base_strategy()
            .ok()
            .and_then(|folders| folders.state_dir());
        let default = state.map_or("replace-node-backups".into(), |state| {
            state.join("replace-node")
        });
        self.backup_dir.clone().unwrap_or(default)
    }
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Running")]
pub struct DriveArgs {
    /// Ask no questions
    #[arg(short, long)]
    pub yes: bool,
    /// Stop if a step takes longer; the run can be resumed [default: 5m to 24h by step, outages not counted]
    #[arg(long, value_name = "DURATION", value_parser = parse_span)]
    pub timeout: Option<Duration>,
    /// How long a run's holder must be silent before another may take over
    #[arg(long, value_name = "DURATION", value_parser = parse_span, default_value = "30s")]
    pub lease_duration: Duration,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Running")]
pub struct RunArgs {
    #[command(flatten)]
    pub drive: DriveArgs,
    /// A program to call before the run, and before each node
    #[arg(long, value_name = "PROGRAM")]
    before_hook: Option<String>,
    /// A program to call after each node, and after the run
    #[arg(long, value_name = "PROGRAM")]
    after_hook: Option<String>,
    #[command(flatten)]
    pub etcd: EtcdArgs,
    #[command(flatten)]
    pub terms: TermsArgs,
    /// Those of the plan that `apply` was given.
    #[arg(skip)]
    pub saved_terms: Terms,
    /// The arguments that say what to do, for `--save-plan`.
    #[arg(skip)]
    pub command: Vec<String>,
    /// The plan that `apply` was given.
    #[arg(skip)]
    pub saved: Option<Arc<SavedPlan>>,
}

impl RunArgs {
    pub fn without_hooks(drive: DriveArgs, etcd: EtcdArgs) -> Self {
        Self {
            drive,
            etcd,
            ..Self::default()
        }
    }

    pub fn options(&self) -> Result<Options, Failure> {
        let hooks = Hooks {
            before: self.before_hook.clone(),
            after: self.after_hook.clone(),
        };
        Ok(Options {
            timeout: self.drive.timeout,
            hooks,
            terms: self.saved_terms.with(&self.terms.terms()?),
            ..self.etcd.options()
        })
    }
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Dry run")]
pub struct DryRunArgs {
    /// Print the plan, and change nothing. It prints the manifests too
    #[arg(long)]
    pub dry_run: bool,
    /// Also save the manifests there, with a kustomization. A real run through a hub writes its patches for Git there
    #[arg(long, value_name = "DIR")]
    pub output_dir: Option<PathBuf>,
    /// Also save the plan in this new file, for `replace-node apply`. It contains no secret
    #[arg(long, value_name = "FILE", requires = "dry_run")]
    pub save_plan: Option<PathBuf>,
    /// Also write one HTML page for a change board, in this new file
    #[arg(long, value_name = "FILE", requires = "dry_run")]
    pub report: Option<PathBuf>,
    /// Put the Secrets' values in the manifests
    #[arg(long, requires = "dry_run")]
    pub show_secrets: bool,
}
