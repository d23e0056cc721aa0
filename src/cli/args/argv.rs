//! The words of a command line: the short form `replace-node NODE`, and what a saved plan keeps.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command};

use super::run::{DryRunArgs, RunArgs};
use crate::model::slip_of;

/// The position of the first word that is not an option, and whether it names a subcommand.
fn first_word(command: &Command, args: &[OsString]) -> Option<(usize, bool)> {
    let takes_value = |word: &str| {
        let mut options = command
            .get_subcommands()
            .chain([command])
            .flat_map(Command::get_arguments);
        options.any(|option| {
            let long = option
                .get_long()
                .is_some_and(|long| word.strip_prefix("--") == Some(long));
            let short = option
                .get_short()
                .is_some_and(|short| word == format!("-{short}"));
            (long || short) && option.get_action().takes_values() && !option.is_require_equals_set()
        })
    };
    let mut index = 1;
    while let Some(word) = args.get(index).map(|word| word.to_string_lossy()) {
        if !word.starts_with('-') {
            return Some((
                index,
                word == "help" || command.find_subcommand(word.as_ref()).is_some(),
            ));
        }
        index += if takes_value(&word) { 2 } else { 1 };
    }
    None
}

/// Puts the subcommand first, or `replace` if the first word that is not an option names none.
pub fn expand(command: &Command, mut args: Vec<OsString>) -> Vec<OsString> {
    if let Some((index, is_command)) = first_word(command, &args) {
        let subcommand = if is_command {
            args.remove(index)
        } else {
            "replace".into()
        };
        args.insert(1, subcommand);
    }
    args
}

/// What to say if the word that is taken for a node's name is almost a command, and fails as a name.
pub fn misspelt_command(command: &Command, args: &[OsString]) -> Option<String> {
    let (index, _) = first_word(command, args).filter(|(_, is_command)| !is_command)?;
    let word = args[index]
        .to_str()
        .filter(|word| !word.contains(|c: char| c.is_ascii_digit() || c == '.'))?;
    let near = slip_of(
        word,
        &Vec::from_iter(command.get_subcommands().map(Command::get_name)),
    )?;
    Some(format!(
        "there is no command {word}. Did you mean `replace-node {near}`?"
    ))
}

/// The subcommand with the arguments that say what to do, as opposed to where and how. Paths are
/// made absolute, so that they are valid in another folder.
pub fn what_to_do(command: &Command, matches: &ArgMatches) -> Vec<String> {
    let Some((given, matches)) = matches
        .subcommand()
        .and_then(|(name, matches)| Some((command.find_subcommand(name)?, matches)))
    else {
        return Vec::new();
    };
    let how = DryRunArgs::augment_args(RunArgs::augment_args(Command::new("")));
    let mut words = vec![given.get_name().to_string()];
    for arg in given.get_arguments() {
        let id = arg.get_id().as_str();
        let is_how = arg.is_global_set() || how.get_arguments().any(|other| other.get_id() == id);
        if is_how || matches.value_source(id) != Some(ValueSource::CommandLine) {
            continue;
        }
        let is_path = matches.try_get_one::<PathBuf>(id).is_ok();
        let values = Vec::from_iter(matches.get_raw(id).into_iter().flatten());
        words.extend(
            arg.get_long()
                .filter(|_| values.is_empty())
                .map(|flag| format!("--{flag}")),
        );
        for value in values {
            let path = std::path::absolute(value).ok().filter(|_| is_path);
            let value = path.as_deref().map_or(value, Path::as_os_str).display();
            words.push(match arg.get_long() {
                Some(flag) if arg.get_action().takes_values() => format!("--{flag}={value}"),
                Some(flag) => format!("--{flag}"),
                None => value.to_string(),
            });
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn expanded(line: &str) -> String {
        let args = format!("replace-node {line}")
            .split(' ')
            .map(OsString::from)
            .collect();
        let words = expand(&crate::cli::Cli::command(), args);
        words[1..].join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn a_node_name_means_replace_wherever_it_stands() {
        assert_eq!(expanded("n1 --yes"), "replace n1 --yes");
        assert_eq!(
            expanded("--context status --dry-run n1"),
            "replace --context status --dry-run n1"
        );
        assert_eq!(expanded("-o json --yes resume"), "resume -o json --yes");
        assert_eq!(
            expanded("--accept-data-loss n1"),
            "replace --accept-data-loss n1"
        );
        assert_eq!(expanded("--help"), "--help");
    }
}
