//! What makes a saved plan out of date, and what does not.

use crate::model::{Code, Finding, Job, RunId, Time, Uid};
use crate::model_check::asserts::{mentions, object, value};
use crate::model_check::fixture::Fixture;
use crate::model_check::setup::{Health, Setup};
use crate::service::SavedPlan;

fn changes(setup: Setup, change: impl FnOnce(&mut Fixture)) -> Vec<Finding> {
    let mut fixture = Fixture::new(setup);
    let saved = SavedPlan::new(
        "server",
        Vec::new(),
        &fixture.plan(),
        &fixture.assess().credentials,
    );
    let saved = SavedPlan::read(&saved.write()).unwrap();
    change(&mut fixture);
    saved.changes(&fixture.plan(), &fixture.assess().credentials)
}

#[test]
fn another_operator_and_passing_trouble_change_nothing() {
    let setup = Setup::DEAD_MASTER
        .health(Health::Unplugged)
        .doing(Job::TakeOut);
    let found = changes(setup, |fixture| {
        fixture.survey.user = "colleague".into();
        value(&mut fixture.survey.facts.operators)[1].degraded = true;
    });
    assert_eq!(found, []);
}

#[test]
fn a_recovery_a_new_object_and_a_new_warning_are_each_named() {
    let says = |part, change: fn(&mut Fixture)| {
        let found = changes(Setup::SET_WORKER, change).remove(0);
        assert_eq!(found.code, Code::PlanChanged);
        mentions(&found.evidence, &[part]);
    };
    says("was not Ready, and is now Ready", |f| {
        object(&mut f.survey.facts.nodes, "worker-6").ready = true
    });
    says("old.node.uid was", |f| {
        object(&mut f.survey.facts.nodes, "worker-6").meta.uid = Uid::trusted("other")
    });
    says("[upgrade-in-progress] is new", |f| {
        f.survey.profile.upgrading = true
    });
}

#[test]
fn a_runs_id_gives_back_its_time_and_token() {
    let time = Time(1_800_000_000);
    assert_eq!(
        RunId::of("cu-master-2.example.test", time, "abcde").parts(),
        Some((time, "abcde".into()))
    );
    assert_eq!(RunId::trusted("x").parts(), None);
}
