//! `resume` and `abort`: take up a run from its journal alone.

use std::time::{Duration, Instant};

use clap::Args;

use crate::adapter::api_error::ApiError;
use crate::adapter::store::{Records, StoreError, Stored};
use crate::cli::connect::{self, ClusterArgs, unreadable_store};
use crate::cli::failure::{Exit, Failure, Outcome};
use crate::cli::launch::refusal;
use crate::cli::progress::Progress;
use crate::cli::request_args::{DrainArgs, RunArgs, ServerArgs};
use crate::cli::session::{Intent, Session};
use crate::cli::ui::{self, Ui, wrap};
use crate::cli::{audit, prompt};
use crate::engine::intake::Intake;
use crate::engine::{Event, Lease};
use crate::model::action::some_of;
use crate::model::finding::{Code, Finding};
use crate::model::journal::{Journal, State};
use crate::model::names::{HostName, NodeName};
use crate::model::plan::{Fence, Network, Plan};
use crate::model::request::{Credentials, DrainOptions, Request, Waivers};
use crate::model::situation::Situation;
use crate::workflow::amend::{differences, not_dead};
use crate::workflow::batch::relaxed;

#[derive(Args)]
pub struct ResumeArgs {
    /// The run's node or ID, if several runs are open
    node: Option<String>,
    /// Correct the plan's BMC address, login, MAC, disk or name with the flags given
    #[arg(long)]
    amend: bool,
    /// Install this available host instead of the planned server
    #[arg(long, value_name = "NAME", requires = "amend", conflicts_with_all = ["bmc_address", "boot_mac"])]
    with: Option<HostName>,
    /// The node was Ready when the plan was made and has died since, so do not wait for its drain
    #[arg(long)]
    node_is_dead: bool,
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    drain: DrainArgs,
    #[command(flatten)]
    waivers: Waivers,
    #[command(flatten)]
    run: RunArgs,
}

#[derive(Args)]
#[command(mut_arg("before_hook", |arg| arg.hide(true)), mut_arg("after_hook", |arg| arg.hide(true)))]
pub struct AbortArgs {
    /// The run's node or ID, if several runs are open
    node: Option<String>,
    /// Close the run even if it has gone too far to be undone, and delete its credentials
    #[arg(long)]
    forget: bool,
    #[command(flatten)]
    run: RunArgs,
}

fn concerns(journal: &Journal, wanted: Option<&str>) -> bool {
    wanted.is_none_or(|name| {
        journal.plan.subject() == name
            || journal.plan.names().contains(&name)
            || journal.plan.run.as_str() == name
    })
}

/// The one open run that is meant. An API outage is waited out, since runs cause them.
async fn find(session: &Session, wanted: Option<&str>) -> Result<Option<Stored>, Failure> {
    let (progress, started) = (Progress::new(session.ui), Instant::now());
    let Records {
        runs: mut open,
        damaged,
    } = loop {
        match session.store().open_runs().await {
            Err(StoreError::Api(error @ (ApiError::Unavailable(_) | ApiError::Throttled(_))))
                if session
                    .run
                    .timeout
                    .is_none_or(|timeout| started.elapsed() < timeout) =>
            {
                progress.show(Event::Waiting(format!(
                    "{}: {error}",
                    session.cluster.server()
                )));
            }
            read => break read.map_err(|error| unreadable_store(&session.cluster, &error))?,
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    };
    open.retain(|stored| concerns(&stored.journal, wanted));
    // A batch takes up its nodes' runs itself, unless one of those is asked for by name.
    let runs: Vec<_> = open
        .iter()
        .map(|stored| {
            (
                stored.journal.plan.run.clone(),
                stored.journal.plan.parent.clone(),
            )
        })
        .collect();
    open.retain(|Stored { journal, .. }| match wanted {
        None => runs
            .iter()
            .all(|(run, _)| Some(run) != journal.plan.parent.as_ref()),
        Some(_) => runs
            .iter()
            .all(|(_, parent)| parent.as_ref() != Some(&journal.plan.run)),
    });
    if open.len() > 1 {
        let names = some_of(open.iter().map(|stored| stored.journal.plan.subject()));
        return Err(
            Failure::bad_input(format!("several runs are open: {names}"))
                .hint("name the node of the one that you mean"),
        );
    }
    // The run that is meant may be the one that cannot be read.
    if open.is_empty() && !damaged.is_empty() {
        return Err(refusal(
            damaged.iter().map(|record| record.finding(true)).collect(),
        ));
    }
    Ok(open.pop())
}

fn nothing_open(wanted: Option<&str>) -> Failure {
    let scope = wanted
        .map(|name| format!(" for {name}"))
        .unwrap_or_default();
    Failure::refused(format!("no run is open{scope}"))
        .hint("`replace-node runs` lists the finished ones")
}

fn confirm(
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
            journal.state.as_str(),
            journal.step().title(),
        ),
    );
    text.extend(changes.iter().map(|change| wrap("  amend: ", change)));
    session.ui.note(&text);
    prompt::require_consent(session.ui, session.run.yes)?;
    if session.run.yes || prompt::yes(question)? {
        return Ok(());
    }
    Err(Failure::refused("not confirmed; nothing was changed"))
}

struct Amended {
    plan: Plan,
    credentials: Credentials,
    changes: Vec<String>,
    installing: bool,
}

async fn assess(
    session: &Session,
    request: &Request,
    journal: &Journal,
) -> Result<Option<Amended>, Failure> {
    let cluster = &session.cluster;
    let unreadable = |error| unreadable_store(cluster, &error);
    let staged = session
        .store()
        .credentials(&journal.plan)
        .await
        .map_err(|error| unreadable(error.into()))?;
    if journal.plan.scope().is_some() {
        if request.describes_server() || request.with.is_some() {
            let evidence = "This run installs no server by itself, so it has none to correct.";
            return Err(refusal(vec![Finding::blocker(
                Code::AmendRefused,
                evidence,
                "In a batch, name the node whose run you mean.",
            )]));
        }
        if let Some(finding) = not_dead(request, &journal.plan, &cluster.nodes().await) {
            return Err(refusal(vec![finding]));
        }
        let plan = relaxed(&journal.plan, request);
        let changes = differences((&journal.plan, &staged), (&plan, &staged));
        return Ok((!changes.is_empty()).then_some(Amended {
            plan,
            credentials: staged,
            changes,
            installing: true,
        }));
    }
    let intake = Intake::new(cluster, session.run.etcd.etcd_direct);
    let survey = intake
        .survey(&connect::profile(cluster).await?, None)
        .await
        .map_err(unreadable)?;
    let assessment = intake.amend(request, journal, &staged, &survey).await;
    let Some(plan) = assessment.plan.clone().filter(|_| !assessment.blocked()) else {
        return Err(refusal(assessment.findings));
    };
    if !assessment.findings.is_empty() {
        session.ui.note(&ui::findings(&assessment.findings));
    }
    let changes = differences((&journal.plan, &staged), (&plan, &assessment.credentials));
    let installing = Situation {
        journal,
        facts: &survey.facts,
    }
    .installing();
    Ok((!changes.is_empty()).then_some(Amended {
        plan,
        credentials: assessment.credentials,
        changes,
        installing,
    }))
}

async fn apply(
    session: &Session,
    lease: &Lease,
    seen: &Journal,
    amended: Amended,
) -> Result<(), Failure> {
    let unsaved = |why: String| {
        Failure::stopped(format!("the amendment was not saved: {why}"))
            .hint("give the same command again")
    };
    let current = lease.stored().await.journal;
    if (current.cursor, &current.plan) != (seen.cursor, &seen.plan) {
        return Err(unsaved("the run has moved on since it was checked".into()));
    }
    let Amended {
        plan,
        credentials,
        changes,
        installing,
    } = amended;
    session
        .store()
        .stage(&plan, &credentials)
        .await
        .map_err(|error| unsaved(error.to_string()))?;
    let written = lease
        .write(None, |journal| {
            journal.amend(plan, &changes.join("; "), installing, session.cluster.now())
        })
        .await;
    written
        .map(drop)
        .map_err(|error| unsaved(error.to_string()))
}

async fn carry_on(session: &Session, stored: Stored, amendment: Option<Request>) -> Outcome {
    let seen = stored.journal.clone();
    if seen.state.over() {
        let filed = session.store().close(&stored).await;
        filed.map_err(|error| {
            Failure::stopped(format!("the run is over, but could not be filed: {error}"))
        })?;
        return session.ended(&seen, Intent::Finish);
    }
    if seen.plan.hooks.is_empty() && !session.run.hooks().is_empty() {
        return Err(Failure::bad_input(
            "this run was started with no hooks, and cannot gain any",
        ));
    }
    let amended = match &amendment {
        Some(request) => assess(session, request, &seen).await?,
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
        apply(session, &lease, &seen, amended).await?;
    }
    session.drive(&lease, Intent::Finish).await
}

pub async fn resume(args: ResumeArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    if args.server.redirects() && !args.amend {
        return Err(Failure::bad_input("these flags would change the plan")
            .hint("add --amend if that is what you mean"));
    }
    let mut request = Request {
        drain: args.drain.options(),
        with: args.with,
        node_is_dead: args.node_is_dead,
        waivers: args.waivers,
        ..args.server.request(NodeName::default())?
    };
    // Variables that are set for other commands must not rewrite a run's logins.
    if !args.amend && !args.server.gives_login() {
        (request.login, request.old_login) = (None, None);
    }
    let supplies = request.dhcp
        || request.network_data.is_some()
        || request.assume_off
        || request.trust.is_some()
        || request.node_is_dead
        || !request.waivers.is_empty();
    let amends = args.amend
        || args.server.gives_login()
        || supplies
        || request.drain != DrainOptions::default();
    let session = Session::open(cluster, args.run, ui).await?;
    let wanted = args.node.as_deref();
    if let Some(stored) = find(&session, wanted).await? {
        return carry_on(&session, stored, amends.then_some(request)).await;
    }
    // Whoever lost the last process cannot know whether it had finished.
    let finished = session.finished_runs().await?;
    match finished
        .iter()
        .rev()
        .map(|stored| &stored.journal)
        .find(|journal| concerns(journal, wanted))
    {
        Some(last) if last.state != State::Aborted && !amends => {
            ui.note("No run is open. The last one has finished:");
            ui.result(&audit::Record::of(last), || {
                audit::summary(last, None, &session)
            });
            Ok(if last.state == State::Succeeded {
                Exit::Done
            } else {
                Exit::Stopped
            })
        }
        _ => Err(nothing_open(wanted)),
    }
}

/// The original command, given again while its run is open.
pub async fn again(session: &Session, request: &Request, open: &Journal) -> Outcome {
    let plan = &open.plan;
    let differs = plan.new.as_ref().is_some_and(|new| {
        let name = request
            .new_name
            .as_ref()
            .map(NodeName::as_str)
            .or(request.with.as_ref().map(|with| with.as_str()));
        name.is_some_and(|name| name != new.name.as_str())
            || request
                .bmc_address
                .as_ref()
                .is_some_and(|given| given.endpoint() != new.bmc.endpoint())
            || request.boot_mac.is_some_and(|mac| mac != new.boot_mac)
            || request
                .root
                .as_ref()
                .is_some_and(|root| !new.has_root(root))
    });
    if differs {
        return Err(refusal(vec![Finding::blocker(
            Code::RunInProgress,
            format!(
                "Run {} is open, with another server, disk or name than these flags give.",
                plan.run
            ),
            "Go on with its plan by `replace-node resume`, or change it by `replace-node resume --amend`.",
        )]));
    }
    // Only what the run lacks is taken from the flags; its plan stands.
    let unstated = plan
        .new
        .as_ref()
        .is_some_and(|new| new.network == Network::Unstated);
    let by_bmc = plan
        .old
        .as_ref()
        .is_some_and(|old| matches!(old.fence, Fence::Redfish(_)));
    let drain = plan.old.as_ref().and_then(|old| old.drain.as_ref());
    let supplied = Request {
        dhcp: request.dhcp && (unstated || plan.batch.is_some()),
        network_data: request.network_data.clone().filter(|_| unstated),
        assume_off: request.assume_off && (by_bmc || plan.batch.is_some()),
        drain: request.drain.clone(),
        waivers: request.waivers,
        ..Request::default()
    };
    let amends = supplied.dhcp
        || supplied.waivers != plan.waivers
        || supplied.network_data.is_some()
        || supplied.assume_off
        || (drain.or(plan.batch.as_ref().map(|batch| &batch.drain)))
            .is_some_and(|d| *d != request.drain);
    match find(session, Some(plan.run.as_str())).await? {
        Some(stored) => carry_on(session, stored, amends.then_some(supplied)).await,
        None => Err(nothing_open(Some(plan.subject()))),
    }
}

pub async fn abort(args: AbortArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let session = Session::open(cluster, args.run, ui).await?;
    let wanted = args.node.as_deref();
    let stored = find(&session, wanted)
        .await?
        .ok_or_else(|| nothing_open(wanted))?;
    confirm(&session, &stored.journal, &[], "Abort it?")?;
    session
        .drive(
            &session.take_up(stored).await?,
            Intent::Abort {
                forget: args.forget,
            },
        )
        .await
}
