//! What is wrong with a file, and the limits on reading one.

use crate::model::{Line, nearest};

pub const MAX_HOSTS: usize = 10_000;

pub const MAX_PROBLEMS: usize = 1_000;

pub const MAX_COPIED_MIB: usize = 64;

/// Something about a line of the file, with the likely fix.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub line: Line,
    pub text: String,
}

#[derive(Default)]
pub struct Report {
    pub errors: Vec<Problem>,
    pub warnings: Vec<Problem>,
    pub dropped: Vec<Problem>,
    pub copied: usize,
    /// Only names are wanted, so a host needs no BMC.
    pub names_only: bool,
    pub files: Vec<String>,
    /// Those of them that are Ansible's.
    pub ansible_files: Vec<usize>,
    /// The one that is being read.
    pub file: usize,
}

impl Report {
    pub fn line(&self, number: usize) -> Line {
        Line {
            file: self.file,
            number,
        }
    }

    /// Words that point to another line.
    pub fn mention(&self, line: Line) -> String {
        match self.files.get(line.file).filter(|_| self.files.len() > 1) {
            Some(file) => format!("at {file}:{}", line.number),
            None => format!("on line {}", line.number),
        }
    }
    /// Whether reading on is pointless.
    pub fn is_full(&self) -> bool {
        self.errors.len() > MAX_PROBLEMS || self.copied > MAX_COPIED_MIB << 20
    }

    /// Whether a row may have this much more. Defaults, a shared Secret or a referenced file can
    /// be copied into every row, and so make a small file enormous.
    pub fn affords(&mut self, bytes: impl FnOnce() -> usize, line: Line) -> bool {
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

    pub fn error(&mut self, line: Line, text: impl Into<String>) {
        let text = match self.errors.len() {
            _ if self.is_full() => return,
            MAX_PROBLEMS => format!("stopped after {MAX_PROBLEMS} errors"),
            _ => text.into(),
        };
        self.errors.push(Problem { line, text });
    }

    pub fn warn(&mut self, line: Line, text: impl Into<String>) {
        if self.warnings.len() < MAX_PROBLEMS {
            let text = text.into();
            self.warnings.push(Problem { line, text });
        }
    }

    /// Whether a file with this many hosts is refused.
    pub fn too_many(&mut self, hosts: usize, line: Line) -> bool {
        if hosts > MAX_HOSTS {
            self.error(
                line,
                format!("the limit is {MAX_HOSTS} hosts; split the inventory"),
            );
        }
        hosts > MAX_HOSTS
    }
}

/// "; did you mean X?" for the nearest of `known`.
pub fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let near = nearest(word, known);
    (near.first().map(|near| format!("; did you mean {near}?"))).unwrap_or_default()
}
