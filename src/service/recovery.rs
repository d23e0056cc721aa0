//! `recover` and `restore`, and whether they would work today.

use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use super::context::{Notice, Service};
use super::failure::{Exit, Failure, refusal};
use crate::adapter::{backup, process};
use crate::domain::ledger::claims::{Stage, task_in_progress};
use crate::engine::recovery::{Diagnosis, Keeper, RecoveryDriver, diagnose, look_for_masters};
use crate::journal::local::{LocalStore, Logins};
use crate::model::{
    Claim, ClusterIdentity, Code, Fact, Finding, Recovery, RecoveryPlan, Request, RunId, Settling,
    SshOptions, Task, TaskRecord, minutes, sentence, span,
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
    /// Those that were found, if the run was begun on another machine.
    logins: Logins,
}

impl From<Recovery> for OpenRecovery {
    fn from(run: Recovery) -> Self {
        Self {
            amended: run.plan.clone(),
            changes: Vec::new(),
            logins: Logins::new(),
            run,
        }
    }
}

/// Leaves out the SSH files of the machine that began it, unless this one has them too.
fn from_elsewhere(mut run: Recovery) -> Recovery {
    let ssh = &mut run.plan.request.ssh;
    for path in [&mut ssh.key, &mut ssh.config] {
        path.take_if(|path| !path.exists());
    }
    run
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
    let passes = |code: Code| code.passes_with() == Some(Settling::ControlPlane);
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

    /// This machine's journal of an open recovery of the cluster.
    pub fn local_recovery(&self) -> Result<Option<Recovery>, Failure> {
        self.local().read().map_err(|error| self.unusable(error))
    }

    /// The ledger's entry of an open recovery. With no API there is none to be seen.
    async fn shared_recovery(&self) -> Option<TaskRecord> {
        let open = tokio::time::timeout(Duration::from_secs(4), self.store().operations())
            .await
            .ok()?
            .ok()?;
        open.ledger.recovery().map(|(task, _)| task.clone())
    }

    /// The open recovery: this machine's copy, unless the ledger's is further on.
    pub async fn open_recovery(&self) -> Result<Option<Recovery>, Failure> {
        let (local, shared) = (self.local_recovery()?, self.shared_recovery().await);
        if let Some(task) = shared.as_ref().filter(|task| task.lease.is_some()) {
            return Err(task_in_progress(task).into());
        }
        Ok(match (local, shared.and_then(|task| task.recovery)) {
            (Some(own), Some(shared))
                if own.plan.run == shared.plan.run
                    && shared.milestones.len() > own.milestones.len() =>
            {
                Some(shared.with_request_of(&own))
            }
            (Some(own), _) => Some(own),
            (None, shared) => shared.map(|shared| from_elsewhere(*shared)),
        })
    }

    /// The open recovery, if a `resume` means it. Its flags are for ordinary runs.
    pub async fn resumed_recovery(
        &self,
        wanted: Option<&str>,
        amendment: Option<&Request>,
    ) -> Result<Option<OpenRecovery>, Failure> {
        // A node's name stands for a run on that node, which a recovery may have started.
        if amendment.is_some()
            || wanted.is_some_and(|wanted| {
                RunId::trusted(wanted).parts().is_none()
                    || !["recover-", "restore-"]
                        .iter()
                        .any(|kind| wanted.starts_with(kind))
            })
        {
            return Ok(None);
        }
        let is_meant = |open: &Recovery| wanted.is_none_or(|id| id == open.plan.run.as_str());
        Ok(self.open_recovery().await?.filter(is_meant).map(Into::into))
    }

    /// The open recovery, if a `recover` or `restore` repeats its command.
    pub async fn repeated_recovery(
        &self,
        flags: &RecoveryFlags,
    ) -> Result<Option<OpenRecovery>, Failure> {
        self.open_recovery()
            .await?
            .map(|run| self.amended(run, flags))
            .transpose()
    }

    /// The recovery that another machine has left on the masters, if the command repeats that one.
    pub fn found_recovery(
        &self,
        found: &mut Diagnosis,
        flags: &RecoveryFlags,
    ) -> Result<Option<OpenRecovery>, Failure> {
        let open = found
            .open
            .take()
            .map(|run| self.amended(from_elsewhere(run), flags))
            .transpose()?;
        Ok(open.map(|open| OpenRecovery {
            logins: found.logins.clone(),
            ..open
        }))
    }

    fn amended(&self, run: Recovery, flags: &RecoveryFlags) -> Result<OpenRecovery, Failure> {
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
        Ok(OpenRecovery {
            run,
            changes: amendment.changes,
            amended: amendment.plan,
            logins: Logins::new(),
        })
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
        let mut diagnosis = diagnose(
            &self.cluster,
            flags.into_request(),
            bmcs,
            backup,
            &self.options.backup_dir,
        )
        .await
        .map_err(refusal)?;
        if let Err(why) = backup::Place::from(&*self.options.backup_dir).check_writable() {
            diagnosis.findings.push(Finding::blocker(
                Code::BackupImpossible,
                format!("The masters' data could not be saved: {why}."),
                "Choose another folder with --backup-dir.",
            ));
        }
        if let (Fact::Present(_), Some(_)) = (&diagnosis.facts.api, &diagnosis.plan.backup) {
            let open = self.operations().await?;
            diagnosis.findings.extend(open.obstacles_to_task(
                Task::Restore,
                &[Claim::Cluster],
                Stage::Planning,
            ));
        }
        let mut unfit = diagnosis
            .findings
            .iter_mut()
            .filter(|finding| finding.code == Code::SurvivorUnfit);
        if let Some(finding) = unfit.next().filter(|_| diagnosis.plan.backup.is_none()) {
            finding.next = advice![
                finding.next.clone(),
                format!(
                    " {}.",
                    sentence(&self.newest_backup()).trim_end_matches('.')
                )
            ];
        }
        Ok(diagnosis)
    }

    fn keeper(&self, run: &Recovery, who: &str) -> Result<Keeper, Failure> {
        let lock = self.local().lock().map_err(|error| self.unusable(error))?;
        Ok(Keeper::new(
            (self.local(), lock),
            self.store(),
            &run.plan.run,
            self.holder(who.into()),
        ))
    }

    /// Opens the journal of a new recovery. If the API works, it takes its claims first.
    pub async fn start_recovery(
        &self,
        new: Diagnosis,
        who: &str,
    ) -> Result<RecoveryDriver, Failure> {
        if new.blocked() {
            return Err(refusal(new.findings));
        }
        let mut run = Recovery::open(new.plan, who.into(), process::now());
        for (label, text) in self.options.terms.notes() {
            run.remark(process::now(), None, format!("{label}: {text}"));
        }
        let keeper = self.keeper(&run, who)?;
        if let Some(open) = self.local_recovery()? {
            return Err(recovery_is_open(&open));
        }
        self.local()
            .keep_logins(&new.logins)
            .map_err(|error| self.unusable(error))?;
        keeper.save(&run)?;
        if matches!(new.facts.api, Fact::Present(_))
            && let Err(error) = keeper.enter(&run).await
        {
            self.local().discard();
            return Err(self.unclaimed(error));
        }
        Ok(RecoveryDriver::new(
            run,
            keeper,
            &self.cluster,
            &self.options,
        ))
    }

    /// Takes up the open recovery with its changes.
    pub async fn take_up_recovery(
        &self,
        seen: OpenRecovery,
        who: &str,
    ) -> Result<RecoveryDriver, Failure> {
        let (mut run, keeper) = (seen.run.clone(), self.keeper(&seen.run, who)?);
        match self.local_recovery()? {
            Some(own)
                if own.plan.run != run.plan.run || own.milestones.len() > run.milestones.len() =>
            {
                return Err(
                    Failure::refused("the recovery has advanced since it was shown")
                        .hint("give the same command again"),
                );
            }
            Some(_) => {}
            None => {
                let logins = match seen.logins.is_empty() && run.uses_api() {
                    true => self
                        .store()
                        .shared_logins(&run.plan.run)
                        .await
                        .map_err(|error| self.unreadable(error))?,
                    false => seen.logins,
                };
                self.local()
                    .keep_logins(&logins)
                    .map_err(|error| self.unusable(error))?;
            }
        }
        (run.plan, run.finding) = (seen.amended, None);
        let changes = seen
            .changes
            .iter()
            .map(|change| format!("; amended: {change}"));
        let mut driver = RecoveryDriver::new(run, keeper, &self.cluster, &self.options);
        driver.record(Some(format!(
            "resumed by {who}{}",
            String::from_iter(changes)
        )))?;
        Ok(driver)
    }

    fn backup_age(&self, cluster: &ClusterIdentity) -> Option<Finding> {
        let place = self
            .options
            .terms
            .backup_to
            .clone()
            .unwrap_or_else(|| self.options.backup_dir.display().to_string());
        let all = backup::Place::parse(&place)
            .ok()
            .and_then(|place| backup::list(&place).ok())
            .unwrap_or_default();
        let is_own =
            |listed: &&backup::Listed| listed.origin().is_some_and(|own| own.id == cluster.id);
        let evidence = match all.iter().find(is_own) {
            None => format!("No backup of this cluster was found in {place}."),
            Some(newest) => match (
                backup::verify(&newest.folder, &backup::Identities::default()),
                process::now().since(newest.known()?.taken),
            ) {
                (Err(why), _) => {
                    format!("The newest backup, {}, is damaged: {why}.", newest.folder)
                }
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
