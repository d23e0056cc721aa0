//! What is generated from the arguments: shell completions, man pages and docs/cli.md.

use std::path::PathBuf;

use clap::{Arg, Args, Command};
use clap_complete::Shell;
use itertools::Itertools;

use crate::cli::help::EXIT_STATUS;
use crate::cli::render::ui::Ui;
use crate::service::{Exit, Failure, Outcome};

#[derive(Args)]
pub struct CompletionArgs {
    /// The shell to complete in
    shell: Shell,
}

#[derive(Args)]
pub struct ReferenceArgs {
    /// Write man pages to this folder, instead of Markdown to stdout
    #[arg(long, value_name = "DIR")]
    man: Option<PathBuf>,
}

pub fn completion(args: CompletionArgs, mut command: Command, ui: Ui) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "replace-node", &mut script);
    ui.raw(&String::from_utf8_lossy(&script));
    Ok(Exit::Done)
}

pub fn run(args: ReferenceArgs, command: Command, ui: Ui) -> Outcome {
    match args.man {
        Some(dir) => clap_mangen::generate_to(command, &dir)
            .map_err(|why| Failure::stopped(format!("cannot write in {}: {why}", dir.display())))?,
        None => ui.raw(&markdown(command)),
    }
    Ok(Exit::Done)
}

fn row(arg: &Arg) -> String {
    let short = arg.get_short().map(|short| format!("-{short}, "));
    let help = arg.get_long_help().or(arg.get_help());
    let mut notes = vec![help.map(ToString::to_string).unwrap_or_default()];
    if arg.get_action().takes_values() {
        let values = arg.get_possible_values();
        let values: Vec<_> = values.iter().map(|value| value.get_name()).collect();
        notes.extend((!values.is_empty()).then(|| format!("[one of: {}]", values.join(", "))));
        let defaults = arg.get_default_values().iter();
        notes.extend(defaults.map(|value| format!("[default: {}]", value.display())));
    }
    notes.extend(
        arg.get_env()
            .map(|name| format!("[or: {}]", name.display())),
    );
    let meaning = notes.join(" ").replace('\n', " ").replace('|', r"\|");
    format!("| `{}{arg}` | {meaning} |\n", short.unwrap_or_default())
}

/// A command and those under it. Global options stand only at the top.
fn section(command: &mut Command, top: bool) -> String {
    let name = command.get_bin_name().unwrap_or_default();
    let about = command.get_long_about().or(command.get_about());
    let about = about.map(ToString::to_string).unwrap_or_default();
    let mut text = format!("\n## `{name}`\n\n{}.\n", about.trim_end_matches('.'));
    let usage = command.render_usage().to_string();
    let mut usage = usage.lines().map(|l| l.trim_start_matches("Usage:").trim());
    text += &format!("\n```text\n{}\n```\n", usage.join("\n"));
    let examples = command
        .get_before_help()
        .map(ToString::to_string)
        .unwrap_or_default();
    text += &format!(
        "\n```sh\n{}\n```\n",
        examples.lines().skip(1).map(str::trim_start).join("\n")
    );
    let shown = |arg: &&Arg| {
        !arg.is_hide_set() && (top || !(arg.is_global_set() || arg.get_id() == "help"))
    };
    let rows: String = command.get_arguments().filter(shown).map(row).collect();
    if !rows.is_empty() {
        text += &format!("\n| Argument | Meaning |\n|---|---|\n{rows}");
    }
    text.extend(top.then(|| format!("\n{EXIT_STATUS}\n")));
    let below = command.get_subcommands_mut().filter(|c| !c.is_hide_set());
    text.extend(below.map(|command| section(command, false)));
    text
}

fn markdown(command: Command) -> String {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let intro = "Generated from `--help` by `make cli-docs`. The first table's options apply to every command.";
    format!("# Command line\n\n{intro}\n{}", section(&mut command, true))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_reference_is_up_to_date() {
        let stored = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/cli.md"));
        assert!(
            stored.unwrap() == super::markdown(crate::cli::command()),
            "docs/cli.md is stale; run `make cli-docs`"
        );
    }
}
