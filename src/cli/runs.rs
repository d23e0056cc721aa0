//! `runs` and `audit`: the records that the cluster keeps.

use clap::Args;
use serde::Serialize;

use crate::adapter::store::Store;
use crate::cli::audit::{Overview, Record, markdown};
use crate::cli::connect::{ClusterArgs, unreadable_store};
use crate::cli::failure::{Exit, Failure, Outcome};
use crate::cli::session::readable;
use crate::cli::ui::{Ui, table};
use crate::model::journal::Journal;

#[derive(Args)]
pub struct AuditArgs {
    /// A run's ID, or a node for its latest run [default: the latest of all]
    run: Option<String>,
}

/// Every run, open or finished, oldest first. Damaged records are named on stderr.
async fn all(cluster: &ClusterArgs, ui: Ui) -> Result<Vec<Journal>, Failure> {
    let store = Store(cluster.open().await?);
    let read = tokio::try_join!(store.finished_runs(), store.open_runs());
    let (finished, open) = read.map_err(|error| unreadable_store(&store.0, &error))?;
    let mut runs: Vec<_> = readable(finished, ui)
        .into_iter()
        .chain(readable(open, ui))
        .map(|stored| stored.journal)
        .collect();
    runs.sort_by_key(|journal| (journal.started, journal.plan.run.clone()));
    runs.dedup_by(|a, b| a.plan.run == b.plan.run);
    Ok(runs)
}

pub async fn list(cluster: &ClusterArgs, ui: Ui) -> Outcome {
    #[derive(Serialize)]
    struct Report<'a> {
        runs: Vec<Overview<'a>>,
    }
    let journals = all(cluster, ui).await?;
    let report = Report {
        runs: journals.iter().map(Overview::of).collect(),
    };
    ui.result(&report, || {
        let row = |run: &Overview| {
            let user = run.started_by.split(" on ").next().unwrap_or_default();
            [
                run.run.as_str(),
                run.job.as_str(),
                run.outcome.as_str(),
                user,
            ]
            .map(String::from)
        };
        table(
            ["RUN", "JOB", "OUTCOME", "BY"],
            &report.runs.iter().map(row).collect::<Vec<_>>(),
        )
    });
    Ok(Exit::Done)
}

pub async fn audit(args: AuditArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let journals = all(cluster, ui).await?;
    let meant = |journal: &&Journal| {
        let plan = &journal.plan;
        args.run
            .as_deref()
            .is_none_or(|name| plan.run.as_str() == name || plan.names().contains(&name))
    };
    let missing =
        || Failure::bad_input("there is no such run").hint("`replace-node runs` lists them");
    let journal = journals.iter().rfind(meant).ok_or_else(missing)?;
    ui.result(&Record::of(journal), || markdown(journal));
    Ok(Exit::Done)
}
