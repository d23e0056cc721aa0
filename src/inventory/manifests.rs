//! BareMetalHost and Secret manifests, checked for the slips that `oc` lets through.

use std::collections::{BTreeMap, HashSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::hosts::{LOGIN, METAL3_BMC, METAL3_HOST, fill_from};
use super::report::{Problem, Report, slip_of, suggestion};
use super::row::{Field, Row};
use super::tree::Node;
use crate::manifest::render::WITHHELD;
use crate::model::{Kind, check_name};
use crate::platform::resource;

const HOST: &[&str] = &["apiVersion", "kind", "metadata", "spec", "status"];
const SECRET: &[&str] = &[
    "apiVersion",
    "data",
    "immutable",
    "kind",
    "metadata",
    "stringData",
    "type",
];
const BMC: &[&str] = &[
    "address",
    "credentialsName",
    "disableCertificateVerification",
];
const METADATA: &str = "annotations creationTimestamp deletionGracePeriodSeconds deletionTimestamp \
    finalizers generateName generation labels managedFields name namespace ownerReferences \
    resourceVersion selfLink uid";
/// The keys of a host's spec that a `Server` carries, or that every new host gets.
const SPEC_KEPT: &str = "automatedCleaningMode bmc bootMACAddress bootMode hardwareProfile online \
    preprovisioningNetworkDataName rootDeviceHints";
const SPEC_DROPPED: &str = "architecture consumerRef customDeploy description disablePowerOff \
    externallyProvisioned firmware image inspectionMode metaData networkData raid taints userData";

fn words(text: &str) -> Vec<&str> {
    text.split_whitespace().collect()
}

fn text_at<'a>(node: &'a Node, path: &[&str]) -> Option<&'a str> {
    let text = path
        .iter()
        .try_fold(node, |node, key| node.get(key))?
        .text()?;
    Some(text.trim()).filter(|text| !text.is_empty())
}

struct Secret<'a> {
    node: &'a Node,
    /// The first host that uses it for its BMC, with the line that says so.
    user: Option<(String, usize)>,
}

struct Secrets<'a> {
    /// By name, then namespace.
    all: BTreeMap<(&'a str, Option<&'a str>), Secret<'a>>,
    /// The logins that no host names: the likely fix for a host that names a wrong one.
    unused: Vec<&'a str>,
}

impl<'a> Secrets<'a> {
    fn new(secrets: &[&'a Node], hosts: &[&'a Node], report: &mut Report) -> Self {
        let named = hosts
            .iter()
            .filter_map(|host| text_at(host, &["spec", "bmc", "credentialsName"]));
        let named: HashSet<_> = named.collect();
        let (mut all, mut unused) = (BTreeMap::new(), Vec::new());
        for &node in secrets {
            check_object(node, "a Secret", "v1", SECRET, report);
            let name = text_at(node, &["metadata", "name"]).filter(|name| check_name(name).is_ok());
            let Some(name) = name else {
                report.error(
                    node.line,
                    "this Secret has no valid metadata.name; check the indentation",
                );
                continue;
            };
            let key = (name, text_at(node, &["metadata", "namespace"]));
            if let Some(first) = all.insert(key, Secret { node, user: None }) {
                let text = format!(
                    "the Secret {name} is also on line {}; rename or remove one",
                    first.node.line
                );
                report.error(node.line, text);
            }
            let holds_login = ["data", "stringData"]
                .iter()
                .any(|field| text_at(node, &[field, "username"]).is_some());
            if holds_login && !named.contains(name) {
                unused.push(name);
            }
        }
        Self { all, unused }
    }

    /// An object with no namespace goes wherever it is applied, so it matches any.
    fn find(&mut self, name: &'a str, namespace: Option<&'a str>) -> Option<&mut Secret<'a>> {
        let same_name = self
            .all
            .range_mut((name, None)..)
            .take_while(|(key, _)| key.0 == name);
        let mut fitting =
            same_name.filter(|(key, _)| key.1.zip(namespace).is_none_or(|(a, b)| a == b));
        fitting.next().map(|(_, secret)| secret)
    }

    fn fix(&self, host: &str) -> String {
        suggestion(
            &format!("{host}-bmc-secret"),
            self.unused.iter().copied().take(100),
        )
    }
}

fn check_object(
    node: &Node,
    what: &str,
    version: &str,
    keys: &[&str],
    report: &mut Report,
) -> bool {
    if text_at(node, &["apiVersion"]) != Some(version) {
        let line = node
            .entry("apiVersion")
            .map_or(node.line, |entry| entry.line);
        report.error(line, format!("the apiVersion of {what} is {version}"));
    }
    let metadata = node.get("metadata");
    node.expect_keys(what, keys, report)
        & metadata.is_none_or(|metadata| metadata.expect_keys("metadata", &words(METADATA), report))
}

/// Copies a Secret's keys into a row. As on the API server, `stringData` wins over `data`.
fn copy_values(row: &mut Row, secret: &Node, keys: &[(&str, Field)], report: &mut Report) {
    if !report.affords(|| secret.size(), secret.line) {
        return;
    }
    for (key, field) in keys {
        let entry_in = |section| secret.get(section)?.entry(key);
        let (line, text) = match (entry_in("stringData"), entry_in("data")) {
            (Some(plain), _) => (plain.line, plain.value.text().map(String::from)),
            (None, Some(encoded)) if encoded.value.text() == Some(WITHHELD) => continue,
            (None, Some(encoded)) => {
                let text = encoded
                    .value
                    .text()
                    .map(|text| text.replace(['\r', '\n'], ""));
                let bytes = text.and_then(|text| STANDARD.decode(text).ok());
                (
                    encoded.line,
                    bytes.and_then(|bytes| String::from_utf8(bytes).ok()),
                )
            }
            (None, None) => (secret.line, Some(String::new())),
        };
        let why = match text {
            Some(text) if !text.trim().is_empty() => {
                row.set(*field, key, line, &text);
                continue;
            }
            Some(_) => format!("this Secret has no {key}; add it, in lower case"),
            None => format!(
                "{key} cannot be read; under data it is base64, and under stringData quoted text"
            ),
        };
        report.error(line, why);
        row.excused = true;
    }
}

/// The Secret name under `key`, with its line, if it is a name at all.
fn reference<'a>(
    node: &'a Node,
    key: &str,
    fix: impl Fn() -> String,
    report: &mut Report,
) -> Option<(&'a str, usize)> {
    let (value, line) = (node.get(key)?, node.entry(key)?.line);
    let name = value.text().filter(|name| check_name(name).is_ok());
    if name.is_none() && value.text() != Some("") {
        report.error(line, format!("{key} is not a valid name, which has only lower-case letters, digits, '-' and '.'{}", fix()));
    }
    Some((name?, line))
}

fn login<'a>(
    row: &mut Row,
    bmc: &'a Node,
    namespace: Option<&'a str>,
    secrets: &mut Secrets<'a>,
    report: &mut Report,
) {
    let host = row.title();
    let Some((name, line)) = reference(bmc, "credentialsName", || secrets.fix(&host), report)
    else {
        return;
    };
    let Some(secret) = secrets.find(name, namespace) else {
        // An export of hosts alone has no Secrets; the login then comes from the command line.
        if !secrets.all.is_empty() {
            let fix = secrets.fix(&host);
            report.error(
                line,
                format!(
                    "{host} names the Secret {name}, which this file lacks in that namespace{fix}"
                ),
            );
        }
        return;
    };
    copy_values(row, secret.node, LOGIN, report);
    let Some(first) = secret.user.clone() else {
        secret.user = Some((host, line));
        return;
    };
    // The mistake is with the host that the Secret is not named after.
    let likeness = |host: &str| strsim::levenshtein(&format!("{host}-bmc-secret"), name);
    let mut pair = [(host, line), first];
    pair.sort_by_key(|(host, _)| std::cmp::Reverse(likeness(host)));
    let [(wrong, line), (right, there)] = pair;
    let fix = secrets.fix(&wrong);
    let text = format!(
        "{wrong} names the Secret {name}, as {right} does on line {there}, and each host needs its own{fix}"
    );
    report.error(line, text);
}

fn host<'a>(node: &'a Node, secrets: &mut Secrets<'a>, report: &mut Report) -> Row {
    let mut row = Row::at(node.line);
    row.bare_is_ipmi = true;
    let version = resource(Kind::BareMetalHost).api_version();
    row.excused = !check_object(node, "a BareMetalHost", &version, HOST, report);
    if let Some(metadata) = node.get("metadata") {
        let keys = [
            ("name", Field::Name),
            ("namespace", Field::Namespace),
            ("labels", Field::Labels),
        ];
        fill_from(&mut row, metadata, &keys, report);
    }
    let Some(spec) = node.get("spec") else {
        return row;
    };
    row.excused |= !spec.expect_keys(
        "spec",
        &[words(SPEC_KEPT), words(SPEC_DROPPED)].concat(),
        report,
    );
    fill_from(&mut row, spec, METAL3_HOST, report);
    let namespace = text_at(node, &["metadata", "namespace"]);
    if let Some(bmc) = spec.get("bmc") {
        row.excused |= !bmc.expect_keys("bmc", BMC, report);
        fill_from(&mut row, bmc, METAL3_BMC, report);
        login(&mut row, bmc, namespace, secrets, report);
    }

    let mut dropped = words(SPEC_DROPPED);
    dropped.retain(|key| {
        spec.get(key)
            .is_some_and(|value| value.text() != Some("false"))
    });
    let network = "preprovisioningNetworkDataName";
    if let Some((name, _)) = reference(spec, network, String::new, report) {
        if let Some(secret) = secrets.find(name, namespace) {
            copy_values(
                &mut row,
                secret.node,
                &[("nmstate", Field::NetworkData)],
                report,
            );
        }
        dropped.extend(row.cell(Field::NetworkData).is_none().then_some(network));
    }
    if !dropped.is_empty() {
        let text = format!(
            "the new manifest of {} leaves out {}",
            row.title(),
            dropped.join(", ")
        );
        report.dropped.push(Problem {
            line: spec.line,
            text,
        });
    }
    row
}

pub fn rows(documents: &[Node], report: &mut Report) -> Vec<Row> {
    let objects = documents.iter().flat_map(|document| {
        let is_list = text_at(document, &["kind"]).is_some_and(|kind| kind.ends_with("List"));
        let items = document
            .get("items")
            .and_then(Node::items)
            .filter(|_| is_list);
        items.unwrap_or(std::slice::from_ref(document))
    });
    let (mut hosts, mut secrets) = (Vec::new(), Vec::new());
    for object in objects {
        let line = object.entry("kind").map_or(object.line, |entry| entry.line);
        match text_at(object, &["kind"]) {
            Some("BareMetalHost") => hosts.push(object),
            Some("Secret") => secrets.push(object),
            Some(other) => match slip_of(other, &["BareMetalHost", "Secret"]) {
                Some(near) => {
                    report.error(line, format!("there is no such kind; did you mean {near}?"))
                }
                None => report.warn(
                    line,
                    "this object is neither a BareMetalHost nor a Secret, and is not used",
                ),
            },
            None => report.error(line, "this document has no kind; look for a stray ---"),
        }
        if report.too_many(hosts.len(), line) {
            return Vec::new();
        }
    }
    let mut secrets = Secrets::new(&secrets, &hosts, report);
    (hosts
        .into_iter()
        .map(|node| host(node, &mut secrets, report)))
    .collect()
}
