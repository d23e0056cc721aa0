//! `check`: could each node be replaced right now? Changes nothing.

use std::path::PathBuf;

use clap::Args;
use futures::{StreamExt, stream};
use serde::Serialize;

use crate::adapter::access;
use crate::cli::bmc_args::BmcArgs;
use crate::cli::connect::{ClusterArgs, unreadable_store};
use crate::cli::failure::{Exit, Failure, Outcome};
use crate::cli::inventory_file;
use crate::cli::launch::backup_possible;
use crate::cli::request_args::EtcdArgs;
use crate::cli::ui::{self, Ui, table};
use crate::engine::intake::Intake;
use crate::model::finding::{Code, Finding};
use crate::model::names::NodeName;
use crate::model::objects::Node;
use crate::model::request::{Job, Request, Waivers};
use crate::workflow::leftovers;

const BMCS_AT_ONCE: usize = 32;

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

#[derive(Serialize)]
struct Verdict {
    name: NodeName,
    replaceable: bool,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
struct Report {
    nodes: Vec<Verdict>,
    /// About the cluster, and no one node.
    findings: Vec<Finding>,
}

impl Report {
    fn text(&self) -> String {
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
        let mut all: Vec<Finding> = self.findings.clone();
        for node in &self.nodes {
            for finding in &node.findings {
                let shared = self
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
            &self.nodes.iter().map(row).collect::<Vec<_>>(),
        ) + "\n"
            + &ui::findings(&all)
    }
}

pub async fn run(args: CheckArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let template = Request {
        inventory: args
            .inventory
            .as_deref()
            .map(inventory_file::load)
            .transpose()?
            .unwrap_or_default(),
        login: args.bmc.login()?,
        trust: args.bmc.trust()?,
        allow_ipmi: args.bmc.allow_ipmi,
        waivers: args.waivers,
        ..Request::default()
    };
    let (cluster, profile) = cluster.connect().await?;
    let intake = Intake::new(&cluster, args.etcd.etcd_direct);
    let survey = intake
        .survey(&profile, None)
        .await
        .map_err(|error| unreadable_store(&cluster, &error))?;
    let known = survey
        .facts
        .nodes
        .all()
        .map_err(|unknown| crate::cli::launch::refusal(vec![unknown.into()]))?;
    let names = if args.nodes.is_empty() {
        known.iter().map(Node::name).collect()
    } else {
        args.nodes
    };

    let verdict = async |name: &NodeName| {
        let request = Request {
            node: name.clone(),
            ..template.clone()
        };
        let assessed = intake.assess(Job::Replace, &request, &survey).await;
        let mut assessment = assessed.map_err(|bad| Failure::bad_input(bad.0))?;
        // That a node is alive is why it is being checked.
        assessment
            .findings
            .retain(|finding| finding.code != Code::TargetHealthy);
        let backup = assessment
            .plan
            .as_ref()
            .and_then(|plan| backup_possible(plan, &args.etcd.backup_dir()));
        assessment.findings.extend(backup);
        Ok(Verdict {
            name: name.clone(),
            replaceable: !assessment.blocked(),
            findings: assessment.findings,
        })
    };
    let verdicts: Vec<Result<_, Failure>> = stream::iter(&names)
        .map(verdict)
        .buffered(BMCS_AT_ONCE)
        .collect()
        .await;
    let mut report = Report {
        nodes: verdicts.into_iter().collect::<Result<_, _>>()?,
        findings: leftovers::of_stopped_runs(&survey.open_runs),
    };
    report
        .findings
        .extend(leftovers::orphaned(&survey.facts, &survey.open_runs));
    report
        .findings
        .extend(leftovers::unmanaged_nodes(&survey.facts));
    // A nightly job may have fewer rights than whoever would do the replacement.
    let hardest = known
        .iter()
        .filter(|node| names.contains(&node.name()))
        .max_by_key(|node| node.role.runs_etcd());
    if let Some(node) = hardest {
        let needs = Intake::needs(Job::Replace, &node.name(), &survey, &[]);
        let missing = access::check(&cluster, &needs).await;
        report.findings.extend(missing.map(Finding::into_warning));
    }
    ui.result(&report, || report.text());
    Ok(if report.nodes.iter().all(|node| node.replaceable) {
        Exit::Done
    } else {
        Exit::Refused
    })
}
