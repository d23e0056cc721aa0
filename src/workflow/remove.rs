//! The plan for taking a bare-metal worker out of an OpenShift cluster for good. Its host is
//! deleted, so nothing can pick the server up again.

use super::delegate::never_control_plane;
use super::inputs::Inputs;
use super::{hosted, plan_parts, through_hub};
use crate::domain::host::hub;
use crate::domain::node::leftovers;
use crate::domain::survey::assessment::Assessment;
use crate::model::{Choices, Code, Departure, Old, Plan, Step};

pub fn draft(inputs: &Inputs, out: &mut Assessment) -> Option<Plan> {
    let Inputs { survey, chain, .. } = *inputs;
    if chain.role.runs_etcd() {
        out.add(never_control_plane(chain.name.as_str()));
        return None;
    }
    leftovers::not_taken_out(out, chain, survey.facts.now)?;
    inputs.check_old_node(out);
    let on_hub = match inputs.uses_hub() {
        true => Some(inputs.on_hub(out)?.removal(out)),
        false => {
            hub::warn(out, &survey.hub, chain, None);
            None
        }
    };
    if hosted::applies(survey) {
        out.block(
            Code::TopologyUnsupported,
            "The NodePool of a hosted cluster would replace the node at once.",
            "Lower the NodePool's replicas instead.",
        );
    }
    let set = inputs.shrinking_pool(out);
    let (fence, login) = inputs.fence(out, None)?;
    inputs.check_fence(out, &fence);
    out.credentials.old = login;
    let slot = plan_parts::slot(chain, set.as_ref().map(|own| &own.set));
    let mut steps = plan_parts::preparation(false);
    steps.extend(plan_parts::fencing(chain));
    steps.extend(plan_parts::removal(chain));
    if on_hub.is_some() {
        through_hub::add_steps(&mut steps);
    }
    let old = Old {
        hub: on_hub,
        ..inputs.old(fence)
    };
    steps.extend(old.stored_server.as_ref().map(|_| Step::StoreServer));
    steps.then(Step::Release);
    let choices = Choices {
        pooling: set.into(),
        ..Choices::of(Departure::Deleted(old))
    };
    out.or_report(inputs.plan(slot, choices, steps, Vec::new()))
}
