//! `resume` and `abort`: take up a run from its journal alone.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use crate::cli::args::{ClusterArgs, DrainArgs, DriveArgs, EtcdArgs, IsoArgs, RunArgs, ServerArgs};
use crate::cli::files::inventory_file;
use crate::cli::render::ui::{Ui, wrap};
use crate::cli::resumption::{carry_on, confirm, last_run};
use crate::cli::session::{Intent, Session};
use crate::cli::{prompt, recovery};
use crate::model::{HostName, NewServer, NodeName, OldServer, Request, State, Waivers};
use crate::service::{Exit, Failure, Outcome, may_abort, nothing_open, task_in_progress};

#[derive(Args)]
pub struct ResumeArgs {
    /// The run's node or ID, if several runs are open
    node: Option<String>,
    /// Correct the plan's BMC address, login, MAC, disk or name with the flags given
    #[arg(long)]
    amend: bool,
    /// Install this available host or inventory row instead of the planned server
    #[arg(long, value_name = "NAME", conflicts_with = "bmc_address")]
    with: Option<HostName>,
    /// A file with the row for --with, or with the logins of the run's BMCs. May be repeated, or name a folder
    #[arg(long, value_name = "FILE")]
    inventory: Vec<PathBuf>,
    /// Print the plan, the steps that are left and what the flags would amend, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Where a run through a hub writes its patches for Git [default: ./RUN-commits]
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// The node was Ready when the plan was made and has died since, so do not wait for its drain
    #[arg(long)]
    node_is_dead: bool,
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    iso: IsoArgs,
    #[command(flatten)]
    drain: DrainArgs,
    #[command(flatten)]
    waivers: Waivers,
    #[command(flatten)]
    run: RunArgs,
}

#[derive(Args)]

pub struct AbortArgs {
    /// The run's node or ID, if several runs are open
    node: Option<String>,
    /// Close the run even if it can no longer be undone, and delete its credentials
    #[arg(long)]
    forget: bool,
    #[command(flatten)]
    drive: DriveArgs,
    #[command(flatten)]
    etcd: EtcdArgs,
}

pub async fn resume(args: ResumeArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let amend = args.amend || args.with.is_some();
    if args.server.redirects() && !amend {
        return Err(Failure::bad_input("these flags would change the plan")
            .hint("add --amend if that is what you mean"));
    }
    let given = args.server.request(NodeName::default())?;
    let mut request = Request {
        drain: args.drain.options(),
        inventory: inventory_file::load_given(&args.inventory)?,
        waivers: args.waivers,
        new: NewServer {
            with: args.with,
            iso: args.iso.changes()?,
            ..given.new
        },
        old: OldServer {
            is_dead: args.node_is_dead,
            ..given.old
        },
        ..given
    };
    // Variables that are set for other commands must not rewrite a run's logins.
    if !amend && !args.server.gives_login() {
        (request.bmc.login, request.old.login) = (None, None);
    }
    let amendment = (amend || request.amends()).then_some(&request);
    let session = Session::open(cluster, args.run, ui)
        .await?
        .writing_commits_to(args.output_dir.as_ref());
    let wanted = args.node.as_deref();
    if let Some(open) = session.service.resumed_recovery(wanted, amendment).await? {
        return recovery::carry_on(&session, open, args.dry_run).await;
    }
    match session.find(wanted).await? {
        Some(stored) => carry_on(&session, stored, amendment, args.dry_run).await,
        None => last_run(&session, wanted, |_| amendment.is_none()).await,
    }
}

pub async fn abort(args: AbortArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let session = Session::open(cluster, RunArgs::without_hooks(args.drive, args.etcd), ui).await?;
    let wanted = args.node.as_deref();
    let Some(stored) = session.find(wanted).await? else {
        return abort_task(&session, wanted).await;
    };
    may_abort(&stored.journal, args.forget)?;
    let only_pauses = stored.journal.committed && !args.forget;
    if only_pauses {
        ui.note(&wrap("", "This run has passed its point of no return, so `abort` cannot undo it. It only pauses the run. Only `resume` finishes the work."));
    }
    if stored.journal.plan.batch().is_some() && !args.forget && !only_pauses {
        ui.note(&wrap("", "The nodes that are finished stay as they are. If the run of a node has passed its point of no return, `abort` only pauses the batch."));
    }
    confirm(
        &session,
        &stored.journal,
        (&[], ""),
        if only_pauses {
            "Pause it?"
        } else {
            "Abort it?"
        },
    )?;
    let intent = Intent::Abort {
        forget: args.forget,
    };
    session
        .drive(&session.take_up(stored, intent).await?, intent)
        .await
}

async fn abort_task(session: &Session, wanted: Option<&str>) -> Outcome {
    let task = session
        .service
        .open_task(wanted)
        .await?
        .ok_or_else(|| nothing_open(wanted))?;
    let finding = task_in_progress(&task);
    if task.lease.is_some() || task.recovery.is_some() {
        return Err(finding.into());
    }
    session.ui.note(&wrap("", &finding.evidence));
    prompt::confirm(session.ui, session.yes, "Abort it?")?;
    session.service.abort_task(&task).await?;
    session.ui.result(&json!({"outcome": State::Aborted, "run": task.run}), || {
        wrap("", &format!("Run {} is aborted. Its hosts stay detached until you run `replace-node rotate-bmc-password` for them.", task.run))
    });
    Ok(Exit::Done)
}
