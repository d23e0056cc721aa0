//! What a later command changes in an open run.

use super::context::{Notice, Service};
use super::failure::{Failure, refusal};
use super::plan::{Planning, Purpose};
use crate::journal::lease::Lease;
use crate::model::journal::Journal;
use crate::model::plan::Plan;
use crate::model::request::{Credentials, Request};
use crate::model::situation::Situation;
use crate::workflow::replace::amend;
use crate::workflow::shared::survey::Assessment;

pub struct Amended {
    pub plan: Plan,
    pub credentials: Credentials,
    pub changes: Vec<String>,
    pub installing: bool,
}

impl Service {
    /// What `request` would change in an open run, under the checks that its plan passed at first.
    pub async fn amendment(
        &self,
        request: &Request,
        journal: &Journal,
    ) -> Result<Option<Amended>, Failure> {
        let staged = self
            .store()
            .credentials(&journal.plan)
            .await
            .map_err(|error| self.unreadable(error))?;
        let (assessment, installing) = if journal.plan.scope().is_some() {
            (
                amend::of_pool(request, &journal.plan, &staged, &self.cluster.nodes().await),
                true,
            )
        } else {
            let Planning {
                planner, survey, ..
            } = self
                .planning(journal.plan.job(), None, Purpose::default())
                .await?;
            let installing = Situation {
                journal,
                facts: &survey.facts,
            }
            .installing();
            (
                planner.amend(request, journal, &staged, &survey).await,
                installing,
            )
        };
        let blocked = assessment.blocked();
        let Assessment {
            plan,
            credentials,
            findings,
            ..
        } = assessment;
        let Some(plan) = plan.filter(|_| !blocked) else {
            return Err(refusal(findings));
        };
        if !findings.is_empty() {
            (self.notify)(Notice::Findings(findings));
        }
        let changes = amend::differences((&journal.plan, &staged), (&plan, &credentials));
        Ok((!changes.is_empty()).then_some(Amended {
            plan,
            credentials,
            changes,
            installing,
        }))
    }

    /// Puts an amendment in force, if the run still stands as it was `seen`.
    pub async fn amend(
        &self,
        lease: &Lease,
        seen: &Journal,
        amended: Amended,
    ) -> Result<(), Failure> {
        let unsaved = |why: String| {
            Failure::stopped(format!("the amendment was not saved: {why}"))
                .hint("give the same command again")
        };
        let current = lease.stored().await.journal;
        if (current.cursor, &current.plan) != (seen.cursor, &seen.plan) {
            return Err(unsaved("the run has moved on since it was checked".into()));
        }
        let Amended {
            plan,
            credentials,
            changes,
            installing,
        } = amended;
        self.store()
            .stage(&plan, &credentials)
            .await
            .map_err(|error| unsaved(error.to_string()))?;
        let written = lease
            .write(None, |journal| {
                journal.amend(plan, &changes.join("; "), installing, self.cluster.now())
            })
            .await;
        written
            .map(drop)
            .map_err(|error| unsaved(error.to_string()))
    }
}
