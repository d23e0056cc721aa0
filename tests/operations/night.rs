//! A dead master on a spare, from the change board's page to the list of what is left to do.

use serde_json::{Value, json};

use super::run_with;
use crate::support::webhook::{VARIABLE, Webhook};
use crate::support::{Lab, Running, eventually};

const REASON: &str = "<b>disk</b> & fan";

fn page(lab: &Lab, name: &str) -> String {
    let page = lab.read(name);
    assert!(
        !page.contains("lab-secret-")
            && !page.contains("<b>")
            && page.contains("&lt;b&gt;disk&lt;/b&gt; &amp; fan"),
        "{page}"
    );
    page
}

fn bad_input_writes_nothing(lab: &Lab) {
    let key = "AGE-SECRET-KEY-1lab-secret-";
    for (args, words) in [
        (
            &["staus"][..],
            "there is no command staus. Did you mean `replace-node status`?",
        ),
        (&["staus", "--watch"], "Did you mean `replace-node status`?"),
        (
            &["cu-master2", "-y", "--stop-starting-at=5pm"],
            "such as 05:00",
        ),
        (
            &["cu-master2", "-y", "--reboot-first=2h"],
            "the limit is 1h",
        ),
        (
            &["cu-master2", "-y", "--encrypt-to", key],
            "that is a private key",
        ),
        (
            &["cu-master2", "-y", "--backup-to=s3://user:lab-secret-@b/x"],
            "with no login in it",
        ),
        (
            &["cu-master2", "-y", "--backup-to=s3://backups"],
            "set AWS_ACCESS_KEY_ID",
        ),
        (
            &["cu-master2", "--dry-run", "--report=/no/such/plan.html"],
            "there is no folder",
        ),
        (&["runs", "-o", "prometheus"], "only `status` and `check`"),
        (&["status", "--ignore=bmc-mising"], "bmc-missing"),
        (&["dismiss", "cu-master2"], "no such work is left"),
    ] {
        lab.changes_nothing(args, 2, &[words]);
    }
    lab.changes_nothing(
        &["cu-master2", "-y", "--stop-starting-at=2020-01-01T05:00Z"],
        3,
        &["[window-closed]"],
    );
    run_with(
        lab,
        &[(VARIABLE, "hooks/lab-secret-")],
        &["cu-master2", "-y"],
    )
    .says(2, &["is not an https://"]);
}

fn a_node_that_comes_back_is_not_replaced_and_a_silent_webhook_holds_nothing_up(lab: &Lab) {
    let (uid, silent) = (
        || lab.get(&["node", "cu-master2"])["metadata"]["uid"].clone(),
        Webhook::start(false),
    );
    lab.changes_nothing(
        &["status", "--fail-on=unhealthy"],
        1,
        &["member-unhealthy, node-not-ready"],
    );
    let (before, member) = (uid(), lab.member_id("cu-master2"));
    lab.changes_nothing(
        &["cu-master2", "--dry-run"],
        0,
        &[
            "not Ready for ",
            "add --reboot-first",
            "from typical figures",
        ],
    );
    let ran = run_with(
        lab,
        &[(VARIABLE, &silent.url)],
        &["cu-master2", "--reboot-first", "--yes"],
    );
    ran.shows(
        0,
        &[
            "came back after a reboot, and was not replaced",
            "a notification was not delivered",
        ],
    );
    assert_eq!(
        (uid(), lab.member_id("cu-master2"), &*silent.events()[0]),
        (before, member, "started")
    );
    lab.assert_tidy();
}

fn a_stopped_run_is_taken_over_and_leaves_its_papers(lab: &Lab) {
    let (before, hook) = (lab.before("cu-master2"), Webhook::start(true));
    let (notify, [plan, board, record]) = (
        [(VARIABLE, &*hook.url)],
        ["plan.json", "board.html", "record.html"].map(|name| lab.path(name)),
    );
    lab.fault("new-disk", "cu-master2");
    let replace = [
        "cu-master2",
        "--with=spare-2",
        "--reboot-first=2s",
        "--ticket=CHG-7",
        "--reason",
        REASON,
    ];
    lab.changes_nothing(
        &[
            &replace[..],
            &["--dry-run", "--save-plan", &plan, "--report", &board],
        ]
        .concat(),
        0,
        &["CHG-7"],
    );
    let paper = page(lab, "board.html");
    for words in [
        "point of no return",
        "Remove the etcd member",
        "No API outage is planned",
        "replace-node abort cu-master2",
        "from typical figures",
    ] {
        assert!(paper.contains(words), "{words}: {paper}");
    }

    lab.control(&["set", "promotion", "off"]);
    let mut first = Running::start(
        lab.command(&["apply", &plan, "--yes", "--lease-duration=4s"])
            .envs(notify),
    );
    first.wait_for("Restore labels and verify");
    eventually("the wait in status", || {
        let run = lab.run(&["status", "-o", "json"]).json()["runs"][0].take();
        (run["step"] == "finish" && run["waiting"].is_string() && run["stepDeadline"].is_string())
            .then_some(())
    });
    let watch = lab.spawn(&["status", "--watch"]);
    eventually("the watch", || {
        watch
            .result()
            .contains("in this step, whose usual limit is")
            .then_some(())
    });
    watch.signal("INT");
    watch.wait().shows(0, &["  now: ", "is driving it now"]);
    first.signal("TERM");
    let stopped = first.wait();
    assert!(
        stopped.code == 1 && !stopped.stderr.contains("abort"),
        "{stopped:#?}"
    );
    lab.changes_nothing(&["status", "--fail-on=unhealthy"], 1, &["run-stopped"]);
    lab.changes_nothing(&["abort"], 3, &["cannot undo it", "Cluster   test-cluster"]);

    lab.control(&["set", "promotion", "on"]);
    let done = run_with(lab, &notify, &["resume", "--yes", "-o", "json"]).json();
    lab.assert_master_replaced(&before, "spare-2");
    let kinds = |result: &Value| {
        Value::from_iter(
            result["leftToDo"]
                .as_array()
                .unwrap()
                .iter()
                .map(|item| item["kind"].clone()),
        )
    };
    assert_eq!(
        (kinds(&done), &done["reason"]),
        (
            json!(["dns", "inventory", "old-disks", "ssh-key"]),
            &json!(REASON)
        )
    );
    assert_eq!(hook.events(), ["started", "stopped", "resumed", "ended"]);
    assert!(
        hook.received().iter().all(|body| body["ticket"] == "CHG-7"
            && body["text"].as_str().unwrap().contains("cu-master2"))
    );

    lab.changes_nothing(&["audit", "--report", &record], 0, &["record.html"]);
    let paper = page(lab, "record.html");
    for words in [
        "<svg",
        "Healthy etcd voters",
        "fewer than 3 healthy voters",
        "CHG-7",
        "Left to do",
        "did not come back",
    ] {
        assert!(paper.contains(words), "{words}: {paper}");
    }
    lab.changes_nothing(&["audit", "--report", &record], 2, &["is not overwritten"]);

    lab.changes_nothing(
        &["status", "--fail-on=warning"],
        1,
        &["cu-master2 old-disks: ", "left-to-do"],
    );
    lab.run(&["dismiss", "cu-master2", "dns", "inventory"])
        .shows(0, &["Dismissed: Remove the old cu-master2"]);
    assert_eq!(
        kinds(&lab.run(&["status", "-o", "json"]).json()),
        json!(["old-disks", "ssh-key"])
    );
    lab.changes_nothing(
        &["dismiss", "cu-master2", "ssh-key"],
        2,
        &["`replace-node dismiss spare-2 ssh-key`"],
    );
    for node in ["cu-master2", "spare-2"] {
        lab.run(&["dismiss", node]).says(0, &[]);
    }
    lab.changes_nothing(&["status", "--fail-on=warning"], 0, &[]);
}

#[test]
fn a_dead_master_is_rebooted_and_later_replaced_with_every_paper() {
    let lab = Lab::up(&["--scenario=ipi", "--workers=0", "--available=1"]);
    lab.fault("kill", "cu-master2");
    scenario!(bad_input_writes_nothing(&lab));
    a_node_that_comes_back_is_not_replaced_and_a_silent_webhook_holds_nothing_up(&lab);
    a_stopped_run_is_taken_over_and_leaves_its_papers(&lab);
}

#[test]
fn no_node_is_begun_after_the_window_and_short_names_work() {
    let lab = Lab::up(&["--scenario=ipi", "--domain=ran.example.test"]);
    for args in [
        &["check", "cu-worker1"][..],
        &["maintain", "cu-worker1", "--dry-run"],
        &["remove", "cu-worker1", "cu-worker2", "--dry-run"],
    ] {
        lab.changes_nothing(args, 0, &["cu-worker1.ran.example.test"]);
    }
    let recycle = [
        "recycle",
        "-l",
        "node-role.kubernetes.io/worker",
        "--dhcp",
        "--yes",
    ];
    let uids = || {
        Vec::from_iter(
            lab.list(&["nodes", "-l", recycle[2]])
                .iter()
                .map(|node| node["metadata"]["uid"].clone()),
        )
    };
    let before = uids();

    // The first node's hook waits until the window has been closed, by a second command.
    let gate = lab.path("gate");
    let script = format!(
        "#!/bin/sh\n[ -z \"$REPLACE_NODE_NODE\" ] || until [ -e {gate} ]; do echo waiting >{gate}.seen; sleep 0.1; done\n"
    );
    let hook = format!(
        "--after-hook={}",
        crate::pools::program(&lab, "hook", &script)
    );
    let mut first = lab.spawn(
        &[
            &recycle[..],
            &[&hook, "--stop-starting-at=2999-01-01T00:00Z"],
        ]
        .concat(),
    );
    first.wait_for("That erases its root disk");
    eventually("the first node", || {
        std::fs::exists(format!("{gate}.seen"))
            .unwrap()
            .then_some(())
    });
    first.signal("TERM");
    first.wait().says(1, &[]);
    lab.file("gate", "");
    lab.run(&[
        "resume",
        "--yes",
        &hook,
        "--stop-starting-at=2020-01-01T00:00Z",
    ])
    .says(1, &["[window-closed]", "--stop-starting-at TIME"]);
    let kept = |uids: Vec<Value>| uids.iter().filter(|uid| before.contains(uid)).count();
    assert_eq!(kept(uids()), 1);
    lab.run(&["resume", "--yes", &hook])
        .says(1, &["[window-closed]"]);
    lab.run(&[
        "resume",
        "--yes",
        &hook,
        "--stop-starting-at=2999-01-01T00:00Z",
    ])
    .says(0, &[]);
    assert_eq!(kept(uids()), 0);
    lab.changes_nothing(
        &[&recycle[..], &["--again", "--dry-run"]].concat(),
        0,
        &["from 1 earlier run on this cluster"],
    );
}
