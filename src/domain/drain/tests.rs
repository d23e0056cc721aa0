//! kubectl's drain filters, and what becomes of a dead node's pods.

use crate::domain::pod::eviction::{evictable, in_grace_period, is_guarding};
use crate::engine::Move;
use crate::model::{
    Action, Budget, Change, Code, DrainOptions, Fact, Facts, Kind, Pod, Selector, Situation, Time,
    Uid,
};
use crate::model_check::asserts::{
    action, blocks, mentions, no_finding, object, refusal, value, waits, warning,
};
use crate::model_check::fixture::{Fixture, Run};
use crate::model_check::parts::{NOW, labels, meta};
use crate::model_check::setup::{Health, Setup};
use crate::model_check::world::System;

const LIVE_WORKER: Setup = Setup::SET_WORKER.health(Health::Alive);

fn cordoned(setup: Setup, options: DrainOptions) -> Run {
    let mut f = Fixture::new(setup);
    f.request.drain = options;
    f.start().until(|run| run.world.old_node.unwrap().cordoned)
}

/// What the drain does about the node's one pod, once the node is cordoned.
fn drain(options: DrainOptions, change: impl Fn(&mut Pod)) -> Move {
    cordoned(LIVE_WORKER, options).decide_past_notes(|facts| change(object(&mut facts.pods, "web")))
}

fn plain(change: impl Fn(&mut Pod)) -> Move {
    drain(DrainOptions::default(), change)
}

#[track_caller]
fn evicts(chosen: Move) {
    assert_eq!(action(chosen).to_string(), "evict Pod shop/web");
}

#[test]
fn daemon_set_and_mirror_pods_stay() {
    assert!(matches!(plain(|pod| pod.mirror = true), Move::Done(..)));
    assert!(matches!(
        plain(|pod| pod.meta.owners[0].kind = "DaemonSet".into()),
        Move::Done(..)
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
fn only_the_platforms_own_pods_need_no_flag() {
    let guard_in = |namespace: &str| {
        plain(|pod| {
            pod.meta.owners.clear();
            (pod.meta.namespace, pod.meta.labels) = (namespace.into(), labels(&[("app", "guard")]));
            pod.empty_dirs = vec!["tmp".into()];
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
    assert!(matches!(drain(skip(60), overdue), Move::Done(..)));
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
    assert!(!run.world.power && run.journal.old_server_is_fenced());
    waits(
        run.decide_if(|facts| facts.server = Fact::Unknown("BMC timeout".into())),
        "BMC timeout",
    );
}

fn static_pod_job(pod: &mut Pod, app: &str, finished: bool) {
    (pod.meta.namespace, pod.meta.labels) = ("openshift-etcd".into(), labels(&[("app", app)]));
    (pod.meta.owners[0].kind, pod.meta.owners[0].controller) = ("ConfigMap".into(), false);
    (pod.finished, pod.running) = (finished, !finished);
}

#[test]
fn pruners_and_finished_installers_stay_and_a_running_installer_is_waited_for() {
    for (app, finished) in [("pruner", true), ("pruner", false), ("installer", true)] {
        assert!(
            matches!(
                plain(|pod| static_pod_job(pod, app, finished)),
                Move::Done(..)
            ),
            "{app}"
        );
    }
    waits(
        plain(|pod| static_pod_job(pod, "installer", false)),
        "openshift-etcd/web",
    );
}

#[test]
fn of_the_platforms_empty_dirs_only_the_two_real_losses_are_warned_of() {
    for (volume, loss) in [
        ("prometheus-k8s-db", Some("metrics history")),
        ("registry-storage", Some("images")),
        ("tmpfs", None),
    ] {
        let mut f = Fixture::new(LIVE_WORKER);
        let pod = object(&mut f.survey.facts.pods, "web");
        (pod.meta.namespace, pod.empty_dirs) = ("openshift-any".into(), vec![volume.into()]);
        if loss == Some("images") {
            mentions(
                &refusal(&f, Code::DrainBlocked).next,
                &["--delete-emptydir-data"],
            );
            f.request.drain.delete_emptydir_data = true;
        }
        match loss {
            Some(loss) => mentions(&warning(&f, Code::EmptyDirLost).evidence, &[loss]),
            None => no_finding(&f, Code::EmptyDirLost),
        }
    }
}

#[test]
fn a_pods_grace_period_does_not_count_against_the_deadline() {
    let run = cordoned(LIVE_WORKER, DrainOptions::default());
    for (due, excused) in [(3600, true), (-600, false)] {
        let mut facts = run.scene.facts(&run.world);
        object(&mut facts.pods, "web").deletion_due = Some(Time(NOW.0 + due));
        assert_eq!(
            in_grace_period(Situation::new(&run.journal, &facts)),
            excused
        );
    }
}

fn budget(name: &str) -> Budget {
    Budget {
        meta: meta(Kind::PodDisruptionBudget, "shop", name, name),
        selector: Some(Selector::default()),
        disruptions_allowed: 1,
    }
}

#[test]
fn only_a_budget_over_one_of_the_nodes_pods_is_waited_for() {
    let mut facts = Fixture::new(LIVE_WORKER).survey.facts;
    let mut elsewhere = budget("web");
    (elsewhere.meta.namespace, elsewhere.disruptions_allowed) = ("other".into(), 0);
    facts.budgets = Fact::Present(vec![budget("web"), elsewhere]);
    assert!(is_guarding(&facts, "shop", "web") && !is_guarding(&facts, "other", "web"));
    let web = object(&mut facts.pods, "web").meta.uid.clone();
    assert!(evictable(&facts).contains(&web));
    value(&mut facts.budgets)[0].disruptions_allowed = 0;
    assert!(!evictable(&facts).contains(&web));
}

#[test]
fn a_pod_under_two_budgets_is_refused_before_any_change() {
    let mut f = Fixture::new(LIVE_WORKER);
    f.survey.facts.budgets = Fact::Present(vec![budget("first")]);
    f.plan();
    value(&mut f.survey.facts.budgets).push(budget("second"));
    mentions(
        &refusal(&f, Code::DrainBlocked).evidence,
        &["shop/web", "shop/first", "shop/second"],
    );
}

#[test]
fn a_pod_that_comes_back_is_evicted_once_and_holds_the_drain_only_under_a_budget() {
    let mut run = Fixture::new(LIVE_WORKER)
        .start()
        .before(|action| matches!(action, Action::Evict(_)));
    let returned =
        |facts: &mut Facts| object(&mut facts.pods, "web").meta.uid = Uid::trusted("successor");
    match run.decide_past_notes(returned) {
        Move::Done(_, evidence) => mentions(&evidence, &["shop/web came back"]),
        other => panic!("{other:?}"),
    }
    let protected = run.decide_past_notes(|facts| {
        returned(facts);
        facts.budgets = Fact::Present(vec![budget("web")]);
        object(&mut facts.nodes, "worker-6").ready = false;
    });
    mentions(
        &blocks(protected, Code::DrainBlocked).evidence,
        &["came back", "budget shop/web"],
    );
}

#[test]
fn a_live_node_that_goes_silent_in_its_drain_is_not_taken_for_dead() {
    let mut run = cordoned(LIVE_WORKER, DrainOptions::default());
    run.world.system = System::Crashed;
    waits(run.decide(), "--node-is-dead");
}

#[test]
fn pods_that_cannot_be_listed_are_not_no_pods() {
    let mut f = Fixture::new(LIVE_WORKER);
    f.survey.facts.pods = Fact::Unknown("pods is forbidden".into());
    mentions(
        &refusal(&f, Code::ClusterUnreadable).evidence,
        &["pods is forbidden"],
    );
}

#[test]
fn a_hot_plug_pod_needs_no_flag_and_stays_as_long_as_its_launcher() {
    let with_hotplug = |launcher_finished| {
        cordoned(LIVE_WORKER, DrainOptions::default()).decide_past_notes(|facts| {
            let launcher = object(&mut facts.pods, "web");
            let mut own = Pod {
                meta: meta(Kind::Pod, "shop", "hp-volume", 9),
                empty_dirs: vec!["hotplug-disks".into()],
                ..launcher.clone()
            };
            (own.meta.labels, own.meta.owners) = (
                labels(&[("kubevirt.io", "hotplug-disk")]),
                launcher.meta.owners.clone(),
            );
            (own.meta.owners[0].uid, launcher.finished) =
                (launcher.meta.uid.clone(), launcher_finished);
            value(&mut facts.pods).push(own);
        })
    };
    evicts(with_hotplug(false));
    mentions(&action(with_hotplug(true)).to_string(), &["hp-volume"]);
}

#[test]
fn the_out_of_service_taint_is_lifted_before_the_node_goes() {
    let actions = Fixture::new(Setup::SET_WORKER).start().rest();
    let place = |wanted: fn(&Action) -> bool| actions.iter().position(wanted).unwrap();
    let tainted =
        place(|action| matches!(action, Action::Take(hold) if hold.change == Change::OutOfService));
    let lifted = place(|action| matches!(action, Action::LiftOutOfService(_)));
    let deleted =
        place(|action| matches!(action, Action::DeleteOld(old) if old.kind == Kind::Node));
    assert!(tainted < lifted && lifted < deleted, "{actions:#?}");
}

#[test]
fn free_hosts_are_reserved_before_a_count_is_lowered() {
    let actions = Fixture::new(Setup::SET_WORKER).start().rest();
    let place = |wanted: fn(&Change) -> bool| {
        actions
            .iter()
            .position(|action| matches!(action, Action::Take(hold) if wanted(&hold.change)))
            .unwrap()
    };
    assert!(
        place(|change| matches!(change, Change::Reserved { .. }))
            < place(|change| matches!(change, Change::ScaledDown { .. })),
        "{actions:#?}"
    );
}
