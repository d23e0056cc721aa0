//! Reads an inventory from disk, with the files and variables that it refers to.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::text_file::{read_lossy, read_unnamed};
use crate::cli::render::ui::{Ui, wrap};
use crate::inventory::{self, File, Inventory, Problem, References};
use crate::model::{Listed, Server};
use crate::service::Failure;

const EXTENSIONS: [&str; 6] = ["csv", "ini", "json", "tsv", "yaml", "yml"];
const MAX_FILES: usize = 10_000;
const MAX_MIB: usize = 64;

/// The files of one inventory.
#[derive(Default)]
pub struct Files {
    paths: Vec<PathBuf>,
    files: Vec<File>,
    bytes: usize,
}

impl References for Files {
    fn file(&self, from: usize, path: &str) -> Result<String, String> {
        read_unnamed(&self.paths[from].with_file_name("").join(path))
            .map_err(|why| format!("the file {why}; its path starts at the inventory's folder"))
    }

    fn has_folder(&self, from: usize, name: &str) -> bool {
        self.paths[from].with_file_name(name).is_dir()
    }

    fn variable(&self, name: &str) -> Result<String, String> {
        let name = name.trim_start_matches('$').trim_matches(['{', '}']);
        std::env::var(name).map_err(|_| "that variable is not set; export it".into())
    }
}

/// By name, without hidden files and other folders.
fn files_in(folder: &Path) -> Result<Vec<PathBuf>, String> {
    let entries = std::fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> =
        entries.map_err(|error| format!("{} cannot be read: {error}", folder.display()))?;
    paths.retain(|path| {
        let known = path.extension().is_some_and(|own| {
            EXTENSIONS
                .iter()
                .any(|known| own.eq_ignore_ascii_case(known))
        });
        known
            && !path.is_dir()
            && path
                .file_name()
                .is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
    });
    paths.sort();
    match paths[..] {
        [] => Err(format!(
            "{} holds no file that ends in {}",
            folder.display(),
            EXTENSIONS.join(", ")
        )),
        _ => Ok(paths),
    }
}

impl Files {
    fn add(&mut self, path: &Path, in_folder: bool) -> Result<(), String> {
        if self.paths.iter().any(|known| known == path) {
            return Ok(());
        }
        let text = read_lossy(path).map_err(|why| format!("{} {why}", path.display()))?;
        self.bytes += text.len();
        if self.files.len() == MAX_FILES || self.bytes > MAX_MIB << 20 {
            return Err(format!(
                "the limit for an inventory is {MAX_FILES} files and {MAX_MIB} MiB"
            ));
        }
        self.paths.push(path.into());
        self.files.push(File {
            name: path.display().to_string(),
            text,
            in_folder,
        });
        Ok(())
    }

    pub fn open(paths: &[PathBuf]) -> Result<Self, Failure> {
        let mut files = Self::default();
        let added = paths.iter().try_for_each(|path| match path.is_dir() {
            true => files_in(path)?
                .iter()
                .try_for_each(|path| files.add(path, true)),
            false => files.add(path, false),
        });
        added.map(|()| files).map_err(Failure::bad_input)
    }

    fn located(&self, problem: &Problem) -> String {
        format!(
            "{}:{}: {}",
            self.files[problem.line.file].name, problem.line.number, problem.text
        )
    }

    /// One failure for everything that is wrong with them.
    pub fn rejected(&self, problems: &[Problem]) -> Failure {
        let mut lines = problems.iter().map(|problem| self.located(problem));
        let count = match problems.len() {
            1 => "an error".into(),
            count => format!("{count} errors"),
        };
        Failure::bad_input(format!("the inventory has {count}\n{}", lines.join("\n")))
    }

    pub fn warn(&self, problems: &[Problem]) {
        for problem in problems {
            Ui::default().note(&wrap("warning: ", &self.located(problem)));
        }
    }

    /// Also prints the warnings.
    pub fn read(&self) -> Result<Inventory, Failure> {
        let inventory =
            inventory::parse(&self.files, self).map_err(|problems| self.rejected(&problems))?;
        self.warn(&inventory.warnings);
        Ok(inventory)
    }
}

/// No servers if no path is given.
pub fn load_given(paths: &[PathBuf]) -> Result<Vec<Server>, Failure> {
    match paths {
        [] => Ok(Vec::new()),
        _ => Ok(Files::open(paths)?.read()?.servers),
    }
}

/// Takes no folder: a host in a file that was skipped would count as not listed.
pub fn load_names(path: &Path) -> Result<Vec<Listed>, Failure> {
    let mut files = Files::default();
    files.add(path, false).map_err(Failure::bad_input)?;
    inventory::names(&files.files).map_err(|problems| files.rejected(&problems))
}
