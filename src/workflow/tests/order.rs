//! When another server is booted, and what waits for it.

use crate::model::{Step, Version};
use crate::model_check::asserts::mentions;
use crate::model_check::fixture::Fixture;
use crate::model_check::setup::Health::{Alive, DeadWithMetal3};
use crate::model_check::setup::Replacement::{NamedServer, NewServer};
use crate::model_check::setup::Setup;
use crate::workflow::order::{Boots, earliest, planned, why_late};

#[test]
fn a_server_with_its_own_address_boots_beside_the_backup_and_before_any_deletion() {
    let steps = Fixture::new(Setup::DEAD_MASTER.onto(NamedServer))
        .plan()
        .steps;
    for (step, earlier, needs) in [
        (Step::CreateHost, Step::Backup, false),
        (Step::CreateHost, Step::Fence, false),
        (Step::Fence, Step::CreateHost, false),
        (Step::RemoveMember, Step::CreateHost, true),
        (Step::DeleteOld, Step::CreateHost, true),
        (Step::Install, Step::RemoveMember, true),
        (Step::ApproveCsrs, Step::DeleteOld, true),
    ] {
        assert_eq!(steps.needs(step, earlier), needs, "{step:?} {earlier:?}");
    }
}

#[test]
fn a_dead_nodes_pods_do_not_wait_for_the_spare_and_a_live_nodes_stay_until_it_works() {
    let steps = |setup: Setup| Fixture::new(setup.onto(NamedServer)).plan().steps;
    assert!(!steps(Setup::SET_WORKER).needs(Step::ReleasePods, Step::CreateHost));
    assert!(steps(Setup::SET_WORKER.health(Alive)).needs(Step::Drain, Step::CreateHost));
}

#[test]
fn a_server_boots_after_the_fence_if_metal3_ran_on_the_dead_node() {
    let setup = Setup::DEAD_MASTER.onto(NamedServer).health(DeadWithMetal3);
    assert_eq!(planned(&Fixture::new(setup).plan()), Boots::AfterFence);
}

#[test]
fn the_old_address_is_taken_after_the_fence_and_before_4_14_after_the_deletion() {
    let mut plan = Fixture::new(Setup::DEAD_MASTER.onto(NamedServer)).plan();
    let old = plan.old().unwrap().addresses.clone();
    assert_eq!(earliest(&plan, &[], false), Boots::AtOnce);
    assert_eq!(earliest(&plan, &old, false), Boots::AfterFence);
    plan.cluster.version = Version(4, 13);
    assert_eq!(earliest(&plan, &old, false), Boots::AfterDeletion);
}

#[test]
fn the_plan_says_why_a_server_cannot_be_inspected_first() {
    let mut f = Fixture::new(Setup::DEAD_MASTER.onto(NewServer));
    f.survey.profile.identity.version = Version(4, 16);
    mentions(&why_late(&f.plan()).unwrap(), &["the name of the old host"]);
    assert_eq!(why_late(&Fixture::new(Setup::DEAD_MASTER).plan()), None);
}
