//! The variables of the common OpenShift playbooks: baremetal-deploy, crucible and redhatci.ocp.

use std::collections::HashMap;

use crate::domain::objects::render::yaml;
use crate::inventory::hosts::{fill, root_of_profile};
use crate::inventory::report::Report;
use crate::inventory::row::{Field, Row, VAULT};
use crate::inventory::tree::{KeyValue, Node};
use crate::model::slip_of;
use crate::model::{Line, RootHints};
use serde_json::Value;

const ROOT_NAMES: &[&str] = &[
    "root_device",
    "root_device_hints",
    "install_disk",
    "installation_disk_path",
];
/// Of the names of one field, the one that is set nearest to the host counts, and then the first.
const NAMES: &[(Field, &[&str])] = &[
    (Field::Name, &["name"]),
    (Field::Address, &["bmc_address", "bmc_ip", "ipmi_address"]),
    (
        Field::Username,
        &["bmc_user", "bmc_username", "ipmi_user", "ipmi_username"],
    ),
    (Field::Password, &["bmc_password", "ipmi_password"]),
    (Field::PasswordFile, &["bmc_password_file"]),
    (Field::PasswordVariable, &["bmc_password_env"]),
    (
        Field::Insecure,
        &["bmc_insecure", "disable_bmc_certificate_verification"],
    ),
    (
        Field::BootMac,
        &["boot_mac", "provision_mac", "mac_address", "mac"],
    ),
    (Field::BootMode, &["boot_mode", "bootmode"]),
    (Field::RootDevice, ROOT_NAMES),
    (Field::NetworkDataFile, &["network_data_file"]),
    (Field::Architecture, &["architecture"]),
];
const NODE_GROUPS: [&str; 5] = ["master", "worker", "node", "control", "arbiter"];
const SERVICE_GROUPS: [&str; 7] = [
    "bastion",
    "bastions",
    "provisioner",
    "registry_host",
    "services",
    "vm_host",
    "vm_hosts",
];
/// They change a node in ways that only their playbook knows.
const LEFT_OUT: [&str; 6] = [
    "installer_args",
    "ignition_config_override",
    "labels",
    "master_network_config_template",
    "network_config_template",
    "worker_network_config_template",
];

pub struct Host<'a> {
    pub name: &'a str,
    pub line: Line,
    pub groups: Vec<&'a str>,
    pub variables: HashMap<&'a str, &'a KeyValue>,
    /// How near to the host each variable is set. Its own have the highest number.
    pub levels: HashMap<&'a str, usize>,
}

impl Host<'_> {
    /// Fills in each `{{ variable }}`. `None` if the text needs more of Ansible than that.
    fn expand(&self, text: &str) -> Option<String> {
        let mut text = text.to_string();
        for _ in 0..16 {
            let Some((before, rest)) = text.split_once("{{") else {
                return Some(text).filter(|text| !text.contains("{%") && !text.starts_with(VAULT));
            };
            let (inside, after) = rest.split_once("}}")?;
            let name = inside
                .trim()
                .trim_end_matches("mandatory")
                .trim_end()
                .trim_end_matches('|')
                .trim();
            let value = match name {
                "inventory_hostname" => self.name,
                _ => self
                    .variables
                    .get(name)?
                    .value
                    .text()
                    .filter(|value| value.len() < 4096)?,
            };
            text = [before, value, after].concat();
        }
        None
    }

    fn expand_all(&self, value: &mut Value) -> Option<()> {
        match value {
            Value::String(text) => *text = self.expand(text)?,
            Value::Array(items) => items
                .iter_mut()
                .try_for_each(|item| self.expand_all(item))?,
            Value::Object(fields) => fields
                .values_mut()
                .try_for_each(|field| self.expand_all(field))?,
            _ => {}
        }
        Some(())
    }

    fn level(&self, name: &str) -> Option<usize> {
        self.levels.get(name).copied()
    }

    /// As [`fill`], with the templates inside a mapping filled in.
    fn fill(&self, row: &mut Row, field: Field, entry: &KeyValue, report: &mut Report) {
        if !report.affords(|| entry.value.size(), entry.line) {
            return;
        }
        let written = entry.value.to_json(false);
        let mut value = written.clone();
        match self.expand_all(&mut value) {
            Some(()) if value == written => fill(row, field, entry, report),
            Some(()) if field == Field::NetworkData => {
                row.set(field, &entry.key, entry.line, &yaml(&[value]))
            }
            _ => report.error(
                entry.line,
                format!(
                    "{} has a template that only Ansible can fill in; write its value",
                    entry.key
                ),
            ),
        }
    }

    fn entry(&self, names: &[&str], report: &mut Report) -> Option<KeyValue> {
        let given = names
            .iter()
            .filter_map(|name| self.variables.get(name))
            .filter(|entry| !entry.value.is_null());
        let entry = *given.rev().max_by_key(|entry| self.level(&entry.key))?;
        let Some(text) = entry.value.text() else {
            return Some(entry.clone());
        };
        let KeyValue { key, line, .. } = entry;
        match self.expand(text) {
_ if entry.value.has_comment() => report.error(*line, format!("Ansible takes the comment after {key} as a part of the value; move it to its own line, or put the value in quotes")),
            Some(text) => return Some(KeyValue { value: Node::plain(*line, &text), ..entry.clone() }),
            None if key.contains("user") || key.contains("password") => report.warn(*line, format!("{key} is a template or is encrypted, so the login is not read; give --bmc-username and --bmc-password-file")),
            None => report.error(*line, format!("{key} is a template that only Ansible can fill in; write its value")),
        }
        None
    }

    fn text(&self, name: &str, report: &mut Report) -> Option<String> {
        Some(
            self.entry(&[name], report)?
                .value
                .text()?
                .trim()
                .to_string(),
        )
        .filter(|text| !text.is_empty())
    }

    fn is_node(&self, report: &mut Report) -> bool {
        if self
            .groups
            .iter()
            .any(|group| SERVICE_GROUPS.contains(group))
            && !self.is_in_node_group()
        {
            return false;
        }
        let has_bmc = self
            .variables
            .keys()
            .any(|key| key.starts_with("bmc_") || key.starts_with("ipmi_"));
        let is_node = has_bmc || self.is_in_node_group() || report.names_only;
        if !is_node {
            report.warn(
                self.line,
                "this host has no bmc_address and is in no group of nodes, so it is not used",
            );
        }
        is_node
    }

    fn is_in_node_group(&self) -> bool {
        self.groups
            .iter()
            .any(|group| NODE_GROUPS.iter().any(|word| group.contains(word)))
    }

    /// A port other than IPMI's own belongs to a virtual BMC, which speaks nothing else.
    fn add_port(&self, row: &mut Row, report: &mut Report) {
        let Some(address) = row
            .address()
            .filter(|own| own.is_bare() && own.authority() == own.host())
        else {
            return;
        };
        let host = address.host();
        let full = match (
            self.text("redfish_port", report),
            self.text("ipmi_port", report),
        ) {
            (Some(port), _) => format!("{host}:{port}"),
            (None, Some(port)) if port != "623" => format!("ipmi://{host}:{port}"),
            (None, _) => return,
        };
        row.set(
            Field::Address,
            "the BMC's address and port",
            self.line,
            &full,
        );
    }

    fn add_root(&self, row: &mut Row, report: &mut Report) {
        match (
            self.text("root_device_hint", report),
            self.text("root_device_hint_value", report),
        ) {
            (Some(_), Some(_))
                if self.level("root_device_hint_value")
                    < ROOT_NAMES.iter().filter_map(|name| self.level(name)).max() => {}
            (Some(key), Some(value)) => {
                row.unset(Field::RootDevice);
                let mut hints = RootHints::default();
                match hints.set(&key, &value) {
                    Ok(()) => row.root = Some(hints),
                    Err(why) => report.error(
                        self.line,
                        format!("root_device_hint of {}: {why}", row.title()),
                    ),
                }
            }
            (None, None) => {}
            _ => report.error(
                self.line,
                format!(
                    "{} needs both root_device_hint and root_device_hint_value",
                    row.title()
                ),
            ),
        }
        if row.cell(Field::RootDevice).is_none() {
            root_of_profile(
                row,
                self.entry(&["hardware_profile"], report)
                    .map(|entry| entry.value)
                    .as_ref(),
                report,
            );
        }
    }

    fn add_network(&self, row: &mut Row, report: &mut Report) {
        if let Some(entry) = self.entry(&["network_data", "network_config"], report) {
            self.fill(
                row,
                Field::NetworkData,
                entry.value.entry("raw").unwrap_or(&entry),
                report,
            );
        }
        let map = self
            .variables
            .get("mac_interface_map")
            .and_then(|entry| entry.value.items());
        for pair in map.unwrap_or_default() {
            let text = |key| self.expand(pair.text_at(&[key])?);
            match text("logical_nic_name").zip(text("mac_address").and_then(|mac| mac.parse().ok())) {
                Some((name, mac)) => drop(row.nic_macs.insert(name, mac)),
                None => report.error(pair.line, "each item of mac_interface_map needs a logical_nic_name and a valid mac_address"),
            }
        }
    }

    /// A playbook may have any variable, so only one that is nearly a name of ours, and stands alone, is a slip.
    fn check_slips(&self, report: &mut Report) {
        for (_, names) in NAMES
            .iter()
            .filter(|(_, names)| !names.iter().any(|name| self.variables.contains_key(name)))
        {
            for entry in self.variables.values().filter(|entry| {
                entry.key != "root_device_hint"
                    && NAMES
                        .iter()
                        .all(|(_, all)| !all.contains(&entry.key.as_str()))
            }) {
                if let Some(near) = slip_of(&entry.key, names).filter(|near| {
                    near.len() > 4
                        && strsim::damerau_levenshtein(&entry.key.to_lowercase(), near) <= 1
                }) {
                    report.error(
                        entry.line,
                        format!(
                            "the variable {} is not used; did you mean {near}?",
                            entry.shown()
                        ),
                    );
                }
            }
        }
    }

    pub fn row(&self, report: &mut Report) -> Option<Row> {
        if !self.is_node(report) {
            return None;
        }
        let mut row = Row::at(self.line);
        (row.bmc_elsewhere, row.boot_mac_key) = (true, Some("mac_address"));
        if self.name.contains('[') {
            report.error(
                self.line,
                "a range of hosts cannot give each its own BMC; list them one by one",
            );
            return None;
        }
        row.set(Field::Name, "the name", self.line, self.name);
        let mut lacks_login = false;
        for (field, names) in NAMES {
            match self.entry(names, report) {
                Some(entry) => self.fill(&mut row, *field, &entry, report),
                None => {
                    lacks_login |= matches!(field, Field::Username | Field::Password)
                        && names.iter().any(|name| self.variables.contains_key(name))
                }
            }
        }
        if lacks_login {
            row.unset(Field::Username);
            row.unset(Field::Password);
        }
        self.add_port(&mut row, report);
        self.add_root(&mut row, report);
        self.add_network(&mut row, report);
        self.check_slips(report);
        row.left_out = LEFT_OUT
            .iter()
            .filter(|key| self.variables.contains_key(*key))
            .map(|key| key.to_string())
            .collect();
        Some(row)
    }
}
