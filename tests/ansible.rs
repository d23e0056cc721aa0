//! Ansible inventories. No address here is dialled.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::installers::objects;
use crate::offline::{Ran, fixture, manifests};

const REDFISH: [&str; 2] = ["--bmc-scheme=redfish-virtualmedia", "--bmc-system=1"];

fn edited(name: &str, from: &str, to: &str) -> Ran {
    let (dir, text) = (
        TempDir::new().unwrap(),
        fs::read_to_string(fixture("ansible").join(name)).unwrap(),
    );
    assert!(text.contains(from), "{from}");
    fs::write(dir.path().join(name), text.replace(from, to)).unwrap();
    manifests(&dir.path().join(name), &REDFISH)
}

#[test]
fn both_formats_give_the_same_hosts_with_each_groups_variables() {
    let [ini, yaml] = ["hosts.ini", "hosts.yaml"]
        .map(|name| objects(manifests(&fixture("ansible").join(name), &REDFISH)));
    assert_eq!(ini, yaml);
    let facts = Vec::from_iter(ini.chunks(2).map(|pair| {
        json!([
            pair[0]["data"],
            pair[1]["spec"]["bmc"]["address"],
            pair[1]["spec"]["rootDeviceHints"]
        ])
    }));
    let shared = json!({"username": "admin", "password": "two words#1"});
    assert_eq!(
        Value::from(facts),
        json!([
            [shared, "redfish-virtualmedia://192.0.2.40/redfish/v1/Systems/1", {"deviceName": "/dev/sdb"}],
            [shared, "redfish-virtualmedia://192.0.2.41/redfish/v1/Systems/1", {"serialNumber": "S41"}],
            [{"username": "operator", "password": "own one"}, "ipmi://192.0.2.50:6230", {"hctl": "0:0:0:0"}],
        ])
    );
}

#[test]
fn what_only_ansible_could_work_out_is_named_and_never_guessed() {
    for (name, from, to, code, words) in [
        (
            "hosts.ini",
            "'own one'",
            "own#one",
            2,
            "hosts.ini:11: Ansible reads the rest of this line as a comment",
        ),
        (
            "hosts.ini",
            "'own one'",
            "'own one",
            2,
            "hosts.ini:11: a quote is never closed",
        ),
        (
            "hosts.ini",
            "=admin",
            "=admin  # checked",
            2,
            "hosts.ini:3: Ansible takes the comment",
        ),
        (
            "hosts.yaml",
            "S41",
            "'{{ serial }}'",
            2,
            "root_device_hints has a template",
        ),
        (
            "hosts.ini",
            "install_disk",
            "instal_disk",
            2,
            "did you mean install_disk?",
        ),
        (
            "hosts.ini",
            "master-0 ",
            "master-[0:2] ",
            2,
            "list them one by one",
        ),
        (
            "hosts.ini",
            "[provisioner]",
            "[workers:children]\nworkers\n[provisioner]",
            2,
            "its own child",
        ),
        (
            "hosts.ini",
            "role=master",
            "master_network_config_template=a.j2",
            0,
            "leaves out master_network_config_template",
        ),
        (
            "hosts.yaml",
            "192.0.2.41",
            "\"{{ lookup('env', 'A') }}\"",
            2,
            "hosts.yaml:21: bmc_address is a template",
        ),
        (
            "hosts.yaml",
            "site_password | mandatory",
            "elsewhere",
            2,
            "the login is not read",
        ),
        (
            "hosts.yaml",
            "own one",
            "!vault |\n                $ANSIBLE_VAULT;1.1;AES256\n                3038",
            2,
            "the login is not read",
        ),
    ] {
        let ran = edited(name, from, to);
        ran.says(code, &[words]);
        assert!(!ran.stderr.contains("own#one"), "{ran:?}");
    }
}

#[test]
fn variables_in_a_folder_beside_the_file_are_not_passed_over_in_silence() {
    let dir = TempDir::new().unwrap();
    fs::copy(fixture("ansible/hosts.ini"), dir.path().join("hosts")).unwrap();
    fs::create_dir(dir.path().join("group_vars")).unwrap();
    manifests(&dir.path().join("hosts"), &REDFISH).says(0, &["group_vars is not read"]);
}

#[test]
fn a_hosts_own_variable_overrules_its_groups_under_any_name() {
    let shared = "ipmi_user=admin\nroot_device=/dev/sda\nbmc_password=\"pa\\\"ss\"";
    let found = objects(edited("hosts.ini", "ipmi_user=admin", shared));
    assert_eq!(
        json!([
            found[0]["data"]["password"],
            found[1]["spec"]["rootDeviceHints"],
            found[3]["spec"]["rootDeviceHints"],
            found[4]["data"]["password"]
        ]),
        json!(["pa\"ss", {"deviceName": "/dev/sdb"}, {"serialNumber": "S41"}, "own one"])
    );
}

#[test]
fn a_variable_inside_network_data_is_filled_in() {
    let own = "root_device: hctl=0:0:0:0\n              nic: eno7\n              network_config: {interfaces: [{name: '{{ nic }}', type: ethernet}]}";
    let found = objects(edited("hosts.yaml", "root_device: hctl=0:0:0:0", own));
    assert_eq!(found[5]["data"]["nmstate"]["interfaces"][0]["name"], "eno7");
}
