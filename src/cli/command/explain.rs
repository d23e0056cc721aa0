//! `explain`: a finding's cause and cure, from the page that lists them all.

use clap::Args;
use serde::Serialize;
use serde_json::json;

use crate::cli::args::known_code;
use crate::cli::render::ui::{Ui, wrap};
use crate::model::Code;
use crate::service::{Exit, Outcome};

const PAGE: &str = include_str!("../../../docs/findings.md");

#[derive(Args)]
pub struct ExplainArgs {
    /// The code that a message shows in brackets [default: list all]
    #[arg(value_parser = known_code)]
    code: Option<Code>,
}

#[derive(Serialize)]
struct Explanation {
    code: Code,
    meaning: String,
    cause: String,
    cure: String,
}

/// Writes `[the guide](guides/x.md)` as `the guide (docs/guides/x.md)`.
fn without_links(cell: &str) -> String {
    cell.trim().replace("](", " (docs/").replace('[', "")
}

fn explanation(row: &str) -> Option<Explanation> {
    let mut cells = row.strip_prefix('|')?.split('|').map(without_links);
    Some(Explanation {
        code: cells.next()?.trim_matches('`').parse().ok()?,
        meaning: cells.next()?,
        cause: cells.next()?,
        cure: cells.next()?,
    })
}

pub fn run(args: ExplainArgs, ui: Ui) -> Outcome {
    let all = Vec::from_iter(PAGE.lines().filter_map(explanation));
    match all.iter().find(|own| Some(own.code) == args.code) {
        Some(own) => ui.result(own, || {
            let rows = [
                ("  Meaning      ", &own.meaning),
                ("  Usual cause  ", &own.cause),
                ("  What to do   ", &own.cure),
            ];
            rows.iter()
                .fold(format!("{}\n", own.code), |text, (label, row)| {
                    text + &wrap(label, row)
                })
        }),
        None => ui.result(&json!({"findings": all}), || {
            all.iter()
                .map(|own| wrap(&format!("{:<26}", own.code.as_str()), &own.meaning))
                .collect()
        }),
    }
    Ok(Exit::Done)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_code_has_a_meaning_a_cause_and_a_cure() {
        let all = Vec::from_iter(PAGE.lines().filter_map(explanation));
        for code in Code::ALL {
            let own = all
                .iter()
                .find(|own| own.code == *code)
                .unwrap_or_else(|| panic!("{code}"));
            assert!(
                [&own.meaning, &own.cause, &own.cure]
                    .iter()
                    .all(|text| text.ends_with('.')),
                "{code}"
            );
        }
        assert_eq!(
            without_links(" See [the guide](guides/a.md#b). "),
            "See the guide (docs/guides/a.md#b)."
        );
    }
}
