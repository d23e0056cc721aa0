//! How one process drives runs. Only the terms are stored.

use std::path::PathBuf;
use std::time::Duration;

use crate::adapter::backup::{Destination, Place, sha256};
use crate::model::{ClusterIdentity, Hooks, Terms};

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub backup_dir: PathBuf,
    /// Whether each cluster has a folder of its own in that one.
    pub folder_for_each_cluster: bool,
    /// Replaces each step's own deadline, and counts API outages too.
    pub timeout: Option<Duration>,
    pub etcd_direct: bool,
    /// Where the patches for Git go. `None` for a folder that is named after the run.
    pub output_dir: Option<PathBuf>,
    pub hooks: Hooks,
    pub terms: Terms,
}

impl Options {
    /// The folder or the URL under which the backups of `cluster` go.
    pub fn backups_of(&self, cluster: &ClusterIdentity, terms: &Terms) -> String {
        // Any other cluster goes by its URL, whose start tells none apart.
        let id = match cluster.version.is_openshift() {
            true => cluster.id.clone(),
            false => sha256(cluster.id.as_bytes()),
        };
        let name =
            format!("{}-{id:.8}", cluster.name).replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        match &terms.backup_to {
            Some(place) => format!("{}/{name}", place.trim_end_matches('/')),
            None if self.folder_for_each_cluster => {
                self.backup_dir.join(name).display().to_string()
            }
            None => self.backup_dir.display().to_string(),
        }
    }

    pub fn destination(
        &self,
        cluster: &ClusterIdentity,
        terms: &Terms,
    ) -> Result<Destination, String> {
        Destination::new(
            Place::parse(&self.backups_of(cluster, terms))?,
            &terms.encrypt_to,
        )
    }
}
