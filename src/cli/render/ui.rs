//! The terminal: results on stdout, everything else on stderr, and outside text made harmless.

use std::io::{ErrorKind, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use clap::ValueEnum;
use console::{Term, measure_text_width};
use itertools::Itertools;
use serde::Serialize;

use super::invocation::reword;
use crate::model::{Finding, sentence};
use crate::service::Failure;

/// The version of every JSON and YAML result, apart from Kubernetes manifests.
const OUTPUT_VERSION: u32 = 1;

static RESULT_LOST: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Yaml,
}

#[derive(Clone, Copy)]
pub struct Ui {
    pub format: Format,
    /// Its result is one part of another command's progress.
    pub nested: bool,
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
            Format::Text => Ok(printable(&reword(&text()))),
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
        let written = writeln!(std::io::stdout(), "{}", text.trim_end_matches('\n'));
        // Nothing here may stop a replacement, and a closed pipe is its reader's choice.
        if let Some(why) = written.err().filter(|e| e.kind() != ErrorKind::BrokenPipe) {
            RESULT_LOST.store(true, Ordering::Relaxed);
            self.note(&format!("error: the result cannot be written: {why}"));
        }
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

    pub fn failure(self, failure: &Failure) {
        let text = failed(failure);
        tracing::info!("{text}");
        self.note(&text);
        if self.format != Format::Text {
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

/// Escapes control and direction characters, which a file or a BMC could use to fake output.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        let direction = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if (c.is_control() && c != '\n') || direction {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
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
    // Names, flags and addresses stay in one piece, so that they can be copied.
    let options = textwrap::Options::new(width - 1)
        .initial_indent(label)
        .subsequent_indent(&indent)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .break_words(false);
    textwrap::fill(text, options) + "\n"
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
