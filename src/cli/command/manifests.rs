//! `manifests`: Secrets and BareMetalHosts from an inventory, with no cluster and no network.

use std::path::PathBuf;

use clap::Args;
use serde_json::{Value, json};

use crate::cli::args::BmcArgs;
use crate::cli::files::{inventory_file, save};
use crate::cli::render::ui::{Format, Ui, wrap};
use crate::inventory::Problem;
use crate::manifest::{host, render};
use crate::model::{BmcAddress, HostName, Login, Server, checked_name, nearest};
use crate::service::{Exit, Failure, Outcome};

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

/// The objects of one host.
struct Described {
    secrets: Vec<Value>,
    host: Value,
}

impl ManifestsArgs {
    fn address(&self, given: &BmcAddress) -> Result<BmcAddress, String> {
        if given.is_bare() && self.bmc_scheme.is_none() {
            return Err(format!(
                "needs a full BMC address; take it from `replace-node discover {given}`, or pass --bmc-scheme and --bmc-system"
            ));
        }
        let path = self
            .bmc_system
            .as_ref()
            .map(|id| format!("/redfish/v1/Systems/{id}"));
        let scheme = self.bmc_scheme.as_deref().unwrap_or_default();
        let full = given.completed(scheme.trim_end_matches("://"), &path.unwrap_or_default());
        let full =
            full.map_err(|why| format!("cannot take --bmc-scheme and --bmc-system: {why}"))?;
        if !full.can_be_asked() && !self.bmc.allow_ipmi {
            return Err("has an address that is neither Redfish nor IPMI, so its server can never be identified or fenced; \
                        use Redfish, or pass --allow-ipmi"
                .into());
        }
        Ok(full)
    }

    /// The objects of a server, or everything that it lacks.
    fn describe(
        &self,
        server: &Server,
        fallback: Option<&Login>,
    ) -> Result<Described, Vec<String>> {
        let mut lacks = Vec::new();
        let address = self.address(&server.bmc).map_err(|why| lacks.push(why));
        let login = server.login.as_ref().or(fallback);
        if login.is_none() && self.show_secrets {
            lacks.push(
                "has no BMC login; add it to the file, or set BMC_USERNAME and BMC_PASSWORD".into(),
            );
        }
        let boot_mac = server.boot_mac.filter(|_| !self.onboard);
        if boot_mac.is_none() && !self.onboard {
            lacks.push(
                "needs a boot MAC; add boot_mac, or pass --onboard if the host exists already"
                    .into(),
            );
        }
        let (Ok(bmc), true) = (address, lacks.is_empty()) else {
            return Err(lacks);
        };

        let namespace = self.namespace.as_deref().or(server.namespace.as_deref());
        let namespace = namespace.unwrap_or("openshift-machine-api");
        let insecure = self.bmc.bmc_insecure || server.insecure == Some(true);
        let secret = host::bmc_secret_name(&server.name);
        // With no login, the values are about to be withheld anyway.
        let blank = Login {
            username: String::new(),
            password: "".into(),
        };
        let mut secrets = vec![host::bmc_secret(
            &secret,
            namespace,
            login.unwrap_or(&blank),
        )];
        let host = if let Some(boot_mac) = boot_mac {
            let network_secret = server.network_data.as_ref().map(|nmstate| {
                let name = host::network_secret_name(&server.name);
                secrets.push(host::network_secret(&name, namespace, nmstate));
                name
            });
            let mut host = host::host(&host::HostSpec {
                name: server.name.clone(),
                namespace: namespace.into(),
                bmc,
                secret,
                insecure,
                boot_mac,
                boot_mode: server.boot_mode,
                root: server.root.clone(),
                network_secret,
            });
            if !server.labels.is_empty() {
                host["metadata"]["labels"] = json!(server.labels);
            }
            host
        } else {
            host::bmc_patch(&server.name, namespace, &bmc, &secret, insecure)
        };
        if !self.show_secrets {
            secrets = secrets.iter().map(render::withhold).collect();
        }
        Ok(Described { secrets, host })
    }

    /// What is allowed but likely to disappoint, each said once with the hosts it concerns.
    fn cautions(&self, servers: &[Server]) -> Vec<String> {
        let new = !self.onboard;
        let address = |server: &Server| self.address(&server.bmc).ok();
        type Rule<'a> = (&'a dyn Fn(&Server) -> bool, &'a str);
        let rules: [Rule; 4] = [
            (
                &|server| new && server.root.is_none(),
                "no root device, so Metal3 will install on /dev/sda",
            ),
            (
                &|server| new && server.network.address.is_some() && server.network_data.is_none(),
                "the static address is not in the manifest; add network_data_file unless DHCP gives it",
            ),
            (
                &|server| {
                    address(server).is_some_and(|a| a.is_redfish() && a.system_path().is_none())
                },
                "no system path, which works only if the BMC has exactly one system",
            ),
            (
                &|server| address(server).is_some_and(|a| a.is_cleartext()),
                "the BMC password will travel unencrypted",
            ),
        ];
        let caution = |(applies, text): Rule| {
            let mut hosts = servers.iter().filter(|server| applies(server));
            let first = &hosts.next()?.name;
            Some(match hosts.count() {
                0 => format!("{first}: {text}"),
                more => format!("{first} and {more} more: {text}"),
            })
        };
        rules.into_iter().filter_map(caution).collect()
    }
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

    let (mut objects, mut patches, mut problems) = (Vec::new(), Vec::new(), Vec::new());
    for server in &servers {
        match args.describe(server, fallback.as_ref()) {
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
    for caution in args.cautions(&servers) {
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
        (None, Format::Text | Format::Yaml) => ui.raw(&render::yaml(&objects)),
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
