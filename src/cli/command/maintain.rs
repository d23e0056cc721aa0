//! `maintain`: shuts a server down for hardware work, and brings it back.

use clap::Args;

use crate::cli::args::{ClusterArgs, DrainArgs, DryRunArgs, OwnServerArgs, RunArgs};
use crate::cli::launch::one_node;
use crate::cli::render::ui::Ui;
use crate::cli::resumption::{go_on, last_run};
use crate::cli::session::{Intent, Session};
use crate::model::{BmcAccess, Job, NodeName, OldServer, Request, Waivers};
use crate::service::{Outcome, may_end_maintenance};

#[derive(Args)]
pub struct MaintainArgs {
    /// The Node whose server needs work
    node: NodeName,
    /// The work is finished: power the server on, wait until it is healthy, and release the holds
    #[arg(long, conflicts_with_all = ["save_plan", "new_board"])]
    done: bool,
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

async fn done(session: &Session, request: &Request, dry: &DryRunArgs) -> Outcome {
    session.check_output_dir(dry)?;
    let wanted = Some(request.node.as_str());
    let Some(stored) = session.find(wanted).await? else {
        return last_run(session, wanted, |last| {
            last.plan.departure().comes_back_as_it_was()
        })
        .await;
    };
    may_end_maintenance(&stored.journal)?;

    // The work may have reset the BMC's address, login or certificate.
    let amendment = request.gives_access().then_some(request);
    go_on(
        session,
        stored,
        amendment,
        dry.dry_run,
        Intent::EndMaintenance,
    )
    .await
}

pub async fn run(args: MaintainArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let mut request = Request {
        drain: args.drain.options(),
        waivers: args.waivers,
        ..args.server.request(args.node)?
    };
    let session = Session::open(cluster, args.run, ui).await?;
    request.node = session.service.full_name(request.node).await?;
    match args.done {
        true => {
            let old_login = request
                .bmc
                .login
                .clone()
                .filter(|_| args.server.gives_login());
            done(
                &session,
                &Request {
                    old: OldServer {
                        login: old_login,
                        ..request.old
                    },
                    bmc: BmcAccess {
                        login: None,
                        ..request.bmc
                    },
                    ..request
                },
                &args.dry_run,
            )
            .await
        }
        false => one_node(&session, Job::Maintain, request, &args.dry_run).await,
    }
}
