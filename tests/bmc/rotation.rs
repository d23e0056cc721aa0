//! `rotate-bmc-password`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::profile;
use crate::support::{Lab, MACHINE_API, Tap};

const ROTATE: &str = "rotate-bmc-password";

fn on_bmc(lab: &Lab, host: &str) -> String {
    lab.server(host)["bmcPassword"].as_str().unwrap().into()
}

fn in_secret(lab: &Lab, name: &str) -> Option<String> {
    let secret = lab.get(&[MACHINE_API, "secret", name]);
    String::from_utf8(
        STANDARD
            .decode(secret["data"]["password"].as_str()?)
            .unwrap(),
    )
    .ok()
}

/// The host's Secret has the BMC's password, and nothing of the rotation is left.
#[track_caller]
fn assert_settled(lab: &Lab, host: &str) {
    assert_eq!(
        in_secret(lab, &format!("{host}-bmc-secret")),
        Some(on_bmc(lab, host)),
        "{host}"
    );
    assert_eq!(
        in_secret(lab, &format!("{host}-bmc-next-password")),
        None,
        "{host}"
    );
    let annotations =
        lab.get(&[MACHINE_API, "baremetalhost", host])["metadata"]["annotations"].to_string();
    assert!(
        !annotations.contains("detached") && !annotations.contains("rotating"),
        "{annotations}"
    );
}

/// Gives the number of kills.
fn a_kill_around_every_write_leaves_a_working_password(lab: &Lab, host: &str) -> usize {
    let mut kills = 0;
    loop {
        let (mut tap, old, mut seen) = (Tap::attach(lab), on_bmc(lab, host), 0);
        let mut run = lab.spawn(&[
            ROTATE,
            host,
            "--yes",
            "--kubeconfig",
            &lab.path("tap.kubeconfig"),
        ]);
        let write = loop {
            match tap.next() {
                Some(write) if seen == kills => break write,
                Some(_) => {
                    seen += 1;
                    tap.answer("go");
                }
                None if run.ended() => return kills,
                None => {}
            }
        };
        drop(run);
        tap.answer("drop");
        drop(tap);
        kills += 1;
        let stored =
            ["secret", "next-password"].map(|name| in_secret(lab, &format!("{host}-bmc-{name}")));
        assert!(
            stored.contains(&Some(on_bmc(lab, host))),
            "after {} {} {}",
            write.when,
            write.method,
            write.path
        );
        if write.target == "bmc" {
            assert_eq!(
                lab.get(&[MACHINE_API, "baremetalhost", host])["status"]["operationalStatus"],
                "detached"
            );
            assert!(
                lab.run(&["status"])
                    .stdout
                    .contains(&format!("`replace-node {ROTATE} {host}"))
            );
        }
        lab.run(&[ROTATE, host, "--yes"]).says(0, &[]);
        assert_settled(lab, host);
        assert_ne!(on_bmc(lab, host), old);
    }
}

fn every_kind_of_bmc_gets_a_password_of_its_own(lab: &Lab) {
    let quirks = [
        "needs-if-match",
        "strong-etag",
        "refuses-if-match",
        "narrow-password-length",
        "late-password",
        "loses-password-reply",
        "sessions-only",
    ];
    let hosts: Vec<_> = (1..=quirks.len()).map(|n| format!("spare-{n}")).collect();
    hosts
        .iter()
        .zip(quirks)
        .for_each(|(host, quirk)| profile(lab, host, &[quirk]));
    let log = lab.path("rotation.log");
    let ran = lab.run(
        &[
            &[ROTATE, "--yes", "-o", "json", "--log-file", &log][..],
            &hosts.iter().map(String::as_str).collect::<Vec<_>>(),
        ]
        .concat(),
    );
    let statuses: Vec<_> = ran.json()["accounts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row["status"].clone())
        .collect();
    assert_eq!(statuses, vec![Value::from("changed"); quirks.len()]);
    let (shown, mut passwords) = (
        format!(
            "{ran:?}{}{}",
            lab.read("rotation.log"),
            lab.read("audit.log")
        ),
        std::collections::HashSet::new(),
    );
    for host in &hosts {
        assert_settled(lab, host);
        let password = on_bmc(lab, host);
        assert!(
            !password.starts_with("lab-secret")
                && !shown.contains(&password)
                && passwords.insert(password)
        );
    }
}

fn a_refusal_changes_nothing(lab: &Lab, host: &str) {
    let (short, new) = (
        lab.file("short", "abc\n"),
        lab.file("new", "lab-secret-chosen\r\n"),
    );
    lab.changes_nothing(
        &[ROTATE, "--dry-run"],
        0,
        &["change the password of Administrator"],
    );
    lab.changes_nothing(
        &[ROTATE, host, "--yes", "--new-password-file", &short],
        3,
        &["[password-refused]", "at least 8"],
    );
    lab.changes_nothing(
        &[
            ROTATE,
            host,
            "--yes",
            "--secret-only",
            "--new-password-file",
            &new,
        ],
        3,
        &["[bmc-login-refused]"],
    );

    // The BMC's answer quotes the password, which `run` would find.
    profile(lab, host, &["refuses-passwords"]);
    let ran = lab.run(&[ROTATE, host, "--yes", "--new-password-file", &new]);
    assert!(
        ran.code == 1
            && ran
                .stdout
                .contains("PropertyValueFormatError. The old password still works"),
        "{ran:?}"
    );
    assert_settled(lab, host);

    lab.control(&["set", "bmc-password", host, &new]);
    lab.changes_nothing(&[ROTATE, host, "--yes"], 3, &["--secret-only"]);
    lab.run(&[
        ROTATE,
        host,
        "--yes",
        "--secret-only",
        "--new-password-file",
        &new,
    ])
    .says(0, &[]);
    assert_settled(lab, host);
    lab.changes_nothing(
        &[ROTATE, host, "--yes", "--new-password-file", &new],
        0,
        &["unchanged"],
    );

    lab.patch(
        &[MACHINE_API, "baremetalhost", "spare-8"],
        &json!({"spec": {"bmc": {"credentialsName": format!("{host}-bmc-secret")}}}),
    );
    lab.changes_nothing(
        &[ROTATE, host, "--yes"],
        3,
        &["is also the login of spare-8"],
    );
}

fn a_change_that_has_no_effect_does_not_lock_the_account(lab: &Lab, host: &str) {
    profile(lab, host, &["ignores-passwords"]);
    let ran = lab.run(&[ROTATE, host, "--yes"]);
    assert!(
        ran.code == 1 && ran.stdout.contains("then refused it at login"),
        "{ran:?}"
    );
    // The new password has failed twice, and this tries it first.
    lab.run(&[ROTATE, host, "--dry-run"]).says(0, &[]);
}
#[test]
fn a_password_is_changed_on_any_bmc_and_is_never_lost() {
    let lab = &Lab::up(&["--workers=0", "--spares=8", "--available=8"]);
    a_refusal_changes_nothing(lab, "cu-master2");

    scenario!(a_change_that_has_no_effect_does_not_lock_the_account(
        lab,
        "cu-master3"
    ));
    std::thread::scope(|scope| {
        // It goes past the tap, but for its writes to BMCs, which are over before a late password works.
        let others = scope.spawn(|| every_kind_of_bmc_gets_a_password_of_its_own(lab));
        crate::support::eventually("the other BMCs' changes", || {
            let changed =
                |n| n == 5 || !on_bmc(lab, &format!("spare-{n}")).starts_with("lab-secret");
            (others.is_finished()
                || ((1..=7).all(changed) && lab.read("bmc.log").contains("spare-5 PATCH")))
            .then_some(())
        });
        // Before and after: the claim, the spare Secret, the detach, the BMC, the Secret, the attach,
        // the deletion, the record and the release of the claim.
        // A slow run also renews its claim.
        let kills = a_kill_around_every_write_leaves_a_working_password(lab, "cu-master1");
        assert!(kills >= 18, "{kills}");
    });
}
