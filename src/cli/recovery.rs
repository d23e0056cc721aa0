//! Drives a recovery in the foreground, with the ordinary runs that it needs.

use std::time::{Duration, Instant};

use serde_json::json;

use super::args::DryRunArgs;
use super::files::inventory_file;
use super::launch::one_node;
use super::prompt;
use super::render::progress::Progress;
use super::render::ui::{Ui, printable, wrap};
use super::render::{audit, recovery_text};
use super::session::{Session, interrupted};
use crate::adapter::process;
use crate::model::{Ending, Job, NodeName, Recovery, RecoveryStep, Request};
use crate::service::{
    Exit, Failure, OpenRecovery, Outcome, Pause, RecoveryDriver, delegated, may_settle,
};

pub fn who() -> String {
    format!(
        "{} on {}",
        std::env::var("USER").unwrap_or("someone".into()),
        process::hostname()
    )
}

fn described(open: &OpenRecovery) -> String {
    let mut text = recovery_text::headline(&open.run);
    text.extend(open.changes.iter().map(|change| wrap("  amend: ", change)));
    text
}

fn take_up(
    session: &Session,
    open: OpenRecovery,
    question: &str,
) -> Result<RecoveryDriver, Failure> {
    session.ui.note(&described(&open));
    prompt::confirm(session.ui, session.yes, question)?;
    session.service.take_up_recovery(open, &who())
}

pub async fn carry_on(session: &Session, open: OpenRecovery, dry_run: bool) -> Outcome {
    if dry_run {
        let report = json!({"outcome": Exit::Done, "recovery": open.run, "changes": open.changes});
        session.ui.result(&report, || described(&open));
        return Ok(Exit::Done);
    }
    drive(session, take_up(session, open, "Resume it?")?).await
}

pub async fn abandon(session: &Session) -> Outcome {
    let none = || Failure::refused("no recovery of this cluster is open on this machine");
    let open = session.service.open_recovery()?.ok_or_else(none)?;
    let mut driver = take_up(session, open.into(), "Abandon it?")?;
    driver.abandon().await?;
    ended(session, &driver)
}

async fn ordinary_run(session: &Session, run: &Recovery, job: Job, node: NodeName) -> Outcome {
    let request = Request {
        inventory: inventory_file::load_given(&run.plan.request.inventory)?,
        ..delegated(&run.plan, job, node)
    };
    let (nested, started) = (
        session
            .with(Ui {
                nested: true,
                ..session.ui
            })
            .await?,
        Instant::now(),
    );
    loop {
        match one_node(&nested, job, request.clone(), &DryRunArgs::default()).await {
            Err(failure) if may_settle(&failure, started.elapsed()) => {
                let why = failure
                    .findings
                    .iter()
                    .find(|finding| finding.blocks())
                    .map_or(&failure.message, |finding| &finding.evidence);
                session
                    .ui
                    .note(&format!("Waiting for the cluster to settle: {why}"));
            }
            outcome => return outcome,
        }
        tokio::select! {
            () = tokio::time::sleep(Duration::from_secs(5)) => {}
            () = interrupted() => return Err(Failure::stopped("interrupted")),
        }
    }
}

fn ended(session: &Session, driver: &RecoveryDriver) -> Outcome {
    let (run, folder) = (&driver.run, &session.service.options.backup_dir);
    let record = audit::file(folder, &run.plan.run, "md")
        .filter(|path| std::fs::write(path, printable(&recovery_text::markdown(run))).is_ok());
    driver.close()?;
    let outcome = if matches!(
        run.ending,
        Some(Ending::ByHand { .. } | Ending::Rebuilt { missing: 1.., .. })
    ) {
        Exit::Stopped
    } else {
        Exit::Done
    };
    let record = record.map_or(String::new(), |path| {
        format!("  Record    {}\n", path.display())
    });
    session
        .ui
        .result(&json!({"outcome": outcome, "recovery": run}), || {
            recovery_text::summary(run) + &record
        });
    Ok(outcome)
}

pub async fn drive(session: &Session, mut driver: RecoveryDriver) -> Outcome {
    session.keep_log(&driver.run.plan.run);
    let progress = Progress::new(session.ui);
    let (report, begin) = (
        |event| progress.show(event),
        |step: RecoveryStep| progress.begin(step.declared().0),
    );
    let failure = loop {
        let paused = tokio::select! {
            paused = driver.advance(&report, &begin) => paused,
            () = interrupted() => break Failure::stopped("interrupted"),
            never = progress.animate() => match never {},
        };
        progress.leave();
        match paused {
            Ok(Pause::Ended) => return ended(session, &driver),
            Ok(Pause::Delegate(job, node)) => {
                match Box::pin(ordinary_run(session, &driver.run, job, node.clone())).await {
                    Ok(_) => {}
                    Err(failure) => {
                        let command = if job == Job::TakeOut { "take-out " } else { "" };
                        let hint = format!(
                            "the API works again. You can run `replace-node {command}{node}` yourself, with any flag that it needs"
                        );
                        break Failure {
                            exit: Exit::Stopped,
                            message: format!(
                                "the run on {node} did not finish: {}",
                                failure.message
                            ),
                            unanswered: false,
                            ..failure
                        }
                        .hint(hint);
                    }
                }
            }
            Err(finding) => break Failure::stopped("the recovery has stopped").findings([finding]),
        }
    };
    let causes = failure
        .findings
        .iter()
        .filter(|finding| finding.blocks())
        .map(|finding| format!(" [{}] {}", finding.code, finding.evidence));
    let _ = driver.record(Some(format!(
        "{}{}",
        failure.message,
        causes.collect::<String>()
    )));
    let (flags, repeated) = (session.flags(), driver.run.plan.repeated());
    Err(failure.hint(format!(
        "to go on with the recovery, run `replace-node resume{flags}` on this machine. To add a flag, give it to `{repeated}{flags}`"
    )))
}
