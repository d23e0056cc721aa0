//! From a plan to a run: show it, confirm it, and start or go on.

use std::path::PathBuf;

use serde::Serialize;
use serde_json::{Value, json};

use super::args::{DryRunArgs, flags_of};
use super::files::{new_file, save};
use super::render::{change_page, impact, plan_text, ui};
use super::resumption::carry_on;
use super::session::Session;
use super::{guided, prompt};
use crate::domain::host::replacement;
use crate::domain::hub::{self, manifests::Manifests};
use crate::domain::objects::render;
use crate::journal::stored_plan::StoredPlan;
use crate::model::{Batch, Finding, Job, NodeName, Request, Terms, quoted};
use crate::service::{
    Assessment, Estimate, Exit, Outcome, Planned, SavedPlan, nothing_open, refusal,
};

/// Plans and runs a job on one node, asking a person for whatever is missing.
pub async fn one_node(
    session: &Session,
    job: Job,
    mut request: Request,
    dry: &DryRunArgs,
) -> Outcome {
    request.node = session.service.full_name(request.node).await?;
    let planning = session.planning(job, Some(&request.node), dry).await?;
    // An answer is no part of the command, and so could not be saved or repeated.
    let guided = session.ui.interactive()
        && !session.yes
        && dry.save_plan.is_none()
        && session.purpose.saved.is_none();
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
) -> Outcome {
    let (job, planning) = (batch.job(), session.planning(batch.each, None, dry).await?);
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
        Planned::New(assessment) if dry.dry_run => return dry_run(session, &assessment, dry).await,
        Planned::New(assessment) => assessment,
        Planned::Open(run, supplied) => {
            let wanted = Some(run.as_str());
            let stored = session
                .find(wanted)
                .await?
                .ok_or_else(|| nothing_open(wanted))?;
            return carry_on(session, stored, supplied.as_deref(), false).await;
        }
    };
    let Some(cleared) = assessment.cleared() else {
        return Err(refusal(assessment.findings));
    };
    let plan = cleared.plan();
    let setting = session.setting(plan, &Terms::default()).await;
    session
        .ui
        .note(&plan_text::plan(plan, &setting, &assessment.findings));
    if session.ui.interactive() && !session.yes {
        session
            .ui
            .note(&impact::recap("You are about to", plan, &setting));
    }
    prompt::retype(session.ui, session.yes, plan.subject())?;
    session.start(cleared).await
}

async fn dry_run(session: &Session, assessment: &Assessment, args: &DryRunArgs) -> Outcome {
    #[derive(Serialize)]
    struct Report<'a> {
        outcome: Exit,
        plan: Option<StoredPlan>,
        estimate: Option<&'a Estimate>,
        findings: &'a [Finding],
        manifests: &'a [Value],
    }
    let (plan, findings) = (&assessment.plan, &assessment.findings);
    let shown = match plan {
        Some(plan) => Some((plan, session.setting(plan, &Terms::default()).await)),
        None => None,
    };
    // --output-dir makes its own folder, so a file may go into it.
    let is_apart = |path: &&PathBuf| path.exists() || path.parent() != args.output_dir.as_deref();
    for path in args
        .save_plan
        .iter()
        .chain(&args.report)
        .filter(is_apart)
        .filter(|_| !assessment.blocked())
    {
        new_file::check(path)?;
    }
    let mut saved_files = Vec::new();
    let credentials = &assessment.credentials;
    let for_hub = Manifests::staged(credentials).unwrap_or_default();
    let for_hub = if args.show_secrets {
        for_hub
    } else {
        for_hub.withheld()
    };
    let created = |plan| {
        [
            replacement::all(plan, credentials),
            hub::manifests::created(plan, credentials.new.as_ref(), &for_hub),
        ]
        .concat()
    };
    let mut manifests = plan.as_ref().map(created).unwrap_or_default();
    if !args.show_secrets {
        manifests = manifests.iter().map(render::withhold).collect();
    }
    if let Some(folder) = args.output_dir.as_ref().filter(|_| !assessment.blocked()) {
        let commits = plan
            .iter()
            .flat_map(|plan| hub::commits::all(plan, &for_hub));
        save::save_with_commits(
            folder,
            &manifests,
            commits.map(|own| (own.file_name, own.text)),
        )?;
    }
    if let (Some(path), Some(plan), false) = (&args.save_plan, plan, assessment.blocked()) {
        let saved = SavedPlan::new(
            session.service.cluster.server(),
            [
                session.command.clone(),
                flags_of(&session.service.options.terms),
            ]
            .concat(),
            plan,
            &assessment.credentials,
        );
        new_file::write(path, saved.write().as_bytes())?;
        saved_files.push(format!(
            "Saved the plan. To carry it out, run `replace-node apply {}`.",
            quoted(&path.display().to_string())
        ));
    }
    if let (Some(path), Some((plan, setting)), false) = (&args.report, &shown, assessment.blocked())
    {
        new_file::write(path, change_page::page(plan, setting, findings).as_bytes())?;
        saved_files.push(format!("Saved the report in {}.", path.display()));
    }
    let (outcome, verdict) = match assessment.blocked() {
        true if args.save_plan.is_some() => (
            Exit::Refused,
            "A real run would be refused, so no plan was saved.",
        ),
        true if args.report.is_some() => (
            Exit::Refused,
            "A real run would be refused, so no report was saved.",
        ),
        true => (Exit::Refused, "A real run would be refused."),
        false => (Exit::Done, "A real run could start."),
    };
    session.ui.result(
        &Report {
            outcome,
            plan: plan.as_ref().map(StoredPlan::from),
            estimate: shown.as_ref().map(|(_, setting)| &setting.estimate),
            findings,
            manifests: &manifests,
        },
        || match &shown {
            Some((plan, setting)) if manifests.is_empty() => {
                plan_text::plan(plan, setting, findings)
            }
            Some((plan, setting)) => format!(
                "{}\nWould create:\n{}",
                plan_text::plan(plan, setting, findings),
                render::yaml(&manifests)
            ),
            None => ui::findings(findings),
        },
    );

    if let Some((plan, setting)) = shown
        .as_ref()
        .filter(|_| session.ui.interactive() && !manifests.is_empty())
    {
        // The manifests have pushed the plan off the screen.
        session.ui.note(&match assessment.blocked() {
            true => ui::findings(&Vec::from_iter(
                findings.iter().filter(|own| own.blocks()).cloned(),
            )),
            false => impact::recap("A real run would", plan, setting),
        });
    }
    session.ui.note_if_any(&saved_files.join("\n"));
    session
        .ui
        .note(&format!("Dry run: nothing was changed. {verdict}"));
    Ok(outcome)
}
