//! Assisted clusters on a bonded VLAN, with no network Secret and no root hint.

use serde_json::json;

use super::check;
use crate::support::readme::assert_readme_shows;
use crate::support::{Lab, MACHINE_API};

#[track_caller]
fn assert_back(lab: &Lab, name: &str, node: &str, address: &serde_json::Value) {
    let server = lab.server(name);
    assert_eq!(
        (&server["node"], &server["installedDisk"]),
        (&json!(node), &server["rootDisk"])
    );
    assert_eq!(
        lab.get(&["node", node])["status"]["addresses"][0]["address"],
        *address
    );
}

#[test]
fn after_onboard_a_dead_master_comes_back_with_its_name_address_and_root_disk() {
    let lab = Lab::up(&["--scenario=telco"]);
    let (inventory, host) = (
        lab.path("hosts.csv"),
        lab.get(&[MACHINE_API, "baremetalhost", "cu-master2"]),
    );
    assert!(
        host["spec"]["rootDeviceHints"].is_null()
            && host["spec"]["preprovisioningNetworkDataName"].is_null()
    );
    assert_eq!(lab.inventory("cu-master2", "root_device"), "");
    assert_eq!(
        check(&lab, &["--inventory", &inventory, "cu-master2"], 1),
        ["cu-master2 network-derived"]
    );

    lab.run(&["onboard", "--yes", "--inventory", &inventory])
        .says(0, &[]);
    assert_eq!(check(&lab, &[], 5), [""; 0]);
    lab.changes_nothing(
        &["onboard", "--yes", "--inventory", &inventory],
        0,
        &["5 unchanged"],
    );
    let raid =
        lab.get(&[MACHINE_API, "baremetalhost", "cu-master3"])["spec"]["rootDeviceHints"].take();
    assert_eq!(
        raid,
        json!({"wwnWithExtension": lab.server("cu-master3")["disks"][1]["wwnWithExtension"]})
    );

    // The Assisted Installer never needed DNS to know the node's name.
    lab.control(&["set", "ptr", "cu-worker1", "cu-worker1.site.example.test"]);
    lab.changes_nothing(
        &["cu-worker1", "--yes"],
        3,
        &[
            "[hostname-mismatch]",
            "--new-name cu-worker1.site.example.test",
        ],
    );

    let (before, address) = (
        lab.before("cu-master2"),
        lab.server("cu-master2")["ip"].take(),
    );
    lab.fault("kill", "cu-master2");
    let ran = lab.run(&["cu-master2", "--yes"]);
    ran.says(0, &[]);
    assert_readme_shows(&lab, &ran);
    lab.assert_master_replaced(&before, "cu-master2");
    assert_back(&lab, "cu-master2", "cu-master2", &address);
}

#[test]
fn without_onboard_a_node_takes_its_settings_from_itself_or_a_sibling() {
    let options = [
        "--scenario=assisted",
        "--worker-network=bond-vlan",
        "--openshift=4.14",
        "--workers=3",
        "--domain=site.example.test",
    ];
    let lab = Lab::up(&options);
    let inventory = lab.file("bare.csv", &lab.read("hosts.csv").replace("/dev/sdb", ""));
    // The first has a dummy boot MAC, and the second boots without UEFI.
    for (server, dead, source) in [
        ("cu-worker1", true, "with this node's address"),
        ("cu-worker2", false, "the node itself"),
    ] {
        let (node, address) = (
            format!("{server}.site.example.test"),
            lab.server(server)["ip"].take(),
        );
        if dead {
            lab.fault("kill", server);
        }
        let replace = [&node, "--yes", "--inventory", &inventory];
        lab.run(&replace)
            .says(0, &["[network-derived]", source, "base-iface: bond0"]);
        assert_back(&lab, server, &node, &address);
    }
}
