//! `replace` and `repair-etcd`: plan, show, confirm, run.

use std::path::PathBuf;

use clap::Args;
use serde::Serialize;
use serde_json::Value;

use super::connect::{ClusterArgs, unreadable_store};
use super::failure::{Exit, Failure, Outcome};
use super::request_args::{DrainArgs, DryRunArgs, RunArgs, ServerArgs};
use super::session::Session;
use super::ui::{self, Ui};
use super::{guided, inventory_file, plan_text, prompt, resume, save};
use crate::adapter::backup::check_writable;
use crate::adapter::store::Store;
use crate::engine::intake::Intake;
use crate::manifest::{render, replacement};
use crate::model::finding::{Code, Finding};
use crate::model::journal::State;
use crate::model::labels::{Taint, parse_label};
use crate::model::names::{HostName, NodeName};
use crate::model::plan::{Job, Plan, Step};
use crate::model::request::{Redeploy, Request};
use crate::model::time::{minutes, span};
use crate::workflow::survey::{Assessment, Survey};

#[derive(Args)]
pub struct ReplaceArgs {
    /// The Node to replace, dead or alive
    node: NodeName,
    /// The replacement: an inventory row or an available host [default: the same server]
    #[arg(long, value_name = "NAME")]
    with: Option<HostName>,
    /// A file that describes servers; NODE's row is the server behind it now
    #[arg(long, value_name = "FILE")]
    inventory: Option<PathBuf>,
    /// When to force an etcd redeployment
    #[arg(long, value_enum, default_value_t, value_name = "WHEN")]
    redeploy: Redeploy,
    /// Replace a Ready node even though a run has only just made it
    #[arg(long)]
    again: bool,
    #[command(flatten)]
    dry_run: DryRunArgs,
    #[command(flatten)]
    server: ServerArgs,
    /// Add or change a label; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_label, help_heading = "The new node")]
    label: Vec<(String, String)>,
    /// Add or change a taint; may be repeated
    #[arg(long, value_name = "KEY=VALUE:EFFECT", help_heading = "The new node")]
    taint: Vec<Taint>,
    /// Do not carry this label or taint over; may be repeated
    #[arg(long, value_name = "KEY", help_heading = "The new node")]
    drop_label: Vec<String>,
    #[command(flatten)]
    drain: DrainArgs,
    #[command(flatten)]
    run: RunArgs,
}

#[derive(Args)]
pub struct RepairArgs {
    /// The Ready node whose etcd member is broken
    node: NodeName,
    #[command(flatten)]
    dry_run: DryRunArgs,
    #[command(flatten)]
    run: RunArgs,
}

pub async fn replace(args: ReplaceArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let request = Request {
        inventory: args
            .inventory
            .as_deref()
            .map(inventory_file::load)
            .transpose()?
            .unwrap_or_default(),
        with: args.with,
        redeploy: args.redeploy,
        drain: args.drain.options(),
        labels: args.label.into_iter().collect(),
        taints: args.taint,
        drop_labels: args.drop_label,
        ..args.server.request(args.node)?
    };
    let session = Session::open(cluster, args.run, ui).await?;
    start(&session, Job::Replace, request, &args.dry_run, args.again).await
}

pub async fn repair(args: RepairArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let session = Session::open(cluster, args.run, ui).await?;
    let request = Request {
        node: args.node,
        ..Request::default()
    };
    start(&session, Job::RepairEtcd, request, &args.dry_run, false).await
}

/// A script that repeats its command after a lost exit status must not wipe the node twice.
async fn just_replaced(store: &Store, plan: &Plan, survey: &Survey) -> Option<Finding> {
    let old = plan.old.as_ref().filter(|old| old.drain.is_some())?;
    let runs = store.finished_runs().await.ok()?;
    runs.iter().rev().find_map(|run| {
        let journal = &run.journal;
        let age = survey.facts.now.since(journal.entries.last()?.at);
        let made_it =
            journal.state != State::Aborted && journal.plan.new.as_ref()?.name == old.name;
        (made_it && age < minutes(60)).then(|| {
            let evidence = format!(
                "{} is Ready, and run {} made it {} ago.",
                old.name,
                journal.plan.run,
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
    let why = plan
        .steps
        .contains(&Step::Backup)
        .then(|| check_writable(folder).err())??;
    let evidence = format!("The backup could not be saved: {why}.");
    Some(Finding::blocker(
        Code::BackupImpossible,
        evidence,
        "Choose another folder with --backup-dir.",
    ))
}

async fn start(
    session: &Session,
    job: Job,
    mut request: Request,
    dry: &DryRunArgs,
    again: bool,
) -> Outcome {
    let Session {
        ui, cluster, run, ..
    } = session;
    let (ui, store) = (*ui, session.store());
    let profile = super::connect::profile(cluster).await?;
    let intake = Intake::new(cluster, run.etcd.etcd_direct);
    let survey = intake.survey(&profile, Some(&request.node)).await;
    let survey = survey.map_err(|error| unreadable_store(cluster, &error))?;
    let mut own_runs = survey
        .open_runs
        .iter()
        .filter(|open| open.state != State::Aborted);
    if let Some(open) = own_runs.find(|open| open.plan.names().contains(&request.node.as_str())) {
        if dry.dry_run || open.plan.job != job {
            let (subject, state) = (open.plan.subject(), open.state.as_str());
            let evidence = format!(
                "Run {} on {subject} is {state}, at \"{}\".",
                open.plan.run,
                open.step().title()
            );
            let next = format!(
                "Finish it with `replace-node resume {subject}`, or end it with `replace-node abort {subject}`."
            );
            return Err(refusal(vec![Finding::blocker(
                Code::RunInProgress,
                evidence,
                next,
            )]));
        }
        return resume::again(session, &request, open).await;
    }

    let guided = ui.interactive() && !run.yes;
    let permissions = intake
        .missing_permissions(job, &request.node, &survey)
        .await;
    let mut assessment = loop {
        let assessed = intake.assess(job, &request, &survey).await;
        let assessment = assessed.map_err(|bad| {
            Failure::bad_input(bad.0).hint("`replace-node status` lists the nodes and hosts")
        })?;
        if !(guided && assessment.blocked() && guided::ask(ui, &assessment, &mut request)?) {
            break assessment;
        }
    };
    // A dry run needs none of them, and whoever runs the real thing may be someone else.
    assessment.findings.extend(permissions.map(|finding| {
        if dry.dry_run {
            finding.into_warning()
        } else {
            finding
        }
    }));
    if let Some(plan) = &assessment.plan {
        assessment
            .findings
            .extend(backup_possible(plan, &run.etcd.backup_dir()));
        if !again {
            assessment
                .findings
                .extend(just_replaced(&store, plan, &survey).await);
        }
    }
    if dry.dry_run {
        return dry_run(session, &assessment, dry);
    }
    let Some(plan) = assessment.plan.clone().filter(|_| !assessment.blocked()) else {
        return Err(refusal(assessment.findings));
    };
    ui.note(&plan_text::plan(&plan, session, &assessment.findings));
    prompt::require_consent(ui, run.yes)?;
    if guided {
        prompt::retype(ui, plan.subject())?;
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
