//! What a restore writes to etcd before an API server runs.

use serde_json::{Value, json};

use crate::domain::objects::metal3::PAUSED;
use crate::domain::objects::{HOSTS_NAMESPACE, Raw};
use crate::domain::recovery::encryption::Keys;
use crate::domain::recovery::stored::{Data, key};
use crate::model::{Kind, Milestone, Recovery, Rewritten};
use crate::model_check::parts::NOW;
use crate::model_check::recovery::world::{name, plan};
use crate::workflow::recovery::rewrite::Rewrite;

type Stored = (String, Value);

fn host(name: &str, state: &str, online: bool) -> Stored {
    let spec = json!({"online": online, "bmc": {"address": format!("redfish://{name}.example.test/redfish/v1/Systems/1"), "credentialsName": format!("{name}-bmc")}});
    let raw = json!({"metadata": {"name": name, "namespace": HOSTS_NAMESPACE, "uid": name}, "spec": spec, "status": {"provisioning": {"state": state}}});
    (key(Kind::BareMetalHost, HOSTS_NAMESPACE, name), raw)
}

fn secret(name: &str, password: &str) -> Stored {
    (
        key(Kind::Secret, HOSTS_NAMESPACE, name),
        json!({"metadata": {"name": name}, "data": {"password": password}}),
    )
}

fn node(name: &str, machine_id: &str) -> Stored {
    let labels = json!({"node-role.kubernetes.io/master": ""});
    (
        key(Kind::Node, "", name),
        json!({"metadata": {"name": name, "uid": machine_id, "labels": labels}, "status": {"nodeInfo": {"machineID": machine_id}}}),
    )
}

fn data(objects: &[Stored]) -> Data {
    let values = objects
        .iter()
        .map(|(path, raw)| (path.clone(), raw.to_string().into()));
    Data {
        values: values.collect(),
        revision: 1,
    }
}

fn restore() -> Recovery {
    let mut run = Recovery::open(plan(3, true, false), String::new(), NOW);
    run.reach(
        NOW,
        Milestone::Rebuilding {
            dead: vec![name(2)],
            revision: 0,
        },
    );
    run
}

/// Also checks that a second rewrite changes nothing.
fn rewrite(
    run: &Recovery,
    backup: &[Stored],
    today: Option<&[Stored]>,
) -> (impl Fn(&Stored) -> Value + use<>, Rewritten) {
    let (keys, today) = (Keys::default(), today.map(data));
    let mut first = Rewrite::new(run, &keys, data(backup));
    let done = first.apply(today.as_ref(), None).unwrap();
    let mut second = Rewrite::new(run, &keys, first.data.clone());
    second.apply(today.as_ref(), None).unwrap();
    assert!(first.data == second.data);
    let values = first.data.values;
    (
        move |(path, _): &Stored| {
            values
                .get(path)
                .map_or(Value::Null, |value| serde_json::from_slice(value).unwrap())
        },
        done,
    )
}

#[test]
fn todays_hosts_and_logins_take_the_place_of_the_backups() {
    let other = secret("pull-secret", "then");
    let backup = [
        host("retired", "provisioned", true),
        secret("retired-bmc", "old"),
        host("spare", "available", false),
        secret("spare-bmc", "old"),
        other.clone(),
    ];
    let today = [
        host("spare", "provisioned", true),
        secret("spare-bmc", "rotated"),
        secret("pull-secret", "now"),
    ];
    let (after, _) = rewrite(&restore(), &backup, Some(&today));
    assert_eq!(
        backup.each_ref().map(&after),
        [
            Value::Null,
            Value::Null,
            today[0].1.clone(),
            today[1].1.clone(),
            other.1
        ]
    );
}

#[test]
fn if_today_is_unknown_every_host_is_paused_and_no_machine_can_claim_one() {
    let backup = [
        host("worker", "provisioned", true),
        host("spare", "available", false),
    ];
    // A cluster that has lost all its hosts is what the restore is to undo.
    for today in [None, Some(&[][..])] {
        let (after, _) = rewrite(&restore(), &backup, today);
        assert!(
            backup
                .iter()
                .all(|host| after(host).meta().annotation(PAUSED).is_some())
        );
        assert!(after(&backup[1])["spec"]["consumerRef"].is_object());
    }
}

#[test]
fn a_dead_masters_host_is_detached_and_a_reinstalled_masters_node_is_deleted() {
    let mut run = restore();
    run.plan.masters[1].machine_id = Some("new".into());
    run.plan.masters[0].machine_id = Some("same".into());
    let backup = [
        node("m0", "same"),
        node("m1", "old"),
        node("gone", "any"),
        host("m2", "provisioned", true),
    ];
    let (after, done) = rewrite(&run, &backup, None);
    assert_eq!(
        backup.each_ref().map(|own| after(own).is_null()),
        [false, true, true, false]
    );
    assert_eq!(done.reinstalled, [name(1)]);
    assert!(
        after(&backup[3])["metadata"]["annotations"]
            .to_string()
            .contains("detached")
    );
}
