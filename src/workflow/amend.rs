//! Corrects a plan in mid-run, under the same checks that it passed at first.

use secrecy::ExposeSecret;

use super::chain::other_servers;
use super::checks;
use super::hardware::Described;
use super::servers::{self, Chosen};
use super::sources::{Endpoint, Probe};
use super::survey::{Assessment, Survey};
use crate::manifest::replacement;
use crate::model::bmc::{BmcAddress, Login, Trust};
use crate::model::finding::Code;
use crate::model::journal::Journal;
use crate::model::objects::{Host, named};
use crate::model::plan::{Fence, Network, New, Plan, Step};
use crate::model::request::{Credentials, Request};
use crate::model::situation::Situation;
use crate::model::system::System;
use crate::safety::identity::{Identity, Proof, compare, prove};

const FIX: &str = "replace-node resume --amend";

/// The BMCs that have to be asked again: the old one, and the new one.
pub fn endpoints(
    request: &Request,
    plan: &Plan,
    staged: &Credentials,
) -> (Option<Endpoint>, Option<Endpoint>) {
    let shared =
        plan.new.as_ref().is_some_and(|new| new.same_server) && request.bmc_address.is_none();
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
            trust: request
                .trust
                .clone()
                .or(same.map(|(_, trust)| trust.clone()))
                .unwrap_or(Trust::Verify),
            address,
        })
    };
    let proved = plan.old.as_ref().and_then(|old| match &old.fence {
        Fence::Redfish(server) => Some((&server.bmc, &server.trust)),
        Fence::Attested { .. } | Fence::StopEtcd | Fence::Delegated => None,
    });
    let old_login = request
        .old_login
        .as_ref()
        .or(request.login.as_ref().filter(|_| shared));
    let old = (request.old_bmc_address.is_some() || old_login.is_some() || request.assume_off)
        .then(|| endpoint(&request.old_bmc_address, old_login, proved, &staged.old));
    let touches_new = request.bmc_address.is_some()
        || request.login.is_some()
        || request.boot_mac.is_some()
        || request.trust.is_some();
    let new = (plan
        .new
        .as_ref()
        .filter(|new| touches_new && new.spare.is_none()))
    .map(|new| {
        endpoint(
            &request.bmc_address,
            request.login.as_ref(),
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
    pub old_bmc: Option<&'a Probe>,
    pub new_bmc: Option<&'a Probe>,
}

fn same_login(a: &Option<Login>, b: &Option<Login>) -> bool {
    let open = |login: &Option<Login>| {
        login
            .as_ref()
            .map(|l| (l.username.clone(), l.password.expose_secret().to_string()))
    };
    open(a) == open(b)
}

/// What differs between two plans, in words.
pub fn differences(before: (&Plan, &Credentials), after: (&Plan, &Credentials)) -> Vec<String> {
    let describe = |plan: &Plan| {
        let fence = plan.old.as_ref().map(|old| match &old.fence {
            Fence::Redfish(server) => format!("fence through {}", server.bmc),
            Fence::Attested { by, .. } => format!("old server off, on the word of {by}"),
            Fence::StopEtcd | Fence::Delegated => String::new(),
        });
        let drain = plan
            .old
            .iter()
            .flat_map(|old| &old.drain)
            .chain(plan.batch.iter().map(|batch| &batch.drain))
            .map(|options| format!("drain {}", serde_json::json!(options)));
        let new = plan.new.iter().flat_map(|new| {
            [
                format!("name {}", new.name),
                format!("BMC {}", new.bmc),
                format!(
                    "certificate check {}",
                    if new.trust == Trust::Insecure {
                        "off"
                    } else {
                        "on"
                    }
                ),
                format!("boot MAC {}", new.boot_mac),
                format!(
                    "boot mode {}",
                    new.boot_mode
                        .map(|mode| mode.to_string())
                        .unwrap_or_default()
                ),
                format!("root device {}", new.root),
                format!("network {}", new.network),
            ]
        });
        let batch = plan.batch.iter().flat_map(|batch| {
            [
                batch.dhcp.then(|| "network DHCP".into()),
                batch
                    .assume_off
                    .then(|| "unreachable servers taken to be off".into()),
            ]
        });
        fence
            .into_iter()
            .chain(drain)
            .chain(batch.flatten())
            .chain(new)
            .collect::<Vec<_>>()
    };
    let earlier = describe(before.0);
    let mut changes: Vec<_> = describe(after.0)
        .into_iter()
        .filter(|line| !earlier.contains(line))
        .collect();
    let nmstate = |credentials: &Credentials| {
        credentials
            .network
            .as_ref()
            .map(|text| text.expose_secret().to_string())
    };
    let secrets = [
        (
            !same_login(&before.1.old, &after.1.old),
            "the old BMC's login",
        ),
        (
            !same_login(&before.1.new, &after.1.new),
            "the new BMC's login",
        ),
        (nmstate(before.1) != nmstate(after.1), "the network data"),
    ];
    changes.extend(
        secrets
            .into_iter()
            .filter(|(changed, _)| *changed)
            .map(|(_, what)| what.into()),
    );
    changes
}

impl Amendment<'_> {
    fn situation(&self) -> Situation<'_> {
        Situation {
            journal: self.journal,
            facts: &self.survey.facts,
        }
    }

    /// The old server, by what is left of it in the cluster and in the plan.
    fn old_identity(&self) -> Identity {
        let s = self.situation();
        let mut own =
            super::chain::identity(s.old_node().ok().flatten(), s.old_host().ok().flatten());
        if let Ok(Fence::Redfish(server)) = s.old().map(|old| &old.fence) {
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
        let (Some(old), Some(probe)) = (&mut plan.old, self.old_bmc) else {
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
            Err(finding) if self.request.assume_off => {
                old.fence = Fence::Attested {
                    by: self.survey.user.clone(),
                    why: finding.evidence,
                };
            }
            Err(finding) => out.add(finding),
        }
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
            bmc_address: Some(probe.endpoint.address.clone()),
            allow_ipmi: self.request.allow_ipmi || unmoved,
            ..self.request.clone()
        };
        let chosen: Chosen =
            servers::replacement(out, (&request, &self.survey.profile), probe, others, is_old)?;
        // Another server has other NICs and disks, so those must be named again.
        if chosen.address.same_system(&new.bmc) || (chosen.same_server && new.same_server) {
            request.trust_boot_mac |= request.boot_mac.is_none();
            request.boot_mac.get_or_insert(new.boot_mac);
            request.root.get_or_insert(new.root.clone());
            request.boot_mode = request.boot_mode.or(new.boot_mode);
        }
        let own_hosts = self.own_hosts();
        let hosts = out.keep(self.survey.facts.hosts.all())?;
        let other_hosts: Vec<_> = hosts
            .iter()
            .filter(|host| !own_hosts.contains(host))
            .collect();
        let server = Described {
            request: &request,
            row: None,
            host: None,
            chosen: &chosen,
        };
        let (mac, root) = (server.boot_mac(out, &other_hosts), server.root(out, FIX));
        (new.boot_mac, new.root, new.boot_mode) = (mac?, root?, server.boot_mode());
        new.model = chosen.system.map(servers::model).unwrap_or_default();
        (new.bmc, new.trust, new.same_server) = (chosen.address, chosen.trust, chosen.same_server);
        out.credentials.new = probe.endpoint.login.clone();
        Some(())
    }

    fn draft(&self, out: &mut Assessment) -> Option<Plan> {
        let (request, s) = (self.request, self.situation());
        let mut plan = self.journal.plan.clone();
        // The new Node, once there is one, is the run's own too.
        let own_node = s.old_node().ok().flatten().or(s.new_node().ok().flatten());
        let others = out.keep(other_servers(s.facts, own_node, &self.own_hosts()))?;
        self.fence(out, &mut plan, &others);
        if let Some(options) = plan.old.as_mut().and_then(|old| old.drain.as_mut()) {
            options.absorb(&request.drain);
        }
        let Some(new) = &mut plan.new else {
            return Some(plan);
        };
        let before = new.clone();
        if new.spare.is_some() && (request.bmc_address.is_some() || request.boot_mac.is_some()) {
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
        if let Some(probe) = self.new_bmc {
            self.server(out, new, probe, &others)?;
        }
        new.root = request.root.clone().unwrap_or(new.root.clone());
        new.boot_mode = request.boot_mode.or(new.boot_mode);
        if request.dhcp {
            (new.network, out.credentials.network) = (Network::Dhcp, None);
        } else if let Some(nmstate) = &request.network_data {
            new.network = Network::Data {
                source: "--network-data".into(),
            };
            out.credentials.network = Some(nmstate.clone());
        }
        if s.installing() && *new != before {
            let next =
                "Let it finish, or run `replace-node abort --forget` and replace the node again.";
            out.block(
                Code::AmendRefused,
                "The installation has begun, so only the node's name can still change.",
                next,
            );
        }
        if let Some(name) = request.new_name.as_ref().filter(|name| **name != new.name) {
            let taken = named(out.keep(s.facts.nodes.all())?, name.as_str()).is_some();
            let reused = s.old().is_ok_and(|old| old.name == *name)
                && !plan.steps.contains(&Step::AwaitVoter);
            if (taken && !reused) || matches!(s.new_node(), Ok(Some(_))) {
                out.block(
                    Code::NameTaken,
                    format!("A Node called {name} or {} exists.", new.name),
                    "Choose a name that is free.",
                );
            }
            new.name = name.clone();
        }
        if *new != before && new.spare.is_none() {
            new.host_manifest = Some(replacement::host(new, &plan.run));
            checks::manifests(out, self.survey, new);
        }
        Some(plan)
    }

    pub fn assess(&self) -> Assessment {
        let mut out = Assessment {
            credentials: self.staged.clone(),
            ..Assessment::default()
        };
        out.plan = self.draft(&mut out);
        out
    }
}
