//! What the workflows that power a server off are planned from, and the checks that they share.

use super::plan_parts;
use crate::domain::bmc::board::Board;
use crate::domain::bmc::identity::other_servers;
use crate::domain::bmc::servers::Probes;
use crate::domain::bmc::sources::{HostSecrets, Named, Probe};
use crate::domain::bmc::{health, servers, sources};
use crate::domain::host::host_fields;
use crate::domain::hub::{guards::powers_on, records};
use crate::domain::iso::checks::IsoSurvey;
use crate::domain::node::{leftovers, preflight};
use crate::domain::pool::guards::rival_in_set;
use crate::domain::survey::assessment::{Assessment, NodeSurvey, Survey, damaged};
use crate::domain::survey::chain::Chain;
use crate::model::{
    Choices, Code, Fact, Fence, Finding, Host, Login, Object, Old, OwningSet, Plan, Pool, Power,
    Request, Steps,
};

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub request: &'a Request,
    pub survey: &'a Survey,
    /// What the cluster has now.
    pub chain: &'a Chain<'a>,
    /// What describes the node and its server. See [`Chain::former`].
    pub former: &'a Chain<'a>,
    pub named: Named<'a>,
    pub node: &'a NodeSurvey,
    pub old_secrets: &'a HostSecrets,
    pub spare_secrets: &'a HostSecrets,
    pub old_bmc: Option<&'a Probe>,
    pub new_bmc: Option<&'a Probe>,
    pub iso: &'a IsoSurvey,
    /// The hosts of all the hub's clusters.
    pub hub_hosts: &'a Fact<Vec<Host>>,
}

impl<'a> Inputs<'a> {
    pub fn machine_set(&self) -> Option<&'a Pool> {
        let sets = self.survey.facts.pools.all().ok()?;
        sets.iter().find(|set| {
            self.former
                .machine
                .is_some_and(|m| m.belongs_to(&set.target()))
        })
    }

    pub fn pool(&self, out: &mut Assessment) -> Option<OwningSet> {
        let facts = &self.survey.facts;
        out.or_report(facts.pools.all())?;
        let (set, machines) = (self.machine_set()?, facts.machines.all().ok()?);
        let (target, old) = (set.target(), self.chain.machine);
        // Its other Machines come and go meanwhile, and none of them can be taken by mistake.
        if self.request.shares_set {
            return Some(OwningSet {
                set: target,
                replicas: set.count,
                siblings: Vec::new(),
                is_shared: true,
            });
        }
        let mut siblings: Vec<_> = machines
            .iter()
            .filter(|m| m.belongs_to(&target) && Some(*m) != old)
            .collect();
        match old.filter(|old| !old.meta.deleting) {
            Some(old) => out.findings.extend(rival_in_set(machines, &target, old)),
            // The set may have made its successor already, which is waiting for a host.
            None => siblings.retain(|machine| machine.host.is_some()),
        }
        let replicas = siblings.len() as u32 + 1;
        // `take-out` has made it one smaller.
        let shrunk = old.is_none() && set.count + 1 == replicas;
        if set.count != replicas && !shrunk {
            let has = siblings.len() + usize::from(old.is_some());
            let evidence = format!(
                "{target} wants {} Machines and has {has}, so it is changing size.",
                set.count
            );
            out.block(
                Code::ScaleDownAmbiguous,
                evidence,
                "Wait until it has settled.",
            );
        }
        Some(OwningSet {
            set: target,
            replicas,
            siblings: siblings.iter().map(|m| m.meta.uid.clone()).collect(),
            is_shared: false,
        })
    }

    /// For a run that leaves the set smaller.
    pub fn shrinking_pool(&self, out: &mut Assessment) -> Option<OwningSet> {
        let machine = self.chain.machine?;
        let set = self.pool(out)?;
        if machine.meta.deleting {
            let evidence = format!(
                "Machine {} is being deleted, so its set is replacing it already.",
                machine.meta.name
            );
            out.block(
                Code::ScaleDownAmbiguous,
                evidence,
                "Wait, then remove the node that replaces it.",
            );
        }
        Some(set)
    }

    /// The checks of a node that is taken out, whether or not another comes.
    pub fn check_old_node(&self, out: &mut Assessment) {
        let Self {
            request,
            survey,
            chain,
            ..
        } = *self;
        let pods = out.or_report(self.node.pods.all()).unwrap_or_default();
        out.or_report(survey.facts.taken_out.all());
        out.findings
            .extend(chain.taken_out.and_then(leftovers::unreadable));
        preflight::target(out, (chain, survey), pods, request);
        preflight::surroundings(out, (chain, survey), pods);

        host_fields::releasable(out, chain, self.old_secrets);
        let set = self.machine_set().map(Object::target);
        damaged(out, survey, &plan_parts::slot(chain, set.as_ref()));
    }

    /// How the old server is fenced, and the login for it. `new` may prove to be its BMC too.
    pub fn fence(
        &self,
        out: &mut Assessment,
        new: Option<&Probe>,
    ) -> Option<(Fence, Option<Login>)> {
        self.fence_by(
            out,
            Probes {
                old: self.old_bmc,
                new,
                may_be_attested: true,
            },
        )
    }

    pub fn fence_by(&self, out: &mut Assessment, probes: Probes) -> Option<(Fence, Option<Login>)> {
        let Self {
            request,
            survey,
            chain,
            former,
            ..
        } = *self;
        let others = out.or_report(other_servers(
            &survey.facts,
            chain.name.as_str(),
            chain.node,
            chain.host.as_slice(),
        ))?;

        if let Fact::Present(hub) = &survey.facts.hub
            && let Ok(own) = records::of(hub, chain.name.as_str(), former.node)
        {
            own.host
                .and_then(powers_on)
                .into_iter()
                .for_each(|finding| out.add(finding));
        }
        let (fence, login) =
            servers::fence(out, (request, survey), (chain, former), &probes, &others)?;
        if let Fence::Bmc(server) = &fence {
            let asked = [probes.old, probes.new]
                .into_iter()
                .flatten()
                .filter(|probe| probe.endpoint.address == server.bmc);
            let mut systems = asked.flat_map(|probe| probe.systems.iter().flatten());
            if let Some(system) = systems.find(|system| system.path == server.system) {
                out.seen.is_off = system.status.power == Power::Off;
                out.findings.extend(health::faults(
                    chain.name.as_str(),
                    system,
                    !chain.alive(),
                    survey.facts.now,
                ));
            }
        }
        Some((fence, login))
    }

    pub fn check_fence(&self, out: &mut Assessment, fence: &Fence) {
        let version = self.survey.profile.identity.version;
        out.findings
            .extend(servers::deletion_hazard(self.chain.host, fence, version));
        host_fields::power_off(out, self.former, fence, &self.request.waivers);
        if let (Some(csr), Fence::Bmc(_), false) = (&self.node.pending_csr, fence, out.seen.is_off)
        {
            out.block(
                Code::CsrPending,
                format!("{} seems to be running, with no valid certificate: CSR {csr} asks for a new one.", self.chain.name),
                format!("Approving it may be the whole repair: `oc adm certificate approve {csr}`. To replace the node anyway, power its server off first."),
            );
        }
    }

    pub fn old(&self, fence: Fence) -> Old {
        Old {
            drain: self.chain.alive().then(|| self.request.drain.clone()),
            ..plan_parts::old(self.chain, self.survey, fence)
        }
    }

    /// The node's plan, with what the request has waived.
    pub fn plan(
        &self,
        slot: String,
        choices: Choices,
        steps: Steps,
        unwell: Vec<String>,
    ) -> Result<Plan, Finding> {
        let node = (self.chain.name.as_str(), self.chain.role);
        Ok(Plan {
            waivers: self.request.waivers.clone(),
            unwell_operators: unwell,
            ..self.survey.plan(node, slot, choices, steps)?
        })
    }

    /// Runs a workflow's `draft`. With `--new-board`, it sees the node as if it had always had
    /// that board.
    pub fn assess(&self, draft: fn(&Inputs, &mut Assessment) -> Option<Plan>) -> Assessment {
        let Self {
            request,
            survey,
            chain,
            former,
            ..
        } = *self;
        Assessment::of(survey, |out| {
            out.seen.multipath = self.node.multipath(former);
            out.seen.drivers = out.or_report(self.node.drivers.known()).flatten().cloned();
            out.seen.is_recovery = request.recovered;
            let probe = self
                .old_bmc
                .or(self.new_bmc.filter(|_| request.new.with.is_none()));
            let accepted = probe
                .filter(|_| request.old.new_board)
                .map(|probe| Board::accept((chain, former), request, probe, &survey.facts));
            let Some(board) = out.or_report(accepted.unwrap_or(Ok(None)))? else {
                return draft(self, out);
            };
            let (node, host) = (
                former.node.map(|node| board.node(node)),
                former.host.map(|host| board.host(host)),
            );
            let changed = Inputs {
                request: &board.request(request, sources::own_row(request, former)),
                former: &Chain {
                    node: node.as_ref(),
                    host: host.as_ref(),
                    ..former.clone()
                },
                old_secrets: &board.secrets(self.old_secrets),
                ..*self
            };
            let mut plan = draft(&changed, out);
            board.report(out, former, plan.as_ref().and_then(Plan::successor));
            if let Fence::Bmc(server) = &mut plan.as_mut()?.old_mut()?.fence {
                server.proof =
                    "its BMC address and --new-board: it is no other node's server".into();
            }
            plan
        })
    }
}
