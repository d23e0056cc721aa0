//! Decides the current step afresh from the journal and the facts. Pure.
//!
//! Each step is a ladder: it returns at the first rung that does not hold yet. So it can be
//! entered at any point, by any process, whatever became of the last action.

mod abort;
mod batch;
mod csrs;
mod drain;
mod etcd;
mod fence;
mod finish;
mod group;
mod holds;
mod keep;
mod prepare;
mod provision;
mod teardown;

pub use abort::decide as decide_abort;

pub use prepare::helper_pod;

use crate::model::action::{Decision, Pending};
use crate::model::group::Phase;
use crate::model::plan::Step;
use crate::model::situation::Situation;
use crate::safety::storage;

pub fn decide(s: Situation) -> Decision {
    match current_step(s) {
        Err(Pending::Act(action)) if prepare::needs_new_backup(s, &action) => {
            prepare::take_backup(s)
        }
        decision => decision,
    }
}

fn current_step(s: Situation) -> Decision {
    fence::watch(s)?;
    let step = s.journal.step();
    let closing = |last| step == last || s.journal.passed(last);
    if !closing(Step::Finish) && !closing(Step::Release) {
        keep::holds_in_force(s)?;
    }
    match step {
        Step::Check => prepare::check(s),
        Step::Stage => prepare::stage(s),
        Step::Backup => prepare::backup(s),
        Step::CheckNetwork => prepare::network(s),
        Step::Pause => holds::pause_competitors(s),
        Step::Drain => {
            drain::drain(s).and_then(|evidence| storage::claims_kept(s).and(Ok(evidence)))
        }
        Step::MoveLeader => etcd::move_leader(s),
        Step::Fence => fence::fence(s),
        Step::StopEtcd => etcd::stop(s),
        Step::ReleasePods => fence::release_pods(s),
        Step::RemoveMember => etcd::remove_member(s),
        Step::Redeploy => etcd::redeploy(s),
        Step::DeleteOld => teardown::delete_old(s),
        Step::CreateHost => provision::create_host(s),
        Step::Install => provision::install(s),
        Step::ApproveCsrs => csrs::approve(s),
        Step::AwaitVoter => finish::await_voter(s),
        Step::Finish => finish::finish(s),
        Step::BeforeHook => batch::hook(s, Phase::Before),
        Step::AfterHook => batch::hook(s, Phase::After),
        Step::HoldScaling => holds::hold_scaling(s),
        Step::CordonAll => batch::cordon_all(s),
        Step::WorkThrough => batch::work_through(s),
        Step::Retire => group::retire(s),
        Step::Recreate => group::recreate(s),
        Step::PrepareHosts => group::prepare_hosts(s),
        Step::Grow => group::grow(s),
        Step::AwaitNodes => group::await_nodes(s),
        Step::AwaitWorkloads => batch::await_workloads(s),
        Step::Release => batch::release(s),
    }
}
