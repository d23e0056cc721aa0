//! Whether the hub can take the old node away and install the new one, and by which route.

use std::collections::BTreeMap;

use secrecy::ExposeSecret;
use serde_json::Value;

use super::guards::{hazard, taken};
use super::manifests::{self, Manifests};
use super::records::{self, ROLE, Records};
use crate::domain::network::network_data;
use crate::domain::objects::Raw;
use crate::domain::survey::assessment::Assessment;
use crate::domain::survey::consent::loss;
use crate::model::{
    Code, Fact, Finding, Host, Hub, HubHost, HubPlan, HubRoute, Kind, Mac, Need, Network,
    NetworkConfig, New, NodeReport, Object, Role, Target, Waivers, all_of, is_on_disk,
    root_identifiers,
};

const SITE_CONFIG: &str = "ran.openshift.io/ztp-gitops-generated";

/// A node and its objects on the hub.
pub struct OnHub<'a> {
    pub hub: &'a Hub,
    pub name: &'a str,
    pub role: Role,
    pub records: Records<'a>,
}

fn unfit(evidence: String, next: &str) -> Finding {
    Finding::blocker(Code::HubUnfit, evidence, next)
}

/// The ethernet interfaces that an NMStateConfig has to give a MAC for.
fn ethernets(config: &Value) -> Vec<&Value> {
    config
        .items("/interfaces")
        .iter()
        .filter(|own| own["type"] == "ethernet" && own["state"] != "absent")
        .collect()
}

impl OnHub<'_> {
    /// The node's own host, or else that of a node with its role.
    fn template(&self) -> Option<&HubHost> {
        self.records.host.or_else(|| {
            records::hosts(self.hub)
                .max_by_key(|host| host.meta().annotation(ROLE) == Some(self.role.as_str()))
        })
    }

    /// The way to change the hub. With `is_unchanged`, a ClusterInstance stays true as it is.
    fn route(&self, is_unchanged: bool, adds_host: bool) -> HubRoute {
        let hub = self.hub;
        let holder = self
            .records
            .host
            .or(self.template().filter(|_| adds_host))
            .map(Object::meta);
        if let Some((git, meta)) = holder.and_then(|meta| Some((records::git(hub, meta)?, meta))) {
            return HubRoute::Manifests {
                git,
                is_site_config: meta.annotation(SITE_CONFIG).is_some(),
            };
        }
        let index = hub
            .instance
            .as_ref()
            .and_then(|own| Some(own.entry(self.name)?.0));
        match &hub.instance {
            Some(own)
                if !is_unchanged
                    && (index.is_some() || (adds_host && self.records.host.is_none())) =>
            {
                HubRoute::Instance {
                    instance: own.target(),
                    index,
                    git: records::git(hub, &own.meta),
                }
            }
            _ => HubRoute::Direct,
        }
    }

    fn plan(&self, out: &mut Assessment, route: HubRoute, keeps_network: bool) -> HubPlan {
        let (hub, records) = (self.hub, &self.records);
        records
            .host
            .and_then(hazard)
            .into_iter()
            .for_each(|finding| out.add(finding));
        let mut parts = Vec::from_iter(
            records
                .network
                .filter(|_| !keeps_network)
                .map(Object::target),
        );
        if let (HubRoute::Instance { instance, .. }, Some(own)) = (&route, &hub.instance) {
            out.findings.extend(own.obstacle.as_ref().map(|why| {
                unfit(
                    format!("The hub would not act on a change to {instance}, because {why}."),
                    "Correct that first.",
                )
            }));
            let image = records.host.and_then(|host| {
                records::infra_env(hub, host).filter(|image| image.meta.name == host.meta().name)
            });
            parts.extend(image.map(Object::target));
        }
        if let Some(git) = records
            .network
            .filter(|_| route == HubRoute::Direct && !keeps_network)
            .and_then(|own| records::git(hub, &own.meta))
        {
            out.add(unfit(format!("{git} owns the node's NMStateConfig, and not its host, so a sync would undo the run's change."), "Keep both in Git, or neither."));
        }
        let plan = self.pinned(parts, route);
        out.needs.extend(needs(&plan));
        plan
    }

    /// For a node that goes with no host to take its place.
    pub fn removal(&self, out: &mut Assessment) -> HubPlan {
        self.plan(out, self.route(false, false), false)
    }

    /// For a worker of a hosted cluster, whose host and Agent stay on the hub.
    pub fn release(&self, out: &mut Assessment) -> HubPlan {
        let (hub, records) = (self.hub, &self.records);
        records
            .host
            .and_then(hazard)
            .into_iter()
            .for_each(|finding| out.add(finding));
        out.needs
            .push(Need::new(&["get", "patch"], Kind::Agent, &hub.namespace));
        let route = self.route(true, false);
        out.needs.extend(
            records
                .host
                .filter(|_| route == HubRoute::Direct)
                .map(|_| Need::new(&["get", "patch"], Kind::HubHost, &hub.namespace)),
        );
        self.pinned(Vec::new(), route)
    }

    fn pinned(&self, parts: Vec<Target>, route: HubRoute) -> HubPlan {
        HubPlan {
            cluster: self.hub.cluster.clone(),
            namespace: self.hub.namespace.clone(),
            host: self.records.host.map(Object::target),
            agents: self
                .records
                .agents
                .iter()
                .map(|agent| agent.target())
                .collect(),
            parts,
            route,
        }
    }

    /// The MAC for each NIC that `config` names.
    fn nics(&self, config: &Value, new: &New) -> Result<BTreeMap<String, Mac>, Finding> {
        let (all, old_boot) = (
            ethernets(config),
            self.records.host.and_then(|own| own.host.boot_mac),
        );
        let recorded = |name: &str| match *self.records.network?.nics.get(name)? {
            mac if Some(mac) == old_boot => Some(new.boot_mac),
            mac => Some(mac)
                .filter(|_| new.same_server && old_boot.is_none_or(|old| old == new.boot_mac)),
        };
        let mac = |own: &Value| {
            own.text("/mac-address")
                .parse()
                .ok()
                .or_else(|| recorded(own.text("/name")))
                .or((all.len() == 1).then_some(new.boot_mac))
        };
        let unknown = all_of(
            all.iter()
                .filter(|own| mac(own).is_none())
                .map(|own| own.text("/name")),
        );
        if all.is_empty() || !unknown.is_empty() {
            let which = if all.is_empty() {
                "the network data lists no ethernet interface".into()
            } else {
                format!("the new server's MAC for {unknown} is not known")
            };
            return Err(Finding::blocker(
                Code::NetworkUnfit,
                format!("The hub finds each NIC by its MAC, and {which}."),
                "Give nmstate with a `mac-address` for each ethernet interface, with --network-data FILE.",
            ));
        }
        Ok(all
            .iter()
            .filter_map(|own| Some((own.text("/name").into(), mac(own)?)))
            .collect())
    }

    /// The `spec` of the new node's NMStateConfig, and whether the hub has just that already.
    fn network(&self, out: &mut Assessment, new: &New) -> Option<(Option<Value>, bool)> {
        let old = self.records.network;
        let Some(config) = out
            .credentials
            .network
            .as_ref()
            .and_then(|text| network_data::parsed(text.expose_secret()))
        else {
            return Some((None, old.is_none()));
        };
        let is_same_board = new.same_server
            && self
                .records
                .host
                .is_some_and(|own| own.host.boot_mac == Some(new.boot_mac));
        Some(
            match old.filter(|old| is_same_board && old.config == config) {
                Some(old) => (Some(manifests::network_spec(&config, &old.nics)), true),
                None => (
                    Some(manifests::network_spec(
                        &config,
                        &out.or_report(self.nics(&config, new))?,
                    )),
                    false,
                ),
            },
        )
    }

    /// Refuses a server or a name that the hub has already. `everywhere` are the hosts of all its clusters.
    fn check_free(&self, out: &mut Assessment, new: &New, everywhere: &Fact<Vec<Host>>) {
        let is_old = |uid| {
            self.records.host.is_some_and(|own| own.meta().uid == uid)
                || self.records.agents.iter().any(|own| own.meta.uid == uid)
        };
        let elsewhere = if new.same_server {
            &[]
        } else {
            out.or_report(everywhere.all()).unwrap_or_default()
        };
        let hosts = self
            .hub
            .hosts
            .iter()
            .map(|own| &own.host)
            .chain(elsewhere)
            .filter(|host| !is_old(host.meta.uid.clone()));
        out.findings.extend(taken(hosts.clone(), new));
        if let Some(agent) = self
            .hub
            .agents
            .iter()
            .find(|agent| !is_old(agent.meta.uid.clone()) && agent.macs.contains(&new.boot_mac))
        {
            out.block(
                Code::HostInUse,
                format!(
                    "The hub's {} is the server at {}.",
                    agent.target(),
                    new.bmc.authority()
                ),
                "Use another server, or take this one off the hub first.",
            );
        }
        let is_in_the_way = |own: &&NetworkConfig| {
            self.records.network != Some(*own)
                && (own.meta.name == new.host.as_str()
                    || own.nics.values().any(|mac| *mac == new.boot_mac))
        };
        if let Some(left) = self.hub.networks.iter().find(is_in_the_way) {
            out.block(Code::NameTaken, format!("The hub's {} has the new host's name or MAC, and would be used in place of the planned network.", left.target()), "Delete it, if no host needs it.");
        }
        let has_entry = new.name.as_str() != self.name
            && self
                .hub
                .instance
                .as_ref()
                .is_some_and(|own| own.entry(new.name.as_str()).is_some());
        if has_entry || { hosts }.any(|host| {
            host.meta.namespace == self.hub.namespace && host.meta.name == new.host.as_str()
        }) {
            out.block(
                Code::NameTaken,
                format!("The hub has another host called {}.", new.host),
                "Choose another name with --new-name.",
            );
        }
    }

    /// The hub writes to the first disk that fits, with no pause in which that could be checked.
    fn check_root(&self, out: &mut Assessment, new: &New, waivers: &Waivers) {
        let root = &new.root;
        let (given, is_resolved) = (
            manifests::root_hint(new),
            new.hub.as_ref().is_some_and(|own| own.disk.is_some()),
        );
        let fits_one = given.serial_number.is_some()
            || given.wwn.is_some()
            || given.hctl.is_some()
            || given.device_name.is_some();
        const NEXT: &str = "Name the disk with --root-device serial=SERIAL or wwn=WWN.";
        if !(fits_one || (is_resolved && given == *root)) {
            let evidence = format!(
                "The hub writes to the first disk that fits {root}, and nothing shows beforehand which that is."
            );
            out.add(
                Finding::blocker(Code::RootDiskUnknown, evidence, NEXT)
                    .unless_waived(waivers.trust_root_device, "--trust-root-device"),
            );
        } else if root.has_kernel_name() && !is_resolved && !new.same_server {
            out.warn(Code::RootDiskUnknown, format!("The hub writes to whichever disk the new server calls {root}, with no pause in which that could be checked."), NEXT);
        }
    }

    /// Plans both sides of a replacement, and stages the manifests of `new`.
    pub fn replacement(
        &self,
        out: &mut Assessment,
        new: &mut New,
        everywhere: &Fact<Vec<Host>>,
        waivers: &Waivers,
    ) -> Option<HubPlan> {
        let (hub, own, role) = (self.hub, self.records.host, self.role);
        self.check_free(out, new, everywhere);
        self.check_root(out, new, waivers);
        let none = || {
            unfit(
                format!(
                    "The hub has no host in {} that shows how to install {}.",
                    hub.namespace, self.name
                ),
                "Leave out --hub-kubeconfig, and give the cluster's own kubeconfig.",
            )
        };
        let template = out.or_report(self.template().ok_or_else(none))?;
        let (network, keeps_network) = self.network(out, new)?;
        let is_same_host = |Host {
                                meta,
                                boot_mac,
                                root,
                                ..
                            }: &Host| {
            meta.name == new.host.as_str()
                && *boot_mac == Some(new.boot_mac)
                && root.as_ref().is_none_or(|root| new.has_root(root))
        };
        let is_unchanged = keeps_network
            && new.name.as_str() == self.name
            && own.is_some_and(|own| {
                is_same_host(&own.host) && own.host.bmc().as_ref() == Some(&new.bmc)
            });
        let route = self.route(is_unchanged, true);
        let is_rendered = matches!(route, HubRoute::Instance { .. });
        let image = records::infra_env(hub, template).filter(|image| image.cluster.is_some());
        if image.is_none() && !is_rendered {
            let evidence = format!(
                "The InfraEnv of the hub's host {} is gone, or has no clusterRef, so the hub would not install the new server.",
                template.meta().name
            );
            out.add(unfit(
                evidence,
                "Give that host the label of an InfraEnv that names this cluster.",
            ));
        }
        let mut staged = Manifests {
            host: manifests::host(template, own.is_some(), (new, role), &hub.namespace),
            ..Manifests::default()
        };
        let entries = hub.instance.iter().flat_map(|own| &own.entries);
        let alike = entries.max_by_key(|entry| {
            (
                entry["hostName"] == self.name,
                entry["role"] == role.as_str(),
            )
        });
        staged.entry = manifests::entry(
            alike.unwrap_or(&Value::Object(Default::default())),
            alike.is_some_and(|entry| entry["hostName"] == self.name),
            (new, role),
            network.clone(),
        );
        match (network, self.records.network) {
            (Some(_), Some(old)) if keeps_network => {
                new.network = Network::Data {
                    source: format!("the hub's {}", old.target()),
                }
            }
            (Some(spec), _) if !is_rendered => {
                let labels = image
                    .map(|own| own.network_labels.clone())
                    .unwrap_or_default();
                if image.is_some() && labels.is_empty() {
                    out.add(unfit("The host's InfraEnv selects no NMStateConfig by label, so the new server would get no network data.".into(), "Give it an nmStateConfigLabelSelector, or use --dhcp."));
                }
                staged.network =
                    manifests::network((&hub.namespace, new.host.as_str()), &labels, spec);
                new.hub.as_mut()?.network = Some(new.host.to_string());
            }
            _ => {}
        }
        out.credentials.hub = Some(staged.stage());
        let creates = [
            (true, Kind::HubSecret),
            (route == HubRoute::Direct, Kind::HubHost),
            (
                route == HubRoute::Direct && !staged.network.is_null(),
                Kind::NMStateConfig,
            ),
        ];
        out.needs.extend(
            creates
                .into_iter()
                .filter(|(is_needed, _)| *is_needed)
                .map(|(_, kind)| Need::new(&["create"], kind, &hub.namespace)),
        );
        Some(self.plan(out, route, keeps_network && !is_rendered))
    }
}

fn needs(plan: &HubPlan) -> Vec<Need> {
    let delete = |target: &Target| Need::new(&["delete"], target.kind, &plan.namespace);
    let mut needs = vec![Need::new(
        &["get", "patch", "delete"],
        Kind::Agent,
        &plan.namespace,
    )];
    match &plan.route {
        HubRoute::Direct => needs.extend(plan.host.iter().chain(&plan.parts).map(delete)),
        HubRoute::Instance { git, .. } => {
            needs.extend(plan.parts.iter().map(delete));
            needs.extend(
                git.is_none()
                    .then(|| Need::new(&["get", "patch"], Kind::ClusterInstance, &plan.namespace)),
            );
        }
        HubRoute::Manifests { .. } => {}
    }
    needs
}

/// The hub's installer erases the partition table of every bootable disk, and not only the root disk's.
pub fn partitioned_disks(out: &mut Assessment, report: Option<&NodeReport>) {
    let Some((plan, new, arrival)) = out.plan.as_ref().and_then(|plan| {
        Some((
            plan,
            plan.successor().filter(|new| new.same_server)?,
            plan.hub_arrival()?,
        ))
    }) else {
        return;
    };
    let on_root = root_identifiers(&new.root, arrival.disk.as_ref());
    let seen = report
        .into_iter()
        .flat_map(|own| own.devices.iter().flatten())
        .filter(|device| {
            device.is_partitioned && !device.root && !device.multipath && !device.iscsi
        });
    let links = plan
        .storage()
        .into_iter()
        .flat_map(|own| &own.links)
        .map(|link| link.device_id.clone())
        .filter(|id| id.contains("-part"));
    let disks = Vec::from_iter(
        seen.map(|device| device.disk.to_string())
            .chain(links)
            .filter(|disk| !on_root.iter().any(|own| is_on_disk(disk, own))),
    );
    if !disks.is_empty() {
        let evidence = format!(
            "The hub's installer may erase the partition table of each disk that has one. That includes {}.",
            all_of(disks)
        );
        let next = "To keep that data, take the disk out until the node is back, or install from an ISO with --iso auto.";
        out.add(loss(
            Code::DataLoss,
            vec![format!("disks:{}", plan.subject())],
            evidence,
            next,
            &plan.waivers,
        ));
    }
}
