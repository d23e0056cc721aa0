//! Going back to a backup.

use std::fs;

use serde_json::json;

use super::{
    assert_login_works, assert_whole, by_hand, changes_nothing, etcd, exists,
    killed_around_actions, run, scripts, shows, write,
};
use crate::support::{Lab, eventually};

fn revision(lab: &Lab) -> i64 {
    etcd(lab, "cu-master1", &["get", "health"]).unwrap()["header"]["revision"]
        .as_i64()
        .unwrap()
}

#[test]
fn a_restore_rewinds_the_objects_and_not_the_revision_despite_kills_around_writes() {
    let lab = Lab::up(&["--ssh", "--workers=0"]);
    let check = ["check", "cu-master1", "--recovery"];
    changes_nothing(&lab, &check, 3, &["[backup-old]"]);
    write(&lab, "earlier");
    let record = run(&lab, &["backup", "-o", "json"]).json();
    let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
    let folder = text(&record["folder"]);
    changes_nothing(&lab, &check, 0, &["A recovery would be possible"]);
    lab.control(&["set", "link", "cu-master3", "off"]);
    changes_nothing(&lab, &check, 3, &["cu-master3 cannot be used over SSH"]);
    lab.control(&["set", "link", "cu-master3", "on"]);

    let restore = [
        "restore",
        &folder,
        "--master=cu-master2",
        "--survivor=cu-master1",
    ];
    let spoil = |file: &str, change: &dyn Fn(Vec<u8>) -> Vec<u8>, words: &str| {
        let path = format!("{folder}/{file}");
        let sound = fs::read(&path).unwrap();
        fs::write(&path, change(sound.clone())).unwrap();
        changes_nothing(
            &lab,
            &[&restore[..], &["--yes"]].concat(),
            3,
            &["[backup-unfit]", words],
        );
        fs::write(&path, sound).unwrap();
    };
    let replacing = |old: String, new: &'static str| {
        move |bytes| {
            String::from_utf8(bytes)
                .unwrap()
                .replace(&old, new)
                .into_bytes()
        }
    };
    spoil(
        "backup.json",
        &replacing(text(&record["cluster"]["id"]), "another"),
        "is of cluster another",
    );
    spoil(
        "backup.json",
        &replacing(text(&record["cluster"]["version"]), "4.22.99"),
        "is of OpenShift 4.22.99",
    );
    spoil(
        &text(&record["files"][0]["name"]),
        &|bytes| bytes[..bytes.len() - 32].to_vec(),
        "truncated or damaged",
    );

    let oauth = ["--yes", "--kubeconfig", &lab.path("oauth.kubeconfig")];
    changes_nothing(
        &lab,
        &[&restore[..], &oauth].concat(),
        3,
        &["[login-expires]"],
    );

    let image = &lab.get(&["--namespace=openshift-etcd", "pod/etcd-cu-master3"])["spec"]["containers"]
        [0]["image"];
    let spec = json!({"nodeName": "cu-master3", "containers": [{"name": "etcd", "image": image}]});
    lab.apply(
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "hosted"}, "spec": spec}),
    );
    let dry_run = [&restore[..], &["--dry-run"]].concat();
    let code = |wanted| {
        eventually("the master to show it", || {
            (run(&lab, &dry_run).code == wanted).then_some(())
        })
    };
    code(3);
    changes_nothing(
        &lab,
        &dry_run,
        3,
        &["[container-foreign]", "default/hosted"],
    );
    lab.kubectl(&["delete", "pod/hosted"]);
    code(0);

    write(&lab, "later");
    by_hand(
        &lab,
        "cu-master1",
        "sudo mkdir /var/lib/etcd/member-removed-archive-1",
    );
    changes_nothing(
        &lab,
        &dry_run,
        0,
        &["Every change of the last", "member-removed-archive-1"],
    );
    let before = revision(&lab);
    let (ran, kills) = killed_around_actions(&lab, &restore);
    shows(&ran, 0, &["3 healthy voters, whose hashes agree"]);
    assert!(kills >= 16, "{kills}");
    assert_eq!(scripts(&lab), "cu-master1 cluster-restore.sh\n");
    assert_eq!(
        (exists(&lab, "earlier"), exists(&lab, "later")),
        (true, false)
    );
    assert!(revision(&lab) > before);
    assert_whole(&lab, 3);
    by_hand(
        &lab,
        "cu-master1",
        "sudo grep -q configmaps/default/later -r /var/lib/replace-node/restore-*/member",
    );
}

#[test]
fn on_4_10_with_every_member_down_todays_logins_are_read_from_a_disk() {
    let lab = Lab::up(&["--ssh", "--openshift=4.10", "--workers=0", "--encrypt"]);
    let backup = run(&lab, &["backup", "-o", "json"]).json()["folder"].take();
    write(&lab, "later");
    let before = revision(&lab);
    // The first master's disk does not have the new password, and nothing on 4.10 shows that.
    lab.fault("etcd-crash", "cu-master1");
    lab.run(&["rotate-bmc-password", "cu-master2", "--yes"])
        .says(0, &[]);
    for master in ["cu-master2", "cu-master3"] {
        lab.fault("etcd-crash", master);
    }
    let ran = run(
        &lab,
        &[
            "restore",
            backup.as_str().unwrap(),
            "--master=cu-master1",
            "--yes",
        ],
    );
    shows(
        &ran,
        0,
        &[
            "of today's objects are kept",
            "3 healthy voters, whose hashes agree",
        ],
    );
    assert!(!exists(&lab, "later") && revision(&lab) > before);
    assert_login_works(&lab, "cu-master2");
    assert_whole(&lab, 3);
}
