//! The three ways in which a holder leaves a run: finished, aborted, or stopped short.

use std::time::Duration;

use tokio::time::timeout;

use super::driver::{Driver, Event, Stop};
use crate::adapter::{ApiError, retry};
use crate::domain::hold::remediators::may_abort;
use crate::model::{Code, Done, Finding, Journal, Note, State, minutes};
use crate::run::Goal;
use crate::workflow::maintain::may_end_maintenance;

/// Ctrl-C has to feel immediate. If the API does not answer in time, the lease runs out instead.
const LAST_WRITE: Duration = Duration::from_secs(1);

impl Driver<'_> {
    /// Drives the run to its end, and files it.
    pub async fn finish(&self) -> Result<(), Stop> {
        self.drive(Goal::Finish).await?;
        self.close().await
    }

    /// Records that the hardware work is over, and drives the run to its end.
    pub async fn end_maintenance(&self) -> Result<(), Stop> {
        may_end_maintenance(&self.lease.stored().await.journal)?;
        self.record(|journal| journal.note(Note::Done(Done::Maintenance), self.now()))
            .await?;
        self.finish().await
    }
    /// Releases what is safe to release. A run that can no longer be undone stays open, to
    /// be resumed, unless it is to be forgotten.
    pub async fn abort(&self, forget: bool) -> Result<(), Stop> {
        // The run may have advanced since the abort was asked for.
        may_abort(&self.lease.stored().await.journal, forget)?;
        Box::pin(self.abort_children(forget)).await?;
        self.drive(Goal::Abort).await?;
        self.record(|journal| {
            let state = if journal.committed && !forget {
                State::Suspended
            } else {
                State::Aborted
            };
            if let Some(who) = journal.holder.clone().filter(|_| !journal.state.over()) {
                journal.let_go(state, &format!("at the request of {}", who.who), self.now());
            }
        })
        .await?;
        self.close().await
    }

    /// Records why the run stops short, and frees it for whoever comes next.
    pub async fn stop(&self, why: &str, finding: Option<&Finding>) {
        let edit = |journal: &mut Journal| {
            if !journal.state.over() && journal.holder.is_some() {
                journal.finding = finding.cloned();
                journal.let_go(State::Stopped, why, self.now());
            }
        };
        let patience = if finding.is_some() {
            LAST_WRITE * 10
        } else {
            LAST_WRITE
        };
        let record = async {
            self.free_children(why).await;
            if self.record(edit).await.is_ok() {
                self.announce().await;
            }
        };
        let _ = timeout(patience, record).await;
    }

    async fn close(&self) -> Result<(), Stop> {
        self.announce().await;
        let (store, stored) = (self.lease.store(), self.lease.stored().await);
        if !stored.journal.state.over() {
            return Ok(());
        }
        let (limit, waiting) = (self.options.timeout.unwrap_or(minutes(30)), |why| {
            (self.report)(Event::Waiting(why))
        });
        let filed = retry(
            limit,
            |error: &ApiError| !error.is_final(),
            &waiting,
            async || store.close(&stored).await,
        );
        filed.await.map_err(|error| {
            let code = if error.is_final() {
                Code::WriteRejected
            } else {
                Code::TimedOut
            };
            let evidence = format!("The run is over, but its record could not be saved: {error}");
            Finding::blocker(code, evidence, "Run `replace-node resume`.")
        })?;
        // If this fails, the next run does it.
        let _ = store.prune().await;
        Ok(())
    }

    /// Leaves a Kubernetes Event that says how the run stands.
    async fn announce(&self) {
        let stored = self.lease.stored().await;
        let (reason, warning) = match stored.journal.state {
            State::Running => ("Running", false),
            State::Succeeded => ("Succeeded", false),
            State::Maintenance => ("Maintenance", false),
            State::Stopped => ("Stopped", true),
            State::Suspended => ("Suspended", true),
            State::Degraded => ("Degraded", true),
            State::Aborted => ("Aborted", true),
        };
        let message = stored
            .journal
            .entries
            .last()
            .map_or("", |entry| &entry.text);
        self.lease
            .store()
            .announce(&stored, reason, message, warning, self.now())
            .await;
    }
}
