//! The account of a node's data: what becomes of each claim when its disks are erased or left.

use serde::{Deserialize, Serialize};

use super::time::Time;

named_enum!(Fate {
    Kept = "kept",
    Rebuilt = "rebuilt",
    Lost = "lost",
    Unknown = "unknown",
});

/// One line of the account.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    /// A claim as NAMESPACE/NAME, or other data as KIND:NAME, such as `pool:scratch`.
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volume: Option<String>,
    pub fate: Fate,
    /// The disk that keeps it, the copy that it is rebuilt from, or why it does not survive.
    pub why: String,
    /// What would save it.
    #[serde(skip)]
    pub cure: &'static str,
}

impl Holding {
    pub fn survives(&self) -> bool {
        matches!(self.fate, Fate::Kept | Fate::Rebuilt)
    }

    pub fn describe(&self) -> String {
        match &self.volume {
            Some(volume) => format!("{volume} ({})", self.name),
            None => self.name.clone(),
        }
    }
}

/// One copy of a Longhorn volume.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Replica {
    pub name: String,
    pub volume: String,
    pub node: String,
    /// When it last became a whole copy. `None` if it has failed, or is not yet built.
    pub healthy_since: Option<Time>,
}
