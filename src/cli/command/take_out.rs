//! `take-out`: removes a node until its server is repaired.

use clap::Args;
use serde_json::json;

use crate::cli::args::{ClusterArgs, DrainArgs, DryRunArgs, OwnServerArgs, RunArgs};
use crate::cli::launch::one_node;
use crate::cli::prompt;
use crate::cli::render::ui::{Ui, findings, wrap};
use crate::cli::session::Session;
use crate::model::{Job, NodeName, OldServer, Request, Waivers};
use crate::service::{Exit, Outcome};

#[derive(Args)]
pub struct TakeOutArgs {
    /// The Node to take out, dead or alive
    node: NodeName,
    /// If its BMC cannot be used, state that you have checked that the server is off. This is recorded
    #[arg(long, conflicts_with = "new_board")]
    assume_off: bool,
    /// The node is out and will not come back: delete what was saved of it
    #[arg(long, conflicts_with_all = ["assume_off", "output_dir", "save_plan", "report"])]
    forget: bool,
    #[command(flatten)]
    dry_run: DryRunArgs,
    #[command(flatten)]
    server: OwnServerArgs,
    #[command(flatten)]
    drain: DrainArgs,
    #[command(flatten)]
    waivers: Waivers,
    #[command(flatten)]
    pub run: RunArgs,
}

async fn forget(session: &Session, node: &NodeName, waivers: &Waivers, dry_run: bool) -> Outcome {
    let (ui, out) = (session.ui, session.service.unused_record(node).await?);
    ui.note(&findings(&session.service.abandoned(&out, waivers).await?));
    ui.note(&wrap("", &format!("{node} was taken out at {}. Its saved labels, network settings and BMC login will be deleted.", out.since)));
    let result = json!({"outcome": Exit::Done, "node": node});
    if dry_run {
        ui.result(&result, || "Nothing was changed.".into());
        return Ok(Exit::Done);
    }
    prompt::retype(ui, session.yes, node.as_str())?;
    session.service.forget(&out).await?;
    ui.result(&result, || format!("Deleted the record of {node}."));
    Ok(Exit::Done)
}

pub async fn run(args: TakeOutArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let given = args.server.request(args.node)?;
    let request = Request {
        drain: args.drain.options(),
        waivers: args.waivers,
        old: OldServer {
            assume_off: args.assume_off,
            ..given.old
        },
        ..given
    };
    let session = Session::open(cluster, args.run, ui).await?;
    session.check_output_dir(&args.dry_run)?;
    if args.forget {
        return forget(
            &session,
            &session.service.full_name(request.node).await?,
            &request.waivers,
            args.dry_run.dry_run,
        )
        .await;
    }
    one_node(&session, Job::TakeOut, request, &args.dry_run).await
}
