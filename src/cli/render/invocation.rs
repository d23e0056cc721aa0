//! The name that the command was called by: its own, or that of an oc or kubectl plugin.

use std::path::Path;
use std::sync::LazyLock;

use clap::Command;

const OWN: &str = "replace-node";

static NAME: LazyLock<&str> = LazyLock::new(|| {
    let program = std::env::args_os().next().unwrap_or_default();
    // Both turn the dash in a plugin's name into an underscore.
    match Path::new(&program).file_name().and_then(|n| n.to_str()) {
        Some("oc-replace_node") => "oc replace-node",
        Some("kubectl-replace_node") => "kubectl replace-node",
        _ => OWN,
    }
});

/// A command to type starts a line, or follows a backquote or a colon. So a second pass finds none.
fn reword_as(name: &str, text: &str) -> String {
    let mut reworded = String::with_capacity(text.len());
    for (index, part) in text.split(OWN).enumerate() {
        if index > 0 {
            let before = reworded.trim_end_matches(' ');
            let starts = before.is_empty() || before.ends_with(['`', ':', '\n']);
            reworded += if starts && part.starts_with(' ') {
                name
            } else {
                OWN
            };
        }
        reworded += part;
    }
    reworded
}

/// Names the command, in text for a person, as it was called. Stored records keep its own name.
pub fn reword(text: &str) -> String {
    reword_as(&NAME, text)
}

/// The same for help.
pub fn rename(command: Command) -> Command {
    let usage = format!("{0} NODE [OPTIONS]\n       {0} COMMAND [OPTIONS]", *NAME);
    let about = |command: Command| match command.get_about().map(ToString::to_string) {
        Some(about) => command.about(reword(&about)),
        None => command,
    };
    let command = command.bin_name(*NAME).override_usage(usage);
    command.mut_subcommands(about)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_commands_to_type_are_reworded_and_only_once() {
        let text = "Run `replace-node resume`.\n  next: replace-node abort n1\n\
                    managed-by: replace-node\nname: replace-node-n1\na newer replace-node will do";
        let once = reword_as("oc replace-node", text);
        let expected = text
            .replace("`replace-node resume", "`oc replace-node resume")
            .replace("replace-node abort", "oc replace-node abort");
        assert_eq!(once, expected);
        assert_eq!(reword_as("oc replace-node", &once), once);
    }
}
