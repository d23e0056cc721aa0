//! How one process drives runs. None of it is stored.

use std::path::PathBuf;
use std::time::Duration;

use crate::model::Hooks;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub backup_dir: PathBuf,
    /// Replaces each step's own deadline, and counts API outages too.
    pub timeout: Option<Duration>,
    pub etcd_direct: bool,
    pub hooks: Hooks,
}
