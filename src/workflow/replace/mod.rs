//! The plan for replacing one node: dead, alive or taken out.

pub mod amend;
mod amend_iso;
pub mod changes;
mod successor;

use super::inputs::Inputs;
use super::{order, plan_parts, through_hub};
use crate::domain::bmc::identity::{Proof, compare, other_servers};
use crate::domain::bmc::servers::{self, Chosen};
use crate::domain::etcd::quorum::left_behind;
use crate::domain::etcd::{gate, membership};
use crate::domain::host::hub;
use crate::domain::node::preflight;
use crate::domain::survey::assessment::{Assessment, Question, Side};
use crate::domain::survey::members::may_serve;
use crate::domain::{iso, network};
use crate::model::Step;
use crate::model::{
    Choices, Code, Departure, Fence, Installer, Login, Membership, New, Old, Plan, RunId, System,
};

/// The server to install, unless the old one's BMC has left that open.
fn choose<'a>(inputs: &Inputs<'a>, out: &mut Assessment, fenced: bool) -> Option<Chosen<'a>> {
    let Inputs {
        request,
        survey,
        chain,
        former,
        named,
        ..
    } = *inputs;
    out.or_report(named.spare.map_or(Ok(()), servers::free))?;
    let Some(probe) = inputs.new_bmc else {
        if fenced {
            out.questions.push(Question::Address(Side::New));
            out.block(
                Code::BmcMissing,
                "No BMC is known for the server to install.",
                "Name it with --with or --bmc-address.",
            );
        }
        return None;
    };
    let own = servers::own_identity(request, former);
    let is_old = |system: Option<&System>| match (system, inputs.old_bmc) {
        (Some(system), _) => matches!(compare(&own, system), Proof::Same(_)),
        (None, old) => {
            old.is_some_and(|old| old.endpoint.address.same_system(&probe.endpoint.address))
        }
    };
    let hosts: Vec<_> = chain.host.into_iter().chain(named.spare).collect();
    let others = out.or_report(other_servers(
        &survey.facts,
        chain.name.as_str(),
        chain.node,
        &hosts,
    ))?;
    servers::replacement(out, (request, &survey.profile), probe, &others, is_old)
}

/// The two servers of a replacement, as far as each is known.
pub(super) struct Servers<'a> {
    /// With the old BMC's login.
    pub fence: Option<(Fence, Option<Login>)>,
    pub chosen: Option<Chosen<'a>>,
}

impl<'a> Inputs<'a> {
    /// Checks what every replacement needs, and gives the operators that are unhealthy already.
    pub(super) fn check_cluster(&self, out: &mut Assessment) -> Vec<String> {
        let Self {
            survey,
            chain,
            node,
            ..
        } = *self;
        let unwell_operators = preflight::cluster(out, chain, survey);
        self.check_old_node(out);
        out.or_report(survey.facts.host_secrets.all());
        if self.uses_hub() {
            if self.request.shares_set {
                out.block(
                    Code::OptionUnsupported,
                    "Through a hub, the nodes of one MachineSet are replaced one at a time.",
                    "Use --max-unavailable 1.",
                );
            }
            return unwell_operators;
        }
        match self.request.new.iso.source {
            Some(_) => {
                iso::checks::cluster(out, (chain, survey), self.machine_set(), self.named.spare)
            }
            None => preflight::metal3(out, (chain, survey), node.pods.all().unwrap_or_default()),
        }
        preflight::user_data(out, survey, &self.user_data(), chain.role);
        unwell_operators
    }

    pub(super) fn servers(&self, out: &mut Assessment) -> Servers<'a> {
        // Kept apart, since what is said of the new BMC depends on what was said of the old one.
        let mut bmcs = Assessment::default();
        let fence = self.fence(&mut bmcs, self.new_bmc);
        let chosen = choose(self, &mut bmcs, fence.is_some());
        bmcs.findings
            .into_iter()
            .for_each(|finding| out.add(finding));
        out.questions.extend(bmcs.questions);
        out.seen.is_off = bmcs.seen.is_off;
        Servers { fence, chosen }
    }

    fn metal3_is_stranded(&self) -> bool {
        order::metal3_is_stranded(self.chain.alive(), self.node.pods.all().unwrap_or_default())
    }

    pub(super) fn booting_early(&self, mut plan: Plan, out: &Assessment) -> Plan {
        let is_stored = plan.old().is_some_and(|old| old.stored_server.is_some());
        if let Some(has_host) = plan
            .iso()
            .and(plan.successor())
            .map(|new| new.host_manifest.is_some())
        {
            plan.steps.put_before(Step::BootIso, Step::Install);
            plan.steps.remove(Step::CreateHost);
            if has_host {
                plan.steps.put_before(Step::LinkHost, Step::ApproveCsrs);
            }
        }
        if is_stored || (plan.iso().is_some() && iso::stored_server::are_in_use(&self.survey.facts))
        {
            plan.steps.put_before(Step::StoreServer, Step::Finish);
        }
        if plan.hub().is_some() {
            through_hub::add_steps(&mut plan.steps);
            return plan;
        }
        let boots = order::earliest(&plan, &out.seen.new_addresses, self.metal3_is_stranded());
        order::arrange(&mut plan, boots);
        plan
    }

    /// The node that goes and the one that comes. Their logins go into `out`.
    pub(super) fn nodes(
        &self,
        out: &mut Assessment,
        servers: Servers,
        run: &RunId,
        add_first: bool,
    ) -> Option<(Old, New)> {
        let mut new = servers
            .chosen
            .and_then(|chosen| self.successor(out, &chosen, run, add_first));
        let hub = match self.uses_hub() {
            true => Some(self.on_hub(out)?.replacement(
                out,
                new.as_mut()?,
                self.hub_hosts,
                &self.request.waivers,
            )?),
            false => {
                hub::warn(out, &self.survey.hub, self.chain, new.as_ref());
                None
            }
        };
        let (new, (fence, old_login)) = (new?, servers.fence?);
        out.credentials.old = old_login;
        out.credentials.new = self
            .new_bmc?
            .endpoint
            .login
            .clone()
            .filter(|_| new.spare.is_none());
        let old = Old {
            network: Some(network::checks::record(self.former, self.node)),
            hub,
            ..self.old(fence)
        };
        Some((old, new))
    }
}

pub fn draft(inputs: &Inputs, out: &mut Assessment) -> Option<Plan> {
    let Inputs {
        request,
        survey,
        chain,
        ..
    } = *inputs;
    let run = survey.run_id(chain.name.as_str());
    let unwell_operators = inputs.check_cluster(out);
    let set = inputs.pool(out);
    let servers = inputs.servers(out);
    if let Some((fence, _)) = &servers.fence {
        inputs.check_fence(out, fence);
    }

    let voting =
        chain.alive() && matches!(chain.members[..], [member] if may_serve(member, &survey.facts));
    let add_first = voting
        && inputs.new_name() != chain.name
        && servers.chosen.as_ref().is_some_and(|c| !c.same_server);
    let etcd = chain
        .role
        .runs_etcd()
        .then(|| membership::plan(out, (chain, survey, &run), request.redeploy, add_first));
    if let Some(other) = left_behind(&survey.facts, &chain.name).filter(|_| etcd.is_some()) {
        out.block(
            Code::EtcdSecondFault,
            format!("{other} is down too, and etcd's rollout would stall on it."),
            format!("Run `replace-node take-out {other}` first."),
        );
    }
    let (old, new) = inputs.nodes(out, servers, &run, add_first)?;
    let slot = plan_parts::slot(
        chain,
        set.as_ref()
            .filter(|own| !own.is_shared)
            .map(|own| &own.set),
    );
    let mut etcd = match etcd {
        Some(etcd) => Some(etcd?),
        None => None,
    };
    if let Some(etcd) = etcd.as_mut().filter(|_| !add_first) {
        let keeps_address = match &out.seen.new_addresses[..] {
            [] => new.same_server,
            addresses => addresses.iter().any(|own| old.addresses.contains(own)),
        };
        gate::plan(
            out,
            (chain, survey),
            etcd,
            new.name == old.name && !keeps_address && chain.taken_out.is_none(),
        );
    }
    let steps = plan_parts::replacement(chain, survey, etcd.as_ref(), add_first);
    let choices = Choices {
        departure: Departure::Deleted(old),
        installer: Installer::of(new, set.as_ref()),
        pooling: set.into(),
        membership: etcd.map_or(Membership::Untouched, Membership::Operator),
    };
    let plan = out.or_report(inputs.plan(slot, choices, steps, unwell_operators))?;
    Some(inputs.booting_early(plan, out))
}
