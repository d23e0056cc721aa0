//! kubectl's drain filters, and what becomes of a dead node's pods.

use super::{action, blocks, mentions, object, refusal, waits};
use crate::engine::Move;
use crate::model::action::Action;
use crate::model::facts::Fact;
use crate::model::finding::Code;
use crate::model::objects::Pod;
use crate::model::plan::Step;
use crate::model::request::DrainOptions;
use crate::model::time::Time;
use crate::simulation::fixture::Fixture;
use crate::simulation::parts::{NOW, labels};
use crate::simulation::setup::{Health, Setup};

const LIVE_WORKER: Setup = Setup::SET_WORKER.health(Health::Alive);

/// What the drain does about the node's one pod, once the node is cordoned.
fn drain(options: DrainOptions, change: impl FnOnce(&mut Pod)) -> Move {
    let mut f = Fixture::new(LIVE_WORKER);
    f.request.drain = options;
    let run = f
        .start()
        .before(|action| matches!(action, Action::Evict(_)));
    run.decide_if(|facts| change(object(&mut facts.pods, "web")))
}

fn plain(change: impl FnOnce(&mut Pod)) -> Move {
    drain(DrainOptions::default(), change)
}

#[track_caller]
fn evicts(chosen: Move) {
    assert_eq!(action(chosen).to_string(), "evict Pod shop/web");
}

#[test]
fn daemon_set_and_mirror_pods_stay() {
    assert!(matches!(plain(|pod| pod.mirror = true), Move::Done(_)));
    assert!(matches!(
        plain(|pod| pod.meta.owners[0].kind = "DaemonSet".into()),
        Move::Done(_)
    ));
}

#[test]
fn a_pod_with_no_controller_needs_force() {
    let bare = |pod: &mut Pod| pod.meta.owners.clear();
    mentions(&blocks(plain(bare), Code::DrainBlocked).next, &["--force"]);
    evicts(drain(
        DrainOptions {
            force: true,
            ..DrainOptions::default()
        },
        bare,
    ));
}

#[test]
fn a_pod_with_an_empty_dir_needs_its_flag() {
    let scratch = |pod: &mut Pod| pod.empty_dirs = vec!["cache".into()];
    mentions(
        &blocks(plain(scratch), Code::DrainBlocked).next,
        &["--delete-emptydir-data"],
    );
    evicts(drain(
        DrainOptions {
            delete_emptydir_data: true,
            ..DrainOptions::default()
        },
        scratch,
    ));
}

#[test]
fn a_finished_pod_goes_whatever_it_has() {
    evicts(plain(|pod| {
        (pod.finished, pod.empty_dirs) = (true, vec!["cache".into()]);
        pod.meta.owners.clear();
    }));
}

#[test]
fn only_openshifts_own_guard_pods_need_no_force() {
    let guard_in = |namespace: &str| {
        plain(|pod| {
            pod.meta.owners.clear();
            (pod.meta.namespace, pod.meta.labels) = (namespace.into(), labels(&[("app", "guard")]));
        })
    };
    assert!(matches!(
        action(guard_in("openshift-etcd")),
        Action::Evict(_)
    ));
    blocks(guard_in("shop"), Code::DrainBlocked);
}

#[test]
fn a_terminating_pod_is_waited_for_until_the_skip_timeout() {
    let overdue =
        |pod: &mut Pod| (pod.meta.deleting, pod.deletion_due) = (true, Some(Time(NOW.0 - 61)));
    let skip = |seconds| DrainOptions {
        skip_wait_for_delete_timeout: Some(seconds),
        ..DrainOptions::default()
    };
    waits(plain(overdue), "shop/web");
    waits(drain(skip(120), overdue), "shop/web");
    assert!(matches!(drain(skip(60), overdue), Move::Done(_)));
}

#[test]
fn a_drain_that_would_be_blocked_is_refused_before_any_change() {
    let mut f = Fixture::new(LIVE_WORKER);
    object(&mut f.survey.facts.pods, "web").empty_dirs = vec!["cache".into()];
    mentions(&refusal(&f, Code::DrainBlocked).evidence, &["shop/web"]);
}

#[test]
fn a_live_node_whose_evictions_are_refused_stays_on() {
    let mut run = Fixture::new(LIVE_WORKER)
        .start()
        .before(|action| matches!(action, Action::Evict(_)));
    let refused = run.world;
    for _ in 0..3 {
        run.tick();
        run.world = refused;
        evicts(run.decide());
    }
}

#[test]
fn a_dead_nodes_pods_go_without_eviction_and_only_once_it_is_off() {
    let start = || Fixture::new(Setup::SET_WORKER).start();
    assert!(
        !start()
            .rest()
            .iter()
            .any(|action| matches!(action, Action::Evict(_)))
    );
    let run = start().before(|action| matches!(action, Action::ForceDelete(_)));
    assert!(!run.world.power && run.journal.passed(Step::Fence));
    waits(
        run.decide_if(|facts| facts.server = Fact::Unknown("BMC timeout".into())),
        "BMC timeout",
    );
}
