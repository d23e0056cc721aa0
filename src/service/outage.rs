//! Says why the API gave no answer, where that can be told.

use super::context::Service;
use super::failure::Failure;
use crate::adapter::{backup, process};
use crate::model::span;

impl Service {
    /// The API server answers `/readyz` without etcd, and lists the checks that fail.
    async fn has_lost_etcd(&self) -> bool {
        matches!(self.cluster.raw("/readyz").await, Err(error) if error.to_string().contains("[-]etcd"))
    }

    pub(super) fn newest_backup(&self) -> String {
        let all = backup::list(&self.options.backup_dir.as_path().into()).unwrap_or_default();
        let own = |listed: &backup::Listed| {
            (listed.origin()?.api_url == self.cluster.server()).then_some(listed.known()?.taken)
        };
        match all.iter().find_map(|listed| Some((listed, own(listed)?))) {
            Some((listed, taken)) => format!(
                "the newest backup of this cluster on this machine is {} old: {}",
                span(process::now().since(taken)),
                listed.folder
            ),
            None => format!(
                "no backup of this cluster is in {}; `replace-node backup list DIR` looks elsewhere",
                self.options.backup_dir.display()
            ),
        }
    }

    /// Adds to a failure that is `unanswered`.
    pub async fn explain_outage(&self, failure: Failure) -> Failure {
        let failure = match self.has_lost_etcd().await {
            true => Failure::refused(format!("the API server at {} is running, but cannot use etcd: quorum is probably lost", self.cluster.server()))
                .hint("power on any control-plane server that is off. With two voters, a restart of one looks the same for a few minutes")
                .hint("on OpenShift, if most control-plane nodes are lost, `replace-node recover --master ADDRESS --dry-run` says what can be done"),
            false => failure,
        };
        failure.hint(self.newest_backup())
    }
}
