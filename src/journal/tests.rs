//! What the first release stored. `scripts/record-runs.py` recorded it, and it is never recorded again.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::v1;
use crate::engine::{Move, next};
use crate::model::{Done, Facts, Mark, NodeName, Phase, Role, Situation};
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

#[test]
fn every_recorded_journal_is_written_back_byte_for_byte() {
    let mut kinds = Vec::new();
    for name in RUNS.into_iter().chain(MORE_RUNS) {
        let mut reached = BTreeSet::new();
        for text in recorded(name) {
            let journal = v1::read(&text).unwrap();
            assert_eq!(v1::write(&journal), text, "{name}");
            reached.insert((journal.plan.run.clone(), journal.cursor));
            let kind = std::mem::discriminant(&journal.plan.work);
            kinds.extend((!kinds.contains(&kind)).then_some(kind));
            assert!(
                journal.cursor == 0 || reached.contains(&(journal.plan.run, journal.cursor - 1)),
                "{name} skips a step"
            );
        }
    }
    assert_eq!(kinds.len(), 14, "one for each workflow of that release");
}

#[test]
fn no_recorded_run_is_blocked_or_destroys_anything_while_the_cluster_is_unknown() {
    for text in RUNS.into_iter().chain(MORE_RUNS).flat_map(recorded) {
        let (journal, facts) = (v1::read(&text).unwrap(), &Facts::default());
        for goal in [Goal::Finish, Goal::Abort] {
            let s = Situation {
                journal: &journal,
                facts,
            };
            match next(s, goal) {
                Move::Blocked(finding) => panic!("{finding:?} in {text}"),
                Move::Act(permit) => {
                    assert!(!declared(permit.action(), s).irreversible, "{permit:?}")
                }
                Move::Wait(_) | Move::Done(_) | Move::Record(_) => {}
            }
        }
    }
}

#[test]
fn the_sentences_of_format_1_are_read_as_values() {
    let read = |name| v1::read(&last(name).to_string()).unwrap();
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
    let mut journal = v1::read(&last("cluster-api-remove").to_string()).unwrap();
    journal
        .entries
        .iter_mut()
        .for_each(|entry| entry.text = "in other words".into());
    assert_eq!(v1::read(&v1::write(&journal)), Ok(journal));
}

#[test]
fn a_plan_that_is_newer_or_lacks_a_part_is_refused() {
    for (pointer, value, why) in [
        ("/formatVersion", json!(2), "newer replace-node"),
        ("/plan/formatVersion", json!(2), "newer replace-node"),
        ("/plan/etcd", Value::Null, "do not fit its job"),
        ("/plan/old", Value::Null, "do not fit its job"),
        ("/plan/job", json!("remove"), "do not fit its job"),
    ] {
        let mut changed = last("dead-master");
        *changed.pointer_mut(pointer).unwrap() = value;
        assert!(
            v1::read(&changed.to_string()).unwrap_err().contains(why),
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
