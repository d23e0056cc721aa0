//! The plan for taking a bare-metal worker out of an OpenShift cluster for good. Its host is
//! deleted, so nothing can pick the server up again.

use super::delegate::never_control_plane;
use super::replace::Inputs;
use super::shared::chain::other_servers;
use super::shared::order::{old, slot, take_out};
use super::shared::servers::{self, Probes};
use super::shared::survey::Assessment;
use crate::model::{Code, Old, Plan, Step, Work};

impl Inputs<'_> {
    fn draft_removal(&self, out: &mut Assessment) -> Option<Plan> {
        let (request, survey, chain) = (self.request, self.survey, self.chain);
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
        let slot = slot(chain, pool.as_ref().map(|pool| &pool.set));
        let old = Old {
            drain: chain.alive().then(|| request.drain.clone()),
            ..old(chain, survey, fence)
        };
        let steps = [
            vec![Step::Check, Step::Stage, Step::Pause],
            take_out(chain),
            vec![Step::Release],
        ];
        let work = Work::RemoveWorker { old, set: pool };
        Some(Plan {
            waivers: request.waivers,
            ..survey.plan(chain.name.as_str(), slot, work, steps.concat())
        })
    }

    pub fn assess_removal(&self) -> Assessment {
        Assessment::of(self.survey, |out| self.draft_removal(out))
    }
}
