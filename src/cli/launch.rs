//! From an assessment to a run: show the plan, confirm it, and start.

use serde::Serialize;
use serde_json::Value;

use crate::adapter::backup::check_writable;
use crate::adapter::store::Stored;
use crate::cli::failure::{Exit, Failure, Outcome};
use crate::cli::request_args::DryRunArgs;
use crate::cli::session::Session;
use crate::cli::{guided, plan_text, prompt, resume, save, ui};
use crate::manifest::{render, replacement};
use crate::model::finding::{Code, Finding};
use crate::model::group::arrival;
use crate::model::journal::{Journal, State};
use crate::model::names::NodeName;
use crate::model::plan::Plan;
use crate::model::request::{Job, Request};
use crate::model::time::{Time, minutes, span};
use crate::workflow::batch::add_hooks;
use crate::workflow::survey::{Assessment, Survey};

/// A script that repeats its command after a lost exit status must not wipe the node twice.
pub fn just_replaced(finished: &[Stored], node: &NodeName, now: Time) -> Option<Finding> {
    finished
        .iter()
        .rev()
        .map(|run| &run.journal)
        .find_map(|journal| {
            let (plan, age) = (&journal.plan, now.since(journal.entries.last()?.at));
            let made = match &plan.new {
                Some(new) => new.name == *node,
                None => journal.done.contains(&arrival(node)),
            };
            (made && journal.state != State::Aborted && age < minutes(60)).then(|| {
                let evidence = format!(
                    "{node} is Ready, and run {} made it {} ago.",
                    plan.run,
                    span(age)
                );
                Finding::blocker(
                    Code::JustReplaced,
                    evidence,
                    "To replace it once more, add --again.",
                )
            })
        })
}

pub fn backup_possible(plan: &Plan, folder: &std::path::Path) -> Option<Finding> {
    let why = plan.backs_up().then(|| check_writable(folder).err())??;
    let evidence = format!("The backup could not be saved: {why}.");
    Some(Finding::blocker(
        Code::BackupImpossible,
        evidence,
        "Choose another folder with --backup-dir.",
    ))
}

/// The open run that a repeated command stands for. `concerns` picks the runs in its way, and
/// `same` says whether such a run does just what is asked now.
pub fn open_run<'a>(
    survey: &'a Survey,
    job: Job,
    dry: &DryRunArgs,
    concerns: impl Fn(&Plan) -> bool,
    same: impl Fn(&Plan) -> bool,
) -> Result<Option<&'a Journal>, Failure> {
    let mut open = survey
        .open_runs
        .iter()
        .filter(|open| open.state != State::Aborted);
    match open.find(|open| concerns(&open.plan)) {
        Some(open) if dry.dry_run || open.plan.job != job || !same(&open.plan) => {
            let (subject, state) = (open.plan.subject(), open.state.as_str());
            let evidence = format!(
                "Run {} ({}) is {state}, at \"{}\".",
                open.plan.run,
                open.plan.title(),
                open.step().title()
            );
            let next = format!(
                "Finish it with `replace-node resume {subject}`, or end it with `replace-node abort {subject}`."
            );
            Err(refusal(vec![Finding::blocker(
                Code::RunInProgress,
                evidence,
                next,
            )]))
        }
        open => Ok(open),
    }
}

/// Plans and runs a job on one node.
pub async fn start(
    session: &Session,
    job: Job,
    mut request: Request,
    dry: &DryRunArgs,
    again: bool,
) -> Outcome {
    let ui = session.ui;
    let (site, survey) = session.survey(job, Some(&request.node)).await?;
    let concerns = |plan: &Plan| plan.names().contains(&request.node.as_str());
    if let Some(open) = open_run(&survey, job, dry, concerns, |plan| plan.batch.is_none())? {
        return resume::again(session, &request, open).await;
    }
    let guided = ui.interactive() && !session.run.yes;

    let mut assessment = loop {
        let assessed = site.assess(job, &request, &survey).await;
        let assessment = assessed.map_err(|bad| {
            Failure::bad_input(bad.0).hint("`replace-node status` lists the nodes and hosts")
        })?;
        if !(guided && assessment.blocked() && guided::ask(ui, &assessment, &mut request)?) {
            break assessment;
        }
    };
    let old = assessment.plan.as_ref().and_then(|plan| plan.old.as_ref());
    if !again && old.is_some_and(|old| old.drain.is_some()) {
        let finished = session.finished_runs().await?;
        assessment
            .findings
            .extend(just_replaced(&finished, &request.node, survey.facts.now));
    }
    let permissions = site
        .missing_permissions(job, &request.node, &survey, &assessment.needs)
        .await;
    launch(session, assessment, permissions, dry).await
}

pub async fn launch(
    session: &Session,
    mut assessment: Assessment,
    permissions: Option<Finding>,
    dry: &DryRunArgs,
) -> Outcome {
    let Session { ui, run, .. } = session;
    // A dry run needs none of them, and whoever runs the real thing may be someone else.
    assessment.findings.extend(permissions.map(|finding| {
        if dry.dry_run {
            finding.into_warning()
        } else {
            finding
        }
    }));
    if let Some(plan) = &mut assessment.plan {
        add_hooks(plan, &run.hooks());
        assessment
            .findings
            .extend(backup_possible(plan, &run.etcd.backup_dir()));
    }
    if dry.dry_run {
        return dry_run(session, &assessment, dry);
    }
    let Some(plan) = assessment.plan.clone().filter(|_| !assessment.blocked()) else {
        return Err(refusal(assessment.findings));
    };
    ui.note(&plan_text::plan(&plan, session, &assessment.findings));
    prompt::require_consent(*ui, run.yes)?;
    if ui.interactive() && !run.yes {
        prompt::retype(*ui, plan.subject())?;
    }
    session.start(plan, &assessment.credentials).await
}

pub fn refusal(findings: Vec<Finding>) -> Failure {
    Failure::refused("refused; nothing was changed").findings(findings)
}

fn dry_run(session: &Session, assessment: &Assessment, args: &DryRunArgs) -> Outcome {
    #[derive(Serialize)]
    struct Report<'a> {
        outcome: Exit,
        plan: &'a Option<Plan>,
        findings: &'a [Finding],
        manifests: &'a [Value],
    }
    let Assessment {
        plan,
        findings,
        credentials,
        ..
    } = assessment;
    let mut manifests = plan
        .as_ref()
        .map(|plan| replacement::all(plan, credentials))
        .unwrap_or_default();
    if !args.show_secrets {
        manifests = manifests.iter().map(render::withhold).collect();
    }
    if let Some(folder) = args.output_dir.as_ref().filter(|_| !assessment.blocked()) {
        save::save(folder, &manifests)?;
    }
    let outcome = if assessment.blocked() {
        Exit::Refused
    } else {
        Exit::Done
    };
    session.ui.result(
        &Report {
            outcome,
            plan,
            findings,
            manifests: &manifests,
        },
        || match plan {
            Some(plan) if manifests.is_empty() => plan_text::plan(plan, session, findings),
            Some(plan) => format!(
                "{}\nWould create:\n{}",
                plan_text::plan(plan, session, findings),
                render::yaml(&manifests)
            ),
            None => ui::findings(findings),
        },
    );
    let verdict = if assessment.blocked() {
        "A real run would be refused."
    } else {
        "Nothing stands in the way."
    };
    session
        .ui
        .note(&format!("Dry run: nothing was changed. {verdict}"));
    Ok(outcome)
}
