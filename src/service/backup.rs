//! A backup that is no part of a run.

use super::context::{Notice, Service};
use super::failure::Failure;
use crate::adapter::{backup, process};
use crate::domain::etcd::backup::helper_pod;
use crate::domain::etcd::kubeadm;
use crate::engine::permissions::backup_needs;
use crate::model::{BackupRecord, Code, Finding, RunId, named};

/// A network volume may hang while a node is dead, and leases must be renewed meanwhile.
pub(super) async fn writable(place: backup::Place) -> Result<(), String> {
    let name = place.to_string();
    let tried = tokio::task::spawn_blocking(move || place.check_writable());
    match tokio::time::timeout(std::time::Duration::from_secs(20), tried).await {
        Ok(Ok(result)) => result,
        Ok(Err(_)) | Err(_) => Err(format!("{name} does not answer")),
    }
}

impl Service {
    /// Saves a backup, unless `interrupted` ends first. That is called once there is a pod to clean up.
    pub async fn back_up<F: Future<Output = ()>>(
        &self,
        interrupted: impl FnOnce() -> F,
    ) -> Result<BackupRecord, Failure> {
        let surveyor = self.managed().await?;
        let identity = &surveyor.profile.identity;
        let folder = &self
            .options
            .destination(identity, &self.options.terms)
            .map_err(Failure::bad_input)?;
        writable(folder.parent.clone()).await.map_err(|why| {
            Failure::bad_input(why)
                .hint("correct that, or choose another place with --backup-dir or --backup-to")
        })?;
        let needs = backup_needs(identity.version, &surveyor.scope);
        let (facts, missing) = tokio::join!(surveyor.outline(), self.lacks(needs));
        missing.map_or(Ok(()), Err)?;
        let nodes = facts.nodes.all()?;
        if let Some(why) = kubeadm::why_not_on_nodes(&facts) {
            let evidence = format!("This cluster's etcd cannot be backed up from here: {why}.");
            return Err(Finding::blocker(
                Code::BackupImpossible,
                evidence,
                "Back it up on the machines that run it, with `etcdctl snapshot save`.",
            )
            .into());
        }
        let on = helper_pod(
            facts.etcd.present("etcd")?,
            nodes,
            facts.etcd_pods.all()?,
            None,
        );
        let Some((node, on)) = on.and_then(|on| Some((named(nodes, on.node.as_str())?, on))) else {
            let evidence = "No node has a healthy member and an etcd pod.";
            return Err(Finding::blocker(
                Code::BackupImpossible,
                evidence,
                "Run `replace-node status`.",
            )
            .into());
        };
        self.tell(format!("Backing up from {}", on.node));
        let failed = |why: String| Failure::stopped(format!("no backup was saved: {why}"));
        let (run, interrupted) = (
            RunId::trusted(format!("backup-{}", process::token())),
            interrupted(),
        );
        let access = (&self.cluster, &surveyor.reader.etcd);
        let taken = backup::take(access, (node, &on, &run), (folder, facts.now), interrupted).await;
        let record = taken.map_err(|error| failed(error.to_string()))?;
        if let Some(finding) =
            kubeadm::keys_not_saved(&facts).filter(|_| surveyor.is_on_cluster_api())
        {
            (self.notify)(Notice::Findings(vec![finding]));
        }
        if let Err(error) = self.store().note_backup(&record).await {
            self.tell(format!(
                "The backup is saved, but the alert on backup age will not know of it: {error}"
            ));
        }
        Ok(record)
    }
}
