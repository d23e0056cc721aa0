//! Host files in every accepted format, recognised by content. Pure.
//!
//! Each format fills `Row`s with text; one place then checks the values, so that every format
//! has the same rules. No message quotes a value other than a valid name, MAC or address: a
//! misplaced comma can put a password in any column.

mod hosts;
mod manifests;
#[cfg(test)]
mod properties;
mod report;
mod row;
mod table;
mod tree;
mod unique;

pub use report::Problem;
pub use row::References;

use report::Report;
use row::Row;
use tree::Node;

use crate::model::{Listed, Server};

#[derive(Debug)]
pub struct Inventory {
    pub servers: Vec<Server>,
    pub warnings: Vec<Problem>,
    /// Settings of a manifest that a `Server` cannot carry into a new one.
    pub dropped: Vec<Problem>,
}

fn yaml_rows(documents: &[Node], report: &mut Report) -> Vec<Row> {
    let is_object = |node: &Node| node.get("kind").is_some();
    match documents {
        [] => Vec::new(),
        _ if documents.iter().any(is_object) => manifests::rows(documents, report),
        [only] if only.get("platform").is_some() => hosts::install_config(only, report),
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

fn rows(text: &str, report: &mut Report) -> Vec<Row> {
    let rows = table::rows(text, report).unwrap_or_else(|| {
        let documents = tree::parse(text, report);
        let rows = yaml_rows(&documents, report);
        // It cannot be seen, and a password may hold one, so it is named only beside an error.
        let pasted = text.lines().position(|line| line.contains('\u{a0}'));
        if let Some(index) = pasted.filter(|_| !report.errors.is_empty()) {
            report.error(
                index + 1,
                "this line has a no-break space, which YAML does not read as a space; retype it",
            );
        }
        rows
    });
    if rows.is_empty() && report.errors.is_empty() {
        report.error(1, "the file lists no hosts");
    }
    rows
}

/// Reads only which hosts a file lists, and follows no reference.
pub fn names(text: &str) -> Result<Vec<Listed>, Vec<Problem>> {
    let mut report = Report {
        names_only: true,
        ..Report::default()
    };
    let rows = rows(text, &mut report);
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
pub fn parse(text: &str, references: &dyn References) -> Result<Inventory, Vec<Problem>> {
    let mut report = Report::default();
    let rows = rows(text, &mut report);
    unique::check(&rows, &mut report);
    let servers = (rows.into_iter())
        .filter_map(|row| row.into_server(references, &mut report))
        .collect();
    if !report.errors.is_empty() {
        if let Some(index) = text.lines().position(|line| line.starts_with("```")) {
            report.error(
                index + 1,
                "this line is a Markdown fence; remove it and its closing one",
            );
        }
        report.errors.sort();
        report.errors.dedup();
        return Err(report.errors);
    }
    Ok(Inventory {
        servers,
        warnings: report.warnings,
        dropped: report.dropped,
    })
}
