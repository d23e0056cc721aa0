//! The plan for replacing one node, dead or alive.

use std::collections::BTreeMap;

use super::chain::{Chain, other_servers};
use super::hardware::Described;
use super::servers::{self, Chosen, Probes};
use super::sources::{self, HostSecrets, Named, Probe};
use super::survey::{Assessment, Question, Side, Survey};
use super::{checks, membership, metadata, network, order};
use crate::manifest::host::{bmc_secret_name, network_secret_name};
use crate::manifest::replacement;
use crate::model::action::some_of;
use crate::model::finding::Code;
use crate::model::labels::Labels;
use crate::model::names::{HostName, MachineName, NodeName, RunId};
use crate::model::objects::{Host, MachineSet, Object, Owner, RUN_ANNOTATION, named};
use crate::model::plan::{Job, New, Old, Plan, Pool};
use crate::model::request::Request;
use crate::model::server::Server;
use crate::model::system::System;
use crate::platform::machine_api::{machine_labels, machine_manifest};
use crate::safety::fit;
use crate::safety::guard::rival;
use crate::safety::identity::{Proof, compare};

pub struct Inputs<'a> {
    pub request: &'a Request,
    pub survey: &'a Survey,
    pub chain: &'a Chain<'a>,
    pub named: Named<'a>,
    pub old_secrets: &'a HostSecrets,
    pub old_bmc: Option<&'a Probe>,
    pub new_bmc: Option<&'a Probe>,
}

impl<'a> Inputs<'a> {
    fn new_name(&self) -> NodeName {
        let with = self
            .request
            .with
            .as_ref()
            .map(|with| NodeName::trusted(with.as_str()));
        self.request
            .new_name
            .clone()
            .or(with)
            .unwrap_or_else(|| self.chain.name.clone())
    }

    fn machine_set(&self) -> Option<&'a MachineSet> {
        let sets = self.survey.facts.machine_sets.all().ok()?;
        sets.iter().find(|set| {
            self.chain
                .machine
                .is_some_and(|m| m.belongs_to(&set.target()))
        })
    }

    pub(super) fn pool(&self, out: &mut Assessment) -> Option<Pool> {
        let facts = &self.survey.facts;
        out.keep(facts.machine_sets.all())?;
        let (set, old, machines) = (
            self.machine_set()?,
            self.chain.machine?,
            facts.machines.all().ok()?,
        );
        let target = set.target();
        let mut siblings: Vec<_> = machines
            .iter()
            .filter(|m| m.belongs_to(&target) && m.meta.uid != old.meta.uid)
            .collect();
        if old.meta.deleting {
            // The set has made its successor already, which is waiting for a host.
            siblings.retain(|machine| machine.host.is_some());
        } else {
            out.findings.extend(rival(machines, &target, old));
        }
        if siblings.len() + 1 != set.replicas as usize {
            let evidence = format!(
                "{target} wants {} Machines and has {}, so it is changing size.",
                set.replicas,
                siblings.len() + 1
            );
            out.block(
                Code::ScaleDownAmbiguous,
                evidence,
                "Wait until it has settled.",
            );
        }
        Some(Pool {
            set: target,
            replicas: set.replicas,
            siblings: siblings.iter().map(|m| m.meta.uid.clone()).collect(),
        })
    }

    /// `wanted`, unless a Secret has that name and will outlive the old host.
    fn secret_name(&self, wanted: String, add_first: bool) -> String {
        let secrets = self.survey.facts.host_secrets.all().unwrap_or_default();
        let goes_with_host = |owners: &[_]| match (owners, self.chain.host) {
            ([Owner { uid, .. }], Some(host)) => *uid == host.meta.uid && !add_first,
            _ => false,
        };
        match named(secrets, &wanted) {
            Some(secret) if !goes_with_host(&secret.meta.owners) => {
                format!("{wanted}-{}", self.survey.token)
            }
            _ => wanted,
        }
    }

    fn check_spare(&self, out: &mut Assessment, spare: &Host, name: &NodeName, add_first: bool) {
        let nodes = self.survey.facts.nodes.all().unwrap_or_default();
        let others = nodes
            .iter()
            .filter(|node| add_first || node.name() != self.chain.name);
        out.keep(fit::name_and_address(&spare.hardware, name, others, "add"));
    }

    fn check_names(
        &self,
        out: &mut Assessment,
        name: &NodeName,
        host: &HostName,
        other_hosts: &[&Host],
    ) {
        let nodes = self.survey.facts.nodes.all().unwrap_or_default();
        let node = named(nodes, name.as_str())
            .filter(|_| *name != self.chain.name)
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
        let mut labels = metadata::host_labels(self.chain.host);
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

    fn successor(
        &self,
        out: &mut Assessment,
        chosen: &Chosen,
        run: &RunId,
        add_first: bool,
    ) -> Option<New> {
        let Self {
            request,
            survey,
            chain,
            named: Named { spare, row },
            ..
        } = *self;
        let identity = &survey.profile.identity;
        let name = self.new_name();
        let host = match (spare, chain.host) {
            (Some(spare), _) => HostName::trusted(&spare.meta.name),
            (None, Some(old)) if name == chain.name => HostName::trusted(&old.meta.name),
            (None, _) => HostName::trusted(name.as_str()),
        };
        let own = |h: &Host| {
            [spare, chain.host.filter(|_| !add_first)]
                .iter()
                .flatten()
                .any(|o| o.meta.uid == h.meta.uid)
        };
        let other_hosts: Vec<_> = out
            .keep(survey.facts.hosts.all())?
            .iter()
            .filter(|h| !own(h))
            .collect();
        self.check_names(out, &name, &host, &other_hosts);
        if let Some(spare) = spare {
            self.check_spare(out, spare, &name, add_first);
        } else {
            servers::warn_if_on(out, chosen);
        }

        let row = row.or(sources::row(request, chain.name.as_str()).filter(|_| chosen.same_server));
        let server = Described {
            request,
            row,
            host: spare.or(chain.host.filter(|_| chosen.same_server)),
            chosen,
        };
        let (boot_mac, root) = (server.boot_mac(out, &other_hosts), server.root(out, "add"));
        let carried = self.old_secrets.network.as_ref();
        let (network, nmstate) = out.keep(network::choose(
            &server,
            chain,
            carried,
            (boot_mac?, identity.version, add_first),
        ))?;
        out.credentials.network = nmstate;

        let labels = metadata::labels(chain, request, name.as_str());
        let located: Vec<_> = labels
            .keys()
            .filter(|key| metadata::is_location(key) && !request.labels.contains_key(*key))
            .collect();
        if !chosen.same_server && !located.is_empty() {
            let evidence = format!(
                "The new node gets the old one's {}, though it is another server.",
                some_of(located)
            );
            out.warn(
                Code::LabelsLocated,
                evidence,
                "If it stands elsewhere, use --label KEY=VALUE or --drop-label KEY.",
            );
        }
        let set = self.machine_set();
        let has_machines = chain.machine.is_some() || survey.profile.platform == "BareMetal";
        let machine = (has_machines && set.is_none()).then(|| {
            MachineName::trusted(format!(
                "{}-{}-{}",
                identity.name,
                chain.role.as_str(),
                survey.token
            ))
        });
        let placeholder = set.map(|_| run.placeholder());
        let mut new = New {
            spare: spare.map(Object::target),
            reservation: machine.as_ref().map(MachineName::to_string).or(placeholder),
            machine,
            same_server: chosen.same_server,
            model: chosen.system.map(servers::model).unwrap_or_default(),
            bmc: chosen.address.clone(),
            trust: chosen.trust.clone(),
            boot_mac: boot_mac?,
            boot_mode: server.boot_mode(),
            root: root?,
            network,
            bmc_secret: self.secret_name(bmc_secret_name(&host), add_first),
            network_secret: self.secret_name(network_secret_name(&host), add_first),
            user_data: self.user_data(),
            host_labels: self.host_labels(out, row, run),
            labels,
            taints: metadata::taints(chain, request),
            host_manifest: None,
            machine_manifest: None,
            name,
            host,
        };
        new.host_manifest = spare.is_none().then(|| replacement::host(&new, run));
        let annotations = chain
            .machine
            .map_or_else(BTreeMap::new, |m| m.node_annotations.clone());
        let labels = machine_labels(chain.machine, &identity.name, chain.role);
        new.machine_manifest = new
            .machine
            .as_ref()
            .map(|name| machine_manifest(name, &new, &labels, &annotations, run));
        checks::manifests(out, survey, &new);
        Some(new)
    }

    fn user_data(&self) -> String {
        let of_set = self.machine_set().map(|set| set.user_data.clone());
        of_set.unwrap_or_else(|| format!("{}-user-data-managed", self.chain.role.as_str()))
    }

    fn draft(&self, out: &mut Assessment) -> Option<Plan> {
        let Self {
            request,
            survey,
            chain,
            ..
        } = *self;
        let run = survey.run_id(chain.name.as_str());
        let unwell_operators = checks::cluster(out, chain, survey);
        checks::target(out, chain, survey, &request.drain);
        checks::metal3(out, chain, survey);
        checks::user_data(out, survey, &self.user_data(), chain.role);
        checks::surroundings(out, chain, survey);
        out.keep(survey.facts.host_secrets.all());
        let pool = self.pool(out);

        // The fence must be able to tell that the old address leads to the spare.
        let others = |hosts: &[Option<&Host>]| {
            other_servers(
                &survey.facts,
                chain.node,
                &hosts.iter().flatten().copied().collect::<Vec<_>>(),
            )
        };
        let (not_old, neither) = (
            out.keep(others(&[chain.host]))?,
            out.keep(others(&[chain.host, self.named.spare]))?,
        );
        let probes = Probes {
            old: self.old_bmc,
            new: self.new_bmc,
        };
        let mut bmcs = Assessment::default();
        let fence = servers::fence(&mut bmcs, (request, chain, survey), &probes, &not_old);
        let own = servers::own_identity(request, chain);
        let is_old = |system: Option<&System>| match (system, probes.old, probes.new) {
            (Some(system), ..) => matches!(compare(&own, system), Proof::Same(_)),
            (None, Some(old), Some(new)) => old.endpoint.address.same_system(&new.endpoint.address),
            (None, ..) => false,
        };
        let spare_free = self.named.spare.map_or(Ok(()), servers::free);
        let chosen = match self.new_bmc {
            _ if bmcs.keep(spare_free).is_none() => None,
            Some(probe) => servers::replacement(
                &mut bmcs,
                (request, &survey.profile),
                probe,
                &neither,
                is_old,
            ),
            None if fence.is_some() => {
                bmcs.questions.push(Question::Address(Side::New));
                bmcs.block(
                    Code::BmcMissing,
                    "No BMC is known for the server to install.",
                    "Name it with --with or --bmc-address.",
                );
                None
            }
            None => None,
        };
        out.findings.extend(bmcs.findings);
        out.questions.extend(bmcs.questions);

        let voting =
            chain.alive() && matches!(chain.members[..], [member] if member.healthy_voter());
        let add_first = voting
            && self.new_name() != chain.name
            && chosen.as_ref().is_some_and(|c| !c.same_server);
        let etcd = chain
            .role
            .runs_etcd()
            .then(|| membership::plan(out, (chain, survey, &run), request.redeploy, add_first));
        let new = self.successor(out, &chosen?, &run, add_first)?;
        let (fence, old_login) = fence?;
        out.findings.extend(servers::deletion_hazard(
            chain,
            &fence,
            survey.profile.identity.version,
        ));
        out.credentials.old = old_login;
        out.credentials.new = self
            .new_bmc?
            .endpoint
            .login
            .clone()
            .filter(|_| new.spare.is_none());
        let plan = Plan {
            slot: order::slot(chain, pool.as_ref().map(|pool| &pool.set)),
            role: chain.role,
            old: Some(Old {
                drain: chain.alive().then(|| request.drain.clone()),
                ..order::old(chain, survey, fence)
            }),
            steps: order::replacement(chain, &new.network, add_first),
            new: Some(new),
            etcd: etcd.map_or(Some(None), |planned| planned.map(Some))?,
            pool,
            unwell_operators,
            ..survey.blank_plan(Job::Replace, chain.name.as_str())
        };
        checks::no_other_run(out, survey, &plan);
        Some(plan)
    }

    pub fn assess(&self) -> Assessment {
        let mut out = Assessment::default();
        let plan = self.draft(&mut out);
        out.conclude(plan)
    }
}
