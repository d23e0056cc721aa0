//! Host files in every accepted format, recognised by content. Pure.
//!
//! Each format fills `Row`s with text; one place then checks the values, so that every format
//! has the same rules. No message quotes a value other than a valid name, MAC or address: a
//! misplaced comma can put a password in any column.

mod hosts;
mod manifests;
#[cfg(test)]
mod properties;
mod row;
mod table;
mod tree;
mod unique;

use crate::model::names::nearest;
use crate::model::server::{Listed, Server};
use row::Row;
use tree::Node;

const MAX_HOSTS: usize = 10_000;
const MAX_PROBLEMS: usize = 1_000;
const MAX_COPIED_MIB: usize = 64;

/// What an inventory can refer to instead of holding. Errors do not repeat the reference.
pub trait References {
    fn file(&self, path: &str) -> Result<String, String>;
    fn variable(&self, name: &str) -> Result<String, String>;
}

/// Something about a line of the file, with the likely fix.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub line: usize,
    pub text: String,
}

#[derive(Debug)]
pub struct Inventory {
    pub servers: Vec<Server>,
    pub warnings: Vec<Problem>,
    /// Settings of a manifest that a `Server` cannot carry into a new one.
    pub dropped: Vec<Problem>,
}

#[derive(Default)]
struct Report {
    errors: Vec<Problem>,
    warnings: Vec<Problem>,
    dropped: Vec<Problem>,
    copied: usize,
    /// Only names are wanted, so a host needs no BMC.
    names_only: bool,
}

impl Report {
    /// Whether reading on is pointless.
    fn is_full(&self) -> bool {
        self.errors.len() > MAX_PROBLEMS || self.copied > MAX_COPIED_MIB << 20
    }

    /// Whether a row may have this much more. Defaults, a shared Secret or a referenced file can
    /// be copied into every row, and so make a small file enormous.
    fn affords(&mut self, bytes: impl FnOnce() -> usize, line: usize) -> bool {
        if !self.is_full() {
            self.copied += bytes();
            if self.is_full() {
                let text =
                    format!("the limit is {MAX_COPIED_MIB} MiB of settings for all hosts together");
                self.errors.push(Problem { line, text });
            }
        }
        !self.is_full()
    }

    fn error(&mut self, line: usize, text: impl Into<String>) {
        let text = match self.errors.len() {
            _ if self.is_full() => return,
            MAX_PROBLEMS => format!("stopped after {MAX_PROBLEMS} errors"),
            _ => text.into(),
        };
        self.errors.push(Problem { line, text });
    }

    fn warn(&mut self, line: usize, text: impl Into<String>) {
        if self.warnings.len() < MAX_PROBLEMS {
            let text = text.into();
            self.warnings.push(Problem { line, text });
        }
    }

    /// Whether a file with this many hosts is refused.
    fn too_many(&mut self, hosts: usize, line: usize) -> bool {
        if hosts > MAX_HOSTS {
            self.error(
                line,
                format!("the limit is {MAX_HOSTS} hosts in a file; split it"),
            );
        }
        hosts > MAX_HOSTS
    }
}

/// The known word that `word` is a slip of, if any.
fn slip_of<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    if word.len() > 64 {
        return None;
    }
    let word = word.to_lowercase();
    let distance = |known: &&str| strsim::damerau_levenshtein(&word, &known.to_lowercase());
    let best = known.iter().copied().min_by_key(distance)?;
    (distance(&best) <= (best.len() / 4).max(1)).then_some(best)
}

/// "; did you mean X?" for the nearest of `known`.
fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let near = nearest(word, known);
    (near.first().map(|near| format!("; did you mean {near}?"))).unwrap_or_default()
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
