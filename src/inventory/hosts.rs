//! YAML lists of hosts: our own, and the one in `install-config.yaml`.

use super::report::Report;
use super::row::{Field, Row, check_label, is_readable};
use super::tree::{KeyValue, Node};
use crate::domain::objects::render::yaml;
use crate::model::RootHints;

const HINTS: &[&str] = &[
    "deviceName",
    "hctl",
    "minSizeGigabytes",
    "model",
    "rotational",
    "serialNumber",
    "vendor",
    "wwn",
    "wwnVendorExtension",
    "wwnWithExtension",
];

fn root_hints(entry: &KeyValue, report: &mut Report) -> Option<RootHints> {
    entry.value.expect_keys(&entry.key, HINTS, report);
    let mut hints = RootHints::default();
    for key in HINTS {
        let Some(value) = entry
            .value
            .get(key)
            .filter(|value| value.text() != Some(""))
        else {
            continue;
        };
        let text = value.text().unwrap_or_default();
        if let Err(why) = is_readable(text).and_then(|()| hints.set(key, text)) {
            report.error(value.line, format!("{key}: {why}"));
        }
    }
    Some(hints).filter(|hints| !hints.is_empty())
}

/// Puts one key's value in a row.
pub fn fill(row: &mut Row, field: Field, entry: &KeyValue, report: &mut Report) {
    let KeyValue { key, line, value } = entry;
    let is_login = matches!(field, Field::Username | Field::Password);
    match (field, value.text(), value.items()) {
        _ if !report.affords(|| key.len() + value.size(), *line) => {}
        _ if value.is_null() && !is_login => {}
        (_, Some(text), _) => row.set(field, key, *line, text),
        (Field::RootDevice, ..) => row.root = root_hints(entry, report),
        (Field::NetworkData, _, None) => row.set(field, key, *line, &yaml(&[value.to_json(false)])),
        (Field::Nameservers, _, Some(items)) => {
            let items: Vec<_> = items.iter().filter_map(Node::text).collect();
            row.set(field, key, *line, &items.join("|"));
        }
        (Field::Labels, _, None) => {
            for label in value.entries() {
                let text = label.value.text().unwrap_or("{}");
                match check_label(&label.key, text) {
                    Ok(()) => drop(row.labels.insert(label.key.clone(), text.into())),
                    Err(why) => report.error(label.line, why),
                }
            }
        }
        _ => {
            report.error(*line, format!("{key} should be text; put it in quotes"));
            row.excused = true;
        }
    }
}

/// Fills a row from those of `keys` that `node` has.
pub fn fill_from(row: &mut Row, node: &Node, keys: &[(&str, Field)], report: &mut Report) {
    for (key, field) in keys {
        if let Some(entry) = node.entry(key) {
            fill(row, *field, entry, report);
        }
    }
}

/// The keys that `install-config.yaml` and a BareMetalHost's spec have in common.
pub const METAL3_HOST: &[(&str, Field)] = &[
    ("bootMACAddress", Field::BootMac),
    ("bootMode", Field::BootMode),
    ("rootDeviceHints", Field::RootDevice),
];
pub const METAL3_BMC: &[(&str, Field)] = &[
    ("address", Field::Address),
    ("disableCertificateVerification", Field::Insecure),
];
pub const LOGIN: &[(&str, Field)] = &[("username", Field::Username), ("password", Field::Password)];

/// With no root device hints, Metal3 takes the disk from the hardware profile.
pub fn root_of_profile(row: &mut Row, profile: Option<&Node>, report: &mut Report) {
    let Some(profile) = profile.filter(|_| row.root.is_none()) else {
        return;
    };
    let hint = match profile.text().map(str::trim) {
        Some("libvirt") => "/dev/vda",
        Some("openstack") => "/dev/vdb",
        Some("dell") => "hctl=0:0:0:0",
        Some("dell-raid") => "hctl=0:2:0:0",
        Some("" | "default" | "empty" | "unknown") => return,
        _ => {
            return report.warn(
                profile.line,
                "Metal3 has no such hardwareProfile, so it gives no root device",
            );
        }
    };
    row.root = hint.parse().ok();
}

/// The `bmc` of a host in `install-config.yaml` or `agent-config.yaml`.
pub fn fill_bmc(row: &mut Row, host: &Node, report: &mut Report) {
    const BMC: &[&str] = &[
        "address",
        "disableCertificateVerification",
        "password",
        "username",
    ];
    if let Some(bmc) = host.get("bmc") {
        row.excused |= !bmc.expect_keys("bmc", BMC, report);
        fill_from(row, bmc, &[METAL3_BMC, LOGIN].concat(), report);
    }
}

pub fn listed<'a>(hosts: &'a Node, report: &mut Report) -> &'a [Node] {
    let Some(items) = hosts.items() else {
        report.error(hosts.line, "hosts should be a list; start each host with -");
        return &[];
    };
    if report.too_many(items.len(), hosts.line) {
        &[]
    } else {
        items
    }
}

/// Our own format: a list of hosts with the CSV's columns as keys, alone or under `hosts`.
pub fn own(document: &Node, report: &mut Report) -> Vec<Row> {
    if document.is_map() {
        document.expect_keys("an inventory", &["hosts", "defaults"], report);
    }
    let Some(hosts) = document.get("hosts").or(document.items().map(|_| document)) else {
        return Vec::new();
    };
    let names = Field::all_names();
    let defaults = document.get("defaults");
    let mut rows = Vec::new();
    for host in listed(hosts, report) {
        let mut row = Row::at(host.line);
        row.excused = !host.is_map() && !host.expect_keys("a host", &[], report);
        let mut given = Vec::new();
        for entry in host.entries() {
            match Field::named(&entry.key) {
                Some(field) if given.contains(&field) => {
                    report.error(
                        entry.line,
                        format!("two keys give {}; remove one", field.name()),
                    );
                }
                Some(field) => {
                    given.push(field);
                    fill(&mut row, field, entry, report);
                }
                None => {
                    entry.reject("a host", &names, report);
                    row.excused = true;
                }
            }
        }
        if let Some(defaults) = defaults.filter(|all| report.affords(|| all.size(), host.line)) {
            inherit(&mut row, defaults, &given, report);
        }
        rows.push(row);
    }
    rows
}

/// Gives a row what `defaults` has and it lacks. Its own password replaces any kind of default one.
fn inherit(row: &mut Row, defaults: &Node, given: &[Field], report: &mut Report) {
    let subject = |field| match field {
        Field::PasswordFile | Field::PasswordVariable => Field::Password,
        Field::NetworkDataFile => Field::NetworkData,
        field => field,
    };
    if !defaults.is_map() {
        defaults.expect_keys("defaults", &[], report);
    }
    for entry in defaults.entries() {
        match Field::named(&entry.key) {
            _ if report.is_full() => return,
            Some(field) if given.iter().any(|own| subject(*own) == subject(field)) => {}
            Some(field) => fill(row, field, entry, report),
            None => {
                entry.reject("defaults", &Field::all_names(), report);
                row.excused = true;
            }
        }
    }
}

pub fn install_config(document: &Node, report: &mut Report) -> Vec<Row> {
    const HOST: &[&str] = &[
        "bmc",
        "bootMACAddress",
        "bootMode",
        "hardwareProfile",
        "name",
        "networkConfig",
        "role",
        "rootDeviceHints",
    ];
    let path = ["platform", "baremetal", "hosts"];
    let Some(hosts) = path.iter().try_fold(document, |node, key| node.get(key)) else {
        report.error(
            document.line,
            "this install-config has no platform.baremetal.hosts",
        );
        return Vec::new();
    };
    let mut rows = Vec::new();
    for host in listed(hosts, report) {
        let mut row = Row::at(host.line);
        row.bare_is_ipmi = true;
        row.excused = !host.expect_keys("a host", HOST, report);
        let own = [("name", Field::Name), ("networkConfig", Field::NetworkData)];
        fill_from(&mut row, host, &[&own, METAL3_HOST].concat(), report);
        root_of_profile(&mut row, host.get("hardwareProfile"), report);
        row.boot_mac_key = Some("bootMACAddress");
        fill_bmc(&mut row, host, report);
        rows.push(row);
    }
    rows
}
