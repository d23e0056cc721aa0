//! Each Redfish quirk that the lab plays. They mostly wait, so they run side by side.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{discover, profile};
use crate::support::Lab;

const INSECURE: &[&str] = &["--bmc-insecure"];

/// The server's system, and how long that took to read.
#[track_caller]
fn system(lab: &Lab, server: &str, profiles: &[&str]) -> (Value, Duration) {
    profile(lab, server, profiles);
    let started = Instant::now();
    let found = discover(lab, server, None, INSECURE).json()["systems"][0].take();
    assert_eq!(found["uuid"], lab.server(server)["uuid"], "{profiles:?}");
    (found, started.elapsed())
}

fn requests(lab: &Lab, server: &str, part: &str) -> usize {
    lab.read("bmc.log")
        .lines()
        .filter(|line| line.starts_with(server) && line.contains(part))
        .count()
}

fn drives_that_do_not_answer_cost_one_budget_and_not_the_identity(
    lab: &Lab,
    server: &str,
    quirk: &str,
) {
    let (found, took) = system(lab, server, &[quirk]);
    assert!(took < Duration::from_secs(55), "{took:?}");
    assert_eq!(
        (&found["disks"], found["macs"].as_array().unwrap().len()),
        (&json!([]), 2)
    );
    assert!(
        found["findings"]
            .to_string()
            .contains("disks: the BMC did not answer"),
        "{found}"
    );
}

fn a_busy_or_slow_bmc_is_waited_for(lab: &Lab, server: &str, quirk: &str, most_requests: usize) {
    assert!(system(lab, server, &[quirk]).1 > Duration::from_secs(10));
    let log = lab.read("bmc.log");
    let asked = log
        .lines()
        .filter(|line| *line == format!("{server} anonymous GET /redfish/v1/"))
        .count();
    assert!(
        (1..=most_requests).contains(&asked),
        "{quirk}: {asked} requests"
    );
}

fn sessions_are_used_where_basic_is_not_offered_and_are_deleted(lab: &Lab, server: &str) {
    let refusals = || lab.server(server)["bmcRefusedLogins"].clone();
    for profiles in [
        &["sessions-only"][..],
        &["basic-unadvertised"],
        &["basic-unadvertised", "sessions-full"],
    ] {
        assert_eq!(
            system(lab, server, profiles).0["findings"],
            json!([]),
            "{profiles:?}"
        );
        assert_eq!(
            (lab.server(server)["bmcSessions"].clone(), refusals()),
            (json!(0), json!(0))
        );
    }
    profile(lab, server, &["sessions-only"]);
    discover(lab, server, Some("wrong"), INSECURE).says(1, &["[bmc-login-refused]"]);
    assert_eq!(refusals(), 1);
    profile(lab, server, &["sessions-only", "sessions-full"]);
    discover(lab, server, None, INSECURE).says(1, &["[bmc-reply]", "RAC0218"]);
}

fn old_tls_is_pinned_or_explained_and_a_refusal_has_its_reason(lab: &Lab, server: &str) {
    profile(lab, server, &["v1-certificate"]);
    discover(
        lab,
        server,
        None,
        &["--bmc-ca", &lab.path("pki/bmc-v1.crt")],
    )
    .says(0, &[]);
    discover(
        lab,
        server,
        None,
        &["--bmc-ca", &lab.path(&format!("pki/bmc-{server}.crt"))],
    )
    .says(1, &["[bmc-certificate]"]);
    profile(lab, server, &["rsa-key-exchange"]);
    discover(lab, server, None, INSECURE).says(
        1,
        &["failed the TLS handshake", "--old-bmc-address ipmi://127."],
    );
    profile(lab, server, &["expired-password"]);
    discover(lab, server, None, INSECURE).says(1, &["the password has expired", "--secret-only"]);
    profile(lab, server, &["hung"]);
    discover(lab, server, None, INSECURE).says(1, &["did not answer within 30 s"]);
}

/// `cu-master1` is a Dell, whose log runs newest first, and `cu-master2` an HPE.
fn failed_parts_and_the_newest_critical_entries_are_shown(lab: &Lab) {
    lab.run(&["check", "cu-master1", "-o", "json"]).json()["nodes"][0]["findings"]
        .as_array()
        .unwrap()
        .iter()
        .for_each(|finding| {
            assert_ne!(
                finding["code"], "bmc-log",
                "an old entry of a healthy node is no fault"
            );
        });
    for (server, profiles, most_pages) in [
        ("cu-master1", &["failed-parts"][..], 2),
        ("cu-master2", &["failed-parts"], 2),
        ("cu-master2", &["failed-parts", "no-skip"], 90),
    ] {
        let health = system(lab, server, profiles).0["health"].take();
        let messages: Vec<_> = health["log"]
            .as_array()
            .unwrap()
            .iter()
            .take(2)
            .map(|entry| &entry["message"])
            .collect();
        assert_eq!(
            messages,
            [
                "Uncorrectable memory error in DIMM A2.",
                "Power supply 2 has failed."
            ]
        );
        assert_eq!(
            health["failedParts"],
            json!([
                "memory module DIMM A2 is Critical",
                "power supply PSU 2 is Critical",
                "fan Fan 2 is Critical"
            ])
        );
        assert!(requests(lab, server, "/Entries") <= most_pages);
    }
    for command in [&["check", "cu-master1"][..], &["cu-master1", "--dry-run"]] {
        let ran = lab.run(command);
        for phrase in [
            "[hardware-fault]",
            "[bmc-log]",
            "DIMM A2",
            "serial=S6KL011D1",
            "[root-disk-failed]",
        ] {
            ran.shows(3, &[phrase]);
        }
    }
    lab.run(&["cu-master1", "--dry-run", "--trust-root-device"])
        .says(0, &[]);
}

fn fencing_outlasts_a_stray_refusal_and_a_hung_shutdown(lab: &Lab, node: &str) {
    lab.fault("kill", node);
    profile(lab, node, &["stray-refusal", "stuck-powering-off"]);
    let started = Instant::now();
    let ran = lab.run(&["take-out", node, "--yes"]);
    ran.says(0, &[]);
    assert!(!ran.stderr.contains("--assume-off") && started.elapsed() > Duration::from_secs(30));
    assert_eq!(
        (
            lab.server(node)["power"].clone(),
            requests(lab, node, " POST ")
        ),
        (json!("Off"), 2)
    );
}

fn a_refused_power_request_stops_the_run_at_once(lab: &Lab, node: &str) {
    lab.fault("kill", node);
    profile(lab, node, &["read-only"]);
    lab.run(&["take-out", node, "--yes"]).says(
        1,
        &["warning [bmc-read-only]", "403", "InsufficientPrivilege"],
    );
    profile(lab, node, &["no-power-control"]);
    lab.run(&["resume", node, "--yes"])
        .says(1, &["405", "OperationNotAllowed"]);
    assert_eq!(requests(lab, node, " POST "), 2);
    profile(lab, node, &["sessions-only"]);
    lab.run(&["resume", node, "--yes"]).says(0, &[]);
    assert_eq!(
        [&lab.server(node)["power"], &lab.server(node)["bmcSessions"]],
        [&json!("Off"), &json!(0)]
    );
}

#[test]
fn every_redfish_quirk_is_borne_or_explained() {
    let lab = &Lab::up(&["--spares", "7"]);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            drives_that_do_not_answer_cost_one_budget_and_not_the_identity(
                lab,
                "spare-1",
                "silent-drive",
            )
        });
        scope.spawn(|| {
            drives_that_do_not_answer_cost_one_budget_and_not_the_identity(
                lab,
                "spare-2",
                "slow-drives",
            )
        });
        scope.spawn(|| a_busy_or_slow_bmc_is_waited_for(lab, "spare-3", "busy", 5));
        scope.spawn(|| a_busy_or_slow_bmc_is_waited_for(lab, "spare-4", "not-ready", 21));
        scope.spawn(|| a_busy_or_slow_bmc_is_waited_for(lab, "spare-5", "slow-start", 1));
        scope
            .spawn(|| sessions_are_used_where_basic_is_not_offered_and_are_deleted(lab, "spare-6"));
        scope.spawn(|| old_tls_is_pinned_or_explained_and_a_refusal_has_its_reason(lab, "spare-7"));
        failed_parts_and_the_newest_critical_entries_are_shown(lab);
        scope.spawn(|| fencing_outlasts_a_stray_refusal_and_a_hung_shutdown(lab, "cu-worker1"));
        a_refused_power_request_stops_the_run_at_once(lab, "cu-worker2");
    });
}
