//! Drives a run whose lease this process holds, with the runs of its nodes if it is a batch.

use super::notification::{self, Occasion};
use std::time::Duration;

use tokio::time::timeout;

use super::context::Service;
use crate::domain::hold::remediators::may_abort;
use crate::engine::{Driver, Event, Reached, Stop};
use crate::journal::{Lease, LeaseError};
use crate::model::{Done, Finding, Note};
use crate::workflow::maintain::may_end_maintenance;

/// Ctrl-C has to feel immediate. If the API does not answer in time, the lease runs out instead.
const LAST_WRITE: Duration = Duration::from_secs(1);

pub struct Runner<'a> {
    pub(super) service: &'a Service,
    pub driver: Driver<'a>,
}

impl Service {
    pub fn runner<'a>(&'a self, lease: &'a Lease, report: &'a dyn Fn(Event)) -> Runner<'a> {
        let options = &self.options;
        Runner {
            service: self,
            driver: Driver {
                lease,
                options,
                report,
            },
        }
    }
}

impl Runner<'_> {
    /// Drives the run to its end, and files it.
    pub async fn finish(&self) -> Result<(), Stop> {
        let (journal, given) = (
            self.driver.lease.stored().await.journal,
            &self.driver.options.terms,
        );
        notification::run(
            if journal.epoch == 1 {
                Occasion::Started
            } else {
                Occasion::Resumed
            },
            &journal,
        );
        let work = async {
            if journal.terms.with(given) != journal.terms {
                self.driver
                    .record(|journal| journal.terms = journal.terms.with(given))
                    .await?;
            }
            while self.driver.finish().await? == Reached::Nodes {
                self.holding(Box::pin(self.work_through())).await?;
            }
            Ok(())
        };
        self.reported(work.await).await
    }

    /// Sends the notification for a run that this process leaves. A blocked one gets it from `stop`.
    async fn reported(&self, result: Result<(), Stop>) -> Result<(), Stop> {
        let journal = self.driver.lease.stored().await.journal;
        match &result {
            Ok(()) if journal.state.over() => notification::run(Occasion::Ended, &journal),
            Ok(()) => notification::run(Occasion::Stopped, &journal),
            Err(Stop::Blocked(_) | Stop::Lost(LeaseError::Held(_) | LeaseError::Closed)) => {}
            Err(Stop::Lost(error)) => notification::stopped(&journal, &error.to_string(), None),
        }
        result
    }

    /// Records that the hardware work is over, and drives the run to its end.
    pub async fn end_maintenance(&self) -> Result<(), Stop> {
        let driver = &self.driver;
        may_end_maintenance(&driver.lease.stored().await.journal)?;
        driver
            .record(|journal| journal.note(Note::Done(Done::Maintenance), driver.now()))
            .await?;
        self.finish().await
    }

    pub async fn abort(&self, forget: bool) -> Result<(), Stop> {
        let journal = self.driver.lease.stored().await.journal;
        // The run may have advanced since the abort was asked for.
        may_abort(&journal, forget)?;
        if journal.plan.batch().is_some() {
            self.holding(Box::pin(self.abort_children(forget))).await?;
        }
        self.reported(self.driver.abort(forget).await).await
    }

    /// Records why the run stops short, and frees it for whoever comes next.
    pub async fn stop(&self, why: &str, finding: Option<&Finding>) {
        let patience = LAST_WRITE * if finding.is_some() { 10 } else { 1 };
        let record = async {
            notification::stopped(&self.driver.lease.stored().await.journal, why, finding);
            self.free_children(why).await;
            self.driver.stop(why, finding).await;
        };
        let _ = timeout(patience, record).await;
    }

    /// Renews the lease until `work` has ended.
    async fn holding(&self, work: impl Future<Output = Result<(), Stop>>) -> Result<(), Stop> {
        tokio::select! {
            result = work => result,
            lost = self.driver.lease.keep_alive() => Err(Stop::Lost(lost)),
        }
    }
}
