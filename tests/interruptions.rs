//! Whatever happens to the process or to its replies, the cluster is one `resume` from finished.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::Value;

use crate::support::kills::{identity, killed_around_writes, through_tap};
use crate::support::{Before, Lab, Running, Tap, eventually};

fn count(seen: &HashSet<String>, part: &str) -> usize {
    seen.iter().filter(|write| write.contains(part)).count()
}

/// Drops the reply that `tap` holds, and has the API fail for a while. Gives a new tap.
fn errors_after_a_lost_removal_never_mean_absent(
    lab: &Lab,
    run: &mut Running,
    mut tap: Tap,
) -> Tap {
    lab.control(&["set", "api", "500"]);
    tap.answer("drop");
    drop(tap);
    run.wait_for("not answering: 500");
    std::thread::sleep(Duration::from_secs(5));
    lab.control(&["set", "api", "401"]);
    run.wait_for("does not accept the login");
    std::thread::sleep(Duration::from_secs(5));
    assert!(!run.ended() && !run.progress().contains("[ 7/13]"));
    assert!(!lab.get(&["node", "cu-master2"]).is_null());

    let tap = Tap::attach(lab);
    lab.control(&["set", "api", "ok"]);
    tap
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
        if first && write.target == "etcd" {
            tap = errors_after_a_lost_removal_never_mean_absent(lab, &mut run, tap);
        } else {
            tap.answer(if first { "drop" } else { "go" });
        }
    }
    run.wait().says(0, &[]);
    assert_eq!(
        (count(&seen, "after etcd "), count(&seen, "after bmc ")),
        (1, 1)
    );
    assert!(seen.len() > 50, "{seen:#?}");
    assert_eq!(
        removed,
        HashSet::from([Value::from(format!(
            "{:x}",
            before.member.as_u64().unwrap()
        ))])
    );
}

pub fn make_leader(lab: &Lab, node: &str) {
    let id = lab.member_id(node);
    eventually("a new leader", || {
        // Only the leader takes this request, and it may be on a spare.
        let members = lab.members();
        let mut names = members.iter().filter_map(|member| member["name"].as_str());
        let leader = names.find(|name| lab.server(name)["etcdLeader"] == true)?;
        lab.etcdctl(leader)
            .args(["move-leader", &id])
            .output()
            .unwrap();
        (lab.server(node)["etcdLeader"] == true).then_some(())
    });
}

#[test]
fn kills_around_writes_are_survived_when_the_leader_has_frozen() {
    let lab = Lab::up(&["--scenario", "assisted", "--workers", "0"]);
    lab.control(&["set", "approver", "off"]);
    make_leader(&lab, "cu-master2");
    let before = lab.before("cu-master2");
    lab.fault("freeze", "cu-master2");

    // The logins come from a file, so a resume has only the staged Secret to go on.
    let command = ["cu-master2", "--inventory", &lab.path("hosts.csv")];
    let irreversible = |write: &str| {
        [" etcd ", " bmc ", "DELETE /api/v1/nodes/"]
            .iter()
            .any(|part| write.contains(part))
    };
    let seen = killed_around_writes(&lab, (&command, &["resume"]), irreversible);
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
fn lost_replies_and_api_errors_are_survived_when_the_leader_has_died() {
    let lab = Lab::up(&["--workers", "0"]);
    make_leader(&lab, "cu-master2");
    let before = lab.before("cu-master2");
    lab.fault("kill", "cu-master2");
    scenario!(with_every_reply_dropped(&lab, &before));
    lab.assert_master_replaced(&before, "cu-master2");
}

/// Replaces cu-master2, which must be dead.
pub fn of_two_runs_started_together_exactly_one_acts(lab: &Lab) {
    // Both are past their preflight before either can write.
    let mut tap = Tap::attach(lab);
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
    assert!(!lost.stderr.contains("[ 1/"));
    lab.run(&["resume", "--yes"])
        .says(3, &["is driving this run", "(pid "]);

    runs.remove(0).wait().says(0, &["[ 1/"]);
    assert_eq!(
        lab.run(&["runs", "-o", "json"]).json()["runs"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn kills_around_writes_are_survived_when_another_server_boots_first() {
    let lab = Lab::up(&["--compact"]);
    let before = lab.before("cu-master2");
    lab.fault("kill", "cu-master2");
    let command = [
        "cu-master2",
        "--with=spare-1",
        "--inventory",
        &lab.path("hosts.csv"),
    ];
    let creates_host = |write: &str| write.contains("POST") && write.contains("/baremetalhosts");
    let seen = killed_around_writes(&lab, (&command, &["resume"]), creates_host);
    lab.assert_master_replaced(&before, "spare-1");
    lab.assert_no_outage();
    assert!(seen.len() > 100, "{seen:#?}");
}
