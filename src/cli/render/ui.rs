//! The terminal: results on stdout, everything else on stderr, and outside text made harmless.

use std::io::{ErrorKind, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use clap::ValueEnum;
use console::{Term, measure_text_width};
use itertools::Itertools;
use serde::Serialize;

use super::invocation::{map_commands, reword};
pub use crate::model::printable;
use crate::model::{Finding, sentence};
use crate::service::Failure;

/// The version of every JSON and YAML result, apart from Kubernetes manifests.
const OUTPUT_VERSION: u32 = 1;

const NO_BREAK: &str = "\u{a0}";

static RESULT_LOST: AtomicBool = AtomicBool::new(false);
static NO_READER: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Yaml,
    Prometheus,
}

#[derive(Clone, Copy, Default)]
pub struct Ui {
    pub format: Format,
    /// Its result is one part of another command's progress.
    pub nested: bool,
    /// Each result takes the place of the last one on a terminal.
    pub redraws: bool,
}

impl Ui {
    /// Whether there is a person to ask.
    pub fn interactive(self) -> bool {
        std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
    }

    /// Prints a command's result: `value` as JSON or YAML, or else `text`.
    pub fn result<T: Serialize>(self, value: &T, text: impl FnOnce() -> String) {
        if self.nested {
            return self.note(&text());
        }
        let rendered = match self.format {
            Format::Text | Format::Prometheus => Ok(printable(&reword(&text()))),
            Format::Json => json(value),
            Format::Yaml => serde_saphyr::to_string(&versioned(value)).map_err(|e| e.to_string()),
        };
        match rendered {
            Ok(rendered) => self.raw(&rendered),
            Err(why) => self.note(&format!("error: the result cannot be printed: {why}")),
        }
    }

    /// Prints text that is already safe, such as manifests, on stdout.
    pub fn raw(self, text: &str) {
        if self.redraws && std::io::stdout().is_terminal() {
            let _ = Term::stdout().clear_screen();
        }
        let written = writeln!(std::io::stdout(), "{}", text.trim_end_matches('\n'));
        NO_READER.fetch_or(written.is_err(), Ordering::Relaxed);
        // Nothing here may stop a replacement, and a closed pipe is its reader's choice.
        if let Some(why) = written.err().filter(|e| e.kind() != ErrorKind::BrokenPipe) {
            RESULT_LOST.store(true, Ordering::Relaxed);
            self.note(&format!("error: the result cannot be written: {why}"));
        }
    }

    /// Whether a further result would be lost too, as it is in a pipe that has been closed.
    pub fn has_no_reader(self) -> bool {
        NO_READER.load(Ordering::Relaxed)
    }

    /// Whether stdout failed, as it does on a full disk.
    pub fn result_lost(self) -> bool {
        RESULT_LOST.load(Ordering::Relaxed)
    }

    /// Prints progress or advice on stderr.
    pub fn note(self, text: &str) {
        let text = printable(&reword(text.trim_end_matches('\n')));
        let _ = writeln!(std::io::stderr(), "{text}");
    }

    pub fn note_if_any(self, text: &str) {
        if !text.is_empty() {
            self.note(text);
        }
    }

    pub fn failure(self, failure: &Failure) {
        let text = failed(failure);
        tracing::info!("{text}");
        self.note(&text);
        if matches!(self.format, Format::Json | Format::Yaml) {
            self.result(failure, String::new);
        }
    }
}

fn versioned<T: Serialize>(value: &T) -> impl Serialize {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Versioned<'a, T> {
        format_version: u32,
        #[serde(flatten)]
        value: &'a T,
    }
    Versioned {
        format_version: OUTPUT_VERSION,
        value,
    }
}

/// A result as JSON, with its format version.
pub fn json<T: Serialize>(value: &T) -> Result<String, String> {
    serde_json::to_string_pretty(&versioned(value)).map_err(|error| error.to_string())
}

/// The terminal's width, or `None` when stderr goes to a log, whose lines stay whole.
pub fn width() -> Option<usize> {
    let (_, columns) = Term::stderr().size_checked().filter(|_| !cfg!(test))?;
    Some(usize::from(columns).clamp(40, 110))
}

/// `label` and then `text`, wrapped under itself. Ends with a newline.
pub fn wrap(label: &str, text: &str) -> String {
    let text = &reword(text);
    let Some(width) = width() else {
        return format!("{label}{text}\n");
    };
    let indent = " ".repeat(measure_text_width(label));
    // Names, addresses and commands stay in one piece, so that they can be copied.
    let text = map_commands(text, |command| command.replace(' ', NO_BREAK));
    let options = textwrap::Options::new(width - 1)
        .initial_indent(label)
        .subsequent_indent(&indent)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .break_words(false);
    textwrap::fill(&text, options).replace(NO_BREAK, " ") + "\n"
}

/// One line of a plan or a result.
pub fn row(label: &str, text: impl AsRef<str>) -> String {
    wrap(&format!("  {label:<9} "), text.as_ref())
}

pub fn failed(failure: &Failure) -> String {
    let mut text = findings(&failure.findings);
    for (index, line) in failure.message.lines().enumerate() {
        text += &wrap(if index == 0 { "error: " } else { "       " }, line);
    }
    text.extend(failure.hints.iter().map(|hint| wrap("  next: ", hint)));
    text
}
/// Findings as text, blockers first.
pub fn findings(findings: &[Finding]) -> String {
    let mut text = String::new();
    for finding in findings.iter().sorted_by_key(|finding| finding.severity) {
        let severity = if finding.blocks() {
            "BLOCKER"
        } else {
            "warning"
        };
        text += &format!("{severity} [{}]\n", finding.code);
        text += &wrap("  ", &sentence(&finding.evidence));
        text += &wrap("  next: ", &sentence(&finding.next.to_string()));
    }
    text
}

/// Aligned columns under a header.
pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let cells = |row: [String; N]| row.map(|cell| printable(&cell).replace('\n', " "));
    let mut table = comfy_table::Table::new();
    table
        .load_style(comfy_table::presets::NOTHING)
        .set_header(header)
        .add_rows(rows.map(cells));
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    table.trim_fmt() + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_stay_text() {
        assert_eq!(
            printable("a\x1b[2J\r\u{202e}b\n"),
            "a\\u{1b}[2J\\r\\u{202e}b\n"
        );
    }

    #[test]
    fn a_cell_cannot_start_a_row() {
        let rows = [["x\ny".to_string(), "z".to_string()]];
        assert_eq!(table(["A", "B"], rows.into_iter()), "A    B\nx y  z\n");
    }
}
