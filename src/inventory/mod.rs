//! Host files in every accepted format, recognised by content. Pure.
//!
//! Each format fills `Row`s with text; one place then checks the values, so that every format
//! has the same rules. No message quotes a value other than a valid name, MAC or address: a
//! misplaced comma can put a password in any column.

mod ansible;
mod hosts;
mod installers;
mod manifests;
mod merge;
#[cfg(test)]
mod properties;
mod report;
mod row;
mod secrets;
mod table;
mod tree;
mod unique;

pub use report::Problem;
pub use row::References;

use itertools::Itertools;
use report::Report;
use row::Row;
use tree::Node;

use crate::model::{Line, Listed, Server};

#[derive(Debug)]
pub struct Inventory {
    pub servers: Vec<Server>,
    pub warnings: Vec<Problem>,
    /// Settings of a manifest that a `Server` cannot carry into a new one.
    pub dropped: Vec<Problem>,
}

pub struct File {
    pub name: String,
    pub text: String,
    /// It was found in a folder, which may hold other files too.
    pub in_folder: bool,
}

/// The hosts of a file that holds no Kubernetes objects.
fn yaml_rows(documents: &[Node], file: &File, report: &mut Report) -> Vec<Row> {
    let has_hosts = |node: &Node| {
        node.items().is_some()
            || node.get("hosts").is_some()
            || node.at(&["platform", "baremetal", "hosts"]).is_some()
    };
    match documents {
        // As a failed export leaves it.
        [] if !file.in_folder && report.files.len() > 1 && report.errors.is_empty() => {
            report.error(report.line(1), "this file is empty");
            Vec::new()
        }
        [] => Vec::new(),
        [only] if let Some(list) = installers::ironic_list(only) => {
            installers::ironic_nodes(list, report)
        }
        [only] if let Some(groups) = ansible::yaml(only, report) => groups.rows(report),
        [first, ..] if file.in_folder && !documents.iter().any(has_hosts) => {
            report.warn(
                first.line,
                "this file lists no hosts, and is not read as an inventory",
            );
            Vec::new()
        }
        [only] if only.get("platform").is_some() => hosts::install_config(only, report),
        [only] if installers::is_nodes_config(only) => installers::agent_hosts(only, report),
        [only] if only.is_collection() => hosts::own(only, report),
        [first, rest @ ..] => {
            match rest.first().filter(|_| first.is_collection()) {
                Some(second) => report.error(
                    second.line,
                    "a list of hosts is one YAML document; remove the ---",
                ),
                None => report.error(
                    first.line,
                    "this is neither YAML nor a table with a header; a CSV file starts with a line \
                     such as name,bmc_address,bmc_username,bmc_password",
                ),
            }
            Vec::new()
        }
    }
}

fn rows(files: &[File], report: &mut Report) -> Vec<Row> {
    report.files = files.iter().map(|file| file.name.clone()).collect();
    let (mut rows, mut objects, mut pasted) = (Vec::new(), Vec::new(), Vec::new());
    for (index, file) in files.iter().enumerate() {
        report.file = index;
        if let Some(groups) = ansible::ini(&file.text, report) {
            rows.extend(groups.rows(report));
        } else if let Some(table) = table::rows(&file.text, report) {
            rows.extend(table);
        } else {
            pasted.extend(
                file.text
                    .lines()
                    .position(|line| line.contains('\u{a0}'))
                    .map(|index| report.line(index + 1)),
            );
            match tree::parse(&file.text, report) {
                documents if documents.iter().any(|node| node.get("kind").is_some()) => {
                    objects.extend(documents)
                }
                documents => rows.extend(yaml_rows(&documents, file, report)),
            }
        }
        if report.too_many(rows.len(), report.line(1)) {
            return Vec::new();
        }
    }
    let (hosts, networks) = manifests::rows(&objects, |line| files[line.file].in_folder, report);
    rows.extend(hosts);
    let mut rows = merge::by_name(rows, report);
    merge::networks(&mut rows, &networks, report);
    // It cannot be seen, and a password may hold one, so it is named only beside an error.
    for line in pasted {
        if report
            .errors
            .iter()
            .any(|error| error.line.file == line.file)
        {
            report.error(
                line,
                "this line has a no-break space, which YAML does not read as a space; retype it",
            );
        }
    }
    if rows.is_empty() && report.errors.is_empty() {
        let text = match (files, &networks[..]) {
            (_, [_, ..]) => {
                "NMStateConfigs hold only network settings; give the hosts with a second --inventory"
            }
            ([_], []) => "the file lists no hosts",
            _ => "none of the files lists a host",
        };
        report.error(Line { file: 0, number: 1 }, text);
    }
    rows
}

/// Reads only which hosts a file lists, and follows no reference.
pub fn names(files: &[File]) -> Result<Vec<Listed>, Vec<Problem>> {
    let mut report = Report {
        names_only: true,
        ..Report::default()
    };
    let rows = rows(files, &mut report);
    let listed = rows
        .iter()
        .filter_map(|row| row.listed(&mut report))
        .collect();
    report.errors.sort();
    if report.errors.is_empty() {
        Ok(listed)
    } else {
        Err(report.errors)
    }
}

/// Reads an inventory, or gives everything that is wrong with it, in line order.
pub fn parse(files: &[File], references: &dyn References) -> Result<Inventory, Vec<Problem>> {
    let mut report = Report::default();
    let rows = rows(files, &mut report);
    unique::check(&rows, &mut report);
    ansible::warn_of_folders(references, &mut report);
    let servers = (rows.into_iter())
        .filter_map(|row| row.into_server(references, &mut report))
        .collect();
    if !report.errors.is_empty() {
        for (file, File { text, .. }) in files.iter().enumerate() {
            if let Some(index) = text.lines().position(|line| line.starts_with("```")) {
                report.error(
                    Line {
                        file,
                        number: index + 1,
                    },
                    "this line is a Markdown fence; remove it and its closing one",
                );
            }
        }
        report.errors.sort();
        report.errors.dedup();
        return Err(report.errors);
    }
    Ok(Inventory {
        servers,
        warnings: report.warnings.into_iter().sorted().dedup().collect(),
        dropped: report.dropped,
    })
}
