//! Each way of `recover`, and when it takes none.

use serde_json::json;

use super::{
    assert_whole, await_copies, by_hand, changes_nothing, command, exists, killed_around_actions,
    run, scripts, shows, write,
};
use crate::support::{Lab, MACHINE_API, Running};

const RECOVER: [&str; 3] = ["recover", "--master=cu-master1", "--yes"];
const DISABLE: &str = "sudo -E /usr/local/bin/disable-etcd.sh";

fn nothing_is_forced_while_a_restart_will_do(lab: &Lab) {
    changes_nothing(lab, &RECOVER, 3, &["[quorum-not-lost]", "has quorum"]);
    let members = lab.members();
    lab.fault("kill", "cu-master3");
    by_hand(lab, "cu-master2", DISABLE);

    // The operator's own network: to every master, and then to one that the survivor still hears.
    for master in ["cu-master1", "cu-master2"] {
        lab.control(&["set", "link", master, "off"]);
    }
    changes_nothing(lab, &RECOVER, 3, &["[master-unreachable]"]);
    lab.control(&["set", "link", "cu-master1", "on"]);
    changes_nothing(
        lab,
        &[&RECOVER[..], &["--no-restart", "--assume-off=cu-master2"]].concat(),
        3,
        &["but it answers cu-master1"],
    );
    lab.control(&["set", "link", "cu-master2", "on"]);

    let known = lab.read("known_hosts");
    lab.file("known_hosts", "");
    changes_nothing(lab, &RECOVER, 3, &["Host key verification failed"]);
    let (own, other) = known.split_once('\n').unwrap();
    let key = |line: &str| line.split_whitespace().nth(2).unwrap().to_owned();
    lab.file(
        "known_hosts",
        &known
            .replace(&key(own), "OWN")
            .replace(&key(other), &key(own))
            .replace("OWN", &key(other)),
    );
    changes_nothing(lab, &RECOVER, 3, &["ssh-keygen", "-R"]);
    lab.file("known_hosts", &known);

    shows(
        &run(lab, &RECOVER),
        0,
        &[
            "start etcd on cu-master2",
            "Down      cu-master3",
            "nothing was forced",
        ],
    );
    lab.fault("kill", "cu-master2");
    shows(
        &run(lab, &RECOVER),
        0,
        &["power on cu-master2", "nothing was forced"],
    );
    if lab.server("cu-master3")["os"] == "Down" {
        lab.fault("revive", "cu-master3");
    }
    assert_eq!((lab.members(), scripts(lab)), (members, String::new()));
    assert_whole(lab, 3);
}

#[test]
fn two_dead_masters_are_recovered_by_one_command_despite_kills_around_writes() {
    let lab = Lab::up(&["--ssh", "--workers=0", "--operators-on=cu-master3"]);
    scenario!(nothing_is_forced_while_a_restart_will_do(&lab));

    let check = json!({"selector": {"matchLabels": {}}, "unhealthyConditions": [{"type": "Ready", "status": "Unknown", "timeout": "1h"}]});
    lab.apply(&json!({"apiVersion": "machine.openshift.io/v1beta1", "kind": "MachineHealthCheck", "metadata": {"name": "all", "namespace": "openshift-machine-api"}, "spec": check}));
    let before = ["cu-master2", "cu-master3"].map(|master| lab.before(master));
    write(&lab, "last-write");
    await_copies(&lab, &["cu-master1"]);
    for master in ["cu-master2", "cu-master3"] {
        lab.fault("kill", master);
    }
    lab.fault("bmc-down", "cu-master3");
    changes_nothing(
        &lab,
        &RECOVER,
        3,
        &["[voter-unfenced]", "--assume-off cu-master3"],
    );
    lab.fault("bmc-up", "cu-master3");

    // With no inventory, the BMCs and their logins come from the survivor's own data.
    let (ran, kills) =
        killed_around_actions(&lab, &["recover", "--master=cu-master1", "--no-restart"]);
    shows(&ran, 0, &["3 healthy voters, whose hashes agree"]);
    assert!(kills >= 12, "{kills}");
    assert_eq!(scripts(&lab), "cu-master1 quorum-restore.sh\n");
    assert!(exists(&lab, "last-write"));
    before
        .iter()
        .for_each(|before| lab.assert_master_replaced(before, &before.node));
    assert_whole(&lab, 3);
    assert!(
        !lab.get(&[MACHINE_API, "machinehealthchecks", "all"])["metadata"]["annotations"]
            .to_string()
            .contains("paused")
    );

    let named = |label: &str| {
        ran.stdout
            .lines()
            .find_map(|line| line.trim().strip_prefix(label)?.split_whitespace().next())
            .unwrap()
    };
    shows(
        &lab.run(&["backup", "verify", named("Saved")]),
        0,
        &["ok: "],
    );
    let record = std::fs::read_to_string(named("Record")).unwrap();
    assert!(
        record.contains("the BMC of cu-master2 reports Off")
            && record.contains("resumed by")
            && !record.contains("lab-secret-"),
        "{record}"
    );
    let left = lab
        .tool("grep")
        .args(["-rl", "--exclude=*.db", "lab-secret-", &lab.path("state")])
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&left.stdout), "");
}

#[test]
fn of_a_stale_and_a_fresh_survivor_the_fresh_one_is_forced() {
    let lab = Lab::up(&["--ssh", "--masters=5", "--workers=0"]);
    lab.fault("etcd-crash", "cu-master1");
    write(&lab, "late-write");
    await_copies(&lab, &["cu-master2"]);
    // Their disks are gone, so a restart does not bring them back.
    for master in ["cu-master4", "cu-master5"] {
        lab.fault("new-disk", master);
    }
    lab.fault("kill", "cu-master3");
    lab.fault("bmc-down", "cu-master3");

    let recover = [
        "recover",
        "--inventory",
        &lab.path("hosts.csv"),
        "--assume-off=cu-master3",
        "--boot-timeout=2s",
        "--yes",
    ];

    let mut running = Running::start(&mut command(&lab, &recover));
    running.wait_for("Take the dead masters out");
    let progress = running.progress();
    drop(running);
    for words in [
        "Force cu-master2, whose data is newest",
        "power on cu-master4",
        "member_cu-master1.tar.gz",
        "stop etcd on cu-master1",
    ] {
        assert!(progress.contains(words), "no {words:?} in {progress}");
    }
    assert_eq!(scripts(&lab), "cu-master2 quorum-restore.sh\n");
    assert!(exists(&lab, "late-write"));
    shows(
        &run(&lab, &["recover", "--abandon", "--yes"]),
        0,
        &["Abandoned"],
    );

    // By hand, nothing stops a second run.
    by_hand(
        &lab,
        "cu-master2",
        "sudo -E /usr/local/bin/quorum-restore.sh",
    );
    assert!(lab.take_harm(1).contains("a second time"));
}

#[test]
fn on_4_14_one_command_recovers_two_dead_masters_and_one_restores_a_backup_from_before() {
    let lab = Lab::up(&["--ssh", "--openshift=4.14", "--workers=0"]);
    let backup = run(&lab, &["backup", "-o", "json"]).json()["folder"].take();
    let before = ["cu-master2", "cu-master3"].map(|master| lab.before(master));
    write(&lab, "last-write");
    await_copies(&lab, &["cu-master1"]);
    for master in ["cu-master2", "cu-master3"] {
        lab.fault("kill", master);
    }
    let whole = ["3 healthy voters, whose hashes agree"];
    shows(
        &run(&lab, &[&RECOVER[..], &["--no-restart"]].concat()),
        0,
        &whole,
    );
    assert_eq!(scripts(&lab), "cu-master1 cluster-restore.sh\n");
    assert!(exists(&lab, "last-write"));
    for before in &before {
        lab.assert_master_replaced(before, &before.node);
    }
    by_hand(
        &lab,
        "cu-master1",
        "sudo ls /var/lib/replace-node/recover-*/ovn/ovnsb_db.db",
    );
    assert_whole(&lab, 3);

    // The backup has the Nodes of the two systems that have been overwritten since.
    let restore = [
        "restore",
        backup.as_str().unwrap(),
        "--master=cu-master2",
        "--yes",
    ];
    changes_nothing(
        &lab,
        &[&restore[..], &["--survivor=cu-master2"]].concat(),
        3,
        &["installed since the backup"],
    );
    shows(&run(&lab, &restore), 0, &whole);
    assert!(!exists(&lab, "last-write"));
    assert_whole(&lab, 3);
}
