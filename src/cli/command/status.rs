//! `status`: nodes with their hosts, Machines and members; open runs; holds.

use std::time::Duration;

use clap::Args;
use serde_json::json;

use crate::cli::args::ClusterArgs;
use crate::cli::fleet::{self, FleetArgs, Found};
use crate::cli::render::journal_text::{self, Commands};
use crate::cli::render::task_text;
use crate::cli::render::ui::{self, Ui, table};
use crate::model::{NodeName, Role, all_of, span};
use crate::service::{
    Exit, Failure, Gap, MemberRow, NodeRow, Open, Options, Outcome, Service, StatusReport,
};

#[derive(Args)]
pub struct StatusArgs {
    /// Connect to the etcd members directly, instead of going through the API server
    #[arg(long)]
    etcd_direct: bool,
    #[command(flatten)]
    fleet: FleetArgs,
}

pub async fn run(args: StatusArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let options = Options {
        etcd_direct: args.etcd_direct,
        ..Options::default()
    };
    if let Some(contexts) = args.fleet.contexts(cluster)? {
        return fleet::run(
            contexts,
            (cluster, &options, ui),
            ["NODES", "ETCD AND RUNS"],
            in_fleet,
        )
        .await;
    }
    let standing = cluster.service(options, ui).await?.status().await?;
    let (report, whole) = standing.report();
    ui.result(&report, || text(&report, cluster, ui));
    Ok(exit(whole))
}

fn exit(whole: bool) -> Exit {
    if whole { Exit::Done } else { Exit::Stopped }
}

async fn in_fleet(service: &Service) -> Result<Found, Failure> {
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
    let mut etcd = vec![format!("{healthy} of {} healthy", report.members.len())];
    etcd.extend(
        report
            .runs
            .iter()
            .map(|run| format!("{}: {}", run.open.title(), run.overview.outcome)),
    );
    Ok(Found {
        cluster: report.cluster.clone(),
        exit: exit(whole),
        report: json!(report),
        cells: [all_of(nodes), all_of(etcd)],
        findings: report.findings,
    })
}

fn text(report: &StatusReport, cluster: &ClusterArgs, ui: Ui) -> String {
    let node = |row: &NodeRow| {
        let ready = if row.ready { "Ready" } else { "NotReady" };
        let cordoned = if row.cordoned { ",cordoned" } else { "" };
        let state = row.host_state.clone().unwrap_or("-".into());
        let host = match row.host.filter(|host| *host != row.name) {
            Some(name) => format!("{name}: {state}"),
            None => state,
        };
        [
            row.name.into(),
            format!("{ready}{cordoned}"),
            host,
            row.machine.unwrap_or("-").into(),
        ]
    };
    let member = |row: &MemberRow| {
        let role = if row.learner {
            "learner"
        } else if row.leader {
            "leader"
        } else {
            "voter"
        };
        let name = row.name.as_ref().map_or("(unstarted)", NodeName::as_str);
        [
            row.id.to_string(),
            name.into(),
            role.into(),
            row.trouble.clone().unwrap_or("healthy".into()),
        ]
    };
    let mut sections = vec![
        format!(
            "Cluster {}, OpenShift {}\n",
            report.cluster.name, report.cluster.version
        ),
        table(
            ["NODE", "STATUS", "HOST", "MACHINE"],
            report.nodes.iter().map(node),
        ),
    ];
    if !report.members.is_empty() {
        sections.push(table(
            ["ETCD MEMBER", "NODE", "ROLE", "HEALTH"],
            report.members.iter().map(member),
        ));
    }
    if !report.other_hosts.is_empty() {
        let hosts = report.other_hosts.iter();
        let rows = hosts.map(|row| [row.name.into(), row.state.clone()]);
        sections.push(table(["HOST WITH NO NODE", "STATE"], rows));
    }
    if !report.taken_out.is_empty() {
        let row = |gap: &Gap| {
            let age = span(Duration::from_secs(gap.age_seconds));
            [
                gap.name.to_string(),
                gap.role.map_or("-", Role::as_str).into(),
                gap.since.to_string(),
                age,
            ]
        };
        sections.push(table(
            ["TAKEN OUT", "ROLE", "SINCE", "AGE"],
            report.taken_out.iter().map(row),
        ));
    }
    for run in &report.runs {
        sections.push(match run.open {
            Open::Run(journal) => journal_text::open(
                run,
                journal,
                &Commands::new(&journal.plan, &cluster.command_flags(ui)),
            ),
            Open::Task(task) => task_text::open(task, &cluster.command_flags(ui)),
        });
    }
    sections.push(ui::findings(&report.findings));
    sections.join("\n")
}
