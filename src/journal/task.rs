//! A task's entry in the ledger, held by this process.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::time::sleep;

use super::ledger::ClaimError;
use super::store::Store;
use crate::adapter::process::{self, Moment};
use crate::adapter::retry;
use crate::domain::ledger::claims::task_in_progress;
use crate::model::{Code, Finding, Holder, Operations, RunId, State, TaskLease, TaskRecord};

const POLL: Duration = Duration::from_millis(250);
/// How long a write to the ledger is tried while the API server does not answer.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct HeldTask {
    store: Store,
    run: RunId,
    holder: Holder,
    /// When the last write that is known to have worked was sent.
    renewed: Cell<Moment>,
    /// How many claims it has entered, if they are fixed.
    claims: Cell<usize>,
}

impl HeldTask {
    /// Nothing is held until [`Self::enter`] or [`Self::write`] has worked.
    pub fn new(store: Store, run: RunId, holder: Holder) -> Self {
        Self {
            store,
            run,
            holder,
            renewed: Cell::new(Moment::now()),
            claims: Cell::new(0),
        }
    }

    pub fn lease(&self) -> TaskLease {
        TaskLease {
            holder: self.holder.clone(),
            renewed: self.store.0.now(),
            process: process::identity(),
        }
    }

    async fn update(
        &self,
        edit: impl Fn(&mut Operations) -> Result<(), Vec<Finding>>,
    ) -> Result<(), ClaimError> {
        let sent = Moment::now();
        self.store.update_ledger(Some(&self.holder), edit).await?;
        self.renewed.set(sent);
        Ok(())
    }

    fn lost(&self) -> Finding {
        let evidence = format!(
            "Run {} no longer has its claims: it was ended, or was silent for too long.",
            self.run
        );
        Finding::blocker(
            Code::ClaimLost,
            evidence,
            "Look at `replace-node runs`, and give the same command again if work is left.",
        )
    }

    /// Takes the task's claims.
    pub async fn enter(&self, task: &TaskRecord) -> Result<(), ClaimError> {
        self.claims.set(if task.recovery.is_none() {
            task.claims.len()
        } else {
            0
        });
        let claim = |open: &mut Operations| {
            open.claim_for_task(&TaskRecord {
                lease: Some(self.lease()),
                ..task.clone()
            })
        };
        retry(PATIENCE, ClaimError::is_outage, &drop, async || {
            self.update(claim).await
        })
        .await
    }

    /// Enters a recovery. The outage has stopped every other task, so they are ended.
    pub async fn seize(&self, recovery: &TaskRecord) -> Result<(), ClaimError> {
        self.update(|open| {
            open.ledger.seize(
                TaskRecord {
                    lease: Some(self.lease()),
                    ..recovery.clone()
                },
                self.store.0.now(),
            );
            Ok(())
        })
        .await
    }

    /// Renews the lease and stores `edit`, unless another process has the task or has ended it.
    pub async fn write(
        &self,
        edit: impl Fn(&mut TaskRecord) -> Result<(), Finding>,
    ) -> Result<(), ClaimError> {
        self.update(|open| {
            let mut tasks = open.ledger.tasks.iter_mut();
            let Some(task) = tasks.find(|task| task.run == self.run && task.ended.is_none()) else {
                return Err(vec![self.lost()]);
            };
            if task
                .lease
                .as_ref()
                .is_some_and(|lease| lease.holder.id != self.holder.id)
            {
                return Err(vec![task_in_progress(task)]);
            }
            (task.state, task.lease) = (State::Running, Some(self.lease()));
            edit(task).map_err(|finding| vec![finding])
        })
        .await
    }

    fn duration(&self) -> Duration {
        Duration::from_secs(self.holder.lease_seconds)
    }

    /// Renews the lease for ever. Returns only if the task has been lost.
    pub async fn keep_alive(&self) -> Vec<Finding> {
        loop {
            sleep(
                (self.duration() / 3)
                    .saturating_sub(self.renewed.get().age())
                    .max(POLL),
            )
            .await;
            if self.renewed.get().age() < self.duration() / 3 {
                continue;
            }
            // A task that seemed to have stopped has given up claims, and cannot go on without them.
            let is_whole = |task: &mut TaskRecord| match task.claims.len() < self.claims.get() {
                true => Err(self.lost()),
                false => Ok(()),
            };
            match self.write(is_whole).await {
                Err(ClaimError::Refused(findings)) => return findings,
                Err(ClaimError::Store(error)) if self.renewed.get().age() > self.duration() * 4 => {
                    let evidence = format!("Run {} cannot renew its claims: {error}.", self.run);
                    return vec![Finding {
                        evidence,
                        ..self.lost()
                    }];
                }
                Ok(()) | Err(ClaimError::Store(_)) => {}
            }
        }
    }

    /// Does `work`, but only while the lease is less than half used. So a process that wakes from a
    /// long sleep changes nothing until it has seen that it still has its claims.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> Result<T, Vec<Finding>> {
        let (mut work, mut renewing) = (pin!(work), pin!(self.keep_alive()));
        poll_fn(|context| match renewing.as_mut().poll(context) {
            Poll::Ready(lost) => Poll::Ready(Err(lost)),
            Poll::Pending if self.renewed.get().age() > self.duration() / 2 => Poll::Pending,
            Poll::Pending => work.as_mut().poll(context).map(Ok),
        })
        .await
    }

    /// Gives the task up. Unless `state` is over, it keeps the claims on what it has left unfinished.
    pub async fn leave(&self, state: State, results: &[String]) -> Result<(), ClaimError> {
        let leave = |task: &mut TaskRecord| {
            task.results = results.into();
            (task.state, task.lease) = (state, None);
            if state.over() {
                task.end(state, self.store.0.now());
            }
            Ok(())
        };
        retry(PATIENCE, ClaimError::is_outage, &drop, async || {
            self.write(leave).await
        })
        .await?;
        match state.over() {
            true => Ok(()),
            false => Ok(self.store.tidy_ledger().await?),
        }
    }
}
