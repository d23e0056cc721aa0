//! What the first release stored. `scripts/record-runs.py` recorded it, and it is never recorded again.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::format;
use crate::engine::{Move, next};
use crate::model::{
    ABORT, Done, Facts, Mark, NodeName, Phase, Role, Situation, Step, resume_with, sorted,
};
use crate::run::Goal;
use crate::run::permit::declared;

pub const RUNS: [&str; 11] = [
    "aborted",
    "add",
    "cluster-api-remove",
    "cluster-api-replace",
    "dead-master",
    "dead-worker",
    "drain",
    "live-master",
    "recycle",
    "remove",
    "repair-etcd",
];

/// The workflows that keep a node's record, its storage or its pair, and a recovery's own runs.
const MORE_RUNS: [&str; 10] = [
    "ceph-rebuild",
    "ceph-relink",
    "data-loss",
    "maintain-master",
    "maintain-worker",
    "pair",
    "recovery-runs",
    "take-out-master",
    "take-out-worker",
    "way-back",
];

pub fn recorded(name: &str) -> Vec<String> {
    let path = format!(
        "{}/fixtures/stored/v1/{name}.jsonl",
        env!("CARGO_MANIFEST_DIR")
    );
    std::fs::read_to_string(path)
        .unwrap()
        .lines()
        .map(String::from)
        .collect()
}

fn last(name: &str) -> Value {
    serde_json::from_str(&recorded(name).pop().unwrap()).unwrap()
}

/// Every value that format 1 stored is there in format 2, but for those that have changed their form.
fn assert_whole(old: &Value, new: &Value, path: &str) {
    match old {
        _ if [
            "/formatVersion",
            "/cursor",
            "/done",
            "/neighbour",
            "/plan/steps",
        ]
        .contains(&path) => {}
        Value::Object(fields) => fields
            .iter()
            .for_each(|(key, own)| assert_whole(own, &new[key], &format!("{path}/{key}"))),
        Value::Array(items) => {
            assert_eq!(Some(items.len()), new.as_array().map(Vec::len), "{path}");
            items.iter().enumerate().for_each(|(index, own)| {
                assert_whole(own, &new[index], &format!("{path}/{index}"))
            });
        }
        _ => assert_eq!(old, new, "{path}"),
    }
}

#[test]
fn every_recorded_journal_opens_whole_at_the_step_where_it_stood() {
    let mut kinds = BTreeSet::new();
    for text in RUNS.into_iter().chain(MORE_RUNS).flat_map(recorded) {
        let (old, journal): (Value, _) = (
            serde_json::from_str(&text).unwrap(),
            format::read(&text).unwrap(),
        );
        let (plan, stored) = (&journal.plan, format::write(&journal));
        let new: Value = serde_json::from_str(&stored).unwrap();
        assert_whole(&old, &new, "");
        assert_eq!(old["neighbour"], new["peerNetwork"]);
        assert_eq!(
            old["done"].as_array().map_or(0, Vec::len),
            journal.done.len()
        );
        assert_eq!(
            (&new["formatVersion"], format::read(&stored).as_ref()),
            (&json!(2), Ok(&journal))
        );

        let steps: Vec<Step> = serde_json::from_value(old["plan"]["steps"].clone()).unwrap();
        let left = &steps[steps.len().min(old["cursor"].as_u64().unwrap() as usize)..];
        let is_old = |step: &Step| *step != Step::AwaitRollout;
        assert_eq!(Vec::from_iter(journal.steps_left().filter(is_old)), left);
        assert_eq!(
            Vec::from_iter(journal.ready()),
            [*left.first().or(steps.last()).unwrap()]
        );
        assert_eq!(
            plan.steps.needs(Step::AwaitRollout, Step::DeleteOld),
            plan.etcd().is_some() && steps.contains(&Step::DeleteOld)
        );
        kinds.insert((
            plan.job(),
            plan.etcd().is_some(),
            plan.is_in_pair(),
            plan.group().is_some(),
            plan.batch().is_some(),
        ));
    }
    assert!(
        kinds.len() >= 14,
        "one for each workflow of that release: {kinds:?}"
    );
}

#[test]
fn a_stopped_run_of_format_1_has_its_commands_as_data() {
    let mut stopped = last("dead-master");
    let next = "Read `oc get nodes`, and run `replace-node resume --dhcp` or `replace-node abort`.";
    stopped["finding"] =
        json!({"code": "timed-out", "severity": "blocker", "evidence": "", "next": next});
    let journal = format::read(&stopped.to_string()).unwrap();
    let advice = &journal.finding.as_ref().unwrap().next;
    assert_eq!(advice.to_string(), next);
    assert_eq!(
        Vec::from_iter(advice.commands()),
        [&resume_with("--dhcp"), &ABORT]
    );
    assert_eq!(format::read(&format::write(&journal)), Ok(journal));
}

#[test]
fn prerequisites_are_stored_unless_they_are_the_step_before() {
    let mut stored: Value = serde_json::from_str(&format::write(
        &format::read(&recorded("dead-worker")[0]).unwrap(),
    ))
    .unwrap();
    stored["plan"]["after"] = json!({"create-host": ["stage"]});
    let journal = format::read(&stored.to_string()).unwrap();
    assert!(!journal.plan.steps.needs(Step::CreateHost, Step::Fence));
    assert_eq!(format::write(&journal), sorted(&stored).to_string());
    stored["plan"]["after"] = json!({"stage": ["create-host"]});
    assert!(format::read(&stored.to_string()).is_err());
}

#[test]
fn no_recorded_run_is_blocked_or_destroys_anything_while_the_cluster_is_unknown() {
    for text in RUNS.into_iter().chain(MORE_RUNS).flat_map(recorded) {
        let (journal, facts) = (format::read(&text).unwrap(), &Facts::default());
        for goal in [Goal::Finish, Goal::Abort] {
            let s = Situation::new(&journal, facts);
            match next(s, goal) {
                Move::Blocked(finding) => panic!("{finding:?} in {text}"),
                Move::Act(permit) => {
                    assert!(!declared(permit.action(), s).irreversible, "{permit:?}")
                }
                Move::Wait(_) | Move::Done(..) | Move::Record(_) | Move::Delegate => {}
            }
        }
    }
}

#[test]
fn the_sentences_of_format_1_are_read_as_values() {
    let read = |name| format::read(&last(name).to_string()).unwrap();
    let (node, hook) = (NodeName::trusted, |phase, node: Option<&str>| {
        Done::Hook(phase, node.map(String::from))
    });
    let (before, after, worker) = (Phase::Before, Phase::After, Some("cu-worker1"));
    assert_eq!(
        read("dead-worker").done,
        [
            hook(before, None),
            hook(before, worker),
            hook(after, worker),
            hook(after, None)
        ]
    );
    assert_eq!(
        read("remove").done,
        ["cu-worker3", "cu-worker4"].map(node).map(Done::Node)
    );
    assert!(matches!(
        read("cluster-api-replace").done[..],
        [Done::Made(_)]
    ));
    assert_eq!(
        read("cluster-api-remove").marks,
        [Mark::Delete, Mark::Quarantine].into()
    );
}

#[test]
fn a_mark_outlives_the_rewording_of_its_entry() {
    let mut journal = format::read(&last("cluster-api-remove").to_string()).unwrap();
    journal
        .entries
        .iter_mut()
        .for_each(|entry| entry.text = "in other words".into());
    assert_eq!(format::read(&format::write(&journal)), Ok(journal));
}

#[test]
fn a_plan_that_is_newer_or_lacks_a_part_is_refused() {
    for (pointer, value, why) in [
        ("/formatVersion", json!(3), "newer replace-node"),
        ("/plan/formatVersion", json!(2), "newer replace-node"),
        ("/plan/etcd", Value::Null, "do not fit its job"),
        ("/plan/old", Value::Null, "do not fit its job"),
        ("/plan/job", json!("remove"), "do not fit its job"),
    ] {
        let mut changed = last("dead-master");
        *changed.pointer_mut(pointer).unwrap() = value;
        assert!(
            format::read(&changed.to_string())
                .unwrap_err()
                .contains(why),
            "{pointer}"
        );
    }
}

#[test]
fn a_taken_out_record_opens_with_its_objects_and_its_network() {
    let records = recorded("taken-out");
    for (text, role) in records.iter().zip([Role::Master, Role::Worker]) {
        let former = super::taken_out::read(&serde_json::from_str(text).unwrap())
            .former
            .unwrap();
        assert_eq!(former.role, role);
        assert!(former.node.is_some() && former.host.is_some() && former.machine.is_some());
        assert!(former.kept.bmc.is_some());
        // The worker was alive, so it was asked for its network.
        let uplink = former.kept.uplink.map(|uplink| uplink.top().to_string());
        assert_eq!(
            uplink.as_deref(),
            (role == Role::Worker).then_some("bond0.100")
        );
    }
    assert_eq!(records.len(), 2);
}
