//! The plan for taking a bare-metal worker out of an OpenShift cluster for good. Its host is
//! deleted, so nothing can pick the server up again.

use crate::model::finding::Code;
use crate::model::plan::{Old, Plan, Step};
use crate::model::request::Job;
use crate::workflow::chain::other_servers;
use crate::workflow::checks;
use crate::workflow::delegate::never_control_plane;
use crate::workflow::order::{old, slot, take_out};
use crate::workflow::replace::Inputs;
use crate::workflow::servers::{self, Probes};
use crate::workflow::survey::Assessment;

impl Inputs<'_> {
    fn draft_removal(&self, out: &mut Assessment) -> Option<Plan> {
        let Self {
            request,
            survey,
            chain,
            ..
        } = *self;
        if chain.role.runs_etcd() {
            out.add(never_control_plane(chain.name.as_str()));
            return None;
        }
        self.check_old_node(out);
        let pool = self.pool(out);
        if let Some(machine) = chain
            .machine
            .filter(|machine| machine.meta.deleting && pool.is_some())
        {
            let evidence = format!(
                "Machine {} is being deleted, so its set is replacing it already.",
                machine.meta.name
            );
            out.block(
                Code::ScaleDownAmbiguous,
                evidence,
                "Wait, then remove its successor.",
            );
        }
        let others = out.keep(other_servers(
            &survey.facts,
            chain.node,
            chain.host.as_slice(),
        ))?;
        let probes = Probes {
            old: self.old_bmc,
            new: None,
        };
        let (fence, login) = servers::fence(out, (request, chain, survey), &probes, &others)?;
        self.check_fence(out, &fence);
        out.credentials.old = login;
        let plan = Plan {
            slot: slot(chain, pool.as_ref().map(|pool| &pool.set)),
            old: Some(Old {
                drain: chain.alive().then(|| request.drain.clone()),
                ..old(chain, survey, fence)
            }),
            pool,
            waivers: request.waivers,
            steps: [
                vec![Step::Check, Step::Stage, Step::Pause],
                take_out(chain),
                vec![Step::Release],
            ]
            .concat(),
            ..survey.blank_plan(Job::Remove, chain.name.as_str())
        };
        checks::no_other_run(out, survey, &plan);
        Some(plan)
    }

    pub fn assess_removal(&self) -> Assessment {
        let mut out = Assessment::default();
        let plan = self.draft_removal(&mut out);
        out.conclude(plan)
    }
}
