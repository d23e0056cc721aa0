//! Keeps a recovery's journal: always in a local file, and in the ledger whenever the API answers.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use crate::domain::ledger::claims::task_in_progress;
use crate::engine::fault::Fault;
use crate::journal::local::{LocalStore, Logins};
use crate::journal::{ClaimError, HeldTask, Store};
use crate::model::{Code, Ending, Finding, Holder, Recovery, RunId, State, TaskLease, TaskRecord};

pub struct Keeper {
    local: LocalStore,
    store: Store,
    held: HeldTask,
    renewal: Duration,
    has_shared_logins: Cell<bool>,
    _lock: File,
}

impl From<ClaimError> for Fault {
    fn from(error: ClaimError) -> Self {
        match error {
            ClaimError::Refused(mut findings) if !findings.is_empty() => {
                Self::Final(findings.remove(0))
            }
            ClaimError::Refused(_) => Self::Transient("the ledger was not written".into()),
            ClaimError::Store(error) => error.into(),
        }
    }
}

impl Keeper {
    pub fn new(
        (local, lock): (LocalStore, File),
        store: Store,
        run: &RunId,
        holder: Holder,
    ) -> Self {
        Self {
            local,
            renewal: Duration::from_secs(holder.lease_seconds) / 3,
            held: HeldTask::new(store.clone(), run.clone(), holder),
            store,
            has_shared_logins: Cell::new(false),
            _lock: lock,
        }
    }

    pub fn logins(&self) -> Logins {
        self.local.logins()
    }

    pub(super) fn lease(&self) -> TaskLease {
        self.held.lease()
    }

    fn unwritable(&self, error: std::io::Error) -> Finding {
        let evidence = format!(
            "{} cannot be written: {error}.",
            self.local.path("json").display()
        );
        Finding::blocker(
            Code::BackupFailed,
            evidence,
            "Put that right on this machine.",
        )
    }

    pub(super) fn folder_of(&self, run: &RunId) -> Result<PathBuf, Finding> {
        self.local
            .folder_of(run)
            .map_err(|error| self.unwritable(error))
    }

    pub fn save(&self, run: &Recovery) -> Result<(), Finding> {
        self.local
            .write(run)
            .map_err(|error| self.unwritable(error))
    }

    pub(super) fn close(&self, run: &RunId) -> Result<(), Finding> {
        self.local
            .close(run)
            .map_err(|error| self.unwritable(error))
    }

    /// Takes the claims of a restore that begins while the API works.
    pub async fn enter(&self, run: &Recovery) -> Result<(), ClaimError> {
        self.held.enter(&TaskRecord::of_recovery(run)).await
    }

    /// Stores `run` in the ledger. Gives the ledger's own copy instead, if another machine has
    /// taken the recovery further.
    pub(super) async fn share(&self, run: &Recovery) -> Result<Option<Recovery>, Fault> {
        let (own, further) = (TaskRecord::of_recovery(run), RefCell::new(None));
        let store = |task: &mut TaskRecord| {
            match task
                .recovery
                .as_deref()
                .filter(|stored| stored.milestones.len() > run.milestones.len())
            {
                Some(stored) => drop(further.replace(Some(stored.clone()))),
                None => (task.claims, task.recovery) = (own.claims.clone(), own.recovery.clone()),
            }
            Ok(())
        };
        match self.held.write(store).await {
            Err(ClaimError::Refused(findings))
                if findings
                    .iter()
                    .any(|finding| finding.code == Code::ClaimLost) =>
            {
                if let Some(filed) = self.store.filed_task(&run.plan.run).await? {
                    return Ok(Some(filed.recovery.map_or(run.clone(), |filed| Recovery {
                        ending: filed.ending.clone().or(Some(Ending::Abandoned)),
                        ..*filed
                    })));
                }
                let open = self.store.operations().await?;
                if let Some((other, _)) = open
                    .ledger
                    .recovery()
                    .filter(|(other, _)| other.lease.is_some())
                {
                    return Err(task_in_progress(other).into());
                }
                self.held.seize(&own).await?;
            }
            written => written?,
        }
        if run.uses_api() && run.ending.is_none() && !self.has_shared_logins.get() {
            self.store
                .share_logins(&run.plan.run, &self.logins())
                .await?;
            self.has_shared_logins.set(true);
        }
        Ok(further.into_inner())
    }

    /// Lets another process take the recovery up at once, or files it if it has ended.
    pub(super) async fn leave(&self, run: &Recovery) -> Result<(), Fault> {
        let state = match run.ending {
            None => State::Stopped,
            Some(Ending::Abandoned) => State::Aborted,
            Some(Ending::ByHand { .. } | Ending::Rebuilt { missing: 1.., .. }) => State::Degraded,
            Some(Ending::Revived { .. } | Ending::Rebuilt { .. }) => State::Succeeded,
        };
        if state.over()
            && self
                .store
                .ledger()
                .await?
                .open_tasks()
                .all(|task| task.run != run.plan.run)
            && self.store.filed_task(&run.plan.run).await?.is_some()
        {
            return Ok(());
        }
        self.share(run).await?;
        Ok(self.held.leave(state, &[]).await?)
    }

    /// Renews the lease. A recovery that has been lost finds that out before its next action.
    pub async fn keep_alive(&self) -> Infallible {
        loop {
            tokio::time::sleep(self.renewal).await;
            let _ = self.held.write(|_| Ok(())).await;
        }
    }
}
