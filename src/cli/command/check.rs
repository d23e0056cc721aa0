//! `check`: could each node be replaced right now? Changes nothing.

use std::path::PathBuf;

use clap::Args;

use crate::cli::args::{BmcArgs, ClusterArgs, EtcdArgs};
use crate::cli::files::inventory_file;
use crate::cli::render::ui::{self, Ui, table};
use crate::model::{Finding, NodeName, Request, Waivers};
use crate::service::{CheckReport, Exit, Outcome, Verdict};

#[derive(Args)]
pub struct CheckArgs {
    /// The nodes to check [default: all]
    nodes: Vec<NodeName>,
    /// A file that describes the servers, for hosts that have no BMC in the cluster
    #[arg(long, value_name = "FILE")]
    inventory: Option<PathBuf>,
    #[command(flatten)]
    bmc: BmcArgs,
    #[command(flatten)]
    etcd: EtcdArgs,
    #[command(flatten)]
    waivers: Waivers,
}

pub async fn run(args: CheckArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let template = Request {
        inventory: inventory_file::load_given(&args.inventory)?,
        login: args.bmc.login()?,
        trust: args.bmc.trust()?,
        allow_ipmi: args.bmc.allow_ipmi,
        waivers: args.waivers,
        ..Request::default()
    };
    let report = cluster
        .service(args.etcd.options(), ui)
        .await?
        .check(&template, args.nodes)
        .await?;
    ui.result(&report, || text(&report));
    Ok(if report.nodes.iter().all(|node| node.replaceable) {
        Exit::Done
    } else {
        Exit::Refused
    })
}

fn text(report: &CheckReport) -> String {
    let row = |node: &Verdict| {
        let mut codes: Vec<_> = node
            .findings
            .iter()
            .map(|finding| finding.code.as_str())
            .collect();
        codes.dedup();
        [
            node.name.to_string(),
            if node.replaceable { "yes" } else { "NO" }.into(),
            codes.join(", "),
        ]
    };
    let mut all: Vec<Finding> = report.findings.clone();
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
    table(
        ["NODE", "REPLACEABLE", "FINDINGS"],
        &report.nodes.iter().map(row).collect::<Vec<_>>(),
    ) + "\n"
        + &ui::findings(&all)
}
