//! `resume` and `abort`: take up a run from its journal alone.

use clap::Args;

use crate::cli::args::{ClusterArgs, DrainArgs, RunArgs, ServerArgs};
use crate::cli::launch::{carry_on, confirm};
use crate::cli::render::audit;
use crate::cli::render::ui::Ui;
use crate::cli::session::{Intent, Session};
use crate::model::{DrainOptions, HostName, NodeName, Request, State, Waivers};
use crate::service::{Exit, Failure, Outcome, Record, nothing_open};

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
    if let Some(stored) = session.find(wanted).await? {
        return carry_on(&session, stored, amends.then_some(&request)).await;
    }
    // Whoever lost the last process cannot know whether it had finished.
    match &session.service.last_run(wanted).await? {
        Some(last) if last.state != State::Aborted && !amends => {
            ui.note("No run is open. The last one has finished:");
            ui.result(&Record::of(last), || {
                audit::summary(last, None, |verb| session.command(verb, &last.plan))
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

pub async fn abort(args: AbortArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let session = Session::open(cluster, args.run, ui).await?;
    let wanted = args.node.as_deref();
    let stored = session
        .find(wanted)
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
