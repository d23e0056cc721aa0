//! `check`: could each node be replaced right now? Changes nothing.

use std::path::PathBuf;

use clap::Args;
use itertools::Itertools;
use serde_json::json;

use crate::adapter::process;
use crate::cli::args::{BackupPlaceArgs, BmcArgs, ClusterArgs, EtcdArgs, IsoArgs, MonitorArgs};
use crate::cli::files::inventory_file;
use crate::cli::fleet::{self, FleetArgs, Found, Round};
use crate::cli::render::ui::{self, Format, Ui, table};
use crate::model::NewServer;
use crate::model::{BmcAccess, Finding, NodeName, Request, SshOptions, Waivers, some_of};
use crate::service::{
    CheckReport, Checked, Exit, Failure, Level, Options, Outcome, Page, Service, Verdict,
};

#[derive(Args)]
pub struct CheckArgs {
    /// The nodes to check [default: all]
    nodes: Vec<NodeName>,
    /// A file that describes the servers, for hosts that have no BMC in the cluster. May be repeated, or name a folder
    #[arg(long, value_name = "FILE")]
    inventory: Vec<PathBuf>,
    /// Also say whether `recover` and `restore` would work. This logs in to each master over SSH
    #[arg(long)]
    recovery: bool,
    #[command(flatten)]
    fleet: FleetArgs,
    #[command(flatten)]
    ssh: SshOptions,
    #[command(flatten)]
    bmc: BmcArgs,
    #[command(flatten)]
    iso: IsoArgs,
    #[command(flatten)]
    etcd: EtcdArgs,
    #[command(flatten)]
    backups: BackupPlaceArgs,
    #[command(flatten)]
    waivers: Waivers,
    #[command(flatten)]
    monitor: MonitorArgs,
}

pub async fn run(args: CheckArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let template = Request {
        inventory: inventory_file::load_given(&args.inventory)?,
        waivers: args.waivers,
        new: NewServer {
            iso: args.iso.request()?,
            ..NewServer::default()
        },
        bmc: BmcAccess {
            login: args.bmc.login()?,
            trust: args.bmc.trust()?,
            allow_ipmi: args.bmc.allow_ipmi,
        },
        ..Request::default()
    };
    let options = Options {
        terms: args.backups.terms()?,
        ..args.etcd.options()
    };
    let check = async |service: &Service| {
        if args.recovery {
            // `recover` and `restore` need OpenShift.
            service.profile().await?;
        }
        let mut report = service.check(&template, args.nodes.clone()).await?;
        if args.recovery {
            report.recovery = Some(service.readiness(&report.cluster, &args.ssh).await?);
        }
        Ok::<_, Failure>(report)
    };
    let contexts = args.fleet.contexts(cluster).await?;
    if contexts.is_none() && ui.format != Format::Prometheus {
        let report = check(&cluster.service(options, ui).await?).await?;
        ui.result(&report, || text(&report) + &recovery_text(&report));
        return Ok(exit(&report, &args.monitor));
    }
    if contexts.is_some() && !args.inventory.is_empty() {
        return Err(Failure::bad_input(
            "an inventory describes one cluster, so --inventory takes one context",
        ));
    }
    let ask = async |service: &Service| Ok(in_fleet(check(service).await?, &args.monitor));
    fleet::run(
        contexts,
        (cluster, &options, ui),
        Round::reading(["REPLACEABLE", "NOT REPLACEABLE"], "check_up"),
        ask,
    )
    .await
}

fn recovery_text(report: &CheckReport) -> String {
    match &report.recovery {
        None => String::new(),
        Some(recovery) if recovery.possible => "A recovery would be possible: SSH works on every master, and there is a recent backup.\n".into(),
        Some(recovery) => format!("A recovery might not be possible today:\n{}", ui::findings(&recovery.findings)),
    }
}

fn exit(report: &CheckReport, monitor: &MonitorArgs) -> Exit {
    let level = monitor.fail_on.unwrap_or(Level::Unhealthy);
    match monitor.counted(report.problems()).reaching(level)[..] {
        [] => Exit::Done,
        _ => Exit::Refused,
    }
}

fn in_fleet(report: CheckReport, monitor: &MonitorArgs) -> Found {
    let mut metrics = Page::default();
    Checked::new(process::now(), &report.nodes, report.spares.clone()).write(&mut metrics);
    monitor
        .counted(report.problems())
        .write(&mut metrics, ("check_healthy", "check_problems"));
    let (yes, no): (Vec<_>, Vec<_>) = report.nodes.iter().partition(|node| node.replaceable);
    Found {
        exit: exit(&report, monitor),
        metrics,
        details: String::new(),
        report: json!(report),
        cells: [
            format!("{} of {}", yes.len(), report.nodes.len()),
            some_of(no.iter().map(|node| &node.name)),
        ],
        findings: findings(&report)
            .into_iter()
            .chain(
                report
                    .recovery
                    .iter()
                    .flat_map(|recovery| recovery.findings.clone()),
            )
            .collect(),
        cluster: report.cluster,
    }
}

fn text(report: &CheckReport) -> String {
    let row = |node: &Verdict| {
        let mut codes = node.findings.iter().map(|finding| finding.code).dedup();
        [
            node.name.to_string(),
            if node.replaceable { "yes" } else { "NO" }.into(),
            codes.join(", "),
        ]
    };
    let rows = report.nodes.iter().map(row);
    let mut text = table(["NODE", "REPLACEABLE", "FINDINGS"], rows) + "\n";
    if !report.spares.is_empty() {
        text += &(super::spare::spares_table(&report.spares) + "\n");
    }
    text += &ui::findings(&findings(report));
    if report.nodes.iter().any(|node| !node.replaceable) {
        text += "If advice names only a flag, give that flag to `replace-node NODE` when you replace the node.\n";
    }
    text
}

/// Each finding once, with its node's name unless several nodes have it.
fn findings(report: &CheckReport) -> Vec<Finding> {
    let mut all = report.findings.clone();
    for node in &report.nodes {
        for finding in &node.findings {
            let shared = report
                .nodes
                .iter()
                .filter(|other| other.findings.contains(finding))
                .count()
                > 1;
            let named = shared || finding.evidence.contains(node.name.as_str());
            let evidence = if named {
                finding.evidence.clone()
            } else {
                format!("For {}: {}", node.name, finding.evidence)
            };
            let finding = Finding {
                evidence,
                ..finding.clone()
            };
            if !all.contains(&finding) {
                all.push(finding);
            }
        }
    }
    all
}
