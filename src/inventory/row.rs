//! One host as text, and the rules that turn it into a `Server`.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use super::report::{Problem, Report};
use crate::domain::host::manifest::network_secret_name;
use crate::model::{
    BmcAddress, HostName, Line, Listed, Login, Mac, RootHints, Server, StaticNetwork, check_name,
};

const MAX_PASSWORD: usize = 1024;
/// The most that a Secret holds.
const MAX_NETWORK_DATA: usize = 1 << 20;
/// An export of running hosts has these, and a run gives a new host its own.
const SET_BY_A_RUN: [&str; 7] = [
    "consumerRef",
    "customDeploy",
    "description",
    "externallyProvisioned",
    "image",
    "preprovisioningNetworkDataName",
    "userData",
];
/// Starts a value that Ansible Vault has encrypted.
pub const VAULT: &str = "$ANSIBLE_VAULT";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Field {
    Name,
    Address,
    Username,
    Password,
    PasswordFile,
    PasswordVariable,
    Insecure,
    BootMac,
    BootMode,
    RootDevice,
    NetworkData,
    NetworkDataFile,
    Labels,
    Namespace,
    Ip,
    Netmask,
    Gateway,
    Nameservers,
    Vlan,
    Architecture,
}

/// Each field's own name, then others that it goes by, EKS Anywhere's among them.
const NAMES: &[(Field, &[&str])] = &[
    (Field::Name, &["name", "hostname"]),
    (Field::Address, &["bmc_address", "bmc_ip"]),
    (Field::Username, &["bmc_username", "bmc_user", "username"]),
    (Field::Password, &["bmc_password", "password"]),
    (Field::PasswordFile, &["bmc_password_file"]),
    (Field::PasswordVariable, &["bmc_password_env"]),
    (Field::Insecure, &["bmc_insecure"]),
    (
        Field::BootMac,
        &["boot_mac", "mac", "boot_mac_address", "mac_address"],
    ),
    (Field::BootMode, &["boot_mode"]),
    (
        Field::RootDevice,
        &["root_device", "disk", "root_disk", "root_device_hints"],
    ),
    (Field::NetworkData, &["network_data"]),
    (Field::NetworkDataFile, &["network_data_file"]),
    (Field::Labels, &["labels"]),
    (Field::Namespace, &["namespace"]),
    (Field::Ip, &["ip_address"]),
    (Field::Netmask, &["netmask"]),
    (Field::Gateway, &["gateway"]),
    (Field::Nameservers, &["nameservers"]),
    (Field::Vlan, &["vlan_id"]),
    (Field::Architecture, &["architecture"]),
];

impl Field {
    /// The field that a header or key means, whatever its case and punctuation.
    pub fn named(name: &str) -> Option<Self> {
        fn letters(name: &str) -> impl Iterator<Item = char> {
            (name.chars().filter(|c| c.is_alphanumeric())).map(|c| c.to_ascii_lowercase())
        }
        let fits = |known: &&str| letters(known).eq(letters(name));
        let found = NAMES.iter().find(|(_, names)| names.iter().any(fits));
        found.map(|(field, _)| *field)
    }

    pub fn all_names() -> Vec<&'static str> {
        NAMES
            .iter()
            .flat_map(|(_, names)| *names)
            .copied()
            .collect()
    }

    pub fn name(self) -> &'static str {
        let found = NAMES.iter().find(|(field, _)| *field == self);
        found.map_or("", |(_, names)| names[0])
    }
}

pub struct Cell {
    pub line: Line,
    /// What the file calls this field.
    key: String,
    text: String,
}

#[derive(Default)]
pub struct Row {
    pub line: Line,
    cells: BTreeMap<Field, Cell>,
    pub root: Option<RootHints>,
    pub labels: BTreeMap<String, String>,
    pub nic_macs: BTreeMap<String, Mac>,
    /// Its keys that would change the node, and that no new host gets from us.
    pub left_out: Vec<String>,
    /// What its format calls the boot MAC, if not as we do.
    pub boot_mac_key: Option<&'static str>,
    /// In Metal3's own formats, an address with no scheme is IPMI.
    pub bare_is_ipmi: bool,
    /// Files of its format seldom have the BMC.
    pub bmc_elsewhere: bool,
    /// Its format has reported a mistake that may be why a field is missing.
    pub excused: bool,
}

impl Row {
    pub fn at(line: Line) -> Self {
        Self {
            line,
            ..Self::default()
        }
    }

    /// Sets a field, unless the text is blank.
    pub fn set(&mut self, field: Field, key: &str, line: Line, text: &str) {
        let text = match field {
            Field::Username | Field::Password | Field::NetworkData => text,
            // Text pasted from a web page brings zero-width characters along.
            _ => text
                .trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}')),
        };
        if !text.trim().is_empty() {
            let (key, text) = (key.into(), text.into());
            self.cells.insert(field, Cell { line, key, text });
        }
    }

    pub fn cell(&self, field: Field) -> Option<&Cell> {
        self.cells.get(&field)
    }

    /// A field's value, if it has a valid one.
    pub fn value<T: FromStr>(&self, field: Field) -> Option<T> {
        self.cell(field)?.text.parse().ok()
    }

    pub fn address(&self) -> Option<BmcAddress> {
        address(&self.cell(Field::Address)?.text, self.bare_is_ipmi).ok()
    }

    pub fn unset(&mut self, field: Field) {
        self.cells.remove(&field);
    }

    fn root_hints(&self) -> Option<RootHints> {
        self.value(Field::RootDevice).or(self.root.clone())
    }

    /// Whether both rows mean the same by `field`, however they spell it.
    fn agrees(&self, other: &Self, field: Field) -> bool {
        let [own, theirs] =
            [self, other].map(|row| row.cell(field).map_or("", |cell| cell.text.trim()));
        own == theirs
            || match field {
                Field::Address => self.address().zip(other.address()).is_some_and(|(a, b)| {
                    a == b || ((a.is_bare() || b.is_bare()) && a.same_system(&b))
                }),
                Field::BootMac => own
                    .parse::<Mac>()
                    .is_ok_and(|mac| Ok(mac) == theirs.parse()),
                Field::Insecure => truth(own).is_ok_and(|is| Ok(is) == truth(theirs)),
                Field::BootMode => own.eq_ignore_ascii_case(theirs),
                // Compared as hints.
                Field::RootDevice => other.root_hints().is_some(),
                _ => false,
            }
    }

    /// Takes what another file says of the same host. Neither file overrules the other.
    pub fn absorb(&mut self, other: Self, report: &mut Report) {
        let mut differ = |what: &str, here: Line, there: Line| {
            let text = format!(
                "{} has another {what} {}; correct or remove one",
                self.title(),
                report.mention(there)
            );
            report.error(here, text);
        };
        for (field, cell) in &other.cells {
            if let Some(own) = self.cell(*field).filter(|_| !self.agrees(&other, *field)) {
                differ(field.name(), cell.line, own.line);
            }
        }
        if self
            .root_hints()
            .zip(other.root_hints())
            .is_some_and(|(own, theirs)| own != theirs)
        {
            differ(Field::RootDevice.name(), other.line, self.line);
        }
        for (key, value) in &other.labels {
            if self.labels.get(key).is_some_and(|own| own != value) {
                differ(&format!("label {key}"), other.line, self.line);
            }
        }
        if other.cell(Field::Address).is_some() && self.address().is_none_or(|own| own.is_bare()) {
            self.unset(Field::Address);
            self.bare_is_ipmi = other.bare_is_ipmi;
        }
        for (field, cell) in other.cells {
            self.cells.entry(field).or_insert(cell);
        }
        self.root = self.root.take().or(other.root);
        self.labels.extend(other.labels);
        self.nic_macs.extend(other.nic_macs);
        self.left_out.extend(other.left_out);
        self.excused |= other.excused;
    }
    /// How messages refer to this row.
    pub fn title(&self) -> String {
        (self.value::<HostName>(Field::Name)).map_or("this host".into(), |name| name.to_string())
    }

    fn read<T>(
        &self,
        field: Field,
        report: &mut Report,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        let cell = self.cell(field)?;
        let complain = |why| {
            report.error(
                cell.line,
                format!("{} of {}: {why}", cell.key, self.title()),
            )
        };
        is_readable(&cell.text)
            .and_then(|()| parse(&cell.text))
            .map_err(complain)
            .ok()
    }

    fn read_file(
        &self,
        field: Field,
        references: &dyn References,
        report: &mut Report,
        check: impl FnOnce(String) -> Result<String, String>,
    ) -> Option<String> {
        let text = self.read(field, report, |path| {
            references.file(self.cell(field).map_or(0, |cell| cell.line.file), path)
        })?;
        report.affords(|| text.len(), self.line).then_some(())?;
        self.read(field, report, |_| check(text))
    }

    /// Complains unless at most one of `fields` is set, and tells whether any is.
    fn one_of(&self, fields: &[Field], report: &mut Report) -> bool {
        let given: Vec<_> = fields
            .iter()
            .filter_map(|field| self.cell(*field))
            .collect();
        if let [first, second, ..] = given[..] {
            let text = format!(
                "{} has both {} and {}; keep one",
                self.title(),
                first.key,
                second.key
            );
            report.error(second.line, text);
        }
        !given.is_empty()
    }

    fn login(&self, references: &dyn References, report: &mut Report) -> Option<Login> {
        let sources = [
            Field::Password,
            Field::PasswordFile,
            Field::PasswordVariable,
        ];
        let has_password = self.one_of(&sources, report);
        let checked = |password: String| match password.trim() {
            "" => Err("the password is empty".to_string()),
            long if long.len() > MAX_PASSWORD => {
                Err(format!("a password is at most {MAX_PASSWORD} bytes"))
            }
            _ => Ok(password),
        };
        let password = (self.read(Field::Password, report, |text| checked(text.into())))
            .or(self.read_file(Field::PasswordFile, references, report, checked))
            .or(self.read(Field::PasswordVariable, report, |name| {
                checked(references.variable(name)?)
            }));
        let missing = match (self.cell(Field::Username), has_password) {
            (Some(_), true) => {
                let username = self.read(Field::Username, report, |text| Ok(text.to_string()));
                return Login::new(&username?, &password?).ok();
            }
            (None, false) => return None,
            (None, true) => "a password but no username; add it",
            (Some(_), false) => {
                "a username but no password; add it or a reference to it, or leave out both and \
                 pass --bmc-username"
            }
        };
        if !self.excused {
            report.error(self.line, format!("{} has {missing}", self.title()));
        }
        None
    }

    fn network_data(&self, references: &dyn References, report: &mut Report) -> Option<String> {
        self.one_of(&[Field::NetworkData, Field::NetworkDataFile], report);
        let checked = |text: String| match text.len() {
            0 => Err("the network settings are empty".to_string()),
            1..=MAX_NETWORK_DATA => Ok(text),
            _ => Err("network settings are at most 1 MiB".into()),
        };
        (self.read(Field::NetworkData, report, |text| checked(text.into()))).or(self.read_file(
            Field::NetworkDataFile,
            references,
            report,
            checked,
        ))
    }

    fn network(&self, report: &mut Report) -> StaticNetwork {
        let ip = |text: &str| {
            text.parse::<IpAddr>()
                .map_err(|_| "this is not an IP address".into())
        };
        let vlan = |text: &str| {
            // A spreadsheet may save 40 as 40.0.
            let id = text
                .strip_suffix(".0")
                .unwrap_or(text)
                .parse()
                .ok()
                .filter(|id| (1..=4094).contains(id));
            id.ok_or("a VLAN is a number from 1 to 4094".into())
        };
        let nameservers = |text: &str| Ok(list(text).map(String::from).collect());
        StaticNetwork {
            address: self.read(Field::Ip, report, ip),
            netmask: self.read(Field::Netmask, report, |text| Ok(text.into())),
            gateway: self.read(Field::Gateway, report, ip),
            nameservers: self
                .read(Field::Nameservers, report, nameservers)
                .unwrap_or_default(),
            vlan: self.read(Field::Vlan, report, vlan),
        }
    }

    pub fn listed(&self, report: &mut Report) -> Option<Listed> {
        if self.cell(Field::Name).is_none() && !self.excused {
            report.error(self.line, "this host has no name; add one");
        }
        Some(Listed {
            name: self.read(Field::Name, report, host_name)?,
            address: self.value(Field::Ip),
        })
    }

    /// Checks every field, so that one mistake does not hide the next.
    pub fn into_server(self, references: &dyn References, report: &mut Report) -> Option<Server> {
        if report.is_full() {
            return None;
        }
        for (field, what) in [(Field::Name, "name"), (Field::Address, "BMC address")] {
            if self.cell(field).is_none() && !self.excused {
                report.error(
                    self.line,
                    format!(
                        "{} has no {what}; add one{}",
                        self.title(),
                        if self.bmc_elsewhere && field == Field::Address {
                            ", or give another inventory that has it with a second --inventory"
                        } else {
                            ""
                        }
                    ),
                );
            }
        }
        let name = self.read(Field::Name, report, host_name);
        let bmc = self.read(Field::Address, report, |text| {
            address(text, self.bare_is_ipmi)
        });
        let login = self.login(references, report);
        let insecure = self.read(Field::Insecure, report, truth);
        let boot_mac = self.read(Field::BootMac, report, str::parse);
        let boot_mode = self.read(Field::BootMode, report, str::parse);
        let root = self.read(Field::RootDevice, report, str::parse);
        let network_data = self.network_data(references, report);
        let network = self.network(report);
        let labels = self.read(Field::Labels, report, labels);
        let namespace = self.read(Field::Namespace, report, |text| {
            check_name(text).map(|()| text.into())
        });
        let architecture = self.read(Field::Architecture, report, architecture);
        if !self.left_out.is_empty() {
            let text = format!(
                "the new manifest of {} leaves out {}",
                self.title(),
                self.left_out.join(", ")
            );
            report.dropped.push(Problem {
                line: self.line,
                text,
            });
        }
        let file = report.files.get(self.line.file).map_or("", String::as_str);
        Some(Server {
            place: format!("{file}:{}", self.line.number),
            boot_mac_key: self.boot_mac_key.unwrap_or(Field::BootMac.name()),
            nic_macs: self.nic_macs,
            architecture,
            left_out: self
                .left_out
                .into_iter()
                .filter(|key| !SET_BY_A_RUN.contains(&key.as_str()))
                .collect(),
            name: name?,
            bmc: bmc?,
            login,
            insecure,
            boot_mac,
            boot_mode,
            root: root.or(self.root),
            network_data: network_data.map(Into::into),
            is_on_dhcp: false,
            network,
            labels: labels.unwrap_or(self.labels),
            namespace,
            line: self.line,
        })
    }
}

pub fn is_readable(text: &str) -> Result<(), String> {
    if text.contains(char::REPLACEMENT_CHARACTER) {
        return Err("it has a character that is not UTF-8; save the file as UTF-8".into());
    }
    if text.starts_with(VAULT) {
        return Err("it is encrypted with Ansible Vault; give it as plain text".into());
    }
    Ok(())
}

/// As Metal3 spells it.
fn architecture(text: &str) -> Result<String, String> {
    match text.to_lowercase().as_str() {
        "x86_64" | "amd64" => Ok("x86_64".into()),
        "aarch64" | "arm64" => Ok("aarch64".into()),
        other @ ("ppc64le" | "s390x") => Ok(other.into()),
        _ => Err("write x86_64 or aarch64".into()),
    }
}

fn host_name(text: &str) -> Result<HostName, String> {
    let name: HostName = text
        .parse()
        .map_err(|why| match check_name(&text.to_lowercase()) {
            Ok(()) => "write it in lower case, as Kubernetes requires".into(),
            Err(_) => why,
        })?;
    let digits = text.replace('-', "");
    if digits.len() == 32 && digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err("Metal3 refuses a name that looks like a UUID".into());
    }
    check_name(&network_secret_name(&name))
        .map_err(|_| "it is too long to name its Secrets after")?;
    Ok(name)
}

fn address(text: &str, bare_is_ipmi: bool) -> Result<BmcAddress, String> {
    // EKS Anywhere writes an IPv6 address without brackets, and never with a port.
    if !bare_is_ipmi && text.parse::<Ipv6Addr>().is_ok() {
        return format!("[{text}]").parse();
    }
    let address: BmcAddress = text.parse()?;
    if bare_is_ipmi && address.is_bare() {
        return BmcAddress::from_cluster(text);
    }
    Ok(address)
}

pub fn truth(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "no" | "n" | "off" | "0" => Ok(false),
        _ => Err("write true or false".into()),
    }
}

fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split('|')
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

fn labels(text: &str) -> Result<BTreeMap<String, String>, String> {
    let mut labels = BTreeMap::new();
    for pair in list(text) {
        let (key, value) = pair
            .split_once('=')
            .ok_or("write labels as key=value|key=value")?;
        let (key, value) = (key.trim(), value.trim());
        check_label(key, value)?;
        if labels.insert(key.into(), value.into()).is_some() {
            return Err("a label is given twice".into());
        }
    }
    Ok(labels)
}

pub fn check_label(key: &str, value: &str) -> Result<(), String> {
    let word = |text: &str| {
        let edge = |c: char| c.is_ascii_alphanumeric();
        let inner = text.chars().all(|c| edge(c) || "-_.".contains(c));
        text.len() <= 63 && inner && text.starts_with(edge) && text.ends_with(edge)
    };
    let (prefix, name) = key.split_once('/').unwrap_or(("none", key));
    if check_name(prefix).is_ok() && word(name) && (value.is_empty() || word(value)) {
        return Ok(());
    }
    Err("a label's key and value are at most 63 letters, digits, '-', '_' and '.'".into())
}

/// What an inventory can refer to instead of holding. Errors do not repeat the reference.
pub trait References {
    /// `path` as the inventory's file of index `from` gives it.
    fn file(&self, from: usize, path: &str) -> Result<String, String>;
    fn variable(&self, name: &str) -> Result<String, String>;
    /// Whether a folder of this name stands beside the file.
    fn has_folder(&self, _from: usize, _name: &str) -> bool {
        false
    }
}
