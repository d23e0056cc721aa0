//! Groups of hosts, and the variables that each host inherits.

use std::collections::{BTreeMap, HashMap};

use super::variables;
use crate::inventory::report::Report;
use crate::inventory::row::{References, Row};
use crate::inventory::tree::{KeyValue, Node};
use crate::model::Line;

const MAX_GROUPS: usize = 1_000;

#[derive(Default)]
pub(super) struct Group {
    pub variables: Vec<KeyValue>,
    pub parents: Vec<String>,
}

#[derive(Default)]
struct Host {
    line: Line,
    variables: Vec<KeyValue>,
    groups: Vec<String>,
}

#[derive(Default)]
pub struct Groups {
    groups: BTreeMap<String, Group>,
    hosts: BTreeMap<String, Host>,
}

impl Groups {
    pub(super) fn group(&mut self, name: &str) -> &mut Group {
        self.groups.entry(name.into()).or_default()
    }

    pub(super) fn add_host(
        &mut self,
        name: &str,
        line: Line,
        group: &str,
        variables: impl IntoIterator<Item = KeyValue>,
    ) {
        let host = self.hosts.entry(name.into()).or_insert(Host {
            line,
            ..Host::default()
        });
        host.groups.push(group.into());
        host.variables.extend(variables);
    }

    fn add_yaml(
        &mut self,
        KeyValue {
            key: name, value, ..
        }: &KeyValue,
        report: &mut Report,
    ) {
        if value.is_null() || !value.expect_keys("a group", &["children", "hosts", "vars"], report)
        {
            return;
        }
        let under = |key, report: &mut Report| match value.get(key) {
            Some(node) if node.is_map() || node.expect_keys(key, &[], report) => node.entries(),
            _ => &[],
        };
        self.group(name)
            .variables
            .extend_from_slice(under("vars", report));
        for host in under("hosts", report) {
            if host.value.is_null()
                || host.value.is_map()
                || host.value.expect_keys("a host", &[], report)
            {
                self.add_host(&host.key, host.line, name, host.value.entries().to_vec());
            }
        }
        for child in under("children", report) {
            self.group(&child.key).parents.push(name.clone());
            self.add_yaml(child, report);
        }
    }

    /// How many groups stand above each one. `None` if a group is its own ancestor.
    fn depths(&self) -> Option<HashMap<&str, usize>> {
        let mut depths = HashMap::from([("all", 0)]);
        for _ in 0..64 {
            let before = depths.clone();
            for (name, group) in self.groups.iter().filter(|(name, _)| *name != "all") {
                let above = group
                    .parents
                    .iter()
                    .map(|parent| *before.get(parent.as_str()).unwrap_or(&1));
                depths.insert(name, above.max().unwrap_or(0) + 1);
            }
            if depths == before {
                return Some(depths);
            }
        }
        None
    }

    /// A host's groups in Ansible's order: a later one overrules an earlier one.
    fn lineage<'a>(&'a self, host: &'a Host, depths: &HashMap<&str, usize>) -> Vec<&'a str> {
        let (mut open, mut seen) = (
            Vec::from_iter(&host.groups),
            std::collections::BTreeSet::from(["all"]),
        );
        while let Some(name) = open.pop() {
            if seen.insert(name) {
                open.extend(
                    self.groups
                        .get(name)
                        .into_iter()
                        .flat_map(|group| &group.parents),
                );
            }
        }
        let priority = |name: &str| {
            let mut own = self.groups.get(name)?.variables.iter();
            own.rfind(|entry| entry.key == "ansible_group_priority")?
                .value
                .text()?
                .parse::<i64>()
                .ok()
        };
        let mut names = Vec::from_iter(seen);
        names.sort_by_cached_key(|name| {
            (*depths.get(name).unwrap_or(&1), priority(name).unwrap_or(1))
        });
        names
    }

    pub fn rows(&self, report: &mut Report) -> Vec<Row> {
        report.ansible_files.push(report.file);
        let start = report.line(1);
        let Some(depths) = (self.groups.len() <= MAX_GROUPS)
            .then(|| self.depths())
            .flatten()
        else {
            report.error(
                start,
                format!("the limit is {MAX_GROUPS} groups, and no group may be its own child"),
            );
            return Vec::new();
        };
        if report.too_many(self.hosts.len(), start) {
            return Vec::new();
        }
        let row = |(name, host): (&String, &Host)| {
            let groups = self.lineage(host, &depths);
            let inherited = groups
                .iter()
                .filter_map(|name| self.groups.get(*name))
                .map(|group| &group.variables);
            let levels = inherited.chain([&host.variables]).zip(0..);
            let all =
                levels.flat_map(|(entries, level)| entries.iter().map(move |entry| (entry, level)));
            report
                .affords(|| all.clone().count(), host.line)
                .then_some(())?;
            let levels = all
                .clone()
                .map(|(entry, level)| (entry.key.as_str(), level))
                .collect();
            let variables = all.map(|(entry, _)| (entry.key.as_str(), entry)).collect();
            variables::Host {
                name,
                line: host.line,
                groups,
                variables,
                levels,
            }
            .row(report)
        };
        self.hosts.iter().filter_map(row).collect()
    }
}

/// `None` unless each key of the document is a group.
pub fn yaml(document: &Node, report: &mut Report) -> Option<Groups> {
    let is_group = |entry: &KeyValue| {
        ["children", "hosts"]
            .iter()
            .any(|key| entry.value.get(key).is_some_and(Node::is_map))
    };
    document.entries().iter().any(is_group).then(|| {
        let mut groups = Groups::default();
        document
            .entries()
            .iter()
            .for_each(|group| groups.add_yaml(group, report));
        groups
    })
}

/// Ansible reads these folders too, and they may overrule the file.
pub fn warn_of_folders(references: &dyn References, report: &mut Report) {
    for file in report.ansible_files.clone() {
        for folder in ["group_vars", "host_vars"]
            .into_iter()
            .filter(|name| references.has_folder(file, name))
        {
            let text = format!(
                "the folder {folder} is not read; to include it, give the output of `ansible-inventory -i FILE --list --yaml` instead"
            );
            report.warn(Line { file, number: 1 }, text);
        }
    }
}
