//! `agent`: the in-cluster controller.

use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use tokio::net::TcpListener;

use crate::adapter::webhook;
use crate::agent::{self, Settings};
use crate::cli::args::{BackupPlaceArgs, ClusterArgs};
use crate::cli::session::interrupted;
use crate::model::{NodeName, checked_name, parse_span};
use crate::service::{Exit, Failure, Options, Outcome, Policy, Service};

#[derive(Args)]
pub struct AgentArgs {
    /// The node that this replica runs on, which it never replaces
    #[arg(
        long,
        value_name = "NAME",
        env = "NODE_NAME",
        required_unless_present = "print_crds"
    )]
    node_name: Option<NodeName>,
    /// The namespace of its NodeReplacements and its Lease
    #[arg(long, value_name = "NAME", env = "POD_NAMESPACE", default_value = "replace-node", value_parser = checked_name)]
    namespace: String,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Which plans start without approval
    #[arg(long, value_enum, default_value_t, value_name = "POLICY")]
    auto_approve: Policy,
    /// Where backups go, each in a folder of its own
    #[arg(long, value_name = "DIR", default_value = "/backups")]
    backup_dir: PathBuf,
    /// The claim behind that folder, which is checked not to be a node's own disk
    #[arg(long, value_name = "NAME", value_parser = checked_name)]
    backup_claim: Option<String>,
    /// How many backups of finished runs to keep
    #[arg(long, value_name = "COUNT", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    keep_backups: u16,
    /// How often to check that every node could be replaced
    #[arg(long, value_name = "DURATION", value_parser = parse_span, default_value = "6h")]
    check_interval: Duration,
    /// Make no such check, and so log in to no BMC unasked
    #[arg(long, conflicts_with = "check_interval")]
    no_check: bool,
    /// Stop a run if a step takes longer; it can be resumed [default: 5m to 24h by step, outages not counted]
    #[arg(long, value_name = "DURATION", value_parser = parse_span)]
    timeout: Option<Duration>,
    /// How long the leader, or a run's holder, must be silent before another takes over
    #[arg(long, value_name = "DURATION", value_parser = parse_span, default_value = "30s")]
    lease_duration: Duration,
    /// Print the CustomResourceDefinitions, and exit
    #[arg(long)]
    print_crds: bool,
    #[command(flatten)]
    backups: BackupPlaceArgs,
}

pub async fn run(args: AgentArgs, cluster: &ClusterArgs) -> Outcome {
    let Some(node) = args.node_name.filter(|_| !args.print_crds) else {
        let printed = std::io::stdout().write_all(agent::crds().as_bytes());
        printed.map_err(|error| Failure::stopped(format!("cannot print: {error}")))?;
        return Ok(Exit::Done);
    };
    webhook::check_url().map_err(Failure::bad_input)?;
    let options = Options {
        backup_dir: args.backup_dir,
        timeout: args.timeout,
        etcd_direct: true,
        terms: args.backups.terms()?,
        ..Options::default()
    };
    let settings = Settings {
        namespace: args.namespace,
        node,
        policy: args.auto_approve,
        backup_claim: args.backup_claim.filter(|_| {
            !options
                .terms
                .backup_to
                .as_ref()
                .is_some_and(|place| place.starts_with("s3://"))
        }),
        keep_backups: args.keep_backups.into(),
        check_interval: (!args.no_check).then_some(args.check_interval),
        cluster_args: cluster.given(),
    };
    let cannot_serve =
        |error| Failure::stopped(format!("cannot serve on {}: {error}", args.listen));
    let (cluster, shutdown) = (cluster.open().await?, interrupted());
    let listener = TcpListener::bind(args.listen).await.map_err(cannot_serve)?;
    let service = Service {
        cluster,
        options,
        lease: args.lease_duration,
        notify: Box::new(drop),
    };
    agent::run(service, settings, listener, shutdown)
        .await
        .map_err(cannot_serve)?;
    Ok(Exit::Done)
}
