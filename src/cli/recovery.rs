//! Drives a recovery in the foreground, with the ordinary runs that it needs.

use std::time::{Duration, Instant};

use serde_json::json;

use super::args::DryRunArgs;
use super::files::{inventory_file, unpacked};
use super::launch::one_node;
use super::prompt;
use super::render::progress::Progress;
use super::render::ui::{Ui, printable, wrap};
use super::render::{audit, recovery_text};
use super::resumption::go_on;
use super::session::{Intent, Session, interrupted};
use crate::adapter::process;
use crate::model::{BmcAccess, Ending, Job, NodeName, OldServer, RecoveryStep, Request, RunId};
use crate::service::notification::{self, Occasion};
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

async fn take_up(
    session: &Session,
    open: OpenRecovery,
    question: &str,
) -> Result<RecoveryDriver, Failure> {
    session.ui.note(&described(&open));
    prompt::confirm(session.ui, session.yes, question)?;
    session.service.take_up_recovery(open, &who()).await
}

pub async fn carry_on(session: &Session, open: OpenRecovery, dry_run: bool) -> Outcome {
    if dry_run {
        let report = json!({"outcome": Exit::Done, "recovery": open.run, "changes": open.changes});
        session.ui.result(&report, || described(&open));
        return Ok(Exit::Done);
    }
    drive(
        session,
        take_up(session, open, "Resume it?").await?,
        Occasion::Resumed,
    )
    .await
}

pub async fn abandon(session: &Session, open: OpenRecovery) -> Outcome {
    let mut driver = take_up(session, open, "Abandon it?").await?;
    driver.abandon().await?;
    ended(session, &driver).await
}

async fn nested(session: &Session) -> Result<Session, Failure> {
    session
        .with(Ui {
            nested: true,
            ..session.ui
        })
        .await
}

/// On a machine that lacks the inventory, the BMC that the recovery has proved stands in for its row.
fn request(driver: &RecoveryDriver, job: Job, node: NodeName) -> Result<Request, Failure> {
    let plan = &driver.run.plan;
    let (server, login) = (
        plan.masters
            .iter()
            .find(|master| master.name == node)
            .and_then(|master| master.server.as_ref()),
        driver.keeper.logins().remove(&node),
    );
    let request = delegated(plan, job, node);
    Ok(match server {
        // This login has worked, and a rotation that was cut short leaves an older one in the host's Secret.
        _ if plan.request.inventory.is_empty() => Request {
            old: OldServer {
                login,
                ..request.old
            },
            ..request
        },
        _ if plan.request.inventory.iter().all(|path| path.exists()) => Request {
            inventory: inventory_file::load_given(&plan.request.inventory)?,
            ..request
        },
        Some(server) => Request {
            old: OldServer {
                bmc_address: Some(server.bmc.clone()),
                login,
                ..request.old
            },
            bmc: BmcAccess {
                trust: Some(server.trust.clone()),
                ..request.bmc
            },
            ..request
        },
        None => request,
    })
}

async fn adopted_run(session: &Session, run: &RunId) -> Outcome {
    let nested = nested(session).await?;
    let Some(stored) = nested.find(Some(run.as_str())).await? else {
        return Ok(Exit::Done);
    };
    let intent = if stored.journal.plan.departure().comes_back_as_it_was() {
        Intent::EndMaintenance
    } else {
        Intent::Finish
    };
    go_on(&nested, stored, None, false, intent).await
}

async fn ordinary_run(
    session: &Session,
    driver: &RecoveryDriver,
    job: Job,
    node: NodeName,
) -> Outcome {
    let (request, nested, started) = (
        request(driver, job, node)?,
        nested(session).await?,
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

async fn ended(session: &Session, driver: &RecoveryDriver) -> Outcome {
    let (run, folder) = (&driver.run, &session.service.options.backup_dir);
    let record = audit::file(folder, &run.plan.run, "md")
        .filter(|path| std::fs::write(path, printable(&recovery_text::markdown(run))).is_ok());
    driver.close().await.map_err(|finding| {
        Failure::stopped("the recovery is over, but is still open").findings([finding])
    })?;
    run.plan
        .backup
        .iter()
        .for_each(|backup| unpacked::remove(&backup.folder));
    notification::recovery(
        Occasion::Ended,
        run,
        &recovery_text::summary(run),
        &session.service.options.terms,
    );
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

/// Returns when the recovery has ended.
async fn work(session: &Session, driver: &mut RecoveryDriver) -> Result<(), Failure> {
    let progress = Progress::new(session.ui);
    let (report, begin) = (
        |event| progress.show(event),
        |step: RecoveryStep| progress.begin(step.declared().0),
    );
    loop {
        let paused = tokio::select! {
            paused = driver.advance(&report, &begin) => paused,
            () = interrupted() => return Err(Failure::stopped("interrupted")),
            never = progress.animate() => match never {},
        };
        progress.leave();
        let (outcome, node, command) = match paused {
            Ok(Pause::Ended) => return Ok(()),
            Ok(Pause::Delegate(job, node)) => {
                let command = if job == Job::TakeOut { "take-out " } else { "" };
                (
                    Box::pin(ordinary_run(session, driver, job, node.clone())).await,
                    node,
                    command,
                )
            }
            Ok(Pause::Resume(run)) => {
                let node = driver
                    .run
                    .adopted()
                    .map(|(_, node)| node.clone())
                    .unwrap_or_default();
                (Box::pin(adopted_run(session, &run)).await, node, "resume ")
            }
            Err(finding) => {
                return Err(Failure::stopped("the recovery has stopped").findings([finding]));
            }
        };
        outcome.map_err(|failure| {
            let message = format!("the run on {node} did not finish: {}", failure.message);
            let hint = format!("the API works again. You can run `replace-node {command}{node}` yourself, with any flag that it needs");
            Failure { exit: Exit::Stopped, message, unanswered: false, ..failure }.hint(hint)
        })?;
    }
}

pub async fn drive(session: &Session, mut driver: RecoveryDriver, occasion: Occasion) -> Outcome {
    let terms = &session.service.options.terms;
    notification::recovery(
        occasion,
        &driver.run,
        &format!("{} is driving it.", who()),
        terms,
    );
    session.keep_log(&driver.run.plan.run);
    let keeper = driver.keeper.clone();
    let worked = tokio::select! {
        worked = work(session, &mut driver) => worked,
        never = keeper.keep_alive() => match never {},
    };
    let Err(failure) = worked else {
        return ended(session, &driver).await;
    };
    let mut causes = failure.findings.iter().filter(|finding| finding.blocks());
    let why = String::from_iter(
        causes
            .clone()
            .map(|finding| format!(" [{}] {}", finding.code, finding.evidence)),
    );
    notification::recovery(
        Occasion::Stopped,
        &driver.run,
        &format!("Cause: {}{why}", failure.message),
        terms,
    );
    driver
        .stop(format!("{}{why}", failure.message), causes.next().cloned())
        .await;
    let (flags, repeated) = (session.flags(), driver.run.plan.repeated());
    let place = if driver.run.uses_api() {
        ""
    } else {
        " on this machine"
    };
    Err(failure.hint(format!("to go on with the recovery, run `replace-node resume{flags}`{place}. To add a flag, give it to `{repeated}{flags}`")))
}
