//! How one process drives runs. None of it is stored.

use std::path::PathBuf;
use std::time::Duration;

use crate::model::{ClusterIdentity, Hooks};

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub backup_dir: PathBuf,
    /// Whether each cluster has a folder of its own in that one.
    pub folder_for_each_cluster: bool,
    /// Replaces each step's own deadline, and counts API outages too.
    pub timeout: Option<Duration>,
    pub etcd_direct: bool,
    pub hooks: Hooks,
}

impl Options {
    pub fn backups_of(&self, cluster: &ClusterIdentity) -> PathBuf {
        if !self.folder_for_each_cluster {
            return self.backup_dir.clone();
        }
        let name = format!("{}-{:.8}", cluster.name, cluster.id);
        self.backup_dir
            .join(name.replace(|c: char| !c.is_ascii_alphanumeric(), "-"))
    }
}
