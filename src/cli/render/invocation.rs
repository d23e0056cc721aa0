//! Makes the commands in messages work as printed: they get the name that this program was called
//! by, and the flags that lead to its cluster.

use std::path::Path;
use std::sync::LazyLock;

use clap::Command;
use itertools::Itertools;
use parking_lot::RwLock;

use crate::adapter::Cluster;
use crate::model::quoted;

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

/// Flags with their values.
pub type Flags = Vec<(&'static str, String)>;

static CLUSTER: RwLock<Flags> = RwLock::new(Vec::new());

/// From now on, every command that is printed gets these flags.
pub fn lead_to(cluster: Flags) {
    *CLUSTER.write() = cluster;
}

enum Opened {
    Nothing,
    One(Cluster),
    /// A fleet's clusters may be of both kinds.
    Several,
}

static OPENED: RwLock<Opened> = RwLock::new(Opened::Nothing);

/// From now on, commands are for `kubectl` if the only cluster turns out not to be OpenShift.
pub fn note_cluster(cluster: &Cluster) {
    let mut opened = OPENED.write();
    *opened = match &*opened {
        Opened::One(first) if first.server() != cluster.server() => Opened::Several,
        Opened::Nothing | Opened::One(_) => Opened::One(cluster.clone()),
        Opened::Several => Opened::Several,
    };
}

/// `kubectl` has every command of `oc` that a message names, but for these.
fn for_kubectl(text: &str) -> String {
    let is_own = |command: &str| {
        ["login", "adm", "process"]
            .iter()
            .any(|own| command.split(' ').contains(own))
    };
    map_commands(text, |line| match line.strip_prefix("oc ") {
        Some(rest) if !is_own(rest) && !rest.starts_with(OWN) => format!("kubectl {rest}"),
        _ => line.into(),
    })
}

/// Changes each whole command that stands in backquotes.
pub fn map_commands(text: &str, change: impl Fn(&str) -> String) -> String {
    let (count, programs) = (
        text.split('`').count(),
        ["replace-node ", "oc ", "kubectl ", "ssh-keygen "],
    );
    let part = |(index, part): (usize, &str)| match index % 2 == 1
        && index + 1 < count
        && programs.iter().any(|own| part.starts_with(own))
    {
        true => change(part),
        false => part.into(),
    };
    text.split('`').enumerate().map(part).join("`")
}

/// Adds the flags of `cluster` to each command that names no cluster yet.
pub fn with_cluster(text: &str, cluster: &Flags) -> String {
    if cluster.is_empty() {
        return text.into();
    }
    let value = |wanted: &str| {
        cluster
            .iter()
            .find(|(flag, _)| *flag == wanted)
            .map(|(_, value)| value.clone())
    };
    // `oc` cannot reach a cluster through its hub, and must not fall back on its current context.
    let of_oc = match (value("--hub-kubeconfig"), value("--kubeconfig")) {
        (Some(_), None) => vec![("--kubeconfig", "CLUSTER_KUBECONFIG".into())],
        _ => Vec::from_iter(
            cluster
                .iter()
                .filter(|(flag, _)| {
                    !["--management-kubeconfig", "--hub-kubeconfig", "--cluster"].contains(flag)
                })
                .cloned(),
        ),
    };
    let add = |command: &str| {
        if let Some(hub) =
            value("--hub-kubeconfig").filter(|_| command.contains(" HUB_KUBECONFIG "))
        {
            return command.replace("HUB_KUBECONFIG", &quoted(&hub));
        }
        let is_own = command.split(' ').take(2).contains(&OWN);
        let of_management = value("--management-kubeconfig")
            .filter(|_| {
                command
                    .split(' ')
                    .any(|word| ["machine", "bmh"].contains(&word))
            })
            .map(|path| vec![("--kubeconfig", path)]);
        let flags = if is_own {
            cluster
        } else {
            of_management.as_ref().unwrap_or(&of_oc)
        }
        .iter();
        let mut needless = [
            " --kubeconfig",
            " --context",
            "oc login",
            "ssh-keygen ",
            "-node explain",
            "-node discover",
            "-node manifests",
            " backup list",
            " backup verify",
        ]
        .into_iter();
        match needless.any(|own| command.contains(own))
            || cluster
                .iter()
                .any(|(flag, _)| command.contains(&format!(" {flag} ")))
        {
            true => command.to_string(),
            false => flags.fold(command.into(), |line, (flag, value)| {
                format!("{line} {flag} {}", quoted(value))
            }),
        }
    };
    map_commands(text, |line| line.split(" | ").map(add).join(" | "))
}

/// Completes the commands in text for a person. Stored records and JSON keep the plain ones.
pub fn reword(text: &str) -> String {
    let is_plain = matches!(&*OPENED.read(), Opened::One(cluster) if cluster.is_known_as_plain());
    let text = if is_plain { &for_kubectl(text) } else { text };
    reword_as(&NAME, &with_cluster(text, &CLUSTER.read()))
}

/// Gives help the name that the program was called by.
pub fn rename(command: Command) -> Command {
    let usage = format!("{0} NODE [OPTIONS]\n       {0} COMMAND [OPTIONS]", *NAME);
    let about = |command: Command| match command.get_about().map(ToString::to_string) {
        Some(about) => command.about(reword_as(&NAME, &about)),
        None => command,
    };
    let command = command.bin_name(*NAME).override_usage(usage);
    command.mut_subcommands(about)
}

pub fn name() -> &'static str {
    &NAME
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_gets_the_cluster_once_and_only_flags_that_it_knows() {
        let cluster = vec![
            ("--management-kubeconfig", "m".into()),
            ("--context", "my lab".into()),
        ];
        let text = "Run `replace-node status`, `oc process x | oc create -f -`, `oc login` or `--dhcp`. `oc cut";
        let once = with_cluster(text, &cluster);
        assert_eq!(
            once,
            "Run `replace-node status --management-kubeconfig m --context 'my lab'`, \
            `oc process x --context 'my lab' | oc create -f - --context 'my lab'`, `oc login` or `--dhcp`. `oc cut"
        );
        assert_eq!(with_cluster(&once, &cluster), once);
    }

    #[test]
    fn on_cluster_api_a_command_is_for_kubectl_and_for_the_cluster_that_has_its_object() {
        let cluster = vec![
            ("--management-kubeconfig", "m".into()),
            ("--kubeconfig", "w".into()),
        ];
        let text = "`oc -n c annotate bmh h paused-`, `oc delete node n`, `oc login`, `oc replace-node status`";
        assert_eq!(
            with_cluster(&for_kubectl(text), &cluster),
            "`kubectl -n c annotate bmh h paused- --kubeconfig m`, `kubectl delete node n --kubeconfig w`, `oc login`, \
            `oc replace-node status --management-kubeconfig m --kubeconfig w`"
        );
    }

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
