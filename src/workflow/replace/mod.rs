//! The plan for replacing one node, dead or alive.

pub mod amend;
pub mod changes;
mod successor;

use super::shared::chain::{Chain, other_servers};
use super::shared::servers::{self, Probes};
use super::shared::sources::{HostSecrets, Named, Probe};
use super::shared::survey::{Assessment, NodeSurvey, Question, Side, Survey, damaged};
use super::shared::{checks, host_fields, membership, network, order, storage};
use crate::model::{
    Code, Fence, Host, NodeName, Object, Old, OwningSet, Plan, Pool, Request, System, Work,
};
use crate::safety::identity::{Proof, compare};
use crate::safety::pool::rival_in_set;
use crate::safety::quorum::may_serve;

pub struct Inputs<'a> {
    pub request: &'a Request,
    pub survey: &'a Survey,
    pub chain: &'a Chain<'a>,
    pub named: Named<'a>,
    pub node: &'a NodeSurvey,
    pub old_secrets: &'a HostSecrets,
    pub spare_secrets: &'a HostSecrets,
    pub old_bmc: Option<&'a Probe>,
    pub new_bmc: Option<&'a Probe>,
}

impl<'a> Inputs<'a> {
    pub fn new_name(&self) -> NodeName {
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

    pub fn machine_set(&self) -> Option<&'a Pool> {
        let sets = self.survey.facts.pools.all().ok()?;
        sets.iter().find(|set| {
            self.chain
                .machine
                .is_some_and(|m| m.belongs_to(&set.target()))
        })
    }

    pub fn pool(&self, out: &mut Assessment) -> Option<OwningSet> {
        let facts = &self.survey.facts;
        out.keep(facts.pools.all())?;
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
            out.findings.extend(rival_in_set(machines, &target, old));
        }
        if siblings.len() + 1 != set.count as usize {
            let evidence = format!(
                "{target} wants {} Machines and has {}, so it is changing size.",
                set.count,
                siblings.len() + 1
            );
            out.block(
                Code::ScaleDownAmbiguous,
                evidence,
                "Wait until it has settled.",
            );
        }
        Some(OwningSet {
            set: target,
            replicas: set.count,
            siblings: siblings.iter().map(|m| m.meta.uid.clone()).collect(),
        })
    }

    /// The checks of a node that is taken out, whether or not another comes.
    pub fn check_old_node(&self, out: &mut Assessment) {
        let (request, survey, chain) = (self.request, self.survey, self.chain);
        let pods = out.keep(self.node.pods.all()).unwrap_or_default();
        checks::target(out, (chain, survey), pods, request);
        checks::surroundings(out, (chain, survey), pods);
        storage::taken_out(out, chain, survey, request.waivers);
        host_fields::releasable(out, chain, self.old_secrets);
        let set = self.machine_set().map(Object::target);
        damaged(out, survey, &order::slot(chain, set.as_ref()));
    }

    pub fn check_fence(&self, out: &mut Assessment, fence: &Fence) {
        let version = self.survey.profile.identity.version;
        out.findings
            .extend(servers::deletion_hazard(self.chain.host, fence, version));
        host_fields::power_off(out, self.chain, fence, self.request.waivers);
    }

    pub fn user_data(&self) -> String {
        let of_set = self.machine_set().map(|set| set.user_data.clone());
        of_set.unwrap_or_else(|| format!("{}-user-data-managed", self.chain.role))
    }

    fn draft(&self, out: &mut Assessment) -> Option<Plan> {
        let (request, survey, chain) = (self.request, self.survey, self.chain);
        let run = survey.run_id(chain.name.as_str());
        let unwell_operators = checks::cluster(out, chain, survey);
        self.check_old_node(out);
        checks::metal3(
            out,
            (chain, survey),
            self.node.pods.all().unwrap_or_default(),
        );
        checks::user_data(out, survey, &self.user_data(), chain.role);
        out.keep(survey.facts.host_secrets.all());
        let set = self.pool(out);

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
        if let Some((fence, _)) = &fence {
            self.check_fence(out, fence);
        }

        let voting = chain.alive()
            && matches!(chain.members[..], [member] if may_serve(member, &survey.facts));
        let add_first = voting
            && self.new_name() != chain.name
            && chosen.as_ref().is_some_and(|c| !c.same_server);
        let etcd = chain
            .role
            .runs_etcd()
            .then(|| membership::plan(out, (chain, survey, &run), request.redeploy, add_first));
        let new = self.successor(out, &chosen?, &run, add_first)?;
        let (fence, old_login) = fence?;

        out.credentials.old = old_login;
        out.credentials.new = self
            .new_bmc?
            .endpoint
            .login
            .clone()
            .filter(|_| new.spare.is_none());
        let slot = order::slot(chain, set.as_ref().map(|own| &own.set));
        let old = Old {
            drain: chain.alive().then(|| request.drain.clone()),
            network: Some(network::record(chain, self.node)),
            ..order::old(chain, survey, fence)
        };
        let work = match etcd {
            Some(etcd) => Work::ReplaceMaster {
                old,
                new,
                set,
                etcd: etcd?,
            },
            None => Work::ReplaceWorker { old, new, set },
        };
        let steps = order::replacement(chain, add_first);
        Some(Plan {
            role: chain.role,
            waivers: request.waivers,
            unwell_operators,
            ..survey.plan(chain.name.as_str(), slot, work, steps)
        })
    }

    pub fn assess(&self) -> Assessment {
        Assessment::of(self.survey, |out| self.draft(out))
    }
}
