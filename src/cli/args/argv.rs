//! `replace-node NODE` is short for `replace-node replace NODE`.

use std::ffi::OsString;

use clap::Command;

/// Puts the subcommand first, or `replace` if the first word that is not an option names none.
pub fn expand(command: &Command, mut args: Vec<OsString>) -> Vec<OsString> {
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
            (long || short) && option.get_action().takes_values()
        })
    };
    let mut index = 1;
    while let Some(word) = args.get(index).map(|word| word.to_string_lossy()) {
        if !word.starts_with('-') {
            let known = word == "help" || command.find_subcommand(word.as_ref()).is_some();
            let subcommand = if known {
                args.remove(index)
            } else {
                "replace".into()
            };
            args.insert(1, subcommand);
            break;
        }
        index += if takes_value(&word) { 2 } else { 1 };
    }
    args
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
        assert_eq!(expanded("--help"), "--help");
    }
}
