//! Seeded property tests: no input panics, and what is written reads back the same.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use secrecy::ExposeSecret;
use serde_json::json;

use super::row::References;
use crate::domain::host;
use crate::domain::objects::render;
use crate::model::{BmcAddress, Login, Mac, RootHints, Server, SystemUuid};

struct Nothing;

impl References for Nothing {
    fn file(&self, _: usize, _: &str) -> Result<String, String> {
        Err("there are no files".into())
    }

    fn variable(&self, _: &str) -> Result<String, String> {
        Err("there are no variables".into())
    }
}

fn parse(text: &str, references: &Nothing) -> Result<super::Inventory, Vec<super::Problem>> {
    super::parse(
        &[super::File {
            name: "hosts".into(),
            text: text.into(),
            in_folder: false,
        }],
        references,
    )
}

const SAMPLES: [&str; 9] = [
    include_str!("../../fixtures/inventories/rack/agent-config.yaml"),
    include_str!("../../fixtures/inventories/rack/site-config.yaml"),
    include_str!("../../fixtures/inventories/rack/cluster-instance.yaml"),
    include_str!("../../fixtures/inventories/rack/ironic_nodes.json"),
    include_str!("../../fixtures/inventories/hosts.csv"),
    include_str!("../../fixtures/inventories/hosts.yaml"),
    include_str!("../../fixtures/inventories/hardware.csv"),
    include_str!("../../fixtures/inventories/manifests.yaml"),
    include_str!("../../fixtures/inventories/install-config.yaml"),
];

/// Text that YAML or CSV would like to read as something else.
fn awkward() -> impl Strategy<Value = String> {
    let words = [
        "yes", "null", "~", "0123", "1e3", "0x1F", "1:20", "<<", "---", "\"a\"b", "#x",
    ];
    prop_oneof![
        select(words.to_vec()).prop_map(String::from),
        "[!-~]([ -~]{0,12}[!-~])?",
        "x[\\PC&&[^\u{fffd}]]{0,8}x"
    ]
}

fn address() -> impl Strategy<Value = String> {
    "(redfish|idrac-virtualmedia\\+https)://(bmc-[a-z]{1,5}|192\\.0\\.2\\.[1-9]|\\[2001:db8::[1-9a-f]\\])(:[1-9][0-9]{0,3})?"
}

fn servers() -> impl Strategy<Value = Vec<Server>> {
    let one = (
        address(),
        awkward(),
        awkward(),
        awkward(),
        any::<(u32, bool)>(),
    );
    vec(one, 1..5).prop_map(|all| {
        let numbered = all.into_iter().enumerate();
        let servers = numbered.map(|(n, (bmc, username, password, serial, (mac, insecure)))| {
            let bmc = format!("{bmc}/redfish/v1/Systems/{n}").parse().unwrap();
            Server {
                login: Login::new(&username, &password).ok(),
                insecure: Some(insecure),
                boot_mac: format!("52{n:02}{mac:08x}").parse().ok(),
                root: format!("serial={}", serial.replace(',', ".")).parse().ok(),
                ..Server::new(format!("0{n}").parse().unwrap(), bmc)
            }
        });
        servers.collect()
    })
}

const COLUMNS: [&str; 7] = [
    "name",
    "bmc_address",
    "bmc_username",
    "bmc_password",
    "boot_mac",
    "root_device",
    "bmc_insecure",
];

fn cells(server: &Server) -> [String; 7] {
    let login = server.login.as_ref().unwrap();
    [
        server.name.to_string(),
        server.bmc.to_string(),
        login.username.clone(),
        login.password.expose_secret().into(),
        server.boot_mac.unwrap().to_string(),
        server.root.as_ref().unwrap().to_string(),
        server.insecure.unwrap().to_string(),
    ]
}

fn assert_reads_back(text: &str, servers: &[Server]) {
    let read = parse(text, &Nothing).unwrap_or_else(|problems| panic!("{problems:?}\n{text}"));
    let all = |servers: &[Server]| servers.iter().map(cells).collect::<Vec<_>>();
    assert_eq!(all(&read.servers), all(servers), "{text}");
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(20_240_410),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damaged_files_never_panic(
        sample in select(SAMPLES.to_vec()),
        edits in vec((any::<Index>(), 0..12_usize, "[-:,;\"'&*!#{}\\[\\]<|>\t\r\n é]{0,3}|\\PC"), 1..6),
    ) {
        let mut text: Vec<char> = sample.chars().collect();
        for (at, length, with) in edits {
            let start = at.index(text.len());
            text.splice(start..(start + length).min(text.len()), with.chars());
        }
        if let Err(problems) = parse(&String::from_iter(text), &Nothing) {
            prop_assert!(!problems.is_empty() && problems.iter().all(|problem| problem.line.number > 0));
        }
    }

    #[test]
    fn any_text_is_read_or_refused(text in "(redfish:|/dev/|name,mac\n)?[-0-9a-f:./@=,\\[\\]+?\"é\n]{0,40}|\\PC*") {
        let _ = (parse(&text, &Nothing), text.parse::<SystemUuid>(), BmcAddress::from_cluster(&text));
        if let Ok(mac) = text.parse::<Mac>() {
            prop_assert_eq!(mac.to_string().parse(), Ok(mac));
        }
        if let Ok(hints) = text.parse::<RootHints>() {
            prop_assert_eq!(hints.to_string().parse(), Ok(hints));
        }
        if let Ok(address) = text.parse::<BmcAddress>() {
            prop_assert_eq!(address.to_string().parse(), Ok(address));
        }
    }

    #[test]
    fn a_table_keeps_every_value(
        servers in servers(),
        delimiter in select(b",;\t".to_vec()),
        order in Just([0, 1, 2, 3, 4, 5, 6]).prop_shuffle(),
    ) {
        let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
        writer.write_record(order.map(|column| COLUMNS[column])).unwrap();
        for row in servers.iter().map(cells) {
            writer.write_record(order.map(|column| &row[column])).unwrap();
        }
        assert_reads_back(&String::from_utf8(writer.into_inner().unwrap()).unwrap(), &servers);
    }

    #[test]
    fn yaml_lists_keep_every_value(servers in servers()) {
        let own = servers.iter().map(|server| COLUMNS.into_iter().zip(cells(server)).collect::<serde_json::Value>());
        assert_reads_back(&render::yaml(&[json!({"hosts": own.collect::<Vec<_>>()})]), &servers);

        let hosts = servers.iter().map(|server| {
            let [name, address, username, password, mac, ..] = cells(server);
            json!({"name": name, "bootMACAddress": mac, "rootDeviceHints": server.root, "bmc": {
                "address": address, "username": username, "password": password,
                "disableCertificateVerification": server.insecure,
            }})
        });
        let config = json!({"platform": {"baremetal": {"hosts": hosts.collect::<Vec<_>>()}}});
        assert_reads_back(&render::yaml(&[config]), &servers);
    }

    #[test]
    fn our_manifests_keep_every_value(servers in servers()) {
        let objects: Vec<_> = servers.iter().flat_map(|server| {
            let secret = host::manifest::bmc_secret_name(&server.name);
            [host::manifest::bmc_secret(&secret, "ns", server.login.as_ref().unwrap()), host::manifest::host(&host::manifest::HostSpec {
                name: server.name.clone(),
                architecture: None,
                namespace: "ns".into(),
                bmc: server.bmc.clone(),
                secret,
                insecure: server.insecure.unwrap(),
                boot_mac: server.boot_mac.unwrap(),
                boot_mode: None,
                root: server.root.clone(),
                network_secret: None,
            })]
        }).collect();
        assert_reads_back(&render::yaml(&objects), &servers);
        assert_reads_back(&render::list(&objects).to_string(), &servers);
    }

    #[test]
    fn no_error_quotes_a_password(sample in select(SAMPLES.to_vec()), noise in "[-:,;\"'&*!#{}\\[\\]@ ]{1,2}", first: bool) {
        let password = if first { format!("{noise}Hunter2") } else { format!("Hunter2{noise}Hunter3") };
        let result = parse(&sample.replace("example-a", &password), &Nothing);
        let problems = result.map_or_else(|errors| errors, |inventory| inventory.warnings);
        prop_assert!(!format!("{problems:?}").contains("Hunter"), "{problems:?}");
    }
}
