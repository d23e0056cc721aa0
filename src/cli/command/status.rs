//! `status`: nodes with their hosts, Machines and members; open runs; holds.

use std::time::Duration;

use clap::Args;
use serde_json::json;

use crate::cli::args::{ClusterArgs, MonitorArgs};
use crate::cli::fleet::{self, FleetArgs, Found, Round};
use crate::cli::render::follow_up_text::left_to_do;
use crate::cli::render::status_text::{down_nodes, text};
use crate::cli::render::ui::{Format, Ui, wrap};
use crate::cli::session::interrupted;
use crate::model::{Code, all_of};
use crate::service::{Exit, Failure, Options, Outcome, Service, StatusReport};

const WATCH_PAUSE: Duration = Duration::from_secs(5);
const ROUND: Round = Round::reading(["NODES", "ETCD AND RUNS"], "status_up");

#[derive(Args)]
pub struct StatusArgs {
    /// Show it again every five seconds, until Ctrl-C
    #[arg(short, long, conflicts_with = "fail_on")]
    watch: bool,
    /// Connect to the etcd members directly, instead of going through the API server
    #[arg(long)]
    etcd_direct: bool,
    #[command(flatten)]
    fleet: FleetArgs,
    #[command(flatten)]
    monitor: MonitorArgs,
}

pub async fn run(args: StatusArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    if !args.watch {
        return show(&args, cluster, ui).await;
    }
    let ui = Ui {
        redraws: true,
        ..ui
    };
    let again_and_again = async {
        loop {
            match show(&args, cluster, ui).await {
                Err(failure) if failure.exit == Exit::BadInput => return Err(failure),
                // The API may be away for a while during a run.
                Err(failure) => ui.failure(&failure),
                Ok(_) if ui.has_no_reader() => return Ok(Exit::Done),
                Ok(_) => {}
            }
            tokio::time::sleep(WATCH_PAUSE).await;
        }
    };
    tokio::select! {
        () = interrupted() => Ok(Exit::Done),
        outcome = again_and_again => outcome,
    }
}

async fn show(args: &StatusArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let options = Options {
        etcd_direct: args.etcd_direct,
        ..Options::default()
    };
    let contexts = args.fleet.contexts(cluster).await?;
    if contexts.is_some() || ui.format == Format::Prometheus {
        let ask = async |service: &Service| in_fleet(service, &args.monitor, ui).await;
        return fleet::run(contexts, (cluster, &options, ui), ROUND, ask).await;
    }
    let standing = cluster.service(options, ui).await?.status().await?;
    let (report, whole) = standing.report();
    ui.result(&report, || text(&report, &cluster.command_flags(ui)));
    let failing = failing(&report, &args.monitor);
    ui.note_if_any(&failing_text(&failing));
    Ok(exit(whole && failing.is_empty()))
}

fn failing(report: &StatusReport, monitor: &MonitorArgs) -> Vec<Code> {
    monitor.fail_on.map_or(Vec::new(), |level| {
        monitor.counted(report.problems()).reaching(level)
    })
}

fn failing_text(codes: &[Code]) -> String {
    match codes {
        [] => String::new(),
        _ => wrap(
            "",
            &format!(
                "These problems reach the level of --fail-on: {}.",
                all_of(codes)
            ),
        ),
    }
}

fn exit(is_fine: bool) -> Exit {
    if is_fine { Exit::Done } else { Exit::Stopped }
}

async fn in_fleet(service: &Service, monitor: &MonitorArgs, ui: Ui) -> Result<Found, Failure> {
    let standing = service.status().await?;
    let (report, whole) = standing.report();
    let ready = report.nodes.iter().filter(|node| node.ready).count();
    let mut nodes = vec![format!("{ready} of {} Ready", report.nodes.len())];
    nodes.extend(
        report
            .taken_out
            .iter()
            .map(|gap| format!("{} taken out", gap.name)),
    );
    let healthy = report
        .members
        .iter()
        .filter(|member| member.healthy)
        .count();
    let mut etcd = vec![match report.etcd_not_checked {
        Some(_) => "not checked".into(),
        None => format!("{healthy} of {} healthy", report.members.len()),
    }];
    etcd.extend(
        report
            .runs
            .iter()
            .map(|run| format!("{}: {}", run.open.title(), run.overview.outcome)),
    );
    let failing = failing(&report, monitor);
    let mut found = Found::new(
        report.cluster.clone(),
        json!(report),
        [all_of(nodes), all_of(etcd)],
    );
    if ui.format == Format::Prometheus {
        report.write(&mut found.metrics);
        monitor
            .counted(report.problems())
            .write(&mut found.metrics, ("status_healthy", "status_problems"));
    }
    Ok(Found {
        exit: exit(whole && failing.is_empty()),
        details: failing_text(&failing) + &left_to_do(report.left_to_do) + &down_nodes(&report),
        findings: report.findings,
        ..found
    })
}
