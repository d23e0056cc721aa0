//! Help as a tired reader needs it: commands in groups, examples first, and few flags under `-h`.

use clap::{Arg, Command};
use itertools::Itertools;

use super::help_pages::{GROUPS, Page, TOP, page};
use super::render::invocation::name;

pub const EXIT_STATUS: &str =
    "Exit status: 0 done; 1 stopped or failed; 2 bad input; 3 refused, no change.";

pub fn examples(page: &Page) -> String {
    page.examples
        .iter()
        .map(|(what, arguments)| format!("  # {what}\n  {} {arguments}", name()))
        .join("\n")
}

fn is_in(list: &str, arg: &Arg) -> bool {
    arg.get_long()
        .is_some_and(|long| list.split(' ').contains(&long))
}

/// Without its heading, and with only the first part of its text.
fn shortened(arg: Arg) -> Arg {
    let text = arg.get_help().map(ToString::to_string).unwrap_or_default();
    let end = [". ", "; ", " [default"]
        .iter()
        .filter_map(|mark| text.find(mark))
        .min();
    arg.help(text[..end.unwrap_or(text.len())].to_string())
        .help_heading(None)
        .hide_default_value(true)
        .hide_env(true)
}

/// `path` is the command's name, such as `spare add`. It gets its own copies of the global flags,
/// so that it can hide some.
fn arrange(command: Command, path: &str, (globals, is_short): (&[Arg], bool)) -> Command {
    let command = command.mut_subcommands(|own| {
        let path = format!("{path} {}", own.get_name());
        arrange(own, &path, (globals, is_short))
    });
    let Some(page) = page(path) else {
        return command;
    };
    let show = |arg: Arg| match arg.get_long() {
        None => arg,
        Some(_) if page.unused.iter().any(|list| is_in(list, &arg)) => arg.hide(true),
        Some(long) => {
            let has_metrics = long == "output" && ["status", "check"].contains(&path);
            let arg = if has_metrics {
                arg.help("Format of the result: text, json, yaml or prometheus")
            } else {
                arg
            };
            let is_minor = !is_in(page.main_flags, &arg);
            if is_short { shortened(arg) } else { arg }.hide_short_help(is_minor)
        }
    };
    command
        .args(globals)
        .mut_args(show)
        .before_help(format!("Examples:\n{}", examples(page)))
        .help_template("{about}\n\n{before-help}{usage-heading} {usage}\n\n{all-args}{after-help}")
}

/// The commands in their groups: with what each does, or else on a few lines.
fn groups(command: &Command, described: bool) -> String {
    let group = |(title, pages): &(&str, &[Page])| {
        let own = pages
            .iter()
            .filter_map(|page| command.find_subcommand(page.path));
        match described {
            true => own.fold(format!("{title}:\n"), |text, own| {
                let about = own.get_about().map(ToString::to_string).unwrap_or_default();
                let label = format!("  {:<21}", own.get_name());
                let options = textwrap::Options::new(79)
                    .initial_indent(&label)
                    .subsequent_indent("                       ")
                    .word_splitter(textwrap::WordSplitter::NoHyphenation);
                text + &textwrap::fill(&about, options) + "\n"
            }),
            false => {
                let label = format!("{:<14}", format!("{title}:"));
                let options = textwrap::Options::new(79)
                    .initial_indent(&label)
                    .subsequent_indent("              ")
                    .word_splitter(textwrap::WordSplitter::NoHyphenation);
                textwrap::fill(&own.map(Command::get_name).join(", "), options)
            }
        }
    };
    GROUPS.iter().map(group).join("\n")
}

/// The top page lists no flag, since each command's page has the global ones.
pub fn arranged(command: Command, is_short: bool) -> Command {
    let globals = Vec::from_iter(command.get_arguments().cloned());
    let more = format!(
        "`{0} COMMAND -h` shows examples. `{0} --help` shows more.",
        name()
    );
    let (short, long) = (
        format!("{}\n\n{more}", groups(&command, false)),
        format!("{}\n{EXIT_STATUS}", groups(&command, true)),
    );
    command
        .mut_subcommands(|own| {
            let path = own.get_name().to_string();
            arrange(own, &path, (&globals, is_short))
        })
        .before_help(format!("Examples:\n{}", examples(&TOP)))
        .after_help(short)
        .after_long_help(long)
        .help_template("{about}\n\n{before-help}{usage-heading} {usage}{after-help}")
}
