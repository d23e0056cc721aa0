//! The Secrets that hosts name, from whichever file they are in.

use std::collections::{BTreeMap, HashSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::hosts::LOGIN;
use super::report::{Report, suggestion};
use super::row::{Field, Row};
use super::tree::Node;
use crate::domain::objects::render::WITHHELD;
use crate::model::{Line, check_name};

const SECRET: &[&str] = &[
    "apiVersion",
    "data",
    "immutable",
    "kind",
    "metadata",
    "stringData",
    "type",
];
const METADATA: &str = "annotations creationTimestamp deletionGracePeriodSeconds deletionTimestamp \
    finalizers generateName generation labels managedFields name namespace ownerReferences \
    resourceVersion selfLink uid";
pub fn words(text: &str) -> Vec<&str> {
    text.split_whitespace().collect()
}

struct Secret<'a> {
    node: &'a Node,
    /// The first host that uses it for its BMC, with the line that says so.
    user: Option<(String, Line)>,
}

pub struct Secrets<'a> {
    /// By name, then namespace.
    all: BTreeMap<(&'a str, Option<&'a str>), Secret<'a>>,
    /// The logins that no host names: the likely fix for a host that names a wrong one.
    unused: Vec<&'a str>,
}

fn holds_login(secret: &Node) -> bool {
    ["data", "stringData"]
        .iter()
        .any(|field| secret.text_at(&[field, "username"]).is_some())
}
impl<'a> Secrets<'a> {
    /// `named` are those that some host names for its BMC.
    pub fn new(secrets: &[&'a Node], named: &HashSet<&str>, report: &mut Report) -> Self {
        let (mut all, mut unused) = (BTreeMap::new(), Vec::new());
        for &node in secrets {
            check_object(node, "a Secret", "v1", SECRET, report);
            let name = node
                .text_at(&["metadata", "name"])
                .filter(|name| check_name(name).is_ok());
            let Some(name) = name else {
                report.error(
                    node.line,
                    "this Secret has no valid metadata.name; check the indentation",
                );
                continue;
            };
            let key = (name, node.text_at(&["metadata", "namespace"]));
            if let Some(first) = all.insert(key, Secret { node, user: None }) {
                let text = format!(
                    "the Secret {name} is also {}; rename or remove one",
                    report.mention(first.node.line)
                );
                report.error(node.line, text);
            }
            if holds_login(node) && !named.contains(name) {
                unused.push(name);
            }
        }
        Self { all, unused }
    }

    /// An object with no namespace goes wherever it is applied, so it matches any but an exact match.
    fn find(&mut self, name: &'a str, namespace: Option<&'a str>) -> Option<&mut Secret<'a>> {
        if self.all.contains_key(&(name, namespace)) {
            return self.all.get_mut(&(name, namespace));
        }
        let same_name = self
            .all
            .range_mut((name, None)..)
            .take_while(|(key, _)| key.0 == name);
        let mut fitting =
            same_name.filter(|(key, _)| key.1.zip(namespace).is_none_or(|(a, b)| a == b));
        fitting.next().map(|(_, secret)| secret)
    }

    pub fn node(&mut self, name: &'a str, namespace: Option<&'a str>) -> Option<&'a Node> {
        Some(self.find(name, namespace)?.node)
    }
    fn fix(&self, host: &str) -> String {
        suggestion(
            &format!("{host}-bmc-secret"),
            self.unused.iter().copied().take(100),
        )
    }
}

pub fn check_object(
    node: &Node,
    what: &str,
    version: &str,
    keys: &[&str],
    report: &mut Report,
) -> bool {
    if node.text_at(&["apiVersion"]) != Some(version) {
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
pub fn copy_values(row: &mut Row, secret: &Node, keys: &[(&str, Field)], report: &mut Report) {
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
pub fn reference<'a>(
    node: &'a Node,
    key: &str,
    fix: impl Fn() -> String,
    report: &mut Report,
) -> Option<(&'a str, Line)> {
    let (value, line) = (node.get(key)?, node.entry(key)?.line);
    let name = value.text().filter(|name| check_name(name).is_ok());
    if name.is_none() && value.text() != Some("") {
        report.error(line, format!("{key} is not a valid name, which has only lower-case letters, digits, '-' and '.'{}", fix()));
    }
    Some((name?, line))
}

/// Gives a row the login in the Secret that `holder` names under `key`.
pub fn login<'a>(
    row: &mut Row,
    (holder, key): (&'a Node, &str),
    namespace: Option<&'a str>,
    secrets: &mut Secrets<'a>,
    report: &mut Report,
) {
    let host = row.title();
    let Some((name, line)) = reference(holder, key, || secrets.fix(&host), report) else {
        return;
    };
    let Some(secret) = secrets.find(name, namespace) else {
        // With no logins among the Secrets, as in an export of hosts, they come from the command line.
        if secrets.all.values().any(|secret| holds_login(secret.node)) {
            let fix = secrets.fix(&host);
            report.error(
                line,
                format!(
                    "{host} names the Secret {name}, which the inventory lacks in that namespace{fix}"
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
    // Otherwise they share it on purpose.
    if secrets.unused.is_empty() && !name.contains(&host) && !name.contains(&first.0) {
        return;
    }
    // The mistake is with the host that the Secret is not named after.
    let likeness = |host: &str| strsim::levenshtein(&format!("{host}-bmc-secret"), name);
    let mut pair = [(host, line), first];
    pair.sort_by_key(|(host, _)| std::cmp::Reverse(likeness(host)));
    let [(wrong, line), (right, there)] = pair;
    let there = report.mention(there);
    let fix = secrets.fix(&wrong);
    let text = format!(
        "{wrong} names the Secret {name}, as {right} does {there}, and each host needs its own{fix}"
    );
    report.error(line, text);
}
