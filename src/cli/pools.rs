//! `add`, `remove` and `recycle`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use serde_json::Value;

use crate::adapter::api_error::ApiError;
use crate::adapter::query::Query;
use crate::cli::bmc_args::BmcArgs;
use crate::cli::connect::{ClusterArgs, unreadable};
use crate::cli::failure::{Exit, Failure, Outcome};
use crate::cli::launch::{just_replaced, launch, open_run, refusal, start};
use crate::cli::request_args::{DrainArgs, DryRunArgs, RunArgs};
use crate::cli::session::Session;
use crate::cli::text_file::read_text;
use crate::cli::ui::{Ui, wrap};
use crate::cli::{inventory_file, resume};
use crate::engine::batch;
use crate::engine::intake::unknown_node;
use crate::model::action::some_of;
use crate::model::group::Batch;
use crate::model::hardware::RootHints;
use crate::model::labels::{Taint, parse_label};
use crate::model::names::{HostName, NodeName};
use crate::model::objects::{Node, named};
use crate::model::plan::Plan;
use crate::model::request::{Job, Request, Waivers};
use crate::model::server::Server;
use crate::model::target::Kind;
use crate::model::time::parse_span;
use crate::platform::{kubernetes, machine_set};
use crate::workflow;
use crate::workflow::add::Addition;

#[derive(Args)]
pub struct AddArgs {
    /// Inventory rows or available hosts [default: every new row, or else --count hosts]
    names: Vec<HostName>,
    /// A file that describes the new servers
    #[arg(long, value_name = "FILE")]
    inventory: Option<PathBuf>,
    /// How many nodes to add, where none is named [default: 1]
    #[arg(long, value_name = "N", conflicts_with = "names", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    count: Option<u32>,
    /// The MachineSet or MachineDeployment to grow, if there are several
    #[arg(long, value_name = "NAME", value_parser = clap::value_parser!(NodeName))]
    pool: Option<NodeName>,
    /// Create this MachineSet, for any provider
    #[arg(long, value_name = "FILE", conflicts_with = "pool")]
    machineset_file: Option<PathBuf>,
    /// The disk to install on, for every server
    #[arg(long, value_name = "DISK")]
    root_device: Option<RootHints>,
    /// Ignore the inventory's network settings
    #[arg(long)]
    dhcp: bool,
    /// A label for each new Node; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_label)]
    label: Vec<(String, String)>,
    /// A taint for each new Node; may be repeated
    #[arg(long, value_name = "KEY=VALUE:EFFECT")]
    taint: Vec<Taint>,
    #[command(flatten)]
    dry_run: DryRunArgs,
    #[command(flatten)]
    bmc: BmcArgs,
    #[command(flatten)]
    run: RunArgs,
}

#[derive(Args)]
pub struct RemoveArgs {
    /// The workers to take out
    #[arg(required_unless_present = "not_in")]
    nodes: Vec<NodeName>,
    /// Take out the workers that this inventory does not list
    #[arg(long, value_name = "FILE", conflicts_with = "nodes")]
    not_in: Option<PathBuf>,
    /// Where the BMC of a single node is, if its host does not say
    #[arg(long, value_name = "FILE", conflicts_with = "not_in")]
    inventory: Option<PathBuf>,
    /// If a BMC cannot be used, take your word that its server is off
    #[arg(long)]
    assume_off: bool,
    #[command(flatten)]
    dry_run: DryRunArgs,
    #[command(flatten)]
    drain: DrainArgs,
    #[command(flatten)]
    waivers: Waivers,
    #[command(flatten)]
    run: RunArgs,
}

#[derive(Args)]
pub struct RecycleArgs {
    /// The nodes to work through, oldest first
    #[arg(short = 'l', long, value_name = "LABELS", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    selector: String,
    /// The most nodes to work on at once; a pool's own go one at a time
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    max_unavailable: u16,
    /// A pause after each node, once its workloads are Ready again
    #[arg(long, value_name = "DURATION", value_parser = parse_delay)]
    delay: Option<Duration>,
    /// Cordon them all and drain each, on any Kubernetes cluster; replace nothing
    #[arg(long)]
    drain_only: bool,
    /// Also take nodes that a run has made in the last hour
    #[arg(long)]
    again: bool,
    /// The nodes need no network settings but DHCP
    #[arg(long)]
    dhcp: bool,
    #[command(flatten)]
    dry_run: DryRunArgs,
    #[command(flatten)]
    drain: DrainArgs,
    #[command(flatten)]
    waivers: Waivers,
    #[command(flatten)]
    run: RunArgs,
}

fn parse_delay(text: &str) -> Result<Duration, String> {
    if ["0", "0s"].contains(&text) {
        Ok(Duration::ZERO)
    } else {
        parse_span(text)
    }
}

fn machine_set_file(path: &Path) -> Result<Value, Failure> {
    let bad = |why: String| Failure::bad_input(format!("{}: {why}", path.display()));
    let manifest = serde_saphyr::from_str(&read_text(path).map_err(Failure::bad_input)?);
    let manifest: Value = manifest.map_err(|_| bad("it is not one YAML document".into()))?;
    machine_set::check(&manifest).map_err(bad)?;
    Ok(manifest)
}

fn inventory(path: &Option<PathBuf>) -> Result<Vec<Server>, Failure> {
    Ok(path
        .as_deref()
        .map(inventory_file::load)
        .transpose()?
        .unwrap_or_default())
}

pub async fn add(args: AddArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let mut names = args.names;
    names.sort();
    names.dedup();
    let addition = Addition {
        names,
        count: args.count,
        pool: args.pool.map(|name| name.to_string()),
        set_file: args
            .machineset_file
            .as_deref()
            .map(machine_set_file)
            .transpose()?,
    };
    let request = Request {
        inventory: inventory(&args.inventory)?,
        login: args.bmc.login()?,
        trust: args.bmc.trust()?,
        allow_ipmi: args.bmc.allow_ipmi,
        root: args.root_device,
        dhcp: args.dhcp,
        labels: args.label.into_iter().collect(),
        taints: args.taint,
        ..Request::default()
    };
    let session = Session::open(cluster, args.run, ui).await?;
    let (site, survey) = session.survey(Job::Add, None).await?;
    let concerns = |plan: &Plan| {
        plan.job == Job::Add
            && plan
                .group
                .as_ref()
                .is_some_and(|group| addition.concerns(group, &survey))
    };
    let same = |plan: &Plan| {
        plan.group
            .as_ref()
            .is_some_and(|group| addition.is(group, &request))
    };
    if let Some(open) = open_run(&survey, Job::Add, &args.dry_run, concerns, same)? {
        return resume::again(&session, &Request::default(), open).await;
    }
    let assessment = site.assess_addition(&addition, &request, &survey).await;
    let permissions = site
        .missing_permissions(Job::Add, &request.node, &survey, &assessment.needs)
        .await;
    launch(&session, assessment, permissions, &args.dry_run).await
}

/// Plans each node now, so that every finding shows before the first is touched.
async fn many(
    session: &Session,
    job: Job,
    mut batch: Batch,
    mut names: Vec<NodeName>,
    dry: &DryRunArgs,
    again: bool,
) -> Outcome {
    let (site, mut survey) = session.survey(batch.each, None).await?;
    let known = survey
        .facts
        .nodes
        .all()
        .map_err(|unknown| refusal(vec![unknown.into()]))?
        .to_vec();
    let same = |plan: &Plan| {
        plan.batch.as_ref().is_some_and(|open| {
            open.each == batch.each && workflow::batch::stands_for(open, &names, &known)
        })
    };
    if let Some(open) = open_run(
        &survey,
        job,
        dry,
        |plan| plan.job == job && plan.batch.is_some(),
        same,
    )? {
        return resume::again(session, &batch::request(&batch, &NodeName::default()), open).await;
    }
    if batch.each == Job::Replace && !again {
        let finished = session.finished_runs().await?;
        let fresh = |name: &mut NodeName| {
            named(&known, name.as_str()).is_some_and(|node| node.ready)
                && just_replaced(&finished, name, survey.facts.now).is_some()
        };
        let left_out = some_of(names.extract_if(.., fresh).collect::<Vec<_>>());
        if !left_out.is_empty() {
            session.ui.note(&wrap(
                "",
                &format!("Left out, as made in the last hour (--again takes them too): {left_out}"),
            ));
        }
    }
    if names.is_empty() {
        let why = match job {
            Job::Remove => "Every worker is in the file; nothing to remove.",
            _ => "Nothing is left to recycle.",
        };
        session.ui.result(
            &serde_json::json!({"outcome": Exit::Done, "nodes": []}),
            || why.into(),
        );
        return Ok(Exit::Done);
    }
    let mut each = Vec::new();
    for name in &names {
        let node = named(&known, name.as_str())
            .ok_or_else(|| Failure::bad_input(unknown_node(name, &known).0))?;
        survey.facts.pods = session.cluster.pods(name).await;
        let assessed = site
            .assess(batch.each, &batch::request(&batch, name), &survey)
            .await;
        each.push((node, assessed.map_err(|bad| Failure::bad_input(bad.0))?));
    }
    let hardest = each
        .iter()
        .map(|(node, _)| node)
        .max_by_key(|node| node.role.runs_etcd())
        .map(|node| node.name());
    let each_job = batch.each;
    batch.scope = site.scope.clone();
    let assessment = workflow::batch::assess(job, batch, &survey, each);
    let permissions = site
        .missing_permissions(
            each_job,
            &hardest.unwrap_or_default(),
            &survey,
            &assessment.needs,
        )
        .await;
    launch(session, assessment, permissions, dry).await
}

async fn nodes(session: &Session, selector: &str) -> Result<Vec<Node>, Failure> {
    let listed = session
        .cluster
        .read(
            &Query::all(Kind::Node, "").labels(selector),
            kubernetes::node,
        )
        .await;
    listed.map_err(|error| match error {
        ApiError::Rejected(why) => Failure::bad_input(format!("--selector: {why}")),
        error => unreadable(&session.cluster, &error),
    })
}

pub async fn remove(args: RemoveArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let listed = args
        .not_in
        .as_deref()
        .map(inventory_file::load_names)
        .transpose()?;
    let session = Session::open(cluster, args.run, ui).await?;
    let mut names = Vec::new();
    for name in args.nodes {
        names.extend((!names.contains(&name)).then_some(name));
    }
    if let Some(listed) = &listed {
        let missing = workflow::batch::workers_not_in(&nodes(&session, "").await?, listed);
        names = missing.map_err(|finding| refusal(vec![finding]))?;
    }
    let batch = Batch {
        assume_off: args.assume_off,
        waivers: args.waivers,
        ..Batch::of(Job::Remove, args.drain.options())
    };
    match (&names[..], &listed) {
        ([only], None) => {
            let request = Request {
                inventory: inventory(&args.inventory)?,
                ..batch::request(&batch, only)
            };
            start(&session, Job::Remove, request, &args.dry_run, true).await
        }
        _ if args.inventory.is_some() => {
            Err(Failure::bad_input("--inventory serves one node at a time")
                .hint("run `replace-node onboard` for these hosts first"))
        }
        _ => many(&session, Job::Remove, batch, names, &args.dry_run, true).await,
    }
}

pub async fn recycle(args: RecycleArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let session = Session::open(cluster, args.run, ui).await?;
    let mut selected = nodes(&session, &args.selector).await?;
    if selected.is_empty() {
        return Err(
            Failure::bad_input(format!("no node matches {}", args.selector))
                .hint("`kubectl get nodes --show-labels` lists their labels"),
        );
    }
    selected.sort_by_key(|node| (node.meta.created, node.name()));
    let batch = Batch {
        max_unavailable: args.max_unavailable.into(),
        delay_seconds: args.delay.unwrap_or_default().as_secs(),
        dhcp: args.dhcp,
        waivers: args.waivers,
        ..Batch::of(
            if args.drain_only {
                Job::Drain
            } else {
                Job::Replace
            },
            args.drain.options(),
        )
    };
    many(
        &session,
        Job::Recycle,
        batch,
        selected.iter().map(Node::name).collect(),
        &args.dry_run,
        args.again,
    )
    .await
}
