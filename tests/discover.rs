//! `discover`, against recorded BMCs and against ones that misbehave.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::{Value, json};

use crate::offline::{Ran, run, tsv, upstream};
use crate::servers::scripted::{Reply, Request, Scripted, enclosure};

const LOGIN: [(&str, &str); 2] = [
    ("BMC_USERNAME", "admin"),
    ("BMC_PASSWORD", "example-secret"),
];

fn discover(address: &str) -> Ran {
    run(
        &["discover", address, "--bmc-insecure", "-o", "json"],
        &LOGIN,
    )
}

/// The enclosure, with another answer at one path.
fn except(
    path: &'static str,
    answer: impl Fn(&Request) -> Reply + Send + Sync + 'static,
) -> Scripted {
    Scripted::start(move |request| match request.path.starts_with(path) {
        true => answer(request),
        false => enclosure(request),
    })
}

#[test]
#[ignore = "needs REPLACE_NODE_UPSTREAM"]
fn every_recorded_bmc_gives_its_expected_row() {
    ["redfish", "redfish-more"]
        .map(upstream)
        .iter()
        .for_each(|trees| check_recordings(trees));
}

fn check_recordings(trees: &std::path::Path) {
    let expected = tsv(&trees.join("expected.tsv"));
    let mut checked = 0;
    for tree in fs::read_dir(trees)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        if !tree.join("redfish").is_dir() {
            continue;
        }
        let name = tree.file_name().unwrap().to_str().unwrap().to_string();
        let server = Scripted::start(move |request| {
            let file = tree.join(request.path.trim_matches('/')).join("index.json");
            fs::read_to_string(file).map_or(Reply::status(404), Reply::ok)
        });
        let found = discover(&server.address).json();
        let systems = found["systems"].as_array().unwrap();
        let rows: Vec<_> = expected.iter().filter(|row| row["name"] == name).collect();
        assert_eq!(systems.len(), rows.len(), "{name}");
        for (system, row) in systems.iter().zip(rows) {
            let cell = |column: &str| {
                row[column]
                    .as_str()
                    .filter(|text| !matches!(*text, "-" | "none"))
            };
            for (field, column) in [
                ("path", "system_path"),
                ("vendor", "vendor"),
                ("model", "model"),
                ("uuid", "uuid"),
                ("serial", "serial"),
                ("sku", "sku"),
                ("powerState", "power_state"),
            ] {
                assert_eq!(system[field], json!(cell(column)), "{name} {field}");
            }
            let address = cell("scheme").map(|scheme| {
                format!(
                    "{scheme}://{}{}",
                    server.address,
                    cell("system_path").unwrap()
                )
            });
            assert_eq!(system["address"], json!(address), "{name}");
            let failed = system["health"]["failedDisks"].as_array().unwrap().len();
            assert_eq!(failed > 0, name == "hpe-dl385-ilo5", "{name}");
            let mut macs = Vec::new();
            for nic in cell("nics")
                .or(cell("chassis_adapter_macs"))
                .iter()
                .flat_map(|all| all.split(','))
            {
                macs.extend(Some(&nic[..17]).filter(|mac| !macs.contains(mac)));
            }
            assert_eq!(system["macs"], json!(macs), "{name}");
            // The table counts only `Storage`; without that we fall back to `SimpleStorage`.
            if cell("distinct_drives") != Some("0") {
                let disks = system["disks"].as_array().unwrap();
                let sized = disks
                    .iter()
                    .filter(|disk| disk["sizeBytes"].is_u64())
                    .count();
                // A RAID volume is listed in place of its drives.
                let volumes: Vec<_> = disks
                    .iter()
                    .filter(|disk| disk["members"].is_array())
                    .collect();
                let hidden: usize = volumes
                    .iter()
                    .map(|volume| volume["members"].as_array().unwrap().len() - 1)
                    .sum();
                let names: Vec<_> = volumes
                    .iter()
                    .map(|volume| &volume["wwnWithExtension"])
                    .collect();
                let known = match name.as_str() {
                    "hpe-dl385-ilo5" => Some("0x600508b1001c2f6607d327ae65e786c6"),
                    "hpe-dl380a-ilo6" => Some("0x600062b2218e23802fdc23942a65f7aa"),
                    _ => None,
                };
                assert_eq!(json!(names), json!(Vec::from_iter(known)), "{name}");
                // The table also counts a bay that is empty.
                let bays = disks.len() + usize::from(name == "hpe-dl380a-ilo6");
                let counts = [bays, sized].map(|count| (count + hidden).to_string());
                assert_eq!(
                    json!(counts),
                    json!([row["distinct_drives"], row["drives_with_capacity"]]),
                    "{name}"
                );
            }
            checked += 1;
        }
    }
    assert_eq!(checked, expected.len());
}

#[test]
fn pages_are_followed_two_requests_at_a_time() {
    let server = Scripted::start(|request| {
        thread::sleep(Duration::from_millis(30));
        enclosure(request)
    });
    let found = discover(&server.address).json();
    let [a, b] = &found["systems"].as_array().unwrap()[..] else {
        panic!("{found:#}")
    };
    assert_eq!(
        a["address"],
        format!(
            "redfish-virtualmedia://{}/redfish/v1/Systems/A",
            server.address
        )
    );
    assert_eq!(a["macs"], json!(["00:00:5e:00:53:01", "00:00:5e:00:53:02"]));
    assert_eq!(a["disks"].as_array().unwrap().len(), 1);
    assert_eq!(a["disks"][0]["wwn"], "0x5000c500a1b2c3d4");
    assert_eq!(
        b["address"],
        format!("redfish://{}/redfish/v1/Systems/B", server.address)
    );
    assert_eq!(b["uuid"], Value::Null, "a placeholder is no UUID");
    assert_eq!(b["macs"], json!(["00:00:5e:00:53:03"]), "from the chassis");
    assert!(server.peak() <= 2);
    assert!(
        server
            .requests()
            .iter()
            .all(|request| request.method == "GET")
    );
}

#[test]
fn an_address_with_a_path_keeps_its_scheme_and_reads_one_system() {
    let server = Scripted::start(enclosure);
    let address = format!("redfish://{}/redfish/v1/Systems/A", server.address);
    let found = discover(&address).json();
    assert_eq!(found["systems"].as_array().unwrap().len(), 1);
    assert_eq!(found["systems"][0]["address"], address);
    discover(&address.replace("/A", "/C")).says(1, &["answered 404", "List its systems"]);
}

#[test]
fn redirects_are_followed_only_within_the_bmc() {
    let slashed = Scripted::start(|request| {
        match request.path.ends_with('/') || request.path.contains('?') {
            true => enclosure(request),
            false => Reply::status(308).header("Location", &format!("{}/", request.path)),
        }
    });
    assert_eq!(
        discover(&slashed.address).json()["systems"][0]["serial"],
        "SLED-A"
    );

    let elsewhere = Scripted::start(enclosure);
    let away = format!("https://{}/redfish/v1/Systems/A", elsewhere.address);
    let link = json!({"Members": [{"@odata.id": away}]});
    let redirecting = except("/redfish/v1/Systems", move |_| {
        Reply::status(302).header("Location", &away)
    });
    let linking = except("/redfish/v1/Systems", move |_| Reply::ok(&link));
    for server in [redirecting, linking] {
        discover(&server.address).says(1, &["another host"]);
    }
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn a_wrong_password_is_tried_once() {
    let server = except("/redfish/v1/Systems", |_| Reply::status(401));
    let ran = discover(&server.address);
    ran.says(1, &["bmc-login-refused"]);
    assert!(!format!("{ran:?}").contains("example-secret"));
    assert_eq!(
        server
            .requests()
            .iter()
            .filter(|request| request.has_login)
            .count(),
        1
    );
}

#[test]
fn a_busy_bmc_is_left_alone_for_as_long_as_it_asks() {
    let asked = AtomicBool::new(false);
    let server = except("/redfish/v1/Systems/B", move |request| {
        match asked.swap(true, SeqCst) {
            true => enclosure(request),
            false => Reply::status(503).header("Retry-After", "2"),
        }
    });
    let start = Instant::now();
    assert_eq!(
        discover(&server.address).json()["systems"][1]["powerState"],
        "Off"
    );
    assert!(start.elapsed() >= Duration::from_secs(2));
}

#[test]
fn media_that_cannot_be_read_gives_no_guess_at_the_scheme() {
    let server = except("/redfish/v1/Media", |_| Reply::status(500));
    let found = discover(&server.address).json();
    assert_eq!(found["systems"][0]["address"], Value::Null);
    assert_eq!(found["systems"][0]["findings"][1]["code"], "bmc-scheme");
}

#[test]
fn endless_and_oversized_replies_are_refused() {
    let many: Vec<_> = (0..2000)
        .map(|n| json!({"@odata.id": format!("/{n}")}))
        .collect();
    for (body, phrase) in [
        (
            json!({"Members@odata.nextLink": "/redfish/v1/Systems"}).to_string(),
            "over 100 pages",
        ),
        (json!({"Members": many}).to_string(), "over 1024 members"),
        (" ".repeat(5 << 20), "over 4 MiB"),
        ("[".repeat(100_000), "not a JSON object"),
        ("<html>".into(), "not a JSON object"),
    ] {
        let server = except("/redfish/v1/Systems", move |_| Reply::ok(&body));
        discover(&server.address).says(1, &["bmc-reply", phrase]);
    }
    let circle = Scripted::start(|request| Reply::status(307).header("Location", &request.path));
    discover(&circle.address).says(1, &["more than 5 redirects"]);
}

#[test]
fn text_from_a_bmc_stays_text() {
    let model = json!({"Model": "X\u{1b}[2J\n  Address  forged"});
    let server = except("/redfish/v1/Systems/A", move |_| Reply::ok(&model));
    let ran = run(&["discover", &server.address, "--bmc-insecure"], &LOGIN);
    assert!(
        ran.stdout
            .contains("  Model    X\\u{1b}[2J   Address  forged\n"),
        "{ran:?}"
    );
}

#[test]
fn a_certificate_is_verified_unless_it_is_pinned() {
    let (server, other) = (Scripted::start(enclosure), Scripted::start(enclosure));
    let pin = tempfile::NamedTempFile::new().unwrap();
    fs::write(&pin, &server.certificate).unwrap();
    // With no CA bundle on the machine, and a proxy that loopback must not go through.
    let proxy = format!("http://{}", other.address);
    let bare = [
        LOGIN[0],
        LOGIN[1],
        ("SSL_CERT_FILE", "/dev/null"),
        ("HTTPS_PROXY", &proxy),
    ];
    let pinned = |server: &Scripted| {
        run(
            &[
                "discover",
                &server.address,
                "--bmc-ca",
                pin.path().to_str().unwrap(),
            ],
            &bare,
        )
    };
    run(&["discover", &server.address], &LOGIN).says(1, &["bmc-certificate", "--bmc-insecure"]);
    pinned(&other).says(1, &["bmc-certificate"]);
    assert!(server.requests().is_empty() && other.requests().is_empty());
    pinned(&server).says(0, &[]);
    run(&["discover", &server.address, "--bmc-insecure"], &bare).says(0, &[]);
}

#[test]
fn a_login_in_the_address_is_refused_and_not_repeated() {
    let ran = discover("redfish://admin:example-secret@127.0.0.1:1");
    ran.says(2, &["must not hold a login"]);
    assert!(!format!("{ran:?}").contains("example-secret"));
}
