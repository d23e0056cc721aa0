//! Tables: our own CSV, and EKS Anywhere's `hardware.csv`.
//!
//! Cells are split here because CSV libraries repair bad quoting in silence, and so would
//! change a password such as `"a"b`.

use super::report::Report;
use super::row::{Field, Row};
use crate::model::Line;
use crate::model::slip_of;

const DELIMITERS: [char; 4] = [',', ';', '\t', '|'];
/// How many lines of titles and notes may stand above the header.
const MAX_PREAMBLE: usize = 100;
const MAX_COLUMNS: usize = 1024;
/// Above a whole sheet of empty rows.
const MAX_LINES: usize = 2_000_000;
const QUOTING: &str = "put the whole cell in double quotes, and double each quote inside it";

/// Takes one record off the front of `rest`. After an error, `rest` is at the next line.
fn record<'a>(rest: &mut &'a str, delimiter: char) -> Result<Vec<String>, String> {
    let padding = |c: char| c != delimiter && c != '\n' && c.is_whitespace();
    let start = *rest;
    let fail = |rest: &mut &'a str, why: String| {
        *rest = start.split_once('\n').map_or("", |(_, next)| next);
        Err(why)
    };
    let mut cells = Vec::new();
    loop {
        if let Some(mut inside) = rest.trim_start_matches(padding).strip_prefix('"') {
            let mut cell = String::new();
            loop {
                let Some((part, after)) = inside.split_once('"') else {
                    return fail(rest, format!("a quote is never closed; {QUOTING}"));
                };
                cell += part;
                let Some(more) = after.strip_prefix('"') else {
                    *rest = after.trim_start_matches(padding);
                    break;
                };
                cell.push('"');
                inside = more;
            }
            cells.push(cell);
        } else {
            let (cell, after) = rest.split_at(rest.find([delimiter, '\n']).unwrap_or(rest.len()));
            cells.push(cell.into());
            *rest = after;
        }
        if cells.len() > MAX_COLUMNS {
            return fail(rest, format!("the limit is {MAX_COLUMNS} columns"));
        }
        match rest.strip_prefix(delimiter) {
            Some(after) => *rest = after,
            None if rest.is_empty() || rest.starts_with('\n') => {
                *rest = rest.strip_prefix('\n').unwrap_or_default();
                return Ok(cells);
            }
            None => return fail(rest, format!("text follows a closing quote; {QUOTING}")),
        }
    }
}

/// Whether a line starts with `#`, other than as the title of a column of row numbers.
fn is_comment(line: &str) -> bool {
    let after = line.trim_start_matches([' ', '"']).strip_prefix('#');
    after.is_some_and(|after| !after.trim_start_matches('"').starts_with(DELIMITERS))
}

/// The first line that names two known columns, with its index and delimiter.
fn header(text: &str) -> Option<(usize, char, Vec<String>)> {
    let lines = text.lines().enumerate().take(MAX_PREAMBLE);
    let mut candidates = lines.filter(|(_, line)| !is_comment(line) && line.len() < 1 << 16);
    candidates.find_map(|(index, line)| {
        DELIMITERS.into_iter().find_map(|delimiter| {
            let cells = record(&mut { line }, delimiter).ok()?;
            // A colon makes it YAML, as in `name:<tab>hostname`.
            let known = cells
                .iter()
                .filter(|cell| !cell.contains(':') && Field::named(cell).is_some());
            (known.count() >= 2).then_some((index, delimiter, cells))
        })
    })
}

/// The field of each column, and whether the rows can be expected to be complete.
fn columns(header: &[String], line: Line, report: &mut Report) -> (Vec<Option<Field>>, bool) {
    let (mut fields, errors) = (Vec::new(), report.errors.len());
    let mut meant = Vec::new();
    for title in header.iter().map(|title| title.trim()) {
        let field = Field::named(title);
        match (field, slip_of(title, &Field::all_names())) {
            (Some(field), _) if fields.contains(&Some(field)) => {
                report.error(
                    line,
                    format!("two columns give {}; remove or rename one", field.name()),
                );
            }
            (Some(_), _) => {}
            // Next to the real thing, a near name such as mac2 is another column and not a slip.
            (None, Some(near))
                if !header
                    .iter()
                    .any(|other| Field::named(other) == Field::named(near)) =>
            {
                report.error(
                    line,
                    format!("there is no column {title:?}; did you mean {near}?"),
                );
                meant.push(Field::named(near));
            }
            (None, _) if title.is_empty() => {}
            (None, _) => report.warn(line, format!("the column {title:?} is not used")),
        }
        fields.push(field);
    }
    for (field, add) in [
        (Field::Name, "name"),
        (
            Field::Address,
            "bmc_address (bmc_ip in a hardware.csv), since every host is managed through its BMC",
        ),
    ] {
        let needed = field == Field::Name || !(report.names_only || report.files.len() > 1);
        if needed && !fields.contains(&Some(field)) && !meant.contains(&Some(field)) {
            report.error(line, format!("a column is missing; add {add}"));
        }
    }
    (fields, report.errors.len() == errors)
}

/// `None` if the text has no header, and so is not a table.
pub fn rows(text: &str, report: &mut Report) -> Option<Vec<Row>> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    // DOS tools end a file with Ctrl-Z.
    let text = text.trim_end_matches('\u{1a}');
    let (index, delimiter, titles) = header(text)?;
    let (fields, complete) = columns(&titles, report.line(index + 1), report);
    let named = titles
        .iter()
        .rposition(|title| !title.trim().is_empty())
        .map_or(0, |last| last + 1);
    let mut rest = text
        .splitn(index + 2, '\n')
        .nth(index + 1)
        .unwrap_or_default();
    // A name never starts with `#`, but a password or a row number may.
    let has_comments = fields.first() == Some(&Some(Field::Name));
    let (mut rows, mut next_line) = (Vec::new(), index + 2);

    while !rest.is_empty() && !report.is_full() {
        let (line, before) = (report.line(next_line), rest);
        if next_line > MAX_LINES {
            report.error(line, format!("the limit is {MAX_LINES} lines"));
            break;
        }
        let cells = if rest.starts_with('\n') || has_comments && is_comment(rest) {
            rest = rest.split_once('\n').map_or("", |(_, next)| next);
            Ok(Vec::new())
        } else {
            record(&mut rest, delimiter)
        };
        next_line += before[..before.len() - rest.len()].matches('\n').count();
        let cells = match cells {
            Ok(cells) if cells == titles || cells.iter().all(|cell| cell.trim().is_empty()) => {
                continue;
            }
            Ok(cells) => cells,
            Err(why) => {
                report.error(line, why);
                continue;
            }
        };
        if cells.iter().skip(named).any(|cell| !cell.trim().is_empty()) {
            let text = format!(
                "this row has more cells than the header has columns; if a cell holds {delimiter:?}, {QUOTING}"
            );
            report.error(line, text);
            continue;
        }
        let mut row = Row::at(line);
        row.excused = !complete;
        for ((field, title), cell) in fields.iter().zip(&titles).zip(&cells) {
            let Some(field) = *field else { continue };
            if cell.trim().contains('\n') && field != Field::NetworkData {
                report.error(
                    line,
                    format!("{} runs over several lines; {QUOTING}", title.trim()),
                );
                row.excused = true;
            } else {
                row.set(field, title.trim(), line, cell);
            }
        }
        rows.push(row);
        if report.too_many(rows.len(), line) {
            return Some(Vec::new());
        }
    }
    Some(rows)
}
