//! Going on with an open run: show it, confirm it, amend it and drive it.

use serde_json::json;

use super::prompt;
use super::render::ui::wrap;
use super::render::{impact, journal_text, plan_text};
use super::session::{Intent, Session};
use crate::journal::Stored;
use crate::journal::stored_plan::StoredPlan;
use crate::model::{Journal, Request, State};
use crate::service::{
    Amended, Exit, Failure, Outcome, Overview, Record, nothing_open, task_in_progress,
};

/// What going on with `journal` would do. Changes nothing.
async fn preview(session: &Session, journal: &Journal, amended: Option<&Amended>) -> Outcome {
    let plan = amended.map_or(&journal.plan, |amended| &amended.plan);
    let changes = amended.map_or(&[][..], |amended| &amended.changes);
    let left = Vec::from_iter(
        plan.steps
            .iter()
            .filter(|step| !journal.finished.contains(step)),
    );
    let report = json!({
        "outcome": Exit::Done, "run": Overview::of(journal), "plan": StoredPlan::from(plan),
        "changes": changes, "stepsLeft": left,
    });
    let setting = session.setting(plan, &journal.terms).await;
    session.ui.result(&report, || {
        plan_text::open_plan(plan, &setting, &journal.finished) + &described(journal, changes)
    });
    session.ui.note("Dry run: nothing was changed.");
    Ok(Exit::Done)
}

fn described(journal: &Journal, changes: &[String]) -> String {
    let mut text = wrap("", &journal_text::headline(journal, "open"));
    text.extend(changes.iter().map(|change| wrap("  amend: ", change)));
    text
}

/// `ahead` is shown last.
pub fn confirm(
    session: &Session,
    journal: &Journal,
    (changes, ahead): (&[String], &str),
    question: &str,
) -> Result<(), Failure> {
    session.ui.note(
        &(described(journal, changes)
            + &impact::cluster(&journal.plan, session.service.cluster.server())
            + ahead),
    );
    prompt::confirm(session.ui, session.yes, question)
}

pub async fn carry_on(
    session: &Session,
    stored: Stored,
    amendment: Option<&Request>,
    dry_run: bool,
) -> Outcome {
    go_on(session, stored, amendment, dry_run, Intent::Finish).await
}

/// A run that is over and has not been filed is only filed.
pub async fn go_on(
    session: &Session,
    stored: Stored,
    amendment: Option<&Request>,
    dry_run: bool,
    intent: Intent,
) -> Outcome {
    let seen = stored.journal.clone();
    let unfiled = |error| {
        Failure::stopped(format!(
            "the run is over, but its record could not be saved: {error}"
        ))
    };
    if !dry_run && (session.service.file_if_over(&stored).await).map_err(unfiled)? {
        return session.ended(&seen, Intent::Finish);
    }
    let amended = session.service.amendment(amendment, &seen).await?;
    if dry_run {
        return preview(session, &seen, amended.as_ref()).await;
    }
    confirm(
        session,
        &seen,
        (
            amended.as_ref().map_or(&[], |amended| &amended.changes),
            &impact::ahead(
                amended.as_ref().map_or(&seen.plan, |amended| &amended.plan),
                &seen,
            ),
        ),
        if intent == Intent::EndMaintenance {
            "Is the work finished, and may the server be powered on?"
        } else {
            "Resume it?"
        },
    )?;
    let lease = session.take_up(stored, intent).await?;
    if let Some(amended) = amended {
        session.service.amend(&lease, &seen, amended).await?;
    }
    session.drive(&lease, intent).await
}

/// With no run open, reports the last one if it `counts`. Whoever lost the last process cannot
/// know whether it had finished.
pub async fn last_run(
    session: &Session,
    wanted: Option<&str>,
    counts: impl Fn(&Journal) -> bool,
) -> Outcome {
    if let Some(task) = session.service.open_task(wanted).await? {
        return Err(task_in_progress(&task).into());
    }
    let last = session.service.last_run(wanted).await?;
    let last = last.filter(|last| last.state != State::Aborted && counts(last));
    let last = &last.ok_or_else(|| nothing_open(wanted))?;
    if let Some(why) = session.service.outdated(last, wanted).await? {
        let hint = format!(
            "the last run, {}, is not what you want to continue: {why}. A command that was refused has left no run, so give it again",
            last.plan.run
        );
        return Err(nothing_open(wanted).hint(hint));
    }
    session
        .ui
        .note("No run is open. The last one has finished:");
    session.ui.result(&Record::of(last), || {
        journal_text::summary(last, None, &session.commands(&last.plan))
    });
    Ok(if last.state.is_success() {
        Exit::Done
    } else {
        Exit::Stopped
    })
}
