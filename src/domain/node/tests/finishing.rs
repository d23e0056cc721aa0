//! When a run is really finished.

use crate::engine::Move;
use crate::model::{Action, Change, ConfigPool, Fact, NodeConfig, Selector, Step};
use crate::model_check::asserts::{object, value, waits};
use crate::model_check::fixture::{Fixture, Run};
use crate::model_check::setup::Setup;

/// The new node is Ready, and the holds are about to go.
fn ready(setup: Setup) -> Run {
    Fixture::new(setup)
        .start()
        .at(Step::Finish)
        .before(|action| matches!(action, Action::Release(_)))
}

#[test]
fn a_node_of_a_custom_pool_is_waited_for_until_it_runs_that_pools_configuration() {
    let run = ready(Setup::SET_WORKER);
    let with = |current: &str, paused| {
        run.decide_if(|facts| {
            let pool = |name: &str| ConfigPool {
                name: name.into(),
                selector: Some(Selector::default()),
                paused,
                config: format!("rendered-{name}"),
            };
            facts.config_pools = Fact::Present(vec![pool("worker"), pool("infra")]);
            object(&mut facts.nodes, "worker-6").config = NodeConfig {
                state: "Done".into(),
                current: current.into(),
                desired: current.into(),
                ..NodeConfig::default()
            };
        })
    };
    waits(
        with("rendered-worker", false),
        "rendered-infra of MachineConfigPool infra",
    );
    assert_eq!(with("rendered-infra", false), run.decide());
    assert_eq!(with("rendered-worker", true), run.decide());
}

#[test]
fn the_gap_before_the_revision_that_lists_the_new_member_is_not_the_end() {
    let run = ready(Setup::DEAD_MASTER).until(|run| matches!(run.decide(), Move::Done(..)));
    let unlisted = run.decide_if(|facts| value(&mut facts.etcd_endpoints).voters.truncate(2));
    waits(unlisted, "an etcd revision that lists member");
}

#[test]
fn a_machine_that_is_never_linked_has_its_repair_named() {
    let run = ready(Setup::SET_WORKER);
    waits(
        run.decide_if(|facts| object(&mut facts.machines, "workers-fresh").node = None),
        "restart nodelink",
    );
}

#[test]
fn etcd_gets_its_guard_back_though_the_pool_never_settles() {
    let run = ready(Setup::DEAD_MASTER.health(crate::model_check::setup::Health::HalfRemoved));
    let stuck = run.decide_if(|facts| {
        let pool = ConfigPool {
            name: "master".into(),
            selector: Some(Selector::default()),
            paused: false,
            config: "never".into(),
        };
        facts.config_pools = Fact::Present(vec![pool]);
    });
    assert!(
        matches!(crate::model_check::asserts::action(stuck), Action::Release(hold) if matches!(hold.change, Change::QuorumOverride { .. }))
    );
}

#[test]
fn with_two_voters_the_guard_stays_off_until_a_revision_lists_the_second() {
    let run = ready(Setup::DEAD_MASTER);
    let unlisted = run.decide_if(|facts| {
        value(&mut facts.etcd).members.remove(0);
        value(&mut facts.etcd_endpoints).voters.truncate(1);
    });
    assert!(matches!(unlisted, Move::Wait(_)), "{unlisted:?}");
    assert!(matches!(run.decide(), Move::Act(_)));
}

#[test]
fn with_a_master_still_missing_the_operators_are_not_waited_for() {
    let run = ready(Setup::DEAD_MASTER).until(|run| matches!(run.decide(), Move::Done(..)));
    let is_done = |members| {
        let decided = run.decide_if(|facts| {
            value(&mut facts.operators)[0].degraded = true;
            let etcd = value(&mut facts.etcd);
            etcd.members.drain(..etcd.members.len() - members);
        });
        matches!(decided, Move::Done(..))
    };
    assert_eq!([is_done(2), is_done(3)], [true, false]);
}
