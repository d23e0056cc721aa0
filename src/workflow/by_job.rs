//! Which workflow plans a job on a node that we fence ourselves.

use super::{Inputs, hosted, maintain, pair, rebuild, remove, repair, replace, take_out};
use crate::domain::survey::assessment::{Assessment, Survey};
use crate::domain::survey::chain::Chain;
use crate::model::{Job, Plan};

pub type Draft = fn(&Inputs, &mut Assessment) -> Option<Plan>;

pub enum Workflow {
    /// It powers no server off, so no BMC is asked.
    FromSurvey(fn(&Chain, &Survey) -> Assessment),
    WithBmcs(Draft),
}

/// `None` for a job that a pool's own controller, or a batch, carries out.
pub fn workflow(job: Job, chain: &Chain, survey: &Survey) -> Option<Workflow> {
    use Workflow::*;
    Some(match job {
        Job::Replace if hosted::applies(survey) => WithBmcs(hosted::draft),
        Job::Replace if pair::applies(chain, survey) => WithBmcs(pair::draft),
        Job::Replace => WithBmcs(replace::draft),
        Job::Remove => WithBmcs(remove::draft),
        Job::TakeOut => WithBmcs(take_out::draft),
        Job::Maintain => WithBmcs(maintain::draft),
        Job::RepairEtcd => FromSurvey(repair::assess),
        Job::RebuildStorage => FromSurvey(rebuild::assess),
        Job::Add | Job::Recycle | Job::Drain => return None,
    })
}
