//! Reads an inventory from disk, with the files and variables that it refers to.

use std::path::{Path, PathBuf};

use super::text_file::{read_text, read_unnamed};
use crate::cli::render::ui::{Format, Ui, wrap};
use crate::inventory::{self, Inventory, Problem, References};
use crate::model::{Listed, Server};
use crate::service::Failure;

/// Resolves paths against the inventory's own folder.
struct Beside<'a>(&'a Path);

impl References for Beside<'_> {
    fn file(&self, path: &str) -> Result<String, String> {
        read_unnamed(&self.0.with_file_name("").join(path))
            .map_err(|why| format!("the file {why}; its path starts at the inventory's folder"))
    }

    fn variable(&self, name: &str) -> Result<String, String> {
        let name = name.trim_start_matches('$').trim_matches(['{', '}']);
        std::env::var(name).map_err(|_| "that variable is not set; export it".into())
    }
}

fn located(path: &Path, problem: &Problem) -> String {
    format!("{}:{}: {}", path.display(), problem.line, problem.text)
}

/// One failure for everything that is wrong with a file.
pub fn rejected(path: &Path, problems: &[Problem]) -> Failure {
    let lines: Vec<_> = problems
        .iter()
        .map(|problem| located(path, problem))
        .collect();
    let count = match problems.len() {
        1 => "an error".into(),
        count => format!("{count} errors"),
    };
    Failure::bad_input(format!("the inventory has {count}\n{}", lines.join("\n")))
}

pub fn warn(path: &Path, problems: &[Problem]) {
    let ui = Ui {
        format: Format::Text,
    };
    for problem in problems {
        ui.note(&wrap("warning: ", &located(path, problem)));
    }
}

/// Reads a file in any accepted format, and prints its warnings.
pub fn read(path: &Path) -> Result<Inventory, Failure> {
    let text = read_text(path).map_err(Failure::bad_input)?;
    let inventory =
        inventory::parse(&text, &Beside(path)).map_err(|problems| rejected(path, &problems))?;
    warn(path, &inventory.warnings);
    Ok(inventory)
}

pub fn load(path: &Path) -> Result<Vec<Server>, Failure> {
    read(path).map(|inventory| inventory.servers)
}

pub fn load_names(path: &Path) -> Result<Vec<Listed>, Failure> {
    inventory::names(&read_text(path).map_err(Failure::bad_input)?)
        .map_err(|problems| rejected(path, &problems))
}

pub fn load_given(path: &Option<PathBuf>) -> Result<Vec<Server>, Failure> {
    path.as_deref().map_or(Ok(Vec::new()), load)
}
