//! `recover` and `restore`, and whether they would work today.

use std::path::Path;

use serde::Serialize;

use super::context::Service;
use super::failure::{Exit, Failure, refusal};
use crate::adapter::{backup, process};
use crate::engine::recovery::{Diagnosis, RecoveryDriver, diagnose, look_for_masters};
use crate::journal::local::LocalStore;
use crate::model::{
    ClusterIdentity, Code, Finding, Recovery, RecoveryRequest, Request, RunId, SshOptions, minutes,
    span,
};

#[derive(Serialize)]
pub struct Readiness {
    pub possible: bool,
    pub findings: Vec<Finding>,
}

/// Whether an ordinary run was refused for something that passes as a recovered cluster settles.
pub fn is_passing(failure: &Failure) -> bool {
    let passes = |code| {
        matches!(
            code,
            Code::ClusterUnreadable
                | Code::EtcdNoQuorum
                | Code::EtcdSecondFault
                | Code::Metal3Unavailable
                | Code::BackupImpossible
        )
    };
    let mut blockers = failure
        .findings
        .iter()
        .filter(|finding| finding.blocks())
        .peekable();
    failure.exit == Exit::Refused
        && (failure.unanswered
            || (blockers.peek().is_some() && blockers.all(|finding| passes(finding.code))))
}

impl Service {
    fn local(&self) -> LocalStore {
        LocalStore::new(&self.options.backup_dir, self.cluster.server())
    }

    fn unusable(&self, error: std::io::Error) -> Failure {
        match error.kind() {
            std::io::ErrorKind::WouldBlock => Finding::blocker(
                Code::RunInProgress,
                "Another process on this machine is driving the recovery.",
                "Wait for it, or end it.",
            )
            .into(),
            _ => Failure::refused(format!(
                "{} cannot be used: {error}",
                self.local().path("json").display()
            )),
        }
    }

    /// This machine's open recovery of the cluster.
    pub fn open_recovery(&self) -> Result<Option<Recovery>, Failure> {
        self.local().read().map_err(|error| self.unusable(error))
    }

    /// `restore` is the folder of the backup to go back to.
    pub async fn diagnose(
        &self,
        request: RecoveryRequest,
        bmcs: &Request,
        restore: Option<&Path>,
    ) -> Result<Diagnosis, Failure> {
        let unfit = |folder: &Path, why| {
            Finding::blocker(
                Code::BackupUnfit,
                format!("{} cannot be restored: {why}.", folder.display()),
                "Name one backup's own folder; `replace-node backup list` shows them.",
            )
        };
        let backup = restore
            .map(|folder| backup::for_restore(folder).map_err(|why| unfit(folder, why)))
            .transpose()?;
        let mut diagnosis = diagnose(&self.cluster, request, bmcs, backup)
            .await
            .map_err(refusal)?;
        if let Err(why) = backup::check_writable(&self.options.backup_dir) {
            diagnosis.findings.push(Finding::blocker(
                Code::BackupImpossible,
                format!("The masters' data could not be saved: {why}."),
                "Choose another folder with --backup-dir.",
            ));
        }
        Ok(diagnosis)
    }

    /// Opens the journal of a new recovery, or with `None` takes up the open one.
    pub fn drive_recovery(
        &self,
        new: Option<Diagnosis>,
        who: &str,
    ) -> Result<RecoveryDriver, Failure> {
        let store = self.local();
        let lock = store.lock().map_err(|error| self.unusable(error))?;
        let (run, entry) = match (self.open_recovery()?, new) {
            (None, Some(new)) => {
                store
                    .keep_logins(&new.logins)
                    .map_err(|error| self.unusable(error))?;
                (Recovery::open(new.plan, who.into(), process::now()), None)
            }
            (Some(open), None) => (open, Some(format!("resumed by {who}"))),
            _ => return Err(self.unusable(std::io::ErrorKind::WouldBlock.into())),
        };
        let mut driver = RecoveryDriver::new(run, (store, lock), &self.cluster, &self.options);
        driver.record(entry)?;
        Ok(driver)
    }

    fn backup_age(&self, cluster: &ClusterIdentity) -> Option<Finding> {
        let all = backup::list(&self.options.backup_dir).unwrap_or_default();
        let is_own = |listed: &&backup::Listed| {
            listed
                .known()
                .and_then(|record| record.cluster.as_ref())
                .is_some_and(|own| own.id == cluster.id)
        };
        let evidence = match all.iter().find(is_own) {
            None => format!(
                "No backup of this cluster is in {}.",
                self.options.backup_dir.display()
            ),
            Some(newest) => match (
                backup::verify(&newest.folder),
                process::now().since(newest.known()?.taken),
            ) {
                (Err(why), _) => format!(
                    "The newest backup, {}, is damaged: {why}.",
                    newest.folder.display()
                ),
                (_, age) if age > minutes(25 * 60) => {
                    format!("The newest backup is {} old.", span(age))
                }
                _ => return None,
            },
        };
        Some(Finding::blocker(
            Code::BackupOld,
            evidence,
            "Run `replace-node backup`, and schedule it.",
        ))
    }

    /// Dials every master, by its address and by its name. One of the two has to work.
    pub async fn readiness(
        &self,
        cluster: &ClusterIdentity,
        ssh: &SshOptions,
    ) -> Result<Readiness, Failure> {
        let (nodes, run) = (
            self.cluster.nodes().await,
            RunId::of("check", process::now(), &process::token()),
        );
        let mut findings = Vec::from_iter(self.backup_age(cluster));
        for node in nodes.all()?.iter().filter(|node| node.role.runs_etcd()) {
            let destinations = Vec::from_iter(
                [node.meta.name.clone()]
                    .into_iter()
                    .chain(node.addresses.first().map(ToString::to_string)),
            );
            let looked = look_for_masters(ssh, &destinations, &run).await;
            if looked.iter().all(|(_, report)| report.is_err()) {
                findings.extend(looked.into_iter().filter_map(|(_, report)| report.err()));
            }
        }
        Ok(Readiness {
            possible: findings.is_empty(),
            findings,
        })
    }
}
