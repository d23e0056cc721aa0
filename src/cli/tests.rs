//! What the messages and the documentation say has to be true of the command line.

use std::path::{Path, PathBuf};

use clap::error::ErrorKind;

use super::help_pages::{GROUPS, TOP, page};
use crate::model::Step;
use crate::model_check::fixture::Fixture;
use crate::model_check::setup::Setup;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The text of each file under `path`, without tests, and with Rust's continued lines joined.
fn texts(path: &Path) -> Vec<(PathBuf, String)> {
    if path.is_dir() {
        let entries = std::fs::read_dir(path)
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let is_test = |path: &PathBuf| {
            ["model_check", "tests.rs", "snapshots", "cli.md", "run.svg"]
                .iter()
                .any(|name| path.ends_with(name))
        };
        return entries
            .filter(|path| !is_test(path))
            .flat_map(|path| texts(&path))
            .collect();
    }
    let text = std::fs::read_to_string(path).unwrap();
    let lines = text.split("\nmod tests {").next().unwrap().split("\\\n");
    vec![(path.into(), lines.map(str::trim_start).collect())]
}

fn all_texts() -> Vec<(PathBuf, String)> {
    ["src", "docs", "manifests", "README.md"]
        .iter()
        .flat_map(|path| texts(&root().join(path)))
        .collect()
}

/// The commands that are in backquotes, that follow a colon, or that start a line of an example.
fn commands(text: &str) -> Vec<&str> {
    let starts = text.match_indices("replace-node ").filter(|(at, _)| {
        let before = &text[..*at];
        ["`", ": ", "$ "].iter().any(|mark| before.ends_with(mark))
            || before.trim_end_matches(' ').ends_with('\n')
    });
    starts
        .filter_map(|(at, _)| {
            text[at..]
                .split(['`', '"', '\n', '#', ',', '|', '>'])
                .next()
        })
        .collect()
}

#[test]
fn every_command_that_is_suggested_parses() {
    let (cli, mut count) = (super::command(), 0);
    for (path, text) in all_texts() {
        // Prometheus's templates have spaces in them.
        for command in commands(&text.replace("{{ $", "{").replace(" }}", "}")) {
            let word = |word: &str| match word {
                _ if word.starts_with('{')
                    || ["NODE", "NODE...", "RUN", "[RUN]", "NAME"].contains(&word) =>
                {
                    "name".into()
                }
                _ => word
                    .trim_end_matches(['.', '\\'])
                    .replace(['{', '}'], "")
                    .into(),
            };
            let words = super::argv::expand(&cli, command.split_whitespace().map(word).collect());
            let kind = cli
                .clone()
                .try_get_matches_from(words)
                .err()
                .map(|error| error.kind());
            // A command may be named without its arguments, and a value may be a placeholder.
            let fine = matches!(
                kind,
                None | Some(
                    ErrorKind::MissingRequiredArgument
                        | ErrorKind::ValueValidation
                        | ErrorKind::InvalidValue
                        | ErrorKind::DisplayHelp
                )
            );
            assert!(fine, "{}: `{command}`: {kind:?}", path.display());
            count += 1;
        }
    }
    assert!(count > 150, "{count}");
}

#[test]
fn every_example_in_help_parses_whole_and_fits_a_line() {
    for page in GROUPS.iter().flat_map(|(_, pages)| *pages).chain([&TOP]) {
        for (_, arguments) in page.examples {
            let words = ["replace-node"]
                .into_iter()
                .chain(arguments.split(' '))
                .map(Into::into);
            let parsed = super::command()
                .try_get_matches_from(super::argv::expand(&super::command(), words.collect()));
            assert!(parsed.is_ok(), "{arguments}: {parsed:?}");
        }
        let text = super::help::examples(page);
        assert!(
            !text.is_empty() && text.lines().all(|line| line.len() < 80),
            "{text}"
        );
    }
}

#[test]
fn every_command_has_a_group_examples_first_and_at_most_ten_flags_in_short_help() {
    fn visit(command: &mut clap::Command, path: &str) {
        let page = page(path).expect(path);
        let help = command.render_help().to_string();
        assert!(
            help.find("Examples:").unwrap() < help.find("Usage:").unwrap(),
            "{help}"
        );
        let shown = command.get_arguments().filter(|arg| {
            arg.get_long().is_some() && !arg.is_hide_set() && !arg.is_hide_short_help_set()
        });
        assert!(shown.count() <= 10, "{help}");
        let is_known = |flag: &str| {
            command
                .get_arguments()
                .any(|arg| arg.get_long() == Some(flag))
        };
        for flag in page
            .unused
            .iter()
            .chain([&page.main_flags])
            .flat_map(|list| list.split_whitespace())
        {
            assert!(is_known(flag), "{path} has no --{flag}");
        }
        for own in command
            .get_subcommands_mut()
            .filter(|own| own.get_name() != "help")
        {
            visit(own, &format!("{path} {}", own.get_name()));
        }
    }
    let mut cli = super::command();
    assert!(cli.render_help().to_string().lines().count() < 24);
    for own in cli
        .get_subcommands_mut()
        .filter(|own| !own.is_hide_set() && own.get_name() != "help")
    {
        let name = own.get_name().to_string();
        visit(own, &name);
    }
}

#[test]
fn every_link_in_the_pages_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase();
        let words = words.replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    let pages = ["docs", "README.md", "CONTRIBUTING.md"].map(|path| texts(&root().join(path)));
    for (page, text) in pages.concat() {
        let links = text
            .split("](")
            .skip(1)
            .flat_map(|rest| rest.split_once(')'));
        for (link, _) in links.filter(|(link, _)| !link.contains("://")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.clone(),
                file => page.parent().unwrap().join(file),
            };
            assert!(target.exists(), "{page:?}: {link}");
            if !wanted.is_empty() {
                let text = std::fs::read_to_string(target).unwrap();
                let mut headings = text.lines().filter(|line| line.starts_with('#'));
                assert!(
                    headings.any(|own| anchor(own) == wanted),
                    "{page:?}: {link}"
                );
            }
        }
    }
}

#[test]
fn messages_and_pages_use_plain_words() {
    for (path, text) in all_texts() {
        for word in [
            " mend",
            "Mend ",
            " unwell ",
            " are sound",
            " a sound ",
            "your word",
            "the word of",
            "are content",
            "afresh",
            "all the same",
        ] {
            assert!(!text.contains(word), "{}: {word:?}", path.display());
        }
    }
}

#[test]
fn the_pages_name_the_steps_as_they_are_declared() {
    let row = |step: &Step| {
        let declared = step.declared();
        let irreversible = if declared.irreversible { "Yes" } else { "" };
        format!(
            "| {} | `{step}` | {} | {irreversible} |\n",
            declared.title,
            declared.deadline.as_secs() / 60
        )
    };
    let (table, page) = (
        String::from_iter(Step::ALL.iter().map(row)),
        texts(&root().join("docs/steps.md")).remove(0).1,
    );
    assert!(
        page.ends_with(&format!("---|\n{table}")),
        "docs/steps.md should end in:\n{table}"
    );

    let page = texts(&root().join("docs/procedure.md")).remove(0).1;
    let section = page
        .split("\n## ")
        .find(|section| section.starts_with("The steps for a dead master"))
        .unwrap();
    let named: Vec<_> = section
        .lines()
        .filter_map(|line| line.split(" | ").next()?.strip_prefix("| "))
        .skip(1)
        .collect();
    let steps = Fixture::new(Setup::DEAD_MASTER).plan().steps;
    assert_eq!(
        named,
        steps.iter().map(|step| step.title()).collect::<Vec<_>>()
    );
}
