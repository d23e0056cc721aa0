//! The quorum gate, the fallback to the override, and what a revision is made of.

use serde_json::{Value, json};

use super::parse::{self, Input};
use crate::domain::objects::openshift::etcd_operator;
use crate::engine::Move;
use crate::model::{Action, Change, Code, Facts, NodeName, Step, Time, Version};
use crate::model_check::asserts::{action, mentions, no_finding, value, waits, warning};
use crate::model_check::fixture::{Fixture, Run};
use crate::model_check::parts::NOW;
use crate::model_check::setup::{Replacement, Setup};

fn on_release(setup: Setup, minor: u32) -> Fixture {
    let mut f = Fixture::new(setup);
    f.survey.profile.identity.version = Version(4, minor);
    f
}

fn is_override(action: &Action) -> bool {
    matches!(action, Action::Take(hold) if matches!(hold.change, Change::QuorumOverride { .. }))
}

fn is_removal(action: &Action) -> bool {
    matches!(action, Action::RemoveMember { .. })
}

fn is_force(action: &Action) -> bool {
    matches!(action, Action::ForceRedeployment { .. })
}

#[test]
fn the_redeployment_is_forced_after_the_new_node_is_admitted_and_nothing_is_overridden() {
    for setup in [
        Setup::DEAD_MASTER,
        Setup::HEALTHY_MASTER,
        Setup::DEAD_MASTER.taken_out(),
    ] {
        no_finding(&Fixture::new(setup), Code::EtcdOutage);
        let actions = Fixture::new(setup).start().rest();
        assert!(!actions.iter().any(is_override), "{setup:?}");
        let mut before = actions
            .iter()
            .take_while(|action| !matches!(action, Action::Approve { .. }));
        assert!(!before.any(is_force), "{setup:?}");
        assert!(setup.taken_out || actions.iter().any(is_force), "{setup:?}");
    }
}

#[test]
fn a_rollout_that_has_stalled_on_the_dead_node_takes_the_override_and_says_so() {
    let mut f = Fixture::new(Setup::DEAD_MASTER);
    let rollout = &mut value(&mut f.survey.facts.etcd_operator).rollout;
    rollout.latest += 1;
    mentions(
        &warning(&f, Code::EtcdOutage).evidence,
        &["is waiting for master-2", "The API stops"],
    );
    assert!(!f.plan().relies_on_gate());
}

#[test]
fn only_4_17_needs_the_override_for_an_old_name_on_another_server() {
    let relies = |setup, minor| on_release(setup, minor).plan().relies_on_gate();
    let moved = Setup::DEAD_MASTER.onto(Replacement::NewServer);
    assert_eq!(
        [16, 17, 18].map(|minor| relies(moved, minor)),
        [true, false, true]
    );
    assert!(relies(Setup::DEAD_MASTER, 17));
    assert!(relies(Setup::DEAD_MASTER.onto(Replacement::Spare), 17));
}

fn at_removal(setup: Setup, minor: u32) -> Run {
    on_release(setup, minor).start().before(is_removal)
}

/// The operator has given no sign, `seconds` after the run began to wait for one.
fn silent(seconds: i64) -> impl Fn(&mut Facts) {
    move |facts| {
        value(&mut facts.etcd_operator).gate_shut = None;
        facts.now = Time(NOW.0 + seconds);
    }
}

#[test]
fn without_the_operators_sign_the_member_stays_for_70_seconds() {
    let mut run = at_removal(Setup::DEAD_MASTER, 16);
    waits(run.decide_past_notes(silent(0)), "up to 70 s");
    waits(run.decide_if(silent(70)), "up to 70 s");
    assert!(is_removal(&action(run.decide_if(silent(71)))));
}

#[test]
fn a_release_that_reads_health_live_is_not_waited_for() {
    let run = at_removal(Setup::DEAD_MASTER, 14);
    assert!(is_removal(&action(run.decide_if(silent(0)))));
}

#[test]
fn a_sign_from_before_the_run_says_nothing_of_a_member_that_was_healthy() {
    let earlier =
        |facts: &mut Facts| value(&mut facts.etcd_operator).gate_shut = Some(Time(NOW.0 - 1));
    let mut healthy = at_removal(Setup::HEALTHY_MASTER, 22);
    waits(healthy.decide_past_notes(earlier), "up to 70 s");
    let dead = at_removal(Setup::DEAD_MASTER, 22);
    assert!(is_removal(&action(dead.decide_if(earlier))));
}

#[test]
fn the_sign_is_told_from_other_errors_of_the_same_controller() {
    let sign = |message: &str| {
        let condition = json!({"type": "RevisionControllerDegraded", "status": "True", "message": message, "lastTransitionTime": NOW});
        let raw = json!({"metadata": {"name": "cluster"}, "status": {"conditions": [condition]}});
        etcd_operator(&raw).unwrap().gate_shut
    };
    assert_eq!(sign("2 healthy member(s) out of the 3 required"), Some(NOW));
    assert_eq!(sign("configmap \"etcd-pod\" not found"), None);
}

#[test]
fn a_node_that_has_no_etcd_pod_after_ten_minutes_gets_the_override() {
    let run = Fixture::new(Setup::DEAD_MASTER).start().at(Step::Finish);
    let after = |seconds| {
        run.decide_if(|facts| {
            let new = NodeName::trusted("master-2");
            value(&mut facts.etcd_pods).retain(|pod| pod.node != new);
            value(&mut facts.etcd).members.truncate(2);
            facts.now = Time(NOW.0 + seconds);
        })
    };
    let takes_it =
        |chosen: Move| matches!(chosen, Move::Act(permit) if is_override(permit.action()));
    assert_eq!([0, 660].map(after).map(takes_it), [false, true]);
}

#[test]
fn inputs_that_differ_from_the_latest_revision_are_named() {
    let input = |name, own: Value, copy: Option<Value>| Input {
        name,
        copy: json!({"data": copy.unwrap_or(own.clone())}),
        own: json!({"data": own}),
    };
    let pod =
        "listen: https://0.0.0.0:2379\nall: https://192.0.2.1:2379,https://[2001:db8::2]:2379";
    let certificates = json!({"etcd-peer-a.example.crt": "new", "etcd-peer-a.example.key": "", "etcd-serving-b.crt": "",
        "etcd-serving-a.example.crt": "new", "etcd-serving-metrics-a.example.crt": "new"});
    let inputs = [
        input(parse::POD, json!({"pod.yaml": pod}), None),
        input(parse::ENDPOINTS, json!({"1": "192.0.2.1"}), Some(json!({}))),
        input(parse::CERTIFICATES, certificates, None),
    ];
    let own = |kind, certificate| json!({"metadata": {"name": format!("etcd-{kind}-a.example")}, "data": {"tls.crt": certificate}});
    let all = ["peer", "serving", "serving-metrics"].map(|kind| own(kind, "new"));
    let with_newer = [all[0].clone(), own("serving", "newer"), all[2].clone()];
    for not_copied in [&[], &all[..1], &all[..2], &with_newer] {
        assert_eq!(parse::revision_inputs(&inputs, not_copied).up_to_date, []);
    }
    let read = parse::revision_inputs(&inputs, &all);
    assert_eq!(read.up_to_date, read.certified);
    assert_eq!(read.changed, [parse::ENDPOINTS]);
    assert_eq!(
        Vec::from_iter(read.certified.iter().map(NodeName::as_str)),
        ["a.example"]
    );
    let listed = ["192.0.2.1", "2001:db8::2"].map(|ip| ip.parse::<std::net::IpAddr>().unwrap());
    assert_eq!(read.pod_endpoints.unwrap(), listed);
}
