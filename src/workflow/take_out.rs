//! The plan for taking a node out until its server is repaired: the first half of a replacement,
//! with a record from which a later one does the second.

use super::inputs::Inputs;
use super::plan_parts;
use crate::domain::disk::old_root::Installed;
use crate::domain::etcd::membership;
use crate::domain::network;
use crate::domain::node::{leftovers, preflight};
use crate::domain::survey::assessment::Assessment;
use crate::model::{Choices, Credentials, Departure, Kept, Membership, Old, Plan, Step, Trust};

fn kept(inputs: &Inputs, out: &mut Assessment) -> Kept {
    let Inputs {
        chain,
        former,
        node,
        ..
    } = *inputs;
    let own = node.report_of(&chain.name);
    let installed = own
        .map(|own| Installed::running(former.host, own))
        .unwrap_or_default();
    let root = installed
        .root_disk()
        .and_then(|disk| disk.stable_hint(&installed.disks()));
    out.seen.root = Installed::of(former, node, &inputs.survey.facts)
        .root_disk()
        .cloned();
    let endpoint = inputs.old_bmc.map(|probe| &probe.endpoint);
    let uplink = own.and_then(|own| own.uplink.as_ref().ok());
    Kept {
        bmc: endpoint.map(|endpoint| endpoint.address.clone()),
        drivers: out.seen.drivers.clone(),
        multipath: out.seen.multipath.clone(),
        bmc_insecure: endpoint.is_some_and(|endpoint| endpoint.trust == Trust::Insecure),
        root,
        uplink: uplink
            .or(out.or_report(node.network_state.known()).flatten())
            .cloned(),
        topology_keys: out
            .or_report(node.topology_keys.all())
            .unwrap_or_default()
            .to_vec(),
    }
}

pub fn draft(inputs: &Inputs, out: &mut Assessment) -> Option<Plan> {
    let Inputs {
        request,
        survey,
        chain,
        ..
    } = *inputs;
    // Something is left to take out if its old server has registered a Node again.
    if chain.node.is_none() && chain.host.is_none() && chain.machine.is_none() {
        leftovers::not_taken_out(out, chain, survey.facts.now)?;
    }
    let (run, master) = (survey.run_id(chain.name.as_str()), chain.role.runs_etcd());
    let unwell_operators = preflight::cluster(out, chain, survey);
    inputs.check_old_node(out);
    let set = inputs.shrinking_pool(out);
    let etcd =
        master.then(|| membership::plan(out, (chain, survey, &run), request.redeploy, false));
    let (fence, _) = inputs.fence(out, None)?;
    inputs.check_fence(out, &fence);
    // Also the login of a BMC that does not answer today.
    out.credentials = Credentials {
        old: inputs
            .old_bmc
            .and_then(|probe| probe.endpoint.login.clone()),
        network: inputs.old_secrets.network.clone(),
        meta_data: inputs.old_secrets.meta_data.clone(),
        ..Credentials::default()
    };

    let slot = plan_parts::slot(chain, set.as_ref().map(|own| &own.set));
    let old = Old {
        network: Some(network::checks::record(chain, inputs.node)),
        ..inputs.old(fence)
    };
    let kept = kept(inputs, out);
    let membership = match etcd {
        Some(etcd) => {
            membership::warn_of_redundancy(out, chain, etcd.as_ref()?, false);
            Membership::Operator(etcd?)
        }
        None => Membership::Untouched,
    };
    let choices = Choices {
        pooling: set.into(),
        membership,
        ..Choices::of(Departure::TakenOut(old, kept.into()))
    };
    let mut steps = plan_parts::preparation(master);
    steps.extend(plan_parts::fencing(chain));
    // An earlier record has more in it than a Node that has registered again.
    if chain.taken_out.is_none() {
        steps.put_after(Step::Keep, Some(Step::Fence));
    }
    steps.extend(plan_parts::removal(chain));
    steps.then(Step::Release);
    out.or_report(inputs.plan(slot, choices, steps, unwell_operators))
}
