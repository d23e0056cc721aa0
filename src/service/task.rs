//! Operations that are not runs: each takes its claims, does its work, and leaves a record.

use super::context::{Notice, Service};
use super::failure::{Failure, refusal};
use crate::adapter::process;
use crate::domain::objects::HOSTS_NAMESPACE;
use crate::journal::{ClaimError, HeldTask};
use crate::model::{Claim, Holder, Kind, Need, Operations, RunId, State, Task, TaskRecord};

/// How a task has ended, and what became of each of its hosts or folders.
pub(super) struct TaskResult {
    pub succeeded: bool,
    pub results: Vec<String>,
}

impl Service {
    /// What a login needs to take claims.
    pub(super) async fn ledger_need(&self) -> Need {
        let home = self.cluster.home().await.unwrap_or(HOSTS_NAMESPACE);
        Need::new(
            &["get", "list", "create", "update", "delete"],
            Kind::ConfigMap,
            home,
        )
    }

    /// The cluster user, the machine and the process ID.
    pub async fn who(&self) -> String {
        format!(
            "{} on {} (pid {})",
            self.cluster.user().await,
            process::hostname(),
            std::process::id()
        )
    }

    pub(super) fn holder(&self, who: String) -> Holder {
        Holder {
            id: process::token() + &process::token(),
            who,
            lease_seconds: self.lease.as_secs(),
        }
    }

    pub(super) async fn operations(&self) -> Result<Operations, Failure> {
        self.store()
            .operations()
            .await
            .map_err(|error| self.unreadable(error))
    }

    /// A claim that was not taken, before anything has been changed.
    pub(super) fn unclaimed(&self, error: ClaimError) -> Failure {
        match error {
            ClaimError::Refused(findings) => refusal(findings),
            ClaimError::Store(error) => self.unreadable(error),
        }
    }

    /// Does `work` while `claims` are this process's own.
    pub(super) async fn as_task(
        &self,
        task: Task,
        claims: Vec<Claim>,
        work: impl Future<Output = TaskResult>,
    ) -> Result<(), Failure> {
        let (now, who) = (self.cluster.now(), self.who().await);
        let run = RunId::of(task.as_str(), now, &process::token());
        let held = HeldTask::new(self.store(), run.clone(), self.holder(who.clone()));
        held.enter(&TaskRecord::new(run, task, claims, who, now))
            .await
            .map_err(|error| self.unclaimed(error))?;
        let result = held
            .during(work)
            .await
            .map_err(|lost| Failure::stopped("this process has stopped acting").findings(lost))?;
        let state = if result.succeeded {
            State::Succeeded
        } else {
            State::Stopped
        };
        if let Err(error) = held.leave(state, &result.results).await {
            (self.notify)(Notice::Text(format!(
                "The record of this command could not be saved: {error}"
            )));
        }
        Ok(())
    }

    /// The open task that `wanted` names.
    pub async fn open_task(&self, wanted: Option<&str>) -> Result<Option<TaskRecord>, Failure> {
        let ledger = self.operations().await?.ledger;
        let mut tasks = ledger.open_tasks();
        Ok(tasks.find(|task| task.concerns(wanted)).cloned())
    }

    /// Ends a task that has stopped, and frees its claims.
    pub async fn abort_task(&self, task: &TaskRecord) -> Result<(), Failure> {
        let who = self.who().await;
        let results = [task.results.clone(), vec![format!("aborted by {who}")]].concat();
        let held = HeldTask::new(self.store(), task.run.clone(), self.holder(who));
        held.leave(State::Aborted, &results)
            .await
            .map_err(|error| self.unclaimed(error))
    }

    /// Files what a process has left in the ledger when it was killed with its work done.
    pub async fn tidy(&self) {
        let _ = self.store().tidy_ledger().await;
    }
}
