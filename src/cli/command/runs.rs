//! `runs` and `audit`: the records that the cluster keeps.

use std::path::PathBuf;

use clap::Args;
use serde::Serialize;
use serde_json::json;

use crate::cli::args::ClusterArgs;
use crate::cli::files::new_file;
use crate::cli::fleet::{self, FleetArgs, Found, Round};
use crate::cli::render::audit_page;
use crate::cli::render::task_text::any_markdown;
use crate::cli::render::ui::{Ui, table};
use crate::model::all_of;
use crate::service::{Exit, Failure, Options, Outcome, Overview, Recorded, Service, no_such_run};

#[derive(Args)]
pub struct RunsArgs {
    #[command(flatten)]
    fleet: FleetArgs,
}

#[derive(Args)]
pub struct AuditArgs {
    /// A run's ID, or a node for its latest run [default: the latest of all]
    run: Option<String>,
    /// Write the record as one HTML page with a timeline, in this new file
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

#[derive(Serialize)]
struct Report<'a> {
    runs: Vec<Overview<'a>>,
}

impl<'a> Report<'a> {
    fn of(all: &'a [Recorded]) -> Self {
        Self {
            runs: all.iter().map(Recorded::overview).collect(),
        }
    }

    fn text(&self) -> String {
        let row = |run: &Overview| {
            let user = run.started_by.split(" on ").next().unwrap_or_default();
            [
                run.run.as_str(),
                &run.job.to_string(),
                run.outcome.as_str(),
                user.trim_end_matches(','),
            ]
            .map(String::from)
        };
        table(["RUN", "JOB", "OUTCOME", "BY"], self.runs.iter().map(row))
    }
}

async fn in_fleet(service: &Service) -> Result<Found, Failure> {
    let (identity, all) = tokio::try_join!(service.identity(), service.history())?;
    let report = Report::of(&all);
    let open = report.runs.iter().filter(|run| !run.outcome.over());
    let cells = [
        report.runs.len().to_string(),
        all_of(open.map(|run| run.run)),
    ];
    let details = if all.is_empty() {
        String::new()
    } else {
        report.text()
    };
    Ok(Found {
        details,
        ..Found::new(identity, json!(report), cells)
    })
}

pub async fn list(args: RunsArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let options = Options::default();
    if let contexts @ Some(_) = args.fleet.contexts(cluster).await? {
        return fleet::run(
            contexts,
            (cluster, &options, ui),
            Round::reading(["RUNS", "OPEN"], ""),
            in_fleet,
        )
        .await;
    }
    let all = cluster.service(options, ui).await?.history().await?;
    let report = Report::of(&all);
    ui.result(&report, || report.text());
    Ok(Exit::Done)
}

pub async fn audit(args: AuditArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let service = cluster.service(Options::default(), ui).await?;
    let record = &service
        .latest(args.run.as_deref())
        .await?
        .ok_or_else(no_such_run)?;
    if let Some(path) = &args.report {
        new_file::write(path, audit_page::page(record).as_bytes())?;
    }
    ui.result(record, || match &args.report {
        Some(path) => format!(
            "The record of run {} is in {}.",
            record.overview().run,
            path.display()
        ),
        None => any_markdown(record),
    });
    Ok(Exit::Done)
}
