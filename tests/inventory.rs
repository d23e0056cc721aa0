//! Inventories as people save them, read through `manifests`. No address here is ever dialled.

use std::fs;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::offline::{Ran, fixture, manifests, run, tsv, upstream};

const HEADER: &str = "name,bmc_address,bmc_username,bmc_password,boot_mac";
const SYSTEM: &str = "/redfish/v1/Systems/1";

fn read_with(content: impl AsRef<[u8]>, more: &[&str]) -> Ran {
    let dir = TempDir::new().unwrap();
    let file = dir.path().join("hosts");
    fs::write(&file, content).unwrap();
    manifests(&file, more)
}

fn read(content: impl AsRef<[u8]>) -> Ran {
    read_with(content, &[])
}

fn sample(name: &str) -> String {
    fs::read_to_string(fixture(name)).unwrap()
}

fn decoded(secret: &Value, key: &str) -> String {
    String::from_utf8(
        STANDARD
            .decode(secret["data"][key].as_str().unwrap())
            .unwrap(),
    )
    .unwrap()
}

#[test]
fn every_format_gives_the_same_manifests() {
    let expected = read(sample("hosts.csv")).json();
    assert_eq!(decoded(&expected["items"][2], "password"), "pä,ss\"0;1");
    assert_eq!(
        expected["items"][3]["spec"]["rootDeviceHints"],
        json!({"serialNumber": "00731"})
    );
    for name in ["hosts.yaml", "install-config.yaml", "manifests.yaml"] {
        assert_eq!(read(sample(name)).json(), expected, "{name}");
    }
}

#[test]
fn encodings_and_line_ends_make_no_difference() {
    for name in ["hosts.csv", "install-config.yaml"] {
        let clean = sample(name);
        let marked = format!("\u{feff}{clean}");
        let expected = read(&clean).json();
        for bytes in [
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            clean.replace('\n', "\r\n").into_bytes(),
            clean.replace('\n', "\r").into_bytes(),
            marked.into_bytes(),
        ] {
            assert_eq!(read(bytes).json(), expected, "{name}");
        }
    }
}

#[test]
fn a_byte_that_is_not_utf_8_matters_only_in_a_value_that_is_used() {
    for name in ["hosts.csv", "install-config.yaml"] {
        let clean = sample(name);
        assert_eq!(
            read([clean.as_bytes(), b"# caf\xe9\n"].concat()).json(),
            read(&clean).json()
        );
        read(encoding_rs::WINDOWS_1250.encode(&clean).0).says(2, &["password of rack1-b", "UTF-8"]);
    }
}

#[test]
fn a_sloppy_table_equals_a_clean_one() {
    let sloppy = "Rack 1; servers;;\n\n\
        Boot MAC; NAME ;Notes;BMC-Password;BMC Address;bmc_username;Root Device;BMC insecure;;\n\
        0000.5E00.53B2;rack1-b;\"two\nlines\"; \"pä,ss\"\"0;1\" ;redfish-virtualmedia://[2001:db8::22]/redfish/v1/Systems/1;admin;serial=00731\n\
        ;;;;\n\n\
        00-00-5E-00-53-A1 ;\u{a0}rack1-a;; example-a ; idrac-virtualmedia://192.0.2.21/redfish/v1/Systems/System.Embedded.1 ;root;/dev/sdb;TRUE;;";
    let expected = read(sample("hosts.csv")).json();
    let ran = read(sloppy);
    assert_eq!(ran.json(), expected);
    ran.says(0, &["hosts:3: the column \"Notes\" is not used"]);
    assert_eq!(
        read(sloppy.replace(';', "\t").replace("0\t1", "0;1")).json(),
        expected
    );
}

#[test]
fn every_error_is_given_at_once_without_a_password() {
    let ran = read(format!(
        "{HEADER}\n\
         a,redfish://192.0.2.1{SYSTEM},u,Hunter2,00:00:5e:00:53:01\n\
         a,192.0.2.1:443,u,Hunter2,00005E005301\n\
         B,redfish://u:Hunter2@192.0.2.3,u,,Hunter2\n\
         d,192.0.2.4,u,Hunter,2,00:00:5e:00:53:04\n\
         e,192.0.2.5,u,\"Hunter\"2,00:00:5e:00:53:05\n\
         f,192.0.2.6,u,\"Hunter2,00:00:5e:00:53:06\n"
    ));
    ran.says(
        2,
        &[
            "hosts:3: a has the name a, as a does on line 2",
            "hosts:3: a has MAC 00:00:5e:00:53:01",
            "hosts:3: a has the BMC 192.0.2.1:443",
            "hosts:4: name of this host: write it in lower case",
            "hosts:4: bmc_address of this host: a BMC address must not hold a login",
            "hosts:4: boot_mac of this host",
            "hosts:4: this host has a username but no password",
            "hosts:5: this row has more cells",
            "hosts:6: text follows a closing quote",
            "hosts:7: a quote is never closed",
        ],
    );
    assert!(!format!("{ran:?}").contains("Hunter"));
}

#[test]
fn slips_in_columns_and_keys_get_their_likely_fix() {
    for (name, right, wrong, phrase) in [
        (
            "hosts.yaml",
            "boot_mac: ",
            "boot_mac:\u{a0}",
            ":8: this line has a no-break space",
        ),
        (
            "hosts.yaml",
            "defaults:",
            "```yaml\ndefaults:",
            "is a Markdown fence",
        ),
        (
            "hosts.csv",
            "root_device",
            "root_devcie",
            ":1: there is no column \"root_devcie\"; did you mean root_device?",
        ),
        (
            "hosts.yaml",
            "root_device",
            "root_devcie",
            ":9: the key root_devcie is unknown in a host; did you mean root_device?",
        ),
        (
            "install-config.yaml",
            "deviceName",
            "devicename",
            ":13: the key devicename is unknown in rootDeviceHints; did you mean deviceName?",
        ),
        (
            "install-config.yaml",
            "example-a",
            "!example-a",
            ":17: YAML reads a value that starts with ! as a tag",
        ),
        (
            "manifests.yaml",
            "online: true",
            "online: true\n  online: false",
            ":13: the key online is given twice",
        ),
        (
            "manifests.yaml",
            "\n  ",
            "\n",
            ":9: the key name is unknown in a BareMetalHost; check the indentation",
        ),
        (
            "manifests.yaml",
            "Name: rack1-b-login",
            "Name: rack1-a-login",
            ":40: rack1-b names the Secret rack1-a-login, as rack1-a does on line 18",
        ),
        (
            "manifests.yaml",
            "Name: rack1-b-login",
            "Name: rack1-b",
            "which the inventory lacks in that namespace; did you mean rack1-b-login?",
        ),
        (
            "manifests.yaml",
            "stringData",
            "data",
            ":4: password cannot be read; under data it is base64",
        ),
    ] {
        read(sample(name).replace(right, wrong)).says(2, &[phrase]);
    }
}

#[test]
fn a_password_can_be_a_reference() {
    let dir = TempDir::new().unwrap();
    let file = dir.path().join("hosts.csv");
    let table = "name,bmc_address,bmc_username,bmc_password_file,bmc_password_env\n\
                 a,redfish://192.0.2.1,u,a.txt,\nb,redfish://192.0.2.2,u,,B_PASSWORD\n";
    fs::write(&file, table).unwrap();
    manifests(&file, &["--onboard"]).says(
        2,
        &[":2: bmc_password_file of a", ":3: bmc_password_env of b"],
    );

    fs::write(dir.path().join("a.txt"), "from a file\r\n").unwrap();
    let args = [
        "manifests",
        "--onboard",
        "--show-secrets",
        "-o",
        "json",
        "--inventory",
        file.to_str().unwrap(),
    ];
    let list = run(&args, &[("B_PASSWORD", "$from a variable")]).json();
    assert_eq!(decoded(&list["items"][0], "password"), "from a file");
    assert_eq!(decoded(&list["items"][2], "password"), "$from a variable");
}

#[test]
fn files_beyond_the_limits_are_refused() {
    let table = |hosts: usize| {
        let rows = (0..hosts).map(|n| format!("h{n},redfish://bmc{n}{SYSTEM},u,p,52{n:010x}\n"));
        format!("{HEADER}\n{}", rows.collect::<String>())
    };
    assert_eq!(
        read_with(table(10_000), &["h9999"]).json()["items"][1]["metadata"]["name"],
        "h9999"
    );
    let doubling = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    for (content, phrase) in [
        (table(10_001), "the limit is 10000 hosts"),
        ("#".repeat((32 << 20) + 1), "over the limit of 32 MiB"),
        (format!("hosts:\n{}x", "- ".repeat(10_000)), "64 levels"),
        (
            format!("a0: &a0 x\n{}", doubling.collect::<String>()),
            "with aliases expanded",
        ),
        ("PK\u{3}\u{4}\0\0".into(), "is not plain text"),
        (
            format!(
                "defaults: {{network_data: {}}}\nhosts:\n{}",
                "x".repeat(1 << 20),
                "- name: a\n".repeat(500)
            ),
            "for all hosts together",
        ),
        (
            table(1) + &"\n".repeat(2_000_000),
            "the limit is 2000000 lines",
        ),
        (String::new(), "lists no hosts"),
        ("a,192.0.2.1,u,p\n".into(), "nor a table with a header"),
    ] {
        read(content).says(2, &[phrase]);
    }
}

#[test]
fn a_hardware_csv_needs_its_addresses_completed() {
    read(sample("hardware.csv")).says(2, &[":2: rack1-a needs a full BMC address", ":3: rack1-b"]);
    let ran = read_with(
        sample("hardware.csv"),
        &["--bmc-scheme", "redfish", "--bmc-system", "1"],
    );
    let list = ran.json();
    assert_eq!(
        list["items"][2]["metadata"]["labels"],
        json!({"type": "cp", "rack": "1"})
    );
    assert_eq!(
        list["items"][5]["spec"]["bmc"]["address"],
        format!("redfish://[2001:db8::22]{SYSTEM}")
    );
    assert!(decoded(&list["items"][1], "nmstate").contains("next-hop-address"));
    ran.says(
        0,
        &["rack1-a and 1 more: the network data picks a NIC by its MAC"],
    );
}

#[test]
#[ignore = "needs REPLACE_NODE_UPSTREAM"]
fn eks_anywheres_own_samples_are_read() {
    let dir = upstream("inventories");
    let list = manifests(
        &dir.join("eksa-hardware.csv"),
        &["--bmc-scheme", "redfish", "--bmc-system", "1"],
    )
    .json();
    let items = list["items"].as_array().unwrap();
    assert_eq!(items.len(), 12);
    assert_eq!(
        [
            decoded(&items[9], "username"),
            decoded(&items[9], "password")
        ],
        ["Admin", "admin"]
    );
    assert_eq!(items[11]["metadata"]["name"], "worker4");
    assert_eq!(items[11]["spec"]["bootMACAddress"], "00:00:00:00:00:04");
    assert_eq!(
        items[11]["spec"]["rootDeviceHints"]["deviceName"],
        "/dev/sda"
    );
    manifests(&dir.join("eksa-hardware_nobmc.csv"), &[])
        .says(2, &["has an error", ":1: a column is missing", "bmc_ip"]);
}

#[test]
#[ignore = "needs REPLACE_NODE_UPSTREAM"]
fn the_sample_mistakes_get_their_answers() {
    let dir = upstream("../inputs");
    let read = |name| manifests(&dir.join(name), &[]);
    read("host-two-typos.yaml").says(
        2,
        &[
            "has 2 errors",
            ":14: the key rootDeviceHint is unknown in spec; did you mean rootDeviceHints?",
            ":18: credentialsName is not a valid name",
        ],
    );
    read("onboard-shared-secret.yaml").says(
        2,
        &[
            "has an error",
            ":16: node-b names the Secret node-c-bmc-secret, as node-c does",
            "did you mean node-b-bmc-secret?",
        ],
    );
    let list = read("values-that-look-like-numbers.yaml").json();
    assert_eq!(decoded(&list["items"][0], "password"), "0123");
    assert_eq!(
        list["items"][1]["spec"]["bootMACAddress"],
        "52:54:00:12:34:56"
    );
    assert_eq!(
        list["items"][1]["spec"]["rootDeviceHints"]["serialNumber"],
        "00420"
    );
    assert_eq!(decoded(&list["items"][2], "password"), "yes");
}

#[test]
fn an_address_with_no_scheme_in_a_manifest_is_ipmi() {
    let config = sample("install-config.yaml").replace(
        "idrac-virtualmedia://192.0.2.21/redfish/v1/Systems/System.Embedded.1",
        "192.0.2.21",
    );
    read(config.replace("192.0.2.21", "ilo4://192.0.2.21")).says(2, &["--allow-ipmi"]);
    let list = read(&config).json();
    assert_eq!(
        list["items"][1]["spec"]["bmc"]["address"],
        "ipmi://192.0.2.21"
    );
}

#[test]
#[ignore = "needs REPLACE_NODE_UPSTREAM"]
fn sample_addresses_are_accepted_or_rejected_as_advised() {
    let file = upstream("../inputs/bmc-addresses.tsv");
    for row in tsv(&file) {
        let address: String = serde_json::from_str(row["address_json"].as_str().unwrap()).unwrap();
        // Stray spaces are trimmed from a file, so only the parser's own test sees these.
        if address.trim() != address {
            continue;
        }
        let host =
            json!({"name": "a", "bmc": {"address": address, "username": "u", "password": "p"}});
        let config = json!({"platform": {"baremetal": {"hosts": [host]}}});
        let ran = read_with(config.to_string(), &["--onboard", "--allow-ipmi"]);
        assert_eq!(
            ran.code,
            if row["advice"] == "reject" { 2 } else { 0 },
            "{address}: {ran:?}"
        );
    }
}
