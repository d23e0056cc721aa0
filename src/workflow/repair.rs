//! The plan for a broken etcd member on a healthy node: no power call and no reinstall.

use super::plan_parts;
use crate::domain::etcd::membership;
use crate::domain::node::preflight;
use crate::domain::survey::assessment::{Assessment, Survey};
use crate::domain::survey::chain::Chain;
use crate::domain::survey::members::may_serve;
use crate::model::{
    CONTROL_PLANE_SLOT, Choices, Code, Departure, Fence, Membership, Plan, Redeploy, Step, Steps,
};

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
    let unwell_operators = preflight::cluster(out, chain, survey);
    // The redeployment is what puts the manifest back.
    let etcd = membership::plan(out, (chain, survey, &run), Redeploy::Always, false)?;
    let steps = Steps::chain([
        Step::Check,
        Step::Stage,
        Step::Backup,
        Step::StopEtcd,
        Step::RemoveMember,
        Step::Redeploy,
        Step::Finish,
    ]);
    let old = plan_parts::old(chain, survey, Fence::StopEtcd);
    let choices = Choices {
        membership: Membership::Operator(etcd),
        ..Choices::of(Departure::MemberOnly(old))
    };
    let plan = survey.plan(
        (name.as_str(), chain.role),
        CONTROL_PLANE_SLOT.into(),
        choices,
        steps,
    );
    Some(Plan {
        unwell_operators,
        ..out.or_report(plan)?
    })
}

pub fn assess(chain: &Chain, survey: &Survey) -> Assessment {
    Assessment::of(survey, |out| draft(out, chain, survey))
}
