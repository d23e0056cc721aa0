//! What a backup holds, and how taking one can fail.

use serde::{Deserialize, Serialize};

use crate::model::{BackupContents, BackupRecord};

pub const COMPONENTS: [&str; 4] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "etcd",
];

/// What a restore needs beside the snapshot.
#[derive(Clone, Copy, PartialEq)]
pub enum ArchiveKind {
    /// OpenShift's static pods, under the name that its own script gives them.
    StaticPods,
    Kubeadm,
}

impl ArchiveKind {
    /// What the file's name begins with.
    pub fn stem(self) -> &'static str {
        match self {
            Self::StaticPods => "static_kuberesources",
            Self::Kubeadm => "kubeadm_resources",
        }
    }

    pub fn of_file(name: &str) -> Option<Self> {
        [Self::StaticPods, Self::Kubeadm]
            .into_iter()
            .find(|kind| name.starts_with(kind.stem()))
    }
}

/// The files without which no kubeadm control plane can be started on the snapshot.
pub const KUBEADM_FILES: [&str; 6] = [
    "pki/ca.crt",
    "pki/sa.key",
    "pki/sa.pub",
    "pki/etcd/ca.crt",
    "pki/etcd/ca.key",
    "kubeadm-config.yaml",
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
