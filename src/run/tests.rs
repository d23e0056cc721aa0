//! What a step decides when the cluster is not as the plan left it.

use std::collections::BTreeSet;

use serde_json::json;

use super::Watched;
use crate::domain::objects::openshift::QUORUM_OVERRIDE;
use crate::domain::objects::patch;
use crate::engine::Move;
use crate::model::{Action, Change, Code, Fact, Facts, Situation, State, Step, Time, Uid};
use crate::model_check::asserts::{action, blocks, member, mentions, object, value, waits};
use crate::model_check::fixture::{Fixture, Run};
use crate::model_check::parts::NOW;
use crate::model_check::setup::{Health, Setup};
use crate::model_check::world::{Id, Seat, System};

fn dead_master() -> Run {
    Fixture::new(Setup::DEAD_MASTER).start()
}

fn removes(action: &Action) -> bool {
    matches!(action, Action::RemoveMember { .. })
}

#[test]
fn a_target_that_recovers_stops_the_run_before_it_is_powered_off() {
    for step in [Step::Check, Step::Fence] {
        let mut run = dead_master().at(step);
        run.world.system = System::Sound;
        blocks(run.decide(), Code::TargetRecovered);
    }
}

#[test]
fn a_dead_masters_pods_are_freed_before_the_backup_and_its_member_is_removed_after_it() {
    use Step::*;
    let order = |f: &Fixture| {
        let shown = |step: &Step| [Backup, Fence, ReleasePods, RemoveMember].contains(step);
        Vec::from_iter(f.plan().steps.iter().filter(shown))
    };
    let mut f = Fixture::new(Setup::DEAD_MASTER);
    assert_eq!(order(&f), [Fence, ReleasePods, Backup, RemoveMember]);
    // Its kubelet is dead, but its member leads.
    let own = member(&mut f.survey.facts, "master-2").id;
    value(&mut f.survey.facts.etcd).leader = Some(own);
    assert_eq!(order(&f), [Backup, Fence, ReleasePods, RemoveMember]);
    assert_eq!(order(&Fixture::new(Setup::HEALTHY_MASTER))[0], Backup);

    let mut run = dead_master().before(removes);
    run.journal.backup = None;
    waits(run.decide(), "no backup is on record");
}

#[test]
fn a_run_sees_only_its_own_objects_until_a_name_or_a_host_could_be_anothers() {
    let concern =
        |run: &Run| Watched::of(Situation::new(&run.journal, &run.scene.facts(&run.world)));
    let listed = |names: Option<BTreeSet<String>>| Vec::from_iter(names.unwrap());
    let master = concern(&dead_master());
    assert_eq!(listed(master.nodes), ["master-1", "master-2", "master-3"]);
    assert_eq!(listed(master.hosts), ["master-2"]);

    let worker = Fixture::new(Setup::SET_WORKER).start();
    assert_eq!(listed(concern(&worker).nodes).len(), 1);
    assert!(concern(&worker).hosts.is_some());
    assert_eq!(concern(&worker.at(Step::Install)).hosts, None);
}

#[test]
fn a_failed_backup_is_tried_again_and_never_skipped() {
    let mut run = dead_master().at(Step::Backup);
    run.world.trouble.backup_disk_full = true;
    run.tick();
    assert!(matches!(action(run.decide()), Action::Backup(_)));
}

#[test]
fn a_member_is_not_removed_while_another_is_silent() {
    let mut run = Fixture::new(Setup::DEAD_MASTER.masters(5))
        .start()
        .before(removes);
    run.world.trouble.peer_down = true;
    waits(run.decide(), "master-1");
}

#[test]
fn a_removal_that_was_never_recorded_is_not_followed_by_a_second() {
    let mut run = dead_master().before(removes);
    let unaware = run.journal.clone();
    run.tick();
    run.journal = unaware;
    assert!(!run.rest().iter().any(removes));
}

#[test]
fn an_unreadable_membership_does_not_mean_that_the_member_is_gone() {
    let mut run = dead_master().before(removes);
    run.tick();
    waits(
        run.decide_if(|facts| facts.etcd = Fact::Unknown("500".into())),
        "500",
    );
    assert!(matches!(run.decide(), Move::Done(..)));
}

#[test]
fn a_node_with_the_old_name_and_a_new_uid_is_never_deleted() {
    let mut run = dead_master().at(Step::DeleteOld);
    let chosen = run.decide_past_notes(|facts| {
        object(&mut facts.nodes, "master-2").meta.uid = Uid::trusted("other")
    });
    mentions(
        &blocks(chosen, Code::ObjectRecreated).evidence,
        &["Node master-2", "other"],
    );
}

#[test]
fn a_host_that_gitops_makes_again_stops_the_run() {
    let mut run = dead_master().at(Step::DeleteOld);
    let chosen = run.decide_past_notes(|facts| {
        object(&mut facts.hosts, "master-2").meta.uid = Uid::trusted("other")
    });
    mentions(&blocks(chosen, Code::ObjectRecreated).next, &["Argo CD"]);
}

#[test]
fn the_same_server_comes_back_only_once_its_old_host_has_gone() {
    let mut f = Fixture::new(Setup::DEAD_MASTER);
    f.request.new.boot_mac = "00-00-5E-00-53-02".parse().ok();
    assert!(f.plan().successor().cloned().unwrap().same_server);
    let run = f
        .start()
        .until(|run| run.world.old_host.is_some_and(|host| host.deleting));
    waits(run.decide(), "old host to be deleted");
}

#[test]
fn metal3_on_the_dead_node_does_not_delay_the_power_off_and_is_then_moved() {
    let mut run = Fixture::new(Setup::DEAD_MASTER.health(Health::DeadWithMetal3))
        .start()
        .at(Step::Fence);
    assert_eq!(action(run.decide()), Action::PowerOff);
    run.tick();
    mentions(
        &action(run.decide()).to_string(),
        &["force-delete", "metal3-0"],
    );
    let run = run.until(|run| run.world.old_host.unwrap().detach_asked);
    waits(run.decide(), "Metal3 to detach");
}

#[test]
fn a_detach_that_does_not_come_delays_the_power_off_only_briefly() {
    let run = dead_master().until(|run| run.world.old_host.unwrap().detach_asked);
    waits(run.decide(), "Metal3 to detach");
    assert_eq!(
        action(run.decide_if(|facts| facts.now = Time(NOW.0 + 60))),
        Action::PowerOff
    );
}

#[test]
fn an_earlier_value_of_the_override_and_other_keys_are_put_back() {
    let run = Fixture::new(Setup::DEAD_MASTER.doing(crate::model::Job::TakeOut))
        .start()
        .at(Step::Redeploy);
    let chosen =
        run.decide_if(|facts| value(&mut facts.etcd_operator).quorum_override = Some(json!(false)));
    let Action::Take(hold) = action(chosen) else {
        panic!("no hold is taken")
    };
    assert!(matches!(hold.change, Change::QuorumOverride { .. }));
    let spec = |overrides| json!({"spec": {"unsupportedConfigOverrides": overrides}});
    let (raw, id) = (spec(json!({"other": 1})), &run.journal.plan.run);
    assert_eq!(
        patch::take(&hold, &raw, id),
        Ok(spec(json!({QUORUM_OVERRIDE: true})))
    );
    assert_eq!(
        patch::release(&hold, &raw, id),
        Ok(spec(json!({QUORUM_OVERRIDE: false})))
    );
}

#[test]
fn there_is_no_success_until_the_new_member_votes_and_is_healthy() {
    let run = dead_master()
        .at(Step::Finish)
        .until(|run| run.world.etcd.new_member == Some(Seat::Voter));
    waits(
        run.decide_if(|facts| drop(value(&mut facts.etcd).members.pop())),
        "add a member",
    );
    waits(
        run.decide_if(|facts| member(facts, "master-2").learner = true),
        "still a learner",
    );
    waits(
        run.decide_if(|facts| member(facts, "master-2").trouble = Some("crashing".into())),
        "crashing",
    );
}

fn degraded_ingress(mut run: Run, minutes: i64) -> Run {
    run = run
        .at(Step::Finish)
        .until(|run| matches!(run.decide(), Move::Done(..)));
    for minute in 0..minutes {
        let now = Time(NOW.0 + 60 * minute);
        let degrade =
            |facts: &mut Facts| (facts.now, value(&mut facts.operators)[1].degraded) = (now, true);
        if !run.journal.state.over() {
            run.decide_if(degrade).record(&mut run.journal, now);
        }
    }
    run
}

#[test]
fn an_operator_that_was_well_and_is_not_withholds_a_clean_success() {
    let journal = degraded_ingress(dead_master(), 13).journal;
    assert_eq!(journal.state, State::Degraded);
    mentions(&journal.finding.unwrap().evidence, &["ingress"]);
}

#[test]
fn an_operator_that_was_unwell_before_does_not_count() {
    let mut f = Fixture::new(Setup::DEAD_MASTER);
    value(&mut f.survey.facts.operators)[1].degraded = true;
    assert_eq!(
        degraded_ingress(f.start(), 13).journal.state,
        State::Succeeded
    );
}

#[test]
fn a_set_is_scaled_down_so_that_it_takes_no_host_but_the_chosen_one() {
    let run = Fixture::new(Setup::SET_WORKER).start().at(Step::CreateHost);
    assert!(run.world.scaled_down && run.world.new_machine.is_none());
    let world = run.until(|run| run.journal.state.over()).world;
    assert_eq!(world.new_machine.unwrap().host, Some(Id::New));
    assert!(!world.scaled_down && world.free_host.unwrap().consumer.is_none());
}

#[test]
fn an_operator_that_recovers_after_some_minutes_does_not_count() {
    let run = degraded_ingress(dead_master(), 9).until(|run| run.journal.state.over());
    assert_eq!(run.journal.state, State::Succeeded);
}

#[test]
fn a_backup_over_an_hour_old_is_taken_again_before_an_irreversible_step() {
    let run = dead_master().before(removes);
    let after =
        |minutes: i64| action(run.decide_if(|facts| facts.now = Time(NOW.0 + 60 * minutes)));
    assert!(removes(&after(59)));
    assert!(matches!(after(61), Action::Backup(_)));
}

#[test]
fn one_failed_probe_of_a_live_member_does_not_skip_the_rollout_check() {
    let run = Fixture::new(Setup::HEALTHY_MASTER)
        .start()
        .before(|action| *action == Action::PowerOff);
    let chosen = run.decide_if(|facts| {
        member(facts, "master-2").trouble = Some("timed out".into());
        value(&mut facts.etcd_operator).rollout.latest += 1;
    });
    waits(chosen, "has not yet reached");
}
