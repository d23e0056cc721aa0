//! Whatever happens to the process or to its replies, the cluster is one `resume` from finished.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::{Before, Lab, Running, Tap, TappedWrite, eventually};

/// What tells one write from another, whichever process makes it. `None` for a write that only
/// moves the lease, of which there is no end.
fn identity(write: &TappedWrite) -> Option<String> {
    let what = match write.journal() {
        Some(journal) if write.method == "PUT" => {
            let entries = journal["entries"]
                .as_array()?
                .iter()
                .filter(|entry| entry["kind"] != "run");
            let holds = journal["holds"].as_array()?.len();
            format!(
                "{} {holds} {} {}",
                entries.count(),
                journal["backup"].is_null(),
                journal["state"]
            )
        }
        Some(_) => write.body["metadata"]["labels"]["replace-node.dev/record"].to_string(),
        None if write.path.ends_with("/events") => {
            write.body["message"].as_str()?.split(':').take(2).collect()
        }
        None if write.method == "PATCH" => format!(
            "{} {}",
            write.body["spec"], write.body["metadata"]["annotations"]
        ),
        None => write.body["metadata"]["labels"]["replace-node.dev/record"].to_string(),
    };
    // Names hold the run's ID, and a run that dies before its journal is begun again.
    let path = write.path.split("replace-node-cu-").next()?;
    Some(format!(
        "{} {} {} {path} {what}",
        write.when, write.target, write.method
    ))
}

fn through_tap(lab: &Lab, args: &[&str]) -> Running {
    lab.spawn(
        &[
            args,
            &[
                "--yes",
                "--lease-duration",
                "2s",
                "--kubeconfig",
                &lab.path("tap.kubeconfig"),
            ],
        ]
        .concat(),
    )
}

fn count(seen: &HashSet<String>, part: &str) -> usize {
    seen.iter().filter(|write| write.contains(part)).count()
}

/// Kills the process just before and just after each of its writes, resuming every time from
/// an empty home folder.
fn killed_around_every_write(lab: &Lab, command: &[&str]) -> HashSet<String> {
    let mut tap = Tap::attach(lab);
    let (mut seen, mut opened) = (HashSet::new(), false);
    let mut run = Some(through_tap(lab, command));
    let deadline = Instant::now() + Duration::from_secs(1500);
    loop {
        assert!(
            Instant::now() < deadline,
            "no end in sight after {} kills",
            seen.len()
        );
        if let Some(write) = tap.next() {
            opened |= write.after() && write.journal().is_some();
            if identity(&write).is_some_and(|identity| seen.insert(identity)) {
                drop(run.take());
                tap.answer("drop");
                run = Some(through_tap(lab, if opened { &["resume"] } else { command }));
            } else {
                tap.answer("go");
            }
        } else if let Some(ended) = run.take_if(|run| run.ended()) {
            let ran = ended.wait();
            // The dead process's last renewal may land after its successor's first look.
            if ran.code == 3 && ran.stderr.contains("is driving this run") {
                run = Some(through_tap(lab, &["resume"]));
                continue;
            }
            ran.says(0, &[]);
            return seen;
        }
    }
}

fn with_every_reply_dropped(lab: &Lab, before: &Before) {
    let mut tap = Tap::attach(lab);
    let mut run = through_tap(lab, &["cu-master2"]);
    let (mut seen, mut removed) = (HashSet::new(), HashSet::new());
    while !run.ended() {
        let Some(write) = tap.next() else { continue };
        if write.target == "etcd" {
            removed.insert(write.body["id"].clone());
        }
        let first = write.after() && identity(&write).is_some_and(|identity| seen.insert(identity));
        tap.answer(if first { "drop" } else { "go" });
    }
    run.wait().says(0, &[]);
    assert_eq!((count(&seen, " etcd "), count(&seen, " bmc ")), (1, 1));
    assert!(seen.len() > 50, "{seen:#?}");
    assert_eq!(
        removed,
        HashSet::from([Value::from(format!(
            "{:x}",
            before.member.as_u64().unwrap()
        ))])
    );
}

fn make_leader(lab: &Lab, node: &str) {
    let id = lab.member_id(node);
    eventually("a new leader", || {
        lab.tool("etcdctl")
            .args(["move-leader", &id])
            .output()
            .unwrap();
        (lab.server(node)["etcdLeader"] == true).then_some(())
    });
}

#[test]
fn a_kill_around_every_write_is_survived_when_the_leader_has_frozen() {
    let lab = Lab::up(&["--scenario", "assisted", "--workers", "0"]);
    lab.control(&["set", "approver", "off"]);
    make_leader(&lab, "cu-master2");
    let before = lab.before("cu-master2");
    lab.fault("freeze", "cu-master2");

    // The logins come from a file, so a resume has only the staged Secret to go on.
    let seen =
        killed_around_every_write(&lab, &["cu-master2", "--inventory", &lab.path("hosts.csv")]);
    lab.assert_master_replaced(&before, "cu-master2");
    for (write, times) in [
        (" etcd ", 2),
        (" bmc ", 2),
        ("/approval", 4),
        ("DELETE /api/v1/nodes/", 2),
    ] {
        assert!(count(&seen, write) >= times, "{write} in {seen:#?}");
    }
    assert!(seen.len() > 100, "{seen:#?}");
}

#[test]
fn lost_replies_are_survived_when_the_leader_has_died() {
    let lab = Lab::up(&["--workers", "0"]);
    make_leader(&lab, "cu-master2");
    let before = lab.before("cu-master2");
    lab.fault("kill", "cu-master2");
    with_every_reply_dropped(&lab, &before);
    lab.assert_master_replaced(&before, "cu-master2");
}

#[test]
fn errors_after_a_lost_removal_never_mean_absent() {
    let lab = Lab::up(&["--workers", "0"]);
    let before = lab.before("cu-master2");
    lab.fault("freeze", "cu-master2");
    let mut tap = Tap::attach(&lab);
    let mut run = through_tap(&lab, &["cu-master2"]);
    loop {
        assert!(!run.ended());
        match tap.next() {
            Some(write) if write.after() && write.target == "etcd" => break,
            Some(_) => tap.answer("go"),
            None => {}
        }
    }
    lab.control(&["set", "api", "500"]);
    tap.answer("drop");
    drop(tap);
    run.wait_for("not answering: 500");
    std::thread::sleep(Duration::from_secs(5));
    lab.control(&["set", "api", "401"]);
    run.wait_for("does not accept the login");
    std::thread::sleep(Duration::from_secs(5));
    assert!(!run.ended() && !run.progress().contains("[ 7/12]"));
    assert!(!lab.get(&["node", "cu-master2"]).is_null());

    lab.control(&["set", "api", "ok"]);
    run.wait().says(0, &[]);
    lab.assert_master_replaced(&before, "cu-master2");
}

#[test]
fn of_two_runs_started_together_exactly_one_acts() {
    let lab = Lab::up(&["--workers", "0"]);
    let before = lab.before("cu-master2");
    lab.fault("kill", "cu-master2");
    // Both are past their preflight before either can write.
    let mut tap = Tap::attach(&lab);
    let command = [
        "cu-master2",
        "--yes",
        "--lease-duration",
        "6s",
        "--kubeconfig",
        &lab.path("tap.kubeconfig"),
    ];
    let mut runs = vec![lab.spawn(&command), lab.spawn(&command)];
    runs.iter_mut().for_each(|run| run.wait_for("Steps"));
    eventually("the first write", || tap.next());
    tap.answer("go");
    drop(tap);

    let loser = eventually("one to give way", || {
        runs.iter_mut().position(|run| run.ended())
    });
    let lost = runs.remove(loser).wait();
    lost.says(3, &["[run-in-progress]", "operator on"]);
    assert!(!lost.stderr.contains("[ 1/12]"));
    lab.run(&["resume", "--yes"])
        .says(3, &["is driving this run", "(pid "]);

    runs.remove(0).wait().says(0, &[]);
    lab.assert_master_replaced(&before, "cu-master2");
    assert_eq!(
        lab.run(&["runs", "-o", "json"]).json()["runs"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}
