//! What an earlier build left in a cluster, this build has to finish. Nothing here is written by
//! the product under test, and the fixtures are never recorded again.

use serde_json::{Value, json};

use crate::recovery::{PAUSED, add_health_check, paused};
use crate::support::{Before, Lab, MACHINE_API, OVERRIDE, eventually};

/// Recorded in the lab from a process that was killed just before it deleted the old host.
const DEAD_MASTER: &str = include_str!("../fixtures/journals/v1-dead-master.json");
const RUN: &str = "cu-master2-20261225-154729-cff5j";

/// The journal, with this lab's identifiers in place of those of the lab that recorded it.
fn transplanted(lab: &Lab, before: &Before) -> Value {
    let uid = |args: &[&str]| lab.get(args)["metadata"]["uid"].take();
    let server = lab.server("cu-master2");
    let cluster = lab.get(&["clusterversion", "version"])["spec"]["clusterID"].take();
    let ours = [
        ("/plan/cluster/id", cluster),
        ("/plan/old/node/uid", before.uids[0].clone()),
        ("/plan/old/host/uid", before.uids[1].clone()),
        ("/plan/old/machine/uid", before.uids[2].clone()),
        ("/plan/etcd/secrets/0", before.uids[3].clone()),
        ("/plan/etcd/secrets/1", before.uids[4].clone()),
        ("/plan/etcd/secrets/2", before.uids[5].clone()),
        ("/plan/etcd/remove/0", lab.member_id("cu-master2").into()),
        ("/plan/etcd/survivors/0", lab.member_id("cu-master1").into()),
        ("/plan/etcd/survivors/1", lab.member_id("cu-master3").into()),
        ("/plan/old/addresses/0", server["ip"].clone()),
        ("/plan/old/fence/uuid", server["uuid"].clone()),
        ("/plan/old/fence/bmc", server["bmcAddress"].clone()),
        (
            "/holds/0/target/uid",
            uid(&[MACHINE_API, "machinehealthcheck", "masters"]),
        ),
        ("/holds/2/target/uid", uid(&["etcd", "cluster"])),
    ];
    let recorded: Value = serde_json::from_str(DEAD_MASTER).unwrap();
    let text = ours.iter().fold(DEAD_MASTER.to_owned(), |text, (at, now)| {
        text.replace(&recorded.pointer(at).unwrap().to_string(), &now.to_string())
    });
    let mut journal: Value = serde_json::from_str(&text).unwrap();
    journal["forcedAtRevision"] =
        lab.get(&["etcd", "cluster"])["status"]["latestAvailableRevision"].take();
    journal
}

/// Does by hand what the journal says has been done.
fn catch_up(lab: &Lab) {
    let annotation = |key: &str, value: &str| json!({"metadata": {"annotations": {key: value}}});
    lab.patch(
        &[MACHINE_API, "machinehealthcheck", "masters"],
        &annotation(PAUSED, &format!("replace-node {RUN}")),
    );
    lab.patch(
        &[MACHINE_API, "baremetalhost", "cu-master2"],
        &annotation("baremetalhost.metal3.io/detached", ""),
    );
    let member = lab.member_id("cu-master2");
    eventually("the member's removal", || {
        let mut etcdctl = lab.etcdctl("cu-master1");
        etcdctl
            .args(["member", "remove", &member])
            .output()
            .unwrap();
        (lab.members().len() == 2).then_some(())
    });
    lab.patch(
        &["etcd", "cluster"],
        &json!({"spec": {
            "unsupportedConfigOverrides": {OVERRIDE: true},
            "forceRedeploymentReason": format!("replace-node-{RUN}"),
        }}),
    );
}

fn store(lab: &Lab, journal: &Value) {
    let metadata = |name: &str, record: &str| {
        json!({
            "name": format!("replace-node-{name}"),
            "namespace": "openshift-machine-api",
            "labels": {
                "app.kubernetes.io/managed-by": "replace-node",
                "replace-node.dev/record": record,
                "replace-node.dev/run": RUN,
            },
        })
    };
    lab.apply(&json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata("control-plane", "journal"),
        "data": {"journal.json": journal.to_string()},
    }));
    let [user, password] = ["bmc_username", "bmc_password"].map(|c| lab.inventory("cu-master2", c));
    let mut secret = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": metadata(RUN, "credentials"),
        "stringData": {
            "old-username": user, "old-password": password,
            "new-username": user, "new-password": password,
        },
    });
    secret["metadata"]["annotations"] = json!({"replace-node.dev/record": "control-plane"});
    lab.apply(&secret);
}

#[test]
fn a_version_1_journal_is_resumed_to_the_end_and_a_newer_one_is_refused() {
    let lab = Lab::up(&["--workers", "0"]);
    add_health_check(&lab);
    let before = lab.before("cu-master2");
    let journal = transplanted(&lab, &before);
    lab.fault("kill", "cu-master2");
    catch_up(&lab);

    for version in ["/formatVersion", "/plan/formatVersion"] {
        let mut newer = journal.clone();
        *newer.pointer_mut(version).unwrap() = json!(1000);
        store(&lab, &newer);
        for command in [&["resume"][..], &["abort"], &["cu-master2"]] {
            let phrases = ["format version 1000", "newer replace-node"];
            lab.changes_nothing(&[command, &["--yes"]].concat(), 3, &phrases);
        }
    }

    store(&lab, &journal);
    lab.run(&["resume", "--yes", "--lease-duration", "2s"])
        .says(0, &["[ 8/13]"]);
    lab.take_restarts_under_an_earlier_override();
    lab.assert_master_replaced(&before, "cu-master2");
    assert!(!paused(&lab));
    let node = lab.get(&["node", "cu-master2"]);
    assert_eq!(node["metadata"]["labels"]["example.test/rack"], "r7");
    let checksum = journal["backup"]["files"][0]["sha256"].as_str().unwrap();
    lab.changes_nothing(&["audit"], 0, &[RUN, checksum, "taken over by"]);
}
