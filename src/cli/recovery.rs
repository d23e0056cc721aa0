//! Drives a recovery in the foreground, with the ordinary runs that it needs.

use std::time::{Duration, Instant};

use serde_json::json;

use super::args::DryRunArgs;
use super::files::inventory_file;
use super::launch::one_node;
use super::prompt;
use super::render::progress::Progress;
use super::render::ui::{Ui, printable};
use super::render::{audit, recovery_text};
use super::session::{Session, interrupted};
use crate::adapter::{log, process};
use crate::model::{
    Ending, Job, NodeName, Recovery, RecoveryRequest, RecoveryStep, Request, SshOptions, minutes,
};
use crate::service::{Exit, Failure, Outcome, Pause, RecoveryDriver, is_passing};

pub fn who() -> String {
    format!(
        "{} on {}",
        std::env::var("USER").unwrap_or("someone".into()),
        process::hostname()
    )
}

fn confirm(session: &Session, open: &Recovery, question: &str) -> Result<(), Failure> {
    session.ui.note(&recovery_text::headline(open));
    prompt::confirm(session.ui, session.yes, question)
}

/// A repeated command may add what the run has been waiting for.
fn amend(own: &mut RecoveryRequest, given: RecoveryRequest) {
    let new: Vec<_> = given
        .assume_off
        .into_iter()
        .filter(|name| !own.assume_off.contains(name))
        .collect();
    own.assume_off.extend(new);
    own.survivor = given.survivor.or(own.survivor.take());
    own.boot_seconds = own.boot_seconds.and(given.boot_seconds);
    own.trust = given.trust.or(own.trust.take());
    if given.ssh != SshOptions::default() {
        own.ssh = given.ssh;
    }
    if !given.inventory.is_empty() {
        own.inventory = given.inventory;
    }
}

pub async fn carry_on(
    session: &Session,
    open: &Recovery,
    given: Option<RecoveryRequest>,
    dry_run: bool,
) -> Outcome {
    if dry_run {
        session
            .ui
            .result(&json!({"outcome": Exit::Done, "recovery": open}), || {
                recovery_text::headline(open)
            });
        return Ok(Exit::Done);
    }
    confirm(session, open, "Resume it?")?;
    let mut driver = session.service.drive_recovery(None, &who())?;
    if let Some(given) = given {
        amend(&mut driver.run.plan.request, given);
        driver.record(None)?;
        // So that it connects as it was just told to.
        drop(driver);
        driver = session.service.drive_recovery(None, &who())?;
    }
    drive(session, driver).await
}

pub async fn abandon(session: &Session, open: &Recovery) -> Outcome {
    confirm(session, open, "Abandon it?")?;
    let mut driver = session.service.drive_recovery(None, &who())?;
    driver.abandon().await?;
    ended(session, &driver)
}

async fn ordinary_run(session: &Session, run: &Recovery, job: Job, node: NodeName) -> Outcome {
    let plan = &run.plan;
    let request = Request {
        inventory: inventory_file::load_given(&plan.request.inventory)?,
        trust: plan.request.trust.clone(),
        assume_off: job == Job::TakeOut
            && plan
                .masters
                .iter()
                .any(|master| master.name == node && plan.is_attested(master)),
        recovered: true,
        node,
        ..Request::default()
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
        match one_node(&nested, job, request.clone(), &DryRunArgs::default(), false).await {
            Err(failure) if is_passing(&failure) && started.elapsed() < minutes(20) => {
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
    // A run does not depend on its log.
    let _ = audit::file(
        &session.service.options.backup_dir,
        &driver.run.plan.run,
        "log",
    )
    .map(|path| log::keep_in(&path));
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
    Err(failure.hint(format!(
        "to go on with the recovery, run `replace-node resume{}` on this machine",
        session.flags()
    )))
}
