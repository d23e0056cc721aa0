//! One command on several clusters at once. One that fails does not stop the rest.

use std::collections::BTreeSet;
use std::time::Duration;

use clap::Args;
use futures::{StreamExt, stream};
use serde::Serialize;
use serde_json::Value;

use super::args::ClusterArgs;
use super::render::invocation::{self, with_cluster};
use super::render::ui::{self, Format, Ui, table};
use crate::adapter::kubeconfig::Context;
use crate::adapter::process;
use crate::model::{ClusterIdentity, Finding, Time, all_of, minutes, span};
use crate::service::{Exit, Failure, Options, Outcome, Page, Service};

/// Each cluster that is being read takes 4 MB, and they all share one hub.
const HUB_AT_ONCE: usize = 32;

#[derive(Args)]
pub struct FleetArgs {
    /// Every cluster in the kubeconfig, with one row for each. A folder of kubeconfigs means the same
    #[arg(long)]
    all_contexts: bool,
}

impl FleetArgs {
    /// Each cluster with its label. `None` if just one cluster is meant.
    pub async fn contexts(
        &self,
        cluster: &ClusterArgs,
    ) -> Result<Option<Vec<(String, ClusterArgs)>>, Failure> {
        if cluster.has_hub() && !self.all_contexts {
            return cluster.hub_fleet().await;
        }
        if cluster.has_hub() {
            return Err(Failure::bad_input("give --all-contexts or a hub, not both"));
        }
        let each = |own: Context| (own.label.clone(), cluster.in_context(&own));
        Ok(self
            .of_kubeconfigs(cluster)?
            .map(|all| all.into_iter().map(each).collect()))
    }

    fn of_kubeconfigs(&self, cluster: &ClusterArgs) -> Result<Option<Vec<Context>>, Failure> {
        let named = |name: &String| Context {
            label: name.clone(),
            file: None,
            name: Some(name.clone()),
        };
        match (
            self.all_contexts || cluster.is_folder(),
            &cluster.context[..],
        ) {
            (false, [] | [_]) => Ok(None),
            (false, names) => Ok(Some(names.iter().map(named).collect())),
            (true, []) => match cluster.all_contexts()? {
                none if none.is_empty() => Err(Failure::bad_input("the kubeconfig has no context")),
                all => Ok(Some(all)),
            },
            (true, _) if self.all_contexts => Err(Failure::bad_input(
                "give --all-contexts or --context, not both",
            )),
            (true, _) => Err(Failure::bad_input(
                "--context needs one kubeconfig file, and not a folder",
            )),
        }
    }
}

/// How a command goes through a fleet.
pub struct Round {
    /// Those of its own two columns.
    pub headings: [&'static str; 2],
    /// The metric that says whether a cluster has answered.
    pub up: &'static str,
    pub at_once: usize,
    pub limit: Duration,
}

impl Round {
    /// For a command that only reads.
    pub const fn reading(headings: [&'static str; 2], up: &'static str) -> Self {
        Self {
            headings,
            up,
            at_once: 64,
            limit: minutes(10),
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
    /// Text for below the table, before the findings.
    pub details: String,
    pub metrics: Page,
}

impl Found {
    pub fn new(cluster: ClusterIdentity, report: Value, cells: [String; 2]) -> Self {
        Self {
            cluster,
            exit: Exit::Done,
            report,
            cells,
            findings: Vec::new(),
            details: String::new(),
            metrics: Page::default(),
        }
    }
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
    #[serde(skip)]
    metrics: Page,
}

async fn visit(
    context: String,
    (cluster, options, ui): (ClusterArgs, &Options, Ui),
    limit: Duration,
    ask: &impl AsyncFn(&Service) -> Result<Found, Failure>,
) -> ClusterResult {
    let mut server = None;
    let asked = async {
        let service = cluster.service(options.clone(), ui).await?;
        server = Some(service.cluster.server().to_string());
        ask(&service).await
    };
    let late = |_| Err(Failure::refused(format!("no result in {}", span(limit))));
    let found = tokio::time::timeout(limit, asked)
        .await
        .unwrap_or_else(late);
    let (time, flags) = (process::now(), cluster.given());
    match found {
        Ok(Found {
            cluster,
            exit,
            report,
            cells: [first, second],
            findings,
            details,
            metrics,
        }) => {
            let codes = BTreeSet::from_iter(findings.iter().map(|finding| finding.code));
            let name = format!("{} ({})", cluster.name, cluster.version);
            ClusterResult {
                row: [context.clone(), name, first, second, all_of(codes)],
                details: with_cluster(&(details + &ui::findings(&findings)), &flags),
                context,
                server,
                cluster: Some(cluster),
                time,
                outcome: exit,
                error: None,
                report,
                metrics,
            }
        }
        Err(failure) => ClusterResult {
            row: [&context, "-", "-", "-", "ERROR"].map(String::from),
            details: with_cluster(&ui::failed(&failure), &flags),
            context,
            server,
            cluster: None,
            time,
            outcome: Exit::Refused,
            error: Some(failure.message),
            report: Value::Null,
            metrics: Page::default(),
        },
    }
}

/// A cluster that has not answered gets only its `up` metric. Its error goes to stderr.
fn print_metrics(clusters: Vec<ClusterResult>, up: &'static str, ui: Ui) {
    let mut page = Page::default();
    for entry in clusters {
        let mut labels =
            Vec::from_iter((!entry.context.is_empty()).then_some(("context", &*entry.context)));
        labels.extend(entry.server.as_deref().map(|server| ("server", server)));
        let mut answered = Page::default();
        answered.gauge(
            up,
            "Whether the cluster has answered.",
            u8::from(entry.error.is_none()),
        );
        page.absorb(answered, &labels);
        labels.retain(|(key, _)| *key == "context");
        labels.extend(entry.cluster.as_ref().map(|own| ("cluster", &*own.name)));
        page.absorb(entry.metrics, &labels);
        if entry.error.is_some() {
            ui.note(&entry.details);
        }
    }
    ui.raw(&page.to_string());
}

/// Asks every cluster, and prints one table. The exit status is the highest of theirs. With no
/// `contexts`, it asks the one cluster that the flags name.
pub async fn run(
    contexts: Option<Vec<(String, ClusterArgs)>>,
    (cluster, options, ui): (&ClusterArgs, &Options, Ui),
    round: Round,
    ask: impl AsyncFn(&Service) -> Result<Found, Failure>,
) -> Outcome {
    #[derive(Serialize)]
    struct Report {
        time: Time,
        clusters: Vec<ClusterResult>,
    }
    // Each cluster's commands get that cluster's flags instead.
    invocation::lead_to(Vec::new());
    let (time, all) = (
        process::now(),
        contexts.unwrap_or_else(|| vec![(String::new(), cluster.clone())]),
    );
    let visits = stream::iter(all)
        .map(|(label, cluster)| visit(label, (cluster, options, ui), round.limit, &ask));
    let at_once = if cluster.has_hub() {
        round.at_once.min(HUB_AT_ONCE)
    } else {
        round.at_once
    };
    let mut clusters: Vec<ClusterResult> = visits.buffer_unordered(at_once).collect().await;
    clusters.sort_by(|a, b| a.context.cmp(&b.context));
    let exit = clusters
        .iter()
        .map(|entry| entry.outcome)
        .max_by_key(|exit| *exit as u8)
        .unwrap_or(Exit::Done);
    if ui.format == Format::Prometheus {
        print_metrics(clusters, round.up, ui);
        return Ok(exit);
    }
    let (report, [first, second]) = (Report { time, clusters }, round.headings);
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
    Ok(exit)
}
