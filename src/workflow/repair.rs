//! The plan for a broken etcd member on a sound node: no power call and no reinstall.

use crate::model::finding::Code;
use crate::model::plan::{CONTROL_PLANE_SLOT, Fence, Plan, Step};
use crate::model::request::{Job, Redeploy};
use crate::safety::quorum::may_serve;
use crate::workflow::chain::Chain;
use crate::workflow::survey::{Assessment, Survey};
use crate::workflow::{checks, membership, order};

fn draft(out: &mut Assessment, chain: &Chain, survey: &Survey) -> Option<Plan> {
    let name = &chain.name;
    if !chain.role.runs_etcd() {
        out.block(
            Code::TopologyUnsupported,
            format!("{name} is a worker, and runs no etcd."),
            "Name a control-plane node.",
        );
        return None;
    }
    if !chain.alive() {
        let evidence = format!("{name} is not Ready, so nothing can be done on it.");
        out.block(
            Code::TargetDown,
            evidence,
            format!("If it is dead, run `replace-node {name}`."),
        );
    }
    if let Some(member) = chain
        .members
        .iter()
        .find(|member| may_serve(member, &survey.facts))
    {
        let evidence = match &member.trouble {
            None => format!("Member {} is healthy.", member.label()),
            Some(why) => format!(
                "Member {} did not answer ({why}), yet its pod is Ready.",
                member.label()
            ),
        };
        out.block(
            Code::TargetHealthy,
            evidence,
            "`replace-node status` shows which member is not.",
        );
    }
    let run = survey.run_id(name.as_str());
    let unwell_operators = checks::cluster(out, chain, survey);
    // The redeployment is what puts the manifest back.
    let etcd = membership::plan(out, (chain, survey, &run), Redeploy::Always, false)?;
    let plan = Plan {
        slot: CONTROL_PLANE_SLOT.into(),

        role: chain.role,
        old: Some(order::old(chain, survey, Fence::StopEtcd)),

        etcd: Some(etcd),

        unwell_operators,

        steps: vec![
            Step::Check,
            Step::Stage,
            Step::Backup,
            Step::StopEtcd,
            Step::RemoveMember,
            Step::Redeploy,
            Step::Finish,
        ],
        ..survey.blank_plan(Job::RepairEtcd, name.as_str())
    };
    checks::no_other_run(out, survey, &plan);
    Some(plan)
}

pub fn assess(chain: &Chain, survey: &Survey) -> Assessment {
    let mut out = Assessment::default();
    let plan = draft(&mut out, chain, survey);
    out.conclude(plan)
}
