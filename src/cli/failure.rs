//! How a command ends badly, and the exit status that says so.

use serde::Serialize;

use crate::model::finding::Finding;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Exit {
    Done = 0,
    Stopped = 1,
    BadInput = 2,
    /// Nothing was changed.
    Refused = 3,
}

/// What a command returns. `Ok` means that it has printed its own result.
pub type Outcome = Result<Exit, Failure>;

#[derive(Debug, Serialize)]
pub struct Failure {
    #[serde(rename = "outcome")]
    pub exit: Exit,
    /// What failed, and why.
    #[serde(rename = "error")]
    pub message: String,
    pub findings: Vec<Finding>,
    /// What to do about it.
    pub hints: Vec<String>,
}

impl Failure {
    fn new(exit: Exit, message: impl Into<String>) -> Self {
        Self {
            exit,
            message: message.into(),
            findings: Vec::new(),
            hints: Vec::new(),
        }
    }

    pub fn stopped(message: impl Into<String>) -> Self {
        Self::new(Exit::Stopped, message)
    }

    pub fn bad_input(message: impl Into<String>) -> Self {
        Self::new(Exit::BadInput, message)
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(Exit::Refused, message)
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hints.push(hint.into());
        self
    }

    pub fn findings(mut self, findings: impl IntoIterator<Item = Finding>) -> Self {
        self.findings.extend(findings);
        self
    }
}
