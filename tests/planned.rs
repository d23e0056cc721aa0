//! Work on a master that is up: a planned replacement, and the repair of its etcd member.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::json;
use tokio::runtime::Runtime;
use tokio::time::{sleep, timeout};

use crate::interruptions::make_leader;
use crate::support::{Lab, OVERRIDE};

/// What a client of etcd saw.
#[derive(Default)]
struct Witness {
    acknowledged: Vec<String>,
    voter_counts: Vec<usize>,
}

/// Writes numbered keys and counts the voters, until `done`.
async fn witness(lab: &Lab, done: &AtomicBool) -> Witness {
    let (mut seen, patience) = (Witness::default(), Duration::from_secs(2));
    let mut clients = Vec::new();
    for master in ["cu-master1", "cu-master2", "cu-master3"] {
        clients.push(lab.etcd_client(master).await);
    }
    for n in (0..).take_while(|_| !done.load(Ordering::Relaxed)) {
        let key = format!("/witness/{n}");
        let put = clients[n % 3].put(key.clone(), "x", None);
        if let Ok(Ok(_)) = timeout(patience, put).await {
            seen.acknowledged.push(key);
        }
        if let Ok(Ok(list)) = timeout(patience, clients[0].member_list()).await {
            let voters = list.members().iter().filter(|member| !member.is_learner());
            seen.voter_counts.push(voters.count());
        }
        sleep(Duration::from_millis(150)).await;
    }
    seen
}

/// Ends the witness even when the run's assertions panic.
struct Finally<'a>(&'a AtomicBool);

impl Drop for Finally<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn set_upgrading(lab: &Lab, upgrading: bool) {
    let status = if upgrading { "True" } else { "False" };
    let mut version = lab.get(&["clusterversion", "version"]);
    let conditions = version["status"]["conditions"].as_array_mut().unwrap();
    conditions
        .iter_mut()
        .find(|c| c["type"] == "Progressing")
        .unwrap()["status"] = json!(status);
    let patch = json!({"status": {"conditions": conditions}});
    lab.patch(
        &["clusterversion", "version", "--subresource=status"],
        &patch,
    );
}

/// How many writes so far have named the quorum override.
pub fn override_writes(lab: &Lab) -> usize {
    let audit = lab.read("audit.log");
    audit
        .lines()
        .filter(|line| line.contains(r#""resource":"etcds""#) && line.contains(OVERRIDE))
        .count()
}

fn with_a_spare_the_new_master_votes_before_the_old_one_goes(lab: &Lab) {
    let inventory = lab.path("hosts.csv");
    let command = [
        "cu-master2",
        "--yes",
        "--with=spare-1",
        "--inventory",
        &inventory,
    ];
    set_upgrading(lab, true);
    lab.changes_nothing(&command, 3, &["[upgrade-in-progress]"]);
    set_upgrading(lab, false);

    let before = lab.before("cu-master2");
    let done = AtomicBool::new(false);
    let seen = std::thread::scope(|scope| {
        let client = scope.spawn(|| Runtime::new().unwrap().block_on(witness(lab, &done)));
        let finally = Finally(&done);
        lab.run(&command).says(0, &[]);
        drop(finally);
        client.join().unwrap()
    });
    lab.assert_master_replaced(&before, "spare-1");
    assert_eq!(lab.server("cu-master2")["power"], "Off");
    assert_eq!(override_writes(lab), 0);

    let counts = &seen.voter_counts;
    assert_eq!(
        (counts.iter().min(), counts.iter().max()),
        (Some(&3), Some(&4))
    );
    let keys = lab
        .etcdctl("spare-1")
        .args(["get", "/witness/", "--prefix", "--keys-only"])
        .output();
    let keys = String::from_utf8(keys.unwrap().stdout).unwrap();
    let lost: Vec<_> = seen
        .acknowledged
        .iter()
        .filter(|key| !keys.lines().any(|held| held == *key))
        .collect();
    assert!(
        seen.acknowledged.len() > 10 && lost.is_empty(),
        "of {}, lost {lost:?}",
        seen.acknowledged.len()
    );
}

fn a_crashing_member_is_repaired(lab: &Lab) {
    let calls = lab.power_calls();
    lab.changes_nothing(
        &["repair-etcd", "cu-master3", "--yes"],
        3,
        &["[target-healthy]"],
    );
    let (node, member) = (
        lab.get(&["node", "cu-master3"]),
        lab.member_id("cu-master3"),
    );
    lab.fault("etcd-crash", "cu-master3");
    lab.changes_nothing(&["cu-master3", "--dry-run"], 0, &["repair-etcd cu-master3"]);
    lab.changes_nothing(&["cu-master1", "--yes"], 3, &["[etcd-second-fault]"]);

    lab.run(&["repair-etcd", "cu-master3", "--yes"])
        .says(0, &[]);
    assert_ne!(lab.member_id("cu-master3"), member);
    let health = lab
        .etcdctl("cu-master3")
        .args(["endpoint", "health", "--command-timeout=20s"])
        .output();
    assert!(health.unwrap().status.success());
    let after = lab.get(&["node", "cu-master3"]);
    for same in ["/metadata/uid", "/status/nodeInfo/bootID"] {
        assert_eq!(after.pointer(same), node.pointer(same));
    }
    assert_eq!(lab.power_calls(), calls);
    assert!(
        lab.get(&["etcd", "cluster"])["spec"]["unsupportedConfigOverrides"]
            .get(OVERRIDE)
            .is_none()
    );
    lab.assert_tidy();
}

fn a_healthy_leader_is_reinstalled(lab: &Lab, leader: &str) {
    make_leader(lab, leader);
    let (before, earlier) = (lab.before(leader), override_writes(lab));
    lab.run(&[leader, "--yes"]).says(
        0,
        &[
            "cordoned and drained",
            &format!("move leadership from {leader}"),
        ],
    );
    lab.assert_master_replaced(&before, leader);
    assert_eq!(override_writes(lab), earlier);
}

#[test]
fn live_masters_are_swapped_for_a_spare_repaired_and_reinstalled() {
    let lab = &Lab::up(&["--workers=0"]);
    scenario!(with_a_spare_the_new_master_votes_before_the_old_one_goes(
        lab
    ));
    scenario!(a_crashing_member_is_repaired(lab));
    make_leader(lab, "spare-1");
    scenario!(a_healthy_leader_is_reinstalled(lab, "cu-master1"));
}
