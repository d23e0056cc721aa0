//! The installers' own files as inventories, and several files as one. No address here is dialled.

use std::fs;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::offline::{Ran, fixture, manifests, upstream};

fn rack(name: &str) -> String {
    fixture("rack").join(name).display().to_string()
}

fn read(paths: &[&str]) -> Ran {
    let more: Vec<_> = paths[1..]
        .iter()
        .flat_map(|path| ["--inventory", path])
        .collect();
    manifests(paths[0].as_ref(), &more)
}

/// The manifests, with each Secret's values as what they say.
pub fn objects(ran: Ran) -> Vec<Value> {
    let mut items = ran.json()["items"].as_array().unwrap().clone();
    for (key, value) in items
        .iter_mut()
        .filter_map(|item| item.get_mut("data")?.as_object_mut())
        .flatten()
    {
        let text = String::from_utf8(STANDARD.decode(value.as_str().unwrap()).unwrap()).unwrap();
        *value = if key == "nmstate" {
            serde_saphyr::from_str(&text).unwrap()
        } else {
            text.into()
        };
    }
    items
}

/// A copy of a sample with one change.
fn edited(dir: &TempDir, name: &str, from: &str, to: &str) -> String {
    let (text, path) = (
        fs::read_to_string(rack(name)).unwrap(),
        dir.path().join("edited"),
    );
    assert!(text.contains(from));
    fs::write(&path, text.replacen(from, to, 1)).unwrap();
    path.display().to_string()
}

#[test]
fn each_installers_file_gives_the_manifests_of_the_same_csv() {
    let expected = objects(read(&[&rack("hosts.csv")]));
    assert_eq!(
        (expected.len(), &expected[3]["data"]["password"]),
        (6, &json!("0123"))
    );
    for names in [
        &["agent-config.yaml"][..],
        &["site-config.yaml"],
        &["cluster-instance.yaml"],
        &["nodes-config.yaml", "bmcs.csv"],
        &["bmcs.csv", "nodes-config.yaml"],
        &["ironic_nodes.json", "ztp/nmstate.yaml"],
        &["ztp"],
        &["agent-config.yaml", "site-config.yaml", "bmcs.csv"],
    ] {
        let paths: Vec<_> = names.iter().map(|name| rack(name)).collect();
        let mut found = objects(read(&paths.iter().map(String::as_str).collect::<Vec<_>>()));
        // These files say which MAC each NIC has, and the CSV does not.
        for nic in found.iter_mut().filter_map(|own| {
            own.pointer_mut("/data/nmstate/interfaces/0")?
                .as_object_mut()
        }) {
            nic.retain(|key, _| key != "identifier" && key != "mac-address");
        }
        assert_eq!(found, expected, "{names:?}");
    }
}

#[test]
fn what_is_missing_or_disagrees_is_named_with_its_file_and_line() {
    let dir = TempDir::new().unwrap();
    read(&[&rack("nodes-config.yaml")]).says(
        2,
        &[
            "nodes-config.yaml:2: rack2-a has no BMC address",
            "rack2-b",
            "second --inventory",
        ],
    );
    read(&[&rack("ztp/nmstate.yaml")]).says(2, &["only network settings"]);
    let empty = dir.path().join("empty");
    fs::write(&empty, "").unwrap();
    read(&[&rack("hosts.csv"), empty.to_str().unwrap()]).says(2, &["empty:1: this file is empty"]);
    let other = read(&[
        &rack("agent-config.yaml"),
        &edited(&dir, "bmcs.csv", "example-a", "hunter2"),
    ]);
    other.says(
        2,
        &[
            "edited:2: rack2-a has another bmc_password at ",
            "agent-config.yaml:16",
        ],
    );
    assert!(!other.stderr.contains("hunter2"));
    read(&[
        &rack("hosts.csv"),
        &edited(&dir, "ironic_nodes.json", "/dev/sdb", "/dev/sda"),
    ])
    .says(2, &["rack2-a has another root_device"]);
    read(&[
        &rack("bmcs.csv"),
        &edited(&dir, "agent-config.yaml", "rack2-b", "rack2-a"),
    ])
    .says(2, &["has the name rack2-a"]);
    for name in [
        "agent-config.yaml",
        "site-config.yaml",
        "cluster-instance.yaml",
    ] {
        read(&[&edited(&dir, name, "rootDeviceHints", "rootDeviceHint")])
            .says(2, &["did you mean rootDeviceHints?"]);
        read(&[&edited(
            &dir,
            name,
            "rootDeviceHints",
            "aKeyOfALaterRelease",
        )])
        .says(0, &["no root device"]);
    }
    read(&[&edited(&dir, "ironic_nodes.json", "/dev/sdb", "<in> sdb")]).says(2, &["no operator"]);
}

#[test]
fn a_folder_may_hold_other_files_and_each_reference_starts_at_its_own_file() {
    let dir = TempDir::new().unwrap();
    let folder = dir.path().display().to_string();
    read(&[&folder]).says(2, &["holds no file that ends in csv"]);
    for (name, text) in [
        (
            "logins.csv",
            "name,bmc_username,bmc_password_file\nrack2-a,root,password\nrack2-b,root,password\n",
        ),
        ("password", "example\n"),
        ("install-config.yaml", "platform:\n  none: {}\n"),
        (".hidden.yaml", "{"),
    ] {
        fs::write(dir.path().join(name), text).unwrap();
    }
    let found = objects(read(&[&rack("ztp/cluster-instance.yaml"), &folder]));
    assert_eq!(
        found[0]["data"],
        json!({"username": "root", "password": "example"})
    );
    fs::write(dir.path().join("broken.yaml"), "hosts: [").unwrap();
    read(&[&rack("bmcs.csv"), &folder]).says(2, &["broken.yaml:", "not valid YAML"]);
}

#[test]
#[ignore = "needs REPLACE_NODE_UPSTREAM"]
fn the_sample_files_give_the_answers_in_their_headers() {
    for (name, mac, password, root, objects_in_all) in [
        (
            "agent-config",
            "71",
            "71",
            json!({"deviceName": "/dev/sdb"}),
            3,
        ),
        (
            "cluster-instance",
            "b1",
            "111",
            json!({"deviceName": "/dev/sdb"}),
            2,
        ),
        (
            "site-config",
            "91",
            "91",
            json!({"deviceName": "/dev/sdb"}),
            3,
        ),
        (
            "hardware-profile",
            "51",
            "51",
            json!({"hctl": "0:2:0:0"}),
            2,
        ),
        (
            "nested-system-path",
            "11",
            "11",
            json!({"deviceName": "/dev/vda"}),
            2,
        ),
        (
            "one-secret-for-all",
            "32",
            "30",
            json!({"deviceName": "/dev/sdb"}),
            4,
        ),
    ] {
        let path = upstream(&format!("../inputs/{name}.yaml"));
        let found = objects(manifests(&path, &[]));
        let host = &found.last().unwrap()["spec"];
        let login = found
            .iter()
            .find(|secret| secret["metadata"]["name"] == host["bmc"]["credentialsName"])
            .unwrap();
        assert_eq!(
            json!([
                found.len(),
                host["bootMACAddress"],
                host["rootDeviceHints"],
                login["data"]["password"]
            ]),
            json!([
                objects_in_all,
                format!("00:00:5e:00:53:{mac}"),
                root,
                format!("made-up-{password}")
            ]),
            "{name}"
        );
        assert!(fs::read_to_string(path).unwrap().contains(&format!(
            "ddress: {}\n",
            host["bmc"]["address"].as_str().unwrap()
        )));
    }
}

#[test]
fn a_value_is_never_dropped_or_taken_from_the_wrong_place() {
    let dir = TempDir::new().unwrap();
    let file = |name: &str, text: &str| {
        let path = dir.path().join(name);
        fs::write(&path, text).unwrap();
        path.display().to_string()
    };
    let ironic = |address: &str| {
        let driver =
            json!({"address": address, "port": "6230", "username": "root", "password": "example"});
        let node = json!({"name": "a", "driver_info": driver, "ports": [{"address": "52:54:00:00:00:01"}]});
        read(&[&file("nodes.json", &json!({"nodes": [node]}).to_string())])
    };
    ironic("192.0.2.1").says(2, &["has port 6230", "write the port in the address"]);
    assert_eq!(objects(ironic("ipmi://192.0.2.1:6230")).len(), 2);

    let no_dash = "apiVersion: v1beta1\nkind: AgentConfig\nhosts:\n  hostname: rack2-a\n";
    read(&[&rack("hosts.csv"), &file("agent.yaml", no_dash)]).says(2, &["agent.yaml:4", "list"]);

    let host = |name: &str, rack: &str| {
        let secret = |namespace: Value, password: &str| {
            json!({
                "apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": namespace},
                "stringData": {"username": "root", "password": password},
            })
        };
        let host = json!({
            "apiVersion": "metal3.io/v1alpha1", "kind": "BareMetalHost",
            "metadata": {"name": "a", "namespace": "b", "labels": {"rack": rack}},
            "spec": {
                "bootMACAddress": "52:54:00:00:00:01",
                "bmc": {"address": "redfish://192.0.2.1/redfish/v1/Systems/1", "credentialsName": name},
            },
        });
        let documents = [
            secret(Value::Null, "elsewhere"),
            secret("b".into(), "own"),
            host,
        ];
        file(
            name,
            &documents.map(|object| object.to_string()).join("\n---\n"),
        )
    };
    let (one, two) = (host("one", "r1"), host("two", "r2"));
    assert_eq!(objects(read(&[&one]))[0]["data"]["password"], "own");
    read(&[&one, &two]).says(2, &["a has another label rack"]);
}

fn written(text: impl AsRef<str>) -> Ran {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("hosts.yaml"), text.as_ref()).unwrap();
    manifests(&dir.path().join("hosts.yaml"), &[])
}

const SECRET: &str = "apiVersion: v1\nkind: Secret\nmetadata: {name: login}\nstringData: {username: root, password: made-up}\n---\n";

fn site(node: &str) -> String {
    format!(
        "{SECRET}kind: ClusterInstance\nspec:\n  cpuArchitecture: multi\n  nodes:\n  - hostName: w1\n    role: worker\n    bmcAddress: redfish://192.0.2.23/redfish/v1/Systems/1\n    bmcCredentialsName: {{name: login}}\n    bootMACAddress: 00:00:5e:00:53:23\n{node}"
    )
}

#[test]
fn no_setting_that_would_change_the_node_is_dropped_in_silence() {
    assert_eq!(
        objects(written(site("    cpuArchitecture: aarch64")))[1]["spec"]["architecture"],
        "aarch64"
    );
    written(site(
        "    nodeLabels: {edge: ''}\n    ignitionConfigOverride: '{}'",
    ))
    .says(0, &["leaves out nodeLabels, ignitionConfigOverride"]);
    written(site("    routes: {config: []}"))
        .says(2, &["hosts.yaml:15: routes", "nodeNetwork.config"]);
    written("hosts:\n- hostname: w1\n  bmc: {address: 192.0.2.1}\n  routes: {config: []}")
        .says(2, &["hosts.yaml:4: routes", "networkConfig"]);
}

#[test]
fn the_installers_nic_names_are_found_by_their_macs() {
    let network = "    nodeNetwork:\n      interfaces: [{name: left, macAddress: 00:00:5e:00:53:24}]\n      config:\n        interfaces: [{name: left, type: ethernet, ipv4: {enabled: true, dhcp: true}}]";
    let nic = objects(written(site(network)))[1]["data"]["nmstate"]["interfaces"][0].take();
    assert_eq!(
        (&nic["identifier"], &nic["mac-address"]),
        (&json!("mac-address"), &json!("00:00:5e:00:53:24"))
    );
}

#[test]
fn a_host_manifest_gets_advice_in_its_own_words_and_either_key_for_network_data() {
    let host = |more: &str| {
        format!(
            "{SECRET}apiVersion: metal3.io/v1alpha1\nkind: BareMetalHost\nmetadata: {{name: w1}}\nspec:\n  bmc: {{address: 'ipmi://192.0.2.61', credentialsName: login}}\n{more}"
        )
    };
    written(host("")).says(2, &["add spec.bootMACAddress"]);
    let upstream = "  bootMACAddress: 00:00:5e:00:53:71\n  preprovisioningNetworkDataName: net\n---\napiVersion: v1\nkind: Secret\nmetadata: {name: net}\nstringData:\n  networkData: 'interfaces: [{name: eno3, type: ethernet}]'";
    assert_eq!(
        objects(written(host(upstream)))[1]["data"]["nmstate"]["interfaces"][0]["name"],
        "eno3"
    );
}
