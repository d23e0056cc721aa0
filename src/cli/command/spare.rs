//! `spare add`, `spare list` and `spare remove`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::cli::args::{BmcArgs, ClusterArgs};
use crate::cli::files::inventory_file;
use crate::cli::prompt;
use crate::cli::render::ui::{self, Ui, table, wrap};
use crate::domain::objects::render;
use crate::model::{
    BmcAccess, Finding, HostName, NewServer, Request, RootHints, Waivers, parse_span, some_of,
};
use crate::service::{Exit, Options, Outcome, Preparation, SpareAddition, SpareRow, refusal};

#[derive(Args)]
pub struct SpareArgs {
    #[command(subcommand)]
    command: SpareCommand,
}

#[derive(Subcommand)]
enum SpareCommand {
    /// Prove a server's BMC, have it inspected, and reserve it. No disk is written
    Add(Box<AddArgs>),
    /// Show each spare's health, its last proof, and the nodes that it can replace
    List,
    /// Free a spare, and power it off. A MachineSet may then install it
    Remove(RemoveArgs),
}

#[derive(Args)]
struct WaitArgs {
    /// Ask no questions
    #[arg(short, long)]
    yes: bool,
    /// Stop waiting for Metal3 after this long [default: 45m]
    #[arg(long, value_name = "DURATION", value_parser = parse_span)]
    timeout: Option<Duration>,
}

#[derive(Args)]
struct AddArgs {
    /// Inventory rows, available hosts, or spares that are to be proved again
    #[arg(required = true, value_name = "NAME")]
    names: Vec<HostName>,
    /// A file that describes the servers. May be repeated, or name a folder
    #[arg(long, value_name = "FILE")]
    inventory: Vec<PathBuf>,
    /// Power the server off afterwards. A replacement then has to boot it first
    #[arg(long)]
    cold: bool,
    /// The disk that a replacement will install on
    #[arg(long, value_name = "DISK")]
    root_device: Option<RootHints>,
    /// Ignore the inventory's network settings
    #[arg(long)]
    dhcp: bool,
    /// Show what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    bmc: BmcArgs,
    #[command(flatten)]
    waivers: Waivers,
}

#[derive(Args)]
struct RemoveArgs {
    /// The spare's host
    name: HostName,
    /// Delete its host and that host's Secrets too. No disk is erased
    #[arg(long)]
    delete: bool,
    #[command(flatten)]
    wait: WaitArgs,
}

impl WaitArgs {
    fn options(&self) -> Options {
        Options {
            timeout: self.timeout,
            ..Options::default()
        }
    }
}

pub fn spares_table(spares: &[SpareRow]) -> String {
    let row = |spare: &SpareRow| {
        [
            spare.name.to_string(),
            if spare.warm { "warm" } else { "cold" }.into(),
            if spare.healthy { "healthy" } else { "UNFIT" }.into(),
            spare
                .last_proof
                .map_or("-".into(), |time| time.format("%Y-%m-%d")),
            Some(some_of(&spare.can_replace))
                .filter(|names| !names.is_empty())
                .unwrap_or("no node".into()),
        ]
    };
    table(
        ["SPARE", "STATE", "HEALTH", "LAST PROOF", "CAN REPLACE"],
        spares.iter().map(row),
    )
}

fn plan_text(addition: &SpareAddition) -> String {
    let after = if addition.is_warm {
        "stays on"
    } else {
        "is powered off"
    };
    let lines = addition.plans.iter().map(|plan| {
        let host = match &plan.preparation {
            Preparation::Inspect(_) => "Its host will be reserved as a spare",
            Preparation::Create { outdated: None, .. } => "It will be registered, and reserved as a spare",
            Preparation::Create { .. } => "Its host differs from its row, and is created again",
        };
        let text = format!("{host}. Metal3 boots and inspects it through {}, and then it {after}. No disk is written.", plan.bmc.authority());
        wrap(&format!("{}: ", plan.name), &text)
    });
    lines.collect::<String>() + &ui::findings(&addition.findings)
}

fn dry_run(addition: &SpareAddition, ui: Ui) -> Exit {
    let created = addition
        .plans
        .iter()
        .flat_map(|plan| match &plan.preparation {
            Preparation::Create { objects, .. } => &objects[..],
            Preparation::Inspect(_) => &[],
        });
    let manifests: Vec<Value> = created.map(render::withhold).collect();
    let outcome = if addition.findings.iter().any(Finding::blocks) {
        Exit::Refused
    } else {
        Exit::Done
    };
    let report = json!({"outcome": outcome, "findings": addition.findings, "manifests": manifests});
    ui.result(&report, || plan_text(addition) + &render::yaml(&manifests));
    ui.note("Dry run: nothing was changed.");
    outcome
}

async fn add(args: AddArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let request = Request {
        inventory: inventory_file::load_given(&args.inventory)?,
        waivers: args.waivers,
        bmc: BmcAccess {
            login: args.bmc.login()?,
            trust: args.bmc.trust()?,
            allow_ipmi: args.bmc.allow_ipmi,
        },
        new: NewServer {
            root: args.root_device,
            dhcp: args.dhcp,
            ..NewServer::default()
        },
        ..Request::default()
    };
    let (service, names) = (
        cluster.service(args.wait.options(), ui).await?,
        Vec::from_iter(args.names.into_iter().unique()),
    );
    let addition = service.plan_spares(&names, &request, !args.cold).await?;
    if args.dry_run {
        return Ok(dry_run(&addition, ui));
    }
    if addition.findings.iter().any(Finding::blocks) {
        return Err(refusal(addition.findings));
    }
    ui.note(&plan_text(&addition));
    prompt::confirm(ui, args.wait.yes, "Boot and reserve these servers?")?;
    let results = service.add_spares(&addition).await?;
    let outcome = if results.iter().all(|own| own.succeeded) {
        Exit::Done
    } else {
        Exit::Stopped
    };
    ui.result(&json!({"outcome": outcome, "spares": results}), || {
        let lines = results.iter().map(|own| match own.succeeded {
            true => format!(
                "{0} is a spare. To use it, run `replace-node NODE --with {0}`.\n",
                own.name
            ),
            false => ui::findings(&own.findings),
        });
        lines.collect()
    });
    Ok(outcome)
}

async fn list(cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let spares = cluster
        .service(Options::default(), ui)
        .await?
        .spares()
        .await?;
    ui.result(&json!({"spares": spares}), || match spares[..] {
        [] => "There is no spare. To make one, run `replace-node spare add NAME --inventory FILE`."
            .into(),
        _ => {
            spares_table(&spares)
                + "\n"
                + &ui::findings(&Vec::from_iter(
                    spares.iter().flat_map(|own| own.findings.clone()),
                ))
        }
    });
    Ok(Exit::Done)
}

async fn remove(args: RemoveArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let (service, name) = (cluster.service(args.wait.options(), ui).await?, &args.name);
    let host = service.find_spare(name).await?;
    let (question, result) = match args.delete {
        true => (
            format!("Power {name} off, and delete its host?"),
            format!("Host {name} is deleted."),
        ),
        false => (
            format!("Power {name} off, and let a MachineSet install it?"),
            format!("Host {name} is free, and no longer a spare."),
        ),
    };
    prompt::confirm(ui, args.wait.yes, &question)?;
    service.remove_spare(&host, args.delete).await?;
    ui.result(
        &json!({"outcome": Exit::Done, "name": name, "deleted": args.delete}),
        || result,
    );
    Ok(Exit::Done)
}

pub async fn run(args: SpareArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    match args.command {
        SpareCommand::Add(args) => add(*args, cluster, ui).await,
        SpareCommand::List => list(cluster, ui).await,
        SpareCommand::Remove(args) => remove(args, cluster, ui).await,
    }
}
