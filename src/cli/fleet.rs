//! `check` and `status` on several clusters at once. One that fails does not stop the rest.

use std::collections::BTreeSet;
use std::time::Duration;

use clap::Args;
use futures::{StreamExt, stream};
use serde::Serialize;
use serde_json::Value;

use super::args::ClusterArgs;
use super::render::ui::{self, Ui, table};
use crate::adapter::process;
use crate::model::{ClusterIdentity, Finding, Time, all_of, minutes, span};
use crate::service::{Exit, Failure, Options, Outcome, Service};

const CLUSTERS_AT_ONCE: usize = 64;
const LIMIT: Duration = minutes(10);

#[derive(Args)]
pub struct FleetArgs {
    /// Every cluster in the kubeconfig, with one row for each
    #[arg(long)]
    all_contexts: bool,
}

impl FleetArgs {
    /// `None` if just one cluster is meant.
    pub fn contexts(&self, cluster: &ClusterArgs) -> Result<Option<Vec<String>>, Failure> {
        match (self.all_contexts, &cluster.context[..]) {
            (false, [] | [_]) => Ok(None),
            (false, named) => Ok(Some(named.to_vec())),
            (true, []) => match cluster.all_contexts()? {
                none if none.is_empty() => Err(Failure::bad_input("the kubeconfig has no context")),
                all => Ok(Some(all)),
            },
            (true, _) => Err(Failure::bad_input(
                "give --all-contexts or --context, not both",
            )),
        }
    }
}

/// What a command found in one cluster.
pub struct Found {
    pub cluster: ClusterIdentity,
    pub exit: Exit,
    /// What it prints with `-o json` for that cluster alone.
    pub report: Value,
    /// Under the command's own two headings.
    pub cells: [String; 2],
    pub findings: Vec<Finding>,
}

#[derive(Serialize)]
struct ClusterResult {
    context: String,
    server: Option<String>,
    cluster: Option<ClusterIdentity>,
    time: Time,
    outcome: Exit,
    error: Option<String>,
    report: Value,
    #[serde(skip)]
    row: [String; 5],
    #[serde(skip)]
    details: String,
}

async fn visit(
    context: String,
    (cluster, options, ui): (&ClusterArgs, &Options, Ui),
    ask: &impl AsyncFn(&Service) -> Result<Found, Failure>,
) -> ClusterResult {
    let mut server = None;
    let asked = async {
        let service = cluster
            .in_context(&context)
            .service(options.clone(), ui)
            .await?;
        server = Some(service.cluster.server().to_string());
        ask(&service).await
    };
    let late = |_| Err(Failure::refused(format!("no result in {}", span(LIMIT))));
    let found = tokio::time::timeout(LIMIT, asked)
        .await
        .unwrap_or_else(late);
    let time = process::now();
    match found {
        Ok(Found {
            cluster,
            exit,
            report,
            cells: [first, second],
            findings,
        }) => {
            let codes = BTreeSet::from_iter(findings.iter().map(|finding| finding.code));
            let name = format!("{} ({})", cluster.name, cluster.version);
            let row = [context.clone(), name, first, second, all_of(codes)];
            ClusterResult {
                context,
                server,
                cluster: Some(cluster),
                time,
                outcome: exit,
                error: None,
                report,
                row,
                details: ui::findings(&findings),
            }
        }
        Err(failure) => ClusterResult {
            row: [&context, "-", "-", "-", "ERROR"].map(String::from),
            details: ui::failed(&failure),
            context,
            server,
            cluster: None,
            time,
            outcome: Exit::Refused,
            error: Some(failure.message),
            report: Value::Null,
        },
    }
}

/// Asks every cluster, and prints one table. The exit status is the highest of theirs.
pub async fn run(
    contexts: Vec<String>,
    (cluster, options, ui): (&ClusterArgs, &Options, Ui),
    [first, second]: [&str; 2],
    ask: impl AsyncFn(&Service) -> Result<Found, Failure>,
) -> Outcome {
    #[derive(Serialize)]
    struct Report {
        time: Time,
        clusters: Vec<ClusterResult>,
    }
    let time = process::now();
    let visits = stream::iter(contexts).map(|context| visit(context, (cluster, options, ui), &ask));
    let mut clusters: Vec<ClusterResult> =
        visits.buffer_unordered(CLUSTERS_AT_ONCE).collect().await;
    clusters.sort_by(|a, b| a.context.cmp(&b.context));
    let report = Report { time, clusters };
    ui.result(&report, || {
        let rows = report.clusters.iter().map(|entry| entry.row.clone());
        let detailed = report
            .clusters
            .iter()
            .filter(|entry| !entry.details.is_empty());
        let details: String = detailed
            .map(|entry| format!("\nIn {}:\n{}", entry.context, entry.details))
            .collect();
        table(["CONTEXT", "CLUSTER", first, second, "FINDINGS"], rows) + &details
    });
    let exits = report.clusters.iter().map(|entry| entry.outcome);
    Ok(exits.max_by_key(|exit| *exit as u8).unwrap_or(Exit::Done))
}
