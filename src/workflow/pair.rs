//! The plan for the dead node of two with fencing. Pacemaker has fenced it and put it out of etcd,
//! and takes the new one in, so the plan has no power request and no change of membership.

use super::inputs::Inputs;
use super::plan_parts;
use crate::domain::etcd::membership;
use crate::domain::pacemaker;
use crate::domain::survey::assessment::{Assessment, Survey};
use crate::domain::survey::chain::Chain;
use crate::model::{
    CONTROL_PLANE_SLOT, Choices, Departure, EtcdPlan, Installer, Membership, Plan, Redeploy, Step,
};

pub fn applies(chain: &Chain, survey: &Survey) -> bool {
    survey.profile.is_pair() && chain.role.runs_etcd()
}

fn etcd(out: &mut Assessment, chain: &Chain, survey: &Survey) -> Option<EtcdPlan> {
    let name = &chain.name;
    let etcd = membership::read(out, survey)?;
    membership::check_backup(out, chain, survey, etcd);
    pacemaker::checks::check_secrets(out, survey, name)?;
    let survivors = pacemaker::checks::survivors(out, chain, survey, etcd)?;
    Some(EtcdPlan {
        remove: Vec::new(),
        survivors,
        secrets: Vec::new(),
        quorum_override: false,
        redeploy: Redeploy::IfNeeded,
        reason: format!("replace-node-{}", survey.run_id(name.as_str())),
    })
}

pub fn draft(inputs: &Inputs, out: &mut Assessment) -> Option<Plan> {
    let Inputs { survey, chain, .. } = *inputs;
    pacemaker::checks::is_supported(out, survey)?;
    let etcd = etcd(out, chain, survey);
    let unwell_operators = inputs.check_cluster(out);
    let (servers, name) = (inputs.servers(out), chain.name.as_str());
    let (old, new) = inputs.nodes(out, servers, &survey.run_id(name), false)?;
    pacemaker::checks::check(out, name, &new, inputs.new_bmc);
    pacemaker::checks::check_old_server(out, chain, &old, inputs.old_bmc);
    out.needs.extend(pacemaker::checks::needs(&new));
    let backs_up_later = plan_parts::frees_pods_first(chain, survey);
    let mut steps = plan_parts::preparation(!backs_up_later);
    steps.extend([Step::Fence, Step::ReleasePods]);
    steps.extend(backs_up_later.then_some(Step::Backup));
    steps.extend([
        Step::DeleteOld,
        Step::AwaitRollout,
        Step::DeleteInstallers,
        Step::CreateHost,
        Step::UpdateFencing,
        Step::Install,
        Step::DetachHost,
        Step::ApproveCsrs,
        Step::AwaitPair,
        Step::Finish,
    ]);
    let choices = Choices {
        installer: Installer::of(new, None),
        membership: Membership::Pacemaker(etcd?),
        ..Choices::of(Departure::Deleted(old))
    };
    let plan =
        out.or_report(inputs.plan(CONTROL_PLANE_SLOT.into(), choices, steps, unwell_operators))?;
    Some(inputs.booting_early(plan, out))
}
