//! A recovery meets another operation.

use serde_json::Value;

use super::{
    assert_login_works, assert_whole, changes_nothing, command, exists, run, scripts, shows, write,
};
use crate::support::{Lab, MACHINE_API, Running, Tap, TappedWrite, eventually};

const RECOVER: [&str; 3] = ["recover", "--master=cu-master1", "--yes"];
const ROTATE: &str = "rotate-bmc-password";

fn open_runs(lab: &Lab) -> Vec<Value> {
    let status = lab.run(&["status", "-o", "json"]).json();
    status["runs"].as_array().unwrap().clone()
}

/// Kills the command at the first write for which `is_it` holds.
fn stop_at(lab: &Lab, args: &[&str], is_it: impl Fn(&TappedWrite) -> bool) {
    let mut tap = Tap::attach(lab);
    let running = lab.spawn(
        &[
            args,
            &["--yes", "--kubeconfig", &lab.path("tap.kubeconfig")],
        ]
        .concat(),
    );
    eventually("the write", || {
        while let Some(write) = tap.next() {
            if is_it(&write) {
                return Some(());
            }
            tap.answer("go");
        }
        None
    });
    drop(running);
    tap.answer("drop");
}

#[test]
fn a_second_master_dies_in_mid_run_and_one_recover_ends_with_three_voters() {
    let lab = Lab::up(&["--ssh", "--workers=0"]);
    let before = ["cu-master2", "cu-master3"].map(|master| lab.before(master));
    lab.fault("kill", "cu-master2");
    let mut first = Running::start(
        lab.command(&["cu-master2", "--yes"])
            .env("XDG_STATE_HOME", lab.path("state")),
    );
    first.wait_for("] Delete the old");
    lab.fault("kill", "cu-master3");

    let ran = run(&lab, &[&RECOVER[..], &["--no-restart"]].concat());
    shows(
        &ran,
        0,
        &[
            "on cu-master2 is taken over",
            "3 healthy voters, whose hashes agree",
        ],
    );
    assert_ne!(first.wait().code, 0);
    for before in &before {
        lab.assert_master_replaced(before, &before.node);
    }
    assert_whole(&lab, 3);
}

fn a_rotation_stops_once_its_claims_are_gone(lab: &Lab) {
    lab.control(&["set", "bmc-delay", "3s"]);
    let running = lab.spawn(&[ROTATE, "cu-worker1", "--yes"]);
    eventually("its claims", || {
        lab.try_kubectl(&[MACHINE_API, "delete", "configmap/replace-node-ledger"])
    });
    running.wait().says(1, &["[claim-lost]"]);
    lab.control(&["set", "bmc-delay", "0ms"]);
    lab.run(&[ROTATE, "cu-worker1", "--yes"]).says(0, &[]);
}

fn a_rotation_and_a_fence_exclude_each_other(lab: &Lab) {
    stop_at(lab, &[ROTATE, "cu-master2"], |write| write.target == "bmc");
    let refusal = ["[run-in-progress]", "rotate-bmc-password cu-master2"];
    lab.changes_nothing(&["maintain", "cu-master2", "--yes"], 3, &refusal);
    lab.changes_nothing(&["cu-master2", "--yes"], 3, &refusal);
    assert_eq!(open_runs(lab)[0]["job"], ROTATE);
    lab.run(&["abort", "cu-master2", "--yes"]).says(0, &[]);
    shows(&lab.run(&["status"]), 0, &["[rotation-unfinished]"]);
    lab.run(&[ROTATE, "cu-master2", "--yes"]).says(0, &[]);

    shows(
        &lab.run(&["maintain", "cu-master2", "--yes"]),
        0,
        &["certificate on cu-master2 expires at"],
    );
    lab.changes_nothing(
        &[ROTATE, "cu-master2", "--yes"],
        3,
        &["maintain cu-master2 --done"],
    );
}

#[test]
fn a_master_is_in_maintenance_and_another_dies() {
    let lab = Lab::up(&["--ssh", "--workers=1"]);
    scenario!(a_rotation_and_a_fence_exclude_each_other(&lab));
    lab.fault("cert-expired", "cu-master2");
    lab.fault("kill", "cu-master3");
    changes_nothing(
        &lab,
        &RECOVER,
        3,
        &["[node-in-maintenance]", "--end-maintenance cu-master2"],
    );

    lab.reset_by_hand("cu-master2", "On");
    shows(
        &lab.run(&["maintain", "cu-master2", "--done", "--yes"]),
        0,
        &["approve CSR", "its member is healthy"],
    );
    lab.changes_nothing(&["cu-master3", "--dry-run"], 0, &[]);
    // The last run has succeeded, but it is not the job that is meant.
    lab.changes_nothing(&["resume"], 3, &["cu-master3 is not Ready"]);

    lab.fault("cert-expired", "cu-worker1");
    eventually("the worker's request", || {
        let ran = lab.run(&["cu-worker1", "--dry-run"]);
        (ran.code == 3 && (ran.stdout + &ran.stderr).contains("[csr-pending]")).then_some(())
    });

    lab.fault("revive", "cu-master3");
    eventually("a second maintenance", || {
        (lab.run(&["maintain", "cu-master2", "--yes"]).code == 0).then_some(())
    });
    lab.fault("kill", "cu-master3");
    shows(
        &run(
            &lab,
            &[&RECOVER[..], &["--end-maintenance=cu-master2"]].concat(),
        ),
        0,
        &["power on cu-master2", "nothing was forced"],
    );
    assert_eq!(
        (open_runs(&lab), scripts(&lab)),
        (Vec::new(), String::new())
    );
}

#[test]
fn the_backup_of_a_replacement_is_restored_after_a_spare_was_used_and_a_password_rotated() {
    let lab = Lab::up(&["--ssh", "--workers=3", "--encrypt"]);
    let inventory = lab.path("hosts.csv");
    scenario!(a_rotation_stops_once_its_claims_are_gone(&lab));
    stop_at(&lab, &["cu-worker2"], |write| {
        write.path.ends_with("/nodes/cu-worker2")
    });
    lab.fault("kill", "cu-master2");
    let replace = [
        "cu-master2",
        "--with=spare-1",
        "--inventory",
        &inventory,
        "--yes",
        "--backup-dir",
        &lab.path("backups"),
    ];
    lab.run(&replace).says(0, &[]);
    lab.run(&["abort", "cu-worker2", "--yes"]).says(0, &[]);
    lab.run(&[ROTATE, "cu-master1", "spare-1", "--yes"])
        .says(0, &[]);
    lab.changes_nothing(
        &["cu-master1", "--inventory", &inventory, "--dry-run"],
        3,
        &["[bmc-login-refused]", "the inventory"],
    );
    lab.run(&["remove", "cu-worker3", "--yes"]).says(0, &[]);
    lab.run(&["maintain", "cu-worker1", "--yes"]).says(0, &[]);
    lab.fault("cert-renewed", "cu-master3");
    write(&lab, "later");

    let servers = [
        "cu-master1",
        "cu-master3",
        "spare-1",
        "cu-worker2",
        "cu-master2",
        "cu-worker1",
        "cu-worker3",
    ];
    let powers = || servers.map(|name| lab.server(name)["power"] == "On");
    assert_eq!(powers(), [true, true, true, true, false, false, false]);
    let calls = lab.power_calls();

    let backup = Lab::backup_in(&lab.path("backups")).display().to_string();
    let ran = run(&lab, &["restore", &backup, "--master=cu-master1", "--yes"]);
    shows(
        &ran,
        0,
        &[
            "[servers-changed]",
            "[kubelet-certificate]",
            "cu-master3 ask for new certificates",
            "3 healthy voters, whose hashes agree",
        ],
    );
    assert!(!exists(&lab, "later"));
    assert_eq!(
        (powers(), lab.power_calls()),
        ([true, true, true, true, false, false, false], calls)
    );

    for node in ["cu-master1", "spare-1", "cu-worker2"] {
        assert_login_works(&lab, node);
    }
    assert!(
        lab.get(&[MACHINE_API, "baremetalhost", "cu-master2"])
            .is_null()
    );
    assert_eq!(open_runs(&lab).len(), 1);
    assert_ne!(lab.run(&["resume", "cu-worker2", "--yes"]).code, 0);
    lab.run(&["maintain", "cu-worker1", "--done", "--yes"])
        .says(0, &[]);
    assert_whole(&lab, 3);
}

#[test]
fn with_ceph_on_the_masters_a_recovery_asks_first_and_a_colleague_finishes_it() {
    let lab = Lab::up(&["--ssh", "--compact", "--storage=odf"]);
    // Only the rotation's own Secret has the password with which this master can be fenced.
    stop_at(&lab, &[ROTATE, "cu-master2"], |write| {
        write.target == "bmc" && write.after()
    });
    for master in ["cu-master2", "cu-master3"] {
        lab.fault("kill", master);
    }
    lab.fault("bmc-down", "cu-master3");
    let recover = [&RECOVER[..], &["--no-restart", "--assume-off=cu-master3"]].concat();
    changes_nothing(
        &lab,
        &recover,
        3,
        &["[data-loss]", "2 of Ceph's 3 mons", "--no-reinstall"],
    );

    let mut running = Running::start(&mut command(
        &lab,
        &[&recover[..], &["--no-reinstall"]].concat(),
    ));
    running.wait_for("Take the dead masters out");
    running.signal("TERM");
    assert_eq!(running.wait().code, 1);
    lab.fault("bmc-up", "cu-master3");
    lab.reset_by_hand("cu-master3", "ForceOff");

    // These commands have a home folder of their own, and so no local journal.
    let id = open_runs(&lab)[0]["run"].as_str().unwrap().to_owned();
    assert!(id.starts_with("recover-"), "{id}");
    shows(
        &lab.run(&["status"]),
        0,
        &[&format!("replace-node resume {id}")],
    );
    shows(&lab.run(&["runs"]), 0, &[&id]);
    shows(&lab.run(&["audit", &id]), 0, &["force cu-master1"]);
    lab.changes_nothing(
        &["maintain", "cu-master1", "--yes"],
        3,
        &["[run-in-progress]"],
    );
    shows(
        &lab.run(&["resume", &id, "--yes"]),
        1,
        &["cu-master2 is taken out", "cu-master3 is taken out"],
    );
    assert_eq!(open_runs(&lab), Vec::<Value>::new());
    assert_eq!(
        ["cu-master2", "cu-master3"].map(|master| lab.server(master)["power"].take()),
        ["Off", "Off"]
    );
}
