//! Plans a job on one node, from a snapshot of everything that was read for it. The product and
//! the tests both plan through [`NodeJob::assess`].

use crate::domain::iso::stored_server;
use crate::domain::node::reboot;
use crate::model::Secret;
use std::borrow::Cow;

use super::by_job::{Draft, Workflow, workflow};
use super::delegate::{self, Delegation};
use super::snapshot::Snapshot;
use super::{Inputs, maintain, pair, rehearsal};
use crate::domain::bmc::sources::{self};
use crate::domain::etcd::membership;
use crate::domain::host::{compare, spares};
use crate::domain::hub::{self, records};
use crate::domain::storage::stateful;
use crate::domain::survey::assessment::{Assessment, NodeSurvey, Survey};
use crate::domain::survey::chain::{self, Chain};
use crate::model::{
    Code, Finding, Host, Hub, HubHost, Job, Kind, Node, NodeName, Object, Request, Role, Scope,
    Server, named, nearest,
};

/// A request that names something which does not exist.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadRequest(pub String);

pub fn unknown_node(name: &NodeName, nodes: &[Node]) -> BadRequest {
    let known = nearest(
        name.as_str(),
        nodes.iter().map(|node| node.meta.name.as_str()),
    );
    BadRequest(format!(
        "there is no node {name}; the nearest names are {}",
        known.join(", ")
    ))
}

/// How a job is planned, and so what has to be read for it.
pub enum Route<'a> {
    Refused(Finding),
    /// The node belongs to a pool whose controller has its server.
    InPool(Chain<'a>, &'a Scope),
    FromSurvey(Chain<'a>, fn(&Chain, &Survey) -> Assessment),
    WithBmcs(Chain<'a>, Draft),
}

#[derive(Clone, Copy)]
pub struct NodeJob<'a> {
    pub job: Job,
    pub request: &'a Request,
    pub survey: &'a Survey,
    /// Where the Machines are, if the job is left to a pool's controller.
    pub delegated_to: Option<&'a Scope>,
}

impl<'a> NodeJob<'a> {
    /// Set if `remove` names a Machine, and nothing that is known as a node.
    fn route_to_machine(self) -> Option<Route<'a>> {
        let (name, facts) = (&self.request.node, &self.survey.facts);
        let machine =
            named(facts.machines.all().ok()?, name.as_str()).filter(|_| self.job == Job::Remove)?;
        let is_node = named(facts.nodes.all().ok()?, name.as_str()).is_some()
            || (self.delegated_to.is_none()
                && (machine.node.as_ref() == Some(name)
                    || machine
                        .host
                        .as_ref()
                        .is_some_and(|host| host.as_str() == name.as_str())));
        (!is_node).then(|| match delegate::chain_of_machine(machine) {
            Ok(chain) => Route::InPool(chain, self.delegated_to.unwrap_or(&Scope::MachineApi)),
            Err(finding) => Route::Refused(finding),
        })
    }

    pub fn route(self) -> Result<Route<'a>, BadRequest> {
        let Self {
            job,
            request,
            survey,
            ..
        } = self;
        if let Some(route) = self.route_to_machine() {
            return Ok(route);
        }
        if let Some(scope) = self.delegated_to {
            if request.new.iso.source.is_some() {
                let evidence =
                    "A pool's controller installs this cluster's nodes, so an ISO cannot be used.";
                return Ok(Route::Refused(Finding::blocker(
                    Code::OptionUnsupported,
                    evidence,
                    "Leave out --iso.",
                )));
            }
            if request.old.new_board {
                let evidence = "A pool's controller installs this cluster's nodes, so --new-board does not apply.";
                return Ok(Route::Refused(Finding::blocker(
                    Code::OptionUnsupported,
                    evidence,
                    "Leave out --new-board.",
                )));
            }
            return match survey.facts.nodes.all() {
                Ok(nodes) => named(nodes, request.node.as_str())
                    .map(|node| Route::InPool(delegate::chain_of(node, &survey.facts), scope))
                    .ok_or_else(|| unknown_node(&request.node, nodes)),
                Err(unknown) => Ok(Route::Refused(unknown.into())),
            };
        }
        let mut chain = match chain::resolve(&request.node, &survey.facts) {
            Ok(chain) => chain,
            Err(finding) => return Ok(Route::Refused(finding)),
        };
        let vacancy = membership::vacancy(survey);
        if !chain.is_known() {
            if let Err(unknown) = survey.facts.taken_out.all() {
                return Ok(Route::Refused(unknown.into()));
            }
            let hub = survey
                .facts
                .hub
                .known()
                .ok()
                .flatten()
                .filter(|hub| hub.hosted.is_none());
            let on_hub =
                hub.and_then(|hub| records::of(hub, request.node.as_str(), None).ok()?.host);
            let is_worker = on_hub.is_some_and(|host| {
                host.host.meta.annotation(records::ROLE) == Some(Role::Worker.as_str())
            });
            let described = on_hub.is_some()
                || sources::names_replacement(request)
                || sources::row(request, request.node.as_str()).is_some();
            if !((is_worker || vacancy.is_some()) && described && job == Job::Replace) {
                let nodes = survey.facts.nodes.all().unwrap_or_default();
                return Err(unknown_node(&request.node, nodes));
            }
            chain.role = if is_worker {
                Role::Worker
            } else {
                Role::Master
            };
        }
        let former = chain.former();
        if chain.role.runs_etcd() && former.node.is_none() && former.machine.is_none() {
            chain.role = vacancy.unwrap_or(chain.role);
        }
        match workflow(job, &chain, survey) {
            Some(Workflow::FromSurvey(assess)) => Ok(Route::FromSurvey(chain, assess)),
            Some(Workflow::WithBmcs(draft)) => Ok(Route::WithBmcs(chain, draft)),
            None => Err(BadRequest(format!("{job} is not planned for one node"))),
        }
    }

    /// The request with each spare in turn, best first. The finding says why there is none.
    pub fn with_each_spare(self) -> Result<Result<Vec<Request>, Finding>, BadRequest> {
        let facts = &self.survey.facts;
        let chain = match self.route()? {
            Route::WithBmcs(chain, _) => chain,
            Route::InPool(chain, _)
                if chain
                    .host
                    .is_some_and(|host| host.kind() == Kind::BareMetalHost) =>
            {
                chain
            }
            Route::Refused(finding) => return Ok(Err(finding)),
            Route::InPool(..) | Route::FromSurvey(..) => {
                return Ok(Err(Finding::blocker(
                    Code::OptionUnsupported,
                    "This node's pool chooses its own servers, so --any-spare does not apply.",
                    "Leave out --any-spare.",
                )));
            }
        };
        let (hosts, nodes) = match facts
            .hosts
            .all()
            .and_then(|hosts| Ok((hosts, facts.nodes.all()?)))
        {
            Ok(read) => read,
            Err(unknown) => return Ok(Err(unknown.into())),
        };
        let former = chain.former();
        let labels = former
            .node
            .map(|node| node.meta.labels.clone())
            .unwrap_or_default();
        let comparison = compare::of_node(
            former.node,
            former.host,
            (former.role, &labels),
            facts.tunings.all().unwrap_or_default(),
        );
        let with = |spare: &Host| {
            let mut request = self.request.clone();
            request.new.with = Some(spare.name());
            request
        };
        let requests = Vec::from_iter(
            spares::ranked(hosts, nodes, &comparison)
                .into_iter()
                .map(with),
        );
        let none = || {
            Finding::blocker(
                Code::SpareMissing,
                "The cluster has no spare.",
                "Name a server with --with, or leave out --any-spare to use the old server again. `replace-node spare add` makes a spare.",
            )
        };
        Ok(Some(requests)
            .filter(|all| !all.is_empty())
            .ok_or_else(none))
    }

    /// A pair's fencing Secret stands for an inventory row, if nothing else says where the BMC is.
    pub fn needs_fencing_row(self, chain: &Chain) -> bool {
        pair::applies(chain, self.survey) && self.lacks_bmc(chain)
    }

    /// So does the Secret that `onboard` has stored on a cluster with no Metal3.
    pub fn stored_server(self, chain: &Chain) -> Option<&'a Secret> {
        stored_server::find(&self.survey.facts, chain.name.as_str())
            .filter(|_| self.lacks_bmc(chain))
    }

    /// So does the node's host on the hub. It gives the disk and the network, even where the BMC is known.
    pub fn hub_host(self, chain: &Chain) -> Result<Option<(&'a Hub, &'a HubHost)>, Finding> {
        let hub = match self.survey.facts.hub.known() {
            Ok(Some(hub)) if sources::own_row(self.request, chain).is_none() => hub,
            Err(unknown) if self.lacks_bmc(chain) => return Err(unknown.into()),
            _ => return Ok(None),
        };
        Ok(records::of(hub, chain.name.as_str(), chain.former().node)?
            .host
            .map(|host| (hub, host)))
    }

    fn lacks_bmc(self, chain: &Chain) -> bool {
        sources::own_row(self.request, chain).is_none()
            && chain.host.is_none_or(|host| host.bmc_address.is_none())
    }

    pub fn request_with(self, stored_row: Option<&Server>) -> Cow<'a, Request> {
        let mut request = Cow::Borrowed(self.request);
        if let Some(row) = stored_row {
            request.to_mut().inventory.push(row.clone());
        }
        request
    }

    /// Whether it matters which storage drivers a delegated node runs.
    pub fn needs_drivers(self) -> bool {
        let volumes = self.survey.facts.volumes.all().unwrap_or_default();
        volumes.iter().any(|volume| volume.driver().is_some())
    }

    /// Whether the job on a pool's node needs that node's BMC.
    pub fn powers_off_in_pool(self, chain: &Chain) -> bool {
        let proves_bmc = |scope| delegate::proves_bmc(self.job, self.request, chain, scope);
        self.job == Job::Maintain || self.delegated_to.is_some_and(proves_bmc)
    }

    fn in_pool(self, chain: &Chain, scope: &Scope, snapshot: &Snapshot) -> Assessment {
        let (request, survey) = (
            &*self.request_with(snapshot.stored_row.as_ref()),
            self.survey,
        );
        if let Some(finding) = &snapshot.unreadable {
            return Assessment::refusal(finding.clone());
        }
        let inputs = &snapshot.inputs(request, survey, chain);
        let mut assessment = Assessment::of(survey, |out| {
            out.seen.drivers = out
                .or_report(snapshot.node.drivers.known())
                .flatten()
                .cloned();
            match self.job {
                Job::Maintain => maintain::in_pool(inputs, scope, out),
                job => Delegation {
                    job,
                    inputs,
                    scope,
                    bmc_record: snapshot.stored_row.as_ref(),
                }
                .draft(out),
            }
        });
        stateful::complete(&mut assessment, survey);
        assessment
    }

    fn with_bmcs(
        self,
        chain: &Chain,
        draft: Draft,
        snapshot: &Snapshot,
    ) -> Result<Assessment, BadRequest> {
        let (request, survey) = (
            &*self.request_with(snapshot.stored_row.as_ref()),
            self.survey,
        );
        let named = sources::replacement(request, chain, &survey.facts).map_err(BadRequest)?;
        if let Some(finding) = &snapshot.unreadable {
            return Ok(Assessment::refusal(finding.clone()));
        }
        let mut node = snapshot.node.clone();
        node.recall(chain);
        let planned = |node: &NodeSurvey| {
            let inputs = Inputs {
                former: &chain.former(),
                named,
                node,
                ..snapshot.inputs(request, survey, chain)
            };
            let mut assessment = inputs.assess(draft);
            stateful::complete(&mut assessment, survey);
            hub::checks::partitioned_disks(&mut assessment, node.report_of(&chain.name));
            assessment
        };
        let mut assessment = planned(&node);
        if let Some(reports) = snapshot.sibling_reports.clone() {
            let dead = planned(&NodeSurvey { reports, ..node });
            rehearsal::add_blockers(&mut assessment, dead, &chain.name);
        }
        Ok(assessment)
    }

    /// Gives the plan and every finding, but for the review of permissions.
    pub fn assess(self, snapshot: &Snapshot) -> Result<Assessment, BadRequest> {
        let mut assessment = match self.route()? {
            Route::Refused(finding) => Assessment::refusal(finding),
            Route::InPool(chain, scope) => self.in_pool(&chain, scope, snapshot),
            Route::FromSurvey(chain, assess) => assess(&chain, self.survey),
            Route::WithBmcs(chain, draft) => self.with_bmcs(&chain, draft, snapshot)?,
        };
        reboot::add_to(&mut assessment, self.request);
        snapshot.for_plan.check(&mut assessment, None);
        Ok(assessment)
    }
}
