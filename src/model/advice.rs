//! What a finding tells a person to do next. Its commands are data, so that whoever shows the advice
//! can add the node and the cluster to them.

use std::fmt;

use derive_more::From;
use serde::{Deserialize, Serialize};

use super::names::NodeName;

/// Joins text and commands: `advice!["Power it off, then run ", RESUME, "."]`.
macro_rules! advice {
    ($($part:expr),* $(,)?) => {
        $crate::model::advice::Advice::default()$(.and($part))*
    };
}

pub const RESUME: Command = Command::Resume(String::new());
pub const ABORT: Command = Command::Abort;
pub const FORGET: Command = Command::Forget;

/// All but `Other` act on the run that has the finding.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Command {
    /// With its flags, each after a space.
    Resume(String),
    Abort,
    Forget,
    EndMaintenance(NodeName),
    /// The arguments of a command that names its own node or run.
    Other(String),
}

pub fn resume_with(flags: impl fmt::Display) -> Command {
    Command::Resume(format!(" {flags}"))
}

/// What makes a command ready to paste. Each part is empty, or begins with a space.
#[derive(Default)]
pub struct Completion {
    pub subject: String,
    /// The flags that lead to the cluster.
    pub cluster: String,
    pub hooks: String,
}

impl Command {
    pub fn line(
        &self,
        Completion {
            subject,
            cluster,
            hooks,
        }: &Completion,
    ) -> String {
        match self {
            Self::Resume(flags) => format!("replace-node resume{subject}{cluster}{hooks}{flags}"),
            Self::Abort => format!("replace-node abort{subject}{cluster}"),
            Self::Forget => format!("replace-node abort{subject}{cluster} --forget"),
            Self::EndMaintenance(node) => {
                format!("replace-node maintain {node}{cluster}{hooks} --done")
            }
            Self::Other(arguments) => format!("replace-node {arguments}{cluster}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, From)]
#[serde(untagged)]
pub enum AdvicePart {
    Text(String),
    Command { command: Command },
}

/// In JSON it is its text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Advice(Vec<AdvicePart>);

impl Advice {
    pub fn and(mut self, more: impl Into<Self>) -> Self {
        for part in more.into().0 {
            match (self.0.last_mut(), part) {
                (_, AdvicePart::Text(more)) if more.is_empty() => {}
                (Some(AdvicePart::Text(text)), AdvicePart::Text(more)) => *text += &more,
                (_, part) => self.0.push(part),
            }
        }
        self
    }

    /// The same, with one full stop at its end.
    pub fn ended(mut self) -> Self {
        if let Some(AdvicePart::Text(text)) = self.0.last_mut() {
            text.truncate(text.trim_end_matches('.').len());
        }
        self.and(".")
    }

    pub fn parts(&self) -> &[AdvicePart] {
        &self.0
    }

    pub fn commands(&self) -> impl Iterator<Item = &Command> {
        self.0.iter().filter_map(|part| match part {
            AdvicePart::Text(_) => None,
            AdvicePart::Command { command } => Some(command),
        })
    }

    /// Puts `new` in the place of each `old`.
    pub fn with_command(self, old: &Command, new: &Command) -> Self {
        let part = |part| match part {
            AdvicePart::Command { command } if command == *old => new.clone().into(),
            part => part,
        };
        Self(self.0.into_iter().map(part).collect())
    }

    pub fn worded(&self, completion: &Completion) -> String {
        let word = |part: &AdvicePart| match part {
            AdvicePart::Text(text) => text.clone(),
            AdvicePart::Command { command } => format!("`{}`", command.line(completion)),
        };
        self.0.iter().map(word).collect()
    }
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.worded(&Completion::default()))
    }
}

impl From<Vec<AdvicePart>> for Advice {
    fn from(parts: Vec<AdvicePart>) -> Self {
        Self(parts)
    }
}

impl From<String> for Advice {
    fn from(text: String) -> Self {
        Self(Vec::from_iter((!text.is_empty()).then(|| text.into())))
    }
}

impl From<&str> for Advice {
    fn from(text: &str) -> Self {
        text.to_string().into()
    }
}

impl From<Command> for Advice {
    fn from(command: Command) -> Self {
        Self(vec![command.into()])
    }
}

impl From<Advice> for String {
    fn from(advice: Advice) -> Self {
        advice.to_string()
    }
}

/// How the operator gives a flag that a finding asks for.
#[derive(Clone, Copy)]
pub enum Fix {
    /// No run is open, so the flag is added to the command.
    AddFlag,
    Amend,
    /// A run that adds nodes cannot be amended.
    AddAgain,
}

impl Fix {
    /// For example "add --dhcp", or "run `replace-node resume --amend --dhcp`".
    pub fn giving(self, flag: impl fmt::Display) -> Advice {
        match self {
            Self::AddFlag => format!("add {flag}").into(),
            Self::AddAgain => advice![
                "run ",
                FORGET,
                format!(", delete any host that this run made, and add it again with {flag}")
            ],
            Self::Amend => advice!["run ", resume_with(format!("--amend {flag}"))],
        }
    }
}
