//! The node that comes: its name, host, Machine, disk, network and labels.

use std::collections::BTreeMap;

use crate::domain::bmc::boot::Described;
use crate::domain::bmc::health;
use crate::domain::bmc::servers::{self, Chosen};
use crate::domain::bmc::sources::{self, Named};
use crate::domain::disk::old_root::Installed;
use crate::domain::disk::root_disk::{self, Root};
use crate::domain::host::manifest::{bmc_secret_name, network_secret_name};
use crate::domain::host::{compare, fit, host_fields, replacement};
use crate::domain::hub::checks::OnHub;
use crate::domain::iso::{self, linking, stored_server};
use crate::domain::network::checks::{Predecessor, Settings};
use crate::domain::network::naming::{self, Naming};
use crate::domain::network::{self};
use crate::domain::node::{metadata, preflight};
use crate::domain::objects::machine_api::{machine_labels, machine_manifest};
use crate::domain::survey::assessment::Assessment;
use crate::model::{
    Code, Comparison, Finding, Fix, Host, HostExtras, HostName, Labels, MachineName, Network, New,
    Node, NodeName, Object, Owner, RUN_ANNOTATION, RunId, Server, all_of, check_name, named,
};
use crate::model::{HubArrival, IsoPlan};
use crate::workflow::inputs::Inputs;

impl Inputs<'_> {
    pub(super) fn new_name(&self) -> NodeName {
        let with = self
            .request
            .new
            .with
            .as_ref()
            .map(|with| NodeName::trusted(with.as_str()));
        self.request
            .new
            .name
            .clone()
            .or(with)
            .unwrap_or_else(|| self.chain.name.clone())
    }

    pub(super) fn user_data(&self) -> String {
        let of_set = self.machine_set().map(|set| set.user_data.clone());
        of_set.unwrap_or_else(|| format!("{}-user-data-managed", self.chain.role))
    }
    /// `wanted`, unless a Secret has that name and will outlive the old host. Metal3 releases
    /// only the Secret that a host names `now`, and keeps its finalizer on any that it once named.
    fn secret_name(
        &self,
        wanted: String,
        now: fn(&Host) -> &Option<String>,
        add_first: bool,
    ) -> String {
        let secrets = self.survey.facts.host_secrets.all().unwrap_or_default();
        let goes_with_host = |owners: &[_]| match (owners, self.chain.host) {
            ([Owner { uid, .. }], Some(host)) => {
                *uid == host.meta.uid && now(host).as_ref() == Some(&wanted) && !add_first
            }
            _ => false,
        };
        match named(secrets, &wanted) {
            Some(secret) if !goes_with_host(&secret.meta.owners) => {
                format!("{wanted}-{}", self.survey.token)
            }
            _ => wanted,
        }
    }

    /// The nodes that will be running when the new one comes up.
    fn other_nodes(&self, add_first: bool) -> impl Iterator<Item = &Node> {
        let nodes = self.survey.facts.nodes.all().unwrap_or_default();
        nodes
            .iter()
            .filter(move |node| add_first || node.name() != self.chain.name)
    }

    /// Checks that the server will take `name`, and gives the name of its host.
    fn host_name(
        &self,
        out: &mut Assessment,
        name: &NodeName,
        (settings, chosen, hub_host): (Option<&Settings>, &Chosen, Option<&Host>),
        add_first: bool,
    ) -> HostName {
        let (chain, version) = (self.former, self.survey.profile.identity.version);
        out.findings.extend(naming::not_localhost(name));
        out.findings
            .extend(naming::bridge_file(self.node, &chain.name, name));
        // The ISO or the hub gives the node its name.
        if self.request.new.iso.source.is_some() || self.uses_hub() {
            let kept = if self.uses_hub() {
                hub_host
            } else {
                self.chain.host
            }
            .filter(|_| *name == chain.name);
            return kept.map_or(HostName::trusted(name.as_str()), Host::name);
        }
        let is_rewired = settings.is_some_and(|own| matches!(own.network, Network::Data { .. }));
        if let Some(spare) = self
            .named
            .spare
            .filter(|_| !is_rewired && *name != chain.name)
        {
            out.or_report(fit::name_and_address(
                &spare.hardware,
                name,
                self.other_nodes(add_first),
                Fix::AddFlag,
            ));
            return spare.name();
        }
        let predicted = settings.map(|settings| {
            naming::predict(chain, self.node, &settings.desired(), chosen.same_server)
        });
        let naming = match (predicted.unwrap_or(Naming::Unknown(None)), self.named.spare) {
            (Naming::Unknown(None), Some(spare)) if spare.hardware.hostname != name.as_str() => {
                Naming::Unknown(Some(format!(
                    "it last called itself {}",
                    spare.hardware.hostname
                )))
            }
            (naming, _) => naming,
        };
        naming::check(out, &naming, name, version, &self.request.waivers);
        // Unless the network names the server, it takes its host's name.
        let with = self
            .request
            .new
            .with
            .as_ref()
            .filter(|with| !chosen.same_server && check_name(with.as_str()).is_ok());
        match (self.named.spare, chain.host, naming) {
            (Some(spare), _, naming) => {
                if naming == Naming::ByHost && spare.meta.name != name.as_str() {
                    let own = &spare.meta.name;
                    out.block(
                Code::HostnameMismatch,
                format!("The server would call itself {own}, after its host, and not {name}: neither DHCP nor reverse DNS names it."),
                format!("Let it have its own name. Or delete host {own}, with `replace-node spare remove {own} --delete` if it is a spare, and give its row with --inventory."),
            );
                }
                spare.name()
            }
            // Under a name of its own, the host can be inspected while the old one exists.
            (None, Some(old), Naming::ByNetwork { .. }) if *name == chain.name => {
                with.cloned().unwrap_or(old.name())
            }
            _ => HostName::trusted(name.as_str()),
        }
    }

    /// Compares another server with the old one, as far as it has been inspected.
    fn comparison(&self, out: &mut Assessment, labels: &Labels) -> Comparison {
        let (former, waivers) = (self.former, &self.request.waivers);
        let tunings = self.survey.facts.tunings.all().unwrap_or_else(|unknown| {
            out.add(
                Finding::from(unknown).unless_waived(waivers.trust_hardware, "--trust-hardware"),
            );
            &[]
        });
        // Controllers will put their own labels back, and policies select by those too.
        let mut all = former
            .node
            .map(|node| node.meta.labels.clone())
            .unwrap_or_default();
        all.retain(|key, _| !self.request.metadata.drop_labels.contains(key));
        all.extend(labels.clone());
        let mut comparison =
            compare::of_node(former.node, former.host, (former.role, &all), tunings);
        if let Some(spare) = self.named.spare {
            out.findings.extend(compare::unfit(
                &comparison,
                (&spare.name(), &spare.hardware),
                waivers,
            ));
            comparison.differences = Some(compare::differences(
                &comparison.old,
                &compare::equipment(spare),
            ));
        }
        comparison
    }

    fn check_names(
        &self,
        out: &mut Assessment,
        name: &NodeName,
        host: &HostName,
        other_hosts: &[&Host],
    ) {
        let node = self
            .other_nodes(false)
            .find(|node| node.name() == *name)
            .map(Object::target);
        let host = other_hosts
            .iter()
            .find(|other| other.meta.name == host.as_str())
            .map(|host| host.target());
        if let Some(taken) = node.or(host) {
            out.block(
                Code::NameTaken,
                format!("{taken} exists, and is not the one being replaced."),
                "Choose another name with --new-name.",
            );
        }
    }

    fn host_labels(&self, out: &mut Assessment, row: Option<&Server>, run: &RunId) -> Labels {
        let mut labels = metadata::host_labels(self.former.host);
        labels.extend(row.into_iter().flat_map(|row| row.labels.clone()));
        labels.insert(RUN_ANNOTATION.into(), run.to_string());
        if let Some(set) = self.machine_set() {
            labels.extend(set.host_selector.match_labels.clone());
            if !set.host_selector.matches(&labels) {
                let evidence = format!(
                    "The new host would not match the hostSelector of {}.",
                    set.target()
                );
                out.block(
                    Code::ManifestRejected,
                    evidence,
                    "Give it the labels that are needed, in the inventory.",
                );
            }
        }
        labels
    }

    /// The new node's labels, and those that are left to the controllers that wrote them.
    fn node_labels(
        &self,
        out: &mut Assessment,
        name: &NodeName,
        chosen: &Chosen,
    ) -> (Labels, Vec<String>) {
        let Self {
            request,
            former: chain,
            ..
        } = *self;
        let mut left = metadata::left_labels(
            chain,
            out.or_report(self.node.topology_keys.all())
                .unwrap_or_default(),
        );
        let labels = metadata::labels(chain, request, name.as_str(), &left);
        left.retain(|key| !labels.contains_key(key));
        let located = all_of(labels.keys().filter(|key| {
            metadata::is_location(key) && !request.metadata.labels.contains_key(*key)
        }));
        if !chosen.same_server && !located.is_empty() {
            let evidence =
                format!("The new node gets the old one's {located}, though it is another server.");
            out.warn(
                Code::LabelsLocated,
                evidence,
                "If it is in another place, use --label KEY=VALUE or --drop-label KEY.",
            );
        }
        (labels, left)
    }

    fn extras(&self, out: &mut Assessment, chosen: &Chosen, host: &HostName) -> HostExtras {
        let Some(old) = self.former.host else {
            return HostExtras::default();
        };
        if !chosen.same_server {
            host_fields::left_behind(out, old);
            return HostExtras::default();
        }
        out.credentials.meta_data = self.old_secrets.meta_data.clone();
        if let (Some(name), None) = (&old.meta_data_secret, &self.old_secrets.meta_data) {
            let evidence = format!(
                "The old host's metaData Secret {name} is gone, so the new host gets none."
            );
            out.warn(
                Code::HostSettingsLost,
                evidence,
                "If it held kernel arguments that the server needs, restore it first.",
            );
        }
        HostExtras {
            architecture: old.architecture.clone(),
            disable_power_off: old.disable_power_off,
            meta_data_secret: (self.old_secrets.meta_data.as_ref())
                .map(|_| format!("{host}-metadata-{}", self.survey.token)),
        }
    }

    fn iso_plan(&self, out: &mut Assessment, chosen: &Chosen, root: &Root) -> Option<IsoPlan> {
        out.findings.extend(
            root.san_argument
                .and(root.disk.as_ref())
                .map(iso::guards::on_san),
        );
        Some(IsoPlan {
            device: iso::contents::device(&root.hint, root.disk.as_ref()),
            serving: self.request.new.iso.serving.clone(),
            ..iso::checks::server(out, chosen)?
        })
    }

    pub fn successor(
        &self,
        out: &mut Assessment,
        chosen: &Chosen,
        run: &RunId,
        add_first: bool,
    ) -> Option<New> {
        let Self {
            request,
            survey,
            former: chain,
            node,
            named: Named { spare, row },
            ..
        } = *self;
        let (identity, facts, name) = (&survey.profile.identity, &survey.facts, self.new_name());
        let own = |h: &Host| {
            [spare, self.chain.host.filter(|_| !add_first)]
                .iter()
                .flatten()
                .any(|o| o.meta.uid == h.meta.uid)
        };
        let other_hosts: Vec<_> = out
            .or_report(facts.hosts.all())?
            .iter()
            .filter(|h| !own(h))
            .collect();
        if spare.is_none() {
            servers::check_off(out, chosen, &request.waivers);
        }
        let from_iso = request.new.iso.source.is_some();
        let on_hub = match self.uses_hub() {
            true => Some(self.on_hub(out)?),
            false => None,
        };
        let hub_host = on_hub.as_ref().and_then(|own| own.records.described());
        let by_metal3 = !from_iso && on_hub.is_none();
        if by_metal3 {
            servers::check_authority(out, chosen, facts);
        }
        if let Some(system) = chosen.system.filter(|_| !chosen.same_server) {
            out.findings
                .extend(health::faults("the new server", system, false, facts.now));
        }
        let row = row.or(sources::own_row(request, chain).filter(|_| chosen.same_server));
        let server = Described {
            request,
            row,
            host: spare.or(chain
                .host
                .or(hub_host.as_ref())
                .filter(|_| chosen.same_server)),
            chosen,
            version: identity.version,
        };
        let installed = chosen
            .same_server
            .then(|| Installed::of(chain, node, facts));
        let boot_mac = server.boot_mac(out, &other_hosts, &chain.addresses);
        let root = root_disk::choose(out, &server, &installed.unwrap_or_default(), Fix::AddFlag);
        let old = Predecessor {
            chain,
            node,
            facts,
            secret: self.old_secrets.network.as_ref(),
            stored_in: (on_hub
                .as_ref()
                .and_then(|own| Some(format!("the hub's {}", own.records.network?.target()))))
            .or(stored_server::find(facts, chain.name.as_str())
                .map(|secret| secret.target().to_string())),
            renames_nics: on_hub.is_some(),
            stays_up: add_first,
        };
        let settings = boot_mac
            .map(|mac| old.choose(out, &server, mac))
            .and_then(|chosen| out.or_report(chosen));
        let host = self.host_name(
            out,
            &name,
            (settings.as_ref(), chosen, hub_host.as_ref()),
            add_first,
        );
        self.check_names(out, &name, &host, &other_hosts);
        let (boot_mac, root, settings) = (boot_mac?, root?, settings?);
        // A spare gives up the address that it was inspected at only if that was asked for.
        let takes_network = request.new.network_data.is_some() || name == chain.name;
        let is_rewired = matches!(settings.network, Network::Data { .. });
        network::checks::check(
            out,
            &settings.desired(),
            (
                server.host.filter(|_| on_hub.is_none()),
                spare.is_some() && !takes_network,
            ),
            self.other_nodes(add_first),
        );
        out.seen.new_addresses = match spare {
            Some(spare) if !is_rewired => spare.hardware.addresses.clone(),
            _ => {
                Some(settings.desired())
                    .filter(|own| !own.dynamic)
                    .unwrap_or_default()
                    .static_addresses
            }
        };
        out.credentials.network = settings.data;
        let mut extras = self.extras(out, chosen, &host);
        // With none, Metal3 boots the image of the control plane's architecture.
        let inherited = chain
            .host
            .and_then(|old| old.architecture.clone())
            .filter(|own| own != "x86_64");
        extras.architecture = row
            .and_then(|row| row.architecture.clone())
            .or(extras.architecture)
            .or(inherited.filter(|_| spare.is_none()));
        let meta_data = out
            .credentials
            .meta_data
            .clone()
            .or(self.spare_secrets.meta_data.clone());
        let iso = match from_iso {
            true => Some(self.iso_plan(out, chosen, &root)?),
            false => None,
        };
        if by_metal3 {
            host_fields::check_san(out, &root, meta_data.as_ref());
        }

        let (labels, left_labels) = self.node_labels(out, &name, chosen);
        let set = self.machine_set();
        let has_machines = chain.machine.is_some()
            || match by_metal3 {
                true => survey.profile.platform == "BareMetal",
                false => iso::checks::has_machines(survey),
            };
        let machine = (has_machines && set.is_none()).then(|| {
            MachineName::trusted(format!("{}-{}-{}", identity.name, chain.role, survey.token))
        });
        let placeholder =
            (set.is_some() || spare.is_some_and(Host::is_spare)).then(|| run.placeholder());
        host_fields::left_out(out, row.filter(|_| !chosen.same_server));
        let mut new = New {
            hub: None,
            annotations: metadata::annotations(chain, request),
            spare: spare.map(Object::target),
            // A new Metal3 pod knows nothing of a ramdisk that the old one booted.
            inspects_again: spare.is_some_and(|spare| {
                !spare.is_warm() || is_rewired || name == chain.name || self.metal3_is_stranded()
            }),
            comparison: (!chosen.same_server).then(|| self.comparison(out, &labels)),
            reservation: machine.as_ref().map(MachineName::to_string).or(placeholder),
            machine,
            same_server: chosen.same_server,
            model: chosen.system.map(servers::model).unwrap_or_default(),
            bmc: chosen.address.clone(),
            trust: chosen.trust.clone(),
            boot_mac,
            boot_mode: server.boot_mode(out),
            root: root.hint,
            root_given: root.given,
            network: settings.network,
            nmstate: settings.shown,
            extras,
            bmc_secret: self.secret_name(
                bmc_secret_name(&host),
                |host| &host.bmc_secret,
                add_first,
            ),
            network_secret: self.secret_name(
                network_secret_name(&host),
                |host| &host.network_secret,
                add_first,
            ),
            user_data: self.user_data(),
            host_labels: self.host_labels(out, row, run),
            labels,
            taints: metadata::taints(chain, request),
            on_machine: Some(metadata::on_machine(chain, request)),
            left_labels,
            iso,
            host_manifest: None,
            machine_manifest: None,
            name,
            host,
        };
        if let Some(OnHub { hub, .. }) = on_hub {
            let addresses = match &out.seen.new_addresses[..] {
                [] if chosen.same_server => &chain.addresses[..],
                own => own,
            }
            .to_vec();
            let own_secret = hub_host
                .and_then(|host| host.bmc_secret)
                .filter(|_| chosen.same_server);
            out.seen.root.clone_from(&root.disk);
            return Some(New {
                hub: Some(HubArrival {
                    addresses,
                    disk: root.disk,
                    network: None,
                }),
                // The hub makes this Machine, and no MachineSet owns it.
                machine: has_machines
                    .then(|| MachineName::trusted(format!("{}-{}", hub.cluster, new.host))),
                reservation: set.map(|_| run.placeholder()),
                bmc_secret: own_secret.unwrap_or(format!(
                    "{}-{}",
                    bmc_secret_name(&new.host),
                    survey.token
                )),
                ..new
            });
        }
        new.host_manifest = match from_iso {
            true => (has_machines || chain.host.is_some()).then(|| linking::host(&new, run)),
            false => spare.is_none().then(|| replacement::host(&new, run)),
        };
        let annotations = chain
            .machine
            .map_or_else(BTreeMap::new, |m| m.node_annotations.clone());
        let labels = machine_labels(chain.machine, &identity.name, chain.role);
        new.machine_manifest = new
            .machine
            .as_ref()
            .map(|name| machine_manifest(name, &new, &labels, &annotations, run));
        if from_iso {
            new.machine_manifest = new.machine_manifest.map(linking::without_deploy);
            let architecture = iso::checks::architecture(self.named.row.or(row), chain.node, facts);
            iso::checks::image(out, &mut new, self.iso, &architecture);
            out.needs.extend(iso::checks::needs(&new));
        }
        preflight::manifests(out, survey, &new);
        out.seen.root = root.disk;
        Some(new)
    }
}
