//! Dead masters.

use serde_json::{Value, json};

use crate::support::kills::killed_around_writes;
use crate::support::{Lab, MACHINE_API};

fn bad_input_is_refused_before_anything_changes(lab: &Lab) {
    let inventory = format!("--inventory={}", lab.path("hosts.csv"));
    let refused = |flags: &[&str], code, phrases: &[&str]| {
        lab.changes_nothing(
            &[&["cu-master2", &inventory, "--yes"], flags].concat(),
            code,
            phrases,
        );
    };
    let whole = lab.unpack_iso("2023-07.x86_64");
    refused(
        &[],
        3,
        &["[metal3-unavailable]", "--iso auto", "--enable-metal3"],
    );
    refused(&["--iso", &whole], 3, &["[installer-missing]"]);
    let iso = lab.iso_flag();

    let mut bytes = std::fs::read(&whole).unwrap();
    let file = |name: &str, bytes: &[u8]| {
        std::fs::write(lab.path(name), bytes)
            .map(|()| lab.path(name))
            .unwrap()
    };
    refused(
        &["--iso", &file("short.iso", &bytes[..500_000])],
        3,
        &["[iso-unfit]", "truncated"],
    );
    refused(
        &["--iso", &file("page.iso", b"<html>404</html>")],
        3,
        &["no ISO 9660 image"],
    );
    refused(
        &["--iso", &lab.unpack_iso("2021-09")],
        3,
        &["[iso-unfit]", "does not support"],
    );
    // An aarch64 ISO has no isolinux, and its first boot entry is for UEFI.
    let catalog = u32::from_le_bytes(bytes[17 * 2048 + 0x47..][..4].try_into().unwrap()) as usize;
    bytes[catalog * 2048 + 1] = 0xef;
    while let Some(at) = bytes
        .windows(8)
        .position(|name| name.eq_ignore_ascii_case(b"isolinux"))
    {
        bytes[at] = b'X';
    }
    refused(&["--iso", &file("arm.iso", &bytes)], 3, &["is for aarch64"]);
    refused(&["--iso=missing.iso"], 2, &["missing.iso"]);
    refused(&["--serve=127.0.0.1"], 2, &["go with --iso"]);
    refused(&[&iso, "--serve=0.0.0.0"], 2, &["one IP address"]);
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    refused(
        &[&iso, &format!("--serve={}", taken.local_addr().unwrap())],
        3,
        &["[iso-not-served]"],
    );
}

fn check_says_which_bmc_could_boot_an_iso(lab: &Lab) {
    let check = ["check", "--inventory", &lab.path("hosts.csv")];
    lab.changes_nothing(&check, 0, &["[iso-needed]"]);
    lab.set_profiles("cu-master1", &["no-media-licence"]);
    lab.set_profiles("cu-master2", &["no-media-licence"]);
    let ran = lab.changes_nothing(&[&check[..], &["-o=json"]].concat(), 3, &["licence"]);
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    let verdicts = report["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|node| node["replaceable"].clone());
    assert_eq!(Value::from_iter(verdicts), json!([false, false, true]));
    lab.set_profiles("cu-master1", &[]);
    lab.set_profiles("cu-master2", &[]);
}

fn onboard_stores_each_server(lab: &Lab) {
    let onboard = ["onboard", "--inventory", &lab.path("hosts.csv"), "--yes"];
    lab.changes_nothing(
        &[&onboard[..], &["--dry-run"]].concat(),
        0,
        &["replace-node-server-cu-master2"],
    );
    lab.run(&onboard)
        .shows(0, &["3 onboarded", "root disk", "network"]);
    lab.changes_nothing(&onboard, 0, &["3 unchanged"]);
    lab.changes_nothing(&["onboard", "--yes"], 0, &["3 unchanged"]);
}

fn an_address_that_the_bmc_cannot_reach_costs_nothing(lab: &Lab, iso: &str) {
    let members = lab.members();
    lab.set_profiles("cu-master2", &["media-unreachable"]);
    lab.run(&["cu-master2", iso, "--yes"])
        .shows(1, &["[virtual-media]", "--serve"]);
    lab.run(&["abort", "--yes"]).shows(0, &[]);
    assert_eq!(lab.members(), members);
    lab.assert_installs("cu-master2", 0);
}

#[test]
#[ignore = "needs REPLACE_NODE_UPSTREAM"]
fn a_dead_master_is_installed_on_its_own_server_with_no_inventory() {
    let lab = Lab::up(&["--scenario=no-metal3", "--workers=0", "--network=bond-vlan"]);
    scenario!(bad_input_is_refused_before_anything_changes(&lab));
    let iso = lab.iso_flag();
    scenario!(check_says_which_bmc_could_boot_an_iso(&lab));
    onboard_stores_each_server(&lab);
    let before = lab.before("cu-master2");
    lab.fault("kill", "cu-master2");
    lab.changes_nothing(
        &["cu-master2", &iso, "--dry-run"],
        0,
        &["Boot the ISO", "x86_64", "nothing is deleted until"],
    );
    an_address_that_the_bmc_cannot_reach_costs_nothing(&lab, &iso);

    lab.set_profiles("cu-master2", &["keeps-override"]);
    lab.run(&["cu-master2", &iso, "--yes"]).shows(0, &[]);
    lab.assert_master_replaced(&before, "cu-master2");
    lab.assert_no_outage();
    lab.assert_installs("cu-master2", 1);
    assert_eq!(lab.server("cu-master2")["isoBoots"], 1);
    assert_eq!(lab.list(&["provisionings"]), [Value::Null; 0]);
    lab.changes_nothing(&["check"], 0, &[]);
}

#[test]
#[ignore = "needs REPLACE_NODE_UPSTREAM"]
fn kills_around_writes_are_survived_by_a_master_on_a_spare() {
    let lab = Lab::up(&[
        "--scenario=no-metal3",
        "--workers=0",
        "--without=baremetal-capability",
    ]);
    let inventory = format!("--inventory={}", lab.path("hosts.csv"));
    lab.run(&["onboard", &inventory, "--yes"]).shows(0, &[]);
    let before = lab.before("cu-master2");
    lab.fault("kill", "cu-master2");
    let command = ["cu-master2", "--with=spare-1", &inventory, &lab.iso_flag()];
    let seen = killed_around_writes(&lab, (&command, &["resume"]), |write| {
        write.contains(" bmc ")
    });
    assert!(
        seen.iter().any(|write| write.contains("InsertMedia")),
        "{seen:#?}"
    );
    lab.assert_master_replaced(&before, "spare-1");
    lab.assert_is_node_on("spare-1", "spare-1");
    lab.assert_installs("cu-master2", 0);
    let stored = |node: &str| {
        !lab.get(&[
            MACHINE_API,
            "secret",
            &format!("replace-node-server-{node}"),
        ])
        .is_null()
    };
    assert_eq!((stored("cu-master2"), stored("spare-1")), (false, true));
}

#[test]
#[ignore = "needs REPLACE_NODE_UPSTREAM"]
fn kills_around_writes_are_survived_by_a_master_that_gets_a_host_and_a_machine() {
    let lab = Lab::up(&["--scenario=assisted", "--workers=0"]);
    let before = lab.before("cu-master2");
    lab.fault("kill", "cu-master2");
    let command = [
        "cu-master2",
        "--inventory",
        &lab.path("hosts.csv"),
        &lab.iso_flag(),
    ];
    killed_around_writes(&lab, (&command, &["resume"]), |write| {
        write.contains("/baremetalhosts")
    });
    lab.assert_master_replaced(&before, "cu-master2");
    let host = lab.get(&[MACHINE_API, "baremetalhost", "cu-master2"]);
    assert_eq!(
        (
            &host["spec"]["externallyProvisioned"],
            &host["status"]["provisioning"]["state"]
        ),
        (&json!(true), &json!("unmanaged"))
    );
    let machine = lab.get(&[
        MACHINE_API,
        "machines.machine.openshift.io",
        host["spec"]["consumerRef"]["name"].as_str().unwrap(),
    ]);
    let provider_id = format!(
        "baremetalhost:///openshift-machine-api/cu-master2/{}",
        host["metadata"]["uid"].as_str().unwrap()
    );
    assert_eq!(machine["spec"]["providerID"], provider_id);
    assert_eq!(
        lab.get(&["node", "cu-master2"])["spec"]["providerID"],
        provider_id
    );
}

#[test]
#[ignore = "needs REPLACE_NODE_UPSTREAM"]
fn recover_installs_two_dead_masters_from_an_iso() {
    let lab = Lab::up(&["--scenario=no-metal3", "--workers=0", "--ssh"]);
    lab.fault("new-disk", "cu-master2");
    lab.fault("kill", "cu-master3");
    let (inventory, ssh) = (lab.path("hosts.csv"), lab.path("ssh_config"));
    let recover = [
        "recover",
        "--master=cu-master1",
        "--no-restart",
        "--inventory",
        &inventory,
        "--ssh-config",
        &ssh,
        "--yes",
        &lab.iso_flag(),
    ];
    let unfit = [&recover[..recover.len() - 1], &["--iso", &inventory]].concat();
    lab.run(&unfit).shows(3, &["[iso-unfit]"]);
    lab.run(&recover).shows(0, &[]);
    assert_eq!(lab.members().len(), 3);
    for master in ["cu-master2", "cu-master3"] {
        lab.assert_is_node_on(master, master);
        lab.assert_installs(master, 1);
    }
}
