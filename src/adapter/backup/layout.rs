//! What a backup holds, and how taking one can fail.

use serde::{Deserialize, Serialize};

use crate::model::{BackupContents, BackupRecord};

pub const COMPONENTS: [&str; 4] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "etcd",
];

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    /// Trying again would not help.
    #[error("{0}")]
    Disk(String),
    #[error("{0}")]
    Source(String),
}

pub const RECORD_FILE: &str = "backup.json";

pub const RECORD_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredRecord {
    pub format_version: u32,
    #[serde(flatten)]
    pub record: BackupRecord,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contents: Option<BackupContents>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_release_s_record_is_read_whole() {
        let text = include_str!("../../../fixtures/stored/v1/backup.json");
        let stored: StoredRecord = serde_json::from_str(text).unwrap();
        assert!(stored.format_version <= RECORD_VERSION);
        assert_eq!(
            serde_json::json!(stored),
            text.parse::<serde_json::Value>().unwrap()
        );
    }
}
