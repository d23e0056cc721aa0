//! The three ways in which a holder leaves a run: finished, aborted, or stopped short.

use super::driver::{Driver, Event, Reached, Stop};
use crate::adapter::{ApiError, retry};
use crate::model::{Code, Finding, Journal, RESUME, State, minutes};
use crate::run::Goal;

impl Driver<'_> {
    /// Drives the run to its end, and files it.
    pub async fn finish(&self) -> Result<Reached, Stop> {
        let reached = self.drive(Goal::Finish).await?;
        if reached == Reached::Goal {
            self.close().await?;
        }
        Ok(reached)
    }

    /// Releases what is safe to release. A run that can no longer be undone stays open, to
    /// be resumed, unless it is to be forgotten.
    pub async fn abort(&self, forget: bool) -> Result<(), Stop> {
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
        if self.record(edit).await.is_ok() {
            self.announce().await;
        }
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
            Finding::blocker(code, evidence, advice!["Run ", RESUME, "."])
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
            State::Rebooted => ("Rebooted", false),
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
