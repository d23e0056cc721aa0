//! `recover` and `restore`, and whether they would work today.

use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use super::context::{Notice, Service};
use super::failure::{Exit, Failure, refusal};
use crate::adapter::{backup, process};
use crate::engine::recovery::{Diagnosis, RecoveryDriver, diagnose, look_for_masters};
use crate::journal::local::LocalStore;
use crate::model::{
    ClusterIdentity, Code, Finding, Recovery, RecoveryPlan, Request, RunId, SshOptions, minutes,
    span,
};
use crate::workflow::recovery::amend::{RecoveryFlags, amend};

#[derive(Serialize)]
pub struct Readiness {
    pub possible: bool,
    pub findings: Vec<Finding>,
}

/// The open recovery, and what a command would change in it.
pub struct OpenRecovery {
    pub run: Recovery,
    pub changes: Vec<String>,
    amended: RecoveryPlan,
}

impl From<Recovery> for OpenRecovery {
    fn from(run: Recovery) -> Self {
        Self {
            amended: run.plan.clone(),
            changes: Vec::new(),
            run,
        }
    }
}

/// For a command that is not the open recovery's own.
pub(super) fn recovery_is_open(open: &Recovery) -> Failure {
    let (run, command) = (&open.plan.run, open.plan.repeated());
    Failure::refused(format!("run {run} is open; nothing was changed"))
        .hint("go on with `replace-node resume`, or end it with `replace-node recover --abandon`")
        .hint(format!("to add a flag, give it to `{command}`"))
}

/// Whether to ask for a recovery's ordinary run again: it was refused for something that passes
/// as the cluster settles.
pub fn may_settle(failure: &Failure, waited: Duration) -> bool {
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
        && waited < minutes(20)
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

    /// The open recovery, if a `resume` means it. Its flags are for ordinary runs.
    pub fn resumed_recovery(
        &self,
        wanted: Option<&str>,
        amendment: Option<&Request>,
    ) -> Result<Option<OpenRecovery>, Failure> {
        if amendment.is_some() {
            return Ok(None);
        }
        let is_meant = |open: &Recovery| wanted.is_none_or(|id| id == open.plan.run.as_str());
        Ok(self.open_recovery()?.filter(is_meant).map(Into::into))
    }

    /// The open recovery, if a `recover` or `restore` repeats its command.
    pub fn repeated_recovery(
        &self,
        flags: &RecoveryFlags,
    ) -> Result<Option<OpenRecovery>, Failure> {
        let Some(run) = self.open_recovery()? else {
            return Ok(None);
        };
        if !flags.repeat(&run.plan) {
            return Err(recovery_is_open(&run));
        }
        let amendment = amend(&run, flags);
        if amendment.findings.iter().any(Finding::blocks) {
            return Err(refusal(amendment.findings));
        }
        if !amendment.findings.is_empty() {
            (self.notify)(Notice::Findings(amendment.findings));
        }
        Ok(Some(OpenRecovery {
            run,
            changes: amendment.changes,
            amended: amendment.plan,
        }))
    }

    pub async fn diagnose(
        &self,
        flags: RecoveryFlags,
        bmcs: &Request,
    ) -> Result<Diagnosis, Failure> {
        let unfit = |folder: &Path, why| {
            Finding::blocker(
                Code::BackupUnfit,
                format!("{} cannot be restored: {why}.", folder.display()),
                "Name one backup's own folder; `replace-node backup list` shows them.",
            )
        };
        let backup = (flags.backup.as_deref())
            .map(|folder| backup::for_restore(folder).map_err(|why| unfit(folder, why)))
            .transpose()?;
        let mut diagnosis = diagnose(&self.cluster, flags.into_request(), bmcs, backup)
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

    /// Opens the journal of a new recovery.
    pub fn start_recovery(&self, new: Diagnosis, who: &str) -> Result<RecoveryDriver, Failure> {
        if new.blocked() {
            return Err(refusal(new.findings));
        }
        let store = self.local();
        let lock = store.lock().map_err(|error| self.unusable(error))?;
        if let Some(open) = self.open_recovery()? {
            return Err(recovery_is_open(&open));
        }
        store
            .keep_logins(&new.logins)
            .map_err(|error| self.unusable(error))?;
        let run = Recovery::open(new.plan, who.into(), process::now());
        let mut driver = RecoveryDriver::new(run, (store, lock), &self.cluster, &self.options);
        driver.record(None)?;
        Ok(driver)
    }

    /// Takes up the open recovery with its changes, if it still stands as it was seen.
    pub fn take_up_recovery(
        &self,
        seen: OpenRecovery,
        who: &str,
    ) -> Result<RecoveryDriver, Failure> {
        let store = self.local();
        let lock = store.lock().map_err(|error| self.unusable(error))?;
        let Some(mut run) = self.open_recovery()?.filter(|now| *now == seen.run) else {
            let failure = Failure::refused("the recovery has advanced since it was shown");
            return Err(failure.hint("give the same command again"));
        };
        run.plan = seen.amended;
        let changes = seen
            .changes
            .iter()
            .map(|change| format!("; amended: {change}"));
        let mut driver = RecoveryDriver::new(run, (store, lock), &self.cluster, &self.options);
        driver.record(Some(format!(
            "resumed by {who}{}",
            String::from_iter(changes)
        )))?;
        Ok(driver)
    }

    fn backup_age(&self, cluster: &ClusterIdentity) -> Option<Finding> {
        let all = backup::list(&self.options.backup_dir).unwrap_or_default();
        let is_own =
            |listed: &&backup::Listed| listed.origin().is_some_and(|own| own.id == cluster.id);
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
