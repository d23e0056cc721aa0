//! Questions for a person at a terminal. Callers check `Ui::interactive` first.

use std::fmt::Display;
use std::str::FromStr;

use dialoguer::{Confirm, Input, Password, Select};
use secrecy::SecretString;

use super::render::ui::{Ui, printable};
use crate::service::Failure;

fn unanswered(error: impl Display) -> Failure {
    // A menu hides the cursor, and an interrupted one does not bring it back.
    let _ = console::Term::stderr().show_cursor();
    Failure::refused(format!(
        "no answer was given ({error}); nothing was changed"
    ))
}

/// Asks for a line of text, which may be empty.
pub fn line(question: &str) -> Result<String, Failure> {
    let input = Input::<String>::new().with_prompt(printable(question));
    let answer = input
        .allow_empty(true)
        .interact_text()
        .map_err(unanswered)?;
    Ok(answer.trim().into())
}

/// Asks until the answer parses. An empty answer gives `None`.
pub fn parsed<T: FromStr<Err: Display>>(ui: Ui, question: &str) -> Result<Option<T>, Failure> {
    loop {
        let answer = line(question)?;
        if answer.is_empty() {
            return Ok(None);
        }
        match answer.parse() {
            Ok(value) => return Ok(Some(value)),
            Err(why) => ui.note(&super::render::ui::wrap("  ", &why.to_string())),
        }
    }
}

pub fn password(question: &str) -> Result<SecretString, Failure> {
    let input = Password::new().with_prompt(printable(question));
    input.interact().map(SecretString::from).map_err(unanswered)
}

/// Asks a question whose default answer is no.
pub fn yes(question: &str) -> Result<bool, Failure> {
    let input = Confirm::new().with_prompt(printable(question));
    let input = input.default(false).wait_for_newline(true);
    input.interact().map_err(unanswered)
}

/// Picks one of `items`. None is preselected, so that a stray Enter chooses nothing.
pub fn pick(question: &str, items: &[String]) -> Result<usize, Failure> {
    let items: Vec<_> = items.iter().map(|item| printable(item)).collect();
    let question = printable(question);
    let input = Select::new().with_prompt(format!("{question} (arrow keys, then Enter)"));
    // The menu's own report repeats the keys, and breaks a long answer in mid-word.
    let input = input.items(&items).report(false);
    let picked = input.interact().map_err(unanswered)?;
    let report = super::render::ui::wrap(&format!("{question}: "), &items[picked]);
    let _ = console::Term::stderr().write_str(&report);
    Ok(picked)
}

/// Wants `--yes`, or `name` typed, so that a run cannot be started by reflex or on the wrong node.
pub fn retype(ui: Ui, given: bool, name: &str) -> Result<(), Failure> {
    require_consent(ui, given)?;
    if given {
        return Ok(());
    }
    ui.note("");
    if line(&format!("Type {name} to continue"))? == name {
        return Ok(());
    }
    Err(Failure::refused(format!(
        "that is not {name}; nothing was changed"
    )))
}

/// Goes on only with `--yes`, or a yes to `question`.
pub fn confirm(ui: Ui, given: bool, question: &str) -> Result<(), Failure> {
    require_consent(ui, given)?;
    if given || yes(question)? {
        return Ok(());
    }
    Err(Failure::refused("not confirmed; nothing was changed"))
}
/// Refuses unless `--yes` was given or there is a person to ask.
pub fn require_consent(ui: Ui, yes: bool) -> Result<(), Failure> {
    if yes || ui.interactive() {
        return Ok(());
    }
    Err(
        Failure::refused("there is no terminal to confirm on; nothing was changed")
            .hint("read the plan with --dry-run, then add --yes"),
    )
}
