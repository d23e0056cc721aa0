//! Workers: each vendor's BMC, each way to serve the ISO, and what goes wrong in a boot.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;

use serde_json::Value;

use crate::support::{Lab, MACHINE_API, Running, eventually};

/// A plain web server with ranges, as an operator has one. Gives its URL.
fn web_server(folder: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/images", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let head = Vec::from_iter(
                BufReader::new(&socket)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty()),
            );
            let name = head[0]
                .split(' ')
                .nth(1)
                .unwrap()
                .trim_start_matches("/images/");
            let Ok(bytes) = std::fs::read(folder.join(name)) else {
                let _ = socket.write_all(
                    b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
                );
                continue;
            };
            let range = head.iter().find_map(|line| {
                let (from, to) = line
                    .to_lowercase()
                    .strip_prefix("range: bytes=")?
                    .split_once('-')
                    .map(|(from, to)| (from.parse::<usize>(), to.parse::<usize>()))?;
                Some((from.ok()?, to.unwrap_or(usize::MAX).min(bytes.len() - 1)))
            });
            let (from, to) = range.unwrap_or((0, bytes.len() - 1));
            let status = range.map_or("200 OK".into(), |_| {
                format!(
                    "206 Partial Content\r\nContent-Range: bytes {from}-{to}/{}",
                    bytes.len()
                )
            });
            let _ = write!(
                socket,
                "HTTP/1.1 {status}\r\nAccept-Ranges: bytes\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                to + 1 - from
            );
            if head[0].starts_with("GET") {
                let _ = socket.write_all(&bytes[from..=to]);
            }
        }
    });
    url
}

fn add(lab: &Lab, server: &str, flags: &[&str]) -> Running {
    lab.spawn(
        &[
            &[
                "add",
                server,
                "--inventory",
                &lab.path("hosts.csv"),
                "--yes",
                "--lease-duration=2s",
            ],
            flags,
        ]
        .concat(),
    )
}

/// An address of this machine that only this lab uses.
fn serve(lab: &Lab, last: u8) -> String {
    let ip = lab.server("cu-master1")["ip"].take();
    format!(
        "--serve={}.{last}",
        ip.as_str().unwrap().rsplit_once('.').unwrap().0
    )
}

fn the_clusters_own_image_is_used_only_with_its_checksum(lab: &Lab) {
    let url = web_server(lab.path("").into()) + "/2023-07.x86_64.iso";
    lab.control(&["set", "boot-image", &url, &"0".repeat(64)]);
    add(lab, "spare-1", &["--iso=auto"])
        .wait()
        .shows(3, &["[iso-unfit]", "SHA-256"]);
    let sum = lab
        .tool("sha256sum")
        .arg(lab.path("2023-07.x86_64.iso"))
        .output()
        .unwrap()
        .stdout;
    lab.control(&[
        "set",
        "boot-image",
        &url,
        str::from_utf8(&sum[..64]).unwrap(),
    ]);
    add(
        lab,
        "spare-1",
        &["--iso=auto", "--label=example.test/rack=r7"],
    )
    .wait()
    .shows(0, &[]);
    lab.assert_is_node_on("spare-1", "spare-1");
    lab.assert_installs("spare-1", 1);
    assert_eq!(
        lab.get(&["node", "spare-1"])["metadata"]["labels"]["example.test/rack"],
        "r7"
    );
    add(lab, "spare-1", &["--iso=auto"])
        .wait()
        .shows(3, &["[name-taken]"]);
}

fn the_operators_web_server_offers_it_only_during_the_run(lab: &Lab, iso: &str) {
    let folder = lab.path("www");
    std::fs::create_dir(&folder).unwrap();
    let flags = [
        iso,
        "--iso-dir",
        &folder,
        "--iso-url",
        &web_server(folder.clone().into()),
    ];
    add(lab, "spare-2", &flags).wait().shows(0, &[]);
    lab.assert_is_node_on("spare-2", "spare-2");
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
}

fn a_wrong_server_that_boots_the_iso_writes_nothing(lab: &Lab, iso: &str) {
    lab.set_profiles("spare-3", &["ignores-override"]);
    let mut run = add(lab, "spare-3", &[iso]);
    run.wait_for("waiting for the server to boot the ISO");
    lab.control(&["boot", "spare-4", "--from", "spare-3"]);
    run.wait_for("has booted the ISO, and has written nothing");
    drop(run);
    lab.run(&["abort", "--yes"]).shows(0, &[]);
    assert!(
        lab.read("logs/console-spare-4.log")
            .contains("This ISO is for another server")
    );
    for server in ["spare-3", "spare-4"] {
        lab.assert_installs(server, 0);
    }
    assert_eq!(lab.server("spare-3")["power"], "Off");
    lab.reset_by_hand("spare-4", "ForceOff");
}

fn a_kill_in_mid_boot_is_resumed_from_another_address(lab: &Lab, iso: &str) {
    lab.set_profiles("spare-3", &["oem-boot"]);
    lab.control(&["set", "pace", "4"]);
    let mut run = add(lab, "spare-3", &[iso, &serve(lab, 250)]);
    lab.await_stage(&mut run, "spare-3", "Booting");
    drop(run);
    eventually("the server to lose the ISO", || {
        (lab.server("spare-3")["liveStage"] == "Hung").then_some(())
    });
    lab.control(&["set", "pace", "1"]);
    lab.run(&["resume", "--yes", &serve(lab, 251)])
        .shows(0, &["amend: served by"]);
    lab.assert_is_node_on("spare-3", "spare-3");
    lab.assert_installs("spare-3", 1);
}

fn a_second_boot_gets_no_go_ahead(lab: &Lab, iso: &str) {
    lab.set_profiles("spare-4", &["keeps-override"]);
    lab.control(&["set", "pace", "4"]);
    let mut run = add(lab, "spare-4", &[iso]);
    lab.await_stage(&mut run, "spare-4", "Installing");
    lab.reset_by_hand("spare-4", "ForceRestart");
    lab.control(&["set", "pace", "1"]);
    run.wait().shows(1, &["[iso-not-booted]", "second boot"]);
    assert_eq!(lab.server("spare-4")["liveStage"], "PreInstall");
    lab.run(&["resume", "--yes"]).shows(0, &[]);
    lab.assert_is_node_on("spare-4", "spare-4");
}

#[test]
#[ignore = "needs REPLACE_NODE_UPSTREAM"]
fn workers_are_added_through_each_vendors_bmc() {
    let lab = Lab::up(&[
        "--scenario=no-metal3",
        "--workers=0",
        "--spares=4",
        "--quirk=spare-1=supermicro",
        "--quirk=spare-2=lenovo",
    ]);
    let iso = lab.iso_flag();
    let inventory = lab.path("hosts.csv");
    lab.changes_nothing(
        &["add", "--inventory", &inventory, "--yes"],
        3,
        &["--iso auto"],
    );
    lab.changes_nothing(
        &["add", "--inventory", &inventory, &iso, "--yes"],
        2,
        &["name one of spare-1"],
    );
    scenario!(the_clusters_own_image_is_used_only_with_its_checksum(&lab));
    scenario!(the_operators_web_server_offers_it_only_during_the_run(
        &lab, &iso
    ));
    scenario!(a_wrong_server_that_boots_the_iso_writes_nothing(&lab, &iso));
    scenario!(a_kill_in_mid_boot_is_resumed_from_another_address(
        &lab, &iso
    ));
    scenario!(a_second_boot_gets_no_go_ahead(&lab, &iso));
    lab.assert_tidy();
}

fn someone_elses_medium_is_left_alone(lab: &Lab, replace: &[&str]) {
    lab.control(&[
        "set",
        "medium",
        "spare-1",
        "http://files.example.test/firmware.iso",
    ]);
    lab.changes_nothing(
        &[replace, &["--with=spare-1"]].concat(),
        3,
        &["[virtual-media]", "firmware.iso"],
    );
}

fn an_ignored_override_stops_the_run_with_the_node_in_place(lab: &Lab, replace: &[&str]) {
    let uid = lab.get(&["node", "cu-worker1"])["metadata"]["uid"].take();
    lab.set_profiles("cu-worker1", &["ignores-override"]);
    lab.run(replace)
        .shows(1, &["[iso-not-booted]", "ignored the one-time boot"]);
    lab.run(&["abort", "--yes"]).shows(0, &[]);
    lab.assert_is_node_on("cu-worker1", "cu-worker1");
    assert_eq!(lab.get(&["node", "cu-worker1"])["metadata"]["uid"], uid);
    lab.set_profiles("cu-worker1", &["busy-after-eject"]);
}

#[test]
#[ignore = "needs REPLACE_NODE_UPSTREAM"]
fn a_worker_is_taken_out_brought_back_and_removed_by_its_stored_server() {
    let lab = Lab::up(&["--scenario=no-metal3", "--workers=2", "--network=static"]);
    let (iso, inventory) = (lab.iso_flag(), lab.path("hosts.csv"));
    lab.run(&["onboard", "--inventory", &inventory, "--yes"])
        .shows(0, &[]);
    let replace = ["cu-worker1", &iso, "--yes"];
    scenario!(someone_elses_medium_is_left_alone(
        &lab,
        &[&replace[..], &["--inventory", &inventory]].concat()
    ));
    scenario!(an_ignored_override_stops_the_run_with_the_node_in_place(
        &lab, &replace
    ));

    lab.run(&["take-out", "cu-worker1", "--yes"]).shows(0, &[]);
    lab.run(&replace).shows(0, &[]);
    lab.assert_is_node_on("cu-worker1", "cu-worker1");
    lab.assert_installs("cu-worker1", 1);

    lab.run(&["remove", "cu-worker1", "--yes"]).shows(0, &[]);
    assert_eq!(
        lab.get(&[MACHINE_API, "secret", "replace-node-server-cu-worker1"]),
        Value::Null
    );
    lab.assert_tidy();
}
