//! From a plan to a run: show it, confirm it, and start or go on.

use serde::Serialize;
use serde_json::{Value, json};

use super::args::DryRunArgs;
use super::files::save;
use super::render::plan_text;
use super::render::ui::{self, wrap};
use super::session::{Intent, Session};
use super::{guided, prompt};
use crate::journal::Stored;
use crate::journal::v1::StoredPlan;
use crate::manifest::{render, replacement};
use crate::model::{Batch, Finding, Job, Journal, NodeName, Request};
use crate::service::{Assessment, Exit, Failure, Outcome, Planned, nothing_open, refusal};

/// Plans and runs a job on one node, asking a person for whatever is missing.
pub async fn one_node(
    session: &Session,
    job: Job,
    mut request: Request,
    dry: &DryRunArgs,
    again: bool,
) -> Outcome {
    let planning = session
        .service
        .planning(job, Some(&request.node), dry.purpose(again))
        .await?;
    let guided = session.ui.interactive() && !session.yes;
    loop {
        match planning.node(&request).await? {
            Planned::New(new)
                if guided && new.blocked() && guided::ask(session.ui, &new, &mut request)? => {}
            planned => return launch(session, planned, dry).await,
        }
    }
}

pub async fn many_nodes(
    session: &Session,
    batch: Batch,
    names: Vec<NodeName>,
    dry: &DryRunArgs,
    again: bool,
) -> Outcome {
    let (job, planning) = (
        batch.job(),
        session
            .service
            .planning(batch.each, None, dry.purpose(again))
            .await?,
    );
    if let Some(planned) = planning.batch(batch, names).await? {
        return launch(session, planned, dry).await;
    }
    let why = match job {
        Job::Remove => "Every worker is in the file; nothing to remove.",
        _ => "Nothing is left to recycle.",
    };
    session
        .ui
        .result(&json!({"outcome": Exit::Done, "nodes": []}), || why.into());
    Ok(Exit::Done)
}

pub async fn launch(session: &Session, planned: Planned, dry: &DryRunArgs) -> Outcome {
    let assessment = match planned {
        Planned::New(assessment) if dry.dry_run => return dry_run(session, &assessment, dry),
        Planned::New(assessment) => assessment,
        Planned::Open(run, supplied) => {
            let wanted = Some(run.as_str());
            let stored = session
                .find(wanted)
                .await?
                .ok_or_else(|| nothing_open(wanted))?;
            return carry_on(session, stored, supplied.as_deref()).await;
        }
    };
    let Some(plan) = assessment.plan.as_ref().filter(|_| !assessment.blocked()) else {
        return Err(refusal(assessment.findings));
    };
    session.ui.note(&plan_text::plan(
        plan,
        session.place(),
        &assessment.findings,
    ));
    prompt::require_consent(session.ui, session.yes)?;
    if !session.yes {
        prompt::retype(session.ui, plan.subject())?;
    }
    session.start(plan, &assessment.credentials).await
}

fn dry_run(session: &Session, assessment: &Assessment, args: &DryRunArgs) -> Outcome {
    #[derive(Serialize)]
    struct Report<'a> {
        outcome: Exit,
        plan: Option<StoredPlan>,
        findings: &'a [Finding],
        manifests: &'a [Value],
    }
    let (plan, findings) = (&assessment.plan, &assessment.findings);
    let created = |plan| replacement::all(plan, &assessment.credentials);
    let mut manifests = plan.as_ref().map(created).unwrap_or_default();
    if !args.show_secrets {
        manifests = manifests.iter().map(render::withhold).collect();
    }
    if let Some(folder) = args.output_dir.as_ref().filter(|_| !assessment.blocked()) {
        save::save(folder, &manifests)?;
    }
    let (outcome, verdict) = match assessment.blocked() {
        true => (Exit::Refused, "A real run would be refused."),
        false => (Exit::Done, "Nothing stands in the way."),
    };
    session.ui.result(
        &Report {
            outcome,
            plan: plan.as_ref().map(StoredPlan::from),
            findings,
            manifests: &manifests,
        },
        || match plan {
            Some(plan) if manifests.is_empty() => plan_text::plan(plan, session.place(), findings),
            Some(plan) => format!(
                "{}\nWould create:\n{}",
                plan_text::plan(plan, session.place(), findings),
                render::yaml(&manifests)
            ),
            None => ui::findings(findings),
        },
    );

    session
        .ui
        .note(&format!("Dry run: nothing was changed. {verdict}"));
    Ok(outcome)
}

pub fn confirm(
    session: &Session,
    journal: &Journal,
    changes: &[String],
    question: &str,
) -> Result<(), Failure> {
    let plan = &journal.plan;
    let mut text = wrap(
        "",
        &format!(
            "Run {} ({}), started by {}, is {} at \"{}\".",
            plan.run,
            plan.title(),
            journal.started_by,
            journal.state,
            journal.step().title(),
        ),
    );
    text.extend(changes.iter().map(|change| wrap("  amend: ", change)));
    session.ui.note(&text);
    prompt::require_consent(session.ui, session.yes)?;
    if session.yes || prompt::yes(question)? {
        return Ok(());
    }
    Err(Failure::refused("not confirmed; nothing was changed"))
}

pub async fn carry_on(session: &Session, stored: Stored, amendment: Option<&Request>) -> Outcome {
    let seen = stored.journal.clone();
    if seen.state.over() {
        let filed = session.service.store().close(&stored).await;
        filed.map_err(|error| {
            Failure::stopped(format!("the run is over, but could not be filed: {error}"))
        })?;
        return session.ended(&seen, Intent::Finish);
    }
    if seen.plan.hooks.is_empty() && !session.service.options.hooks.is_empty() {
        return Err(Failure::bad_input(
            "this run was started with no hooks, and cannot gain any",
        ));
    }
    let amended = match amendment {
        Some(request) => session.service.amendment(request, &seen).await?,
        None => None,
    };
    confirm(
        session,
        &seen,
        amended.as_ref().map_or(&[], |amended| &amended.changes),
        "Resume it?",
    )?;
    let lease = session.take_up(stored).await?;
    if let Some(amended) = amended {
        session.service.amend(&lease, &seen, amended).await?;
    }
    session.drive(&lease, Intent::Finish).await
}
