//! `manifests`: Secrets and BareMetalHosts from an inventory, with no cluster and no network.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use crate::cli::args::BmcArgs;
use crate::cli::files::{inventory_file, save};
use crate::cli::render::ui::{Format, Ui, wrap};
use crate::domain::objects::render;
use crate::inventory::Problem;
use crate::model::{HostName, checked_name, nearest};
use crate::service::{Described, Description, Exit, Failure, Outcome};

#[derive(Args)]
pub struct ManifestsArgs {
    /// Describe only these hosts of the inventory
    #[arg(value_name = "HOST")]
    hosts: Vec<HostName>,
    /// Read the servers from this file: CSV, YAML, manifests or an installer's file. May be repeated, or name a folder
    #[arg(long, value_name = "FILE", required = true)]
    inventory: Vec<PathBuf>,
    /// Print only Secrets and spec.bmc patches, for hosts that exist already
    #[arg(long)]
    onboard: bool,
    /// Save a kustomize folder instead of printing
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// Include the Secrets' values
    #[arg(long)]
    show_secrets: bool,
    /// Put the objects in this namespace [default: the inventory's, or openshift-machine-api]
    #[arg(short, long, value_parser = checked_name)]
    namespace: Option<String>,
    /// Complete bare addresses with this scheme, such as idrac-virtualmedia
    #[arg(long, value_name = "SCHEME")]
    bmc_scheme: Option<String>,
    /// Complete addresses that have no path with this system, such as System.Embedded.1
    #[arg(long, value_name = "ID")]
    bmc_system: Option<String>,
    #[command(flatten)]
    bmc: BmcArgs,
}

pub fn run(args: ManifestsArgs, ui: Ui) -> Outcome {
    if args.bmc.bmc_ca.is_some() {
        return Err(Failure::bad_input(
            "--bmc-ca has no effect here, since no BMC is contacted",
        ));
    }
    let files = inventory_file::Files::open(&args.inventory)?;
    let inventory = files.read()?;
    let mut servers = inventory.servers;
    for name in &args.hosts {
        if !servers.iter().any(|server| server.name == *name) {
            let near = nearest(
                name.as_str(),
                servers.iter().map(|server| server.name.as_str()),
            );
            let failure = Failure::bad_input(format!("the inventory has no host {name}"));
            return Err(failure.hint(format!("the nearest are {}", near.join(", "))));
        }
    }
    servers.retain(|server| args.hosts.is_empty() || args.hosts.contains(&server.name));
    // Moving rows about in a spreadsheet should not show up in Git.
    servers.sort_by(|a, b| a.name.cmp(&b.name));
    let needs_login = args.show_secrets && servers.iter().any(|server| server.login.is_none());
    let fallback = if needs_login { args.bmc.login()? } else { None };

    let description = Description {
        onboard: args.onboard,
        show_secrets: args.show_secrets,
        namespace: args.namespace,
        bmc_scheme: args.bmc_scheme,
        bmc_system: args.bmc_system,
        allow_ipmi: args.bmc.allow_ipmi,
        insecure: args.bmc.bmc_insecure,
    };
    let (mut objects, mut patches, mut problems) = (Vec::new(), Vec::new(), Vec::new());
    for server in &servers {
        match description.describe(server, fallback.as_ref()) {
            Ok(Described { secrets, host }) => {
                objects.extend(secrets);
                let apart = args.onboard && args.output_dir.is_some();
                if apart { &mut patches } else { &mut objects }.push(host);
            }
            Err(lacks) => problems.extend(lacks.iter().map(|lack| Problem {
                line: server.line,
                text: format!("{} {lack}", server.name),
            })),
        }
    }
    if !problems.is_empty() {
        problems.sort();
        return Err(files.rejected(&problems));
    }
    if !args.onboard {
        files.warn(&inventory.dropped);
    }
    for caution in description.cautions(&servers) {
        ui.note(&wrap("warning: ", &caution));
    }

    match (&args.output_dir, ui.format) {
        (Some(dir), _) => {
            save::save_with_patches(dir, &objects, &patches)?;
            let (count, dir) = (objects.len() + patches.len(), dir.display().to_string());
            let saved = json!({"directory": dir, "manifests": count});
            ui.result(&saved, || {
                format!("Saved {count} manifests and kustomization.yaml in {dir}")
            });
        }
        (None, Format::Json) => ui.raw(&format!("{:#}", render::list(&objects))),
        (None, Format::Text | Format::Yaml | Format::Prometheus) => ui.raw(&render::yaml(&objects)),
    }
    if !args.show_secrets {
        ui.note(&wrap(
            "note: ",
            "the Secrets' values are withheld, so they cannot be applied; add --show-secrets",
        ));
    }
    if args.onboard {
        ui.note(&wrap(
            "note: ",
            "nothing has checked that each BMC is its node's; `replace-node onboard` does",
        ));
    }
    Ok(Exit::Done)
}
