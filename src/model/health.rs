//! What a BMC knows of its server's faults.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::hardware::Disk;
use super::time::Time;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    /// `OK`, `Warning` or `Critical`. `None` if the BMC does not say.
    pub overall: Option<String>,
    /// Memory, power supplies and fans.
    pub failed_parts: Vec<String>,
    /// Also those whose failure is predicted.
    pub failed_disks: Vec<Disk>,
    /// The last critical entries of each log, newest first.
    pub log: Vec<LogEntry>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LogEntry {
    /// By the BMC's clock, which may be far off.
    pub time: Option<Time>,
    pub message: String,
}

impl fmt::Display for LogEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = self.time.map(|time| format!("{time} ")).unwrap_or_default();
        write!(f, "{time}\"{}\"", self.message)
    }
}

impl Health {
    pub fn faults(&self) -> Vec<String> {
        let disks = self
            .failed_disks
            .iter()
            .map(|disk| format!("disk {disk} has failed or is about to"));
        let faults: Vec<_> = disks.chain(self.failed_parts.clone()).collect();
        match &self.overall {
            Some(level) if level != "OK" && faults.is_empty() => {
                vec![format!("the system's health is {level}")]
            }
            _ => faults,
        }
    }
}
