//! `runs` and `audit`: the records that the cluster keeps.

use clap::Args;
use serde::Serialize;

use crate::cli::args::ClusterArgs;
use crate::cli::render::task_text::any_markdown;
use crate::cli::render::ui::{Ui, table};
use crate::service::{Exit, Options, Outcome, Overview, Recorded, no_such_run};

#[derive(Args)]
pub struct AuditArgs {
    /// A run's ID, or a node for its latest run [default: the latest of all]
    run: Option<String>,
}

pub async fn list(cluster: &ClusterArgs, ui: Ui) -> Outcome {
    #[derive(Serialize)]
    struct Report<'a> {
        runs: Vec<Overview<'a>>,
    }
    let journals = cluster
        .service(Options::default(), ui)
        .await?
        .history()
        .await?;
    let report = Report {
        runs: journals.iter().map(Recorded::overview).collect(),
    };
    ui.result(&report, || {
        let row = |run: &Overview| {
            let user = run.started_by.split(" on ").next().unwrap_or_default();
            [
                run.run.as_str(),
                &run.job.to_string(),
                run.outcome.as_str(),
                user,
            ]
            .map(String::from)
        };
        table(["RUN", "JOB", "OUTCOME", "BY"], report.runs.iter().map(row))
    });
    Ok(Exit::Done)
}

pub async fn audit(args: AuditArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let service = cluster.service(Options::default(), ui).await?;
    let journal = &service
        .latest(args.run.as_deref())
        .await?
        .ok_or_else(no_such_run)?;
    ui.result(journal, || any_markdown(journal));
    Ok(Exit::Done)
}
