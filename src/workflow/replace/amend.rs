//! Corrects a plan in mid-run, under the same checks that it passed at first.

use secrecy::ExposeSecret;

use super::amend_iso;
use crate::domain::bmc::boot::Described;
use crate::domain::bmc::identity::{Identity, Proof, compare, identity, other_servers, prove};
use crate::domain::bmc::servers::{self, Chosen};
use crate::domain::bmc::sources::{self, Endpoint, Probe};
use crate::domain::disk::old_root::Installed;
use crate::domain::disk::{hints, root_disk};
use crate::domain::host::manifest::{bmc_secret_name, network_secret_name};
use crate::domain::host::{compare, fit, host_fields, replacement};
use crate::domain::network::network_data::desired;
use crate::domain::network::{self, naming, row_network};
use crate::domain::node::preflight;
use crate::domain::objects::machine_api;
use crate::domain::storage::stateful;
use crate::domain::survey::assessment::{Assessment, Survey, no_other_run};
use crate::domain::{iso, pacemaker, storage};
use crate::model::{ABORT, IsoSource};
use crate::model::{
    BmcAccess, BmcAddress, Code, Credentials, Facts, Fix, Host, HostExtras, HostName, Journal,
    Login, Network, New, NewServer, Node, NodeName, Object, OldServer, Plan, Request, Server,
    Situation, System, Trust, named, pinned,
};
use crate::workflow::order;
use crate::workflow::repeat::{not_dead, relaxed};
use crate::workflow::snapshot::Snapshot;

/// The host that `--with` names.
pub fn spare<'a>(request: &Request, facts: &'a Facts) -> Option<&'a Host> {
    named(facts.hosts.all().ok()?, request.new.with.as_ref()?.as_str())
}

/// The inventory row that `--with` names, unless the cluster has a host of that name.
pub fn row<'a>(request: &'a Request, facts: &Facts) -> Option<&'a Server> {
    sources::row(request, request.new.with.as_ref()?.as_str())
        .filter(|_| spare(request, facts).is_none())
}

/// `request`, with the logins that its inventory has for the plan's own BMCs.
pub fn with_logins(request: &Request, plan: &Plan) -> Request {
    let login = |bmc: &BmcAddress| {
        let mut rows = request.inventory.iter();
        rows.find(|row| row.bmc.endpoint() == bmc.endpoint())?
            .login
            .clone()
    };
    let proved = plan.old_server().map(|server| &server.bmc);
    let old = request.old.bmc_address.as_ref().or(proved);
    let planned = plan
        .successor()
        .filter(|new| new.spare.is_none() && request.new.with.is_none());
    let new = request
        .new
        .bmc_address
        .as_ref()
        .or(planned.map(|new| &new.bmc));
    let mut new_server = request.new.clone();
    if plan.iso().is_some() {
        new_server.iso.source.get_or_insert(IsoSource::Any);
    }
    Request {
        new: new_server,
        old: OldServer {
            login: request
                .old
                .login
                .clone()
                .or(old.filter(|_| request.new.with.is_none()).and_then(login)),
            ..request.old.clone()
        },
        bmc: BmcAccess {
            login: request.bmc.login.clone().or(new.and_then(login)),
            ..request.bmc.clone()
        },
        ..request.clone()
    }
}
/// The BMCs that have to be asked again: the old one, and the new one.
pub fn endpoints(
    request: &Request,
    plan: &Plan,
    staged: &Credentials,
) -> (Option<Endpoint>, Option<Endpoint>) {
    let shared = plan.successor().is_some_and(|new| new.same_server)
        && request.new.bmc_address.is_none()
        && request.new.with.is_none();
    // A staged login goes only to the BMC that it was staged for.
    let endpoint = |given: &Option<_>,
                    login: Option<&Login>,
                    planned: Option<(_, &Trust)>,
                    kept: &Option<Login>| {
        let address: BmcAddress = given
            .clone()
            .or(planned.map(|(bmc, _)| Clone::clone(bmc)))?;
        let same = planned.filter(|(bmc, _)| BmcAddress::endpoint(bmc) == address.endpoint());
        Some(Endpoint {
            login: login.or(same.and(kept.as_ref())).cloned(),
            login_source: login.map_or(sources::LoginSource::Run, |_| sources::LoginSource::Given),
            trust: request
                .bmc
                .trust
                .clone()
                .or(same.map(|(_, trust)| trust.clone()))
                .unwrap_or(Trust::Verify),
            address,
        })
    };
    let proved = plan.old_server().map(|server| (&server.bmc, &server.trust));
    let old_login = request
        .old
        .login
        .as_ref()
        .or(request.bmc.login.as_ref().filter(|_| shared));
    let old = (request.old.bmc_address.is_some()
        || old_login.is_some()
        || request.old.assume_off
        || request.bmc.trust.is_some())
    .then(|| endpoint(&request.old.bmc_address, old_login, proved, &staged.old));
    let touches_new = request.new.bmc_address.is_some()
        || request.bmc.login.is_some()
        || request.new.boot_mac.is_some()
        || request.bmc.trust.is_some()
// The BMC that cannot be used may be the one that Metal3 has to install through.
|| (request.old.assume_off && shared);
    let new = (plan
        .successor()
        .filter(|new| touches_new && new.spare.is_none()))
    .map(|new| {
        endpoint(
            &request.new.bmc_address,
            request.bmc.login.as_ref(),
            Some((&new.bmc, &new.trust)),
            &staged.new,
        )
    });
    (old.flatten(), new.flatten())
}

pub struct Amendment<'a> {
    pub request: &'a Request,
    pub journal: &'a Journal,
    pub survey: &'a Survey,
    pub staged: &'a Credentials,
    pub snapshot: &'a Snapshot,
}

impl Amendment<'_> {
    fn situation(&self) -> Situation<'_> {
        Situation::new(self.journal, &self.survey.facts)
    }

    /// The old server, by what is left of it in the cluster and in the plan.
    fn old_identity(&self) -> Identity {
        let s = self.situation();
        let mut own = identity(s.old_node().ok().flatten(), s.old_host().ok().flatten());
        if let Some(server) = s.plan().old_server() {
            (own.uuid, own.serial) = (server.uuid, server.serial.clone());
        }
        own
    }

    fn own_hosts(&self) -> Vec<&Host> {
        let s = self.situation();
        [s.old_host(), s.new_host()]
            .into_iter()
            .flatten()
            .flatten()
            .collect()
    }

    fn fence(&self, out: &mut Assessment, plan: &mut Plan, others: &servers::Others) {
        let (Some(old), Some(probe)) = (plan.old_mut(), self.snapshot.old_bmc.as_ref()) else {
            return;
        };
        let own = self.old_identity();
        let systems = probe.systems.as_ref().map_err(Clone::clone);
        match systems.and_then(|systems| {
            prove(
                old.name.as_str(),
                &own,
                others,
                &probe.endpoint.address,
                systems,
            )
        }) {
            // A BMC that answers is better evidence than anyone's word.
            Ok((system, proof)) => {
                old.fence = servers::proved(probe, system, proof);
                out.credentials.old = probe.endpoint.login.clone();
            }
            Err(finding) if servers::leads_elsewhere(probe, others) => out.add(finding),
            Err(finding) if self.request.old.assume_off => {
                if let Some(fence) = servers::attest(
                    out,
                    (old.name.as_str(), &self.survey.user),
                    &finding,
                    Some(probe),
                ) {
                    old.fence = fence;
                }
            }
            // The trust may be meant for the new BMC, and the old server may have gone since.
            Err(finding)
                if finding.code == Code::BmcUnreachable && !self.request.names_old_bmc() => {}
            Err(finding) => out.add(finding),
        }
        let (host, version) = (
            self.situation().old_host().ok().flatten(),
            self.survey.profile.identity.version,
        );
        out.findings
            .extend(servers::deletion_hazard(host, &old.fence, version));
    }

    fn server(
        &self,
        out: &mut Assessment,
        new: &mut New,
        probe: &Probe,
        others: &servers::Others,
    ) -> Option<()> {
        let own = self.old_identity();
        let unmoved = probe.endpoint.address.endpoint() == new.bmc.endpoint();
        let is_old = |system: Option<&System>| match system.map(|system| compare(&own, system)) {
            Some(Proof::Same(_)) => true,
            Some(Proof::Different(_)) => false,
            Some(Proof::Unproven) | None => unmoved && new.same_server,
        };
        let mut request = Request {
            new: NewServer {
                bmc_address: Some(probe.endpoint.address.clone()),
                ..self.request.new.clone()
            },
            bmc: BmcAccess {
                allow_ipmi: self.request.bmc.allow_ipmi || unmoved,
                ..self.request.bmc.clone()
            },
            ..self.request.clone()
        };
        let chosen: Chosen =
            servers::replacement(out, (&request, &self.survey.profile), probe, others, is_old)?;
        // Another server has other NICs and disks, so those must be named again.
        let stays = chosen.address.same_system(&new.bmc) || (chosen.same_server && new.same_server);
        if stays {
            request.new.trust_boot_mac |= request.new.boot_mac.is_none();
            request.new.boot_mac.get_or_insert(new.boot_mac);

            request.new.boot_mode = request.new.boot_mode.or(new.boot_mode);
        }
        let own_hosts = self.own_hosts();
        let hosts = out.or_report(self.survey.facts.hosts.all())?;
        let other_hosts: Vec<_> = hosts
            .iter()
            .filter(|host| !own_hosts.contains(host))
            .collect();
        let server = Described {
            request: &request,
            row: None,
            host: None,
            chosen: &chosen,
            version: self.survey.profile.identity.version,
        };
        let mac = server.boot_mac(out, &other_hosts, &[]);
        if !stays {
            servers::check_off(out, &chosen, &request.waivers);
            new.root = root_disk::choose(out, &server, &Installed::default(), Fix::Amend)?.hint;
            (new.root_given, new.extras, out.credentials.meta_data) =
                (None, HostExtras::default(), None);
            match chosen.same_server {
                true => new.comparison = None,
                false => self.compare(out, new, None),
            }
        }
        (new.boot_mac, new.boot_mode) = (mac?, server.boot_mode(out));
        amend_iso::server(out, new, &chosen, self.situation());
        new.model = chosen.system.map(servers::model).unwrap_or_default();
        (new.bmc, new.trust, new.same_server) = (chosen.address, chosen.trust, chosen.same_server);
        out.credentials.new = probe.endpoint.login.clone();
        Some(())
    }

    /// Puts an available host, or an inventory's server, in the place of the planned one.
    fn switch(&self, out: &mut Assessment, new: &mut New, with: &HostName) -> Option<()> {
        let (request, survey, s) = (self.request, self.survey, self.situation());
        let (spare, row) = (spare(request, s.facts), row(request, s.facts));
        let own = s.new_host().ok().flatten();
        let planned =
            row.is_some_and(|row| new.host == row.name && new.bmc.endpoint() == row.bmc.endpoint());
        if planned || (spare.is_some() && spare == own) {
            return Some(());
        }
        if spare.is_none() && row.is_none() {
            out.block(
                Code::HostMissing,
                format!("There is no host or inventory row {with}."),
                "Name a host that is `available`, or give --inventory.",
            );
            return None;
        }
        if new.spare.is_none() && own.is_some() {
            let evidence = format!("This run has created host {} already.", new.host);
            out.block(
                Code::AmendRefused,
                evidence,
                "Delete that host first, or correct it with --bmc-address.",
            );
        }
        out.or_report(spare.map_or(Ok(()), servers::free))?;
        let mut others = out.or_report(other_servers(
            s.facts,
            self.journal.plan.subject(),
            None,
            spare.as_slice(),
        ))?;
        // The run keeps the old server off, even once the cluster has forgotten it.
        others.push((self.journal.plan.subject().into(), self.old_identity()));
        let probe = self.snapshot.new_bmc.as_ref()?;
        let chosen =
            servers::replacement(out, (request, &survey.profile), probe, &others, |_| false)?;
        let server = Described {
            request,
            row,
            host: spare,
            chosen: &chosen,
            version: survey.profile.identity.version,
        };
        let hosts = out.or_report(s.facts.hosts.all())?.iter();
        let mac = server.boot_mac(
            out,
            &hosts
                .filter(|host| Some(*host) != spare)
                .collect::<Vec<_>>(),
            &[],
        );
        let root = root_disk::choose(out, &server, &Installed::default(), Fix::Amend)?;
        host_fields::check_san(out, &root, self.snapshot.spare_secrets.meta_data.as_ref());
        (new.boot_mac, new.boot_mode) = (mac?, server.boot_mode(out));
        (new.root, new.root_given) = (root.hint, root.given);
        amend_iso::server(out, new, &chosen, s);
        new.network_secret = format!("{}-{}", network_secret_name(with), survey.token);
        (new.nmstate, new.extras, new.host_manifest) = (None, HostExtras::default(), None);
        out.credentials = Credentials {
            old: out.credentials.old.take(),
            iso_token: out.credentials.iso_token.take(),
            ..Credentials::default()
        };
        if let Some(spare) = spare {
            let name =
                (request.new.name.clone()).unwrap_or_else(|| NodeName::trusted(with.as_str()));
            out.or_report(fit::name_and_address(
                &spare.hardware,
                &name,
                self.staying_nodes(),
                Fix::Amend,
            ));
            // It was inspected with these settings, so they work.
            new.network = if spare.network_secret.is_some() {
                Network::Kept
            } else {
                Network::Dhcp
            };
        }
        if let Some(row) = row {
            servers::check_off(out, &chosen, &relaxed(s.plan(), request).waivers);
            new.bmc_secret = format!("{}-{}", bmc_secret_name(with), survey.token);
            new.host_labels.extend(row.labels.clone());
            new.extras.architecture = row.architecture.clone();
            out.credentials.new = probe.endpoint.login.clone();
            self.network_of_row(out, new, row);
        }
        new.model = chosen.system.map(servers::model).unwrap_or_default();
        (new.bmc, new.trust, new.same_server) = (chosen.address, chosen.trust, false);
        (new.spare, new.host) = (spare.map(Object::target), with.clone());
        new.inspects_again = spare.is_some_and(|spare| !spare.is_warm());
        if spare.is_some_and(Host::is_spare) {
            new.reservation.get_or_insert(s.plan().run.placeholder());
        }
        self.compare(out, new, spare);
        new.machine_manifest
            .iter_mut()
            .for_each(|manifest| machine_api::pin(manifest, with));
        Some(())
    }

    /// Compares the old server with one that takes the planned one's place.
    fn compare(&self, out: &mut Assessment, new: &mut New, spare: Option<&Host>) {
        let s = self.situation();
        let comparison = new.comparison.get_or_insert_with(|| {
            let (node, host) = (s.old_node().ok().flatten(), s.old_host().ok().flatten());
            compare::of_node(
                node,
                host,
                (s.plan().role, &new.labels),
                s.facts.tunings.all().unwrap_or_default(),
            )
        });
        comparison.differences =
            spare.map(|spare| compare::differences(&comparison.old, &compare::equipment(spare)));
        let waivers = relaxed(s.plan(), self.request).waivers;
        out.findings.extend(spare.and_then(|spare| {
            compare::unfit(comparison, (&spare.name(), &spare.hardware), &waivers)
        }));
    }

    /// A new name, address or server may need more of the old node to be gone before it boots.
    fn reorder(&self, out: &mut Assessment, plan: &mut Plan) {
        let written = out
            .credentials
            .network
            .as_ref()
            .map(|text| desired(text.expose_secret()).static_addresses);
        let own = plan
            .successor()
            .and_then(|new| pinned(self.survey.facts.hosts.all().ok()?, new.spare.as_ref()));
        let addresses = written
            .or(own.map(|spare| spare.hardware.addresses.clone()))
            .unwrap_or_default();
        let boots = order::earliest(plan, &addresses, false);
        if boots <= order::planned(plan) {
            return;
        }
        match plan.adds_member_first() {
        true => out.block(Code::AmendRefused, "The new node joins while the old one runs, so it needs a server, a name and an address of its own.", "Abort, and start again with these flags."),
        false => order::arrange(plan, boots),
    }
    }

    /// The settings that were planned for one server's NICs do not pass to another.
    fn network_of_row(&self, out: &mut Assessment, new: &mut New, row: &Server) {
        if self.request.new.dhcp || self.request.new.network_data.is_some() {
            return;
        }
        match out.or_report(row_network::of_row(
            row,
            new.boot_mac,
            None,
            self.survey.profile.identity.version,
        )) {
            Some(Some((source, nmstate))) => {
                network::checks::check_written(
                    out,
                    source,
                    &nmstate,
                    self.survey.profile.identity.version,
                    &self.request.waivers,
                );
                network::checks::check(
                    out,
                    &desired(nmstate.expose_secret()),
                    (None, false),
                    self.staying_nodes(),
                );
                (new.network, out.credentials.network) = (
                    Network::Data {
                        source: source.into(),
                    },
                    Some(nmstate),
                );
            }
            Some(None) if new.network != Network::Dhcp => out.block(
                Code::NetworkUnknown,
                format!(
                    "The plan has network data, and the row of {} has none.",
                    row.name
                ),
                "Give its nmstate with --network-data FILE, or --dhcp if it needs none.",
            ),
            Some(None) | None => {}
        }
    }

    /// Takes the account of the data again, with the root disk and name as they now are.
    fn check_data(&self, out: &mut Assessment, plan: &mut Plan) -> Option<()> {
        let (s, new) = (self.situation(), plan.successor()?);
        let hosts = out.or_report(s.facts.hosts.all())?;
        let own = pinned(hosts, new.spare.as_ref()).or(s.new_host().ok().flatten());
        let inspected = own
            .filter(|host| host.boot_mac == Some(new.boot_mac) && !host.hardware.disks.is_empty());
        let former = s.old_host().ok().flatten().filter(|_| new.same_server);
        let root = match inspected {
            Some(host) => out.or_report(hints::root_disk(
                &new.root,
                &host.hardware.disks,
                Fix::Amend,
            ))?,
            // The old record does not have a disk that was swapped since.
            None => former.and_then(|host| {
                hints::root_disk(&new.root, &host.hardware.disks, Fix::Amend).ok()?
            }),
        };
        let mut plan_now = plan.clone();
        plan_now.old_mut()?.node = s.old_node().ok()?.map(Object::target);
        out.seen.root = root.cloned();
        let planned = plan.storage().cloned().unwrap_or_default();
        (out.seen.drivers, out.seen.multipath) = (Some(planned.drivers), planned.multipath);
        let (account, _) = storage::checks::account(out, self.survey, &plan_now)?;
        plan.old_mut()?
            .storage
            .iter_mut()
            .for_each(|storage| storage.data = account.clone());
        Some(())
    }
    /// The nodes that will be running when the new one comes up.
    fn staying_nodes(&self) -> impl Iterator<Item = &Node> {
        let plan = &self.journal.plan;
        let leaving = plan.old().filter(|_| !plan.adds_member_first());
        let nodes = self.survey.facts.nodes.all().unwrap_or_default().iter();
        nodes.filter(move |node| leaving.is_none_or(|old| old.name != node.name()))
    }

    fn draft(&self, out: &mut Assessment) -> Option<Plan> {
        let (request, s) = (self.request, self.situation());
        let mut plan = relaxed(&self.journal.plan, request);
        out.findings
            .extend(not_dead(request, &plan, &s.facts.nodes));
        if request.old.assume_off && plan.departure().comes_back_as_it_was() {
            out.block(
                Code::AmendRefused,
                "Maintenance needs the BMC, so --assume-off does not apply.",
                "Repair the BMC, or end the run with `replace-node abort --forget`.",
            );
        }
        // The new Node, once there is one, is the run's own too.
        let own_node = s.old_node().ok().flatten().or(s.new_node().ok().flatten());
        let others = out.or_report(other_servers(
            s.facts,
            self.journal.plan.subject(),
            own_node,
            &self.own_hosts(),
        ))?;
        self.fence(out, &mut plan, &others);

        let Some(before) = plan.successor().cloned() else {
            let describes_server = request.new.with.as_ref().is_some_and(|with| {
                plan.hosted()
                    .is_none_or(|own| !own.has_spare(with.as_str()))
            }) || request.new.boot_mac.is_some()
                || request.new.root.is_some()
                || request.new.name.is_some();
            if describes_server {
                out.block(
                    Code::AmendRefused,
                    "This run installs no server itself.",
                    "Leave out the flags that describe one.",
                );
            }
            return Some(plan);
        };
        let new = &mut before.clone();
        if new.spare.is_some()
            && request.new.with.is_none()
            && (request.new.bmc_address.is_some() || request.new.boot_mac.is_some())
        {
            let evidence = format!(
                "Host {} was there before the run, and its BMC and MAC are its own.",
                new.host
            );
            out.block(
                Code::AmendRefused,
                evidence,
                "Abort, and start again with another replacement.",
            );
        }
        match (&request.new.with, self.snapshot.new_bmc.as_ref()) {
            (Some(with), _) => self.switch(out, new, with)?,
            (None, Some(probe)) => self.server(out, new, probe, &others)?,
            (None, None) => {}
        }
        if let Some(root) = request.new.root.as_ref().filter(|root| !new.has_root(root)) {
            (new.root, new.root_given) = (root.clone(), None);
        }
        new.boot_mode = request.new.boot_mode.or(new.boot_mode);
        new.nmstate
            .take_if(|_| request.new.dhcp || request.new.network_data.is_some());
        if request.new.dhcp {
            (new.network, out.credentials.network) = (Network::Dhcp, None);
        } else if let Some(nmstate) = &request.new.network_data {
            new.network = Network::Data {
                source: "--network-data".into(),
            };
            network::checks::check_written(
                out,
                "--network-data",
                nmstate,
                self.survey.profile.identity.version,
                &plan.waivers,
            );
            let spare = new
                .spare
                .as_ref()
                .and_then(|spare| pinned(s.facts.hosts.all().ok()?, spare));
            network::checks::check(
                out,
                &desired(nmstate.expose_secret()),
                (spare, true),
                self.staying_nodes().filter(|node| Some(*node) != own_node),
            );
            out.credentials.network = Some(nmstate.clone());
            new.inspects_again |= new.spare.is_some();
        }
        // No write is under way, and the same server gets a new go-ahead.
        let is_between_attempts = iso::steps::is_between_attempts(s)
            && new.iso.as_ref().map(|own| own.uuid) == before.iso.as_ref().map(|own| own.uuid);
        if s.installing() && !is_between_attempts && *new != before {
            let next =
                "Let it finish, or run `replace-node abort --forget` and replace the node again.";
            out.block(
                Code::AmendRefused,
                "The installation has started, so only the node's name can still change.",
                next,
            );
        }
        let switched = request
            .new
            .with
            .as_ref()
            .filter(|_| (&new.spare, &new.host) != (&before.spare, &before.host));
        let name =
            (request.new.name.clone()).or(switched.map(|with| NodeName::trusted(with.as_str())));
        if let Some(name) = name.as_ref().filter(|name| **name != new.name) {
            out.findings.extend(naming::not_localhost(name));
            let taken = named(out.or_report(s.facts.nodes.all())?, name.as_str()).is_some();
            let reused = s.old().is_ok_and(|old| old.name == *name) && !plan.adds_member_first();
            if (taken && !reused) || matches!(s.new_node(), Ok(Some(_))) {
                out.block(
                    Code::NameTaken,
                    format!("A Node called {name} or {} exists.", new.name),
                    "Choose a name that is free.",
                );
            }
            new.name = name.clone();
        }

        if new.hub.is_some()
            && (New {
                trust: before.trust.clone(),
                model: before.model.clone(),
                ..new.clone()
            } != before
                || request.new.network_data.is_some())
        {
            out.block(Code::AmendRefused, "The manifests for the hub were made with the plan, so its server, disk, network and name cannot change.", advice!["Run ", ABORT, ", and start again."]);
        }
        amend_iso::finish(out, (new, &before), (request, &self.snapshot.iso), s);
        if *new != before && new.spare.is_none() && new.is_by_metal3() {
            new.host_manifest = Some(replacement::host(new, &plan.run));
            preflight::manifests(out, self.survey, new);
        }
        if plan.is_in_pair() && *new != before {
            pacemaker::checks::check(out, plan.subject(), new, self.snapshot.new_bmc.as_ref());
        }
        *plan.successor_mut()? = new.clone();
        if !s.installing() && new.hub.is_none() {
            self.reorder(out, &mut plan);
        }
        if (&new.root, &new.name, &new.host) != (&before.root, &before.name, &before.host) {
            self.check_data(out, &mut plan);
        }
        if switched.is_some() || plan.claims() != self.journal.plan.claims() {
            no_other_run(out, self.survey, &plan);
        }
        Some(plan)
    }

    pub fn assess(&self) -> Assessment {
        let mut out = Assessment {
            credentials: self.staged.clone(),
            ..Assessment::default()
        };
        out.plan = self.draft(&mut out);
        stateful::amended(&mut out, self.survey, &self.journal.plan);
        self.snapshot
            .for_plan
            .check(&mut out, Some(&self.journal.plan));
        out
    }
}
